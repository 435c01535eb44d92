"""Computes a `FitJob`: encodes its fold, trains the model, predicts, and builds the artifacts."""

import random
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench.data.encoding import fit_features, fit_target_unit, normalize_weights, wrap_metric
from bench.data.transformers import fit_recipe
from bench.execution.job import FitJob, FitResult
from bench.execution.resources import get_memory_limit
from bench.execution.steps import Step, StepCache
from bench.hashing import compute_hash
from bench.metrics import LOSS, METRICS, Array, Responses
from bench.models.base import (
    CLASS_WEIGHT,
    Fitted,
    Model,
    Rows,
    TableContext,
    Training,
    to_positional,
)
from bench.models.boosting import boost, make_synthetic_data
from bench.models.factory import build_model
from bench.models.losses import Loss
from bench.runtime.features import (
    IDENTITY_UNIT,
    Feature,
    Unit,
    encode_features,
    get_categorical_indices,
)
from bench.runtime.members import serialization
from bench.runtime.members.base import get_importance_columns, predict_with_responses
from bench.runtime.tables import (
    BOOLEAN_CODES,
    apply_recipe,
    convert_categories_to_text,
    convert_recipe_output,
)
from bench.timing import Stopwatch

_MAX_STEP_CACHE_BYTES = 400_000_000
_CURVE_POINT_COUNT = 20
_MAX_SAMPLE_ROWS = 5000
_MAX_SHAP_ROWS = 200


class _PreparedFold(NamedTuple):
    """What a fit needs of a fold. It omits the encoded training rows, which are much larger."""

    features: list[Feature]
    recipe: Any
    test: Rows
    data: Any
    """The result of `Model.prepare`."""
    encoding_seconds: float


class Trainer:
    """Trains models, and caches what later jobs can reuse: encoded folds, bins, the last model."""

    def __init__(self) -> None:
        self._models: dict[Any, Model] = {}
        self._steps = StepCache()
        # The last trained model, its rounds and its seconds, under its family key.
        self._last_fit: dict[str, tuple[Fitted, int, float]] = {}

    def get_model(self, job: FitJob) -> Model:
        """Return the model of `job`. A booster and its device are warmed up, free of charge."""
        if (key := (job.model.key, job.task, job.class_count, job.device)) not in self._models:
            model = self._models[key] = build_model(job.model, job.task, job.class_count)
            if model.can_be_tried and model.parameters.rounds:
                params = job.training.params if job.device else {}
                device_params = {name: params[name] for name in params.keys() & model.device_params}
                rows, warm_up = make_synthetic_data(model), Training(device_params, rounds=1)
                model.fit(model.prepare(rows, None, warm_up), warm_up).predict(rows)
        return self._models[key]

    def train(self, job: FitJob, on_trained: Callable[[], None] = lambda: None) -> FitResult:
        """Return the result of `job`, or raise. `on_trained` is called before the artifacts."""
        model, unit = self.get_model(job), IDENTITY_UNIT
        if job.family_key not in self._last_fit:
            self._last_fit.clear()  # A model can hold its training data in memory.
        if not job.class_count:
            loss = Loss() if job.training.objective else model.loss(job.training.params)
            table, rows = job.table, job.fold.train
            offset = None if table.offset is None else table.offset[rows]
            unit = fit_target_unit(np.asarray(table.y[rows]), offset, loss, job.training.log_target)
        (features, recipe, test, prepared, _), step_seconds = self._prepare_fold(job, model, unit)
        training = _adapt_training(job, model, features, unit)
        fitted, training_seconds = self._fit_or_truncate(job, lambda: model.fit(prepared, training))
        stopwatch, prediction = Stopwatch(), np.empty(0)
        responses: Responses = {}
        if len(test.X):
            output, responses = predict_with_responses(fitted, replace(test, y=None, weight=None))
            if unit != IDENTITY_UNIT or (job.table.has_threshold and job.task == "binary"):
                responses.pop("predict", None)
            prediction = unit.inverse_transform(np.asarray(output, dtype=float))
            _validate_prediction(prediction, job)
        step_seconds[job.key] = training_seconds + stopwatch.get_elapsed_seconds()
        on_trained()
        return FitResult(
            prediction,
            step_seconds,
            fitted.rounds,
            fitted.trees,
            dict(fitted.resolved),
            curve=np.asarray(fitted.curve) if training.watch and not training.patience else None,
            artifacts=compute_artifacts(job, model, fitted, features, recipe, test, unit),
            responses=responses,
            selected_params=fitted.get_selected_params() if model.takes_frame else {},
            notes=list(fitted.notes) if model.takes_frame else [],
        )

    def _fit_or_truncate(self, job: FitJob, fit: Callable[[], Fitted]) -> tuple[Fitted, float]:
        """Return the model and its training time. Truncate the last model if that is exact."""
        rounds = job.training.rounds or 0
        if job.family_key in self._last_fit and not job.artifact_names:
            last_model, last_rounds, last_seconds = self._last_fit[job.family_key]
            if rounds < last_rounds and (fitted := _truncate_model(last_model, job.training)):
                trained_rounds = len(last_model.curve) or last_rounds
                return fitted, last_seconds * min(rounds / trained_rounds, 1)
        self._last_fit.clear()
        _seed_global_generators(job.training.seed)
        stopwatch = Stopwatch()
        fitted, seconds = fit(), stopwatch.get_elapsed_seconds()
        self._last_fit[job.family_key] = fitted, rounds, seconds
        return fitted, seconds

    def _prepare_fold(
        self, job: FitJob, model: Model, unit: Unit
    ) -> tuple[_PreparedFold, dict[str, float]]:
        """Encode and bin the fold of `job`, unless that is cached. Return both steps' seconds."""
        orders, training = _select_category_orders(job, model), job.training
        class_weight, has_eval_set = training.params.get(CLASS_WEIGHT), bool(training.watch)
        fold_key = [job.table.key, job.fold.key, job.table.recipe and training.seed, orders]
        encoding_key = compute_hash(fold_key, model.takes_frame)[:16]
        binning_key = compute_hash(
            [fold_key, job.model.key, job.task, model.binning(training), job.device],
            [training.threads, class_weight, has_eval_set, vars(unit)],
        )[:16]
        if (binning := self._steps.get(binning_key)) is None:
            encoding = self._steps.get(encoding_key) or self._compute_step(
                job, encoding_key, lambda: _encode_fold(job, model.takes_frame, orders), 8
            )

            def bin_fold() -> _PreparedFold:
                features, recipe, train, test = encoding.value
                train = _apply_class_weight(
                    _scale_target(train, unit), class_weight, job.class_count
                )
                test = _scale_target(test, unit)
                adapted = _adapt_training(job, model, features, unit)
                data = model.prepare(train, test if has_eval_set else None, adapted)
                return _PreparedFold(features, recipe, test, data, encoding.seconds)

            bytes_per_cell = 4 if model.parameters.rounds else 8
            binning = self._compute_step(job, binning_key, bin_fold, bytes_per_cell)
        fold: _PreparedFold = binning.value
        return fold, {encoding_key: fold.encoding_seconds, binning_key: binning.seconds}

    def _compute_step(
        self, job: FitJob, key: str, function: Callable[[], Any], bytes_per_cell: int
    ) -> Step:
        cell_count = (len(job.fold.train) + len(job.fold.test)) * job.table.frame.shape[1]
        # On a device, binning takes longer than training, so every fold should stay cached.
        max_bytes = get_memory_limit() // 4 if job.device else _MAX_STEP_CACHE_BYTES
        _seed_global_generators(job.training.seed)
        return self._steps.compute(key, function, cell_count * bytes_per_cell, max_bytes)


def _truncate_model(fitted: Fitted, training: Training) -> Fitted | None:
    """Return the first rounds of `fitted` if they equal the result of `training`, or else None."""
    truncated = fitted.shortened(training.rounds or 0)
    if truncated is None or training.watch is None:
        return truncated
    if not (training.patience and fitted.curve):  # The job needs a curve, or `fitted` has none.
        return None
    return fitted.shortened(boost(fitted.curve[: training.rounds], training)[0])


def _select_category_orders(job: FitJob, model: Model) -> dict[str, list[str]]:
    """Return the ordered levels of each column that gets an ordinal encoding.

    That applies to every ordered categorical column of a booster. For any model, it also applies to
    an ordered categorical or boolean column with a monotone constraint.
    """
    table, constrained_columns = job.table, set[str]()
    if table.recipe:
        return {}
    for name, value in job.training.params.items():
        if name.startswith("monoton") and name in model.parameters.by_column:
            if not isinstance(value, dict) or "tuple" in value:
                signs = map(float, re.findall(r"-?[\d.]+", str(value)))
                value = dict(zip(table.frame.columns, signs, strict=False))
            constrained_columns |= {column for column in table.frame.columns if value.get(column)}
    ordinal_columns = constrained_columns | (
        table.category_orders.keys() if model.parameters.rounds else set()
    )
    return {
        name: table.category_orders.get(name, list(BOOLEAN_CODES))
        for name in sorted(ordinal_columns)
        if table.frame[name].dtype == "category" and table.has_order(name)
    }


def _encode_fold(
    job: FitJob, takes_frame: bool, category_orders: dict[str, list[str]]
) -> tuple[list[Feature], Any, Rows, Rows]:
    """Return the training rows' features, the fitted recipe, and the training and test rows."""
    table, row_indices, recipe = job.table, (job.fold.train, job.fold.test), None
    sources: list[tuple[Any, Array | slice]] = [(table.frame, rows) for rows in row_indices]
    frames: list[Any] = [None, None]
    if table.recipe:
        original = table.original if table.recipe_takes_original else None
        train, test = (
            original.X.take(rows)
            if original
            else convert_categories_to_text(table.frame.take(rows))
            for rows in row_indices
        )
        recipe, train = fit_recipe(table.recipe, train, table.y[row_indices[0]], job.training.seed)
        frames = [train, apply_recipe(recipe, test) if len(test) else train.iloc[:0]]
        sources[0] = convert_recipe_output(train), slice(None)
    elif takes_frame and table.original:
        frames = [table.original.X.take(rows) for rows in row_indices]
    features = fit_features(*sources[0], category_orders)
    if table.recipe:
        sources[1] = convert_recipe_output(frames[1], features), slice(None)
    train_rows, test_rows = (
        Rows(
            encode_features(features, *source),
            get_categorical_indices(features),
            table.y[rows],
            table.get_weights(rows) if takes_frame else normalize_weights(table.get_weights(rows)),
            None if table.offset is None else table.offset[rows],
            frame if takes_frame else None,
        )
        for source, frame, rows in zip(sources, frames, row_indices, strict=True)
    )
    if takes_frame:
        train_rows = replace(train_rows, context=_build_context(job, features, *frames))
    return features, recipe, train_rows, test_rows


def _build_context(
    job: FitJob, features: list[Feature], train: pd.DataFrame, test: pd.DataFrame
) -> TableContext:
    table, original = job.table, job.table.original
    assert original is not None
    unseen_rows = test if table.recipe else original.X
    is_missing = unseen_rows.loc[:, ~train.isna().any().to_numpy()].isna().to_numpy()
    incomplete_indices = (
        is_missing.argmax(axis=0)[is_missing.any(axis=0)] if len(unseen_rows) else []
    )
    first_rows: Any = np.unique(table.y, return_index=True)[1] if job.class_count else []
    return TableContext(
        y=original.y.take(job.fold.train).set_axis(train.index),
        class_labels=np.asarray(original.y.take(first_rows)),
        container="pandas" if table.recipe else original.container,
        frame_columns=list(train.columns) if table.recipe else original.column_names,
        matrix_columns=[feature.column for feature in features],
        incomplete_rows=unseen_rows.take(np.unique(incomplete_indices).astype(int)),
    )


def _adapt_training(job: FitJob, model: Model, features: list[Feature], unit: Unit) -> Training:
    """Return the settings for `model`: with column indices for names, and no `class_weight`."""
    training = job.training
    params = {name: value for name, value in training.params.items() if name != CLASS_WEIGHT}
    # A model that takes the user's DataFrame resolves column names itself.
    for name in () if model.takes_frame else params.keys() & model.parameters.by_column.keys():
        columns = [feature.column for feature in features]
        params[name] = to_positional(params[name], model.parameters.by_column[name], columns)
    return replace(
        training, params=params, watch=training.watch and wrap_metric(training.watch, unit)
    )


def _scale_target(rows: Rows, unit: Unit) -> Rows:
    """Return `rows` with the target and the offset converted to `unit`."""
    offset = None if rows.offset is None else rows.offset / unit.size
    if rows.context and unit != IDENTITY_UNIT:
        labels = pd.Series(unit.transform(np.asarray(rows.y)), rows.context.y.index)
        rows = replace(rows, context=replace(rows.context, y=labels))
    return replace(rows, y=unit.transform(np.asarray(rows.y)), offset=offset)


def _apply_class_weight(
    rows: Rows, class_weight: str | dict[str, float] | None, class_count: int
) -> Rows:
    """Multiply the sample weights by `class_weight`: "balanced", or weights by class index."""
    if class_weight is None or rows.y is None:
        return rows
    if isinstance(class_weight, dict):
        factors = np.array([class_weight.get(str(index), 1.0) for index in range(class_count)])
    else:
        totals = np.bincount(rows.y, rows.weight, class_count)
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
    return replace(rows, weight=factors[rows.y] * (1.0 if rows.weight is None else rows.weight))


def _validate_prediction(prediction: Array, job: FitJob) -> None:
    row_count = len(job.fold.test)
    prefix = f"the model does not give the predictions of a {job.task} task"
    shape = (row_count, job.class_count) if job.task == "multiclass" else (row_count,)
    if prediction.shape != shape or not np.isfinite(prediction).all():
        raise ValueError(f"{prefix}: they must be finite numbers with shape {shape}")
    is_out_of_range = job.class_count and abs(prediction - 0.5).max() > 0.5 + 1e-6
    if is_out_of_range or (prediction.ndim > 1 and abs(prediction.sum(axis=1) - 1).max() > 1e-3):
        raise ValueError(f"{prefix}: they must be probabilities")


def _seed_global_generators(seed: int) -> None:
    """Seed `random` and `np.random`, so that a plug-in that draws from them is reproducible."""
    random.seed(seed)
    np.random.seed(seed)


def compute_artifacts(
    job: FitJob,
    model: Model,
    fitted: Fitted,
    features: list[Feature],
    recipe: Any,
    test: Rows,
    unit: Unit,
) -> dict[str, Any]:
    """Return the artifacts in `job.artifact_names`. Their time is not charged to the fit.

    The names are "saved" (the serialized model), "size", "importance", "shap" and "learning" (the
    learning curve). An unsupported artifact is None. The target of `test` is scaled to `unit`.
    """
    artifacts: dict[str, Any] = dict.fromkeys(job.artifact_names)
    columns = [feature.column for feature in features]
    if "saved" in artifacts:
        takes_frame = model.takes_frame and fitted.takes_frame
        takes_original = job.table.recipe_takes_original if job.table.recipe else takes_frame
        artifacts["saved"] = _serialize_model(job, model, fitted) | {
            "recipe": None if recipe is None else serialization.serialize(recipe),
            "params": dict(fitted.native_params),
            "features": [] if takes_frame else list(map(asdict, features)),
            "input": "original" if takes_original else "typed",
            "unit": asdict(unit),
        }
    with suppress(Exception):
        if "size" in artifacts:
            rows = replace(_subsample_rows(test, _MAX_SAMPLE_ROWS), y=None, weight=None)
            stopwatch = Stopwatch()
            fitted.predict(rows)
            artifacts["size"] = {
                "seconds": stopwatch.get_elapsed_seconds() / len(rows.X),
                "bytes": fitted.size(),
            }
    with suppress(Exception):  # A failure to explain the model does not invalidate its scores.
        if "importance" in artifacts and (gains := fitted.importance()) is not None and gains.any():
            artifacts["importance"] = _sum_by_column(
                get_importance_columns(fitted, columns), gains / gains.sum()
            )
        if "shap" in artifacts and (
            (shap_values := fitted.shap(_subsample_rows(test, _MAX_SHAP_ROWS))) is not None
        ):
            artifacts["shap"] = _sum_by_column(columns, shap_values * unit.size)
        if "learning" in artifacts and fitted.rounds and model.can_stop(job.training.params):
            rows = _subsample_rows(test, _MAX_SAMPLE_ROWS)
            loss = wrap_metric(METRICS[LOSS[job.task]], unit)
            round_counts = np.geomspace(1, fitted.rounds, _CURVE_POINT_COUNT).round().astype(int)
            artifacts["learning"] = [
                (rounds, loss.score(np.asarray(rows.y), fitted.predict(rows, rounds), rows.weight))
                for rounds in np.unique(round_counts).tolist()
            ]
    return artifacts


def _serialize_model(job: FitJob, model: Model, fitted: Fitted) -> dict[str, Any]:
    """Use the library's native format if it has one and the model's class is importable."""
    if model.suffix not in (None, serialization.SAFE) and job.model.module:
        return {"file": fitted.save(), "suffix": model.suffix}
    content = (
        fitted.save() if model.suffix == serialization.SAFE else serialization.serialize(fitted)
    )
    return {"file": content, "suffix": serialization.detect_suffix(content)}


def _subsample_rows(rows: Rows, max_count: int) -> Rows:
    """Return a copy of at most `max_count` evenly spaced `rows`."""
    stride = -(-len(rows.X) // max_count)
    arrays = {name: getattr(rows, name) for name in ("X", "y", "weight", "offset", "frame")}
    return replace(
        rows,
        **{name: array[::stride].copy() for name, array in arrays.items() if array is not None},
    )


def _sum_by_column(columns: Sequence[str], values: Array) -> dict[str, float] | None:
    """Sum the `values` of the features that share a column, such as the parts of a date."""
    totals = dict.fromkeys(columns, 0.0)
    for column, value in zip(columns, values, strict=True):
        totals[column] += float(value)
    return totals if np.nansum(values) > 0 else None
