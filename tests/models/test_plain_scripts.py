"""Results equal those of plain scripts, which use none of the harness's optimizations."""

import json
from statistics import median

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold

from support import BOOSTERS, ROOT, encode_features, make_suite, make_table, run

SEED, MAX_ROUNDS, STOPPING_ROUNDS = 7, 250, 5


def get_model_seed(params):
    """Return the seed in outer fold 1: column sampling adds 1000 per fold."""
    names = ("colsample_bynode", "colsample_bytree", "rsm")
    return SEED + 1000 * any(params.get(name, 1) != 1 for name in names)


def fit_xgboost(task, params, rounds, X, y, X_new, y_new=None):
    estimator_class = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    stopping = {} if y_new is None else {"early_stopping_rounds": STOPPING_ROUNDS}
    model = estimator_class(
        n_estimators=rounds, random_state=get_model_seed(params), n_jobs=1, **params, **stopping
    )
    model.set_params(enable_categorical=True, feature_types=["q", "q", "q", "c"])
    eval_set = None if y_new is None else [(X_new.to_numpy(), y_new)]
    model.fit(X.to_numpy(), y, eval_set=eval_set, verbose=False)
    best_round = rounds if y_new is None else model.best_iteration + 1
    return predict(task, model, X_new.to_numpy()), best_round, {}


def fit_lightgbm(task, params, rounds, X, y, X_new, y_new=None):
    estimator_class = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    bagging = {"subsample_freq": 1} if params else {}
    model = estimator_class(
        n_estimators=rounds,
        random_state=get_model_seed(params),
        n_jobs=1,
        verbose=-1,
        **params,
        **bagging,
    )
    stopping = {"eval_X": X_new, "eval_y": y_new}
    stopping["callbacks"] = [lightgbm.early_stopping(STOPPING_ROUNDS, verbose=False)]
    model.fit(X, y, categorical_feature=["colour"], **({} if y_new is None else stopping))
    return predict(task, model, X_new), model.best_iteration_ or rounds, {}


def fit_catboost(task, params, rounds, X, y, X_new, y_new=None):
    estimator_class = (
        catboost.CatBoostRegressor if task == "regression" else catboost.CatBoostClassifier
    )
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    model = estimator_class(
        iterations=rounds,
        random_seed=get_model_seed(params),
        cat_features=["colour"],
        **params,
        **quiet,
    )
    stopping = {"eval_set": (X_new, y_new), "early_stopping_rounds": STOPPING_ROUNDS}
    model.fit(X, y, **({} if y_new is None else stopping))
    effective_params = model.get_all_params()
    pinned = {
        name: effective_params[name]
        for name in ("leaf_estimation_iterations", "max_ctr_complexity")
    }
    return predict(task, model, X_new), model.tree_count_, pinned


def predict(task, model, X):
    if task == "regression":
        return model.predict(X)
    return model.predict_proba(X)[:, 1] if task == "binary" else model.predict_proba(X)


SCRIPTS = {"xgboost": fit_xgboost, "lightgbm": fit_lightgbm, "catboost": fit_catboost}
SCORES = {
    "binary": ("auc", metrics.roc_auc_score, max),
    "multiclass": ("logloss", metrics.log_loss, min),
    "regression": ("rmse", metrics.root_mean_squared_error, min),
}


@pytest.mark.parametrize("task", SCORES)
@pytest.mark.slow
def test_nested_search_equals_plain_script(task):
    frame = make_table(task)
    frame.to_csv("data.csv", index=False)
    protocol = {"inner": {"folds": 3}, "max_rounds": MAX_ROUNDS, "early_stopping": STOPPING_ROUNDS}
    entries = {"models": BOOSTERS, "optimizers": ["default", "random"], "seeds": [SEED]}
    results = run(make_suite(protocol=protocol, report={"explain": False}, **entries))

    X, (metric, score, select_best) = encode_features(frame), SCORES[task]
    y = frame.y.to_numpy() if task == "regression" else np.unique(frame.y, return_inverse=True)[1]
    splitter = KFold if task == "regression" else StratifiedKFold
    train, test = list(splitter(2, shuffle=True, random_state=SEED).split(X, y))[1]
    inner = list(splitter(3, shuffle=True, random_state=SEED).split(train, y[train]))

    for row in results.runs.query("fold == 1").itertuples():
        script, entry_filter = (
            SCRIPTS[row.model],
            "model == @row.model and optimizer == @row.optimizer",
        )
        candidates = []
        for trial in results.trials.query(f"fold == 1 and {entry_filter}").itertuples():
            params, folds = (
                json.loads(trial.params),
                [(train[fit_rows], train[valid_rows]) for fit_rows, valid_rows in inner],
            )
            fits = [
                script(
                    task,
                    params,
                    MAX_ROUNDS,
                    X.iloc[fit_rows],
                    y[fit_rows],
                    X.iloc[valid_rows],
                    y[valid_rows],
                )
                for fit_rows, valid_rows in folds
            ]
            fold_scores = [
                score(y[valid_rows], fit[0])
                for (_, valid_rows), fit in zip(folds, fits, strict=True)
            ]
            assert json.loads(trial.fold_scores) == pytest.approx(fold_scores, rel=1e-6)
            candidates.append(
                (np.mean(fold_scores), params | fits[0][2], median(fit[1] for fit in fits))
            )
        untuned = None, {}, 1000 if row.model == "catboost" else 100
        _, params, rounds = select_best(
            candidates, key=lambda candidate: candidate[0], default=untuned
        )
        expected, *_ = script(task, params, rounds, X.iloc[train], y[train], X.iloc[test])

        stored = results.predictions.query(f"fold == 1 and {entry_filter}")
        actual = np.stack(stored.probabilities) if task == "multiclass" else stored.prediction
        assert list(stored.row) == list(test)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)
        assert getattr(row, metric) == pytest.approx(score(y[test], expected), rel=1e-6)
        trees_per_round = 3 if task == "multiclass" and row.model != "catboost" else 1
        assert row.trees == rounds * trees_per_round
        assert np.isnan(row.cv_score) == (row.optimizer == "default")


@pytest.mark.slow
def test_default_lightgbm_auc_on_caravan_fixed_split():
    tables = {"datasets": ["caravan"], "entries": ["lightgbm/default"], "seeds": [0]}
    tables["protocol"] = {"outer": {"column": "ORIGIN", "test": "test"}}
    results = run(tables)
    (row,) = results.runs.itertuples()
    assert (row.auc, row.trees) == (pytest.approx(0.709, abs=0.003), 100)
    assert list(results.predictions.row) == list(range(5822, 9822))


@pytest.mark.slow
def test_reused_lightgbm_bins_match_grid_search_with_rare_values():
    space = {"min_child_samples": [100, 5, 50], "colsample_bytree": [1.0, 0.7], "max_bin": [255, 7]}
    space = dict(sorted(space.items())) | {"n_estimators": [10]}
    tables = {"datasets": ["caravan"], "entries": ["lightgbm/grid"], "seeds": [0]}
    tables |= {"protocol": {"outer": "none", "inner": {"folds": 2}}}
    trials = run(tables | {"model": {"lightgbm": {"space": space}}}).trials

    X = pd.read_csv(ROOT / "datasets/caravan/caravan.csv.gz").drop(columns="ORIGIN")
    y, folds = X.pop("CARAVAN"), StratifiedKFold(2, shuffle=True, random_state=0)
    model = lightgbm.LGBMClassifier(random_state=0, n_jobs=1, verbose=-1)
    search = GridSearchCV(model, space, scoring="roc_auc", cv=folds, refit=False).fit(X, y)
    assert list(trials.cv_score) == pytest.approx(search.cv_results_["mean_test_score"], abs=1e-9)


@pytest.mark.slow
def test_keep_mean_equals_xgboost_cv(csv):
    model = {"xgboost": {"keep": "mean", "early_stopping": 3, "params": {"learning_rate": 0.05}}}
    protocol = {"outer": "none", "inner": {"folds": 3}, "max_rounds": 500}
    entry = {"models": ["xgboost"], "optimizers": ["default"], "metric": "logloss"}
    (row,) = run(make_suite(protocol=protocol, model=model, **entry)).runs.itertuples()

    X, y = encode_features(make_table()).to_numpy(), (make_table().y == "yes").to_numpy()
    data = xgboost.DMatrix(X, y, feature_types=list("qqqc"), enable_categorical=True)
    folds = list(StratifiedKFold(3, shuffle=True, random_state=0).split(X, y))
    params = {"objective": "binary:logistic", "eta": 0.05, "nthread": 1}
    curve = xgboost.cv(params, data, 500, folds=folds, early_stopping_rounds=3)
    assert row.trees == len(curve) > 12
    assert row.logloss == row.cv_score == pytest.approx(curve["test-logloss-mean"].iloc[-1])
