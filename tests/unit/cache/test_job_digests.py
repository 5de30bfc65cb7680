"""Every setting enters the path of its job, and released paths do not change."""

import json
from dataclasses import fields, is_dataclass, replace

from maxent_robustness.study.cache.values import from_json, to_json

from support.helpers import TINY, plan_study


def test_default_study_keeps_the_paths_of_release_0_1():
    lorenz, ks = plan_study({"measures": {"extra": "hessian_trace_score"}}).gathers
    cell = ks.cells[0]
    assert [lorenz.cells[0].run.family, cell.run.family] == [
        "lorenz-93b8500e1d0b",
        "ks-26ede191fcde",
    ]
    assert ks.baselines == "results/systems/ks-d4ae84c94916/baselines-0c5367ecb30b.nc"
    assert [
        path.removeprefix(cell.run.directory) for path in (cell.evaluations[0], *cell.measures)
    ] == [
        "/evaluation-8b55aae9f824/noise=0.nc",
        "/measures-5ec68c40dee4.nc",  # the only path that changed, for a new measure
        "/measures-9b899b909da7.nc",
    ]


def generate_variants(value):
    """Yield a copy of `value` for each of its settings, with that setting changed."""
    if is_dataclass(value):
        for key in fields(value):
            for variant in generate_variants(getattr(value, key.name)):
                yield replace(value, **{key.name: variant})
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from ({**value, key: variant} for variant in generate_variants(item))
    elif isinstance(value, tuple):
        yield (*value, 1)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield value + 1
    elif value:
        yield f"{value}2"


def test_every_setting_of_a_job_changes_its_path():
    for job in {job.rule: job for _, job in plan_study(TINY).simulations}.values():
        assert from_json(type(job), json.loads(to_json(job))).outputs == job.outputs
        variants = [
            variant
            for variant in generate_variants(job)
            if getattr(variant, "name", 0) == getattr(job, "name", 0)
            and variant.environment.termination == "auto"  # a built-in system never terminates
            and not variant.environment.attribute_factors  # and has no attributes
            and variant.simulator.notices == variant.plugins.notices == ()  # they are only printed
        ]
        paths = {variant.outputs[0] for variant in (job, *variants)}
        assert len(paths) == len(variants) + 1 > 20
