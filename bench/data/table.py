"""The training data and folds that workers receive, and the user's data in its original form."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bench.data.sources import RawDataset
from bench.data.transformers import is_boolean_column
from bench.errors import UserError
from bench.hashing import compute_hash
from bench.metrics import Array
from bench.plugins import Plugin
from bench.runtime.io.columns import parse_table
from bench.runtime.io.files import RawTable
from bench.runtime.io.options import Reading
from bench.runtime.io.reader import convert_arrow_table, map_column_labels
from bench.runtime.io.text import format_cell
from bench.runtime.labels import decode_labels
from bench.runtime.tables import (
    BOOLEAN_CODES,
    CONTAINER_ATTRIBUTE,
    Container,
    InputSchemas,
    convert_container,
    rebuild_dictionaries,
    to_dataframe,
)

SUPPORTED_TABLE_TYPES = "a pandas, polars or Arrow table, or a two-dimensional NumPy array"
_LABEL_TYPES = ("string", "integer", "floating", "boolean")


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Parsed features and the encoded target, which holds class indices or numbers."""

    frame: pd.DataFrame
    y: Array
    weight: Array | None = None
    offset: Array | None = None
    recipe: Plugin | None = None
    inputs: InputSchemas = field(default_factory=dict)
    """The dtypes of the user's columns. Recordings store a hash of their `repr`."""
    category_orders: dict[str, list[str]] = field(default_factory=dict)
    """The levels of each feature that is an ordered categorical, in their declared order."""
    recipe_takes_original: bool = False
    """True for a recipe that was passed as an object. One named by reference gets `frame`."""
    original: "OriginalData | None" = None
    """Present only for the fits of a user's estimator or recipe object."""
    has_threshold: bool = False
    """Whether the user set a threshold, which then overrides an estimator's `predict`."""

    @cached_property
    def labels_sha256(self) -> str:
        return compute_hash(self.y, self.weight)

    @cached_property
    def data_sha256(self) -> str:
        hashes = [_hash_column(column) for _, column in self.frame.items()]
        return compute_hash(list(self.frame.columns), hashes, self.labels_sha256, self.offset)

    @cached_property
    def key(self) -> str:
        parts: list[Any] = [self.data_sha256, self.recipe and self.recipe.key, repr(self.inputs)]
        if self.category_orders:
            parts.append(self.category_orders)
        if self.original:
            parts += [self.original.key, self.has_threshold, self.recipe_takes_original]
        return compute_hash(*parts)

    def has_order(self, name: str) -> bool:
        """Return whether the feature `name` holds numbers, booleans or ordered categories."""
        column = self.frame[name]
        return column.dtype.kind == "f" or is_boolean_column(column) or name in self.category_orders

    def get_weights(self, rows: Array) -> Array | None:
        """Return the sample weights of `rows`, or None if the data is unweighted."""
        return None if self.weight is None else self.weight[rows]


@dataclass(frozen=True, eq=False)
class Fold:
    """Indices of the training rows and the test rows in a `TrainingData`."""

    train: Array
    test: Array

    @cached_property
    def key(self) -> str:
        return compute_hash(self.train, self.test)

    @cached_property
    def rows_sha256(self) -> str:
        """A hash that, unlike `key`, is independent of the row order."""
        return compute_hash(np.sort(self.train), np.sort(self.test))


def _hash_column(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return compute_hash(column.cat.categories.tolist(), column.cat.codes.to_numpy("int32"))
    values = column.to_numpy()
    return compute_hash(
        values.astype("M8[us]").view("int64") if values.dtype.kind == "M" else values
    )


@dataclass(frozen=True, eq=False)
class OriginalData:
    """The user's unmodified features, labels and groups, aligned with the `TrainingData`."""

    X: pd.DataFrame
    """With the user's column labels, dtypes and index. Constants and identifiers are included."""
    y: pd.Series
    groups: pd.Series | None
    column_names: list[str]
    """The name that each column of `X` has in a suite."""
    container: Container
    """The type of table that the user passed."""

    @cached_property
    def key(self) -> str:
        columns: list[Any] = [self.X.index.to_frame(), self.y, *(c for _, c in self.X.items())]
        hashes = [
            pd.util.hash_pandas_object(column, index=False, categorize=False).to_numpy()
            for column in columns
        ]
        dtypes = [
            (str(dtype), list(getattr(dtype, "categories", [])), getattr(dtype, "ordered", None))
            for dtype in (self.X.index.dtype, self.y.dtype, *self.X.dtypes)
        ]
        return compute_hash(hashes, repr([list(self.X.columns), dtypes]), self.container)

    def take_features(self, rows: Array) -> Any:
        """Return `rows` of `X`, in the type of table that the user passed."""
        return convert_container(self.X.take(rows), self.container)

    def take_labels(self, rows: Array) -> Any:
        """Return `rows` of `y`, as a Series if `X` is a pandas DataFrame, or else as an array."""
        labels = self.y.take(rows)
        return labels if self.container in ("file", "pandas") else labels.to_numpy(copy=True)


def build_original(
    source: RawDataset,
    parsed: pd.DataFrame,
    features: Sequence[str],
    row_numbers: Array,
    y: Array,
    classes: list[str],
) -> OriginalData:
    """Return the rows `row_numbers` of the source, which `parsed` and `y` hold in encoded form.

    A DataFrame keeps its column labels, dtypes and index. A file gets its natural dtypes.
    """
    spec = source.spec
    if source.is_dataframe:
        table = _concatenate(source.frames)
        table = table if len(table) == len(row_numbers) else table.take(row_numbers)
        column_labels = map_column_labels(table)
    else:
        table = infer_natural_dtypes(parsed, source.train.frame, spec.categorical)
        column_labels = {name: name for name in table.columns}

    def get_column(name: str | None) -> pd.Series | None:
        if name in column_labels:
            return table.iloc[:, list(column_labels).index(name)]
        if name in table.index.names and name is not None:
            return table.index.get_level_values(name).to_series(table.index)
        return None

    target = get_column(spec.target)
    if target is not None and classes:
        # Variants of one label, such as "1" and "1.0", take the label of its first row.
        labels = target.take(np.unique(y, return_index=True)[1])
        label_type = pd.api.types.infer_dtype(np.asarray(labels))
        labels = labels if label_type == "string" else labels.infer_objects()
        target = labels.take(y).set_axis(table.index) if label_type in _LABEL_TYPES else None
    if target is None or not (classes or target.dtype.kind in "biuf"):
        target = pd.Series(
            decode_labels(classes)[y] if classes else y, table.index, name=spec.target
        )
    feature_names = set(features)
    is_feature = [name in feature_names for name in column_labels]
    X = table.loc[:, is_feature]
    X.columns, X.attrs = X.columns.infer_objects(), {}
    return OriginalData(
        X,
        target,
        get_column(spec.group),
        [name for name in column_labels if name in feature_names],
        getattr(source.frames[0], "attrs", {}).get(CONTAINER_ATTRIBUTE, "pandas")
        if source.is_dataframe
        else "file",
    )


def infer_natural_dtypes(
    parsed: pd.DataFrame, raw: pd.DataFrame, categorical: Sequence[str]
) -> pd.DataFrame:
    """Return a file's `parsed` columns with the dtypes that pandas would infer."""
    columns = {}
    for name in [name for name in raw.columns if name in parsed.columns]:
        column = parsed[name]
        if not isinstance(column.dtype, pd.CategoricalDtype):
            is_integer = (
                column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all()
            )
            columns[name] = column.astype("int64") if is_integer else column
        elif is_boolean_column(column):
            columns[name] = column.map(BOOLEAN_CODES).astype(float if column.hasnans else bool)
        else:
            columns[name] = column.astype(pd.Series([""]).dtype)
            if order := get_declared_order(raw[name]):
                columns[name] = columns[name].astype(pd.CategoricalDtype(order, ordered=True))
            elif name in categorical or raw[name].dtype == "category":
                columns[name] = columns[name].astype("category")
    return pd.DataFrame(columns)


def get_declared_order(column: pd.Series) -> list[str]:
    """Return the levels of an ordered categorical column in their order, or an empty list."""
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        return []
    return list(get_level_names(column.cat.categories).dropna().unique())


def get_level_names(categories: pd.Index) -> pd.Series:
    """Return the parsed level of each item of `categories`, or NaN for a missing value."""
    declared = pd.DataFrame({"level": pd.Categorical(list(map(format_cell, categories)))})
    return parse_table(RawTable(declared), Reading()).frame["level"]


def _concatenate(frames: Sequence[Any]) -> pd.DataFrame:
    """Return the training frame, followed by the rows of the test frame if there is one."""
    train: pd.DataFrame = frames[0]
    if len(frames) == 1:
        return train
    table = pd.concat([train, frames[1].reindex(columns=train.columns)])
    # pandas drops the categorical dtype where the two frames have different categories.
    decategorized = train.select_dtypes("category").columns.difference(
        table.select_dtypes("category").columns
    )
    return table.astype(dict.fromkeys(decategorized, "category"))


def to_series(values: Any, parameter: str, row_count: int) -> pd.Series:
    """Convert `values` to a Series of `row_count` items, aligned by position as in scikit-learn."""
    if (frame := to_dataframe(values)) is not None and frame.shape[1] == 1:
        values = frame.iloc[:, 0].rename(
            None if isinstance(values, np.ndarray) else frame.columns[0]
        )
    if not pd.api.types.is_list_like(values) or isinstance(values, set | dict):
        raise UserError(
            f"`{parameter}` must be a column name or a Series, array or list, "
            f"got {describe_type(values)}"
        )
    is_non_pandas = frame is None and not isinstance(values, pd.Series)
    if is_non_pandas and (hasattr(values, "__arrow_c_stream__") or isinstance(values, pa.Array)):
        table = rebuild_dictionaries(pa.table({"": pa.chunked_array(values)}))
        values = convert_arrow_table(table)[""].rename(getattr(values, "name", None))
    if np.shape(values) != (row_count,):
        raise UserError(
            f"`{parameter}` must have one value for each of the table's {row_count:,} rows, "
            f"got shape {np.shape(values)}"
        )
    return pd.Series(values).reset_index(drop=True)


def describe_type(value: Any) -> str:
    return f"a value of type {type(value).__name__}"
