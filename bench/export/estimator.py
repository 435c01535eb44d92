"""An exported model as a scikit-learn estimator."""

from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from bench.data.class_labels import match_label
from bench.data.table import OriginalData, TrainingData, get_declared_order
from bench.data.transformers import to_json_scalar
from bench.export.builder import compute_gain_importances, describe_original, retrain_predictor
from bench.metrics import Array
from bench.runtime.io.columns import parse_table
from bench.runtime.io.options import Reading
from bench.runtime.io.reader import map_column_labels, read_raw_table
from bench.runtime.io.text import format_cell
from bench.runtime.metadata import ModelMetadata
from bench.runtime.model import ClassificationModel, ExportedModel, InputError, to_named_frame
from bench.runtime.predictor import Predictor, restore_predictor
from bench.runtime.tables import CONTAINER_ATTRIBUTE

_PREDICTOR_ATTRIBUTES = ("exported", "predictor_")


class _ExportedEstimator(ExportedModel, BaseEstimator):  # type: ignore[misc]
    """A fitted estimator. `fit` retrains it with the exported parameters and round counts.

    Pickles store the paths of the two subclasses and the names of the instance attributes.
    """

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with each predictor as JSON and files."""
        return {
            name: value.to_state() if name in _PREDICTOR_ATTRIBUTES else value
            for name, value in vars(self).items()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if name in _PREDICTOR_ATTRIBUTES:  # A legacy pickle has a `Predictor` of raw fields.
                value = restore_predictor(vars(value) if isinstance(value, Predictor) else value)
            setattr(self, name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.requires_fit = False
        return tags

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        return f"{type(self).__name__}({self.exported.metadata.entry})"

    @property
    def n_features_in_(self) -> int:
        """The number of training columns."""
        return len(self._predictor.metadata.given_columns)

    @property
    def feature_importances_(self) -> Array:
        """The importance of each of `feature_names_in_`, normalized to a sum of 1."""
        metadata = self._predictor.metadata
        importances = metadata.importances or compute_gain_importances(self._predictor)
        return np.array([importances.get(name, 0.0) for name in metadata.given_columns])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Retrain the model with the exported parameters and round counts.

        Args:
            X: A table or a 2-D array. Its columns may differ from the exported model's.
            y: The target of each row.
            sample_weight: The weight of each row, or None for equal weights.

        Returns:
            This estimator.
        """
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None")
        exported, named_frame = self.exported, to_named_frame(X)
        frame = _convert_array(X) if named_frame is None else named_frame
        metadata, typed, original_X, names = _read_training_table(
            exported.metadata, frame, named_frame is None
        )
        y_series = y if isinstance(y, pd.Series) else None
        y, weight = column_or_1d(y, warn=True), None
        if sample_weight is not None:
            weight = check_array(sample_weight, dtype=float, ensure_2d=False)
        if len(y) != len(frame) or (weight is not None and weight.shape != y.shape):
            raise InputError(
                f"`y` and `sample_weight` must have one value for each of the {len(frame):,} rows "
                f"of `X`, got shapes {y.shape} and {getattr(weight, 'shape', None)}"
            )
        if weight is not None and not weight.any():
            raise InputError("at least one sample weight must be non-zero")
        labels = (pd.Series(y) if y_series is None else y_series).set_axis(frame.index)
        container: Any = (
            "numpy" if named_frame is None else frame.attrs.get(CONTAINER_ATTRIBUTE, "pandas")
        )
        metadata, y = self._encode_target(metadata, y)
        offset = None if metadata.offset is None else typed.pop(metadata.offset).to_numpy()
        orders = {
            name: order
            for index, name in enumerate(names)
            if name in typed and (order := get_declared_order(original_X.iloc[:, index]))
        }
        original = OriginalData(original_X, labels.infer_objects(), None, names, container)
        metadata.inputs = describe_original(original)[1]
        table = TrainingData(typed, y, weight, offset, category_orders=orders, original=original)
        self.predictor_ = retrain_predictor(exported, metadata, table)
        self._by_position = named_frame is None
        return self

    def _encode_target(self, metadata: ModelMetadata, y: Array) -> tuple[ModelMetadata, Array]:
        return metadata, check_array(y, dtype=float, ensure_2d=False, input_name="y")

    @property
    def _predictor(self) -> Predictor:
        predictor: Predictor = vars(self).get("predictor_", self.exported)
        return predictor


class ExportedRegressor(RegressorMixin, _ExportedEstimator):  # type: ignore[misc]
    """An exported model of a regression task."""


class ExportedClassifier(ClassifierMixin, _ExportedEstimator, ClassificationModel):  # type: ignore[misc]
    """An exported model of a binary or multiclass task."""

    @property
    def _labels(self) -> Array:
        labels: Array = vars(self).get("labels_", self.exported.label_values)
        return labels

    def _encode_target(self, metadata: ModelMetadata, y: Array) -> tuple[ModelMetadata, Array]:
        """Set `labels_`, and return the updated `metadata` and `y` as class indices.

        An equal number of other labels is mapped to the exported ones in sorted order, because
        scikit-learn's ensembles encode labels that way.
        """
        check_classification_targets(y)
        labels, codes = np.unique(y, return_inverse=True)
        if len(labels) < 2:
            raise InputError("`y` must have at least 2 classes, got 1 class")
        order = np.arange(len(labels))
        if len(labels) == len(metadata.classes):
            matched_classes = [
                match_label(format_cell(label), metadata.classes) for label in labels
            ]
            order = np.argsort(np.argsort(self.exported.label_values))
            if set(matched_classes) == set(metadata.classes):
                order = np.array([matched_classes.index(name) for name in metadata.classes])
        else:
            metadata = _reset_classes(metadata, len(labels))
        self.labels_ = labels[order]
        classes = list(map(format_cell, self.labels_))
        json_labels = list(map(to_json_scalar, self.labels_))
        update = {"classes": classes, "labels": json_labels}
        return metadata.model_copy(update=update), np.argsort(order)[codes]


def as_estimator(predictor: Predictor) -> ExportedClassifier | ExportedRegressor:
    """Wrap `predictor` in the estimator class for its task."""
    return (ExportedClassifier if predictor.metadata.classes else ExportedRegressor)(predictor)


def _read_training_table(
    metadata: ModelMetadata, frame: pd.DataFrame, is_array: bool
) -> tuple[ModelMetadata, pd.DataFrame, pd.DataFrame, list[str]]:
    """Return the metadata for `frame`, its typed columns, its features and their names.

    The target and explicitly dropped columns are excluded. Text is parsed like the exported
    model's column of the same name. An array shares no column with that model.
    """
    names = list(map_column_labels(frame))
    is_related = not is_array and not metadata.columns.keys().isdisjoint(names)
    reading = metadata.reading if is_related else Reading()
    unused = metadata.unused if is_related else {}
    offset = metadata.offset if is_related else None
    excluded = {metadata.target, *(unused.keys() - metadata.inputs)} - {offset}
    raw_table = read_raw_table(frame, reading)
    if offset is not None and offset not in raw_table.frame.columns:
        raise InputError(f"X has no column {offset!r}, which is the model's offset")
    typed_names = [
        name
        for name in raw_table.frame.columns
        if name not in excluded
        and unused.get(name) != "identifier"
        and (name in names or name in metadata.columns)
    ]
    schemas = {
        name: metadata.columns[name]
        for name in typed_names
        if is_related
        and name in metadata.columns
        and raw_table.frame[name].dtype.kind in "OU"
        and raw_table.frame[name].dtype != "category"
    }
    typed = parse_table(raw_table.select(typed_names), reading, schemas)
    is_feature = [name not in excluded and name != offset for name in names]
    update = {"columns": typed.columns, "reading": reading, "offset": offset, "unused": unused}
    feature_names = list(compress(names, is_feature))
    return metadata.model_copy(update=update), typed.frame, frame.loc[:, is_feature], feature_names


def _reset_classes(metadata: ModelMetadata, class_count: int) -> ModelMetadata:
    """Return `metadata` for `class_count` classes, without its class-specific settings."""
    members = [
        member.model_copy(
            update={"threshold": None}
            | ({"class_weight": "none"} if isinstance(member.class_weight, dict) else {})
        )
        for member in metadata.members
    ]
    task = "binary" if class_count == 2 else "multiclass"
    unstacked = {"combine": "mean", "stack": None} if metadata.stack else {}
    return metadata.model_copy(
        update={"task": task, "threshold": None, "members": members} | unstacked
    )


def _convert_array(X: Any) -> pd.DataFrame:
    """Convert the array `X` to a DataFrame with the columns x0, x1, …"""
    try:
        array = check_array(X, dtype=None, ensure_all_finite=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"`X` must have rows of features: {error}") from None
    return pd.DataFrame(array).infer_objects().add_prefix("x")
