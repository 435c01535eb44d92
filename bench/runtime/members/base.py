"""The protocol of a trained model (`Fitted`), and the rows that it predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from bench.runtime.outputs import Array, Responses
from bench.runtime.tables import Container


@dataclass(frozen=True, eq=False)
class TableContext:
    """What a model that `takes_frame` needs in addition to `Rows.frame`.

    Attributes:
        y: The user's labels of the training rows, as a Series.
        class_labels: The user's label of each class index.
        container: The type of table that the user passed.
        frame_columns: The suite's name of each column of `Rows.frame`.
        matrix_columns: The suite's name of each column of `Rows.X`.
        incomplete_rows: Rows with a missing value in a column where the training rows have none.
    """

    y: Any
    class_labels: Array
    container: Container
    frame_columns: list[str]
    matrix_columns: list[str]
    incomplete_rows: Any


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that a model trains on or predicts.

    Attributes:
        X: The features as a float64 matrix, with NaN for missing values.
        categorical: The indices of the columns of `X` that contain category codes from 0.
        y: Class indices or regression targets. May be None for prediction.
        weight: The weight of each row, or None for equal weights.
        offset: A value per row to add to the raw score, or None.
        frame: The same rows of the user's table, for a model that `takes_frame`.
        context: More about that table, on the training rows of such a model.
    """

    X: Array
    categorical: tuple[int, ...] = ()
    y: Array | None = None
    weight: Array | None = None
    offset: Array | None = None
    frame: Any = None
    context: TableContext | None = None


class Fitted(Protocol):
    """A trained model. An implementation must define `trees` and `predict`.

    Attributes:
        trees: The number of trees, or None for a model without trees.
        rounds: The number of boosting rounds that are kept.
        curve: The value of `Training.watch` after each round that was trained.
        resolved: Defaults that the library derived from the round count. A refit repeats them.
        native_params: The parameters exactly as the library received them.
        takes_frame: Whether `predict` reads `Rows.frame`, and not `Rows.X`.
        notes: Messages for the user about how the model was trained.
    """

    trees: int | None
    rounds: int | None = None
    curve: Sequence[float] = ()
    resolved: Mapping[str, Any] = {}
    native_params: Mapping[str, Any] = {}
    takes_frame: bool = False
    notes: Sequence[str] = ()

    def predict(self, rows: Rows, rounds: int | None = None) -> Array:
        """Predict `rows`.

        Args:
            rows: The rows to predict.
            rounds: Use only the first `rounds` boosting rounds. None uses all that are kept.

        Returns:
            The positive class's probability per row (binary), a rows × classes matrix of
            probabilities (multiclass), or one value per row (regression).
        """

    def get_selected_params(self) -> dict[str, Any]:
        """Return the parameters that the model's own search selected."""
        return {}

    def shortened(self, rounds: int) -> "Fitted | None":
        """Truncate the model, so that a fit with fewer rounds can be skipped.

        Args:
            rounds: The number of rounds to keep.

        Returns:
            The truncated model, or None unless it equals a model trained for `rounds` rounds.
        """
        return None

    def importance(self) -> Array | None:
        """Return a non-negative importance per feature, or None if the model has none."""
        return None

    def shap(self, rows: Rows) -> Array | None:
        """Compute SHAP importances.

        Args:
            rows: The rows to explain.

        Returns:
            The mean absolute SHAP value per feature, or None if the library has no SHAP values.
        """
        return None

    def compute_contributions(self, rows: Rows) -> Array | None:
        """Compute the SHAP values of the raw scores, for an exported model's explanations.

        Args:
            rows: The rows to explain. Their offset is zero or None.

        Returns:
            Values in the order rows × classes (multiclass only) × (features, then the bias), or
            None if the library has no SHAP values.
        """
        return None

    def save(self) -> bytes:
        """Return the model in the library's native format. Required if `Model.suffix` is set."""
        raise TypeError(f"{type(self).__name__} has no native file format")

    def size(self) -> int:
        """Return the size of the serialized model in bytes."""
        return len(self.save())


def predict_with_responses(fitted: Fitted, rows: Rows) -> tuple[Array, Responses]:
    """Return the predictions and, for a user's estimator, the output of each of its methods."""
    method = getattr(fitted, "predict_with_responses", None)
    return method(rows) if method else (fitted.predict(rows), {})


def get_importance_columns(fitted: Fitted, feature_columns: Sequence[str]) -> Sequence[str]:
    """Return the column behind each value of `fitted.importance()`."""
    return getattr(fitted, "input_columns", feature_columns)
