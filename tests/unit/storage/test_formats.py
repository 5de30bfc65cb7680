"""Round trips of NetCDF files, checkpoints and pickles, and the errors for invalid ones."""

import pickle
from collections import OrderedDict

import numpy as np
import pytest
from maxent_robustness.storage import inert_pickle, netcdf
from maxent_robustness.storage.checkpoint import REPLAY_KEY, Checkpoint
from maxent_robustness.storage.ring_buffer import RingBuffer
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.version import FORMAT_VERSION

from support.errors import assert_error

TABLE = Table(
    {
        "cost": Variable(np.float32([1, np.nan]), "cost", ("a/b",), {"units": "J"}),
        "failed": Variable(np.array([True, False]), "has failed", ("a/b",)),
        "a/b": Variable(np.array(["α", "β"]), "name", ("a/b",)),
    },
    {"system": "lorenz"},
)


def test_netcdf_keeps_values_types_names_and_attributes(tmp_path):
    netcdf.write_table(path := tmp_path / "a.nc", TABLE, {"inputs": "abc"}, seed=3)
    table = netcdf.read_table(path)
    assert (table.attrs["system"], table.attrs["seed"]) == ("lorenz", 3)
    for name, expected in TABLE.variables.items():
        actual = table.variables[name]
        np.testing.assert_array_equal(actual.values, expected.values, strict=True)
        assert (actual.long_name, actual.dims) == (expected.long_name, expected.dims)
        assert actual.attrs == expected.attrs
    assert list(netcdf.read_table(path, lambda name: name == "cost").variables) == ["cost"]


@pytest.mark.parametrize(
    ("version", "code"),
    [(FORMAT_VERSION + 1, "unsupported-format-version"), ("", "missing-format-version")],
)
def test_netcdf_of_an_unknown_format_is_rejected(tmp_path, version, code):
    netcdf.write_table(path := tmp_path / "a.nc", TABLE, format_version=version)
    with assert_error(code, path, version):
        netcdf.read_table(path)


@pytest.mark.parametrize("size", [0, 100])
def test_truncated_netcdf_is_corrupt(tmp_path, size):
    netcdf.write_table(path := tmp_path / "a.nc", TABLE)
    path.write_bytes(path.read_bytes()[:size])
    with assert_error("corrupt-file", path):
        netcdf.read_table(path)


def save_wrapped_ring(checkpoint):
    ring = RingBuffer(np.zeros((4, 2), np.float32))
    for step in range(3):
        ring.add(np.float32(np.arange(6).reshape(3, 2) + 6 * step))
        checkpoint.save({"step": step, REPLAY_KEY: ring})
    return ring


def test_checkpoint_restores_its_arrays_and_a_wrapped_ring(tmp_path):
    expected = save_wrapped_ring(checkpoint := Checkpoint(tmp_path / "a.npz"))
    arrays = Checkpoint(checkpoint.path).load()
    assert (arrays["step"], arrays[REPLAY_KEY].count, len(arrays[REPLAY_KEY])) == (2, 9, 4)
    np.testing.assert_array_equal(arrays[REPLAY_KEY].rows, expected.rows)
    checkpoint.remove()
    assert checkpoint.load() is None and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.npz", "a.replay"])
def test_corrupt_checkpoint_is_ignored_with_a_warning(tmp_path, caplog, name):
    save_wrapped_ring(checkpoint := Checkpoint(tmp_path / "a.npz"))
    (tmp_path / name).write_bytes(bytes((tmp_path / name).stat().st_size))
    assert checkpoint.load() is None and str(checkpoint.path) in caplog.text


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("value", [np.arange(6.0).reshape(2, 3).T, np.float32(0.5), 3])
def test_pickled_numbers_are_rebuilt(protocol, value):
    content = pickle.dumps(OrderedDict(value=value), protocol)
    actual = inert_pickle.to_array(
        inert_pickle.to_mapping(inert_pickle.read_pickle(content))["value"]
    )
    np.testing.assert_array_equal(actual, np.asarray(value), strict=True)


def test_pickled_global_is_not_imported():
    assert (
        inert_pickle.read_pickle(b"cabsent_module\nPlant\n(tR.").qualified_name
        == "absent_module.Plant"
    )


def test_truncated_pickle_is_a_value_error():
    with pytest.raises(ValueError, match="pickle"):
        inert_pickle.read_pickle(pickle.dumps([1, 2, 3])[:-2])
