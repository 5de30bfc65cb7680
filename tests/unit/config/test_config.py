"""Defaults, merging and validation of configs."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.config.loader import read_config, read_config_file
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.config.schema import Config
from maxent_robustness.config.validation import validate_section
from maxent_robustness.study import layout

from support.configs import resolve_yaml
from support.errors import assert_error
from support.helpers import ROOT, resolve_test_system


def test_config_yaml_shows_every_key_but_systems_at_its_default():
    documented = yaml.safe_load((ROOT / "config.yaml").read_bytes())
    assert validate_section(Config, documented | {"systems": ["lorenz", "ks"]}) == Config()
    assert {*documented, "sweep", "treatments"} == asdict(Config()).keys()
    for key, section in asdict(Config()).items():
        if isinstance(section, dict):
            assert documented[key].keys() == section.keys()


@given(st.floats(0, allow_infinity=False))
def test_number_round_trips_through_a_path(value):
    assert float(layout.format_number(value)) == value


def test_defaults_depend_on_the_system_and_entries_override_shared_settings():
    entries = "[ks, Pendulum-v1, {name: wide, env: ks, training: {hidden: 128}}]"
    ks, pendulum, wide = resolve_yaml(f"{{systems: {entries}, training: {{epochs: 3}}}}").systems
    assert (ks.training.normalise_rewards, pendulum.training.normalise_rewards) == (False, True)
    assert (wide.training.hidden, wide.training.epochs, ks.training.hidden) == ((128,), 3, (64, 64))


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        ("alpha: [0]", "unknown-key", ["alpha:", "alphas?"]),
        ("steps: 5", "unknown-key", ["training.steps?"]),
        ("training: {normalize_rewards: true}", "unknown-key", ["normalise_rewards?"]),
        (
            "systems: [ks, {env: lorenz, options: {roh: 1}}]",
            "unknown-key",
            ["systems[1].options.roh", "rho?"],
        ),
        (
            "systems: [{env: ks, evaluation: {episode: 1}}]",
            "unknown-key",
            ["systems[0].evaluation.episode:"],
        ),
        ("systems: [lorentz]", "unknown-env", ["systems[0].env", "lorenz?"]),
        ("alphas: [0, -0.1]", "invalid-value", ["alphas[1]", "equal to 0", "-0.1"]),
        ("alphas: 0,1,2", "invalid-value", ["alphas", "0,1,2", "brackets"]),
        ("alphas: []", "invalid-value", ["alphas:", "at least 1"]),
        ("evaluation: {noise: [.nan]}", "invalid-value", ["evaluation.noise[0]", "finite"]),
        ("training: {learning_rate: .inf}", "invalid-value", ["training.learning_rate", "finite"]),
        ("training: {steps: 1.5}", "invalid-value", ["training.steps", "integer", "1.5"]),
        ("training: {epochs: yes}", "invalid-value", ["training.epochs", "number"]),
        ("training: 3", "invalid-value", ["training:", "key: value"]),
        ("evaluation: {discount: high}", "invalid-value", ["evaluation.discount", "number"]),
        ("seeds: 1e12", "invalid-value", ["seeds:", "1 to 1000"]),
        ("systems: [ks, KS]", "duplicate-name", ["systems[1].name: ks"]),
        ("name: ../up", "invalid-name", ["name:", "../up"]),
        ("name: Reference", "reserved-name", ["name:", "Reference"]),
        ("systems: [{name: 'a; b', env: ks}]", "invalid-name", ["systems[0].name", "a; b"]),
        (
            "systems: [{env: lorenz, options: {start: 3}}]",
            "invalid-value",
            ["systems[0].options.start", "0 to 2"],
        ),
        (
            "systems: [{env: Pendulum-v1, options: {w: {0: 1}}}]",
            "invalid-value",
            ["systems[0].options", "{0: 1}"],
        ),
        (
            "{systems: [{env: ks, policies: a.zip}], evaluation: {policy: last}}",
            "conflicting-settings",
            ["systems[0].evaluation.policy", "policies"],
        ),
        (
            "measures: {extra: hessian}",
            "unknown-measure",
            ["measures.extra", "hessian_trace_score"],
        ),
        (
            "{seeds: 1000, evaluation: {episodes: 100000}}",
            "limit-exceeded",
            ["evaluation.episodes", "200,000,000"],
        ),
        (
            "training: {environments: 4096, rollout_steps: 100000}",
            "limit-exceeded",
            ["training.environments", "200,000,000"],
        ),
        (
            "evaluation: {disturbances: [{kind: delay, tolerance: false}]}",
            "invalid-value",
            ["evaluation.disturbances[0].levels", "tolerance: false"],
        ),
        ("evaluation: {disturbances: [bais]}", "unknown-disturbance", ["bais", "bias?"]),
        ("evaluation: {disturbances: [bias, bias]}", "duplicate-name", ["disturbances[1].name"]),
    ],
)
def test_invalid_setting_is_rejected_with_its_key(text, code, values):
    with assert_error(code, *values):
        resolve_yaml(text)


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        ("seeds: 1\nseeds: 2", "duplicate-key", ["line 2", "seeds"]),
        ("seeds: [1, 010]", "ambiguous-number", ["010", "octal"]),
        ("seeds: 1\ntraining:\n\tsteps: 1", "invalid-yaml", ["line 3"]),
        ("- lorenz", "invalid-value", ["key: value"]),
    ],
)
def test_malformed_file_is_rejected_with_its_name(text, code, values, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with assert_error(code, "a.yaml", *values):
        read_config_file(tmp_path / "a.yaml")


def test_command_line_options_keep_their_types():
    options = "{g: 9.5, on: false, case: '007', wind: -.5}"
    config = read_config([], [f"systems=[{{env: Pendulum-v1, options: {options}}}]"])
    assert config["systems"][0]["options"] == {"g": 9.5, "on": False, "case": "007", "wind": -0.5}


@pytest.mark.parametrize("name", ["1.10", "007", "1_0", "0x1F", "off", "2027-01-02"])
def test_name_is_not_converted_to_another_type(name, tmp_path):
    (tmp_path / "a.yaml").write_text(f"name: {name}\nsystems: [{{name: {name}, env: ks}}]")
    study = resolve_study(read_config([tmp_path / "a.yaml"]))
    assert study.name == study.systems[0].name == name


def test_empty_section_keeps_earlier_values(tmp_path):
    (tmp_path / "a.yaml").write_text("evaluation: {episodes: 7}")
    (tmp_path / "b.yaml").write_text("evaluation:\n#  episodes: 9")
    study = resolve_study(read_config(sorted(tmp_path.iterdir())))
    assert study.systems[0].evaluation.episodes == 7


def test_command_line_name_keeps_its_trailing_zero():
    assert resolve_study(read_config([], ["name=1.10"])).name == "1.10"


@pytest.mark.parametrize(
    "levels", [np.float32([0.1, 0.3]), [np.float32(0.1), 0.3], torch.tensor([0.1, 0.3])]
)
def test_float32_levels_keep_their_shortest_decimal_form(levels):
    assert resolve_test_system("ks", evaluation={"noise": levels}).evaluation.levels == (
        0,
        0.1,
        0.3,
    )


def test_verdict_noise_is_always_an_evaluated_level():
    evaluation = resolve_test_system("ks", evaluation={"verdict_noise": 0.3}).evaluation
    assert evaluation.levels == (0, 0.05, 0.1, 0.2, 0.3)
    assert (
        resolve_test_system("ks", evaluation={"noise": [0.001, 0.01]}).evaluation.verdict_noise
        == 0.01
    )
