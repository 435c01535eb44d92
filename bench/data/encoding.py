"""Fit the encoding of parsed columns as a matrix, and the rescaling of ill-conditioned values.

Boosters compute in float32, and have fixed lower bounds on split gains and leaf weights. Features,
targets and weights that are tiny, huge or far from zero are therefore rescaled, with parameters
fitted on the training rows. All other values are passed unchanged.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bench.metrics import Array, Metric
from bench.runtime.features import DATE_PARTS, IDENTITY_UNIT, Feature, Unit

_SAMPLE_SIZE = 4096
# The largest distance from zero that needs no centering, as a multiple of the spread. Beyond it,
# float32 has fewer than about a thousand distinct values within one spread.
_MAX_FEATURE_DISTANCE, _MAX_TARGET_DISTANCE = 2**13, 2**12
_MIN_FEATURE_SPREAD, _MAX_FEATURE_SPREAD = 2**-14, 2**60
_MIN_TARGET_SPREAD, _MAX_TARGET_SPREAD = 2**-6, 2**30
_MIN_MEAN_WEIGHT, _MAX_MEAN_WEIGHT = 0.25, 16


class LossProperties(Protocol):
    """The link function of a loss, and whether it is shift- and scale-equivariant."""

    @property
    def link(self) -> str | None: ...
    @property
    def shifts(self) -> bool: ...
    @property
    def scales(self) -> bool: ...


def fit_feature_unit(values: Array) -> Unit:
    """Fit a feature's `Unit` to the median and interquartile range of its distinct `values`."""
    distinct = np.unique(values[:: max(1, len(values) // _SAMPLE_SIZE)])
    distinct = distinct[~np.isnan(distinct)]
    if len(distinct) < 2:
        return IDENTITY_UNIT
    quartile = len(distinct) // 4
    median, spread = distinct[len(distinct) // 2], distinct[-1 - quartile] - distinct[quartile]
    needs_shift = abs(median) > _MAX_FEATURE_DISTANCE * spread and _exceeds_float32(distinct)
    needs_scale = spread < _MIN_FEATURE_SPREAD or spread > _MAX_FEATURE_SPREAD
    size = _round_to_power_of_two(spread) if needs_scale else 1.0
    return Unit(float(median) if needs_shift else 0.0, size)


def fit_target_unit(y: Array, offset: Array | None, loss: LossProperties, log: bool) -> Unit:
    """Fit a regression target's `Unit`, shifting and scaling only if `loss` is equivariant."""
    if log:
        return replace(fit_target_unit(np.log1p(y), offset, loss, log=False), log=True)
    if offset is not None and loss.link != "identity":
        return IDENTITY_UNIT
    residuals = y if offset is None else y - offset
    mean, spread = float(residuals.mean()), float(residuals.std())
    if not loss.shifts:  # Use the nonzero values, because sparse counts have a small mean.
        spread = float(abs(residuals).sum() / max(1, np.count_nonzero(residuals)))
    needs_shift = loss.shifts and abs(mean) > _MAX_TARGET_DISTANCE * spread
    needs_scale = (
        loss.scales and spread > 0 and not _MIN_TARGET_SPREAD <= spread <= _MAX_TARGET_SPREAD
    )
    return Unit(
        mean if needs_shift else 0.0, _round_to_power_of_two(spread) if needs_scale else 1.0
    )


def wrap_metric(metric: Metric, unit: Unit) -> Metric:
    """Return a `metric` that takes values in `unit`, and scores on the original scale."""

    def score(y: Array, prediction: Array, weight: Array) -> Any:
        return metric.formula(unit.inverse_transform(y), unit.inverse_transform(prediction), weight)

    wrapped = replace(metric, name="converted", formula=score, source=metric.key, is_scorer=False)
    return metric if unit == IDENTITY_UNIT else wrapped


def normalize_weights(weight: Array | None) -> Array | None:
    """Rescale `weight` to a mean of 1 if its mean is far from 1."""
    if weight is None or not len(weight) or _MIN_MEAN_WEIGHT <= weight.mean() <= _MAX_MEAN_WEIGHT:
        return weight
    return np.asarray(weight / weight.mean())


def _round_to_power_of_two(value: float) -> float:
    return float(2.0 ** math.floor(math.log2(value)))


def _exceeds_float32(sorted_values: Array) -> bool:
    """Return whether float32 cannot represent the split thresholds between `sorted_values`."""
    midpoints = (sorted_values[1:] + sorted_values[:-1]) / 2
    return bool((midpoints.astype(np.float32) != midpoints).any())


def fit_features(
    frame: pd.DataFrame, rows: Array | slice, orders: Mapping[str, list[str]] | None = None
) -> list[Feature]:
    """Return the features, with the levels in the training `rows` and the date parts that vary.

    `orders` has the levels of the categorical columns that are encoded by rank.
    """
    features = []
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if orders and name in orders:
            features.append(Feature(name, levels=list(orders[name]), ordered=True))
        elif isinstance(dtype, pd.CategoricalDtype):
            codes = np.unique(frame[name].cat.codes.to_numpy()[rows])
            features.append(Feature(name, levels=dtype.categories[codes[codes >= 0]].tolist()))
        elif dtype.kind == "M":
            days, *parts = (Feature(name, date_part=part) for part in DATE_PARTS)
            features.append(replace(days, unit=fit_feature_unit(days.encode_column(frame, rows))))
            features += [
                part for part in parts if len(np.unique(part.encode_column(frame, rows))) > 1
            ]
        else:
            features.append(Feature(name, unit=fit_feature_unit(frame[name].to_numpy()[rows])))
    return features
