"""In-memory tables as arguments of `run`, and the errors for invalid arguments."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest
from scipy import sparse
from sklearn import model_selection
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import bench
from support import get_prediction_hashes, make_table, run

FAST_OPTIONS = {"models": "lightgbm", "optimizers": "default"}


def make_features_and_labels(task="binary"):
    X = make_table(task)
    return X, X.pop("y")


@pytest.mark.slow
def test_table_formats_give_identical_predictions():
    frame = make_table().assign(count=np.arange(300) % 7, flag=lambda rows: rows.noise > 0)
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["count"] * 9, "D")
    frame.loc[::11, "colour"] = None
    frame.astype({"count": "Int64"}).mask(frame.a.gt(2), axis=0).assign(y=frame.y).to_csv(
        "data.csv", index=False
    )
    polars = pl.read_csv("data.csv", try_parse_dates=True)
    tables = [
        "data.csv",
        pd.read_csv("data.csv"),
        pd.read_csv("data.csv", parse_dates=["day"], dtype={"colour": "category"}),
        polars,
        polars.cast({"colour": pl.Categorical}),
        pyarrow.csv.read_csv("data.csv"),
    ]
    all_results = [run(source, target="y", cache=False, **FAST_OPTIONS) for source in tables]
    all_results.append(run(polars.drop("y"), polars["y"], **FAST_OPTIONS))
    all_results.append(run(tables[-1].drop(["y"]), tables[-1]["y"], **FAST_OPTIONS))
    assert {tuple(get_prediction_hashes(results)) for results in all_results} == {
        tuple(get_prediction_hashes(all_results[0]))
    }
    model = all_results[3].model(debug=True)
    expected = model.predict_proba(tables[1])
    assert all(np.array_equal(model.predict_proba(source), expected) for source in tables[2:])


@pytest.mark.slow
def test_arrays_align_by_position_and_labels_keep_their_type():
    X, y = make_features_and_labels()
    X, y = X.drop(columns="colour"), (y == "yes").astype(int)
    results = run(X.to_numpy(), y.to_list(), **FAST_OPTIONS)
    shuffled_index = y.set_axis(y.index[::-1])
    assert get_prediction_hashes(results) == get_prediction_hashes(
        run(X, shuffled_index, **FAST_OPTIONS)
    )
    assert (results.model(debug=True).predict(X.to_numpy()) == y).mean() > 0.8


@pytest.mark.slow
def test_column_and_labels_may_be_named_self():
    X, y = make_features_and_labels()
    for rows, labels in ((X.rename(columns={"a": "self"}), y), (X, y.rename("self"))):
        duplicate_index = rows.set_axis(np.arange(300) // 2)
        model = run(duplicate_index, labels, models=["logistic"], optimizers="default").model(
            debug=True
        )
        assert model.feature_importances_.argmax() == 0


def test_model_accepts_its_training_array():
    X, y = make_features_and_labels()
    X = np.c_[np.ones(300), X.noise, X.a]
    model = run(X, y, folds=2, **FAST_OPTIONS).model(debug=True)
    assert (model.predict(X) == y).mean() > 0.7
    assert model.predict_proba(X[:1]) == pytest.approx(model.predict_proba(X)[:1])
    assert list(model.feature_importances_.argsort()) == [0, 1, 2]


def test_verify_and_model_reject_invalid_arguments():
    X, y = make_features_and_labels()
    results = run(X, y, folds=2, **FAST_OPTIONS)
    with pytest.raises(bench.UserError, match="`data` must be a dict"):
        bench.verify(results, data=X)
    with pytest.raises(bench.UserError, match="`objects` must be a dict"):
        bench.verify(results, objects=LogisticRegression())
    with pytest.raises(bench.UserError, match="unknown option 'entri'"):
        results.model(entri="x")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"suite": [[1, 2]]}, "polars or Arrow"),
        ({"suite": sparse.eye(300)}, "polars or Arrow"),
        ({"suite": pl.DataFrame({"a": [1]}).lazy()}, "LazyFrame"),
        ({"y": None}, "needs a target"),
        ({"y": [0, 1]}, "300 rows"),
        ({"y": object()}, "Series, array or list"),
        ({"y": np.zeros((300, 2))}, "300 rows"),
        ({"target": "a"}, "not both"),
        ({"outer": object()}, "a splitter"),
        ({"outer": 0.3}, "outer"),
        ({"inner": model_selection.PredefinedSplit(np.arange(300) % 2)}, "the splitter fails"),
        ({"models": {"m": object()}}, "an estimator or a pipeline"),
        ({"models": 3}, "model"),
        ({"models": {"m": SimpleImputer()}}, "`fit` and `predict`"),
        ({"optimizers": {"o": object()}}, "ask and tell"),
        ({"models": {1: DecisionTreeClassifier()}}, "name must be a string"),
        ({"models": [DecisionTreeClassifier(class_weight={"yep": 2})]}, "unknown label 'yep'"),
        ({"metric": lambda y, p: np.mean(y) - np.mean(p > 0.5)}, "predictions equally"),
        ({"metric": 3}, "a scorer from make_scorer"),
        ({"metric": lambda y: 0}, "labels and predictions"),
        ({"recipe": [1]}, "transformer"),
        ({"seeds": "many"}, "seeds"),
        ({"trials": "few"}, "trials"),
        ({"params_from": 3}, "results or the path"),
        ({"out": 3}, "out"),
        ({"workers": "2"}, "workers"),
        ({"cache": 3}, "cache"),
    ],
)
def test_run_rejects_invalid_argument_with_the_accepted_types(change, message):
    X, y = make_features_and_labels()
    with pytest.raises(bench.UserError, match=message):
        bench.run(
            **{"suite": X, "y": y, "debug": "workers" not in change, **FAST_OPTIONS, **change}
        )
