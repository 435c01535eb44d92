"""Inner folds that separate the same groups and times as the outer folds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from bench.data.dataset import Dataset
from bench.data.given_splits import (
    IndexPairs,
    convert_masks_to_pairs,
    get_validation_value,
    has_fixed_folds,
    is_group_splitter,
    is_random_splitter,
    load_splitter,
)
from bench.data.splits import (
    build_folds,
    compute_group_codes,
    generate_pairs,
    rank_times,
    split_by_time,
    to_time_values,
)
from bench.data.table import Fold
from bench.errors import UserError
from bench.metrics import Array
from bench.suite.schema import SplitSpec

_MIN_TIMES_WITH_TIES = 20
"""With fewer distinct values, a column that ties at a fold's boundary is not treated as a time."""


@dataclass(frozen=True)
class OuterFolds:
    """The outer folds of one seed, and the split that produced them."""

    dataset: Dataset
    split: SplitSpec
    folds: list[Fold]
    seed: int

    def derive_inner_folds(self, inner: SplitSpec, rows: Array) -> list[Fold]:
        """Split `rows` as the outer folds are split. Return [] if those show no structure."""
        if not inner.may_follow_outer or self.dataset.spec.time or self._is_random:
            return []
        if self._count_splitter_groups(rows) >= (inner.folds or 2):
            return []  # `inner` separates the dataset's groups already.
        failure = None
        for pairs in self._generate_candidates(inner, rows):
            folds = []
            pairs = [(train, test) for train, test in pairs if len(train) and len(test)]
            for pair in _merge_pairs(pairs, inner):
                try:
                    pair = self._remove_test_groups(pair, rows)
                    folds += build_folds(self.dataset, inner, [pair], rows, self.seed)
                except UserError as error:
                    failure = error
            if folds:
                return folds
        if failure:
            raise UserError(
                f"the training rows cannot be split like the outer folds: {failure}; set `inner` "
                "to a splitter, or to { folds = 3, shuffle = true } if the rows are independent"
            )
        return []

    @cached_property
    def _splitter(self) -> Any:
        return self.split.use and load_splitter(self.dataset, self.split.use, self.seed)

    @cached_property
    def _is_random(self) -> bool:
        if self.split.use:
            return is_random_splitter(self._splitter)
        return self.split.is_generated and self.split.shuffle

    def _count_splitter_groups(self, rows: Array) -> int:
        """Return the number of groups in `rows` under a scikit-learn group splitter, or else 0."""
        groups = compute_group_codes(self.dataset)
        if groups is None or not is_group_splitter(self._splitter):
            return 0
        return len(np.unique(groups[rows]))

    def _generate_candidates(self, inner: SplitSpec, rows: Array) -> Iterator[IndexPairs]:
        """Yield ways to split `rows`, from the strongest evidence to the weakest."""
        dataset, split = self.dataset, self.split
        if split.is_generated or (split.use and not has_fixed_folds(self._splitter)):
            with suppress(ValueError):  # A splitter may require all rows.
                yield generate_pairs(dataset, split, rows, self.seed)
        yield [
            (np.flatnonzero(np.isin(rows, fold.train)), np.flatnonzero(np.isin(rows, fold.test)))
            for fold in self.folds
        ]
        for name in split.columns:
            if (value := get_validation_value(dataset.split_frame[name], rows)) is not None:
                yield convert_masks_to_pairs(
                    [(dataset.split_frame[name] == value).to_numpy()[rows]]
                )
        for times in self._time_orders:
            times = pd.factorize(times[rows], sort=True)[0]
            if times.max() >= (inner.folds or 1):
                yield split_by_time(inner, times)
        for groups in self._groupings:
            groups = pd.factorize(groups[rows])[0]
            part_count = min(_count_parts(inner), groups.max() + 1)
            yield convert_masks_to_pairs(groups % part_count == i for i in range(part_count))

    @cached_property
    def _columns(self) -> list[pd.Series]:
        frames = self.dataset.split_frame, self.dataset.table.frame
        return [column for frame in frames for _, column in frame.items() if column.notna().all()]

    @cached_property
    def _time_orders(self) -> list[Array]:
        """The rows' ranks by each column in which every outer fold trains before it tests."""
        times = [
            values for column in self._columns if (values := to_time_values(column)) is not None
        ]
        if isinstance(index := self.dataset.original.X.index, pd.DatetimeIndex | pd.PeriodIndex):
            times.append(pd.factorize(index, sort=True)[0].astype(float))
        if self.split.use:  # A split's column often just marks two concatenated files.
            times.append(np.arange(len(self.dataset.table.y), dtype=float))
        return [rank_times([values]) for values in times if self._is_ordered_by(values)]

    def _is_ordered_by(self, values: Array) -> bool:
        gap = min(values[fold.test].min() - values[fold.train].max() for fold in self.folds)
        return bool(gap > 0 or (gap == 0 and len(np.unique(values)) >= _MIN_TIMES_WITH_TIES))

    @cached_property
    def _groupings(self) -> list[Array]:
        """The codes of each column whose values repeat, but never on both sides of a fold."""
        return [
            codes
            for codes in (pd.factorize(column)[0] for column in self._columns)
            if 2 * (codes.max() + 1) <= len(codes)
            and not any(np.isin(codes[fold.test], codes[fold.train]).any() for fold in self.folds)
        ]

    def _remove_test_groups(self, pair: tuple[Array, Array], rows: Array) -> tuple[Array, Array]:
        """Remove the training rows that share the dataset's `group` with a test row."""
        if (groups := compute_group_codes(self.dataset)) is None:
            return pair
        train, test = pair
        return train[~np.isin(groups[rows[train]], groups[rows[test]])], test


def _count_parts(inner: SplitSpec) -> int:
    """Return the number of folds, or the number of parts of which a holdout is one."""
    return inner.folds or max(2, round(1 / (inner.holdout or 1)))


def _merge_pairs(pairs: IndexPairs, inner: SplitSpec) -> IndexPairs:
    """Reduce `pairs` to at most as many folds as `inner` has.

    A merged fold tests the union of its folds' test rows and trains on the intersection of their
    training rows, so it separates whatever each of them separates.
    """
    if len(pairs) > (part_count := _count_parts(inner)):
        merged = [
            (
                reduce(np.intersect1d, (pairs[index][0] for index in chunk)),
                reduce(np.union1d, (pairs[index][1] for index in chunk)),
            )
            for chunk in np.array_split(np.arange(len(pairs)), part_count)
        ]
        # Sliding windows and repeated folds have few training rows in common.
        min_train_count = min(len(train) for train, _ in pairs) / 2
        if all(len(train) >= min_train_count for train, _ in merged):
            pairs = merged
    return pairs[-(inner.folds or 1) :]
