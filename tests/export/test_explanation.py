"""SHAP values have the user's columns, and sum to the raw output that the docs state."""

import json
import shutil
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax

import bench
from export_support import TASKS
from support import BOOSTERS, make_suite, make_table, run

pytestmark = pytest.mark.slow


def compute_totals(model, frame):
    explanation = model.compute_shap_values(frame)
    return explanation.values.sum(axis=1) + explanation.base_values


def load_member(directory, index):
    """Load a copy of the model in `directory` that has only the member `index`."""
    copy = Path(shutil.copytree(directory, f"member{index}", ignore=lambda *_: ["code"]))
    metadata = json.loads((copy / "model.json").read_text())
    metadata |= {"members": [metadata["members"][index]], "probe": None}
    (copy / "model.json").write_text(json.dumps(metadata))
    return bench.load_model(copy)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", ["booster", "blend"])
def test_values_sum_to_weighted_mean_of_raw_outputs(exports, kind, task):
    directory, frame = exports / f"{kind}_{task}", pd.read_csv(exports / f"{task}_new.csv")
    model = bench.load_model(directory)
    weights = [member.weight for member in model.exported.metadata.members]
    assert (len(weights) > 1) == (kind == "blend")
    members = [load_member(directory, index) for index in range(len(weights))]
    actual = compute_totals(model, frame)
    if task == "regression":
        expected = np.average([member.predict(frame) for member in members], 0, weights)
    elif task == "binary":  # The positive class is "no".
        log_odds = [logit(member.predict_proba(frame)[:, 0]) for member in members]
        expected = np.average(log_odds, 0, weights)
    else:  # Probabilities determine raw scores only up to a constant.
        logs = np.average([np.log(member.predict_proba(frame)) for member in members], 0, weights)
        actual, expected = softmax(actual, axis=1), softmax(logs, axis=1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_values_of_date_parts_are_summed_by_column(exports):
    model, frame = bench.load_model(exports / "booster_binary"), pd.read_csv(exports / "binary.csv")
    booster = lightgbm.Booster(model_file=exports / "booster_binary/lightgbm.txt")
    expected = booster.predict(model.encode_features(frame), pred_contrib=True)
    actual = model.compute_shap_values(frame)
    assert actual.feature_names == ["a", "b", "noise", "colour", "day"]
    np.testing.assert_allclose(actual.values, np.c_[expected[:, :4], expected[:, 4:-1].sum(axis=1)])
    first = frame.iloc[0]
    day = pd.to_datetime(first.day, dayfirst=True).date().isoformat()
    assert list(actual.display_data[0]) == [first.a, first.b, first.noise, first.colour, day]
    np.testing.assert_allclose(model.compute_shap_values(frame[:1]).values, actual.values[:1])


def test_values_of_linear_model_average_zero_on_training_rows():
    frame = make_table("regression")
    model = run(frame, target="y", models="linear", optimizers="default", folds=2).model(debug=True)
    explanation = model.compute_shap_values(frame)
    np.testing.assert_allclose(explanation.values.mean(axis=0), 0, atol=1e-9)
    assert explanation.base_values[0] == pytest.approx(frame.y.mean())


@pytest.mark.parametrize("booster", BOOSTERS)
def test_values_include_offset_and_undo_target_rescaling(booster):
    frame = make_table("regression").assign(prior=lambda rows: rows.pop("noise") * 1e-6)
    frame["y"] = frame.y * 1e-6 + frame.prior
    suite = make_suite({"offset": "prior"}, models=[booster], optimizers=["stopped"])
    model = run(suite, data={"data": frame}).model(debug=True)
    assert model.exported.metadata.members[0].unit.size < 1e-5
    np.testing.assert_allclose(compute_totals(model, frame), model.predict(frame), atol=1e-11)


def test_model_without_values_is_rejected(exports):
    with pytest.raises(bench.UserError, match=r"no SHAP values.*shap\.Explainer"):
        bench.load_model(exports / "pipeline_binary").compute_shap_values(exports / "binary.csv")
