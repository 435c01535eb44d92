"""Convert between the user's tables, parsed columns and the output of a recipe."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from bench.runtime.features import Feature
from bench.runtime.io.reader import convert_arrow_table
from bench.types import TEXT_DTYPE

JsonScalar = bool | int | float | str
BOOLEAN_CODES = {"False": 0, "True": 1}
TEXT_TYPE = "text"


def apply_recipe(transformer: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Return the output of the fitted `transformer` for `frame`."""
    return to_output_frame(transformer.transform(frame.copy()), transformer)


def convert_recipe_output(
    output: pd.DataFrame, features: list[Feature] | None = None
) -> pd.DataFrame:
    """Convert `output` to categories, dates and floats, matching the training `features` if any."""
    categorical = (
        {name for name in output if output[name].dtype.kind not in "Mbiuf"}
        if features is None
        else {feature.column for feature in features if feature.levels is not None}
    )
    columns: dict[Any, Any] = {}
    for name, column in output.items():
        if name in categorical:
            columns[name] = column.astype(TEXT_DTYPE).astype("category")
        elif column.dtype.kind == "M":
            columns[name] = column
        else:
            columns[name] = column.astype(float).replace([np.inf, -np.inf], np.nan)
    return pd.DataFrame(columns)


def convert_categories_to_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert categorical columns to text, because their categories would leak other rows."""
    dtypes = dict.fromkeys(frame.select_dtypes("category"), pd.Series([""]).dtype)
    return frame.astype(dtypes).reset_index(drop=True)


def to_output_frame(output: Any, transformer: Any) -> pd.DataFrame:
    """Convert the `output` of `transformer` to a DataFrame with string column names."""
    frame = pd.DataFrame(output.toarray() if hasattr(output, "toarray") else output)
    if not hasattr(output, "columns"):
        with suppress(Exception):  # Not every step implements `get_feature_names_out`.
            if (names := pd.Index(transformer.get_feature_names_out())).is_unique:
                frame.columns = names
    return frame.infer_objects().rename(columns=str)


@dataclass(frozen=True)
class Input:
    """The schema that restores a user's column from its parsed form.

    The fields are stored in model.json, and the `repr` is part of a recording's keys.
    """

    type: str
    """The pandas dtype name, or "text"."""
    values: dict[str, JsonScalar] = field(default_factory=dict)
    """The original value of each level that differs from the level's text."""
    categories: list[JsonScalar] | None = None
    ordered: bool = False
    fill: JsonScalar | None = None
    """The substitute for a dropped column: its constant, or 0 or "" for an identifier."""


InputSchemas = dict[str, Input]
"""Schemas by column name, in the table's column order."""


def restore_input_dtypes(frame: pd.DataFrame, schemas: InputSchemas) -> pd.DataFrame:
    """Convert the parsed `frame`, whose categories must be text, to the user's dtypes."""
    columns = {
        name: _restore_column(
            frame[name] if name in frame else pd.Series(schema.fill, frame.index), schema
        )
        for name, schema in schemas.items()
    }
    return pd.DataFrame(columns, copy=False) if columns else frame


def _restore_column(column: pd.Series, schema: Input) -> pd.Series:
    if column.dtype == "float64" == schema.type:
        return column
    if schema.values:
        text_dtype = column.dtype
        column = column.astype(object).map(lambda level: schema.values.get(level, level))
        column = column.astype(text_dtype) if schema.type == TEXT_TYPE else column
    if schema.categories is not None:
        categories = list(dict.fromkeys([*schema.categories, *column.dropna().unique()]))
        return column.astype(pd.CategoricalDtype(categories, schema.ordered))
    if schema.type in (TEXT_TYPE, "object"):
        return column if schema.type == TEXT_TYPE else column.astype(object)
    dtype: Any = pd.api.types.pandas_dtype(schema.type)
    if dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_convert(getattr(dtype, "tz", None))
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    if dtype.kind == "m":
        return pd.to_timedelta(numbers, unit="s")
    with np.errstate(all="ignore"):
        cast = numbers.to_numpy().astype(dtype)
    is_representable = np.isfinite(cast) | numbers.isna() if dtype.kind == "f" else cast == numbers
    return pd.Series(cast, numbers.index) if is_representable.all() else numbers


Container = Literal["file", "pandas", "numpy", "polars", "arrow"]
CONTAINER_ATTRIBUTE = "boostbench_container"
"""The `DataFrame.attrs` key that records the `Container` from which `to_dataframe` converted."""


def convert_container(frame: pd.DataFrame, container: Container) -> Any:
    """Return `frame` as the type of table that `container` names."""
    if container == "numpy":
        return frame.to_numpy(copy=True)
    if container == "polars":
        import polars

        return polars.from_pandas(frame)
    return pa.Table.from_pandas(frame, preserve_index=False) if container == "arrow" else frame


def to_dataframe(table: Any) -> pd.DataFrame | None:
    """Convert `table` to a DataFrame, or return None if its type is unsupported.

    The columns of an unstructured NumPy array are named x0, x1 and so on.
    """
    if isinstance(table, pd.DataFrame):
        return table
    is_column = isinstance(table, pa.ChunkedArray) or len(getattr(table, "shape", (0, 0))) != 2
    if hasattr(table, "__arrow_c_stream__") and not is_column:
        frame = convert_arrow_table(rebuild_dictionaries(pa.table(table)))
        frame.attrs[CONTAINER_ATTRIBUTE] = (
            "polars" if type(table).__module__.startswith("polars") else "arrow"
        )
        return frame
    if isinstance(table, np.ndarray) and (table.ndim == 2 or table.dtype.names):
        frame = pd.DataFrame(table).infer_objects()
        if not table.dtype.names:
            frame = frame.add_prefix("x")
            frame.attrs[CONTAINER_ATTRIBUTE] = "numpy"
        return frame
    return None


def rebuild_dictionaries(table: pa.Table) -> pa.Table:
    """Re-encode dictionary columns, because older Arrow releases cannot convert those of polars."""
    for index, schema_field in enumerate(table.schema):
        if pa.types.is_dictionary(schema_field.type):
            values = pa.array(table.column(index).to_pylist())
            table = table.set_column(index, schema_field.name, values.dictionary_encode())
    return table
