"""Inputs and calls that the leakage tests share."""

import numpy as np
import pandas as pd

import bench
from support import run

OPTIONS = {"target": "y", "models": "lightgbm", "optimizers": "default"}


def make_generator(seed=0):
    return np.random.default_rng(seed)


def make_amounts():
    values = np.exp(make_generator().normal(3, 0.5, (400, 3))).round(2)
    return pd.DataFrame(values, columns=["a", "b", "c"])


def inspect_frame(frame, **options):
    return bench.inspect(frame, target="y", **options)


def compute_score(frame, metric, **options):
    return run(frame, **OPTIONS, **options).runs[metric].mean()
