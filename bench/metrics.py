"""Metrics of labels, predictions and row weights, and their delete-a-block jackknife.

Labels are class indices or numbers. Predictions are the positive class's probability (binary),
one probability per class (multiclass) or numbers (regression). The values equal scikit-learn's,
without its input validation, which on a small table costs a large fraction of a fit.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.runtime.outputs import Array as Array
from bench.runtime.outputs import Responses as Responses
from bench.runtime.outputs import Task as Task
from bench.runtime.outputs import predict_classes as predict_classes

MetricFunction = Callable[[Array, Array, Array], Any]

RELATIVE_TOLERANCE = 1e-10
"""The vectorized kernels of different CPUs differ by about 1e-13."""
_CLASSIFICATION: tuple[Task, ...] = ("binary", "multiclass")
_THRESHOLD_COUNT = 100


@dataclass(frozen=True)
class Metric:
    """A named scoring function.

    Attributes:
        name: The name in suites and result tables.
        formula: A function of labels, predictions and weights. A built-in one that
            `needs_classes` takes the per-class counts of `_count_by_class` instead.
        higher_is_better: The direction of improvement.
        tasks: The tasks that it supports.
        needs_classes: Whether it scores predicted classes, and not probabilities.
        source: Identifies `formula`. None for the built-in metric called `name`.
        is_scorer: Whether `formula` also takes the keywords `threshold`, `responses` and `rows`.
    """

    name: str
    formula: MetricFunction
    higher_is_better: bool
    tasks: tuple[Task, ...] = ("binary", "multiclass", "regression")
    needs_classes: bool = False
    source: str | None = None
    is_scorer: bool = False

    @property
    def key(self) -> str:
        return f"{self.name} {self.higher_is_better} {self.needs_classes} {self.source}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle a built-in metric by name."""
        return (
            super().__reduce_ex__(protocol) if self.source else (get_built_in_metric, (self.name,))
        )

    def score(
        self,
        y: Array,
        prediction: Array,
        weight: Array | None = None,
        threshold: float | None = None,
        responses: Responses | None = None,
        rows: Array | None = None,
    ) -> float:
        """Return the metric's value, or NaN where the rows do not define it.

        `rows` are the indices of the scored rows in the table. Only a scorer reads them.
        """
        weight = np.ones(len(y)) if weight is None else weight
        if self.is_scorer:
            formula: Callable[..., Any] = self.formula
            return float(
                formula(y, prediction, weight, threshold=threshold, responses=responses, rows=rows)
            )
        if self.needs_classes:
            classes = predict_classes(prediction, threshold, responses)
            if self.source:
                return float(self.formula(y, classes, weight))
            is_binary = prediction.ndim == 1
            return float(self.formula(*_count_by_class(y, classes, weight, is_binary, self.name)))
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(self.formula(y, np.asarray(prediction, dtype=float), weight))

    def loss(self, score: float) -> float:
        """Return `score`, negated if necessary so that lower is better."""
        return -score if self.higher_is_better else score


def find_best_threshold(metric: Metric, y: Array, prediction: Array, weight: Array | None) -> float:
    """Return the threshold that maximizes `metric`, among 0.5 and the prediction percentiles."""
    candidates = [0.5, *np.quantile(prediction, np.linspace(0, 1, _THRESHOLD_COUNT + 1)[1:-1])]
    return float(max(candidates, key=lambda cutoff: metric.score(y, prediction, weight, cutoff)))


def _count_by_class(
    y: Array, classes: Array, weight: Array, is_binary: bool, name: str
) -> tuple[Array, Array, Array]:
    """Return the weighted true positive, actual and predicted counts of the scored classes."""
    class_count = max(y.max(), classes.max(), 1) + 1
    true_positives = np.bincount(y, weight * (y == classes), class_count)
    actual, predicted = (
        np.bincount(y, weight, class_count),
        np.bincount(classes, weight, class_count),
    )
    only_positive = is_binary and not name.endswith("accuracy")
    is_scored = np.arange(class_count) == 1 if only_positive else actual + predicted > 0
    return true_positives[is_scored], actual[is_scored], predicted[is_scored]


def _average_ratios(numerator: Array, denominator: Array) -> Any:
    return np.divide(
        numerator, denominator, out=np.zeros(len(numerator)), where=denominator > 0
    ).mean()


def _count_by_score(positive: Array, score: Array, weight: Array) -> tuple[Array, Array]:
    """Return the weights of the positives and negatives at each distinct `score`, descending."""
    _, rank = np.unique(-score, return_inverse=True)
    return np.bincount(rank, weight * positive), np.bincount(rank, weight * ~positive)


def _compute_auc(positives: Array, negatives: Array) -> Any:
    outranking = positives.cumsum() - positives / 2
    return (outranking * negatives).sum() / (positives.sum() * negatives.sum())


def _compute_average_precision(positives: Array, negatives: Array) -> Any:
    precision = positives.cumsum() / (positives + negatives).cumsum()
    return np.nansum(precision * positives) / positives.sum()


def _make_one_vs_rest(formula: Callable[[Array, Array], Any]) -> MetricFunction:
    def compute_macro_average(y: Array, prediction: Array, weight: Array) -> Any:
        if prediction.ndim == 1:
            return formula(*_count_by_score(y == 1, prediction, weight))
        totals = (_count_by_score(y == k, prediction[:, k], weight) for k in np.unique(y))
        return np.mean([formula(*pair) for pair in totals])

    return compute_macro_average


def _compute_logloss(y: Array, prediction: Array, weight: Array) -> Any:
    if prediction.ndim == 1:
        label_probability = np.where(y == 1, prediction, 1 - prediction)
    else:
        label_probability = prediction[np.arange(len(y)), y]
    return np.average(-np.log(np.maximum(label_probability, np.finfo(float).eps)), weights=weight)


def _compute_mse(y: Array, prediction: Array, weight: Array) -> Any:
    return np.average((y - prediction) ** 2, weights=weight)


def _compute_r2(y: Array, prediction: Array, weight: Array) -> Any:
    variance = _compute_mse(y, np.average(y, weights=weight), weight)
    return 1 - _compute_mse(y, prediction, weight) / variance if variance else np.nan


def _compute_pinball_loss(level: float, y: Array, prediction: Array, weight: Array) -> Any:
    return np.average((y - prediction) * (level - (y < prediction)), weights=weight)


def _compute_expectile_loss(level: float, y: Array, prediction: Array, weight: Array) -> Any:
    return np.average((y - prediction) ** 2 * abs(level - (y < prediction)), weights=weight)


def _compute_deviance(power: float, y: Array, prediction: Array, weight: Array) -> Any:
    """Return the mean Tweedie deviance, which is Poisson at `power` 1 and gamma at 2."""
    mean = np.maximum(prediction, np.finfo(float).eps * abs(y).max())
    if power == 1:
        half_deviances = np.where(y == 0, 0, y * np.log(y / mean)) - y + mean
    elif power == 2:
        half_deviances = np.log(mean / y) + y / mean - 1
    else:
        low, high = 1 - power, 2 - power
        half_deviances = y**high / (low * high) - y * mean**low / low + mean**high / high
    return 2 * np.average(half_deviances, weights=weight)


def _compute_rmsle(y: Array, prediction: Array, weight: Array) -> Any:
    return np.sqrt(_compute_mse(np.log1p(y), np.log1p(np.maximum(prediction, 0)), weight))


def _compute_mape(y: Array, prediction: Array, weight: Array) -> Any:
    return np.average(abs((y - prediction) / y), weights=weight)


def _make_class_metric(name: str, formula: MetricFunction) -> Metric:
    return Metric(name, formula, True, _CLASSIFICATION, needs_classes=True)


METRICS = {
    metric.name: metric
    for metric in (
        _make_class_metric(
            "accuracy", lambda true_positives, actual, _: true_positives.sum() / actual.sum()
        ),
        Metric("auc", _make_one_vs_rest(_compute_auc), True, _CLASSIFICATION),
        Metric("logloss", _compute_logloss, False, _CLASSIFICATION),
        _make_class_metric(
            "f1",
            lambda true_positives, actual, predicted: _average_ratios(
                2 * true_positives, actual + predicted
            ),
        ),
        _make_class_metric(
            "precision",
            lambda true_positives, _, predicted: _average_ratios(true_positives, predicted),
        ),
        _make_class_metric(
            "recall", lambda true_positives, actual, _: _average_ratios(true_positives, actual)
        ),
        _make_class_metric(
            "balanced_accuracy",
            lambda true_positives, actual, _: _average_ratios(
                true_positives[actual > 0], actual[actual > 0]
            ),
        ),
        Metric(
            "average_precision",
            _make_one_vs_rest(_compute_average_precision),
            True,
            _CLASSIFICATION,
        ),
        Metric("rmse", lambda y, p, w: np.sqrt(_compute_mse(y, p, w)), False, ("regression",)),
        Metric("mae", lambda y, p, w: np.average(abs(y - p), weights=w), False, ("regression",)),
        Metric("r2", _compute_r2, True, ("regression",)),
    )
}
"""The metrics that are reported for every run whose task they support."""
_PARAMETRIC_FORMULAS = {
    "pinball": _compute_pinball_loss,
    "expectile": _compute_expectile_loss,
    "tweedie_deviance": _compute_deviance,
}
_PARAMETRIC_NAME = re.compile(r"(pinball|expectile)_0\.\d+|tweedie_deviance_1\.\d+")
_OPTIONAL_FORMULAS: dict[str, MetricFunction] = {
    "rmsle": _compute_rmsle,
    "mape": _compute_mape,
    "poisson_deviance": partial(_compute_deviance, 1),
    "gamma_deviance": partial(_compute_deviance, 2),
}
_INVALID_TARGETS: dict[str, tuple[Callable[[Array, float], Array], str]] = {
    **dict.fromkeys(["rmsle", "poisson", "tweedie"], (np.less, "below 0")),
    "gamma": (np.less_equal, "0 or less"),
    "mape": (np.equal, "0"),
}
"""By the first word of a metric's name, a comparison with 0 that finds invalid targets."""
OPTIONAL_METRICS = [*_OPTIONAL_FORMULAS, "tweedie_deviance_1.5", "pinball_0.9", "expectile_0.9"]
"""The metrics that are reported only when used. The number in a name is an example."""
RANKED_BY: dict[Task, str] = {"binary": "auc", "multiclass": "logloss", "regression": "rmse"}
"""The default ranking metric of each task."""
LOSS: dict[Task, str] = {"binary": "logloss", "multiclass": "logloss", "regression": "rmse"}
"""The default early-stopping metric, which a model's objective or `stop_metric` overrides."""


def get_built_in_metric(name: str) -> Metric:
    """Return the metric `name`, or raise KeyError. A name such as "pinball_0.9" has a parameter."""
    if name in _OPTIONAL_FORMULAS:
        return Metric(name, _OPTIONAL_FORMULAS[name], False, ("regression",))
    if _PARAMETRIC_NAME.fullmatch(name):
        family, _, number = name.rpartition("_")
        return Metric(
            name, partial(_PARAMETRIC_FORMULAS[family], float(number)), False, ("regression",)
        )
    return METRICS[name]


def describe_invalid_targets(name: str, y: Array) -> str | None:
    """Describe the values of `y` for which the built-in metric `name` is undefined, if any."""
    compare, description = _INVALID_TARGETS.get(name.partition("_")[0], (None, ""))
    count = int(compare(y, 0).sum()) if compare else 0
    return f"the target is {description} in {count:,} of {len(y):,} rows" if count else None


def mark_incumbents(losses: Array) -> Array:
    """Return whether each of `losses` is lower than all before it. NaN is a trial without one."""
    filled = np.where(np.isnan(losses), np.inf, losses)
    return np.asarray(filled < np.minimum.accumulate(np.append(np.inf, filled))[:-1])


def is_built_in(name: str) -> bool:
    """Return whether `get_built_in_metric` accepts `name`."""
    return name in METRICS or name in _OPTIONAL_FORMULAS or bool(_PARAMETRIC_NAME.fullmatch(name))


def is_equal_to_rounding(first: Any, second: Any) -> NDArray[np.bool_]:
    """Compare element by element, relative to the largest finite magnitude in `first`."""
    first, second = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    tolerance = RELATIVE_TOLERANCE * np.abs(first[np.isfinite(first)]).max(initial=0)
    is_equal: NDArray[np.bool_] = np.isclose(first, second, rtol=0, atol=tolerance, equal_nan=True)
    return is_equal


BLOCK_COUNT = 20
_LEADERBOARD_METRICS = ("accuracy", "auc", "rmse", "mae", "r2")


class FoldPredictions(NamedTuple):
    """The labels, predictions, weights and jackknife blocks of one fold's test rows."""

    y: Array
    prediction: Array
    weight: Array | None
    block: Array
    responses: Responses | None = None
    rows: Array | None = None

    def score(self, metric: Metric, threshold: float | None) -> float:
        """Return the value of `metric` on these rows."""
        return metric.score(
            self.y, self.prediction, self.weight, threshold, self.responses, self.rows
        )


def assign_blocks(units: Array, in_order: bool = False) -> Array:
    """Return each row's jackknife block, given `units`: its row index, group or time.

    A unit is never split. Blocks are consecutive units if `in_order`, and otherwise random.
    Stored results are paired by block, so this assignment must never change.
    """
    distinct, unit = np.unique(units, return_inverse=True)
    count = len(distinct)
    order = np.arange(count) if in_order else np.random.default_rng(0).permutation(count)
    return np.asarray(order[unit] * min(BLOCK_COUNT, count) // count, dtype="int8")


def select_jackknife_metrics(ranking: str, expected: Iterable[str]) -> set[str]:
    """Return the metrics to jackknife: `ranking`, `expected` and the leaderboard's."""
    return {ranking, *expected, *_LEADERBOARD_METRICS}


def compute_jackknife_scores(
    metrics: Sequence[Metric], folds: Sequence[FoldPredictions], threshold: float | None
) -> list[dict[str, float]]:
    """Return, for each block, its index and each metric's mean over `folds` without that block."""
    scores = []
    for block in np.unique(np.concatenate([fold.block for fold in folds])).tolist():
        reduced_folds = [_drop_block(fold, block) for fold in folds if (fold.block != block).any()]
        scores.append(
            {"block": block}
            | {m.name: _average_folds(m, reduced_folds, threshold) for m in metrics}
        )
    return scores


def _drop_block(fold: FoldPredictions, block: int) -> FoldPredictions:
    kept = np.flatnonzero(fold.block != block)
    weight = None if fold.weight is None else fold.weight[kept]
    responses = {method: values[kept] for method, values in (fold.responses or {}).items()}
    rows = None if fold.rows is None else fold.rows[kept]
    return FoldPredictions(
        fold.y[kept], fold.prediction[kept], weight, fold.block[kept], responses, rows
    )


def _average_folds(metric: Metric, folds: list[FoldPredictions], threshold: float | None) -> float:
    try:
        scores = [fold.score(metric, threshold) for fold in folds]
    except Exception:  # A custom metric may reject rows that lack a class. The run stays valid.
        return math.nan
    return sum(scores) / len(scores) if scores else math.nan
