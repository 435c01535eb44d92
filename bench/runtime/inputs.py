"""Convert new rows to the input that each member of an exported model was trained on.

The sections are: parsing to typed columns, the fast path for one row, the input of pipelines in
formats 1 and 2, and the reconstruction of the user's original table.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench.errors import UserError, format_quoted_names, suggest_name
from bench.runtime.drift import ColumnStatistics, find_empty_rows, infer_percent_divisor
from bench.runtime.features import Feature, get_categorical_indices
from bench.runtime.io import numbers
from bench.runtime.io.columns import PANDAS_NA_TOKENS, Column, parse_table
from bench.runtime.io.files import DATAFRAME_NAME, RawTable
from bench.runtime.io.options import Reading
from bench.runtime.io.reader import find_repeated_headers, find_totals_label, map_column_labels
from bench.runtime.io.text import format_cell, match_pattern, to_string_array, to_trimmed_strings
from bench.runtime.labels import parse_boolean, parse_label_value
from bench.runtime.metadata import ModelMetadata
from bench.runtime.outputs import Array
from bench.runtime.tables import (
    BOOLEAN_CODES,
    TEXT_TYPE,
    Input,
    InputSchemas,
    convert_categories_to_text,
    restore_input_dtypes,
)
from bench.types import TEXT_DTYPE

_MAX_FLOAT_DIGITS = 16  # A float cannot distinguish longer codes.


def parse_inference_data(
    metadata: ModelMetadata, raw_table: RawTable, reading: Reading
) -> tuple[pd.DataFrame, list[str]]:
    """Parse the model's columns, keeping every row of `raw_table`. Also return warnings."""
    if missing_names := [name for name in metadata.columns if name not in raw_table.frame.columns]:
        hint = suggest_name(
            missing_names[0], raw_table.frame.columns.difference(list(metadata.columns))
        )
        raise UserError(
            f"{raw_table.name} has no column {missing_names[0]!r}, which the model needs; {hint}"
        )
    warnings, selected = [], raw_table.select(metadata.columns)
    if len(headers := find_repeated_headers(raw_table.frame)):
        warnings.append(
            f"{_format_row_subject(headers)} a repeat of the header, "
            "and is predicted as a blank row."
        )
        is_data = ~selected.frame.index.isin(headers)
        selected = replace(selected, frame=selected.frame.where(pd.Series(is_data), axis="index"))
    if label := find_totals_label(raw_table.frame):
        warnings.append(f"The last row, {label!r}, appears to contain totals, but is predicted.")
    unsigned_names = [
        name
        for name, column in metadata.columns.items()
        if column.unit == "%"
        and not match_pattern(to_trimmed_strings(selected.frame[name]), ".*%.*").true_count
    ]
    schemas = metadata.columns | {
        name: replace(metadata.columns[name], unit="") for name in unsigned_names
    }
    typed = parse_table(selected, reading, schemas)
    frame = typed.frame
    for name in unsigned_names:
        frame[name], percent_warnings = _rescale_percentages(metadata, frame[name])
        warnings += percent_warnings
    blank_rows = np.setdiff1d(np.flatnonzero(find_empty_rows(frame, metadata.columns)), headers)
    if len(blank_rows):
        warnings.append(
            f"{_format_row_subject(blank_rows)} blank, and is predicted from missing values."
        )
    if metadata.offset is not None and frame[metadata.offset].isna().any():
        raise UserError(
            f"the offset {metadata.offset!r} must be a number in every row, got missing values"
        )
    for name, levels in metadata.levels.items() if metadata.format > 1 else ():
        if raw_table.name == DATAFRAME_NAME and metadata.columns[name].gap is None:
            _check_na_levels(selected.frame[name], levels, metadata.columns[name])
        frame[name] = _match_levels(frame[name], levels, selected.frame[name])
    return frame, typed.notes + warnings


def find_unseen_levels(metadata: ModelMetadata, frame: pd.DataFrame) -> list[str]:
    """Return a warning for each column of `frame` with categories absent from training."""
    warnings = []
    for name, levels in metadata.levels.items() if metadata.encoded_features else ():
        if len(unseen := frame[name].cat.categories.difference(levels)):
            warnings.append(
                f"Column {name!r}: unseen categories, such as {unseen[0]!r}, count as missing in "
                f"{frame[name].isin(unseen).sum():,} of {len(frame):,} rows."
            )
    return warnings


def _format_row_subject(indices: np.ndarray) -> str:
    if len(indices) == 1:
        return f"Row {indices[0] + 1:,} is"
    return f"Each of {len(indices):,} rows, from row {indices[0] + 1:,}, is"


def _rescale_percentages(metadata: ModelMetadata, series: pd.Series) -> tuple[pd.Series, list[str]]:
    """Scale a percentage `series` without percent signs according to its training range."""
    if not series.any():
        return series, []
    divisor = infer_percent_divisor(series.to_numpy(), metadata.profile[str(series.name)])
    value = series.iloc[series.abs().argmax()]
    if divisor is None:
        raise UserError(
            f"column {series.name!r} has percent signs in the training table, and none here, so "
            f"{value:g} could be {value:g}% or {100 * value:g}%; add the signs"
        )
    return series / divisor, [
        f"Column {series.name!r} has no percent signs. By its range in training, {value:g} is "
        f"read as {100 * value / divisor:g}%."
    ]


def _check_na_levels(raw_series: pd.Series, levels: list[str], column: Column) -> None:
    """Raise if NaN in `raw_series` may be one of `levels` that pandas parsed as missing."""
    na_levels = [token for token in PANDAS_NA_TOKENS if token in levels]
    if (
        na_levels
        and column.separator
        and raw_series.isna().any()
        and not raw_series.isin(na_levels).any()
    ):
        raise UserError(
            f"column {raw_series.name!r} has missing values, but pandas.read_csv also parses the "
            f"model's categories {format_quoted_names(na_levels)} as missing; read the file with "
            "keep_default_na=False or, if the values are blank in the file, fill them with ''"
        )


def _match_levels(series: pd.Series, levels: list[str], raw_series: pd.Series) -> pd.Series:
    """Map the categories of `series` to equivalent `levels`, such as 1 to True and 7 to 007."""
    is_numeric = raw_series.dtype.kind in "iuf"
    na_tokens = series.cat.categories.intersection(list(PANDAS_NA_TOKENS)).difference(levels)
    series = series.cat.remove_categories(na_tokens)
    if not is_numeric and series.cat.categories.isin(levels).all():
        return series
    is_boolean = len(levels) == 2 and set(map(parse_boolean, levels)) == {True, False}

    def normalize_level(level: str) -> object:
        if is_boolean:
            return parse_boolean(level)
        value = parse_label_value(level)
        return value if isinstance(value, float) or value in ("true", "false") else level

    levels_by_value, known_levels, replacements = defaultdict(list), set(levels), {}
    for level in levels:
        levels_by_value[normalize_level(level)].append(level)
    for level in series.cat.categories:
        candidates = levels_by_value[normalize_level(level)]
        if len(candidates) > 1 and is_numeric and len(level) < _MAX_FLOAT_DIGITS:
            raise UserError(
                f"column {series.name!r}: the number {level} could be the category "
                f"{candidates[0]!r} or {candidates[1]!r}; pass the column as text (dtype=str)"
            )
        if len(candidates) == 1 and level not in known_levels and len(level) < _MAX_FLOAT_DIGITS:
            replacements[level] = candidates[0]
    return (
        series.astype(TEXT_DTYPE).replace(replacements).astype("category")
        if replacements
        else series
    )


_DECIMAL_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_MAX_EXACT_INTEGER = 2**53
_NUMBER_TYPES = (float, int, np.floating, np.integer)


class SingleRowEncoder:
    """The fast path for one row whose values need no parsing and cause no warning."""

    def __init__(self, metadata: ModelMetadata) -> None:
        self._metadata, self._features = metadata, metadata.members[0].features
        self.categorical_indices = get_categorical_indices(self._features)
        markers = [format_cell(marker).strip() for marker in metadata.reading.missing]
        self._missing_markers = set(numbers.parse_missing_markers(markers) if markers else [])
        self._parsers = {name: self._make_parser(name) for name in metadata.columns}
        self._nullable_columns = set(filter(self._allows_missing, metadata.columns))

    def encode_row(self, row: Mapping[Any, Any]) -> Array | None:
        """Return the matrix that full parsing would give for `row`, or None to request that."""
        parsed = {}
        with suppress(KeyError, ValueError, TypeError):  # A value needs full parsing.
            for name, parse in self._parsers.items():
                raw_value = row[name]
                if not (name in self._nullable_columns and pd.isna(raw_value)):
                    parsed[name] = parse(raw_value)
            if parsed:
                values = (
                    f.encode_value(parsed[f.column]) if f.column in parsed else math.nan
                    for f in self._features
                )
                return np.fromiter(values, float)[None]
        return None

    def _allows_missing(self, name: str) -> bool:
        levels, statistics = self._metadata.levels.get(name, []), self._metadata.profile.get(name)
        has_na_level = any(level in PANDAS_NA_TOKENS for level in levels)
        return not (has_na_level or (statistics and statistics.is_missing_rate_high(1, 1)))

    def _make_parser(self, name: str) -> Callable[[Any], Any]:
        column = self._metadata.columns[name]
        statistics = self._metadata.profile.get(name, ColumnStatistics(blank=1))
        has_decimal_point = column.decimal != ","
        if column.kind == "categorical":
            return _make_level_parser(
                self._metadata.levels[name] if has_decimal_point or column.words else []
            )
        if column.kind == "datetime":
            date_format = column.date_format or ""
            is_overridden = self._metadata.reading.date_format not in (None, date_format)
            needs_full_parsing = is_overridden or re.search("%[yzZ]", date_format)
            return partial(self._parse_date, date_format="" if needs_full_parsing else date_format)
        is_unitless = not (column.unit or "").lstrip(numbers.UNIT_SYMBOLS) and column.unit != "%"

        def parse_number(raw_value: Any) -> float:
            is_text = (
                isinstance(raw_value, str)
                and has_decimal_point
                and _DECIMAL_NUMBER.fullmatch(raw_value)
            )
            is_number = isinstance(raw_value, _NUMBER_TYPES) and not isinstance(raw_value, bool)
            value = float(raw_value) if is_unitless and (is_number or is_text) else math.nan
            if (
                not abs(value) < _MAX_EXACT_INTEGER
                or value in self._missing_markers
                or statistics.is_outlier(value)
            ):
                raise ValueError
            return value

        return parse_number

    def _parse_date(self, raw_value: Any, date_format: str) -> Any:
        if isinstance(raw_value, str) and date_format:
            raw_value = datetime.strptime(raw_value, date_format)
        is_naive = isinstance(raw_value, date) and not getattr(raw_value, "tzinfo", None)
        if not is_naive or raw_value is pd.NaT or self._metadata.reading.missing:
            raise ValueError
        return pd.Timestamp(raw_value).as_unit("us")


def _make_level_parser(levels: list[str]) -> Callable[[Any], int]:
    indices = {level: index for index, level in enumerate(levels)}
    are_distinct = len(set(map(parse_label_value, levels))) == len(levels)  # Unlike 1 and 01.

    def get_level_index(raw_value: Any) -> int:
        if not (isinstance(raw_value, str) or (are_distinct and pd.notna(raw_value))):
            raise ValueError
        return indices[format_cell(raw_value)]

    return get_level_index


def build_legacy_input(
    typed: pd.DataFrame, features: list[Feature], inputs: InputSchemas
) -> pd.DataFrame:
    """Return the typed rows in the dtypes of `inputs` or, without any, with booleans as 1 and 0."""
    frame = convert_categories_to_text(typed)
    if inputs:
        return restore_input_dtypes(frame, inputs)
    for feature in features:
        if feature.levels and BOOLEAN_CODES.keys() >= set(feature.levels):
            frame[feature.column] = frame[feature.column].map(BOOLEAN_CODES).astype(float)
    return frame


class ModelInput(NamedTuple):
    """The rows to predict, in each representation that a member takes."""

    typed: pd.DataFrame
    """Has no columns if no member reads them."""
    original: pd.DataFrame | None = None

    def get_slice(self, rows: slice) -> "ModelInput":
        original = None if self.original is None else self.original.iloc[rows]
        return ModelInput(self.typed.iloc[rows].reset_index(drop=True), original)


def select_matching_columns(metadata: ModelMetadata, frame: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the columns of `frame` that have their training dtype, and so need no conversion."""
    assert metadata.original
    if metadata.original.container == "file":  # A DataFrame must be read as the file was.
        return {}
    return {
        name: frame.iloc[:, index]
        for index, name in enumerate(map_column_labels(frame))
        if name in metadata.inputs and _has_dtype(frame.iloc[:, index], metadata.inputs[name])
    }


def convert_file_columns(
    metadata: ModelMetadata,
    raw_table: RawTable,
    typed: pd.DataFrame,
    reading: Reading,
    names: list[str],
) -> dict[str, pd.Series]:
    """Return the columns `names` in their training dtypes. `typed` has those that are features."""
    assert metadata.original
    inputs = {name: metadata.inputs[name] for name in names}
    text_names = [name for name in names if inputs[name].type in (TEXT_TYPE, "category")]
    untyped = raw_table.select(name for name in names if name not in typed.columns)
    parsed = parse_table(untyped, reading.model_copy(update={"categorical": text_names})).frame
    columns = {}
    for name in text_names if metadata.original.container != "file" else ():
        if inputs[name].type == TEXT_TYPE:  # The estimator was trained on unparsed, untrimmed text.
            text = to_string_array(raw_table.frame[name]).to_pandas().astype(pd.Series([""]).dtype)
            columns[name] = text.mask(text == "")
            raw_table.spool.release_pages()
            del inputs[name]
    frame = pd.concat([typed, parsed], axis=1)[list(inputs)]
    restored = restore_input_dtypes(convert_categories_to_text(frame), inputs)
    return columns | {name: restored[name] for name in inputs}


def assemble_original(
    metadata: ModelMetadata, columns: Mapping[str, pd.Series], index: pd.Index
) -> pd.DataFrame:
    """Return `columns` as a DataFrame with the order and the labels that they had in training."""
    assert metadata.original
    labels = metadata.original.labels
    return pd.DataFrame(
        {
            labels.get(name, name): columns[name].reset_index(drop=True)
            for name in metadata.inputs
            if name in columns
        },
        index=pd.RangeIndex(len(index)),
        copy=False,
    ).set_axis(index)


def _has_dtype(series: pd.Series, expected: Input) -> bool:
    """Return whether the dtype is of the training dtype's kind. All numeric dtypes are one kind."""
    if "category" in (expected.type, series.dtype):
        return expected.type == str(series.dtype)
    if expected.type == TEXT_TYPE:
        return series.dtype.kind in "OU" and pd.api.types.infer_dtype(series) in ("string", "empty")
    kinds = {series.dtype.kind, np.dtype(expected.type.partition("[")[0]).kind}
    return len(kinds) == 1 or kinds <= set("biuf")
