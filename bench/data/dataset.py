"""A parsed dataset, in which each column is a feature, the target, a split key or unused."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bench.data.sources import RawDataset
from bench.data.table import Fold, OriginalData, TrainingData, build_original, get_declared_order
from bench.data.target import encode_target, encode_test_target
from bench.data.transformers import infer_input_schemas
from bench.errors import UserError, format_quoted_names, format_unknown_name
from bench.metrics import Array, Task, describe_invalid_targets
from bench.plugins import OBJECT_PREFIX, PluginRegistry
from bench.runtime.io.columns import Column, ParsedTable, parse_table
from bench.runtime.io.files import RawTable
from bench.runtime.labels import decode_labels
from bench.suite.schema import DatasetSpec
from bench.types import TEXT_DTYPE

_SAMPLE_SIZE, _TEXT_SAMPLE_SIZE, _UNUSED_SAMPLE_SIZE = 5000, 100, 500
_MAX_UNUSED_COLUMNS = 20
_MIN_DISTINCT_VALUES, _MIN_FREE_TEXT_LEVELS, _MIN_FREE_TEXT_WORDS = 20, 50, 5
# A word of a script without spaces is about two characters long.
_WORD = r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}|\S+"
_DAY_AND_YEAR = r"\D*((19|20)\d\d\D+\d\d?|(\d\d?\D+){1,2}(19|20)\d\d)(\D.*)?"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uid|no|nr)$|^(row[\W_]?)?index$)|[a-z](Id|ID)$")
_CONFLICTING_KEYS = {
    ("drop", "target"),
    ("drop", "keep"),
    ("time", "target"),
    ("together", "target"),
}


@dataclass(frozen=True, eq=False)
class Dataset:
    """The labelled rows of a `RawDataset`, with the notes and warnings from loading them."""

    spec: DatasetSpec
    """The spec with `task` and `positive` resolved."""
    table: TrainingData
    task: Task
    classes: list[str]
    columns: dict[str, Column]
    """The schema with which each feature and the offset was parsed."""
    split_frame: pd.DataFrame
    """The columns that splits depend on."""
    identifier_frame: pd.DataFrame
    """The identifier columns, which are not in `table.frame` but are in `original.X`."""
    row_numbers: Array
    """Each row's zero-based index in the file. Test file rows follow the training file's."""
    predefined_folds: list[Fold]
    """The outer folds that a test file or an OpenML task defines."""
    plugins: PluginRegistry
    notes: list[str]
    warnings: list[str]
    credit: str | None
    load_original: Callable[[], OriginalData]
    is_dataframe: bool
    unused_columns: dict[str, str] = field(default_factory=dict)
    """The role of each column that is not a feature: "identifier", "group" or "other"."""
    unlabelled_count: int = 0
    """The number of rows that were dropped because their target is missing."""

    @cached_property
    def original(self) -> OriginalData:
        """The unmodified data, for the user's estimators, splitters and scorers."""
        return self.load_original()

    @cached_property
    def labels(self) -> Array:
        """The original label of each item of `classes`."""
        if not (self.classes and self.is_dataframe):
            return decode_labels(self.classes)
        first_rows = np.unique(self.table.y, return_index=True)[1]
        return np.asarray(self.original.y.take(first_rows))

    @property
    def class_counts(self) -> dict[str, int]:
        """The row count of each class, in the order of `classes`."""
        counts = np.bincount(self.table.y).tolist() if self.classes else []
        return dict(zip(self.classes, counts, strict=True))


def load_dataset(
    source: RawDataset, plugins: PluginRegistry, split_columns: Sequence[str] = ()
) -> Dataset:
    """Parse `source`. `split_columns` are the columns that define a user's folds."""
    spec, raw_frame = source.spec, source.train.frame
    if spec.target is None:
        raise UserError("`target` is required: set it to the name of the column to predict")
    features = _select_features(spec, list(raw_frame.columns), split_columns)
    split_keys = [spec.group, *spec.time_columns, *(spec.together or []), *split_columns]
    split_names = list(dict.fromkeys(filter(None, split_keys)))
    used_names = [*features, *split_names, *filter(None, [spec.weight, spec.offset])]
    categorical = [*spec.categorical, *filter(None, [spec.group, *split_columns])]
    parse_options = spec.model_copy(update={"categorical": categorical})
    parsed = parse_table(source.train.select(dict.fromkeys(used_names)), parse_options)
    frame, warnings = parsed.frame, list[str]()
    target = encode_target(source.train, spec, frame[features])
    y, notes = target.y, parsed.notes + target.notes
    if source.test is not None:
        frame, test_notes = _append_test_rows(parsed, source.test, parse_options)
        test_y, warnings = encode_test_target(source.test, spec, target)
        y, notes = np.concatenate([y, test_y]), notes + test_notes

    (row_numbers,) = np.nonzero(~np.isnan(y))
    if unlabelled_count := len(frame) - len(row_numbers):
        notes.append(f"Rows with no label ({unlabelled_count:,}) are left out.")
        frame, y = frame.take(row_numbers).reset_index(drop=True), y[row_numbers]
    dropped = {} if spec.recipe else find_uninformative_columns(frame[features], spec)
    notes += describe_dropped_columns(dropped)
    is_recipe_reference = spec.recipe and not spec.recipe.startswith(OBJECT_PREFIX)
    input_schemas = (
        {}
        if is_recipe_reference
        else infer_input_schemas(frame[features], row_numbers, source.original_columns, dropped)
    )
    y = y.astype(np.int64) if target.classes else y
    # Of a file's raw table, only the columns and dtypes are needed later.
    empty_source = replace(
        source, train=replace(source.train, frame=raw_frame[:0].copy()), test=None
    )
    load_original = partial(
        build_original, empty_source, frame, features, row_numbers, y, target.classes
    )
    identifiers = [name for name, reason in dropped.items() if reason == "identifier"]
    # If only free text remains, a user's pipeline may still learn from it.
    text_names = [name for name in identifiers if frame[name].dtype == "category"]
    features = [name for name in features if name not in dropped] or text_names
    if not features:
        raise UserError(" ".join(["the dataset has no usable feature column.", *notes]))
    if spec.offset is not None and target.task == "multiclass":
        raise UserError("`offset` is one raw score per row, which a multiclass task cannot use")
    if spec.log_target and target.classes:
        raise UserError(f"`log_target` requires a regression task, got a {target.task} task")
    if spec.log_target and (reason := describe_invalid_targets("rmsle", y)):
        raise UserError(f"`log_target` requires a non-negative target, but {reason}")
    weight = _get_numeric_column(frame, "weight", spec.weight)
    if weight is not None and (weight.min() < 0 or weight.max() == 0):
        raise UserError(
            "weight: none may be negative and at least one must be positive, got values from "
            f"{weight.min():g} to {weight.max():g} in the column {spec.weight!r}"
        )

    table = TrainingData(
        frame[features],
        y,
        weight,
        _get_numeric_column(frame, "offset", spec.offset),
        plugins.resolve(spec.recipe) if spec.recipe else None,
        input_schemas,
        {name: order for name in features if (order := get_declared_order(raw_frame[name]))},
        recipe_takes_original=bool(spec.recipe and not is_recipe_reference),
    )
    positive = target.classes[-1] if target.task == "binary" else None
    return Dataset(
        spec=spec.model_copy(update={"task": target.task, "positive": positive}),
        table=table,
        task=target.task,
        classes=target.classes,
        columns={name: parsed.columns[name] for name in filter(None, [*features, spec.offset])},
        split_frame=frame[split_names],
        identifier_frame=frame[[name for name in identifiers if name not in features]],
        row_numbers=row_numbers,
        predefined_folds=[
            Fold(*(np.searchsorted(row_numbers, rows[np.isin(rows, row_numbers)]) for rows in pair))
            for pair in source.folds
        ],
        plugins=plugins,
        notes=list(dict.fromkeys(notes)),
        warnings=warnings,
        credit=source.credit,
        load_original=load_original,
        is_dataframe=source.is_dataframe,
        unused_columns=_classify_unused_columns(source, features, dropped),
        unlabelled_count=unlabelled_count,
    )


def _classify_unused_columns(
    source: RawDataset, features: list[str], dropped: dict[str, str]
) -> dict[str, str]:
    """Return the role of each non-feature column, so that `predict` can select an id column."""
    spec = source.spec
    sample = replace(source.train, frame=source.train.frame[:_UNUSED_SAMPLE_SIZE])
    used_names = {*features, spec.target}
    roles = {name: "other" for name in source.train.frame.columns if name not in used_names}
    for name in [name for name in roles if name not in dropped][:_MAX_UNUSED_COLUMNS]:
        with suppress(UserError):  # An unused column need not be parsable.
            if is_identifier(name, parse_table(sample.select([name]), spec).frame[name]):
                roles[name] = "identifier"
    roles |= {name: reason for name, reason in dropped.items() if reason == "identifier"}
    if spec.group is not None:
        roles[spec.group] = "group"
    return roles


def _select_features(
    spec: DatasetSpec, columns: list[str], split_columns: Sequence[str]
) -> list[str]:
    """Check the column names in `spec` against `columns`, and return the feature names."""
    exclusive_keys = {key: [getattr(spec, key)] for key in ("target", "group", "weight", "offset")}
    exclusive_keys |= {"a split's column": list(set(split_columns)), "keep": spec.keep or []}
    other_keys: dict[str, list[Any]] = {
        "time": spec.time_columns,
        "together": spec.together or [],
        "drop": spec.drop,
        "allow": spec.allow,
        "categorical": spec.categorical,
    }
    roles, column_set = dict[str, str](), set(columns)
    for key, names in (exclusive_keys | other_keys).items():
        for name in filter(None, names):
            if name not in column_set:
                raise UserError(f"{key}: {format_unknown_name('column', name, columns)}")
            is_exclusive = key in exclusive_keys or (key, roles.get(name)) in _CONFLICTING_KEYS
            if is_exclusive and roles.setdefault(name, key) != key:
                raise UserError(f"the column {name!r} cannot be both {roles[name]} and {key}")
    excluded = {*spec.drop, *(name for name, key in roles.items() if key != "keep")}
    return [
        name for name in columns if name not in excluded and (spec.keep is None or name in roles)
    ]


def _append_test_rows(
    train: ParsedTable, raw_test: RawTable, spec: DatasetSpec
) -> tuple[pd.DataFrame, list[str]]:
    """Parse `raw_test` with the schema of `train`. Return the rows of both, and the test notes."""
    names = list(train.columns)
    if missing_names := [name for name in names if name not in raw_test.frame.columns]:
        raise UserError(f"the test file has no column {missing_names[0]!r}")
    if spec.target not in raw_test.frame.columns:
        raise UserError(
            f"the test file has no column {spec.target!r}; to predict for unlabelled rows, run "
            "without `test_path`, then export the model and predict with it"
        )
    test = parse_table(raw_test.select(names), spec, train.columns)
    frame = pd.concat([train.frame, test.frame], ignore_index=True)
    categorical = [name for name in names if train.columns[name].kind == "categorical"]
    frame = frame.astype(dict.fromkeys(categorical, TEXT_DTYPE))
    return frame.astype(dict.fromkeys(categorical, "category")), test.notes


def _get_numeric_column(frame: pd.DataFrame, key: str, name: str | None) -> Array | None:
    """Return the values of the column `name`, which the dataset key `key` refers to."""
    if name is None:
        return None
    if frame[name].dtype.kind != "f" or frame[name].isna().any():
        raise UserError(f"{key}: the column {name!r} must hold a number in every labelled row")
    return frame[name].to_numpy()


def find_uninformative_columns(frame: pd.DataFrame, spec: DatasetSpec) -> dict[str, str]:
    """Map columns to "constant", or to "identifier" unless `allow` or `keep` names them."""
    reasons, allowed = {}, {*spec.allow, *(spec.keep or [])}
    for name in frame.columns:
        column = frame[name]
        distinct_count = len(column.array[:_SAMPLE_SIZE].unique())
        if distinct_count == 1 and column.nunique(dropna=False) == 1:
            reasons[name] = "constant"
        elif (
            distinct_count >= _MIN_DISTINCT_VALUES
            and name not in allowed
            and is_identifier(name, column)
        ):
            reasons[name] = "identifier"
    return reasons


def describe_dropped_columns(dropped: dict[str, str]) -> list[str]:
    """Return one note for each reason in `dropped`, with the names of its columns."""
    templates = {
        "constant": "Left out as constant: {}.",
        "identifier": "Left out as identifiers: {}. A column that is listed in `allow` stays.",
    }
    return [
        template.format(format_quoted_names(names))
        for reason, template in templates.items()
        if (names := [name for name in dropped if dropped[name] == reason])
    ]


def describe_unparsed_text(frame: pd.DataFrame, spec: DatasetSpec) -> list[str]:
    """Return a note for each categorical column that holds free text or unrecognized dates."""
    notes: list[str] = []
    for name, column in frame.select_dtypes("category").items():
        levels = column.cat.categories
        if (
            spec.recipe
            or name in (*spec.drop, *spec.categorical)
            or len(levels) < _MIN_DISTINCT_VALUES
        ):
            continue
        sample = levels[:: len(levels) // _TEXT_SAMPLE_SIZE + 1].tolist()
        word_count = sum(len(re.findall(_WORD, level)) for level in sample) / len(sample)
        if all(re.fullmatch(_DAY_AND_YEAR, level) for level in sample):
            notes.append(
                f"Column {name!r}: values such as {sample[0]!r} are read as text. If they are "
                "dates, set `date_format`, or write them as 2024-01-31."
            )
        elif len(levels) >= _MIN_FREE_TEXT_LEVELS and word_count >= _MIN_FREE_TEXT_WORDS:
            notes.append(
                f"Column {name!r} is free text, and built-in models do not learn from its words. "
                "To use them, give a `recipe` or a pipeline with a vectorizer such as "
                "TfidfVectorizer."
            )
    return notes


def is_identifier(name: str, column: pd.Series) -> bool:
    """Return whether the parsed `column` is distinct text, a row counter or a numeric id."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.nunique() >= 0.95 * column.count() >= 0.5 * len(column)
    if column.dtype.kind != "f" or (column.to_numpy()[:_SAMPLE_SIZE] % 1 != 0).any():
        return False
    # A row index, unlike a price index, is a permutation of consecutive integers.
    is_consecutive = column.max() - column.min() == len(column) - 1
    if is_consecutive and (column.is_monotonic_increasing or name.lower().endswith("index")):
        return column.is_unique
    return bool(_ID_NAME.search(name)) and column.nunique() >= 0.9 * len(column)
