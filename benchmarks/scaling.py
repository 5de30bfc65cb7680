"""Measure time and peak memory at the base size and at ten times that, in separate processes."""

import json
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

from timing import BIN, Timing, pin_to_one_core, print_table, time_process

# These are lazy so that NumPy loads after `pin_to_one_core`.
lazy import maxent_robustness as mr
lazy from maxent_robustness.config.resolver import resolve_study
lazy from maxent_robustness.study.planning.plan import create_plan
lazy from maxent_robustness.study.planning.start import write_specifications

WIDER = {"training": {"hidden": [212, 212]}}  # ten times the weights
LONGER, FINER = {"options": {"max_episode_steps": 2000}}, {"options": {"points": 640}}
CALLS = {
    "train": {
        "steps": {"training": {"steps": 2_000_000}},
        "episode length": LONGER,
        "grid points": FINER,
        "weights": WIDER,
    },
    "evaluate": {
        "episodes": {"evaluation": {"episodes": 2000}},
        "episode length": LONGER,
        "grid points": FINER,
        "weights": WIDER,
    },
    "measure": {
        "episodes": {"measures": {"episodes": 320, "rollout_episodes": 80}},
        "episode length": LONGER,
        "grid points": FINER,
        "weights": WIDER,
    },
}


def time_call(name: str, changes: dict[str, Any]) -> None:
    """Print the seconds of the function `name` of `mr` on KS, after a warm-up call."""
    system = {"env": "ks", **changes, "training": {"steps": 200_000, **changes.get("training", {})}}
    policy = mr.train(system, **({"steps": 1} if name == "train" else {"steps": 50_000}))
    arguments = (system,) if name == "train" else (policy, system)
    if name != "train":
        getattr(mr, name)(policy, {"env": "ks", "options": {"max_episode_steps": 2}})
    start_time = time.perf_counter()
    getattr(mr, name)(*arguments)
    print(time.perf_counter() - start_time)


def benchmark_calls() -> list[list[Any]]:
    """Return a table row for each function and dimension in `CALLS`."""

    def time_in_subprocess(name: str, changes: dict[str, Any]) -> Timing:
        timing = time_process([sys.executable, __file__, name, json.dumps(changes)])
        return timing._replace(seconds=float(timing.output.split()[-1]))

    rows = []
    for name, cases in CALLS.items():
        base = time_in_subprocess(name, {})
        for dimension, changes in cases.items():
            rows.append(
                create_row(f"mr.{name}", dimension, base, time_in_subprocess(name, changes))
            )
    return rows


def benchmark_summaries() -> list[list[Any]]:
    """Return a table row for each summary command, on the default sweep at 10 and 100 seeds.

    Only two seeds are trained. The other seeds' results are copies of them.
    """
    training = {"steps": 200_000, "normalise_rewards": True, "validation_interval": 4096}
    time_process([BIN / "maxent-robustness", "init"], Path())
    Path("config.yaml").write_text(json.dumps({"seeds": 2, "training": training}))
    time_process([BIN / "snakemake", "-c1"], Path())
    timings: dict[str, list[Timing]] = {}
    for seeds in (10, 100):
        plan = create_plan(resolve_study({"seeds": seeds, "training": training}))
        write_specifications(plan)
        for run in (cell.run for aggregation in plan.gathers for cell in aggregation.cells):
            if not Path(run.directory).exists():
                shutil.copytree(replace(run, seed=str(int(run.seed) % 2)).directory, run.directory)
        for job in plan.summaries:
            if job.rule != "partial":
                timing = time_process([BIN / "maxent-robustness", job.rule, job.outputs[0]], Path())
                if job not in (plan.gathers[0], plan.recommendations[0]):
                    timings.setdefault(job.rule, []).append(timing)
    return [create_row(rule, "seeds", base, large) for rule, (base, large) in timings.items()]


def create_row(name: str, dimension: str, base: Timing, large: Timing) -> list[Any]:
    ratio = large.seconds / base.seconds
    return [name, dimension, base.seconds, large.seconds, ratio, base.megabytes, large.megabytes]


if __name__ == "__main__":
    pin_to_one_core()
    if len(sys.argv) > 1:
        time_call(sys.argv[1], json.loads(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
            header = ["Call", "Ten times the", "Seconds", "at 10x", "Ratio", "MB", "at 10x"]
            print_table(header, benchmark_calls() + benchmark_summaries())
