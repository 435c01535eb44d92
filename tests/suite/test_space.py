"""A search space accepts the values that `GridSearchCV` accepts, and stores them."""

import json
import tomllib

import numpy as np
import pytest
import tomli_w
from catboost import CatBoostRegressor
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBRegressor

import bench
from bench.suite.loader import parse_suite, serialize_suite
from bench.suite.space import decode_value, encode_value
from support import get_prediction_hashes, make_table, run

IS_TEST = np.arange(300) >= 200
PIPELINE = Pipeline([("scale", RobustScaler()), ("model", LogisticRegression())])
TREE = DecisionTreeClassifier(random_state=0)


def make_data(task="binary"):
    X = make_table(task).drop(columns=["colour", "b"])
    return X, X.pop("y")


def get_resolved_space(use, space):
    models = {"model": {"use": use, "space": space}}
    plan = bench.dry_run(*make_data("regression"), models=models, optimizers="random")
    return plan.attrs["suite"].part[0].model["model"].model_dump()["space"]


@pytest.mark.parametrize(
    "value", [None, True, (), (1, (2, None)), [(1, 2), [3]], {0: 1.5, 1: None}, {"a": (1,), "b": 2}]
)
def test_encoded_values_round_trip_through_toml_and_json(value):
    stored = tomllib.loads(tomli_w.dumps({"value": encode_value(encode_value(value))}))
    assert decode_value(json.loads(json.dumps(stored))["value"]) == value


@pytest.mark.slow
@pytest.mark.parametrize(
    "grid",
    [
        {"scale__quantile_range": [(25.0, 75.0), (1, 99)], "model__C": np.array([0.01, np.inf])},
        {"model__class_weight": (None, {"yes": 3}), "model__fit_intercept": np.array([0, 1]) > 0},
        {"scale": [None, "passthrough", MinMaxScaler(), MinMaxScaler((0, 5))]},
        [
            {"scale": [StandardScaler()], "model__C": [np.float32(0.5)]},
            {"model": [TREE], "model__max_depth": range(1, 3), "model__max_features": [None, 1]},
        ],
    ],
)
def test_grid_matches_grid_search_cv(grid):
    X, y = make_data()
    models = {"model": {"use": PIPELINE, "space": grid}}
    options = {"outer": IS_TEST, "inner": KFold(2), "metric": "auc", "trials": 5}
    results = run(X, y, models=models, optimizers="grid", **options)
    search = GridSearchCV(PIPELINE, grid, cv=KFold(2), scoring="roc_auc")
    search.fit(X[~IS_TEST], y[~IS_TEST])
    expected_scores = sorted(search.cv_results_["mean_test_score"])
    np.testing.assert_allclose(sorted(results.trials.cv_score), expected_scores)
    rebuilt = clone(PIPELINE).set_params(**results.best_params).fit(X[~IS_TEST], y[~IS_TEST])
    expected = rebuilt.predict_proba(X[IS_TEST])[:, 1]
    np.testing.assert_allclose(results.predictions.prediction, expected)


def test_serialized_space_keeps_dimension_order():
    space = {"sizes": [(1, 2), (3, 4)], "alpha": [1, 2]}
    suite = parse_suite({"datasets": ["titanic"], "model": {"knn": {"space": space}}}, "test")
    stored = parse_suite(tomllib.loads(serialize_suite(suite)), "test")
    assert list(stored.part[0].model["knn"].space) == list(space)


@pytest.mark.slow
def test_stored_values_rerun_and_verify():
    make_table().drop(columns="b").to_csv("data.csv", index=False)
    forest = {"max_depth": [None, np.int64(2)], "class_weight": [None, {"no": 2}]}
    models = {
        "forest": {"use": "random_forest", "params": {"n_estimators": 3}, "space": forest},
        "lightgbm": {
            "params": {"n_estimators": np.int32(5), "max_bin": None},
            "space": [{"max_depth": [None, 2]}, {"num_leaves": np.arange(4, 12, 4)}],
        },
    }
    results = run("data.csv", target="y", models=models, optimizers="grid", folds=2, out="results")
    assert list(results.trials.status) == ["ok"] * 16
    assert get_prediction_hashes(run("results/suite.toml", cache=False)) == get_prediction_hashes(
        results
    )
    assert bench.verify("results", workers=1).passed


@pytest.mark.slow
def test_pipeline_step_choice_is_seeded_and_exported():
    X, y = make_data()
    models = {"model": {"use": PIPELINE, "space": {"model": [RandomForestClassifier(3)]}}}
    results = bench.run(X, y, models=models, optimizers="grid", outer=IS_TEST, workers=1)
    expected = clone(PIPELINE).set_params(model=RandomForestClassifier(3, random_state=0))
    probabilities = expected.fit(X[~IS_TEST], y[~IS_TEST]).predict_proba(X[IS_TEST])
    np.testing.assert_allclose(results.predictions.prediction, probabilities[:, 1])
    bench.export_model(results, "model", debug=True)
    actual = bench.load_model("model", trust=True).predict_proba(X)
    np.testing.assert_allclose(actual, expected.fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    ("use", "name", "high", "expected_type"),
    [
        (Pipeline([("xgb", XGBRegressor())]), "xgb__reg_alpha", 5, float),
        (Pipeline([("xgb", XGBRegressor())]), "xgb__max_depth", 1, int),
        (Pipeline([("forest", RandomForestRegressor())]), "forest__ccp_alpha", 2, float),
        (Pipeline([("forest", RandomForestRegressor())]), "forest__max_features", 1, float),
        (CatBoostRegressor(verbose=0), "random_strength", 5, float),
        (CatBoostRegressor(verbose=0), "depth", 5, int),
    ],
)
def test_range_has_parameter_type(use, name, high, expected_type):
    assert (
        type(get_resolved_space(use, {name: {"low": 0, "high": high}})[name]["high"])
        is expected_type
    )


def test_scipy_distributions_become_ranges_and_duplicates_are_dropped():
    space = {
        "learning_rate": stats.loguniform(0.01, 0.1),
        "max_depth": np.linspace(2, 3, 4).astype(int),
    }
    assert get_resolved_space("lightgbm", space) == {
        "learning_rate": {"low": 0.01, "high": 0.1, "log": True},
        "max_depth": [2, 3],
    }


def test_object_as_booster_param_is_rejected():
    with pytest.raises(bench.UserError, match="max_depth is a Python object"):
        get_resolved_space("lightgbm", {"max_depth": [StandardScaler()]})
