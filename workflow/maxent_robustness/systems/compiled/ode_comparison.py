"""Repeat the steps of trial episodes in Python, and find the first whose result differs.

Each step starts from the trial's state, so that chaos does not amplify rounding errors.
"""

from dataclasses import replace

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.ode_kernels import SUBSTEPS
from maxent_robustness.systems.compiled.ode_python import DIVERGED_MAGNITUDE
from maxent_robustness.systems.compiled.plant import Plant, PlantArrays
from maxent_robustness.systems.compiled.trial_episodes import MAX_STEPS, run_trial, start_trial

_RELATIVE_TOLERANCE, _RELATIVE_PERTURBATION = 1e-6, 1e-12
# The maximum numbers of substeps that the interpreter repeats.
_FIRST_EPISODE_BUDGET, _OTHER_EPISODES_BUDGET = 20_000, 1_000
_OUTPUT_NAMES = "next state", "observation", "cost", "termination"


def find_mismatch(dynamics: Dynamics) -> str | None:
    """Describe the first difference, as in "a different cost at step 3", or return None."""
    reference = Plant(replace(dynamics, get_addresses=None), 1, diverges_on=(Exception,))
    substeps = min(dynamics.max_episode_steps, MAX_STEPS) * int(
        dynamics.create_constants()[SUBSTEPS]
    )
    stride, extra_count = -(-substeps // _FIRST_EPISODE_BUDGET), _OTHER_EPISODES_BUDGET // substeps
    for step, (arrays, _) in enumerate(run_trial(start_trial(dynamics, diverges_on=Exception))):
        if step % stride:
            continue
        running = np.flatnonzero(arrays.elapsed_steps > 0)
        for index in (running[0], *np.roll(running[1:], step)[:extra_count]):
            if name := _find_differing_output(reference, arrays, index):
                return f"a different {name} at step {step + 1}"
    return None


def _find_differing_output(reference: Plant, arrays: PlantArrays, index: int) -> str | None:
    """Repeat the last step of environment `index`, and return the name of a differing output."""
    before, after = arrays.previous_states[index], arrays.states[index]

    def run_reference(offset: Float64Array | float) -> list[Float64Array]:
        reference_arrays = reference.arrays
        reference_arrays.states[0], reference_arrays.elapsed_steps[0] = (
            before + offset,
            arrays.elapsed_steps[index] - 1,
        )
        reference_arrays.noise_keys[0] = arrays.noise_keys[index]
        reference.step(arrays.actions[index])
        change = reference_arrays.states[0] - before
        if np.isfinite(after).all():
            reference_arrays.states[0] = after + offset
            reference.read_observations()
        return [change, *_get_outputs(reference_arrays, 0)]

    with np.errstate(all="ignore"):
        actual = [after - before, *_get_outputs(arrays, index)]
        perturbation = _RELATIVE_PERTURBATION * (abs(before).max() + 1)
        for output, expected in enumerate(run_reference(0.0)):
            if _has_diverged(actual[output]) and _has_diverged(expected):
                return None
            error = (
                abs(actual[output] - expected) - _RELATIVE_TOLERANCE * abs(expected) - perturbation
            )
            if (error <= 0).all():
                continue
            if not np.array_equal(run_reference(0.0)[output], expected, equal_nan=True):
                return _OUTPUT_NAMES[output]  # the Python result is itself not repeatable
            # Rounding may explain it, at a discontinuity or in a step that is itself chaotic.
            offset = perturbation * np.random.default_rng(0).normal(size=len(before))
            shifts = [abs(run_reference(sign * offset)[output] - expected) for sign in (1, -1)]
            if not (error <= 100 * np.fmax(*shifts)).all():
                return _OUTPUT_NAMES[output]
    return None


def _get_outputs(arrays: PlantArrays, index: int) -> list[Float64Array]:
    outputs = arrays.observations, arrays.rewards, arrays.terminated
    return [np.array(output[index], float) for output in outputs]


def _has_diverged(values: Float64Array) -> bool:
    return not (abs(values) < DIVERGED_MAGNITUDE).all()
