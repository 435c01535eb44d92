"""Splits that the user or the source defines: a test file, a column, a splitter or OpenML."""

import re
from collections.abc import Iterable
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from bench.data.class_labels import get_natural_sort_key
from bench.data.dataset import Dataset
from bench.errors import UserError, format_exception, format_quoted_names, format_unknown_name
from bench.metrics import Array
from bench.runtime.io.text import format_cell
from bench.suite.schema import MAX_FOLDS, SplitSpec

_TRAIN = re.compile(r"(is)?(train(ing)?|trn|learn(ing)?)(set|data)?")
_TEST = re.compile(r"(is)?(test(ing)?|tst|holdout|heldout|oot|oos)(set|data)?")
_VALIDATION = re.compile(r"(is)?(val|valid|validate|validation|eval|evaluation|dev)(set|data)?")
_TRAIN_ONLY_FOLD = "-1"

IndexPairs = list[tuple[Array, Array]]
"""The training and test rows of each fold, as indices into the rows that are split."""
ARRAY_COLUMNS_ATTRIBUTE = "boostbench_array_columns"
"""The `DataFrame.attrs` key that lists the columns that were passed as arrays, not as Series."""


def get_given_pairs(
    dataset: Dataset, split: SplitSpec | None, rows: Array, groups: Array | None, seed: int
) -> IndexPairs:
    """Return the folds of `rows` under `split`, or the predefined folds if `split` is None."""
    if split is None:
        pairs = [(fold.train, fold.test) for fold in dataset.predefined_folds]
    elif split.use is not None:
        pairs = _run_splitter(dataset, split.use, rows, groups, seed)
    else:
        pairs = _split_by_column(dataset, split, rows)
    if not 0 < len(pairs) <= MAX_FOLDS:
        raise ValueError(f"a split must have between 1 and {MAX_FOLDS:,} folds")
    _check_no_overlap(pairs)
    return pairs


def convert_masks_to_pairs(test_masks: Iterable[Array]) -> IndexPairs:
    """Return the training and test indices for each boolean mask of test rows."""
    return [(np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in test_masks]


def _check_no_overlap(pairs: IndexPairs) -> None:
    """Raise ValueError if a fold tests a row that it also trains on."""
    for index, (train, test) in enumerate(pairs):
        if overlap_count := np.isin(test, train).sum():
            raise ValueError(
                f"fold {index} has rows on both sides: {overlap_count:,} of its {len(test):,} "
                "test rows are also training rows"
            )


def load_splitter(dataset: Dataset, use: str, seed: int) -> Any:
    """Return a copy of the splitter or list of pairs, seeded if it shuffles without a seed."""
    loaded = dataset.plugins.resolve(use).load()
    splitter = loaded() if callable(loaded) else deepcopy(loaded)
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter.random_state = seed
    return splitter


def has_fixed_folds(splitter: Any) -> bool:
    """Return whether the splitter lists row indices, and so cannot split a subset of the rows."""
    return hasattr(splitter, "test_fold") or not hasattr(splitter, "split")


def is_random_splitter(splitter: Any) -> bool:
    """Return whether `splitter` is a scikit-learn splitter that shuffles rows or groups."""
    shuffles = getattr(splitter, "shuffle", hasattr(splitter, "random_state"))
    return bool(shuffles) and type(splitter).__module__.startswith("sklearn.")


def is_group_splitter(splitter: Any) -> bool:
    """Return whether `splitter` is a scikit-learn splitter that only separates groups."""
    return type(splitter).__module__.startswith("sklearn.") and "Group" in type(splitter).__name__


def _split_by_column(dataset: Dataset, split: SplitSpec, rows: Array) -> IndexPairs:
    """Split `rows` by a column. As in `PredefinedSplit`, fold -1 is never a test fold."""
    column = dataset.split_frame[split.columns[0]]
    if split.column is not None:
        if (test_values := [format_cell(split.test)])[0] not in column.cat.categories:
            raise UserError(
                f"test: {format_unknown_name('value', test_values[0], column.cat.categories)}"
            )
    else:
        test_values = get_test_values(column, rows)[: MAX_FOLDS + 1]
    return convert_masks_to_pairs((column == value).to_numpy()[rows] for value in test_values)


def _run_splitter(
    dataset: Dataset, use: str, rows: Array, groups: Array | None, seed: int
) -> IndexPairs:
    try:
        splitter = load_splitter(dataset, use, seed)
        is_list = not hasattr(splitter, "split")
        folds = (
            splitter if is_list else splitter.split(*_get_splitter_arguments(dataset, rows, groups))
        )
        indices = np.arange(len(rows))
        if has_fixed_folds(splitter) and len(rows) == len(dataset.table.y):
            # Its indices count unlabelled rows.
            indices = np.full(len(rows) + dataset.unlabelled_count, -1)
            indices[dataset.row_numbers] = np.arange(len(rows))
        pairs = [(indices[train], indices[test]) for train, test in islice(folds, MAX_FOLDS + 1)]
    except Exception as error:
        lacks_groups = groups is None and ("'groups'" in str(error) or "NoneType" in str(error))
        hint = "; name its groups as `group`" if lacks_groups else ""
        raise ValueError(
            f"the splitter fails with {format_exception(error).rstrip('.')}{hint}"
        ) from error
    pairs = [(train[train >= 0], test[test >= 0]) for train, test in pairs]
    for index, (train, test) in enumerate(pairs):
        if not (len(train) and len(test)):
            side = "test" if len(train) else "training"
            raise ValueError(f"the splitter's fold {index} has no {side} rows")
    return pairs


def _get_splitter_arguments(
    dataset: Dataset, rows: Array, group_codes: Array | None
) -> tuple[Any, ...]:
    """Return the X, y and groups that `cross_validate` would pass to a splitter for `rows`."""
    original = dataset.original

    def take_rows(column: pd.Series) -> Any:
        is_array = column.name in column.attrs.get(ARRAY_COLUMNS_ATTRIBUTE, ())
        is_series = original.container in ("file", "pandas") and not is_array
        return column.take(rows) if is_series else column.take(rows).to_numpy()

    # Missing values and `together` define groups for which the user has no values.
    if original.groups is None or original.groups.hasnans or dataset.spec.together:
        return original.take_features(rows), take_rows(original.y), group_codes
    return original.take_features(rows), take_rows(original.y), take_rows(original.groups)


def get_test_values(column: pd.Series, rows: Array) -> list[str]:
    """Return, for each fold of `rows`, the value of `column` that marks its test rows."""
    if missing_count := column.isna().sum():
        raise ValueError(
            f"{column.name!r} is missing in {missing_count:,} rows; use -1 for training-only rows"
        )
    values = sorted(column.unique(), key=get_natural_sort_key)
    subset_values = sorted(column.take(rows).unique(), key=get_natural_sort_key)
    if len(values) == 2 and (mask_value := _get_mask_value(column, values)) is not None:
        return [mask_value]
    if any(_select_matches(pattern, values) for pattern in (_TRAIN, _TEST)):
        non_train_values = [
            value for value in subset_values if value not in _select_matches(_TRAIN, subset_values)
        ]
        test_values = (
            _select_matches(_TEST, subset_values)
            or _select_matches(_VALIDATION, subset_values)
            or non_train_values
        )
        if len(test_values) != 1:
            raise _make_ambiguity_error(column, f"holds {format_quoted_names(subset_values)}")
        return test_values
    if len(values) == 2 and not all(re.search(r"\d", value) for value in values):
        raise _make_ambiguity_error(column, f"holds {format_quoted_names(values)}")
    return [value for value in subset_values if value != _TRAIN_ONLY_FOLD]


def get_validation_value(column: pd.Series, rows: Array) -> str | None:
    """Return the value that labels validation rows among `rows`, if there is exactly one."""
    values = _select_matches(_VALIDATION, list(column.take(rows).dropna().unique()))
    return values[0] if len(values) == 1 else None


def _get_mask_value(column: pd.Series, values: list[str]) -> str | None:
    """Return the test value if `column` is a mask. A 0/1 mask needs a name like `is_test`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(column.name))
    marks_train = bool(_select_matches(_TRAIN, words))
    marks_test = bool(_select_matches(_TEST, words) or _select_matches(_VALIDATION, words))
    is_named = marks_train != marks_test and "fold" not in str(column.name).lower()
    false, true = sorted(values, key=str.lower)
    pair = false.lower(), true.lower()
    if not (pair == ("false", "true") or (is_named and pair in [("0", "1"), ("no", "yes")])):
        return None
    test_value = false if is_named and marks_train else true
    if (test_fraction := (column == test_value).mean()) > 0.5 and not (is_named and marks_test):
        raise _make_ambiguity_error(column, f"would test {test_fraction:.0%} of the rows")
    return test_value


def _select_matches(pattern: re.Pattern[str], values: list[str]) -> list[str]:
    return [value for value in values if pattern.fullmatch(re.sub(r"[\W_]", "", value.lower()))]


def _make_ambiguity_error(column: pd.Series, cause: str) -> UserError:
    return UserError(
        f"the column {column.name!r} {cause}, so its test rows are ambiguous; label the rows "
        f"'train' and 'test', give {{ column = \"{column.name}\", test = VALUE }} for one holdout, "
        "or give fold numbers for cross-validation"
    )
