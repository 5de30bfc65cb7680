"""Errors from saving, exporting and loading policy files."""

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.controllers.snapshots import restore_snapshot

from support.errors import assert_error
from support.helpers import create_random_policy

POLICY = create_random_policy([3, 4, 2])


def test_export_rejects_unknown_suffix(tmp_path):
    with assert_error("unsupported-file-format", "policy.txt", ".c", ".onnx"):
        POLICY.export(tmp_path / "policy.txt")


def test_export_reports_unwritable_path(tmp_path):
    (tmp_path / "file").touch()
    with assert_error("file-not-writable", "policy.c"):
        POLICY.export(tmp_path / "file" / "policy.c")


def test_missing_policy_is_reported(tmp_path):
    with assert_error("file-not-found", "missing.nc"):
        mr.load_policy(tmp_path / "missing.nc")


def test_netcdf_policy_rejects_normalisation(tmp_path):
    POLICY.save(tmp_path / "policy.nc")
    with assert_error("normalisation-not-applicable", "policy.nc", "statistics.pkl"):
        mr.load_policy(tmp_path / "policy.nc", normalisation="statistics.pkl")


@pytest.mark.parametrize("names", [(), ("a.zip", "b.zip")])
def test_directory_must_contain_one_policy(names, tmp_path):
    for name in names:
        (tmp_path / name).touch()
    with assert_error("not-exactly-one-policy", *names):
        mr.load_policy(tmp_path)


def test_snapshot_of_wrong_size_is_rejected():
    with assert_error("snapshot-size-mismatch", "(5,)", "(34,)"):
        restore_snapshot(POLICY, np.zeros(5), 0)
