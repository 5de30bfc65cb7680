"""Labelled arrays: the content of an xarray Dataset, without the time to import xarray."""

from dataclasses import dataclass, field
from typing import Any

lazy import xarray as xr


@dataclass(frozen=True)
class Variable:
    """An array with named dimensions. It is a coordinate if it has its dimension's name.

    Parameters
    ----------
    values : array_like
        The data, with one axis per entry of `dims`.
    long_name : str
        The description that datasets and figures show.
    dims : tuple of str, optional
        The name of each axis. The default is for a scalar.
    attrs : dict, optional
        Additional NetCDF attributes, such as "units".

    Examples
    --------
    >>> Variable([0.5, 2.0], "gain of each sensor", ("sensor",)).dims
    ('sensor',)
    """

    values: Any
    long_name: str
    dims: tuple[str, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """Variables by name, and global attributes. Indexing returns a variable's values."""

    variables: dict[str, Variable]
    attrs: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.variables[name].values

    def to_xarray(self) -> xr.Dataset:
        """Return a Dataset, in which `long_name` is an attribute of each variable."""
        variables = {
            name: (
                variable.dims,
                variable.values,
                {"long_name": variable.long_name, **variable.attrs},
            )
            for name, variable in self.variables.items()
        }
        return xr.Dataset(variables, attrs=self.attrs)

    @classmethod
    def from_xarray(cls, dataset: xr.Dataset) -> Table:
        """Convert `dataset`. Each of its variables must have the attribute `long_name`."""
        variables = {}
        for name, variable in dataset.variables.items():
            attrs = dict(variable.attrs)
            dims = tuple(map(str, variable.dims))
            variables[str(name)] = Variable(variable.values, attrs.pop("long_name"), dims, attrs)
        return cls(variables, dict(dataset.attrs))
