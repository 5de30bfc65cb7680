"""The perturbation of the observation, of 2-norm `level`, that changes the action most per step.

It is found by a search, so the true worst case may be worse. The candidates are a perturbation of
each sensor alone, the leading singular vector of those responses, and steps of gradient ascent
from the best so far. Sensors are measured in their `scale`, and actions in halves of their range.
"""

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.disturbances.base import Disturbance

_SQUARING_COUNT, _ASCENT_STEP_COUNT = 5, 2
_FINITE_DIFFERENCE_STEP = 0.02
_TIE_BREAK = 1e-3
"""A linear controller responds equally to both signs. The one that weakens its action wins."""


class WorstCase(Disturbance):
    """A perturbation is a unit vector whose components are the coefficients of `axes`."""

    needs_response, typical = True, 0.2

    def start(self) -> None:
        self.axes = (self.level * np.diag(self.scale))[self.scale > 0]

    def sense(self, observations: Float64Array) -> Float64Array:
        self.observations, self.nominal_actions = observations, self.respond(observations)
        self.best_perturbation = np.zeros((len(observations), len(self.axes)))
        self.best_change = np.zeros_like(self.nominal_actions)
        self.best_score = np.zeros(len(observations))
        basis = np.eye(len(self.axes))
        changes = self._try_candidates(np.concatenate([basis, -basis])[None])
        positive_changes, negative_changes = np.split(changes, 2, axis=1)
        leading = _compute_leading_singular_vectors(positive_changes - negative_changes)[:, None]
        self._try_candidates(np.concatenate([leading, -leading], axis=1))
        for _ in range(_ASCENT_STEP_COUNT):
            neighbours = self.best_perturbation[:, None] + _FINITE_DIFFERENCE_STEP * basis
            slopes = self._compute_action_changes(neighbours) - self.best_change[:, None]
            self._try_candidates(_normalise(slopes @ self.best_change[..., None]).swapaxes(1, 2))
        return observations + self.best_perturbation @ self.axes

    def _compute_action_changes(self, perturbations: Float64Array) -> Float64Array:
        """Map (episodes, candidates, sensors) to (episodes, candidates, actions)."""
        actions = self.respond(self.observations[:, None] + perturbations @ self.axes)
        return (actions - self.nominal_actions[:, None]) / self.half_range

    def _try_candidates(self, perturbations: Float64Array) -> Float64Array:
        """Update each episode's best perturbation, and return all candidates' action changes."""
        changes = self._compute_action_changes(perturbations)
        weakens = np.einsum("eca,ea->ec", changes, self.nominal_actions / self.half_range) < 0
        scores = np.einsum("eca,eca->ec", changes, changes) * (1 + _TIE_BREAK * weakens)
        best_index = np.arange(len(scores)), scores.argmax(axis=1)
        is_better = scores[best_index] > self.best_score
        perturbations = np.broadcast_to(perturbations, (*scores.shape, len(self.axes)))
        self.best_perturbation[is_better] = perturbations[best_index][is_better]
        self.best_change[is_better] = changes[best_index][is_better]
        self.best_score[is_better] = scores[best_index][is_better]
        return changes


def _compute_leading_singular_vectors(slopes: Float64Array) -> Float64Array:
    """Return the leading left singular vector of each (sensors, actions) matrix."""
    gram = slopes.swapaxes(1, 2) @ slopes
    for _ in range(_SQUARING_COUNT):  # at these sizes, several times as fast as LAPACK
        gram = _normalise(gram)
        gram = gram @ gram
    column = gram[np.arange(len(gram)), np.einsum("eaa->ea", gram).argmax(axis=1)]
    return _normalise(slopes @ column[..., None])[..., 0]


def _normalise(matrices: Float64Array) -> Float64Array:
    """Divide each nonzero matrix by its Frobenius norm."""
    norms = np.sqrt(np.einsum("eij,eij->e", matrices, matrices))
    return matrices / np.where(norms > 0, norms, 1)[:, None, None]
