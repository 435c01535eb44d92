"""Skewed targets: RMSLE, MAPE, `log_target` and the documented exposure suite."""

import re
import tomllib

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import bench
from bench.metrics import get_built_in_metric
from support import BOOSTERS, ROOT, encode_features, make_suite, make_table, run, run_cli

PROTOCOL = {"outer": {"holdout": 0.3}}


@pytest.fixture
def skewed_frame():
    frame = make_table("regression")
    frame["y"] = np.exp(frame.y / 2 + 3).round(2)
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("rmsle", metrics.root_mean_squared_log_error),
        ("mape", metrics.mean_absolute_percentage_error),
    ],
)
def test_relative_error_metrics_equal_scikit_learn(name, reference):
    y, prediction, weight = np.random.default_rng(0).lognormal(size=(3, 50))
    expected = reference(y, prediction, sample_weight=weight)
    assert get_built_in_metric(name).score(y, prediction, weight) == pytest.approx(expected)


@pytest.mark.slow
def test_log_target_predictions_equal_reference_model(skewed_frame):
    untransformed = run(make_suite(protocol=PROTOCOL, optimizers=["default"]))
    results = run(make_suite({"log_target": True}, PROTOCOL, optimizers=["default"]))
    test = results.predictions.row.to_numpy()
    train, X = np.setdiff1d(skewed_frame.index, test), encode_features(skewed_frame)

    def fit_reference_model(rows):
        model = lightgbm.LGBMRegressor(verbose=-1)
        return model.fit(
            X.iloc[rows], np.log1p(skewed_frame.y[rows]), categorical_feature=["colour"]
        )

    expected = np.expm1(fit_reference_model(train).predict(X.iloc[test]))
    np.testing.assert_allclose(results.predictions.prediction, expected, rtol=1e-6)
    assert not np.allclose(untransformed.predictions.prediction, expected)
    assert results.manifest.datasets[0].metric == "rmsle"

    bench.export_model(results, "model", debug=True)
    exported, expected = (
        bench.load_model("model"),
        np.expm1(fit_reference_model(skewed_frame.index).predict(X)),
    )
    np.testing.assert_allclose(exported.predict(skewed_frame), expected, rtol=1e-6)
    np.testing.assert_allclose(
        exported.fit(skewed_frame, skewed_frame.y).predict(skewed_frame), expected, 1e-6
    )


@pytest.mark.slow
def test_log_target_improves_rmsle_of_every_model(skewed_frame):
    config = make_suite(protocol=PROTOCOL, models=[*BOOSTERS, "linear"], metric="rmsle")
    untransformed = run(config)
    transformed = run(config | make_suite({"log_target": True}, PROTOCOL, models=config["models"]))
    assert (transformed.runs.rmsle < untransformed.runs.rmsle).all()
    assert (transformed.runs.cv_score < untransformed.runs.cv_score).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "option", "message"),
    [
        (0, ["--metric", "mape"], "mape is undefined because the target is 0 in 1 of 300 rows"),
        (-2, ["--metric", "rmsle"], "the target is below 0"),
        (0, ["--metric", "gamma_deviance"], "the target is 0 or less"),
        (-2, ["--log-target"], "`log_target` requires a non-negative target"),
    ],
)
def test_target_outside_metric_domain_raises(skewed_frame, label, option, message):
    skewed_frame.assign(y=[label, *skewed_frame.y[1:]]).to_csv("data.csv", index=False)
    assert (
        message
        in run_cli("run", "data.csv", "--target", "y", "--dry-run", *option, status=2).stderr
    )


@pytest.mark.slow
def test_documented_exposure_suite_learns_increasing_rate():
    generator = np.random.default_rng(0)
    past, exposure = generator.integers(0, 6, 3000), generator.uniform(0.1, 2, 3000)
    policies = pd.DataFrame({"past_claims": past, "log_exposure": np.log(exposure)})
    policies["claims"] = generator.poisson(exposure * (0.2 + 0.3 * past))
    policies.to_csv("policies.csv", index=False)
    page = (ROOT / "docs/demand.md").read_text(encoding="utf-8")
    results = run(tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.S)[1]))
    bench.export_model(results, "model", debug=True)
    new_policies = pd.DataFrame({"past_claims": range(6), "log_exposure": np.log(2)})
    counts = bench.load_model("model").predict(new_policies)
    assert (np.diff(counts) >= 0).all()
    np.testing.assert_allclose(counts, 2 * (0.2 + 0.3 * new_policies.past_claims), rtol=0.25)
