"""Generate seeded functions for differential tests, and compare `mr.ode` with the interpreter."""

import math
import random
import re

import maxent_robustness as mr
import numpy as np
import pytest

STATE_SIZE = 4

# Each {name} is replaced by an expansion of that symbol. Its first list holds the terminals,
# and its second the recursive productions.
GRAMMAR = {
    "float": (
        ["x[0]", "x[1]", "x[-1]", "float(x[2])", "a", "0.5", "-2.0"],
        [
            "({float} + {float})", "({float} - {int})", "({float} * {float})",
            "({float} / {float})", "({int} / {int})", "({float} // {float})",
            "({float} % {float})", "{float} ** 2", "abs({float}) ** {float}",
            "math.sqrt({float})", "math.log({float})", "math.acos({float})",
            "math.exp({float})", "np.sqrt({float})", "np.sign({float})", "np.tanh({float})",
            "max({float}, {float})", "min({float}, {int})", "np.clip({float}, -1, 1)",
            "({float} if {bool} else {int})", "{vector}[{int}]", "TABLE[{int}]",
            "np.sum({vector})", "{vector}.max()", "np.dot({vector}, {vector})",
            "({float} * {bool})", "np.interp({float}, TABLE, TABLE[::-1])",
        ],
    ),
    "int": (
        ["n", "0", "2", "-3", "int(x[3])"],
        [
            "({int} + {int})", "({int} * {int})", "({int} // {int})", "({int} % {int})",
            "int({float})", "round({float})", "math.floor({float})", "({int} >> 1)",
            "({int} * 3 ** 39 % 7)", "((1 << 30 * n % 90) % 5)", "int(np.argmax({vector}))",
        ],
    ),
    "bool": (
        ["(x[0] > 0)", "(n == 1)"],
        ["({float} < {float})", "({bool} and {bool})", "(not {bool})", "({vector} > 1).any()"],
    ),
    "vector": (
        ["x", "v", "x[::-1]"],
        [
            "({vector} + {vector})", "({vector} * {float})", "({vector} / {vector})",
            "np.roll({vector}, {int})", "np.where({vector} > 0, {vector}, {float})",
            "np.cumsum({vector})", "np.sort({vector})", "np.maximum({vector}, {float})",
            "(MATRIX @ {vector})", "np.array([{float}, {int}, 1.5, {float}])",
        ],
    ),
    "statement": (
        [],
        [
            "a = {float}", "a += {float}", "n = {int}", "v[{int}] = {float}",
            "v += {vector}", "v[1:] = {vector}[:-1]", "v[:2] -= {vector}[1:3]",
            "v[v > {float}] = {float}", "v[0], v[1] = v[1], {float}",
            "if {bool}:\n        b = {float}\n    if {bool}:\n        a = b",
            "for i in range({int} % 3):\n        v[i] += {float}",
        ],
    ),
}  # fmt: skip
# Statements whose meaning in numba differs from Python's.
HAZARDS = [
    "items = [0, 0]\n    items[1] = {float}\n    a = items[1]",
    "v = 1.0 * v - saturate(v)",
    "a = MATRIX.flat[9 * {int}]",
    "a = float(np.int8(100) * np.int8({int} % 5))",
    "a = float(np.float32(0.1) * float({float}))",
    "a = 1.0 * np.dot({vector} > -9, x > -9)",
    "np.add(v[:-1], v[1:], v[1:])",
    "a = 1.0 * np.argsort(np.sign(np.resize(x, 40)))[{int}]",
    "a = 1.0 * ({bool} + {bool})",
]
PRELUDE = """
import math
import numpy as np
TABLE = np.array([-1.0, 0.5, 2.0])
MATRIX = np.arange(16).reshape(4, 4) % 3 - 1

def saturate(values):
    values[values > 1] = 1
    return values
"""


def expand_template(template, rng, depth):
    """Return `template` with every symbol expanded, by terminals below `depth` levels."""

    def expand_symbol(match):
        terminals, productions = GRAMMAR[match[1]]
        is_terminal = terminals and (depth <= 0 or rng.random() < 0.2)
        return expand_template(
            rng.choice(terminals if is_terminal else productions), rng, depth - 1
        )

    return re.sub(r"\{(\w+)\}", expand_symbol, template)


def generate_body(seed, hazard=None):
    """Return a random function body of three statements, the last from `hazard` if given."""
    rng = random.Random(seed)
    templates = ["{statement}", "{statement}", hazard or "{statement}"]
    statements = [expand_template(template, rng, 2) for template in templates]
    return "\n    ".join(
        ["a, n, v = x[1], int(x[0]), x.copy()", *statements, "return v + a + 0.25 * n"]
    )


def define_observe(bodies):
    """Return `observe(x, p)`, which evaluates the body with the index `x[-1]`, or none for -1."""
    source = PRELUDE
    for index, body in enumerate(bodies):
        source += f"\ndef body_{index}(x):\n    {body}\n"
    source += "\ndef observe(x, p):\n    result = np.zeros(4)\n"
    for index in range(len(bodies)):
        source += f"    if x[-1] == {index}:\n        result[:] = body_{index}(x[:-1].copy())\n"
    namespace = {"__name__": "generated"}
    exec(compile(source + "    return result", "generated.py", "exec"), namespace)
    return namespace["observe"]


def compare_with_python(bodies, states):
    """Assert equal values or equal exception types. Return the dynamics.

    No trial episode reaches a body, so the verification of `mr.ode` cannot hide a difference by
    falling back to the interpreter.
    """
    observe = define_observe(bodies)
    env = mr.ode(
        step=lambda t, x, u, p: x,
        cost=lambda x, u, p: 0,
        start=lambda rng, p: np.full(STATE_SIZE + 1, -1),
        observe=observe,
        action_low=0,
        action_high=1,
        max_episode_steps=1,
    ).make()
    for index, body in enumerate(bodies):
        for state in states:
            x = np.append(state, index).astype(float)
            try:
                with np.errstate(all="ignore"):
                    expected = observe(x.copy(), None)
            except Exception as error:
                with pytest.raises(mr.UserError, match=type(error).__name__):
                    env.reset(options={"state": x})
                    pytest.fail(f"{body} did not raise {error!r} at {x}")
            else:
                actual, _ = env.reset(options={"state": x})
                np.testing.assert_allclose(actual, expected, 1e-11, 1e-11, err_msg=f"{body}\n{x}")
    return env.unwrapped.dynamics


def sample_states(count):
    """Return random states. Every second one holds integers, which cause ties and zero divisors."""
    states = np.random.default_rng(0).uniform(-math.pi, math.pi, (count, STATE_SIZE))
    states[::2] = states[::2].round() + 0.0
    return states
