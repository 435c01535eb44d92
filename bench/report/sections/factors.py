"""The comparison of all models, and of all optimizers, behind a leaderboard's answers."""

from bench.analysis.comparisons import compare_factor_levels
from bench.analysis.pooled import Factor, Leaderboard
from bench.report.document import Block, Table
from bench.report.formatting import (
    format_difference,
    format_name,
    format_name_list,
    format_quantity,
    format_ranking_metric,
    format_verdict,
)
from bench.report.markup import join_sentences
from bench.report.sections.recommendation import ADDITIONAL_DATA_ADVICE


def describe_factors(leaderboard: Leaderboard) -> list[Block]:
    """Return a table of the models and one of the optimizers, if each has several levels."""
    if leaderboard.is_optimistic:
        return []
    return [*_describe_factor(leaderboard, "model"), *_describe_factor(leaderboard, "optimizer")]


def _describe_factor(leaderboard: Leaderboard, factor: Factor) -> list[Block]:
    comparison = compare_factor_levels(leaderboard, factor)
    if comparison is None:
        return []
    results, gains = leaderboard.results, comparison.gains
    header = f"{format_ranking_metric(leaderboard)} vs the best"
    rows = [
        {
            factor: format_name(results, level),
            header: format_difference(leaderboard, gains[level]) if level in gains else "0",
            "verdict": format_verdict(gains[level]) if level in gains else "best",
            "wall time": format_quantity(seconds, " s"),
        }
        for level, seconds in comparison.seconds.items()
    ]
    partners = [
        entry.optimizer if factor == "model" else entry.model
        for entry in comparison.entries[comparison.leader]
    ]
    names = format_name_list(results, partners, len(partners))
    caption = (
        f"Each {factor} is averaged over {names}. An average can differ significantly where single "
        "entries do not."
    )
    return [
        join_sentences(
            caption if len(partners) > 1 else f"Each {factor} is compared with {names} fixed.",
            ADDITIONAL_DATA_ADVICE[comparison.additional_data],
        ),
        Table(f"{factor.capitalize()}s", rows, [factor, "verdict"]),
    ]
