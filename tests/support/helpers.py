"""Small configs and policies, and functions that plan and run studies."""

import os
import re
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import yaml
from maxent_robustness.config.resolver import resolve_study, resolve_system
from maxent_robustness.controllers.linear import create_linear_policy
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.study.jobs.execute import run_job
from maxent_robustness.study.planning.freshness import Freshness
from maxent_robustness.study.planning.notices import list_notices
from maxent_robustness.study.planning.plan import create_plan
from maxent_robustness.study.planning.start import write_specifications

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent

TINY = {
    "name": "tiny",
    "systems": ["lorenz"],
    "alphas": [0, 0.01],
    "seeds": 1,
    "training": {"steps": 4096, "hidden": [8], "validation_episodes": 2},
    "evaluation": {"noise": [0.1], "episodes": 4},
    "measures": {"episodes": 2, "rollout_episodes": 2, "perturbations": 2},
}


def create_env_entry(name, **options):
    return {"env": f"{ROOT / 'tests/support/environments.py'}:{name}", "options": options}


def resolve_test_system(entry, **sections):
    return resolve_system({**({"env": entry} if isinstance(entry, str) else entry), **sections}, {})


def create_random_policy(sizes, activation="tanh", seed=0, bound=1.0):
    rng = np.random.default_rng(seed)
    layers = [
        (
            rng.normal(0, inputs**-0.5, (outputs, inputs)).astype(np.float32),
            rng.normal(0, 0.3, outputs).astype(np.float32),
        )
        for inputs, outputs in pairwise(sizes)
    ]
    log_std = rng.normal(-1, 0.3, sizes[-1]).astype(np.float32)
    bounds = np.full(sizes[-1], bound)
    return Policy(
        layers, activation, log_std, Scaling.create_identity((sizes[0],), -bounds, bounds)
    )


def create_proportional_policy(gains, bound=np.inf):
    """Return the policy whose action is gains @ observation, clipped to ±bound."""
    gains = np.atleast_2d(gains)
    return create_linear_policy(
        gains, np.zeros(1), Scaling.create_identity(gains.shape[1:], [-bound], [bound])
    )


def merge_config(base, **changes):
    return {
        **base,
        **{k: {**base.get(k, {}), **v} if isinstance(v, dict) else v for k, v in changes.items()},
    }


def plan_study(config):
    return create_plan(resolve_study(config))


def count_pending_jobs(plan):
    """Count the jobs that a run would start, by rule. A dry run would take seconds longer."""
    return Counter(job.rule for job in Freshness(plan).list_pending_jobs())


def format_notices(plan):
    return "\n".join(list_notices(Freshness(plan)))


def run_jobs(plan, until):
    """Run the pending jobs, up to the summary rule `until`, in this process.

    Unlike `mr.run_study`, it can stop early, and it sees a test's monkeypatches.
    """
    write_specifications(plan)
    rules = [job.rule for job in plan.summaries]
    for job in Freshness(plan).list_pending_jobs():
        if job.rule in rules[len(rules) - rules[::-1].index(until) :]:
            break
        run_in_process(job)
    return plan


def run_in_process(job):
    with mock.patch.dict(os.environ), mock.patch("sys.dont_write_bytecode"):
        run_job(job.rule, Path(job.outputs[0]), 1)


def run_process(directory, *command, check=True, **options):
    process = subprocess.run(
        list(map(str, command)),
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        **options,
    )
    assert (process.returncode == 0) == check, process.stdout[-6000:]
    return process.stdout


def run_command(directory, *arguments, **options):
    return run_process(directory, BIN / "maxent-robustness", *arguments, **options)


def run_snakemake(directory, config, *arguments, overlays=(), **options):
    """Run the repository's workflow in `directory`, with `config` as an overlay."""
    (directory / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    all_arguments = [
        *arguments,
        "-c2",
        "-s",
        ROOT / "Snakefile",
        "--configfile",
        "study.yaml",
        *overlays,
    ]
    return run_process(directory, BIN / "snakemake", *all_arguments, **options)


def parse_job_counts(output):
    """Return Snakemake's table of jobs, without the rule `all`."""
    table = output.partition("Job stats:")[2].partition("total")[0]
    counts = {name: int(count) for name, count in re.findall(r"^(\w+) +(\d+)$", table, re.M)}
    return {name: count for name, count in counts.items() if name != "all"}


def resolve_training(**changes):
    """Return Lorenz's training settings, with every default filled in."""
    return resolve_test_system("lorenz", training=changes).training
