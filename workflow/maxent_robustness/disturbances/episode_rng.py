"""Random numbers with one row per episode. Each row depends on its episode's seed alone."""

from collections.abc import Sequence

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.numerics.random_streams import Stream, create_rng

# Samples are prefetched, since one generator call per episode and step would dominate the step.
_PREFETCHED_CALLS, _MAX_PREFETCHED_SAMPLES = 100, 2**14


class EpisodeRng:
    """One generator per episode and stream.

    `index` separates the disturbances of one list. If `is_antithetic` is true, the samples are
    mirrored about their mean, so that the average of both runs has no first-order sampling error.
    """

    def __init__(
        self, seeds: Sequence[int], index: int = 0, *, is_antithetic: bool = False
    ) -> None:
        self._seeds, self._index, self._is_antithetic = seeds, index, is_antithetic
        self._generators: dict[Stream, list[np.random.Generator]] = {}
        self._prefetched: dict[Stream, Float64Array] = {}

    def normal(self, size: int = 1, stream: Stream = Stream.NORMAL_DISTURBANCES) -> Float64Array:
        """Return standard normal samples of shape (episodes, `size`)."""
        samples = self._take_samples(stream, "standard_normal", size)
        return -samples if self._is_antithetic else samples

    def uniform(self, size: int = 1) -> Float64Array:
        """Return samples between 0 and 1 of shape (episodes, `size`)."""
        samples = self._take_samples(Stream.UNIFORM_DISTURBANCES, "random", size)
        return 1 - samples if self._is_antithetic else samples

    def sample_normal_block(self, step_count: int, size: int, stream: Stream) -> Float64Array:
        """Return what `step_count` calls of `normal` would, with shape (steps, episodes, `size`).

        It bypasses the prefetched samples, so use either this method or `normal` on one stream.
        """
        samples = np.empty((len(self._seeds), step_count, size))
        for rng, episode_samples in zip(self._get_generators(stream), samples, strict=True):
            rng.standard_normal(out=episode_samples)
        return (-samples if self._is_antithetic else samples).swapaxes(0, 1)

    def _get_generators(self, stream: Stream) -> list[np.random.Generator]:
        if stream not in self._generators:
            self._generators[stream] = [
                create_rng(stream, seed, self._index) for seed in self._seeds
            ]
            self._prefetched[stream] = np.empty((len(self._seeds), 0))
        return self._generators[stream]

    def _take_samples(self, stream: Stream, method: str, size: int) -> Float64Array:
        if not isinstance(size, int | np.integer):
            raise TypeError(f"`size` must be the number of samples per episode (got {size!r})")
        generators = self._get_generators(stream)
        if (samples := self._prefetched[stream]).shape[1] < size:
            count = max(size, min(_PREFETCHED_CALLS * size, _MAX_PREFETCHED_SAMPLES))
            new_samples = [getattr(rng, method)(count) for rng in generators]
            samples = np.concatenate([samples, new_samples], axis=1)
        self._prefetched[stream] = samples[:, size:]
        return samples[:, :size].copy()
