"""Dataset sources: a built-in dataset, a file, a function, an OpenML task or a DataFrame."""

import logging
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partialmethod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench import catalog
from bench.errors import UserError, format_exception, format_option
from bench.metrics import Array
from bench.plugins import PluginRegistry
from bench.runtime.io.files import RawTable
from bench.runtime.io.options import Reading
from bench.runtime.io.reader import read_arff, read_raw_table
from bench.runtime.io.text import format_cell
from bench.suite.schema import DatasetSpec

REQUEST_TIMEOUT_SECONDS = 120
"""The maximum time between two bytes from the server. It does not limit the total time."""
_logger = logging.getLogger("bench")
TableOrPath = Path | pd.DataFrame
"""A table that overrides a dataset's `path` or `test_path`."""


@dataclass(frozen=True)
class RawDataset:
    """A dataset's unparsed tables, and its spec with the defaults of a built-in dataset."""

    spec: DatasetSpec
    train: RawTable
    test: RawTable | None
    credit: str | None
    folds: Sequence[tuple[Array, Array]] = ()
    """Predefined training and test row indices. Test file rows follow the training file's."""
    original_columns: Mapping[str, pd.Series] = field(default_factory=dict)
    """The unmodified columns, if the user passed a DataFrame."""
    frames: Sequence[pd.DataFrame | None] = (None,)
    """The unmodified training table and any test table. An item is None for a file."""

    @property
    def is_dataframe(self) -> bool:
        """Whether all rows come from DataFrames rather than files."""
        return all(frame is not None for frame in self.frames)


def read_raw_dataset(
    name: str,
    spec: DatasetSpec,
    plugins: PluginRegistry,
    table_override: TableOrPath | None,
    test_override: TableOrPath | None = None,
) -> RawDataset:
    """Read the dataset `name`. Paths in `spec` are relative to `plugins.directory`."""
    source, credit, folds = table_override, None, list[tuple[Array, Array]]()
    if spec.repeats is not None and spec.openml is None:
        raise UserError("`repeats` needs `openml`; to repeat other splits, add more `seeds`")
    if spec.openml is not None:
        if spec.use or spec.path or spec.test_path or table_override is not None:
            raise UserError(
                f"openml = {spec.openml} cannot be combined with `use`, `path`, `test_path` or "
                f"{format_option('data')}"
            )
        source, settings, folds, credit = fetch_task(spec.openml, spec.repeats)
        if spec.target not in (None, settings["target"]):
            raise UserError(f"the task's target is {settings['target']!r}, not {spec.target!r}")
        spec, table_override = spec.model_copy(update=settings), source
    if spec.use is not None and spec.path is not None:
        raise UserError(f"use = {spec.use!r} and path = {spec.path!r} are mutually exclusive")
    is_custom = spec.path is not None or (table_override is not None and spec.target is not None)
    built_in_name = spec.use or ("" if is_custom else name)
    if directory := catalog.datasets().get(built_in_name):
        card = tomllib.loads((directory / "dataset.toml").read_text(encoding="utf-8"))
        built_in_path, credit = directory / card["dataset"].pop("path"), card["credit"]
        dropped = [column for column in card["dataset"].get("drop", []) if column not in spec.allow]
        settings = card["dataset"] | {"drop": [] if spec.keep else dropped}
        spec = DatasetSpec(
            **settings | spec.model_dump(exclude_unset=True) | {"use": built_in_name}
        )
        source = built_in_path if table_override is None else table_override
    elif table_override is None and spec.path is not None:
        source = plugins.directory / Path(spec.path).expanduser()
    elif table_override is None and spec.use is not None:
        source = _call_dataset_function(spec.use, plugins)
    if source is None:
        raise UserError(
            f"the dataset has no `path`; pass a table for {name!r} with {format_option('data')}"
        )
    if test_override is not None and spec.test_path is None:
        raise UserError("a test table was passed, but the dataset has no `test_path` to override")
    if test_override is None and spec.test_path is not None:
        test_override = plugins.directory / Path(spec.test_path).expanduser()
    # Read the target as text, because 1.1 and 1.10 may be different classes.
    read_options = spec.model_copy(update={"categorical": [*spec.categorical, spec.target]})
    test = None if test_override is None else read_raw_table(test_override, read_options)
    train = read_raw_table(source, read_options)
    if test is not None:
        train_count = len(train.frame)
        folds = [(np.arange(train_count), train_count + np.arange(len(test.frame)))]
    columns = table_override.items() if isinstance(table_override, pd.DataFrame) else ()
    original_columns = {format_cell(label).strip(): column for label, column in columns}
    tables = [source] if test_override is None else [source, test_override]
    frames = [table if isinstance(table, pd.DataFrame) else None for table in tables]
    return RawDataset(spec, train, test, credit, folds, original_columns, frames)


def _call_dataset_function(reference: str, plugins: PluginRegistry) -> pd.DataFrame:
    function = plugins.resolve(reference).load()
    try:
        frame = function()
    except Exception as error:
        raise UserError(f"{reference} failed: {format_exception(error)}") from error
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"{reference} must return a DataFrame, not {type(frame).__name__}")
    return frame


def fetch_task(
    task_id: int, max_repeats: int | None = None
) -> tuple[pd.DataFrame, dict[str, Any], list[tuple[Array, Array]], str]:
    """Return the task's table, its `target` and `task` keys, its splits and its credit.

    Args:
        task_id: The task's number on OpenML.
        max_repeats: Return the folds of only the first `max_repeats` repeats. None means all.
    """
    try:
        import openml
    except ImportError as error:
        raise UserError("OpenML needs the extra `openml`: pip install '.[openml]'") from error
    task_types = openml.tasks.TaskType
    _logger.info("Loading OpenML task %s from the cache or %s.", task_id, openml.config.server)
    try:
        with _set_request_timeout():
            task = openml.tasks.get_task(task_id, download_splits=True)
            is_regression = task.task_type_id == task_types.SUPERVISED_REGRESSION
            if not is_regression and task.task_type_id != task_types.SUPERVISED_CLASSIFICATION:
                raise UserError(f"type {task.task_type!r} is no classification or regression task")
            dataset = task.get_dataset(download_data=True)
            frame = _read_table(dataset)
            splits = _read_splits(task, max_repeats, len(frame))
        task_name = "binary" if frame[task.target_name].nunique() == 2 else "multiclass"
    except Exception as error:  # The client and its parsers share no exception class.
        raise UserError(
            f"OpenML task {task_id} cannot be used: {format_exception(error)}"
        ) from error
    settings = {"target": task.target_name, "task": "regression" if is_regression else task_name}
    credit = f"OpenML task {task_id}, on {dataset.name} version {dataset.version}"
    return frame, settings, splits, credit + (f" ({dataset.licence})." if dataset.licence else ".")


def _read_table(dataset: Any) -> pd.DataFrame:
    """Return the dense table, without the row identifier and the ignored attributes."""
    if dataset.format.lower() != "sparse_arff" or dataset.parquet_file is not None:
        frame: pd.DataFrame = dataset.get_data(dataset_format="dataframe")[0]
        # The package marks every nominal attribute as ordered, though OpenML declares no order.
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].cat.as_unordered()
        return frame
    # On sparse ARFF, `get_data` turns nominal values into float codes, and fails under pandas 3.
    frame = read_arff(Path(dataset.data_file), Reading(encoding="utf-8")).frame
    excluded = [dataset.row_id_attribute, *(dataset.ignore_attribute or [])]
    return frame.drop(columns=[name for name in excluded if name in frame])


def _read_splits(task: Any, max_repeats: int | None, row_count: int) -> list[tuple[Array, Array]]:
    repeat_count, fold_count, _ = task.get_split_dimensions()
    splits = [
        task.get_train_test_split_indices(fold, repeat)
        for repeat in range(repeat_count)[:max_repeats]
        for fold in range(fold_count)
    ]
    if not splits or max(rows.max() for split in splits for rows in split) >= row_count:
        raise UserError(f"its splits must be non-empty and index its {row_count:,} rows")
    return splits


@contextmanager
def _set_request_timeout() -> Iterator[None]:
    """Set a default timeout for HTTP requests. The `openml` package has no such option."""
    import requests

    session_class: Any = requests.Session
    original_request = session_class.request
    session_class.request = partialmethod(original_request, timeout=REQUEST_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        session_class.request = original_request
