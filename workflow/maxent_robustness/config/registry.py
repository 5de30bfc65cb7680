"""The built-in systems: their options and profiles. No other module knows which these are.

docs/systems.md gives the equations, and the source of each value.
"""

import math
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import gymnasium
from annotated_types import Ge, Le

from maxent_robustness.config.fields import (
    ANY_CASE,
    AUTO,
    NUMBER,
    ActionWeight,
    BeforeValidator,
    NonNegative,
    Positive,
    Real,
    Section,
    convert_array,
    declare_neutral,
    parse_number,
)
from maxent_robustness.config.limits import MAX_EPISODE_STEPS

MAX_DEVICES = 256


def _parse_devices(value: Any) -> int | list[float]:
    is_list = isinstance(value := convert_array(value), list | tuple | range)
    numbers = [parse_number(item) for item in (value if is_list else [value])]
    if all(isinstance(number, int | float) and math.isfinite(number) for number in numbers):
        if is_list and 1 <= len(numbers) <= MAX_DEVICES:
            return [float(number) for number in numbers]
        if not is_list and numbers[0] in range(1, MAX_DEVICES + 1):
            return int(numbers[0])
    raise ValueError(f"should be a count from 1 to {MAX_DEVICES}, or a list of as many positions")


Devices = Annotated[Any, BeforeValidator(_parse_devices)]
"""Sensors or actuators: a count of evenly spaced ones, or a list of their positions x."""


def count_devices(devices: Devices) -> int:
    """Return the number of sensors or actuators, however they are specified."""
    return devices if isinstance(devices, int) else len(devices)


@dataclass(frozen=True)
class ControlOptions(Section):
    """The options that every built-in system has. The equations are dimensionless."""

    time_step: Positive = 0.05
    """The simulated time between two actions."""
    max_episode_steps: Annotated[int, Ge(1), Le(MAX_EPISODE_STEPS), NUMBER] = 200
    """The length of an episode, in steps."""
    start: Annotated[int, Ge(0), NUMBER] = 2
    """The index of the equilibrium near which training episodes start."""
    target: Annotated[int, Ge(0), NUMBER] = 0
    """The index of the equilibrium from which the cost measures the squared distance."""
    start_noise: NonNegative = 0.1
    """The standard deviation of each component of the initial state."""
    gain: Real = 1.0
    """The factor from an action in [-1, 1] to the control input u."""
    control_penalty: NonNegative = 0.0
    """The weight of |u|² in the cost."""


@dataclass(frozen=True)
class LorenzOptions(ControlOptions):
    """The options of the Lorenz 63 system."""

    sigma: Positive = 10.0
    """σ in dx/dt = σ (y - x)."""
    rho: Annotated[float, Ge(1), NUMBER] = 28.0
    """ρ in dy/dt = x (ρ - z) - y."""
    beta: Positive = 8 / 3
    """β in dz/dt = x y - β z."""
    substeps: Annotated[int, Ge(1), Le(10_000), NUMBER] = 5
    """The number of Runge-Kutta steps per `time_step`."""
    gain: Real = 100.0
    """The factor from an action in [-1, 1] to the control input u, which is added to the rates."""
    observation_scale: Positive = 50.0
    """The divisor from the state to the observation."""


@dataclass(frozen=True)
class KuramotoSivashinskyOptions(ControlOptions):
    """The options of the Kuramoto-Sivashinsky equation."""

    length: Positive = 22.0
    """The length of the periodic domain."""
    points: Annotated[int, Ge(16), Le(4096), NUMBER] = 64
    """The number of grid points."""
    substeps: Annotated[int, Ge(1), Le(10_000), NUMBER] = 1
    """The number of ETDRK4 steps per `time_step`."""
    actuators: Devices = 8
    """The number of actuators, or their positions in the units of `length`."""
    actuator_width: Positive = 0.4
    """The standard deviation of each actuator's Gaussian profile, in the units of `length`."""
    gain: Real = 10.0
    """The factor from an action in [-1, 1] to the amplitudes u of the actuators."""
    sensors: Devices = 8
    """The number of sensors, or their positions in the units of `length`."""
    sensor_width: Positive = 0.4
    """The standard deviation of each sensor's Gaussian profile, in the units of `length`."""
    observation_scale: Positive = 8.0
    """The divisor from the sensor readings to the observation."""
    forcing_penalty: NonNegative = declare_neutral(0.0)
    """The weight in the cost of the squared forcing field, summed over the grid."""
    state_cost: Annotated[Literal["squared_distance", "distance"], ANY_CASE] = declare_neutral(
        "squared_distance"
    )
    """Whether a step costs the squared Euclidean distance to the target, or that distance."""

    def __post_init__(self) -> None:
        for key in ("actuators", "sensors"):
            positions = getattr(self, key)
            # The domain is periodic, but a position more than a tenth of its length outside it is
            # probably a grid index or a typo.
            if isinstance(positions, list) and any(
                abs(x / self.length - 0.5) > 0.6 for x in positions
            ):
                raise ValueError(f"{key} are positions x, from 0 to the length {self.length:g}")


@dataclass(frozen=True)
class Conventions:
    """The defaults that depend on the system, and what may be assumed of its episodes.

    The default values describe a user's system.
    """

    discount: float = 1.0
    """The default of `evaluation.discount`."""
    validation_discount: float | Literal["auto"] = 1.0
    """The default of `training.validation_discount`. "auto" follows `training.discount`."""
    normalises: bool = True
    """The default of `training.normalise_observations` and `training.normalise_rewards`."""
    bootstraps: bool = True
    """The default of `training.bootstrap_timeouts`."""
    adapts_training: bool = True
    """The default of `training.adapt_to_system` for the native learners."""
    min_cost: float | None = None
    """A lower bound of the cost, if one is known."""
    regulator_action_weight: ActionWeight = "auto"
    """The default of that key of `evaluation`. "auto" designs for the system's own action cost."""
    has_published_noise: bool = False
    """Whether the published noise levels are meaningful in the units of the observations."""
    can_terminate: bool = True
    """Whether an episode can end early other than by diverging."""
    can_have_set_points: bool = True
    """Whether some components of an observation may be set points instead of sensor readings."""


@dataclass(frozen=True)
class SystemProfile:
    """What is known of a system from its `env` name alone, before any code is loaded.

    Other modules read the property that they need, and never test whether a system is built in.
    The default values describe a user's system.
    """

    conventions: Conventions = Conventions()
    name: str | None = None
    """The canonical value of `env`."""
    title: str | None = None
    """The name that figures and reports show."""
    gymnasium_id: str | None = None
    """The id under which `register_gymnasium_envs` registers the system."""
    options_type: type[ControlOptions] | None = None
    """The schema of `options`. None passes them to the environment without validation."""
    dynamics_factory: str | None = None
    """`module:function` from `options_type` to `Dynamics`. A string, so that numba loads late."""
    equilibrium_count: int = 0
    """The number of equilibria, which `start`, `target` and `evaluation.starts` index."""
    code_stages: tuple[str, ...] = ()
    """The stages of stages.json that hold the system's source code."""
    runs_user_code: bool = True
    """Whether planning must probe the system, and jobs must record the files that it reads."""
    has_published_study: bool = False
    """Whether the published study covers the system, so that its results can be compared."""
    trajectory_plot: Literal["phase_portrait", "space_time"] | None = None
    """How the report draws an episode. The default is a time series, or a heat map of a field."""

    @property
    def default_options(self) -> dict[str, Any]:
        return asdict(self.options_type()) if self.options_type else {}


_PUBLISHED_CONVENTIONS = Conventions(
    discount=0.99,
    validation_discount=AUTO,
    normalises=False,
    bootstraps=False,
    adapts_training=False,
    min_cost=0.0,
    regulator_action_weight=1.0,
    has_published_noise=True,
    can_terminate=False,
    can_have_set_points=False,
)
_USER_PROFILE = SystemProfile()
_BUILT_IN_PROFILES = (
    SystemProfile(
        conventions=_PUBLISHED_CONVENTIONS,
        name="lorenz",
        title="Lorenz",
        gymnasium_id="maxent_robustness/Lorenz-v0",
        options_type=LorenzOptions,
        dynamics_factory="maxent_robustness.systems.builtin.lorenz:create_lorenz_dynamics",
        equilibrium_count=3,
        code_stages=("lorenz",),
        trajectory_plot="phase_portrait",
        runs_user_code=False,
        has_published_study=True,
    ),
    SystemProfile(
        conventions=_PUBLISHED_CONVENTIONS,
        name="ks",
        title="Kuramoto-Sivashinsky",
        gymnasium_id="maxent_robustness/KuramotoSivashinsky-v0",
        options_type=KuramotoSivashinskyOptions,
        dynamics_factory="maxent_robustness.systems.builtin.kuramoto_sivashinsky:create_ks_dynamics",
        equilibrium_count=4,
        code_stages=("ks",),
        trajectory_plot="space_time",
        runs_user_code=False,
        has_published_study=True,
    ),
)


def get_system_profile(env: str) -> SystemProfile:
    """Return the profile of the system whose configuration key `env` has this value."""
    return next((profile for profile in _BUILT_IN_PROFILES if profile.name == env), _USER_PROFILE)


def list_system_profiles() -> tuple[SystemProfile, ...]:
    """Return the profiles of the built-in systems. None of their fields is None."""
    return _BUILT_IN_PROFILES


def resolve_env_alias(env: str) -> str:
    """Return the name of the built-in system that `env` refers to, or else `env` unchanged.

    A built-in system's name, title and Gymnasium id all refer to it, in any letter case.
    """
    for profile in _BUILT_IN_PROFILES:
        aliases = profile.name, profile.title, profile.gymnasium_id
        if profile.name and env.lower() in (alias.lower() for alias in aliases if alias):
            return profile.name
    return env


def register_gymnasium_envs() -> None:
    """Register each built-in system for `gymnasium.make` and `gymnasium.make_vec`."""
    for profile in _BUILT_IN_PROFILES:
        assert profile.gymnasium_id is not None
        gymnasium.register(
            profile.gymnasium_id,
            entry_point="maxent_robustness.systems.compiled.environments:SystemEnv",
            vector_entry_point="maxent_robustness.systems.compiled.environments:SystemVectorEnv",
            max_episode_steps=profile.default_options["max_episode_steps"],
            kwargs={"system": profile.name},
        )
