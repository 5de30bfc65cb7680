"""Defaults and validation of the algorithms' and remedies' settings."""

from dataclasses import replace

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import yaml
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.config.writer import format_config, to_config_entry
from maxent_robustness.errors import UserError

from support.helpers import TINY, merge_config, plan_study, resolve_test_system
from support.training import (
    SHORT_SAC,
    Bandit,
)


@pytest.mark.parametrize(
    ("changes", "expected_names"),
    [
        ({"algorithm": "sac", "clip_range": 0.3}, ["training.clip_range", "ppo"]),
        ({"replay_size": 10}, ["training.replay_size", "sac"]),
        ({"alpha": "auto"}, ["training.alpha", "sac"]),
        ({"algorithm": "sac", "alpha_schedule": "linear"}, ["training.alpha_schedule"]),
        (
            {"algorithm": "sac", "alpha": 1, "target_entropy": 0},
            ["training.target_entropy", "auto"],
        ),
        ({"algorithm": "sac", "steps": 500}, ["training.steps", "warm_up_steps"]),
        ({"algorithm": "sac", "initial_log_std": 2.1}, ["training.initial_log_std", "2"]),
        ({"algorithm": "sac", "target_entropy": 3}, ["training.target_entropy", "2.08"]),
        (
            {"algorithm": "sac", "updates_per_step": 0.01},
            ["training.updates_per_step", "rollout_steps"],
        ),
        ({"algorithm": "sac", "learning_starts": 5}, ["learning_starts", "warm_up_steps"]),
        ({"algorithm": "sac", "hidden": []}, ["training.hidden"]),
    ],
)
def test_incompatible_settings_are_rejected(changes, expected_names):
    with pytest.raises(UserError) as raised:
        mr.train("lorenz", **changes)
    for name in expected_names:
        assert name in str(raised.value)


def test_sac_rejects_unbounded_actions():
    env = Bandit()
    env.action_space = gymnasium.spaces.Box(0, np.inf, (1,))
    with pytest.raises(UserError, match=r"training\.algorithm.*sac.*bound"):
        mr.train(env, **SHORT_SAC)


def test_each_treatment_gets_defaults_of_its_algorithm():
    treatments = [{"name": "ppo"}, {"name": "sac", "algorithm": "sac", "clip_range": 0.2}]
    config = {"systems": "ks", "training": {"epochs": 3, "hidden": [8]}, "treatments": treatments}
    (resolved,) = resolve_study(config).systems
    ppo, sac = resolved.trainings.values()
    assert (ppo.epochs, ppo.minibatch_size, ppo.alpha) == (3, 64, 0)
    standalone = resolve_test_system("ks", training={"algorithm": "sac", "hidden": [8]}).training
    assert sac == replace(standalone, alpha="auto") and sac.minibatch_size == 256
    assert resolve_study({"systems": [to_config_entry(resolved)]}).systems == (resolved,)
    assert "alpha=auto" in plan_study(config).gathers[0].cells[-1].run.directory
    written = yaml.safe_load(format_config("mixed", [to_config_entry(resolved)]))
    assert resolve_study(written).systems == (resolved,)
    written["treatments"].append({"name": "added", "algorithm": "sac"})
    assert resolve_study(written).systems[0].trainings["added"] == sac


def test_shared_settings_apply_only_to_treatments_that_support_them():
    shared = {"replay_size": 50, "target_entropy": -2, "activation": "tanh"}
    sac = {"algorithm": "sac"}
    treatments = [{"name": "a"}, {"name": "b", **sac}, {"name": "c", "alpha": 1, **sac}]
    config = {"systems": "ks", "training": shared, "treatments": treatments}
    (resolved,) = resolve_study(config).systems
    actual = [(t.replay_size, t.target_entropy, t.activation) for t in resolved.trainings.values()]
    assert actual == [(10**6, "auto", "tanh"), (50, -2, "tanh"), (50, "auto", "tanh")]
    written = yaml.safe_load(format_config("mixed", [to_config_entry(resolved)]))
    assert resolve_study(written).systems == (resolved,)
    with pytest.raises(UserError, match=r"^systems\[0\]\.training\.replay_size:.*sac"):
        resolve_study(config | {"treatments": treatments[:1]})


@pytest.mark.parametrize(
    ("settings", "expected_names"),
    [
        ({"learner": "sb3", "weight_decay": 0.1}, ["weight_decay", "native"]),
        ({"max_norm_product": 0}, ["max_norm_product", "0"]),
        ({"weight_decay": 1e4}, ["weight_decay", "learning", "1"]),
    ],
)
def test_invalid_remedy_settings_are_rejected(settings, expected_names):
    with pytest.raises(mr.UserError) as raised:
        mr.train("ks", **settings)
    for name in expected_names:
        assert name in str(raised.value)


def test_noise_units_affect_only_runs_with_observation_noise():
    def plan_runs(**evaluation):
        study = merge_config(
            TINY, sweep={"setting": "observation_noise", "values": [0, 0.1]}, evaluation=evaluation
        )
        return [cell.run for cell in plan_study(study).gathers[0].cells]

    nominal, noisy = plan_runs()
    assert nominal == plan_study(TINY).gathers[0].cells[0].run
    assert plan_runs(noise=[0.3]) == [nominal, noisy]
    spread_runs = plan_runs(noise_units="spread")
    assert spread_runs[0] == nominal and spread_runs[1] != noisy


def test_max_norm_product_sweep_accepts_none():
    sweep = {"setting": "max_norm_product", "values": [None, 4]}
    cells = plan_study(merge_config(TINY, sweep=sweep)).gathers[0].cells
    assert [cell.label for cell in cells] == [np.inf, 4]
    assert cells[0].run == plan_study(TINY).gathers[0].cells[0].run
