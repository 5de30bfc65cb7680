"""Resolve configs that tests write as YAML text."""

from maxent_robustness.config.loader import read_config
from maxent_robustness.config.parsing import parse_yaml
from maxent_robustness.config.resolver import resolve_study


def resolve_yaml(text):
    return resolve_study(parse_yaml(text, "config"))


def resolve_assignment(assignment):
    """Return the first system of the study that `--config assignment` gives."""
    return resolve_study(read_config([], [assignment])).systems[0]


def create_nested_aliases(template):
    """Return 60 anchors, each of which is `template` with the previous one in place of each *."""
    lines = [
        f"a{index}: &a{index} {template.replace('*', f'*a{index - 1}')}" for index in range(1, 60)
    ]
    return "\n".join(["a0: &a0 {x: 1}", *lines])
