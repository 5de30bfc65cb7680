"""Resolution of `alphas`, `sweep` and `treatments`."""

import pytest
from maxent_robustness.config.loader import read_config
from maxent_robustness.config.resolver import resolve_study

from support.configs import resolve_yaml
from support.errors import assert_error


def test_later_file_and_system_entry_replace_the_axis(tmp_path):
    (tmp_path / "a.yaml").write_text("sweep: {setting: epochs, values: [3, 2]}")
    (tmp_path / "b.yaml").write_text(
        "treatments: [{name: 1.10}]\nsystems: [ks, {env: lorenz, alphas: 1}]"
    )
    ks, lorenz = resolve_study(read_config(sorted(tmp_path.iterdir()), [])).systems
    assert (list(ks.overrides_by_label), list(lorenz.overrides_by_label)) == (["1.10"], [1])


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        ("sweep: {setting: learning_rat, values: [1]}", "invalid-value", ["learning_rate?"]),
        ("sweep: {setting: hidden, values: [1]}", "invalid-value", ["hidden", "`treatments`"]),
        (
            "sweep: {setting: epochs, values: [1, 2.5]}",
            "invalid-value",
            ["sweep.values[1]", "integer"],
        ),
        ("sweep: {setting: epochs, value: [1]}", "missing-key", ["sweep.value:", "values?"]),
        ("treatments: [{name: a, epoch: 1}]", "unknown-key", ["treatments[0].epoch:", "epochs?"]),
        ("treatments: [{name: a}, {name: a}]", "duplicate-name", ["treatments[1].name: a"]),
        ("treatments: [{name: no control}]", "reserved-name", ["treatments[0].name: no control"]),
        ("treatments: [{epochs: 1}]", "missing-key", ["treatments[0].name"]),
        ("treatments: [{name: '=cmd()'}]", "invalid-name", ["treatments[0].name", "'='"]),
        ("treatments: [plain]", "invalid-value", ["treatments[0]:", "mapping", "plain"]),
        (
            "treatments: [{name: a, environments: 4096, rollout_steps: 1e5}]",
            "limit-exceeded",
            ["treatments[0].environments"],
        ),
        (
            "treatments: [{name: a, path: a.nc, epochs: 1}]",
            "conflicting-settings",
            ["treatments[0].epochs", "`path`"],
        ),
        (
            "{treatments: [{name: a}], sweep: {setting: epochs, values: 1}}",
            "conflicting-settings",
            ["sweep", "treatments"],
        ),
        ("training: {alpha: 0.1}", "conflicting-settings", ["training.alpha", "`alphas`"]),
    ],
)
def test_invalid_axis_is_rejected_with_its_key(text, code, values):
    with assert_error(code, *values):
        resolve_yaml(text)
