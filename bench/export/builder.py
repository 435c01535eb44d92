"""Build an exported model from trained members, or by retraining another exported model."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from bench import catalog
from bench.data.table import Fold, OriginalData, TrainingData, get_level_names
from bench.data.transformers import to_json_scalar
from bench.errors import UserError
from bench.execution.job import FitJob
from bench.execution.trainer import Trainer
from bench.models.base import CLASS_WEIGHT, Model, Training
from bench.models.factory import WithPreparedMatrix
from bench.plugins import Plugin
from bench.plugins.pickling import make_object_plugin
from bench.runtime.drift import compute_column_statistics
from bench.runtime.features import IDENTITY_UNIT, Feature
from bench.runtime.inputs import ModelInput
from bench.runtime.loader import resolve_plugin
from bench.runtime.members import serialization
from bench.runtime.members.base import get_importance_columns
from bench.runtime.metadata import (
    FORMAT,
    MemberMetadata,
    ModelMetadata,
    OriginalTable,
    ReferencePredictions,
    compute_checksum,
)
from bench.runtime.predictor import Predictor
from bench.runtime.tables import BOOLEAN_CODES, TEXT_TYPE, Input, InputSchemas

_MAX_RECIPE_LEVELS = 1000
_MAX_PERMUTATION_ROWS = 200
_MAX_PERMUTATION_VALUES = 5_000_000


def build_predictor(
    metadata: ModelMetadata,
    files: dict[str, bytes],
    plugins: dict[str, Plugin],
    frame: pd.DataFrame,
    original: OriginalData | None,
) -> Predictor:
    """Build a predictor from newly trained members, and record what later loads verify.

    A copy of `metadata` gets checksums, column statistics, importances and reference predictions.
    `frame` has the typed training rows, and `original` the same rows as the user passed them.
    """
    metadata = metadata.model_copy(deep=True)
    metadata.format, metadata.probe, metadata.original = FORMAT, None, None
    metadata.profile = compute_column_statistics(frame, metadata.columns)
    training_rows, original_names = ModelInput(frame), []
    if original and any(member.input == "original" for member in metadata.members):
        metadata.original, metadata.inputs = describe_original(original)
        training_rows, original_names = ModelInput(frame, original.X), original.column_names
    files = dict(files)
    for member in metadata.members:
        if member.is_native:
            model: Model = plugins[member.booster](metadata.task, len(metadata.classes))
            if member.booster in catalog.BOOSTERS:
                member.link = model.loss(member.params).link or "identity"
            files[member.file] = model.named(files[member.file], _name_features(metadata, member))
        member.sha256 = compute_checksum(member.booster, files[member.file])
        member.recipe_sha256 = member.recipe and sha256(files[member.recipe]).hexdigest()
    if not metadata.encoded_features:  # The limit keeps names and free text out of model.json.
        max_levels = min(_MAX_RECIPE_LEVELS, len(frame) // 10)
        metadata.recipe_levels = {
            str(name): list(values.cat.categories)
            for name, values in frame.select_dtypes("category").items()
            if len(values.cat.categories) <= max_levels
        }
    predictor, rows = Predictor(metadata, files, plugins), generate_reference_rows(metadata)
    metadata.importances = compute_gain_importances(predictor)
    if not metadata.importances and metadata.offset is None:
        with suppress(UserError):  # A user's recipe or estimator may reject duplicate rows.
            metadata.importances = _compute_permutation_importances(
                predictor, training_rows, original_names
            )
    with suppress(UserError):  # It may also reject synthetic rows.
        predictions = [values.ravel() for values in predictor.predict_reference_rows(rows)]
        if all(np.isfinite(values).all() for values in predictions):
            metadata.probe = ReferencePredictions(
                rows=rows, predictions=[values.tolist() for values in predictions]
            )
    return predictor


def _name_features(metadata: ModelMetadata, member: MemberMetadata) -> list[str]:
    """Return the feature names for the native file of `member`.

    A feature gets its column's name only if the library predicts correctly from the unchanged
    column. XGBoost and CatBoost match names, so they reject a DataFrame that is not encoded.
    """
    is_plain_model = member.unit == IDENTITY_UNIT and not (
        member.recipe
        or member.objective
        or member.link == "one_against_rest"
        or metadata.offset
        or metadata.reading.missing
    )

    def is_unchanged(feature: Feature) -> bool:
        column = metadata.columns[feature.column]
        has_plain_numbers = not column.unit and column.decimal != ","
        return feature.levels is None and feature.unit == IDENTITY_UNIT and has_plain_numbers

    return [
        feature.name if is_plain_model and is_unchanged(feature) else f"{feature.name}_encoded"
        for feature in member.features
    ]


def build_member_files(
    fields: dict[str, Any], stem: str, artifact: Any
) -> tuple[MemberMetadata, dict[str, bytes]]:
    """Return a member's metadata and files, from its `fields` and a fit's "saved" `artifact`."""
    file_name, recipe = stem + artifact["suffix"], artifact["recipe"]
    recipe_name = recipe and f"{stem}-recipe{serialization.detect_suffix(recipe)}"
    fitted_fields = {key: artifact[key] for key in ("params", "features", "unit", "input")}
    member = MemberMetadata.model_validate(
        fields | fitted_fields | {"file": file_name, "recipe": recipe_name}
    )
    return member, {file_name: artifact["file"]} | ({recipe_name: recipe} if recipe else {})


def retrain_predictor(source: Predictor, metadata: ModelMetadata, table: TrainingData) -> Predictor:
    """Retrain the members of `source` on `table`, whose columns and classes `metadata` has."""
    from sklearn.base import clone

    from bench.runtime.members.sklearn import FittedUserEstimator

    rows, trainer = np.arange(len(table.y)), Trainer()
    members, files = [], dict[str, bytes]()
    plugins = source.plugins | {
        m.booster: resolve_plugin(m.booster) for m in metadata.members if m.link
    }
    for member, fitted in zip(metadata.members, source.fitted, strict=True):
        settings = member.settings
        plugin: Plugin | None = plugins.get(member.booster)
        if hasattr(fitted, "estimator"):
            estimator = clone(fitted.estimator)
            if not (isinstance(fitted, FittedUserEstimator) or fitted.takes_frame):
                estimator = WithPreparedMatrix(estimator)
            plugin, settings = make_object_plugin(member.booster, estimator), {}
        if member.objective is not None or plugin is None:
            raise UserError(
                f"the member {member.booster!r} cannot be retrained: "
                "an exported model does not contain its custom objective or model class"
            )
        if member.class_weight != "none":
            settings = settings | {CLASS_WEIGHT: member.class_weight}
        recipe = (
            make_object_plugin("recipe", clone(source.recipes[member.recipe]))
            if member.recipe
            else None
        )
        training = Training(settings, member.rounds, member.seed, log_target=member.unit.log)
        takes_original = member.input == "original" or (
            source.metadata.format < 3 and bool(source.metadata.inputs)
        )
        member_table = replace(table, recipe=recipe, recipe_takes_original=takes_original)
        job = FitJob(
            member_table,
            Fold(rows, rows[:0]),
            plugin,
            metadata.task,
            len(metadata.classes),
            training,
            ("saved",),
        )
        stem = member.file.rpartition(".")[0]
        member, member_files = build_member_files(
            dict(member), stem, trainer.train(job).artifacts["saved"]
        )
        members.append(member)
        files |= member_files
    return build_predictor(
        metadata.model_copy(update={"members": members}),
        files,
        plugins,
        table.frame,
        table.original,
    )


def compute_gain_importances(predictor: Predictor) -> dict[str, float]:
    """Return the members' built-in importances by column, normalized to a sum of 1.

    Members with a recipe or without importances are skipped, so the result may be empty.
    """
    totals = Counter[str]()
    for member, fitted in zip(predictor.metadata.members, predictor.fitted, strict=True):
        gains = None if member.recipe else fitted.importance()
        if gains is not None and gains.sum() > 0:
            columns = get_importance_columns(fitted, [f.column for f in member.features])
            for column, fraction in zip(columns, gains / gains.sum(), strict=True):
                totals[column] += member.weight * fraction
    return _normalize_importances(totals)


def _compute_permutation_importances(
    predictor: Predictor, rows: ModelInput, original_names: list[str]
) -> dict[str, float]:
    """Return the normalized mean squared change in predictions when each column is permuted.

    `original_names` are the names of the columns of `rows.original`.
    """
    names = list(dict.fromkeys([*rows.typed.columns, *original_names]))
    max_rows = max(2, min(_MAX_PERMUTATION_ROWS, _MAX_PERMUTATION_VALUES // len(names) ** 2))
    row_count = len(rows.typed)
    sample = np.random.RandomState(0).choice(row_count, min(row_count, max_rows), replace=False)

    def build_variants(frame: pd.DataFrame, column_names: list[str]) -> pd.DataFrame:
        """Return the sample, followed by a copy of it with each of `names` permuted."""
        variants = frame.take(np.tile(sample, len(names) + 1))
        for index, name in enumerate(column_names):
            source_rows = np.tile(sample, (len(names) + 1, 1))
            source_rows[names.index(name) + 1] = np.roll(sample, 1)
            variants.isetitem(index, frame.iloc[:, index].array.take(source_rows.ravel()))
        return variants

    typed = build_variants(rows.typed, list(rows.typed.columns)).reset_index(drop=True)
    original = None if rows.original is None else build_variants(rows.original, original_names)
    batches = predictor.encode_batches(ModelInput(typed, original))
    predictions = np.concatenate([predictor.predict_batch(batch)[0] for batch in batches])
    baseline, *permuted = np.split(predictions, len(names) + 1)
    changes = [float(((values - baseline) ** 2).mean()) for values in permuted]
    return _normalize_importances(dict(zip(names, changes, strict=True)))


def _normalize_importances(importances: Mapping[str, float]) -> dict[str, float]:
    total = sum(importances.values())
    return {name: float(value / total) for name, value in importances.items()} if total else {}


def describe_original(original: OriginalData) -> tuple[OriginalTable, InputSchemas]:
    """Return the layout and the dtypes of `original`, as model.json stores them."""
    X, names = original.X, original.column_names
    table = OriginalTable(
        container=original.container,
        labels={
            name: label
            for name, label in zip(names, X.columns.tolist(), strict=True)
            if isinstance(label, str | int) and label != name
        },
        index=[name for name in X.index.names if isinstance(name, str)],
    )
    return table, {name: _describe_dtype(X.iloc[:, index]) for index, name in enumerate(names)}


def _describe_dtype(series: pd.Series) -> Input:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        categories = list(map(to_json_scalar, dtype.categories))
        pairs = zip(get_level_names(dtype.categories), categories, strict=True)
        values = {level: value for level, value in pairs if pd.notna(level) and level != value}
        return Input("category", values, categories, bool(dtype.ordered))
    if pd.api.types.infer_dtype(series) == "string":
        return Input(TEXT_TYPE)
    if dtype.kind == "O":
        return Input("object", {level: bool(value) for level, value in BOOLEAN_CODES.items()})
    if dtype.kind == "M":
        zone = getattr(series.dt.tz, "key", None) or getattr(series.dt.tz, "zone", "UTC")
        return Input("datetime64[ns]" if series.dt.tz is None else f"datetime64[ns, {zone}]")
    numpy_dtype = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return Input(str(numpy_dtype), {} if dtype.kind == "m" else dict(BOOLEAN_CODES))


_REFERENCE_ROW_COUNT = 12


def generate_reference_rows(metadata: ModelMetadata) -> dict[str, list[Any]]:
    """Sample each column's levels or range, with one missing value. Dates are Unix seconds."""
    generator = np.random.default_rng(0)
    levels = metadata.levels
    rows = {}
    for name, column in metadata.columns.items():
        statistics = metadata.profile.get(name)
        if column.kind == "categorical":
            categories = levels.get(name) or [""]
            values: list[Any] = [
                categories[index]
                for index in generator.integers(len(categories), size=_REFERENCE_ROW_COUNT)
            ]
        elif statistics is None or statistics.low is None or statistics.high is None:
            values = [0.0] * _REFERENCE_ROW_COUNT
        else:
            # Cubing favours the low end, where a skewed column has its splits.
            exponents = np.resize([1, 3], _REFERENCE_ROW_COUNT)
            fractions = generator.random(_REFERENCE_ROW_COUNT) ** exponents
            values = (statistics.low + fractions * (statistics.high - statistics.low)).tolist()
        if name != metadata.offset:
            values[generator.integers(_REFERENCE_ROW_COUNT)] = None
        rows[name] = values
    return rows
