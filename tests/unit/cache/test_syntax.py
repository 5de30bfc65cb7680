"""The digests of syntax trees."""

import pytest
from maxent_robustness.study.cache.syntax import compute_syntax_digest

SAMPLE = b'''
"""Docs."""
class A:
    def f(self, x: int = 0, *rest) -> str:
        return f"{x!r:>{rest[0]}} \\u03b1 {x:.2f}" "more", {**rest, 1: None}, lambda: ...
'''


MODERN_SAMPLE = b"""
type Pair[T = int] = tuple[T, T]
async def f[T](a, /, b=1, *, c: T):
    global g
    async with a as b, c:
        try:
            yield [x async for x in a if (y := x)], {k: v for k, v in b}
        except* (KeyError, OSError) as error:
            raise ValueError(f"{a=} {{}}") from error
    match a:
        case [1, *rest] | {"k": None, **rest} if rest:
            del a[1:2, ::3]
        case Point(x=0):
            assert not a < b <= c, b"bytes"
"""


def test_digest_ignores_formatting_and_depends_on_logic():
    digest = compute_syntax_digest(SAMPLE)
    assert (
        compute_syntax_digest(SAMPLE.replace(b"Docs", b"Other").replace(b"\n", b"  # note\r\n"))
        == digest
    )
    for old, new in [(b"= 0", b"= 0.0"), (b"= 0", b"= False"), (b".2f", b".3f"), (b"None", b"''")]:
        assert compute_syntax_digest(SAMPLE.replace(old, new)) != digest


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (SAMPLE, "8e13742b3325"),
        (b"import numpy as np\nfrom . import a, b as c\nfrom os import *\n", "3d5424c4d33f"),
        (MODERN_SAMPLE, "a3f70961070e"),
    ],
)
def test_code_digests_equal_those_of_python_3_13(source, expected):
    assert compute_syntax_digest(source)[:12] == expected


def test_lazy_import_changes_the_digest():
    assert compute_syntax_digest(b"lazy import json") != compute_syntax_digest(b"import json")
