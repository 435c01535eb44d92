"""The sections that aggregate one part's datasets: effect sizes, ranks and equal time."""

import math
from collections import Counter

import numpy as np

from bench.analysis.anytime import TIME_FRACTIONS, EqualTimeRatios, compute_ratios_to_optuna
from bench.analysis.comparisons import find_optimizer_by_use
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.pooled import (
    MIN_DATASETS_TO_GENERALIZE,
    PooledLeaderboard,
    Ranking,
    build_rankings,
)
from bench.report.charts.scores import build_rank_chart
from bench.report.charts.search import build_progress_chart
from bench.report.document import Block, Section, Table
from bench.report.formatting import (
    format_loss_ratio,
    format_name,
    format_name_list,
    format_quantity,
    format_time_fraction,
)
from bench.report.markup import escape_markdown, join_sentences
from bench.report.sections.factors import describe_factors
from bench.report.sections.leaderboard import build_leaderboard_table, describe_all_pairs
from bench.report.sections.summary import MAX_SUMMARY_ENTRIES
from bench.storage.results import ResultData
from bench.suite.schema import Entry

_BREAKDOWN_INDICES = (1, -1)
"""The indices in `TIME_FRACTIONS` that get a breakdown by dataset and model."""
_RANKING_NOTE = (
    "Ranks ignore the size of a difference and include the untuned entries, so their verdicts can "
    "differ from those by loss. Each dataset counts once. A win rate is the fraction of pairwise "
    "comparisons won."
)


def describe_part_details(
    leaderboards: list[DatasetLeaderboard], pool: PooledLeaderboard | None
) -> list[Section]:
    """Return the collapsed sections for the `leaderboards` of one part, which `pool` pools."""
    rank_blocks = [
        block
        for ranking in build_rankings(leaderboards)
        for block in _describe_ranking(leaderboards[0].results, ranking)
    ]
    comparisons, searches = list[Block](), _describe_equal_time(leaderboards)
    if pool:
        if len(pool.entries) > MAX_SUMMARY_ENTRIES:
            comparisons.append(build_leaderboard_table(pool, None))
        comparisons += [*describe_factors(pool), *describe_all_pairs(pool)]
        searches.insert(0, build_progress_chart(pool.leaderboards))
    return [
        Section("Comparisons across datasets", comparisons),
        Section("Mean ranks", [_RANKING_NOTE, *rank_blocks] if rank_blocks else []),
        Section("Searches across datasets", searches),
    ]


def _describe_ranking(results: ResultData, ranking: Ranking) -> list[Block]:
    def parse_level(level: str) -> str | Entry:
        return Entry.parse(level) if ranking.factor == "entry" else level

    verdicts = {
        level: ranking.get_verdict(level).replace("undecided", "not significant")
        for level in ranking.mean_ranks
    }
    rows = [
        {
            ranking.factor: format_name(results, parse_level(level)),
            "mean rank": f"{mean_rank:.2f}",
            "win rate": f"{ranking.win_rates[level]:.0%}",
        }
        | ({"verdict": verdicts[level]} if ranking.is_tested else {})
        for level, mean_rank in ranking.mean_ranks.items()
    ]
    if ranking.is_tested:
        worse_count = Counter(verdicts.values())["worse"]
        verb = "ranks" if worse_count == 1 else "rank"
        conclusion = f"Of the others, {worse_count or 'none'} {verb} significantly lower."
    else:
        has_enough_datasets = ranking.dataset_count >= MIN_DATASETS_TO_GENERALIZE
        missing = "random streams" if has_enough_datasets else "datasets"
        conclusion = f"There are too few {missing} for a test of the ranks."
    unranked = format_name_list(results, map(parse_level, ranking.unranked), len(ranking.unranked))
    names = [results.suite.get_display_name(parse_level(level)) for level in ranking.mean_ranks]
    return [
        join_sentences(
            f"No {ranking.factor} has a better mean rank over the {ranking.dataset_count} datasets "
            f"than {rows[0][ranking.factor]}.",
            conclusion,
            f"These lack a score on some dataset: {unranked}." if unranked else "",
        ),
        Table(f"Mean rank of each {ranking.factor}", rows, [ranking.factor, "verdict"]),
        build_rank_chart(ranking, names),
    ]


def _describe_equal_time(leaderboards: list[DatasetLeaderboard]) -> list[Block]:
    """Compare optimizers at fractions of Optuna's search time, if trials have held-out scores."""
    results, part = leaderboards[0].results, leaderboards[0].part
    ratios_by_optimizer = compute_ratios_to_optuna(leaderboards) if part.report.anytime else {}
    if not ratios_by_optimizer:
        return []
    optuna = find_optimizer_by_use(part, "optuna") or ""
    name, dataset_count = format_name(results, optuna), len(ratios_by_optimizer[optuna].datasets)
    headers = list(map(format_time_fraction, TIME_FRACTIONS))
    rows = [
        {"optimizer": format_name(results, optimizer)}
        | {
            header: format_loss_ratio(estimate.value, estimate.get_half_width(), "+")
            for header, estimate in zip(headers, ratios.average_over_datasets(), strict=True)
        }
        | {"total time": format_quantity(math.exp(ratios.seconds.mean()), "×")}
        for optimizer, ratios in ratios_by_optimizer.items()
    ]
    blocks: list[Block] = [
        f"This table gives the held-out loss of a search that is stopped at a fraction of {name}'s "
        f"time, relative to {name}'s final loss, so negative is better. Each value is a geometric "
        f"mean over {dataset_count} datasets, with an uncorrected 95% confidence interval. The "
        "first trial always counts. A dash means that some run had no result. The total time is "
        f"relative to {name}'s.",
        Table("Losses at equal time", rows, ["optimizer"]),
    ]
    for index in _BREAKDOWN_INDICES:
        blocks += [
            f"These are the losses by dataset and by model {headers[index]}.",
            _build_breakdown_table(results, ratios_by_optimizer, index),
        ]
    return blocks


def _build_breakdown_table(
    results: ResultData, ratios_by_optimizer: dict[str, EqualTimeRatios], fraction_index: int
) -> Table:
    """Return the relative losses at `TIME_FRACTIONS[fraction_index]`, by dataset and by model."""
    rows: dict[str, dict[str, str]] = {}
    for optimizer, ratios in ratios_by_optimizer.items():
        losses = ratios.losses[..., fraction_index]
        names = [
            *map(escape_markdown, ratios.datasets),
            *(f"all, with {format_name(results, model)}" for model in ratios.models),
        ]
        log_ratios = np.concatenate([losses.mean(axis=1), losses.mean(axis=0)])
        for name, log_ratio in zip(names, log_ratios, strict=True):
            row = rows.setdefault(name, {"dataset": name})
            row[format_name(results, optimizer)] = format_loss_ratio(log_ratio, sign="+")
    title = f"Losses {format_time_fraction(TIME_FRACTIONS[fraction_index])}"
    return Table(title, list(rows.values()), ["dataset"])
