"""`verify`, which repeats stored runs and compares everything except their timings."""

import json
import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bench import catalog, environment
from bench.analysis.leaderboard import DatasetScores
from bench.api.arguments import (
    DatasetOverrides,
    NamedObjects,
    parse_dataset_overrides,
    register_named_objects,
)
from bench.api.replay import execute_replay, list_planned_keys, plan_replay
from bench.errors import UserError, format_option, format_quoted_names
from bench.filesystem import find_edited_files
from bench.metrics import Array, is_equal_to_rounding
from bench.plan.from_results import reuse_best_configs, reuse_proposals, reuse_trial_counts
from bench.plan.planner import TEST_FILE_SUFFIX, Plan, plan_suite, remove_seed_offsets
from bench.plugins import PluginRegistry
from bench.replay.recorder import iter_configurations, plan_problems, record_configuration
from bench.replay.recording import INDEX_FILE, RecordedProblem, Recording
from bench.runs.collection import collect_results
from bench.runs.session import ExecutionSession
from bench.storage.manifest import DatasetMetadata
from bench.storage.results import (
    MANIFEST_FILE,
    SUITE_FILE,
    ReplayData,
    ResultData,
    ResultsOrPath,
    StoredResults,
    load_results,
)
from bench.storage.tables import KEY_COLUMNS, list_run_keys
from bench.suite.loader import read_suite
from bench.suite.schema import RunKey
from bench.suite.space import Params
from bench.types import TEXT_DTYPE, Row

_DEFAULT_CONFIGURATION_SAMPLE = 100
_TRAINED_TABLES = ("trials", "runs", "predictions", "jackknife", "importances", "curves")
_HASH_COLUMN = "predictions_sha256"
_IGNORED_COLUMNS = (*KEY_COLUMNS, "seconds", "own_seconds", "error", "search_seed", _HASH_COLUMN)
_SEARCH_PROGRESS_COLUMNS = ("trial", "trials", "elapsed", "budget_used")
"""These depend on trials and checkpoints that a replay need not store."""
_JSON_COLUMNS = ("params", "resolved", "fold_scores")
_OUTCOME_COLUMNS = ("losses", "rounds", "held_out", "trees")
_INDEX_COLUMNS = {"trials": "trial", "predictions": "row", "jackknife": "block", "curves": "round"}
"""By table, the column that identifies a row within a run."""
T = TypeVar("T")
RunSelector = Callable[[list[RunKey]], list[RunKey]]


@dataclass(frozen=True)
class VerificationResult:
    """The outcome of `verify`.

    Attributes:
        checked: The number of runs or configurations that were repeated.
        total: The number of runs or configurations in the results or the recording.
        differences: The first difference beyond rounding of each run that has one.
        changes: The data, splits, libraries, platform and files that differ from the manifest.
        unit: What `checked` and `total` count: "runs" or "configurations".
        is_identical: Whether every number is bit-identical.
        largest_differences: By column, the largest absolute difference beyond rounding.
        recorded_count: The number of runs that were repeated with their stored trials, because
            their sampler proposes other trials in this environment.
        nondeterministic_count: The number of runs whose fits cannot repeat exactly, as on some
            GPUs. Their best configuration was refitted, and must score within the tolerance.
    """

    checked: int
    total: int
    differences: list[str]
    changes: list[str]
    unit: str = "runs"
    is_identical: bool = False
    largest_differences: dict[str, float] = field(default_factory=dict)
    recorded_count: int = 0
    nondeterministic_count: int = 0

    @property
    def passed(self) -> bool:
        """Whether all checked runs are equal up to rounding."""
        return not self.differences


@dataclass
class RunDifference:
    """The difference between a repeated run and its stored version."""

    message: str | None = None
    """The first difference beyond rounding."""
    is_identical: bool = True
    magnitudes: dict[str, float] = field(default_factory=dict)
    """By column, the largest absolute difference beyond rounding."""
    is_deterministic: bool = True


def verify(
    folder: ResultsOrPath,
    *,
    sample: int | None = None,
    data: DatasetOverrides | None = None,
    objects: NamedObjects | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    trust: bool = False,
) -> VerificationResult:
    """Repeat stored runs without the fit cache, and compare them with the stored results.

    Args:
        folder: Results, a result directory or a recording.
        sample: The size of a deterministic sample to check. None checks all runs of results, or
            100 configurations of a recording.
        data: Tables by dataset name, for those that have moved or were passed in memory.
        objects: The Python objects that the suite refers to, by name.
        workers: The number of worker processes. None uses every core.
        scheduler: The address of a Dask scheduler to train on.
        progress: Whether to show a progress bar. None shows it only in a notebook.
        trust: Allow the plug-ins of someone else's results or recording to run.

    Returns:
        The outcome, whose `passed` is True if there are no `differences`.
    """
    if sample is not None and sample < 1:
        raise UserError(f"{format_option('sample')} must be an integer >= 1, got {sample}")
    stored = _find_recording(folder) or load_results(folder).with_trust(trust)
    select_keys = partial(_draw_sample, size=sample)
    with ExecutionSession(workers, False, scheduler, progress) as session:
        if isinstance(stored, Path):
            register_named_objects(objects, plugins := PluginRegistry(stored, trust=trust))
            return _verify_recording(
                plugins, sample or _DEFAULT_CONFIGURATION_SAMPLE, data, session
            )
        return verify_selected_runs(stored, select_keys, session, data, objects)


def verify_selected_runs(
    stored: ResultData | ReplayData,
    select_keys: RunSelector,
    session: ExecutionSession,
    data: DatasetOverrides | None = None,
    objects: NamedObjects | None = None,
) -> VerificationResult:
    """Repeat the runs of `stored` that `select_keys` returns, and compare them."""
    if isinstance(stored, ReplayData):
        return _verify_replay(stored, select_keys, data, objects, session)
    return _verify_results(stored, select_keys, rebuild_plan(stored, data, objects), session)


def rebuild_plan(
    stored: ResultData, data: DatasetOverrides | None, objects: NamedObjects | None
) -> Plan:
    """Plan the suite of `stored` again. Each table in `data` must have its stored hash."""
    if source_names := [source.name for source in stored.manifest.sources]:
        raise UserError(
            "merged results cannot be retrained; use their sources: "
            f"{format_quoted_names(source_names)}"
        )
    register_named_objects(objects, plugins := stored.create_plugin_registry())
    tables = stored.run_inputs.tables | parse_dataset_overrides(data)
    plan = plan_suite(stored.suite, plugins, _get_suite_path(stored), tables, check=False)
    overridden_names = {*tables, *(name.removesuffix(TEST_FILE_SUFFIX) for name in tables)}
    hashes = {(item.part, item.name): item.data_sha256 for item in stored.manifest.datasets}
    for dataset in plan.datasets:
        is_changed = hashes.get((dataset.part, dataset.name)) != dataset.data_sha256
        if is_changed and dataset.name in overridden_names:
            raise UserError(
                f"the table passed for {dataset.name!r} must be the one that was measured, but it "
                "has another hash"
            )
    return plan if stored.manifest.offsets_model_seeds else remove_seed_offsets(plan)


def compare_runs(
    stored: StoredResults,
    current: StoredResults,
    table_names: Collection[str],
    ignored_columns: Collection[str] = (),
) -> dict[RunKey, RunDifference]:
    """Compare each run of `current` with `stored`, in the tables `table_names`."""
    indices = {
        (results, name): getattr(results, name).groupby(KEY_COLUMNS, observed=True).indices
        for results in (stored, current)
        for name in table_names
    }
    differences = {}
    for key in list_run_keys(current.runs):
        differences[key] = difference = RunDifference()
        row_pairs = {}
        for name in table_names:
            row_pairs[name] = expected, actual = [
                getattr(results, name).take(indices[results, name].get(key, []))
                for results in (stored, current)
            ]
            # Format 1 has no jackknife if there are several splits.
            if not (name == "jackknife" and stored.manifest.format == 1 and expected.empty):
                actual = actual.drop(columns=[*_IGNORED_COLUMNS, *ignored_columns], errors="ignore")
                _compare_rows(expected, actual, name, difference)
        _compare_hashes(row_pairs, difference)
        if difference.message:
            difference.message = f"{key}: {difference.message}"
    return differences


def _get_suite_path(stored: StoredResults) -> str:
    return str(Path(stored.folder or "", SUITE_FILE))


def _find_recording(source: ResultsOrPath) -> Path | None:
    if not isinstance(source, str | Path) or Path(source, MANIFEST_FILE).exists():
        return None
    directory = catalog.find_recording(source)
    return directory if (directory / INDEX_FILE).is_file() else None


def _verify_results(
    stored: ResultData, select_keys: RunSelector, plan: Plan, session: ExecutionSession
) -> VerificationResult:
    plan = (reuse_best_configs if stored.manifest.refitted else reuse_trial_counts)(plan, stored)
    session.prepare(plan)

    runs = {run.key: run for run in plan.runs}
    nondeterministic_keys = {
        key
        for key in list_run_keys(stored.runs[stored.runs["status"] == "ok"])
        if key in runs and not all(member.is_deterministic for member in runs[key].members)
    }

    def train_runs(keys: Collection[RunKey], use_stored_trials: bool) -> ResultData:
        subplan = replace(plan, runs=[run for run in plan.runs if run.key in keys])
        if use_stored_trials:
            subplan = reuse_proposals(subplan, stored.trials)
        if refitted := [run for run in subplan.runs if run.key in nondeterministic_keys]:
            refits = reuse_best_configs(replace(plan, runs=refitted), stored).runs
            runs_by_key = {run.key: run for run in [*subplan.runs, *refits]}
            subplan = replace(plan, runs=list(runs_by_key.values()))
        return collect_results(subplan, session.compute_results(subplan.runs), session)

    random_search_keys = {
        key
        for key, run in runs.items()
        if not stored.manifest.refitted and any(member.is_search_random for member in run.members)
    }
    result = _verify_runs(
        stored,
        list(runs),
        random_search_keys - nondeterministic_keys,
        select_keys,
        train_runs,
        nondeterministic_keys,
    )
    session.log_completion(result.checked)
    stored_keys = dict.fromkeys(list_run_keys(stored.runs))
    differences = result.differences + [
        f"{key} is not a run of the suite" for key in stored_keys if key not in runs
    ]
    data_changes = _list_data_changes(stored.manifest.datasets, plan)
    return replace(
        result, differences=differences or data_changes, changes=data_changes + result.changes
    )


def _verify_replay(
    stored: ReplayData,
    select_keys: RunSelector,
    data: DatasetOverrides | None,
    objects: NamedObjects | None,
    session: ExecutionSession,
) -> VerificationResult:
    register_named_objects(objects, plugins := stored.create_plugin_registry())
    tables = parse_dataset_overrides(data)
    plan = plan_replay(stored.suite, plugins, _get_suite_path(stored), tables)
    if stored.manifest.format == 1:
        plan = replace(plan, trained_plan=remove_seed_offsets(plan.trained_plan))

    def replay_runs(keys: Collection[RunKey], use_stored_trials: bool) -> ReplayData:
        subplan = plan.select_runs(keys)
        if use_stored_trials:
            subplan = subplan.reuse_proposals(stored.trials)
        return execute_replay(subplan, session)

    all_keys = list_planned_keys(plan)
    result = _verify_runs(stored, all_keys, set(all_keys), select_keys, replay_runs)
    if stored.manifest.problems != plan.problems:
        result.changes.append("problems: the recording or the data differs")
    return result


def _verify_runs(
    stored: StoredResults,
    all_keys: list[RunKey],
    random_search_keys: set[RunKey],
    select_keys: RunSelector,
    repeat_runs: Callable[[Collection[RunKey], bool], Any],
    nondeterministic_keys: Collection[RunKey] = (),
) -> VerificationResult:
    """Repeat a sample of `all_keys` with `repeat_runs(keys, use_stored_trials)`, and compare.

    A sampler can propose other trials on another platform or in another release. A run in
    `random_search_keys` that differs there is repeated with its stored trials. In an unchanged
    environment, the difference is a mismatch.
    """
    environment_changes: dict[str, tuple[str, str]] = {}

    def repeat_and_compare(
        keys: Collection[RunKey], use_stored_trials: bool
    ) -> dict[RunKey, RunDifference]:
        current = repeat_runs(keys, use_stored_trials)
        environment_changes.update(stored.manifest.diff_environment(current.manifest))
        if isinstance(stored, ResultData):
            return compare_runs(stored, current, _TRAINED_TABLES) | {
                key: _compare_within_tolerance(stored, current, key)
                for key in keys
                if key in nondeterministic_keys
            }
        ignored_columns = _SEARCH_PROGRESS_COLUMNS if use_stored_trials else ()
        return compare_runs(stored, current, ("trials", "runs"), ignored_columns)

    keys, edited_files = set(select_keys(all_keys)), stored.find_edited_files()
    has_old_seeds = not stored.manifest.platform
    differences = repeat_and_compare(keys, use_stored_trials=has_old_seeds)
    recorded_keys = keys & random_search_keys if has_old_seeds else set()
    if environment_changes and not (has_old_seeds or edited_files):
        recorded_keys = {key for key in keys & random_search_keys if differences[key].message}
        if recorded_keys:
            differences |= repeat_and_compare(recorded_keys, use_stored_trials=True)
    changes = _describe_changes(environment_changes, edited_files)
    result = _summarize_differences(differences.values(), len(all_keys), changes)
    return replace(result, recorded_count=len(recorded_keys))


def _compare_within_tolerance(
    stored: ResultData, current: ResultData, key: RunKey
) -> RunDifference:
    """Compare the run `key` by its primary metric only, with the leaderboard's tolerance."""
    scores = DatasetScores(stored, stored.manifest.get_dataset(*key.dataset_key))
    expected, actual = (
        float(results.runs[scores.metric].iloc[list_run_keys(results.runs).index(key)])
        for results in (stored, current)
    )
    difference = RunDifference(is_identical=False, is_deterministic=False)
    if not abs(expected - actual) <= scores.get_tolerance(expected):
        difference.message = f"{key}: {scores.metric} is stored as {expected}, and is now {actual}"
        difference.magnitudes[scores.metric] = abs(expected - actual)
    return difference


def _verify_recording(
    plugins: PluginRegistry,
    sample_size: int,
    data: DatasetOverrides | None,
    session: ExecutionSession,
) -> VerificationResult:
    recording, suite_path = Recording.read(plugins.directory), plugins.directory / SUITE_FILE
    index, suite = recording.index, read_suite(suite_path)
    plan = plan_problems(
        suite, plugins, str(suite_path), parse_dataset_overrides(data), check=False
    )
    configurations = [
        (problem, params)
        for problem in index.problems
        for params in iter_configurations(problem.space)
    ]
    session.prepare(plan)
    sample = _draw_sample(configurations, sample_size)
    differences = _compare_configurations(recording, plan, sample, session)
    all_changes = environment.diff_environments(
        index.libraries | {"processor": index.processor},
        session.library_versions | {"processor": session.processor},
    )
    # A recording runs no sampler, so their versions do not matter.
    environment_changes = {
        name: values for name, values in all_changes.items() if name not in catalog.SAMPLERS
    }
    data_changes = _list_data_changes(index.datasets, plan)
    edited_files = find_edited_files(plugins.directory, index.files)
    changes = data_changes + _describe_changes(environment_changes, edited_files)
    result = _summarize_differences(differences, len(configurations), changes)
    return replace(result, differences=result.differences or data_changes, unit="configurations")


def _compare_configurations(
    recording: Recording,
    plan: Plan,
    configurations: list[tuple[RecordedProblem, Params]],
    session: ExecutionSession,
) -> list[RunDifference]:
    """Train `configurations` again, and compare each with its outcomes in `recording`."""
    runs = {run.key: run for run in plan.runs}
    tasks, workloads = {}, {}
    for index, (problem, params) in enumerate(configurations):
        key = RunKey(
            problem.part, problem.dataset, problem.model, "grid", problem.seed, problem.fold
        )
        if key not in runs:
            raise UserError(f"the recording's suite no longer has {problem}")
        tasks[index] = record_configuration(runs[key], problem, params, session.record_failure)
        workloads[index] = problem.fits_per_configuration, runs[key].estimated_fit_cost
    current_rows = session.run_tasks(tasks, workloads)
    stored_rows = {
        (row["problem"], row["params"], row["paused_at"]): row
        for row in recording.outcomes.to_pylist()
    }
    differences = [RunDifference() for _ in configurations]
    for index, (problem, _) in enumerate(configurations):
        actual = current_rows[index]
        expected = [
            stored_rows.get((problem.key, row["params"], row["paused_at"]), {}) for row in actual
        ]
        _compare_rows(
            _encode_outcomes(expected),
            _encode_outcomes(actual),
            f"{problem}, {actual[0]['params']}",
            differences[index],
            _OUTCOME_COLUMNS,
        )
    return differences


def _encode_outcomes(rows: list[Row]) -> pd.DataFrame:
    return pd.DataFrame(
        [{key: json.dumps(row.get(key)) for key in _OUTCOME_COLUMNS} for row in rows]
    )


def _draw_sample(items: list[T], size: int | None) -> list[T]:
    return random.Random(0).sample(items, min(size or len(items), len(items)))


def _summarize_differences(
    differences: Collection[RunDifference], total: int, changes: list[str]
) -> VerificationResult:
    magnitudes = pd.DataFrame([difference.magnitudes for difference in differences]).max()
    messages = [difference.message for difference in differences if difference.message]
    return VerificationResult(
        checked=len(differences),
        total=total,
        differences=messages,
        changes=changes,
        is_identical=not messages and all(difference.is_identical for difference in differences),
        largest_differences={str(column): float(value) for column, value in magnitudes.items()},
        nondeterministic_count=sum(not difference.is_deterministic for difference in differences),
    )


def _list_data_changes(stored_datasets: list[DatasetMetadata], plan: Plan) -> list[str]:
    stored_by_key, changes = {(item.part, item.name): item for item in stored_datasets}, []
    for current in plan.datasets:
        stored = stored_by_key.get((current.part, current.name), current)
        if stored.data_sha256 != current.data_sha256:
            changes.append(f"data: {current.name!r} has another hash")
        elif stored.splits != current.splits:
            changes.append(f"splits: {current.name!r} is split differently")
    return list(dict.fromkeys(changes))


def _describe_changes(
    environment_changes: dict[str, tuple[str, str]], edited_files: list[str]
) -> list[str]:
    return [
        f"environment: {name} was {stored}, and is now {current}"
        for name, (stored, current) in environment_changes.items()
    ] + [f"suite: {name} was edited" for name in edited_files]


def _compare_rows(
    expected: pd.DataFrame,
    actual: pd.DataFrame,
    table_name: str,
    difference: RunDifference,
    json_columns: Collection[str] = _JSON_COLUMNS,
) -> None:
    """Compare one run's rows in the table `table_name`, and update `difference`."""
    row_count, first_mismatches = min(len(expected), len(actual)), {}
    for column in actual.columns.intersection(expected.columns) if row_count else []:
        is_equal, distances = _compare_column(
            expected[column][:row_count], actual[column][:row_count], column in json_columns
        )
        difference.is_identical &= bool(is_equal.all()) and not distances.any()
        if not is_equal.all():
            first_mismatches[column] = int(is_equal.argmin())
            if magnitude := float(distances[~is_equal].max()):
                difference.magnitudes[column] = max(magnitude, difference.magnitudes.get(column, 0))
    if difference.message:
        return
    if first_mismatches:
        column = min(first_mismatches, key=first_mismatches.__getitem__)
        index, index_column = first_mismatches[column], _INDEX_COLUMNS.get(table_name)
        location = (
            f"{index_column} {expected[index_column].iloc[index]} in " if index_column else ""
        )
        difference.message = (
            f"{location}{table_name}: {column} is stored as {expected[column].iloc[index]}, "
            f"and is now {actual[column].iloc[index]}"
        )
    elif len(expected) != len(actual):
        difference.message = f"{table_name} has {len(expected)} stored rows, and now {len(actual)}"


def _compare_hashes(row_pairs: dict[str, list[pd.DataFrame]], difference: RunDifference) -> None:
    """Compare the prediction hashes, which must match only if the predictions are identical."""
    expected, actual = (
        runs.get(_HASH_COLUMN, pd.Series()).dropna().tolist() for runs in row_pairs["runs"]
    )
    if expected == actual or difference.message:
        return
    if difference.is_identical and "predictions" in row_pairs and len(row_pairs["predictions"][0]):
        difference.message = f"runs: {_HASH_COLUMN} is not the hash of the stored predictions"
    difference.is_identical = False


def _compare_column(expected: pd.Series, actual: pd.Series, is_json: bool) -> tuple[Array, Array]:
    """Return whether each pair of values is equal up to rounding, and its absolute difference."""
    if expected.name in ("label", "predicted_class"):  # Their dtype depends on the other datasets.
        expected, actual = (
            column.astype(TEXT_DTYPE).str.removesuffix(".0") for column in (expected, actual)
        )
    elif expected.name == "probabilities":
        if expected.isna().any() or actual.isna().any():
            return np.asarray(expected.isna().to_numpy() == actual.isna()), np.zeros(len(expected))
        return _compare_numbers(np.stack(expected.tolist()), np.stack(actual.tolist()))
    elif expected.dtype.kind == actual.dtype.kind == "f":
        return _compare_numbers(expected.to_numpy()[:, None], actual.to_numpy()[:, None])
    expected_text, actual_text = (
        column.astype(TEXT_DTYPE).fillna("").to_numpy() for column in (expected, actual)
    )
    is_equal, distances = np.asarray(expected_text == actual_text), np.zeros(len(expected))
    for index in np.flatnonzero(~is_equal) if is_json else []:
        is_equal[index], distances[index] = _compare_json(expected_text[index], actual_text[index])
    return is_equal, distances


def _compare_numbers(expected: Array, actual: Array) -> tuple[Array, Array]:
    if expected.shape != actual.shape:
        return np.zeros(len(expected), dtype=bool), np.zeros(len(expected))
    with np.errstate(invalid="ignore"):
        distances = np.nan_to_num(abs(expected - actual)).max(axis=1)
    return np.asarray(is_equal_to_rounding(expected, actual).all(axis=1)), distances


def _compare_json(expected: str, actual: str) -> tuple[bool, float]:
    try:
        tokens = (_flatten_json(json.loads(text)) for text in (expected, actual))
        unequal = [pair for pair in zip(*tokens, strict=True) if pair[0] != pair[1]]
    except ValueError:  # The text is not JSON, or the structures differ.
        return False, 0
    if not all(isinstance(value, float) for pair in unequal for value in pair):
        return False, 0
    distance = max((abs(first - second) for first, second in unequal), default=0)
    return all(is_equal_to_rounding(*pair) for pair in unequal), distance


def _flatten_json(value: Any) -> Iterator[Any]:
    """Yield the keys and scalars of `value` in order."""
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _flatten_json(item)
    else:
        yield value
