"""The `boosters` suite as a user would write it: Optuna, Hyperopt and scikit-learn wrappers.

Usage: nested_search.py OUT.csv
The outer folds run in parallel, with one thread each.
It has the suite's data, splits, spaces, budget and stopping rule, and writes no report.
"""

import math
import sys
import warnings
from pathlib import Path

import hyperopt
import lightgbm
import numpy as np
import optuna
import pandas as pd
from catboost import CatBoostClassifier
from joblib import Parallel, cpu_count, delayed
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit
from xgboost import XGBClassifier

DATASET_DIRECTORY = Path(__file__).parents[2] / "datasets"
TRIAL_COUNT, STARTUP_COUNT, MAX_ROUNDS, EARLY_STOPPING_ROUNDS, SEED = 25, 3, 2000, 30, 0
SPACES = {  # (low, high, log), or a list of choices
    "xgboost": {
        "learning_rate": (0.02, 0.2, True),
        "max_depth": (2, 10, False),
        "min_child_weight": (0.01, 10.0, True),
        "subsample": (0.6, 1.0, False),
        "colsample_bynode": (0.2, 1.0, False),
        "reg_lambda": (0.1, 30.0, True),
    },
    "lightgbm": {
        "learning_rate": (0.02, 0.2, True),
        "num_leaves": (3, 200, True),
        "min_child_samples": (1, 64, True),
        "subsample": (0.6, 1.0, False),
        "colsample_bytree": (0.4, 1.0, False),
        "reg_lambda": (0.01, 30.0, True),
        "extra_trees": [False, True],
    },
    "catboost": {
        "learning_rate": (0.03, 0.2, True),
        "depth": (3, 8, False),
        "l2_leaf_reg": (0.1, 30.0, True),
        "random_strength": (0.2, 20.0, True),
        "rsm": (0.2, 1.0, False),
        "one_hot_max_size": [16],
    },
}


def iter_datasets():
    titanic = pd.read_csv(DATASET_DIRECTORY / "titanic/train.csv.gz")
    X = titanic.drop(columns=["Survived", "PassengerId", "Name", "Ticket", "Cabin"])
    X = X.astype({"Sex": "category", "Embarked": "category"})
    yield "titanic", X, titanic.Survived, StratifiedKFold(3, shuffle=True, random_state=SEED)
    caravan = pd.read_csv(DATASET_DIRECTORY / "caravan/caravan.csv.gz").drop(columns="ORIGIN")
    inner = StratifiedShuffleSplit(1, test_size=0.25, random_state=SEED)
    yield "caravan", caravan.drop(columns="CARAVAN"), caravan.CARAVAN, inner


def fit_booster(booster, params, X, y, eval_set=None):
    """Return the fitted model, and its best round count on `eval_set`."""
    rounds = {"n_estimators": MAX_ROUNDS} if eval_set else {}
    if booster == "xgboost":
        stopping = {"early_stopping_rounds": EARLY_STOPPING_ROUNDS} if eval_set else {}
        model = XGBClassifier(enable_categorical=True, n_jobs=1, random_state=SEED)
        model.set_params(**params, **rounds, **stopping)
        model.fit(X, y, eval_set=eval_set and [eval_set], verbose=False)
        return model, eval_set and model.best_iteration + 1
    if booster == "lightgbm":
        model = lightgbm.LGBMClassifier(n_jobs=1, random_state=SEED, verbose=-1)
        model.set_params(**params, **rounds, subsample_freq=int("subsample" in params))
        stopping = [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)]
        model.fit(
            X,
            y,
            **(
                {"eval_X": eval_set[0], "eval_y": eval_set[1], "callbacks": stopping}
                if eval_set
                else {}
            ),
        )
        return model, model.best_iteration_
    silencing = {"verbose": False, "allow_writing_files": False}
    model = CatBoostClassifier(thread_count=1, random_seed=SEED, **params, **rounds, **silencing)
    stopping = (
        {"eval_set": eval_set, "early_stopping_rounds": EARLY_STOPPING_ROUNDS} if eval_set else {}
    )
    model.fit(X, y, cat_features=list(X.select_dtypes("str")), **stopping)
    return model, model.tree_count_


def run_search(optimizer, space, compute_loss):
    choices = {key: values for key, values in space.items() if isinstance(values, list)}
    ranges = {key: values for key, values in space.items() if key not in choices}
    if optimizer == "hyperopt":
        expressions = {key: hyperopt.hp.choice(key, values) for key, values in choices.items()}
        for key, (low, high, log) in ranges.items():
            margin = 0.5 * isinstance(low, int)
            low, high = low - margin, high + margin
            bounds = (math.log(low), math.log(high)) if log else (low, high)
            expressions[key] = (hyperopt.hp.loguniform if log else hyperopt.hp.uniform)(
                key, *bounds
            )

        def compute_rounded_loss(params):
            return compute_loss(
                {k: round(v) if type(space[k][0]) is int else v for k, v in params.items()}
            )

        algorithm = hyperopt.partial(hyperopt.tpe.suggest, n_startup_jobs=STARTUP_COUNT)
        generator = np.random.default_rng(SEED)
        hyperopt.fmin(
            compute_rounded_loss,
            expressions,
            algorithm,
            TRIAL_COUNT,
            rstate=generator,
            verbose=False,
        )
        return

    def evaluate_trial(trial):
        suggest_by_type = {int: trial.suggest_int, float: trial.suggest_float}
        params = {
            key: suggest_by_type[type(low)](key, low, high, log=log)
            for key, (low, high, log) in ranges.items()
        }
        return compute_loss(
            params | {k: trial.suggest_categorical(k, v) for k, v in choices.items()}
        )

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tpe = optuna.samplers.TPESampler(seed=SEED, n_startup_trials=STARTUP_COUNT)
    sampler = tpe if optimizer == "optuna" else optuna.samplers.RandomSampler(SEED)
    optuna.create_study(sampler=sampler).optimize(evaluate_trial, TRIAL_COUNT)


def score_outer_fold(booster, optimizer, X, y, train, test, inner):
    warnings.simplefilter("ignore")
    if booster == "catboost":
        X = X.assign(
            **{
                column: X[column].astype("str").fillna("?")
                for column in X.select_dtypes("category")
            }
        )
    X_train, y_train, trials = X.iloc[train], y.iloc[train], []

    def compute_loss(params):
        scores, rounds = [], []
        for inner_train, inner_test in inner.split(X_train, y_train):
            eval_set = X_train.iloc[inner_test], y_train.iloc[inner_test]
            model, best_round = fit_booster(
                booster, params, X_train.iloc[inner_train], y_train.iloc[inner_train], eval_set
            )
            scores.append(roc_auc_score(eval_set[1], model.predict_proba(eval_set[0])[:, 1]))
            rounds.append(best_round)
        trials.append((np.mean(scores), params | {"n_estimators": int(np.median(rounds))}))
        return -trials[-1][0]

    if optimizer == "stopped":
        compute_loss({})
    elif optimizer != "default":
        run_search(optimizer, SPACES[booster], compute_loss)
    _, params = max(trials, key=lambda trial: trial[0], default=(None, {}))
    model, _ = fit_booster(booster, params, X_train, y_train)
    return roc_auc_score(y.iloc[test], model.predict_proba(X.iloc[test])[:, 1])


def main(output_path):
    rows = []
    with Parallel(cpu_count()) as parallel:
        for dataset, X, y, inner in iter_datasets():
            outer = list(StratifiedKFold(5, shuffle=True, random_state=SEED).split(X, y))
            for booster in SPACES:
                for optimizer in ("default", "stopped", "random", "optuna", "hyperopt"):
                    tasks = (
                        delayed(score_outer_fold)(booster, optimizer, X, y, *fold, inner)
                        for fold in outer
                    )
                    rows.append((dataset, f"{booster}/{optimizer}", np.mean(parallel(tasks))))
    pd.DataFrame(rows, columns=["dataset", "entry", "auc"]).to_csv(output_path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
