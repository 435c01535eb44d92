"""An exported model's Python interface, which needs no scikit-learn."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.errors import UserError
from bench.runtime.explanation import ShapValues, explain_batches
from bench.runtime.outputs import Array
from bench.runtime.predictor import Batch, Predictor, to_class_probabilities
from bench.runtime.tables import to_dataframe


class InputError(UserError, ValueError):
    """Invalid input, as the `ValueError` that scikit-learn's tools expect."""


class ExportedModel:
    """Predicts and explains rows."""

    _by_position = False
    """Whether the columns of a table are matched by position, as after `fit` on an array."""

    def __init__(self, exported: Predictor) -> None:
        self.exported = exported

    @property
    def feature_names_in_(self) -> Array:
        """The names of the training columns."""
        if self._by_position:
            raise AttributeError("`feature_names_in_` is undefined after `fit` on an array")
        return np.array(self._predictor.metadata.given_columns, dtype=object)

    def predict(self, X: Any) -> Array:
        """Predict the target, or the label by the threshold or the user's estimator's `predict`.

        Args:
            X: A table or a list of dicts with the training columns in any order, one row as a
                dict, a file's path, or a 2-D array with the columns of `feature_names_in_`.

        Returns:
            One number or label per row.
        """
        predictor = self._predictor
        values = np.concatenate([predictor.predict_batch(batch)[1] for batch in self._encode(X)])
        return self._labels[values] if predictor.metadata.classes else values

    def compute_shap_values(self, X: Any) -> ShapValues:
        """Compute SHAP values by column. docs/export.md states what they sum to.

        Args:
            X: As in `predict`.

        Returns:
            A named tuple of arrays, whose fields are the arguments of `shap.Explanation`.
        """
        return explain_batches(self._predictor, self._encode(X))

    def explain(self, X: Any) -> Any:
        """Compute SHAP values for the plots of the `shap` package, which must be installed.

        Args:
            X: As in `predict`.

        Returns:
            The result of `compute_shap_values` as a `shap.Explanation`.
        """
        import shap

        return shap.Explanation(**self.compute_shap_values(X)._asdict())

    def encode_features(self, X: Any, member: int = 0) -> Array:
        """Build the input of a booster's native file.

        Args:
            X: As in `predict`.
            member: The booster's index in the `members` of model.json.

        Returns:
            A float matrix with one column for each of the member's `features`.
        """
        return np.concatenate([batch[member].X for batch in self._encode(X)])

    @property
    def _predictor(self) -> Predictor:
        return self.exported

    @property
    def _labels(self) -> Array:
        """The labels in the order of `metadata.classes`."""
        return self.exported.label_values

    def _encode(self, X: Any) -> Iterable[Batch]:
        predictor, columns = self._predictor, self._predictor.metadata.given_columns
        if (row := _get_single_row(X, columns)) and (batch := predictor.encode_row(row)):
            return [batch]
        frame = None if isinstance(X, str | Path) else self._to_frame(X, columns)
        raw_table = predictor.read_table(Path(X) if frame is None else frame, {})
        rows = predictor.parse_columns(raw_table, {}, frame)
        return predictor.encode_batches(predictor.warn_of_drift(rows))

    def _to_frame(self, X: Any, columns: list[str]) -> pd.DataFrame:
        if (frame := to_named_frame(X)) is not None and not self._by_position:
            return frame
        array = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
        if array.ndim != 2:
            raise InputError(
                f"`X` must be a table or a dense 2-D array, got {type(X).__name__} of shape "
                f"{getattr(X, 'shape', array.shape)}. Reshape your data to rows of {columns}"
            )
        if array.shape[1] != len(columns):
            raise InputError(
                f"X has {array.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(columns)} features as input: an array needs the columns {columns}"
            )
        return pd.DataFrame(array, columns=columns).infer_objects()


class ClassificationModel(ExportedModel):
    """An exported model of a binary or multiclass task."""

    @property
    def classes_(self) -> Array:
        """The labels, sorted as scikit-learn's scorers assume, regardless of the positive class."""
        return np.sort(self._labels)

    def predict_proba(self, X: Any) -> Array:
        """Predict class probabilities.

        Args:
            X: As in `predict`.

        Returns:
            An array with one row per row of `X`, and one column for each of `classes_`.
        """
        predictions = [self._predictor.predict_batch(batch)[0] for batch in self._encode(X)]
        return to_class_probabilities(np.concatenate(predictions))[:, np.argsort(self._labels)]


def _get_single_row(X: Any, columns: list[str]) -> Mapping[Any, Any] | None:
    """Return the values of `X` by column name if it has exactly one row."""
    if isinstance(X, list) and len(X) == 1 and isinstance(X[0], Mapping):
        return X[0]
    if isinstance(X, Mapping):
        return X
    if isinstance(X, np.ndarray) and X.shape == (1, len(columns)):
        return dict(zip(columns, X[0], strict=True))
    if isinstance(X, pd.DataFrame) and len(X) == 1 and X.columns.is_unique:
        row = X.iloc[0].to_numpy()  # Faster, but casts integers to float in a numeric row.
        values = row if row.dtype == object else X.to_numpy(object)[0]
        return dict(zip(X.columns.tolist(), values, strict=True))
    return None


def to_named_frame(X: Any) -> pd.DataFrame | None:
    """Convert `X` to a DataFrame, or return None if its columns have no names."""
    if isinstance(X, Mapping) and not hasattr(X, "nnz"):  # A sparse matrix can be a dict.
        return pd.DataFrame(X if any(map(pd.api.types.is_list_like, X.values())) else [X])
    if isinstance(X, list) and X and all(isinstance(row, Mapping) for row in X):
        return pd.DataFrame(X)
    if isinstance(X, np.ndarray) and not X.dtype.names:
        return None
    if (frame := to_dataframe(X)) is None and hasattr(X, "columns"):
        raise InputError(f"`X` must be convertible to pandas or Arrow, got {type(X).__name__}")
    return frame
