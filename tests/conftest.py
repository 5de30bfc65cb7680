import shutil
import signal

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

from support.helpers import TINY, run_snakemake

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def finished_study(tmp_path_factory, worker_id):
    """TINY with its archive, built once for all workers. Tests must not change it."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared if worker_id == "master" else shared.parent
    directory = shared / "finished study"
    with FileLock(shared / "study.lock"):
        if not (directory / "results" / "tiny.tar.gz").exists():
            directory.mkdir(exist_ok=True)
            (directory / "printed.txt").write_text(run_snakemake(directory, TINY, "archive"))
    return directory


@pytest.fixture
def study(finished_study, tmp_path):
    """Its results/ as if copied from a cluster: no Snakemake metadata, and new dates."""
    shutil.copytree(finished_study / "results", tmp_path / "results", copy_function=shutil.copy)
    return tmp_path
