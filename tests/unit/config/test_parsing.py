"""Parsing of number formats and YAML aliases, and the choice of the base config."""

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.config.loader import find_base_config, read_config, read_config_file
from maxent_robustness.config.parsing import parse_yaml
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.config.writer import format_config, to_config_entry
from maxent_robustness.config.yaml_scalars import ConfigDumper

from support.configs import create_nested_aliases, resolve_assignment
from support.errors import assert_error
from support.helpers import ROOT


@pytest.mark.parametrize(
    ("key", "text", "values"),
    [
        ("alphas", "[0, 0,02]", [": 0,02 ", "decimal comma"]),
        ("alphas", "[0,0,02]", [": 0,02 "]),
        ("alphas", "[0, 0,5]", [": 0,5 "]),
        ("alphas", "[0, 1,5e-3]", [": 1,5e-3 "]),
        ("alphas", "0,5", [": 0,5 ", "decimal comma"]),
        ("alphas", "'0,5'", ["0,5", "decimal comma"]),
        ("evaluation", "{noise: [0,05, 0,1]}", [": 0,05 "]),
        ("evaluation", "{noise: [0.05, 0,1]}", [": 0,1 "]),
        ("evaluation", "{noise: [0,1]}", [": 0,1 "]),
        ("evaluation", "{noise: [0,1,0,2]}", [": 0,1 "]),
        ("evaluation", "{noise: [1,5; 2,5]}", ["decimal comma"]),
        ("evaluation", "{episodes: 1.000}", ["evaluation.episodes:", "1000"]),
        ("training", "{steps: 200.000}", ["training.steps:", "200000"]),
        ("training", "{steps: '200.000'}", ["training.steps:", "200000"]),
        ("training", "{steps: 1.500}", ["training.steps:", "1500"]),
        ("training", "{steps: 2.000.000}", ["2.000.000 ", "thousands separator"]),
        ("training", "{steps: 200,000}", [": 200,000 "]),
        ("training", "{steps: 200 000}", ["200 000 ", "thousands separator"]),
        ("training", "{steps: 200\u202f000}", ["thousands separator"]),
        ("training", "{steps: 200'000}", ["thousands separator"]),
        ("training", "{discount: 0,99, epochs: 3}", [": 0,99 "]),
        ("training", "{hidden: [1.000]}", ["hidden[0]:", "1000"]),
        ("seeds", "1.000", ["seeds:", "1000"]),
        ("seeds", "\u00a03", ["U+00A0"]),
        ("seeds", "1:30", ["1:30", "base-60"]),
        ("sweep", "{setting: steps, values: [100.000, 200.000]}", ["100000"]),
        ("sweep", "{setting: steps, values: [100,000]}", [": 100,000 "]),
        ("treatments", "[{name: long, steps: 500.000}]", ["500000"]),
        ("systems", "[{env: Pendulum-v1, options: {g: 9,81}}]", [": 9,81 "]),
        ("systems", "[{env: Pendulum-v1, options: {g: −9.81}}]", ["−9.81", "minus sign"]),
        ("systems", "[{env: Pendulum-v1, options: {g: -010}}]", ["-010", "octal"]),
        ("systems", "[{env: Pendulum-v1, options: {max_episode_steps: 1.000}}]", ["1000"]),
    ],
)
def test_ambiguous_number_is_rejected_in_files_and_arguments(key, text, values, tmp_path):
    assert_rejected_everywhere(key, text, tmp_path / "a.yaml", "ambiguous-number", values)


def test_syntax_error_names_the_no_break_space(tmp_path):
    text = "\n  steps:\u00a05\n  epochs: 3"
    assert_rejected_everywhere("training", text, tmp_path / "a.yaml", "invalid-yaml", ["U+00A0"])


def assert_rejected_everywhere(key, text, path, code, values):
    """Assert that `text` is rejected as the value of `key`, both in `--config` and in a file."""
    with assert_error(code, *values):
        resolve_assignment(f"{key}={text}")
    path.write_text(f"{key}: {text}")
    with assert_error(code, *values):
        resolve_study(read_config_file(path))


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("training.steps=1", "training={steps: 1}"),
        (
            "evaluation.requirements.max_failure_rate=0.5",
            "evaluation={requirements: {max_failure_rate: 0.5}}",
        ),
    ],
)
def test_dotted_key_is_rejected_with_the_nested_form(assignment, expected):
    with assert_error("dotted-key", assignment, f"--config '{expected}'"):
        read_config([], [assignment])
    resolve_assignment(expected)


def test_error_names_the_line(tmp_path):
    (path := tmp_path / "a.yaml").write_text("systems:\n- env: a\n  options:\n    g: 9,81")
    with assert_error("ambiguous-number", "a.yaml, line 4: 9,81"):
        read_config_file(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("seeds: [0,1,2]", [0, 1, 2]),
        ("seeds: [0,1]", [0, 1]),
        ("alphas: [0,1,2]", [0, 1, 2]),
        ("alphas: [0, 1]", [0, 1]),
        ("alphas: [0,0.01]", [0, 0.01]),
        ("alphas: [0,1e-2]", [0, 0.01]),
        ("hidden: [64,64]", [64, 64]),
        ("hidden: [400,300]", [400, 300]),
        ("noise: [0.05,0.1]", [0.05, 0.1]),
        ("noise: [0.05,0.1, 0.2]", [0.05, 0.1, 0.2]),
        ("levels: [1,3]", [1, 3]),
        ("options: [[1,0], [0,1]]", [[1, 0], [0, 1]]),
        ("options: {a: 1,b: 2}", {"a": 1, "b": 2}),
    ],
)
def test_lists_without_spaces_are_accepted(text, expected):
    assert list(parse_yaml(text, "config").values()) == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, float(text)) for text in ("-.5", "+.5", ".5e1", "1e3", "1.5E3", "-1e-3", "1.000")),
        ("1_000", 1000),
        ("1_000e3", 1e6),
        *((f"'{text}'", text) for text in ("-.5", "1e3", "0,5", "1:30", "019", "2.000.000")),
        *((text, text) for text in ("1.2.3", "192.168.100.200", "2027-01-02", "e3", "-.")),
    ],
)
def test_option_keeps_its_type_through_a_written_config(text, expected):
    system = resolve_assignment(f"systems=[{{env: Pendulum-v1, options: {{g: {text}}}}}]")
    rewritten = resolve_study(parse_yaml(format_config("a", [to_config_entry(system)]), "config"))
    for actual in (system.options["g"], rewritten.systems[0].options["g"]):
        assert (actual, type(actual)) == (expected, type(expected))


def test_float_setting_accepts_three_decimals():
    system = resolve_assignment("training={discount: 1.000, clip_range: 1.250, steps: 2.048e3}")
    actual = system.training.discount, system.training.clip_range, system.training.steps
    assert actual == (1, 1.25, 2048) and type(actual[1]) is float


SCALARS = st.integers() | st.floats(allow_nan=False) | st.text("0123456789.,-+e_: '", max_size=9)


@given(st.lists(SCALARS), st.sampled_from([True, False]))
def test_dumped_values_are_read_back_unchanged(values, flow_style):
    text = yaml.dump({"options": values}, Dumper=ConfigDumper, default_flow_style=flow_style)
    assert repr(parse_yaml(text, "config")["options"]) == repr(values)


@pytest.mark.parametrize("seed", range(5))
def test_decimal_commas_in_a_spaced_list_are_always_rejected(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        values = [f"{x:.{rng.integers(1, 5)}f}" for x in rng.lognormal(0, 3, rng.integers(2, 5))]
        assert parse_yaml(f"[{','.join(values)}]", "config") == list(map(float, values))
        index = rng.integers(len(values))
        values[index] = values[index].replace(".", ",")
        with assert_error("ambiguous-number", values[index]):
            parse_yaml(f"[{', '.join(values)}]", "config")


@pytest.mark.parametrize(
    ("text", "code", "value"),
    [
        ("training: &t {hidden: *t}", "recursive-alias", "*t"),
        ("systems: &s [*s]", "recursive-alias", "*s"),
        ("training: &t {<<: *t}", "recursive-alias", "*t"),
        (create_nested_aliases("[*, *]"), "limit-exceeded", "100,000"),
        (create_nested_aliases("{<<: [*, *]}"), "limit-exceeded", "100,000"),
        ("seeds: " + "[" * 1000, "limit-exceeded", "config"),
    ],
    ids=["mapping", "list", "merge", "nested lists", "nested merges", "deep"],
)
def test_unbounded_document_is_rejected(text, code, value):
    with assert_error(code, value):
        parse_yaml(text, "config")


def test_aliases_and_merge_keys_are_accepted():
    values = parse_yaml("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}\nc: *base", "config")
    assert values == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}, "c": {"x": 1, "y": 2}}


def test_base_config_is_beside_the_snakefile_if_the_local_one_is_absent_or_an_overlay(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert find_base_config(ROOT / "Snakefile", []) == ROOT / "config.yaml"
    (local_path := tmp_path / "config.yaml").touch()
    assert find_base_config(ROOT / "Snakefile", []) == local_path
    assert find_base_config(ROOT / "Snakefile", [local_path]) == ROOT / "config.yaml"
