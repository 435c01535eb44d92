"""Detection of the finished runs that replacing a result directory would lose."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from bench.errors import UserError
from bench.storage.results import ResultData, StoredResults, has_results, load_results
from bench.storage.tables import KEY_COLUMNS, list_run_keys
from bench.suite.schema import RunKey

_OUTCOME_COLUMNS = ["predictions_sha256", "threshold", "cv_score", "held_out"]
_TRIAL_COLUMNS = ["trial", "params", "cv_score"]


def get_finished_entries(results: StoredResults) -> set[tuple[str, ...]]:
    """Return the part, dataset, model and optimizer of each entry that has a finished run."""
    return {key.entry_key for key in list_run_keys(_select_finished(results.runs))}


def has_unrepeated_runs(directory: Path, new: StoredResults) -> bool:
    """Return whether `directory` has a finished run that `new` neither repeats nor extends.

    A directory that cannot be read may have such a run, so it counts as True.
    """
    if not has_results(directory):
        return False
    try:
        old = load_results(directory)
    except UserError:
        return True
    old_runs, new_runs = _select_finished(old.runs), _select_finished(new.runs)
    old_outcomes = _group_by_run(old_runs, _OUTCOME_COLUMNS)
    new_outcomes = _group_by_run(new_runs, _OUTCOME_COLUMNS)
    old_trials = _group_by_run(old.trials[old.trials["cv_score"].notna()], _TRIAL_COLUMNS)
    new_trials = _group_by_run(new.trials, _TRIAL_COLUMNS)
    old_trial_counts, new_trial_counts = _get_trial_counts(old_runs), _get_trial_counts(new_runs)

    extended = {
        key for key, count in old_trial_counts.items() if new_trial_counts.get(key, 0) > count
    }
    if extended and isinstance(old, ResultData):  # An ensemble changes with its members' searches.
        ensembles = {(part.name, name) for part in old.suite.part for name in part.ensembles}
        extended |= {key for key in new_trial_counts if (key.part, key.model) in ensembles}

    def is_preserved(key: RunKey) -> bool:
        is_repeated = old_outcomes[key] == new_outcomes[key]
        return (is_repeated or key in extended) and old_trials[key] <= new_trials[key]

    return not all(map(is_preserved, old_outcomes))


def _get_trial_counts(runs: pd.DataFrame) -> dict[RunKey, int]:
    return dict(zip(list_run_keys(runs), runs["trials"], strict=True))


def _select_finished(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs["status"] == "ok"]


def _group_by_run(table: pd.DataFrame, columns: list[str]) -> dict[RunKey, set[tuple[Any, ...]]]:
    """Return each run's distinct rows in `columns`. An absent or missing value is None."""
    values = table.reindex(columns=KEY_COLUMNS + columns).astype(object)
    rows_by_run = defaultdict(set)
    for row in values.where(values.notna(), None).itertuples(index=False, name=None):
        rows_by_run[RunKey._make(row[: len(KEY_COLUMNS)])].add(row[len(KEY_COLUMNS) :])
    return rows_by_run
