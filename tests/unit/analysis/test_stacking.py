"""Stacking and merging the tables of jobs."""

import numpy as np
from maxent_robustness.analysis.table_stack import merge_measure_tables, stack_tables
from maxent_robustness.storage.table import Table, Variable
from numpy.testing import assert_array_equal

from support.errors import assert_error

NAN = np.nan


def create_labelled_table(labels, values):
    return Table({"x": Variable(labels, "x", ("x",)), "y": Variable(values, "y", ("x",))})


def stack_over_seeds(*tables):
    """Stack `tables` along `seed`. None is a missing table."""
    by_key = {(seed,): table for seed, table in enumerate(tables) if table}
    return stack_tables(by_key, {"seed": range(len(tables))})


def test_string_labels_keep_their_order():
    first, second = create_labelled_table(["z", "b"], [1, 2]), create_labelled_table(["a"], [3])
    actual = stack_over_seeds(first, second)
    assert actual["x"].tolist() == ["z", "b", "a"]
    assert_array_equal(actual["y"], [[1, 2, NAN], [NAN, NAN, 3]])


def test_numeric_labels_are_sorted_and_deduplicated():
    actual = stack_over_seeds(create_labelled_table([9, 4, 9], [1, 2, 3]))
    assert actual["x"].tolist() == [4, 9]
    assert_array_equal(actual["y"], [[2, 3]])


def test_dimension_without_coordinate_is_padded_even_if_repeated():
    tables = (Table({"y": Variable(np.ones((size, size)), "y", ("x", "x"))}) for size in (1, 2))
    actual = stack_over_seeds(*tables)
    assert list(actual.variables) == ["seed", "y"]
    assert_array_equal(actual["y"], [[[1, NAN], [NAN, NAN]], np.ones((2, 2))])


def test_gaps_keep_dtypes_and_attributes():
    variables = {
        "flag": Variable(True, "flag"),
        "count": Variable(np.int64(3), "count"),
        "gain": Variable(np.float32(0.5), "gain", (), {"role": "detail"}),
    }
    actual = stack_over_seeds(None, Table(variables))
    assert_array_equal(actual["flag"], np.array([False, True]), strict=True)
    assert_array_equal(actual["count"], np.array([NAN, 3]), strict=True)
    assert_array_equal(actual["gain"], np.array([NAN, 0.5], np.float32), strict=True)
    assert actual.variables["gain"].attrs == {"role": "detail"}


def test_new_dimensions_follow_the_order_of_axes():
    tables = {("a", 1): Table({"y": Variable(1.0, "y")})}
    actual = stack_tables(tables, {"treatment": ["z", "a"], "seed": [1, 0]})
    assert actual["treatment"].tolist() == ["z", "a"]
    assert_array_equal(actual["y"], [[NAN, NAN], [1, NAN]])


def test_variable_named_after_an_axis_is_rejected():
    with assert_error("reserved-measure-name", "seed"):
        stack_over_seeds(Table({"seed": Variable(1.0, "seed")}))


def test_conflicting_measure_variables_are_rejected():
    with assert_error("duplicate-measure-variable", "gain"):
        merge_measure_tables([Table({"gain": Variable(value, "gain")}) for value in (1.0, 2.0)])
