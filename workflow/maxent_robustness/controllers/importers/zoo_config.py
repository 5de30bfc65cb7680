"""Read the config.yml and args.yml that RL Zoo saves with an agent."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from maxent_robustness.errors import UserError

_TIME_FEATURE_WRAPPER = "TimeFeatureWrapper"
# These do not change the flat observation or the clipped action.
_IGNORED_WRAPPERS = {"Monitor", "VecMonitor", "FlattenObservation", "ClipAction", "VecCheckNan"}


class ZooConfig(NamedTuple):
    """The training settings that affect how an agent is evaluated."""

    seed: int | None
    has_time_feature: bool
    env_options: Any
    """The `env_kwargs` of training, if there were any."""

    normalises_observations: bool


def read_zoo_config(directory: Path) -> ZooConfig:
    """Read the settings in `directory`. Raise a `UserError` if a `Policy` cannot reproduce them."""
    config, arguments = (_read_yaml(directory / name) for name in ("config.yml", "args.yml"))
    if (frame_count := config.get("frame_stack") or 1) != 1:
        raise UserError(
            f"config.yml has `frame_stack: {frame_count}`, and only 1 is supported. Load the model "
            "yourself, and pass a class that stacks the frames as the controller",
            code="unsupported-frame-stack",
        )
    wrappers = [
        *_parse_wrappers(config.get("env_wrapper")),
        *_parse_wrappers(config.get("vec_env_wrapper")),
    ]
    _check_wrappers(wrappers)
    seed, normalize = arguments.get("seed"), config.get("normalize")
    return ZooConfig(
        seed=seed if isinstance(seed, int) and seed >= 0 else None,
        has_time_feature=any(name == _TIME_FEATURE_WRAPPER for name, _ in wrappers),
        env_options=arguments.get("env_kwargs") or config.get("env_kwargs"),
        normalises_observations=bool(normalize)
        and not re.search(r"norm_obs\W+False", str(normalize)),
    )


def _check_wrappers(wrappers: list[tuple[str, Any]]) -> None:
    for name, keywords in wrappers:
        if name not in _IGNORED_WRAPPERS and (name != _TIME_FEATURE_WRAPPER or keywords):
            raise UserError(
                f"config.yml lists the unsupported wrapper {name:.60}. The supported wrappers are "
                f"{', '.join(sorted(_IGNORED_WRAPPERS))}, and {_TIME_FEATURE_WRAPPER} without "
                "arguments. Apply the wrapper in a function that creates the environment, and pass "
                "a copy of the zip without its directory",
                code="unsupported-wrapper",
            )
    names = [name for name, _ in wrappers]
    if (
        _TIME_FEATURE_WRAPPER in names
        and "FlattenObservation" in names[names.index(_TIME_FEATURE_WRAPPER) :]
    ):
        raise UserError(
            f"config.yml lists FlattenObservation after {_TIME_FEATURE_WRAPPER}, so the index of "
            "the time feature is unknown. Apply both wrappers in a function that creates the "
            "environment, and pass a copy of the zip without its directory",
            code="time-feature-index-unknown",
        )


def _parse_wrappers(entry: Any) -> list[tuple[str, Any]]:
    """Return the class name and the arguments of each wrapper in `entry`.

    `entry` is one wrapper or a list. Each is a class path, or a mapping from that to arguments.
    """
    entries = entry if isinstance(entry, list) else [entry] if entry else []
    pairs = (
        pair
        for wrapper in entries
        for pair in (wrapper if isinstance(wrapper, dict) else {wrapper: None}).items()
    )
    return [(str(name).rpartition(".")[2], keywords) for name, keywords in pairs]


class _UntaggedLoader(yaml.SafeLoader):
    """Reads nodes with Python tags, which RL Zoo writes, as plain data."""

    def construct_untagged(
        self, suffix: str, node: yaml.SequenceNode | yaml.MappingNode | yaml.ScalarNode
    ) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        return self.construct_scalar(node) or suffix.removeprefix("name:")


_UntaggedLoader.add_multi_constructor(
    "tag:yaml.org,2002:python/", _UntaggedLoader.construct_untagged
)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _UntaggedLoader)
        return values if isinstance(values, dict) else dict(values[0])  # an OrderedDict's pairs
    except yaml.YAMLError, TypeError, ValueError, LookupError, RecursionError:
        raise UserError(
            f"{path.name} is corrupt: it must be a YAML mapping", code="corrupt-file"
        ) from None
