"""Scores do not depend on the scale of the target, the features or the weights."""

from functools import cache

import numpy as np
import pytest

import bench
from bench.data.encoding import fit_feature_unit, fit_target_unit, normalize_weights
from bench.models.losses import POISSON, SQUARED
from bench.runtime.features import IDENTITY_UNIT
from support import BOOSTERS, make_suite, make_table, run

MODELS = [*BOOSTERS, "random_forest"]


def compute_scores(frame, metric, models=MODELS, model=None, **dataset):
    frame.to_csv("data.csv", index=False)
    default_model = {"catboost": {"params": {"iterations": 100}}}
    config = make_suite(
        dataset, models=models, optimizers=["default"], model=model or default_model
    )
    return run(config).leaderboard.set_index("model")[metric].sort_index()


@cache
def compute_reference_scores(task, metric):
    """Return the scores on the unscaled table, which all parametrized cases share."""
    return compute_scores(make_table(task), metric)


@pytest.mark.parametrize(("size", "origin"), [(1e-7, 0), (1e25, 0), (1, 1.7e9), (1e-9, 5)])
@pytest.mark.slow
def test_scores_are_invariant_to_target_scale(size, origin):
    frame = make_table("regression")
    rescaled = frame.assign(y=frame.y * size + origin)
    np.testing.assert_allclose(
        compute_scores(rescaled, "r2"), compute_reference_scores("regression", "r2"), atol=0.01
    )


@pytest.mark.parametrize(("size", "origin"), [(1e-40, 0), (1e37, 0), (10, 1.7e9)])
@pytest.mark.slow
def test_scores_are_invariant_to_feature_scale(size, origin):
    frame = make_table()
    rescaled = frame.assign(a=frame.a * size + origin)
    np.testing.assert_allclose(
        compute_scores(rescaled, "auc"), compute_reference_scores("binary", "auc"), atol=0.01
    )


@pytest.mark.parametrize("weight", [1 / 300, 1e9])
@pytest.mark.slow
def test_scores_are_invariant_to_weight_scale(weight):
    frame = make_table()
    actual, expected = (
        compute_scores(frame.assign(w=value), "auc", weight="w") for value in (weight, 1)
    )
    np.testing.assert_allclose(actual, expected, atol=0.002)


@pytest.mark.slow
def test_scores_are_invariant_to_target_scale_under_log_link():
    frame = make_table("regression").assign(y=lambda frame: np.exp(frame.y / 4))
    model = {"xgboost": {"params": {"objective": "count:poisson"}}}
    actual, expected = (
        compute_scores(frame.assign(y=frame.y * scale), "r2", ["xgboost"], model)
        for scale in (1e-8, 1)
    )
    np.testing.assert_allclose(actual, expected, atol=0.05)


@pytest.mark.parametrize("booster", BOOSTERS)
@pytest.mark.slow
def test_search_and_export_use_original_target_scale(booster):
    frame = make_table("regression")
    frame = frame.assign(y=frame.y * 1e-6 + 1, a=frame.a + 1.7e9)
    frame.to_csv("data.csv", index=False)
    model = {booster: {"params": {"learning_rate": 0.3}}}
    results = run(make_suite(models=[booster], model=model))
    assert results.leaderboard.r2[0] > 0.6
    assert results.curves.loss.between(0.5e-6, 4e-6).all()
    bench.export_model(results, "model", debug=True)
    assert bench.load_model("model").score(frame, frame.y) > 0.7


def test_well_conditioned_values_are_not_rescaled():
    generator = np.random.default_rng(0)
    years, latitudes = generator.integers(2006, 2011, 500) * 1.0, generator.normal(47.5, 0.1, 500)
    timestamps = generator.uniform(1.4e9, 1.7e9, 500)
    assert {fit_feature_unit(values) for values in (years, latitudes, timestamps)} == {
        IDENTITY_UNIT
    }
    prices, rare_claims = generator.lognormal(12, 1, 500), 1.0 * (np.arange(500) < 3)
    assert {fit_target_unit(y, None, SQUARED, False) for y in (years, prices, rare_claims)} == {
        IDENTITY_UNIT
    }
    assert fit_target_unit(rare_claims, None, POISSON, False) == IDENTITY_UNIT
    exposure = generator.random(500)
    assert normalize_weights(exposure) is exposure
