"""A user's estimator receives the original table, labels and weights, and predicts the classes."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import config_context, metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    KFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier

import bench
from bench.export.batch_prediction import score_file
from bench.runtime.members import serialization
from support import make_table, run

SPLITTER = KFold(2)
SMALL = {"small": {"use": "lightgbm", "params": {"n_estimators": 20}}}
BUILT_IN = {"models": SMALL, "optimizers": "default", "outer": SPLITTER}
GRADES = ["poor", "fair", "good"]


def make_data(columns=("a", "noise"), task="binary"):
    frame = make_table(task)
    return frame[list(columns)], frame.y


def run_estimator(estimator, X, y, **options):
    return run(X, y, models={"mine": estimator}, **{"outer": SPLITTER} | options)


def assert_same_scores(results, column, estimator, X, y, scoring):
    expected = cross_val_score(estimator, X, y, cv=SPLITTER, scoring=scoring, error_score="raise")
    np.testing.assert_allclose(results.runs[column], abs(expected), rtol=1e-9)


def get_notes(results):
    return [note for note in results.manifest.datasets[0].notes if note.startswith("mine: ")]


@pytest.mark.slow
def test_estimator_predict_determines_classes():
    (X, y), estimator = make_data(), FixedThresholdClassifier(LogisticRegression(), threshold=0.15)
    expected = cross_val_predict(estimator, X, y, cv=SPLITTER)
    for _ in range(2):  # The second run takes its results from the first.
        results = run_estimator(estimator, X, y, out="out")
        assert_same_scores(results, "accuracy", estimator, X, y, "accuracy")
        assert list(results.predictions.predicted_class) == list(expected)
        assert results.runs.threshold.isna().all()

    bench.export_model(results, "model", debug=True)
    expected = clone(estimator).fit(X, y).predict(X)
    assert list(bench.load_model("model").predict(X)) == list(expected)
    X.to_csv("rows.csv", index=False)
    score_file(Path("model"), Path("rows.csv"), Path("scored.csv"), None, False, {})
    scored = pd.read_csv("scored.csv")
    assert list(scored.y) == list(expected)


@pytest.mark.slow
def test_explicit_threshold_overrides_estimator_predict():
    (X, y), estimator = make_data(), FixedThresholdClassifier(LogisticRegression(), threshold=0.15)
    run_estimator(estimator, X, y)  # Its cached fits must not be reused.
    results = run_estimator(estimator, X, y, threshold=0.5)
    assert_same_scores(results, "accuracy", LogisticRegression(), X, y, "accuracy")
    expected = LogisticRegression().fit(X, y).predict(X)
    assert list(results.model(debug=True).predict(X)) == list(expected)


@pytest.mark.parametrize(
    "estimator",
    [
        XGBClassifier(n_estimators=5, enable_categorical=True, monotone_constraints=(0, 1, -1)),
        XGBClassifier(n_estimators=5, enable_categorical=True, monotone_constraints={"b": 1}),
        LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1, monotone_constraints=[0, 1, -1]),
        CatBoostClassifier(5, verbose=0, allow_writing_files=False, cat_features=("colour",)),
    ],
)
def test_per_column_params_refer_to_original_columns(estimator):
    X, y = make_data(["colour", "a", "b"])
    X, y = X.astype({"colour": "category"}), (y == "yes").astype(int)
    results = run_estimator(estimator, X, y)
    assert_same_scores(results, "auc", estimator, X, y, "roc_auc")
    assert get_notes(results) == []


def test_per_column_params_disable_matrix_fallback():
    X, y = make_data(["colour", "a", "b"])
    estimator = XGBClassifier(n_estimators=5, monotone_constraints=(0, 1, -1))
    with pytest.raises(ValueError, match="colour"):
        run_estimator(estimator, X, (y == "yes").astype(int))


@pytest.mark.parametrize("columns", [["review"], ["noise", "review"]])
@pytest.mark.slow
def test_pipeline_receives_free_text(columns):
    X, y = make_data()
    reviews = [f"{'refund' if a > 0 else 'thanks'} order{row}" for row, a in enumerate(X.a)]
    X = X.assign(review=reviews)[columns]
    encoder = make_column_transformer((TfidfVectorizer(), "review"))
    pipeline = make_pipeline(encoder, LogisticRegression())
    results = run_estimator(pipeline, X, y)
    assert_same_scores(results, "auc", pipeline, X, y, "roc_auc")
    assert get_notes(results) == ["mine: It gets your table as it is, including 'review'."]

    X.assign(y=y).to_csv("data.csv", index=False)
    from_file = run("data.csv", target="y", models={"mine": pipeline}, outer=SPLITTER)
    np.testing.assert_allclose(from_file.runs.auc, results.runs.auc)
    expected = pipeline.fit(X, y).predict_proba(X)[:, 1]
    for source in (results, from_file):
        bench.export_model(source, "model", debug=True)
        score_file(Path("model"), Path("data.csv"), Path("scored.csv"), None, True, {})
        scored = pd.read_csv("scored.csv")
        np.testing.assert_allclose(scored.probability_yes, expected)


@pytest.mark.slow
def test_matrix_fallback_applies_when_table_is_rejected(caplog):
    X, y = make_data(["a", "b", "colour"])
    for _ in range(2):
        results = run_estimator(LogisticRegression(), X, y, out="out")
        assert [note[:40] for note in get_notes(results)] == [
            "mine: It cannot take the table as it is,"
        ]
    assert caplog.text.count("cannot take the table") == 2
    built_in = run(X, y, models="logistic", optimizers="default", outer=SPLITTER)
    np.testing.assert_allclose(results.runs.logloss, built_in.runs.logloss, rtol=1e-9)
    assert results.model(debug=True).score(X, y) > 0.8


def test_matrix_fallback_applies_to_fold_without_missing_values():
    X, y = make_data()
    X = X.assign(noise=1000 * X.noise.mask(X.index == 299))
    options = {"outer": TimeSeriesSplit(2), "optimizers": "default"}
    results = run_estimator(KNeighborsClassifier(), X, y, **options)
    assert list(results.runs.auc) == list(run(X, y, models="knn", **options).runs.auc)


@pytest.mark.slow
def test_xgboost_receives_class_indices_for_text_labels():
    (X, y), estimator = make_data(), XGBClassifier(n_estimators=5)
    results = run_estimator(estimator, X, y)
    assert_same_scores(results, "auc", estimator, X, y == "yes", "roc_auc")
    assert get_notes(results) == [
        "mine: It cannot take the labels as they are, so it gets class indices."
    ]
    assert set(results.model(debug=True).predict(X)) == {"no", "yes"}


@pytest.mark.slow
def test_numpy_and_polars_inputs_keep_their_type():
    X, y = make_data()
    for features, select in [
        (X.to_numpy(), lambda rows: rows[:, :1]),
        (pl.from_pandas(X), lambda rows: rows.select(pl.col("a")).to_numpy()),
    ]:
        pipeline = make_pipeline(FunctionTransformer(select), LogisticRegression())
        results = run_estimator(pipeline, features, y)
        assert_same_scores(results, "auc", pipeline, features, y, "roc_auc")
        expected = pipeline.fit(features, y).predict_proba(features)
        np.testing.assert_allclose(results.model(debug=True).predict_proba(features), expected)


@pytest.mark.slow
def test_weights_are_routed_to_final_estimator():
    (X, y), weight = make_data(), np.linspace(20, 900, 300)
    linear = LogisticRegression(C=1e-4)
    pipeline = make_pipeline(StandardScaler(), linear)
    expected = clone(pipeline).fit(X, y, logisticregression__sample_weight=weight).predict_proba(X)
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            clone(linear).set_fit_request(sample_weight=True),
        )
    for estimator in [
        pipeline,
        routed,
        GridSearchCV(pipeline, {"logisticregression__C": [1e-4]}, cv=2),
        VotingClassifier([("pipeline", pipeline)], voting="soft"),
        FixedThresholdClassifier(pipeline, threshold=0.3),
    ]:
        model = run_estimator(estimator, X, y, weight=weight).model(debug=True)
        np.testing.assert_allclose(model.predict_proba(X), expected, rtol=1e-9)
    with pytest.raises(bench.UserError, match="takes no row or class weights"):
        run_estimator(make_pipeline(StandardScaler(), KNeighborsClassifier()), X, y, weight=weight)


@pytest.mark.slow
def test_labels_keep_their_type():
    X, y = make_data()
    digits = (y == "yes").astype(int).astype(str)
    for labels in (digits, digits.astype("category"), (y == "yes").astype(str), (y == "yes") * 1.0):
        results = run(X, labels, **BUILT_IN)
        bench.export_model(results, "model", debug=True)
        model = bench.load_model("model")
        assert repr(model.classes_.tolist()) == repr(sorted(set(labels)))
        assert model.score(X, labels) > 0.7
    assert list(run(X, digits, **BUILT_IN).predictions.label) == list(digits)


def test_metric_function_receives_class_indices_in_declared_order():
    def compute_distance(y, predicted):
        return metrics.mean_absolute_error(y, predicted.astype(int, casting="safe"))

    X, _ = make_data()
    y = pd.qcut(X.a + X.noise + make_table().b.fillna(0), 3, labels=GRADES)
    results = run(X, y, metric=compute_distance, **BUILT_IN)
    assert list(results.manifest.datasets[0].classes) == GRADES
    rows = results.predictions
    distances = abs(rows.label.map(GRADES.index) - rows.predicted_class.map(GRADES.index))
    np.testing.assert_allclose(results.runs.compute_distance, distances.groupby(rows.fold).mean())


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["category", "bool", "boolean"])
def test_monotone_constraint_applies_to_ordered_categories_and_booleans(dtype):
    X, y = make_data(task="regression")
    grade = pd.qcut(X.a, 3, labels=GRADES) if dtype == "category" else (X.a > 0).astype(dtype)
    X = X[["noise"]].assign(grade=grade)
    for sign in (1, -1):
        params = {"n_estimators": 20, "monotone_constraints": {"grade": sign}}
        results = run(X, y, **BUILT_IN | {"models": {"lightgbm": {"params": params}}})
        reference = LGBMRegressor(
            n_estimators=20, n_jobs=1, monotone_constraints=[0, sign], verbose=-1
        )
        assert_same_scores(results, "rmse", reference, X, y, "neg_root_mean_squared_error")
    model, expected = results.model(debug=True), reference.fit(X, y).predict(X)
    np.testing.assert_allclose(model.predict(X), expected)
    np.testing.assert_allclose(model.fit(X, y).predict(X), expected)


@pytest.mark.slow
def test_exported_model_refits_on_new_columns():
    X, y = make_data(["colour", "a", "noise"])
    model = run(X, y, **BUILT_IN).model(debug=True)
    encoder = make_column_transformer((StandardScaler(), ["a", "noise"]), (OrdinalEncoder(), [0]))
    for features in (X.assign(b=make_table().b), X[["a"]], encoder.fit_transform(X)):
        renamed = pd.DataFrame(features).add_prefix("new_")
        expected = clone(model).fit(renamed, y).predict_proba(renamed)
        np.testing.assert_array_equal(
            clone(model).fit(features, y).predict_proba(features), expected
        )


@pytest.mark.slow
def test_exported_estimator_refits_on_original_table():
    (X, y), estimator = make_data(), FixedThresholdClassifier(LogisticRegression(), threshold=0.15)
    model, wider = run_estimator(estimator, X, y).model(debug=True), X.assign(square=X.a**2)
    assert list(model.fit(wider, y).predict(wider)) == list(estimator.fit(wider, y).predict(wider))


@pytest.mark.slow
def test_thread_count_applies_to_nested_boosters():
    X, y = make_data()
    booster = LGBMClassifier(n_estimators=2, verbose=-1)
    for estimator in (booster, make_pipeline(StandardScaler(), booster)):
        fitted = run_estimator(estimator, X, y).model(debug=True).exported.fitted[0].estimator
        assert getattr(fitted, "_final_estimator", fitted).booster_.params["num_threads"] == 1


@pytest.mark.slow
def test_search_estimator_best_params_are_recorded():
    (X, y), search = make_data(), GridSearchCV(LogisticRegression(), {"C": [1e-6, 2.5]}, cv=2)
    results = run_estimator(search, X, y)
    assert results.best_params == clone(search).fit(X[150:], y[150:]).best_params_ == {"C": 2.5}
    assert list(run_estimator(search, X, y, params_from=results).runs.auc) == list(results.runs.auc)


def test_export_rejects_damaged_output_before_training(monkeypatch):
    results = run(*make_data(), **BUILT_IN)
    bench.export_model(results, "model", debug=True)
    Path("model/model.json").write_bytes(Path("model/model.json").read_bytes()[:500])
    monkeypatch.delattr("bench.api.export.train_predictor")
    with pytest.raises(bench.UserError, match=r"model\.json is damaged.*delete model"):
        bench.export_model(results, "model", debug=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_common_sklearn_components_serialize_without_pickle():
    X, y = make_data(["a", "b", "colour"])
    encoder = make_column_transformer(
        (SimpleImputer(), make_column_selector(dtype_include="number")),
        (OneHotEncoder(), ["colour"]),
    )
    network = CalibratedClassifierCV(MLPClassifier((2,), max_iter=2), cv=2)
    search = GridSearchCV(network, {"method": ["sigmoid"]}, scoring="roc_auc", cv=KFold(2))
    content = serialization.serialize(make_pipeline(encoder, SelectKBest(k=2), search).fit(X, y))
    assert serialization.detect_suffix(content) == serialization.SAFE
