"""A project with a user's simulator in the working directory, for tests of its cache keys."""

import os
import shutil
from pathlib import Path

import xarray as xr
from maxent_robustness.study import layout, records
from maxent_robustness.study.archive.verify import extract_members, read_verified_manifest
from maxent_robustness.study.planning.start import write_specifications

from support.helpers import TINY, merge_config, plan_study, run_command

PLANT = """
import gymnasium, numpy as np
{imports}

class Plant(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return np.zeros(1), {{}}

    def step(self, action):
        return np.zeros(1), -float({cost}), True, False, {{}}
"""
CONFIG = merge_config(TINY, alphas=0, training={"steps": 8, "rollout_steps": 1, "epochs": 1})


def write_file(path, text, mode=0o644):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(mode)


def plan_plant_study(**entry):
    """Plan a study of plant.py, with `entry` as additional keys of its system."""
    return plan_study(
        merge_config(CONFIG, systems=[{"name": "plant", "env": "plant.py:Plant", **entry}])
    )


def train_policy(plan):
    """Run the first training job in a subprocess, and return its policy's dataset."""
    write_specifications(plan)
    run_command(".", "train", path := plan.gathers[0].cells[0].run.get_policy_path())
    return xr.load_dataset(path)


def pack_and_move(plan):
    """Archive the study without its summaries, unpack it, enter it and delete the original."""
    empty = {"files": {}, "results": {}, "policies": {}, "sources": {}, "also_loaded": []}
    records.write_record(
        Path(layout.get_study_directory("tiny")),
        "published",
        digest="",
        name="tiny",
        code_version="",
        **empty,
    )
    write_specifications(plan)
    run_command(".", "archive", archive := layout.get_archive_path("tiny"))
    root = Path.cwd().parent
    extract_members(
        Path(archive), root / "restored", read_verified_manifest(Path(archive))["sha256"]
    )
    os.chdir(root / "restored")
    for path in set(root.iterdir()) - {root / "restored"}:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
