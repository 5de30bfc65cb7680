"""Configs from their text to the planned jobs."""

from pathlib import Path

import pytest
import yaml
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.errors import UserError
from maxent_robustness.study.planning.plan import create_plan

from support.configs import resolve_yaml
from support.helpers import ROOT, create_env_entry, merge_config


@pytest.mark.parametrize("path", sorted((ROOT / "workflow" / "studies").glob("*.yaml")), ids=str)
def test_bundled_study_and_its_written_config_give_the_same_plan(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    base = yaml.safe_load((ROOT / "config.yaml").read_bytes())
    expected = create_plan(resolve_study(merge_config(base, **yaml.safe_load(path.read_bytes()))))
    actual = create_plan(resolve_study(merge_config(base, **yaml.safe_load(expected.config))))
    assert actual.publish.digest == expected.publish.digest


@pytest.mark.parametrize(
    ("text", "canonical_text"),
    [
        ("alphas: [1e-4, -0.0, 1.0e-4]", "alphas: [0, 0.0001]"),
        ("alphas: '0.01'", "alphas: [0.01]"),
        ("training: {steps: 2e6, hidden: '32'}", "training: {steps: 2000000, hidden: [32]}"),
        ("training: {steps: '2_000_000', normalise_rewards: 'false'}", "{}"),
        (
            "training: {activation: ReLU, learner: SB3}",
            "training: {activation: relu, learner: sb3}",
        ),
        ("seeds: '3'", "seeds: [2, 1, '0']"),
        ("systems: [Lorenz, KS]", "{}"),
        ("systems: Kuramoto-Sivashinsky", "systems: [{name: ks}]"),
        ("systems: {env: ks, options: {gain: 1e1}}", "systems: [ks]"),
        ("evaluation: {starts: AUTO, discount: Auto, verdict_noise: 1e-1}", "{}"),
        ("evaluation:\ntraining:\nsystems: [{env: lorenz, options: , measures: }, ks]", "{}"),
    ],
)
def test_equivalent_notations_give_the_same_plan(text, canonical_text):
    actual, expected = create_plan(resolve_yaml(text)), create_plan(resolve_yaml(canonical_text))
    assert (actual.study, actual.publish.results) == (expected.study, expected.publish.results)


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("systems: [missing.py:Env]", r"systems\[0\]\.env: .*missing\.py"),
        ("systems: [{env: ks, policies: a.zip}]", r"policies\[0\]: .*a\.zip"),
    ],
)
def test_missing_file_is_rejected_with_its_key(text, pattern):
    with pytest.raises(UserError, match=pattern):
        create_plan(resolve_yaml(text))


def test_data_files_and_nested_option_order_enter_the_digest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan_first_run(contents="ab", options="{wage: 1, w: {x: 1, a: 2}}"):
        for name, content in zip(("one", "two"), contents, strict=True):
            Path(name).write_text(content)
        env = create_env_entry("Beam")["env"]
        entry = f"{{env: '{env}', depends_on: [one, two], options: {options}}}"
        plan = create_plan(resolve_yaml(f"systems: [{entry}]\nresources: {{check_first: no}}"))
        return plan.gathers[0].cells[0].run

    run = plan_first_run()
    assert plan_first_run(options="{w: {x: 1, a: 2}, wage: 1}") == run
    run_with_other_data = plan_first_run("ba")
    run_with_other_order = plan_first_run(options="{wage: 1, w: {a: 2, x: 1}}")
    assert len({run, run_with_other_data, run_with_other_order}) == 3
