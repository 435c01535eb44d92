"""Planning of a suite's runs, and the summary that is logged before they start."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bench.custom_metrics import build_custom_metric
from bench.data.dataset import Dataset, load_dataset
from bench.data.leakage import check_identifier_leakage, load_checked_dataset
from bench.data.sources import TableOrPath, read_raw_dataset
from bench.errors import UserError, format_quoted_names, format_unknown_name
from bench.metrics import METRICS, Metric, describe_invalid_targets, get_built_in_metric
from bench.plan.entries import (
    apply_resolved_defaults,
    depends_on_seed,
    find_optimizer,
    resolve_entries,
    resolve_optimizer_spec,
    resolve_search,
    select_primary_metric,
)
from bench.plan.run import EvaluationSplit, ResolvedEntry, Run
from bench.plan.splits import build_dataset_metadata, build_evaluation_splits, resolve_splits
from bench.plugins import PluginRegistry
from bench.storage.manifest import DatasetMetadata
from bench.storage.tables import COLUMNS
from bench.suite.base import SuiteValidationError, prefix_error_path
from bench.suite.loader import wrap_suite_errors
from bench.suite.schema import (
    DEFAULT_PART_NAME,
    DEFAULT_TRIALS,
    DatasetSpec,
    Entry,
    SplitSpec,
    Suite,
    SuitePart,
)

MAX_RUNS = 100_000
MAX_FITS = 100_000_000
RESERVED_METRIC_NAMES = {*METRICS, *COLUMNS["runs"], "block", "rank", "entry", "verdict"}
"""Names that a custom metric cannot have, because result tables use them as columns."""
TEST_FILE_SUFFIX = ".test"
"""Appended to a dataset's name in `data`, it refers to the dataset's test file."""
_SEED_STEP = 1000
"""The difference between the model seeds of consecutive outer folds."""
_logger = logging.getLogger("bench")


@dataclass
class Plan:
    """A suite with all defaults resolved, and its runs in the order of the result tables."""

    suite: Suite
    plugins: PluginRegistry
    runs: list[Run] = field(default_factory=list)
    datasets: list[DatasetMetadata] = field(default_factory=list)
    higher_is_better: dict[str, bool] = field(default_factory=dict)


def plan_suite(
    suite: Suite,
    plugins: PluginRegistry,
    source_name: str,
    data: Mapping[str, TableOrPath | Dataset],
    check: bool = True,
) -> Plan:
    """Load and split the datasets of `suite`, validate its entries, and list its runs.

    Args:
        suite: The parsed suite.
        plugins: The registry that resolves the suite's references and relative paths.
        source_name: The suite's name in error messages.
        data: Tables or loaded datasets that override the suite's files, by dataset name.
        check: Whether to run the leakage checks.
    """
    names = {name for part in suite.part for name in part.datasets}
    for name in data:
        if name not in names and name.removesuffix(TEST_FILE_SUFFIX) not in names:
            raise UserError(f"data: {format_unknown_name('dataset', name, names)}")
    dataset_cache: dict[Any, Dataset] = {}

    def get_dataset(part: SuitePart, name: str) -> Dataset:
        spec, override = part.dataset.get(name, DatasetSpec()), data.get(name)
        if isinstance(override, Dataset):
            return override
        splits = [split for split in resolve_splits(spec, part) if isinstance(split, SplitSpec)]
        columns = tuple(column for split in splits for column in split.columns)
        choose_split = "outer" not in part.protocol.model_fields_set
        if (key := (name, spec.model_dump_json(), columns, choose_split)) not in dataset_cache:
            test_override: Any = data.get(name + TEST_FILE_SUFFIX)
            source = read_raw_dataset(name, spec, plugins, override, test_override)
            dataset_cache[key] = (
                load_checked_dataset(source, plugins, columns, choose_split)
                if check
                else load_dataset(source, plugins, columns)
            )
        return dataset_cache[key]

    plan, parts = Plan(suite, plugins), []
    with wrap_suite_errors(source_name):
        _check_run_count(suite)
        for part in suite.part:
            with prefix_error_path("" if part.name == DEFAULT_PART_NAME else f"part {part.name!r}"):
                parts.append(_plan_part(plan, part, get_dataset, check))
        if (fit_count := sum(run.estimated_fit_count for run in plan.runs)) > MAX_FITS:
            raise SuiteValidationError(
                f"the suite requires {fit_count:,} fits, and the limit is {MAX_FITS:,}"
            )
    return replace(plan, suite=suite.model_copy(update={"part": parts}))


def remove_seed_offsets(plan: Plan) -> Plan:
    """Return `plan` with one model seed for all outer folds, as recordings and format 2 have."""
    return replace(plan, runs=[_set_seed_offset(run, 0) for run in plan.runs])


def _set_seed_offset(run: Run, offset: int) -> Run:
    return replace(run, members=[replace(member, seed_offset=offset) for member in run.members])


def _check_run_count(suite: Suite) -> None:
    run_count = 0
    for part in suite.part:
        for name in part.datasets:
            outer = part.dataset.get(name, DatasetSpec()).outer or part.protocol.outer
            run_count += len(part.seeds) * len(part.all_entries) * (getattr(outer, "folds", 1) or 1)
    if run_count > MAX_RUNS:
        raise SuiteValidationError(
            f"the suite has {run_count:,} runs, and the limit is {MAX_RUNS:,}"
        )


def _plan_part(
    plan: Plan, part: SuitePart, get_dataset: Callable[[SuitePart, str], Dataset], check: bool
) -> SuitePart:
    """Append the runs and datasets of `part` to `plan`. Return `part` with resolved defaults."""
    optimizers = {
        name: resolve_optimizer_spec(part, name, plan.plugins) for _, name in part.searched_entries
    }
    classes = [find_optimizer(name, spec, plan.plugins).load() for name, spec in optimizers.items()]
    are_finite = all(getattr(optimizer_class, "ends", False) for optimizer_class in classes)
    is_default_budget = not (part.budget.trials or part.budget.seconds or are_finite)
    budget = part.budget.model_copy(update={"trials": DEFAULT_TRIALS} if is_default_budget else {})
    part = part.model_copy(update={"budget": budget, "optimizer": optimizers})
    runs = []
    for name in part.datasets:
        with prefix_error_path(f"dataset.{name}"):
            dataset = get_dataset(part, name)
        custom_metrics = _build_custom_metrics(part, dataset, plan.plugins)
        members = resolve_entries(part, dataset, plan.plugins, custom_metrics)
        with prefix_error_path(f"dataset.{name}"):
            if check and any(member.dataset.table.original for member in members.values()):
                check_identifier_leakage(dataset)
            primary_metric = select_primary_metric(list(members.values()))
            metrics = _select_metrics(plan, part, name, dataset, primary_metric, custom_metrics)
            splits = build_evaluation_splits(part, name, dataset, metrics, primary_metric)
            plan.datasets.append(build_dataset_metadata(splits, members.values()))
        for entry, member in members.items():
            with prefix_error_path(f"entry {entry}"):
                members[entry] = resolve_search(member, splits[0], is_default_budget)
            runs += [Run(split, entry, [members[entry]]) for split in splits]
        for ensemble in part.ensembles:
            runs += _plan_ensemble(ensemble, members, splits)
    has_binary_task = any(run.evaluation_split.dataset.task == "binary" for run in runs)
    if (threshold := part.protocol.threshold) != 0.5 and not has_binary_task:
        raise SuiteValidationError(
            "protocol.threshold", f"{threshold!r} does nothing without a binary task"
        )
    plan.runs += [_set_seed_offset(run, _SEED_STEP * run.evaluation_split.fold) for run in runs]
    return apply_resolved_defaults(part, runs)


def _build_custom_metrics(
    part: SuitePart, dataset: Dataset, plugins: PluginRegistry
) -> dict[str, Metric]:
    metrics = {}
    for name, spec in part.custom_metric.items():
        with prefix_error_path(f"custom_metric.{name}"):
            if name in RESERVED_METRIC_NAMES:
                raise UserError(f"the name {name!r} is taken by a built-in metric or result column")
            plugin = plugins.resolve(spec.use)
        is_higher, takes_classes = spec.better == "higher", spec.takes == "classes"
        metrics[name] = build_custom_metric(name, plugin, dataset, is_higher, takes_classes)
    return metrics


def _select_metrics(
    plan: Plan,
    part: SuitePart,
    dataset_name: str,
    dataset: Dataset,
    primary_metric: str,
    custom_metrics: dict[str, Metric],
) -> dict[str, Metric]:
    """Return the metrics to report for `dataset`, and record their directions in `plan`."""
    expected_names = [
        claim.metric
        for claim in part.expect
        if claim.metric and claim.dataset in (None, dataset_name)
    ]
    metrics = {
        name: metric
        for name in [*METRICS, primary_metric, *expected_names, *custom_metrics]
        if dataset.task in (metric := custom_metrics.get(name) or get_built_in_metric(name)).tasks
    }
    if primary_metric not in metrics:
        raise UserError(
            f"the metric {primary_metric!r} does not suit a {dataset.task} task; "
            f"choose from {[*metrics]}"
        )
    if invalid_names := [name for name in expected_names if name not in metrics]:
        raise UserError(
            f"[[expect]] names {invalid_names[0]!r}, which does not suit a {dataset.task} task"
        )
    for name, metric in metrics.items():
        if name not in custom_metrics and (
            reason := describe_invalid_targets(name, dataset.table.y)
        ):
            raise UserError(f"{name} is undefined because {reason}; choose another `metric`")
        direction = metric.higher_is_better
        if plan.higher_is_better.setdefault(name, direction) != direction:
            raise UserError(f"the metric {name!r} must have the same `better` in all parts")
    return metrics


def _plan_ensemble(
    name: str, entries: dict[Entry, ResolvedEntry], splits: list[EvaluationSplit]
) -> list[Run]:
    spec, key = splits[0].part.ensemble[name], f"ensemble.{name}"
    entries_by_name = {str(entry): member for entry, member in entries.items()}
    members = [entries_by_name[entry] for entry in splits[0].part.list_members(name)]
    if spec.use == "vote" and splits[0].dataset.task == "regression":
        raise SuiteValidationError(key, "a vote needs classes; for regression, set use = 'mean'")
    if spec.use in ("stack", "blend") and splits[0].outer is None:
        raise SuiteValidationError(key, f"a {spec.use} needs an outer split, got outer = 'none'")
    if spec.seeds and not any(map(depends_on_seed, members)):
        reason = f"got {spec.seeds}, but all members are deterministic; set `subsample`"
        raise SuiteValidationError(f"{key}.seeds", reason)
    return [Run(split, Entry(name, spec.use), members, spec) for split in splits]


def format_dataset_summary(dataset: DatasetMetadata, part: SuitePart) -> str:
    """Describe the task, metric and outer split of `dataset`. `part` must be resolved."""
    spec = part.dataset[dataset.name]
    task = {
        "binary": f"binary classification of {dataset.target!r}, positive class {spec.positive!r}",
        "multiclass": f"multiclass classification of {dataset.target!r}, "
        f"{len(dataset.classes)} classes",
        "regression": f"regression of {dataset.target!r}",
    }[dataset.task]
    name = dataset.name if part.name == DEFAULT_PART_NAME else f"{part.name}, {dataset.name}"
    return f"{name}: {task}; ranked by {dataset.metric}; {_describe_outer_split(spec, part)}."


def _describe_outer_split(spec: DatasetSpec, part: SuitePart) -> str:
    outer = spec.outer or part.protocol.outer
    if spec.test_path is not None:
        return "the test file is held out"
    if spec.has_predefined_test_rows:
        return "the task's official splits"
    if not isinstance(outer, SplitSpec):
        return "no rows are held out"
    if outer.column is not None:
        return f"rows whose {outer.column!r} is {outer.test!r} are held out"
    if not outer.is_generated:
        return f"the folds of {outer.fold_column or outer.use!r}"
    kind = "shuffled " if outer.shuffle and not spec.time else ""
    words = [
        f"{outer.folds} {kind}folds" if outer.folds else f"a {kind}holdout of {outer.holdout:.0%}"
    ]
    if spec.time:
        words.append(f"in the order of {format_quoted_names(spec.time_columns)}")
    elif not outer.shuffle:
        words.append("in the order of the rows")
    if spec.group:
        words.append(f"with each {spec.group!r} on one side")
    if spec.together:
        words.append(f"with rows alike in {format_quoted_names(spec.together)} on one side")
    return " ".join(words)


def log_plan_summary(plan: Plan) -> None:
    """Log the summary, notes and warnings of each dataset in `plan`."""
    entries = [entry for part in plan.suite.part for entry in part.all_entries]
    known_names = {name for entry in entries for name in (str(entry), *entry)}
    if unused := [name for name in plan.suite.display_names if name not in known_names]:
        _logger.warning(
            "`display_names` has %s, which is no entry, model or optimizer of this run.",
            format_quoted_names(unused),
        )
    for dataset in plan.datasets:
        _logger.info("%s", format_dataset_summary(dataset, plan.suite.get_part(dataset.part)))
    messages = {
        (level, f"{dataset.name}: {text}"): None
        for dataset in plan.datasets
        for level, texts in ((logging.INFO, dataset.notes), (logging.WARNING, dataset.warnings))
        for text in texts
    }
    for level, text in messages:
        _logger.log(level, "%s", text)
