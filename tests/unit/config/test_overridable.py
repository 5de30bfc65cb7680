"""How the top level and overlays combine with the systems of the bundled config.yaml."""

import pytest
import yaml
from maxent_robustness.config.loader import apply_overlay, read_config
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.config.writer import format_config, to_config_entry

from support.errors import assert_error
from support.helpers import ROOT

BASE = read_config([ROOT / "config.yaml"])


def resolve_overlay(text, base=BASE):
    return resolve_study(apply_overlay(base, yaml.safe_load(text))).systems


def test_overlay_replaces_only_the_settings_that_it_names():
    for system in resolve_overlay("{training: {steps: 5000}, evaluation: {policy: best}}"):
        assert (system.training.steps, system.evaluation.policy) == (5000, "best")
        assert (system.training.environments, system.evaluation.actions) == (1, "sampled")


def test_config_argument_replaces_a_systems_setting():
    values = read_config([ROOT / "config.yaml"], ["seeds=3", "training={steps: 2e5}"])
    assert [system.training.steps for system in resolve_study(values).systems] == [200_000] * 2


def test_edit_of_the_top_level_in_the_same_file_replaces_a_systems_setting():
    edited = BASE | {"training": BASE["training"] | {"steps": 5000}}
    assert [system.training.steps for system in resolve_study(edited).systems] == [5000] * 2


def test_another_algorithm_uses_none_of_the_ppo_settings():
    actual = resolve_overlay("training: {algorithm: SAC}")
    expected = resolve_overlay("{training: {algorithm: sac}, systems: [lorenz, ks]}")
    assert [system.trainings for system in actual] == [system.trainings for system in expected]


@pytest.mark.parametrize(
    "text",
    [
        "treatments: [{name: a}, {name: b, algorithm: sac}, {name: c, path: given.nc}]",
        "training: {algorithm: sac}\ntreatments: [{name: a, algorithm: ppo}, {name: b}]",
    ],
)
def test_sac_treatment_leaves_the_ppo_treatment_unchanged(text):
    ppo_only, _ = resolve_overlay("treatments: [{name: a}]")
    plain, _ = resolve_overlay(f"{text}\nsystems: [lorenz, ks]")
    actual, _ = resolve_overlay(text)
    assert actual.trainings == {"a": ppo_only.trainings["a"], "b": plain.trainings["b"]}


def test_overlay_with_its_own_systems_gets_the_plain_defaults():
    assert resolve_overlay("systems: [lorenz, ks]") == resolve_study({}).systems


def test_other_entries_take_precedence_over_an_overlay():
    base = {"systems": [{"env": "ks", "training": {"steps": 7000}}]}
    assert resolve_overlay("training: {steps: 5000}", base)[0].training.steps == 7000


def test_written_config_resolves_to_the_same_systems():
    systems = resolve_overlay("{training: {steps: 5000}, evaluation: {actions: mean}}")
    assert resolve_overlay(format_config("any", list(map(to_config_entry, systems)))) == systems


def test_value_other_than_a_boolean_is_rejected():
    with assert_error("invalid-value", "systems[0].overridable", "'often'"):
        resolve_study({"systems": [{"env": "ks", "overridable": "often"}]})
