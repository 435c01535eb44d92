"""Encode parsed columns as the numeric matrix that a model receives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bench.runtime.outputs import Array
from bench.types import TEXT_DTYPE

DATE_PARTS: dict[str, Callable[[pd.DatetimeIndex], Any]] = {
    "days": lambda dates: (dates - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1),
    "month": lambda dates: dates.month,
    "day": lambda dates: dates.day,
    "weekday": lambda dates: dates.day_of_week,
    "hour": lambda dates: dates.hour,
}


@dataclass(frozen=True)
class Unit:
    """The map `(value - origin) / size`. `size` is a power of two, so the division is exact."""

    origin: float = 0.0
    size: float = 1.0
    log: bool = False
    """Whether `log1p` is applied first, for a dataset with `log_target`."""

    def transform(self, values: Array) -> Array:
        if self == IDENTITY_UNIT:
            return values
        return np.asarray(((np.log1p(values) if self.log else values) - self.origin) / self.size)

    def inverse_transform(self, values: Array) -> Array:
        if self == IDENTITY_UNIT:
            return values
        values = np.asarray(values, float) * self.size + self.origin
        return np.asarray(np.expm1(np.maximum(values, 0)) if self.log else values)


IDENTITY_UNIT = Unit()


@dataclass(frozen=True)
class Feature:
    """One column of the matrix: a number, an index into `levels`, or a date component."""

    column: str
    levels: list[str] | None = None
    date_part: str | None = None
    unit: Unit = IDENTITY_UNIT
    ordered: bool = False
    """Whether `levels` are ordered, so that a model treats a level's index as a number."""

    @property
    def name(self) -> str:
        return f"{self.column}_{self.date_part}" if self.date_part else self.column

    def encode_value(self, value: Any) -> float:
        """Encode one `value`: a number, a Timestamp, or an index into `levels`."""
        number = DATE_PARTS[self.date_part](value) if self.date_part else value
        return (
            number if self.unit is IDENTITY_UNIT else float(self.unit.transform(np.array(number)))
        )

    def encode_column(self, frame: pd.DataFrame, rows: Array | slice) -> Array:
        """Encode this feature for `rows` of `frame`. A level that is not in `levels` is NaN."""
        column = frame[self.column]
        if self.levels is not None:
            indices = pd.Index(self.levels, dtype=TEXT_DTYPE).get_indexer(column.cat.categories)
            codes = np.append(np.where(indices < 0, np.nan, indices), np.nan)
            return codes[column.cat.codes.to_numpy()[rows]]
        if self.date_part is not None:
            dates = pd.DatetimeIndex(column.to_numpy()[rows])
            return self.unit.transform(np.asarray(DATE_PARTS[self.date_part](dates), dtype=float))
        return self.unit.transform(column.to_numpy()[rows])


def get_categorical_indices(features: list[Feature]) -> tuple[int, ...]:
    """Return the indices of the `features` that hold unordered levels."""
    return tuple(
        index
        for index, feature in enumerate(features)
        if feature.levels is not None and not feature.ordered
    )


def encode_features(features: list[Feature], frame: pd.DataFrame, rows: Array | slice) -> Array:
    """Return the float64 matrix of `rows` of `frame`, with NaN for missing values."""
    matrix = np.empty((len(frame.index[rows]), len(features)), order="F")
    for index, feature in enumerate(features):
        matrix[:, index] = feature.encode_column(frame, rows)
    return matrix
