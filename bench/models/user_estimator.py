"""Adapters for a user's scikit-learn objects.

`UserEstimator` passes an estimator the data that `cross_validate` would. `StoredClassifier` and
`StoredRegressor` return its cached predictions to a scorer, because models are fitted in workers
and scored afterwards, also on subsets of the rows.
"""

import re
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from bench.errors import format_exception
from bench.metrics import Array, Responses
from bench.models import losses
from bench.models.base import MATRIX_NOTE, Fitted, Rows, TableContext, Training, to_positional
from bench.models.estimator_parameters import get_nested_estimators
from bench.models.sklearn import SklearnModel, expand_column_params, fit_estimator
from bench.runtime.members import serialization
from bench.runtime.members.sklearn import FittedUserEstimator, count_trees
from bench.suite.space import Params, encode_value

_COLUMN_PARAMETER = re.compile(
    r"monoton|interaction_c|cat(egorical)?_feature|feature_(weights|types|contri)|_features$"
)
"""Parameters that refer to columns by name or by index, if their value is a collection."""
_NON_INPUT_ERRORS = (MemoryError, OSError, RuntimeError)
_INDICES_NOTE = "It cannot take the labels as they are, so it gets class indices."


class UserEstimator(SklearnModel):
    """Fits on the user's table and labels, and encodes one only if the estimator rejects it."""

    takes_frame = True

    def prepare(self, train: Rows, valid: Rows | None, training: Training) -> Rows:
        return train

    def fit(self, prepared: Rows, training: Training) -> Fitted:
        context, errors = _get_context(prepared), list[Exception]()
        has_indices = context.class_labels.tolist() == list(range(self.classes))
        label_options = [False] if has_indices else [False, True]
        input_options = [False, True] if self._can_fit_matrix(prepared, training) else [False]
        for uses_matrix, uses_indices in product(input_options, label_options):
            try:
                fitted = self._fit_once(prepared, training, uses_matrix, uses_indices)
            except _NON_INPUT_ERRORS:
                raise
            except Exception as error:
                errors.append(error)
                continue
            fitted.notes = [MATRIX_NOTE] * uses_matrix + [_INDICES_NOTE] * uses_indices
            return fitted
        if str(errors[0]) == str(errors[-1]) or len(input_options) == 1:
            raise errors[0]
        matrix_error = errors[len(label_options)]
        raise ValueError(
            f"on the table, {format_exception(errors[0])}; "
            f"on the prepared matrix, {format_exception(matrix_error)}"
        ) from errors[0]

    def restore(self, saved: bytes, params: Params) -> Fitted:
        return FittedUserEstimator.from_dict(serialization.deserialize(saved))

    def loss(self, params: Params) -> losses.Loss:
        """Return the estimator's loss, marked so that the target is never shifted or scaled."""
        return replace(super().loss(params), shifts=False, scales=False)

    def _can_fit_matrix(self, train: Rows, training: Training) -> bool:
        """Return False if the estimator refers to columns that the matrix renames or moves."""
        by_column = self.parameters.by_column
        estimator = self._build_estimator(
            {n: v for n, v in training.params.items() if n not in by_column}
        )
        if any(isinstance(part, Pipeline) for part in get_nested_estimators(estimator)):
            return False
        names = _get_context(train).matrix_columns
        keeps_columns = not train.categorical and names == _get_context(train).frame_columns
        return keeps_columns or not any(
            _COLUMN_PARAMETER.search(name) and _is_collection(value)
            for name, value in estimator.get_params().items()
        )

    def _fit_once(
        self, train: Rows, training: Training, uses_matrix: bool, uses_indices: bool
    ) -> FittedUserEstimator:
        context, params = _get_context(train), dict(training.params)
        preprocessor = self._fit_preprocessor(train) if uses_matrix else None
        columns = context.matrix_columns if uses_matrix else context.frame_columns
        for name in params.keys() & self.parameters.by_column.keys():
            params[name] = to_positional(params[name], self.parameters.by_column[name], columns)
        if preprocessor:
            params |= expand_column_params(params, preprocessor)
        fitted = _Fitted(
            self._build_seeded_estimator(params, training),
            preprocessor,
            list(range(self.classes)) if uses_indices else context.class_labels.tolist(),
            [],
            context.container,
            columns,
        )
        y = np.array(train.y) if uses_indices else context.y.copy()
        if uses_matrix or context.container not in ("file", "pandas"):
            y = np.asarray(y).copy()
        fit_estimator(
            fitted.estimator, fitted.build_input(train), y, train.weight, training.threads
        )
        if self.classes:
            seen = getattr(fitted.estimator, "classes_", None)
            seen = np.unique(np.asarray(y)) if seen is None else seen
            fitted.seen_classes = fitted.find_class_indices(seen).tolist()
        if (
            not uses_matrix
            and len(context.incomplete_rows)
            and self._can_fit_matrix(train, training)
        ):
            # Raises if the estimator rejects missing values, so that every fold gets the matrix.
            incomplete = context.incomplete_rows
            fitted.predict(Rows(np.empty((len(incomplete), 0)), frame=incomplete))
        fitted.trees = count_trees(fitted.estimator) or None
        return fitted


class _Fitted(FittedUserEstimator):
    def get_selected_params(self) -> Params:
        estimator = self.estimator
        while isinstance(estimator, Pipeline):
            estimator = estimator[-1]
        return dict(encode_value(getattr(estimator, "best_params_", {}), encode_object=repr))


def _get_context(rows: Rows) -> TableContext:
    assert rows.context is not None
    return rows.context


def _is_collection(value: Any) -> bool:
    """Return whether `value` is a non-empty collection, or XGBoost's text form of one."""
    if isinstance(value, str):
        return value.startswith(("(", "["))
    return pd.api.types.is_list_like(value) and len(value) > 0


class _StoredPredictions(BaseEstimator):  # type: ignore[misc]
    def __init__(self, X: Any, responses: Responses, labels: Array | None = None) -> None:
        self.X, self.responses, self.labels = X, responses, labels

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def predict(self, X: Any) -> Array:
        return self._get_response("predict", X)

    def _get_response(self, method: str, X: Any) -> Array:
        if X is not self.X and not pd.DataFrame(X).equals(pd.DataFrame(self.X)):
            raise ValueError(f"a scorer can call {method} only with the X that it receives")
        return self.responses[method].copy()


class StoredRegressor(RegressorMixin, _StoredPredictions):  # type: ignore[misc]
    """Returns `responses["predict"]` for the rows `X`."""


class StoredClassifier(ClassifierMixin, _StoredPredictions):  # type: ignore[misc]
    """Returns `responses` for the rows `X`. Their columns follow the sorted `labels`."""

    @property
    def classes_(self) -> Array | None:
        return self.labels

    def predict_proba(self, X: Any) -> Array:
        return self._get_response("predict_proba", X)

    @available_if(lambda self: "decision_function" in self.responses)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        return self._get_response("decision_function", X)
