"""The types of settings fields, which accept values as YAML, `--config` and NumPy deliver them."""

from collections.abc import Callable
from dataclasses import MISSING, field, replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Len
lazy from pydantic import GetCoreSchemaHandler
lazy from pydantic_core import CoreSchema, core_schema

from maxent_robustness.config.limits import MAX_SEEDS, MAX_TREATMENTS
from maxent_robustness.config.names import LABEL_PUNCTUATION, NAME_PUNCTUATION, validate_name
from maxent_robustness.config.yaml_scalars import (
    THREE_DECIMALS,
    ThreeDecimalFloat,
    describe_ambiguous_number,
    describe_thousands_point,
)
from maxent_robustness.errors import UserError

AUTO: Any = "auto"
"""The value of a setting until the resolver replaces it. Typed `Any` to fit every field."""

type ActionWeight = float | Literal["auto"]

_BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Section:
    """The base of every group of settings. Validation rejects unknown keys, NaN and infinity."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


def declare_neutral(value: Any, default: Any = MISSING) -> Any:
    """Declare a field that was added after a release, and changes no result at `value`.

    Digests omit the field while it equals `value`, so that earlier results stay current. Its
    default is `value`, unless `default` gives a placeholder that the resolver replaces.
    """
    return field(default=value if default is MISSING else default, metadata={"neutral": value})


def replace_auto(section: Any, **defaults: Any) -> Any:
    """Return `section` with each of the named fields that is "auto" set to its given default."""
    changes = {key: value for key, value in defaults.items() if getattr(section, key) == AUTO}
    return replace(section, **changes)


class _FunctionValidator:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function


class BeforeValidator(_FunctionValidator):
    """Like pydantic's class of this name, but imports pydantic only once it validates."""

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.function, handler(source))


class AfterValidator(_FunctionValidator):
    """Like pydantic's class of this name, but imports pydantic only once it validates."""

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self.function, handler(source))


class NumberValidator:
    """Applies `parse_integer` to the input of an int field, and `parse_number` to any other."""

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        parse = parse_integer if source is int else parse_number
        return core_schema.no_info_before_validator_function(parse, handler(source))


class OrAuto:
    """Also accepts "auto", which the resolver replaces once the system is known."""

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        def validate_unless_auto(value: Any, validate: Callable[[Any], Any]) -> Any:
            return AUTO if _is_auto(value) else validate(value)

        return core_schema.no_info_wrap_validator_function(validate_unless_auto, handler(source))


class OrNone:
    """Also accepts None, which the resolver replaces once the algorithm is known."""

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.nullable_schema(handler(source))


def convert_array(value: Any) -> Any:
    """Return an array, tensor or NumPy scalar as Python values, and anything else unchanged.

    Floats keep their shortest decimal form: a float32 0.1 gives 0.1, not 0.10000000149.
    """
    if not hasattr(value, "__array__") and not hasattr(value, "tolist"):
        return value
    array = np.asarray(value)
    return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()


def parse_number(value: Any) -> Any:
    """Convert a string to a float, and reject a boolean. Other types are left to pydantic."""
    if isinstance(value := convert_array(value), bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            if problem := describe_ambiguous_number(value):
                raise UserError(problem, code="ambiguous-number") from None
            hint = " (a list goes in brackets; decimals take a point)" if "," in value else ""
            raise ValueError(f"should be a number{hint}") from None
    return value + 0.0 if isinstance(value, float) else value  # -0.0 becomes 0.0


def parse_integer(value: Any) -> Any:
    """Convert like `parse_number`, but reject 200.000, which would be read as 200."""
    text = f"{value:.3f}" if isinstance(value, ThreeDecimalFloat) else value
    if isinstance(text, str) and THREE_DECIMALS.fullmatch(text):
        raise UserError(describe_thousands_point(text), code="ambiguous-number")
    return parse_number(value)


def parse_list(value: Any) -> Any:
    """Return a sequence unchanged, and a single value as a list of one."""
    if value is None:
        raise ValueError("has no value (an empty list is written [])")
    value = convert_array(value)
    return value if isinstance(value, list | tuple | range) else [value]


def sort_unique(values: Any) -> Any:
    """Return the distinct `values` as a sorted tuple."""
    return tuple(sorted(set(values)))


def _to_lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _is_auto(value: Any) -> bool:
    return _to_lower_case(convert_array(value)) == AUTO


def _parse_name(value: Any) -> str:
    if isinstance(value, float):
        raise ValueError("should be text, since a number loses its spelling; put it in quotes")
    if value is None or isinstance(value, bool):
        raise ValueError("should be text")
    try:
        return validate_name(str(value), NAME_PUNCTUATION)
    except UserError as error:
        raise UserError(f"is used in paths, so it {error}", code=error.code) from None


def _parse_label(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError("should be text")
    return validate_name(str(value), LABEL_PUNCTUATION)


def _parse_switch(value: Any) -> Any:
    return _BOOLEAN_WORDS.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _parse_weights(value: Any) -> float | list[float] | dict[str, float]:
    """Accept one weight for all sensors, a list by index, or a mapping from names or indices."""
    if isinstance(value := convert_array(value), dict):
        return {str(key): _parse_weight(weight) for key, weight in value.items()}
    if isinstance(value, list | tuple):
        return [_parse_weight(weight) for weight in value]
    return _parse_weight(value)


def _parse_weight(value: Any) -> float:
    weight = parse_number(value)
    if not isinstance(weight, int | float) or not 0 <= weight < np.inf:
        raise ValueError("should hold finite, non-negative numbers")
    return float(weight)


def _parse_level_range(value: Any) -> float | tuple[float, float]:
    """Accept a number, or the pair [low, high]."""
    is_pair = isinstance(value := convert_array(value), list | tuple)
    numbers = [parse_number(item) for item in (value if is_pair else [value])]
    is_finite = all(isinstance(item, int | float) and np.isfinite(item) for item in numbers)
    if not is_finite or (is_pair and len(numbers) != 2):
        raise ValueError("should be a finite number, or a range [low, high]")
    low, high = float(numbers[0]), float(numbers[-1])
    if low > high:
        raise ValueError("should be a range [low, high], with the lower end first")
    return low if low == high else (low, high)


def _parse_options(value: Any) -> Any:
    """Reject keys that JSON would convert to strings, and convert tuples to lists as JSON does."""
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("should have only text as keys; put the others in quotes")
        return {key: _parse_options(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_parse_options(item) for item in value]
    return value


def _parse_seeds(value: Any) -> Any:
    """Accept a list of seeds, or a count n for the seeds 0 to n - 1."""
    if isinstance(value := convert_array(value), list | tuple | range):
        return value
    count = parse_integer(value)
    if not isinstance(count, int | float) or count not in range(1, MAX_SEEDS + 1):
        raise ValueError(f"should be a count from 1 to {MAX_SEEDS}, or a list of seeds")
    return range(int(count))


def _parse_input_names(value: Any) -> list[Any]:
    """Accept each input of a policy by its name or by its index."""
    return [str(item) if type(item) is int else item for item in parse_list(value)]


def _parse_list_or_auto(value: Any) -> Any:
    return [] if _is_auto(value) else parse_list(value)


def _parse_upper_bound(value: Any) -> Any:
    return None if str(value).lower() in ("inf", ".inf", "none", "null") else value


NUMBER = NumberValidator()
LIST = BeforeValidator(parse_list)
LIST_OR_AUTO = BeforeValidator(_parse_list_or_auto)
"""Like `LIST`, but stores "auto" as the empty list."""
SORTED_UNIQUE = AfterValidator(sort_unique)
ANY_CASE = BeforeValidator(_to_lower_case)

Real = Annotated[float, NUMBER]
Positive = Annotated[float, Gt(0), NUMBER]
NonNegative = Annotated[float, Ge(0), NUMBER]
Fraction = Annotated[float, Ge(0), Le(1), NUMBER]
PositiveFraction = Annotated[float, Gt(0), Le(1), NUMBER]
UpperBound = Annotated[Positive | None, BeforeValidator(_parse_upper_bound)]
RunawayFactor = Annotated[
    Annotated[float, Gt(1), NUMBER] | None, BeforeValidator(_parse_upper_bound)
]
Index = Annotated[int, Ge(0), Le(2**32 - 1), NUMBER]
LayerWidth = Annotated[int, Ge(1), Le(4096), NUMBER]
EpisodeCount = Annotated[int, Ge(1), Le(100_000), NUMBER]
Name = Annotated[str, BeforeValidator(_parse_name)]
Label = Annotated[str, BeforeValidator(_parse_label)]
Switch = Annotated[Literal["auto", True, False], BeforeValidator(_parse_switch)]
Schedule = Annotated[Literal["linear", "constant"], ANY_CASE]
NoiseUnits = Annotated[Literal["observation", "spread"], ANY_CASE]
Options = Annotated[dict[str, Any], BeforeValidator(_parse_options)]
Weights = Annotated[Any, BeforeValidator(_parse_weights)]
LevelRange = Annotated[Any, BeforeValidator(_parse_level_range)]
Alphas = Annotated[tuple[NonNegative, ...], Len(1, MAX_TREATMENTS), LIST, SORTED_UNIQUE]
Seeds = Annotated[
    tuple[Index, ...], Len(1, MAX_SEEDS), BeforeValidator(_parse_seeds), SORTED_UNIQUE
]
InputNames = Annotated[tuple[str, ...], BeforeValidator(_parse_input_names), SORTED_UNIQUE]
