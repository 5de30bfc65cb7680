"""The digests and locations of a user's files."""

import glob
import shutil
from pathlib import Path, PurePath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.study.cache import late_sources, sources
from maxent_robustness.study.cache.access_log import Recorder

from support.errors import assert_error
from support.user_projects import (
    write_file,
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project [1]").mkdir()
    monkeypatch.chdir(tmp_path / "project [1]")


def test_project_that_is_the_python_prefix_keeps_its_own_files(monkeypatch):
    monkeypatch.setattr("sys.prefix", str(project := Path.cwd()))
    recorder = Recorder("log", str(project), [], 0)
    names = "gain.csv", "lib/helper.py", "bin/python", "lib/python3.15/site-packages/a.py"
    actual = [recorder.is_library_path(str(project / name)) for name in names]
    assert actual == [False, False, True, True]


@given(st.integers(1, 1000), st.sampled_from(["{}.csv", "d/{}.csv", "{}/a[1].x", "/o/{0}/{0}"]))
def test_merged_patterns_are_few_and_match_every_path(path_count, template):
    paths = [template.format(index) for index in range(path_count)]
    patterns = late_sources._merge_into_patterns(paths)
    assert len(patterns) <= 300
    for path in paths[:: path_count // 5 + 1]:
        assert any(PurePath(path).full_match(pattern) for pattern in patterns)


def test_pattern_outside_the_project_is_restored_under_its_link():
    write_file("../store [2]/a.csv", "1")
    pattern = Path(glob.escape(str(Path("../store [2]").resolve())), "*.csv")
    source = sources.Source.from_pattern(pattern, "data/*.csv", Path.cwd())
    assert [name for name, _ in source.list_files()] == ["data/a.csv"]


def test_cached_checksum_of_a_large_file_follows_an_edit_that_keeps_its_mtime(monkeypatch):
    monkeypatch.setattr(sources, "_MIN_CACHED_BYTES", 1)
    np.save("a.npy", 1.0)
    np.save("b.npy", 2.0)
    first = sources.compute_path_digest(Path("a.npy"))
    assert sources.compute_path_digest(Path("a.npy")) == first
    shutil.copystat("a.npy", "b.npy")
    Path("b.npy").replace("a.npy")
    assert sources.compute_path_digest(Path("a.npy")) != first


def test_missing_file_is_a_user_error():
    with assert_error("file-not-found", "gain.csv"):
        sources.compute_path_digest(Path("gain.csv"))


def test_syntax_error_names_the_file_and_line():
    write_file("plant.py", "x = 1\ndef")
    with assert_error("syntax-error", "plant.py", "line 2"):
        sources.compute_path_digest(Path("plant.py"))
