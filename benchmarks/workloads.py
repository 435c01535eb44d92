"""Synthetic tables of any shape, and a model that takes no time to train."""

from pathlib import Path

import numpy as np
import pandas as pd

from bench.models.base import Fitted, Model, Parameters, between

PLAIN_SCRIPTS = Path(__file__).parent / "plain"


def generate_table(row_count, column_count, class_count=2, level_count=0):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(row_count, column_count)).round(4)
    signal = (
        X[:, 0] * X[:, 1]
        + np.sin(2 * X[:, 2])
        + X[:, 3:8].sum(1) / 2
        + generator.normal(size=row_count)
    )
    frame = pd.DataFrame(X).add_prefix("x")
    if level_count:
        frame["level"] = "L" + pd.Series(generator.integers(0, level_count, row_count)).astype(
            "str"
        )
    return frame.assign(y=pd.qcut(signal, class_count, labels=False))


def build_suite(frame, **keys):
    frame.to_parquet("table.parquet")
    dataset = {"t": {"path": "table.parquet", "target": "y"}}
    return {"datasets": ["t"], "dataset": dataset, "seeds": [0], **keys}


class ZeroCostModel(Model, Fitted):
    """A model that does no training, so a run measures only the overhead of the harness."""

    parameters, space, trees = Parameters({"x": "x"}), {"x": between(0.0, 1.0)}, None

    def fit(self, prepared, training):
        return self

    def predict(self, rows, rounds=None):
        return 1 / (1 + np.exp(-rows.X[:, 3]))
