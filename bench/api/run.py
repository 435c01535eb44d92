"""`run` and `dry_run`: plan a table or a suite, execute it, and write the result directory."""

import logging
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from itertools import count
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

import pandas as pd

from bench import environment
from bench.api.arguments import DatasetOverrides, NamedObjects
from bench.api.replay import ReplayPlan, execute_replay, list_planned_keys
from bench.api.request import BaseRequest, TableRequest, parse_request
from bench.api.results import Replay, Results, write_results
from bench.errors import UserError, format_option
from bench.filesystem import check_output_directory
from bench.hashing import compute_hash
from bench.plan.planner import Plan
from bench.plan.run import Run
from bench.plugins.loader import register_trusted
from bench.runs.collection import collect_results
from bench.runs.scoring import RunResult
from bench.runs.session import ExecutionSession
from bench.storage.backup import get_finished_entries
from bench.storage.manifest import DatasetMetadata
from bench.storage.results import (
    MANIFEST_FILE,
    REPLAY_MANIFEST_FILE,
    ResultData,
    ResultsOrPath,
    RunInputs,
    has_results,
    load_results,
    relocate_suite,
)
from bench.suite.auto import build_reduced_suites
from bench.suite.loader import find_suite
from bench.suite.replay_schema import ReplayPart, ReplaySuite
from bench.suite.schema import Suite

# The time that the option `seconds` reserves for the work after the last fit.
_SECONDS_WITH_REPORT, _SECONDS_WITHOUT_REPORT, _SECONDS_PER_PREDICTION = 3.5, 0.5, 2e-6
_logger = logging.getLogger("bench")


def run(
    suite: Any,
    y: Any = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = True,
    workers: int | None = None,
    cache: bool | str | Path = True,
    scheduler: str | None = None,
    progress: bool | None = None,
    debug: bool = False,
    data: DatasetOverrides | None = None,
    objects: NamedObjects | None = None,
    params_from: ResultsOrPath | None = None,
    trust: bool = False,
    **options: Any,
) -> Results | Replay:
    """Benchmark models and optimizers on a table, or run a suite.

    Examples:
        >>> bench.run(X, y)
        >>> bench.run("churn.csv", target="Churn", group="customer", out="results/churn")
        >>> bench.run("suite.toml", models=["lightgbm"], trials=20)

    Args:
        suite: A table or a suite. A table is a pandas, polars or Arrow table, a NumPy array or a
            file path, and needs `y` or `target`. A suite is a built-in suite's name, a suite file,
            a dict with the same keys, or earlier results or their directory, to resume from.
        y: The labels of an in-memory table, as an alternative to `target`.
        out: The result directory to write. If replacing it would lose finished runs, the previous
            directory is kept as NAME.backup-N. None writes nothing.
        overwrite: If False and `out` contains results of other tables or entries, leave it
            unchanged and write to the first suitable one of NAME-2, NAME-3, ...
        workers: The number of worker processes. None uses every core.
        cache: The fit cache's directory, True for the default one, or False for no cache.
        scheduler: The address of a Dask scheduler to train on.
        progress: Whether to show a progress bar. None shows it only in a notebook.
        debug: Train in this process, and raise the first error.
        data: For a suite, tables by dataset name, which replace those that it names. Each is a
            file path, an in-memory table or a tuple `(X, y)`.
        objects: For a stored suite, the Python objects that it refers to, by name.
        params_from: Results or their directory. Their selected configurations are refitted,
            without a search.
        trust: Allow the plug-ins of someone else's result directory to run.
        **options: The keyword arguments below.

    Keyword args for a table or a suite:
        models: Model names, estimators or pipelines, in a list or in a dict by name.
        optimizers: Optimizer names or classes, in a list or in a dict by name.
        trials: The trial budget of each run.
        folds: The number of outer folds.
        seeds: A seed count, or a list of seeds.
        metric: The metric to tune and rank by: a name, a scikit-learn scorer, or a function of
            labels and predictions.
        threshold: The decision threshold of a binary task: a probability, or "f1", "accuracy" or
            "balanced_accuracy" to tune it for that metric.
        reference: The entry with which all others are compared, such as "xgboost/default". It is
            added to the entries if they lack it.

    Keyword args for a table:
        seconds: A time limit. The largest automatic suite that finishes within it is returned.
        target: The name of the column to predict.
        task: "binary", "multiclass" or "regression". Inferred by default.
        positive: The positive class of a binary task. Inferred by default.
        log_target: Train on log(1 + y), and rank by RMSLE.
        drop: Columns to exclude from the features.
        keep: The only columns to use as features.
        allow: Features to use even if the leakage checks flag them.
        recipe: A scikit-learn transformer that computes the features.
        weight: The sample weights: a column name or an array.
        offset: The raw scores that boosting starts from: a column name or an array.
        group: A column name or an array. No group is on both sides of a split, and the column is
            not a feature.
        together: Columns. Rows with equal values in all of them stay on one side of a split, and
            the columns remain features.
        time: A column name, a list of date parts, or an array. Splits train only on earlier rows.
        shuffle: If True, shuffle the rows even if the leakage checks find groups or a time order.
        outer: The evaluation split: a fold count, a scikit-learn splitter, a list of (train, test)
            index pairs, a fold column's name or values, a boolean test mask, a dict of split keys,
            or "none".
        inner: The split for tuning, in the same forms as `outer` except "none".
        test_path: The path of a file with the test rows.

    Keyword args for parsing a table, all inferred by default:
        categorical: Columns to treat as categories, even if they contain numbers.
        missing: Additional values that mean a missing value.
        date_format: The `strptime` format of dates, such as "%d/%m/%Y".
        encoding: The text encoding of a file, such as "cp1252".
        separator: The field delimiter: one character, or "tab".
        decimal: The decimal separator, "." or ",".
        skip_rows: The number of rows above the header.
        sheet: The sheet of a workbook.
        columns: The column names of a file without a header.

    Returns:
        `Replay` if the suite has the key `replay`, and otherwise `Results`.

    Raises:
        UserError: An argument, the suite or the data is invalid.
    """
    start_time = monotonic()
    options = _add_target(options, y)
    time_limit = _validate_time_limit(options.get("seconds"), params_from)
    if not isinstance(out, str | Path | None):
        raise UserError(f"`out` must be a directory path, got {out!r}")
    requested_directory = directory = None if out is None else Path(out)
    with ExecutionSession(workers, cache, scheduler, progress, debug) as session:
        request = parse_request(suite, options, data, params_from, objects, trust)
        plan = request.plan()
        if requested_directory:
            stored_suite, _ = _relocate(plan, request, requested_directory)
            directory = _choose_directory(requested_directory, overwrite, stored_suite, plan)
            is_trained = isinstance(plan, Plan)
            check_output_directory(directory, MANIFEST_FILE if is_trained else REPLAY_MANIFEST_FILE)
        results: Results | Replay
        if isinstance(plan, ReplayPlan):
            results = Replay(**vars(execute_replay(plan, session)))
        else:
            deadline = start_time + time_limit if time_limit else None
            plan, results = _execute_plan(plan, request, suite, session, directory, deadline)
        run_inputs = _collect_run_inputs(request, cache, is_stored=bool(directory))
        results = replace(results, run_inputs=run_inputs)
        if requested_directory is None:
            return results
        stored_suite, plugin_files = _relocate(plan, request, requested_directory)
        results = replace(results, suite=stored_suite)
        files = results.to_files(plugin_files)
        files |= _render_cached_report(results, files, session)
    # Choose again: the time limit may have dropped entries, or another command wrote there.
    directory = _choose_directory(requested_directory, overwrite, stored_suite, plan)
    if directory != requested_directory:
        _logger.info(
            "%s contains results of other tables or entries. It is unchanged, and these go to %s.",
            requested_directory,
            directory,
        )
    write_results(directory, results, files)
    register_trusted(plan.plugins.loaded.values())
    return replace(results, folder=directory)


def dry_run(
    suite: Any,
    y: Any = None,
    *,
    workers: int | None = None,
    cache: bool | str | Path = True,
    scheduler: str | None = None,
    data: DatasetOverrides | None = None,
    objects: NamedObjects | None = None,
    params_from: ResultsOrPath | None = None,
    trust: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Validate and plan a table or a suite like `run`, without training.

    Args:
        suite: A table or a suite, as for `run`.
        y: The labels of an in-memory table.
        workers: The number of worker processes.
        cache: The fit cache's directory, True for the default one, or False for no cache.
        scheduler: The address of a Dask scheduler.
        data: For a suite, tables by dataset name, which replace those that it names.
        objects: For a stored suite, the Python objects that it refers to, by name.
        params_from: Results whose selected configurations would be refitted.
        trust: Allow the plug-ins of someone else's result directory to run.
        **options: The keyword arguments that `run` documents.

    Returns:
        One row per `part`, `dataset` and `entry`, with its number of `runs`, `fits` and `cached`
        fits. `attrs["suite"]` is the suite with all defaults resolved.
    """
    options = _add_target(options, y)
    with ExecutionSession(workers, cache, scheduler) as session:
        plan = parse_request(suite, options, data, params_from, objects, trust).plan()
        trained_plan = plan.trained_plan if isinstance(plan, ReplayPlan) else plan
        session.prepare(trained_plan)
        cached_counts = session.count_cached_fits(trained_plan.runs)
    fit_counts = {
        run.key: {"fits": run.estimated_fit_count, "cached": cached_counts[run]}
        for run in trained_plan.runs
    }
    totals: dict[tuple[str, ...], Counter[str]] = {}
    for key in list_planned_keys(plan):
        counts = {"runs": 1, "fits": 0, "cached": 0} | fit_counts.get(key, {})
        totals.setdefault(key.entry_key, Counter()).update(counts)
    summary = pd.DataFrame(
        {"part": part, "dataset": dataset, "entry": f"{model}/{optimizer}", **counts}
        for (part, dataset, model, optimizer), counts in totals.items()
    )
    summary.attrs["suite"] = plan.suite
    return summary


def _add_target(options: dict[str, Any], y: Any) -> dict[str, Any]:
    if y is not None and options.get("target") is not None:
        raise UserError("pass either `y` or `target`, not both")
    return options if y is None else options | {"target": y}


def _validate_time_limit(seconds: Any, params_from: ResultsOrPath | None) -> float | None:
    if seconds is None:
        return None
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise UserError(f"{format_option('seconds')} must be a number > 0, got {seconds!r}")
    if params_from is not None:
        raise UserError(
            f"{format_option('seconds')} cannot be combined with {format_option('params_from')}, "
            "which runs no search"
        )
    return seconds


def _execute_plan(
    plan: Plan,
    request: BaseRequest,
    source: Any,
    session: ExecutionSession,
    directory: Path | None,
    deadline: float | None,
) -> tuple[Plan, Results]:
    """Train `plan`. Return the plan that was completed by `deadline`, and its results.

    Finished runs are reused from `source`, the first argument of `run`, and from `directory`.
    """
    if directory:  # Import matplotlib, which is slow, while this process waits for the workers.
        threading.Thread(target=import_module, args=["bench.report.formats.figures"]).start()
    session.prepare(plan)
    previous_results = [source] if isinstance(source, ResultData) else []
    is_suite_path = isinstance(source, str | Path) and not isinstance(request, TableRequest)
    for path in filter(None, {directory, find_suite(source).parent if is_suite_path else None}):
        with suppress(UserError):
            previous_results.append(ResultData.read(path))
    if deadline and isinstance(request, TableRequest):
        deadline -= _SECONDS_WITH_REPORT if directory else _SECONDS_WITHOUT_REPORT
        plan, run_results = _execute_until(deadline, request, plan, session, previous_results)
    else:
        run_results = session.compute_results(plan.runs, previous_results)
    session.stop_workers()
    session.log_completion(len(run_results))
    return plan, Results(**vars(collect_results(plan, run_results, session)))


def _execute_until(
    deadline: float,
    request: TableRequest,
    full_plan: Plan,
    session: ExecutionSession,
    previous_results: Sequence[ResultData],
) -> tuple[Plan, dict[Run, RunResult]]:
    """Run suites of increasing size, and return the largest one that finishes by `deadline`.

    Each is an ordinary suite with a budget in trials, so its results can be verified. If one of
    `previous_results` contains every run of `full_plan`, those runs are returned.
    """
    for results in previous_results:
        if len(session.load_reusable_results(full_plan.runs, results)) == len(full_plan.runs):
            return full_plan, session.compute_results(full_plan.runs, [results])
    reduced_configs = build_reduced_suites(request.config, full_plan.suite.part[0])
    plans_by_cost = {
        sum(run.estimated_fit_count * run.estimated_fit_cost for run in plan.runs): plan
        for plan in [*map(request.plan_config, reduced_configs), full_plan]
    }
    prediction_count = max(len(request.dataset.classes) - 1, 1) * sum(
        len(fold.test) for run in full_plan.runs for fold in run.evaluation_split.scored_folds
    )
    deadline -= prediction_count * _SECONDS_PER_PREDICTION
    session.set_deadline(deadline)
    start_time = monotonic()
    completed: tuple[Plan, dict[Run, RunResult]] | None = None
    cost = min(plans_by_cost)
    while cost < inf:
        try:
            completed = plans_by_cost[cost], session.compute_results(plans_by_cost[cost].runs)
        except TimeoutError:
            break
        # Continue with the largest plan that the throughput so far allows, or else the next one.
        max_cost = cost * (deadline - start_time) / (monotonic() - start_time)
        larger_costs = [candidate for candidate in plans_by_cost if candidate > cost]
        feasible_costs = [candidate for candidate in larger_costs if candidate <= max_cost]
        cost = max(feasible_costs, default=min(larger_costs, default=inf))
    if completed is None:
        raise UserError(
            f"{format_option('seconds')} is too short to read the table, train one entry and "
            "report it"
        )
    if completed[0] is not full_plan:
        parts = completed[0].suite.part[0], full_plan.suite.part[0]
        _logger.info(
            "The time allowed %s of %s entries, with %s of %s trials.",
            *(len(part.all_entries) for part in parts),
            *(part.budget.trials for part in parts),
        )
    return completed


def _collect_run_inputs(
    request: BaseRequest, cache: bool | str | Path, is_stored: bool
) -> RunInputs:
    """Return the inputs to keep in memory. A stored suite refers to its files by itself."""
    plugins = request.plugins
    tables = {
        name: table
        for name, table in request.tables.items()
        if not (is_stored and isinstance(table, Path))
    }
    loaded = plugins.objects if is_stored else plugins.loaded
    return RunInputs(plugins.directory, loaded, tables, cache, plugins.trust)


def _relocate(
    plan: Plan | ReplayPlan, request: BaseRequest, directory: Path
) -> tuple[Any, dict[str, bytes]]:
    return relocate_suite(plan.suite, plan.plugins, request.source_overrides, directory)


def _choose_directory(
    requested: Path, overwrite: bool, suite: Suite | ReplaySuite, plan: Plan | ReplayPlan
) -> Path:
    """Return the directory to write `plan` to. `suite` is its suite, relocated to `requested`.

    Unless `overwrite` is True, that is the first of NAME, NAME-2, ... that has no results of other
    tables, targets or entries.
    """
    entry_keys = {key.entry_key for key in list_planned_keys(plan)}
    data_sources = _identify_data_sources(suite, plan.datasets if isinstance(plan, Plan) else [])
    for number in count(1):
        directory = requested if number == 1 else requested.with_name(f"{requested.name}-{number}")
        if overwrite or not has_results(directory):
            break
        with suppress(UserError):  # A directory that cannot be read is skipped.
            stored = load_results(directory)
            stored_datasets = stored.manifest.datasets if isinstance(stored, ResultData) else []
            if (
                type(stored.suite) is type(suite)
                and _identify_data_sources(stored.suite, stored_datasets) <= data_sources
                and get_finished_entries(stored) <= entry_keys
            ):
                break
    return directory


def _identify_data_sources(
    suite: Suite | ReplaySuite, datasets: Sequence[DatasetMetadata]
) -> set[object]:
    """Return the recordings and (table, target) pairs of `suite`. A DataFrame's ID is its hash."""
    hashes = {(dataset.part, dataset.name): dataset.data_sha256 for dataset in datasets}
    sources = set[object]()
    for part in suite.part:
        if isinstance(part, ReplayPart):
            sources.add(part.replay)
        else:
            for name, spec in part.dataset.items():
                table_id = hashes.get((part.name, name)) if spec.is_in_memory else spec.path or name
                sources.add((table_id, spec.target))
    return sources


def _render_cached_report(
    results: Results | Replay, files: Mapping[str, bytes], session: ExecutionSession
) -> dict[str, bytes]:
    """Render the report of `results`. It is a pure function of `files`, so it can be cached."""
    if isinstance(results, Replay):  # A replay that trains nothing opens no cache.
        return results.render_report()
    key = compute_hash(files, environment.hash_source_files(), version("matplotlib"))
    report: dict[str, bytes] | None = session.fit_cache.get(key)
    if report is None:
        session.fit_cache.put(key, report := results.render_report())
    return report
