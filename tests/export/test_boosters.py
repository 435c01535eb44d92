import json
import pickle
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone, is_classifier
from sklearn.model_selection import cross_val_score

import bench
from bench import catalog
from support import BOOSTERS, encode_features, make_suite, make_table, run_cli

TASKS = ["binary", "multiclass", "regression"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A result directory with a dataset for each task, and ensembles of the binary one."""
    directory = tmp_path_factory.mktemp("export")
    datasets = {task: {"path": str(directory / f"{task}.csv"), "target": "y"} for task in TASKS}
    for task in TASKS:
        make_table(task).to_csv(datasets[task]["path"], index=False)
    datasets["binary"] |= {"threshold": "f1", "positive": "no"}
    members = ["xgboost/random", "lightgbm/random"]
    ensembles = {
        "both": {"use": "mean", "members": members},
        "seeds": {"use": "vote", "members": members[:1], "seeds": [1, 2, 3]},
    }
    combined = {"datasets": ["binary"], "ensembles": list(ensembles)}
    parts = [{"name": "single"}, {"name": "combined", **combined}]
    tables = make_suite(datasets=TASKS, models=BOOSTERS, part=parts, ensemble=ensembles)
    bench.run(tables | {"dataset": datasets}, out=directory / "results", cache=directory / "cache")
    return directory


def export_entry(workspace, entry, dataset="binary", part="single"):
    selection = {"entry": entry, "dataset": dataset, "part": part}
    bench.export_model(
        workspace / "results", "model", cache=workspace / "cache", debug=True, **selection
    )
    return json.loads(Path("model/model.json").read_text()), bench.load_model("model")


def run_plain_script(member, X, y, X_new):
    params, rounds = member["params"], member["rounds"]
    if member["booster"] == "xgboost":
        types = {"feature_types": list("qqqc"), "enable_categorical": True}
        booster = xgboost.train(params, xgboost.DMatrix(X.to_numpy(), y, **types), rounds)
        return booster.predict(xgboost.DMatrix(X_new.to_numpy(), **types))
    if member["booster"] == "lightgbm":
        data = lightgbm.Dataset(X, y, categorical_feature=["colour"])
        return lightgbm.train(params, data).predict(X_new)
    booster = catboost.CatBoost(params).fit(X, y, cat_features=["colour"])
    if params["loss_function"] == "RMSE":
        return booster.predict(X_new)
    probabilities = booster.predict(X_new, "Probability")
    return probabilities[:, 1] if params["loss_function"] == "Logloss" else probabilities


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("booster", BOOSTERS)
@pytest.mark.slow
def test_exported_params_reproduce_predictions_in_plain_script(workspace, booster, task):
    metadata, model = export_entry(workspace, f"{booster}/random", task)
    frame, new, classes = make_table(task), make_table(task, rows=50, seed=9), metadata["classes"]
    y = frame.y.map(classes.index) if classes else frame.y
    expected = run_plain_script(
        metadata["members"][0], encode_features(frame), y, encode_features(new)
    )
    actual = model.predict_proba(new) if classes else model.predict(new)
    if task == "binary":
        assert (classes, list(model.classes_)) == (["yes", "no"], ["no", "yes"])
        actual = actual[:, 0]
        assert list(model.predict(new) == "no") == list(actual > metadata["threshold"])
        assert metadata["threshold"] != 0.5
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)

    row = bench.load(workspace / "results").leaderboard.query(
        "dataset == @task and model == @booster"
    )
    assert metadata["estimate"]["score"] == row[metadata["estimate"]["metric"]].iloc[0]


@pytest.mark.slow
def test_exported_booster_supports_clone_fit_and_pickle(workspace):
    _, model = export_entry(workspace, "lightgbm/random")
    frame = make_table()
    assert is_classifier(model)
    assert cross_val_score(model, frame, frame.y, scoring="roc_auc", cv=3).min() > 0.8
    exported = model.predict_proba(frame)
    assert np.array_equal(clone(model).fit(frame, frame.y).predict_proba(frame), exported)
    assert not np.array_equal(
        clone(model).fit(frame[:99], frame.y[:99]).predict_proba(frame), exported
    )
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(frame), exported)
    assert np.array_equal(model.predict_proba(frame[7:8]), exported[7:8])


@pytest.mark.slow
def test_mean_and_vote_ensembles_are_exported(workspace):
    new = make_table(rows=50, seed=9)
    member_probabilities = [
        export_entry(workspace, f"{name}/random")[1].predict_proba(new) for name in BOOSTERS[:2]
    ]
    mean = export_entry(workspace, "both/mean", part="combined")[1].predict_proba(new)
    np.testing.assert_allclose(mean, np.mean(member_probabilities, axis=0))
    metadata, vote = export_entry(workspace, "seeds/vote", part="combined")
    assert [member["params"]["seed"] for member in metadata["members"]] == [1, 2, 3]
    assert {round(3 * fraction, 9) for fraction in vote.predict_proba(new).flat} <= {0, 1, 2, 3}
    assert len(list(Path("model").glob("xgboost*"))) == 3
    with pytest.raises(bench.UserError, match="choose a dataset"):
        bench.export_model(workspace / "results", "model")


@pytest.mark.slow
def test_predict_command_accepts_reordered_columns_unseen_categories_and_id(workspace):
    _, model = export_entry(workspace, "catboost/random", "multiclass")
    new = make_table("multiclass", rows=20, seed=9).drop(columns="y")
    new.loc[0, "colour"] = "mauve"
    ids = [f"{n:03}" for n in range(19)] + ["=1+1"]
    new.assign(ref=ids)[["colour", "noise", "ref", "b", "a"]].to_csv(
        "new.csv", sep=";", index=False
    )
    assert "'mauve'" in run_cli("predict", "model", "new.csv", "--out", "scored.csv").stderr
    scored = pd.read_csv("scored.csv", dtype={"ref": str})
    assert list(scored.columns) == ["ref", "y", *(f"probability_{c}" for c in model.classes_)]
    assert list(scored.ref) == [*ids[:-1], "'=1+1"]
    assert list(scored.y) == list(model.predict(new))
    np.testing.assert_allclose(scored.iloc[:, 2:], model.predict_proba(new))

    new.rename(columns={"noise": "Noise"}).to_csv("new.csv", index=False)
    failed = run_cli("predict", "model", "new.csv", "--out", "scored.csv", status=2)
    assert "no column 'noise'" in failed.stderr
    assert "inputs" in run_cli("predict", "model", "new.csv", "--out", "new.csv", status=2).stderr


@pytest.mark.slow
def test_run_export_and_predict_commands_write_kaggle_submission():
    train, test = (catalog.datasets()["titanic"] / f"{name}.csv.gz" for name in ("train", "test"))
    options = "--models", "lightgbm", "--optimizers", "default,random", "--trials", 1
    completed = run_cli("run", train, "--target", "Survived", "--drop", "Ticket,Cabin", *options)
    assert "identifiers: 'PassengerId', 'Name'" in completed.stderr
    assert "lightgbm/random" in completed.stdout
    run_cli("export", "results/train", "--out", "model")
    run_cli("predict", "model", test, "--out", "submission.csv", "--no-probabilities")
    lines = Path("submission.csv").read_text().splitlines()
    assert (len(lines), lines[:2]) == (419, ["PassengerId,Survived", "892,0"])
