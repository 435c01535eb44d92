"""The tables of a leaderboard: its entries in rank order, all their metrics, and all pairs."""

from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.pooled import Leaderboard, PooledLeaderboard
from bench.report.document import Block, Table, add_caption
from bench.report.formatting import (
    MISSING_VALUE,
    format_count,
    format_difference,
    format_gap,
    format_latency,
    format_metric_value,
    format_model_size,
    format_name,
    format_number,
    format_quantity,
    format_ranking_metric,
    format_score,
    format_score_name,
    format_significance,
    format_verdict,
)
from bench.report.markup import escape_markdown
from bench.suite.schema import Entry

_MAX_PAIRED_ENTRIES = 45
_TEXT_COLUMNS = ("entry", "verdict")


def build_leaderboard_table(
    leaderboard: Leaderboard, recommended: Entry | None, max_entries: int | None = None
) -> Table:
    """Return the entries in rank order, with `recommended` in bold.

    With `max_entries`, the lowest entries other than `recommended` and the reference are omitted.
    """
    entries = leaderboard.sorted_entries
    required = recommended, leaderboard.reference
    shown = sorted(entries, key=lambda entry: entry not in required)[:max_entries]
    rows = [
        _build_name_cells(leaderboard, entry, entry == recommended)
        | (
            _build_pooled_cells(leaderboard, entry)
            if isinstance(leaderboard, PooledLeaderboard)
            else _build_dataset_cells(leaderboard, entry)
        )
        for entry in entries
        if entry in shown
    ]
    if omitted_count := len(entries) - len(shown):
        rows.append({"entry": f"({format_count(omitted_count, 'more entry', 'more entries')})"})
    if isinstance(leaderboard, DatasetLeaderboard) and (
        baseline_cells := {
            header: format_metric_value(leaderboard, score, metric=metric)
            for metric, header in _get_metric_headers(leaderboard).items()
            if (score := leaderboard.dataset.baseline.get(metric)) is not None
        }
    ):
        rows.append({"entry": "(baseline)"} | baseline_cells)
    return Table("Leaderboard", rows, _TEXT_COLUMNS)


def _build_name_cells(leaderboard: Leaderboard, entry: Entry, is_bold: bool) -> dict[str, str]:
    name = format_name(leaderboard.results, entry)
    markers = {
        "†": isinstance(leaderboard, DatasetLeaderboard)
        and leaderboard.is_single_class_predictor(entry),
        "‡": leaderboard.get_timing_caveat(entry),
        "§": entry in leaderboard.unconverged_entries,
        "¶": leaderboard.part.is_pretuned(entry),
    }
    suffix = "".join(f" {marker}" for marker, applies in markers.items() if applies)
    return {
        "rank": str(leaderboard.ranks.get(entry, MISSING_VALUE)),
        "entry": (f"**{name}**" if is_bold else name) + suffix,
    }


def _build_dataset_cells(leaderboard: DatasetLeaderboard, entry: Entry) -> dict[str, str]:
    (_, ranking_header), *other_headers = _get_metric_headers(leaderboard).items()
    return {
        ranking_header: format_score(leaderboard, entry),
        **_build_comparison_cells(leaderboard, entry),
        **{
            header: format_metric_value(
                leaderboard, leaderboard.get_score(entry, metric), metric=metric
            )
            for metric, header in other_headers
        },
        "trees": format_number(leaderboard.average_column(entry, "trees"), 0),
        "wall time": format_quantity(leaderboard.average_column(entry, "seconds"), " s"),
    }


def _build_pooled_cells(pool: PooledLeaderboard, entry: Entry) -> dict[str, str]:
    """Return the quality and the costs of `entry`. Costs that no entry has stored are omitted."""
    cells = _build_comparison_cells(pool, entry)
    cells["wall time"] = format_quantity(pool.average_column(entry, "seconds"), " s")
    return cells | _build_model_cost_cells(pool, entry)


def _build_model_cost_cells(leaderboard: Leaderboard, entry: Entry) -> dict[str, str]:
    if leaderboard.results.sizes.empty:
        return {}
    return {
        "latency": format_latency(leaderboard, entry),
        "model size": format_model_size(leaderboard, entry),
    }


def _build_comparison_cells(leaderboard: Leaderboard, entry: Entry) -> dict[str, str]:
    """Return the difference of `entry` from the reference, or else its gap to the best entry."""
    if leaderboard.is_optimistic:
        return {"verdict": "failed"} if entry not in leaderboard.ranks else {}
    other, metric = leaderboard.reference or leaderboard.best, format_ranking_metric(leaderboard)
    if entry not in leaderboard.ranks or other is None:
        text, verdict = MISSING_VALUE, "failed" if entry in leaderboard.failed else "no score"
    elif entry == other:
        text, verdict = "0", "reference" if leaderboard.reference else "best"
    else:
        gain = leaderboard.compare_entries(entry, other)
        text, verdict = format_gap(leaderboard, -gain.value, gain.half_width), format_verdict(gain)
        if leaderboard.reference:
            text = format_difference(leaderboard, gain)
    if isinstance(leaderboard, DatasetLeaderboard) and entry in leaderboard.entries_without_skill:
        verdict = "no better than baseline"
    if leaderboard.reference:
        header = f"{metric} vs reference"
    else:
        header = "loss above the best" if metric == "loss" else "gap to the best"
    return ({header: text} if len(leaderboard.ranked) > 1 else {}) | {"verdict": verdict}


def _get_metric_headers(leaderboard: DatasetLeaderboard) -> dict[str, str]:
    """Return the header of the ranking metric, followed by those of the task's main metrics."""
    is_regression = leaderboard.dataset.task == "regression"
    default_metrics = ["rmse", "mae", "r2"] if is_regression else ["accuracy", "auc"]
    return {
        metric: escape_markdown(format_score_name(leaderboard, metric))
        for metric in [leaderboard.metric, *default_metrics]
        if metric in leaderboard.results.manifest.higher_is_better
    }


def describe_all_metrics(leaderboard: DatasetLeaderboard) -> list[Block]:
    """Return every entry's main metrics with their intervals, its inner score and its costs."""
    rows = [
        _build_name_cells(leaderboard, entry, is_bold=False)
        | {
            header: format_score(leaderboard, entry, metric)
            for metric, header in _get_metric_headers(leaderboard).items()
        }
        | {
            "inner score": format_metric_value(
                leaderboard, leaderboard.average_column(entry, "cv_score")
            )
        }
        | _build_model_cost_cells(leaderboard, entry)
        for entry in leaderboard.sorted_entries
    ]
    return add_caption(
        f"The inner score is the {format_ranking_metric(leaderboard)} of the best trial on the "
        "folds that selected it.",
        Table("All metrics", rows, _TEXT_COLUMNS),
    )


def describe_all_pairs(leaderboard: Leaderboard) -> list[Block]:
    """Return the paired difference of each entry from each entry that ranks above it."""
    entries = [] if leaderboard.is_optimistic else leaderboard.ranked[:_MAX_PAIRED_ENTRIES]
    rows = []
    for index, entry in enumerate(entries[1:], 1):
        row = {"entry": format_name(leaderboard.results, entry)}
        for other in entries[:index]:
            gain = leaderboard.compare_entries(entry, other)
            text = format_significance(format_difference(leaderboard, gain), gain)
            row[f"vs {format_name(leaderboard.results, other)}"] = text
        rows.append(row)
    return add_caption(
        f"Each cell is the difference in {format_ranking_metric(leaderboard)} between its row and "
        "its column, with a 95% confidence interval. Significant differences are bold.",
        Table("All pairs", rows, _TEXT_COLUMNS),
    )
