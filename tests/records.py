"""Synthetic results, for tests of the analysis and the report."""

import json
from hashlib import sha256

import numpy as np

from bench.hashing import derive_seed
from bench.storage import tables
from bench.storage.manifest import DatasetMetadata, Manifest, SplitMetadata
from bench.storage.results import ResultData, make_empty_predictions
from bench.suite.loader import parse_suite

METRICS = {"accuracy": True, "auc": True, "logloss": False, "rmse": False}
SPACE = {"rate": {"low": 0.01, "high": 1.0, "log": True}, "depth": [2, 4, 8]}


def build_results(
    scores,
    *,
    metric="auc",
    splits=None,
    left_out=None,
    trials=None,
    labels=None,
    optimistic=False,
    suite=None,
):
    """Return results from `scores[dataset][entry]`: a score per run, or None for a failed run.

    `splits` has a (seed, fold, hash) per run; `left_out[entry]` the jackknife of each run;
    `trials[entry]` a (status, cv_score, seconds, held_out) per trial of each run; and
    `labels[dataset]` is the label hash, which is equal for two datasets with the same table.
    """
    entries = list(next(iter(scores.values())))
    count = len(next(iter(scores.values()))[entries[0]])
    splits = splits or [(0, fold, f"split {fold}") for fold in range(count)]
    rows = {name: [] for name in tables.COLUMNS}
    for dataset, by_entry in scores.items():
        for entry_index, (entry, values) in enumerate(by_entry.items()):
            model, _, optimizer = entry.rpartition("/")
            for run, ((seed, fold, _), value) in enumerate(zip(splits, values, strict=True)):
                key = dict(
                    zip(
                        tables.KEY_COLUMNS,
                        ["main", dataset, model, optimizer, seed, fold],
                        strict=True,
                    )
                )
                rows["runs"].append(
                    key | _make_run_row(metric, value, entry_index, optimizer != "default")
                )
                if optimizer not in ("default", "stopped"):
                    rows["runs"][-1]["search_seed"] = derive_seed(dataset, seed, fold)
                for block, score in enumerate(left_out[entry][run] if left_out else []):
                    rows["jackknife"].append(key | {"block": block, metric: score})
                for number, trial in enumerate((trials or {}).get(entry, [])):
                    rows["trials"].append(key | _make_trial_row(number, *trial))
                for feature, share in {model: 0.75, "age": 0.25}.items():
                    importance_row = {"feature": feature, "importance": share, "shap": share / 2}
                    rows["importances"].append(key | importance_row)
                if run == 0:
                    rows["sizes"].append(key | {"bytes": 1000 * (entry_index + 1), "seconds": 2e-6})
                for step in (1, 5, 9) if run == 0 else ():
                    rows["curves"].append(key | {"round": step, "loss": 1 / (step + entry_index)})
    config = {
        "title": "By hand",
        "datasets": list(scores),
        "entries": entries,
        "seeds": list(dict.fromkeys(seed for seed, _, _ in splits)),
        "dataset": {name: {"path": "table.csv", "target": "y"} for name in scores},
        "model": {e.rpartition("/")[0]: {"use": "lightgbm", "space": SPACE} for e in entries},
    }
    manifest = Manifest(
        libraries={"lightgbm": "4.7.0"},
        processor="a processor",
        threads={"main": 1},
        higher_is_better=METRICS,
        datasets=[
            _make_dataset_metadata(name, (labels or {}).get(name, name), metric, splits, optimistic)
            for name in scores
        ],
    )
    return ResultData(
        parse_suite(config | (suite or {}), "test"),
        manifest,
        predictions=make_empty_predictions(),
        **{
            name: tables.build_table(name, table_rows, METRICS) for name, table_rows in rows.items()
        },
    )


def make_noisy_scores(level, seed, count=10, spread=0.005):
    """Return scores around `level`, with a per-split effect that is shared by all entries."""
    difficulty = np.random.default_rng(0).normal(0, 0.03, count)
    return level + difficulty + np.random.default_rng(seed + 1).normal(0, spread, count)


def _make_run_row(metric, value, entry_index, is_tuned):
    if value is None:
        return {"status": "failed", "error": "out of memory", "trials": 0, "seconds": 0.0}
    return {
        "status": "ok",
        metric: value,
        "cv_score": value + 0.02 if is_tuned else np.nan,
        "trees": 100 - entry_index,
        "rounds": 100 - entry_index,
        "trials": 3 * is_tuned,
        "seconds": 10.0 if is_tuned else 1.0,
        "predicted_classes": 2,
        "params": json.dumps({"depth": 4}),
        "predictions_sha256": sha256(repr(float(value)).encode()).hexdigest(),
    }


def _make_trial_row(number, status, cv_score, seconds, held_out):
    return {
        "trial": number,
        "status": status,
        "cv_score": cv_score,
        "seconds": seconds,
        "held_out": held_out,
        "params": json.dumps({"rate": 1 / (number % 100 + 1), "depth": 2 ** (number % 3 + 1)}),
        "error": "bad depth" if status == "failed" else None,
    }


def _make_dataset_metadata(name, labels, metric, splits, optimistic):
    regression = metric == "rmse"
    return DatasetMetadata(
        part="main",
        name=name,
        target="y",
        task="regression" if regression else "binary",
        metric=metric,
        rows=1000,
        classes={} if regression else {"no": 700, name: 300},
        columns={"age": {"kind": "numeric"}},
        notes=[f"a note on {name}"],
        warnings=[f"a warning on {name}"],
        credit=None,
        data_sha256=name,
        labels_sha256=labels,
        optimistic=optimistic,
        splits=[
            SplitMetadata(seed=seed, fold=fold, sha256=digest, train_rows=800, test_rows=200)
            for seed, fold, digest in splits
        ],
        baseline={metric: 0.5},
    )
