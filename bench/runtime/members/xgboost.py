"""A fitted XGBoost model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xgboost as xgb

from bench.runtime.members.base import Fitted, Rows
from bench.runtime.outputs import Array, Link


@dataclass
class FittedXGBoost(Fitted):
    """Pickles store the attribute names."""

    booster: xgb.Booster
    native_params: Mapping[str, Any] = field()
    rounds: int | None = None
    curve: Sequence[float] = ()
    link: Link | None = None

    def __post_init__(self) -> None:
        self._linear = self.native_params.get("booster") == "gblinear"
        config = json.loads(self.booster.save_config())["learner"]["gradient_booster"]
        tree_count = config.get("gbtree", config).get("gbtree_model_param", {}).get("num_trees", 0)
        trees_per_round = int(tree_count) // self.booster.num_boosted_rounds()
        self.trees = None if self._linear else trees_per_round * (self.rounds or 0)

    @classmethod
    def from_bytes(cls, saved: bytes, params: Mapping[str, Any], link: Link | None) -> Self:
        """Load the native file `saved`, to predict with one CPU thread."""
        booster = xgb.Booster({"nthread": 1}, model_file=bytearray(saved))
        booster.feature_names = None
        params = {**params, "nthread": 1, "device": "cpu"}
        return cls(booster, params, booster.num_boosted_rounds(), link=link)

    def predict(self, rows: Rows, rounds: int | None = None) -> Array:
        if self._linear:
            return self.booster.predict(build_matrix(rows, threads=1))
        # By default XGBoost uses every trained round, including those after the best one.
        iteration_range = 0, rounds or self.rounds or 0
        if self.native_params.get("device", "cpu") != "cpu":  # A GPU cannot read `rows.X` in place.
            matrix = build_matrix(rows, self.native_params["nthread"])
            return self.booster.predict(matrix, iteration_range=iteration_range)
        options: dict[str, Any] = {"base_margin": rows.offset, "validate_features": False}
        return np.asarray(
            self.booster.inplace_predict(rows.X, iteration_range=iteration_range, **options)
        )

    def importance(self) -> Array | None:
        if self._linear:
            return None
        booster = self.booster
        if self.rounds != booster.num_boosted_rounds():
            booster = booster[: self.rounds]
        gains = booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{i}", 0.0) for i in range(self.booster.num_features())])

    def compute_contributions(self, rows: Rows) -> Array:
        matrix = build_matrix(rows, self.native_params["nthread"])
        iteration_range = 0, 0 if self._linear else self.rounds or 0
        return self.booster.predict(matrix, pred_contribs=True, iteration_range=iteration_range)


def build_matrix(rows: Rows, threads: int, **binning: Any) -> xgb.DMatrix:
    types = ["c" if index in rows.categorical else "q" for index in range(rows.X.shape[1])]
    return (xgb.QuantileDMatrix if binning else xgb.DMatrix)(
        rows.X,
        rows.y,
        weight=rows.weight,
        base_margin=rows.offset,
        feature_types=types if rows.categorical else None,
        enable_categorical=True,
        nthread=threads,
        **binning,
    )
