"""The code identities of the stages, and the modules that their jobs import."""

import os
import shutil
import sys
from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest
from maxent_robustness.study.cache import code
from maxent_robustness.study.planning.start import write_specifications

from support.helpers import TINY, merge_config, plan_study, run_in_process, run_process
from support.user_cache import use_cache_directory

SIMULATION_STAGES = set(code.read_record()["versions"])
STAGES = {*SIMULATION_STAGES, *code.SUMMARY_STAGES}


def test_record_matches_the_source():
    assert not code.find_edits(), "After an edit of the simulation code, run `make stages`."


def test_record_has_no_summary_stage_and_no_summary_file():
    assert SIMULATION_STAGES.isdisjoint(code.SUMMARY_STAGES)
    assert not list(filter(code.is_summary_file, code.read_record()["files"]))
    assert not [
        file for file in code.read_record()["files"] if file.startswith(("analysis", "report"))
    ]


def test_each_prefix_in_the_stage_table_matches_a_file_and_names_known_stages():
    for prefix, stages in code._STAGES.items():
        assert any(file.startswith(prefix) for file in code.list_source_files()), prefix
        assert STAGES.issuperset(stages), prefix


def test_every_file_type_in_the_package_enters_the_identities():
    files = [path for path in code.PACKAGE_DIRECTORY.rglob("[!.]*") if path.is_file()]
    other_suffixes = {".json", ".typed", ".pyc", ".nbi", ".nbc"}  # records, markers and caches
    assert {path.suffix for path in files} <= {*code.SOURCE_SUFFIXES, *other_suffixes}


@pytest.fixture
def empty_cache(tmp_path):
    with use_cache_directory(tmp_path):
        yield


def clear_identity_caches():
    code._compute_identity.cache_clear()
    code._compute_recorded_file_digests.cache_clear()
    code._compute_summary_file_digests.cache_clear()


@pytest.fixture
def find_changed_stages(monkeypatch, empty_cache):
    """Return a function from {file: appended bytes} to the stages whose identity they change."""
    sources = {
        file: (code.PACKAGE_DIRECTORY / file).read_bytes() for file in code.list_source_files()
    }
    original_identities = code.get_identities(*STAGES)
    monkeypatch.setattr(code, "compute_content_digest", cache(code.compute_content_digest))

    def find(additions):
        edited = sources | {file: sources.get(file, b"") + text for file, text in additions.items()}
        monkeypatch.setattr(
            code,
            "_read_sources",
            lambda summary_files: {
                file: source
                for file, source in edited.items()
                if code.is_summary_file(file) == summary_files
            },
        )
        clear_identity_caches()
        identities = code.get_identities(*STAGES)
        return {stage for stage in STAGES if identities[stage] != original_identities[stage]}

    yield find
    clear_identity_caches()


def test_edit_of_each_file_changes_exactly_its_stages(find_changed_stages):
    for file in code.list_source_files():
        assert find_changed_stages({file: b"\nX = 1\n"}) == set(code.get_stages(file)), file
    assert find_changed_stages({"new_directory/module.py": b""}) == STAGES


def test_comments_and_docstrings_change_no_stage(find_changed_stages):
    files = [file for file in code.list_source_files() if file.endswith(".py")]
    assert not find_changed_stages(dict.fromkeys(files, b'\n# a comment\n"""a docstring"""\n'))


@pytest.mark.parametrize(
    ("file", "expected_stages"),
    [
        ("reporting/html/page.html", {"report"}),
        ("reporting/figures/new_figure.py", {"draw", "report"}),
        ("analysis/verdicts.py", {"judge", "draw", "report"}),
        ("analysis/new_statistic.py", set(code.SUMMARY_STAGES)),
    ],
)
def test_edit_of_a_summary_file_needs_no_new_record(find_changed_stages, file, expected_stages):
    edits = code.find_edits()
    assert find_changed_stages({file: b"\nX = 1\n"}) == expected_stages
    assert code.find_edits() == edits


@pytest.mark.parametrize(
    ("file", "expected_stages"),
    [
        ("systems/builtin/lorenz.py", {"lorenz"}),
        ("training/new_learner.py", {"train"}),
        ("disturbances/kinds/new_disturbance.py", {"disturb", "disturbance_kinds"}),
        ("measures/new_measure.py", {"measure", "extra", "disturb"}),
        ("measures/extra/new_measure.py", {"extra"}),
        ("study/planning/plan.py", set()),
        ("cli.py", set()),
    ],
)
def test_edit_reruns_no_unrelated_simulation(find_changed_stages, file, expected_stages):
    assert find_changed_stages({file: b"\nX = 1\n"}) & SIMULATION_STAGES == expected_stages


def test_simulation_identity_reads_no_summary_file(monkeypatch):
    read_bytes, paths = Path.read_bytes, []
    monkeypatch.setattr(Path, "read_bytes", lambda path: paths.append(path) or read_bytes(path))
    clear_identity_caches()
    code.get_identities(*SIMULATION_STAGES)
    files = [path.relative_to(code.PACKAGE_DIRECTORY).as_posix() for path in paths]
    assert files and not list(filter(code.is_summary_file, files))


def test_summary_files_are_parsed_only_once(monkeypatch, empty_cache):
    clear_identity_caches()
    expected = code.get_identities("report")
    code._compute_identity.cache_clear()
    code._compute_summary_file_digests.cache_clear()
    monkeypatch.setattr(code, "compute_content_digest", None)
    assert code.get_identities("report") == expected


# The script of a job's process. It prints the file of every module that the job has imported.
LIST_MODULES_SCRIPT = (
    "import sys; from maxent_robustness.cli import main; assert main(sys.argv[1:]) == 0; "
    "print(*(getattr(m, '__file__', None) for m in list(sys.modules.values())), sep='\\n')"
)
COMMAND_FILES = {"cli.py", "version.py", "study/job_logs.py"}
"""Every job imports these to start and to log, and no result depends on them."""


@pytest.fixture(scope="module")
def job_imports(tmp_path_factory):
    """Run a study. Return (job, imported files) for the first job of each rule and stage."""
    config = merge_config(
        TINY,
        training={"disturbances": [{"kind": "bias", "level": [0, 0.1]}]},
        evaluation={
            "disturbances": [{"kind": "delay", "levels": [1]}],
            "scenario": [{"kind": "action_delay", "level": 1}],
        },
        measures={"extra": "hessian_trace_score", "score_episodes": 4},
    )
    imports = {}
    with chdir(tmp_path_factory.mktemp("imports")):
        write_specifications(plan := plan_study(config))
        for job in {job.outputs[0]: job for job in plan.jobs_by_output.values()}.values():
            if job.rule in ("publish", "partial", "archive"):
                continue
            if (key := (job.rule, *job.code)) in imports:
                run_in_process(job)
            else:
                arguments = sys.executable, "-c", LIST_MODULES_SCRIPT, job.rule, job.outputs[0]
                imports[key] = job, list(map(Path, run_process(".", *arguments).splitlines()))
    return list(imports.values())


def test_each_job_imports_only_files_of_its_stages(job_imports):
    covered = {stage for job, _ in job_imports for stage in job.code}
    assert covered == STAGES - {"ks", "user_system", "import"}
    missing_entries = [
        (job.rule, file)
        for job, paths in job_imports
        for path in paths
        if path.is_relative_to(code.PACKAGE_DIRECTORY)
        and (file := path.relative_to(code.PACKAGE_DIRECTORY).as_posix()) not in COMMAND_FILES
        and job.code.keys().isdisjoint(code.get_stages(file))
    ]
    assert not missing_entries, "Add each stage to the file's entry in code._STAGES."


@pytest.mark.parametrize("rule", ["train", "evaluate", "measure", "baselines"])
def test_simulation_job_imports_no_slow_library(job_imports, rule):
    slow_libraries = {"xarray", "pydantic", "matplotlib", "pandas"}
    if rule != "measure":
        slow_libraries.add("torch")
    paths = next(paths for job, paths in job_imports if job.rule == rule)
    assert not [path for path in paths if slow_libraries.intersection(path.parts)]


def test_kernel_cache_follows_a_constant_in_a_file_without_kernels(tmp_path):
    package = shutil.copytree(
        code.PACKAGE_DIRECTORY,
        tmp_path / code.PACKAGE_DIRECTORY.name,
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    script = (
        "import numpy as np; "
        "from maxent_robustness.controllers.mlp_actor import _compute_state_dependent_std as std; "
        "from maxent_robustness.numerics.jit import entry_kernel; "
        "head, activations = np.float32([9]), np.zeros((1, 1), np.float32); "
        "print(np.log(entry_kernel(std.py_func)(head, activations, 0, 0, False)))"
    )
    variables = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}

    def compute_max_log_std():
        return float(run_process(tmp_path, sys.executable, "-c", script, env=variables))

    assert compute_max_log_std() == pytest.approx(2)
    assert list(tmp_path.glob("maxent-robustness/numba/**/*.nbc"))
    source = package / "controllers" / "mlp_policy.py"
    source.write_text(source.read_text().replace("= -20.0, 2.0", "= -20.0, 3.0"))
    assert compute_max_log_std() == pytest.approx(3)
