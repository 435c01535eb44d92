"""A library's own loader predicts from a native file as boostbench does, or raises."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import bench
from support import BOOSTERS, make_suite, make_table, run

pytestmark = pytest.mark.slow
REJECTION_MESSAGES = {
    "xgboost": "feature_names mismatch|DataFrame.dtypes",
    "lightgbm": "categorical_feature do not match",
    "catboost": "_encoded|Cannot convert|dtype 'category'|Invalid type for cat_feature",
}


def export_booster(booster, frame, **dataset):
    suite = make_suite(dataset, models=[booster], optimizers=["stopped"])
    bench.export_model(run(suite, data={"data": frame}), "model", debug=True)
    return bench.load_model("model")


def predict_natively(booster, X):
    if booster == "lightgbm":
        return lightgbm.Booster(model_file="model/lightgbm.txt").predict(X)
    if booster == "xgboost":
        return xgboost.Booster(model_file="model/xgboost.json").inplace_predict(X)
    return catboost.CatBoost().load_model("model/catboost.cbm").predict(X)


@pytest.mark.parametrize("booster", BOOSTERS)
def test_categorical_column_must_be_encoded(booster):
    frame = make_table("regression")
    frame["colour"] = frame.colour.map({"blue": 2, "green": 5, "red": 1})
    model, X = export_booster(booster, frame, categorical=["colour"]), frame.drop(columns="y")
    for dtype in (int, str, "category"):
        with pytest.raises(Exception, match=REJECTION_MESSAGES[booster]):
            predict_natively(booster, X[:1].astype({"colour": dtype}))
    encoded = model.encode_features(X)
    if booster == "catboost":
        encoded = pd.DataFrame(encoded).fillna({3: -1}).astype({3: int}).to_numpy(object)
    np.testing.assert_array_equal(predict_natively(booster, encoded), model.predict(X))


@pytest.mark.parametrize("change", ["none", "target_scale", "feature_scale", "missing_marker"])
def test_numeric_columns_are_accepted_only_if_unchanged(change):
    frame = make_table("regression").drop(columns="colour")
    frame["y"] *= 1e-6 if change == "target_scale" else 1
    frame["a"] *= 1e-9 if change == "feature_scale" else 1
    dataset = {"missing": [-999]} if change == "missing_marker" else {}
    model, X = export_booster("xgboost", frame, **dataset), frame.drop(columns="y")
    if change == "none":
        np.testing.assert_array_equal(predict_natively("xgboost", X), model.predict(X))
    else:
        with pytest.raises(ValueError, match="feature_names mismatch"):
            predict_natively("xgboost", X)
