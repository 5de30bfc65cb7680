"""Every setting, with its type, default, range and meaning.

The names and the order of the fields enter result digests and stored files. Class names do not.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, Self

from annotated_types import Ge, Gt, Le, Len

from maxent_robustness.config.fields import (
    ANY_CASE,
    AUTO,
    LIST,
    LIST_OR_AUTO,
    NUMBER,
    SORTED_UNIQUE,
    Alphas,
    BeforeValidator,
    EpisodeCount,
    Fraction,
    Index,
    InputNames,
    Label,
    LayerWidth,
    LevelRange,
    Name,
    NoiseUnits,
    NonNegative,
    Options,
    OrAuto,
    OrNone,
    Positive,
    PositiveFraction,
    Real,
    RunawayFactor,
    Schedule,
    Section,
    Seeds,
    Switch,
    UpperBound,
    Weights,
    declare_neutral,
    parse_list,
    sort_unique,
)
from maxent_robustness.config.limits import MAX_DISTURBANCES, MAX_SEEDS, MAX_TREATMENTS

AXES = "alphas", "sweep", "treatments"
"""The keys that say what a study compares. One of them gives the cubes' first dimension."""

CUBES = "robustness", "measures", "training"
"""The datasets that every system has. No disturbance can have one of these names."""

BASELINES = "no control", "linear-quadratic"
"""The labels of the baselines. No treatment can have one of these names."""

SCENARIO = "scenario"
"""The dataset that a system has if `evaluation.scenario` is set."""

REMEDIES = (
    "observation_noise",
    "weight_decay",
    "max_norm_product",
    "disturbances",
    "action_change_penalty",
)
"""The keys of `training` that aim at robustness. Only the native learners implement them."""

AIDS_OFF: dict[str, Any] = {
    "scale_actions": False,
    "scale_observations": False,
    "compress_values": False,
    "runaway_factor": None,
}
"""The keys of `training` that use a system's measured scales, with the values that disable them.

With `adapt_to_system` they stay "auto" until training has measured the system.
"""

_NOT_IN_DIGEST = {"unnamed": True}


@dataclass(frozen=True)
class DisturbanceConfig(Section):
    """The keys of a disturbance's entry that define its effect at a given level."""

    kind: Any
    """A built-in kind's name or `file.py:Class`. From Python, it may also be the class."""
    option: str | None = None
    """For the kind `parameter`: the option or attribute of the system that it shifts."""
    options: Options = field(default_factory=dict)
    """The keyword arguments of the kind's class."""
    weights: Weights | None = None
    """Per-sensor factors of each level, instead of `evaluation.noise_weights`.

    For a disturbance of the actuators, they are per actuator.
    """
    noise_units: NoiseUnits | None = declare_neutral(None)
    """The units of the levels, instead of `evaluation.noise_units`."""


@dataclass(frozen=True)
class DisturbanceEntry(DisturbanceConfig):
    """A complete entry of `evaluation.disturbances`, with the keys that select its jobs."""

    name: Name | None = None
    """The name of its cube. The default is derived from `kind`."""
    levels: Annotated[tuple[Real, ...], Len(0, 100), LIST, SORTED_UNIQUE] = ()
    """The magnitudes at which every controller is evaluated. The kind defines their unit."""
    tolerance: bool = True
    """Whether to search for the level at which each controller stops tolerating it."""
    sensor_shares: bool | None = None
    """Whether to estimate each sensor's share of the effect. None is true for `sensor_noise`."""

    @property
    def disturbance_config(self) -> DisturbanceConfig:
        """The entry without the keys that select its jobs, which must not enter their digests."""
        return DisturbanceConfig(
            self.kind, self.option, self.options, self.weights, self.noise_units
        )


def _parse_disturbances(value: Any) -> list[Any]:
    """Accept a kind alone for the entry `{kind: ...}`, and None for the empty list."""
    entries = [] if value is None else parse_list(value)
    return [
        entry if isinstance(entry, Mapping | DisturbanceConfig) else {"kind": entry}
        for entry in entries
    ]


@dataclass(frozen=True, kw_only=True)
class AppliedDisturbance(DisturbanceConfig):
    """An entry of `training.disturbances` or `evaluation.scenario`, which act together."""

    level: LevelRange
    """A number, or a pair from whose range each episode gets a level."""
    name: Name | None = None
    """Its label in a scenario's cube. The default is derived from `kind` and `option`."""

    def __post_init__(self) -> None:
        if isinstance(self.level, list):  # from JSON
            object.__setattr__(self, "level", tuple(self.level))

    @property
    def bounds(self) -> tuple[float, float]:
        """The minimum and the maximum level."""
        return self.level if isinstance(self.level, tuple) else (self.level, self.level)


DisturbanceList = Annotated[
    tuple[AppliedDisturbance, ...], Len(0, MAX_DISTURBANCES), BeforeValidator(_parse_disturbances)
]


@dataclass(frozen=True)
class TrainingConfig(Section):
    """The section `training`.

    A default of "auto" or None depends on the algorithm (see `config.algorithms`) or on the system
    (see `config.registry`). A step is one step of one environment.
    """

    learner: str = "native"
    """The algorithm's implementation: native, sb3 (Stable-Baselines3), or file.py:Class."""
    alpha: Annotated[NonNegative, OrAuto(), OrNone()] = declare_neutral(0.0, None)
    """PPO's entropy coefficient or SAC's temperature, where `alphas` is not the axis.

    "auto" makes SAC tune it. None is 0 for PPO and "auto" for SAC.
    """
    steps: Annotated[int, Ge(1), Le(10**10), NUMBER, OrAuto()] = AUTO
    """The length of the training in steps, which is rounded up to a multiple of `batch_size`."""
    alpha_schedule: Annotated[Schedule, OrAuto()] = AUTO
    """Whether alpha is constant, or decays linearly to 0 at `alpha_decay_fraction`."""
    alpha_decay_fraction: PositiveFraction = 0.2
    """The fraction of the steps after the warm-up at which the linear schedule reaches 0."""
    hidden: Annotated[tuple[LayerWidth, ...], Len(0, 16), LIST] = (64, 64)
    """The widths of the hidden layers of the actor, and of each separate critic."""
    activation: Annotated[Literal["tanh", "relu"], ANY_CASE, OrAuto()] = AUTO
    """The activation function of the hidden layers."""
    initial_log_std: Annotated[float, Ge(-20), Le(20), NUMBER] = 0.0
    """The initial log standard deviation of the actions, with their bounds scaled to [-1, 1]."""
    environments: Annotated[int, Ge(1), Le(4096), NUMBER] = 8
    """The number of environments that are stepped together."""
    rollout_steps: Annotated[int, Ge(1), Le(100_000), NUMBER, OrAuto()] = AUTO
    """The steps that each environment takes between updates."""
    minibatch_size: Annotated[int, Ge(2), Le(10**7), NUMBER, OrAuto()] = AUTO
    """The number of samples in one gradient step."""
    epochs: Annotated[int, Ge(1), Le(1000), NUMBER] = 10
    """PPO: the number of passes over each batch."""
    learning_rate: Annotated[Positive, OrAuto()] = AUTO
    """Adam's learning rate."""
    learning_rate_schedule: Annotated[Schedule, OrAuto()] = AUTO
    """Whether the learning rate is constant, or decays linearly to 0 at the last step."""
    adam_epsilon: Annotated[Positive, OrAuto()] = AUTO
    """The constant in the denominator of Adam's update."""
    discount: Annotated[PositiveFraction, OrAuto()] = AUTO
    """The discount factor per step of the critic's values."""
    gae_lambda: Annotated[Fraction, OrAuto()] = AUTO
    """PPO: λ of generalised advantage estimation."""
    clip_range: Positive = 0.2
    """PPO: the distance from 1 at which the probability ratio is clipped."""
    value_coefficient: NonNegative = 0.5
    """PPO: the weight of the critic's squared error in the loss."""
    max_gradient_norm: Positive = 0.5
    """PPO: the Euclidean norm to which the gradient of both networks together is clipped."""
    normalise_observations: Switch = "auto"
    """Whether the networks get observations that are standardised by running statistics."""
    normalise_rewards: Switch = "auto"
    """Whether rewards are rescaled for the updates. Reported costs are never rescaled."""
    bootstrap_timeouts: Switch = "auto"
    """Whether the critic's value is added where a time limit truncates an episode."""
    validation_interval: Annotated[int, Ge(1), Le(10**10), NUMBER, OrAuto()] = AUTO
    """The steps between validations, whose costs select the best policy."""
    validation_episodes: EpisodeCount = 16
    """The number of episodes in each validation."""
    validation_discount: Annotated[PositiveFraction, OrAuto()] = declare_neutral(AUTO)
    """The discount factor per step of the validation cost. A resolved "auto" is `discount`."""
    snapshots: Annotated[int, Ge(1), Le(100), NUMBER] = 10
    """The number of intermediate policies that are kept for the measures along training."""
    observation_noise: NonNegative = declare_neutral(0.0)
    """The noise level in training and validation, in the evaluation's units and weights."""
    weight_decay: NonNegative = declare_neutral(0.0)
    """The coefficient of decoupled weight decay on the actor's weights and biases."""
    max_norm_product: UpperBound = declare_neutral(None)
    """An upper bound on the product of the spectral norms of the actor's layers, if any."""
    algorithm: Annotated[Literal["ppo", "sac"], ANY_CASE] = declare_neutral("ppo")
    """A key of `config.algorithms.ALGORITHMS`."""
    replay_size: Annotated[int, Ge(1), Le(10**8), NUMBER] = declare_neutral(1_000_000)
    """SAC: the capacity of the replay buffer, in steps."""
    warm_up_steps: Annotated[int, Ge(0), Le(10**10), NUMBER] = declare_neutral(2000)
    """SAC: the steps before the first update. They also fix the scale of the rewards."""
    updates_per_step: Annotated[float, Gt(0), Le(1000), NUMBER] = declare_neutral(1.0)
    """SAC: the number of gradient steps per environment step."""
    target_smoothing: Annotated[PositiveFraction, OrAuto()] = declare_neutral(0.005, AUTO)
    """SAC: τ, the fraction by which each update moves the target critics toward the critics."""
    target_entropy: Annotated[Real, OrAuto()] = declare_neutral(AUTO)
    """SAC: the entropy, in nats, that a tuned alpha aims at. "auto" is minus the action count."""
    adapt_to_system: Switch = declare_neutral(False, AUTO)
    """Whether the other defaults are those for a user's system, or else the standard ones."""
    scale_actions: Switch = declare_neutral(False, AUTO)
    """Whether the unit of the networks' actions is measured, instead of half of their range."""
    scale_observations: Switch = declare_neutral(False, AUTO)
    """Whether the normalisation skips costly steps, and spans at least the initial observations."""
    compress_values: Switch = declare_neutral(False, AUTO)
    """Whether the critics predict the logarithm of large values."""
    runaway_factor: Annotated[RunawayFactor, OrAuto()] = declare_neutral(None, AUTO)
    """The multiple of the cost at the start at which a training episode is ended, if any."""
    history: Annotated[int, Ge(1), Le(256), NUMBER] = declare_neutral(1)
    """The number of observations that the policy gets, with the actions between them."""
    disturbances: DisturbanceList = declare_neutral(())
    """The disturbances that act together in training and validation."""
    action_change_penalty: NonNegative = declare_neutral(0.0)
    """The added cost of the squared change of each action per step, in halves of its range."""
    asymmetric_critic: Switch = declare_neutral(False, AUTO)
    """Whether the critics also get the plant's state and the episode's sampled levels."""

    def __post_init__(self) -> None:
        entries = (  # a treatment holds them as mappings
            AppliedDisturbance(**entry) if isinstance(entry, Mapping) else entry
            for entry in self.disturbances
        )
        object.__setattr__(self, "disturbances", tuple(entries))
        for key in ("max_norm_product", "runaway_factor"):
            if getattr(self, key) == math.inf:  # a sweep's label for no bound
                object.__setattr__(self, key, None)

    @property
    def batch_size(self) -> int:
        """The steps of all environments between two updates."""
        return self.environments * self.rollout_steps

    @property
    def has_aids(self) -> bool:
        """Whether any key of `AIDS_OFF` is enabled, or still "auto"."""
        return any(getattr(self, key) for key in AIDS_OFF)

    @property
    def warm_up_batches(self) -> int:
        """`warm_up_steps` in batches, rounded up to at least 1, if the algorithm has a warm-up."""
        return max(-(-self.warm_up_steps // self.batch_size), 1)


@dataclass(frozen=True)
class RolloutConfig(Section):
    """The keys of `evaluation` that every job which runs a policy needs, measures included."""

    noise_units: Annotated[NoiseUnits, OrAuto()] = AUTO
    """The unit of a noise level: that of the observations, or each sensor's `spread`.

    The spread is a sensor's standard deviation under random actions.
    """
    actions: Annotated[Literal["mean", "sampled"], ANY_CASE] = "mean"
    """Whether a stochastic policy applies its mean action or a sample."""
    policy: Annotated[Literal["best", "last"], ANY_CASE] = "best"
    """Whether to use the policy with the lowest validation cost, or that of the last step."""
    discount: Annotated[PositiveFraction, OrAuto()] = AUTO
    """The discount factor per step of the cost J."""
    noise_weights: Weights = declare_neutral(1.0)
    """Per-sensor factors of each noise level: one number, a list, or a mapping by sensor."""
    set_points: InputNames = declare_neutral(())
    """The names or indices of the inputs that are not sensors, and so get no noise."""

    @classmethod
    def from_evaluation(cls, evaluation: EvaluationConfig) -> Self:
        """Return the subset of `evaluation` that this class declares."""
        return cls(**{key.name: getattr(evaluation, key.name) for key in fields(cls)})


@dataclass(frozen=True)
class SensorConfig(Section):
    """The keys of `evaluation` that give the disturbances of training their meaning."""

    noise_units: str
    """The value of `evaluation.noise_units`."""
    noise_weights: Any
    """The value of `evaluation.noise_weights`."""
    set_points: tuple[str, ...] = declare_neutral(())
    """The value of `evaluation.set_points`."""
    nominal_action: tuple[float, ...] = declare_neutral(())
    """The value of `evaluation.nominal_action`."""

    @classmethod
    def from_training(
        cls, training: TrainingConfig, evaluation: EpisodeConfig
    ) -> SensorConfig | None:
        """Return the keys of `evaluation` that `training` depends on, or None if there are none."""
        uses_nominal_action = training.disturbances or training.history > 1
        action = evaluation.nominal_action if uses_nominal_action else ()
        if training.observation_noise or training.disturbances:
            return cls(
                evaluation.noise_units, evaluation.noise_weights, evaluation.set_points, action
            )
        return cls("observation", 1.0, (), action) if action else None


@dataclass(frozen=True)
class EpisodeConfig(RolloutConfig):
    """The keys of `evaluation` that the test episodes of a policy or a baseline need."""

    episodes: EpisodeCount = 200
    """The number of test episodes per policy, start and noise level."""
    starts: Annotated[tuple[Index, ...], LIST_OR_AUTO] = ()
    """The indices of the equilibria at which a built-in system's episodes start.

    Empty stands for "auto", which is all but the target. Once resolved, `options.start` is first.
    """
    nominal_action: Annotated[tuple[Real, ...], LIST_OR_AUTO] = declare_neutral(())
    """The action of the `no control` baseline, in the units of the action space.

    Empty stands for "auto", which is 0, or the midpoint of bounds that exclude 0.
    """


@dataclass(frozen=True)
class Requirements(Section):
    """The section `evaluation.requirements`."""

    max_failure_rate: Fraction = 0.1
    """The limit for the 95% upper bound of the fraction of a controller's episodes that fail."""


@dataclass(frozen=True)
class EvaluationConfig(EpisodeConfig):
    """The complete section `evaluation`, with the keys that select jobs and affect the analysis."""

    noise: Annotated[tuple[NonNegative, ...], Len(0, 100), LIST, SORTED_UNIQUE, OrAuto()] = AUTO
    """The noise levels: standard deviations of the sensor noise, in `noise_units`."""
    verdict_noise: Annotated[NonNegative, OrAuto()] = AUTO
    """The noise level that the verdicts use. "auto" is the one of `noise` nearest to 0.1."""
    termination: Annotated[Literal["auto", "failure", "success"], ANY_CASE] = declare_neutral(
        "auto"
    )
    """What an early termination means. "auto" is a failure, unless the costs show a goal."""
    requirements: Requirements = declare_neutral(Requirements())
    """What a controller must achieve."""
    controlled_saving: NonNegative = 0.5
    """The fraction of the attainable saving over `no control` that counts as being in control."""
    regulator_action_weight: Annotated[Positive, OrAuto()] = AUTO
    """The weight of |action|² that is added to the cost for the design of the regulator."""
    disturbances: Annotated[
        tuple[DisturbanceEntry, ...], Len(0, MAX_DISTURBANCES), BeforeValidator(_parse_disturbances)
    ] = declare_neutral(())
    """The disturbances besides white sensor noise. Each is evaluated separately."""
    scenario: DisturbanceList = declare_neutral(())
    """Disturbances that act together. If there are any, they decide the ranking."""

    @property
    def levels(self) -> tuple[float, ...]:
        """The noise levels that are evaluated, in ascending order. They include 0."""
        return sort_unique((0.0, *self.noise, self.verdict_noise))

    @property
    def level_count(self) -> int:
        """The number of levels over all of a system's cubes, with the level 0 of each."""
        sweep_count = sum(len(entry.levels) + 1 for entry in self.disturbances)
        return len(self.levels) + sweep_count + bool(self.scenario)

    @property
    def extra_cube_names(self) -> list[str]:
        """The names of a system's datasets besides `CUBES`."""
        names = [str(entry.name) for entry in self.disturbances]
        return [*names, SCENARIO] if self.scenario else names


@dataclass(frozen=True)
class MeasuresConfig(Section):
    """The section `measures`."""

    episodes: Annotated[int, Ge(2), Le(10_000), NUMBER] = 32
    """The number of noise-free episodes at whose states the derivatives are taken."""
    rollout_episodes: Annotated[int, Ge(1), Le(1000), NUMBER] = 8
    """The number of episodes per perturbation, per snapshot, and for the predicted risk."""
    perturbations: Annotated[int, Ge(2), Le(100_000), NUMBER] = 32
    """The number of random directions from which the Hessian trace is estimated."""
    perturbation_size: Positive = 0.003
    """The change of each weight in a perturbation."""
    score_episodes: EpisodeCount = 1000
    """The number of episodes for `hessian_trace_score`."""
    extra: Annotated[tuple[str, ...], Len(0, 100), LIST, SORTED_UNIQUE] = ()
    """Further measures, each with a job of its own: a built-in name or `file.py:function`."""


@dataclass(frozen=True)
class ResourcesConfig(Section):
    """The section `resources`, which never changes a result."""

    threads: Annotated[int, Ge(1), Le(1024), NUMBER] = 1
    """The number of processes that step a user's environment."""
    step_seconds: Positive = 0.001
    """The duration of one step of a user's environment, for a cluster's time request."""
    environment_mb: NonNegative = 20.0
    """The memory of one instance of a user's environment in MB, for the memory request."""
    check_first: bool = True
    """Whether to try the system for a few episodes where Snakemake runs, before any job."""


@dataclass(frozen=True)
class AuditedPolicy(Section):
    """An entry of a system's `policies`, which are evaluated without training."""

    path: str
    """The policy's file, or a glob pattern for several."""
    alpha: Annotated[Real, Ge(0)] | None = None
    """The alpha with which it was trained. None takes it from the file."""
    seed: Index | None = None
    """The seed with which it was trained. None takes it from the file."""
    normalisation: str | None = None
    """The file of its VecNormalize statistics, or "none". None looks beside the policy."""
    name: Label | None = declare_neutral(None)
    """Its label, if the policies are compared by name instead of by alpha."""


@dataclass(frozen=True)
class ControllerConfig(Section):
    """A controller that is written in Python, as a treatment's `controller` names it."""

    reference: str
    """`file.py:Name` or `module:Name`."""
    options: Options
    """The keyword arguments with which it is created."""


@dataclass(frozen=True, eq=False)
class EnvironmentConfig(Section):
    """The settings that create a system's environment. Instances compare and hash by identity."""

    env: str
    """A built-in system's name, a Gymnasium id, `module:Id` or `file.py:Name`."""
    options: Options = field(default_factory=dict)
    """All options of a built-in system, or those that the user gave for any other."""
    given: Any = declare_neutral(None)
    """From Python: the environment or its factory. `env` is then only a name for messages."""
    termination: str = declare_neutral("auto")
    """The value of `evaluation.termination`."""
    attribute_factors: tuple[Any, ...] = declare_neutral(())
    """From the disturbance `parameter`: pairs of an attribute's path and the factor on it."""

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that a policy's file records."""
        return {"env": self.env, "options": self.options}


@dataclass(frozen=True)
class Sweep(Section):
    """The key `sweep`, which compares values of one setting."""

    setting: str
    """A numeric key of `training`."""
    values: Annotated[tuple[Any, ...], Len(1, MAX_TREATMENTS), LIST]
    """Its values. The first is the reference."""


@dataclass(frozen=True)
class Treatment(Section):
    """The keys of an entry of `treatments` that are not keys of `training`."""

    name: Label
    """Its label in the cubes and the report."""
    path: Annotated[tuple[str, ...], Len(0, MAX_SEEDS), LIST] = ()
    """The files or glob patterns of existing policies, which replace training."""
    normalisation: str | None = None
    """With `path`: the file of the VecNormalize statistics, or "none"."""
    controller: str | None = None
    """`file.py:Name` or `module:Name` of a controller in Python, which replaces training."""
    options: Options = field(default_factory=dict)
    """With `controller`: its keyword arguments."""
    depends_on: Annotated[tuple[str, ...], LIST] = ()
    """With `controller`: further files and directories whose change reruns its jobs."""


def is_external_treatment(treatment: Mapping[str, Any]) -> bool:
    """Return whether the treatment names existing policies or a controller, and is not trained."""
    return "path" in treatment or "controller" in treatment


@dataclass(frozen=True)
class SharedConfig(Section):
    """The keys that the top level sets for all systems, and an entry may set for its system."""

    alphas: Alphas = (0.0, 0.0001, 0.001, 0.01, 0.02)
    """The values of `training.alpha` to compare, if there is no `sweep` and no `treatments`."""
    sweep: Sweep | None = None
    """One numeric setting and the values of it to compare."""
    treatments: Annotated[tuple[Any, ...], Len(0, MAX_TREATMENTS), LIST] = ()
    """Mappings to compare, with keys of `Treatment` and `training`. The first is the reference."""
    seeds: Seeds = tuple(range(10))
    """The seeds with which each treatment is trained. A count n stands for 0 to n - 1."""
    training: TrainingConfig = TrainingConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    measures: MeasuresConfig = MeasuresConfig()
    resources: ResourcesConfig = ResourcesConfig()


@dataclass(frozen=True, kw_only=True)
class SystemConfig(SharedConfig):
    """An entry of `systems`, merged with the top level of the config."""

    name: Name
    """The name of its directory, and its title. The default is the last part of `env`."""
    env: str
    """A built-in system's name, a Gymnasium id, `module:Id` or `file.py:Name`."""
    options: Options = field(default_factory=dict)
    """A built-in system's options, or the parameters of a user's equations or environment."""
    depends_on: Annotated[tuple[str, ...], LIST] = ()
    """Files and directories whose change reruns its jobs, besides those tracked automatically."""
    policies: Annotated[tuple[AuditedPolicy, ...], Len(0, 10_000), LIST] = ()
    """Existing policies to compare, which replace training."""
    requested: dict[str, Any] = field(default_factory=dict, compare=False, metadata=_NOT_IN_DIGEST)
    """Set by the resolver: `training`, `evaluation` and `treatments` with each "auto" intact."""
    own_keys: tuple[str, ...] = field(default=(), compare=False, metadata=_NOT_IN_DIGEST)
    """Set by the resolver: the keys that the entry itself sets, such as "training.steps"."""

    @property
    def environment(self) -> EnvironmentConfig:
        return EnvironmentConfig(self.env, self.options, termination=self.evaluation.termination)

    @property
    def axis(self) -> str:
        """The name of the cubes' first dimension."""
        if self.treatments:
            return "treatment"
        return self.sweep.setting if self.sweep else "alpha"

    @property
    def overrides_by_label(self) -> dict[Any, dict[str, Any]]:
        """For each label on the axis, the keys that it sets of `training` or of `Treatment`."""
        if self.treatments:
            return {
                entry["name"]: {key: value for key, value in entry.items() if key != "name"}
                for entry in self.treatments
            }
        values = self.sweep.values if self.sweep else self.alphas
        return {value: {self.axis: value} for value in values}

    @property
    def trainings(self) -> dict[Any, TrainingConfig]:
        """The training settings for each label on the axis that is trained."""
        if self.policies:
            return {}
        return {
            label: replace(self.training, **overrides)
            for label, overrides in self.overrides_by_label.items()
            if not is_external_treatment(overrides)
        }


@dataclass(frozen=True)
class Config(SharedConfig):
    """The top level of a config, before the entries of `systems` are resolved."""

    name: Name = "poster"
    """The study's name. Its outputs go to results/<name>/."""
    systems: Annotated[tuple[Any, ...], Len(1, 50), LIST] = ("lorenz", "ks")
    """Values of `env`, or mappings with the keys of `System`."""


@dataclass(frozen=True)
class StudyConfig:
    """A resolved config, in which every system has all its settings."""

    name: str
    systems: tuple[SystemConfig, ...]
