"""Helpers for boosting models: early stopping, custom objectives, SHAP and feature names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.metrics import Array, Metric
from bench.models.base import Model, Objective, Parameters, Rows, Training
from bench.suite.space import ENCODED_NONE, Params


class BoosterParameters(Parameters):
    """As in the libraries' scikit-learn estimators, None selects a parameter's default."""

    def native(self, params: Mapping[str, Any]) -> Params:
        return {
            name: value for name, value in super().native(params).items() if value != ENCODED_NONE
        }


@dataclass
class EarlyStopping:
    """Tracks `metric` by round. Ties go to the earliest round, and a limit of 0 never stops."""

    metric: Metric
    early_stopping_rounds: int
    curve: list[float] = field(default_factory=list)
    best_round: int = 1

    def update(self, scores: Iterable[float]) -> bool:
        """Consume `scores` until the stopping criterion is met, and return whether it was."""
        for score in scores:
            self.curve.append(score)
            if self.metric.loss(score) < self.metric.loss(self.curve[self.best_round - 1]):
                self.best_round = len(self.curve)
            elif 0 < self.early_stopping_rounds <= len(self.curve) - self.best_round:
                return True
        return False


def boost(rounds: Iterable[float], training: Training) -> tuple[int, list[float]]:
    """Run a boosting loop with early stopping.

    Args:
        rounds: An iterator that trains one round per item, and yields the value of
            `training.watch`. The values are ignored if that is None.
        training: Its `watch`, `patience` and `keep_best` control early stopping.

    Returns:
        The values for `Fitted.rounds` and `Fitted.curve`.
    """
    if training.watch is None:
        return sum(1 for _ in rounds), []
    stopping = EarlyStopping(training.watch, training.patience)
    stopping.update(rounds)
    return stopping.best_round if training.keep_best else len(stopping.curve), stopping.curve


def parse_device(name: object) -> str | None:
    """Return "cuda:N" for a name such as "cuda", "GPU" or "cuda:1", and None for any other."""
    match = re.fullmatch(r"(?:cuda|gpu)(?::(\d+))?", str(name).strip().lower())
    return match and f"cuda:{match[1] or 0}"


def apply_weights(objective: Objective, y: Array, raw: Array, weight: Array | None) -> list[Array]:
    """Return the gradient and Hessian of `objective(y, raw)`, multiplied by `weight`."""
    scale = 1.0 if weight is None or not len(weight) else weight
    return [np.asarray(values, dtype=float) * scale for values in objective(y, raw)]


def on_native_data(objective: Objective) -> Any:
    """Adapt a custom objective to the callback signature of XGBoost and LightGBM.

    Args:
        objective: The value of `Training.objective`.

    Returns:
        A function of raw scores and a DMatrix or Dataset, which applies the row weights.
    """
    return lambda raw, data: apply_weights(objective, data.get_label(), raw, data.get_weight())


def mean_absolute(contributions: Array, features: int) -> Array:
    """Reduce SHAP values to the result of `Fitted.shap`.

    Args:
        contributions: SHAP values in the order rows × classes × (features, then the bias).
        features: The number of features.

    Returns:
        The mean absolute value per feature.
    """
    return np.abs(contributions.reshape(-1, features + 1)).mean(axis=0)[:-1]  # type: ignore[no-any-return]


def make_synthetic_data(model: Model) -> Rows:
    """Return a few random rows for the task of `model`, with labels valid for any objective."""
    row_count = max(200, 2 * model.classes)
    X = np.random.default_rng(0).random((row_count, 3))
    y = np.arange(row_count) % model.classes if model.classes else 0.1 + 0.8 * X[:, 0]
    return Rows(X, y=y)


def allowed_names(names: Sequence[str], forbidden: str) -> list[str]:
    """Sanitize feature names for `Model.named`.

    Args:
        names: The feature names.
        forbidden: The characters that the library rejects, as the body of a regex character class.

    Returns:
        Unique names, with an underscore for each forbidden or control character.
    """
    sanitized: dict[str, None] = {}
    original_names = set(names)
    for original in names:
        name = re.sub(rf"[\x00-\x1f{forbidden}]", "_", original)
        while name in sanitized or (name != original and name in original_names):
            name += "_"
        sanitized[name] = None
    return list(sanitized)
