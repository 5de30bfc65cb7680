"""The executor, run by a real Snakemake against the commands of mock_slurm.py."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import yaml
from snakemake_executor_plugin_maxent_slurm import orphans, slurm
from snakemake_executor_plugin_maxent_slurm.states import ReasonKind, classify_reason

from support.helpers import BIN, ROOT, run_command, run_process
from support.private_slurm import wait_until

SNAKEFILE = """
rule work:
    output: "result.txt"
    log: "work.log"
    resources: runtime=60, mem_mb=100
    shell: "echo run >> runs.txt; touch {output}"
"""
# Shortens the intervals, and replaces the job's own Snakemake process, which takes seconds.
LAUNCHER = """
import snakemake.cli
import snakemake_executor_plugin_maxent_slurm as plugin

plugin._POLL_INTERVAL_SECONDS, plugin._QUERY_INTERVAL_SECONDS = 0.05, 0.1
plugin.Executor.get_python_executable = lambda self: "sh job.sh"
snakemake.cli.main()
"""
INDEFINITE_WAIT = ["Priority"] * 1000
UNRELATED_JOB = {
    "number": "1",
    "cluster": "local",
    "partition": "main",
    "name": "unrelated",
    "comment": "",
    "state": "RUNNING",
    "reasons": [],
    "is_listed": True,
}


class MockCluster:
    def __init__(self, directory):
        self.directory, self.state_file = directory, directory / "state.json"
        self.output_file = directory / "output.txt"
        state = {"jobs": [], "calls": [], "reasons": [], "sbatch_faults": []}
        self.state_file.write_text(json.dumps(state | {"squeue_failure_count": 0}))

    def read_state(self):
        return json.loads(self.state_file.read_text())

    def update_state(self, **changes):
        self.state_file.write_text(json.dumps(self.read_state() | changes))

    def get_job_states(self):
        return [job["state"] for job in self.read_state()["jobs"]]

    def get_calls(self, program):
        return [call[1:] for call in self.read_state()["calls"] if call[0] == program]

    def count_executions(self):
        path = self.directory / "runs.txt"
        return len(path.read_text().splitlines()) if path.exists() else 0

    @contextmanager
    def start_snakemake(self, *options):
        arguments = [sys.executable, "-c", LAUNCHER, "--executor=maxent-slurm", "--jobs=1"]
        arguments += ["--nolock", "--latency-wait=0", "--scheduler=greedy", *options]
        with self.output_file.open("w") as output:
            process = subprocess.Popen(arguments, stdout=output, stderr=output)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def run_snakemake(self, *options, expect_success=True):
        with self.start_snakemake(*options) as process:
            exit_status = process.wait(120)
        output = self.output_file.read_text()
        assert (exit_status == 0) == expect_success and "Traceback" not in output, output
        return output


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    directory = tmp_path / "project $HOME `id`"  # the shell must not expand these
    (directory / "bin").mkdir(parents=True)
    cluster = MockCluster(directory)
    mock = [
        sys.executable,
        "-IS",
        str(ROOT / "tests/support/mock_slurm.py"),
        str(cluster.state_file),
    ]
    scripts = dict.fromkeys(["sacct", "sacctmgr", "scontrol", "sshare"], "exit 1")
    for program in ("sbatch", "squeue", "scancel", "sinfo"):
        scripts[program] = f'exec {shlex.join(mock)} {program} "$@"'
    for program, script in scripts.items():
        (directory / "bin" / program).write_text(f"#!/bin/sh\n{script}\n")
        (directory / "bin" / program).chmod(0o755)
    (directory / "Snakefile").write_text(SNAKEFILE)
    (directory / "job.sh").write_text("echo run >> runs.txt; touch result.txt\n")
    for name in list(os.environ):
        if name.startswith(("SLURM_", "SBATCH_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(directory / "bin"), prepend=os.pathsep)
    monkeypatch.chdir(directory)
    return cluster


@pytest.mark.parametrize(
    ("kind", "reasons"),
    {
        ReasonKind.ROUTINE: ["None", "Priority", "Resources", "BeginTime", "SchedDefer"],
        ReasonKind.UNUSUAL: [
            "PartitionDown",
            "QOSMaxJobsPerUserLimit",
            "QOSMaxNodePerUserLimit",
            "MaxNodePerAccount",
            "AssocGrpCPUMinutesLimit",
            "JobHeldAdmin",
            "job requeued in held state",
            "ReqNodeNotAvail, Reserved for maintenance",
        ],
        ReasonKind.BLOCKED: [
            "InvalidAccount",
            "InvalidQOS",
            "PartitionNodeLimit",
            "PartitionCpuLimit",
            "PartitionConfig",
            "BadConstraints",
            "AccountNotAllowed",
            "QOSNotAllowed",
            "Job's QOS not permitted to use this partition (main allows high not normal)",
            "Job's QOS not known, so it can't use this partition (main allows high)",
            "uid 7 not in group permitted to use this partition (main). groups allowed: lab",
        ],
        ReasonKind.PERMANENT: [
            "PartitionTimeLimit",
            "QOSMaxWallDurationPerJobLimit",
            "AssocMaxMemPerJob",
            "QOSMaxCpuPerNode",
            "MaxMemPerLimit",
            "QOSMinGRES",
            "DependencyNeverSatisfied",
            "JobHoldMaxRequeue",
            "launch failed requeued held",
            "user env retrieval failed requeued held",
        ],
    }.items(),
)
def test_pending_reasons_are_classified(kind, reasons):
    for reason in reasons:
        assert classify_reason(slurm.JobStatus("PENDING", "main", reason)) is kind, reason
        assert classify_reason(slurm.JobStatus("RUNNING", "main", reason)) is ReasonKind.ROUTINE


def test_limit_of_one_of_several_partitions_is_not_permanent():
    status = slurm.JobStatus("PENDING", "main,long", "MaxMemPerLimit")
    assert classify_reason(status) is ReasonKind.BLOCKED


def test_job_survives_temporary_reasons(cluster):
    cluster.update_state(reasons=["InvalidAccount"] * 2 + ["PartitionNodeLimit"] * 2)
    output = cluster.run_snakemake()
    assert cluster.get_job_states() == ["COMPLETED"] and not cluster.get_calls("scancel")
    assert output.count("InvalidAccount") == 1
    assert all("--me" in call for call in cluster.get_calls("squeue"))


def test_blocked_timeout_counts_from_the_last_unblocked_poll(cluster):
    # The timeout of 0.06 s is shorter than the query interval, so two consecutive polls exceed it.
    reasons = ["InvalidAccount", "Priority", "InvalidAccount", "InvalidAccount", "Priority"]
    cluster.update_state(reasons=reasons)
    output = cluster.run_snakemake("--maxent-slurm-blocked-minutes=0.001", expect_success=False)
    assert re.search(r"SLURM job 1 .*0\.001 .*maxent-slurm-blocked-minutes.*InvalidAccount", output)
    assert cluster.get_job_states() == ["CANCELLED"] and len(cluster.get_calls("squeue")) == 4


@pytest.mark.parametrize("source", ["resource", "variable"])
def test_remote_job_is_cancelled_and_local_job_with_its_number_is_not(cluster, source, monkeypatch):
    options = ["--default-resources", "clusters='local,remote'"] if source == "resource" else []
    monkeypatch.setenv("SBATCH_CLUSTERS", "remote" if source == "variable" else "local")
    cluster.update_state(jobs=[UNRELATED_JOB], reasons=["QOSMaxWallDurationPerJobLimit"])
    output = cluster.run_snakemake(*options, expect_success=False)
    assert re.search(
        r"SLURM job 1 .*QOSMaxWallDurationPerJobLimit.*maxent-slurm-max-minutes", output
    )
    unrelated_job, job = cluster.read_state()["jobs"]
    assert unrelated_job["state"] == "RUNNING"
    assert (job["cluster"], job["number"], job["state"]) == ("remote", "1", "CANCELLED")
    assert (job["partition"], job["minutes"]) == ("batch", "7")


def test_orphans_and_interrupted_jobs_are_cancelled_on_their_cluster(cluster, monkeypatch):
    monkeypatch.setenv("SCANCEL_PARTITION", "other")
    cluster.update_state(reasons=INDEFINITE_WAIT)
    with cluster.start_snakemake("--default-resources", "slurm_cluster=remote"):
        wait_until(cluster.get_job_states, "the first submission")
    options = "--default-resources", "cluster=local", "--rerun-incomplete"
    monkeypatch.setenv("SLURM_CLUSTERS", "remote")
    with cluster.start_snakemake(*options) as process:
        wait_until(lambda: len(cluster.get_job_states()) == 2, "the second submission")
        assert cluster.get_job_states() == ["CANCELLED", "PENDING"]
        process.send_signal(signal.SIGINT)
        process.wait(120)
    assert cluster.get_job_states() == ["CANCELLED", "CANCELLED"]


def test_run_record_without_clusters_is_kept_until_scancel_succeeds(cluster):
    cluster.update_state(jobs=[UNRELATED_JOB | {"name": "earlier"}])
    path = cluster.directory / ".snakemake/slurm_runs/earlier"
    path.parent.mkdir(parents=True)
    path.write_text("process 1 on another-host\n")
    os.utime(path, (0, 0))
    scancel = cluster.directory / "bin/scancel"
    working_script = scancel.read_text()
    scancel.write_text("#!/bin/sh\necho Unable to contact slurm controller >&2; exit 1\n")
    (error,) = orphans.cancel_orphaned_jobs()
    assert "earlier: Unable to contact" in error and path.exists()
    scancel.write_text(working_script)
    assert orphans.cancel_orphaned_jobs() == [] and not path.exists()
    assert cluster.get_job_states() == ["CANCELLED"]


def test_inherited_variables_do_not_hide_or_multiply_jobs(cluster, monkeypatch):
    for name in ("SQUEUE_PARTITION", "SINFO_PARTITION", "SBATCH_ERROR", "SBATCH_WAIT"):
        monkeypatch.setenv(name, "long")
    monkeypatch.setenv("SBATCH_ARRAY_INX", "0-3")
    monkeypatch.setenv("SBATCH_PARTITION", "short")
    cluster.update_state(reasons=["Priority"] * 2)
    cluster.run_snakemake("--maxent-slurm-pass-command-as-script")
    (job,) = cluster.read_state()["jobs"]
    assert (job["state"], job["partition"], job["minutes"]) == ("COMPLETED", "short", "5")
    assert job["variables"] == ["SBATCH_PARTITION"]


def test_array_jobs_are_rejected_before_any_submission(cluster):
    output = cluster.run_snakemake("--maxent-slurm-array-jobs=all", expect_success=False)
    assert "maxent-slurm-array-jobs is 'all'" in output
    assert not cluster.get_calls("sbatch")


@pytest.mark.parametrize(
    ("faults", "clusters", "expected_states"),
    [
        (["response_lost"], "", ["COMPLETED"]),
        (["submit_limit", "request_lost", "receive_failure"], "all", ["COMPLETED"]),
        (["purged"], "", ["COMPLETED"]),
        (["late"], "", ["FAILED", "COMPLETED"]),
    ],
    ids=["response_lost", "three_faults", "purged", "late"],
)
def test_job_runs_once_after_sbatch_fails(cluster, faults, clusters, expected_states, monkeypatch):
    if clusters:
        monkeypatch.setenv("SLURM_CLUSTERS", clusters)
    cluster.update_state(sbatch_faults=faults, squeue_failure_count=2, reasons=["Priority"])
    cluster.run_snakemake()
    assert cluster.count_executions() == 1
    assert cluster.get_job_states() == expected_states


def test_sbatch_is_not_repeated_while_the_queue_is_unreadable(cluster):
    cluster.update_state(sbatch_faults=["response_lost"], squeue_failure_count=1000)
    output = cluster.run_snakemake("--maxent-slurm-outage-minutes=0.01", expect_success=False)
    assert "Socket timed out" in output and len(cluster.get_calls("sbatch")) == 1


def test_rejected_submission_fails_with_the_cause(cluster):
    cluster.update_state(sbatch_faults=["rejected"])
    cluster.run_snakemake(expect_success=False)
    assert "Invalid qos specification" in (cluster.directory / "work.log").read_text()
    assert len(cluster.get_calls("sbatch")) == 1


def test_hanging_sbatch_is_a_connection_error(cluster, monkeypatch):
    monkeypatch.setattr(slurm, "_SBATCH_TIMEOUT_SECONDS", 0.3)
    cluster.update_state(sbatch_faults=["hang"])
    with pytest.raises(slurm.CommandError, match=r"0\.3 s") as caught:
        slurm.submit_job("sbatch --parsable --wrap=true", None, None)
    assert caught.value.has_timed_out and caught.value.is_connection_error


@pytest.mark.parametrize(
    ("partitions", "clusters", "expected_minutes"),
    [
        (None, None, 90),
        ("long", None, 2 * 1440 + 60),
        ("long,short", None, 5),
        ("open", None, None),
        (None, "remote", 7),
        ("long", "local,remote", 9),
    ],
)
def test_partition_limit_is_read(cluster, partitions, clusters, expected_minutes):
    assert slurm.get_partition_limit(partitions, clusters) == expected_minutes


def test_groups_fit_the_default_partition_of_the_selected_cluster(cluster):
    directory = cluster.directory.with_name("study")
    directory.mkdir()
    run_command(directory, "init")
    config = {"systems": "lorenz", "alphas": 0, "seeds": 2}
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    options = "-n", "--profile", "slurm", "--default-resources", "clusters=remote"
    output = run_process(directory, BIN / "snakemake", *options)
    group_minutes = [
        sum(map(int, re.findall(r"^ {8}resources: .*runtime=(\d+)", text, re.M)))
        for text in output.split("Group job ")[1:]
    ]
    assert max(group_minutes) <= 7 < sum(group_minutes)
