"""Run the full study in a new directory on two cores, and print the time of each kind of job.

    python benchmarks/study_time.py NEW_DIRECTORY [SNAKEMAKE_ARGUMENT ...]

For example, `--config seeds=2` shortens the study.
"""

import sys
from functools import partial
from pathlib import Path

import pandas as pd
from timing import BIN, print_table, time_interleaved, time_process

CORES = 2
JOB_PATTERNS = {
    "train": "runs/*/*/*/train",
    "evaluate": "runs/*/*/*/evaluation-*/*",
    "measure": "runs/*/*/*/measures-*",
    "baselines": "systems/*/*",
    "summaries": "*/logs/*",
}
EMPTY_WORKFLOW = """
rule all:
    input: expand("out/{{job}}", job=range({jobs}))
rule job:
    output: touch("out/{{job}}")
"""


def print_job_times(directory: Path, wall_seconds: float) -> int:
    """Print the time and memory of each kind of job, and return the number of jobs."""
    tables = {
        name: pd.concat(
            pd.read_csv(path, sep="\t")
            for path in directory.glob(f"results/{pattern}.benchmark.tsv")
        )
        for name, pattern in JOB_PATTERNS.items()
    }
    rows = [
        [name, len(table), table["s"].median(), table["s"].sum(), table["max_rss"].max()]
        for name, table in tables.items()
    ]
    print_table(["Rule", "Jobs", "Median seconds", "Core-seconds", "Largest MB"], rows)
    training_seconds = tables["train"]["s"].sum() / CORES
    print(
        f"\nWall time: {wall_seconds:.0f} s, which is {wall_seconds / training_seconds:.2f}x "
        f"the training jobs' {training_seconds:.0f} s."
    )
    return sum(map(len, tables.values()))


def print_up_to_date_times(command: list[Path | str], directory: Path, job_count: int) -> None:
    """Time `command` on the finished study, and on a finished workflow of as many trivial jobs."""
    empty_directory = directory / "empty"
    empty_directory.mkdir()
    (empty_directory / "Snakefile").write_text(EMPTY_WORKFLOW.format(jobs=job_count))
    time_process(command, empty_directory)
    runs = time_interleaved(
        {path.name: partial(time_process, command, path) for path in (directory, empty_directory)}
    )
    for name, run in runs.items():
        if "Nothing to be done" not in run.output:
            sys.exit(f"The finished workflow in {name} ran jobs again.")
    rows = [[name, run.seconds] for name, run in runs.items()]
    print_table([f"Nothing to do, {job_count} jobs", "Seconds"], rows)


def main(directory: Path, snakemake_arguments: list[str]) -> None:
    directory.mkdir()
    time_process([BIN / "maxent-robustness", "init"], directory)
    command = [BIN / "snakemake", f"-c{CORES}", *snakemake_arguments]
    job_count = print_job_times(directory, time_process(command, directory).seconds)
    print_up_to_date_times(command, directory, job_count)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
