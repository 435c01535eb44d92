"""The private attributes of other libraries that boostbench reads, for lack of a public API."""

from numbers import Real

import cloudpickle
import lightgbm
import pytest
import xgboost
from sklearn import config_context
from sklearn.linear_model import Ridge
from sklearn.metrics import fbeta_score, make_scorer

import bench
from bench.models.lightgbm import LightGBM, _load_parameters
from support import ROOT, make_table


def test_lightgbm_alias_table_is_readable():
    assert LightGBM.parameters.main("n_estimators") == "num_iterations"
    assert "predict_contrib" in LightGBM.parameters.reserved


def test_missing_lightgbm_alias_table_is_reported_and_does_not_affect_prediction(monkeypatch):
    lightgbm.basic._ConfigAliases.get("num_iterations")  # Fills LightGBM's own cache.
    monkeypatch.delattr(lightgbm.basic._ConfigAliases, "_get_all_param_aliases")
    _load_parameters.cache_clear()
    assert len(bench.load_model(ROOT / "tests/formats/2/model").predict(make_table(rows=5))) == 5
    with pytest.raises(bench.UserError, match="parameter aliases of LightGBM"):
        LightGBM.parameters.main("n_estimators")


def test_xgboost_booster_has_feature_checks_that_training_skips():
    assert callable(xgboost.Booster._assign_dmatrix_features)
    assert callable(xgboost.Booster._validate_features)


def test_sklearn_scorer_exposes_function_sign_keywords_and_response_method():
    scorer = make_scorer(fbeta_score, greater_is_better=False, response_method="predict", beta=2)
    assert (scorer._score_func, scorer._sign, scorer._kwargs) == (fbeta_score, -1, {"beta": 2})
    assert scorer._response_method == "predict"


def test_sklearn_estimator_exposes_parameter_constraints():
    assert Ridge._parameter_constraints["alpha"][0].type is Real
    with pytest.raises(ValueError, match="alpha"):
        Ridge(alpha=-1)._validate_params()


def test_sklearn_estimator_has_metadata_request_only_after_routing():
    assert not hasattr(Ridge(), "_metadata_request")
    with config_context(enable_metadata_routing=True):
        assert hasattr(Ridge().set_fit_request(sample_weight=True), "_metadata_request")


def test_cloudpickle_marks_bytecode_with_make_function():
    assert b"_make_function" in cloudpickle.dumps(lambda: None)
    assert b"_make_function" not in cloudpickle.dumps(Ridge())
