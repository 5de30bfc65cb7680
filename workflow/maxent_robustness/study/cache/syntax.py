"""Digests of Python source that ignore comments, docstrings and formatting."""

import ast
import hashlib

_NEUTRAL_FIELDS = [("is_lazy", 0)]
"""Fields that later Python versions added, with their value in older syntax.

Fields that are None or empty never enter the digest, so they need no entry.
"""


def compute_syntax_digest(source: bytes) -> str:
    """Return the SHA-256 of the syntax tree of `source`. It is equal in every Python version."""
    return hashlib.sha256(_serialize(ast.parse(source)).encode()).hexdigest()


def _is_docstring(node: object) -> bool:
    """Return whether `node` is a statement that consists of a string literal."""
    match node:
        case ast.Expr(value=ast.Constant(value=str())):
            return True
    return False


def _serialize(node: object) -> str:
    """Return a canonical text for `node`. Changing it would change users' result paths."""
    if isinstance(node, list):
        return ",".join(_serialize(item) for item in node if not _is_docstring(item))
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some Python versions pad these with empty strings
        parts = [part for part in node.values if getattr(part, "value", None) != ""]
        return f"f({_serialize(parts)})"
    if isinstance(node, ast.AST):
        fields = (
            (name, _serialize(value))
            for name, value in ast.iter_fields(node)
            if value is not None and (name, value) not in _NEUTRAL_FIELDS
        )
        arguments = ";".join(f"{name}={text}" for name, text in fields if text)
        return f"{type(node).__name__}({arguments})"
    return ascii(node)
