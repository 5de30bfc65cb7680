"""Installation from a wheel and from git, and the files that `init` creates."""

import sys

import pytest
import yaml

from support.helpers import ROOT, TINY, run_command, run_process


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_in_empty_directory(source, tmp_path):
    run_process(tmp_path, sys.executable, "-m", "venv", "venv")
    bin_directory, requirement = tmp_path / "venv" / "bin", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_process(tmp_path, bin_directory / "pip", "wheel", "--no-deps", ROOT)
        requirement = next(tmp_path.glob("*.whl"))
    run_process(
        tmp_path,
        bin_directory / "pip",
        "install",
        "-c",
        ROOT / "envs" / "constraints.txt",
        requirement,
    )
    (directory := tmp_path / "my new project").mkdir()
    run_process(directory, bin_directory / "maxent-robustness", "init", ".")
    assert not list(directory.rglob("*.smk"))
    (directory / "config.yaml").write_text(yaml.safe_dump(TINY))
    run_process(directory, bin_directory / "snakemake", "-c", "all")
    assert "Verdicts" in (directory / "results" / "tiny" / "report.html").read_text()


def test_init_keeps_existing_files(tmp_path):
    (tmp_path / "config.yaml").write_text("seeds: 3")
    assert "kept   config.yaml" in run_command(tmp_path, "init", ".")
    assert (tmp_path / "config.yaml").read_text() == "seeds: 3"
    for name in ("Snakefile", "slurm/config.yaml", "profiles/default/config.yaml"):
        assert (tmp_path / name).read_bytes() == (ROOT / name).read_bytes()
