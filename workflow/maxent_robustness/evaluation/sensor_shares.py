"""Each sensor's share of the excess risk: the risk from that sensor alone over that from all."""

from contextlib import closing, suppress

import numpy as np
from threadpoolctl import threadpool_limits

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import MeasuresConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.disturbances.kinds.sensor_noise import SensorNoise
from maxent_robustness.errors import NotApplicable
from maxent_robustness.evaluation.sweep import DisturbanceSweep
from maxent_robustness.evaluation.terminations import compute_charged_costs, compute_standard_error
from maxent_robustness.measures.prediction import predict_excess_risks
from maxent_robustness.measures.subject import Subject
from maxent_robustness.storage.table import Variable

_MAX_EPISODE_COUNT, _MAX_PREDICTED_EPISODE_COUNT = 32, 8
_MAX_PREDICTION_ERROR = 0.2
"""A fraction of the measured risk. With a larger error, the shares are measured instead."""


def compute_sensor_shares(
    controller: Controller, sweep: DisturbanceSweep, level: float
) -> dict[str, Variable]:
    episode_count = min(sweep.settings.episodes, _MAX_EPISODE_COUNT)
    nominal = sweep.classify_episodes(sweep.run_level(controller, 0, episode_count))

    def measure_excess_costs(weights: Float64Array) -> Float64Array:
        """Return each episode's mean over an antithetic pair of runs."""
        runs = (
            sweep.run_level(controller, level, episode_count, weights, is_antithetic=is_antithetic)
            for is_antithetic in (False, True)
        )
        costs = [compute_charged_costs(sweep.classify_episodes(run), nominal) for run in runs]
        return np.mean(costs, axis=0) - nominal.cost

    indices = np.flatnonzero(sweep.scale)
    if stack := sweep.simulator.system.frame_stack:  # a share is listed at the newest frame
        indices = np.intersect1d(indices, stack.newest)
    single_weights = [sweep.weights * (np.arange(len(sweep.weights)) == j) for j in indices]
    shares, errors = np.zeros((2, len(sweep.weights)))
    with np.errstate(all="ignore"):
        total = measure_excess_costs(sweep.weights)
        predicted = _predict_shares(controller, sweep, level, single_weights, total)
        if predicted is not None:
            shares[indices], errors[indices] = predicted, np.nan
        elif np.isfinite(total).all() and abs(total.mean()) > 2 * compute_standard_error(total):
            singles = np.array([measure_excess_costs(weights) for weights in single_weights])
            shares[indices] = singles.mean(axis=1) / total.mean()
            residuals = singles - shares[indices, None] * total
            errors[indices] = compute_standard_error(residuals / total.mean())
        else:  # the excess risk is not significant, so it has no shares
            shares[:] = errors[:] = np.nan
    return {
        "sensor_share": Variable(
            shares, "excess risk from this sensor alone, over that from all", ("sensor",)
        ),
        "sensor_share_error": Variable(errors, "standard error of a measured share", ("sensor",)),
        "shares_predicted": Variable(
            np.bool_(predicted is not None), "the shares are the prediction's, not measured"
        ),
    }


def _predict_shares(
    controller: Controller,
    sweep: DisturbanceSweep,
    level: float,
    single_weights: list[Float64Array],
    excess_costs: Float64Array,
) -> Float64Array | None:
    """Return the shares of the second-order prediction, if its total matches `excess_costs`."""
    if sweep.kind is not SensorNoise:
        return None
    count = min(len(excess_costs), _MAX_PREDICTED_EPISODE_COUNT)
    context = Subject(controller, sweep.simulator, sweep.settings, MeasuresConfig(episodes=count))
    noise_stds = [sweep.scale * (weights > 0) for weights in (sweep.weights, *single_weights)]
    risks, measured = (
        predict_excess_risks(context, count, noise_stds),
        excess_costs[:count].mean(),
    )
    with suppress(NotApplicable), threadpool_limits(1), closing(risks):
        total = next(risks)
        if abs(total * level**2 - measured) < _MAX_PREDICTION_ERROR * abs(measured):
            return np.array(list(risks)) / total
    return None
