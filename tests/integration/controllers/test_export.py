"""Compile or load the exported C and ONNX, and compare their actions with `Policy.predict`."""

import ctypes
import sys
from dataclasses import replace

import maxent_robustness as mr
import numpy as np
import onnx
import pytest
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.numerics.activations import ACTIVATIONS
from onnx.reference import ReferenceEvaluator
from stable_baselines3 import SAC

from support.helpers import ROOT, create_random_policy, run_command, run_process

STRICT_C_FLAGS = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror", "-O2"


def run_c(path, observations, action_shape):
    run_process(
        path.parent, "cc", *STRICT_C_FLAGS, "-shared", "-fPIC", path, "-o", "policy.so", "-lm"
    )
    function = ctypes.CDLL(path.parent / "policy.so").policy
    result = np.zeros((len(observations), *action_shape), "f4")
    for observation, action in zip(observations, result, strict=True):
        function(*(ctypes.c_void_p(array.ctypes.data) for array in (observation, action)))
    return result


def run_onnx_reference(path, observations, action_shape):
    onnx.checker.check_model(path, full_check=True)
    return ReferenceEvaluator(str(path)).run(["action"], {"observation": observations})[0]


def run_onnxruntime(path, observations, action_shape):
    np.save(path.parent / "observations.npy", observations)
    script = (
        "import sys, numpy, onnxruntime; inputs = {'observation': numpy.load('observations.npy')}; "
        "session = onnxruntime.InferenceSession(sys.argv[1]); "
        "numpy.save('actions', session.run(['action'], inputs)[0])"
    )
    run_process(path.parent, ROOT / ".venv-onnxruntime" / "bin" / "python", "-c", script, path)
    return np.load(path.parent / "actions.npy")


@pytest.fixture(
    params=[
        pytest.param(("policy.c", run_c), id="c"),
        pytest.param(("policy.onnx", run_onnx_reference), id="onnx.reference"),
        pytest.param(
            ("policy.onnx", run_onnxruntime), id="onnxruntime", marks=pytest.mark.onnxruntime
        ),
    ]
)
def runtime(request):
    """The exported file's name, and the function that runs it."""
    return request.param


def assert_export_matches_predict(policy, runtime, directory):
    scaling = policy.scaling
    samples = np.random.default_rng(0).normal(0, 3, (200, *scaling.observation_mean.shape))
    observations = (scaling.observation_mean + scaling.observation_std * samples).astype("f4")
    name, run_model = runtime
    policy.export(directory / name)
    actual = run_model(directory / name, observations, scaling.action_low.shape)
    np.testing.assert_allclose(actual, policy.predict(observations), rtol=0, atol=1e-5)
    assert len(np.unique(actual)) > 20


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_is_exported(activation, runtime, tmp_path):
    assert_export_matches_predict(
        create_random_policy([5, 17, 9, 3], activation), runtime, tmp_path
    )


LARGE_OFFSET_SCALING = Scaling(
    [[101325.123, 0], [-3, 1e-4]],
    [[0.5, 1], [2, 1e-5]],
    2.0,
    [1, 0],
    [0.5, 2],
    [0.7, -np.inf],
    [1.2, 1e300],
)


@pytest.mark.parametrize(
    "changes",
    [
        {"scaling": LARGE_OFFSET_SCALING},
        {"squashed": True, "output_limit": 0.8, "log_std": None},
        {"activation": "relu,tanh", "has_clock": True},
    ],
)
def test_scaling_and_output_stage_are_exported(changes, runtime, tmp_path):
    assert_export_matches_predict(
        replace(create_random_policy([4, 8, 8, 2]), **changes), runtime, tmp_path
    )


def test_regulator_is_exported(runtime, tmp_path):
    assert_export_matches_predict(mr.regulator("ks"), runtime, tmp_path)


def test_export_command_accepts_sb3_zip(tmp_path):
    model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=1, seed=0)
    model.save(tmp_path / "sac.zip")
    run_command(tmp_path, "export", "sac.zip", "sac.c")
    observations = np.random.default_rng(0).normal(0, 3, (50, 3)).astype("f4")
    expected = model.predict(observations, deterministic=True)[0]
    np.testing.assert_allclose(run_c(tmp_path / "sac.c", observations, (1,)), expected, atol=1e-5)
    assert ".c or .onnx" in run_command(tmp_path, "export", "sac.zip", "sac.zip", check=False)


def test_only_onnx_export_needs_onnx_package(tmp_path):
    create_random_policy([3, 4, 2]).save(tmp_path / "policy.nc")
    script = (
        "import sys; sys.modules['onnx'] = None; import maxent_robustness as mr\n"
        "policy = mr.load_policy('policy.nc'); policy.export('policy.c')\n"
        "try: policy.export('policy.onnx')\n"
        "except mr.UserError as error: print(error.code)"
    )
    assert "missing-dependency" in run_process(tmp_path, sys.executable, "-c", script)
    assert (tmp_path / "policy.c").exists()
