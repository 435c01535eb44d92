"""Custom metrics: functions, which receive class indices, and scorers, which receive labels.

scikit-learn has no public API for a scorer's function, sign, keywords or response method, so this
module reads `_score_func`, `_sign`, `_kwargs` and `_response_method`. A test checks each.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np

from bench.data.table import OriginalData
from bench.hashing import compute_hash
from bench.metrics import Array, Metric, Responses, predict_classes
from bench.plugins import Plugin

if TYPE_CHECKING:
    from bench.data.dataset import Dataset


def make_function_metric(
    name: str,
    function: Callable[..., Any],
    source: str,
    higher_is_better: bool,
    takes_classes: bool = False,
) -> Metric:
    """Wrap `function`, which has the signature of a scikit-learn metric, as a `Metric`."""
    tasks = ("binary", "multiclass") if takes_classes else Metric.tasks
    return Metric(
        name,
        partial(_call_metric_function, function),
        higher_is_better,
        tasks,
        takes_classes,
        source,
    )


def is_scorer(value: Any) -> bool:
    """Return whether `value` is called as `scorer(estimator, X, y)`."""
    if hasattr(value, "set_score_request") and not hasattr(value, "fit"):
        return True
    try:
        parameters = signature(value).parameters.values()
    except (TypeError, ValueError):
        return False
    required = [
        parameter.name
        for parameter in parameters
        if parameter.default is parameter.empty
        and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    return len(required) == 3 and "sample_weight" not in required


def build_custom_metric(
    name: str, plugin: Plugin, dataset: "Dataset", higher_is_better: bool, takes_classes: bool
) -> Metric:
    """Return the metric of the function or scorer that `plugin` loads, for one dataset."""
    source = compute_hash(plugin.key, dataset.classes)
    metric = make_function_metric(name, plugin, source, higher_is_better, takes_classes)
    if not is_scorer(plugin.load()):
        return metric
    if dataset.is_dataframe or not hasattr(plugin.load(), "_score_func"):
        source = compute_hash(source, dataset.original.key)
    formula = _ScorerFormula(plugin, dataset.labels, dataset.original)
    return replace(metric, formula=formula, source=source, is_scorer=True)


def generate_synthetic_predictions(y: Array, class_count: int, signal: float) -> Array:
    """Return deterministic predictions that mix `y`, weighted by `signal`, with shuffled labels."""
    shuffled = np.random.RandomState(0).permutation(y)
    if not class_count:
        return np.asarray(signal * y + (1 - signal) * shuffled)
    noise = np.random.RandomState(1).dirichlet(np.ones(class_count), len(y))
    probabilities = signal * np.eye(class_count)[y] + (1 - signal) * np.eye(class_count)[shuffled]
    probabilities = 0.7 * probabilities + 0.3 * noise
    return np.asarray(probabilities[:, 1] if class_count == 2 else probabilities)


def _call_metric_function(
    function: Callable[..., Any], y: Array, prediction: Array, weight: Array
) -> Any:
    keywords = {} if np.all(weight == 1) else {"sample_weight": weight}
    return function(y.copy(), prediction.copy(), **keywords)


@dataclass(frozen=True)
class _ScorerFormula:
    """Calls a scorer with the user's rows and labels, and an estimator that replays predictions."""

    plugin: Plugin
    labels: Array
    original: OriginalData | None

    def __reduce__(self) -> tuple[Any, ...]:
        """Early stopping on a worker has no row indices, so the table is not sent there."""
        return type(self), (self.plugin, self.labels, None)

    def __call__(
        self,
        y: Array,
        prediction: Array,
        weight: Array,
        threshold: float | None = None,
        responses: Responses | None = None,
        rows: Array | None = None,
    ) -> Any:
        """Return the score without the sign that `greater_is_better=False` gives it."""
        from sklearn import config_context

        from bench.models.user_estimator import StoredClassifier, StoredRegressor

        scorer, responses = self._load_scorer(), responses or {}
        X, y_true = None, self.labels[y] if len(self.labels) else y.copy()
        if self.original and rows is not None:
            y_true = self.original.take_labels(rows)
            X = None if hasattr(scorer, "_score_func") else self.original.take_features(rows)
        if len(self.labels):
            outputs = self._build_outputs(scorer, prediction, threshold, responses)
            estimator = StoredClassifier(X, outputs, np.sort(self.labels))
        else:
            estimator = StoredRegressor(X, {"predict": responses.get("predict", prediction)})
        takes_weights = hasattr(scorer, "set_score_request") or (
            "sample_weight" in signature(scorer).parameters
        )
        weights = {"sample_weight": weight} if takes_weights and np.any(weight != 1) else {}
        with config_context(enable_metadata_routing=False):
            return getattr(scorer, "_sign", 1) * scorer(estimator, X, y_true, **weights)

    def _load_scorer(self) -> Any:
        """Return the scorer, with the positive class as `pos_label` if 1 is not a label."""
        scorer, labels = self.plugin.load(), self.labels.tolist()
        if len(labels) != 2 or 1 in labels or not hasattr(scorer, "_score_func"):
            return scorer
        is_binary = scorer._kwargs.get("average", "binary") == "binary"
        if "pos_label" in signature(scorer._score_func).parameters:
            scorer = copy(scorer)
            scorer._kwargs = {"pos_label": labels[1] if is_binary else None} | scorer._kwargs
        return scorer

    def _build_outputs(
        self, scorer: Any, prediction: Array, threshold: float | None, responses: Responses
    ) -> Responses:
        """Return each method's output as scikit-learn orders it: by the sorted labels."""
        order = np.argsort(self.labels)
        per_class = np.c_[1 - prediction, prediction] if prediction.ndim == 1 else prediction
        outputs = {
            "predict": self.labels[predict_classes(prediction, threshold, responses)],
            "predict_proba": responses.get("predict_proba", per_class)[:, order],
        }
        decision = responses.get("decision_function")
        if decision is None and getattr(scorer, "_response_method", "") == "decision_function":
            logs = np.log(np.maximum(per_class, np.finfo(float).tiny))
            decision = logs[:, 1] - logs[:, 0] if prediction.ndim == 1 else logs
        if decision is not None and decision.ndim == 1:
            outputs["decision_function"] = decision if order[1] == 1 else -decision
        elif decision is not None:
            outputs["decision_function"] = decision[:, order]
        return outputs
