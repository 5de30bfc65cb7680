"""A new setting keeps the paths of a system that planning probes for a user's files."""

from dataclasses import asdict, dataclass, fields, replace

import pytest
from maxent_robustness.config.fields import declare_neutral
from maxent_robustness.config.schema import EpisodeConfig, TrainingConfig

from support.helpers import TINY, merge_config, plan_study


@dataclass(frozen=True)
class NextTraining(TrainingConfig):
    momentum: float = declare_neutral(0.0)


@dataclass(frozen=True)
class NextTrials(EpisodeConfig):
    warm_up: int = declare_neutral(0)


@pytest.mark.parametrize("system", ["lorenz", {"env": "lorenz", "depends_on": __file__}])
def test_new_setting_changes_no_path_at_its_neutral_value(system):
    jobs = {
        job.rule: job for _, job in plan_study(merge_config(TINY, systems=[system])).simulations
    }
    for rule, section_name, section_type in (
        ("train", "training", NextTraining),
        ("evaluate", "evaluation", NextTrials),
        ("baselines", "evaluation", NextTrials),
    ):
        job, settings = jobs[rule], asdict(getattr(jobs[rule], section_name))
        unused, used = (
            section_type(**settings),
            section_type(**settings, **{fields(section_type)[-1].name: 1}),
        )
        assert replace(job, **{section_name: unused}).outputs == job.outputs
        assert replace(job, **{section_name: used}).outputs != job.outputs
