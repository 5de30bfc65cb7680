"""Reduces the measures cube to quantities that have one value per policy."""

from itertools import product
from typing import NamedTuple

import xarray as xr

from maxent_robustness.analysis.estimates import Scale
from maxent_robustness.arrays import Float64Array

# These are positive by definition. A scale never depends on the values that a study observed.
_LOG_RATIO_MEASURES = {
    "action_std",
    "distance_from_initial",
    "fisher_tail",
    "fisher_trace",
    "input_jacobian_norm",
    "lipschitz_tightness",
    "norm_product",
    "norm_product_with_log_std",
    "parameter_norm",
    "path_norm",
    "unscaled_fisher_trace",
}
_MAX_SPLIT_LABELS = 8


class ScalarMeasure(NamedTuple):
    long_name: str
    values: Float64Array
    """(treatment, seed)"""

    scale: Scale
    """The scale of effects on this measure."""


def extract_scalar_measures(measures: xr.Dataset, level: float) -> dict[str, ScalarMeasure]:
    """Return the built-in and user-defined measures, by keys such as "norm_product[2]".

    A dimension with at most `_MAX_SPLIT_LABELS` labels gives one entry per label. The dimension
    `noise` is read at `level`, and any other is averaged. Curves over `step` and variables with
    the role "detail" are skipped.
    """
    result = {}
    for name, array in measures.data_vars.items():
        if array.attrs.get("role") == "detail" or "step" in array.dims:
            continue
        long_name = array.attrs["long_name"]
        is_ratio = name in _LOG_RATIO_MEASURES or array.attrs.get("scale") == Scale.LOG_RATIO
        scale = Scale.LOG_RATIO if is_ratio else Scale.DIFFERENCE
        if "noise" in array.dims:
            array = array.sel(noise=level)
        extra_dims = array.dims[2:]
        split_dims = [
            dim
            for dim in extra_dims
            if dim in array.coords and array.sizes[dim] <= _MAX_SPLIT_LABELS
        ]
        array = array.mean([dim for dim in extra_dims if dim not in split_dims])
        for labels in product(*(array[dim].values.tolist() for dim in split_dims)):
            values = array.sel(dict(zip(split_dims, labels, strict=True))).values.astype(float)
            if suffix := ", ".join(map(str, labels)):
                result[f"{name}[{suffix}]"] = ScalarMeasure(
                    f"{long_name} ({suffix})", values, scale
                )
            else:
                result[str(name)] = ScalarMeasure(long_name, values, scale)
    return result
