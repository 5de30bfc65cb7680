"""The golden arrays of each stage, stored in tests/data/golden/.

`python -m support.golden`, a step of `make stages`, checks the simulation stages. It stores the
arrays of those whose version was raised, and fails if the arrays of any other have changed.

`python -m support.golden --summaries`, which is `make golden-summaries`, stores the arrays of the
summary stages. These have no versions, so their arrays serve only as a regression test.
"""

import argparse
import io
import json
import re
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from maxent_robustness.storage import netcdf
from maxent_robustness.study.cache import code
from maxent_robustness.study.jobs.execute import read_bundles
from maxent_robustness.study.jobs.report import render_summary_files
from maxent_robustness.study.planning.start import write_specifications
from stable_baselines3 import PPO

from support.helpers import (
    TINY,
    create_env_entry,
    merge_config,
    plan_study,
    run_in_process,
    run_jobs,
)
from support.simulated import FAILED_COST, create_synthetic_cubes, sample_policy_values

DIRECTORY = Path(__file__).parents[1] / "data" / "golden"
SYSTEMS = ("lorenz", "ks")
UPSTREAM_STAGES = {
    "train": (*SYSTEMS, "disturbance_kinds"),
    "import": (),
    "baselines": (*SYSTEMS, "user_system"),
    **dict.fromkeys(
        ("evaluate", "measure", "extra", "disturb"), (*SYSTEMS, "user_system", "train", "import")
    ),
}
"""For each simulation stage, the stages whose code or outputs it uses."""

SUMMARY_STAGES = ("gather", "recommend", "judge")
"""The summary stages that compute numbers."""

# Fractions of an array's largest magnitude. The other stages subtract nearly equal costs, which
# amplifies the rounding differences between CPUs.
TRAINING_TOLERANCE, DEFAULT_TOLERANCE = 1e-4, 5e-3
ABSOLUTE_TOLERANCE = 1e-5
# Rounding decides the ties of `worst_case`, which is the fifth disturbance, and it enters the
# second differences of Pendulum's float32 observations.
SENSITIVE_ARRAYS = re.compile(r"ks:disturb(_baselines)? 5:.*|Pendulum-v1:.*:noise_sensitivity")
SENSITIVE_TOLERANCE = 0.2

# Episodes are short, so that chaos cannot amplify rounding differences past the tolerance.
SHORT = {"options": {"max_episode_steps": 10}}
BEAM = {"name": "own", **create_env_entry("Beam", max_episode_steps=10, weight=1, edge=3)}
STUDY = merge_config(
    TINY,
    systems=[
        *({"env": name, **SHORT} for name in SYSTEMS),
        BEAM,
        {"env": "Pendulum-v1", **SHORT, "policies": "given.zip"},
    ],
    alphas=0.01,
    training={
        "steps": 256,
        "rollout_steps": 16,
        "epochs": 2,
        "snapshots": 1,
        "adapt_to_system": False,
    },
    measures={"extra": "hessian_trace_score", "score_episodes": 4, "perturbation_size": 0.1},
)
DISTURBED_STUDY = merge_config(
    STUDY,
    systems=STUDY["systems"][1:2],
    evaluation={
        "disturbances": [
            *(
                {"kind": kind, "levels": 1, "tolerance": False}
                for kind in ("sensor_noise", "bias", "delay", "dropout", "worst_case")
            ),
            {"kind": "parameter", "option": "gain", "levels": -0.5, "tolerance": False},
            {"kind": "actuator_noise", "levels": 0.5},
            *(
                {"kind": kind, "levels": 2, "tolerance": False}
                for kind in ("quantisation", "action_delay", "actuator_lag", "rate_limit")
            ),
        ],
        "scenario": [
            {"kind": "sensor_noise", "level": [0, 0.2]},
            {"kind": "parameter", "option": "gain", "level": [-0.5, 0.5]},
        ],
    },
)

ALGORITHM_SETTINGS = {
    "ppo": {"alpha": 0.01, "epochs": 2, "activation": "relu", "normalise_rewards": True},
    # A large `adam_epsilon` keeps Adam from amplifying the rounding error of a zero gradient.
    "sac": {
        "warm_up_steps": 64,
        "updates_per_step": 0.125,
        "target_smoothing": 0.2,
        "adam_epsilon": 1e-4,
    },
}
VARIANTS = {
    "default": {},
    "observation_noise": {"observation_noise": 0.5},
    "weight_decay": {"weight_decay": 1.0},
    "max_norm_product": {"max_norm_product": 0.005},
    "schedules": {"alpha": 0.5, "alpha_schedule": "linear", "learning_rate_schedule": "linear"},
    "sb3": {"learner": "sb3"},
    "adapted": {"adapt_to_system": True, "runaway_factor": 1.5},
    "action_change_penalty": {"action_change_penalty": 100.0},
    "disturbances": {
        "history": 5,
        "disturbances": [{"kind": "action_delay", "level": [0, 2]}, {"kind": "bias", "level": 0.1}],
    },
}
TRAINING_STUDY = {
    "systems": [{"env": "lorenz", **SHORT}, BEAM],
    "seeds": 1,
    "training": {
        **TINY["training"],
        "steps": 256,
        "rollout_steps": 8,
        "minibatch_size": 32,
        "snapshots": 1,
        "learning_rate": 0.003,
        "adapt_to_system": False,
    },
    "treatments": [
        {"name": f"{algorithm} {variant}", "algorithm": algorithm, **settings, **changes}
        for algorithm, settings in ALGORITHM_SETTINGS.items()
        for variant, changes in VARIANTS.items()
    ],
}


def compute_stages():
    """Return {stage: {name: array}}."""
    stages = {stage: {} for stage in (*UPSTREAM_STAGES, *SUMMARY_STAGES)}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        model = PPO("MlpPolicy", "Pendulum-v1", seed=0, policy_kwargs={"net_arch": [4]})
        for weights in model.policy.parameters():
            weights.data = torch.arange(1.0, weights.numel() + 1).cos().reshape(weights.shape)
        model.save("given.zip")
        plan = run_jobs(plan_study(STUDY), until="recommend")
        for name, text in read_bundles(job.outputs[0] for job in plan.recommendations).items():
            choice = json.loads(text) if name.endswith(".json") else {}
            stages["recommend"] |= {
                f"{name}:{key}": value for key, value in choice.items() if isinstance(value, float)
            }
        disturbed = run_jobs(plan_study(DISTURBED_STUDY), until="gather").simulations
        jobs = [
            *plan.simulations,
            *((job.system, job) for job in plan.gathers),
            *((system, job) for system, job in disturbed if "disturb" in job.code),
        ]
        job_counts = Counter()
        for system, job in jobs:
            job_counts[system.name, job.rule] += 1
            prefix = f"{system.name}:{job.rule} {job_counts[system.name, job.rule]}"
            stages[next(iter(job.code))] |= read_arrays(job, prefix)
        stages["train"] |= compute_training_variants()
    stages["judge"] = compute_table_columns()
    return stages


def compute_training_variants():
    """Return the arrays of a short training with each algorithm, learner and remedy."""
    plan, arrays = plan_study(TRAINING_STUDY), {}
    write_specifications(plan)
    for _, job in plan.simulations:
        if job.rule == "train":
            run_in_process(job)
            arrays |= read_arrays(job, job.name)
    return arrays


def read_arrays(job, prefix):
    """Return the numeric variables of the job's outputs, with `prefix` in their names."""
    return {
        f"{prefix}:{index}:{name}": variable.values
        for index, path in enumerate(job.outputs)
        for name, variable in netcdf.read_table(path).variables.items()
        if variable.values.dtype.kind in "fib"
    }


def compute_table_columns():
    """Return the numeric columns of the CSV tables of a synthetic study."""
    simulated = sample_policy_values(np.random.default_rng(0), 6, (0, 0.01), effect=-1, coupling=2)
    simulated["cost"][1, 0] = FAILED_COST
    files = render_summary_files("golden", [create_synthetic_cubes(simulated, (0, 0.01))], "")
    tables = {name: pd.read_csv(io.BytesIO(files[name])) for name in files if name.endswith(".csv")}
    return {
        f"{name}:{key}": column.values
        for name, table in tables.items()
        for key, column in table.select_dtypes("number").items()
    }


def get_versions(stage):
    """Return the versions of the stage and of those that it uses. A summary has none."""
    if stage in SUMMARY_STAGES:
        return {}
    return {name: code.read_record()["versions"][name] for name in (stage, *UPSTREAM_STAGES[stage])}


def load_stage(stage):
    """Return the stored versions and arrays. Both are empty if nothing is stored."""
    if not (path := DIRECTORY / f"{stage}.npz").exists():
        return {}, {}
    with np.load(path) as file:
        header, values = json.loads(file["header"].item()), file["values"]
    arrays, offset = {}, 0
    for name, shape in header["shapes"].items():
        size = int(np.prod(shape))
        arrays[name], offset = values[offset : offset + size].reshape(shape), offset + size
    return header["versions"], arrays


def save_stage(stage, arrays):
    """Store all arrays in one vector. A zip member per array would triple the file's size."""
    shapes = {name: np.shape(array) for name, array in arrays.items()}
    header = json.dumps({"versions": get_versions(stage), "shapes": shapes}).encode()
    values = np.concatenate([np.ravel(array) for array in arrays.values()], dtype=np.float32)
    DIRECTORY.mkdir(exist_ok=True)
    np.savez_compressed(DIRECTORY / f"{stage}.npz", header=header, values=values)


def find_changed_arrays(stage, expected, actual):
    """Return the names of the arrays that differ by more than rounding can explain."""
    tolerance = TRAINING_TOLERANCE if stage == "train" else DEFAULT_TOLERANCE

    def is_close(name):
        if name not in expected or name not in actual:
            return False
        stored, computed = expected[name], np.asarray(actual[name], float)
        magnitude = abs(stored[np.isfinite(stored)]).max(initial=0)
        fraction = SENSITIVE_TOLERANCE if SENSITIVE_ARRAYS.fullmatch(name) else tolerance
        limit = fraction * magnitude + ABSOLUTE_TOLERANCE
        return stored.shape == computed.shape and np.allclose(
            computed, stored, rtol=0, atol=limit, equal_nan=True
        )

    return sorted(name for name in expected | actual if not is_close(name))


def renew_simulation_stages(stages):
    """Store new arrays, and those of each stage whose version was raised. Exit if others differ."""
    failures = []
    for stage in UPSTREAM_STAGES:
        versions, stored_arrays = load_stage(stage)
        if versions != get_versions(stage):
            save_stage(stage, stages[stage])
            continue
        differing = find_changed_arrays(stage, stored_arrays, stages[stage])
        if changed := [name for name in differing if name in stored_arrays]:
            failures.append(f"{stage}: {len(changed)} arrays have changed, such as {changed[:5]}.")
        elif differing:
            save_stage(stage, stages[stage] | stored_arrays)
    if failures:
        advice = f"Raise the version of each such stage in {code.RECORD_PATH}."
        sys.exit("\n".join([*failures, advice]))


def renew_summary_stages(stages):
    """Store the arrays of each summary stage whose arrays have changed."""
    for stage in SUMMARY_STAGES:
        if changed := find_changed_arrays(stage, load_stage(stage)[1], stages[stage]):
            save_stage(stage, stages[stage])
            print(f"{stage}: {len(changed)} arrays have changed, such as {changed[:5]}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--summaries", action="store_true", help="renew the summary stages")
    renew = renew_summary_stages if parser.parse_args().summaries else renew_simulation_stages
    renew(compute_stages())
