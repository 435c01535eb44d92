"""Fitted scikit-learn estimators: the built-in ones with their preprocessing, and the user's."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bench.runtime.members import serialization
from bench.runtime.members.base import Fitted, Rows
from bench.runtime.outputs import Array, Responses, from_raw
from bench.runtime.tables import Container, convert_container


class FittedPreprocessor(NamedTuple):
    """The state of fitted scikit-learn transformers as arrays, which are far faster on one row.

    The field names are stored in exported files.

    Attributes:
        width: The number of input features.
        origins: The input feature of each output column. Numeric columns come first.
        fill: The imputed value of each numeric column.
        centre: The value to subtract from each numeric column.
        scale: The divisor of each numeric column.
        places: By categorical feature, the output column of each level, then of an unseen level,
            then of a missing value. -1 means no column.
        means: The training mean of each output column. Format 2 does not store it.
    """

    width: int
    origins: Array
    fill: Array
    centre: Array
    scale: Array
    places: dict[int, Array]
    means: Array | float = 0.0

    def transform(self, X: Array) -> Array:
        """Impute, scale and one-hot encode `X`."""
        numeric_count, rows = len(self.fill), np.arange(len(X))
        numbers = X[:, self.origins[:numeric_count]]
        prepared = np.zeros((len(X), len(self.origins) + 1))
        numbers = np.where(np.isnan(numbers), self.fill, numbers)
        prepared[:, :numeric_count] = (numbers - self.centre) / self.scale
        for feature, level_columns in self.places.items():
            codes = np.fmin(
                np.minimum(X[:, feature], len(level_columns) - 2), len(level_columns) - 1
            )
            prepared[rows, level_columns[codes.astype(int)]] = 1
        return np.ascontiguousarray(prepared[:, :-1])


@dataclass
class _StoredEstimator(Fitted):
    """A fitted estimator that is saved as a dict of its fields."""

    estimator: Any
    preparation: FittedPreprocessor | None

    def __post_init__(self) -> None:
        self.trees = count_trees(self.estimator) or None
        self.takes_frame = self.preparation is None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        preprocessor = values["preparation"] and FittedPreprocessor(**values["preparation"])
        arguments: dict[str, Any] = values | {"preparation": preprocessor}
        return cls(**arguments)

    def save(self) -> bytes:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        preprocessor = self.preparation and self.preparation._asdict()
        return serialization.serialize(values | {"preparation": preprocessor})

    def size(self) -> int:
        import cloudpickle  # Gives a similar size, and avoids the import time of skops.

        return len(cloudpickle.dumps(self.estimator))

    def importance(self) -> Array | None:
        values = getattr(self.estimator, "feature_importances_", None)
        if values is None or self.preparation is None:
            return None
        return np.bincount(self.preparation.origins, values, self.preparation.width)


@dataclass
class FittedEstimator(_StoredEstimator):
    """A built-in estimator. Only in format 2 can it be a pipeline, without `preparation`."""

    classes: int
    seen_classes: Array | None

    def predict(self, rows: Rows, rounds: int | None = None) -> Array:
        X: Any = self.preparation.transform(rows.X) if self.preparation else rows.frame
        estimator = self.estimator
        if self.seen_classes is None:
            return np.ravel(estimator.predict(X))
        if hasattr(estimator, "predict_proba"):
            seen_probabilities = estimator.predict_proba(X)
        elif hasattr(estimator, "decision_function"):
            seen_probabilities = _convert_decision_scores(estimator.decision_function(X))
        else:
            seen_probabilities = estimator.predict(X)[:, None] == self.seen_classes
        probabilities = np.zeros((len(X), self.classes))
        probabilities[:, self.seen_classes] = seen_probabilities
        return probabilities[:, 1] if self.classes == 2 else probabilities

    def compute_contributions(self, rows: Rows) -> Array | None:
        """Return the interventional SHAP values of a linear model: coefficient × (x − mean)."""
        estimator, preprocessor = self.estimator, self.preparation
        if not (preprocessor and type(estimator).__module__.startswith("sklearn.linear_model")):
            return None
        coefficients = np.atleast_2d(estimator.coef_)
        if self.classes > 2 and len(coefficients) != self.classes:
            return None
        centered = preprocessor.transform(rows.X) - preprocessor.means
        membership = preprocessor.origins[:, None] == np.arange(preprocessor.width + 1)
        values = np.stack([(centered * weights) @ membership for weights in coefficients], axis=1)
        values[..., -1] = (coefficients * preprocessor.means).sum(axis=1) + estimator.intercept_
        return values


def _convert_decision_scores(scores: Array) -> Array:
    """Return class probabilities from the output of `decision_function`."""
    return from_raw(scores if scores.ndim > 1 else np.c_[np.zeros(len(scores)), scores], "softmax")


def count_trees(estimator: Any) -> int:
    """Return the number of scikit-learn trees in a fitted estimator."""
    if hasattr(estimator, "n_trees_per_iteration_") and hasattr(estimator, "n_iter_"):
        return int(estimator.n_trees_per_iteration_ * estimator.n_iter_)
    members = getattr(
        estimator, "estimators_", [estimator[-1]] if hasattr(estimator, "steps") else []
    )
    flat = members.ravel() if isinstance(members, np.ndarray) else members
    return hasattr(estimator, "tree_") + sum(map(count_trees, flat))


@dataclass
class FittedUserEstimator(_StoredEstimator):
    """A user's estimator, which predicts the user's labels."""

    labels: list[Any]
    """The label that the estimator was trained with for each class. Empty in regression."""
    seen_classes: list[int]
    """The class index of each of the estimator's `classes_`."""
    container: Container
    input_columns: list[str]

    def build_input(self, rows: Rows) -> Any:
        """Return a new copy of the rows, since an estimator may write to its input."""
        if self.preparation:
            return self.preparation.transform(rows.X)
        return convert_container(rows.frame.copy(), self.container)

    def find_class_indices(self, labels: Any) -> Array:
        """Return the class index of each label. CatBoost returns booleans as text."""
        indices = {key: i for i, label in enumerate(self.labels) for key in (str(label), label)}
        codes, distinct = pd.factorize(np.ravel(labels), use_na_sentinel=False)
        if unknown := [label for label in distinct.tolist() if label not in indices]:
            raise ValueError(f"`predict` must return one of {self.labels}, got {unknown[0]!r}")
        return np.array([indices[label] for label in distinct.tolist()], dtype=int)[codes]

    def predict(self, rows: Rows, rounds: int | None = None) -> Array:
        return self.predict_with_responses(rows)[0]

    def predict_with_responses(self, rows: Rows) -> tuple[Array, Responses]:
        """Return the prediction for `rows`, and each method's output in class-index order."""
        if not self.labels:
            values = np.ravel(self.estimator.predict(self.build_input(rows)))
            return values, {"predict": values}
        outputs = {
            method: np.asarray(getattr(self.estimator, method)(self.build_input(rows)))
            for method in ("predict", "predict_proba", "decision_function")
            if hasattr(self.estimator, method)
        }
        responses, seen, class_count = {}, self.seen_classes, len(self.labels)
        if "predict" in outputs:
            responses["predict"] = self.find_class_indices(outputs["predict"])
        if (decision := outputs.get("decision_function")) is not None:
            if decision.ndim == 1 and len(seen) == class_count == 2:
                responses["decision_function"] = decision if seen[1] == 1 else -decision
            elif decision.shape[1:] == (len(seen),) == (class_count,):
                responses["decision_function"] = decision[:, np.argsort(seen)]
        if "predict_proba" in outputs:
            seen_probabilities = outputs["predict_proba"]
        elif decision is not None:
            seen_probabilities = _convert_decision_scores(decision)
        else:
            seen_probabilities = responses["predict"][:, None] == seen
        probabilities = np.zeros(
            (len(seen_probabilities), class_count), np.result_type(seen_probabilities, np.float32)
        )
        probabilities[:, seen] = seen_probabilities
        if "predict_proba" in outputs:
            responses["predict_proba"] = probabilities
        return probabilities[:, 1] if class_count == 2 else probabilities, responses

    def importance(self) -> Array | None:
        values = getattr(self.estimator, "feature_importances_", None)
        if self.preparation or values is None:
            return super().importance()
        return np.asarray(values) if len(values) == len(self.input_columns) else None
