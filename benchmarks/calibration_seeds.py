"""Measure how often a leaderboard calls one reseeded copy of an entry worse than another.

    python benchmarks/calibration_seeds.py bank_marketing.csv,target=y,drop=duration ...

The true difference between copies is 0. Unlike calibration.py, this trains through `bench.run`, so
it measures the seeds that boostbench itself gives to optimizers and models.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
from calibration_fits import MAX_SAMPLE_ROWS, read_table

import bench
from bench.hashing import derive_seed
from bench.models.lightgbm import LightGBM
from bench.optimizers.optuna import Optuna
from bench.optimizers.random import RandomSearch
from bench.report.markup import format_table

COPY_COUNT = 4
PROTOCOLS = {
    "5 folds": ({"folds": 5}, 1),
    "3 folds": ({"folds": 3}, 1),
    "2 holdouts": ({"holdout": 0.2}, 2),
    "one holdout, 3 seeds": ({"holdout": 0.2, "seed": 0}, 3),
    "one holdout, 5 seeds": ({"holdout": 0.2, "seed": 0}, 5),
}
"""The outer split and the seed count of each protocol."""
SPACE = {
    "learning_rate": {"low": 0.01, "high": 0.3, "log": True},
    "min_child_samples": {"low": 5, "high": 100, "step": 5},
}
FIXED_PARAMS = {"num_leaves": 8, "max_bin": 31}
SAMPLING_PARAMS = {"n_estimators": 60, "subsample": 0.7, "colsample_bytree": 0.7}


class ReseededRandom(RandomSearch):
    """Random search with an independent random stream."""

    def __init__(self, problem, copy):
        super().__init__(replace(problem, seed=derive_seed(problem.seed, copy)))


class ReseededTpe(Optuna):
    """TPE with an independent random stream, startup trials included."""

    def __init__(self, problem, copy):
        super().__init__(replace(problem, seed=derive_seed(problem.seed, copy)))


class ReseededLightGBM0(LightGBM):
    """LightGBM with a different seed for each class name."""

    def fit(self, prepared, training):
        params = {"feature_fraction_seed": derive_seed(training.seed, type(self).__name__, 0)}
        params["bagging_seed"] = derive_seed(training.seed, type(self).__name__, 1)
        return super().fit(prepared, replace(training, params=training.params | params))


ReseededLightGBM1, ReseededLightGBM2, ReseededLightGBM3 = (
    type(f"ReseededLightGBM{index}", (ReseededLightGBM0,), {}) for index in (1, 2, 3)
)


def define_optimizer_copies(class_name, trial_count):
    use = f"calibration_seeds:{class_name}"
    optimizers = {f"copy{index}": {"use": use, "copy": index} for index in range(COPY_COUNT)}
    return {
        "models": ["lightgbm"],
        "model": {"lightgbm": {"params": FIXED_PARAMS, "space": SPACE}},
        "optimizers": list(optimizers),
        "optimizer": optimizers,
        "budget": {"trials": trial_count},
    }


def define_model_copies(sample_index, is_pinned):
    """Return the suite keys for model copies, with one seed for all folds if `is_pinned`."""
    models = {}
    for index in range(COPY_COUNT):
        seed = {"seed": derive_seed(sample_index)} if is_pinned else {}
        use = f"calibration_seeds:ReseededLightGBM{index}"
        models[f"copy{index}"] = {"use": use, "params": FIXED_PARAMS | SAMPLING_PARAMS} | seed
    return {"models": list(models), "model": models, "optimizers": ["default"]}


COPIES = {
    "random search": lambda _: define_optimizer_copies("ReseededRandom", 3),
    "TPE": lambda _: define_optimizer_copies("ReseededTpe", 5),
    "model": partial(define_model_copies, is_pinned=False),
    "model, pinned seed": partial(define_model_copies, is_pinned=True),
}


def run_sample(source, sample_index, copies, protocol, output_directory):
    """Return the results of one sample, from `output_directory` if it has them."""
    if output_directory.exists():
        return bench.load(output_directory)
    rows = np.random.default_rng(sample_index).permutation(len(source.y))[:MAX_SAMPLE_ROWS]
    frame = pd.DataFrame(source.X[rows]).add_prefix("x").assign(y=source.y[rows])
    outer, seed_count = PROTOCOLS[protocol]
    suite = COPIES[copies](sample_index) | {
        "datasets": ["sample"],
        "dataset": {"sample": {"target": "y", "task": source.task}},
        "metric": "rmse" if source.task == "regression" else "logloss",
        "seeds": [10 * sample_index + index for index in range(seed_count)],
        "protocol": {"outer": outer, "inner": {"holdout": 0.3}, "max_rounds": 30},
        "report": {"explain": False, "predictions": False},
    }
    results = bench.run(suite, data={"sample": frame}, debug=True, cache=False)
    output_directory.mkdir(parents=True)
    for name, content in results.to_files({}).items():
        (output_directory / name).write_bytes(content)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", help=read_table.__doc__)
    parser.add_argument("--samples", type=int, default=20, help="samples of each table")
    parser.add_argument("--copies", nargs="+", default=list(COPIES), choices=COPIES)
    parser.add_argument("--protocols", nargs="+", default=list(PROTOCOLS), choices=PROTOCOLS)
    parser.add_argument("--results", type=Path, help="a directory that keeps the results")
    arguments = parser.parse_args()
    sources = {Path(argument).name: read_table(argument) for argument in arguments.tables}
    is_wrong = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(arguments.results or temporary_directory)
        for sample_index in range(arguments.samples):
            for name, source in sources.items():
                for copies in arguments.copies:
                    for protocol in arguments.protocols:
                        directory = root / copies / protocol / name / str(sample_index)
                        results = run_sample(source, sample_index, copies, protocol, directory)
                        verdicts = results.leaderboard["verdict"]
                        is_wrong[copies, protocol].append((verdicts == "worse").any())
    rows = [
        {"copies": copies, "split": protocol, "leaderboards": str(len(flags))}
        | {"wrong": f"{fmean(flags):.1%}"}
        for (copies, protocol), flags in is_wrong.items()
    ]
    print(format_table(rows, left=["copies", "split"]))


if __name__ == "__main__":
    main()
