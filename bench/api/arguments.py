"""Conversion of Python arguments to suite configuration.

A suite's configuration is the nested dict that its TOML file parses to. Arrays become columns of
the table, and objects such as estimators become plug-ins that the configuration refers to by name.
"""

import numbers
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench import catalog
from bench.custom_metrics import generate_synthetic_predictions, is_scorer, make_function_metric
from bench.data.dataset import Dataset
from bench.data.given_splits import ARRAY_COLUMNS_ATTRIBUTE
from bench.data.sources import TableOrPath
from bench.data.table import SUPPORTED_TABLE_TYPES, describe_type, to_series
from bench.errors import UserError, format_exception, format_option, format_unknown_name
from bench.plan.planner import RESERVED_METRIC_NAMES
from bench.plugins import OBJECT_PREFIX, PluginRegistry
from bench.plugins.pickling import make_object_plugin
from bench.runtime.tables import to_dataframe
from bench.storage.results import DEFINITION_KINDS
from bench.suite.auto import derive_dataset_name
from bench.suite.overrides import OVERRIDE_KEYS
from bench.suite.schema import OPTUNA_ROLES, PLUGIN_KEYS, DatasetSpec
from bench.suite.space import encode_params, encode_space

DatasetOverrides = Mapping[str, Any]
"""Tables by dataset name: paths, `(X, y)` tuples, or anything that `to_dataframe` accepts."""
NamedObjects = Mapping[str, Any]
"""Python objects by the name under which a stored suite refers to them."""

OPTION_NAMES = sorted(
    {*DatasetSpec.model_fields, *OVERRIDE_KEYS, "seconds"} - {"use", "path", "openml", "repeats"}
)
"""The valid keys of `**options` in `run`, `dry_run` and `inspect`."""
_COLUMN_KEYS = ("target", "group", "weight", "offset")
_COLUMN_LIST_KEYS = ("drop", "keep", "allow", "together", "categorical")
_SPLIT_KEYS = ("outer", "inner")
_CONFIG_TYPES = (str, int, float, Mapping, type(None))
_EXPECTED_OBJECTS = {
    "model": ("an estimator or a pipeline", ("fit", "__call__")),
    "optimizer": (
        "an Optuna sampler or pruner, or a class with the methods ask and tell",
        ("__call__", "sample_relative", "prune"),
    ),
    "sampler": ("an Optuna sampler", ("__call__", "sample_relative")),
    "pruner": ("an Optuna pruner", ("__call__", "prune")),
    "recipe": ("a scikit-learn transformer", ("fit", "__call__")),
    **dict.fromkeys(_SPLIT_KEYS, ("a splitter, a fold count or a dict", ("split", "append"))),
}
"""By role, a description of the expected object, and attributes of which it must have one."""
_SCORE_TOLERANCE = 1e-12


class TableArguments(NamedTuple):
    """A table that was passed without a suite."""

    name: str
    """The dataset name."""
    options: dict[str, Any]
    """The options as suite configuration, with `path` for a file."""
    frame: pd.DataFrame | None
    """The table in memory, including the columns that were passed as arrays."""


def parse_table_arguments(table: Any, options: Mapping[str, Any]) -> TableArguments:
    """Validate `table`, which is a path or an in-memory table, and normalize its `options`."""
    options, frame = validate_options(options), to_dataframe(table)
    if isinstance(table, Mapping):
        raise UserError("`target` applies only to a table; a suite sets it for each dataset")
    if frame is None and not isinstance(table, str | Path):
        raise UserError(
            f"`table` must be a file path, {SUPPORTED_TABLE_TYPES}, got {describe_type(table)}"
        )
    if frame is not None and "target" not in options:
        raise UserError("a DataFrame needs a target: pass the column name as `target`, or pass `y`")
    if not isinstance(test_path := options.get("test_path", ""), str | Path):
        raise UserError(
            f"`test_path` must be a file path, got {describe_type(test_path)}; to hold out rows "
            "in memory, append them to the table and pass a boolean mask of them as `outer`"
        )
    for key in [key for key in options if _is_column_values(key, options[key])]:
        if frame is None:
            raise UserError(
                f"`{key}` must be a column name if the table is a file, "
                f"got {describe_type(options[key])}"
            )
        frame, options[key] = _add_column(frame, key, options[key])
    options = {key: normalize_option(key, value) for key, value in options.items()}
    if frame is None:
        return TableArguments(derive_dataset_name(table), options | {"path": str(table)}, None)
    return TableArguments("table", options, frame)


def parse_dataset_overrides(data: DatasetOverrides | None) -> dict[str, TableOrPath]:
    """Convert each table in `data` to an absolute path or a DataFrame."""
    if not isinstance(data, Mapping | None):
        raise UserError(
            f"`data` must be a dict of tables by dataset name, got {describe_type(data)}"
        )
    return {name: _to_table_or_path(name, table) for name, table in (data or {}).items()}


def validate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `options` that are not None. Raise `UserError` for an unknown key."""
    for key in options:
        if key not in OPTION_NAMES:
            raise UserError(format_unknown_name("option", key, OPTION_NAMES))
    return {key: value for key, value in options.items() if value is not None}


def normalize_option(key: str, value: Any) -> Any:
    """Convert `value` to the type of the suite key `key`.

    A single item stands for a list of that item, and column names are converted to strings.
    """
    value = value.item() if isinstance(value, np.generic) else value
    if key in _SPLIT_KEYS and isinstance(value, str) and value != "none":
        return {"fold_column": value}
    if key == "seeds" and not isinstance(value, Iterable):
        return value
    if key in ("missing", "seeds"):
        return [normalize_option("", item) for item in _to_list(value)]
    if key in _COLUMN_LIST_KEYS or (key == "time" and _is_collection(value)):
        return [str(item) for item in _to_list(value)]
    return str(value) if key in (*_COLUMN_KEYS, "time", "test_path") else value


def define_entries(
    config: dict[str, Any], options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Move the definitions in the options `models` and `optimizers` into `config`.

    Return copies of `config` and `options`, in which those two options are lists of names.
    """
    config, options = dict(config), dict(options)
    for kind in ("model", "optimizer"):
        if (values := options.get(key := f"{kind}s")) is None:
            continue
        if not isinstance(values, Mapping):
            items = [values] if hasattr(values, "fit") else _to_list(values)
            values = {item if isinstance(item, str) else _derive_name(item): item for item in items}
            if len(values) < len(items):
                raise UserError(
                    f"{format_option(key)} must have unique names; to name objects, pass a dict "
                    "such as {'a': …, 'b': …}"
                )
        definitions = {
            name: dict(value) if isinstance(value, Mapping) else {"use": value}
            for name, value in values.items()
            if not (isinstance(value, str) and value == name)
        }
        options[key] = list(values)
        config |= {kind: config.get(kind, {}) | definitions} if definitions else {}
    return config, options


def define_custom_metric(metric: Any, dataset: Dataset) -> tuple[str, dict[str, Any]]:
    """Return a name and a `custom_metric` definition for a scorer or a metric function."""
    name = _derive_name(metric)
    name = f"own_{name}" if name in RESERVED_METRIC_NAMES else name
    if is_scorer(metric):
        response_method = np.atleast_1d(getattr(metric, "_response_method", "predict"))[0]
        higher_is_better = getattr(metric, "_sign", 1) > 0
        takes_classes = bool(response_method == "predict" and dataset.classes)
    else:
        higher_is_better, takes_classes = _probe_metric_function(metric, dataset)
    return name, {
        "use": metric,
        "better": "higher" if higher_is_better else "lower",
        "takes": "classes" if takes_classes else None,
    }


def register_objects(config: Mapping[str, Any], plugins: PluginRegistry) -> dict[str, Any]:
    """Add each object in `config` to `plugins`, and return a copy of `config` with references."""
    config = dict(config)
    if isinstance(config.get("part"), list):
        config["part"] = [
            register_objects(part, plugins) if isinstance(part, Mapping) else part
            for part in config["part"]
        ]
    if isinstance(config.get("protocol"), Mapping):
        config["protocol"] = _register_definition("protocol", "", config["protocol"], plugins)
    for kind in DEFINITION_KINDS:
        if isinstance(config.get(kind), Mapping):
            if invalid_names := [name for name in config[kind] if not isinstance(name, str)]:
                raise UserError(f"each {kind} name must be a string, got {invalid_names[0]!r}")
            config[kind] = {
                name: _register_definition(kind, name, definition, plugins)
                for name, definition in config[kind].items()
            }
    return config


def register_named_objects(objects: NamedObjects | None, plugins: PluginRegistry) -> None:
    """Add `objects` to `plugins` under the names that a stored suite uses for them."""
    if not isinstance(objects, Mapping | None):
        raise UserError(f"`objects` must be a dict by name, got {describe_type(objects)}")
    for name, value in (objects or {}).items():
        value = value.estimator if _is_fitted_search(value) else value
        plugins.loaded[OBJECT_PREFIX + name] = make_object_plugin(name, value)


def _extract_best_params(name: str, definition: dict[str, Any]) -> dict[str, Any]:
    """Replace an Optuna study or a fitted search in `definition` by its best parameters."""
    use, params = definition.get("use", name), definition.get("params", {})
    if _is_fitted_search(use) and isinstance(params, Mapping):
        best_params = {**use.best_params_, **params}
        return definition | {"use": use.estimator, "params": best_params, "pretuned": True}
    if _is_study(use):
        if name not in catalog.MODELS or params:
            raise UserError(
                f"{name!r} is an Optuna study, which does not record its model; pass "
                "`models={'tuned': {'use': 'lightgbm', 'params': study}}` with the model's name"
            )
        use, params = name, use
    try:
        if _is_study(params):
            return definition | {"use": use, "params": params.best_params, "pretuned": True}
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"the study of {name!r} must have one objective and a completed trial: {error}"
        ) from error
    return definition


def _is_study(value: Any) -> bool:
    return hasattr(type(value), "best_trials")


def _is_fitted_search(value: Any) -> bool:
    return hasattr(value, "best_params_") and hasattr(value, "estimator")


def _register_definition(kind: str, name: str, definition: Any, plugins: PluginRegistry) -> Any:
    """Return a copy of `definition` in which each object is replaced by its reference."""
    if not isinstance(definition, Mapping):
        return definition
    definition = dict(definition)

    def register_parameter(value: Any) -> str:
        return _register_object(getattr(value, "__name__", type(value).__name__), value, plugins)

    def register_role(role: str, object_name: str, value: Any) -> str:
        expected, attributes = _EXPECTED_OBJECTS.get(role, ("a function", ("__call__",)))
        if not any(hasattr(value, attribute) for attribute in attributes):
            raise UserError(f"`{object_name}` must be {expected}, got {describe_type(value)}")
        return _register_object(object_name, value, plugins)

    if kind == "model":
        definition = _extract_best_params(name, definition)
        for key, encode in (("params", encode_params), ("space", encode_space)):
            if key in definition:
                definition[key] = encode(definition[key], register_parameter)
        if isinstance(stages := definition.get("stages"), list):
            definition["stages"] = [encode_space(stage, register_parameter) for stage in stages]
    for key, value in definition.items():
        if key in _SPLIT_KEYS and kind in ("protocol", "dataset"):
            if type(value) is int:
                definition[key] = {"folds": value}
            elif not isinstance(value, _CONFIG_TYPES):
                splitter = list(value) if isinstance(value, Iterator | tuple) else value
                definition[key] = {"use": register_role(key, key, splitter)}
        elif key in OPTUNA_ROLES and isinstance(value, list):
            continue  # A custom optimizer's own option of that name.
        elif key in PLUGIN_KEYS and not isinstance(value, _CONFIG_TYPES):
            role, object_name = (kind, name) if key == "use" else (key, key)
            definition[key] = register_role(role, object_name, value)
    return definition


def _register_object(base_name: str, value: Any, plugins: PluginRegistry) -> str:
    """Register `value` and return its reference. A name that another object uses gets a suffix."""
    plugin = make_object_plugin(base_name, value)
    names = (base_name if number == 1 else f"{base_name}-{number}" for number in count(1))
    name = next(
        name for name in names if plugins.loaded.get(OBJECT_PREFIX + name, plugin).key == plugin.key
    )
    plugins.loaded[OBJECT_PREFIX + name] = make_object_plugin(name, value)
    return OBJECT_PREFIX + name


def _derive_name(value: Any) -> str:
    """Return the name of the class or function of `value`, unwrapping a scorer or a partial."""
    value = getattr(value, "_score_func", None) or getattr(value, "func", value)
    name = getattr(value, "__name__", type(value).__name__)
    return name if name.isidentifier() else "custom"


def _probe_metric_function(function: Any, dataset: Dataset) -> tuple[bool, bool]:
    """Return whether higher is better, and whether `function` takes classes, not probabilities.

    Both are inferred from its scores on correct and on incorrect synthetic predictions.
    """
    y, class_count = dataset.table.y, len(dataset.classes)
    failure = "scores correct and incorrect predictions equally"
    for takes_classes in (False, True) if class_count else (False,):
        try:
            score = make_function_metric("", function, "probe", True, takes_classes).score
            correct, incorrect = (
                score(y, generate_synthetic_predictions(y, class_count, accuracy))
                for accuracy in (1, 0)
            )
        except Exception as error:
            failure = failure if takes_classes else f"fails with {format_exception(error)}"
            continue
        scale = max(abs(y).max(), min(abs(correct), abs(incorrect)))
        if abs(correct - incorrect) > _SCORE_TOLERANCE * scale:
            return correct > incorrect, takes_classes
    raise UserError(
        "`metric` must be a name, a scorer from make_scorer, or a function of labels and "
        f"predictions; called as such a function, it {failure}"
    )


def _to_table_or_path(name: str, table: Any) -> TableOrPath:
    if isinstance(table, str | Path):
        return Path(table).expanduser().absolute()
    if isinstance(table, tuple) and len(table) == 2 and (X := to_dataframe(table[0])) is not None:
        return _add_column(X, "target", table[1])[0]
    if (frame := to_dataframe(table)) is None:
        raise UserError(
            f"`data[{name!r}]` must be a file path, {SUPPORTED_TABLE_TYPES}, "
            f"got {describe_type(table)}"
        )
    return frame


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _to_list(value: Any) -> list[Any]:
    return list(value) if _is_collection(value) else [value]


def _is_column_values(key: str, value: Any) -> bool:
    """Return whether the option `key` has one value per row, as opposed to a column name."""
    if key in _SPLIT_KEYS:
        is_scalar_list = isinstance(value, list) and all(
            isinstance(item, numbers.Number | str | np.bool_) for item in value
        )
        return is_scalar_list or hasattr(value, "__array__")
    if key == "time":
        return hasattr(value, "__array__") and not isinstance(value, pd.Index | np.generic)
    return key in _COLUMN_KEYS and not isinstance(value, str | numbers.Number)


def _add_column(frame: pd.DataFrame, key: str, values: Any) -> tuple[pd.DataFrame, str]:
    """Return `frame` with `values` as a column, and its name. An equal column is not duplicated."""
    column = to_series(values, "y" if key == "target" else key, len(frame)).set_axis(frame.index)
    name = str(column.name or key)
    if name in frame.columns and frame[name].equals(column):
        return frame, name
    while name in frame.columns:
        name += "_"
    extended = pd.concat([frame, column.rename(name)], axis=1)
    extended.attrs = dict(frame.attrs)
    if not isinstance(values, pd.Series | pd.DataFrame):
        array_columns = frame.attrs.get(ARRAY_COLUMNS_ATTRIBUTE, [])
        extended.attrs[ARRAY_COLUMNS_ATTRIBUTE] = [*array_columns, name]
    return extended, name
