"""The parameters and the prediction errors of a dataset's recommended entry."""

from textwrap import indent

import numpy as np
import pandas as pd
import tomli_w

from bench.analysis.diagnostics import (
    EntryDiagnostics,
    build_diagnostic_curves,
    build_entry_diagnostics,
    build_error_over_time,
    get_final_configs,
    get_segment_loss_name,
)
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.report.charts.models import build_confusion_chart, build_curve_chart
from bench.report.document import Block, Table, add_caption
from bench.report.formatting import (
    compute_decimal_places,
    format_count,
    format_metric_value,
    format_name,
    format_number,
    format_quantity,
    format_ranking_metric,
)
from bench.report.markup import escape_markdown, join_items, join_sentences
from bench.suite.schema import Entry

_MAX_TABULATED_CLASSES = 12
_DECISION_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_THRESHOLD_HEADERS = {
    "predicted_positive_rate": "predicted positive",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "accuracy": "accuracy",
}
"""The column header for each field of `ThresholdMetrics`."""


def describe_threshold_advice(diagnostics: EntryDiagnostics | None) -> str:
    """Suggest tuning the decision threshold if 0.5 gives a low recall on the minority class."""
    if diagnostics is None or not diagnostics.has_low_minority_recall:
        return ""
    recall, tuned = diagnostics.evaluate_threshold(0.5).recall, diagnostics.best_f1_metrics
    leaderboard = diagnostics.leaderboard
    return (
        f"**At the threshold of 0.5, {format_name(leaderboard.results, diagnostics.entry)} has a "
        f"recall of only {recall:.0%}.** At {tuned.threshold:g}, its recall is {tuned.recall:.0%} "
        f"and its precision is {tuned.precision:.0%}. To tune the threshold on the training rows, "
        "add `--threshold f1`."
    )


def describe_recommended_model(leaderboard: DatasetLeaderboard, entry: Entry | None) -> list[Block]:
    """Return the parameters of `entry` and, if its predictions are stored, their errors."""
    if entry is None or leaderboard.is_optimistic:
        return []
    blocks = _describe_parameters(leaderboard, entry)
    if diagnostics := build_entry_diagnostics(leaderboard, entry):
        curves, time_curves = (
            build_diagnostic_curves(diagnostics),
            build_error_over_time(diagnostics),
        )
        blocks += [
            *_describe_folds(diagnostics),
            _describe_rows(diagnostics),
            *_describe_confusion(diagnostics),
            build_curve_chart("Prediction errors", diagnostics, curves),
            build_curve_chart("Drift", diagnostics, time_curves),
            *_describe_thresholds(diagnostics),
            *_describe_segments(diagnostics),
        ]
    return blocks


def _describe_parameters(leaderboard: DatasetLeaderboard, entry: Entry) -> list[Block]:
    """Return the first run's final models as TOML tables for a suite."""
    configs = get_final_configs(leaderboard, entry)
    weights = [str(config.weight) for config in configs.values()]
    caption = join_sentences(
        f"These are the parameters of {format_name(leaderboard.results, entry)} in its first run, "
        "for a suite with the optimizer `default`.",
        "Each run chose its own, and `export` chooses again on all rows."
        if leaderboard.runs[entry]["params"].nunique() > 1
        else "",
        f"The models' weights are {join_items(weights, len(weights))}."
        if {*weights} - {"1"}
        else "",
    )
    document = {"model": {name: config.model_config for name, config in configs.items()}}
    return [caption, indent(tomli_w.dumps(document).strip(), "    ")]


def _describe_folds(diagnostics: EntryDiagnostics) -> list[Block]:
    leaderboard = diagnostics.leaderboard
    rows = [
        {
            "fold": str(run["fold"]),
            format_ranking_metric(leaderboard): format_metric_value(
                leaderboard, run[leaderboard.metric]
            ),
            "trees": format_number(np.nan if pd.isna(run["trees"]) else run["trees"], 0),
            "wall time": format_quantity(run["seconds"], " s"),
        }
        for run in diagnostics.runs.to_dict("records")
    ]
    order = ", in chronological order" if leaderboard.split_design.spec.time else ""
    table = Table("Scores by fold", rows if len(rows) > 1 else [])
    return add_caption(f"These are its scores by fold{order}.", table)


def _describe_rows(diagnostics: EntryDiagnostics) -> str:
    """Describe the rows that the diagnostics use, and the thresholds of their predicted classes."""
    dataset, spec = diagnostics.leaderboard.dataset, diagnostics.leaderboard.split_design.spec
    row_count = format_count(len(diagnostics.y), "held-out row")
    text = f"The errors are those of the {row_count} of the first seed"
    text += ", without their weights." if spec.weight else "."
    thresholds = [f"{value:.3g}" for value in diagnostics.runs["threshold"].dropna()]
    if dataset.task == "multiclass":
        text += " In the curves, each row counts once for each class."
    elif dataset.classes and len(set(thresholds)) > 1:
        text += (
            " The confusion matrix uses each fold's own decision threshold: "
            f"{join_items(thresholds, 10)}."
        )
    elif dataset.classes and thresholds:
        text += f" The confusion matrix uses the decision threshold {thresholds[0]}."
    return text


def _describe_confusion(diagnostics: EntryDiagnostics) -> list[Block]:
    """Return the confusion matrix as a table or, for many classes, as a heat map."""
    classes = list(map(escape_markdown, diagnostics.leaderboard.dataset.classes))
    if not classes:
        return []
    matrix = diagnostics.confusion
    if len(classes) <= _MAX_TABULATED_CLASSES:
        rows = [
            {"true class": classes[index]}
            | {
                f"predicted {name}": f"{count:,}"
                for name, count in zip(classes, counts, strict=True)
            }
            | {"recall": f"{counts[index] / counts.sum():.0%}" if counts.any() else ""}
            for index, counts in enumerate(matrix)
        ]
        return [Table("Confusion matrix", rows, ["true class"])]
    error_counts = matrix * (1 - np.eye(len(classes), dtype=int))
    flat_indices = np.argsort(-error_counts.ravel(), kind="stable")[:_MAX_TABULATED_CLASSES]
    rows = [
        {"true class": classes[actual], "predicted class": classes[predicted], "rows": f"{count:,}"}
        for actual, predicted in (divmod(int(index), len(classes)) for index in flat_indices)
        if (count := error_counts[actual, predicted])
    ]
    table = Table("Most frequent errors", rows, ["true class", "predicted class"])
    return [
        build_confusion_chart(diagnostics),
        *add_caption("These are the most frequent errors.", table),
    ]


def _describe_thresholds(diagnostics: EntryDiagnostics) -> list[Block]:
    if diagnostics.leaderboard.dataset.task != "binary":
        return []
    best_threshold = diagnostics.best_f1_metrics.threshold
    rows = [
        {
            "threshold": f"{metrics.threshold:g}"
            + (" (best F1 on these rows)" if metrics.threshold == best_threshold else "")
        }
        | {header: f"{getattr(metrics, field):.1%}" for field, header in _THRESHOLD_HEADERS.items()}
        for metrics in map(
            diagnostics.evaluate_threshold, sorted({*_DECISION_THRESHOLDS, best_threshold})
        )
        if metrics.predicted_positive_rate
    ]
    return [Table("Metrics by decision threshold", rows, ["threshold"])]


def _describe_segments(diagnostics: EntryDiagnostics) -> list[Block]:
    rows = [
        {
            "feature": escape_markdown(segment["feature"]),
            "values": escape_markdown(segment["segment"]),
            "rows": f"{segment['rows']:,}",
            get_segment_loss_name(diagnostics): format_number(
                segment["loss"], compute_decimal_places("mae", segment["overall"])
            ),
            "relative to all rows": format_quantity(segment["loss"] / segment["overall"], "×"),
        }
        for segment in diagnostics.select_segments("worst").to_dict("records")
    ]
    return add_caption(
        "The loss is significantly higher on these segments of the data.",
        Table("Segments with a high loss", rows, ["feature", "values"]),
    )
