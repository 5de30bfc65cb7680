"""Formats numbers and confidence intervals."""

import numpy as np

from maxent_robustness.analysis.estimates import Estimate, Pairing, Scale

_FORMATS = {Scale.MEAN: "{:.3g}", Scale.CORRELATION: "{:+.2f}", Scale.LOG_RATIO: "{:+.1%}"}
_MAX_RATIO_AS_PERCENTAGE = 100
_MAX_EXPONENT = 700  # np.exp overflows a little above this


def format_number(value: float, digits: int = 4) -> str:
    """Round `value` to significant `digits`. An infinite cost reads "failed"."""
    if np.isnan(value) or value == -np.inf:  # -inf is a change from an infinite cost
        return "–"
    return "failed" if np.isinf(value) else f"{float(f'{value:.{digits}g}'):,g}"


def format_with_interval(value: float, low: float | None, high: float | None) -> str:
    """Return "value (low to high)", or only the value if a bound is missing or not finite."""
    if low is None or high is None or not np.isfinite([low, high]).all():
        return format_number(value)
    return "{} ({} to {})".format(*_format_to_precision((high - low) / 2, value, low, high))


def format_with_error(value: float, half_width: float) -> str:
    """Return "value ± half_width", or only the value if `half_width` is not finite."""
    if not np.isfinite(half_width):
        return format_number(value)
    return "{} ± {}".format(*_format_to_precision(half_width, value, half_width))


def format_estimate(estimate: Estimate) -> str:
    """Return text such as "+24.0% (95% interval +9.5% to +39.8%)"."""
    numbers = np.array(estimate.value_and_bounds)
    template = _FORMATS.get(estimate.scale, "{:+.3g}")
    if estimate.scale == Scale.LOG_RATIO:
        if abs(estimate.effect) > np.log(_MAX_RATIO_AS_PERCENTAGE):
            template, numbers = "×{:.3g}", np.exp(numbers.clip(-_MAX_EXPONENT, _MAX_EXPONENT))
        else:
            with np.errstate(over="ignore"):
                numbers = np.expm1(numbers)
    value, low, high = map(template.format, numbers)
    if np.isnan(estimate.low):
        return value
    suffix = ", unpaired" if estimate.pairing == Pairing.UNPAIRED else ""
    return f"{value} ({100 * estimate.confidence:.3g}% interval {low} to {high}{suffix})"


def format_failure_rate(rate: float, upper_bound: float) -> str:
    return "–" if np.isnan(rate) else f"{100 * rate:.3g}% (at most {100 * upper_bound:.3g}%)"


def _format_to_precision(error: float, *values: float) -> list[str]:
    """Round `values` to the second significant digit of `error`."""
    magnitude = max(map(abs, values))
    if not (error > 1e-6 * magnitude and 1e-5 < error < 1e9):
        return [format_number(value) for value in values]
    decimals = [1 - int(np.floor(np.log10(error)))] * len(values)
    # A first value far below its error gets up to two more decimals, to show a nonzero digit.
    leading_decimal = -int(np.floor(np.log10(abs(values[0]) or error)))
    decimals[0] = min(max(decimals[0], leading_decimal), decimals[0] + 2)
    return [
        f"{round(value, count) + 0.0:,.{max(count, 0)}f}"  # adding 0.0 turns -0.0 into 0.0
        for value, count in zip(values, decimals, strict=True)
    ]
