"""Non-default objectives: their metrics, link functions and early stopping."""

import numpy as np
import pytest
from sklearn import metrics

import bench
from bench.metrics import get_built_in_metric
from bench.models.base import Rows, Training
from bench.models.xgboost import XGBoost
from support import BOOSTERS, encode_features, make_suite, make_table, run

QUANTILE = {
    "xgboost": {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
    "lightgbm": {"objective": "Quantile", "alpha": 0.9},
    "catboost": {"loss_function": "Quantile:alpha=0.9"},
}
POISSON = {"xgboost": "count:poisson", "lightgbm": "poisson", "catboost": "Poisson"}
TWEEDIE = {
    "xgboost": "reg:tweedie",
    "lightgbm": "tweedie",
    "catboost": "Tweedie:variance_power=1.5",
}


def build_suite(frame, params, dataset=None, **keys):
    """Write `frame` to data.csv, and return a suite with a model for each key of `params`."""
    frame.to_csv("data.csv", index=False)
    model = {name: {"params": model_params} for name, model_params in params.items()}
    return make_suite(
        dataset, models=list(params), model=model, **{"optimizers": ["default"]} | keys
    )


def run_models(*arguments, **keys):
    results = run(build_suite(*arguments, **keys))
    assert set(results.runs.status) == {"ok"}, list(results.runs.error)
    return results


def make_counts():
    frame = make_table("regression", rows=600)
    return frame.assign(y=np.random.default_rng(0).poisson(np.exp(1 + frame.y / 4)))


@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        ("pinball_0.9", metrics.mean_pinball_loss, {"alpha": 0.9}),
        ("poisson_deviance", metrics.mean_poisson_deviance, {}),
        ("gamma_deviance", metrics.mean_gamma_deviance, {}),
        ("tweedie_deviance_1.3", metrics.mean_tweedie_deviance, {"power": 1.3}),
    ],
)
def test_objective_metrics_equal_scikit_learn(name, reference, options):
    y, prediction, weight = np.random.default_rng(0).random((3, 50)) + 0.01
    y[:5] *= name == "gamma_deviance"
    expected = reference(y, prediction, sample_weight=weight, **options)
    assert get_built_in_metric(name).score(y, prediction, weight) == pytest.approx(expected)


@pytest.mark.slow
def test_quantile_objective_stops_tunes_and_ranks_by_pinball_loss():
    frame, protocol = make_table("regression", rows=1200), {"max_rounds": 300, "early_stopping": 20}
    results = run_models(frame, QUANTILE, optimizers=["random"], protocol=protocol)
    assert results.manifest.datasets[0].metric == "pinball_0.9"
    covered = results.predictions.eval("label <= prediction").groupby(results.predictions.model)
    assert covered.mean().between(0.78, 0.95).all()
    explicit_config = build_suite(frame, QUANTILE, optimizers=["random"], protocol=protocol)
    for model in explicit_config["model"].values():
        model["stop_metric"] = "pinball_0.9"
    assert run(explicit_config).runs.rounds.equals(results.runs.rounds)


@pytest.mark.parametrize(
    ("objectives", "metric"), [(POISSON, "poisson_deviance"), (TWEEDIE, "tweedie_deviance_1.5")]
)
@pytest.mark.slow
def test_deviance_objective_selects_primary_metric(objectives, metric):
    params = {name: {"objective": objective} for name, objective in objectives.items()}
    results = run_models(make_counts(), params, {"task": "regression"}, optimizers=["random"])
    assert results.manifest.datasets[0].metric == metric
    assert (results.leaderboard[metric] < results.manifest.datasets[0].baseline[metric]).all()


@pytest.mark.slow
def test_quantile_and_mean_objectives_require_explicit_metric():
    config = build_suite(
        make_table("regression"), {"lightgbm": QUANTILE["lightgbm"], "xgboost": {}}
    )
    with pytest.raises(bench.UserError, match=r"set `metric`.*pinball_0\.9"):
        bench.dry_run(config)
    assert "pinball_0.9" in run(config | {"metric": "pinball_0.9"}).leaderboard


@pytest.mark.parametrize("name", BOOSTERS)
@pytest.mark.slow
def test_exposure_offset_keeps_log_link(name):
    frame = make_counts().assign(off=np.log(np.tile([1, 20], 300)))
    frame["y"] *= np.tile([1, 20], 300)
    dataset = {"task": "regression", "offset": "off"}
    assert run_models(frame, {name: {"objective": POISSON[name]}}, dataset).leaderboard.r2[0] > 0.4


@pytest.mark.slow
def test_one_vs_rest_probabilities_are_normalized():
    params = {
        "lightgbm": {"objective": "multiclassova"},
        "catboost": {"loss_function": "MultiClassOneVsAll"},
    }
    results = run_models(make_table("multiclass"), params, optimizers=["random"])
    np.testing.assert_allclose(np.stack(results.predictions.probabilities).sum(axis=1), 1)
    assert (results.leaderboard.accuracy > 0.6).all()


@pytest.mark.slow
def test_cross_entropy_predicts_probabilities_not_logits():
    frame = make_table("regression").assign(y=lambda frame: 1 / (1 + np.exp(-frame.y)))
    params = {"catboost": {"loss_function": "CrossEntropy", "iterations": 200}}
    assert run_models(frame, params).leaderboard.r2[0] > 0.6


@pytest.mark.parametrize(
    ("task", "params"),
    [
        ("regression", {"reg_sqrt": True}),
        ("binary", {"sigmoid": 3.0}),
    ],
)
def test_zero_offset_does_not_change_predictions(task, params):
    with_offset = run_models(
        make_table(task).assign(off=0.0), {"lightgbm": params}, {"offset": "off"}
    )
    without_offset = run_models(make_table(task), {"lightgbm": params})
    np.testing.assert_allclose(
        with_offset.predictions.prediction, without_offset.predictions.prediction
    )


def test_xgboost_importance_counts_only_kept_rounds():
    model, frame = XGBoost("regression", 0), make_table("regression")
    rows = Rows(encode_features(frame).to_numpy(), (3,), frame.y.to_numpy())
    validation_rows = Rows(rows.X, (3,), rows.y / 2)
    stopping_training = Training(
        {}, 100, watch=get_built_in_metric("rmse"), patience=30, keep_best=True
    )
    stopped = model.fit(model.prepare(rows, validation_rows, stopping_training), stopping_training)
    fixed_training = Training({}, stopped.rounds)
    expected = model.fit(model.prepare(rows, None, fixed_training), fixed_training).importance()
    assert stopped.rounds < len(stopped.curve)
    np.testing.assert_allclose(stopped.importance(), expected)
