"""Measurement of score inflation, and the column statistics that the leakage checks share.

Inflation is the difference between a small model's error under leak-free and shuffled folds.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from bench.data.dataset import Dataset
from bench.data.encoding import fit_features
from bench.data.splits import compute_group_codes, compute_time_ranks, merge_groups
from bench.metrics import Array
from bench.runtime.features import encode_features, get_categorical_indices

MIN_LEVELS = 20  # A column with fewer distinct values is coarse.
CONSTANT_SIMILARITY = 0.97
_MAX_CELLS, _SAMPLE_SIZE_RANGE, _TAIL_FRACTION = 400_000, (2000, 20_000), 0.005
_MIN_PAIRS, _MIN_STANDARD_ERRORS, _MIN_DISTANCE_REDUCTION = 10, 3.5, 0.03
_MAX_BALANCED_DISPERSION = 0.2  # The variance-to-mean ratio of group sizes is 1 for random draws.

Folds = list[tuple[Array, Array]]  # Boolean masks of the training rows and the test rows.

# The smallest increase in squared error that counts, as a fraction of the target's variance.
MIN_INFLATION_WITH_HINT, MIN_INFLATION_OF_DUPLICATES, MIN_INFLATION_WITHOUT_HINT = 0.04, 0.06, 0.15
_MIN_INFLATION_IF_ERROR_DOUBLES = 0.01
_MIN_ROWS, _MAX_ROWS, _MAX_FEATURES, _MIN_SAMPLED_GROUPS = 30, 3000, 16, 30
_MIN_CLUSTERS = 50  # With fewer groups, a clustered standard error is unreliable.
_MIN_SEEN_LEVEL_FRACTION, _GROUP_LEAF_SIZE, _TIME_LEAF_SIZE = 0.2, 5, 10
_FOLD_COUNT, _TIME_QUANTILES, _ROUND_COUNT, _BIN_COUNT = 3, [0.4, 0.6, 0.8], 15, 16
_PARAMS = {"learning_rate": 0.4, "num_leaves": 20, "max_bin": 127, "verbose": -1}
_PARAMS |= {"min_data_per_group": 2, "min_data_in_bin": 1, "cat_smooth": 2, "cat_l2": 2}
_PARAMS |= {"num_threads": 1, "deterministic": True, "force_col_wise": True}


def sample_rows(row_count: int, max_count: int) -> Array:
    return np.random.default_rng(0).choice(row_count, min(row_count, max_count), replace=False)


def sample_frame_rows(frame: pd.DataFrame) -> Array:
    return sample_rows(len(frame), int(np.clip(_MAX_CELLS // frame.shape[1], *_SAMPLE_SIZE_RANGE)))


def standardize_target(dataset: Dataset) -> Array:
    """Return the z-scores of the winsorized target, or of the classes merged into two sets."""
    y = dataset.table.y
    if dataset.classes:
        y = np.argsort(np.argsort(-np.bincount(y), kind="stable"))[y] % 2
    elif (clipped := np.clip(y, *np.quantile(y, [_TAIL_FRACTION, 1 - _TAIL_FRACTION]))).std():
        y = clipped
    return np.asarray((y - y.mean()) / (y.std() or 1))


def encode_ordinal(column: pd.Series) -> Array:
    """Return each value's index among the sorted distinct values, or -1 if it is missing."""
    return np.asarray(pd.factorize(column, sort=True)[0])


def is_balanced(sizes: Array) -> bool:
    return bool(sizes.var() < _MAX_BALANCED_DISPERSION * sizes.mean())


def find_adjacent_pairs(codes: Array) -> tuple[Array, Array, Array]:
    """Return the pairs of rows that are adjacent in code order, and whether the codes are equal."""
    order = np.argsort(codes, kind="stable")
    order = order[codes[order] >= 0]
    return order[:-1], order[1:], np.diff(codes[order]) == 0


def compute_similarity(codes: Array, y: Array, is_ordinal: bool = False) -> float:
    """Return the intraclass correlation of the z-scores `y`, or 0 if it is insignificant.

    With `is_ordinal`, it is relative to rows with adjacent codes, so a smooth effect gives 0.
    """
    first, second, is_equal = find_adjacent_pairs(codes)
    if is_equal.sum() < _MIN_PAIRS:
        return 0
    distances, expected = (y[first] - y[second]) ** 2 / 2, 1.0
    if is_ordinal:
        lag = len(first) // (np.count_nonzero(~is_equal) + 2) + 1
        expected = np.mean((y[first[lag:]] - y[first[:-lag]]) ** 2) / 2
    reduction = expected - distances[is_equal].mean()
    noise = _MIN_STANDARD_ERRORS * distances.std() / np.sqrt(is_equal.sum())
    return float(reduction / expected) if reduction > max(noise, _MIN_DISTANCE_REDUCTION) else 0


@dataclass(frozen=True)
class LeakageCandidate:
    """A dataset key that a leak-free split may need."""

    key: Literal["group", "together", "time"]
    value: str | list[str]
    codes: Array  # Each row's group or rank in time, or -1 if it is unknown.
    cause: str
    advice: str  # The start of a sentence that ends with the option to add.
    is_unambiguous: bool = False  # Whether the key is set without asking.
    min_inflation: float = MIN_INFLATION_WITHOUT_HINT
    has_constant_target: bool = False  # Within each group. Such groups also leak across time.
    min_standard_errors: float = 3
    is_series: bool = False  # Whether the rows are sorted by the time, or evenly spaced in it.
    series_codes: Array | None = None  # Each row's series, in a panel.

    @property
    def priority(self) -> tuple[bool, bool, bool]:
        """The sort key. A hinted time precedes an ambiguous group, because it may explain it."""
        is_hinted_time = self.key == "time" and self.min_inflation < MIN_INFLATION_WITHOUT_HINT
        return not self.is_unambiguous, is_hinted_time == self.is_unambiguous, self.key == "time"


def measure_score_inflation(dataset: Dataset, candidate: LeakageCandidate) -> str | None:
    """Describe the inflation without the candidate's key. Return None if it is insignificant."""
    groups, codes, is_time = compute_group_codes(dataset), candidate.codes, candidate.key == "time"
    if is_time:
        rows = _sample_groups(candidate.series_codes if groups is None else groups, codes >= 0)
        cluster_codes = np.arange(len(rows))
        shuffled_folds, leak_free_folds = _build_time_folds(codes, groups, rows)
    else:
        if groups is not None:
            codes = merge_groups(groups, np.where(codes < 0, -1 - np.arange(len(codes)), codes))
            if codes.max() == groups.max():
                return None
        rows = _sample_groups(codes, candidate.codes >= 0)
        cluster_codes = pd.factorize(codes[rows])[0]
        # A row that is alone in its group keeps its fold, which reduces the variance.
        current_codes = (
            cluster_codes + pd.Series(cluster_codes).groupby(cluster_codes).cumcount().to_numpy()
        )
        if (blocks := compute_time_ranks(dataset) if groups is None else groups) is not None:
            current_codes = pd.factorize(blocks[rows])[0]
        shuffled_folds, leak_free_folds = _assign_folds(current_codes), _assign_folds(cluster_codes)
    y = standardize_target(dataset)[rows]
    if len(rows) < _MIN_ROWS or not y.std():
        return None
    if candidate.series_codes is not None and groups is None:  # A small model underfits the means.
        y = y - pd.Series(y).groupby(candidate.series_codes[rows]).transform("mean").to_numpy()
    frame = _select_features(dataset.table.frame.take(rows), candidate, y)
    reduced = frame.drop(columns=candidate.value, errors="ignore")
    leaf_size = _TIME_LEAF_SIZE if is_time else _GROUP_LEAF_SIZE
    features = reduced if candidate.key == "group" else frame.copy()  # `group` is not a feature.
    if not is_time and frame.shape[1] - reduced.shape[1] == 1:
        # A full-size model memorizes a numeric id. The small model needs it as a category.
        frame[frame.columns.difference(reduced.columns)[0]] = pd.Categorical(
            cluster_codes.astype(str)
        )

    def compute_error_reduction(reference_errors: Array) -> float | None:
        is_tested = ~np.isnan(reference_errors + shuffled_errors)
        differences = (reference_errors - shuffled_errors)[is_tested]
        clusters = cluster_codes[is_tested]
        if len(differences) < _MIN_ROWS / _FOLD_COUNT:
            return None
        residuals, min_inflation = differences - differences.mean(), candidate.min_inflation
        if clusters.max() >= _MIN_CLUSTERS:
            residuals = np.bincount(clusters, residuals)
        noise = candidate.min_standard_errors * float(np.linalg.norm(residuals)) / len(differences)
        fraction = float(differences.mean() / max(reference_errors[is_tested].mean(), 1e-12))
        if fraction > 0.5 and candidate.is_unambiguous and min_inflation == MIN_INFLATION_WITH_HINT:
            min_inflation = _MIN_INFLATION_IF_ERROR_DOUBLES
        return fraction if differences.mean() > max(noise, min_inflation) else None

    shuffled_errors, _ = _compute_errors(frame, y, shuffled_folds, leaf_size)
    # An error above the constant baseline's shows overfitting, not leakage.
    errors = min(_compute_errors(features, y, leak_free_folds, leaf_size), key=np.nansum)
    fraction = compute_error_reduction(errors)
    is_time_feature = is_time and reduced.shape[1] < frame.shape[1]
    if fraction and is_time_feature:  # The inflation must persist without the time column.
        errors, _ = _compute_errors(reduced, y, leak_free_folds, leaf_size)
        fraction = fraction if compute_error_reduction(errors) else None
    if fraction:
        return f"shuffled folds hide {fraction:.0%} of a small model's error"
    # A series can be stationary in the tested periods and still be interpolated elsewhere.
    if candidate.is_series and is_time_feature:
        errors, _ = _compute_errors(reduced, y, shuffled_folds, leaf_size)
        if fraction := compute_error_reduction(errors):
            return f"under shuffled folds the time alone removes {fraction:.0%} of the error"
    return None


def _sample_groups(groups: Array | None, is_eligible: Array) -> Array:
    """Sample the eligible rows of a few whole groups, so that the group sizes are preserved."""
    rows = np.flatnonzero(is_eligible)
    if groups is not None:
        order = np.random.default_rng(0).permutation(groups.max() + 1)[groups[rows]]
        last_index = int(np.searchsorted(np.bincount(order).cumsum(), _MAX_ROWS))
        rows = rows[order <= max(_MIN_SAMPLED_GROUPS, last_index)]
    return rows[sample_rows(len(rows), _MAX_ROWS)]


def _assign_folds(cluster_codes: Array) -> Folds:
    return [
        (cluster_codes % _FOLD_COUNT != i, cluster_codes % _FOLD_COUNT == i)
        for i in range(_FOLD_COUNT)
    ]


def _build_time_folds(times: Array, groups: Array | None, rows: Array) -> tuple[Folds, Folds]:
    """Return shuffled and forward-chaining folds, which both train on 60% of `rows` on average."""
    times, indices = times[rows], np.arange(len(rows))
    shuffled = _assign_folds(indices if groups is None else pd.factorize(groups[rows])[0])
    cuts = [*np.quantile(times, _TIME_QUANTILES, method="lower"), np.inf]
    forward = [(times < start, (start <= times) & (times < end)) for start, end in pairwise(cuts)]
    if groups is not None:
        forward = [(a & c, b & d) for (a, b), (c, d) in zip(forward, shuffled, strict=True)]
    return [(train & (indices % 10 > 0), test) for train, test in shuffled], forward


def _select_features(frame: pd.DataFrame, candidate: LeakageCandidate, y: Array) -> pd.DataFrame:
    """Keep the candidate's columns, and those that explain the most variance of `y`."""
    if frame.shape[1] <= _MAX_FEATURES:
        return frame
    scores = {}
    for name, column in frame.items():
        codes = encode_ordinal(column) + 1
        if column.dtype.kind != "O":
            codes = codes * _BIN_COUNT // (codes.max() + 1)
        counts = np.bincount(codes)
        scores[name] = (np.bincount(codes, y) ** 2 / np.maximum(counts, 1)).sum() - len(counts)
    names = [candidate.value] if isinstance(candidate.value, str) else candidate.value
    selected = [*names[: _MAX_FEATURES // 2], *pd.Series(scores).nlargest(_MAX_FEATURES).index]
    return frame.loc[:, frame.columns.isin(selected)]


def _compute_errors(frame: pd.DataFrame, y: Array, folds: Folds, leaf_size: int) -> list[Array]:
    """Return each row's squared error under LightGBM and under the mean, or NaN if untested."""
    import lightgbm as lgb

    features = fit_features(frame, slice(None))
    matrix = encode_features(features, frame, slice(None))
    categorical = list(get_categorical_indices(features))
    errors, baseline_errors = np.full((2, len(y)), np.nan)
    for train, test in folds:
        if train.sum() < _MIN_ROWS / _FOLD_COUNT or not test.any():
            continue
        baseline_errors[test] = errors[test] = (y[train].mean() - y[test]) ** 2
        if features:
            train_matrix = matrix[train]
            for index in categorical:  # A column of mostly unseen levels only causes overfitting.
                levels = np.nan_to_num(matrix[:, index], nan=-1)
                if np.isin(levels[test], levels[train]).mean() < _MIN_SEEN_LEVEL_FRACTION:
                    train_matrix[:, index] = 0
            data = lgb.Dataset(train_matrix, y[train], categorical_feature=categorical)
            params = _PARAMS | {"min_data_in_leaf": leaf_size}
            model = lgb.train(params, data, _ROUND_COUNT, keep_training_booster=True)
            errors[test] = (model.predict(matrix[test], num_threads=1) - y[test]) ** 2
    return [errors, baseline_errors]
