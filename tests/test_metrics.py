from functools import partial

import numpy as np
import pytest
from sklearn import metrics as reference

from bench.metrics import METRICS, find_best_threshold

CLASS_METRICS = {
    "accuracy": reference.accuracy_score,
    "balanced_accuracy": reference.balanced_accuracy_score,
    "f1": reference.f1_score,
    "precision": reference.precision_score,
    "recall": reference.recall_score,
}
PROBABILITY_METRICS = {
    "auc": partial(reference.roc_auc_score, multi_class="ovr"),
    "logloss": reference.log_loss,
    "average_precision": reference.average_precision_score,
}
REGRESSION_METRICS = {
    "rmse": reference.root_mean_squared_error,
    "mae": reference.mean_absolute_error,
    "r2": reference.r2_score,
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", [*CLASS_METRICS, *PROBABILITY_METRICS])
def test_class_metrics_equal_scikit_learn(name, classes, weighted):
    generator = np.random.default_rng(0)
    y, weight = generator.integers(0, classes, 200), generator.random(200) if weighted else None
    probabilities = generator.integers(1, 6, (200, classes)) + np.eye(classes)[y]  # Has many ties.
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    prediction = probabilities[:, 1] if classes == 2 else probabilities
    if name in PROBABILITY_METRICS:
        expected = PROBABILITY_METRICS[name](y, prediction, sample_weight=weight)
    else:
        macro = {"average": "macro"} if classes > 2 and "accuracy" not in name else {}
        expected = CLASS_METRICS[name](
            y, probabilities.argmax(axis=1), sample_weight=weight, **macro
        )
    assert METRICS[name].score(y, prediction, weight) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", REGRESSION_METRICS)
def test_regression_metrics_equal_scikit_learn(name):
    y, prediction, weight = np.random.default_rng(0).random((3, 50))
    expected = REGRESSION_METRICS[name](y, prediction, sample_weight=weight)
    assert METRICS[name].score(y, prediction, weight) == pytest.approx(expected, rel=1e-12)


def test_auc_is_nan_for_one_class():
    assert np.isnan(METRICS["auc"].score(np.ones(3, int), np.array([0.1, 0.5, 0.9])))


def test_best_threshold_separates_rare_class():
    y, prediction = np.repeat([0, 1], [90, 10]), np.linspace(0, 0.4, 100)
    threshold = find_best_threshold(METRICS["f1"], y, prediction, None)
    assert METRICS["f1"].score(y, prediction, threshold=threshold) == 1
