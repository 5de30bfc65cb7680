"""Mock sbatch, squeue, scancel and sinfo. Usage: mock_slurm.py STATE_FILE PROGRAM ARGUMENT...

Options, environment variables and output follow SLURM's source. The JSON state has these keys:

- jobs: every accepted job. Job numbers are per cluster, so they collide across clusters.
- reasons: the pending reasons of each new job, one per squeue call. The job then runs.
- sbatch_faults: the behaviour of the next sbatch calls; see run_sbatch.
- squeue_failure_count: how many of the next squeue calls fail.
- calls: every command line.
"""

import argparse
import fcntl
import json
import os
import subprocess
import sys
import time
from pathlib import Path

PARTITIONS = {
    "local": {"main*": "1:30:00", "long": "2-01:00:00", "short": "5:00", "open": "infinite"},
    "remote": {"batch*": "7:00", "long": "9:00"},
}
SBATCH_ERRORS = {
    "rejected": "Invalid qos specification",
    "submit_limit": "QOSMaxSubmitJobPerUserLimit",
    "receive_failure": "Unable to contact slurm controller (receive failure)",
}
TIMEOUT_ERROR = "Socket timed out on send/recv operation"


def parse_arguments(arguments, *options):
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("--clusters", default=os.environ.get("SLURM_CLUSTERS"))
    for option in options:
        parser.add_argument(*option.split())
    return parser.parse_known_args(arguments)


def list_clusters(clusters):
    return list(PARTITIONS) if clusters == "all" else (clusters or "local").split(",")


def format_row(template, fields):
    return "|".join(str(fields[code]) for code in template.split("|"))


def run_sbatch(state, arguments):
    """Submit to the last cluster of the list, and apply the next of `sbatch_faults`.

    "rejected", "submit_limit" and "request_lost" create no job. "response_lost",
    "receive_failure" and "hang" create one. "purged" creates one that has already run and is not
    listed. "late" creates one only when the next sbatch call arrives.
    """
    options, _ = parse_arguments(arguments, "--job-name", "--comment", "--wrap", "-t", "-p")
    clusters = options.clusters or os.environ.get("SBATCH_CLUSTERS")
    cluster = list_clusters(clusters)[-1]
    names = [name.removesuffix("*") for name in PARTITIONS[cluster]]
    partition = options.p or os.environ.get("SBATCH_PARTITION", names[0])
    if not set(partition.split(",")) <= set(names):
        sys.exit("sbatch: error: invalid partition specified")
    for job in state["jobs"]:
        job["is_listed"] |= job.pop("is_late", False)
    fault = state["sbatch_faults"].pop(0) if state["sbatch_faults"] else None
    job = {
        "number": str(1 + sum(job["cluster"] == cluster for job in state["jobs"])),
        "cluster": cluster,
        "partition": partition,
        "name": options.job_name,
        "comment": options.comment,
        "minutes": options.t,
        "script": options.wrap or sys.stdin.read(),
        "variables": sorted(name for name in os.environ if name.startswith("SBATCH_")),
        "state": "PENDING",
        "reasons": list(state["reasons"]),
        "is_listed": fault not in ("late", "purged"),
        "is_late": fault == "late",
    }
    if fault not in ("rejected", "submit_limit", "request_lost"):
        state["jobs"].append(job)
    if fault == "purged":
        execute_job(job)
    if fault == "hang":
        return 60
    if fault:
        message = SBATCH_ERRORS.get(fault, TIMEOUT_ERROR)
        sys.exit(f"sbatch: error: Batch job submission failed: {message}")
    print(f"{job['number']};{cluster}" if clusters else job["number"])


def execute_job(job):
    process = subprocess.run(["sh", "-c", job["script"]], capture_output=True)
    job["state"] = "FAILED" if process.returncode else "COMPLETED"


def run_squeue(state, arguments):
    options, _ = parse_arguments(arguments, "--name", "--format")
    if state["squeue_failure_count"]:
        state["squeue_failure_count"] -= 1
        sys.exit(f"slurm_load_jobs error: {TIMEOUT_ERROR}")
    clusters = list_clusters(options.clusters)
    for cluster in clusters:
        if len(clusters) > 1:
            print(f"CLUSTER: {cluster}")
        for job in select_jobs(state, cluster, options.name, "SQUEUE_PARTITION"):
            reason = job["reasons"].pop(0) if job["reasons"] else None
            if job["state"] == "PENDING" and reason is None:
                execute_job(job)
            fields = {"%i": job["number"], "%T": job["state"], "%P": job["partition"]}
            print(format_row(options.format, fields | {"%r": reason, "%k": job["comment"]}))


def run_scancel(state, arguments):
    options, numbers = parse_arguments(arguments, "--name")
    for cluster in list_clusters(options.clusters):
        for job in select_jobs(state, cluster, options.name, "SCANCEL_PARTITION"):
            if job["state"] in ("PENDING", "RUNNING") and (not numbers or job["number"] in numbers):
                job["state"] = "CANCELLED"


def select_jobs(state, cluster, name, partition_variable):
    return [
        job
        for job in state["jobs"]
        if job["is_listed"]
        and job["cluster"] == cluster
        and name in (None, job["name"])
        and os.environ.get(partition_variable) in (None, job["partition"])
    ]


def run_sinfo(state, arguments):
    options, _ = parse_arguments(arguments, "-o --format")
    for cluster in list_clusters(options.clusters):
        for name, limit in PARTITIONS[cluster].items():
            if os.environ.get("SINFO_PARTITION") in (None, name.removesuffix("*")):
                print(format_row(options.format, {"%P": name, "%l": limit}))


def main(state_file, program, *arguments):
    handlers = {
        "sbatch": run_sbatch,
        "squeue": run_squeue,
        "scancel": run_scancel,
        "sinfo": run_sinfo,
    }
    with Path(f"{state_file}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        state = json.loads(Path(state_file).read_text())
        state["calls"].append([program, *arguments])
        try:
            delay_seconds = handlers[program](state, arguments)
        finally:
            temporary_file = Path(f"{state_file}.new")
            temporary_file.write_text(json.dumps(state))
            temporary_file.replace(state_file)
    time.sleep(delay_seconds or 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
