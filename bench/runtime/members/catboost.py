"""A fitted CatBoost model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import catboost as cb
import numpy as np
import pandas as pd

from bench.runtime.members.base import Fitted, Rows
from bench.runtime.outputs import Array, Link, from_raw

_MAX_OBJECT_ARRAY_ROWS = 100
"""Up to this row count, building a DataFrame takes longer than predicting."""


@dataclass
class FittedCatBoost(Fitted):
    """Pickles store the attribute names."""

    booster: Any
    link: Link | None
    native_params: Mapping[str, Any] = field()
    rounds: int | None = None
    curve: Sequence[float] = ()

    def __post_init__(self) -> None:
        self.trees = self.rounds = self.rounds or self.booster.tree_count_
        self._threads = self.native_params["thread_count"]

    @classmethod
    def from_bytes(cls, saved: bytes, params: Mapping[str, Any], link: Link | None) -> Self:
        """Load the native file `saved`, to predict with one CPU thread."""
        booster = cb.CatBoost().load_model(blob=saved)
        booster.set_feature_names([str(index) for index in range(len(booster.feature_names_))])
        return cls(booster, link, {**params, "thread_count": 1})

    def predict(self, rows: Rows, rounds: int | None = None) -> Array:
        prediction_types = {"log": "Exponent", "logit": "Probability", "softmax": "Probability"}
        prediction_type = prediction_types.get(self.link or "", "RawFormulaVal")
        get_pool = _get_single_row_pool if len(rows.X) == 1 else _build_unlabelled_pool
        output: Array = self.booster.predict(
            get_pool(rows, self._threads), prediction_type, 0, rounds or self.rounds, self._threads
        )
        if prediction_type == "RawFormulaVal":
            return from_raw(output, self.link)
        return output[:, 1] if self.link == "logit" else output

    def importance(self) -> Array | None:
        return np.asarray(self.booster.get_feature_importance(thread_count=self._threads))

    def compute_contributions(self, rows: Rows) -> Array:
        pool = build_pool(Rows(rows.X, rows.categorical), self._threads)
        values = self.booster.get_feature_importance(pool, "ShapValues", thread_count=self._threads)
        return np.asarray(values)


def _build_unlabelled_pool(rows: Rows, threads: int) -> Any:
    return build_pool(Rows(rows.X, rows.categorical, offset=rows.offset), threads)


_get_single_row_pool = lru_cache(1)(_build_unlabelled_pool)
"""A blend's members share the Pool of a single row, which takes as long to build as to predict."""


def build_pool(rows: Rows, threads: int) -> Any:
    data: Any = rows.X
    if columns := list(rows.categorical):
        # Category codes must be integers, so missing values get the code -1.
        codes = np.fmax(rows.X[:, columns], -1).astype(int)
        if rows.y is None and len(rows.X) <= _MAX_OBJECT_ARRAY_ROWS:
            data = rows.X.astype(object)
            data[:, columns] = codes
        else:
            data = pd.DataFrame(rows.X, copy=False)
            for index, column in enumerate(columns):
                data[column] = codes[:, index]
    return cb.Pool(
        data,
        rows.y,
        columns or None,
        weight=rows.weight,
        baseline=rows.offset,
        thread_count=threads,
    )
