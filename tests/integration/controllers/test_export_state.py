"""The exported C and ONNX over whole episodes, against `Policy.compute_action`."""

import sys
from dataclasses import replace

import maxent_robustness as mr
import numpy as np
import onnx
import pytest
from maxent_robustness.controllers.interface import Interface

from support.errors import assert_error
from support.helpers import ROOT, create_random_policy, run_process
from support.memory import CART, create_memory_policy

C_FLAGS = "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror", "-O2"
DRIVER = """
#include <stdio.h>
#include <string.h>
#include "policy.h"

int main(void)
{
    float observation[POLICY_SENSOR_COUNT], action[POLICY_ACTUATOR_COUNT];
    FILE *in = fopen("observations", "rb"), *out = fopen("actions", "wb");
    policy_state state;
    memset(&state, 0xff, sizeof state);
    for (int step = 0; fread(observation, sizeof observation, 1, in); step++) {
        if (step % 100 == 0) policy_reset(&state);
        policy_step(&state, observation, action);
        fwrite(action, sizeof action, 1, out);
    }
    return fclose(out);
}
"""
ONNX_DRIVER = """
import sys, numpy as np
if sys.argv[1] == "onnxruntime":
    from onnxruntime import InferenceSession as Session
else:
    from onnx.reference import ReferenceEvaluator as Session
session, observations, size = Session("policy.onnx"), np.load("observations.npy"), int(sys.argv[2])
state, actions = [np.zeros((len(observations), size), "f4")][: size], []
for rows in observations.swapaxes(0, 1):
    action, *state = session.run(None, dict(zip(["observation", "state"], [rows, *state])))
    actions.append(action)
np.save("actions", np.swapaxes(actions, 0, 1))
"""


def run_c(policy, observations, directory, flags=("-std=c99",)):
    policy.export(directory / "policy.c")
    (directory / "main.c").write_text(DRIVER)
    observations.tofile(directory / "observations")
    run_process(directory, "cc", *flags, *C_FLAGS, "main.c", "policy.c", "-o", "main", "-lm")
    run_process(directory, directory / "main")
    return np.fromfile(directory / "actions", "f4").reshape(*observations.shape[:2], -1)


def run_fast_c(policy, observations, directory):
    return run_c(policy, observations, directory, ("-std=c99", "-ffast-math"))


def run_onnx(policy, observations, directory, python=sys.executable, runtime="reference"):
    policy.export(directory / "policy.onnx")
    onnx.checker.check_model(directory / "policy.onnx", full_check=True)
    np.save(directory / "observations", observations)
    size = policy.memory.window_size if policy.memory else 0
    run_process(directory, python, "-c", ONNX_DRIVER, runtime, size)
    return np.load(directory / "actions.npy")


def run_onnxruntime(policy, observations, directory):
    python = ROOT / ".venv-onnxruntime" / "bin" / "python"
    return run_onnx(policy, observations, directory, python, "onnxruntime")


def run_python(policy, observations):
    state, actions = policy.create_state(len(observations)), []
    for rows in observations.swapaxes(0, 1):
        action, state = policy.compute_action(rows, state)
        actions.append(action)
    return np.swapaxes(actions, 0, 1)


@pytest.mark.parametrize(
    "run_export",
    [run_c, run_fast_c, run_onnx, pytest.param(run_onnxruntime, marks=pytest.mark.onnxruntime)],
)
@pytest.mark.parametrize("length", [1, 2, 11])
def test_export_matches_python_and_skips_readings_that_are_not_finite(run_export, length, tmp_path):
    policy = create_memory_policy(3, 2, length) if length > 1 else create_random_policy([3, 9, 2])
    policy = replace(policy, interface=Interface(nominal_action=(0.25, -0.5)))
    observations = np.random.default_rng(0).normal(size=(3, 100, 3)).astype("f4")
    bad_steps = [0, 40, 41]
    observations[1, bad_steps, [0, 1, 2]] = np.nan, np.inf, -np.inf
    actual = run_export(policy, observations, tmp_path)
    np.testing.assert_allclose(actual, run_python(policy, observations), rtol=0, atol=1e-5)
    assert (actual[1, bad_steps] == (0.25, -0.5)).all()
    expected = run_python(policy, np.delete(observations[1:2], bad_steps, axis=1))
    np.testing.assert_allclose(np.delete(actual[1:2], bad_steps, axis=1), expected, atol=1e-5)


def test_small_changes_of_a_large_reading_keep_their_precision(tmp_path):
    policy = create_memory_policy(1, 1, 8)
    memory, std = policy.memory, np.ones(policy.sizes[0])
    std[: len(memory.observation_filters)] = np.where(
        abs(memory.observation_filters.sum(axis=1)) > 1e-9, 1e3, 0.01
    )
    policy = replace(policy, scaling=replace(policy.scaling, observation_std=std))
    observations = np.random.default_rng(0).normal(300, 0.01, (1, 100, 1)).astype("f4")
    np.testing.assert_allclose(
        run_c(policy, observations, tmp_path), run_python(policy, observations), atol=1e-5
    )


def test_header_names_the_signals_the_sample_time_and_the_source(tmp_path):
    system = {"env": CART, "evaluation": {"nominal_action": [0.5]}}
    mr.train(system, history=3, steps=2048, hidden=[4], seed=7).save(tmp_path / "policy.nc")
    (policy := mr.load_policy(tmp_path / "policy.nc")).export(tmp_path / "policy.c")
    header = (tmp_path / "policy.h").read_text()
    for text in (
        "[0]  position",
        "[0]  force",
        "nominal 0.5",
        "POLICY_SAMPLE_TIME 0.1",
        policy.fingerprint,
        "seed 7",
    ):
        assert text in header


def test_names_cannot_end_the_comment(tmp_path):
    names = "*/ #error a", "b *\\\n/ #error", "c *??/\n/ #error /*"
    policy = replace(create_random_policy([3, 2]), interface=Interface(names, ("θ", "m/s")))
    assert np.isfinite(run_c(policy, np.zeros((1, 1, 3), "f4"), tmp_path)).all()


def test_only_a_generated_header_is_overwritten(tmp_path):
    policy = create_random_policy([3, 2])
    for _ in range(2):
        policy.export(tmp_path / "policy.c")
    (tmp_path / "main.h").write_text("int main(void);")
    with assert_error("file-exists", "main.h"):
        policy.export(tmp_path / "main.c")
    assert (tmp_path / "main.h").read_text() == "int main(void);" and not (
        tmp_path / "main.c"
    ).exists()
