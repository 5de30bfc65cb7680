"""Inspect a user's environment to build its `EnvInfo`.

An episode must equal that of a new instance, run alone with the same seed. The inspection selects
the least expensive `Isolation` that achieves this, by replaying scripted episodes under each.
"""

import time
from contextlib import closing
from dataclasses import replace
from functools import partial

from maxent_robustness.config.limits import MAX_EPISODE_STEPS
from maxent_robustness.errors import UserError
from maxent_robustness.systems.compiled.environments import (
    get_equation_adaptations,
    get_unmodified_dynamics,
)
from maxent_robustness.systems.gym import normalisers, replay
from maxent_robustness.systems.gym.env_info import EnvInfo
from maxent_robustness.systems.gym.factory import EnvFactory
from maxent_robustness.systems.gym.generators import SharedGenerators
from maxent_robustness.systems.gym.instance_copy import NotCopyableError, check_forkable
from maxent_robustness.systems.gym.isolation import Isolation
from maxent_robustness.systems.gym.processes import create_vector_env
from maxent_robustness.systems.gym.stack_detection import detect_frame_stack
from maxent_robustness.systems.gym.vector_env import InProcessVectorEnv, close_quietly
from maxent_robustness.systems.gymnasium_adapter import Env, get_time_limits
from maxent_robustness.systems.spaces import ObservationLayout, check_action_space, get_input_names

_UNUSED_SEED = 2**32 - 1
_STACK_ADAPTATION = "sensor noise before its frame stack"
_MAX_TIMING_COUNT, _MAX_TIMING_SECONDS = 20, 0.05

_Records = dict[int, replay.EpisodeRecord]


def inspect_env(factory: EnvFactory) -> EnvInfo:
    """Return the properties of the environment, or raise a UserError if it is unsupported."""
    try:
        return _inspect_env(factory, convert_lists=False)
    except UserError as error:
        # YAML has no arrays. Code that expects an array raises one of these for a list.
        if not isinstance(error.__cause__, TypeError | AttributeError):
            raise
    return _inspect_env(factory, convert_lists=True)


def _inspect_env(factory: EnvFactory, *, convert_lists: bool) -> EnvInfo:
    with SharedGenerators():  # the inspection must not advance the caller's generators
        try:
            env = factory.create_instance(convert_lists=convert_lists)
        except NotCopyableError:
            return _inspect_in_forks(factory, convert_lists)
        try:
            inspector = _Inspector(factory, env, convert_lists)
        finally:
            close_quietly(env)
        if (dynamics := get_unmodified_dynamics(env)) and inspector.declared_limit:
            dynamics = replace(dynamics, max_episode_steps=inspector.declared_limit)
            return EnvInfo.from_dynamics(dynamics, factory.name)
        info = inspector.create_info(inspector.select_isolation())
        return info._replace(creation_seconds=_measure_creation_seconds(factory, convert_lists))


def _inspect_in_forks(factory: EnvFactory, convert_lists: bool) -> EnvInfo:
    """Inspect an instance that cannot be copied, without stepping it in this process."""
    check_forkable(factory.source_object, factory.name)
    inspector = _Inspector(factory, factory.source_object, convert_lists)
    isolation = Isolation(
        generators=frozenset(name for name, _ in SharedGenerators().named_generators),
        seeds_instance_generators=True,
        instance_per_episode=True,
        process_per_episode=True,
    )
    return inspector.create_info(inspector.select_process_isolation(isolation))


def _measure_creation_seconds(factory: EnvFactory, convert_lists: bool) -> float:
    """Return the minimum of a few timings, since load on the machine can only increase one."""
    durations: list[float] = []
    while len(durations) < _MAX_TIMING_COUNT and sum(durations) < _MAX_TIMING_SECONDS:
        start_time = time.perf_counter()
        close_quietly(factory.create_instance(convert_lists=convert_lists))
        durations.append(time.perf_counter() - start_time)
    return min(durations)


class _Inspector:
    """Reads the static properties of an instance, and then tests levels of isolation."""

    def __init__(self, factory: EnvFactory, env: Env, convert_lists: bool) -> None:
        self._factory, self._convert_lists = factory, convert_lists
        name, self._time_limit = factory.name, factory.time_limit
        self._action_space = check_action_space(env.action_space, name)
        normalisers.reject_gymnasium_normalisers(env, name)
        self._layout = ObservationLayout(env.observation_space, name)
        self._adaptations = get_equation_adaptations(env)
        self.declared_limit = self._time_limit or min(get_time_limits(env), default=None)
        if self.declared_limit is not None and not 0 < self.declared_limit <= MAX_EPISODE_STEPS:
            raise UserError(
                f"{name}: max_episode_steps must be from 1 to {MAX_EPISODE_STEPS:,} (got "
                f"{self.declared_limit:,}).",
                code="limit-exceeded",
            )
        self._input_names = get_input_names(env)
        self._registered_limit = factory.get_registered_limit(env)
        time_step = getattr(env.unwrapped, "dt", None)
        self._time_step = float(time_step) if isinstance(time_step, int | float) else None
        self._frame_stack = detect_frame_stack(env, name, in_fork=env is factory.source_object)
        if self._frame_stack:
            self._adaptations += (_STACK_ADAPTATION,)
        # `_record_episodes` updates these two.
        self._max_episode_length: int | None = None
        self._has_finite_episodes = True

    def create_info(self, isolation: Isolation) -> EnvInfo:
        return EnvInfo(
            observation_layout=self._layout,
            action_space=self._action_space,
            time_limit=self._time_limit,
            convert_lists=self._convert_lists,
            isolation=isolation,
            max_episode_length=self._max_episode_length,
            has_finite_episodes=self._has_finite_episodes,
            adaptations=self._adaptations,
            declared_limit=self.declared_limit,
            input_names=self._input_names,
            frame_stack=self._frame_stack,
            registered_limit=self._registered_limit,
            time_step=self._time_step,
        )

    def select_isolation(self) -> Isolation:
        """Return the first level at which interleaved episodes equal those of new instances."""
        generators = SharedGenerators()
        generators.seed(_UNUSED_SEED)  # so that a `reset` that reseeds one changes its state
        initial_states = generators.get_states()
        expected = self._record_episodes(Isolation(instance_per_episode=True))
        reused = Isolation(generators.find_changed_names(initial_states))
        recreated = replace(reused, instance_per_episode=True)
        if reused.generators:
            expected = self._record_episodes(recreated)
        if self._matches_when_interleaved(reused, expected):
            return reused
        reseeded_records = self._record_episodes(replace(recreated, seeds_instance_generators=True))
        if reseeded_records != expected:
            expected = reseeded_records
            reused = replace(reused, seeds_instance_generators=True)
            recreated = replace(recreated, seeds_instance_generators=True)
            if self._matches_when_interleaved(reused, expected):
                return reused
        with closing(InProcessVectorEnv(self._factory, self.create_info(reused), 1)) as envs:
            normalisers.reject_custom_normaliser(envs, self._factory.name)
        if self._record_episodes(recreated) != expected:
            return self.select_process_isolation(recreated)
        for isolation in (
            recreated,
            replace(reused, process_per_env=True),
            replace(recreated, process_per_env=True),
        ):
            if self._matches_when_interleaved(isolation, expected):
                return isolation
        return self.select_process_isolation(recreated)

    def select_process_isolation(self, base: Isolation) -> Isolation:
        """Extend `base` for an environment whose state outlives its instances in a process."""
        per_env = replace(base, process_per_env=True)
        if self._record_episodes(per_env) != self._record_episodes(per_env):
            return per_env.unrepeatable
        # Forking is the last resort, since some libraries deadlock in a fork.
        per_episode = replace(per_env, process_per_episode=True)
        if self._matches_when_interleaved(per_episode, self._record_episodes(per_episode)):
            return per_episode
        raise UserError(
            f"Instances of {self._factory.name} affect each other even in separate processes, for "
            "example through a shared file or port. Give each instance a separate one, and pass a "
            "class or a function as `env` instead of an instance.",
            code="shared-external-state",
        )

    def _create_batch_factory(self, isolation: Isolation) -> replay.BatchFactory:
        return partial(create_vector_env, self._factory, self.create_info(isolation))

    def _record_episodes(self, isolation: Isolation) -> _Records:
        """Run the scripted episodes in sequence, and update what is known of their length."""
        records = replay.record_episodes(self._create_batch_factory(isolation))
        step_count, has_ended, _ = records[replay.ZERO_ACTION_SEED]
        if self.declared_limit is None and step_count == replay.MAX_REPLAY_STEPS and not has_ended:
            self._has_finite_episodes = False
        # If all episodes have the same length, the environment enforces a limit itself.
        has_fixed_length = all(record.step_count == step_count for record in records.values())
        self._max_episode_length = self.declared_limit or (step_count if has_fixed_length else None)
        return records

    def _matches_when_interleaved(self, isolation: Isolation, expected: _Records) -> bool:
        return replay.matches_when_interleaved(self._create_batch_factory(isolation), expected)
