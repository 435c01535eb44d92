"""Charts of the searches' progress by trial and by time, with confidence bands."""

from dataclasses import replace

import numpy as np

from bench.analysis.curves import (
    MeanCurve,
    SearchCost,
    SearchCurves,
    choose_trial_counts,
    estimate_mean_curve,
)
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.optimizers import (
    CURVE_TIME_FRACTIONS,
    LOSS_LABELS,
    AnytimePerformance,
    OptimizerLeaderboard,
)
from bench.report.charts.palette import Palette
from bench.report.charts.scores import RECOMMENDED_STYLE
from bench.report.document import Axis, Chart, Panel, Series, Style
from bench.report.formatting import format_name
from bench.suite.schema import Entry

_TITLE = "Search progress"
_LOSS_AXIS = Axis("relative loss (%)")
_TRIAL_AXIS = Axis("trials", is_log=True)
_COST_AXES: dict[SearchCost, Axis] = {
    "trials": _TRIAL_AXIS,
    "seconds": Axis("fraction of the mean search time", is_log=True),
}


def build_progress_chart(leaderboards: list[DatasetLeaderboard]) -> Chart | None:
    """Chart the loss of the best trial so far, averaged over the datasets of `leaderboards`."""
    searches, palette = SearchCurves(leaderboards), Palette(leaderboards[0].results)
    if not searches.names:
        return None
    styles = [
        palette.get_entry_style(name)
        if isinstance(name, Entry)
        else palette.get_optimizer_style(name)
        for name in searches.names
    ]
    panels = []
    for score, label in LOSS_LABELS.items():
        for cost, axis in _COST_AXES.items():
            curves = searches.estimate_curves(cost, score)
            if any(np.isfinite(curve.mean).any() for curve in curves):
                series = list(map(_build_band, styles, curves))
                panels.append(Panel(label.capitalize(), axis, _LOSS_AXIS, series))
    return Chart(
        _TITLE,
        panels,
        "The curves show the loss of the best trial so far, relative to the mean final loss of the "
        "compared searches in the same run. A search's first trial always counts. The bands are "
        "pointwise 95% confidence intervals over "
        f"{'datasets' if searches.generalizes else 'runs, if there are several'}.",
    )


def build_replay_progress_chart(leaderboard: OptimizerLeaderboard) -> Chart | None:
    """Chart each optimizer's losses by trial and by time, relative to the baseline optimizer."""
    if not leaderboard.ranked:
        return None
    anytime, palette = AnytimePerformance(leaderboard), Palette(leaderboard.results)
    styles = list(map(palette.get_optimizer_style, leaderboard.ranked))
    trial_counts = choose_trial_counts(
        max(leaderboard.average_column(name, "trials") for name in leaderboard.ranked)
    )
    in_range = (CURVE_TIME_FRACTIONS >= 0.1) & (CURVE_TIME_FRACTIONS <= 1.5)
    time_axis, panels = Axis("relative search time", is_log=True), []
    for loss, label in LOSS_LABELS.items():
        by_trial = (
            estimate_mean_curve(
                trial_counts, [anytime.compute_trial_curves(name, loss, trial_counts)]
            )
            for name in leaderboard.ranked
        )
        by_time = (
            estimate_mean_curve(
                CURVE_TIME_FRACTIONS[in_range],
                [anytime.compute_time_curves(name, loss)[:, in_range]],
            )
            for name in leaderboard.ranked
        )
        for axis, curves in ((_TRIAL_AXIS, by_trial), (time_axis, by_time)):
            series = list(map(_build_band, styles, curves))
            panels.append(Panel(label.capitalize(), axis, _LOSS_AXIS, series))
    reference = format_name(leaderboard.results, leaderboard.baseline_optimizer)
    return Chart(
        _TITLE,
        panels,
        "The curves show the loss of the best trial so far. Losses and times are relative to the "
        f"complete search of {reference}. The bands are pointwise 95% confidence intervals over "
        "seeds.",
    )


def build_replay_cost_chart(leaderboard: OptimizerLeaderboard, recommended: str) -> Chart | None:
    """Chart each optimizer's final inner loss against its search time."""
    if not leaderboard.pairs:
        return None
    palette, best = Palette(leaderboard.results), leaderboard.ranked[0]
    unit, series = leaderboard.baseline_optimizer, []
    for rank, name in enumerate(leaderboard.ranked, 1):
        x = [leaderboard.compute_time_ratio(name, unit)]
        y = [-100 * leaderboard.compare_optimizers(name, best, "cv_score").value]
        style = palette.get_optimizer_style(name)
        series.append(Series("points", style, x, y, labels=[str(rank)]))
        if name == recommended:
            series.append(Series("rings", RECOMMENDED_STYLE, x, y))
    time_axis = Axis("relative search time", is_log=True)
    return Chart(
        "Inner loss against search time",
        [Panel("", time_axis, replace(_LOSS_AXIS, title="gap to the best (%)"), series)],
        "Each number is an optimizer's rank. The lower left corner is best.",
    )


def _build_band(style: Style, curve: MeanCurve) -> Series:
    mean, half_width = 100 * curve.mean, 100 * curve.half_width
    return Series("line", style, curve.x, mean, interval=(mean - half_width, mean + half_width))
