"""Studies on a real SLURM, and the resources and groups that jobs request."""

import re
from pathlib import Path

import pytest
import xarray as xr
import yaml
from maxent_robustness.storage.atomic import replace_atomically
from maxent_robustness.study.jobs.execute import compute_inputs_digest
from maxent_robustness.study.planning.graph import Graph

from support.helpers import (
    BIN,
    TINY,
    merge_config,
    plan_study,
    run_command,
    run_process,
    run_snakemake,
)
from support.private_slurm import start_private_slurm, start_snakemake, wait_until

# PPO trains long enough to be cancelled. SAC and the disturbance only need to run.
STUDY = merge_config(
    {key: value for key, value in TINY.items() if key != "alphas"},
    treatments=[
        {"name": "ppo", "steps": 1_500_000, "hidden": [64, 64]},
        {"name": "sac", "algorithm": "sac", "steps": 2560},
    ],
    evaluation={"disturbances": [{"kind": "delay", "levels": [1]}]},
)


@pytest.fixture(scope="module")
def local_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("local")
    run_snakemake(directory, STUDY)
    return directory


@pytest.fixture(params=[False, True], ids=["no-accounting", "accounting"])
def cluster(request):
    with start_private_slurm(request.param) as cluster:
        cluster.accounting = request.param
        yield cluster


@pytest.mark.slurm
def test_study_survives_a_cancelled_job_and_an_edited_config(cluster, local_run, tmp_path):
    run_command(tmp_path, "init")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(STUDY))
    if cluster.accounting:
        profile = tmp_path / "slurm" / "config.yaml"
        text = re.sub(r"# (default-resources|  slurm_)", r"\1", profile.read_text())
        profile.write_text(text.replace("my-account", "lab").replace("my-partition", "main"))
    with start_snakemake(cluster, tmp_path) as (process, log):
        ppo_checkpoint = "results/runs/*/alpha=0/*/checkpoint.npz"
        checkpoint = wait_until(lambda: next(tmp_path.glob(ppo_checkpoint), None), "training")
        (tmp_path / "config.yaml").write_text("half: [edited")
        running = cluster.run_command("squeue", "--noheader", "--format=%i %k")
        cancelled = re.search(r"(\d+) rule_train\S*_0_0:", running)[1]
        cluster.run_command("scancel", cancelled)
        assert process.wait(900) == 0, log.read_text()[-5000:]

    assert "Resuming from the checkpoint" in (checkpoint.parent / "train.log").read_text()
    for name in ("robustness", "measures", "training", "delay"):
        path = f"results/tiny/cubes/lorenz/{name}.nc"
        xr.testing.assert_identical(
            *(xr.load_dataset(root / path) for root in (tmp_path, local_run))
        )
    table = cluster.run_command(
        "squeue", "--noheader", "--states=all", "--sort=i", "--format=%i %C %m %a %k"
    )
    jobs = [line.rpartition(":")[0].split() for line in table.splitlines()]  # without the tokens
    assert len(jobs) <= 3 + 3 + 5, table  # training, its retry, the short jobs in groups, summaries
    (snakemake_log,) = tmp_path.glob(".snakemake/log/*.log")
    submitted_rules = set(re.findall(r"^ *rule (\w+):", snakemake_log.read_text(), re.M))
    assert {"disturb", "find_tolerance", "disturb_baselines"} <= submitted_rules
    assert "rule_gather_disturbance" in table
    assert {cpus for _, cpus, *_ in jobs} == {"1"}
    first, retry = (job for job in jobs if job[4] == next(j[4] for j in jobs if j[0] == cancelled))
    assert first[2] != retry[2]
    assert not cluster.accounting or {job[3] for job in jobs} == {"lab"}


@pytest.mark.slurm
@pytest.mark.parametrize("cluster", [False], indirect=True)
def test_default_study_needs_at_most_130_submissions(cluster, tmp_path, monkeypatch):
    """With empty policy files and the partition down, every group waits in the queue."""
    run_command(tmp_path, "init")
    monkeypatch.chdir(tmp_path)
    plan = plan_study(yaml.safe_load(Path("config.yaml").read_text()))
    runs = [job for _, job in plan.simulations if job.rule == "train"]
    for path in (Path(name) for job in runs for name in job.outputs):
        with replace_atomically(path, {"inputs": compute_inputs_digest([])}):
            pass
    cluster.run_command("scontrol", "update", "PartitionName=main", "State=DOWN")
    with start_snakemake(cluster, tmp_path) as (_, output_file):
        log = wait_until(lambda: next(tmp_path.glob(".snakemake/log/*.log"), None), "its log")
        members = r"^ +rule (?:evaluate|measure|baselines):"
        wait_until(lambda: len(re.findall(members, log.read_text(), re.M)) == 502, "all groups")
        groups = log.read_text().count("Group job")
        wait_until(
            lambda: len(cluster.run_command("squeue", "--noheader").splitlines()) == groups,
            "the queue",
        )
        requests = cluster.run_command("squeue", "--noheader", "--format=%C %m %l").splitlines()
    assert len(output_file.read_text().splitlines()) < 50
    summaries = 2 * ["gather", "recommend"] + ["judge", "draw", "report"]
    assert len(runs) + groups + len(summaries) <= 130
    assert all(re.fullmatch(r"1 \d{3}M .*", line) for line in requests)


def test_requested_time_scales_with_steps_and_step_seconds():
    def list_training_minutes(**config):
        nodes = Graph.from_plan(plan_study({"systems": "ks", "seeds": 1, **config})).nodes.values()
        return [node.minutes for node in nodes if node.rule == "train"]

    default_minutes, long_minutes = list_training_minutes(
        sweep={"setting": "steps", "values": [2e6, 2e8]}
    )
    assert default_minutes <= 5 < 50 < long_minutes
    assert (
        list_training_minutes(systems="Pendulum-v1", resources={"step_seconds": 0.1})[0] * 60
        > 2e6 * 0.1
    )


def test_only_slow_simulators_get_smaller_groups(tmp_path):
    run_command(tmp_path, "init")
    slow = {"env": "Pendulum-v1", "resources": {"step_seconds": 0.01}, "alphas": 0, "seeds": 2}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"systems": ["lorenz", slow]}))
    output = run_process(tmp_path, BIN / "snakemake", "-n", "--profile", "slurm")
    groups = [
        [int(minutes) for minutes in re.findall(r"^ {8}resources: .*runtime=(\d+)", text, re.M)]
        for text in output.split("Group job ")[1:]
    ]
    assert max(map(len, groups)) == 28 and len(groups) < 20
    assert all(sum(minutes) <= 120 for minutes in groups if len(minutes) > 1)
    # 200 episodes of Pendulum's 200 steps take 7 minutes, and requests have a margin of five.
    assert {minutes for group in groups for minutes in group} & set(range(34, 40))
