"""Every kind of entry can be exported, and predicts as it did in the benchmark."""

import pickle
import shutil
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import bench
from bench import catalog
from bench.runtime.members import serialization
from support import BOOSTERS, make_suite, make_table, run, run_cli

RECIPE_SOURCE = """
from sklearn.preprocessing import FunctionTransformer

def engineer(frame):
    return frame.assign(gap=frame.a - frame.b, initial=frame.colour.str[0]).drop(columns="colour")

def recipe():
    return FunctionTransformer(engineer)

def unnamed():
    return FunctionTransformer(lambda frame: frame.assign(gap=frame.a - frame.b))
"""
ENSEMBLE = {"models": ["lightgbm", "linear"], "ensembles": ["e"]}
MEMBERS = ["lightgbm/random", "linear/random"]
STACK = ENSEMBLE | {"ensemble": {"e": {"use": "stack", "members": MEMBERS}}}


def export_with_holdout(task, keys, dataset=None):
    """Export a model of the training rows. Return a test table and the entry's predictions."""
    train, test = make_table(task), make_table(task, rows=60, seed=1)
    train.to_csv("data.csv", index=False)
    test.to_csv("test.csv", index=False)
    held_out = run(make_suite((dataset or {}) | {"test_path": "test.csv"}, **keys))
    model, optimizer = held_out.runs.iloc[-1][["model", "optimizer"]]
    results = run(make_suite(dataset, **keys), out="results" if dataset else None)
    bench.export_model(results, "model", entry=f"{model}/{optimizer}", debug=True)
    rows = held_out.predictions.query("model == @model")
    return test, np.stack(rows["probabilities" if task == "multiclass" else "prediction"].tolist())


def predict(model, frame, task):
    actual = model.predict(frame) if task == "regression" else model.predict_proba(frame)
    return actual[:, 1] if task == "binary" else actual


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.slow
def test_exported_stack_matches_entry_predictions(task):
    test, expected = export_with_holdout(task, STACK)
    model = bench.load_model("model")
    np.testing.assert_allclose(predict(model, test, task), expected, rtol=1e-9)
    np.testing.assert_allclose(predict(model, test[3:4], task), expected[3:4], rtol=1e-9)
    assert not list(Path("model").glob("*.pkl"))
    assert model.feature_names_in_[model.feature_importances_.argmax()] == "a"


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.slow
def test_exported_blend_is_weighted_mean_of_its_configurations(task):
    """The export selects among the picks of all folds, so it equals no single run of the entry."""
    keys = {"models": ["lightgbm", "xgboost"], "ensemble": {"e": {"use": "blend"}}}
    test, _ = export_with_holdout(task, ENSEMBLE | keys)
    model, predictions = bench.load_model("model"), []
    members = model.exported.metadata.members
    for member in members:
        params = member.settings | ({"n_estimators": member.rounds} if member.rounds else {})
        spec = {"use": member.booster, "params": params, "seed": member.seed}
        keys = {"models": ["m"], "model": {"m": spec}, "optimizers": ["default"]}
        rows = run(make_suite({"test_path": "test.csv"}, **keys)).predictions
        predictions.append(rows["probabilities" if task == "multiclass" else "prediction"].tolist())
    expected = np.average(predictions, axis=0, weights=[member.weight for member in members])
    assert len(members) > 1
    np.testing.assert_allclose(predict(model, test, task), expected, rtol=1e-9)


@pytest.mark.parametrize("name", catalog.ESTIMATORS)
@pytest.mark.slow
def test_built_in_estimator_exports_without_code(name):
    test, expected = export_with_holdout("binary", {"entries": [f"{name}/default"], "models": []})
    np.testing.assert_allclose(predict(bench.load_model("model"), test, "binary"), expected)


@pytest.mark.parametrize("name", ["recipe", "unnamed"])
@pytest.mark.slow
def test_custom_recipe_is_exported_and_requires_trust(name):
    Path("mine.py").write_text(RECIPE_SOURCE)
    test, expected = export_with_holdout("binary", {}, {"recipe": f"mine.py:{name}"})
    Path("mine.py").unlink()
    shutil.rmtree("results")
    with pytest.raises(bench.UserError, match="trust=True"):
        bench.load_model("model")
    run_cli("predict", "model", "test.csv", "--out", "scored.csv", "--trust")
    np.testing.assert_allclose(pd.read_csv("scored.csv").probability_yes, expected)
    model = bench.load_model("model", trust=True)
    blank = test[test.b.isna()][:1]
    np.testing.assert_allclose(predict(model, blank, "binary"), expected[blank.index])
    assert model.fit(test, test.y).score(test, test.y) > 0.5


@pytest.mark.slow
def test_sklearn_steps_load_without_trust():
    frame = make_table("regression").dropna()
    encoder = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, LinearRegression())
    expected = pipeline.fit(frame.drop(columns="y"), frame.y).predict(frame.drop(columns="y"))
    for options in (
        {"models": {"m": pipeline}},
        {"models": {"m": LinearRegression()}, "recipe": encoder},
    ):
        bench.export_model(run(frame, target="y", folds=2, **options), "model", debug=True)
        np.testing.assert_allclose(bench.load_model("model").predict(frame), expected, atol=1e-9)


@pytest.mark.slow
def test_native_file_has_sanitized_recipe_feature_names():
    frame = make_table().rename(columns={"a": "b c", "b": "b_c"})
    recipe = make_column_transformer(
        (OneHotEncoder(), ["colour"]), remainder="passthrough", verbose_feature_names_out=False
    )
    results = run(frame, target="y", models="lightgbm", optimizers="default", recipe=recipe)
    bench.export_model(results, "model", debug=True)
    names = "colour_blue_encoded colour_green_encoded colour_red_encoded b_c_encoded_ b_c_encoded"
    assert f"feature_names={names} noise_encoded\n" in Path("model/lightgbm.txt").read_text()


class CreatesFileOnLoad:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.mark.slow
@pytest.mark.parametrize("serialize", [pickle.dumps, serialization.serialize])
def test_renamed_pickle_is_not_loaded_without_trust(serialize):
    export_with_holdout("binary", {"models": ["linear"]})
    Path("model/linear.skops").write_bytes(serialize(CreatesFileOnLoad()))
    with pytest.raises(bench.UserError, match=r"trust=True|damaged"):
        bench.load_model("model")
    assert not Path("executed").exists()


@pytest.mark.slow
def test_native_files_have_column_names():
    names = {"a": "größe [cm]", "b": "x<1, y", "noise": "x_1, y"}
    frame = make_table().rename(columns=names).assign(day=pd.date_range("2024-01-01", periods=300))
    results = run(make_suite(models=BOOSTERS, optimizers=["stopped"]), data={"data": frame})
    for name in BOOSTERS:
        bench.export_model(results, name, entry=f"{name}/stopped", debug=True)
        assert bench.load_model(name).score(frame, frame.y) > 0.7
    unchanged_names = ["colour_encoded", "day_days", "day_month", "day_day", "day_weekday"]
    actual = xgboost.Booster(model_file="xgboost/xgboost.json").feature_names
    assert actual == ["größe _cm_", "x_1, y_", "x_1, y", *unchanged_names]
    actual = lightgbm.Booster(model_file="lightgbm/lightgbm.txt").feature_name()
    assert actual == ["größe__cm_", "x<1__y", "x_1__y", *unchanged_names]
    actual = catboost.CatBoost().load_model("catboost/catboost.cbm").feature_names_
    assert actual == [*names.values(), *unchanged_names]


@pytest.mark.slow
def test_single_row_prediction_equals_batch_prediction(caplog):
    frame = make_table(rows=400).assign(
        day=pd.date_range("2024-01-01", periods=400, freq="7h"),
        text_day=lambda rows: rows.day.dt.strftime("%d/%m/%Y"),
        flag=lambda rows: rows.a > 0.5,
        code=lambda rows: (rows.noise > 0).map({True: 7, False: 12}).astype("category"),
        amount=lambda rows: (rows.a * 100 + 500).round(1).astype(str),
        far=lambda rows: 1.7e9 + rows.a,
        share=lambda rows: rows.noise.abs().where(rows.a > -1),
    )
    tables = make_suite(
        {"shuffle": True}, models=BOOSTERS, ensembles=["e"], ensemble={"e": {"use": "blend"}}
    )
    model = run(tables, data={"data": frame}).model("e/blend", debug=True)
    unusual_rows = frame[:4].assign(colour=["mauve", " red", None, "green"], a=[0.1, 0.2, 0.3, 1e6])
    rows = pd.concat([frame[:40], unusual_rows], ignore_index=True)
    expected, fast_path_count = model.predict_proba(rows), 0
    for index, record in enumerate(rows.to_dict("records")):
        fast_path_count += model.exported.encode_row(record) is not None
        for row in (record, rows[index : index + 1]):
            np.testing.assert_allclose(
                model.predict_proba(row), expected[index : index + 1], rtol=1e-9
            )
    assert 30 < fast_path_count <= 40
    caplog.clear()
    model.predict(unusual_rows[:1])
    assert "'mauve'" in caplog.text
