"""Finds the feature values and the time periods in which an entry's test loss is high."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bench.data.dataset import Dataset
from bench.data.splits import compute_time_ranks
from bench.metrics import Array
from bench.types import Row

_MIN_SLICE_ROWS = 30
_MAX_ROWS, _MAX_VALUES = 50_000, 2_000_000
_MAX_SLICES = 8
_QUANTILE_COUNT, _PERIOD_COUNT = 5, 12
_MIN_LOSS_RATIO = 1.1
_SIGNIFICANCE_LEVEL = 0.05

Binning = tuple[Array, list[str]]
"""The bin index of each row, and the name of each bin."""


def compute_error_slices(
    dataset: Dataset, rows: Array, predictions: Sequence[Array]
) -> list[list[Row]]:
    """For each entry's `predictions` of `rows`, return its worst slices, then its time periods."""
    frame = dataset.table.frame
    unique_indices = np.unique(rows, return_index=True)[1]
    max_rows = max(min(_MAX_ROWS, _MAX_VALUES // frame.shape[1]), 1000)
    sample = unique_indices[:: -(-len(unique_indices) // max_rows)]
    rows, y = rows[sample], dataset.table.y[rows[sample]]
    binnings = {str(name): _bin_column(column.take(rows)) for name, column in frame.items()}
    periods = _bin_times(dataset, rows)
    slices_by_entry = []
    for prediction in predictions:
        losses = _compute_row_losses(y, prediction[sample], bool(dataset.classes))
        slices = _find_worst_slices(binnings, losses)
        if periods:
            header = {"kind": "time", "feature": ", ".join(dataset.spec.time_columns)}
            slices += [header | period for period in _summarize_bins(periods, losses)]
        slices_by_entry.append([row | {"overall": losses.mean()} for row in slices])
    return slices_by_entry


def _compute_row_losses(y: Array, prediction: Array, has_classes: bool) -> Array:
    """Return the log loss of each row or, in regression, its absolute error."""
    if not has_classes:
        return np.asarray(abs(y - prediction))
    probabilities = np.c_[1 - prediction, prediction] if prediction.ndim == 1 else prediction
    return np.asarray(-np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-15)))


def _find_worst_slices(binnings: dict[str, Binning], losses: Array) -> list[Row]:
    """Return each feature's worst bin among those whose loss is significantly above the mean.

    The test is a one-sided z-test with a Bonferroni correction for the bins of all features.
    """
    from scipy.special import ndtri

    slices, mean_loss = list[Row](), losses.mean()
    critical_z = ndtri(1 - _SIGNIFICANCE_LEVEL / sum(len(names) for _, names in binnings.values()))
    for feature, binning in binnings.items():
        significant = (
            row
            for row in _summarize_bins(binning, losses, _MIN_SLICE_ROWS)
            if row["loss"] > _MIN_LOSS_RATIO * mean_loss
            and row["loss"] - mean_loss
            > critical_z * max(row["spread"], losses.std()) / row["rows"] ** 0.5
        )
        if worst := max(significant, key=lambda row: row["loss"], default=None):
            slices.append({"kind": "worst", "feature": feature} | worst)
    return sorted(slices, key=lambda row: -row["loss"])[:_MAX_SLICES]


def _summarize_bins(binning: Binning, losses: Array, min_rows: int = 1) -> Iterator[Row]:
    """Yield the mean and standard deviation of `losses` in each bin of at least `min_rows`."""
    bin_indices, names = binning
    counts, sums, squares = (
        np.bincount(bin_indices, weights) for weights in (None, losses, losses**2)
    )
    for index in np.flatnonzero(counts >= min_rows):
        row_count, mean = int(counts[index]), sums[index] / counts[index]
        deviation = max(squares[index] / row_count - mean**2, 0) ** 0.5
        yield {"segment": names[index], "rows": row_count, "loss": mean, "spread": deviation}


def _bin_column(column: pd.Series) -> Binning:
    """Bin `column` by category or by quantile. Bin 0 has the missing values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(int) + 1, ["(blank)", *column.cat.categories]
    values, is_present = column.to_numpy(), column.notna().to_numpy()
    ordered, bin_indices = np.sort(values[is_present]), np.zeros(len(column), dtype=int)
    upper_edges = np.unique(ordered)
    if len(upper_edges) > _QUANTILE_COUNT:
        ends = np.arange(1, _QUANTILE_COUNT + 1) * len(ordered) // _QUANTILE_COUNT
        upper_edges = np.unique(ordered[ends - 1])
    bin_indices[is_present] = np.searchsorted(upper_edges, values[is_present]) + 1
    starts = np.append(0, np.searchsorted(ordered, upper_edges, side="right"))[:-1]
    return bin_indices, ["(blank)", *map(_format_range, ordered[starts], upper_edges)]


def _bin_times(dataset: Dataset, rows: Array) -> Binning | None:
    """Bin `rows` into periods of about equal size, each named by its start time."""
    if (ranks := compute_time_ranks(dataset)) is None:
        return None
    ranks, order = ranks[rows], np.argsort(ranks[rows], kind="stable")
    first_indices = order[np.arange(_PERIOD_COUNT) * len(rows) // _PERIOD_COUNT]
    start_ranks, distinct = np.unique(ranks[first_indices], return_index=True)
    times = dataset.split_frame[dataset.spec.time_columns].take(rows[first_indices[distinct]])
    names = [" ".join(map(_format_value, parts)) for parts in times.itertuples(index=False)]
    return np.searchsorted(start_ranks, ranks, side="right") - 1, names


def _format_range(low: object, high: object) -> str:
    return _format_value(low) if low == high else f"{_format_value(low)} to {_format_value(high)}"


def _format_value(value: object) -> str:
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return f"{value:.8g}" if isinstance(value, float) else str(value)
