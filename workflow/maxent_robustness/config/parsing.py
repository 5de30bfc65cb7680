"""Parse YAML from a file or the command line, and reject input that YAML would misread."""

import re
import shlex
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from maxent_robustness.config.yaml_scalars import (
    BOOL_TAG,
    FLOAT_TAG,
    STRING_TAG,
    THREE_DECIMALS,
    ScalarLoader,
    ThreeDecimalFloat,
    describe_ambiguous_number,
    describe_thousands_point,
)
from maxent_robustness.errors import UserError

MAX_ALIASED_NODES = 100_000

_THREE_DECIMAL_TAG = "!three_decimals"
# In these lists of real numbers, [0,5] is as likely to mean 0.5 as 0 and 5.
_LEVEL_KEYS = ("alphas", "noise", "levels", "values")

type KeyPath = tuple[str, ...]


def parse_yaml(source: str | bytes, origin: str | Path, key_path: KeyPath = ()) -> Any:
    """Return the value of `source`, which belongs at `key_path` in a config.

    `origin` is the file or the command-line argument that error messages name.
    """
    try:
        loader = _ConfigLoader(source, origin)
        if (root := loader.get_single_node()) is None:
            return None
        loader.validate_node(root, key_path)
        return loader.construct_document(root)
    except UserError:
        raise
    except yaml.MarkedYAMLError as error:
        raise UserError(describe_syntax_error(origin, error), code="invalid-yaml") from None
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"{origin} is not UTF-8 text: {error.reason} at offset {error.position}.",
            code="invalid-encoding",
        ) from None
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply.", code="limit-exceeded") from None
    except ValueError as error:
        raise UserError(f"{origin} is not valid YAML: {error}", code="invalid-yaml") from None


def check_config_assignment(assignment: str) -> None:
    """Reject a `--config` argument with a dotted key, and show the nested form that works."""
    key, _, nested_text = assignment.partition("=")
    top_level_key, *nested_keys = key.split(".")
    if not nested_keys:
        return
    for nested_key in reversed(nested_keys):
        nested_text = f"{{{nested_key}: {nested_text}}}"
    raise UserError(
        f"--config {assignment:.80}: a key cannot contain a dot. Nest the value instead, as in "
        f"--config {shlex.quote(f'{top_level_key}={nested_text}')}",
        code="dotted-key",
    )


def describe_syntax_error(origin: str | Path, error: yaml.MarkedYAMLError) -> str:
    """Return a message with the lines of `origin` at which PyYAML found a problem."""
    marks = ((error.context, error.context_mark), (error.problem, error.problem_mark))
    parts = (f"line {mark.line + 1}: {text}" for text, mark in marks if mark)
    source = (error.problem_mark and error.problem_mark.buffer) or ""
    hint = " Replace its no-break spaces (U+00A0) with ordinary ones." if "\xa0" in source else ""
    return f"{origin} is not valid YAML: {'; '.join(parts)}.{hint}"


class _ConfigLoader(ScalarLoader):
    """Checks the node graph, which still has the source text and position of each value."""

    def __init__(self, source: str | bytes, origin: str | Path) -> None:
        super().__init__(source)
        self._origin = origin
        self._expanded_sizes: dict[yaml.Node, int] = {}
        self._aliased_node_count = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Reject cyclic aliases and exponential expansion before any value is constructed."""
        event = self.peek_event()
        node = super().compose_node(parent, index)
        assert node is not None
        if not isinstance(event, yaml.AliasEvent):
            child_sizes = (self._expanded_sizes[child] for child in _list_children(node))
            self._expanded_sizes[node] = 1 + sum(child_sizes)
            return node
        if node not in self._expanded_sizes:
            raise self._create_error(
                event,
                f"the alias *{event.anchor} is inside its own anchor &{event.anchor}, so the "
                "value would contain itself. Remove the alias",
                "recursive-alias",
            )
        self._aliased_node_count += self._expanded_sizes[node]
        if self._aliased_node_count > MAX_ALIASED_NODES:
            raise self._create_error(
                event,
                f"with *{event.anchor}, aliases expand to more than {MAX_ALIASED_NODES:,} values. "
                "Use fewer nested aliases",
                "limit-exceeded",
            )
        return node

    def validate_node(self, node: yaml.Node, key_path: KeyPath) -> None:
        """Raise a UserError for ambiguous input, and set the tags that depend on `key_path`."""
        if isinstance(node, yaml.MappingNode):
            self._check_mapping(node, key_path)
        elif isinstance(node, yaml.SequenceNode):
            self._check_sequence(node, key_path)
        elif _is_plain_scalar(node):
            self._check_scalar(node, key_path)

    def _check_scalar(self, node: yaml.Node, key_path: KeyPath) -> None:
        key = key_path[-1] if key_path else ""
        is_option = "options" in key_path
        if key == "name" and not is_option:  # 1.10 and `off` are valid names
            node.tag = STRING_TAG
        elif problem := describe_ambiguous_number(node.value):
            raise self._create_error(
                node, f"{node.value} {problem}. If it is text, quote it", "ambiguous-number"
            )
        elif node.tag in (FLOAT_TAG, _THREE_DECIMAL_TAG) and THREE_DECIMALS.fullmatch(node.value):
            # Options have no schema, so only their key can show that they are integers.
            if is_option and key.endswith("steps"):
                raise self._create_error(
                    node, f"{key} {describe_thousands_point(node.value)}", "ambiguous-number"
                )
            node.tag = FLOAT_TAG if is_option else _THREE_DECIMAL_TAG

    def _check_mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> None:
        for (_, previous_value), (key, value) in pairwise(node.value):
            # {gain: 0,5} parses as {gain: 0, 5: null}.
            if _is_comma_between_digits(previous_value, key) and value.value == "":
                raise self._create_comma_error(previous_value, key)
        keys = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._create_error(
                    key, "a key should be text, not a list or a mapping", "invalid-yaml"
                )
            if key.value in keys:
                raise self._create_error(
                    key, f"the key {key.value} appears twice. Remove one", "duplicate-key"
                )
            keys.add(key.value)
            if key.tag == BOOL_TAG:  # a sensor or an option may be called `on`
                key.tag = STRING_TAG
            self.validate_node(value, (*key_path, key.value))

    def _check_sequence(self, node: yaml.SequenceNode, key_path: KeyPath) -> None:
        pairs = list(pairwise(node.value))
        has_spaces = any(right.start_mark.index - left.end_mark.index > 1 for left, right in pairs)
        is_level_list = bool(key_path) and key_path[-1] in _LEVEL_KEYS and "options" not in key_path
        has_zero_integer_parts = len(node.value) % 2 == 0 and all(
            item.value in ("0", "-0") for item in node.value[::2]
        )
        may_have_decimal_commas = has_spaces or (is_level_list and has_zero_integer_parts)
        for left, right in pairs:
            if not _is_comma_between_digits(left, right):
                continue
            # A leading zero or a semicolon shows that `right` is not a separate number.
            if re.match(r"0\d|\d+\s*;", right.value) or (
                may_have_decimal_commas and _is_ambiguous_pair(f"{left.value},{right.value}")
            ):
                raise self._create_comma_error(left, right)
        for item in node.value:
            self.validate_node(item, key_path)

    def _create_comma_error(self, left: yaml.Node, right: yaml.Node) -> UserError:
        return self._create_error(
            left,
            f"{left.value},{right.value} looks like one number with a decimal comma or a thousands "
            "separator, but a comma separates values. Write decimals with a point and thousands "
            "without a separator. If these are two values, put a space after the comma",
            "ambiguous-number",
        )

    def _create_error(self, location: yaml.Node | yaml.Event, problem: str, code: str) -> UserError:
        line = ""
        if isinstance(self._origin, Path) and location.start_mark:
            line = f", line {location.start_mark.line + 1}"
        return UserError(f"{self._origin}{line}: {problem}.", code=code)


_ConfigLoader.add_constructor(_THREE_DECIMAL_TAG, lambda _, node: ThreeDecimalFloat(node.value))


def _list_children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for entry in node.value for child in entry]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _is_plain_scalar(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None


def _is_comma_between_digits(left: yaml.Node, right: yaml.Node) -> bool:
    """Return whether two adjacent flow items read `<digit>,<digit>` in the source."""
    return (
        _is_plain_scalar(left)
        and _is_plain_scalar(right)
        and right.start_mark.index - left.end_mark.index == 1
        and left.value[-1:].isdecimal()
        and right.value[:1].isdecimal()
    )


def _is_ambiguous_pair(text: str) -> bool:
    # In scientific notation the integer part is not 0, so 0,1e-3 is two values.
    return describe_ambiguous_number(text) is not None and not re.match(r"0,\d+[eE]", text)
