"""Convert a user's equations to `Dynamics`.

Each function is first called in Python, where an error has a traceback with line numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.fields import AUTO
from maxent_robustness.errors import UserError
from maxent_robustness.ode_compiler import compile_functions, unwrap_jitted_helpers
from maxent_robustness.plugins import describe_exception, get_signature
from maxent_robustness.systems.compiled import ode_kernels, ode_python
from maxent_robustness.systems.compiled.dynamics import ADVANCE_SIGNATURE, READ_SIGNATURE, Dynamics
from maxent_robustness.systems.compiled.noise_substeps import count_noise_substeps
from maxent_robustness.systems.spaces import MAX_SPACE_SIZE

TransitionFunction = Callable[[float, Float64Array, Float64Array, Float64Array], ArrayLike]
CostFunction = Callable[[Float64Array, Float64Array, Float64Array], ArrayLike]
StartFunction = Callable[[np.random.Generator, Float64Array], ArrayLike]
StateFunction = Callable[[Float64Array, Float64Array], ArrayLike]
TargetFunction = Callable[[Float64Array], ArrayLike]

# By the keyword of `mr.ode`, which the functions below call `role`.
_SIGNATURES = {
    "rates": "t, x, u, p",
    "step": "t, x, u, p",
    "diffusion": "t, x, u, p",
    "cost": "x, u, p",
    "start": "random, p",
    "observe": "x, p",
    "terminated": "x, p",
    "target": "p",
}


class Equations(NamedTuple):
    """The arguments of `mr.ode` that no option changes."""

    rates: TransitionFunction | None
    step: TransitionFunction | None
    diffusion: TransitionFunction | None
    cost: CostFunction
    start: StartFunction
    observe: StateFunction | None
    terminated: StateFunction | None
    action_low: Float64Array
    action_high: Float64Array
    target: ArrayLike | TargetFunction | None
    state_names: tuple[str, ...]
    sensor_names: tuple[str, ...]
    action_names: tuple[str, ...]
    has_time_step: bool


def _observe_full_state(x: Float64Array, p: Float64Array) -> Float64Array:
    return x


def _is_never_terminal(x: Float64Array, p: Float64Array) -> bool:
    return False


def _get_zero_diffusion(t: float, x: Float64Array, u: Float64Array, p: Float64Array) -> float:
    return 0.0


def create_dynamics(
    equations: Equations, options: Mapping[str, Any]
) -> tuple[Dynamics, Sequence[ode_kernels.Kernel]]:
    """Return the dynamics, with the fewest substeps for "auto", and the kernels that they compile.

    `options` holds the parameters, `time_step`, `substeps` and `max_episode_steps`, in that order.
    """
    *parameters, time_step, substeps, max_episode_steps = options.values()
    constants = np.array([time_step, 1 if substeps == AUTO else substeps, *parameters], float)
    p = constants[ode_kernels.PARAMETERS :]
    x = _check_start_function(equations.start, p)
    u = np.clip(0.0, equations.action_low, equations.action_high)
    observe = equations.observe or _observe_full_state
    is_terminal = equations.terminated or _is_never_terminal
    role = "rates" if equations.rates else "step"
    transition: Any = equations.rates or equations.step
    python_transition, _ = _try_function(role, transition, (0.0, x, u, p), len(x))
    python_cost, _ = _try_function("cost", equations.cost, (x, u, p), 1)
    python_is_terminal, _ = _try_function("terminated", is_terminal, (x, p), 1)
    python_observe, y = _try_function("observe", observe, (x, p))

    diffusion, compute_factors, factor_count = equations.diffusion, None, 0
    if diffusion:
        python_diffusion, factors = _try_function("diffusion", diffusion, (0.0, x, u, p))
        if (factor_count := len(factors)) not in (1, len(x)):
            raise UserError(
                f"diffusion: expected one number, or one for each of the {len(x)} state "
                f"components (got {factor_count}).",
                code="invalid-result-shape",
            )
        compute_factors = partial(ode_python.call_diffusion, python_diffusion, factor_count)
        if substeps == AUTO and equations.rates:
            constants[ode_kernels.SUBSTEPS] = count_noise_substeps(
                lambda state: python_transition(0.0, state, u.copy(), p.copy()),
                lambda state: python_diffusion(0.0, state, u.copy(), p.copy()),
                x,
                time_step,
            )

    sizes = ode_kernels.Sizes(len(x), len(u), len(p), len(y), factor_count)
    diffusion = diffusion or _get_zero_diffusion
    if equations.rates:
        advance = ode_kernels.create_runge_kutta_kernel(transition, diffusion, sizes)
        python_advance = partial(ode_python.integrate_rates, python_transition, compute_factors)
    else:
        advance = ode_kernels.create_map_kernel(transition, diffusion, sizes)
        python_advance = partial(ode_python.iterate_map, python_transition, compute_factors)
    kernels = advance, ode_kernels.create_read_kernel(observe, equations.cost, is_terminal, sizes)
    python_read = partial(ode_python.read_outputs, python_observe, python_cost, python_is_terminal)
    sensor_names = equations.sensor_names or (() if equations.observe else equations.state_names)
    dynamics = Dynamics(
        state_size=len(x),
        observation_size=len(y),
        action_low=equations.action_low,
        action_high=equations.action_high,
        max_episode_steps=int(max_episode_steps),
        sample_initial_state=partial(_sample_initial_state, equations.start, p, len(x)),
        create_constants=constants.copy,
        get_addresses=_CachedCall(compile_functions, kernels, (ADVANCE_SIGNATURE, READ_SIGNATURE)),
        python_kernels=(python_advance, python_read),
        target=_resolve_target(equations.target, p, len(x)),
        state_names=_check_name_count("state_names", equations.state_names, len(x)),
        sensor_names=_check_name_count("sensor_names", sensor_names, len(y)),
        action_names=_check_name_count("action_names", equations.action_names, len(u)),
        time_step=time_step if equations.has_time_step else None,
        noise_substeps=constants[ode_kernels.SUBSTEPS] if factor_count else 0,
    )
    return dynamics, kernels


def replace_parameters(
    dynamics: Dynamics, start: StartFunction, options: Mapping[str, Any]
) -> Dynamics:
    """Return `dynamics` with the parameters and the time step of `options`. Nothing is checked."""
    *parameters, time_step, _, _ = options.values()
    constants = dynamics.create_constants()
    constants[ode_kernels.TIME_STEP], constants[ode_kernels.PARAMETERS :] = time_step, parameters
    p = constants[ode_kernels.PARAMETERS :]
    return replace(
        dynamics,
        create_constants=constants.copy,
        sample_initial_state=partial(_sample_initial_state, start, p, dynamics.state_size),
    )


class _CachedCall:
    """Calls `function` once per process, so that a run keeps the globals that it started with."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call, self._result = partial(function, *arguments), None

    def __call__(self) -> Any:
        self._result = self._result or self._call()
        return self._result

    def __deepcopy__(self, memo: Any) -> _CachedCall:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_result": None}


def _try_function(
    role: str, function: Any, arguments: Sequence[Any], size: int | None = None
) -> tuple[Callable[..., Any], Float64Array]:
    """Return the function as the interpreter runs it, and its result for `arguments`."""
    function = unwrap_jitted_helpers(function)
    return function, _call_and_validate(role, function, arguments, size)


def _call_and_validate(
    role: str, function: Any, arguments: Sequence[Any], size: int | None = None
) -> Float64Array:
    """Call `function` on copies of `arguments`, and return its result as `size` floats."""
    try:
        get_signature(function).bind(*arguments)
    except TypeError, ValueError:
        raise UserError(
            f"{role}: must be a function of ({_SIGNATURES[role]}).", code="invalid-signature"
        ) from None
    copies = (item.copy() if isinstance(item, np.ndarray) else item for item in arguments)
    try:
        with np.errstate(all="ignore"):
            result = function(*copies)
    except Exception as error:
        message = f"{role} raised {describe_exception(error)}."
        # NumPy has no separate exception type for an index such as p["mass"].
        if isinstance(error, IndexError) and "only integers" in str(error):
            message += " `p` is an array, in the order of `parameters`."
        raise UserError(message, code="equation-raised") from error
    label = role
    if code := getattr(function, "__code__", None):
        label += f" ({code.co_filename.rpartition('/')[2]}, line {code.co_firstlineno})"
    return _validate_result(label, result, size)


def _validate_result(label: str, result: Any, size: int | None) -> Float64Array:
    """Return `result` as a one-dimensional float64 array. A `size` of None accepts any length."""
    try:
        values = np.asarray(result)
    except ValueError:  # the sequence is ragged
        values = np.asarray(None)
    if values.dtype.kind not in "fiub":
        raise UserError(
            f"{label}: expected real numbers (got {result!r:.80}).", code="invalid-result-type"
        )
    if values.squeeze().ndim > 1 or values.size != (size or values.size):
        if size == 1:
            expected = "a single number"
        else:
            expected = f"a flat array of {size} numbers" if size else "a flat array"
        raise UserError(
            f"{label}: expected {expected} (got shape {values.shape}).", code="invalid-result-shape"
        )
    if not 0 < values.size <= MAX_SPACE_SIZE:
        raise UserError(
            f"{label}: expected from 1 to {MAX_SPACE_SIZE:,} numbers (got {values.size:,}).",
            code="limit-exceeded",
        )
    return values.astype(float).ravel()


def _check_start_function(start: StartFunction, p: Float64Array) -> Float64Array:
    """Return the initial state for seed 0, after checking that it is finite and repeatable."""
    state, repeated_state = (
        _call_and_validate("start", start, (np.random.default_rng(0), p)) for _ in range(2)
    )
    if not np.isfinite(state).all():
        raise UserError(f"start: the state must be finite (got {state}).", code="state-not-finite")
    if not np.array_equal(state, repeated_state):
        raise UserError(
            "start: returned two different states for one seed. Sample random numbers only from "
            "its argument `random`.",
            code="start-not-repeatable",
        )
    return state


def _sample_initial_state(
    start: StartFunction, p: Float64Array, size: int, rng: np.random.Generator
) -> Float64Array:
    return _validate_result("start", start(rng, p.copy()), size)


def _resolve_target(
    target: ArrayLike | TargetFunction | None, p: Float64Array, size: int
) -> Float64Array | None:
    if target is None:
        return None
    if callable(target):
        state = _call_and_validate("target", target, (p,), size)
    else:
        state = _validate_result("target", target, size)
    if not np.isfinite(state).all():
        raise UserError(f"target: the state must be finite (got {state}).", code="state-not-finite")
    return state


def _check_name_count(key: str, names: tuple[str, ...], size: int) -> tuple[str, ...]:
    if len(names) not in (0, size):
        raise UserError(
            f"{key}: expected {size} names, one per component (got {len(names)}).",
            code="name-count-mismatch",
        )
    return names
