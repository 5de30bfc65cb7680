"""Instances of a user's environment, distributed over worker processes.

Gymnasium's `AsyncVectorEnv` is not used because it starts one daemon process per environment. That
would exceed a job's CPUs, and a daemon process cannot start child processes.
"""

import multiprocessing
import os
import select
import signal
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.errors import SimulatorError, UserError
from maxent_robustness.systems.gym.env_info import EnvInfo
from maxent_robustness.systems.gym.factory import EnvFactory
from maxent_robustness.systems.gym.vector_env import BatchStep, GymVectorEnv, InProcessVectorEnv

_CLOSE_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 1
# Its arguments: the package's `__main__.py`, the pipe's file descriptor, and the entries of
# `sys.path`.
_WORKER_SCRIPT = (
    "import runpy, sys; sys.path[:] = sys.argv[3:]; runpy.run_path(sys.argv[1]); "
    f"from {__name__} import run_spawned_worker; run_spawned_worker(int(sys.argv[2]))"
)
_parent_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def create_vector_env(
    factory: EnvFactory, info: EnvInfo, env_count: int, thread_count: int = 1
) -> GymVectorEnv:
    """Create a batch in at most `thread_count` processes, or one per env if isolation needs it."""
    if info.isolation.process_per_env:
        return ProcessVectorEnv(factory, info, env_count, process_count=env_count)
    if min(thread_count, env_count) > 1:
        return ProcessVectorEnv(factory, info, env_count, process_count=thread_count)
    return InProcessVectorEnv(factory, info, env_count)


class ProcessVectorEnv(GymVectorEnv):
    """Splits the batch into contiguous slices, which worker processes step in parallel."""

    def __init__(
        self, factory: EnvFactory, info: EnvInfo, env_count: int, process_count: int
    ) -> None:
        super().__init__(info, env_count)
        partition = np.array_split(np.arange(env_count), min(process_count, env_count))
        self._workers = [_Worker(factory, info, env_indices) for env_indices in partition]

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        mask = self.get_reset_mask(options)
        workers = [worker for worker in self._workers if mask[worker.env_slice].any()]
        for worker in workers:
            worker.start_episodes(
                seed[worker.env_slice], mask[worker.env_slice], self.sample_variant
            )
        for worker in workers:
            self.observations[worker.env_slice] = worker.receive_response()
        return self.observations, {}

    def step(self, actions: Any) -> BatchStep:
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        outputs = self.observations, np.zeros(self.num_envs), terminated, truncated
        workers = [worker for worker in self._workers if worker.active_seeds]
        for worker in workers:
            worker.send_request("step", actions[worker.env_slice].tobytes())
        for worker in workers:
            for output, buffer in zip(outputs, worker.receive_response(), strict=True):
                output[worker.env_slice].flat[:] = np.frombuffer(buffer, output.dtype)
        return *outputs, {}

    def close_extras(self, **kwargs: Any) -> None:
        for worker in self._workers:
            worker.connection.close()
        for worker in self._workers:
            worker.wait_or_kill()


class _Worker:
    """The parent's handle to a worker process.

    The worker is a new interpreter if the environment can be imported by name, and otherwise a
    fork, which inherits the object that was passed in Python.
    """

    def __init__(self, factory: EnvFactory, info: EnvInfo, env_indices: NDArray[Any]) -> None:
        self.env_slice = slice(env_indices[0], env_indices[-1] + 1)
        self.active_seeds: dict[int, int] = {}
        """The seed of each active environment, by its index in the worker."""

        self._system_name = factory.name
        self._forks_per_episode = info.isolation.process_per_episode
        self.connection, child_connection = Pipe()
        _parent_connections.add(self.connection)
        self._process: Any
        if factory.source_object is None:
            launcher, descriptor = (
                Path(__file__).parents[2] / "__main__.py",
                child_connection.fileno(),
            )
            arguments = map(str, [launcher, descriptor, *sys.path])
            self._process = subprocess.Popen(
                [sys.executable, "-c", _WORKER_SCRIPT, *arguments], pass_fds=[descriptor]
            )
            # A script may have registered the id, which a new interpreter would not know.
            registration = None if ":" in factory.name else factory.spec
            # `replace` omits the cached spec, so the worker imports the environment itself.
            task = registration, replace(factory), info, len(env_indices)
            self.connection.send_bytes(cloudpickle.dumps(task))
        else:
            self._process = multiprocessing.get_context("fork").Process(
                target=_run_forked_worker, args=(child_connection, factory, info, len(env_indices))
            )
            self._process.start()
        child_connection.close()

    def start_episodes(
        self,
        seeds: list[int | None],
        mask: BoolArray,
        sample_variant: Callable[[int], EnvironmentConfig] | None,
    ) -> None:
        variants = {}
        if self._forks_per_episode and self.active_seeds:
            self.send_request("exit", None)
        for index in np.flatnonzero(mask).tolist():
            self.active_seeds.pop(index, None)
            if (seed := seeds[index]) is not None:
                self.active_seeds[index] = seed
                if sample_variant:  # the worker has the Python object, which may not be picklable
                    variants[seed] = replace(sample_variant(seed), given=None)
        self.send_request("reset", (seeds, mask, variants))

    def send_request(self, command: str, argument: Any) -> None:
        with suppress(OSError):  # `receive_response` reports a dead worker
            self.connection.send((command, argument))

    def receive_response(self) -> Any:
        """Return the worker's response, or raise the error that it sent."""
        try:
            # The simulator's child processes may keep the pipe open after the worker has died.
            while not select.select([self.connection], [], [], _POLL_INTERVAL_SECONDS)[0]:
                if self._get_exit_status() is not None:
                    raise EOFError
            response = self.connection.recv()
        except EOFError, ConnectionError:
            self.wait_or_kill()
            seeds = " or ".join(map(str, self.active_seeds.values()))
            raise SimulatorError(
                f"The process of {self._system_name} died in episode {seeds}, with status "
                f"{self._get_exit_status()}.",
                code="simulator-process-died",
            ) from None
        if isinstance(response, Exception):
            raise response
        return response

    def wait_or_kill(self) -> None:
        """Wait for the process to exit, and kill it after `_CLOSE_TIMEOUT_SECONDS`."""
        wait = getattr(self._process, "wait", None) or self._process.join
        with suppress(subprocess.TimeoutExpired):
            wait(_CLOSE_TIMEOUT_SECONDS)
        if self._get_exit_status() is None:
            self._process.kill()
            wait()

    def _get_exit_status(self) -> int | None:
        if isinstance(self._process, subprocess.Popen):
            return self._process.poll()
        return self._process.exitcode


def run_spawned_worker(descriptor: int) -> None:
    """Run a worker in a new interpreter, whose pipe has the file descriptor `descriptor`."""
    connection = Connection(descriptor)
    registration, factory, info, env_count = connection.recv()
    if registration is not None:
        gymnasium.registry[registration.id] = registration
    _ = factory.spec  # imports the environment's module once, before any fork
    _run_worker(connection, factory, info, env_count)


def _run_forked_worker(
    connection: Connection, factory: EnvFactory, info: EnvInfo, env_count: int
) -> None:
    # While a fork holds the parent's ends of the pipes, no worker can detect that its pipe closed.
    for parent_connection in list(_parent_connections):
        parent_connection.close()
    _run_worker(connection, factory, info, env_count)


def _run_worker(connection: Connection, factory: EnvFactory, info: EnvInfo, env_count: int) -> None:
    """Serve requests until the pipe closes, which also happens if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    envs = InProcessVectorEnv(factory, info, env_count)
    if not info.isolation.process_per_episode:
        _serve_requests(connection, envs)
        return
    exit_status = 0
    while exit_status == 0:
        if (child_pid := os.fork()) == 0:
            exit_status = 1
            try:
                exit_status = 0 if _serve_requests(connection, envs) else 1
            finally:
                os._exit(exit_status)
        exit_status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])


def _serve_requests(connection: Connection, envs: InProcessVectorEnv) -> bool:
    """Return True after an "exit" request, which ends one episode's fork, or False at EOF."""
    action_space: Any = envs.action_space
    with closing(envs), suppress(EOFError, ConnectionError):
        while (request := connection.recv())[0] != "exit":
            command, argument = request
            response: Any
            try:
                if command == "step":
                    actions = np.frombuffer(bytearray(argument), action_space.dtype)
                    outputs = envs.step(actions.reshape(action_space.shape))[:4]
                    response = [output.tobytes() for output in outputs]  # arrays pickle slowly
                else:
                    seeds, mask, variants = argument
                    envs.sample_variant = variants.__getitem__ if variants else None
                    response, _ = envs.reset(seed=seeds, options={"reset_mask": mask})
            except UserError as error:
                error.add_note("".join(traceback.format_exception(error.__cause__ or error)))
                response = error
            connection.send(response)
        return True
    return False
