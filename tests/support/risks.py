"""Risk estimates from arrays of episode costs."""

import numpy as np
import xarray as xr
from maxent_robustness.analysis.risk import RISKS, estimate_risks

from support.simulated import create_episode_arrays


def estimate_mean_risks(nominal, noisy, baseline=1000.0):
    """Return an estimate per entry of `RISKS`, given one seed's costs (alphas, episodes)."""
    values = np.stack([nominal, noisy], axis=1)[:, None, None].astype(float)
    dims = "alpha", "seed", "start", "noise", "episode"
    variables = {name: (dims, array) for name, array in create_episode_arrays(values).items()}
    baseline_costs = np.broadcast_to(baseline, values.shape)[:1, 0]
    for name, array in create_episode_arrays(baseline_costs).items():
        variables[f"baseline_{name}"] = ("baseline", *dims[2:]), array
    variables["controlled"] = dims[:2], np.ones(values.shape[:2], bool)
    cube = xr.Dataset(variables, {"alpha": np.arange(len(nominal)) / 10, "noise": [0, 0.1]})
    return [estimate_risks(cube, 0, 0.1).means[name] for name in RISKS]
