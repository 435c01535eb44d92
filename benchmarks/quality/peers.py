"""Compare the results of evaluate.py with AutoGluon and FLAML. Usage: peers.py DIRECTORY [PEER...]

On each table, a peer gets the three boosters and twice the time that boostbench took.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from autogluon.tabular import TabularPredictor
from flaml import AutoML

from scoring import compute_loss

TIME_FACTOR, CORE_COUNT = 2, 2


def train_autogluon(train: pd.DataFrame, target: str, task: str, time_limit: float, path: str):
    metric = "rmse" if task == "regression" else "log_loss"
    predictor = TabularPredictor(target, task, metric, path=path, verbosity=0).fit(
        train,
        presets="best_quality",
        included_model_types=["GBM", "XGB", "CAT"],
        dynamic_stacking=False,
        num_stack_levels=0,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        time_limit=time_limit,
        num_cpus=CORE_COUNT,
    )
    return predictor.predict if task == "regression" else predictor.predict_proba


def train_flaml(train: pd.DataFrame, target: str, task: str, time_limit: float, path: str):
    model = AutoML()
    model.fit(
        train.drop(columns=target),
        train[target],
        task=task,
        metric="rmse" if task == "regression" else "log_loss",
        estimator_list=["lgbm", "xgboost", "xgb_limitdepth", "catboost"],
        time_budget=time_limit,
        n_jobs=CORE_COUNT,
        seed=0,
        verbose=0,
    )
    if task == "regression":
        return model.predict
    return lambda rows: pd.DataFrame(model.predict_proba(rows), columns=model.classes_)


def evaluate_peer(train_peer, directory: Path, time_limit: float) -> dict:
    problem = json.loads((directory / "task.json").read_text())
    train, test = (pd.read_csv(directory / f"{subset}.csv") for subset in ("train", "test"))
    labels = test.pop(problem["target"])
    with tempfile.TemporaryDirectory() as temporary_directory:
        start = time.perf_counter()
        predict = train_peer(train, **problem, time_limit=time_limit, path=temporary_directory)
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "loss": compute_loss(labels, predict(test))}


if __name__ == "__main__":
    peers, rows = {"autogluon": train_autogluon, "flaml": train_flaml}, {}
    for directory in sorted(Path(sys.argv[1]).resolve().iterdir()):
        row = rows[directory.name] = json.loads((directory / "boostbench.json").read_text())
        for peer in sys.argv[2:] or peers:
            result = evaluate_peer(peers[peer], directory, TIME_FACTOR * row["seconds"])
            row[f"against {peer}"] = row["loss"] / result["loss"]
            print(directory.name, peer, result, file=sys.stderr)
    table = pd.DataFrame.from_dict(rows, orient="index").drop(columns="loss")
    table.loc["geometric mean"] = table.filter(regex="seconds|against").apply(geometric_mean)
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))
