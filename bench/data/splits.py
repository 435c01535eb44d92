"""Outer and inner splits. They equal scikit-learn's, so that users can reproduce them."""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bench.data.dataset import Dataset
from bench.data.given_splits import IndexPairs, convert_masks_to_pairs, get_given_pairs
from bench.data.table import Fold
from bench.errors import UserError, format_option, format_quoted_names
from bench.metrics import Array
from bench.suite.schema import SplitSpec

_MONTH_NAMES = """january february march april may june july august september october november
    december"""
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for length in (3, None)
}
_PERIOD = re.compile(r"(\d{4})[-_ ]?[QqWwMm](\d\d?)")
_GROUP_PARTITION_COUNT = 3
_MIN_CLASS_ROWS = 30


def split_rows(dataset: Dataset, split: SplitSpec | None, rows: Array, seed: int) -> list[Fold]:
    """Split `rows` into folds. If `split` is None, return the dataset's predefined folds."""
    try:
        return build_folds(dataset, split, generate_pairs(dataset, split, rows, seed), rows, seed)
    except ValueError as error:
        raise UserError(f"{len(rows):,} rows cannot be split: {error}") from None


def build_folds(
    dataset: Dataset, split: SplitSpec | None, pairs: IndexPairs, rows: Array, seed: int
) -> list[Fold]:
    """Convert `pairs` of indices into `rows` to checked folds, applying `max_train_rows`."""
    if split and split.max_train_rows:
        strata = dataset.table.y[rows] if split.stratify and dataset.classes else None
        seed = seed if split.seed is None else split.seed
        pairs = [
            (_subsample(train, split.max_train_rows, strata, seed), test) for train, test in pairs
        ]
    folds = [Fold(rows[train].astype("int32"), rows[test].astype("int32")) for train, test in pairs]
    for fold in folds:
        _check_fold(dataset, fold)
    return folds


def generate_pairs(dataset: Dataset, split: SplitSpec | None, rows: Array, seed: int) -> IndexPairs:
    """Return each fold's training and test indices into `rows`, or raise ValueError."""
    groups = _take_codes(compute_group_codes(dataset), rows)
    times = _take_codes(compute_time_ranks(dataset), rows)
    if split is None or not split.is_generated:
        pairs = get_given_pairs(dataset, split, rows, groups, seed)
        for train, test in pairs:
            if groups is not None and np.isin(groups[test], groups[train]).any():
                raise ValueError(
                    f"a group of {_format_group_columns(dataset)} is on both sides of a fold"
                )
            if times is not None and times[train].max(initial=-1) >= times[test].min():
                raise ValueError(
                    f"a fold's training rows must precede its test rows in {dataset.spec.time!r}"
                )
        return pairs
    if times is not None:
        if (time_count := times.max() + 1) < (min_count := (split.folds or 1) + split.gap + 1):
            raise ValueError(
                f"they have {time_count} distinct times of "
                f"{format_quoted_names(dataset.spec.time_columns)}, and this split needs "
                f"{min_count}; use holdouts for `outer` and `inner`, or remove `time` and set "
                + format_shuffle_option()
            )
        pairs = split_by_time(split, times)
        return pairs if groups is None else _separate_test_groups(pairs, groups)
    if split.gap:
        raise UserError(f"gap = {split.gap} does nothing unless the dataset sets `time`")
    return _split_without_time(split, dataset, dataset.table.y[rows], groups, seed)


def _split_without_time(
    split: SplitSpec, dataset: Dataset, y: Array, groups: Array | None, seed: int
) -> IndexPairs:
    """Return k folds or a holdout, stratified and grouped as `split` and `groups` require."""
    stratify = split.stratify and dataset.task != "regression"
    random_state = (seed if split.seed is None else split.seed) if split.shuffle else None
    if split.folds is not None and groups is None:
        fold_indices = _assign_folds(y, split.folds, stratify, random_state)
        return convert_masks_to_pairs(fold_indices == index for index in range(split.folds))
    if groups is not None and (group_count := groups.max() + 1) < (split.folds or 2):
        raise ValueError(
            f"they have {group_count} groups of {_format_group_columns(dataset)}, and this split "
            f"needs {split.folds or 2}; use fewer folds"
        )
    from sklearn import model_selection as selection

    splitter: Any
    if split.folds is not None:
        splitter_class = selection.StratifiedGroupKFold if stratify else selection.GroupKFold
        splitter = splitter_class(split.folds, shuffle=split.shuffle, random_state=random_state)
    elif not split.shuffle:
        order = np.arange(len(y)) if groups is None else pd.factorize(groups)[0]
        return split_by_time(split, order)
    else:
        splitter_class = selection.StratifiedShuffleSplit if stratify else selection.ShuffleSplit
        if groups is not None:
            splitter_class = selection.GroupShuffleSplit
        splitter = splitter_class(1, test_size=split.holdout, random_state=random_state)
        if stratify:  # A stratum needs two rows, so singleton classes join the majority class.
            counts = np.bincount(y)
            y = np.where(counts[y] > 1, y, counts.argmax())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique")
        return list(splitter.split(y, y, groups))


def _assign_folds(y: Array, fold_count: int, stratify: bool, seed: int | None) -> Array:
    """Return each row's fold index under `KFold` or `StratifiedKFold`.

    This avoids importing scikit-learn, which takes half a second.
    """
    strata = pd.factorize(y)[0] if stratify else np.zeros(len(y), dtype=int)
    if np.bincount(strata).max() < fold_count:
        scope = " in at least one class" if stratify else ""
        raise ValueError(f"folds = {fold_count} requires {fold_count} or more rows{scope}")
    generator, fold_indices = np.random.RandomState(seed), np.empty(len(y), dtype=int)
    round_robin, sorted_strata = np.arange(len(y)) % fold_count, np.sort(strata)
    for stratum in range(strata.max() + 1):
        allocation = np.sort(round_robin[sorted_strata == stratum])
        order = (
            np.arange(len(allocation)) if seed is None else generator.permutation(len(allocation))
        )
        # StratifiedKFold shuffles the fold indices, whereas KFold shuffles the rows.
        fold_indices[strata == stratum] = allocation[order if stratify else np.argsort(order)]
    return fold_indices


def split_by_time(split: SplitSpec, times: Array) -> IndexPairs:
    """Return forward-chaining folds of the ranks `times`, keeping rows of equal time together."""
    from sklearn.model_selection import TimeSeriesSplit

    time_count = times.max() + 1
    if split.holdout is None:
        splits = TimeSeriesSplit(split.folds, gap=split.gap).split(np.arange(time_count))
        bounds = [(train[-1], test[0], test[-1]) for train, test in splits]
    else:
        test_start = np.sort(times)[len(times) - int(np.ceil(split.holdout * len(times)))]
        bounds = [(test_start - split.gap - 1, test_start, time_count)]
    return [
        (np.flatnonzero(times <= train_end), np.flatnonzero((start <= times) & (times <= end)))
        for train_end, start, end in bounds
    ]


def _separate_test_groups(pairs: IndexPairs, groups: Array) -> IndexPairs:
    """Adjust the time-ordered `pairs` so that no group has both training and test rows."""
    purged = [(train[~np.isin(groups[train], groups[test])], test) for train, test in pairs]
    if 4 * sum(len(train) for train, _ in purged) >= sum(len(train) for train, _ in pairs):
        return purged
    # Purging leaves too few training rows, so each fold tests one partition of the groups.
    partition_count = min(_GROUP_PARTITION_COUNT, groups.max() + 1)
    partitions = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % partition_count
    return [
        (
            train[partitions[train] != index % partition_count],
            test[partitions[test] == index % partition_count],
        )
        for index, (train, test) in enumerate(pairs)
    ]


def _subsample(train: Array, max_count: int, strata: Array | None, seed: int) -> Array:
    """Return a sample of at most `max_count` items of `train`, in their original order."""
    from sklearn.utils import resample

    indices = resample(
        np.arange(len(train)),
        replace=False,
        n_samples=min(max_count, len(train)),
        stratify=None if strata is None else strata[train],
        random_state=seed,
    )
    return np.asarray(train[np.sort(indices)])


def _take_codes(codes: Array | None, rows: Array) -> Array | None:
    """Return the `codes` of `rows`, renumbered consecutively in the same order."""
    return None if codes is None else np.asarray(pd.factorize(codes[rows], sort=True)[0])


def compute_group_codes(dataset: Dataset, sort_numerically: bool = True) -> Array | None:
    """Return each row's zero-based group under `group` and `together`, or None if unset.

    With `sort_numerically`, numeric group labels sort by value, as they do in scikit-learn.
    """
    spec, codes = dataset.spec, None
    if spec.group is not None:
        column = dataset.split_frame[spec.group]
        if sort_numerically:
            with suppress(ValueError):
                column = column.astype(float)
        codes = pd.factorize(column, sort=True)[0]
        is_missing = codes < 0  # Each such row forms a separate group.
        codes[is_missing] = codes.max() + 1 + np.arange(is_missing.sum())
    if spec.together:
        together_codes = factorize_rows(dataset.split_frame[spec.together], separate_missing=True)
        codes = together_codes if codes is None else merge_groups(codes, together_codes)
    return codes


def factorize_rows(frame: pd.DataFrame, separate_missing: bool = False) -> Array:
    """Return one code for each distinct row. With `separate_missing`, empty rows are distinct."""
    codes = pd.factorize(pd.util.hash_pandas_object(frame, index=False))[0]
    if separate_missing:
        is_empty = frame.isna().all(axis=1).to_numpy()
        codes = pd.factorize(np.where(is_empty, -1 - np.arange(len(codes)), codes))[0]
    return np.asarray(codes)


def merge_groups(first: Array, second: Array) -> Array:
    """Return the connected components of the rows that share a code in `first` or `second`."""
    codes = np.arange(len(first))
    while True:
        roots = pd.Series(codes).groupby(first).transform("min").groupby(second).transform("min")
        if np.array_equal(roots, codes):
            return np.asarray(pd.factorize(codes)[0])
        codes = roots.to_numpy()[roots]


def compute_time_ranks(dataset: Dataset) -> Array | None:
    """Return each row's zero-based dense rank in time, or None if the dataset has no `time`."""
    components = []
    for name in dataset.spec.time_columns:
        if (values := to_time_values(dataset.split_frame[name])) is None:
            raise UserError(
                f"time: the column {name!r} must hold dates or numbers; see `date_format`"
            )
        if missing_count := np.isnan(values).sum():
            raise UserError(
                f"time: the column {name!r} is empty in {missing_count:,} labelled rows"
            )
        components.append(values)
    return rank_times(components) if components else None


def to_time_values(column: pd.Series) -> Array | None:
    """Convert dates, numbers, month names or periods (2022-Q1) to sortable numbers, or None."""
    if column.dtype.kind == "M":
        return np.where(column.isna(), np.nan, column.to_numpy("M8[us]").view("int64"))
    if column.dtype.kind == "f":
        return column.to_numpy()
    levels = column.cat.categories
    if not len(levels) or _parse_time_level(levels[0]) is None:  # A fast path for ordinary text.
        return None
    values = [_parse_time_level(level) for level in levels]
    return None if None in values else np.array([*values, np.nan])[column.cat.codes]


def _parse_time_level(level: str) -> float | None:
    if period := _PERIOD.fullmatch(level):
        return 100 * int(period[1]) + int(period[2])
    return float(level) if level.isdecimal() else _MONTHS.get(level.lower())


def rank_times(components: list[Any]) -> Array:
    """Return each row's dense rank by `components`, from coarse to fine, or -1 if one is NaN."""
    is_complete, ranks = ~np.isnan(components).any(axis=0), np.full(len(components[0]), -1)
    codes = np.zeros(is_complete.sum(), dtype=int)
    for component in components:
        finer_codes = pd.factorize(component[is_complete], sort=True)[0]
        codes = pd.factorize(codes * len(codes) + finer_codes, sort=True)[0]
    ranks[is_complete] = codes
    return ranks


def describe_rare_classes(class_counts: dict[str, int], fold_count: int) -> list[str]:
    """Return a warning if any class has fewer than `fold_count` rows."""
    rare_classes = [label for label, count in class_counts.items() if count < fold_count]
    warning = (
        f"Classes with fewer than {fold_count} rows are absent from some folds: "
        f"{format_quoted_names(rare_classes)}."
    )
    return [warning] if rare_classes else []


def format_shuffle_option() -> str:
    """Format the option that disables the automatic leak-free split, for error messages."""
    return f"{format_option('shuffle', True)} (in a suite, shuffle = true)"


def _format_group_columns(dataset: Dataset) -> str:
    spec = dataset.spec
    return format_quoted_names([*filter(None, [spec.group]), *(spec.together or [])])


def _check_fold(dataset: Dataset, fold: Fold) -> None:
    """Raise UserError if a side of `fold` has no weighted rows or only one class."""
    table = dataset.table
    for side, rows in (("training", fold.train), ("test", fold.test)):
        y = table.y[rows if table.weight is None else rows[table.weight[rows] > 0]]
        if not len(y):
            cause = "all of them have the weight 0" if len(rows) else _explain_invalid_fold(dataset)
            raise UserError(f"a fold has no {side} rows: {cause}")
        if dataset.classes and y.min() == y.max():
            raise UserError(
                f"the {side} rows of a fold hold only the class {dataset.classes[y[0]]!r}: "
                + _explain_invalid_fold(dataset)
            )


def _explain_invalid_fold(dataset: Dataset) -> str:
    """Return the likely reason why a fold lacks rows or classes, and the fix."""
    spec, table = dataset.spec, dataset.table
    if dataset.classes:
        weighted_y = table.y if table.weight is None else table.y[table.weight > 0]
        counts = np.bincount(weighted_y, minlength=len(dataset.classes))
        rarest, weighted_count = dataset.classes[counts.argmin()], counts.min()
        if weighted_count < min(_MIN_CLASS_ROWS, row_count := dataset.class_counts[rarest]):
            return (
                f"{row_count - weighted_count:,} of the {row_count:,} rows of the class {rarest!r} "
                f"have the weight 0 in {spec.weight!r}; make them positive, or remove `weight`"
            )
        if weighted_count < _MIN_CLASS_ROWS:
            return (
                f"the rarest class, {rarest!r}, has {weighted_count:,} rows in all: it is too rare "
                "for these folds; use fewer folds or more rows"
            )
    groups, times = _format_group_columns(dataset), format_quoted_names(spec.time_columns)
    if groups and times:
        return (
            f"too few rows are both earlier in {times} and in another group of {groups}; "
            f"keep only the time or the group, and set {format_shuffle_option()}"
        )
    if times:
        return (
            f"the rows or classes are distributed too unevenly over {times} for these folds; "
            f"to shuffle the rows, remove `time` and set {format_shuffle_option()}"
        )
    if groups:
        return f"the target's values occur in too few groups of {groups}; use fewer folds"
    return "the split and the target both follow the row order or the same column"
