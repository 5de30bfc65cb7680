"""Combines the tables of many jobs into one table, with gaps where a job's table is missing."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from maxent_robustness.analysis.risk import RISKS, TERMINATION_STATISTICS
from maxent_robustness.errors import UserError
from maxent_robustness.storage.table import Table, Variable

_LONG_NAMES = {
    "alpha": "entropy coefficient",
    "seed": "training seed",
    "noise": "sensor noise level",
    "trajectory_noise": "sensor noise level",
    "start": "equilibrium that episodes start from; the first was trained on",
}
# The analysis looks these names up before it looks for a measure, or overwrites them.
_RESERVED_NAMES = frozenset(
    {*RISKS, *TERMINATION_STATISTICS, "cost", "tolerance", "noise", "seed", "alpha", "treatment"}
    | {"excess_risk_rate_vs_reference", "predicted_excess_risk_rate"}
)

type LabelIndices = dict[str, dict[Any, int]]
"""For each dimension with a coordinate, the index of each label in the stacked table."""


def check_measure_name(name: str) -> None:
    """Raise a UserError if `name` belongs to a quantity that the analysis computes."""
    if name in _RESERVED_NAMES:
        raise UserError(
            f"A measure cannot be named {name}, which is a built-in quantity. Use a name other "
            f"than {', '.join(sorted(_RESERVED_NAMES))}.",
            code="reserved-measure-name",
        )


def create_coordinate(name: str, values: Sequence[Any]) -> Variable:
    """Return the coordinate variable of the dimension `name`, with its standard long name."""
    return Variable(np.array(values), _LONG_NAMES.get(name, name.replace("_", " ")), (name,))


def merge_measure_tables(tables: Sequence[Table]) -> Table:
    """Merge the variables and the skip reasons of one policy's measure jobs."""
    variables: dict[str, Variable] = {}
    for table in tables:
        for name, variable in table.variables.items():
            if variable.dims != (name,):  # a coordinate labels a dimension, and is not analysed
                check_measure_name(name)
            if name in variables and not np.array_equal(variable.values, variables[name].values):
                raise UserError(
                    f"Two measures return different variables named {name}. Give the variable "
                    "of your measure a unique name.",
                    code="duplicate-measure-variable",
                )
            variables[name] = variable
    return Table(variables, {"left_out": merge_skip_reasons(tables)})


def merge_skip_reasons(tables: Iterable[Table]) -> str:
    """Return the union of the tables' `left_out` attributes: JSON from a name to its reason."""
    reasons: dict[str, str] = {}
    for table in tables:
        reasons |= json.loads(table.attrs.get("left_out", "{}"))
    return json.dumps(reasons)


def stack_tables(tables: Mapping[Any, Table], axes: Mapping[str, Sequence[Any]]) -> Table:
    """Stack `tables`, which are keyed by a tuple of their labels along the new dimensions `axes`.

    Gaps are NaN, or False in Boolean variables, so integers become floats. A dimension with a
    coordinate gets the union of the tables' labels. One without is padded to its largest size.
    """
    templates = {
        name: variable for table in tables.values() for name, variable in table.variables.items()
    }
    names = {*templates, *(dim for variable in templates.values() for dim in variable.dims)}
    if clashes := names & axes.keys():
        raise UserError(
            f"A measure cannot name a variable or dimension {min(clashes)}. The dataset reserves "
            f"the names {', '.join(axes)}.",
            code="reserved-measure-name",
        )
    label_indices = {
        name: _index_labels(table[name] for table in tables.values() if name in table.variables)
        for name, template in templates.items()
        if template.dims == (name,)
    }
    dtypes = {
        name: _get_stacked_dtype(template)
        for name, template in templates.items()
        if name not in label_indices
    }
    grid = [tables.get(key, Table({})) for key in product(*axes.values())]
    arrays = _concatenate_tables(grid, next(iter(axes)), dtypes, label_indices) if dtypes else {}
    grid_shape = tuple(len(labels) for labels in axes.values())

    variables = {name: create_coordinate(name, labels) for name, labels in axes.items()}
    for name, template in templates.items():
        if name in label_indices:
            labels = np.array(list(label_indices[name]))
            variables[name] = Variable(labels, template.long_name, template.dims)
        else:
            values = arrays[name].reshape(grid_shape + arrays[name].shape[1:])
            dims = (*axes, *template.dims)
            variables[name] = Variable(values, template.long_name, dims, template.attrs)
    return Table(variables, {"left_out": merge_skip_reasons(tables.values())})


def _index_labels(coordinates: Iterable[Any]) -> dict[Any, int]:
    """Return the index of each distinct label. Strings keep their order, and numbers are sorted."""
    labels = list(
        dict.fromkeys(label for values in coordinates for label in np.asarray(values).tolist())
    )
    if not isinstance(labels[0], str):
        labels.sort()
    return {label: index for index, label in enumerate(labels)}


def _get_stacked_dtype(variable: Variable) -> np.dtype:
    """Return the smallest dtype that holds both the variable's values and a gap."""
    dtype = np.asarray(variable.values).dtype
    return dtype if dtype.kind == "b" else np.result_type(dtype, np.float32)


def _concatenate_tables(
    tables: Sequence[Table], new_dim: str, dtypes: dict[str, np.dtype], label_indices: LabelIndices
) -> dict[str, np.ndarray]:
    """Return each variable in `dtypes` as an array of shape (table, ...), by an outer join.

    The join is on integer indices. On labels it would sort strings, and it could not pad a
    dimension that has no coordinate.
    """
    indices = [_get_stacked_indices(table, label_indices) for table in tables]
    sizes = {dim: len(labels) for dim, labels in label_indices.items()}
    for table_indices in indices:
        for dim, values in table_indices.items():
            sizes[dim] = max(max(values, default=-1) + 1, sizes.get(dim, 0))
    # An index is slow to build, so only the dimensions that need alignment get one.
    ragged_dims = {
        dim
        for table_indices in indices
        for dim, values in table_indices.items()
        if values != list(range(sizes[dim]))
    }

    datasets, final_indices = [], {}
    for table, table_indices in zip(tables, indices, strict=True):
        data_vars, coords = {}, {}
        for name, variable in table.variables.items():
            if name in dtypes:
                # xarray cannot align a variable that repeats a dimension, such as a covariance.
                dims = {f"{dim}[{axis}]": dim for axis, dim in enumerate(variable.dims)}
                data_vars[name] = (new_dim, *dims), np.asarray(variable.values, dtypes[name])[None]
                for unique_dim, dim in dims.items():
                    if dim in ragged_dims:
                        coords[unique_dim] = np.array(table_indices[dim], int)
                        final_indices[unique_dim] = range(sizes[dim])
        dataset = xr.Dataset(data_vars, coords)
        datasets.append(dataset.drop_duplicates(list(coords), keep="last") if coords else dataset)

    gaps = {name: False if dtype.kind == "b" else np.nan for name, dtype in dtypes.items()}
    joined = xr.concat(
        datasets, new_dim, data_vars="all", coords="minimal", join="outer", fill_value=gaps
    ).reindex(final_indices, fill_value=gaps, copy=False)
    return {name: joined[name].values.astype(dtype, copy=False) for name, dtype in dtypes.items()}


def _get_stacked_indices(table: Table, label_indices: LabelIndices) -> dict[str, list[int]]:
    """Return, for each dimension of `table`, the indices of its entries in the stacked table."""
    indices = {
        dim: list(range(size))
        for variable in table.variables.values()
        for dim, size in zip(variable.dims, np.shape(variable.values), strict=True)
    }
    for dim in label_indices.keys() & table.variables.keys():
        indices[dim] = [label_indices[dim][label] for label in np.asarray(table[dim]).tolist()]
    return indices
