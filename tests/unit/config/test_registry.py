"""The profiles of the built-in systems, and the table of algorithms."""

from dataclasses import fields
from typing import get_args, get_type_hints

import gymnasium
import pytest
from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.config.registry import (
    SystemProfile,
    get_system_profile,
    list_system_profiles,
    resolve_env_alias,
)
from maxent_robustness.config.schema import TrainingConfig

from support.helpers import resolve_test_system


@pytest.mark.parametrize("profile", list_system_profiles(), ids=lambda profile: profile.name)
def test_built_in_system_is_registered_and_found_by_each_alias(profile):
    assert all(getattr(profile, field.name) is not None for field in fields(profile))
    for alias in (profile.name.upper(), profile.title, profile.gymnasium_id):
        assert get_system_profile(resolve_env_alias(alias)) is profile
    spec = gymnasium.spec(profile.gymnasium_id)
    assert spec.kwargs == {"system": profile.name}
    assert spec.max_episode_steps == profile.default_options["max_episode_steps"]


def test_user_system_has_the_default_profile():
    assert resolve_env_alias("Pendulum-v1") == "Pendulum-v1"
    assert get_system_profile("Pendulum-v1") == SystemProfile()


def test_schema_accepts_exactly_the_registered_algorithms():
    assert get_args(get_type_hints(TrainingConfig)["algorithm"]) == tuple(ALGORITHMS)


def test_ppo_has_no_warm_up_and_no_replay_buffer():
    training, algorithm = (
        resolve_test_system("ks", training={"epochs": 3}).training,
        ALGORITHMS["ppo"],
    )
    assert algorithm.count_warm_up_steps(training) == 0
    assert algorithm.estimate_passes_per_step(training) == 3
    assert algorithm.estimate_buffer_mb(training, component_count=16) == 0


def test_sac_rounds_its_warm_up_to_batches_and_sizes_its_buffer_by_the_steps():
    settings = {"algorithm": "sac", "steps": 10_000, "warm_up_steps": 100, "minibatch_size": 30}
    training, algorithm = resolve_test_system("ks", training=settings).training, ALGORITHMS["sac"]
    assert algorithm.count_warm_up_steps(training) == 2 * training.batch_size == 128
    assert algorithm.estimate_passes_per_step(training) == 80
    assert algorithm.estimate_buffer_mb(training, component_count=24) == 2
