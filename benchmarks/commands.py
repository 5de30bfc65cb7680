"""Time the workflow and the command line on a user-defined system: single runs on one core."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from timing import BIN, ROOT, pin_to_one_core, print_table, time_process

pin_to_one_core()

SYSTEM = f"{ROOT / 'benchmarks' / 'user_lorenz.py'}:system"
SNAKEMAKE = [BIN / "snakemake", "-c1"]
RUNNER = [BIN / "maxent-robustness", "run", "config.yaml", "-c1"]
REMEDIES = {"observation_noise": 0.1, "weight_decay": 0.05, "max_norm_product": 4}
DISTURBANCES = [{"kind": "delay", "levels": 1}, {"kind": "bias", "levels": 0.1}]


def time_workflow(
    directory: Path,
    scale: int,
    treatment: dict[str, Any],
    command: Sequence[Any] = SNAKEMAKE,
    **evaluation: Any,
) -> float:
    """Return the seconds of a one-seed study, with its steps and episodes multiplied by `scale`."""
    config = {
        "systems": [{"name": "user", "env": SYSTEM}],
        "treatments": [{"name": "timed", **treatment, "steps": treatment["steps"] * scale}],
        "seeds": 1,
        "evaluation": {"episodes": 100 * scale, "noise": 0.1, **evaluation},
    }
    project = Path(tempfile.mkdtemp(dir=directory))
    time_process([BIN / "maxent-robustness", "init"], project)
    (project / "config.yaml").write_text(json.dumps(config))
    return time_process(list(command), project).seconds


def time_command(directory: Path, subcommand: str, *arguments: Any) -> float:
    """Return the seconds of `subcommand` on a policy that `time_workflow` trained."""
    policy = next(directory.glob("*/results/runs/*/*/*/policy.nc"))
    return time_process(
        [BIN / "maxent-robustness", subcommand, policy, *arguments], directory
    ).seconds


def main(directory: Path) -> None:
    ppo, sac = {"steps": 100_000}, {"algorithm": "sac", "steps": 4000}
    for treatment in (ppo, sac):  # fill the compilation caches
        time_workflow(directory, 1, treatment)
    calls = {
        "snakemake, PPO": lambda scale: time_workflow(directory, scale, ppo),
        "with three remedies": lambda scale: time_workflow(directory, scale, ppo | REMEDIES),
        "with two disturbances": lambda scale: time_workflow(
            directory, scale, ppo, disturbances=DISTURBANCES
        ),
        "snakemake, SAC": lambda scale: time_workflow(directory, scale, sac),
        "run, PPO": lambda scale: time_workflow(directory, scale, ppo, RUNNER),
        "audit": lambda scale: time_command(
            directory, "audit", "--env", SYSTEM, "--episodes", 100 * scale
        ),
    }
    rows = [[name, call(1), call(10)] for name, call in calls.items()]
    rows.append(["export to C", time_command(directory, "export", "policy.c"), ""])
    print_table(["Command", "Seconds", "At ten times the steps and episodes"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
