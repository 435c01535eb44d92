"""The first screen of a leaderboard: its table, recommendation, answers, chart and notes."""

from bench.analysis.diagnostics import build_entry_diagnostics
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.pooled import Leaderboard, PooledLeaderboard
from bench.report.charts.scores import build_cost_chart
from bench.report.document import Block
from bench.report.formatting import format_count, format_ranking_metric
from bench.report.markup import escape_markdown, join_items, join_sentences
from bench.report.sections.leaderboard import build_leaderboard_table
from bench.report.sections.methods import describe_outer_split
from bench.report.sections.notes import list_notes
from bench.report.sections.questions import build_question_table
from bench.report.sections.recommendation import (
    describe_recommendation,
    is_recommendation_supported,
)
from bench.report.sections.recommended_model import describe_threshold_advice
from bench.suite.schema import DEFAULT_PART_NAME, Entry

MAX_SUMMARY_ENTRIES = 15


def describe_leaderboard(
    leaderboard: Leaderboard,
    entry: Entry | None,
    leaderboards: list[DatasetLeaderboard],
    introduction: str,
    alerts: list[Block],
) -> list[Block]:
    """Return the first screen of `leaderboard`, whose recommendation is `entry`.

    `leaderboards` are all those of the report. `introduction` starts the first paragraph.
    """
    shown_entry = entry if is_recommendation_supported(leaderboard) else None
    if isinstance(leaderboard, PooledLeaderboard):
        subject, diagnostics = _describe_pool(leaderboard), None
    else:
        subject, diagnostics = (
            _describe_dataset(leaderboard),
            build_entry_diagnostics(leaderboard, entry),
        )
    return [
        join_sentences(introduction, subject),
        build_leaderboard_table(leaderboard, shown_entry, MAX_SUMMARY_ENTRIES),
        describe_recommendation(leaderboard, entry),
        build_question_table(leaderboard, leaderboards) if shown_entry else None,
        *alerts,
        describe_threshold_advice(diagnostics),
        build_cost_chart(leaderboard, "seconds", shown_entry),
        list_notes(leaderboard),
    ]


def _describe_dataset(leaderboard: DatasetLeaderboard) -> str:
    dataset = leaderboard.dataset
    target = escape_markdown(dataset.target)
    if dataset.task == "binary" and dataset.classes:
        target += f" = {escape_markdown(list(dataset.classes)[-1])}"
    elif dataset.classes:
        target += f" ({len(dataset.classes):,} classes)"
    metric_name = format_ranking_metric(leaderboard)
    part = "" if dataset.part == DEFAULT_PART_NAME else f", part {escape_markdown(dataset.part)}"
    size = f"{format_count(dataset.rows, 'row')}, {format_count(len(dataset.columns), 'feature')}"
    return (
        f"The task is to predict {target} in {escape_markdown(dataset.name)} ({size}{part}), "
        f"scored by {describe_outer_split(leaderboard)}. "
        f"{'Higher' if leaderboard.get_sign() > 0 else 'Lower'} {metric_name} is better."
    )


def _describe_pool(pool: PooledLeaderboard) -> str:
    count, total = len(pool.leaderboards), len(pool.part.datasets)
    datasets = f"{count} datasets" if count == total else f"{count} of the {total} datasets"
    if pool.part.name != DEFAULT_PART_NAME:
        datasets += f" of the part {escape_markdown(pool.part.name)}"
    loss_names = dict.fromkeys(
        ("1 − " if leaderboard.get_sign() > 0 else "") + format_ranking_metric(leaderboard)
        for leaderboard in pool.leaderboards
    )
    losses = join_items(list(loss_names), len(loss_names), "or")
    return f"Entries are ranked by their mean held-out loss ({losses}) over {datasets}."
