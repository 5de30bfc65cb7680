"""A real connection-node SLURM in a temporary directory, listening only on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from support.helpers import BIN


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, description, timeout_seconds=120):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timeout while waiting for {description}"
        time.sleep(0.1)
    return result


class Cluster:
    """Runs commands and daemons with this cluster's slurm.conf. `stack` stops the daemons."""

    def __init__(self, directory: Path, stack: ExitStack):
        self.directory, self.stack = directory, stack
        path = os.pathsep.join([str(directory / "bin"), os.environ["PATH"], "/usr/sbin"])
        self.env = {**os.environ, "SLURM_CONF": str(directory / "slurm.conf"), "PATH": path}

    def run_command(self, *command):
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, timeout=120
        ).stdout

    def start_daemon(self, *command):
        log = self.stack.enter_context((self.directory / f"{command[0]}.out").open("a"))
        process = subprocess.Popen(
            command, env=self.env, stdout=log, stderr=log, cwd=self.directory
        )
        self.stack.callback(process.wait, 60)
        self.stack.callback(process.terminate)
        return process

    def start_controller(self):
        self.controller = self.start_daemon("slurmctld", "-D")

    def stop_jobs(self):
        """Cancel all jobs, and kill their orphans: only those have this directory on their PATH."""
        self.run_command("scancel", "--partition", "main")
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                variables = process.environ()
                if "SLURM_JOB_ID" in variables and str(self.directory) in variables.get("PATH", ""):
                    process.kill()


def _start_accounting(cluster, common_conf):
    directory, port = cluster.directory, find_free_port()
    database = "--no-defaults", f"--datadir={directory}/db", "--user=root"
    cluster.run_command("mariadb-install-db", *database, "--skip-name-resolve")
    cluster.start_daemon(
        "mariadbd",
        *database,
        "--skip-networking",
        "--skip-grant-tables",
        f"--socket={directory}/db.sock",
    )
    wait_until((directory / "db.sock").exists, "the database")
    cluster.env["MYSQL_UNIX_PORT"] = f"{directory}/db.sock"
    (directory / "slurmdbd.conf").write_text(
        f"{common_conf}DbdHost=localhost\nDbdAddr=127.0.0.1\nDbdPort={port}\nPidFile={directory}/dbd.pid\n"
        "StorageType=accounting_storage/mysql\nStorageHost=localhost\nStorageUser=root\n"
    )
    (directory / "slurmdbd.conf").chmod(0o600)
    with (directory / "slurm.conf").open("a") as conf:
        conf.write(
            "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=127.0.0.1\n"
            f"AccountingStoragePort={port}\nAccountingStoragePass={directory}/munge.sock\n"
            "AccountingStorageEnforce=associations\n"
        )
    cluster.start_daemon("slurmdbd", "-D")
    wait_until(
        lambda: "test" in cluster.run_command("sacctmgr", "-i", "add", "cluster", "test"),
        "slurmdbd",
    )
    cluster.run_command("sacctmgr", "-i", "add", "account", "lab")
    cluster.run_command("sacctmgr", "-i", "add", "user", "root", "account=lab")


@contextmanager
def start_snakemake(cluster, directory):
    """Start the workflow with the SLURM profile. Yield its process and its output file."""
    with (log := directory / "snakemake.log").open("w") as output:
        arguments = [BIN / "snakemake", "--profile", "slurm"]
        process = subprocess.Popen(
            arguments, cwd=directory, env=cluster.env, stdout=output, stderr=output
        )
    try:
        yield process, log
    finally:
        process.kill()
        process.wait()


@contextmanager
def start_private_slurm(accounting: bool, conf: str = "", partition: str = ""):
    """Yield a cluster. `conf` extends slurm.conf, and `partition` its partition's settings."""
    # Not under pytest's directory, since a socket's path must be short.
    with tempfile.TemporaryDirectory() as directory:
        yield from _run_cluster(Path(directory), accounting, conf, partition)


def _run_cluster(directory, accounting, conf, partition):
    assert shutil.which("sbatch"), "install the packages in envs/slurm-packages.txt"
    for name in ("bin", "state", "spool"):
        (directory / name).mkdir()
    common_conf = (
        f"SlurmUser=root\nAuthInfo=socket={directory}/munge.sock\n"
        "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n"
    )
    (directory / "slurm.conf").write_text(
        f"""{common_conf}ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={find_free_port()}
SlurmdPort={find_free_port()}
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/ctld.pid
SlurmdPidFile={directory}/directory.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
ReturnToService=2
{"" if "MinJobAge" in conf else "MinJobAge=3600"}
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=main Nodes=n1 Default=YES {partition}
{conf}"""
    )
    with ExitStack() as stack:
        cluster = Cluster(directory, stack)
        cluster.run_command("mungekey", "--create", f"--keyfile={directory}/munge.key")
        files = [
            f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "log", "seed")
        ]
        cluster.start_daemon(
            "munged", "--foreground", "--force", f"--socket={directory}/munge.sock", *files
        )
        wait_until((directory / "munge.sock").exists, "munge")
        if accounting:
            _start_accounting(cluster, common_conf)
        cluster.start_controller()
        cluster.start_daemon("slurmd", "-D", "-N", "n1")
        stack.callback(cluster.stop_jobs)
        wait_until(lambda: "idle" in cluster.run_command("sinfo", "--all"), "the node")
        listening = [
            connection.laddr.ip
            for daemon in psutil.Process().children()
            for connection in daemon.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert set(listening) == {"127.0.0.1"}
        yield cluster
