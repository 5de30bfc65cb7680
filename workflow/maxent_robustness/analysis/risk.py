"""Excess risk and the quantities derived from it, each with its error over episodes."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from maxent_robustness.analysis.axis import RATE_VS_REFERENCE, TreatmentAxis
from maxent_robustness.analysis.estimates import Denominator
from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.evaluation.terminations import (
    EpisodeSample,
    compute_standard_error,
    is_biased_by_terminations,
    is_significantly_positive,
)

RATE = "excess_risk_rate"
# Dataset variables, with their long names.
RISKS = {
    "excess_risk": "cost under noise minus cost without",
    RATE: "excess risk over the size of the policy's own noise-free cost",
    RATE_VS_REFERENCE: "rise in cost over the noise-free cost of the reference, relative to it",
    "benefit_lost": "share that is lost of what the policy saves on no control",
}
TERMINATION_STATISTICS = {
    "terminated_share": "share of the episodes that terminated",
    "episode_length": "mean steps in an episode",
}
EPISODE_QUANTITIES = ("cost", *RISKS, *TERMINATION_STATISTICS)
"""The quantities that are estimated from the test episodes."""

# A denominator below this fraction of its numerator is rounding error, and counts as zero.
_MIN_RELATIVE_DENOMINATOR = 1e-9


class EpisodeMean(NamedTuple):
    """A quantity that is estimated as a mean over the test episodes."""

    episodes: Float64Array
    """(treatment, seed, episode). Their mean is the estimate."""

    influence: Float64Array
    """Same shape. To first order, the estimate's error is the error of their mean."""

    denominator: Denominator | None = None
    """The mean over the reference's seeds that divides all estimates, if there is one."""

    @property
    def value(self) -> Float64Array:
        with np.errstate(invalid="ignore"):
            return self.episodes.mean(axis=-1)

    @property
    def error(self) -> Float64Array:
        """The standard error of `value`, or NaN where that is not finite."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(np.isfinite(self.value), compute_standard_error(self.influence), np.nan)


class RiskEstimates(NamedTuple):
    """The estimates for all policies, from one start and at one level."""

    means: dict[str, EpisodeMean]
    """By the names in `EPISODE_QUANTITIES`."""

    is_cut_short: BoolArray
    """(treatment, seed): the disturbance terminates episodes early, which lowers their cost."""


def compute_mean_cost(cost: xr.DataArray) -> xr.DataArray:
    """Return the cost J, the mean over episodes. One diverged episode makes it infinite."""
    return cost.mean("episode", skipna=False)


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def estimate_risks(cube: xr.Dataset, start_index: int, level: float) -> RiskEstimates:
    """Estimate `EPISODE_QUANTITIES` at `level`, from the episodes and `controlled` of `cube`."""
    noisy, nominal = (
        EpisodeSample.from_cube(cube, start_index, level),
        EpisodeSample.from_cube(cube, start_index, 0.0),
    )
    cut_short = is_biased_by_terminations(noisy, nominal)
    # Like diverged episodes, these have no cost that can be compared.
    cost = np.where(cut_short[..., None] & (noisy.length < nominal.length), np.inf, noisy.cost)
    increase = cost - nominal.cost

    reference_costs = _select_reference_costs(cube, nominal.cost)
    reference_mean = reference_costs.mean(axis=0)
    rate_vs_reference = _estimate_ratio(
        cost - reference_mean, reference_mean, _compute_magnitude(reference_costs.ravel())
    )._replace(denominator=_compute_denominator(cube, nominal.cost))

    baseline_nominal = EpisodeSample.from_zero_action_baseline(cube, start_index, 0.0).cost
    baseline_disturbed = EpisodeSample.from_zero_action_baseline(cube, start_index, level).cost
    savings = baseline_nominal - nominal.cost
    # A disturbance of the actuators or the plant changes the zero-action baseline's cost too.
    lost_savings = increase - np.where(
        baseline_disturbed == baseline_nominal, 0, baseline_disturbed - baseline_nominal
    )
    benefit = np.where(is_significantly_positive(savings), savings.mean(axis=-1), np.nan)
    benefit = np.where(np.isfinite(benefit), benefit, np.nan)

    terminated = np.where(np.isnan(noisy.cost), np.nan, noisy.terminated)
    lengths = noisy.length.astype(float)
    means = {
        "cost": EpisodeMean(cost, cost),
        "excess_risk": EpisodeMean(increase, increase),
        RATE: _estimate_ratio(increase, nominal.cost, _compute_magnitude(nominal.cost)),
        RATE_VS_REFERENCE: rate_vs_reference,
        "benefit_lost": _estimate_ratio(lost_savings, savings, benefit),
        "terminated_share": EpisodeMean(terminated, terminated),
        "episode_length": EpisodeMean(lengths, lengths),
    }
    return RiskEstimates(means, cut_short)


def _select_reference_seeds(cube: xr.Dataset, nominal_costs: Float64Array) -> BoolArray:
    """Return a mask of the reference's seeds: the controlled ones, or all if there are none."""
    is_present, controlled = ~np.isnan(nominal_costs[0, :, 0]), cube["controlled"].values[0]
    has_reference = TreatmentAxis.from_cube(cube).has_reference
    return (controlled if controlled.any() else is_present) & has_reference


def _select_reference_costs(cube: xr.Dataset, nominal_costs: Float64Array) -> Float64Array:
    """Return the reference's costs (seed, episode), which are NaN if there is no reference."""
    if (is_selected := _select_reference_seeds(cube, nominal_costs)).any():
        return nominal_costs[0, is_selected]
    return np.full_like(nominal_costs[0], np.nan)


def _compute_denominator(cube: xr.Dataset, nominal_costs: Float64Array) -> Denominator | None:
    """Return the reference's nominal cost over seeds, or None if it is one fixed controller."""
    is_selected = _select_reference_seeds(cube, nominal_costs)
    seed_costs = nominal_costs[0].mean(axis=1)
    if not is_selected.any() or np.count_nonzero(~np.isnan(seed_costs)) == 1:
        return None
    mean = seed_costs[is_selected].mean()
    return Denominator(np.where(is_selected, seed_costs / mean - 1, np.nan), np.sign(mean))


def _compute_magnitude(costs: Float64Array) -> Float64Array:
    """Return |J| from `costs` (..., episode), or NaN where J is indistinguishable from zero."""
    magnitude = abs(costs.mean(axis=-1))
    has_both_signs = (costs < 0).any(axis=-1) & (costs > 0).any(axis=-1)
    threshold = np.where(has_both_signs, 2 * compute_standard_error(costs), 0)
    return np.where((magnitude > threshold) & np.isfinite(magnitude), magnitude, np.nan)


def _estimate_ratio(
    numerators: Float64Array, denominators: Float64Array, magnitude: Float64Array
) -> EpisodeMean:
    """Divide the mean of `numerators` (..., episode) by `magnitude`.

    `magnitude` is the absolute mean of `denominators`, or NaN where the ratio is undefined.
    """
    mean = numerators.mean(axis=-1, keepdims=True)
    is_zero = np.isfinite(mean) & (magnitude[..., None] < _MIN_RELATIVE_DENOMINATOR * abs(mean))
    magnitude = np.where(is_zero, np.nan, magnitude[..., None])
    episodes = numerators / magnitude
    # An infinite numerator makes the ratio infinite, even if the denominator is undefined.
    episodes[np.isposinf(numerators)] = np.inf
    episodes[np.isposinf(mean) & np.isnan(episodes)] = 0
    residuals = numerators - mean * denominators / denominators.mean(axis=-1, keepdims=True)
    return EpisodeMean(episodes, residuals / magnitude)
