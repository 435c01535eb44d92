"""What differs between two results, apart from their scores."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bench.analysis.leaderboard import DatasetLeaderboard
from bench.metrics import Array, is_equal_to_rounding
from bench.storage.manifest import DatasetMetadata
from bench.storage.results import SUITE_FILE, ReplayData, ResultData
from bench.suite.schema import DEFAULT_PART_NAME, Entry
from bench.types import TEXT_DTYPE

_ROW_COLUMNS = ["seed", "fold", "row"]
_UNREPORTED_KEYS = {"name", "description", "path", "test_path", "drop", "keep", "report", "expect"}
"""They decide no score, or the changes of the features and rows show their effect."""
_ENTRY_KEYS = {"datasets", "models", "optimizers", "entries", "ensembles"}
_TABLE_KEYS = ("dataset", "model", "optimizer", "ensemble", "custom_metric")
_MAX_NAMES = 5


@dataclass(frozen=True)
class Change:
    """One difference in plain text. A setting also has its `before` and `after` values."""

    subject: str
    before: str | None = None
    after: str | None = None


def list_suite_changes(base: ResultData | ReplayData, new: ResultData | ReplayData) -> list[Change]:
    """Return the settings and plug-in files that differ."""
    changes = []
    new_parts = {part.name: part.model_dump(exclude_none=True) for part in new.suite.part}
    for part in base.suite.part:
        if part.name in new_parts:
            prefix = "" if part.name == DEFAULT_PART_NAME else f"{part.name}: "
            differences = _compare_parts(part.model_dump(exclude_none=True), new_parts[part.name])
            changes += [Change(prefix + ".".join(path), *values) for path, *values in differences]
    return changes + [
        Change(f"{name} was edited")
        for name, sha256 in base.manifest.files.items()
        if name != SUITE_FILE and new.manifest.files.get(name, sha256) != sha256
    ]


def list_data_changes(base: DatasetMetadata, new: DatasetMetadata) -> list[Change]:
    """Return the differences in one dataset's rows and features."""
    descriptions = []
    if row_count := new.rows - base.rows:
        verb = "added" if row_count > 0 else "removed"
        descriptions.append(
            f"{_format_count(abs(row_count), 'row')} {verb} ({base.rows:,} → {new.rows:,})"
        )
    elif base.labels_sha256 != new.labels_sha256:
        descriptions.append("labels, weights or row order changed")
    for verb, first, other in (("removed", base, new), ("added", new, base)):
        if names := [name for name in first.columns if name not in other.columns]:
            shown = ", ".join(names[:_MAX_NAMES]) + (", …" if names[_MAX_NAMES:] else "")
            descriptions.append(f"{_format_count(len(names), 'feature')} {verb} ({shown})")
    if not descriptions and base.data_sha256 != new.data_sha256:
        descriptions.append("feature values changed")
    return [Change(f"{new.name}: {text}") for text in descriptions]


def compute_changed_fraction(
    base: DatasetLeaderboard, base_entry: Entry, new: DatasetLeaderboard, entry: Entry
) -> float:
    """Return the fraction of predictions that changed beyond rounding, or NaN if unknown."""
    thresholds = base.runs[base_entry]["threshold"], new.runs[entry]["threshold"]
    has_same_hashes = base.get_prediction_hashes(base_entry) == new.get_prediction_hashes(entry)
    if has_same_hashes and np.array_equal(*thresholds, equal_nan=True):
        return 0.0
    if (
        base.pairing_key != new.pairing_key
        or base_entry not in base.predictions
        or entry not in new.predictions
    ):
        return math.nan
    before = base.predictions[base_entry].sort_values(_ROW_COLUMNS)
    after = new.predictions[entry].sort_values(_ROW_COLUMNS)
    if not np.array_equal(before[_ROW_COLUMNS], after[_ROW_COLUMNS]):
        return math.nan
    is_same = is_equal_to_rounding(_get_values(before), _get_values(after)).all(axis=1)
    if "predicted_class" in before:
        is_same &= _get_classes(before) == _get_classes(after)
    return float(1 - is_same.mean())


def _compare_parts(
    before: dict[str, Any], after: dict[str, Any]
) -> Iterator[tuple[list[str], str, str]]:
    for key in dict.fromkeys([*before, *after]):
        if key in _TABLE_KEYS:
            for name in [name for name in before[key] if name in after.get(key, {})]:
                tables = [_remove_unreported(side[key][name]) for side in (before, after)]
                changed = list(_compare_values([name], *tables))
                fixed = {path[-1] for path, *_ in changed if path[1] == "params"}
                # Fixing a parameter also removes it from the default space.
                for path, *values in changed:
                    if not (path[1] == "space" and path[2] in fixed):
                        yield [name for name in path if name != "params"], values[0], values[1]
        elif key not in _UNREPORTED_KEYS | _ENTRY_KEYS:
            yield from _compare_values([key], before.get(key), after.get(key))


def _remove_unreported(table: dict[str, Any]) -> dict[str, Any]:
    reported = {key: value for key, value in table.items() if key not in _UNREPORTED_KEYS}
    if ":" in str(reported.get("use")):  # A plug-in's directory depends on where the results are.
        reported["use"] = reported["use"].rpartition("/")[2]
    return reported


def _compare_values(
    path: list[str], before: Any, after: Any
) -> Iterator[tuple[list[str], str, str]]:
    if isinstance(before or after, Mapping) and all(
        isinstance(side or {}, Mapping) for side in (before, after)
    ):
        before, after = before or {}, after or {}
        for key in dict.fromkeys([*before, *after]):
            yield from _compare_values([*path, key], before.get(key), after.get(key))
    elif before != after:
        yield path, _format_value(before), _format_value(after)


def _format_value(value: Any) -> str:
    if value is None:
        return "default"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _get_values(predictions: pd.DataFrame) -> Array:
    if "probabilities" in predictions and predictions["probabilities"].notna().all():
        return np.array(predictions["probabilities"].tolist())
    return predictions[["prediction"]].to_numpy()


def _get_classes(predictions: pd.DataFrame) -> Array:
    return predictions["predicted_class"].astype(TEXT_DTYPE).fillna("").to_numpy()
