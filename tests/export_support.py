"""Exported models of each kind, and the check that their predict.py matches boostbench."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import bench
from bench.export.batch_prediction import score_file
from support import BOOSTERS, make_suite, make_table, run

TASKS = ["binary", "multiclass", "regression"]
KINDS = ["booster", "blend", "pipeline"]
BOOSTER_BY_TASK = dict(zip(TASKS, ["lightgbm", "xgboost", "catboost"], strict=True))


def make_dated_table(task, rows=300, seed=0):
    """Return `make_table` with an informative date, and a skewed `a` that favors the boosters."""
    frame = make_table(task, rows, seed)
    days = np.random.default_rng(seed).integers(0, 150, rows) + 100 * (frame.a > 0)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, unit="D")
    frame.insert(4, "day", dates.dt.strftime("%d/%m/%Y"))
    return frame.assign(a=np.exp(2 * frame.a).round(3))


def export_models(directory):
    """Export each of `KINDS` for each task to KIND_TASK, and write its new rows to TASK_new.csv."""
    for task in TASKS:
        path = directory / f"{task}.csv"
        make_dated_table(task).to_csv(path, index=False)
        new = make_dated_table(task, rows=40, seed=1).drop(columns="y")
        new.loc[:1, "colour"] = ["mauve", None]
        new.assign(ref=[f"{n:03}" for n in range(40)]).to_csv(
            directory / f"{task}_new.csv", index=False
        )
        dataset = {"path": str(path), "shuffle": True}
        dataset |= {"threshold": "f1", "positive": "no"} if task == "binary" else {}
        suite = make_suite(
            dataset,
            models=[*BOOSTERS, "linear"],
            optimizers=["stopped"],
            ensembles=["all"],
            ensemble={"all": {"use": "blend"}},
        )
        options = {"cache": directory / "cache", "debug": True}
        results = bench.run(suite, **options)
        entries = {"booster": f"{BOOSTER_BY_TASK[task]}/stopped", "blend": "all/blend"}
        for kind, entry in entries.items():
            bench.export_model(results, directory / f"{kind}_{task}", entry=entry, **options)
        pipeline = make_pipeline(
            make_column_transformer(
                (OneHotEncoder(handle_unknown="ignore"), ["colour"]), (SimpleImputer(), ["a", "b"])
            ),
            Ridge() if task == "regression" else LogisticRegression(),
        )
        del dataset["path"]
        results = run(path, target="y", models={"mine": pipeline}, folds=2, cache=False, **dataset)
        bench.export_model(results, directory / f"pipeline_{task}", debug=True)


def read_requirements(model_directory):
    lines = (model_directory / "requirements.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def run_script(python, model_directory, *arguments, status=0):
    """Run the model's predict.py with the command prefix `python`, and assert its exit `status`."""
    command = [*python, model_directory / "predict.py", *arguments]
    process = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8")
    assert (process.returncode, "Traceback" in process.stderr) == (status, False), process.stderr
    return process


def assert_script_matches_boostbench(python, model_directory, table):
    """Assert that predict.py writes the same bytes as boostbench, and return its process."""
    process = run_script(python, model_directory, table, "--out", "actual.csv")
    score_file(model_directory, table, Path("expected.csv"), None, True, {}, True)
    assert Path("actual.csv").read_bytes() == Path("expected.csv").read_bytes()
    return process
