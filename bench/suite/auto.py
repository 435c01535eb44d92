"""Settings of the automatic suite, which is used for a table that is given without a suite.

They depend on the size of the table and never on measured time, so they are reproducible.
"""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from bench import catalog
from bench.suite.schema import SuitePart
from bench.suite.space import Params, Space


class _SizePreset(NamedTuple):
    max_cells: float
    outer: dict[str, Any]
    inner: dict[str, Any]
    trials: int
    picks: int
    export_slower: float


AUTO_OPTIMIZERS = ["stopped", "race"]
BLEND_NAME = "all"
_MAX_ROUNDS, _EARLY_STOPPING_ROUNDS = 3000, 30
MAX_SMALL_TABLE_ROWS = 10_000
_MAX_LINEAR_CELLS, _MAX_LINEAR_ONE_HOT_COLUMNS = 50_000_000, 64
_MAX_LEARNING_RATE_FACTOR, _MAX_MIN_LEAVES = 2.5, 128
_CATBOOST_LEARNING_RATE, _MAX_CATBOOST_LEARNING_RATE = 0.1, 0.4
_SMALL_TABLE_BORDER_COUNTS = {"binary": 64, "regression": 64, "multiclass": 32}
_SMALL_TABLE_ONE_HOT_LEVELS, _LARGE_TABLE_ONE_HOT_LEVELS, _MAX_COMBINED_COLUMNS = 64, 16, 3
_HOLDOUT = {"holdout": 0.2}
_SIZE_PRESETS = (
    _SizePreset(10_000, {"folds": 5}, {"folds": 3}, trials=4, picks=6, export_slower=2),
    _SizePreset(400_000, {"folds": 3}, {"folds": 2}, trials=4, picks=6, export_slower=2),
    _SizePreset(1_000_000, _HOLDOUT, {"folds": 3}, trials=4, picks=6, export_slower=2),
    _SizePreset(5_000_000, _HOLDOUT, _HOLDOUT, trials=4, picks=4, export_slower=1.5),
    _SizePreset(float("inf"), _HOLDOUT, _HOLDOUT, trials=2, picks=3, export_slower=1),
)


def derive_dataset_name(path: str | Path) -> str:
    """Return the file name of `path` without its format and compression suffixes."""
    uncompressed_name = re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", Path(path).name)
    return Path(uncompressed_name).stem.strip(".") or "table"


def select_size_preset(row_count: int, cell_count: int, is_temporal: bool) -> dict[str, Any]:
    """Return the suite keys for the seeds, protocol, budget and blend of a table.

    `cell_count` is rows × features, and also × classes for a multiclass task.
    """
    preset = next(preset for preset in _SIZE_PRESETS if cell_count <= preset.max_cells)
    ordering = {"shuffle": False, "stratify": False} if is_temporal else {}
    inner = preset.inner if row_count <= MAX_SMALL_TABLE_ROWS else _HOLDOUT
    blend = {
        "use": "blend",
        "picks": preset.picks,
        "slower": 1,
        "export_slower": preset.export_slower,
    }
    return {
        "seeds": [0],
        "protocol": {
            "outer": preset.outer | ordering,
            "inner": inner | ordering,
            "max_rounds": _MAX_ROUNDS,
            "early_stopping": _EARLY_STOPPING_ROUNDS,
        },
        "budget": {"trials": preset.trials},
        "ensembles": [BLEND_NAME],
        "ensemble": {BLEND_NAME: blend},
    }


def can_fit_linear_model(row_count: int, level_counts: list[int]) -> bool:
    """Return whether the one-hot matrix fits in memory. `level_counts` is 1 for a number."""
    column_count = sum(min(count, _MAX_LINEAR_ONE_HOT_COLUMNS) for count in level_counts)
    return row_count * column_count <= _MAX_LINEAR_CELLS


def get_catboost_overrides(row_count: int, level_counts: list[int], task: str) -> Params:
    """Return parameters with which CatBoost converges sooner.

    By default it lowers its learning rate to use up any round limit, and its encoding of categories
    can take 50 times as long. On a small table, most of its time goes into evaluating the 254
    borders of each feature, for each class.
    """
    is_small = row_count <= MAX_SMALL_TABLE_ROWS
    rate = _CATBOOST_LEARNING_RATE * math.sqrt(max(row_count / MAX_SMALL_TABLE_ROWS, 1))
    one_hot_levels = _SMALL_TABLE_ONE_HOT_LEVELS if is_small else _LARGE_TABLE_ONE_HOT_LEVELS
    high_cardinality_count = sum(count > one_hot_levels for count in level_counts)
    return (
        {"learning_rate": round(min(rate, _MAX_CATBOOST_LEARNING_RATE), 2)}
        | ({"border_count": _SMALL_TABLE_BORDER_COUNTS[task]} if is_small else {})
        | ({"one_hot_max_size": one_hot_levels} if max(level_counts) > 2 else {})
        | ({"max_ctr_complexity": 1} if high_cardinality_count > _MAX_COMBINED_COLUMNS else {})
    )


def scale_search_space(space: Space, row_count: int) -> Space:
    """Return a booster's `space` with larger trees and learning rates for a large table.

    There, small trees and rates need many thousands of rounds to converge.
    """
    size = row_count / MAX_SMALL_TABLE_ROWS
    rate_factor = min(size**0.25, _MAX_LEARNING_RATE_FACTOR)
    leaf_count = min(round(16 * math.sqrt(size)), _MAX_MIN_LEAVES)
    depth = round(math.log2(leaf_count)) + 1
    bounds: dict[str, dict[str, Any]] = {
        "learning_rate": {"low": round(0.08 * rate_factor, 2), "high": round(0.2 * rate_factor, 2)},
        "num_leaves": {"low": leaf_count},
        "max_depth": {"low": depth},
        "depth": {"low": min(depth, 7)},
    }
    return {name: space[name].model_copy(update=bounds.get(name)) for name in space}


def build_reduced_suites(config: dict[str, Any], part: SuitePart) -> list[dict[str, Any]]:
    """Return increasingly large subsets of the suite `config`, for a run with a time limit.

    Each includes the fits of the previous one.
    """
    baselines = catalog.BASELINE_OPTIMIZERS
    entries = sorted(
        part.searched_entries,
        key=lambda entry: part.resolve_optimizer(entry.optimizer) not in baselines,
    )
    fast_entries = [entry for entry in entries if entry.model != "catboost"] or entries
    fastest = next((entry for entry in fast_entries if entry.model == "lightgbm"), fast_entries[0])
    no_ensembles: dict[str, Any] = {"ensembles": [], "ensemble": {}}
    max_trials = part.budget.trials or 1
    stages = [
        ([fastest], 1, no_ensembles),
        (fast_entries, 1, no_ensembles),
        (fast_entries, min(2, max_trials), {}),
        (fast_entries, max_trials, {}),
    ]
    return [
        config
        | {"models": [], "optimizers": [], "budget": {"trials": trial_count}}
        | {"entries": [str(entry) for entry in part.searched_entries if entry in stage_entries]}
        | ensemble_keys
        for stage_entries, trial_count, ensemble_keys in stages
    ]
