"""Describes the units of the noise level, and each sensor's noise in its own unit."""

import xarray as xr

from maxent_robustness.analysis.summaries import Cubes

_MAX_LISTED_SENSORS = 24


def describe_noise_units(cubes: Cubes) -> str:
    """Return the phrase that follows a noise level, such as "in the units of the sensors..."."""
    settings = cubes.settings["evaluation"]
    units = "in the units of the sensors' readings"
    if settings["noise_units"] == "spread":
        units = "times each sensor's own standard deviation under random actions"
    weights = settings.get("noise_weights", 1)
    return units if weights == 1 else f"{units}, weighted by {weights}"


def describe_sensor_noise(robustness: xr.Dataset) -> str:
    """List each sensor's noise standard deviation at the verdict level.

    Return an empty string if it equals that level for every sensor.
    """
    scales, level = robustness["noise_scale"], float(robustness.attrs["verdict_noise"])
    if not level or (scales == 1).all():
        return ""
    has_names = "sensor" in robustness.coords
    entries = []
    for sensor, scale in zip(scales["sensor"].values, scales.values, strict=True):
        name = sensor if has_names else f"sensor {sensor}"
        entries.append(f"{name} {level * scale:.3g}" if scale else f"{name} none")
    listing = ", ".join(entries[:_MAX_LISTED_SENSORS])
    if len(entries) > _MAX_LISTED_SENSORS:
        listing += f" and {len(entries) - _MAX_LISTED_SENSORS} more, in the dataset's `noise_std`"
    text = f"Noise level {level:g} is a standard deviation, in each sensor's unit, of: {listing}."
    if (scales == 0).any():
        text += (
            " An input gets none if it is a set point, is constant within each episode, "
            "or has the weight 0."
        )
    return text
