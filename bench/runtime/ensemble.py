"""Combine the predictions of several models by averaging, voting or stacking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bench.runtime.outputs import Array, Responses, from_raw, predict_classes


@dataclass(frozen=True)
class StackingModel:
    """A linear model of the members' predictions, with a row of coefficients for each output."""

    coefficients: list[list[float]]
    intercepts: list[float]
    seen_classes: list[int]

    def __call__(self, predictions: Sequence[Array]) -> Array:
        columns = stack_columns(predictions, bool(self.seen_classes))
        weights, intercepts = np.array(self.coefficients), np.array(self.intercepts)
        if not self.seen_classes:
            return np.asarray(columns @ weights[0] + intercepts[0])
        from scipy.special import expit

        raw = columns @ weights.T + intercepts
        seen_probabilities = (
            from_raw(raw, "softmax") if raw.shape[1] > 1 else np.c_[1 - expit(raw), expit(raw)]
        )
        if predictions[0].ndim == 1:
            return seen_probabilities[:, 1]
        probabilities = np.zeros(predictions[0].shape)
        probabilities[:, self.seen_classes] = seen_probabilities
        return probabilities


@dataclass(frozen=True)
class PredictionAggregator:
    """Combines members' predictions. `thresholds` and `weights` have one item per member."""

    use: Literal["mean", "vote", "stack"]
    thresholds: Sequence[float | None]
    weights: Sequence[int]
    stack: StackingModel | None = None

    def __call__(self, predictions: Sequence[Array], responses: Sequence[Responses] = ()) -> Array:
        """Return the weighted mean of `predictions`, the vote fractions, or the stack's output."""
        if self.stack:
            return self.stack(predictions)
        if self.use == "vote":
            responses = responses or [{} for _ in predictions]
            predictions = list(map(_to_vote, predictions, self.thresholds, responses))
        repeated = np.repeat(predictions, self.weights, axis=0)
        return np.asarray(repeated.mean(axis=0, dtype=float))


def stack_columns(predictions: Sequence[Array], are_probabilities: bool) -> Array:
    """Return the stack's feature matrix. Probabilities are clipped and converted to log odds."""
    columns = np.column_stack(predictions).astype(float)
    if not are_probabilities:
        return columns
    columns = columns.clip(1e-3, 1 - 1e-3)
    return np.asarray(np.log(columns / (1 - columns)))


def _to_vote(prediction: Array, threshold: float | None, responses: Responses) -> Array:
    class_indices = predict_classes(prediction, threshold, responses)
    return class_indices if prediction.ndim == 1 else np.eye(prediction.shape[1])[class_indices]
