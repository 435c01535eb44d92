"""Diagnostics of the recommended entry: its parameters, thresholds, curves and importances."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench import catalog
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.metrics import METRICS, Array, find_best_threshold, predict_classes
from bench.storage.tables import extract_arrays
from bench.suite.schema import Entry, ModelSpec

_LOW_RECALL = 0.6
_MIN_F1_GAIN = 0.02


class ThresholdMetrics(NamedTuple):
    """The classification metrics at one decision threshold."""

    threshold: float
    predicted_positive_rate: float
    precision: float
    recall: float
    f1: float
    accuracy: float


class FinalModelConfig(NamedTuple):
    """A suite's `[model]` table that reproduces a final fit, and its ensemble weight."""

    model_config: dict[str, Any]
    weight: int = 1


@dataclass(frozen=True)
class EntryDiagnostics:
    """One entry's unweighted predictions under its first seed, with each row counted once."""

    leaderboard: DatasetLeaderboard
    entry: Entry
    runs: pd.DataFrame
    y: Array
    prediction: Array
    thresholds: Array
    """The decision threshold of each row's run."""
    predicted_classes: Array
    """The stored class indices, which an estimator's own `predict` may have decided."""

    def select_segments(self, kind: str) -> pd.DataFrame:
        """Return the stored segments of `kind`, which is "worst" or "time"."""
        stored = self.leaderboard.results.segments
        rows = self.leaderboard.group_by_entry(stored).get(self.entry, stored[:0])
        return rows[rows["kind"] == kind]

    @cached_property
    def confusion(self) -> Array:
        """The confusion matrix, with true classes as rows and predicted classes as columns."""
        class_count = len(self.leaderboard.dataset.classes)
        flat_indices = self.y * class_count + self.predicted_classes
        return np.bincount(flat_indices, minlength=class_count**2).reshape(class_count, class_count)

    def evaluate_threshold(self, threshold: float) -> ThresholdMetrics:
        """Return the metrics of a binary task at `threshold`."""
        positive_rate = float(predict_classes(self.prediction, threshold).mean())
        scores = (
            METRICS[name].score(self.y, self.prediction, None, threshold)
            for name in ThresholdMetrics._fields[2:]
        )
        return ThresholdMetrics(threshold, positive_rate, *scores)

    @cached_property
    def best_f1_metrics(self) -> ThresholdMetrics:
        """The metrics at the threshold that maximizes F1 on these rows, so slightly optimistic."""
        return self.evaluate_threshold(
            float(f"{find_best_threshold(METRICS['f1'], self.y, self.prediction, None):.2g}")
        )

    @property
    def has_low_minority_recall(self) -> bool:
        """Whether recall of a minority class is low at 0.5, and a lower threshold improves F1."""
        if self.leaderboard.dataset.task != "binary" or (self.thresholds != 0.5).any():
            return False
        default, best = self.evaluate_threshold(0.5), self.best_f1_metrics
        is_rare, has_skill = self.y.mean() < 0.5, best.precision > 1.5 * self.y.mean()
        is_better = best.threshold < 0.5 and best.f1 >= default.f1 + _MIN_F1_GAIN
        return bool(is_rare and has_skill and default.recall < _LOW_RECALL and is_better)


def build_entry_diagnostics(
    leaderboard: DatasetLeaderboard, entry: Entry | None
) -> EntryDiagnostics | None:
    """Return the diagnostics of `entry`, or None without held-out predictions."""
    stored = leaderboard.results.predictions
    if entry is None or leaderboard.dataset.optimistic or stored.empty:
        return None
    runs = leaderboard.runs[entry]
    runs = runs[runs["seed"] == runs["seed"].iloc[0]]
    is_entry = (stored["model"] == entry.model) & (stored["optimizer"] == entry.optimizer)
    rows = leaderboard.select_rows(stored[is_entry & (stored["seed"] == runs["seed"].iloc[0])])
    if (rows := rows.drop_duplicates("row")).empty:
        return None
    y, prediction = extract_arrays(rows, list(leaderboard.dataset.classes))
    if leaderboard.dataset.classes and y.min() < 0:
        return None
    thresholds = rows["fold"].map(runs.set_index("fold")["threshold"]).to_numpy(float)
    classes = list(leaderboard.dataset.classes)
    predicted = (
        extract_arrays(rows.assign(label=rows["predicted_class"]), classes)[0] if classes else y[:0]
    )
    return EntryDiagnostics(leaderboard, entry, runs, y, prediction, thresholds, predicted)


def get_final_configs(leaderboard: DatasetLeaderboard, entry: Entry) -> dict[str, FinalModelConfig]:
    """Return the configuration of each final model in the first run of `entry`, by name."""
    run, part = leaderboard.runs[entry].iloc[0], leaderboard.part
    params = json.loads(run["params"])
    if entry in part.searched_entries:
        resolved = json.loads(run["resolved"]) if pd.notna(run["resolved"]) else {}
        return {
            "winner": FinalModelConfig(
                _build_model_config(leaderboard, entry.model, resolved | params, run["rounds"])
            )
        }
    configs = {}
    for position, pick in enumerate(params.get("picked", []), start=1):
        model, choice = Entry.parse(pick["entry"]).model, pick["choice"]
        model_config = _build_model_config(
            leaderboard, model, choice["resolved"] | choice["params"], choice["rounds"]
        )
        configs[f"{model}-{position}"] = FinalModelConfig(
            model_config | {"seed": pick["seed"]}, pick["weight"]
        )
    if configs:
        return configs
    members = [
        member for member in part.searched_entries if str(member) in params.get("members", [])
    ]
    for member in members:
        config = get_final_configs(leaderboard, member)["winner"]
        seeded = {
            f"{member}-{seed}": FinalModelConfig(config.model_config | {"seed": seed})
            for seed in params.get("seeds", [])
        }
        configs |= seeded or {str(member): config}
    return configs


def _build_model_config(
    leaderboard: DatasetLeaderboard, model: str, params: dict[str, Any], rounds: Any
) -> dict[str, Any]:
    spec = leaderboard.part.model.get(model, ModelSpec(use=model))
    if spec.use in catalog.BOOSTERS:  # All three accept the first spelling.
        params = {
            name: value for name, value in params.items() if name not in catalog.ROUND_COUNT_PARAMS
        }
        params[catalog.ROUND_COUNT_PARAMS[0]] = int(rounds)
    elif round_parameter := leaderboard.dataset.round_parameters.get(model):
        params = params | {round_parameter: int(rounds)}
    settings = spec.model_dump(include={"use", "seed", "objective"}, exclude_none=True)
    return settings | {"params": params}


_CURVE_POINT_COUNT = 100
_BIN_COUNT = 10


@dataclass(frozen=True)
class Curve:
    """A diagnostic curve, with the reference line of a random or a perfect model."""

    title: str
    axes: tuple[str, str]
    x: Any
    y: Any
    reference: tuple[Sequence[float], Sequence[float]] | None = None
    band: tuple[Array, Array] | None = None
    names: Sequence[str] = ()
    """Tick labels that replace the values of `x`."""


def build_diagnostic_curves(diagnostics: EntryDiagnostics) -> list[Curve]:
    """Return four curves for a classifier, or three for a regressor."""
    if not diagnostics.leaderboard.dataset.classes:
        return _build_residual_curves(diagnostics.y, diagnostics.prediction)
    is_positive, scores = diagnostics.y == 1, diagnostics.prediction
    if scores.ndim > 1:  # Each row counts once for each class.
        is_positive = (diagnostics.y[:, None] == np.arange(scores.shape[1])).ravel()
        scores = scores.ravel()
    return _build_classification_curves(is_positive, scores) if 0 < is_positive.mean() < 1 else []


def build_error_over_time(diagnostics: EntryDiagnostics) -> list[Curve]:
    """Return the curve of the error by time span, if the dataset has a time column."""
    if len(spans := diagnostics.select_segments("time")) < 2:
        return []
    x, overall = np.arange(len(spans)), spans["overall"].iloc[0]
    axes, reference = ("", get_segment_loss_name(diagnostics)), ([0, x[-1]], [overall, overall])
    return [
        Curve("Error over time", axes, x, spans["loss"], reference, names=list(spans["segment"]))
    ]


def get_segment_loss_name(diagnostics: EntryDiagnostics) -> str:
    """Return the name of the loss that the segments report."""
    return "log loss" if diagnostics.leaderboard.dataset.classes else "absolute error"


def _build_classification_curves(is_positive: Array, scores: Array) -> list[Curve]:
    order = np.argsort(-scores, kind="stable")
    # A threshold cannot separate rows with equal scores.
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))
    true_positives = is_positive[order].cumsum()[ends]
    path_length = true_positives / is_positive.sum() + (ends + 1) / len(is_positive)
    points = np.unique(
        np.searchsorted(path_length, np.linspace(0, 2, _CURVE_POINT_COUNT + 1)[1:] - 1e-9)
    )
    true_positives, predicted_positives = true_positives[points], ends[points] + 1
    recall, prevalence = true_positives / is_positive.sum(), is_positive.mean()
    false_positive_rate = (predicted_positives - true_positives) / (~is_positive).sum()
    precision, unit_range = true_positives / predicted_positives, [0, 1]
    return [
        Curve(
            "ROC curve",
            ("false positive rate", "recall"),
            [0, *false_positive_rate],
            [0, *recall],
            (unit_range, unit_range),
        ),
        Curve(
            "Precision–recall curve",
            ("recall", "precision"),
            recall,
            precision,
            (unit_range, [prevalence, prevalence]),
        ),
        _build_calibration_curve(scores, is_positive),
        Curve(
            "Lift",
            ("predicted positive rate", "lift"),
            predicted_positives / len(is_positive),
            precision / prevalence,
            (unit_range, [1, 1]),
        ),
    ]


def _build_residual_curves(y: Array, prediction: Array) -> list[Curve]:
    residuals, bins = y - prediction, _split_into_deciles(prediction)
    centers = [prediction[rows].mean() for rows in bins]
    low, median, high = np.transpose(
        [np.quantile(residuals[rows], [0.1, 0.5, 0.9]) for rows in bins]
    )
    counts, edges = np.histogram(residuals, 30, tuple(np.quantile(residuals, [0.01, 0.99])))
    steps, heights = edges.repeat(2)[1:-1], counts.repeat(2)
    zero_line = [centers[0], centers[-1]], [0, 0]
    return [
        _build_calibration_curve(prediction, y),
        Curve(
            "Residuals: median, 10% to 90%",
            ("predicted", "residual"),
            centers,
            median,
            zero_line,
            (low, high),
        ),
        Curve(
            "Residuals: the middle 98%",
            ("observed − predicted", "rows"),
            steps,
            heights,
            band=(0 * heights, heights),
        ),
    ]


def _build_calibration_curve(predicted: Array, observed: Array) -> Curve:
    x, y = np.transpose(
        [(predicted[rows].mean(), observed[rows].mean()) for rows in _split_into_deciles(predicted)]
    )
    ends = [x.min(), x.max()]
    return Curve("Calibration", ("predicted", "observed"), x, y, (ends, ends))


def _split_into_deciles(predicted: Array) -> list[Array]:
    """Return the row indices of each decile of `predicted`. Equal predictions stay together."""
    deciles = np.searchsorted(
        np.quantile(predicted, np.arange(1, _BIN_COUNT) / _BIN_COUNT), predicted
    )
    return [np.flatnonzero(deciles == decile) for decile in np.unique(deciles)]


_RUN_COLUMNS = ["model", "optimizer", "seed", "fold"]


def build_importance_table(
    leaderboard: DatasetLeaderboard, column: str = "importance"
) -> pd.DataFrame:
    """Return a row for each run of a ranked entry, with the features by mean importance.

    A run stores only its most important features, so any other counts as 0.
    """
    rows = leaderboard.select_rows(leaderboard.results.importances).dropna(
        subset=[column, "feature"]
    )
    table = rows.groupby([*_RUN_COLUMNS, "feature"])[column].sum().unstack(fill_value=0)
    table = table[[run[:2] in leaderboard.ranks for run in table.index]] if len(table) else table
    return table[table.mean().sort_values(ascending=False, kind="stable").index]
