"""Scorers and functions as `metric`."""

import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics, model_selection
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bench
from api_support import FAST_OPTIONS, PIPELINE, make_features_and_labels
from support import run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "column", "higher_is_better"),
    [
        (metrics.f1_score, "f1", True),
        (metrics.make_scorer(metrics.fbeta_score, beta=1), "f1", True),
        (metrics.get_scorer("neg_log_loss"), "logloss", False),
        (metrics.get_scorer("roc_auc"), "auc", True),
        (lambda y, p: metrics.log_loss(y, p), "logloss", False),
    ],
)
def test_metric_direction_and_input_type_are_inferred(metric, column, higher_is_better):
    results = run(
        *make_features_and_labels(), metric=metric, threshold=0.3, folds=2, **FAST_OPTIONS
    )
    name = results.manifest.datasets[0].metric
    assert results.manifest.higher_is_better[name] == higher_is_better
    np.testing.assert_allclose(results.runs[name], results.runs[column])


def compute_profit(y, predicted):
    return np.mean((y == "yes") * (predicted == "yes") * 5.0 - (predicted == "yes"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "scorer", "positive"),
    [
        ("binary", metrics.make_scorer(metrics.f1_score, pos_label="no"), "yes"),
        ("binary", metrics.make_scorer(compute_profit), "no"),
        ("binary", metrics.get_scorer("neg_log_loss"), "no"),
        (
            "binary",
            metrics.make_scorer(
                metrics.average_precision_score, response_method="predict_proba", pos_label="no"
            ),
            "yes",
        ),
        ("multiclass", metrics.get_scorer("neg_mean_absolute_error"), None),
        ("multiclass", metrics.make_scorer(metrics.f1_score, labels=[10], average="macro"), None),
        ("multiclass", metrics.get_scorer("roc_auc_ovr"), None),
    ],
)
def test_scorers_and_class_weights_use_labels_like_scikit_learn(task, scorer, positive):
    X, y = make_features_and_labels(task)
    y = y if positive else y.map(dict(zip(sorted(set(y)), [1, 2, 10], strict=True)))
    weighted = make_pipeline(PIPELINE[0], LogisticRegression(class_weight={min(y): 3}, tol=1e-10))
    splitter = model_selection.KFold(2)
    results = run(X, y, models=[weighted], outer=splitter, metric=scorer, positive=positive)
    expected = model_selection.cross_val_score(weighted, X, y, cv=splitter, scoring=scorer)
    actual = results.runs[results.manifest.datasets[0].metric]
    np.testing.assert_allclose(actual, abs(expected), rtol=1e-5)


@pytest.mark.slow
def test_direction_is_inferred_for_a_sign_invariant_metric():
    results = run(
        *make_features_and_labels("regression"),
        metric=lambda y, p: np.corrcoef(y, p)[0, 1] ** 2,
        **FAST_OPTIONS,
    )
    assert results.manifest.higher_is_better["custom"]


@pytest.mark.slow
def test_different_metrics_with_one_name_are_distinguished():
    def run_with_brier_score(**options):
        scorer = metrics.make_scorer(metrics.mean_squared_error, greater_is_better=False, **options)
        return run(X, (y == "yes") * 1, metric=scorer, folds=2, **FAST_OPTIONS)

    X, y = make_features_and_labels()
    class_results, probability_results = (
        run_with_brier_score(),
        run_with_brier_score(response_method="predict_proba"),
    )
    np.testing.assert_allclose(
        class_results.runs.mean_squared_error, 1 - class_results.runs.accuracy
    )
    assert (
        probability_results.runs.mean_squared_error != class_results.runs.mean_squared_error
    ).all()
    for combine in (bench.merge, bench.compare):
        with pytest.raises(bench.UserError, match=r"is (another|a different) metric"):
            combine(class_results, probability_results)
    assert bench.compare(class_results, run_with_brier_score()).passed


@pytest.mark.slow
def test_metric_hash_includes_imported_modules(monkeypatch, no_figures):
    def compute_scaled_error(y, prediction):
        from factors import FACTOR

        return FACTOR * np.mean((y - prediction) ** 2)

    monkeypatch.syspath_prepend(".")
    scores = []
    for factor in (1, 100):
        Path("factors.py").write_text(f"FACTOR = {factor}\n")
        monkeypatch.delitem(sys.modules, "factors", raising=False)
        scores.append(
            run(
                *make_features_and_labels(),
                metric=compute_scaled_error,
                folds=2,
                out="o",
                **FAST_OPTIONS,
            ).runs.compute_scaled_error
        )
    np.testing.assert_allclose(scores[1], 100 * scores[0])
