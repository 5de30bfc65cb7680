"""The base of the native learners: it collects their training data from the simulator."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.config.schema import EnvironmentConfig, TrainingConfig
from maxent_robustness.controllers.memory import Memory
from maxent_robustness.controllers.mlp_actor import MlpActor
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.numerics.mlp import Network
from maxent_robustness.simulation.rollout import RUNNING, TERMINATED
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.simulation.stream import count_privileged_inputs
from maxent_robustness.systems.nominal_action import get_nominal_action
from maxent_robustness.systems.system import get_system
from maxent_robustness.training.aids import ObservationScaler, RunawayLimit, resolve_aids
from maxent_robustness.training.conditions import Conditions, compute_change_penalties
from maxent_robustness.training.failure_penalty import FailurePenalty
from maxent_robustness.training.learner import Learner
from maxent_robustness.training.privileged import PrivilegedScaler
from maxent_robustness.training.scales import measure_scales, shift_actions

OBSERVATION_CLIP = 10.0


class Collector(Learner):
    """A subclass creates its network, and then calls `start_collecting`."""

    value_scale_steps: ClassVar[float]
    """`compress_values` sets in at the cost of this many steps at the start of an episode."""

    def __init__(
        self,
        environment: EnvironmentConfig,
        settings: TrainingConfig,
        seed: int,
        threads: int,
        noise: Float64Array | float,
        conditions: Conditions | None,
    ) -> None:
        self._system = system = get_system(environment)
        settings = resolve_aids(system, settings)
        super().__init__(environment, settings, seed, threads, noise)
        self._conditions = conditions or Conditions(noise)
        self._scaling = Scaling.from_spaces(system.observation_space, system.action_space)
        self.memory = self._create_memory()
        if self.memory:
            mean, std = np.zeros(self.memory.input_count), np.ones(self.memory.input_count)
            self._scaling = replace(self._scaling, observation_mean=mean, observation_std=std)
        self.sizes = self._scaling.observation_mean.size, system.action_space.low.size
        """The numbers of the actor's inputs and of actions."""

        self.privileged_size = 0
        """The number of inputs that the critics get after the actor's."""

        if settings.asymmetric_critic:
            self.privileged_size = count_privileged_inputs(system, self._conditions.disturbances)
        self._privileged_scaler = PrivilegedScaler(self.privileged_size, OBSERVATION_CLIP)

        self._simulator = Simulator(system, settings.environments, threads)
        self._penalty = FailurePenalty(environment, settings.discount, settings.environments)
        if settings.normalise_observations or settings.scale_observations:
            self._scaling = replace(self._scaling, observation_clip=OBSERVATION_CLIP)

        self.action_centres, self.action_factors = np.zeros(self.sizes[1]), np.ones(self.sizes[1])
        """The origin and the unit of the networks' actions, in halves of each action's range."""

        self.value_scale: float | None = None
        """The unit of the critics' values if they are compressed."""

        self._runaway_limit: RunawayLimit | None = None
        self._observation_scaler: ObservationScaler | None = None
        self._scales = measure_scales(system) if settings.has_aids else None
        if scales := self._scales:
            if settings.scale_actions:
                self.action_centres = scales.action_centres
                self.action_factors = scales.action_factors
            if settings.compress_values:
                self.value_scale = self.value_scale_steps * scales.start_cost
            if settings.runaway_factor:
                horizon = self._simulator.horizon
                self._runaway_limit = RunawayLimit(settings, scales.start_cost, horizon)

    def _create_memory(self) -> Memory | None:
        if (length := self.settings.history) == 1:
            return None
        action = get_nominal_action(self._system.action_space, self._conditions.nominal_action)
        return Memory.from_length(length, self._system.observation_space.shape, action)

    def scale_outputs(self) -> None:
        """Give the policy's outputs that origin and unit. Call it before `start_collecting`."""
        scaling = shift_actions(self._scaling, self.action_centres)
        factors = self.action_factors.reshape(scaling.action_scale.shape)
        self._scaling = replace(scaling, action_scale=scaling.action_scale * factors)

    def start_collecting(self, network: Network, parameters: Float32Array) -> None:
        """Start the training episodes. The actor reads `parameters` anew at each step."""
        scales = self._scales if self.settings.scale_observations else None
        updates_scaling = bool(self.settings.normalise_observations) and not scales
        self.actor = MlpActor(
            network, parameters, self._scaling, self.memory, updates_scaling=updates_scaling
        )
        if scales:
            self._observation_scaler = ObservationScaler(self.actor, scales)
        self.stream = self._simulator.open_stream(
            self.actor,
            self.seed,
            step_count=self.settings.rollout_steps,
            disturbances=self._conditions.disturbances,
            is_privileged=bool(self.privileged_size),
        )
        self.rollout = self.stream.rollout

    def collect_rollout(self, update_index: int, action_noise: ArrayLike) -> None:
        """Fill `rollout` and `critic_inputs`. The rewards include all penalties and charges."""
        if self._runaway_limit:
            self.rollout.max_cost = self._runaway_limit.compute_limit(update_index)
        if self._observation_scaler:
            self._observation_scaler.update_scaling()
        self.stream.collect_block(update_index, action_noise)
        self.critic_inputs = self.stream.get_critic_inputs()
        self._add_typical_steps()
        if self.settings.action_change_penalty:
            changes = self.rollout.commands - self.stream.previous_commands[:-1]
            self.rollout.rewards -= compute_change_penalties(self._system, self.settings, changes)
        statuses = self.rollout.statuses
        self._penalty.apply(self.rollout.rewards, statuses != RUNNING, statuses == TERMINATED)
        if self._runaway_limit:
            self._runaway_limit.charge_runaways(self.rollout)

    def _add_typical_steps(self) -> None:
        """Add the rollout to the running moments that are not updated at each step."""
        is_typical = np.ones(self.rollout.rewards.shape, bool)
        if scaler := self._observation_scaler:
            is_typical = -self.rollout.rewards <= scaler.max_cost
            self.actor.add_observations(self.rollout.features[:-1][is_typical])
        if self.privileged_size:
            privileged = self.critic_inputs[:-1, :, self.sizes[0] :]
            self._privileged_scaler.add_samples(privileged[is_typical])

    def get_critic_scaling(self) -> Float64Array:
        """Return the mean, the standard deviation and the clip of each input of the critics."""
        return np.hstack([self.actor.input_scaling, self._privileged_scaler.scaling])

    def get_scaling(self) -> Scaling:
        """Return the scaling with the current mean and standard deviation of the observations."""
        shape = self._scaling.observation_mean.shape
        mean, std, _ = self.actor.input_scaling.reshape(3, *shape).copy()
        return replace(self._scaling, observation_mean=mean, observation_std=std)

    def get_checkpoint_arrays(self) -> dict[str, Any]:
        """Return the arrays that a checkpoint stores, and that `restore` overwrites in place."""
        arrays = {
            "input_scaling": self.actor.input_scaling,
            "observation_moments": self.actor.moments,
        }
        if self._runaway_limit:
            arrays["runaway_steps"] = self._runaway_limit.state
        if self.privileged_size:
            arrays["privileged_moments"] = self._privileged_scaler.moments
            arrays["privileged_scaling"] = self._privileged_scaler.scaling
        return arrays

    def state(self) -> dict[str, Any]:
        return {
            **self.get_checkpoint_arrays(),
            **self.stream.get_state(),
            "episode_totals": self._penalty.totals,
        }

    def restore(self, state: dict[str, Any]) -> bool:
        for name, array in self.get_checkpoint_arrays().items():
            array[:] = state[name]
        # Checkpoints of release 0.2 have no totals, and episodes that cannot be replayed restart.
        self._penalty.totals[:] = state.get("episode_totals", 0) if self.stream.can_replay else 0
        return self.stream.restore_state(state)

    def close(self) -> None:
        self._simulator.close()
