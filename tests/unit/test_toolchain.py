"""The conda environment and pyproject.toml declare the same requirements."""

import tomllib

import yaml
from packaging.requirements import Requirement

from support.helpers import ROOT


def test_conda_environment_matches_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    python, _, libraries = yaml.safe_load((ROOT / "envs/environment.yaml").read_text())[
        "dependencies"
    ]
    version = (ROOT / ".python-version").read_text().strip()
    assert (python, project["requires-python"]) == (f"python ={version}", f">={version}")
    expected = [
        line for line in project["dependencies"] if "snakemake" not in Requirement(line).name
    ]
    assert libraries["pip"] == expected
