"""The outputs of a model: raw scores, predictions and classes."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Task = Literal["binary", "multiclass", "regression"]
Responses = dict[str, Array]
"""What the methods of a user's estimator returned, by method name. Classes are class indices."""


def predict_classes(
    prediction: Array, threshold: float | None = None, responses: Responses | None = None
) -> Array:
    """Return class indices: the output of the estimator's `predict`, if `responses` has it.

    Otherwise a row is positive above `threshold` (by default 0.5), or gets its most probable class.
    """
    if responses and "predict" in responses:
        return responses["predict"]
    cutoff = 0.5 if threshold is None else threshold
    return (prediction > cutoff).astype(int) if prediction.ndim == 1 else prediction.argmax(1)


Link = Literal["identity", "log", "logit", "softmax", "one_against_rest"]


def from_raw(raw: Array, link: Link | None) -> Array:
    """Convert the scores `raw` to predictions by the inverse of `link`."""
    if link == "log":
        return np.asarray(np.exp(raw))
    if link == "logit":
        return np.asarray(np.exp(-np.logaddexp(0, -raw)))
    if link == "softmax":
        return as_shares(np.exp(raw - raw.max(axis=1, keepdims=True)))
    if link == "one_against_rest":
        return as_shares(from_raw(raw, "logit"))
    return raw


def as_shares(values: Array) -> Array:
    """Divide each row of `values` by its sum."""
    return np.asarray(values / values.sum(axis=1, keepdims=True))
