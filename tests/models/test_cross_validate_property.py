"""For generated tables and objects, boostbench agrees with scikit-learn's `cross_validate`.

Set BOOSTBENCH_EXAMPLES to draw more examples.
"""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, metrics, model_selection, preprocessing
from sklearn.base import clone
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from support import run

ROW_COUNT = 90
GRADES = ["poor", "fair", "good"]
NUMERIC_COLUMNS = ["int8", "bool", "float32", "incomplete", "constant", "row_id", "huge"]
CATEGORICAL_COLUMNS = ["category", "ordered", "coded"]
OTHER_COLUMNS = ["text", "digits", "review", "nullable", "day"]
LABELS = {
    "index": [0, 1, 2],
    "integer": [7, 1, 20],
    "float": [2.0, 1.0, -3.0],
    "boolean": [False, True],
    "text": ["stay", "leave", "pause"],
    "digits": ["1", "0", "10"],
    "category": ["b", "a", "c"],
    "ordered": GRADES,
}
INDEXES = {
    "default": pd.RangeIndex(ROW_COUNT),
    "reversed": pd.Index(np.arange(ROW_COUNT)[::-1] * 3),
    "duplicated": pd.Index(np.arange(ROW_COUNT) // 2),
    "text": pd.Index([f"row {number}" for number in range(ROW_COUNT)]),
    "dates": pd.date_range("2024-01-01", periods=ROW_COUNT, name="when"),
}
SPLITTERS = [
    model_selection.KFold(2),
    model_selection.KFold(2, shuffle=True, random_state=1),
    model_selection.ShuffleSplit(2, test_size=0.4, random_state=2),
    model_selection.TimeSeriesSplit(2, test_size=25),
    model_selection.GroupKFold(2),
]


@dataclass
class Example:
    X: Any
    y: Any
    estimator: Any
    splitter: Any
    scorer: Any
    weight: Any


def generate_columns(generator):
    signal = generator.normal(size=ROW_COUNT)

    def add_noise():
        return signal + generator.normal(size=ROW_COUNT)

    def choose(values):
        return np.array(values, dtype=object)[np.digitize(add_noise(), [-0.6, 0.6])]

    is_missing = generator.random(ROW_COUNT) < 0.15
    words = [f"{word} order{number}" for number, word in enumerate(choose(GRADES))]
    return signal, {
        "number": add_noise(),
        "int8": (add_noise() * 5).astype("int8"),
        "bool": add_noise() > 0,
        "float32": add_noise().astype("float32"),
        "incomplete": np.where(is_missing, np.nan, add_noise()),
        "constant": np.full(ROW_COUNT, 5),
        "row_id": np.arange(ROW_COUNT),
        "huge": 1.7e9 + add_noise(),
        "category": pd.Categorical(choose(["z", "m", "a"]), ["m", "unused", "z", "a"]),
        "ordered": pd.Categorical(choose(GRADES), GRADES, ordered=True),
        "coded": pd.Categorical(choose([30, 4, 100]).astype(int)),
        "text": np.where(is_missing, None, choose([" a", "a", "NA"])),
        "digits": choose(["01", "1", "1.0"]),
        "review": np.array(words, dtype=object),
        "nullable": pd.array(np.where(is_missing, None, choose([1, 2, 3])), dtype="Int64"),
        "day": pd.Timestamp("2024-03-01", tz="Asia/Tokyo")
        + pd.to_timedelta(add_noise().round(), "D"),
    }


def get_day_of_month(frame):
    return frame.apply(lambda column: column.dt.day)


def get_category_codes(frame):
    return frame.apply(lambda column: column.cat.codes)


def get_index_length(frame):
    return np.array([[len(str(label))] for label in frame.index])


def build_encoder(names):
    """Return a transformer that depends on the columns' names, positions, dtypes and index."""
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    scaled = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    return make_column_transformer(
        (scaled, make_column_selector(dtype_include="number")),
        (one_hot, [name for name in names if name in ("text", "digits", "bool")]),
        (
            preprocessing.FunctionTransformer(get_category_codes),
            make_column_selector(dtype_include="category"),
        ),
        (preprocessing.FunctionTransformer(get_day_of_month), [n for n in names if n == "day"]),
        (preprocessing.FunctionTransformer(get_index_length), [0]),
        *([(TfidfVectorizer(), "review")] if "review" in names else []),
        sparse_threshold=0,
    )


def build_booster(library, names, is_regression):
    constraints = [int(name == "number") for name in names]
    if library == "lightgbm":
        estimator_class = LGBMRegressor if is_regression else LGBMClassifier
        options = {"min_child_samples": 4, "colsample_bytree": 0.7, "verbose": -1, "n_jobs": 1}
        return estimator_class(n_estimators=5, monotone_constraints=constraints, **options)
    if library == "xgboost":
        estimator_class = XGBRegressor if is_regression else XGBClassifier
        options = {"enable_categorical": True, "subsample": 0.8, "n_jobs": 1}
        return estimator_class(n_estimators=5, monotone_constraints={"number": 1}, **options)
    estimator_class = CatBoostRegressor if is_regression else CatBoostClassifier
    categorical = tuple(name for name in names if name in CATEGORICAL_COLUMNS)
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return estimator_class(iterations=4, depth=3, cat_features=categorical, **options)


def list_final_estimators(class_count, labels):
    if not class_count:
        tree = DecisionTreeRegressor(max_depth=3, random_state=0)
        return [
            Ridge(),
            model_selection.GridSearchCV(Ridge(), {"alpha": [0.1, 30]}, cv=2),
            ensemble.VotingRegressor([("ridge", Ridge()), ("tree", tree)]),
            TransformedTargetRegressor(Ridge(), transformer=preprocessing.StandardScaler()),
        ]
    linear, tree = LogisticRegression(), DecisionTreeClassifier(max_depth=3, random_state=0)
    estimators = [
        # scikit-learn itself cannot weight a class whose label is a digit string.
        LogisticRegression(class_weight=None if labels[0] == "1" else {labels[0]: 3}),
        RidgeClassifier(),
        KNeighborsClassifier(4),
        model_selection.GridSearchCV(linear, {"C": [0.01, 1]}, cv=2),
        ensemble.VotingClassifier([("linear", linear), ("tree", tree)], voting="soft"),
        ensemble.VotingClassifier([("linear", linear), ("tree", tree)], voting="hard"),
    ]
    if class_count == 2:
        estimators.insert(0, model_selection.FixedThresholdClassifier(linear, threshold=0.2))
    return estimators


def score_by_column(estimator, X, y):
    """A scorer that reads its rows."""
    predicted, size = np.ravel(estimator.predict(X)), np.asarray(X["number"]) ** 2
    return float(np.average(predicted >= np.asarray(y), weights=size))


def list_scorers(class_count, labels, estimator):
    if not class_count:
        return [*map(metrics.get_scorer, ["r2", "neg_mean_absolute_error"]), score_by_column]
    names = ["balanced_accuracy", "f1_macro", "matthews_corrcoef"]
    if hasattr(estimator, "predict_proba"):
        names += ["neg_log_loss", "roc_auc" if class_count == 2 else "roc_auc_ovr"]
    elif class_count == 2 and hasattr(estimator, "decision_function"):
        names += ["roc_auc"]
    if class_count == 2 and 1 in labels:
        names += ["f1"]
    one_label = metrics.make_scorer(
        metrics.recall_score, labels=[labels[0]], average="macro", pos_label=None
    )
    return [*map(metrics.get_scorer, names), one_label, score_by_column]


def generate_target(draw, signal, label_type):
    """Return the target as a Series, and its labels."""
    if label_type is None:
        target = signal * draw(st.sampled_from([1, 1e-4, 1e3]))
        return pd.Series(target.round().astype(int) if target.std() > 10 else target), []
    labels = LABELS[label_type][: draw(st.sampled_from([2, 3]))]
    # Every third row cycles through the classes, so that each fold has all of them.
    classes = np.digitize(signal, [0.4] if len(labels) == 2 else [-0.4, 0.4])
    classes[::3] = np.arange(ROW_COUNT // 3) % len(labels)
    target = pd.Series([labels[index] for index in classes])
    if label_type in ("category", "ordered"):
        target = target.astype(pd.CategoricalDtype(labels, ordered=label_type == "ordered"))
    return target, labels


@st.composite
def draw_example(draw, kind):
    generator = np.random.default_rng(draw(st.integers(0, 1000)))
    signal, columns = generate_columns(generator)
    allowed = NUMERIC_COLUMNS + CATEGORICAL_COLUMNS + OTHER_COLUMNS * (kind == "pipeline")
    names = draw(st.lists(st.sampled_from(allowed), min_size=3, max_size=8, unique=True))
    names.insert(draw(st.integers(0, len(names))), "number")
    index = INDEXES[draw(st.sampled_from(list(INDEXES)))]
    X = pd.DataFrame({name: columns[name] for name in names}).set_axis(index)
    # XGBoost's classifier takes no other labels than 0, 1 and so on.
    label_types = ["index"] if kind == "xgboost" else list(LABELS)
    y, labels = generate_target(draw, signal, draw(st.sampled_from([*label_types, None])))
    if kind == "pipeline":
        final = draw(st.sampled_from(list_final_estimators(len(labels), labels)))
        estimator = Pipeline([("encoder", build_encoder(names)), ("final", final)])
    else:
        final = estimator = build_booster(kind, names, is_regression=not labels)
    scorer = draw(st.sampled_from(list_scorers(len(labels), labels, estimator)))
    takes_weights = not isinstance(
        final, KNeighborsClassifier | model_selection.FixedThresholdClassifier
    )
    weight = generator.uniform(20, 90, ROW_COUNT) if takes_weights and draw(st.booleans()) else None
    return Example(
        X, y.set_axis(index), estimator, draw(st.sampled_from(SPLITTERS)), scorer, weight
    )


def compute_expected_scores(example, groups, fit_params):
    """Return the scores of `cross_validate`. A weighted run also weights its scorer."""
    X, y, scorer, weight = example.X, example.y, example.scorer, example.weight
    results = model_selection.cross_validate(
        example.estimator,
        X,
        y,
        groups=groups,
        cv=example.splitter,
        scoring=scorer,
        params=fit_params,
        error_score="raise",
        return_estimator=True,
        return_indices=True,
    )
    if weight is None or scorer is score_by_column:
        return results["test_score"]
    return [
        scorer(fitted, X.iloc[rows], y.iloc[rows], sample_weight=weight[rows])
        for fitted, rows in zip(results["estimator"], results["indices"]["test"], strict=True)
    ]


def check_example(example):
    X, y, estimator = example.X, example.y, example.estimator
    is_grouped = isinstance(example.splitter, model_selection.GroupKFold)
    groups = np.array([f"shop {row % 7}" for row in range(ROW_COUNT)]) if is_grouped else None
    keyword = "final__sample_weight" if isinstance(estimator, Pipeline) else "sample_weight"
    fit_params = {} if example.weight is None else {keyword: example.weight}
    expected = compute_expected_scores(example, groups, fit_params)

    is_regression = y.nunique() > 3
    results = run(
        X,
        y,
        models={"mine": estimator},
        outer=example.splitter,
        inner=2,
        metric=example.scorer,
        group=groups,
        weight=example.weight,
        task="regression" if is_regression else ["binary", "multiclass"][y.nunique() - 2],
        cache=False,
    )
    metric = results.manifest.datasets[0].metric
    sign = 1 if results.manifest.higher_is_better[metric] else -1
    np.testing.assert_allclose(sign * results.runs[metric], expected, rtol=1e-9, atol=1e-12)

    model, reference = results.model(debug=True), clone(estimator).fit(X, y, **fit_params)
    np.testing.assert_array_equal(model.predict(X), np.ravel(reference.predict(X)))
    if hasattr(reference, "predict_proba"):
        assert model.classes_.tolist() == sorted(set(y))
        # A float32 estimator rounds its two columns separately.
        tolerance = 1e-7 if isinstance(estimator, XGBClassifier) else 1e-12
        expected_probabilities = reference.predict_proba(X)
        np.testing.assert_allclose(model.predict_proba(X), expected_probabilities, atol=tolerance)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "example_factor"), [("pipeline", 3), ("lightgbm", 1), ("xgboost", 1), ("catboost", 1)]
)
@pytest.mark.slow
def test_scores_and_final_model_equal_scikit_learn(kind, example_factor):
    @settings(
        max_examples=example_factor * int(os.environ.get("BOOSTBENCH_EXAMPLES", 3)),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(draw_example(kind))
    def check(example):
        check_example(example)

    check()
