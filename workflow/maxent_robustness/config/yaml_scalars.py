"""The scalar types of a config file, where they differ from PyYAML's YAML 1.1."""

import re

import yaml

STRING_TAG, FLOAT_TAG, BOOL_TAG = (f"tag:yaml.org,2002:{name}" for name in ("str", "float", "bool"))

THREE_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
"""Matches 200.000, whose point may be a decimal point or a thousands separator."""

# YAML 1.1 reads -.5, 1e3 and 1.5e3 as strings.
_FLOAT = re.compile(
    r"[-+]?(\.\d[\d_]*([eE][-+]?\d+)?|\d[\d_]*(\.[\d_]*)?[eE][-+]?\d+)\Z", flags=re.ASCII
)
_NUMBER_FORMAT = "Write decimals with a point and thousands without a separator, as in 0.5 and 2000"
_AMBIGUOUS_NUMBERS = {
    r"[-+]?[1-9]\d{0,2}([,'’\s]\d{3})+([.,]\d+)?|[-+]?[1-9]\d{0,2}(\.\d{3}){2}": (
        f"has a thousands separator or a decimal comma. {_NUMBER_FORMAT}"
    ),
    r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?": (
        f"has a decimal comma. {_NUMBER_FORMAT}"
    ),
    r"[-+]?0_*\d_*\d[\d_]*": "has a leading zero, which means octal in YAML. Drop the zero",
    r"[-+]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?": "is a base-60 number in YAML. Write it in decimal",
    r"[−–][.\d]+([eE][-+−–]?\d+)?|[-+]?[.\d]+[eE][−–]\d+": (
        "has a typographic minus sign. Replace it with the ASCII hyphen (-)"
    ),
    r"\xa0+[-+]?[.\d]+\xa0*|[-+]?[.\d]+\xa0+": "has a no-break space (U+00A0). Remove it",
}


class ThreeDecimalFloat(float):
    """A float whose source text matches `THREE_DECIMALS`. Integer settings reject it."""


def describe_ambiguous_number(text: str) -> str | None:
    """Return the cause and the fix if `text` looks like a number that would be misread."""
    for pattern, problem in _AMBIGUOUS_NUMBERS.items():
        if re.fullmatch(pattern, text):
            return problem
    return None


def describe_thousands_point(text: str) -> str:
    """Return the cause and the fix for an integer whose `text` matches `THREE_DECIMALS`."""
    return (
        f"should be an integer, and the point in {text} is a decimal point, not a thousands "
        f"separator. Write {text.replace('.', '')} or {text.replace('.', '_')}"
    )


class ScalarLoader(yaml.SafeLoader):
    """Reads every usual notation of a float as a float, and a date as a string."""


class ConfigDumper(yaml.SafeDumper):
    """Quotes each string that the config parser would otherwise convert or reject."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        needs_quotes = _FLOAT.match(data) or describe_ambiguous_number(data)
        return self.represent_scalar(STRING_TAG, data, style="'" if needs_quotes else None)


ScalarLoader.add_implicit_resolver(FLOAT_TAG, _FLOAT, list("-+.0123456789"))
ScalarLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
ConfigDumper.add_representer(str, ConfigDumper.represent_str)
ConfigDumper.add_representer(ThreeDecimalFloat, ConfigDumper.represent_float)
