"""After each fault of a real SLURM, a study either gives the local results or reports the cause.

The simulator sleeps while the file `slow` exists, so these tests use little CPU time.
"""

import re
import signal
import time
from contextlib import contextmanager

import pytest
import xarray as xr
import yaml
from filelock import FileLock

from support.helpers import BIN, TINY, merge_config, run_command, run_process, run_snakemake
from support.private_slurm import start_private_slurm, start_snakemake, wait_until

pytestmark = pytest.mark.cluster_faults

PLANT = """
import os, time, gymnasium, numpy as np

class Plant(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.is_training = self.np_random.normal(size=1), seed >= 2**30
        return self.x, {}

    def step(self, action):
        if self.is_training and os.path.exists("slow"):
            time.sleep(0.1)
        self.x = 0.9 * self.x + action
        return self.x, -self.x[0] ** 2, False, False, {}
"""
STUDY = merge_config(
    TINY,
    systems=[{"name": "plant", "env": "plant.py:Plant", "options": {"max_episode_steps": 5}}],
    alphas=0,
    training={"steps": 8000, "environments": 1, "rollout_steps": 10, "epochs": 1},
)
PREEMPTION_CONF = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n"


@pytest.fixture(scope="module")
def local_cube(tmp_path_factory, worker_id):
    root = tmp_path_factory.getbasetemp()
    directory = (root if worker_id == "master" else root.parent) / "local plant"
    with FileLock(f"{directory}.lock"):
        if not directory.exists():
            directory.mkdir()
            (directory / "plant.py").write_text(PLANT)
            run_snakemake(directory, STUDY)
    return xr.load_dataset(directory / "results/tiny/cubes/plant/robustness.nc")


@pytest.fixture
def study_on_cluster(tmp_path, local_cube):
    @contextmanager
    def start_study(accounting=False, conf="", partition="", profile="", expect_success=True):
        """Yield the cluster during training. Afterwards, check the exit status and results."""
        run_command(tmp_path, "init")
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(STUDY))
        (tmp_path / "plant.py").write_text(PLANT)
        (tmp_path / "slow").touch()
        file = tmp_path / "slurm/config.yaml"
        file.write_text(
            yaml.safe_dump(yaml.safe_load(file.read_text()) | (yaml.safe_load(profile) or {}))
        )
        with (
            start_private_slurm(accounting, conf, partition) as cluster,
            start_snakemake(cluster, tmp_path) as (process, log),
        ):
            cluster.snakemake_process, cluster.read_output = process, log.read_text
            if expect_success:
                wait_until(lambda: list(tmp_path.rglob("checkpoint.npz")), "training", 300)
                table = cluster.run_command("squeue", "--all", "--noheader", "--format=%i %k")
                cluster.training_job_id = re.search(r"(\d+) rule_train", table)[1]
            yield cluster
            (tmp_path / "slow").unlink()
            assert (process.wait(600) == 0) == expect_success, log.read_text()
        assert "Traceback" not in log.read_text() and len(log.read_text().splitlines()) <= 50
        if expect_success:
            cube = xr.load_dataset(tmp_path / "results/tiny/cubes/plant/robustness.nc")
            xr.testing.assert_identical(cube, local_cube)

    return start_study


def has_resumed(directory):
    return "Resuming from the checkpoint" in next(directory.rglob("train.log")).read_text()


with_and_without_accounting = pytest.mark.parametrize(
    "accounting", [False, True], ids=["no-accounting", "accounting"]
)


@with_and_without_accounting
def test_study_survives_a_controller_outage_of_one_minute(study_on_cluster, accounting, tmp_path):
    with study_on_cluster(accounting) as cluster:
        cluster.controller.terminate()
        cluster.controller.wait()
        (tmp_path / "slow").rename(
            tmp_path / "was slow"
        )  # the next submissions then meet the outage
        time.sleep(60)
        cluster.start_controller()
        (tmp_path / "slow").touch()
    assert "controller does not respond" in cluster.read_output()


def test_jobs_fail_after_the_outage_timeout(study_on_cluster, tmp_path):
    with study_on_cluster(
        profile="maxent-slurm-outage-minutes: 0.5\n", expect_success=False
    ) as cluster:
        wait_until(lambda: list(tmp_path.rglob("checkpoint.npz")), "training", 300)
        cluster.controller.terminate()
        cluster.snakemake_process.wait(400)
    assert "was abandoned because SLURM's controller does not respond" in cluster.read_output()


@with_and_without_accounting
def test_preempted_training_resumes(study_on_cluster, accounting, tmp_path):
    urgent = "PartitionName=urgent Nodes=n1 PriorityTier=9\n"
    with study_on_cluster(accounting, PREEMPTION_CONF + urgent) as cluster:
        cluster.run_command(
            "sbatch", "-p", "urgent", "--exclusive", "-o", "/dev/null", "--wrap", "sleep 1"
        )
        states = (
            "squeue",
            "--states=all",
            "--noheader",
            "--format=%T",
            "-j",
            cluster.training_job_id,
        )
        wait_until(lambda: "PREEMPTED" in cluster.run_command(*states), "the preemption")
    assert has_resumed(tmp_path)


@with_and_without_accounting
def test_cancelled_and_purged_job_in_a_hidden_partition_resumes(
    study_on_cluster, accounting, tmp_path
):
    profile = "default-resources: {slurm_partition: main}\n"
    with study_on_cluster(accounting, "MinJobAge=2\n", "Hidden=YES", profile) as cluster:
        # Snakemake is suspended until SLURM has purged the job.
        cluster.snakemake_process.send_signal(signal.SIGSTOP)
        cluster.run_command("scancel", cluster.training_job_id)
        jobs = "squeue", "--all", "--states=all", "--noheader", "--format=%i"
        wait_until(
            lambda: cluster.training_job_id not in cluster.run_command(*jobs).split(),
            "the purge",
            200,
        )
        cluster.snakemake_process.send_signal(signal.SIGCONT)
    assert has_resumed(tmp_path) and "ended as CANCELLED" in cluster.read_output()


@with_and_without_accounting
def test_training_is_resubmitted_after_timeouts_without_retries(study_on_cluster, accounting):
    with study_on_cluster(accounting, partition="MaxTime=1", profile="retries: 0\n") as cluster:
        states = "squeue", "--states=TIMEOUT", "--noheader", "--format=%l"
        wait_until(
            lambda: cluster.run_command(*states).split() == ["1:00"] * 2, "two timeouts", 400
        )


def test_job_that_can_never_start_fails_with_the_reason(study_on_cluster):
    with study_on_cluster(
        partition="State=DOWN", profile="retries: 0", expect_success=False
    ) as cluster:
        wait_until(
            lambda: "pending, for the reason PartitionDown" in cluster.read_output(), "the warning"
        )
        cluster.run_command("scontrol", "update", "PartitionName=main", "MaxTime=1", "State=UP")
    assert "can never start, for the reason PartitionTimeLimit" in cluster.read_output()


def test_jobs_are_cancelled_after_a_kill_and_on_interrupt(tmp_path):
    run_command(tmp_path, "init")
    with start_private_slurm(False, partition="State=DOWN") as cluster:

        def list_queued_jobs():
            return set(cluster.run_command("squeue", "--noheader", "--format=%i").split())

        with start_snakemake(cluster, tmp_path):
            wait_until(lambda: len(list_queued_jobs()) > 5, "submissions")
        time.sleep(1)
        orphans = list_queued_jobs()
        run_process(tmp_path, BIN / "snakemake", "--unlock")
        with start_snakemake(cluster, tmp_path) as (process, log):
            wait_until(lambda: list_queued_jobs() - orphans, "new submissions")
            assert not list_queued_jobs() & orphans
            process.send_signal(signal.SIGINT)
            process.wait(60)
        assert not list_queued_jobs() and "Error" not in log.read_text()
