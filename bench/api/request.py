"""Parsing of the arguments of `run` into a request, which can be planned.

There is one request class for each kind of input: a table, a trained suite and a replay suite.
"""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from bench import catalog
from bench.api.arguments import (
    DatasetOverrides,
    NamedObjects,
    TableArguments,
    define_custom_metric,
    define_entries,
    normalize_option,
    parse_dataset_overrides,
    parse_table_arguments,
    register_named_objects,
    register_objects,
    validate_options,
)
from bench.api.replay import ReplayPlan, plan_replay
from bench.data.dataset import Dataset
from bench.data.leakage import load_checked_dataset
from bench.data.sources import TableOrPath, read_raw_dataset
from bench.data.splits import split_rows
from bench.data.table import SUPPORTED_TABLE_TYPES, describe_type
from bench.errors import UserError, format_option
from bench.models.factory import build_model
from bench.plan.from_results import reuse_best_configs
from bench.plan.planner import TEST_FILE_SUFFIX, Plan, log_plan_summary, plan_suite
from bench.plugins import PluginRegistry
from bench.runtime.tables import to_dataframe
from bench.storage.results import (
    ResultData,
    ResultsOrPath,
    StoredResults,
    has_stored_suite,
    load_trained_results,
)
from bench.suite import auto
from bench.suite.loader import find_suite, parse_suite, read_suite_config, serialize_suite
from bench.suite.overrides import OVERRIDE_KEYS, apply_overrides
from bench.suite.replay_schema import is_replay, parse_any_suite, parse_replay_suite
from bench.suite.schema import SplitSpec
from bench.suite.space import Params, list_strings


@dataclass(frozen=True)
class BaseRequest:
    """A suite's configuration with all options applied, and the inputs that it refers to."""

    config: dict[str, Any]
    plugins: PluginRegistry
    source_name: str
    """The name of the suite or table in error messages."""
    tables: dict[str, TableOrPath]
    """The tables that were passed as arguments, by dataset name."""

    @property
    def source_overrides(self) -> dict[tuple[str, str], Path | None]:
        """`tables` in the form that `relocate_suite` takes."""
        overrides = {}
        for name, table in self.tables.items():
            key = "test_path" if name.endswith(TEST_FILE_SUFFIX) else "path"
            path = table if isinstance(table, Path) else None
            overrides[name.removesuffix(TEST_FILE_SUFFIX), key] = path
        return overrides


@dataclass(frozen=True)
class ReplayRequest(BaseRequest):
    """A request to run a suite that has `replay`."""

    def plan(self) -> ReplayPlan:
        """Plan the suite, and log a summary of its trained parts."""
        suite = parse_replay_suite(self.config, self.source_name)
        return plan_replay(suite, self.plugins, self.source_name, self.tables)


@dataclass(frozen=True)
class SuiteRequest(BaseRequest):
    """A request to train a suite."""

    params_from: ResultsOrPath | None

    def plan(self) -> Plan:
        """Plan the suite, apply `params_from`, and log a summary."""
        plan = self.plan_config(self.config)
        if self.params_from is not None:
            plan = reuse_best_configs(plan, load_trained_results(self.params_from))
        log_plan_summary(plan)
        return plan

    def plan_config(self, config: dict[str, Any]) -> Plan:
        """Plan `config` with this request's plug-ins and tables."""
        suite = parse_suite(config, self.source_name)
        return plan_suite(suite, self.plugins, self.source_name, self._get_datasets())

    def _get_datasets(self) -> Mapping[str, TableOrPath | Dataset]:
        return self.tables


@dataclass(frozen=True)
class TableRequest(SuiteRequest):
    """A request to train the automatic suite of a table that is already loaded and checked."""

    dataset_name: str
    dataset: Dataset

    def _get_datasets(self) -> Mapping[str, TableOrPath | Dataset]:
        return {self.dataset_name: self.dataset}


def parse_request(
    source: Any,
    options: Mapping[str, Any],
    data: DatasetOverrides | None = None,
    params_from: ResultsOrPath | None = None,
    objects: NamedObjects | None = None,
    trust: bool = False,
) -> SuiteRequest | ReplayRequest:
    """Return the request for `source`, the first argument of `run`, and its other arguments."""
    if options.get("target") is None and isinstance(source, str | Path | Mapping | StoredResults):
        options = validate_options(options)
        if key := next((key for key in options if key not in OVERRIDE_KEYS), None):
            raise UserError(f"{format_option(key)} applies only to a table, which needs a target")
        config, plugins, source_name = _load_suite_config(source, trust)
        register_named_objects(objects, plugins)
        tables = source.run_inputs.tables if isinstance(source, ResultData) else {}
        request = BaseRequest(config, plugins, source_name, tables | parse_dataset_overrides(data))
        fields: dict[str, Any] = vars(request) | {"config": _apply_options(request, options)}
        if not is_replay(fields["config"]):
            return SuiteRequest(**fields, params_from=params_from)
        if params_from:
            raise UserError(
                f"{format_option('params_from')} cannot be used with a replay, which trains nothing"
            )
        return ReplayRequest(**fields)
    if data or objects:
        raise UserError(f"{format_option('data')} and `objects` are for a suite, but got a table")
    if not isinstance(source, str | Path | Mapping) and to_dataframe(source) is None:
        raise UserError(
            "`suite` must be a suite's name, path or dict, results, a table's path, "
            f"{SUPPORTED_TABLE_TYPES}, got {describe_type(source)}"
        )
    return _build_table_request(parse_table_arguments(source, options), params_from)


def _load_suite_config(
    source: str | Path | Mapping[str, Any] | StoredResults, trust: bool
) -> tuple[dict[str, Any], PluginRegistry, str]:
    """Return the configuration of `source`, its plug-in registry, and its name in messages."""
    if isinstance(source, Mapping):
        return dict(source), PluginRegistry(Path.cwd()), "the suite"
    if isinstance(source, StoredResults):
        plugins = source.with_trust(trust).create_plugin_registry()
        return tomllib.loads(serialize_suite(source.suite)), plugins, "the results' suite"
    path = find_suite(source)
    is_trusted = trust or not has_stored_suite(path.parent)
    plugins = PluginRegistry(path.parent.absolute(), trust=is_trusted)
    return read_suite_config(path), plugins, str(path)


def _apply_options(request: BaseRequest, options: dict[str, Any]) -> dict[str, Any]:
    """Return the configuration of `request` with `options` applied and its objects registered."""
    plugins, source_name = request.plugins, request.source_name
    plugins.trusted_references.update(list_strings(options))
    options = {key: normalize_option(key, value) for key, value in options.items()}
    config, options = define_entries(request.config, options)
    config = register_objects(config, plugins)
    metric = _pop_metric_object(options)
    if options or metric is not None:
        parse_any_suite(config, source_name)  # Report the suite's errors before the options'.
        config = apply_overrides(config, options)
    if metric is None:
        return config
    if is_replay(config):
        raise UserError("`metric` cannot be set for a replay, which uses its recording's metric")
    # The metric's direction and input type are inferred on the first dataset.
    suite = parse_suite(config, source_name)
    plan = plan_suite(suite, plugins, source_name, request.tables, check=False)
    name, definition = define_custom_metric(metric, plan.runs[0].evaluation_split.dataset)
    for part in config["part"]:
        part["custom_metric"] = part.get("custom_metric", {}) | {name: definition}
    return apply_overrides(register_objects(config, plugins), {"metric": name})


def _pop_metric_object(options: dict[str, Any]) -> Any:
    """Remove and return the option `metric` if it is a scorer or a function, not a name."""
    return None if isinstance(options.get("metric", ""), str) else options.pop("metric")


def _build_table_request(table: TableArguments, params_from: ResultsOrPath | None) -> TableRequest:
    """Load and check `table`, and generate its automatic suite."""
    (name, options, frame), plugins = table, PluginRegistry(Path.cwd())
    overrides = {
        key: options[key] for key in OVERRIDE_KEYS if key in options and key != "threshold"
    }
    definition = {key: options[key] for key in options if key not in (*overrides, "seconds")}
    if "folds" in overrides and definition.keys() & {"outer", "test_path"}:
        raise UserError(
            f"{format_option('folds')} cannot be combined with `outer` or "
            f"{format_option('test_path')}"
        )
    source_name, title = options.get("path", "the DataFrame"), f"{options.get('target')} in {name}"
    user_config, overrides = define_entries(
        {"title": title, "datasets": [name], "dataset": {name: definition}}, overrides
    )
    metric = _pop_metric_object(overrides)
    user_config = register_objects(user_config, plugins)
    lists = {key: overrides[key] for key in ("models", "optimizers", "seeds") if key in overrides}
    spec = parse_suite(user_config | lists, source_name).part[0].dataset[name]
    raw_dataset = read_raw_dataset(name, spec, plugins, frame)
    dataset = load_checked_dataset(raw_dataset, plugins, spec.split_columns, choose_split=True)
    if metric is not None:
        overrides["metric"], metric_definition = define_custom_metric(metric, dataset)
        user_config["custom_metric"] = {overrides["metric"]: metric_definition}
        user_config = register_objects(user_config, plugins)
    models, optimizers = overrides.pop("models", None), overrides.pop("optimizers", None)
    config = _select_protocol(dataset) | user_config
    config |= _select_entries(dataset, user_config.get("model", {}), models, optimizers)
    config = apply_overrides(config, overrides)
    (part,) = config.pop("part")
    del part["name"]
    tables: dict[str, TableOrPath] = {} if frame is None else {name: frame}
    return TableRequest(part | config, plugins, source_name, tables, params_from, name, dataset)


def _select_entries(
    dataset: Dataset,
    model_configs: dict[str, Any],
    models: list[str] | None,
    optimizers: list[str] | None,
) -> dict[str, Any]:
    """Return the models, optimizers and ensembles of the automatic suite.

    If `optimizers` is None, there is a blend, and an estimator without a `space` is not tuned.
    """
    frame = dataset.table.frame
    level_counts = [len(getattr(dtype, "categories", [0])) for dtype in frame.dtypes]
    has_linear = dataset.spec.offset is None and auto.can_fit_linear_model(len(frame), level_counts)
    untuned = ["linear"] if models is None and has_linear else []
    models = models or list(catalog.BOOSTERS)
    references = {name: model_configs.get(name, {}).get("use") for name in models}
    if optimizers is None:
        untuned += [
            name
            for name in models
            if ":" in (references[name] or "") and "space" not in model_configs[name]
        ]
    tuned = [name for name in models if name not in untuned]
    has_booster = any(
        (references[name] or name) in catalog.BOOSTERS
        for name in tuned
        if not model_configs.get(name, {}).get("pretuned")
    )
    has_blend = optimizers is None and has_booster and dataset.spec.outer != "none"
    catboost_params = auto.get_catboost_overrides(len(frame), level_counts, dataset.task)
    booster_configs: dict[str, Any] = {"catboost": {"params": catboost_params}}
    if optimizers is None and len(frame) > auto.MAX_SMALL_TABLE_ROWS:
        for name in catalog.BOOSTERS.keys() & tuned:
            config = booster_configs.setdefault(name, {})
            config["space"] = _build_large_table_space(dataset, name, config.get("params", {}))
    return {
        "model": booster_configs | model_configs,
        "models": tuned,
        "optimizers": optimizers or auto.AUTO_OPTIMIZERS,
        "entries": [f"{name}/default" for name in untuned],
    } | ({} if has_blend else {"ensembles": [], "ensemble": {}})


def _build_large_table_space(dataset: Dataset, booster: str, fixed_params: Params) -> Params:
    """Return the built-in space of `booster` for the size of `dataset`, without `fixed_params`."""
    reference = catalog.resolve_model_reference(booster, dataset.task)
    model = build_model(dataset.plugins.resolve(reference), dataset.task, len(dataset.classes))
    space = auto.scale_search_space(model.space, len(dataset.table.y))
    return {name: space[name].model_dump() for name in space if name not in fixed_params}


def _select_protocol(dataset: Dataset) -> dict[str, Any]:
    """Return the protocol and budget for the size of `dataset`.

    A time series gets the largest fold count for which all outer and inner splits are valid.
    """
    spec, value_count = dataset.spec, dataset.table.frame.size
    if dataset.task == "multiclass":
        value_count *= len(dataset.classes)
    preset = auto.select_size_preset(len(dataset.table.y), value_count, spec.time is not None)
    if spec.time is None or spec.test_path or spec.outer or spec.inner:
        return preset
    protocol, row_indices = preset["protocol"], np.arange(len(dataset.table.y))
    ordered = {"shuffle": False, "stratify": False}
    holdout = {"holdout": 0.2} | ordered
    fold_counts = range(protocol["outer"].get("folds", 1), 1, -1)
    outer_candidates = [*({"folds": fold_count} | ordered for fold_count in fold_counts), holdout]
    for outer, inner in product(outer_candidates, [protocol["inner"], holdout]):
        with suppress(UserError):
            for fold in split_rows(dataset, SplitSpec(**outer), row_indices, 0):
                split_rows(dataset, SplitSpec(**inner), fold.train, 0)
            return preset | {"protocol": protocol | {"outer": outer, "inner": inner}}
    # Even two holdouts are invalid. The planner raises the error that explains why.
    return preset | {"protocol": protocol | {"outer": holdout, "inner": holdout}}
