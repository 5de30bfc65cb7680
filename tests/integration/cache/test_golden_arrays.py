"""Each stage computes the arrays in tests/data/golden/."""

import re
from itertools import combinations

import numpy as np
import pytest
from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.config.references import list_disturbance_kinds
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.config.schema import REMEDIES
from maxent_robustness.study.cache import code

from support import golden


@pytest.fixture(scope="module")
def computed_arrays():
    return golden.compute_stages()


def test_simulation_stages_compute_the_golden_arrays_of_their_versions(computed_arrays):
    covered = {name for stage in golden.UPSTREAM_STAGES for name in golden.get_versions(stage)}
    assert covered == set(code.read_record()["versions"])
    for stage in golden.UPSTREAM_STAGES:
        versions, expected = golden.load_stage(stage)
        assert versions == golden.get_versions(stage), "Run `make stages`."
        changed = golden.find_changed_arrays(stage, expected, computed_arrays[stage])
        assert not changed, f"Raise the version of {stage}."


def test_summary_stages_compute_their_golden_arrays(computed_arrays):
    for stage in golden.SUMMARY_STAGES:
        expected = golden.load_stage(stage)[1]
        changed = golden.find_changed_arrays(stage, expected, computed_arrays[stage])
        assert not changed, f"If the change of {stage} is intended, run `make golden-summaries`."


def test_golden_arrays_cover_every_algorithm_learner_and_remedy():
    trainings = resolve_study(golden.TRAINING_STUDY).systems[0].trainings.values()
    for name, algorithm in ALGORITHMS.items():
        covered = [training for training in trainings if training.algorithm == name]
        assert {training.learner for training in covered} == set(algorithm.learners)
        assert all(any(getattr(training, key) for training in covered) for key in REMEDIES)


def test_golden_arrays_cover_every_disturbance_kind():
    entries = golden.DISTURBED_STUDY["evaluation"]["disturbances"]
    assert {entry["kind"] for entry in entries} == set(list_disturbance_kinds())


def test_each_golden_training_variant_has_distinct_weights():
    arrays = golden.load_stage("train")[1]
    weights = [
        array for name, array in arrays.items() if re.fullmatch(r".*treatment.*1:weight_0", name)
    ]
    assert len(weights) == 2 * len(golden.TRAINING_STUDY["treatments"])
    for first, second in combinations(weights, 2):
        assert golden.find_changed_arrays("train", {"weights": first}, {"weights": second})


@pytest.mark.parametrize("change", [np.negative, np.flip, np.transpose])
def test_golden_comparison_detects_changes_that_keep_the_magnitudes(change):
    weights = np.arange(1.0, 5.0).reshape(2, 2)
    assert golden.find_changed_arrays("train", {"w": weights}, {"w": change(weights)}) == ["w"]
    assert not golden.find_changed_arrays("train", {"w": weights}, {"w": weights * (1 + 1e-6)})
