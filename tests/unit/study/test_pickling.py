"""The digest of a Python object changes with everything that its behaviour depends on."""

import importlib
import pickle
import sys
from pathlib import Path
from unittest import mock

import cloudpickle
import gymnasium
import pytest
from gymnasium.utils import EzPickle
from maxent_robustness.plugins import describe_exception
from maxent_robustness.study.object_pickle import pickle_by_value

SOURCE = """
import numpy as np
import torch
lazy import statistics

OFFSET, TABLE, NAMES, TENSOR = 1.0, np.array([2.0]), {"a", "b"}, torch.tensor([3.0])

def scale(y, factor=4.0):
    return factor * y

class Filter:
    pole = 5.0
    def apply(self, y):
        return self.pole * y - 6.0

def create(gain):
    state = Filter()
    return lambda y: gain * scale(state.apply(y)) + OFFSET + statistics.mean(TABLE) + len(NAMES) + TENSOR

UNUSED = 8.0
control = create(7.0)
"""  # noqa: E501


def compute_digest(source):
    exec(source, namespace := {"__name__": "__main__"})
    return pickle_by_value(namespace["control"])[1]


@pytest.mark.parametrize(
    "value", ["1.0", "2.0", "3.0", "4.0", "5.0", "6.0", "7.0", '"b"', "mean", "gain * scale"]
)
def test_digest_changes_with_each_global_default_closure_value_and_instruction(value):
    replacement = {'"b"': '"c"', "mean": "median", "gain * scale": "gain + scale"}.get(value, "9.0")
    assert compute_digest(SOURCE.replace(value, replacement)) != compute_digest(SOURCE)


def test_digest_ignores_line_numbers_and_unused_globals():
    assert compute_digest("\n\n" + SOURCE.replace("8.0", "9.0")) == compute_digest(SOURCE)


def test_user_module_is_pickled_as_it_is_in_memory(tmp_path, monkeypatch):
    (tmp_path / "tuned_gains.py").write_text("GAIN = 1\ndef control(y):\n    return GAIN * y\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("tuned_gains")
    try:
        values = module.control, lambda y: module.control(y)
        originals = [pickle_by_value(value) for value in values]
        module.GAIN = 2
        for value, (content, digest) in zip(values, originals, strict=True):
            assert pickle_by_value(value)[1] != digest and pickle.loads(content)(1) == 1
    finally:
        del sys.modules["tuned_gains"]
    assert not cloudpickle.list_registry_pickle_by_value()


def test_ezpickle_environment_keeps_later_changes():
    class Plant(gymnasium.Env, EzPickle):
        def __init__(self):
            EzPickle.__init__(self)
            self.mass = 1

    env = Plant()
    env.mass = 2
    assert pickle.loads(pickle_by_value(env)[0]).mass == 2


@pytest.mark.parametrize(
    "statement", ["from late_gains.values import GAIN", "from .values import GAIN"]
)
def test_module_that_a_function_imports_is_pickled_as_it_is_in_memory(
    tmp_path, monkeypatch, statement
):
    (package := tmp_path / "late_gains").mkdir()
    (package / "values.py").write_text("GAIN = 1")
    (package / "__init__.py").write_text(f"def control(y):\n    {statement}\n    return GAIN * y")
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules):
        control = importlib.import_module("late_gains").control
        assert control(1) == 1
        digest = pickle_by_value(control)[1]
        sys.modules["late_gains.values"].GAIN = 3
        content, new_digest = pickle_by_value(control)
    with mock.patch.dict(sys.modules):
        assert new_digest != digest and pickle.loads(content)(2) == 6


@pytest.mark.parametrize("expression", ["os.environ[NAME]", "os.getenv('PLANT_GAIN')"])
def test_digest_covers_only_the_environment_variables_that_the_code_names(monkeypatch, expression):
    source = f"import os\nNAME = 'PLANT_GAIN'\ncontrol = lambda y: float({expression}) * y"
    digests = []
    for name, value in (("PLANT_GAIN", "1"), ("UNRELATED", "1"), ("PLANT_GAIN", "2")):
        monkeypatch.setenv(name, value)
        digests.append(compute_digest(source))
    assert digests[0] == digests[1] != digests[2]


def test_digest_covers_the_generator_of_a_space_only_if_it_is_seeded():
    space = gymnasium.spaces.Box(-1, 1, (2,))
    digest = pickle_by_value(space)[1]
    space.sample()
    assert pickle_by_value(space)[1] == digest
    space.seed(0)
    assert pickle_by_value(space)[1] != digest


def test_traceback_names_the_source_file():
    content, _ = pickle_by_value(lambda y: [1 / value for value in y])
    with pytest.raises(ZeroDivisionError) as raised:
        pickle.loads(content)([0])
    assert f"<{Path(__file__).name}>" in describe_exception(raised.value)
