"""Killed and failed jobs, full disks and corrupt caches."""

import os
import resource
import subprocess
import sys
import time

import pytest
import xarray as xr
from maxent_robustness.study.planning.freshness import inspect_results
from maxent_robustness.study.planning.start import write_specifications

from support.helpers import (
    BIN,
    ROOT,
    TINY,
    create_random_policy,
    merge_config,
    parse_job_counts,
    plan_study,
    run_command,
    run_process,
    run_snakemake,
)


def plan_run(directory, monkeypatch, **changes):
    monkeypatch.chdir(directory)
    plan = plan_study(merge_config(TINY, **changes))
    write_specifications(plan)
    return plan.gathers[0].cells[1].run


def test_killed_training_resumes_to_the_same_bytes(tmp_path, monkeypatch):
    run = plan_run(tmp_path, monkeypatch, training={"steps": 600_000, "hidden": [64, 64]})
    policy, checkpoint = tmp_path / run.get_policy_path(), tmp_path / run.checkpoint
    with subprocess.Popen(
        [BIN / "maxent-robustness", "train", run.get_policy_path()], stderr=subprocess.DEVNULL
    ) as job:
        while not checkpoint.exists() and job.poll() is None:
            time.sleep(0.01)
        job.kill()
    assert checkpoint.exists() and not policy.exists()
    assert "Resuming from the checkpoint" in run_command(tmp_path, "train", run.get_policy_path())
    resumed = policy.read_bytes()
    assert "Resuming" not in run_command(tmp_path, "train", run.get_policy_path())
    assert policy.read_bytes() == resumed


def test_full_disk_leaves_no_file(tmp_path, monkeypatch):
    run = plan_run(tmp_path, monkeypatch)
    run_command(tmp_path, "train", run.get_policy_path())
    for path in (tmp_path / run.directory).iterdir():
        path.unlink()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    output = run_command(
        tmp_path, "train", run.get_policy_path(), preexec_fn=limit_file_size, check=False
    )
    assert "disk" in output and "Traceback" not in output
    assert not list((tmp_path / run.directory).iterdir())


def test_failed_run_stops_no_other_run_and_is_reported_as_missing(study):
    unstable = {
        "name": "hot",
        "env": "lorenz",
        "alphas": 0,
        "options": {"time_step": 1, "substeps": 1},
    }
    config = merge_config(TINY, systems=[unstable, "lorenz"], alphas=[0, 0.01, 0.1, 1e300])
    output = run_snakemake(study, config, check=False)
    assert "system hot, alpha 0, seed 0, by step 2048" in output
    assert (
        "train failed 2 times" in output and "Next: fix" in output and len(output.splitlines()) < 50
    )
    assert len(list(study.glob("results/runs/**/policy.nc"))) == 3

    next(study.glob("results/runs/*/alpha=0.1/seed=0/evaluation-*/noise=0.1.nc")).unlink()
    assert parse_job_counts(run_snakemake(study, config, "partial")) == {
        "evaluate": 1,
        "partial": 1,
    }
    partial = study / "results" / "tiny" / "partial"
    cube = xr.load_dataset(partial / "cubes" / "lorenz" / "robustness.nc")
    assert cube["missing"].all(["seed", "noise"]).values.tolist() == [False, False, False, True]
    assert cube["cost"].isnull().any(["start", "episode"]).equals(cube["missing"])
    assert (partial / "figures" / "excess_risk.png").exists()
    page = (partial / "report.html").read_text()
    assert "(α = 1e+300 seed 0) missing" in page and "<strong>hot.</strong> Missing" in page

    killed = next(study.glob("results/runs/*/alpha=0.1/seed=0/measures-*.nc"))
    killed.unlink()
    killed.with_suffix(".log").write_text("process 1 on another node\n")
    assert parse_job_counts(run_snakemake(study, config, "partial", "-n")) == {"partial": 1}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"env": "CartPole-v1"}, "Discrete action space"),
        (
            {"env": f"{ROOT}/tests/support/nonconforming_envs.py:create_normalised"},
            "running normaliser",
        ),
        ({"env": "ks", "options": {"length": 14}}, "no Kuramoto-Sivashinsky equilibrium E"),
    ],
)
def test_invalid_environment_stops_the_study_before_any_job(entry, message, tmp_path):
    output = run_snakemake(tmp_path, merge_config(TINY, systems=["lorenz", entry]), check=False)
    assert message in output and "Traceback" not in output
    assert not (tmp_path / "results" / "runs").exists()


@pytest.mark.slow
def test_partial_directory_is_removed_when_the_study_completes(study):
    run_snakemake(study, TINY, "partial")
    assert (study / "results/tiny/partial/report.html").exists()
    assert parse_job_counts(run_snakemake(study, merge_config(TINY, resources={"threads": 2}))) == {
        "report": 1,
        "publish": 1,
    }
    assert not (study / "results/tiny/partial").exists()


KERNEL = (
    "import gymnasium, maxent_robustness; env = gymnasium.make('maxent_robustness/Lorenz-v0'); "
    "env.reset(seed=0); print(env.step([0, 0, 0])[1])"
)


def test_corrupt_full_or_unwritable_cache_changes_no_result(tmp_path):
    def run_step(cache, **options):
        variables = {**os.environ, "HOME": str(cache), "XDG_CACHE_HOME": str(cache)}
        return run_process(tmp_path, sys.executable, "-c", KERNEL, env=variables, **options)

    expected = run_step(tmp_path / "cache")
    index, *_ = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:50])
    for path in (machine_code := list(tmp_path.rglob("*.nbc"))):
        content = path.read_bytes()
        path.write_bytes(content[:1000] + bytes(2000) + content[3000:])
    assert run_step(tmp_path / "cache") == expected
    assert all(bytes(2000) not in path.read_bytes()[:3000] for path in machine_code)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert run_step(tmp_path / "full", preexec_fn=limit_file_size) == expected
    assert run_step("/dev/null/home") == expected
    environment_without_home = {**os.environ, "HOME": "/dev/null/home", "XDG_CACHE_HOME": ""}
    assert (
        parse_job_counts(run_snakemake(tmp_path, TINY, "-n", env=environment_without_home))["train"]
        == 2
    )


@pytest.mark.parametrize("content", ["[1]", "7", '"text"', "{"])
def test_malformed_checksum_cache_changes_no_result(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("maxent_robustness.storage.cache.get_cache_directory", lambda: tmp_path)
    create_random_policy([3, 3]).save(tmp_path / "a.nc")
    expected = inspect_results(["a.nc"])
    (saved,) = (tmp_path / "trailers").glob("*.json")
    saved.write_text(content)
    assert inspect_results(["a.nc"]) == expected


def test_files_open_where_locks_do_not_work(tmp_path):
    (tmp_path / "locks.c").write_text(
        "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }"
    )
    run_process(tmp_path, "cc", "-shared", "-fPIC", "locks.c", "-o", "locks.so")
    create_random_policy([3, 3]).save(tmp_path / "a.nc")
    variables = {**os.environ, "LD_PRELOAD": str(tmp_path / "locks.so")}
    del variables["HDF5_USE_FILE_LOCKING"]
    reference_script = "import netCDF4; netCDF4.Dataset('a.nc')"
    run_process(tmp_path, sys.executable, "-c", reference_script, env=variables, check=False)
    load_script = "import maxent_robustness as mr; mr.load_policy('a.nc')"
    for script in (f"{load_script}.save('b.nc')", f"import netCDF4; {load_script}"):
        run_process(tmp_path, sys.executable, "-c", script, env=variables)
