"""Search spaces, and the encoding of parameter values.

Suites, optimizers and result tables hold encoded values, which survive a round trip through TOML
and JSON. Models decode them.

| Python value                     | encoded value                    |
|----------------------------------|----------------------------------|
| None                             | "None"                           |
| NumPy scalar, array, or range    | number, list                     |
| (1, 2)                           | {"tuple": [1, 2]}                |
| {0: 1.0}, with non-string keys   | {"items": [[0, 1.0]]}            |
| any other object                 | its reference, "object:NAME"     |
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, field_validator, model_serializer, model_validator

from bench.suite.base import Number, StrictModel

Params = dict[str, Any]

CONFIGURATIONS = "configurations"
"""The name of a dimension whose choices each set several parameters, as in a list of grids."""
ENCODED_NONE = "None"
MAX_STEPS = 1_000_000
_QUANTILE_COUNT = 100
"""The number of levels that represent a SciPy distribution that is not uniform or log-uniform."""
_SAMPLED_DIGITS = 6
"""The significant digits of a sampled float. Further digits depend on the CPU's kernels."""


class Dimension(StrictModel):
    """The values that one parameter can take: a list of choices, or an inclusive range.

    Attributes:
        choices: The values, or None for a range.
        low: The lower bound of a range.
        high: The upper bound of a range. If both bounds are integers, so are the values.
        log: Whether the range has a logarithmic scale.
        step: The distance between consecutive values of a linear range.
        levels: Restricts the range to this many values, evenly spaced on its scale, or to a sorted
            list of values. A value that is listed repeatedly is sampled more often.
        when: The dimension is active only if each named parameter has one of the listed values.
    """

    choices: list[Any] | None = None
    low: Number | None = None
    high: Number | None = None
    log: bool = False
    step: Number | None = None
    levels: Annotated[int, Field(ge=2, le=1000)] | list[Number] | None = None
    when: dict[str, list[Any]] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _convert_list_to_choices(cls, value: Any, handler: Any) -> Any:
        if not isinstance(value, list | dict | Dimension):
            raise ValueError(
                f"must be a list of choices or {{ low, high }}, got {value!r}; a fixed value "
                "belongs in `params`"
            )
        return handler({"choices": value} if isinstance(value, list) else value)

    @field_validator("when", mode="before")
    @classmethod
    def _wrap_scalar_conditions(cls, when: Any) -> Any:
        if not isinstance(when, dict):
            return when
        return {name: value if isinstance(value, list) else [value] for name, value in when.items()}

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if rule := self._find_violated_rule():
            values = self._format_values("choices", "low", "high", "log", "step", "levels")
            raise ValueError(f"{rule}, got {values}")
        return self

    def _find_violated_rule(self) -> str | None:
        if self.choices is not None:
            if self.log or [self.low, self.high, self.step, self.levels] != [None] * 4:
                return "`choices` must not be combined with the keys of a range"
            if not self.choices or len(set(map(repr, self.choices))) < len(self.choices):
                return "`choices` must be non-empty and unique"
        elif self.low is None or self.high is None:
            return "a range must set both `low` and `high`"
        elif self.low >= self.high:
            return "`low` must be less than `high`"
        elif isinstance(self.levels, list) and (
            self.levels != sorted(self.levels)
            or self.levels[:1] + self.levels[-1:] != [self.low, self.high]
        ):
            return "a list of `levels` must ascend from `low` to `high`"
        elif self.levels and self.step is not None:
            return "`levels` and `step` are mutually exclusive"
        elif self.log and (self.low <= 0 or self.step is not None):
            return "`log = true` requires `low` > 0 and no `step`"
        elif self.step is not None and not 1 <= self._count_steps() <= MAX_STEPS:
            return f"`step` must divide the range into 1 to {MAX_STEPS:,} steps"
        return None

    @model_serializer(mode="plain")
    def _serialize(self) -> list[Any] | dict[str, Any]:
        if self.choices is not None and not self.when:
            return self.choices
        fields = type(self).model_fields
        return {key: item for key, item in self if item is not fields[key].default and item != {}}

    @property
    def is_integer(self) -> bool:
        """Whether this is a range of integers."""
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The first and last value of a range. With `step`, the last may be below `high`."""
        high = self.high if self.step is None else self.get_step_value(self._count_steps())
        return self.low, high

    @property
    def discrete_values(self) -> Sequence[Any]:
        """The choices or levels. It is empty for a range without `levels`."""
        if isinstance(self.levels, int):
            return _compute_spaced_values(self.low, self.high, self.log, self.levels)
        return self.levels or self.choices or ()

    @property
    def sampling_dimension(self) -> "Dimension":
        """The dimension that a sampler draws from: the indices of the levels, or else `self`."""
        return _get_index_dimension(len(self.discrete_values)) if self.levels else self

    def get_step_value(self, index: int) -> int | float:
        """Return `low + index * step` in decimal arithmetic, so that 0.1 + 2 × 0.1 is 0.3."""
        value = Decimal(str(self.low)) + index * Decimal(str(self.step or 1))
        return int(value) if self.is_integer else float(value)

    def snap_to_range(self, value: float) -> int | float:
        """Clip `value` to the range, and round it to the nearest level, step or integer."""
        low, high = self.bounds
        value = min(max(float(value), low), high)
        if self.levels:
            scale = math.log if self.log else float
            levels: Sequence[int | float] = self.discrete_values
            return min(levels, key=lambda level: abs(scale(level) - scale(value)))
        if self.step is None and not self.is_integer:
            return float(value)
        return self.get_step_value(round((value - low) / (self.step or 1)))

    def find_nearest(self, value: Any) -> Any:
        """Return the valid value that is nearest to `value`, or None if none is comparable."""
        if not self.choices:
            return self.snap_to_range(value) if is_number(value) else None
        if repr(value) in map(repr, self.choices):  # 1 and 1.0 may both be choices.
            return value
        numbers = [choice for choice in self.choices if is_number(choice) and is_number(value)]
        if numbers:
            return min(numbers, key=lambda choice: abs(choice - value))
        return next((choice for choice in self.choices if choice == value), None)

    def to_unit_interval(self, value: Any) -> float:
        """Map `value` to [0, 1], where 0 is the first choice or `low`."""
        if self.choices or isinstance(self.levels, list):
            return float(self.encode(value) / max(len(self.discrete_values) - 1, 1))
        low, high, value = map(math.log if self.log else float, (*self.bounds, value))
        return float((value - low) / (high - low))

    def from_unit_interval(self, position: float) -> Any:
        """Return the valid value that is nearest to `position` in [0, 1]."""
        if self.choices or isinstance(self.levels, list):
            return self.discrete_values[round(position * (len(self.discrete_values) - 1))]
        low, high = self.bounds
        value = low * (high / low) ** position if self.log else low + (high - low) * position
        return self.snap_to_range(float(f"{value:.12g}"))

    def encode(self, value: Any) -> Any:
        """Return a sampler's code for `value`: its choice or level index, or else `value`."""
        if self.levels:
            return self.discrete_values.index(self.snap_to_range(value))
        return list(map(repr, self.choices)).index(repr(value)) if self.choices else value

    def decode(self, code: Any) -> Any:
        """Invert `encode` for any `code` that a sampler draws. A float is rounded."""
        if self.levels:
            return self.discrete_values[int(self.sampling_dimension.snap_to_range(code))]
        if self.choices:
            return self.choices[int(code)]
        low, high = self.bounds
        scale = min(max(code, low), high - low) if self.log else high - low
        decimals = _SAMPLED_DIGITS - 1 - math.floor(math.log10(scale))
        is_discrete = self.is_integer or self.step
        return self.snap_to_range(code if is_discrete else round(float(code), decimals))

    def contains(self, value: Any) -> bool:
        """Return whether `value` is a valid value of this dimension, with a valid type."""
        if self.choices:
            return value in self.choices
        valid_types = (int,) if self.is_integer else (int, float)
        return type(value) in valid_types and math.isclose(self.snap_to_range(value), value)

    def points(self, count: int) -> Sequence[Any]:
        """Return the values of this dimension for a grid.

        Args:
            count: The number of evenly spaced values, for a range without `levels` or `step`.

        Returns:
            Every choice, level or step, or else at most `count` distinct values.
        """
        if self.discrete_values:
            return self.choices or list(dict.fromkeys(self.discrete_values))
        if self.step is not None:
            return [self.get_step_value(index) for index in range(self._count_steps() + 1)]
        return _compute_spaced_values(self.low, self.high, self.log, count)

    def is_active(self, params: Mapping[str, Any]) -> bool:
        """Return whether `params`, the values selected so far, satisfy `when`."""
        return all(name in params and params[name] in values for name, values in self.when.items())

    def _count_steps(self) -> int:
        low, high, step = (Decimal(str(value)) for value in (self.low, self.high, self.step))
        return int((high - low) / step) if step > 0 else 0


Space = dict[str, Dimension]


@lru_cache(maxsize=256, typed=True)
def _compute_spaced_values(low: Number, high: Number, log: bool, count: int) -> list[Number]:
    start, end = (math.log(low), math.log(high)) if log else (low, high)
    spaced = (start + (end - start) * index / (count - 1) for index in range(count))
    values = (float(f"{math.exp(value) if log else value:.12g}") for value in spaced)
    return list(dict.fromkeys(map(Dimension(low=low, high=high).snap_to_range, values)))


@lru_cache
def _get_index_dimension(count: int) -> Dimension:
    return Dimension(low=0, high=count - 1)


def is_number(value: Any) -> bool:
    """Return whether `value` is an int or a float, and not a bool."""
    return type(value) in (int, float)


def sort_by_dependency(space: Space) -> Space:
    """Return `space` with each dimension after the dimensions that its `when` names."""
    if not any(dimension.when for dimension in space.values()):
        return space
    graph = {name: list(dimension.when) for name, dimension in space.items()}
    try:
        return {name: space[name] for name in TopologicalSorter(graph).static_order()}
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise ValueError(f"`when` conditions must not form a cycle, got {cycle}") from None


def active(space: Space, values: Mapping[str, Any]) -> Params:
    """Drop the values of the dimensions whose `when` conditions are not satisfied.

    Args:
        space: The search space, such as `problem.space`.
        values: A value for each dimension of `space`.

    Returns:
        The values of the active dimensions, by name.
    """
    params: Params = {}
    for name, dimension in space.items():
        if dimension.is_active(params):
            params[name] = values[name]
    return params


def expand_configuration(params: Params) -> Params:
    """Replace a choice of the `configurations` dimension with the parameters that it sets."""
    if not isinstance(configuration := params.get(CONFIGURATIONS), dict):
        return params
    return {name: value for name, value in params.items() if name != CONFIGURATIONS} | configuration


def encode_params(params: Any, encode_object: Callable[[Any], Any] = lambda value: value) -> Any:
    """Encode each value of `params`. Input that is not a mapping is left for validation."""
    if not isinstance(params, Mapping):
        return params
    return {name: encode_value(value, encode_object) for name, value in params.items()}


def encode_space(space: Any, encode_object: Callable[[Any], Any] = lambda value: value) -> Any:
    """Convert scikit-learn's `param_grid` to a suite's space. Invalid input is left as it is."""
    is_sequence = isinstance(space, list | tuple)
    if is_sequence and space and all(isinstance(grid, Mapping) for grid in space):
        grids = [encode_space(grid, encode_object) for grid in space]
        if len(grids) == 1:
            return grids[0]
        if all(isinstance(choices, list) for grid in grids for choices in grid.values()):
            points = (
                dict(zip(grid, values, strict=True))
                for grid in grids
                for values in product(*grid.values())
            )
            return {CONFIGURATIONS: _encode_dimension(points, encode_object)}
    if not isinstance(space, Mapping):
        return space
    return {name: _encode_dimension(value, encode_object) for name, value in space.items()}


def _encode_dimension(value: Any, encode_object: Callable[[Any], Any]) -> Any:
    if isinstance(value, str | Dimension):
        return value
    if isinstance(value, Mapping):
        table = {key: item for key, item in value.items() if item is not None}
        if "choices" in table:
            table["choices"] = _encode_dimension(table["choices"], encode_object)
        return encode_params(table, encode_object)
    if isinstance(value, Iterable) and not isinstance(value, set | frozenset):
        # Rounded NumPy ranges often repeat a value, and a repeat adds no configuration.
        choices = (encode_value(choice, encode_object) for choice in value)
        return list({repr(choice): choice for choice in choices}.values())
    if hasattr(value, "to_internal_repr"):  # From optuna.distributions.
        if hasattr(value, "choices") or value.single():
            return _encode_dimension(getattr(value, "choices", None) or [value.low], encode_object)
        table = {"low": value.low, "high": value.high, "step": None if value.log else value.step}
        return _encode_dimension(table | {"log": value.log or None}, encode_object)
    is_frozen = hasattr(value, "dist") and hasattr(value, "ppf")
    return _encode_scipy_distribution(value) if is_frozen or hasattr(value, "icdf") else value


def _encode_scipy_distribution(distribution: Any) -> Any:
    """Return a range if `distribution` is uniform or log-uniform, and otherwise its quantiles."""
    name = distribution.dist.name if hasattr(distribution, "dist") else type(distribution).__name__
    low, high = map(float, distribution.support())
    if name.lower() == "uniform":
        return {"low": low, "high": high}
    if name == "randint":
        return {"low": int(low), "high": int(high), "step": 1} if low != high else [int(low)]
    if name in ("loguniform", "reciprocal") and len([*distribution.args, *distribution.kwds]) == 2:
        return {"low": low, "high": high, "log": True}
    compute_quantiles = getattr(distribution, "ppf", None) or distribution.icdf
    quantiles = compute_quantiles((np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT)
    is_integer = all(quantile.is_integer() for quantile in quantiles)
    levels = [int(q) if is_integer else float(f"{q:.{_SAMPLED_DIGITS}g}") for q in quantiles]
    if levels[0] == levels[-1]:
        return levels[:1]
    return {"low": levels[0], "high": levels[-1], "levels": levels}


def encode_value(value: Any, encode_object: Callable[[Any], Any] = lambda value: value) -> Any:
    """Encode `value` recursively, with `encode_object` for other types. This is idempotent."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None:
        return ENCODED_NONE
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | range):
        items = [encode_value(item, encode_object) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            encoded = {str(key): encode_value(item, encode_object) for key, item in value.items()}
            return sort_as_toml(encoded)
        return {"items": encode_value(list(map(list, value.items())), encode_object)}
    return encode_object(value)


def decode_value(value: Any, objects: Mapping[str, Any] | None = None) -> Any:
    """Invert `encode_value`. `objects` maps references to objects; other references stay text."""
    match value:
        case str():
            return None if value == ENCODED_NONE else (objects or {}).get(value, value)
        case list():
            return [decode_value(item, objects) for item in value]
        case {"tuple": list(items)} if len(value) == 1:
            return tuple(decode_value(items, objects))
        case {"items": list(pairs)} if len(value) == 1:
            return dict(decode_value(pairs, objects))
        case dict():
            return {key: decode_value(item, objects) for key, item in value.items()}
    return value


def contains_tables(value: Any) -> bool:
    """Return whether `value` is a table or a list with tables, which TOML writes after the rest."""
    return any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))


def sort_as_toml(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return `table` in an order of keys that is the same after writing and reading it."""
    keys = sorted(
        table, key=lambda key: (contains_tables(table[key]), isinstance(table[key], dict))
    )
    return {key: table[key] for key in keys}


def list_strings(value: Any) -> list[str]:
    """Return the strings in an encoded value, at any depth and without its keys."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [string for item in items for string in list_strings(item)]
    return [value] if isinstance(value, str) else []
