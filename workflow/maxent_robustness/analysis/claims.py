"""The poster's seven claims, as contrasts to estimate. docs/statistics.md explains them."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from maxent_robustness.analysis.axis import RATE_VS_REFERENCE
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.summaries import Cubes


class Contrast(Enum):
    """What a claim asserts of each of its quantities."""

    LEVEL = auto()
    """Its mean is positive."""

    EFFECT = auto()
    """It is lower under the treatment than under the reference."""

    CORRELATION = auto()
    """Its rank correlation with the excess risk rate is positive."""


class Claim(NamedTuple):
    number: int
    contrast: Contrast
    quantities: tuple[str, ...]
    has_separate_assertions: bool = False
    """If true, any one quantity can contradict the claim. Otherwise all must contradict it."""

    treatment_index: int | None = None
    """The one treatment that the claim is about. None pools the treatments."""

    @property
    def treated_slice(self) -> slice:
        """The treatments that an effect compares with the reference."""
        index = self.treatment_index
        return slice(1, None) if index is None else slice(index, index + 1)


SPECTRAL_PRODUCT = "norm_product[2]"

CLAIMS = {
    claim.number: claim
    for claim in (
        Claim(1, Contrast.LEVEL, (RATE,)),
        Claim(2, Contrast.EFFECT, (RATE, RATE_VS_REFERENCE)),
        Claim(3, Contrast.EFFECT, (SPECTRAL_PRODUCT,)),
        Claim(4, Contrast.CORRELATION, (SPECTRAL_PRODUCT,)),
        Claim(5, Contrast.EFFECT, ("fisher_trace", "fisher_tail"), has_separate_assertions=True),
        Claim(6, Contrast.CORRELATION, ("fisher_trace",)),
        Claim(7, Contrast.EFFECT, ("cost",)),
    )
}
ROBUSTNESS_CLAIM = CLAIMS[2]
"""The claim that a treatment lowers the excess risk rate."""


def expand_claim(cubes: Cubes, claim: Claim) -> Iterator[Claim]:
    """Yield the instances of `claim` that get a verdict each.

    An effect pools all α > 0, since each is an entropy bonus. Other treatments have nothing in
    common, so each gets its own instance. So does each single controller, for a level.
    """
    if claim.contrast is Contrast.LEVEL and has_named_singles(cubes):
        if not cubes.is_single.all():
            yield claim
        for index in np.flatnonzero(cubes.is_single).tolist():
            yield claim._replace(treatment_index=index)
    elif claim.contrast is Contrast.EFFECT and not cubes.axis.is_entropy:
        for index in range(1, len(cubes.axis)):
            yield claim._replace(treatment_index=index)
    else:
        yield claim


def has_named_singles(cubes: Cubes) -> bool:
    """Return whether some single controller is tested for its own sake.

    In an entropy sweep, a given policy represents its α, so a verdict needs several seeds.
    """
    return bool(cubes.is_single.any()) and (not cubes.axis.is_entropy or len(cubes.axis) == 1)
