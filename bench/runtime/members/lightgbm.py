"""A fitted LightGBM model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import lightgbm as lgb
import numpy as np

from bench.runtime.members.base import Fitted, Rows
from bench.runtime.outputs import Array, Link, as_shares, from_raw


@dataclass
class FittedLightGBM(Fitted):
    """Pickles store the attribute names."""

    booster: lgb.Booster
    link: Link | None
    native_params: Mapping[str, Any] = field()
    rounds: int | None = None
    curve: Sequence[float] = ()

    def __post_init__(self) -> None:
        # A round that finds no split adds no tree.
        round_count = min(self.rounds or 0, self.booster.current_iteration())
        self.trees = round_count * self.booster.num_model_per_iteration()

    @classmethod
    def from_bytes(cls, saved: bytes, params: Mapping[str, Any], link: Link | None) -> Self:
        """Load the native file `saved`, to predict with one CPU thread."""
        booster = lgb.Booster(model_str=saved.decode())
        return cls(booster, link, {**params, "num_threads": 1}, booster.current_iteration())

    def predict(self, rows: Rows, rounds: int | None = None) -> Array:
        if rows.offset is None and self.native_params["objective"] != "none":
            return normalize_output(self._predict(rows, rounds), self.link)
        raw = self._predict(rows, rounds, raw_score=True)
        if rows.offset is not None:
            raw = raw + rows.offset
        if self.native_params.get("reg_sqrt") and self.link == "identity":
            return np.asarray(np.sign(raw) * raw**2)
        return from_raw(raw * self.native_params.get("sigmoid", 1), self.link)

    def importance(self) -> Array | None:
        return self.booster.feature_importance("gain", self.rounds)

    def compute_contributions(self, rows: Rows) -> Array | None:
        if self.native_params.get("linear_tree"):
            return None
        return self._predict(rows, None, pred_contrib=True)

    def _predict(self, rows: Rows, rounds: int | None, **options: Any) -> Array:
        options["num_threads"] = self.native_params["num_threads"]
        return np.asarray(self.booster.predict(rows.X, 0, rounds or self.rounds, **options))


def normalize_output(output: Array, link: Link | None) -> Array:
    """Normalize one-vs-rest probabilities in `output`, which LightGBM leaves unnormalized."""
    return as_shares(output) if link == "one_against_rest" else output
