"""The results of a study, in the form that figures and the report take."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from maxent_robustness.analysis.summaries import Cubes
lazy from maxent_robustness.analysis.effects import CORRELATION


@dataclass(frozen=True)
class Results:
    """A study's cubes, and the tables effects.csv, verdicts.csv and ranking.csv."""

    name: str
    systems: list[Cubes]
    effects: pd.DataFrame
    verdicts: pd.DataFrame
    ranking: pd.DataFrame
    choices: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The contents of choice.json, for each system that has one."""

    missing_systems: tuple[str, ...] = ()
    """The systems of a partial study that have no finished policy."""

    @property
    def axis_symbol(self) -> str:
        """The symbol of the systems' treatment axis, or "treatment" if their axes differ."""
        symbols = {cubes.axis.symbol for cubes in self.systems}
        return symbols.pop() if len(symbols) == 1 else "treatment"

    @property
    def has_several_policies(self) -> bool:
        """Whether some system has more than one evaluated policy."""
        return any((cubes.controlled | cubes.uncontrolled).sum() > 1 for cubes in self.systems)

    def select_effects(
        self, cubes: Cubes, kind: str, level: float, policies: str = "controlled"
    ) -> pd.DataFrame:
        """Return a system's rows of `effects` for sensor noise `level` and the training start.

        `kind` and `policies` are values of the columns with those names.
        """
        table = self.effects
        if "disturbance" in table:
            table = table[table["disturbance"] == ""]
        return table[
            (table["system"] == cubes.name)
            & (table["kind"] == kind)
            & (table["policies"] == policies)
            & (table["start"].isna() | (table["start"] == cubes.starts[0]))
            & (table["noise"].isna() | (table["noise"] == level))
        ]

    def rank_measures(self, cubes: Cubes) -> pd.DataFrame:
        """Return the defined correlations with the rate, indexed by measure, the highest first."""
        table = self.select_effects(cubes, CORRELATION, cubes.verdict_level).dropna(subset="effect")
        return table.sort_values("effect", ascending=False, kind="stable").set_index("quantity")

    def select_verdicts(self, cubes: Cubes) -> pd.DataFrame:
        return self.verdicts[self.verdicts["system"] == cubes.name]
