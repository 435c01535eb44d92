"""Fit small models on samples of a large table, and also score them on the remaining rows.

`bench.run` cannot do this, because it predicts only the test rows of each split.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression, Ridge

from bench.metrics import METRICS, Array, Task

MAX_SAMPLE_ROWS = 1000
"""A sample is also limited to a tenth of its table."""
MAX_REFERENCE_ROWS = 1500
"""The true scores are estimated on this many rows, drawn anew from outside each sample."""
METRICS_BY_TASK: dict[Task, list[str]] = {
    "binary": ["auc", "logloss", "accuracy"],
    "multiclass": ["logloss", "accuracy"],
    "regression": ["rmse", "mae"],
}
_SUBSAMPLING_PARAMS = {
    "num_leaves": 12,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
    "feature_fraction": 0.7,
}
_FIXED_PARAMS: dict[str, dict[str, Any]] = {
    "sampled/default": _SUBSAMPLING_PARAMS,
    "sampled_copy/default": _SUBSAMPLING_PARAMS,
    "hasty/default": _SUBSAMPLING_PARAMS | {"learning_rate": 0.5},
    "shallow/default": {"num_leaves": 4},
}
_TRIAL_COUNTS = {"lightgbm/stopped": 1, "lightgbm/random": 3, "lightgbm_copy/random": 3}
ENTRIES = [*_FIXED_PARAMS, *_TRIAL_COUNTS, "xgboost/default", "linear/default"]
COPIES = [("sampled/default", "sampled_copy/default"), ("lightgbm/random", "lightgbm_copy/random")]
"""Pairs of entries that differ only by seed, so their true difference is 0."""


@dataclass(frozen=True)
class Table:
    """A dataset whose rows are sampled by `unit`, which is a "row", "group" or "time" (`kind`)."""

    X: Array
    y: Array
    task: Task
    kind: str
    unit: Array
    weight: Array


def read_table(table_spec: str) -> Table:
    """Read `PATH,target=COLUMN[,group=COLUMN][,time=COLUMN][,weight=COLUMN][,drop=A+B]`.

    The column `row` holds the row index. The path `made-up` selects a synthetic table.
    """
    path, *pairs = table_spec.split(",")
    options = dict(pair.split("=") for pair in pairs)
    frame = generate_synthetic_table() if path == "made-up" else pd.read_csv(Path(path))
    frame = frame.assign(row=np.arange(len(frame)))
    kind = next((key for key in ("group", "time") if key in options), "row")
    unit = pd.factorize(frame[options.get(kind, "row")], sort=True)[0]
    weight = (
        frame[options["weight"]].to_numpy(float) if "weight" in options else np.ones(len(frame))
    )
    y = frame[options["target"]].to_numpy()
    task: Task = "regression"
    if len(set(y)) <= 10:
        y = pd.factorize(y, sort=True)[0]
        task = "binary" if y.max() == 1 else "multiclass"
    excluded_columns = [name for names in options.values() for name in names.split("+")]
    features = frame.drop(columns=["row", *excluded_columns])
    for name in features.select_dtypes(exclude="number"):
        features[name] = pd.factorize(features[name], sort=True)[0]
    X = features.fillna(features.median()).fillna(0).to_numpy("float32")
    return Table(X, y, task, kind, unit, weight / weight.mean())


def generate_synthetic_table() -> pd.DataFrame:
    """Generate 5,000 sites with varying row counts, and site-level features and effects.

    With `time=site`, one coefficient drifts over time. The targets are `amount` and `event`.
    """
    generator = np.random.default_rng(0)
    site = np.repeat(np.arange(5000), generator.geometric(0.1, 5000))
    site_features = generator.normal(size=(5000, 4))[site]
    row_features = generator.normal(size=(len(site), 5))
    drift = np.sin(np.cumsum(generator.normal(0, 0.02, 5000)))[site]
    signal = (
        site_features[:, 0]
        + row_features[:, 0] * drift
        + row_features[:, 1] * row_features[:, 2]
        + abs(row_features[:, 3])
    )
    outcome = signal + 0.7 * site_features[:, 3] + generator.standard_t(5, len(site))
    frame = pd.DataFrame(np.c_[site_features[:, :3], row_features]).add_prefix("x")
    weight = generator.lognormal(0, 0.5, len(site))
    return frame.assign(site=site, weight=weight, amount=outcome, event=outcome > 1.5)


def fit_sample(table: Table, sample_index: int) -> dict[str, Any]:
    """Return one sample's labels, weights and units, and every entry's results on each split."""
    generator = np.random.default_rng(sample_index)
    unit_count = table.unit.max() + 1
    fraction = min(MAX_SAMPLE_ROWS / len(table.y), 0.1)
    is_sampled = np.isin(
        table.unit, generator.choice(unit_count, round(fraction * unit_count), replace=False)
    )
    rows = np.flatnonzero(is_sampled)
    remaining_rows = generator.permutation(np.flatnonzero(~is_sampled))
    splits = {}
    for split_index, (name, train, test) in enumerate(_iter_splits(table, rows, sample_index)):
        reference_rows = remaining_rows
        if table.kind == "time":  # Use the unsampled rows of the test period.
            span = table.unit[rows[test]]
            reference_rows = remaining_rows[
                (span.min() <= table.unit[remaining_rows])
                & (table.unit[remaining_rows] <= span.max())
            ]
        reference_rows = reference_rows[:MAX_REFERENCE_ROWS]
        X, predictions, true_scores = table.X[np.r_[rows[test], reference_rows]], {}, {}
        for index, entry in enumerate(ENTRIES):
            prediction = _fit_and_predict(
                entry, table, rows[train], X, 1000 * sample_index + 20 * split_index + index
            )
            predictions[entry], reference_prediction = np.split(prediction, [len(test)])
            true_scores[entry] = {
                metric: METRICS[metric].score(
                    table.y[reference_rows], reference_prediction, table.weight[reference_rows]
                )
                for metric in METRICS_BY_TASK[table.task]
            }
        splits[name] = {
            "train": train,
            "test": test,
            "predictions": predictions,
            "truths": true_scores,
        }
    columns = {"y": table.y[rows], "weight": table.weight[rows], "unit": table.unit[rows]}
    return columns | {"task": table.task, "kind": table.kind, "splits": splits}


def _iter_splits(table: Table, rows: Array, seed: int) -> Iterator[tuple[str, Array, Array]]:
    """Yield the name, training indices and test indices of each split of the sample `rows`.

    a0 to a4 and b0 to b4 are 5-fold splits, and c0 to c2 a 3-fold split. d0 and e0 repeat a0, for
    other model seeds.
    """
    y, unit = table.y[rows], np.unique(table.unit[rows], return_inverse=True)[1]
    if table.kind == "time":
        spans = model_selection.TimeSeriesSplit(5).split(np.arange(unit.max() + 1))
        for fold, unit_sets in enumerate(spans):
            yield f"a{fold}", *(np.flatnonzero(np.isin(unit, unit_set)) for unit_set in unit_sets)
        return
    if table.kind == "group":
        splitter = model_selection.GroupKFold(5, shuffle=True, random_state=seed)
        for fold, (train, test) in enumerate(splitter.split(y, y, unit)):
            yield f"a{fold}", train, test
        return
    is_regression = table.task == "regression"
    splitter_class = model_selection.KFold if is_regression else model_selection.StratifiedKFold
    for offset, (prefix, fold_count) in enumerate({"a": 5, "b": 5, "c": 3}.items()):
        pairs = list(
            splitter_class(fold_count, shuffle=True, random_state=3 * seed + offset).split(y, y)
        )
        for fold, (train, test) in enumerate(pairs):
            yield f"{prefix}{fold}", train, test
        if prefix == "a":
            yield "d0", *pairs[0]
            yield "e0", *pairs[0]


def _fit_and_predict(entry: str, table: Table, train: Array, X: Array, seed: int) -> Array:
    if entry == "linear/default":
        return _predict_linear(table, train, X)
    if entry == "xgboost/default":
        return _predict_xgboost(table, train, X)
    params = {"objective": table.task, "seed": seed, "num_threads": 1, "verbose": -1, "max_bin": 31}
    params |= {"force_col_wise": True, "feature_pre_filter": False}
    if table.task == "multiclass":
        params["num_class"] = table.y.max() + 1
    if entry in _FIXED_PARAMS:
        params, rounds = params | _FIXED_PARAMS[entry], 40
    else:
        params, rounds = _search_params(params, _TRIAL_COUNTS[entry], table, train, seed)
    model = lightgbm.train(params, _build_dataset(table, train), rounds, keep_training_booster=True)
    return np.asarray(model.predict(X, num_threads=1))


def _search_params(
    params: dict[str, Any], trial_count: int, table: Table, train: Array, seed: int
) -> tuple[dict[str, Any], int]:
    """Return the best parameters and round count on an inner holdout. One trial is no search."""
    generator = np.random.default_rng(seed)
    units = np.unique(table.unit[train])
    if table.kind != "time":
        units = generator.permutation(units)
    is_inner_train = np.isin(table.unit[train], units[: len(units) * 3 // 4])
    train_set = _build_dataset(table, train[is_inner_train])
    validation_set = _build_dataset(table, train[~is_inner_train]).set_reference(train_set)
    outcomes = []
    for _ in range(trial_count):
        trial = params | {"learning_rate": 0.2, "num_leaves": 16}
        if trial_count > 1:
            trial["learning_rate"] = generator.uniform(0.1, 0.4)
            trial["num_leaves"] = generator.integers(3, 20)
            trial["min_data_in_leaf"] = generator.integers(5, 40)
        callbacks = [lightgbm.early_stopping(5, verbose=False)]
        model = lightgbm.train(
            trial, train_set, 40, [validation_set], callbacks=callbacks, keep_training_booster=True
        )
        (loss,) = model.best_score["valid_0"].values()
        outcomes.append((loss, trial, model.best_iteration))
    return min(outcomes, key=lambda outcome: outcome[0])[1:]


def _build_dataset(table: Table, rows: Array) -> lightgbm.Dataset:
    return lightgbm.Dataset(table.X[rows], table.y[rows], weight=table.weight[rows])


def _predict_xgboost(table: Table, train: Array, X: Array) -> Array:
    params: dict[str, Any] = {"nthread": 1, "max_depth": 4, "max_bin": 31}
    if table.task == "binary":
        params["objective"] = "binary:logistic"
    if table.task == "multiclass":
        params |= {"objective": "multi:softprob", "num_class": table.y.max() + 1}
    rows = xgboost.DMatrix(table.X[train], table.y[train], weight=table.weight[train], nthread=1)
    return np.asarray(xgboost.train(params, rows, 20).inplace_predict(X), dtype=float)


def _predict_linear(table: Table, train: Array, X: Array) -> Array:
    mean, std = table.X[train].mean(0), table.X[train].std(0)
    std[std == 0] = 1
    scaled, X = (table.X[train] - mean) / std, (X - mean) / std
    if table.task == "regression":
        return np.asarray(Ridge().fit(scaled, table.y[train], table.weight[train]).predict(X))
    model = LogisticRegression(tol=1e-3).fit(scaled, table.y[train], table.weight[train])
    probabilities = np.zeros((len(X), table.y.max() + 1))
    probabilities[:, model.classes_] = model.predict_proba(X)
    return probabilities[:, 1] if table.task == "binary" else probabilities
