"""Validation of model parameters: accepted values train, and invalid ones raise early."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import bench
from support import BOOSTERS, make_suite, make_table


def build_suite(frame, params, dataset=None, **keys):
    """Write `frame` to data.csv, and return a suite with a model for each key of `params`."""
    frame.to_csv("data.csv", index=False)
    model = {name: {"params": model_params} for name, model_params in params.items()}
    return make_suite(
        dataset, models=list(params), model=model, **{"optimizers": ["default"]} | keys
    )


def run_models(*arguments, **keys):
    # Only a worker limits OpenMP, whose threads make hist_gradient_boosting slow on a busy machine.
    results = bench.run(build_suite(*arguments, **keys), workers=1)
    assert set(results.runs.status) == {"ok"}, list(results.runs.error)
    return results


def make_reordered_frame():
    """Return a table whose leading id and date columns shift the indices of the features."""
    frame = make_table("regression")
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(300) * 37 % 300, unit="D")
    return frame.assign(id=range(300), day=days)[["id", "colour", "day", "a", "b", "y"]]


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        *((name, "monotone_constraints") for name in BOOSTERS),
        ("hist_gradient_boosting", "monotonic_cst"),
    ],
)
@pytest.mark.slow
def test_monotone_constraint_applies_to_named_column(name, parameter):
    frame = make_reordered_frame()
    params = {"iterations": 40, "learning_rate": 0.3} if name == "catboost" else {}
    increasing, decreasing = (
        run_models(frame, {name: params | {parameter: {"a": sign}}}) for sign in (1, -1)
    )
    assert increasing.leaderboard.r2[0] > 0.6
    assert decreasing.leaderboard.r2[0] < 0.3


@pytest.mark.slow
def test_per_column_parameters_accept_column_names():
    frame = make_reordered_frame()
    results = run_models(frame, {"catboost": {"ignored_features": ["a", "day"], "iterations": 50}})
    used = results.importances.query("importance > 0").feature
    assert set(used) == {"colour", "b"}
    constraints = {"interaction_constraints": [["a"], ["b", "day"], ["colour"]]}
    hashes = run_models(
        frame, {"xgboost": constraints, "lightgbm": constraints}
    ).runs.predictions_sha256
    assert not hashes.isin(
        run_models(frame, {"xgboost": {}, "lightgbm": {}}).runs.predictions_sha256
    ).any()


@pytest.mark.slow
def test_constraint_by_index_equals_constraint_by_name():
    frame = make_reordered_frame().drop(columns=["id", "day"])
    by_position = run_models(frame, {"hist_gradient_boosting": {"monotonic_cst": [0, -1, 0]}})
    by_name = run_models(frame, {"hist_gradient_boosting": {"monotonic_cst": {"a": -1}}})
    assert by_position.runs.predictions_sha256.equals(by_name.runs.predictions_sha256)


@pytest.mark.parametrize(
    ("frame", "name", "params", "message"),
    [
        (make_reordered_frame(), "catboost", {"ignored_features": [2]}, "name them"),
        (make_reordered_frame(), "xgboost", {"monotone_constraints": "(0,1,1,0)"}, "name them"),
        (make_table(), "xgboost", {"monotone_constraints": {"aa": 1}}, "did you mean 'a'"),
        (make_table(), "lightgbm", {"monotone_constraints": {"colour": 1}}, "no order"),
        (make_table(), "lightgbm", {"monotone_constraints": ["a"]}, "write it as"),
        (make_table(), "catboost", {"loss_function": "RMSE"}, "predictions of a binary task"),
        (make_table(), "lightgbm", {"objective": "l2"}, "predictions of a binary task"),
        (make_table(), "lightgbm", {"boosting": "GBDT", "drop_rate": 0.1}, "it needs boosting"),
        (make_table(), "xgboost", {"booster": "gblinear"}, "xgboost refuses"),
        (make_table(), "xgboost", {"tree_method": "exact"}, "xgboost refuses"),
        (make_table(), "logistic", {"solver": "lbfgs", "dual": True}, "logistic refuses"),
        (make_table("regression"), "lightgbm", {"objective": "poisson"}, "negative"),
    ],
)
def test_invalid_parameters_raise_before_training(frame, name, params, message):
    with pytest.raises(bench.UserError, match=message):
        bench.dry_run(build_suite(frame, {name: params}))


@pytest.mark.slow
def test_lightgbm_string_params_are_case_insensitive():
    with pytest.raises(bench.UserError, match="cannot stop early"):
        bench.dry_run(
            build_suite(make_table(), {"lightgbm": {"boosting": "DART"}}, optimizers=["random"])
        )
    upper, lower = (
        run_models(make_table("regression"), {"lightgbm": {"objective": objective, "alpha": 0.5}})
        for objective in ("Huber", "huber")
    )
    assert upper.runs.predictions_sha256.equals(lower.runs.predictions_sha256)


@pytest.mark.slow
def test_results_with_two_threads_pass_verification():
    frame = make_table("regression", rows=2000).drop(columns="colour")
    params = {"random_forest": {}, "xgboost": {"booster": "gblinear"}}
    bench.run(build_suite(frame, params, threads=2), out="out")
    assert bench.verify("out").passed


@pytest.mark.slow
def test_ensemble_seeds_of_deterministic_model_raise():
    ensemble = {"e": {"use": "mean", "members": ["xgboost/default"], "seeds": [1, 2, 3]}}
    keys = {"ensembles": ["e"], "ensemble": ensemble}
    with pytest.raises(bench.UserError, match=r"seeds: got .* all members are deterministic"):
        bench.dry_run(build_suite(make_table(), {"xgboost": {}}, **keys))
    assert run_models(make_table(), {"xgboost": {"subsample": 0.7}}, **keys).runs.auc.is_unique


@pytest.mark.slow
def test_estimator_does_not_inherit_space_of_similar_name(csv):
    model = {"cv": {"use": "sklearn.linear_model:LogisticRegressionCV"}}
    assert set(bench.run(make_suite(models=["cv"], model=model)).trials.status) == {"ok"}


def test_xgboost_accepts_parameters_that_only_the_library_lists():
    frame = make_table("regression")
    unlisted = {"objective": "reg:squarederror", "default_direction": "left"}
    params = unlisted | {"tree_method": "exact"}
    assert len(bench.dry_run(build_suite(frame.drop(columns="colour"), {"xgboost": params}))) == 1
    if tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4):
        params = {"objective": "reg:expectileerror", "expectile_alpha": 0.8}
        assert run_models(frame, {"xgboost": params}).manifest.datasets[0].metric == "expectile_0.8"


@pytest.mark.slow
def test_constraints_accept_names_of_recipe_columns():
    Path("recipe.py").write_text(
        "from sklearn.preprocessing import FunctionTransformer\n"
        "def recipe():\n"
        "    return FunctionTransformer(lambda X: X[['b']].assign(twice=2 * X.a))\n"
    )
    params = {"lightgbm": {"monotone_constraints": {"twice": -1}}}
    assert (
        run_models(make_table("regression"), params, {"recipe": "recipe.py:recipe"}).leaderboard.r2[
            0
        ]
        < 0.3
    )
