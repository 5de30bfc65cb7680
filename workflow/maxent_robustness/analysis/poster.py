"""The published results, read off the figures of the poster and of the first author's thesis.

Figure numbers are those of the thesis. docs/systems.md cites both.
"""

from typing import NamedTuple

ALPHAS = 0.0, 0.0001, 0.001, 0.01, 0.02
NOISE_LEVELS = 0.05, 0.1, 0.2
NORMS = "1", "2", "fro", "inf"
POSTER_START = 2
"""The equilibrium from which the poster's own figure evaluates."""

PRODUCT_MEASURE = "norm_product_with_log_std"
"""The measure whose values match the published norm products. The thesis defines `norm_product`."""

type Grid[Value] = tuple[tuple[Value, ...], ...]


class PublishedResults(NamedTuple):
    """One system's values. Each shape names the constants that label its axes."""

    rates: dict[int, Grid[float]]
    """By start, (NOISE_LEVELS, ALPHAS): the mean excess risk rates of Figure 4.1."""

    spectral_products: tuple[float, ...]
    """(ALPHAS,): the typical spectral norm products."""

    products: tuple[float, ...]
    """(NORMS,): the typical norm products at α = 0."""

    product_quartiles: Grid[tuple[float, float]]
    """(NORMS, ALPHAS): the lower and upper edges of the boxes in Figure 4.2."""

    fisher_range: tuple[float, float]
    """The range that holds most of the Fisher traces in Figure 4.3."""

    kl_steps: tuple[float, ...]
    """The abscissae of `kl_curves`, in millions of environment steps."""

    kl_curves: dict[float, tuple[float, ...]]
    """By α: the mean KL divergence between successive policies in Figure 4.4."""

    def get_rates(self, start: int) -> Grid[float]:
        """Return the rates from the equilibrium `start`, or the poster's if there are none."""
        return self.rates.get(start, self.rates[POSTER_START])


# fmt: off
POSTER = {
    "lorenz": PublishedResults(
        rates={
            1: ((2.9, 2.7, 2.7, 2.7, 2.8),
                (20.1, 19.8, 19.1, 18.8, 18.1),
                (39.9, 40.1, 38.9, 38.6, 36.1)),
            2: ((3.0, 2.9, 3.0, 2.9, 2.9),
                (20.1, 19.8, 19.2, 18.9, 18.0),
                (39.5, 39.5, 38.3, 37.9, 35.4)),
        },
        spectral_products=(40, 40, 40, 39, 37),
        products=(690, 40, 285, 250),
        product_quartiles=(
            ((645, 720), (627, 784), (661, 717), (608, 748), (597, 637)),
            ((39.0, 41.8), (37.7, 41.1), (39.0, 41.6), (37.8, 39.9), (35.7, 38.3)),
            ((268, 308), (265, 293), (273, 290), (269, 280), (255, 270)),
            ((236, 267), (226, 265), (225, 264), (219, 248), (211, 244)),
        ),
        fisher_range=(800, 2000),
        kl_steps=(0, 0.5, 0.6, 0.65, 0.7, 0.725, 0.74, 0.775, 0.79, 0.825, 0.9, 0.95, 1),
        kl_curves={
            0.0: (0, 0.0001, 0.0005, 0.0015, 0.0033, 0.0085, 0.0105,
                  0.0053, 0.004, 0.0049, 0.006, 0.0077, 0.0089),
            0.02: (0, 0.0001, 0.0003, 0.0011, 0.0026, 0.0042, 0.0065,
                   0.0084, 0.006, 0.0043, 0.0055, 0.0062, 0.0082),
        },
    ),
    "ks": PublishedResults(
        rates={
            1: ((0.28, 0.20, 0.11, 0.16, 0.26),
                (0.73, 0.56, 0.40, 0.51, 0.68),
                (1.44, 1.27, 1.09, 1.21, 1.33)),
            2: ((0.22, 0.16, 0.09, 0.13, 0.21),
                (0.60, 0.47, 0.34, 0.43, 0.56),
                (1.18, 1.04, 0.93, 1.01, 1.09)),
            3: ((0.12, 0.09, 0.05, 0.07, 0.12),
                (0.33, 0.25, 0.16, 0.20, 0.30),
                (0.68, 0.58, 0.45, 0.47, 0.59)),
        },
        spectral_products=(140, 120, 92, 94, 115),
        products=(5100, 140, 1290, 760),
        product_quartiles=(
            ((4350, 5520), (4740, 5540), (4010, 4830), (3920, 4850), (4240, 5290)),
            ((109, 163), (95, 133), (84, 101), (88, 96), (90, 149)),
            ((1170, 1360), (1040, 1250), (1030, 1150), (990, 1120), (1130, 1480)),
            ((630, 845), (530, 663), (485, 580), (545, 578), (605, 812)),
        ),
        fisher_range=(7000, 30_000),
        kl_steps=(0, 0.8, 1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7, 1.8, 1.9, 2),
        kl_curves={
            0.0: (0.006, 0.007, 0.024, 0.05, 0.15, 0.23, 0.29, 0.38, 0.33, 0.36, 0.57, 0.52, 0.51),
            0.01: (0.006, 0.007, 0.01, 0.015, 0.04, 0.08, 0.19, 0.15, 0.13, 0.21, 0.25, 0.21, 0.22),
            0.02: (0.006, 0.006, 0.007, 0.017, 0.03, 0.05, 0.1, 0.2, 0.33, 0.42, 0.37, 0.46, 0.53),
        },
    ),
}
# fmt: on
