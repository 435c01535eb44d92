"""The leaderboard of trained results as a DataFrame."""

import math
from typing import Any

import pandas as pd

from bench.analysis.leaderboard import (
    DatasetLeaderboard,
    build_leaderboards,
    compute_score_interval,
)
from bench.storage.results import ResultData
from bench.suite.schema import Entry
from bench.types import TEXT_DTYPE


def build_leaderboard_frame(results: ResultData) -> pd.DataFrame:
    """Return a row for each part, dataset and entry, best first. A failed entry has no rank."""
    rows = [
        _build_row(leaderboard, entry)
        | (_compare_with_reference(leaderboard, entry) if results.suite.reference else {})
        for leaderboard in build_leaderboards(results)
        for entry in leaderboard.sorted_entries
    ]
    table = pd.DataFrame(rows)
    verdict_types = {column: TEXT_DTYPE for column in table if str(column).endswith("verdict")}
    table = table.astype({"rank": "Int64", **verdict_types})
    bound_columns = [
        f"{metric}_{bound}"
        for metric in results.manifest.higher_is_better
        for bound in ("low", "high")
    ]
    return table.drop(columns=[column for column in bound_columns if table[column].isna().all()])


def _build_row(leaderboard: DatasetLeaderboard, entry: Entry) -> dict[str, Any]:
    row: dict[str, Any] = {
        "part": leaderboard.dataset.part,
        "dataset": leaderboard.dataset.name,
        "rank": leaderboard.ranks.get(entry),
        "entry": str(entry),
        "model": entry.model,
        "optimizer": entry.optimizer,
        "status": "failed" if entry in leaderboard.failed else "ok",
    }
    for metric in leaderboard.results.manifest.higher_is_better:
        row[metric] = leaderboard.get_score(entry, metric)
        row[f"{metric}_low"], row[f"{metric}_high"] = compute_score_interval(
            leaderboard, entry, metric
        )
    row |= {
        column: leaderboard.average_column(entry, column)
        for column in ("cv_score", "trees", "seconds")
    }
    return row | {
        "verdict": leaderboard.get_verdict(entry),
        "optimistic": leaderboard.is_optimistic or leaderboard.part.is_pretuned(entry),
        "reached_round_limit": entry in leaderboard.unconverged_entries,
        "latency_seconds": leaderboard.get_model_cost(entry, "seconds"),
        "model_bytes": leaderboard.get_model_cost(entry, "bytes"),
    }


def _compare_with_reference(leaderboard: DatasetLeaderboard, entry: Entry) -> dict[str, Any]:
    """Return the score of `entry` minus the reference's, with its interval and verdict."""
    difference, half_width = math.nan, math.nan
    verdict: str | None = None
    if entry == leaderboard.reference:
        difference, half_width, verdict = 0, 0, "reference"
    elif leaderboard.reference and entry in leaderboard.ranks:
        gain = leaderboard.compare_entries(entry, leaderboard.reference)
        difference = leaderboard.get_sign() * gain.value
        half_width, verdict = gain.half_width, gain.verdict
    return {
        "difference": difference,
        "difference_low": difference - half_width,
        "difference_high": difference + half_width,
        "reference_verdict": verdict,
    }
