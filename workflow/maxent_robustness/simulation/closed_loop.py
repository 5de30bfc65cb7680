"""An actor and a batch of environments, connected through a list of disturbances.

Each step is: plant -> `sense` hooks -> controller -> `actuate` hooks -> plant. The hooks run in
the order of the list. The rollout records the signals on both sides of them.
"""

from collections.abc import Sequence
from typing import Any

from maxent_robustness.arrays import BoolArray
from maxent_robustness.controllers.actor import Actor
from maxent_robustness.controllers.mlp_actor import MlpActor
from maxent_robustness.disturbances.kinds.sensor_noise import SensorNoise
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import NotApplicable
from maxent_robustness.simulation.disturbance_chain import DisturbanceChain
from maxent_robustness.simulation.presampled_noise import PresampledNoise, StackedNoise
from maxent_robustness.simulation.rollout import EpisodeEndHandler, LoopArrays, Rollout
from maxent_robustness.systems.system import System


class ClosedLoop:
    """Evaluation (`episodes.py`) and training (`stream.py`) both run their episodes through this.

    The caller has already applied the `plant` hooks to `system`. If `noise` is not None, the caller
    fills it before each `run`.
    """

    def __init__(
        self,
        system: System,
        rollout: Rollout,
        actor: Actor,
        disturbances: Sequence[DisturbanceSpec],
    ) -> None:
        self.system, self.rollout, self.actor = system, rollout, actor
        self.disturbances = disturbances
        specs = {
            list_index: spec
            for list_index, spec in enumerate(disturbances)
            if spec.is_enabled and spec.kind.overrides("sense", "actuate")
        }
        self._needs_response = any(spec.kind.needs_response for spec in specs.values())
        self._elapsed_steps = 0
        self.noise_index = None if actor.feature_count else _find_plain_noise(specs)
        noise_spec = None if self.noise_index is None else specs.pop(self.noise_index)
        step_count, env_count = rollout.rewards.shape
        self.chain = chain = DisturbanceChain(specs, system, actor, env_count, step_count)
        rollout.allocate_signals(
            actor.feature_count,
            has_own_readings=bool(chain.sensor_entries),
            has_own_commands=bool(chain.actuator_entries),
        )
        self.noise = self._create_noise(noise_spec) if noise_spec else None

    def _create_noise(self, spec: DisturbanceSpec) -> PresampledNoise:
        std = spec.level * spec.create_instance(self.system).scale
        if stack := self.system.frame_stack:
            return StackedNoise(std, self.rollout.sensor_noise, stack)
        return PresampledNoise(std, self.rollout.sensor_noise)

    def reset(
        self, step: int, mask: BoolArray, seeds: Sequence[int | None], **options: Any
    ) -> None:
        """Reset the environments in `mask`, their disturbances and the actor's memory."""
        self.rollout.reset(step, mask, seeds, **options)
        self.chain.reset(mask, seeds)
        self.actor.reset_states(mask)
        if isinstance(self.noise, StackedNoise):
            self.noise.is_first_step |= mask

    def run(self, handle_episode_end: EpisodeEndHandler, elapsed_steps: int = 0) -> int:
        """Fill the rollout's buffers, and return the number of steps taken.

        `elapsed_steps` is the number of steps that the episodes took in earlier runs. Only error
        messages and a policy's time feature depend on it.
        """
        self._elapsed_steps = elapsed_steps
        self.actor.set_elapsed_steps(elapsed_steps)
        self.chain.compiled.prefetch_samples()
        return self.rollout.run(self.act, self._get_loop_arrays(), handle_episode_end)

    def _get_loop_arrays(self) -> LoopArrays | None:
        """Return the arguments with which machine code does what `act` does, if it can."""
        is_compiled = self.chain.is_compiled and not isinstance(self.noise, StackedNoise)
        if is_compiled and isinstance(self.actor, MlpActor):
            return LoopArrays(self.actor.arrays, self.chain.compiled.arrays)
        return None

    def act(self, step: int) -> None:
        """Fill row `step` of the rollout, from its readings to the actions that the plant gets."""
        rollout = self.rollout
        if isinstance(self.noise, StackedNoise):
            self.noise.advance_step(step)
        if self.chain.is_empty:
            return self.actor.act(step, rollout.signals)
        self.sense(step)
        self.actor.act(step, rollout.signals)
        readings, commands = rollout.readings[step], rollout.commands[step]
        if self._needs_response and self.actor.has_hidden_memory(readings, commands):
            raise NotApplicable("the controller has memory", code="controller-has-memory")
        self.chain.actuate(commands, rollout.actions[step])

    def sense(self, step: int) -> None:
        """Fill row `step` of the readings. If they are computed early, `act` keeps them."""
        self.actor.set_elapsed_steps(self._elapsed_steps + step)  # for `Disturbance.respond`
        self.chain.sense(self.rollout.observations[step], self.rollout.readings[step])
        self.actor.set_elapsed_steps(self._elapsed_steps)

    def check_repeatability(self) -> None:
        """Raise a UserError if the controller or a disturbance couples episodes."""
        self.actor.check_repeatability()
        self.chain.check_independence()


def _find_plain_noise(specs: dict[int, DisturbanceSpec]) -> int | None:
    """Return the index of the only entry, if that is white sensor noise at one level."""
    match list(specs.items()):
        case [(list_index, spec)] if spec.kind is SensorNoise and spec.max_level is None:
            return list_index
    return None
