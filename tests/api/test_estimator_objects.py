"""Estimators, pipelines, optimizer classes and recipes as Python objects."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import bench
from api_support import FAST_OPTIONS, PIPELINE, make_features_and_labels
from bench.optimizers.base import Proposal, Signal
from support import run, run_cli


@pytest.mark.parametrize(
    "columns",
    [
        [make_column_selector(dtype_include=kind) for kind in ("category", ["int32", "bool"])],
        [[5], [1, 6]],
    ],
)
@pytest.mark.slow
def test_pipeline_selects_columns_by_original_dtype_and_index(columns):
    X, y = make_features_and_labels()
    X = X.assign(a=(X.a * 9).astype("int32"), flag=X.b > 0).astype({"colour": "category"})
    X.insert(0, "row_id", np.arange(300))
    X.insert(2, "self", "NL")
    steps = make_column_transformer((OneHotEncoder(), columns[0]), (StandardScaler(), columns[1]))
    pipeline, splitter = make_pipeline(steps, LogisticRegression()), model_selection.KFold(2)
    results = run(X, y, models={"mine": pipeline}, outer=splitter)
    expected = model_selection.cross_val_score(pipeline, X, y, cv=splitter, scoring="neg_log_loss")
    np.testing.assert_allclose(results.runs.logloss, -expected, rtol=1e-6)
    model = results.model(debug=True)
    np.testing.assert_allclose(model.predict_proba(X), pipeline.fit(X, y).predict_proba(X))
    recipe = make_column_transformer((OneHotEncoder(), columns[0]), ("passthrough", columns[1]))
    assert run(X, y, recipe=recipe, folds=2, **FAST_OPTIONS).runs.auc.min() > 0.7


@pytest.mark.slow
def test_pipeline_receives_original_values():
    indices = np.arange(300)
    X = pd.DataFrame(
        {
            "a": make_features_and_labels()[0].a,
            "truth": pd.Categorical(indices % 2 == 0),
            "padded": pd.Series([" a", "b ", "c"] * 100, dtype=object),
            "release": pd.Categorical(["1.0", "2.50", "3", "3"] * 75),
            "grade": pd.Categorical(["low", "high", None] * 100, ["low", "high"], ordered=True),
            "small": (indices % 100).astype("int8"),
            "constant": 5.0,
            "wait": pd.to_timedelta(indices % 7, "D").as_unit("ns"),
            "local": pd.Timestamp("2024", tz="Asia/Tokyo") + pd.to_timedelta(indices % 11, "h"),
        }
    )

    def capture_rows(rows):
        rows.to_pickle("seen.pkl")
        return rows[["a"]]

    def assert_pipeline_receives(rows):
        model.predict(rows)
        received, dtypes = pd.read_pickle("seen.pkl"), {"wait": "m8[ns]", "local": X.local.dtype}
        pd.testing.assert_frame_equal(received.astype(dtypes), rows, check_categorical=False)
        assert (str(received.local.dt.tz), received.grade.min()) == ("Asia/Tokyo", "low")

    pipeline = make_pipeline(FunctionTransformer(capture_rows), LogisticRegression())
    results = run(X, make_features_and_labels()[1], models={"m": pipeline}, folds=2, shuffle=True)
    bench.export_model(results, "model", debug=True)
    model = bench.load_model("model", trust=True)
    assert_pipeline_receives(X)
    assert_pipeline_receives(X.assign(small=indices * 1.0))  # These values exceed int8.


@pytest.mark.slow
def test_directory_of_estimators_loads_and_is_not_reused_for_another_table(no_figures):
    X, y = make_features_and_labels()
    options = {"models": {"mine": PIPELINE}, "folds": 2, "out": "o", "overwrite": False}
    directories = [run(rows, y, **options).folder.name for rows in (X, X.assign(a=-X.a), X)]
    assert directories == ["o", "o-2", "o"]
    assert list(bench.load("o").leaderboard.entry) == ["mine/default"]


@pytest.mark.slow
def test_local_classes_run_on_workers_and_verify_with_objects(no_figures):
    class First:
        ends = True

        def __init__(self, problem):
            self.pending = [
                Proposal(
                    {name: dimension.points(2)[0] for name, dimension in problem.space.items()}
                )
            ]

        def ask(self):
            return self.pending.pop() if self.pending else Signal.DONE

        def tell(self, trial, losses):
            pass

    X, y = make_features_and_labels()
    objects = {
        "tree": DecisionTreeClassifier(max_depth=3),
        "First": First,
        "recipe": FunctionTransformer(lambda rows: rows.assign(gap=rows.a - rows.b)),
        "outer": model_selection.KFold(2),
    }
    options = {key: objects[key] for key in ("recipe", "outer")}
    results = bench.run(
        X, y, models={"tree": objects["tree"]}, optimizers=[First], out="o", **options
    )
    assert results.best_params == {"min_samples_leaf": 1}
    page = Path("o/README.md").read_text(encoding="utf-8")
    assert "tree: DecisionTreeClassifier(max_depth=3)" in page
    assert "in `data`, table: the table" in page
    assert "give" in run_cli("verify", "o", status=2).stderr
    with pytest.raises(bench.UserError, match=r"objects=\{'"):
        bench.verify("o", data={"table": (X, y)})
    assert bench.verify("o", data={"table": (X, y)}, objects=objects, workers=1).passed
    objects["tree"].set_params(max_depth=1)
    assert not bench.verify("o", data={"table": (X, y)}, objects=objects, workers=1).passed
    with pytest.raises(bench.UserError, match="must be those that were measured"):
        bench.export_model("o", "m", data={"table": (X, y)}, objects=objects, debug=True)
    objects["tree"] = DecisionTreeClassifier(max_depth=3).fit(
        [[0], [1]], [0, 1]
    )  # Its pickle differs.
    bench.export_model("o", "m", data={"table": (X, y)}, objects=objects, debug=True)
    assert results.model(debug=True).exported.fitted[0].estimator.max_depth == 3


@pytest.mark.slow
def test_cache_distinguishes_objects(monkeypatch):
    def make_constant_classifier(probability):
        class ConstantClassifier(DecisionTreeClassifier):
            def predict_proba(self, X):
                return np.tile([1 - probability, probability], (len(X), 1))

        return ConstantClassifier()

    def predict_probabilities(model):
        return set(
            run(*make_features_and_labels(), models={"m": model}, folds=2).predictions.prediction
        )

    assert [
        predict_probabilities(make_constant_classifier(probability)) for probability in (0.25, 0.75)
    ] == [{0.25}, {0.75}]

    Path("helper.py").write_text(
        "from sklearn.tree import DecisionTreeClassifier\nPROBABILITY = 0.125\n"
        "class ConstantClassifier(DecisionTreeClassifier):\n"
        "    def predict_proba(self, X):\n"
        "        return [[1 - PROBABILITY, PROBABILITY]] * len(X)\n"
    )
    monkeypatch.syspath_prepend(".")
    helper = __import__("helper")
    del sys.modules["helper"]
    monkeypatch.setitem(sys.modules, "helper", helper)
    assert predict_probabilities(helper.ConstantClassifier()) == {0.125}
    helper.PROBABILITY = 0.375
    assert predict_probabilities(helper.ConstantClassifier()) == {0.375}
