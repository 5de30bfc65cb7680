"""A policy with inconsistent arrays must be rejected, because the kernels check no bounds."""

from dataclasses import replace

import maxent_robustness as mr
import numpy as np
import pytest
import xarray as xr

from support.errors import assert_error
from support.helpers import create_random_policy

POLICY = create_random_policy([3, 8, 3])


def write_changed_policy(change, directory):
    POLICY.save(directory / "valid.nc")
    change(xr.load_dataset(directory / "valid.nc")).to_netcdf(directory / "changed.nc")
    return directory / "changed.nc"


@pytest.mark.parametrize(
    ("change", "values"),
    [
        (lambda file: file.isel(units_0=[0, 1]), ["layer 0", "3 inputs"]),
        (lambda file: file.isel(units_2=[0] * 900), ["900 outputs"]),
        (lambda file: file.isel(observation_0=[0] * 50), ["50 inputs"]),
        (lambda file: file.isel(action_0=[0]), ["1 actions"]),
        (lambda file: file.assign(log_std=("other", np.zeros(1))), ["log_std", "(1,)"]),
        (lambda file: file.assign(action_high=("other", np.ones(1))), ["action", "(1,)", "(3,)"]),
        (lambda file: file.assign(weight_1=file["weight_1"].T), ["layer 1"]),
        (lambda file: file.assign(bias_0=file["bias_0"] + np.inf), ["finite"]),
        (
            lambda file: file.assign(observation_std=file["observation_std"] - 1),
            ["observation_std"],
        ),
        (lambda file: file.assign_attrs(alpha="0.01"), ["alpha", "'0.01'"]),
        (lambda file: file.assign_attrs(seed=[1, 2]), ["seed", "[1, 2]"]),
        (lambda file: file.assign_attrs(activation="hardswish"), ["activation", "hardswish"]),
    ],
)
def test_inconsistent_policy_file_is_rejected(change, values, tmp_path):
    path = write_changed_policy(change, tmp_path)
    with assert_error("invalid-policy", path.name, *values):
        mr.load_policy(path)


def test_policy_file_without_a_variable_is_rejected(tmp_path):
    path = write_changed_policy(lambda file: file.drop_vars("bias_1"), tmp_path)
    with assert_error("missing-policy-variable", path.name, "bias_1"):
        mr.load_policy(path)


def test_inconsistent_layers_are_rejected_at_construction_and_after_a_change():
    with assert_error("invalid-policy", "8 outputs", "3 actions"):
        replace(POLICY, layers=POLICY.layers[:1])
    changed = replace(POLICY)
    changed.layers.pop()
    with assert_error("invalid-policy", "8 outputs", "3 actions"):
        changed.predict(np.zeros(3))


def test_save_rejects_the_suffix_of_another_format(tmp_path):
    with assert_error("unsupported-file-format", "p.onnx", ".nc"):
        POLICY.save(tmp_path / "p.onnx")
    assert not list(tmp_path.iterdir())
