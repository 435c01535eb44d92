"""Fit feature recipes, and infer the dtypes of the user's columns.

A recipe is a user's scikit-learn transformer, which is fitted on the training rows only.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bench.metrics import Array
from bench.plugins import Plugin
from bench.runtime.io.text import format_cell
from bench.runtime.tables import (
    BOOLEAN_CODES,
    TEXT_TYPE,
    Input,
    InputSchemas,
    JsonScalar,
    to_output_frame,
)


def fit_recipe(
    recipe: Plugin, train: pd.DataFrame, y: Array, seed: int
) -> tuple[Any, pd.DataFrame]:
    """Fit `recipe` on `train`, and return the transformer and its output for those rows."""
    from sklearn.base import clone

    loaded = recipe.load()
    is_instance = hasattr(loaded, "fit") and not isinstance(loaded, type)
    transformer = clone(loaded if is_instance else loaded())
    unseeded = (
        name
        for name, value in transformer.get_params().items()
        if name.endswith("random_state") and value is None
    )
    transformer.set_params(**dict.fromkeys(unseeded, seed))
    return transformer, to_output_frame(transformer.fit_transform(train.copy(), y), transformer)


def infer_input_schemas(
    parsed: pd.DataFrame,
    row_numbers: Array,
    original_columns: Mapping[str, pd.Series],
    dropped_columns: Mapping[str, str],
) -> InputSchemas:
    """Return the schema of each column of `parsed`.

    Args:
        parsed: The parsed columns.
        row_numbers: The index of each row of `parsed` in `original_columns`.
        original_columns: The columns of the user's DataFrame. Empty for a file.
        dropped_columns: "constant" or "identifier" for each column that is not a feature.
    """
    schemas = {}
    for name in parsed.columns:
        column, original = parsed[name], original_columns.get(name)
        is_text = isinstance(column.dtype, pd.CategoricalDtype)
        if dropped_columns.get(name) == "identifier":
            dtype_name = TEXT_TYPE if is_text else _get_dtype_name(column, original)
            schemas[name] = Input(dtype_name, fill="" if is_text else 0)
            continue
        schemas[name] = (
            _infer_categorical_schema(column, row_numbers, original)
            if is_text
            else Input(_get_dtype_name(column, original))
        )
        if name in dropped_columns and pd.notna(column.iloc[0]):
            schemas[name] = replace(schemas[name], fill=to_json_scalar(column.iloc[0]))
    return schemas


def is_boolean_column(column: pd.Series) -> bool:
    """Return whether the parsed `column` has no levels other than "False" and "True"."""
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return is_categorical and bool(column.cat.categories.isin(list(BOOLEAN_CODES)).all())


def to_json_scalar(value: Any) -> JsonScalar:
    """Return `value` as a JSON scalar, formatted as text if its type has no JSON equivalent."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, JsonScalar) else format_cell(value)


def _infer_categorical_schema(
    column: pd.Series, row_numbers: Array, original: pd.Series | None
) -> Input:
    if original is None:
        is_boolean = is_boolean_column(column)
        return Input("float64", dict(BOOLEAN_CODES)) if is_boolean else Input(TEXT_TYPE)
    first_rows = np.flatnonzero(
        ~column.duplicated() & column.notna() & (row_numbers < len(original))
    )
    pairs = zip(column.take(first_rows), original.take(row_numbers[first_rows]), strict=True)
    values = {
        level: to_json_scalar(value) for level, value in pairs if pd.notna(value) and value != level
    }
    if isinstance(original.dtype, pd.CategoricalDtype):
        categories = list(map(to_json_scalar, original.cat.categories))
        return Input("category", values, categories, bool(original.cat.ordered))
    if original.dtype.kind in "biuf":
        return Input(_get_dtype_name(column, original), values)
    return Input("object" if original.dtype == object else TEXT_TYPE, values)


def _get_dtype_name(column: pd.Series, original: pd.Series | None) -> str:
    """Return the dtype name of `original`, or that of `column` if it was parsed from text."""
    if original is not None and original.dtype.kind in "biufmM":
        with suppress(TypeError):  # Not every time zone has a name.
            dtype = getattr(original.dtype, "numpy_dtype", original.dtype)
            return str(pd.api.types.pandas_dtype(str(dtype)))
    return str(column.dtype)
