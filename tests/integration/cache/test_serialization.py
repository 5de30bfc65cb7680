"""A job reads its specification from JSON, and must arrive at the digest that was planned."""

import json

import pytest
import yaml
from maxent_robustness.study.cache.values import from_json, to_json
from maxent_robustness.study.jobs.specifications import JOB_TYPES
from maxent_robustness.study.planning.graph import Graph
from stable_baselines3 import PPO

from support import golden
from support.helpers import ROOT, TINY, merge_config, plan_study

STUDY_PATHS = sorted((ROOT / "workflow/studies").glob("*.yaml"))


def assert_round_trip(plan):
    jobs = {job.outputs[0]: job for job in plan.jobs_by_output.values()}
    for job in jobs.values():
        restored = from_json(type(job), json.loads(to_json(job)))
        assert (restored.digest, restored.outputs) == (job.digest, job.outputs)
    graph = Graph.from_plan(plan)
    assert from_json(Graph, json.loads(to_json(graph))).digest == graph.digest


@pytest.mark.parametrize("path", STUDY_PATHS, ids=lambda path: path.stem)
def test_jobs_of_each_shipped_study_keep_their_digests(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert_round_trip(plan_study(yaml.safe_load(path.read_text()) | {"seeds": 1}))


def test_every_job_type_keeps_its_digest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PPO("MlpPolicy", "Pendulum-v1", ent_coef=0, policy_kwargs={"net_arch": [4]}).save("given.zip")
    (tmp_path / "controller.py").write_text("def act(y, gain):\n    return gain * y")
    coded = {"name": "proportional", "controller": "controller.py:act", "options": {"gain": 0}}
    evaluation = {"disturbances": ["delay", {"kind": "bias", "weights": [1, 0, 2]}]}
    configs = [
        golden.STUDY,
        golden.DISTURBED_STUDY,
        merge_config(TINY, evaluation=evaluation, training={"observation_noise": 1}),
        {"systems": ["lorenz"], "treatments": [coded]},
        {"seeds": 1, "sweep": {"setting": "max_norm_product", "values": [1, "inf"]}},
    ]
    plans = list(map(plan_study, configs))
    assert {job.rule for plan in plans for job in plan.jobs_by_output.values()} == set(JOB_TYPES)
    for plan in plans:
        assert_round_trip(plan)


def test_missing_field_is_not_replaced_by_its_default():
    job = next(job for job in plan_study(TINY).jobs_by_output.values() if job.rule == "train")
    data = json.loads(to_json(job))
    del data["training"]["epochs"]
    with pytest.raises((KeyError, ValueError)):
        from_json(type(job), data)
