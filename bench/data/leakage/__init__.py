"""Leakage detection: selects a leak-free split, or stops with questions for the user."""

import json
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from bench import catalog
from bench.data.dataset import Dataset, describe_unparsed_text, load_dataset
from bench.data.leakage.group import (
    count_test_overlap,
    find_duplicate_candidates,
    find_group_candidates,
)
from bench.data.leakage.inflation import measure_score_inflation, standardize_target
from bench.data.leakage.target import detect_target_leakage
from bench.data.leakage.temporal import find_time_candidates
from bench.data.sources import RawDataset
from bench.data.splits import format_shuffle_option
from bench.errors import UserError, is_command_line
from bench.plugins import PluginRegistry
from bench.runtime.io.columns import parse_table
from bench.suite.schema import DatasetSpec

_SHUFFLE_NOTE_OPTION = "--shuffle (in a suite, shuffle = true; in Python, shuffle=True)"
"""Notes are stored with the results, so their text must not depend on the calling interface."""
_MAX_SETTING_LENGTH = 100


def load_checked_dataset(
    source: RawDataset, plugins: PluginRegistry, split_columns: Sequence[str], choose_split: bool
) -> Dataset:
    """Return the dataset of `detect_leakage`, or raise its questions as a `UserError`."""
    dataset, questions = detect_leakage(source, plugins, split_columns, choose_split)
    if questions:
        raise UserError("\n".join(questions))
    return dataset


def detect_leakage(
    source: RawDataset, plugins: PluginRegistry, split_columns: Sequence[str], choose_split: bool
) -> tuple[Dataset, list[str]]:
    """Return the dataset, and the questions that the user must answer before training.

    With `choose_split`, a spec without an outer split gains the keys that prevent leakage.
    """
    spec, questions = source.spec, list[str]()
    dataset = load_dataset(source, plugins, split_columns)
    columns = _parse_all_columns(source, dataset)
    if not (spec.shuffle or spec.use in catalog.datasets()):
        if choose_split and not (spec.outer or source.folds or split_columns):
            dataset, questions = _select_leak_free_split(source, plugins, dataset, columns)
        elif source.test is not None and (overlap_count := count_test_overlap(dataset)):
            test_count = len(dataset.predefined_folds[0].test)
            questions.append(
                f"{overlap_count:,} of the {test_count:,} test rows duplicate a training row, "
                "target included.\n  Remove them from one of the two files.\n  If new rows will "
                f"duplicate training rows as often, add {format_shuffle_option()}."
            )
    questions += [_format_question(spec, *finding) for finding in detect_target_leakage(dataset)]
    return replace(dataset, notes=dataset.notes + describe_unparsed_text(columns, spec)), questions


def check_identifier_leakage(dataset: Dataset) -> None:
    """Raise UserError if an identifier column reveals the target.

    `detect_leakage` skips identifiers because built-in models do not receive them. A user's
    estimator does, so a row number leaks the target of a table that is sorted by label.
    """
    if dataset.identifier_frame.empty:
        return
    frame = pd.concat([dataset.table.frame, dataset.identifier_frame], axis=1)
    findings = detect_target_leakage(replace(dataset, table=replace(dataset.table, frame=frame)))
    if questions := [
        _format_question(dataset.spec, f"{cause}, which your estimator receives", names)
        for cause, names in findings
        if dataset.identifier_frame.columns.isin(names).any()
    ]:
        raise UserError("\n".join(questions))


def _format_question(spec: DatasetSpec, cause: str, names: list[str]) -> str:
    """Format a target leak in the columns `names`, with the two settings that resolve it."""
    drop = _format_hint("drop", [*spec.drop, *names])
    allow = _format_hint("allow", [*spec.allow, *names])
    return (
        f"{cause}.\n  If that is unknown at prediction time, add {drop}."
        f"\n  If it is known at prediction time, add {allow}."
    )


def _select_leak_free_split(
    source: RawDataset, plugins: PluginRegistry, dataset: Dataset, columns: pd.DataFrame
) -> tuple[Dataset, list[str]]:
    """Measure each candidate under the keys selected so far, the unambiguous ones first."""
    notes, questions = [], []
    time_candidates = find_time_candidates(columns, standardize_target(dataset))
    candidates = find_group_candidates(dataset, columns) + find_duplicate_candidates(dataset)
    for candidate in sorted(candidates + time_candidates, key=lambda candidate: candidate.priority):
        spec, key, value = dataset.spec, candidate.key, candidate.value
        # A forecast for known entities does not leak, unless each entity has a constant target.
        is_covered = value in (spec.time, spec.time_columns) or not candidate.has_constant_target
        if getattr(spec, key) or (spec.time and is_covered):
            continue
        is_decisive = candidate.is_unambiguous or candidate.has_constant_target or key == "time"
        if (spec.group or spec.together) and not is_decisive:
            continue
        if (evidence := measure_score_inflation(dataset, candidate)) is None:
            continue
        cause = f"{candidate.cause}, and {evidence}"
        if not candidate.is_unambiguous:
            questions.append(
                f"{cause}.\n  {candidate.advice} add {_format_hint(key, value)}."
                f"\n  If new rows are drawn at random like these, add {format_shuffle_option()}."
            )
            if key == "group" and any(time.value == value for time in time_candidates):
                questions[0] += f"\n  If it is a time, add {_format_hint('time', value)}."
            break
        if len(setting := _format_setting(key, value)) > _MAX_SETTING_LENGTH:
            setting = f"`{key}`"
        notes.append(f"{cause}, so {setting} is set. To override that, add {_SHUFFLE_NOTE_OPTION}.")
        source = replace(source, spec=source.spec.model_copy(update={key: value}))
        dataset = load_dataset(source, plugins)
    return replace(dataset, notes=dataset.notes + notes), questions


def _parse_all_columns(source: RawDataset, dataset: Dataset) -> pd.DataFrame:
    """Return the features, and the unused columns that have no role and can be parsed."""
    spec, features, unused = dataset.spec, dataset.table.frame, {}
    # The rows of a test file are not in `source.train`.
    row_numbers = dataset.row_numbers[dataset.row_numbers < len(source.train.frame)]
    for name in dataset.unused_columns:
        if name not in (spec.weight, spec.offset, spec.group):
            with suppress(UserError):
                column = parse_table(source.train.select([name]), spec).frame[name]
                unused[name] = column.take(row_numbers).reset_index(drop=True)
    return pd.concat([features, pd.DataFrame(unused, index=features.index)], axis=1)


def _format_setting(key: str, value: str | list[str]) -> str:
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


def _format_hint(key: str, value: str | list[str]) -> str:
    """Format a setting for Python and suites, preceded on the command line by its quoted flag."""
    if not is_command_line.get():
        return f"`{_format_setting(key, value)}`"
    names = [value] if isinstance(value, str) else value
    items = [
        '"' + name.replace('"', '""') + '"' if re.search('^[" ]|,', name) else name
        for name in names
    ]
    argument = names[0] if key == "group" else ",".join(items)
    return f"`--{key} {shlex.quote(argument)}` (in a suite, {_format_setting(key, value)})"
