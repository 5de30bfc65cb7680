"""The public interface documents every argument, its result and an example."""

import inspect
import re
from annotationlib import Format
from dataclasses import fields

import maxent_robustness as mr
import pytest
from maxent_robustness import measures
from maxent_robustness.config.schema import EvaluationConfig, MeasuresConfig, TrainingConfig

PUBLIC_METHODS = {
    mr.Controller: ["create_state", "compute_action"],
    mr.Disturbance: ["start", "sense", "actuate", "plant"],
    mr.Learner: ["iterate", "policy", "state", "restore", "make_env", "as_policy"],
    mr.Policy: ["from_torch", "predict", "compute_action", "to_torch", "save", "export"],
}
"""Those that the manual shows. The classes' other methods serve the package itself."""

PUBLIC_OBJECTS = {
    **{f"mr.{name}": getattr(mr, name) for name in mr.__all__ if name != "__version__"},
    **{f"measures.{name}": getattr(measures, name) for name in measures.__all__},
    **{
        f"{cls.__name__}.{name}": getattr(cls, name)
        for cls, names in PUBLIC_METHODS.items()
        for name in names
    },
}


def parse_sections(docstring):
    parts = re.split(r"^(\w+)\n-{4,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def get_signature(function):
    return inspect.signature(function, annotation_format=Format.STRING)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_object_is_fully_documented(name):
    target = PUBLIC_OBJECTS[name]
    sections, signature = parse_sections(inspect.getdoc(target)), get_signature(target)
    parameters = {key: value for key, value in signature.parameters.items() if key != "self"}
    entries = re.findall(r"^\*{0,2}(\w+(?:, \w+)*)(?: :.*)?$", sections.get("Parameters", ""), re.M)
    assert {key for entry in entries for key in entry.split(", ")} == parameters.keys()
    assert ">>>" in sections.get("Examples", "")
    if not inspect.isclass(target):
        assert all(parameter.annotation is not parameter.empty for parameter in parameters.values())
        assert ("Returns" in sections) == (signature.return_annotation != "None")


@pytest.mark.parametrize(
    ("function", "section", "other_parameters"),
    [
        (mr.train, TrainingConfig, {"system", "seed"}),
        (mr.evaluate, EvaluationConfig, {"system", "policy"}),
        (mr.measure, MeasuresConfig, {"system", "policy"}),
    ],
)
def test_keywords_match_the_config_section(function, section, other_parameters):
    expected = {field.name for field in fields(section)} | other_parameters
    assert get_signature(function).parameters.keys() == expected
