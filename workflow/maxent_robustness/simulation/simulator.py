"""`Simulator`: runs a controller on a system under a list of disturbances."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Self

from maxent_robustness.config.limits import MAX_RECORDED_COMPONENTS
from maxent_robustness.config.schema import EpisodeConfig
from maxent_robustness.controllers.actor import Actor
from maxent_robustness.controllers.alignment import align_inputs
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.mlp_actor import MlpActor
from maxent_robustness.controllers.python_actor import PythonActor
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import SimulatorError
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.simulation.changed_systems import (
    PlantSpecs,
    change_system,
    select_plant_specs,
)
from maxent_robustness.simulation.closed_loop import ClosedLoop
from maxent_robustness.simulation.episodes import (
    STEPS_PER_BLOCK,
    Episodes,
    EpisodeSetup,
    run_batches,
)
from maxent_robustness.simulation.rollout import Rollout
from maxent_robustness.simulation.stream import EpisodeStream
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.plant import Plant
from maxent_robustness.systems.gym.generators import SharedGenerators
from maxent_robustness.systems.gym.isolation import Isolation
from maxent_robustness.systems.system import System

_MAX_COMPILED_BATCH_SIZE, _GYM_BATCH_SIZE = 256, 8
_MAX_COMPILED_BATCH_COMPONENTS = 2**15
_DEFAULT_HORIZON = 1000
_MIN_ALWAYS_CHECKED_EPISODES = 64
"""Smaller runs get an isolation check only if their number is a power of two."""


class Simulator:
    """Keeps environments open between runs. Use it as a context manager.

    `run_episodes` evaluates a fixed controller, and `open_stream` collects training data.
    `episode_count` is the size of a typical run, from which the batch size follows.
    """

    def __init__(self, system: System, episode_count: int, thread_count: int = 1) -> None:
        self.system, self._episode_count, self._thread_count = system, episode_count, thread_count
        self.isolation = system.isolation
        """How the open environments are isolated. A run that reveals shared state tightens it."""

        self._generators = SharedGenerators(() if system.dynamics else None)
        self._rollout: Rollout | None = None
        self._run_count = 0
        self._stream_envs = ExitStack()
        self._changed_plant: tuple[PlantSpecs, Simulator] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._close_changed_plant()
        self._close_batch()
        self._stream_envs.close()

    def run_episodes(
        self,
        controller: Controller,
        seeds: range,
        *,
        discount: float,
        disturbances: Sequence[DisturbanceSpec] = (),
        sampled: bool = False,
        start: int | None = None,
        recorded: int = 0,
        checked: bool = False,
    ) -> Episodes:
        """Run one episode per seed, and keep the trajectories of the first `recorded`.

        If `sampled` is true, a stochastic policy samples its actions. `start` is the index of the
        equilibrium at which episodes start, if the system has several. `checked` forces an
        isolation check.
        """
        simulator = self._apply_plant_hooks(disturbances, () if start is None else (start,))
        setup = EpisodeSetup(
            simulator.system,
            simulator.create_actor(controller),
            disturbances,
            controller.action_noise_std if sampled else 0.0,
            discount,
            {"start": start},
        )
        if simulator.system.dynamics:
            return run_batches(simulator._get_rollout(), setup, seeds, recorded)
        return simulator._run_isolated(setup, seeds, recorded, checked)

    def run_test_episodes(
        self,
        controller: Controller,
        settings: EpisodeConfig,
        disturbances: Sequence[DisturbanceSpec] = (),
        *,
        first_seed: int = TEST_SEED_OFFSET,
        episode_count: int | None = None,
        start: int | None = None,
        recorded: int = 0,
    ) -> Episodes:
        """Run the episodes of an evaluation: by default all of them, from the first start."""
        self._apply_plant_hooks(disturbances, settings.starts)  # all starts must exist
        return self.run_episodes(
            controller,
            range(first_seed, first_seed + (episode_count or settings.episodes)),
            discount=settings.discount,
            disturbances=disturbances,
            sampled=settings.actions == "sampled",
            start=settings.starts[0] if start is None else start,
            recorded=recorded,
        )

    def iter_recorded_episodes(
        self, controller: Controller, seeds: range, **options: Any
    ) -> Iterator[Episodes]:
        """Yield episodes with their trajectories, at most `max_recorded_episodes` at a time."""
        size = self.max_recorded_episodes
        for offset in range(0, len(seeds), size):
            chunk = seeds[offset : offset + size]
            yield self.run_episodes(controller, chunk, recorded=size, **options)

    def open_stream(
        self,
        actor: MlpActor,
        seed: int,
        *,
        step_count: int,
        disturbances: Sequence[DisturbanceSpec] = (),
        is_privileged: bool = False,
    ) -> EpisodeStream:
        """Return training episodes on `episode_count` environments, in blocks of `step_count`.

        `is_privileged` gives a critic more inputs than the actor; see `EpisodeStream`.
        """
        system = change_system(self.system, select_plant_specs(disturbances), ())
        envs = system.create_batch(self._episode_count, self._thread_count)
        self._stream_envs.callback(envs.close)
        rollout = Rollout(envs, step_count, records_states=is_privileged)
        loop = ClosedLoop(system, rollout, actor, disturbances)
        return EpisodeStream(loop, actor, seed, is_privileged=is_privileged)

    def create_actor(self, controller: Controller) -> Actor:
        system, controller = self.system, align_inputs(controller, self.system)
        actor = controller.create_compiled_actor(self.time_feature_horizon)
        return actor or PythonActor(controller, system.observation_space, system.action_space)

    def replace_dynamics(self, dynamics: Dynamics, env_count: int) -> Simulator:
        """Return a simulator of `dynamics`, in which an exception counts as a divergence."""
        simulator = Simulator(self.system, env_count)
        plant = Plant(dynamics, env_count, diverges_on=(Exception,))
        simulator._rollout = Rollout(plant, STEPS_PER_BLOCK)
        return simulator

    @property
    def horizon(self) -> int:
        """The length of the longest episode, or a default if that is unknown."""
        return self.system.info.max_episode_length or _DEFAULT_HORIZON

    @property
    def time_feature_horizon(self) -> int:
        """The steps over which sb3-contrib's `TimeFeatureWrapper` counts down from 1 to 0."""
        if dynamics := self.system.dynamics:
            return dynamics.max_episode_steps
        return self.system.info.registered_limit or _DEFAULT_HORIZON

    @property
    def max_recorded_episodes(self) -> int:
        """The number of trajectories that may be in memory at once."""
        return max(MAX_RECORDED_COMPONENTS // self.system.observation_space.low.size, 1)

    @property
    def batch_size(self) -> int:
        """The number of episodes that run together. It divides a typical run evenly."""
        if self.system.isolation.process_per_env:
            max_size = self._thread_count
        elif dynamics := self.system.dynamics:
            component_count = dynamics.state_size + dynamics.observation_size
            max_size = max(_MAX_COMPILED_BATCH_COMPONENTS // component_count, _GYM_BATCH_SIZE)
            max_size = min(max_size, _MAX_COMPILED_BATCH_SIZE)
        else:
            max_size = max(_GYM_BATCH_SIZE, self._thread_count)
        return math.ceil(self._episode_count / math.ceil(self._episode_count / max_size))

    def _get_rollout(self) -> Rollout:
        if self._rollout is None:
            self.isolation, self._run_count = self.system.isolation, 0
            envs = self.system.create_batch(self.batch_size, self._thread_count)
            self._rollout = Rollout(envs, STEPS_PER_BLOCK)
        return self._rollout

    def _close_batch(self) -> None:
        if rollout := self._rollout:
            self._rollout = None
            rollout.envs.close()

    def _apply_plant_hooks(
        self, disturbances: Sequence[DisturbanceSpec], starts: tuple[int, ...]
    ) -> Simulator:
        """Return the simulator of the disturbed plant. Only the latest one is kept open."""
        if not (specs := select_plant_specs(disturbances)):
            return self
        if self._changed_plant and _have_same_plant(self._changed_plant[0], specs):
            return self._changed_plant[1]
        self._close_changed_plant()
        system = change_system(self.system, specs, starts)
        simulator = Simulator(system, self._episode_count, self._thread_count)
        self._changed_plant = specs, simulator
        return simulator

    def _close_changed_plant(self) -> None:
        if self._changed_plant:
            self._changed_plant[1].close()
            self._changed_plant = None

    def _run_isolated(
        self, setup: EpisodeSetup, seeds: range, recorded_count: int, is_checked: bool
    ) -> Episodes:
        """Run Gymnasium environments, and repeat with stricter isolation if they share state."""
        while True:
            rollout = self._get_rollout()
            self._run_count += 1
            is_checked |= len(seeds) >= _MIN_ALWAYS_CHECKED_EPISODES
            is_checked |= self._run_count.bit_count() == 1
            with self._generators as generators:
                initial_states = generators.get_states()
                episodes = run_batches(rollout, setup, seeds, recorded_count)
                required = self.isolation
                if is_checked:
                    required = self._find_required_isolation(setup, seeds, episodes)
                used_generators = generators.find_changed_names(initial_states)
                if used_generators - self.isolation.generators:
                    all_generators = self.isolation.generators | used_generators
                    required = replace(self.isolation, generators=all_generators)
            if required == self.isolation:
                return episodes
            self.system.set_isolation(required)
            self._close_batch()

    def _find_required_isolation(
        self, setup: EpisodeSetup, seeds: range, episodes: Episodes
    ) -> Isolation:
        """Repeat the last episode alone on a new environment, and compare the outcomes.

        A policy can reach states that the scripted episodes of `System.info` did not, such as a
        goal that the environment then remembers.
        """
        if self.isolation.process_per_episode or not self.isolation.is_repeatable:
            return self.isolation
        outcome = self._run_alone(setup, seeds[-1])
        if outcome == _get_last_outcome(episodes):
            return self.isolation
        if outcome == self._run_alone(setup, seeds[-1]):
            return self.isolation.stricter
        return self.isolation.unrepeatable

    def _run_alone(self, setup: EpisodeSetup, seed: int) -> tuple[float, int] | None:
        with closing(self.system.create_in_process_batch(1)) as envs:
            try:
                episodes = run_batches(Rollout(envs, STEPS_PER_BLOCK), setup, range(seed, seed + 1))
            except SimulatorError:
                return None
        return _get_last_outcome(episodes)


def _get_last_outcome(episodes: Episodes) -> tuple[float, int]:
    return episodes.undiscounted_cost[-1], episodes.length[-1]


def _have_same_plant(first: PlantSpecs, second: PlantSpecs) -> bool:
    """Options may hold arrays, so they are compared by identity."""
    return first.keys() == second.keys() and all(
        (a.kind, a.level, a.max_level) == (b.kind, b.level, b.max_level) and a.options is b.options
        for a, b in zip(first.values(), second.values(), strict=True)
    )
