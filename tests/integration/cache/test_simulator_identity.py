"""A simulator's identity covers the code that it loads, and its archive is complete."""

import os
from pathlib import Path

import pytest
import xarray as xr
from maxent_robustness.storage.checksum import read_trailer

from support.helpers import count_pending_jobs, format_notices, run_command, run_jobs, run_process
from support.user_projects import PLANT, pack_and_move, plan_plant_study, train_policy, write_file


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def compile_library(name, source, *options):
    write_file("../source.c", source)
    run_process(".", "cc", "-shared", "-fPIC", "../source.c", "-o", name, *options)


def test_all_loaded_code_is_in_the_identity_and_the_archive():
    external_directory = Path("../elsewhere")
    imports = (
        "import ctypes, importlib, os, runpy, subprocess, sys\n"
        "sys.path.insert(0, 'hidden'); import after_path\n"
        "import linked; exec(open('executed.py').read())\n"
        "library = ctypes.CDLL('./libouter.so')"
    )
    terms = (
        "after_path.X + importlib.import_module('by' + '_name').X + runpy.run_path('run.py')['X']"
        " + library.outer() + int(subprocess.check_output('./solver'))"
        " + linked.X + X + int(open('data/linked/table').read())"
    )
    write_file(external_directory / "plant_v2.py", PLANT.format(imports=imports, cost=terms))
    Path("plant.py").symlink_to(external_directory / "plant_v2.py")
    contents = {
        "hidden/after_path.py": "X = 1",
        external_directory / "by_name.py": "X = 1",
        "run.py": "X = 1",
        "executed.py": "X = 1",
        "solver": "#!/bin/sh\necho 1",
        external_directory / "tables/table": "1",
    }
    for path, text in contents.items():
        write_file(path, text, 0o755)
    Path("data").mkdir()
    Path("data/linked").symlink_to(".." / external_directory / "tables")
    compile_library("libinner.so", "int inner() { return 1; }")
    outer = "int inner(); int outer() { return inner(); }"
    compile_library("libouter.so", outer, "-L.", "-linner", "-Wl,-rpath,$ORIGIN")
    for version in (1, 2):
        write_file(f"versions/{version}.py", f"X = {version}")
    Path("linked.py").symlink_to("versions/1.py")

    first = plan_plant_study(depends_on="data")
    assert sorted(source.place for source in first.sources) == [
        "by_name.py",
        "data",
        "executed.py",
        "hidden/after_path.py",
        "libinner.so",
        "libouter.so",
        "linked.py",
        "plant.py",
        "run.py",
        "solver",
    ]
    Path("linked.py").unlink()
    Path("linked.py").symlink_to("versions/2.py")
    assert plan_plant_study(depends_on="data").gathers != first.gathers
    for path, text in contents.items():
        write_file(path, text.replace("1", "2"), 0o755)
    compile_library("libinner.so", "int inner() { return 2; }")
    second = plan_plant_study(depends_on="data")
    unchanged = set(first.sources) & set(second.sources)
    assert {source.place for source in unchanged} == {"plant.py", "libouter.so"}
    assert first.gathers[0].cells[0].run != second.gathers[0].cells[0].run

    pack_and_move(second)
    restored = plan_plant_study(depends_on="data")
    assert restored.gathers[0].cells == second.gathers[0].cells
    assert train_policy(restored)["history_cost"] == 16


def test_module_that_only_training_imports_is_tracked():
    write_file(
        "plant.py", PLANT.format(imports="", cost="__import__('rare').X if self.seed > 9 else 0")
    )
    write_file("rare.py", "X = 1")
    train_policy(plan := plan_plant_study())
    assert "train" not in count_pending_jobs(plan)
    write_file("rare.py", "X = 2")
    assert count_pending_jobs(plan)["train"] == 1 and "rare.py has changed" in format_notices(plan)
    assert train_policy(plan)["history_cost"] == 2
    assert read_trailer(Path(plan.gathers[0].cells[0].run.get_policy_path())).notes["also_loaded"]


def test_upgraded_distribution_gives_new_paths_and_stops_queued_jobs(monkeypatch):
    site = Path("../site-packages").resolve()
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.syspath_prepend(site)

    def install_and_plan(version):
        write_file(site / "tanks/__init__.py", PLANT.format(imports="", cost=version))
        write_file(site / "tanks.dist-info/METADATA", f"Name: tanks\nVersion: {version}\n")
        write_file(site / "tanks.dist-info/top_level.txt", "tanks")
        return plan_plant_study(env="tanks:Plant")

    old = run_jobs(install_and_plan(1.0), until="gather")
    assert xr.load_dataset(old.gathers[0].outputs[0]).attrs["simulator_version"] == "tanks 1.0"
    new = install_and_plan(2.0)
    assert "tanks went from version 1.0 to 2.0" in format_notices(new)
    assert not {job.outputs[0] for _, job in new.simulations} & old.jobs_by_output.keys()
    queued = run_command(".", "baselines", old.gathers[0].baselines, check=False)
    assert "tanks has changed since this job was planned" in queued


def test_distribution_and_helper_kernel_that_only_jobs_load_are_tracked(monkeypatch):
    site = Path("../site-packages").resolve()
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.syspath_prepend(site)
    write_file(
        "kernel.py", "import numba, helper\ncost = numba.njit(cache=True)(lambda: helper.inner())"
    )
    cost = "__import__('kernel').cost() + __import__('tanks').X"
    write_file("plant.py", PLANT.format(imports="", cost=cost))
    write_file(site / "tanks.dist-info/top_level.txt", "tanks")
    for inner, version, cause in ((1, 10, ""), (2, 10, "helper.py has"), (2, 20, "tanks has")):
        write_file("helper.py", f"import numba\ninner = numba.njit(lambda: {inner})")
        write_file(site / "tanks.py", f"X = {version}")
        write_file(site / "tanks.dist-info/METADATA", f"Name: tanks\nVersion: {version}\n")
        plan = plan_plant_study(resources={"check_first": False})
        assert count_pending_jobs(plan)["train"] == 1 and cause in format_notices(plan)
        policy = train_policy(plan)
        assert policy["history_cost"] == inner + version
        assert f"tanks {version}" in policy.attrs["simulator_version"]


def test_library_that_is_built_on_first_use_gives_a_stable_identity(monkeypatch):
    write_file("a.c", "int f() { return 1; }")
    build_once = "import ctypes, os\nos.path.exists('a.so') or os.system('cc -shared -o a.so a.c')"
    write_file("plant.py", PLANT.format(imports=build_once, cost="ctypes.CDLL('./a.so').f()"))
    first = plan_plant_study()
    monkeypatch.setenv("ANOTHER", "shell")
    assert plan_plant_study().gathers == first.gathers and "a.so" in [
        source.place for source in first.sources
    ]


def test_planning_does_not_step_the_simulator_without_check_first():
    write_file("plant.py", PLANT.format(imports="", cost="open('stepped', 'w').close() or 0"))
    assert (
        plan_plant_study(resources={"check_first": False}).gathers[0].cells
        and not Path("stepped").exists()
    )
