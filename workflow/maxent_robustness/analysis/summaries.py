"""A system's cubes, viewed as the values per policy that statistics and figures work on."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr

from maxent_robustness.analysis.axis import RATE_VS_REFERENCE, TreatmentAxis
from maxent_robustness.analysis.estimates import PolicyValues, Scale
from maxent_robustness.analysis.risk import EPISODE_QUANTITIES, RATE, RiskEstimates, estimate_risks
from maxent_robustness.analysis.scalar_measures import ScalarMeasure, extract_scalar_measures
from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.config.schema import Requirements, is_external_treatment
from maxent_robustness.systems.termination import TerminationRule

TOLERANCE = "tolerance"
SENSOR_NOISE_LABEL = "noise"
BASELINE_VARIABLES = {
    "cost": "baseline_cost",
    "terminated_share": "baseline_terminated",
    "episode_length": "baseline_length",
}
"""For each quantity that baselines also have, the variable whose mean over episodes it is."""

_RATE_RELATIVE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Cubes:
    """The datasets of one system. Masks over policies have the shape (treatment, seed)."""

    name: str
    robustness: xr.Dataset
    measures: xr.Dataset
    training: xr.Dataset
    disturbances: dict[str, xr.Dataset] = field(default_factory=dict)
    scenario: xr.Dataset | None = None
    """If there is one, it decides the ranking."""

    def select_disturbance(self, name: str, verdict_level: float = 0.0) -> Cubes:
        """Return a view whose `robustness` is the cube of the disturbance `name`.

        Its dimension `level` is renamed to `noise`, so the analysis of sensor noise applies to it.
        """
        cube = self.disturbances[name].rename(level="noise")
        cube = cube.assign_attrs(verdict_noise=verdict_level)
        measures = self.measures.sel(noise=self.verdict_level, drop=True)
        return Cubes(self.name, cube, measures, self.training)

    @property
    def disturbance_label(self) -> str:
        """The display name of the disturbance whose levels `robustness` holds."""
        return self.robustness.attrs.get("shown_as", SENSOR_NOISE_LABEL)

    @cached_property
    def axis(self) -> TreatmentAxis:
        return TreatmentAxis.from_cube(self.robustness)

    @property
    def starts(self) -> list[int]:
        """The equilibria that episodes start from. Training used the first."""
        return self.robustness["start"].values.tolist()

    @property
    def nonzero_levels(self) -> list[float]:
        return [level for level in self.robustness["noise"].values.tolist() if level]

    @property
    def verdict_level(self) -> float:
        """The level at which verdicts and the ranking are computed."""
        return float(self.robustness.attrs["verdict_noise"])

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The system's resolved configuration, as the cubes store it."""
        return json.loads(self.robustness.attrs["settings"])

    @cached_property
    def termination_rule(self) -> TerminationRule:
        return TerminationRule.from_json(self.robustness.attrs["termination_rule"])

    @property
    def max_failure_rate(self) -> float:
        return Requirements(**self.settings["evaluation"].get("requirements", {})).max_failure_rate

    @cached_property
    def has_failures(self) -> bool:
        cubes = [self.robustness] if self.scenario is None else [self.robustness, self.scenario]
        return any(cube["failed"].any() or cube["baseline_failed"].any() for cube in cubes)

    @cached_property
    def controlled(self) -> BoolArray:
        """A mask of the policies that control the system without noise."""
        return self.robustness["controlled"].values

    @cached_property
    def uncontrolled(self) -> BoolArray:
        """A mask of the policies that were evaluated and do not control the system."""
        return ~self.controlled & ~np.isnan(self.get_values("cost", 0))

    @cached_property
    def displayed(self) -> BoolArray:
        """A mask of each treatment's controlled policies, or of all its policies if it has none."""
        has_controlled = self.controlled.any(axis=1, keepdims=True)
        return np.where(has_controlled, self.controlled, self.uncontrolled)

    @cached_property
    def is_given(self) -> BoolArray:
        """(treatment,): whether the user supplied its controllers, so that none was trained."""
        treatments = self.settings.get("treatments") or [{}] * len(self.axis)
        has_policy_files = bool(self.settings.get("policies"))
        return np.array(
            [has_policy_files or is_external_treatment(treatment) for treatment in treatments]
        )

    @cached_property
    def is_single(self) -> BoolArray:
        """(treatment,): whether it is exactly one given controller."""
        is_evaluated = self.robustness["cost"].notnull().any(["start", "noise", "episode"])
        is_planned = self.robustness["missing"].any("noise") | is_evaluated
        return self.is_given & (is_planned.values.sum(axis=1) == 1)

    @cached_property
    def training_settings(self) -> dict[str, dict[str, Any]]:
        """The settings of each trained treatment, by its display name."""
        # The cubes of early releases have no `algorithm`.
        shared = {"algorithm": "ppo", **self.settings["training"]}
        treatments = self.settings.get("treatments") or [
            {self.axis.name: label} for label in self.axis.labels
        ]
        measured = {run["treatment_index"]: run.get("measured", {}) for run in self.run_records}
        return {
            name: shared
            | {key: value for key, value in overrides.items() if key != "name"}
            | measured.get(index, {})
            for index, (name, overrides) in enumerate(
                zip(self.axis.display_names, treatments, strict=True)
            )
            if not self.is_given[index]
        }

    @cached_property
    def run_records(self) -> list[dict[str, Any]]:
        """Per training run: `treatment_index`, `seed`, and `measured` or `diagnosis` or both."""
        return json.loads(self.training.attrs.get("runs", "[]"))

    @property
    def has_regulator(self) -> bool:
        return self.robustness.sizes["baseline"] > 1

    @cached_property
    def has_positive_costs(self) -> bool:
        """Whether no nominal cost is zero or negative. Only then is 1 + rate the cost ratio."""
        return not (self.get_values("cost", 0) <= 0).any()

    @cached_property
    def has_early_terminations(self) -> bool:
        length = self.robustness["length"]
        return bool(self.robustness["terminated"].any() or length.min() < length.max())

    @cached_property
    def has_distinct_rates(self) -> bool:
        """Whether the rate against the reference differs from the rate, for some treatment."""
        for level in self.nonzero_levels:
            rates, rates_vs_reference = (
                self.get_policy_values(name, level).mask(self.controlled, 0).values.sum(axis=1)
                for name in (RATE, RATE_VS_REFERENCE)
            )
            is_close = np.isclose(rates, rates_vs_reference, rtol=_RATE_RELATIVE_TOLERANCE, atol=0)
            if (~is_close & ~np.isnan(rates_vs_reference)).any():
                return True
        return False

    @cached_property
    def scalar_measures(self) -> dict[str, ScalarMeasure]:
        return extract_scalar_measures(self.measures, self.verdict_level)

    @property
    def skip_reasons(self) -> dict[str, str]:
        """The stored reason why each skipped measure or baseline does not apply, by its name."""
        reasons = json.loads(self.robustness.attrs["left_out"])
        return reasons | json.loads(self.measures.attrs["left_out"])

    @cached_property
    def get_risk_estimates(self) -> Callable[[int, float], RiskEstimates]:
        """A function of the start index and the level.

        It caches only two results, since each is as large as the episodes that it summarises.
        """
        return lru_cache(2)(partial(estimate_risks, self.robustness))

    def get_policy_values(self, name: str, level: float, start_index: int = 0) -> PolicyValues:
        """Return the tolerance, a scalar measure, or one of `EPISODE_QUANTITIES`.

        Only the last depend on `level` and `start_index`.
        """
        if name == TOLERANCE:
            return PolicyValues.from_exact(self.robustness[name].values)
        if name not in EPISODE_QUANTITIES:
            return PolicyValues.from_exact(self.scalar_measures[name].values)
        mean = self.get_risk_estimates(start_index, level).means[name]
        return PolicyValues(mean.value, mean.influence, mean.denominator)

    def get_values(self, name: str, level: float, start_index: int = 0) -> Float64Array:
        """Return the values (treatment, seed) of `get_policy_values`, without their errors."""
        return self.get_policy_values(name, level, start_index).values

    def get_effect_scale(self, name: str) -> Scale:
        """Return the scale on which treatments are compared in the quantity `name`."""
        if name == TOLERANCE:
            return Scale.LOG_RATIO
        if name not in EPISODE_QUANTITIES:
            return self.scalar_measures[name].scale
        if name == "cost" and get_system_profile(self.settings["env"]).conventions.min_cost == 0:
            return Scale.LOG_RATIO
        return Scale.DIFFERENCE

    def mask_uncontrolled(self, values: Float64Array) -> Float64Array:
        """Return `values` (treatment, seed) with NaN for all but the controlled policies."""
        return np.where(self.controlled, values, np.nan)

    def average_displayed(self, values: Float64Array) -> list[Float64Array]:
        """Return each treatment's mean of `values` (treatment, seed, ...) over `displayed`.

        NaN values are skipped.
        """
        means = []
        for treatment_values, mask in zip(values, self.displayed, strict=True):
            selected = treatment_values[mask]
            is_present = ~np.isnan(selected)
            with np.errstate(invalid="ignore"):
                means.append(np.where(is_present, selected, 0).sum(axis=0) / is_present.sum(axis=0))
        return means

    def format_policy_name(self, treatment_index: int, seed_index: int) -> str:
        """Return a name such as "α = 0.01 seed 3". A negative seed numbers a user's files."""
        name = self.axis.display_names[treatment_index]
        if self.is_single[treatment_index]:
            return name
        seed = self.robustness["seed"].values[seed_index]
        return f"{name} seed {seed}" if seed >= 0 else f"{name} file {-seed}"
