"""Statistics of the training columns, and the detection of drift from them in new rows."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from bench.errors import UserError, format_quoted_names
from bench.runtime.io.columns import Column

_MIN_SAMPLE_SIZE = 10


class ColumnStatistics(BaseModel):
    """A column's missing rate and, for numbers or dates (as Unix seconds), its range."""

    blank: float
    low: float | None = None
    high: float | None = None
    size: float | None = None
    """The median magnitude of the non-zero values."""

    def is_outlier(self, values: Any) -> Any:
        """Return whether each of `values` is far outside the range from `low` to `high`."""
        if self.low is None or self.high is None:
            return False
        margin = (self.high - self.low) / 2
        is_small = (values < self.low / 8) & (self.low > 0)
        return (values < self.low - margin) | (values > self.high + margin) | is_small

    def is_missing_rate_high(self, missing_rate: float, row_count: int) -> bool:
        """Return whether `missing_rate` in `row_count` rows is significantly above `blank`."""
        margin = 4 * (self.blank * (1 - self.blank) / row_count) ** 0.5
        is_all_missing = missing_rate == 1 and self.blank**row_count < 1e-3
        return bool(is_all_missing or missing_rate - self.blank > max(0.2, margin))


def compute_column_statistics(
    frame: pd.DataFrame, columns: dict[str, Column]
) -> dict[str, ColumnStatistics]:
    """Return the statistics of each column of the typed `frame`."""
    return {name: _compute_statistics(frame[name], columns[name]) for name in frame.columns}


def find_empty_rows(frame: pd.DataFrame, columns: dict[str, Column]) -> np.ndarray:
    """Return a mask of the rows of `frame` in which each of `columns` is missing."""
    is_blank = np.ones(len(frame), dtype=bool)
    for name in columns:
        is_blank &= _is_blank(frame[name], columns[name])
    return is_blank


def detect_drift(
    frame: pd.DataFrame,
    columns: dict[str, Column],
    training_statistics: dict[str, ColumnStatistics],
) -> list[str]:
    """Return warnings for the columns of `frame` that differ from `training_statistics`.

    Raises `UserError` if a column that was complete in training is entirely missing.
    """
    is_blank = find_empty_rows(frame, {name: columns[name] for name in training_statistics})
    # Blank rows have their own warning.
    rows = ~is_blank if is_blank.any() and not is_blank.all() else slice(None)
    warnings, newly_blank = [], []
    for name, training in training_statistics.items():
        series = frame[name].iloc[rows]
        current = _compute_statistics(series, columns[name])
        if current.blank == 1 and training.blank == 0 and len(series) > 1:
            raise UserError(
                f"the column {name!r} is blank in every row, and never was in training; fill it "
                "in, or run and export again with that column in `drop`"
            )
        if training.is_missing_rate_high(current.blank, len(series)):
            warnings.append(
                f"Column {name!r} is blank in {current.blank:.0%} of the rows, against "
                f"{training.blank:.0%} in training."
            )
        elif current.blank > 0 and training.blank == 0:
            newly_blank.append(name)
        if columns[name].kind == "numeric" and (
            change := _describe_scale_change(series, training, current)
        ):
            warnings.append(f"Column {name!r}: {change}. Has its unit or meaning changed?")
    if newly_blank:
        warnings.append(
            f"Values are missing in {format_quoted_names(newly_blank)}, which had none in training."
        )
    return warnings


def infer_percent_divisor(values: np.ndarray, training: ColumnStatistics) -> int | None:
    """Return 100 if `values` must be percentages, 1 if fractions, and None if ambiguous."""
    magnitudes = abs(values[np.nan_to_num(values) != 0])
    if not len(magnitudes):
        return 1
    if training.low is None or training.high is None or training.size is None:
        return None
    max_magnitude = 2 * max(abs(training.low), abs(training.high))
    if magnitudes.max() > max_magnitude:
        return 100 if magnitudes.max() / 100 <= max_magnitude else None
    is_typical = (
        len(magnitudes) >= _MIN_SAMPLE_SIZE and 1 / 4 < np.median(magnitudes) / training.size < 4
    )
    return 1 if is_typical or magnitudes.max() / 100 < training.low / 2 else None


def _is_blank(series: pd.Series, column: Column) -> np.ndarray:
    return np.asarray(
        series.isna() if column.gap is None else series.isna() | (series == column.gap)
    )


def _compute_statistics(series: pd.Series, column: Column) -> ColumnStatistics:
    if column.kind == "categorical":
        return ColumnStatistics(blank=_is_blank(series, column).mean())
    values = series.dropna().to_numpy()
    if column.kind == "datetime":
        values = values.astype("M8[s]").astype(float)
    if not len(values):
        return ColumnStatistics(blank=1)
    size = np.median(abs(values[values != 0])) if values.any() else None
    return ColumnStatistics(
        blank=series.isna().mean(), low=values.min(), high=values.max(), size=size
    )


def _describe_scale_change(
    series: pd.Series, training: ColumnStatistics, current: ColumnStatistics
) -> str | None:
    if training.low is None or training.high is None or current.low is None:
        return None
    values = series.dropna().to_numpy()
    has_enough_values = np.count_nonzero(values) >= _MIN_SAMPLE_SIZE
    if (
        has_enough_values
        and training.size
        and current.size
        and not 1 / 8 < current.size / training.size < 8
    ):
        return (
            f"the median magnitude is {current.size:.3g}, against {training.size:.3g} in training"
        )
    # Sampling explains a few values just outside the range, but not many, and no outlier.
    is_outside = (values < training.low) | (values > training.high)
    if (has_enough_values and is_outside.mean() > 0.3) or training.is_outlier(values).mean() > 0.01:
        return (
            f"values from {current.low:.6g} to {current.high:.6g} exceed the training range, "
            f"{training.low:.6g} to {training.high:.6g}"
        )
    return None
