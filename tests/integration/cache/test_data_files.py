"""The data files that a user's code reads belong to its identity and to the archive."""

import os
import shelve
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
import scipy.io
import xarray as xr
from maxent_robustness.errors import UserError
from maxent_robustness.storage.checksum import read_trailer
from maxent_robustness.study.cache import late_sources
from maxent_robustness.study.jobs import publish
from maxent_robustness.study.planning.start import write_specifications

from support.helpers import (
    BIN,
    count_pending_jobs,
    format_notices,
    merge_config,
    plan_study,
    run_command,
)
from support.user_projects import (
    CONFIG,
    PLANT,
    pack_and_move,
    plan_plant_study,
    train_policy,
    write_file,
)

LATE = "({}) if self.seed > 9 else 0"
"""A cost that the probe for the identity does not evaluate, since its episodes have small seeds."""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project [1]").mkdir()
    monkeypatch.chdir(tmp_path / "project [1]")


def write_plant(cost, imports=""):
    write_file("plant.py", PLANT.format(imports=imports, cost=cost))


def get_run(plan):
    return plan.gathers[0].cells[0].run


def list_locations(plan):
    return sorted(source.place for source in plan.sources)


def read_late_sources(plan):
    return late_sources.list_late_sources(
        [read_trailer(Path(get_run(plan).get_policy_path())).notes]
    )


def test_changed_file_gives_new_run_and_undoing_the_change_needs_no_training():
    write_plant("np.loadtxt('gain.csv')")
    write_file("gain.csv", "0.5")
    first = plan_plant_study()
    assert train_policy(first)["history_cost"] == 0.5
    write_file("gain.csv", "1.5")
    second = plan_plant_study()
    assert get_run(second) != get_run(first) and "gain.csv has changed" in format_notices(second)
    queued = run_command(".", "train", get_run(first).get_policy_path(), check=False)
    assert "gain.csv has changed since this job was planned" in queued
    write_file("gain.csv", "0.5")
    assert count_pending_jobs(plan_plant_study())["train"] == 0


def test_files_of_every_reader_are_in_the_identity_and_the_archive():
    write_file("no extension", "1")
    write_file("a/gain.dat", "2")
    write_file("b/gain.dat", "4")
    write_file("table.tsv", "value\n8")
    scipy.io.savemat("model.mat", {"value": 16.0})
    xr.Dataset({"value": 32.0}).to_netcdf("field.nc")
    with closing(sqlite3.connect("parts.db")) as database:
        database.execute("create table parts as select 64 as value")
    write_file("model/main.xml", "<mujoco><include file='options.xml'/></mujoco>")
    write_file("model/options.xml", "<mujoco><option density='128'/></mujoco>")
    write_file("child.txt", "256")
    write_file("solver.py", "print(open('child.txt').read())")
    write_file("unused.csv", "0")
    imports = """
import mujoco, netCDF4, pandas, pathlib, scipy.io, sqlite3, subprocess, sys
VALUE = (
    float(open('no extension').read()) + np.loadtxt('a/gain.dat')
    + float((pathlib.Path(__file__).parent / 'b/gain.dat').read_text())
    + pandas.read_csv('table.tsv')['value'][0] + scipy.io.loadmat('model.mat')['value'].item()
    + netCDF4.Dataset('field.nc')['value'][...]
    + sqlite3.connect('parts.db').execute('select * from parts').fetchone()[0]
    + mujoco.MjModel.from_xml_path('model/main.xml').opt.density
    + float(subprocess.check_output([sys.executable, 'solver.py']))
)
open('/proc/self/status').read(), open('/dev/urandom', 'rb').read(1)
"""
    write_plant("VALUE", imports)
    plan = plan_plant_study()
    assert list_locations(plan) == [
        "a/gain.dat",
        "b/gain.dat",
        "child.txt",
        "field.nc",
        "model.mat",
        "model/main.xml",
        "model/options.xml",
        "no extension",
        "parts.db",
        "plant.py",
        "solver.py",
        "table.tsv",
    ]
    keys = [source.key for source in plan.sources]
    assert len(set(keys)) == len(keys)
    pack_and_move(plan)
    restored = plan_plant_study()
    assert get_run(restored) == get_run(plan)
    assert train_policy(restored)["history_cost"] == 511 and not read_late_sources(restored)


def test_file_that_only_a_worker_process_reads_is_tracked():
    imports = "import os, sys\nIS_WORKER = sys.argv[0] == '-c'"
    write_plant("np.loadtxt('late.csv') if IS_WORKER else 0", imports)
    write_file("late.csv", "1")
    write_specifications(plan := plan_plant_study())
    assert list_locations(plan) == ["plant.py"]
    run_command(".", "train", get_run(plan).get_policy_path(), "--threads", 2)
    assert [source.place for source in read_late_sources(plan)] == ["late.csv"]


def test_late_files_listings_and_options_make_the_result_stale_also_after_a_move():
    cost = (
        "np.loadtxt('late.csv') + len(glob.glob('winds/*.csv'))"
        " + sum(np.loadtxt('loads/' + n) for n in os.listdir('loads') if n.endswith('.txt'))"
    )
    imports = "import glob, os"
    source = PLANT.format(imports=imports, cost=LATE.format(cost))
    write_file("plant.py", source + "\n    def __init__(self, mesh): pass\n")
    for name in ("late.csv", "winds/a.csv", "loads/a.txt", "mesh.bin"):
        write_file(name, "1")
    entry = {"options": {"mesh": "mesh.bin"}}
    assert train_policy(plan_plant_study(**entry))["history_cost"] == 3
    Path.cwd().rename("../moved")
    plan = plan_plant_study(**entry)
    write_file("winds/notes.md", "1")
    write_file("loads/notes.md", "1")
    assert count_pending_jobs(plan)["train"] == 0
    for name in ("winds/b.csv", "loads/b.txt"):
        write_file(name, "1")
        assert count_pending_jobs(plan)[
            "train"
        ] == 1 and f"{Path(name).parent}/*" in format_notices(plan)
        Path(name).unlink()
    for name in ("late.csv", "mesh.bin"):
        write_file(name, "2")
        assert count_pending_jobs(plan)["train"] == 1 and f"{name} has changed" in format_notices(
            plan
        )
        # Results that were computed before the edit cannot be published with later ones.
        with pytest.raises(UserError, match=name):
            publish._check_late_sources([read_trailer(Path(get_run(plan).get_policy_path()))])
        write_file(name, "1")
    archived = {name for source in read_late_sources(plan) for name, _ in source.list_files()}
    assert archived == {"late.csv", "winds/a.csv", "loads/a.txt", "mesh.bin"}


def test_file_that_appears_changes_the_identity():
    write_plant("sum(np.loadtxt(p) for p in pathlib.Path('data').rglob('*.csv'))", "import pathlib")
    write_file("data/a.csv", "1")
    assert list_locations(plan_plant_study()) == ["data/a.csv", "plant.py"]
    write_file("data/more/b.csv", "1")
    assert list_locations(plan_plant_study()) == ["data/a.csv", "data/more/b.csv", "plant.py"]


def test_logs_caches_and_results_cause_no_rerun():
    imports = """
import glob, json, os, pathlib
os.makedirs('logs', exist_ok=True)
pathlib.Path(f'logs/{len(os.listdir("logs"))}.txt').write_text('started')
os.system('date +%N > solver.out') or open('solver.out').read()
[open(name, 'rb').read() for name in glob.glob('results/**/*.json', recursive=True)]

def get_cost(seed):
    path = pathlib.Path('memo.json')
    memo = json.loads(path.read_text()) if path.exists() else {}
    if str(seed) not in memo:
        path.write_text(json.dumps(memo | {seed: 1}))
    print(seed, file=open('steps.log', 'a'))
    return 1
"""
    write_plant("get_cost(self.seed)", imports)
    first = plan_plant_study()
    assert list_locations(first) == ["memo.json", "plant.py"]
    planned_memo = Path("memo.json").read_text()
    train_policy(first)
    assert Path("memo.json").read_text() != planned_memo
    assert not [file for source in read_late_sources(first) for file in source.list_files()]
    second = plan_plant_study()
    assert get_run(second) == get_run(first) and count_pending_jobs(second)["train"] == 0
    pack_and_move(second)
    assert get_run(plan_plant_study()) == get_run(first)


@pytest.mark.parametrize("cost", ["read_gain()", LATE.format("read_gain()")])
def test_shelf_that_is_only_read_is_an_input(cost):
    imports = """
import functools, shelve

@functools.cache
def read_gain():
    with shelve.open('shelf.db') as shelf:
        return shelf['gain']
"""
    write_plant(cost, imports)
    with shelve.open("shelf.db") as shelf:
        shelf["gain"] = 1
    assert (
        train_policy(plan_plant_study())["history_cost"] == 1
        and count_pending_jobs(plan_plant_study())["train"] == 0
    )
    with shelve.open("shelf.db") as shelf:
        shelf["gain"] = 2
    assert count_pending_jobs(plan_plant_study())["train"] == 1


def test_settings_that_are_saved_again_are_an_input_and_a_counter_is_not():
    imports = """
import json, pathlib
path, counter = pathlib.Path('settings.json'), pathlib.Path('counter')
path.write_text(json.dumps(SETTINGS := {'gain': 0, 'mass': 1} | json.loads(path.read_text())))
counter.write_text(str(int(counter.read_text()) + 1))
"""
    write_plant("SETTINGS['gain']", imports)
    write_file("settings.json", '{"gain": 1}')
    write_file("counter", "0")
    first = plan_plant_study()
    assert list_locations(first) == ["plant.py", "settings.json"] and not Path("results").exists()
    assert (
        train_policy(first)["history_cost"] == 1
        and count_pending_jobs(plan_plant_study())["train"] == 0
    )
    write_file("settings.json", '{"gain": 2}')
    assert count_pending_jobs(plan_plant_study())["train"] == 1


def test_cache_that_is_always_saved_and_that_only_jobs_extend_causes_no_rerun():
    imports = """
import pathlib, sys
path = pathlib.Path('commands')
path.write_text(' '.join(sorted({*path.read_text().split(), sys.argv[1]})))
"""
    write_plant("0", imports)
    write_file("commands", "")
    train_policy(first := plan_plant_study())
    assert list_locations(first) == ["commands", "plant.py"]
    assert (
        Path("commands").read_text() == "probe train"
        and count_pending_jobs(plan_plant_study())["train"] == 0
    )


def test_file_that_two_systems_save_with_different_content_causes_no_rerun():
    constructor = """
    def __init__(self, gain):
        open('last_gain').read()
        print(gain, file=open('last_gain', 'w'))
"""
    write_file("plant.py", PLANT.format(imports="", cost="0") + constructor)
    write_file("last_gain", "")
    systems = [{"name": n, "env": "plant.py:Plant", "options": {"gain": n}} for n in "ab"]
    first = plan_study(config := merge_config(CONFIG, systems=systems))
    train_policy(first)
    assert plan_study(config).jobs_by_output.keys() == first.jobs_by_output.keys()


def test_edit_during_a_job_makes_its_result_stale():
    imports = "import functools, os, sys\n@functools.cache\ndef get_cost():\n"
    imports += "    return np.loadtxt('late.csv') + os.system('./edit')"
    write_file("edit", "#!/bin/sh\necho 2 > late.csv", 0o755)
    write_plant("0 if 'probe' in sys.argv else get_cost()", imports)
    write_file("late.csv", "1")
    assert train_policy(plan := plan_plant_study())["history_cost"] == 1
    assert count_pending_jobs(plan)["train"] == 1 and "late.csv has changed" in format_notices(plan)


def test_checkpoint_is_discarded_if_a_late_file_has_changed():
    imports = "import os, time\nDELAY = float(os.environ.get('MAXENT_DELAY', 0))"
    write_plant(LATE.format("time.sleep(DELAY) or np.loadtxt('late.csv')"), imports)
    write_file("late.csv", "1")
    config = merge_config(CONFIG, systems=[{"env": "plant.py:Plant"}], training={"steps": 400})
    write_specifications(plan := plan_study(config))
    run = get_run(plan)
    arguments = BIN / "maxent-robustness", "train", run.get_policy_path()
    with subprocess.Popen(arguments, env={**os.environ, "MAXENT_DELAY": "0.05"}) as job:
        while not Path(run.checkpoint).exists() and job.poll() is None:
            time.sleep(0.01)
        job.kill()
    assert not late_sources.has_changed_inputs(Path(run.access_log))
    write_file("late.csv", "2")
    output = run_command(".", "train", run.get_policy_path())
    assert "had read has changed" in output and "Resuming" not in output
    assert (xr.load_dataset(run.get_policy_path())["history_cost"] == 2).all()
    assert not Path(run.access_log).exists()


def test_controller_file_of_any_extension_is_in_its_identity():
    write_plant("0")
    write_file("controller.py", "def act(y):\n    return float(open('gains.cfg').read()) * y")
    write_file("gains.cfg", "1")
    config = {key: value for key, value in CONFIG.items() if key != "alphas"}
    treatments = [{"name": "p", "controller": "controller.py:act"}]
    plan = plan_study(
        merge_config(config, systems=[{"env": "plant.py:Plant"}], treatments=treatments)
    )
    assert "gains.cfg" in list_locations(plan)


def test_subprocess_keeps_its_own_sitecustomize(monkeypatch):
    write_file("../site/sitecustomize.py", "import os\nos.environ['GAIN'] = '3'")
    monkeypatch.setenv("PYTHONPATH", str(Path("../site").resolve()), prepend=os.pathsep)
    imports = """
import os, subprocess, sys
del os.environ['GAIN']
assert subprocess.check_output([sys.executable, '-c', 'import os; os.environ["GAIN"]']) == b''
"""
    write_plant("0", imports)
    assert "plant.py" in list_locations(plan_plant_study())
