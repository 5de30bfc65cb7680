"""`mr.ode`: define a compiled system by its equations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, cast

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.fields import AUTO
from maxent_robustness.config.limits import MAX_EPISODE_STEPS
from maxent_robustness.errors import UserError
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.environments import (
    SystemEnv,
    SystemVectorEnv,
    pop_render_mode,
)
from maxent_robustness.systems.compiled.ode_dynamics import (
    CostFunction,
    Equations,
    StartFunction,
    StateFunction,
    TargetFunction,
    TransitionFunction,
    create_dynamics,
    replace_parameters,
)
from maxent_robustness.systems.compiled.ode_verification import verify_dynamics
from maxent_robustness.systems.compiled.step_doubling import MAX_SUBSTEPS
lazy from maxent_robustness.config.validation import format_suggestion

_INTEGER_OPTION_LIMITS = {"substeps": MAX_SUBSTEPS, "max_episode_steps": MAX_EPISODE_STEPS}
_RESERVED_NAMES = (*_INTEGER_OPTION_LIMITS, "time_step", "render_mode")


def ode(
    *,
    rates: TransitionFunction | None = None,
    step: TransitionFunction | None = None,
    diffusion: TransitionFunction | None = None,
    cost: CostFunction,
    start: StartFunction,
    observe: StateFunction | None = None,
    terminated: StateFunction | None = None,
    action_low: ArrayLike,
    action_high: ArrayLike,
    parameters: Mapping[str, float] | None = None,
    time_step: float | None = None,
    substeps: int | Literal["auto"] = "auto",
    max_episode_steps: int,
    target: ArrayLike | TargetFunction | None = None,
    state_names: Sequence[str] = (),
    sensor_names: Sequence[str] = (),
    action_names: Sequence[str] = (),
) -> Ode:
    """Define a system by NumPy functions, which are compiled to machine code.

    The functions take the time `t` since the start of the episode, the state `x`, the action `u`
    (clipped to its bounds) and the parameter values `p`. `x`, `u` and `p` are one-dimensional
    float64 arrays, which a function may modify. It may return an array, a sequence or a scalar.
    If a function cannot be compiled, the system runs in Python and a warning gives the reason.

    Parameters
    ----------
    rates : callable, optional
        ``rates(t, x, u, p)`` returns dx/dt. It is integrated by `substeps` classical Runge-Kutta
        steps per `time_step`, under a constant action. Exactly one of `rates` and `step` is
        required.
    step : callable, optional
        ``step(t, x, u, p)`` returns the next state. It is applied `substeps` times per action.
    diffusion : callable, optional
        ``diffusion(t, x, u, p)`` returns the intensity of process noise, for each component of `x`
        or for all: dx = rates dt + diffusion dW in Itô's sense, with one independent Wiener
        process W per component. With `step`, diffusion dW is added to the next state.
    cost : callable
        ``cost(x, u, p)`` returns a scalar. It is evaluated after each control step.
    start : callable
        ``start(random, p)`` samples the initial state from the NumPy generator `random`. It is not
        compiled, and it is the only function that may use random numbers.
    observe : callable, optional
        ``observe(x, p)`` returns the sensor readings. By default the observation is `x`.
    terminated : callable, optional
        ``terminated(x, p)`` returns whether the episode ends. It is evaluated after each control
        step.
    action_low : array_like
        The lower bound of each action component. It may be -inf.
    action_high : array_like
        The upper bound of each action component. It may be inf.
    parameters : mapping of str to float, optional
        The names and default values of the elements of `p`, in order. The system's `options`
        override them without recompilation.
    time_step : float, optional
        The time between two actions. `rates` requires it. With `step` it only scales `t`, and
        defaults to 1.
    substeps : int or "auto", default "auto"
        The number of integration steps per action. "auto" selects it by step doubling for `rates`,
        and is 1 for `step`.
    max_episode_steps : int
        The time limit of an episode, in control steps.
    target : array_like or callable, optional
        The state that the regulator baseline stabilises, or ``target(p)``, which returns it.
    state_names : sequence of str, optional
        A unique name for each state component, for datasets and figures.
    sensor_names : sequence of str, optional
        A unique name for each observation component. Without `observe`, the default is
        `state_names`.
    action_names : sequence of str, optional
        A unique name for each action component, for a disturbance's `weights` and exported code.

    Returns
    -------
    Ode
        A system for `mr.train`, `mr.evaluate` or the configuration key `env`. Its `make` method
        creates a Gymnasium environment.

    Raises
    ------
    UserError
        If an argument is invalid. The functions are checked when the system is first used.

    Examples
    --------
    >>> pendulum = mr.ode(
    ...     rates=lambda t, x, u, p: [x[1], u[0] + p[0] * np.sin(x[0])],
    ...     cost=lambda x, u, p: x[0] ** 2 + 0.1 * x[1] ** 2,
    ...     start=lambda random, p: random.normal(0, 0.5, 2),
    ...     action_low=[-3],
    ...     action_high=[3],
    ...     parameters={"gravity": 1.0},
    ...     time_step=0.1,
    ...     max_episode_steps=100,
    ... )
    >>> policy = mr.train(pendulum, steps=50_000)
    """
    if (rates is None) == (step is None):
        passed = "neither" if rates is None else "both"
        raise UserError(
            f"Pass exactly one of `rates` and `step` (got {passed}).", code="rates-or-step-required"
        )
    if rates is not None and time_step is None:
        raise UserError(
            "time_step: `rates` requires the time between two actions, a positive number.",
            code="missing-time-step",
        )
    parameters = _validate_parameter_names(parameters or {})
    low, high = _validate_action_bounds(action_low, action_high)
    equations = Equations(
        rates=rates,
        step=step,
        diffusion=diffusion,
        cost=cost,
        start=start,
        observe=observe,
        terminated=terminated,
        action_low=low,
        action_high=high,
        target=target,
        state_names=_validate_names(state_names, "state_names"),
        sensor_names=_validate_names(sensor_names, "sensor_names"),
        action_names=_validate_names(action_names, "action_names"),
        has_time_step=time_step is not None,
    )
    default_options = {
        **parameters,
        "time_step": 1.0 if time_step is None else time_step,
        "substeps": substeps,
        "max_episode_steps": max_episode_steps,
    }
    return Ode(equations, _validate_options(default_options, key_prefix=""))


@dataclass(frozen=True, eq=False)
class Ode:
    """A system that `mr.ode` has defined.

    Its options are the parameters and `max_episode_steps`, and with `rates` also `time_step` and
    `substeps`.
    """

    equations: Equations
    default_options: dict[str, Any]
    """The default values: the parameters, then `time_step`, `substeps` and `max_episode_steps`."""

    def make(
        self, *, max_episode_steps: int | None = None, **options: float | str | None
    ) -> gymnasium.Env[Any, Any]:
        """Create a Gymnasium environment. Calling the system does the same.

        Parameters
        ----------
        max_episode_steps : int, optional
            The time limit. The default is that of `mr.ode`.
        **options
            Values of the parameters, and with `rates` of `time_step` and `substeps`.

        Returns
        -------
        gymnasium.Env
            An environment whose reward is the negative cost.

        Examples
        --------
        >>> env = pendulum.make(gravity=2.0)
        >>> observation, _ = env.reset(seed=0)
        """
        dynamics = self.dynamics(max_episode_steps, **options)
        return gymnasium.wrappers.TimeLimit(SystemEnv(dynamics), dynamics.max_episode_steps)

    __call__ = make

    def make_vec(
        self,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> SystemVectorEnv:
        """Create a Gymnasium vector environment, which steps all its environments in one call.

        Parameters
        ----------
        num_envs : int
            The number of environments.
        autoreset_mode : gymnasium.vector.AutoresetMode or str, default "NextStep"
            When an environment whose episode has ended is reset.
        **options
            As for `make`.

        Returns
        -------
        gymnasium.vector.VectorEnv
            A vector environment that behaves like `SyncVectorEnv`.

        Examples
        --------
        >>> envs = pendulum.make_vec(8)
        >>> observations, _ = envs.reset(seed=0)
        """
        return SystemVectorEnv(self.dynamics(**options), num_envs, autoreset_mode=autoreset_mode)

    def register(self, name: str) -> None:
        """Register the system for `gymnasium.make` and `gymnasium.make_vec`.

        Parameters
        ----------
        name : str
            The Gymnasium id.

        Examples
        --------
        >>> pendulum.register("MyPendulum-v0")
        >>> env = gymnasium.make("MyPendulum-v0", gravity=2.0)
        """
        gymnasium.register(
            name,
            # `gymnasium.make` adds the TimeLimit wrapper.
            lambda max_episode_steps=None, **options: SystemEnv(
                self.dynamics(max_episode_steps, **options)
            ),
            max_episode_steps=int(self.default_options["max_episode_steps"]),
            vector_entry_point=cast(Any, self.make_vec),
        )

    @property
    def option_names(self) -> list[str]:
        # A `step` function contains its own time step, which an option could not change.
        fixed_names = () if self.equations.rates else ("time_step", "substeps")
        return [name for name in self.default_options if name not in fixed_names]

    def dynamics(
        self, max_episode_steps: int | None = None, **options: float | str | None
    ) -> Dynamics:
        """Compile the system, compare it with its Python version, and select its substeps.

        Parameters
        ----------
        max_episode_steps : int, optional
            The time limit. The default is that of `mr.ode`.
        **options
            As for `make`.

        Returns
        -------
        Dynamics
            Its `adaptations` list an automatic number of substeps above 1, and whether the
            equations run uncompiled. Its `notices` give the reason for the latter.

        Examples
        --------
        >>> adaptations = pendulum.dynamics(gravity=400.0).adaptations
        """
        if max_episode_steps is not None:
            options["max_episode_steps"] = max_episode_steps
        values = self._apply_options(options)
        substeps = None if values["substeps"] == AUTO else int(values["substeps"])
        dynamics, kernels = create_dynamics(self.equations, values)
        return verify_dynamics(dynamics, kernels, substeps, integrates=bool(self.equations.rates))

    def create_variant(self, dynamics: Dynamics, options: Mapping[str, Any]) -> Dynamics:
        """Return this system's `dynamics` for other `options`, with its kernels and substeps."""
        values = self._apply_options(dict(options))
        return replace_parameters(dynamics, self.equations.start, values)

    def create_unverified_dynamics(self) -> Dynamics:
        """Return dynamics for a built-in system: fixed substeps, and compilation on first use."""
        dynamics, _ = create_dynamics(self.equations, self.default_options)
        return dynamics

    def _apply_options(self, options: dict[str, Any]) -> dict[str, Any]:
        pop_render_mode(options)
        valid_names = self.option_names
        if unknown_names := options.keys() - set(valid_names):
            name = min(unknown_names)
            hint = (
                format_suggestion(name, valid_names)
                or f" Its options are {', '.join(valid_names)}."
            )
            raise UserError(
                f"options.{name}: the system has no such option.{hint}", code="unknown-key"
            )
        return self.default_options | _validate_options(options, key_prefix="options.")


def _validate_parameter_names(parameters: Mapping[str, float]) -> Mapping[str, float]:
    if not isinstance(parameters, Mapping):
        raise UserError(
            "parameters: must map names to numbers, as in {'mass': 2.0} "
            f"(got {parameters!r:.60}).",
            code="invalid-value",
        )
    for name in parameters:
        if not isinstance(name, str) or name in _RESERVED_NAMES:
            raise UserError(
                f"parameters: a name must be a string other than {', '.join(_RESERVED_NAMES)} "
                f"(got {name!r}).",
                code="invalid-parameter-name",
            )
    return parameters


def _validate_options(options: Mapping[str, Any], key_prefix: str) -> dict[str, Any]:
    return {name: _validate_option(name, value, key_prefix) for name, value in options.items()}


def _validate_option(name: str, value: Any, key_prefix: str) -> float | str:
    """Return `value` as a float, or "auto" for automatic substeps."""
    if name == "substeps" and isinstance(value, str) and value == AUTO:
        return AUTO
    try:  # Snakemake's `--config` passes numbers as strings
        number = float(value) if isinstance(value, Real | str | np.bool_) else math.nan
    except ValueError:
        number = math.nan
    limit = _INTEGER_OPTION_LIMITS.get(name)
    if limit is not None and not (number.is_integer() and 1 <= number <= limit):
        expected = f"an integer from 1 to {limit:,}"
    elif name == "time_step" and not 0 < number < math.inf:
        expected = "a positive number"
    elif math.isnan(number):
        expected = "a single number"
    else:
        return number
    raise UserError(
        f"{key_prefix}{name}: must be {expected} (got {value!r:.60}).", code="invalid-value"
    )


def _validate_action_bounds(
    action_low: ArrayLike, action_high: ArrayLike
) -> tuple[Float64Array, Float64Array]:
    try:
        bounds = np.broadcast_arrays(action_low, action_high)
        low, high = (np.array(bound, float, ndmin=1) for bound in bounds)
    except TypeError, ValueError:
        raise UserError(
            "action_low and action_high must each have one number per action component (got "
            f"{action_low!r:.60} and {action_high!r:.60}).",
            code="invalid-action-bounds",
        ) from None
    if low.ndim > 1 or not low.size or not (low < high).all():
        raise UserError(
            "action_low and action_high must be one-dimensional and not empty, with action_low < "
            f"action_high in every component (got {low} and {high}).",
            code="invalid-action-bounds",
        )
    return low, high


def _validate_names(names: Any, key: str) -> tuple[str, ...]:
    is_sequence = isinstance(names, list | tuple | np.ndarray)
    has_only_strings = is_sequence and all(isinstance(name, str) for name in names)
    if not has_only_strings or len(set(names)) < len(names):
        raise UserError(
            f"{key}: must be a list of unique strings (got {names!r:.60}).", code="invalid-value"
        )
    return tuple(map(str, names))
