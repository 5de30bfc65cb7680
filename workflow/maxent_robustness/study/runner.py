"""Run a study's pending jobs in dependency order, without Snakemake.

`launcher` starts this module's process. It forks once to plan and once for each job. So a job
loads the user's code as it is on disk and records what it accesses, exactly as under Snakemake,
but does not import NumPy, numba or pandas again. This process itself never runs a user's code.
"""

import atexit
import importlib
import json
import os
import pickle
import select
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from maxent_robustness.config.schema import StudyConfig
from maxent_robustness.errors import UserError
from maxent_robustness.study import job_logs, layout
from maxent_robustness.study.error_files import raise_saved_error, save_error
from maxent_robustness.study.jobs.execute import run_job
from maxent_robustness.study.jobs.specifications import Archive
from maxent_robustness.study.output_directory import enter_project_view
from maxent_robustness.study.planning.graph import Graph, Node
lazy from maxent_robustness.study.planning.freshness import Freshness
lazy from maxent_robustness.study.planning.notices import list_notices
lazy from maxent_robustness.study.planning.plan import Plan, create_plan
lazy from maxent_robustness.study.planning.start import (
    recover_study_directory,
    register_shared_runs,
    start_study,
)

_POLL_SECONDS = 0.01
_PENDING_FILE_NAME = "pending.pickle"


@dataclass(frozen=True)
class RunRequest:
    study: StudyConfig
    cores: int
    archive: bool = False
    """Whether to write the archive too."""

    keep_going: bool = True
    """Whether the jobs that do not depend on a failed job still run."""


class _Pending(NamedTuple):
    """What planning passes to the loop."""

    nodes: list[Node]
    notices: list[str]
    controllers: dict[str, str]
    """A description of the controller that each job runs, by its first output."""


def serve_request(request_path: Path) -> None:
    """Run the pickled `RunRequest`, and print one JSON event per line to standard output.

    The events are {"notice": text}, {"pending": rules} and {"finished": rule}. The run is
    interrupted when standard input is closed, as it is if the launcher's process dies.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job ignores it
    scratch = request_path.parent  # private to this call, so its pickles are this package's own
    with save_error(scratch):
        request: RunRequest = pickle.loads(request_path.read_bytes())
        processes = _Processes()
        try:
            processes.start(partial(_write_pending_jobs, request, scratch), scratch / "plan.log")
            importlib.import_module("numba")  # for the jobs, while planning runs
            if processes.wait_for_exit()[1]:
                raise_saved_error(scratch)
                raise _read_failure(scratch / "plan.log")
            pending: _Pending = pickle.loads((scratch / _PENDING_FILE_NAME).read_bytes())
            for notice in pending.notices:
                _send_event(notice=notice)
            _run_jobs(pending, request, processes)
        finally:
            processes.interrupt_all()


def _write_pending_jobs(request: RunRequest, scratch: Path) -> None:
    with save_error(scratch):
        plan = create_plan(request.study)
        register_shared_runs()
        recover_study_directory(plan.study.name)
        graph, freshness = Graph.from_plan(plan), Freshness(plan)
        names = [job.output_names[0] for job in freshness.list_pending_jobs()]
        if request.archive:
            names.append(layout.get_archive_path(graph.name))
        nodes = [graph.nodes[name] for name in names]
        pending = _Pending(nodes, list(list_notices(freshness)), _describe_controllers(plan))
        if names:
            start_study(plan, graph)
        (scratch / _PENDING_FILE_NAME).write_bytes(pickle.dumps(pending))


def _describe_controllers(plan: Plan) -> dict[str, str]:
    descriptions = {
        cell.run: f"{gather.system.axis} {cell.label}"
        for gather in plan.gathers
        for cell in gather.cells
    }
    return {
        job.output_names[0]: f"{descriptions[run]} on {system.name}"
        for system, job in plan.simulations
        if (run := getattr(job, "run", None))
    }


def _run_jobs(pending: _Pending, request: RunRequest, processes: _Processes) -> None:
    """Start the first job whose inputs exist whenever cores are free. Raise the first failure."""
    nodes = pending.nodes
    _send_event(pending=[node.rule for node in nodes])
    waiting = sorted(nodes, key=lambda node: -node.job_type.priority)
    unfinished_outputs = {name for node in nodes for name in node.outputs}
    running: dict[int, Node] = {}
    failed: list[Node] = []
    training_failures = job_logs.TrainingFailures()
    while True:
        node = next((n for n in waiting if unfinished_outputs.isdisjoint(n.inputs)), None)
        used_cores = sum(other.threads for other in running.values())
        if node and (not running or used_cores + node.threads <= request.cores):
            waiting.remove(node)
            # A result records the imported libraries, which must not depend on the order of jobs.
            if _is_simulation(node) or not any(map(_is_simulation, waiting)):
                importlib.import_module(node.job_type.implementation.partition(":")[0])
            running[_start_job(node, min(node.threads, request.cores), processes)] = node
            continue
        if not running:
            break
        process_id, status = processes.wait_for_exit()
        node = running.pop(process_id)
        if status == 0:
            unfinished_outputs.difference_update(node.outputs)
            if warning := training_failures.read_new_warning(layout.resolve_path(node.log)):
                _send_event(notice=warning)
            _send_event(finished=node.rule)
        else:
            failed.append(node)
            if not request.keep_going:
                raise _create_job_error(node, pending, "")
    if failed:
        first = min(failed, key=nodes.index)
        details = (
            f"\nLog: {layout.resolve_path(first.log)}\n{len(failed)} of {len(nodes)} jobs failed. "
            "Finished jobs are kept, so the next run continues from here."
        )
        raise _create_job_error(first, pending, details)


def _create_job_error(node: Node, pending: _Pending, details: str) -> UserError:
    error = _read_failure(layout.resolve_path(node.log))
    controller = pending.controllers.get(node.outputs[0])
    subject = f"The {node.rule} job for {controller}" if controller else f"The {node.rule} job"
    return job_logs.create_error(f"{subject} failed: {error}{details}", error.code)


def _is_simulation(node: Node) -> bool:
    return node.outputs[0].startswith((f"{layout.RUNS}/", f"{layout.SYSTEMS}/"))


def _start_job(node: Node, threads: int, processes: _Processes) -> int:
    if node.job_type.has_trailer:
        # As Snakemake does. Otherwise a stale output would count as done if its job failed.
        for name in node.outputs:
            layout.resolve_path(name).unlink(missing_ok=True)
    return processes.start(partial(_execute_node, node, threads), layout.resolve_path(node.log))


def _execute_node(node: Node, threads: int) -> None:
    if node.job_type is Archive:
        with enter_project_view(layout.resolve_path(layout.RESULTS)):
            run_job(node.rule, Path(node.outputs[0]), threads)
    else:
        run_job(node.rule, Path(node.outputs[0]), threads)


def _read_failure(log_path: Path) -> UserError:
    last_lines = "\n".join(job_logs.read_tail(log_path).splitlines()[-10:])
    return job_logs.read_error(log_path) or UserError(
        f"The process was killed or crashed. Its output ends with:{last_lines}", code="job-killed"
    )


def _send_event(**event: str | list[str]) -> None:
    print(json.dumps(event), flush=True)


class _Processes:
    """The forked children that are running."""

    def __init__(self) -> None:
        self._process_ids: set[int] = set()

    def start(self, function: Callable[[], None], log_path: Path) -> int:
        """Call `function` in a new process that writes to `log_path`, and return its id."""
        log_path.parent.mkdir(parents=True, exist_ok=True)
        with log_path.open("wb") as log_file, Path(os.devnull).open("rb") as no_input:
            if process_id := os.fork():
                self._process_ids.add(process_id)
                return process_id
            status = 1
            try:
                for descriptor, file in enumerate([no_input, log_file, log_file]):
                    os.dup2(file.fileno(), descriptor)
                status = job_logs.run_with_logging(partial(_call_and_flush, function), is_job=True)
                atexit._run_exitfuncs()  # a simulator may stop its own processes in one
                sys.stdout.flush()
            finally:
                os._exit(status)  # the parent's stack must not unwind in the child

    def wait_for_exit(self) -> tuple[int, int]:
        """Return the id and the wait status of the next child that exits."""
        while True:
            for process_id in self._process_ids:
                exited_id, status = os.waitpid(process_id, os.WNOHANG)
                if exited_id:
                    self._process_ids.remove(process_id)
                    return process_id, status
            if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
                raise KeyboardInterrupt

    def interrupt_all(self) -> None:
        """Send Ctrl-C to the children and their subprocesses, and wait for the children."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if self._process_ids:
            os.killpg(os.getpid(), signal.SIGINT)  # the launcher made this process a group's leader
        for process_id in self._process_ids:
            with suppress(ChildProcessError):
                os.waitpid(process_id, 0)


def _call_and_flush(function: Callable[[], None]) -> None:
    """Flush what the user's code printed, so that the job's state is the log's last line."""
    try:
        function()
    finally:
        sys.stdout.flush()
