"""Collects the results of a plan's runs into the tables and manifest of a `ResultData`."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bench import environment
from bench.errors import format_quoted_names
from bench.models.base import MATRIX_NOTE
from bench.plan.planner import Plan
from bench.plan.run import Run
from bench.runs.error_slices import compute_error_slices
from bench.runs.scoring import RunResult
from bench.runs.session import ExecutionSession
from bench.runtime.labels import decode_labels
from bench.storage import tables
from bench.storage.manifest import DatasetMetadata, Manifest
from bench.storage.results import ResultData, make_empty_predictions
from bench.suite.schema import Entry

_logger = logging.getLogger("bench")


def collect_results(
    plan: Plan, results: Mapping[Run, RunResult], session: ExecutionSession
) -> ResultData:
    """Return the tables and manifest of the runs in `results`, in the order of `plan`."""
    runs = [run for run in plan.runs if run in results]
    results = {**results, **_add_error_slices(runs, results)}
    frames: dict[str, Any] = {
        name: tables.build_table(
            name,
            (
                run.key._asdict() | row
                for run in runs
                for row in (
                    [results[run].run_row] if name == "runs" else getattr(results[run], name)
                )
            ),
            plan.higher_is_better,
        )
        for name in tables.COLUMNS
    }
    thread_counts = session.thread_counts
    manifest = Manifest(
        libraries=session.library_versions,
        processor=session.processor,
        platform=environment.describe_platform(),
        threads={
            part: count for (part, _), count in sorted(thread_counts.items(), key=itemgetter(1))
        },
        higher_is_better=plan.higher_is_better,
        datasets=[
            dataset.model_copy(update={"threads": thread_counts.get((dataset.part, dataset.name))})
            for dataset in _add_notes(plan, results)
        ],
        refitted=any(run.members[0].fixed_config for run in plan.runs),
        offsets_model_seeds=any(run.members[0].seed_offset for run in plan.runs),
        objects=plan.plugins.summarize_objects(),
        run_keys=[session.compute_run_hash(run) for run in runs],
    )
    predicting_runs = {
        run: results[run]
        for run in runs
        if run.evaluation_split.part.report.predictions and results[run].prediction is not None
    }
    predictions = (
        _build_predictions_frame(predicting_runs) if predicting_runs else make_empty_predictions()
    )
    return ResultData(
        plan.suite,
        manifest,
        predictions=predictions,
        tracebacks=session.tracebacks,
        folder=None,
        **frames,
    )


def _add_notes(plan: Plan, results: Mapping[Run, RunResult]) -> list[DatasetMetadata]:
    """Return the plan's datasets with the notes of their runs, and log each note once."""
    notes = dict.fromkeys(
        (run.key.dataset_key, f"{run.entry.model}: {note}")
        for run in plan.runs
        if run in results
        for note in _list_notes(run, results[run])
    )
    for (_, name), note in notes:
        _logger.warning("%s: %s", name, note)
    return [
        dataset.model_copy(
            update={
                "notes": dataset.notes
                + [note for key, note in notes if key == (dataset.part, dataset.name)]
            }
        )
        for dataset in plan.datasets
    ]


def _list_notes(run: Run, result: RunResult) -> list[str]:
    """Return the notes of `result`, plus one if its estimator receives identifier columns."""
    dataset = run.evaluation_split.dataset
    if run.ensemble or not run.members[0].model.takes_frame or MATRIX_NOTE in result.notes:
        return result.notes
    names = [
        name
        for name in dataset.original.column_names
        if dataset.unused_columns.get(name) == "identifier"
    ]
    note = f"It gets your table as it is, including {format_quoted_names(names)}."
    return [*result.notes, note] if names else result.notes


def _add_error_slices(runs: list[Run], results: Mapping[Run, RunResult]) -> dict[Run, RunResult]:
    """Return each entry's first result, with the error slices of all folds of the lowest seed."""
    runs_by_dataset: dict[tuple[str, str], dict[Entry, list[Run]]] = defaultdict(dict)
    for run in runs:
        split, report = run.evaluation_split, run.evaluation_split.part.report
        if (
            report.explain
            and report.predictions
            and split.outer
            and split.seed == min(split.part.seeds)
        ):
            runs_by_dataset[run.key.dataset_key].setdefault(run.entry, []).append(run)
    updated_results = {}
    for runs_by_entry in runs_by_dataset.values():
        # The entries of a dataset share their folds, unless some runs failed or were skipped.
        fold_count = max(map(len, runs_by_entry.values()))
        complete_entries = [
            entry_runs
            for entry_runs in runs_by_entry.values()
            if sum(results[run].prediction is not None for run in entry_runs) == fold_count
            and [run.evaluation_split.fold for run in entry_runs] == list(range(fold_count))
        ]
        if complete_entries:
            splits = [run.evaluation_split for run in complete_entries[0]]
            rows = np.concatenate([split.scored_folds[0].test for split in splits])
            predictions = [
                np.concatenate([np.asarray(results[run].prediction) for run in entry_runs])
                for entry_runs in complete_entries
            ]
            slices = compute_error_slices(splits[0].dataset, rows, predictions)
            for (first_run, *_), segments in zip(complete_entries, slices, strict=True):
                updated_results[first_run] = replace(results[first_run], segments=segments)
    return updated_results


def _build_predictions_frame(results: Mapping[Run, RunResult]) -> pd.DataFrame:
    """Return the predictions of `results`. Labels are text unless every dataset's are numeric."""
    datasets = {run.evaluation_split.dataset for run in results}
    has_numeric_labels = all(
        decode_labels(dataset.classes).dtype.kind in "if" and dataset.labels.dtype.kind in "iuf"
        for dataset in datasets
    )
    run_tables = [
        _build_run_predictions(run, result, has_numeric_labels) for run, result in results.items()
    ]
    values = pa.concat_tables(run_tables, promote_options="permissive").to_pandas()
    run_indices = np.repeat(np.arange(len(run_tables), dtype="int32"), list(map(len, run_tables)))
    keys = pd.DataFrame([run.key for run in results], columns=tables.KEY_COLUMNS)
    keys = keys.astype(dict.fromkeys(tables.KEY_COLUMNS[:4], "category"))
    return pd.concat([keys.take(run_indices).reset_index(drop=True), values], axis="columns")


def _build_run_predictions(run: Run, result: RunResult, has_numeric_labels: bool) -> pa.Table:
    dataset, prediction = run.evaluation_split.dataset, np.asarray(result.prediction)
    rows = np.concatenate([fold.test for fold in run.evaluation_split.scored_folds])
    y = dataset.table.y[rows]
    columns = {"row": dataset.row_numbers[rows]}
    if not dataset.classes:
        label = pa.array(y) if has_numeric_labels else pa.array(y).cast(pa.string())
        columns |= {"label": label, "prediction": prediction, "predicted_class": pa.nulls(len(y))}
        return pa.table(columns)
    labels = pa.array(decode_labels(dataset.classes) if has_numeric_labels else dataset.classes)
    columns |= {
        "label": labels.take(y),
        "prediction": prediction if prediction.ndim == 1 else prediction.max(axis=1),
        "predicted_class": labels.take(result.predicted_classes),
    }
    if prediction.ndim > 1:
        offsets = np.arange(len(y) + 1) * prediction.shape[1]
        columns["probabilities"] = pa.LargeListArray.from_arrays(offsets, prediction.ravel())
    return pa.table(columns)
