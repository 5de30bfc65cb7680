"""Timing and table output that the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
REPEATS = 3


class Timing(NamedTuple):
    """Wall time, peak resident memory, and combined stdout and stderr of a process."""

    seconds: float
    megabytes: float
    output: str


def pin_to_one_core() -> None:
    """Restrict this process and its children to one CPU core and one BLAS thread.

    Call it before importing NumPy, which reads the thread counts once.
    """
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


def time_process(
    command: Sequence[Any], directory: Path = ROOT, **environment_variables: str
) -> Timing:
    """Run `command` in `directory` and time it. Exit with its output if it fails."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=directory,
        env={**os.environ, **environment_variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{output[-3000:]}")
    return Timing(time.perf_counter() - start_time, usage.ru_maxrss / 1024, output)


def time_interleaved(jobs: Mapping[str, Callable[[], Timing]]) -> dict[str, Timing]:
    """Run all `jobs` in turn, `REPEATS` times, and return each job's run of median wall time."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(REPEATS)]
    return {name: statistics.median_low(timings[name] for timings in rounds) for name in jobs}


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, with floats rounded to three significant digits."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{float(f'{cell:.3g}'):,g}" if isinstance(cell, float) else cell for cell in row)
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
