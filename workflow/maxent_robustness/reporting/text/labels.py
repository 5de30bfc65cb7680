"""The display names of systems, treatments and quantities, and lists of such names."""

from collections.abc import Mapping

from maxent_robustness.analysis.axis import RATE_VS_REFERENCE
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.summaries import TOLERANCE, Cubes
from maxent_robustness.config.registry import get_system_profile

NORM_LABELS = {"1": "1-norm", "2": "spectral norm", "fro": "Frobenius norm", "inf": "∞-norm"}

_EPISODE_QUANTITY_LABELS = {
    "cost": "cost J",
    "excess_risk": "excess risk",
    RATE: "excess risk rate",
    RATE_VS_REFERENCE: "excess risk rate against {reference}",
    "benefit_lost": "share of the benefit lost",
    "terminated_share": "share of episodes that terminate",
    "episode_length": "episode length",
}
# These override the stored long names, so that the results of every release get the same labels.
_MEASURE_LABELS = {
    **{f"norm_product[{norm}]": f"{label} product" for norm, label in NORM_LABELS.items()},
    **{
        f"norm_product_with_log_std[{norm}]": f"{label} product with log σ"
        for norm, label in NORM_LABELS.items()
    },
    "parameter_norm[1]": "1-norm of the parameters",
    "parameter_norm[2]": "2-norm of the parameters",
    "parameter_norm[inf]": "∞-norm of the parameters",
    "norm_product_along_training": "spectral norm product",
    "parameter_norm_along_training": "2-norm of the parameters",
    "action_std": "standard deviation of the actions",
    "fisher_tail": "tail of the Fisher trace",
    "lipschitz_tightness": "tightness of the Lipschitz bound",
}
_MAX_LISTED_NAMES = 12


def get_system_title(cubes: Cubes) -> str:
    """Return the title from the system's profile, unless the study renamed the system."""
    title = get_system_profile(cubes.name).title
    return title if title and cubes.settings["env"] == cubes.name else cubes.name


def get_measure_label(key: str, long_name: str) -> str:
    return _MEASURE_LABELS.get(key, long_name)


def get_quantity_label(cubes: Cubes, name: str) -> str:
    """Return the label of any quantity that `Cubes.get_policy_values` accepts."""
    if name == TOLERANCE:
        return f"tolerance of {cubes.disturbance_label}"
    if name in _EPISODE_QUANTITY_LABELS:
        return _EPISODE_QUANTITY_LABELS[name].format(reference=cubes.axis.reference_name)
    return get_measure_label(name, cubes.scalar_measures[name].long_name)


def quote_treatment(cubes: Cubes, index: int) -> str:
    """Return a treatment's name for use in a sentence, where a name like "noise" needs quotes."""
    name = cubes.axis.display_names[index]
    return name if cubes.axis.is_numeric else f"“{name}”"


def join_names(names: list[str]) -> str:
    """Return "a, b, c". A long list ends in "and 3 more"."""
    text = ", ".join(names[:_MAX_LISTED_NAMES])
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def join_with_and(phrases: list[str]) -> str:
    """Return "a, b and c"."""
    return " and ".join(filter(None, (", ".join(phrases[:-1]), phrases[-1])))


def group_by_text(texts: Mapping[str, str]) -> dict[str, str]:
    """Merge the keys that have the same text into one key, such as "a, b"."""
    groups: dict[str, list[str]] = {}
    for name, text in texts.items():
        groups.setdefault(text, []).append(name)
    return {", ".join(names): text for text, names in groups.items()}
