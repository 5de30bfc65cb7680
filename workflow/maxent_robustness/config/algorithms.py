"""The training algorithms: their defaults, settings checks and resource estimates.

Planning reads this module, so it names the learners by strings and imports no numba.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, override

from maxent_robustness.config.fields import AUTO
from maxent_robustness.config.limits import MAX_ARRAY_VALUES, check_limit
from maxent_robustness.config.schema import AIDS_OFF, TrainingConfig
from maxent_robustness.errors import UserError

STANDARD_DEFAULTS: dict[str, Any] = {
    "learning_rate_schedule": "constant",
    "gae_lambda": 0.95,
    "target_smoothing": 0.005,
    **AIDS_OFF,
}
"""The defaults of all algorithms without `adapt_to_system`."""


class Algorithm(ABC):
    """What the configuration and the planner know of one value of `training.algorithm`."""

    learners: ClassVar[dict[str, str]]
    """`module:Class` for each value of `learner`. The sb3 adapter also runs a user's SB3 class."""
    defaults: ClassVar[dict[str, Any]]
    """The value of each key of `training` that is "auto" or None."""
    published_study_defaults: ClassVar[dict[str, Any]] = {}
    """Defaults that take precedence on the systems of the published study."""
    horizon_per_response: ClassVar[float]
    """An automatic discount's horizon, 1 / (1 - discount), in the system's response times."""
    exclusive_keys: ClassVar[tuple[str, ...]]
    """The keys of `training` that no other algorithm reads."""
    default_alphas_warning: ClassVar[str | None] = None
    """The notice for a study that leaves `alphas` at its default, if that is unsuitable."""

    @abstractmethod
    def get_adapted_defaults(self, steps: int) -> dict[str, Any]:
        """Return the defaults for a run of `steps` on a regulation problem."""

    @property
    def measured_keys(self) -> list[str]:
        """The keys whose "auto" depends on what `adapt_to_system` measures."""
        return [*AIDS_OFF, "discount", *self.get_adapted_defaults(self.defaults["steps"])]

    @property
    def can_tune_alpha(self) -> bool:
        return self.defaults["alpha"] == AUTO

    def check_settings(self, training: TrainingConfig, key_path: str) -> None:  # noqa: B027
        """Raise a UserError if the resolved settings at `key_path` are invalid together."""

    def check_spaces(  # noqa: B027
        self,
        training: TrainingConfig,
        component_count: int,
        action_count: int,
        has_bounded_actions: bool,
    ) -> None:
        """Raise a UserError if the settings cannot train on a system with these spaces.

        `component_count` is the size of an observation plus that of an action.
        """

    def count_warm_up_steps(self, training: TrainingConfig) -> int:
        """Return the number of environment steps before the first update."""
        return 0

    @abstractmethod
    def estimate_passes_per_step(self, training: TrainingConfig) -> int:
        """Return the update cost of one environment step, in passes of one sample through PPO."""

    def estimate_buffer_mb(self, training: TrainingConfig, component_count: int) -> float:
        """Return the memory, in MB, for the experience that is kept from one batch to the next."""
        return 0.0


class PPOAlgorithm(Algorithm):
    """Proximal policy optimisation."""

    learners: ClassVar[dict[str, str]] = {
        "native": "maxent_robustness.training.ppo.learner:PPO",
        "sb3": "maxent_robustness.training.ppo.sb3:StableBaselinesPPO",
    }
    defaults: ClassVar[dict[str, Any]] = {
        "alpha": 0.0,
        "steps": 2_000_000,
        "alpha_schedule": "linear",
        "activation": "tanh",
        "rollout_steps": 256,
        "minibatch_size": 64,
        "learning_rate": 3e-4,
        "discount": 0.99,
        "adam_epsilon": 1e-5,
        "validation_interval": 40_000,
    }
    horizon_per_response = 20
    exclusive_keys = (
        "epochs",
        "gae_lambda",
        "clip_range",
        "value_coefficient",
        "max_gradient_norm",
    )

    _MINIBATCH_SIZES_BY_MIN_STEPS = (2_000_000, 512), (1_000_000, 256), (500_000, 128), (0, 64)

    @override
    def get_adapted_defaults(self, steps: int) -> dict[str, Any]:
        # σ shrinks with each gradient step, and learning stalls once it is small. Longer runs
        # therefore get larger minibatches.
        sizes = self._MINIBATCH_SIZES_BY_MIN_STEPS
        size = next(size for min_steps, size in sizes if steps >= min_steps)
        return {"learning_rate_schedule": "linear", "gae_lambda": 0.98, "minibatch_size": size}

    @override
    def estimate_passes_per_step(self, training: TrainingConfig) -> int:
        return training.epochs


class SACAlgorithm(Algorithm):
    """Soft actor-critic."""

    learners: ClassVar[dict[str, str]] = {
        "native": "maxent_robustness.training.sac.learner:SAC",
        "sb3": "maxent_robustness.training.sac.sb3:StableBaselinesSAC",
    }
    defaults: ClassVar[dict[str, Any]] = {
        "alpha": AUTO,
        "steps": 200_000,
        "alpha_schedule": "constant",
        "activation": "relu",
        "rollout_steps": 8,
        "minibatch_size": 256,
        "learning_rate": 1e-3,
        "discount": 0.99,
        "adam_epsilon": 1e-8,
        "validation_interval": 5000,
        "normalise_rewards": True,
        "bootstrap_timeouts": True,
    }
    # Chosen on the noise-free cost of seed 100. At a discount of 0.99, KS is learned unreliably.
    published_study_defaults: ClassVar[dict[str, Any]] = {
        "discount": 0.95,
        "validation_discount": 0.99,
        "validation_interval": 2000,
    }
    horizon_per_response = 4
    exclusive_keys = (
        "replay_size",
        "warm_up_steps",
        "updates_per_step",
        "target_smoothing",
        "target_entropy",
    )
    default_alphas_warning = "`alphas` are PPO's. SAC's are in units of reward, often near 1."

    _MAX_LOG_STD = 2
    _MAX_REPLAY_VALUES = 4 * 10**9
    _PASSES_PER_SAMPLE = 16 / 6
    """The matrix products for one sample of SAC, divided by those for one sample of PPO."""

    @override
    def check_settings(self, training: TrainingConfig, key_path: str) -> None:
        is_alpha_tuned = training.alpha == AUTO
        if is_alpha_tuned and training.alpha_schedule != "constant":
            raise UserError(
                f"{key_path}.alpha_schedule: should be constant while `alpha` is tuned "
                f"(got {training.alpha_schedule}). For a schedule, set `alpha` to a number.",
                code="conflicting-settings",
            )
        if not is_alpha_tuned and training.target_entropy != AUTO:
            raise UserError(
                f"{key_path}.target_entropy: {training.target_entropy:g} is only for "
                f"`alpha: auto`, and alpha is {training.alpha:g}. Remove one of them.",
                code="conflicting-settings",
            )
        if not training.hidden:
            raise UserError(
                f"{key_path}.hidden: SAC's critics need a hidden layer (got []).",
                code="invalid-value",
            )
        if training.initial_log_std >= self._MAX_LOG_STD:
            raise UserError(
                f"{key_path}.initial_log_std: should be below {self._MAX_LOG_STD} for SAC "
                f"(got {training.initial_log_std:g}).",
                code="invalid-value",
            )
        if (warm_up_steps := self.count_warm_up_steps(training)) >= training.steps:
            raise UserError(
                f"{key_path}.steps: should exceed the {warm_up_steps:,} steps of the warm-up "
                f"(got {training.steps:,}), or nothing would be learned. Raise `steps` or lower "
                "`warm_up_steps`.",
                code="conflicting-settings",
            )
        if training.updates_per_step * training.batch_size < 1:
            raise UserError(
                f"{key_path}.updates_per_step: a batch of {training.batch_size} steps needs one "
                f"update, so it should be at least 1/{training.batch_size} "
                f"(got {training.updates_per_step:g}). Raise it or `rollout_steps`.",
                code="conflicting-settings",
            )

    @override
    def check_spaces(
        self,
        training: TrainingConfig,
        component_count: int,
        action_count: int,
        has_bounded_actions: bool,
    ) -> None:
        if not has_bounded_actions:
            raise UserError(
                "training.algorithm: sac squashes each action between two bounds, but this "
                "environment has an unbounded action. Give its action space finite bounds.",
                code="unbounded-actions",
            )
        max_entropy = action_count * math.log(2)
        if training.target_entropy != AUTO and training.target_entropy >= max_entropy:
            raise UserError(
                "training.target_entropy: should be below the entropy of uniform actions, which "
                f"is {max_entropy:.3g} here (got {training.target_entropy:g}). The usual target "
                f"is {-action_count}.",
                code="invalid-value",
            )
        for key, row_count, limit in (
            ("replay_size", min(training.replay_size, training.steps), self._MAX_REPLAY_VALUES),
            ("minibatch_size", training.minibatch_size, MAX_ARRAY_VALUES),
        ):
            value_count = row_count * 2 * component_count
            check_limit(f"training.{key} x 2 x components", "values", value_count, limit)

    @override
    def get_adapted_defaults(self, steps: int) -> dict[str, Any]:
        return {"learning_rate_schedule": "linear", "target_smoothing": 0.02}

    @override
    def count_warm_up_steps(self, training: TrainingConfig) -> int:
        return training.warm_up_batches * training.batch_size

    @override
    def estimate_passes_per_step(self, training: TrainingConfig) -> int:
        return math.ceil(
            self._PASSES_PER_SAMPLE * training.minibatch_size * training.updates_per_step
        )

    @override
    def estimate_buffer_mb(self, training: TrainingConfig, component_count: int) -> float:
        return min(training.replay_size, training.steps) * 8 * (component_count + 1) / 1e6


ALGORITHMS: dict[str, Algorithm] = {"ppo": PPOAlgorithm(), "sac": SACAlgorithm()}
