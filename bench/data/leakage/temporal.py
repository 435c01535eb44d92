"""Detection of temporal leakage: the columns that may hold each row's time."""

from collections import defaultdict

import numpy as np
import pandas as pd

from bench.data import name_heuristics
from bench.data.leakage.inflation import (
    MIN_INFLATION_WITH_HINT,
    MIN_INFLATION_WITHOUT_HINT,
    LeakageCandidate,
    is_balanced,
)
from bench.data.splits import rank_times, to_time_values
from bench.errors import format_quoted_names
from bench.metrics import Array

_MAX_CANDIDATES, _MIN_DATES, _MIN_PERIODS, _MIN_DOMINANCE, _MAX_MISSING_FRACTION = 3, 4, 8, 10, 0.2
_MAX_CYCLE_LENGTH = 12  # An unsorted counter with no more values may be a month or a weekday.
_MIN_ORDER_CORRELATION, _MIN_AUTOCORRELATION, _MAX_STEP_VARIATION = 0.9, 0.5, 0.5
_MAX_PANEL_COLUMNS, _MIN_ROWS_PER_TIME, _MIN_DENSITY, _MIN_UNIQUE_FRACTION = 50, 1.5, 1 / 3, 0.98
_YEAR_RANGE, _SERIAL_DAY_RANGE, _UNIX_SECONDS_RANGE = (1900, 2100), (1e4, np.inf), (6e8, 2.2e9)


def find_time_candidates(columns: pd.DataFrame, y: Array) -> list[LeakageCandidate]:
    """Return the most likely times: dates, dates in parts, and sorted or regular counters."""
    options = [[name] for name in columns.columns] + _find_date_parts(columns)
    unfiltered = (_build_candidate(parts, columns, y) for parts in options)
    candidates = sorted(
        filter(None, unfiltered), key=lambda time: (time.priority, -time.codes.max())
    )
    return candidates[:_MAX_CANDIDATES]


def is_date(column: pd.Series) -> bool:
    """Return whether the values are dates, also as 20220131, 202201 or 2022-Q1."""
    if column.dtype.kind == "M":
        return True
    if (values := to_time_values(column)) is None or not len(values := values[~np.isnan(values)]):
        return False
    if not 190_001 <= values.min() <= values.max() < 21e12 or (values % 1).any():
        return False
    if column.dtype.kind != "f" and not column.dropna().iloc[0].isdigit():
        return True
    year, month = np.divmod(values // 10 ** (len(str(int(values.max()))) - 6), 100)
    return _is_within(year, _YEAR_RANGE) and _is_within(month, (1, 12))


def has_dominant_value(counts: Array) -> bool:
    """Return whether one value stands out as a placeholder would, such as 0 or 2099-12-31."""
    return len(counts) > 1 and counts.max() >= _MIN_DOMINANCE * np.sort(counts)[-2]


def _is_within(values: Array, bounds: tuple[float, float]) -> bool:
    return not ((values < bounds[0]) | (values > bounds[1])).any()


def _find_date_parts(columns: pd.DataFrame) -> list[list[str]]:
    """Return each year or month with its finer parts, as with `YrSold` and `MoSold`."""
    year, quarter, month, week = range(4)
    dates: dict[frozenset[str], dict[int, str]] = defaultdict(dict)
    for name in columns.columns:
        tokens = set(name_heuristics.split_words(name)) - name_heuristics.FILLER
        if units := [i for i, words in enumerate(name_heuristics.DATE_PARTS) if tokens & words]:
            dates[frozenset(tokens - name_heuristics.TIME)].setdefault(units[-1], name)
    # Beside a month, a quarter or a week is redundant, and may wrap around at the end of a year.
    return [
        [parts[unit] for unit in sorted(parts) if month not in parts or unit not in (quarter, week)]
        for parts in dates.values()
        if len(parts) > 1 and min(parts) in (year, month)
    ]


def _build_candidate(parts: list[str], columns: pd.DataFrame, y: Array) -> LeakageCandidate | None:
    name = parts[0]
    values = [times for part in parts if (times := to_time_values(columns[part])) is not None]
    if len(values) < len(parts) or np.isnan(values).any(axis=0).mean() > _MAX_MISSING_FRACTION:
        return None
    is_year = _is_within(values[0], _YEAR_RANGE)
    has_time_word = name_heuristics.has_word(name, name_heuristics.TIME)
    is_unix = any(_is_within(values[0] / unit, _UNIX_SECONDS_RANGE) for unit in (1, 1e3, 1e6, 1e9))
    if not (has_time_word or is_unix) and (values[0] > np.floor(values[0])).any():
        return None
    is_serial = "date" in name_heuristics.split_words(name) and _is_within(
        values[0], _SERIAL_DAY_RANGE
    )
    is_dated = is_date(columns[name]) or is_serial or (is_unix and has_time_word)
    is_dated, codes = is_dated or (is_year and len(parts) > 1), rank_times(values)
    rows, is_calendar = np.flatnonzero(codes >= 0), is_dated or is_year or is_unix
    counts = np.bincount(codes[rows])
    if len(counts) < (_MIN_DATES if is_calendar else _MIN_PERIODS) or has_dominant_value(counts):
        return None
    is_sorted = abs(np.corrcoef(rows, codes[rows])[0, 1]) > _MIN_ORDER_CORRELATION
    steps, is_short = np.diff(np.unique(values[-1][rows])), len(counts) <= _MAX_CYCLE_LENGTH
    is_even = len(parts) > 1 or steps.std() <= _MAX_STEP_VARIATION * steps.mean()
    if is_short and not (is_calendar or is_sorted):
        return None
    may_be_panel = is_calendar or has_time_word
    series = _find_panel_series(codes, columns.drop(columns=parts)) if may_be_panel else None
    is_regular = series is not None or (is_even and is_balanced(counts))
    # A drift correlates the mean targets of consecutive periods. A category's effect does not.
    means = np.bincount(codes[rows], y[rows]) / counts
    has_drift = np.mean(np.diff(means) ** 2) / 2 < (1 - _MIN_AUTOCORRELATION) * means.var()
    is_sequence = is_sorted and (is_regular or is_short) and (is_even or is_calendar)
    is_sequence |= has_drift and (is_regular or (is_sorted and (is_even or is_calendar)))
    is_attribute = name_heuristics.has_word(name, name_heuristics.ATTRIBUTE_DATE)
    is_named = is_dated or len(parts) > 1 or name_heuristics.is_time_name(name)
    has_hint = (is_named or (has_time_word and is_sorted)) and not is_attribute
    if not (is_dated or is_sequence or (has_hint and (is_sorted or is_regular))):
        return None
    is_unambiguous = is_regular or (is_dated and (is_sorted or has_time_word))
    advice = "To predict later rows,"
    if missing_count := len(codes) - len(rows):
        advice += f" fill in or remove the {missing_count:,} rows where it is missing, and"
    return LeakageCandidate(
        "time",
        name if len(parts) == 1 else parts,
        codes,
        f"The target drifts with {format_quoted_names(parts)}",
        advice,
        is_unambiguous=is_unambiguous and is_named and has_hint and not missing_count,
        min_inflation=MIN_INFLATION_WITH_HINT if has_hint else MIN_INFLATION_WITHOUT_HINT,
        is_series=is_sorted or (is_regular and (has_hint or is_calendar)),
        series_codes=series,
    )


def _find_panel_series(times: Array, columns: pd.DataFrame) -> Array | None:
    """Return the codes of a column that makes the table a panel: one row per value and time."""
    time_count, row_count = times.max() + 1, len(times)
    if row_count < _MIN_ROWS_PER_TIME * time_count:
        return None
    for _, column in columns.iloc[:, :_MAX_PANEL_COLUMNS].items():
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        is_dense = row_count > _MIN_DENSITY * len(levels) * time_count
        if (
            is_dense
            and len(pd.unique(codes * time_count + times)) > _MIN_UNIQUE_FRACTION * row_count
        ):
            return np.asarray(codes)
    return None
