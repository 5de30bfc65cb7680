"""Does an entropy bonus make a controller robust to sensor noise?

Importing the package registers its Gymnasium environments. The public names are imported lazily,
since every job of a study would otherwise load all of them.
"""

import os

from maxent_robustness.config.registry import register_gymnasium_envs
from maxent_robustness.errors import UserError
from maxent_robustness.version import __version__
lazy from maxent_robustness.api import evaluate, fisher_trace, measure, regulator, train
lazy from maxent_robustness.controllers.base import Controller
lazy from maxent_robustness.controllers.callable import batched
lazy from maxent_robustness.controllers.importers.loader import load_policy
lazy from maxent_robustness.controllers.policy import Policy
lazy from maxent_robustness.disturbances.base import Disturbance
lazy from maxent_robustness.study.api import StudyResult, run_study
lazy from maxent_robustness.systems.compiled.ode import ode
lazy from maxent_robustness.training.learner import Learner

__all__ = [
    "Controller",
    "Disturbance",
    "Learner",
    "Policy",
    "StudyResult",
    "UserError",
    "__version__",
    "batched",
    "evaluate",
    "fisher_trace",
    "load_policy",
    "measure",
    "ode",
    "regulator",
    "run_study",
    "train",
]

# Files are replaced atomically, so HDF5 needs no locks, which some cluster file systems lack.
os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")

register_gymnasium_envs()


def __dir__() -> list[str]:
    return __all__
