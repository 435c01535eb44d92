"""`best_params` rebuilds the first run's model with the library's own estimator."""

from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.class_weight import compute_sample_weight

import bench
from support import make_table, run

IS_TEST = np.arange(300) >= 200
ESTIMATORS = {
    "lightgbm": (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier, {"verbose": -1, "n_jobs": 1}),
    "xgboost": (xgboost.XGBRegressor, xgboost.XGBClassifier, {"n_jobs": 1}),
    "catboost": (
        catboost.CatBoostRegressor,
        catboost.CatBoostClassifier,
        {"verbose": 0, "allow_writing_files": False, "thread_count": 1},
    ),
}
PLUGIN = """
from bench.models.lightgbm import LightGBM

class Booster(LightGBM):
    pass
"""


def make_data(task):
    X = make_table(task).drop(columns="colour")
    y = X.pop("y")
    return X, y if task == "regression" else np.unique(y, return_inverse=True)[1]


def run_model(X, y, model, **options):
    return run(X, y, models={"model": model}, optimizers="grid", outer=IS_TEST, **options)


def assert_same_predictions(results, estimator, X):
    if not hasattr(estimator, "predict_proba"):
        actual, expected = results.predictions.prediction, estimator.predict(X[IS_TEST])
    elif (expected := estimator.predict_proba(X[IS_TEST])).shape[1] == 2:
        actual, expected = results.predictions.prediction, expected[:, 1]
    else:
        actual = np.stack(results.predictions.probabilities)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("use", "task", "seed", "params"),
    [
        ("lightgbm", "regression", 0, {"subsample": 0.4, "max_depth": None}),
        ("lightgbm", "regression", 3, {"sub_feature": 0.6, "monotone_constraints": {"b": 1}}),
        ("lightgbm", "binary", 3, {"bagging_fraction": 0.5, "class_weight": {1: 4}}),
        ("lightgbm", "multiclass", 0, {"class_weight": "balanced", "extra_trees": True}),
        ("xgboost", "regression", 0, {"subsample": 0.5, "monotone_constraints": {"b": 1}}),
        ("xgboost", "multiclass", 3, {"colsample_bynode": 0.5, "class_weight": "none"}),
        ("xgboost", "binary", 3, {"eta": 0.2, "class_weight": "balanced"}),
        ("catboost", "regression", 0, {"bagging_temperature": 5, "iterations": 20}),
        ("catboost", "multiclass", 3, {"subsample": 0.5, "iterations": 20}),
        ("catboost", "binary", 3, {"class_weight": {1: 4}, "iterations": 20}),
        ("catboost", "binary", 0, {"class_weight": "balanced", "iterations": 20}),
        ("catboost", "multiclass", 0, {"class_weight": "balanced", "iterations": 20}),
    ],
)
def test_best_params_rebuild_the_model(use, task, seed, params):
    X, y = make_data(task)
    model = {"use": use, "params": params, "space": {"reg_lambda": [2.0]}}
    results = run_model(X, y, model, seeds=[seed])
    regressor, classifier, quiet_params = ESTIMATORS[use]
    best_params, weights = results.best_params, None
    if use == "xgboost" and "class_weight" in best_params:  # XGBoost has no such parameter.
        weights = compute_sample_weight(best_params.pop("class_weight"), y[~IS_TEST])
    estimator = (regressor if task == "regression" else classifier)(**best_params, **quiet_params)
    estimator.fit(X[~IS_TEST], y[~IS_TEST], sample_weight=weights)
    assert_same_predictions(results, estimator, X)


@pytest.mark.slow
def test_best_params_have_plugin_round_count_without_loading_it():
    Path("plugin.py").write_text(PLUGIN)
    model = {"use": "plugin.py:Booster", "space": {"num_leaves": [4]}}
    results = run_model(*make_data("regression"), model, out="results")
    Path("results/plugins/plugin.py").write_text("raise SystemExit")
    expected = {"num_leaves": 4, "num_iterations": results.runs.rounds[0]}
    assert bench.load("results").best_params == expected
    assert bench.merge(results, results).best_params == expected


@pytest.mark.slow
def test_best_params_include_the_choice_of_grid_search_cv():
    X, y = make_data("binary")
    X = X.fillna(0)
    search = GridSearchCV(LogisticRegression(), {"C": [1e-4, 1.0]}, cv=2)
    results = run(X, y, models=[search], outer=IS_TEST)
    assert results.best_params == search.fit(X[~IS_TEST], y[~IS_TEST]).best_params_


@pytest.mark.slow
def test_best_params_include_the_early_stopped_round_count():
    X, y = make_data("regression")
    splitter = KFold(2)
    results = run(X, y, models="lightgbm", optimizers="stopped", outer=splitter)
    estimator = lightgbm.LGBMRegressor(**results.best_params, verbosity=-1).fit(X[150:], y[150:])
    np.testing.assert_allclose(results.predictions.prediction[:150], estimator.predict(X[:150]))
