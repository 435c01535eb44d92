"""Predict new rows with an exported model."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import ValidationError

from bench.errors import UserError, format_exception
from bench.runtime import loader
from bench.runtime.drift import detect_drift
from bench.runtime.ensemble import PredictionAggregator
from bench.runtime.features import encode_features, get_categorical_indices
from bench.runtime.inputs import (
    ModelInput,
    SingleRowEncoder,
    assemble_original,
    build_legacy_input,
    convert_file_columns,
    find_unseen_levels,
    parse_inference_data,
    select_matching_columns,
)
from bench.runtime.io.files import RawTable
from bench.runtime.io.options import Reading
from bench.runtime.io.reader import read_raw_table
from bench.runtime.labels import decode_labels
from bench.runtime.members.base import Fitted, Rows, predict_with_responses
from bench.runtime.metadata import (
    METADATA_FILE,
    MemberMetadata,
    ModelMetadata,
    are_predictions_equal,
    build_reference_frame,
)
from bench.runtime.outputs import Array, Responses, predict_classes
from bench.runtime.tables import (
    apply_recipe,
    convert_categories_to_text,
    convert_recipe_output,
    restore_input_dtypes,
)
from bench.runtime.validation import describe_validation_error

Batch = list[Rows]
"""Consecutive input rows, encoded for each member."""
_MAX_BATCH_ROWS, _MAX_BATCH_CELLS = 2**14, 2**22
_MAX_COUNTED_LEVELS = 64  # The built-in estimators' limit on the one-hot columns of a feature.
_logger = logging.getLogger("bench")


@dataclass(frozen=True)
class Predictor:
    """Parses new rows as the training table was parsed, and combines the members' predictions.

    Legacy pickles call this class by name, with these three fields.
    """

    metadata: ModelMetadata
    files: loader.Files
    plugins: loader.Plugins

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_predictor, (self.to_state(),)

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def to_state(self) -> dict[str, Any]:
        """Return the argument of `restore_predictor`, which contains only built-in types."""
        return loader.encode_state(self.metadata, self.files, self.plugins)

    @cached_property
    def fitted(self) -> list[Fitted]:
        """The fitted model of each member."""
        return [
            loader.load_member(member, self.metadata, self.files, self.plugins)
            for member in self.metadata.members
        ]

    @cached_property
    def recipes(self) -> dict[str, Any]:
        """The fitted recipes by file name."""
        return loader.load_recipes(self.metadata, self.files, self.plugins)

    @cached_property
    def label_values(self) -> Array:
        """The label of each class, with the type that it had in the training table."""
        labels = self.metadata.labels
        if labels is None:
            return decode_labels(self.metadata.classes)
        return np.array(labels, dtype=object if any(isinstance(v, str) for v in labels) else None)

    def read_table(self, table: Path | pd.DataFrame, options: Mapping[str, Any]) -> RawTable:
        """Read `table` without parsing its values. `options` override fields of `Reading`."""
        return read_raw_table(table, self._merge_read_options(options), verbatim=True)

    def parse_columns(
        self, raw_table: RawTable, options: Mapping[str, Any], frame: pd.DataFrame | None = None
    ) -> ModelInput:
        """Parse the model's columns of `raw_table`, which was read from `frame` or from a file."""
        metadata, reading = self.metadata, self._merge_read_options(options)
        columns, unconverted = dict[str, pd.Series](), list[str]()
        if metadata.original:
            columns = {} if frame is None else select_matching_columns(metadata, frame)
            unconverted = [
                name
                for name in metadata.inputs
                if name not in columns and name in raw_table.frame.columns
            ]
        typed = raw_table.frame[[]]
        is_complete = all(name in columns for name in metadata.inputs if name in metadata.columns)
        if unconverted or not is_complete or any(m.input == "typed" for m in metadata.members):
            typed, warnings = parse_inference_data(metadata, raw_table, reading)
            for warning in warnings:
                _logger.warning("%s", warning)
        if metadata.original is None:
            return ModelInput(typed)
        if unconverted:
            columns |= convert_file_columns(metadata, raw_table, typed, reading, unconverted)
        index = typed.index if frame is None else frame.index
        index_names = [name for name in metadata.original.index if name in typed.columns]
        if frame is None and index_names:
            index = convert_categories_to_text(typed[index_names]).set_index(index_names).index
        return ModelInput(typed, assemble_original(metadata, columns, index))

    def warn_of_drift(self, rows: ModelInput) -> ModelInput:
        """Log the drift and the unseen categories of `rows`, and return `rows`."""
        metadata, typed = self.metadata, rows.typed
        if len(typed.columns):
            drift_warnings = detect_drift(typed, metadata.columns, metadata.profile)
            for warning in drift_warnings + find_unseen_levels(metadata, typed):
                _logger.warning("%s", warning)
        return rows

    def encode_row(self, row: Mapping[Any, Any]) -> Batch | None:
        """Encode one `row` without building a table, or return None if it needs full parsing."""
        if self._row_encoder is None or (X := self._row_encoder.encode_row(row)) is None:
            return None
        return [Rows(X, self._row_encoder.categorical_indices)] * len(self.fitted)

    def encode_batches(self, rows: ModelInput) -> Iterator[Batch]:
        """Encode `rows` in batches, which bounds the memory that the members use."""
        metadata = self.metadata
        one_hot_width = len(metadata.columns) + sum(
            min(len(levels), _MAX_COUNTED_LEVELS) for levels in metadata.levels.values()
        )
        size = min(_MAX_BATCH_ROWS, 1 + _MAX_BATCH_CELLS // one_hot_width)
        for start in range(0, len(rows.typed), size):
            yield self._encode_batch(rows.get_slice(slice(start, start + size)))

    def predict_batch(self, batch: Batch) -> tuple[Array, Array]:
        """Return the predictions and class indices for `batch`. In regression both are equal."""
        predictions, responses = zip(*self._predict_members(batch), strict=True)
        prediction = self._aggregator(predictions, responses)
        if not self.metadata.classes:
            return prediction, prediction
        member_responses = responses[0] if len(responses) == 1 else None
        return prediction, predict_classes(prediction, self.metadata.threshold, member_responses)

    def predict_reference_rows(self, rows: dict[str, list[Any]]) -> list[Array]:
        """Return each member's predictions for the output of `generate_reference_rows`."""
        metadata = self.metadata
        typed, original = build_reference_frame(metadata, rows), None
        if metadata.original:
            inputs = {name: schema for name, schema in metadata.inputs.items() if name in typed}
            restored = restore_input_dtypes(convert_categories_to_text(typed), inputs)
            columns = {str(name): values for name, values in restored.items()}
            original = assemble_original(metadata, columns, typed.index)
        batch = self._encode_batch(ModelInput(typed, original))
        return [prediction for prediction, _ in self._predict_members(batch)]

    def _merge_read_options(self, options: Mapping[str, Any]) -> Reading:
        stored = self.metadata.reading
        missing = [*stored.missing, *options.get("missing", [])]
        try:
            return Reading.model_validate({**stored.model_dump(), **options, "missing": missing})
        except ValidationError as error:
            raise UserError(": ".join(filter(None, describe_validation_error(error)))) from None

    @cached_property
    def _aggregator(self) -> PredictionAggregator:
        metadata, members = self.metadata, self.metadata.members
        thresholds, weights = [m.threshold for m in members], [m.weight for m in members]
        return PredictionAggregator(metadata.combine, thresholds, weights, metadata.stack)

    @cached_property
    def _row_encoder(self) -> SingleRowEncoder | None:
        metadata, features = self.metadata, self.metadata.members[0].features
        shares_features = all(member.features == features for member in metadata.members)
        needs_table = (
            metadata.has_recipe or metadata.offset or any(f.takes_frame for f in self.fitted)
        )
        return SingleRowEncoder(metadata) if shares_features and not needs_table else None

    def _encode_batch(self, rows: ModelInput) -> Batch:
        metadata, offset_name, batch = self.metadata, self.metadata.offset, []
        table = rows.typed.drop(columns=offset_name) if offset_name else rows.typed
        legacy_inputs = metadata.inputs if metadata.format < 3 else {}
        X, encoded_features = np.empty(0), None
        for member, fitted in zip(metadata.members, self.fitted, strict=True):
            features, typed = member.features, table
            frame: Any = rows.original if member.input == "original" else None
            offset = rows.typed[offset_name].to_numpy() / member.unit.size if offset_name else None
            with _wrap_member_errors(member):
                if member.recipe and frame is None:
                    frame = restore_input_dtypes(convert_categories_to_text(table), legacy_inputs)
                if member.recipe:
                    frame = apply_recipe(self.recipes[member.recipe], frame)
                    typed = convert_recipe_output(frame, features) if features else table
                if member.recipe or features != encoded_features:
                    X, encoded_features = encode_features(features, typed, slice(None)), features
                if metadata.format < 3 and fitted.takes_frame:
                    frame = build_legacy_input(
                        typed, features, {} if member.recipe else metadata.inputs
                    )
            batch.append(Rows(X, get_categorical_indices(features), offset=offset, frame=frame))
        return batch

    def _predict_members(self, batch: Batch) -> Iterator[tuple[Array, Responses]]:
        for member, fitted, rows in zip(self.metadata.members, self.fitted, batch, strict=True):
            with _wrap_member_errors(member):
                output, responses = predict_with_responses(fitted, rows)
                prediction = member.unit.inverse_transform(np.asarray(output, dtype=float))
            yield prediction, responses if member.uses_predict else {}


@contextmanager
def _wrap_member_errors(member: MemberMetadata) -> Iterator[None]:
    """Convert any exception that the recipe or the model of `member` raises to a `UserError`."""
    try:
        yield
    except Exception as error:
        raise UserError(f"{member.file} fails on these rows: {format_exception(error)}") from error


def load_predictor(directory: Path, trust: bool) -> Predictor:
    """Load and verify the model in `directory`. One that runs its own code requires `trust`."""
    return _verify_predictor(Predictor(*loader.read_model_directory(directory, trust)))


def restore_predictor(state: Mapping[str, Any]) -> Predictor:
    """Load and verify the model in `state`, the output of `Predictor.to_state`."""
    return _verify_predictor(Predictor(*loader.decode_state(state)))


def to_class_probabilities(prediction: Array) -> Array:
    """Return `prediction` with one column of probabilities per class."""
    return np.column_stack([1 - prediction, prediction]) if prediction.ndim == 1 else prediction


def _verify_predictor(predictor: Predictor) -> Predictor:
    """Return `predictor` if its members load and reproduce their reference predictions."""
    metadata, reference = predictor.metadata, predictor.metadata.probe
    _ = predictor.fitted  # Verify and load the files now, and not on the first prediction.
    if reference is None:
        return predictor
    try:
        predictions = predictor.predict_reference_rows(reference.rows)
        comparisons = list(zip(metadata.members, predictions, reference.predictions, strict=True))
    except Exception as error:  # Each library has its own exception for mismatched columns.
        if advice := loader.describe_sklearn_mismatch(metadata):
            raise UserError(f"{format_exception(error)}: {advice}") from error
        raise UserError(f"{METADATA_FILE} is damaged: {format_exception(error)}") from error
    for member, actual, expected in comparisons:
        if not are_predictions_equal(actual, expected):
            raise UserError(
                f"{member.file} does not reproduce the predictions that were stored with "
                f"{member.booster} {metadata.libraries.get(member.booster)}; install that version "
                f"or, if it is installed or {METADATA_FILE} was edited, export the model again"
            )
    return predictor
