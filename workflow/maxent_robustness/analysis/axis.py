"""The treatment axis: the dimension along which a system's cubes compare controllers."""

from dataclasses import dataclass
from typing import Any

import xarray as xr

RATE_VS_REFERENCE = "excess_risk_rate_vs_unregularised"
"""The rise in cost relative to the reference treatment's nominal cost, and not the policy's own."""


@dataclass(frozen=True)
class TreatmentAxis:
    """The first dimension of a system's cubes. Index 0 is the reference treatment."""

    name: str
    """The name of a swept training setting, or `treatment` for named treatments."""

    labels: tuple[Any, ...]
    """The coordinate: the setting's values, or the treatments' names."""

    @classmethod
    def from_cube(cls, robustness: xr.Dataset) -> TreatmentAxis:
        name = str(robustness["cost"].dims[0])
        return cls(name, tuple(robustness[name].values.tolist()))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_entropy(self) -> bool:
        """Whether the axis sweeps the entropy coefficient."""
        return self.name == "alpha"

    @property
    def is_numeric(self) -> bool:
        return self.name != "treatment"

    @property
    def symbol(self) -> str:
        return "α" if self.is_entropy else self.name

    @property
    def tick_labels(self) -> list[str]:
        """The labels as strings, such as "0.01". They fill the CSV files' `treatment` column."""
        return [f"{label:.12g}" if self.is_numeric else label for label in self.labels]

    @property
    def display_names(self) -> list[str]:
        """The treatments' names for readers, such as "α = 0.01"."""
        return [f"{self.symbol} = {tick}" if self.is_numeric else tick for tick in self.tick_labels]

    @property
    def has_reference(self) -> bool:
        """Whether effects can be computed. An entropy sweep needs α = 0 as its first label."""
        return not self.is_entropy or self.labels[0] == 0

    @property
    def reference_name(self) -> str:
        return "α = 0" if self.is_entropy else self.display_names[0]

    def get_stored_name(self, quantity: str) -> str:
        """Return the name of `quantity` in files. Only an entropy sweep has "unregularised"."""
        if quantity == RATE_VS_REFERENCE and not self.is_entropy:
            return "excess_risk_rate_vs_reference"
        return quantity
