"""Parse each column of a `RawTable` as numeric, categorical or datetime.

`_SchemaInferrer` infers the schema (`Column`) of a training column. `_SchemaApplier` parses a
column of test or prediction data with that schema. Both record their assumptions as notes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.errors import UserError
from bench.runtime.io import datetimes, numbers
from bench.runtime.io.files import RawTable
from bench.runtime.io.options import Reading
from bench.runtime.io.text import (
    PADDING,
    DictionaryEncodedColumn,
    format_cell,
    format_without_decimal_separator,
    is_missing_label,
    is_na_token,
    mask_values,
    match_pattern,
    normalize_unicode,
    to_string_array,
    to_trimmed_strings,
)
from bench.types import TEXT_DTYPE

ColumnType = Literal["numeric", "categorical", "datetime"]

# `pandas.read_csv` converts these to NaN, so a DataFrame cannot distinguish them.
PANDAS_NA_TOKENS = (
    *("NA", "N/A", "n/a", "<NA>", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan"),
)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_BOOLEAN_PATTERN = "(?i)true|false"
_QUANTITY_START_PATTERN = rf"(?s)([^A-Za-z]|(?i:inf)|P[\dT]|{numbers.CURRENCY_PATTERN}).*"
"""Matches every number, time and duration, with any unit, and few words."""
_TRAILING_ZEROS_PATTERN = r"^(-?(?:0|[1-9]\d*))(?:\.0*|(\.\d*[1-9])0*)$"
_SCIENTIFIC_PATTERN = r"-?\d(\.\d+)?[eE][-+]\d\d"  # Matches 1e+05, but not a code such as 2E10.


@dataclass(frozen=True)
class Column:
    """The schema of a column, with which another file or a single row is parsed identically.

    The fields are stored in manifest.json and model.json.
    """

    kind: ColumnType
    decimal: str | None = None  # The decimal separator.
    separator: str | None = None  # The file's delimiter. `decimal` applies only to such files.
    date_format: str | None = None
    words: bool = False  # The levels are text, so "NA" is a level and not a missing value.
    sections: bool = False  # Trailing zeros are significant: 1.1 and 1.10 are two levels.
    gap: str | None = None  # The level, such as "NA", that blank cells are mapped to.
    unit: str | None = None  # "" for numbers without a unit, and None in a model of format 1.


@dataclass(frozen=True)
class ParsedTable:
    """The parsed values, each column's schema, and notes for the user."""

    frame: pd.DataFrame
    columns: dict[str, Column]
    notes: list[str]


def parse_table(
    table: RawTable,
    options: Reading,
    schemas: Mapping[str, Column] | None = None,
    strict: bool = False,
) -> ParsedTable:
    """Parse the columns of `table` with their `schemas`, and infer those that are not given.

    With `strict`, as for a target, an invalid or infinite value is never converted to missing.
    """
    values, columns, notes = {}, {}, list(table.notes)
    for name in table.frame.columns:
        parser = (
            _SchemaApplier(table, name, options, strict, schemas[name])
            if schemas and name in schemas
            else _SchemaInferrer(table, name, options, strict)
        )
        values[name], columns[name] = parser.parse()
        notes += [f"Column {name!r}: {note}." for note in parser.notes]
        table.spool.release_pages()
    return ParsedTable(pd.DataFrame(values, index=table.frame.index, copy=False), columns, notes)


class _TypeMismatchError(Exception):
    """The column does not have the type that inference is trying."""


class _ColumnParser(ABC):
    """The conversions of one column that type inference and schema application share."""

    def __init__(self, table: RawTable, name: str, options: Reading, strict: bool) -> None:
        self.column, self.table, self.options = table.frame[name], table, options
        self.strict = strict
        self.notes: list[str] = []
        self.markers = [format_cell(marker).strip() for marker in options.missing]
        self.file_decimal: str | None = options.decimal or table.decimal
        self.default_decimal = self.file_decimal  # Resolves ambiguous values such as 1,234.

    @abstractmethod
    def parse(self) -> tuple[Any, Column]:
        """Return the parsed values and their schema."""

    @abstractmethod
    def _reject_values(self, is_invalid: np.ndarray, type_name: str, fix_keys: str) -> NoReturn:
        """Raise because too many unique values are not `type_name`. `fix_keys` names the fix."""

    @cached_property
    def _text(self) -> pa.Array:
        """The strings to parse as numbers or dates, with null for missing values."""
        text = to_trimmed_strings(self.column, self.markers, format_without_decimal_separator)
        return mask_values(text, is_missing_label(text) if self.strict else is_na_token(text))

    @cached_property
    def _encoded(self) -> DictionaryEncodedColumn:
        return DictionaryEncodedColumn(self._text)

    @property
    def _categorical_hint(self) -> str:
        return "" if self.strict else ", or list the column in `categorical`"

    def _make_error(self, message: str) -> UserError:
        return UserError(f"{self.table.name}, column {self.column.name!r}: {message}")

    def _check_invalid_values(self, is_invalid: np.ndarray, type_name: str) -> None:
        """Accept a few invalid unique values as missing, or else call `_reject_values`."""
        if not is_invalid.any():
            return
        invalid_count = self._encoded.counts[is_invalid].sum()
        fraction = invalid_count / self._encoded.counts.sum()
        # Among few unique numbers, a recurring string is another category, as in 1, 2, 3+.
        is_continuous = np.count_nonzero(~is_invalid) > 20
        is_noise = is_continuous and (fraction <= 0.1 or (fraction < 0.5 and is_invalid.sum() <= 3))
        is_rare = fraction <= 0.01 or (invalid_count <= 3 and fraction <= 0.25)
        if self.strict or not (is_noise or is_rare):
            fix_keys = "`missing`, or set `date_format`" if type_name == "dates" else "`missing`"
            self._reject_values(is_invalid, type_name, fix_keys)
        cells = self._encoded.describe_values(is_invalid)
        self.notes.append(f"among its {type_name}, {cells} will count as missing")

    def _cast_numbers(self) -> np.ndarray | None:
        """Convert a numeric dtype or unformatted numeric strings quickly, or return None."""
        column = self.column.dt.total_seconds() if self.column.dtype.kind == "m" else self.column
        with suppress(OverflowError, pa.ArrowInvalid):
            if _is_numeric(column):
                return column.to_numpy(float, na_value=np.nan)
            if self.default_decimal == "." or not pc.match_substring(self._text, ".").true_count:
                self._text[:100].cast(pa.float64())  # Fail early: a failing full cast is slow.
                return np.asarray(self._text.cast(pa.float64()))
        return None

    def _parse_times(self, time_format: str) -> np.ndarray:
        seconds = datetimes.parse_seconds(self._encoded.dictionary, time_format)
        self._check_invalid_values(np.isnan(seconds), "times")
        return self._encoded.expand_to_rows(seconds, np.nan)

    def _parse_quantities(self, quantities: numbers.Quantities) -> tuple[np.ndarray, Column]:
        """Parse `quantities` with the decimal separator that leaves the fewest invalid rows."""
        parsed = numbers.parse_numbers(quantities.text)
        candidates = {decimal: values * quantities.factors for decimal, values in parsed.items()}
        point_failures, comma_failures = (
            self._encoded.counts[np.isnan(candidates[decimal])].sum() for decimal in ".,"
        )
        decimal: str = self.options.decimal or ("," if comma_failures < point_failures else ".")
        is_invalid = np.isnan(candidates[decimal])
        try:
            self._check_invalid_values(is_invalid, "numbers")
        except _TypeMismatchError:
            if np.isnan(np.fmax(*candidates.values())).any():
                raise
            raise self._make_error(
                f"{self._encoded.describe_values(is_invalid)} cannot be parsed with the decimal "
                f"separator {decimal!r}; use one separator and set `decimal` to it"
                f"{self._categorical_hint}"
            ) from None
        self.notes += quantities.notes
        schema_decimal: str | None = decimal
        if point_failures == comma_failures and not self.options.decimal:
            # Unlike `!=`, this is false for NaN.
            differs = (candidates["."] < candidates[","]) | (candidates["."] > candidates[","])
            if differs.any():
                schema_decimal = decimal = self._resolve_decimal(candidates, int(differs.argmax()))
            else:
                schema_decimal = self.file_decimal
        values = self._encoded.expand_to_rows(candidates[decimal], np.nan)
        return self._build_numeric(values, schema_decimal, quantities.unit)

    def _resolve_decimal(self, candidates: dict[str, np.ndarray], index: int) -> str:
        """Choose the decimal separator, given the ambiguous value (such as 1,234) at `index`."""
        cell, separator = self._encoded.dictionary[index].as_py(), self.table.separator
        values = {decimal: format_cell(parsed[index]) for decimal, parsed in candidates.items()}
        # A European spreadsheet's tab-separated export writes integers as 12 and 1.234.
        has_integers = match_pattern(self._encoded.dictionary, r"-?[1-9]\d*").true_count > 0
        may_be_thousands = separator == ";" or (separator == "\t" and has_integers)
        decimal = self.default_decimal or ("." if "." in cell and not may_be_thousands else None)
        if decimal is None:
            raise self._make_error(
                f'{cell!r} could be {values["."]} or {values[","]}; set `decimal` to "." or ","'
            )
        if decimal not in cell or (separator == "\t" and not self.default_decimal):
            self.notes.append(f"{cell!r} is read as {values[decimal]}; `decimal` overrules this")
        return decimal

    def _build_numeric(
        self, values: np.ndarray, decimal: str | None, unit: str
    ) -> tuple[np.ndarray, Column]:
        schema = Column("numeric", decimal, self.table.separator, unit=unit)
        return self._clean_numbers(values), schema

    def _clean_numbers(self, values: np.ndarray) -> np.ndarray:
        """Replace missing markers and infinities in `values` with NaN, and check the range."""
        if self.markers:
            marker_values = numbers.parse_missing_markers(self.markers)
            if self.column.dtype in ("float32", "Float32"):
                marker_values = marker_values.astype(np.float32)
            values = np.where(np.isin(values, marker_values), np.nan, values)
        if infinite_count := np.count_nonzero(is_infinite := np.isinf(values)):
            if self.strict:
                raise self._make_error(
                    f"values must be finite, got {format_cell(values[is_infinite][0])}; replace "
                    "it, or list it in `missing` to exclude those rows"
                )
            self.notes.append(f"infinite values ({infinite_count:,}) are read as missing")
            values = np.where(is_infinite, np.nan, values)
        low, high = (extreme.reduce(values, initial=np.nan) for extreme in (np.fmin, np.fmax))
        self._check_range(low, high)
        if sentinel := numbers.detect_sentinel(values, low, high):
            self.notes.append(
                f"{format_cell(sentinel)} fills {np.count_nonzero(values == sentinel):,} cells and "
                "lies far from the rest; if it means that there is no value, list it in `missing`"
            )
        return values

    def _check_range(self, low: float, high: float) -> None:
        if abs(extreme := max(low, high, key=abs)) > _FLOAT32_MAX:
            raise self._make_error(
                f"values must be within ±{_FLOAT32_MAX:.1e} (boosters use float32), got "
                f"{float(extreme)}; rescale the column, or list the value in `missing`"
            )

    def _convert_timestamps(self) -> tuple[np.ndarray, Column]:
        """Convert a column that already has a datetime dtype."""
        values = datetimes.to_naive_utc(self.column)
        if self.markers:
            is_missing = to_trimmed_strings(self.column, self.markers).is_null()
            values = np.where(is_missing, datetimes.NAT, values)
        return values, Column("datetime")

    def _build_datetime(
        self, candidates: Mapping[Any, np.ndarray], preferred_formats: list[str]
    ) -> tuple[np.ndarray, Column]:
        """Return the dates of the only format in `candidates`. Several formats are an error."""
        (date_format, dates), *alternatives = candidates.items()
        self._check_invalid_values(np.isnat(dates), "dates")
        if alternatives:
            differs = dates.view(int) != alternatives[0][1].view(int)
            cell = self._encoded.dictionary[differs.argmax()].as_py()
            choices = " or ".join(f'"{candidate}"' for candidate in candidates)
            raise self._make_error(
                f"the date {cell!r} is ambiguous; set `date_format` to {choices}"
            )
        if date_format and "%y" in date_format and date_format not in preferred_formats:
            self.notes.append(f"dates are read as {date_format}, in the years 1969 to 2068")
        schema = Column("datetime", date_format=date_format)
        return self._encoded.expand_to_rows(dates, datetimes.NAT), schema

    def _build_categorical(self, text: pa.Array, schema: Column) -> tuple[pd.Categorical, Column]:
        """Convert the trimmed strings `text` to a categorical with sorted, normalized levels."""
        if schema.gap is not None and schema.gap not in self.markers:
            is_na = _is_pandas_na(self.column)
            if merged_count := is_na.true_count - pc.equal(text, schema.gap).true_count:
                self.notes.append(
                    f"blank cells and the like ({merged_count:,}) count as its category "
                    f"{schema.gap!r}"
                )
            text = pc.if_else(is_na, schema.gap, text)
        encoded = DictionaryEncodedColumn(text)
        raw_levels = normalize_unicode(encoded.dictionary)
        decimal = None if _is_numeric(self.column) else self.default_decimal
        levels = _normalize_levels(raw_levels, schema, decimal, self.markers)
        if not levels.equals(raw_levels):
            is_number = match_pattern(levels, r"-?[\d.]+")
            if len(levels.filter(is_number).unique()) < len(raw_levels.filter(is_number).unique()):
                self.notes.append("spellings of one number, such as 1 and 1.0, are one category")
        categories = levels.drop_null().unique().sort()
        codes = encoded.expand_to_rows(pc.index_in(levels, categories).fill_null(-1).to_numpy(), -1)
        values = pd.Categorical.from_codes(codes, pd.Index(categories, dtype=TEXT_DTYPE))
        return values, replace(schema, decimal=self.file_decimal, separator=self.table.separator)


class _SchemaInferrer(_ColumnParser):
    """Infers the schema of a column: numeric or datetime if possible, and otherwise categorical."""

    fallback_note = ""  # Why a column that is mostly numbers or dates is parsed as categorical.

    def parse(self) -> tuple[Any, Column]:
        if self.column.name in self.options.categorical or self.column.dtype == "category":
            return self._infer_categorical()
        if self.column.dtype.kind == "M":
            return self._convert_timestamps()
        attempts = [self._infer_numeric, self._infer_datetime]
        if datetimes.is_all_digits(self.options.date_format):
            attempts.reverse()
        for attempt in attempts:
            with suppress(_TypeMismatchError):
                return attempt()
        if self.fallback_note:
            self.notes.append(self.fallback_note)
        return self._infer_categorical()

    def _reject_values(self, is_invalid: np.ndarray, type_name: str, fix_keys: str) -> NoReturn:
        if self._encoded.counts[is_invalid].sum() / self._encoded.counts.sum() <= 0.5:
            self.fallback_note = (
                f"it is categorical, as {self._encoded.describe_values(is_invalid)} cannot be read "
                f"as {type_name} like the rest; to read it as {type_name}, list such cells in "
                f"{fix_keys}"
            )
        raise _TypeMismatchError

    def _infer_numeric(self) -> tuple[np.ndarray, Column]:
        if (values := self._cast_numbers()) is not None:
            unit = datetimes.HOURS_FIRST if self.column.dtype.kind == "m" else ""
            return self._build_numeric(values, self.file_decimal, unit)
        # This avoids compiling the patterns below, which dominates the time for a text column.
        if not match_pattern(self._encoded.dictionary, _QUANTITY_START_PATTERN).true_count:
            raise _TypeMismatchError
        try:
            if time_format := datetimes.infer_time_format(self._encoded.dictionary):
                seconds = self._parse_times(time_format)
                self.notes.append(f"its times ({time_format}) are read as seconds")
                return self._build_numeric(seconds, None, time_format)
            quantities = numbers.split_units(self._encoded, None)
        except ValueError as error:
            raise self._make_error(f"{error}; use one format{self._categorical_hint}") from None
        if quantities.unit.lstrip(numbers.UNIT_SYMBOLS):
            quantities.notes.insert(0, f"it is read as numbers, in {quantities.unit!r}")
        return self._parse_quantities(quantities)

    def _check_range(self, low: float, high: float) -> None:
        """Also add a note if the range suggests that the values are identifiers or dates."""
        super()._check_range(low, high)
        if 2**53 < max(abs(low), abs(high)) < 2**64:
            self.notes.append(
                "numbers are rounded to 16 digits; if they are codes, use `categorical`"
            )
        if datetimes.MIN_SERIAL_DATE <= low < high <= datetimes.MAX_SERIAL_DATE:
            self.notes.append(
                "it is numeric, but looks like a spreadsheet's dates without their format"
            )

    def _infer_datetime(self) -> tuple[np.ndarray, Column]:
        preferred_formats = [self.options.date_format] if self.options.date_format else []
        if candidates := datetimes.parse_dates(self._encoded.dictionary, preferred_formats):
            return self._build_datetime(candidates, preferred_formats)
        raise _TypeMismatchError

    def _infer_categorical(self) -> tuple[pd.Categorical, Column]:
        text = to_trimmed_strings(self.column, self.markers)
        levels = text.unique().drop_null()
        is_text = has_text_levels(levels)
        has_na_level = is_text and is_na_token(levels).true_count
        schema = Column(
            "categorical",
            words=is_text,
            sections=_has_significant_trailing_zeros(levels),
            gap=_select_na_level(self.column, self.markers) if has_na_level else None,
        )
        return self._build_categorical(text, schema)


class _SchemaApplier(_ColumnParser):
    """Parses a column with the training table's `schema`. Another type or unit is an error."""

    def __init__(
        self, table: RawTable, name: str, options: Reading, strict: bool, schema: Column
    ) -> None:
        super().__init__(table, name, options, strict)
        self.schema = schema
        if not self.default_decimal and table.separator in (None, schema.separator):
            self.default_decimal = schema.decimal

    def parse(self) -> tuple[Any, Column]:
        if self.schema.kind == "categorical":
            text = to_trimmed_strings(self.column, self.markers)
            return self._build_categorical(text, self.schema)
        if self.schema.kind == "numeric":
            return self._parse_numeric(self.schema.unit)
        if self.column.dtype.kind == "M":
            return self._convert_timestamps()
        return self._parse_datetime()

    def _reject_values(self, is_invalid: np.ndarray, type_name: str, fix_keys: str) -> NoReturn:
        raise self._make_error(
            f"{self._encoded.describe_values(is_invalid)} cannot be parsed as {type_name}; "
            f"correct them, or list them in {fix_keys}"
        )

    def _parse_numeric(self, unit: str | None) -> tuple[np.ndarray, Column]:
        if (values := self._cast_numbers()) is not None:
            is_duration = self.column.dtype.kind == "m"
            if is_duration and unit not in (None, *datetimes.TIME_FORMATS):
                raise self._make_error(
                    "values must be numbers, as in the training table, got durations"
                )
            unit = unit or (datetimes.HOURS_FIRST if is_duration else "")
            values, schema = self._build_numeric(values, self.file_decimal, unit)
            if unit and not is_duration and np.nan_to_num(values).any():
                self._check_unitless_numbers(unit)
            return values, schema
        if unit is None:  # Models of format 1 were trained without unit parsing.
            return self._parse_quantities(numbers.Quantities(self._encoded.dictionary))
        try:
            if unit in datetimes.TIME_FORMATS:
                return self._build_numeric(self._parse_times(unit), None, unit)
            quantities = numbers.split_units(self._encoded, unit)
        except ValueError as error:
            raise self._make_error(str(error)) from None
        return self._parse_quantities(quantities)

    def _check_unitless_numbers(self, unit: str) -> None:
        """Reject numbers without `unit` if their scale is ambiguous: 10 may be 10% or 1000%."""
        if unit in datetimes.TIME_FORMATS or unit.startswith("%"):
            example = {datetimes.DURATION: "2h 50m", "%": "10%"}.get(unit, unit)
            raise self._make_error(
                f"values must have the training table's format ({example}), got numbers without "
                "a unit, whose scale is unknown"
            )
        if unit.lstrip(numbers.UNIT_SYMBOLS) not in ("", numbers.MAGNITUDE_UNIT):
            self.notes.append(f"its numbers have no unit, and are read in {unit!r}, as in training")

    def _parse_datetime(self) -> tuple[np.ndarray, Column]:
        strings = self._encoded.dictionary
        preferred_formats = list(filter(None, [self.options.date_format, self.schema.date_format]))
        candidates: Mapping[Any, np.ndarray] = datetimes.parse_dates(strings, preferred_formats)
        candidates = candidates or {None: np.full(len(strings), datetimes.NAT)}
        if (is_invalid := np.isnat(next(iter(candidates.values())))).any():
            # If day and month are swapped, the values that do parse are wrong too.
            for date_format, dates in datetimes.parse_dates(strings, []).items():
                if not np.isnat(dates).any():
                    raise self._make_error(
                        f"{self._encoded.describe_values(is_invalid)} cannot be parsed with the "
                        "training table's date format; use that format, or set `date_format` to "
                        f'"{date_format}"'
                    )
        return self._build_datetime(candidates, preferred_formats)


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) in ("integer", "floating", "mixed-integer-float")


def has_text_levels(levels: pa.Array) -> bool:
    """Return False if `levels`, apart from NA tokens, are all numbers or all booleans."""
    levels = levels.filter(pc.invert(is_na_token(levels)))
    if len(levels) == 0:
        return True
    if numbers.is_number_candidate(levels).false_count:
        return bool(match_pattern(levels, _BOOLEAN_PATTERN).false_count)
    decimals = numbers.DECIMAL_SEPARATORS
    return all(numbers.normalize_numbers(levels, decimal).null_count for decimal in decimals)


def _has_significant_trailing_zeros(levels: pa.Array) -> bool:
    """Return whether two of `levels` differ only by trailing zeros, as 1.1 and 1.10 do."""
    dotted = levels.filter(match_pattern(levels, r"\d+\.[1-9]\d*"))
    return len(pc.utf8_rtrim(dotted, "0").unique()) < len(dotted)


def _select_na_level(column: pd.Series, markers: Sequence[str]) -> str | None:
    """Return the token, such as "NA", that represents all cells that pandas reads as missing.

    Returns None if `column` has no such token, or if a second one is frequent enough to be a
    separate level.
    """
    value_counts = _trim_cells(column).filter(_is_pandas_na(column)).value_counts().to_pylist()
    counts = {item["values"]: item["counts"] for item in value_counts}
    tokens = [token for token in PANDAS_NA_TOKENS if token in counts]
    if not tokens or counts.keys() & markers:
        return None
    has_dominant_token = sum(counts.values()) - max(counts.values()) <= 0.02 * len(column)
    return max(tokens, key=counts.__getitem__) if has_dominant_token else None


def _is_pandas_na(column: pd.Series) -> pa.Array:
    return pc.is_in(_trim_cells(column), pa.array(["", "#N/A", *PANDAS_NA_TOKENS]))


def _trim_cells(column: pd.Series) -> pa.Array:
    return pc.utf8_trim(to_string_array(column), PADDING).fill_null("")


def _normalize_levels(
    levels: pa.Array, schema: Column, decimal: str | None, markers: list[str]
) -> pa.Array:
    """Return `levels` in a form that is independent of the file format, with null for missing.

    1.0 becomes 1, and 1.50 becomes 1.5. Codes such as 007 and long integers are unchanged.
    """
    if not schema.words:
        levels = mask_values(levels, is_na_token(levels))
        is_boolean = match_pattern(levels, _BOOLEAN_PATTERN)
        levels = pc.if_else(is_boolean, pc.ascii_capitalize(levels), levels)
        if decimal := numbers.infer_decimal_separator(levels.drop_null().to_pylist()) or decimal:
            levels = pc.coalesce(numbers.normalize_numbers(levels, decimal), levels)
    if not schema.sections:
        if (is_scientific := match_pattern(levels, _SCIENTIFIC_PATTERN)).true_count:
            values = map(float, levels.filter(is_scientific).to_pylist())
            positional = pa.array(list(map(format_cell, values)), levels.type)
            levels = pc.replace_with_mask(levels, is_scientific, positional)
        levels = pc.replace_substring_regex(levels, _TRAILING_ZEROS_PATTERN, r"\1\2")
    if markers:
        level_values = numbers.cast_to_float(numbers.normalize_numbers(levels, "."))
        is_marker = np.isin(level_values, numbers.parse_missing_markers(markers))
        levels = mask_values(levels, pa.array(is_marker))
    return levels
