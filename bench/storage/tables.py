"""The schemas and CSV encoding of the result tables. docs/results.md describes each column."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bench.metrics import Array
from bench.runtime.io.writer import to_unescaped_csv
from bench.suite.schema import RunKey
from bench.types import TEXT_DTYPE

KEY_COLUMNS = list(RunKey._fields)
"""The columns that identify a run."""
METRIC_COLUMNS = "<metrics>"
"""A placeholder for one float column per metric."""

KEY_TYPES: dict[str, Any] = {
    name: "int64" if name in ("seed", "fold") else TEXT_DTYPE for name in KEY_COLUMNS
}
COLUMNS: dict[str, dict[str, Any]] = {
    "runs": KEY_TYPES
    | {
        "status": TEXT_DTYPE,
        METRIC_COLUMNS: "float64",
        "cv_score": "float64",
        "trees": "Int64",
        "rounds": "Int64",
        "trials": "int64",
        "search_seed": "Int64",
        "seconds": "float64",
        "threshold": "float64",
        "predicted_classes": "Int64",
        "params": TEXT_DTYPE,
        "resolved": TEXT_DTYPE,
        "predictions_sha256": TEXT_DTYPE,
        "error": TEXT_DTYPE,
    },
    "trials": KEY_TYPES
    | {
        "trial": "int64",
        "status": TEXT_DTYPE,
        "cv_score": "float64",
        "fold_scores": TEXT_DTYPE,
        "seconds": "float64",
        "held_out": "float64",
        "params": TEXT_DTYPE,
        "error": TEXT_DTYPE,
    },
    "jackknife": KEY_TYPES | {"block": "int64", METRIC_COLUMNS: "float64"},
    "importances": KEY_TYPES | {"feature": TEXT_DTYPE, "importance": "float64", "shap": "float64"},
    "curves": KEY_TYPES | {"round": "int64", "loss": "float64"},
    "sizes": KEY_TYPES | {"bytes": "int64", "seconds": "float64"},
    "segments": KEY_TYPES
    | {"kind": TEXT_DTYPE, "feature": TEXT_DTYPE, "segment": TEXT_DTYPE, "rows": "int64"}
    | {"loss": "float64", "overall": "float64"},
}
OPTIONAL_TABLES = ("sizes", "segments")
"""A result directory has these tables only if its manifest has their row counts."""
REPLAY_RUN_COLUMNS = KEY_TYPES | {
    "status": TEXT_DTYPE,
    "cv_score": "float64",
    "held_out": "float64",
    "trees": "Int64",
    "trials": "int64",
    "search_seed": "Int64",
    "budget_used": "float64",
    "seconds": "float64",
    "own_seconds": "float64",
    "error": TEXT_DTYPE,
}
REPLAY_TRIAL_COLUMNS = KEY_TYPES | {
    "trial": "int64",
    "status": TEXT_DTYPE,
    "cv_score": "float64",
    "fold_scores": TEXT_DTYPE,
    "elapsed": "float64",
    "improves": "bool",
    "held_out": "float64",
    "params": TEXT_DTYPE,
}

# A spreadsheet executes a value that starts like a formula, unless it has a leading apostrophe.
_FORMULA_PATTERN = r"^(?![-+]?\d*\.?\d+$)(?=[=+\-@\t\r'])"


def get_column_types(name: str, metrics: Iterable[str]) -> dict[str, Any]:
    """Return the dtype by column of the table `name`, with a column for each of `metrics`."""
    return {
        column: dtype
        for key, dtype in COLUMNS[name].items()
        for column in (metrics if key == METRIC_COLUMNS else [key])
    }


def build_table(
    name: str, rows: Iterable[Mapping[str, Any]], metrics: Iterable[str]
) -> pd.DataFrame:
    """Return the table `name` with all of its columns and dtypes, even if `rows` is empty."""
    rows = list(rows)
    return pd.DataFrame(
        {
            column: pd.array([row.get(column) for row in rows], dtype=dtype)
            for column, dtype in get_column_types(name, metrics).items()
        }
    )


def concatenate_tables(
    frames: Iterable[pd.DataFrame], column_types: dict[str, Any]
) -> pd.DataFrame:
    """Concatenate `frames` into a table with exactly the columns and dtypes of `column_types`."""
    aligned = [frame.reindex(columns=list(column_types)).astype(column_types) for frame in frames]
    return pd.concat(aligned, ignore_index=True)


def list_run_keys(table: pd.DataFrame) -> list[RunKey]:
    """Return the key of each row of `table`."""
    return list(map(RunKey._make, table[KEY_COLUMNS].itertuples(index=False)))


def to_csv(table: pd.DataFrame) -> bytes:
    """Encode `table` as UTF-8 CSV with full float precision, escaping spreadsheet formulas."""
    escaped = table.copy()
    for column in [name for name in table.columns if table[name].dtype == TEXT_DTYPE]:
        escaped[column] = _escape_formulas(table[column])
    header = list(_escape_formulas(pd.Series(table.columns, dtype=TEXT_DTYPE)))
    return to_unescaped_csv(escaped.set_axis(header, axis="columns"))


def from_csv(content: bytes, column_types: Mapping[str, Any]) -> pd.DataFrame:
    """Decode the output of `to_csv` into a table with `column_types`."""
    raw = pd.read_csv(io.BytesIO(content), dtype=TEXT_DTYPE, keep_default_na=False, na_values=[""])
    raw.columns = raw.columns.str.removeprefix("'")
    if "search_seed" not in raw:  # Earlier formats lack it, and the caller fills it in.
        raw["search_seed"] = None
    return pd.DataFrame(
        {
            column: raw[column].str.removeprefix("'")
            if dtype is TEXT_DTYPE
            else raw[column].astype("float64").astype(dtype)
            for column, dtype in column_types.items()
        }
    )


def extract_arrays(predictions: pd.DataFrame, classes: list[str]) -> tuple[Array, Array]:
    """Convert stored `predictions` to the label and prediction arrays that metrics take."""
    y = _encode_labels(predictions["label"], classes)
    if len(classes) > 2:
        return y, np.stack(predictions["probabilities"].tolist())
    return y, predictions["prediction"].to_numpy(float)


def _encode_labels(labels: "pd.Series[str]", classes: list[str]) -> Array:
    """Return regression targets as floats, or class indices with -1 for an unknown class."""
    if not classes:
        return labels.astype(float).to_numpy()
    class_values = pd.to_numeric(classes, errors="coerce") if labels.dtype.kind in "if" else classes
    index_by_label = {label: index for index, label in enumerate(class_values)}
    return labels.map(index_by_label).fillna(-1).to_numpy(int)


def _escape_formulas(values: "pd.Series[str]") -> "pd.Series[str]":
    distinct = [value for value in values.unique().tolist() if isinstance(value, str)]
    formulas = [value for value in distinct if re.match(_FORMULA_PATTERN, value)]
    return values.mask(values.isin(formulas), "'" + values) if formulas else values
