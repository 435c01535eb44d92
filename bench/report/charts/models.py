"""Charts of the final models: learning curves, feature importances and prediction errors."""

import numpy as np

from bench.analysis.diagnostics import Curve, EntryDiagnostics, build_importance_table
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.metrics import LOSS
from bench.report.charts.palette import NEUTRAL_STYLE, Palette
from bench.report.document import Axis, Chart, Panel, Series, Style
from bench.report.formatting import format_metric_name

_MAX_FEATURES = 10
_MAX_HEAT_MAP_CLASSES = 40


def build_learning_curve_chart(leaderboard: DatasetLeaderboard) -> Chart:
    """Chart the held-out loss by round, with a panel per model if one has several entries."""
    stored, palette = (
        leaderboard.group_by_entry(leaderboard.results.curves),
        Palette(leaderboard.results),
    )
    entries = [entry for entry in leaderboard.entries if entry in stored]
    has_model_panels = len({entry.model for entry in entries}) <= len(entries) / 2
    series_by_title: dict[str, list[Series]] = {}
    for entry in entries:
        title, style = "", palette.get_entry_style(entry)
        if has_model_panels:
            title = palette.get_model_style(entry.model).name
            style = palette.get_optimizer_style(entry.optimizer)
        rounds, losses = stored[entry]["round"], stored[entry]["loss"]
        series = Series("line" if len(rounds) > 1 else "points", style, rounds, losses)
        series_by_title.setdefault(title, []).append(series)
    x = Axis("boosting round", is_log=True)
    y = Axis(f"held-out {format_metric_name(LOSS[leaderboard.dataset.task])}")
    return Chart(
        "Learning curves",
        [Panel(title, x, y, series) for title, series in series_by_title.items()],
        "The curves are those of the first seed and fold.",
        column_count=3,
    )


def build_importance_chart(leaderboard: DatasetLeaderboard) -> Chart | None:
    """Chart the importances and mean absolute SHAP values of the top features, by model."""
    tables = {
        title: table
        for title, column in (("fraction of importance", "importance"), ("mean |SHAP|", "shap"))
        if (table := build_importance_table(leaderboard, column)).size
    }
    if not tables:
        return None
    features = list(next(iter(tables.values())).columns[:_MAX_FEATURES])
    stored_models = {model for table in tables.values() for model in table.index.unique("model")}
    models = list(
        dict.fromkeys(model for model, _ in leaderboard.entries if model in stored_models)
    )
    palette, panels = Palette(leaderboard.results), []
    for title, table in tables.items():
        series = []
        for index, model in enumerate(models):
            if len(rows := table[table.index.get_level_values("model") == model]):
                values = rows.reindex(columns=features, fill_value=0.0)
                low, median, high = np.quantile(values, [0, 0.5, 1], axis=0)
                y = np.arange(len(features)) + 0.75 * ((index + 0.5) / len(models) - 0.5)
                style = palette.get_model_style(model)
                series.append(Series("points", style, median, y, interval=(low, high)))
        panels.append(Panel("", Axis(title), Axis(categories=features), series))
    return Chart(
        "Feature importance",
        panels,
        "The points and bars are the median and the range over each model's runs. "
        "The SHAP values are those of the first seed and fold.",
        row_scale=max(1, 0.5 + 0.35 * len(models)),
    )


def build_curve_chart(title: str, diagnostics: EntryDiagnostics, curves: list[Curve]) -> Chart:
    """Chart the diagnostic `curves` in the color of the diagnosed model."""
    palette = Palette(diagnostics.leaderboard.results)
    style, panels = Style("", palette.get_model_style(diagnostics.entry.model).color), []
    for curve in curves:
        series = [Series("line", style, curve.x, curve.y, interval=curve.band)]
        series += [Series("dashes", NEUTRAL_STYLE, *curve.reference)] if curve.reference else []
        x = Axis(curve.axes[0], categories=curve.names)
        panels.append(Panel(curve.title, x, Axis(curve.axes[1]), series))
    return Chart(title, panels)


def build_confusion_chart(diagnostics: EntryDiagnostics) -> Chart:
    """Chart the confusion matrix of the largest classes, normalized by true class."""
    matrix, classes = diagnostics.confusion, list(diagnostics.leaderboard.dataset.classes)
    totals = matrix.sum(axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MAX_HEAT_MAP_CLASSES])
    fractions = (matrix / np.maximum(totals, 1)[:, None])[np.ix_(shown, shown)]
    names = [classes[index] for index in shown]
    axes = Axis("predicted class", categories=names), Axis("true class", categories=names)
    caption = "The intensity of a cell is its fraction of the rows of the true class."
    if len(shown) < len(classes):
        caption += f" These are the largest {len(shown)} of {len(classes):,} classes."
    return Chart("Confusion matrix", [Panel("", *axes, heat_map=fractions)], caption)
