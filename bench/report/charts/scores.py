"""Charts of scores against costs, of confidence intervals, and of mean ranks."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from bench.analysis.leaderboard import DatasetLeaderboard, compute_score_interval
from bench.analysis.pooled import Leaderboard, PooledLeaderboard, Ranking
from bench.report.charts.palette import GRAY, NEUTRAL_STYLE, Palette
from bench.report.document import Axis, Chart, Panel, Series, Style
from bench.report.formatting import format_quantity, format_score_name
from bench.suite.schema import Entry

_COST_LABELS = {"seconds": ("wall time", " (s)"), "trees": ("tree count", "")}
"""The name and unit of each cost column of the runs table."""
RECOMMENDED_STYLE = Style("recommended", GRAY)


def build_cost_chart(
    leaderboard: Leaderboard, column: Literal["seconds", "trees"], recommended: Entry | None
) -> Chart | None:
    """Chart each entry's score against the mean of `column`, with the Pareto front."""
    costs = {
        entry: cost
        for entry in leaderboard.ranked
        if (cost := leaderboard.average_column(entry, column)) > 0
    }
    if len(costs) < 2:
        return None
    (cost_name, unit), palette = _COST_LABELS[column], Palette(leaderboard.results)
    score_name, scores = _get_plotted_scores(leaderboard)
    front = find_pareto_front(leaderboard, costs)
    front_costs = [cost for entry in front for cost in [costs[entry]] * 2]
    series = [
        Series(
            "dashes",
            Style("Pareto front", GRAY),
            [*front_costs[1:], max(costs.values())],
            [score for entry in front for score in [scores[entry]] * 2],
        )
    ]
    for entry, cost in costs.items():
        style = palette.get_entry_style(entry)
        tooltip = f"{style.name}\n{score_name}: {scores[entry]:.4g}"
        series.append(
            Series(
                "points",
                replace(style, name=""),
                [cost],
                [scores[entry]],
                labels=[str(leaderboard.ranks[entry])],
                tooltips=[f"{tooltip}\n{cost_name}{unit}: {format_quantity(cost)}"],
            )
        )
    if recommended in costs:
        series.append(
            Series("rings", RECOMMENDED_STYLE, [costs[recommended]], [scores[recommended]])
        )
    entries = [entry for entry in leaderboard.entries if entry in costs]
    legend = [
        *(
            Series("line", replace(palette.get_model_style(model), variant=0))
            for model, _ in entries
        ),
        *(
            Series("points", replace(palette.get_optimizer_style(optimizer), color=GRAY))
            for _, optimizer in entries
        ),
    ]
    is_higher_better = isinstance(leaderboard, DatasetLeaderboard) and leaderboard.get_sign() > 0
    panel = Panel("", Axis(cost_name + unit, is_log=True), Axis(score_name), legend + series)
    return Chart(
        f"Score against {cost_name}",
        [panel],
        "Each number is an entry's rank. "
        f"The {'upper' if is_higher_better else 'lower'} left corner is best.",
    )


def find_pareto_front(leaderboard: Leaderboard, costs: Mapping[Entry, float]) -> list[Entry]:
    """Return the entries that rank above every cheaper entry, in ascending order of `costs`."""
    front, best_rank = [], math.inf
    for entry in sorted(costs, key=lambda entry: (costs[entry], leaderboard.ranks[entry])):
        if leaderboard.ranks[entry] < best_rank:
            front.append(entry)
            best_rank = leaderboard.ranks[entry]
    return front


def _get_plotted_scores(leaderboard: Leaderboard) -> tuple[str, dict[Entry, float]]:
    """Return the title of the score axis, and the value of each ranked entry on it."""
    if not isinstance(leaderboard, PooledLeaderboard):
        scores = {entry: leaderboard.get_score(entry) for entry in leaderboard.ranked}
        return format_score_name(leaderboard), scores
    best_score = leaderboard.get_signed_score(leaderboard.ranked[0])
    return "loss above the best entry's (%)", {
        entry: 100 * math.expm1(best_score - leaderboard.get_signed_score(entry))
        for entry in leaderboard.ranked
    }


def build_interval_chart(leaderboard: DatasetLeaderboard) -> Chart | None:
    """Chart each entry's score and its paired difference from the reference or the best entry."""
    if not (entries := leaderboard.ranked):
        return None
    palette, get_name = Palette(leaderboard.results), leaderboard.results.suite.get_display_name
    rows, score_name = Axis(categories=list(map(get_name, entries))), format_score_name(leaderboard)

    def build_point(entry: Entry, value: float, low: float, high: float) -> Series:
        style = Style("", palette.get_model_style(entry.model).color)
        tooltip = f"{get_name(entry)}\n{value:.4g} [{low:.4g}, {high:.4g}]"
        row = entries.index(entry)
        return Series("points", style, [value], [row], interval=([low], [high]), tooltips=[tooltip])

    points = [
        build_point(
            entry,
            leaderboard.get_score(entry),
            *compute_score_interval(leaderboard, entry, leaderboard.metric),
        )
        for entry in entries
    ]
    panels = [Panel("Score", Axis(score_name), rows, points)]
    other = leaderboard.reference or entries[0]
    if gains := leaderboard.compare_all(other):
        points = [build_row_line(0, len(entries))]
        for entry, gain in gains.items():
            value = leaderboard.get_sign() * gain.value
            points.append(
                build_point(entry, value, value - gain.half_width, value + gain.half_width)
            )
        title = f"Difference from the {'reference' if leaderboard.reference else 'best entry'}"
        panels.append(Panel(title, Axis(f"paired difference in {score_name}"), rows, points))
    return Chart("Scores with 95% confidence intervals", panels)


def build_rank_chart(ranking: Ranking, names: list[str]) -> Chart | None:
    """Chart the mean ranks of `names`, with bars that are one critical difference wide."""
    if not ranking.is_tested:
        return None
    ranks, half_width = list(ranking.mean_ranks.values()), ranking.critical_difference / 2
    interval = [rank - half_width for rank in ranks], [rank + half_width for rank in ranks]
    series = [
        build_row_line(ranks[0] + half_width, len(ranks)),
        Series("points", NEUTRAL_STYLE, ranks, range(len(ranks)), interval=interval),
    ]
    return Chart(
        f"Mean rank of each {ranking.factor}",
        [Panel("", Axis("mean rank"), Axis(categories=names), series)],
        f"Friedman's test gives p = {ranking.p_value:.2g}. Bars that do not overlap differ by more "
        f"than Nemenyi's critical difference of {ranking.critical_difference:.2f}.",
    )


def build_row_line(x: float, row_count: int) -> Series:
    """Return a vertical reference line at `x` across `row_count` categories."""
    return Series("dashes", NEUTRAL_STYLE, [x, x], [-0.5, row_count - 0.5])
