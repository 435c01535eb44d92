"""The schema of model.json, and the checksums and reference predictions that it contains.

Field names are stored keys. A booster's file is verified before its library parses it, because a
damaged file can crash the process. Reference predictions detect a library version that predicts
differently.
"""

import json
import re
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from unicodedata import normalize

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, PositiveInt, model_validator

from bench.errors import UserError, require_supported_format, wrap_corrupt_file_errors
from bench.runtime.drift import ColumnStatistics
from bench.runtime.ensemble import StackingModel
from bench.runtime.features import IDENTITY_UNIT, Feature, Unit
from bench.runtime.io.columns import Column
from bench.runtime.io.options import Reading
from bench.runtime.members import serialization
from bench.runtime.outputs import Array, Link, Task
from bench.runtime.tables import Container, InputSchemas, JsonScalar
from bench.types import TEXT_DTYPE

METADATA_FILE = "model.json"
FORMAT = 3
FileName = Annotated[str, Field(pattern=r"^[\w-]+\.\w+$")]


class MemberMetadata(BaseModel):
    """One fitted model of an export. docs/export.md describes each key."""

    booster: str
    file: FileName
    sha256: str | None = None
    """The checksum of `file`. None in format 1."""
    params: dict[str, Any]
    """The parameters exactly as the library received them."""
    rounds: int | None
    seed: int
    class_weight: str | dict[str, float]
    objective: str | None
    settings: dict[str, Any]
    """The subset of `params` that the suite and the search selected."""
    threshold: float | None
    features: list[Feature]
    unit: Unit = IDENTITY_UNIT
    """The transformation that was applied to the target for training."""
    weight: PositiveInt = 1
    recipe: FileName | None = None
    recipe_sha256: str | None = None
    input: Literal["typed", "original"] = "typed"
    """The input of its recipe, or else of its model: the typed columns or the user's table."""
    uses_predict: bool = False
    """Whether the estimator's `predict`, and not `threshold`, determines the classes."""
    link: Link | None = None
    """The link function of a built-in booster. None for other models, and in formats 1 and 2."""

    @property
    def is_native(self) -> bool:
        """Whether `file` is in a library's native format, which the model `booster` restores."""
        return not self.file.endswith((serialization.SAFE, serialization.PICKLE))

    @property
    def files(self) -> list[str]:
        return [self.file, self.recipe] if self.recipe else [self.file]


class ReferencePredictions(BaseModel):
    """Synthetic rows by column, and each member's predictions for them."""

    rows: dict[str, list[float | str | None]]
    predictions: list[list[float]]


class OriginalTable(BaseModel):
    """The layout of the table that a user's estimator or recipe was trained on."""

    container: Container
    labels: dict[str, int | str]
    """By column name, the DataFrame's label where it differs from the name."""
    index: list[str]
    """The names of the index's levels."""


class ModelMetadata(BaseModel):
    """The content of model.json: one member, or several whose predictions are combined."""

    format: int = FORMAT
    libraries: dict[str, str]
    entry: str
    target: str
    task: Task
    classes: list[str]
    threshold: float | None
    estimate: dict[str, Any]
    reading: Reading
    columns: dict[str, Column]
    offset: str | None
    combine: Literal["mean", "vote", "stack"]
    members: Annotated[list[MemberMetadata], Field(min_length=1)]
    # Added in format 2.
    unused: dict[str, str] = {}
    profile: dict[str, ColumnStatistics] = {}
    probe: ReferencePredictions | None = None
    plugins: list[str] = []
    """The plug-in source files in the model's directory."""
    code: list[str] = []
    """The references into `plugins` that the model's pickles need."""
    stack: StackingModel | None = None
    recipe_levels: dict[str, list[str]] = {}
    importances: dict[str, float] = {}
    inputs: InputSchemas = {}
    # Added in format 3.
    labels: list[JsonScalar] | None = None
    """The user's label of each of `classes`."""
    original: OriginalTable | None = None
    runtime: Annotated[str, Field(pattern=r"^\w+$")] | None = None
    """The name of the package under code/ that predict.py imports."""

    @property
    def given_columns(self) -> list[str]:
        """The columns of the training table, including excluded constants and identifiers."""
        index = self.original.index if self.original else []
        names = dict.fromkeys([*self.inputs, *self.columns])
        return [name for name in names if name in self.inputs or name not in index]

    @property
    def encoded_features(self) -> list[Feature]:
        """The features of the first member that encodes the typed columns itself, if any does."""
        return next((m.features for m in self.members if m.features and not m.recipe), [])

    @property
    def uses_sklearn(self) -> bool:
        return any(member.recipe or not member.is_native for member in self.members)

    @property
    def has_recipe(self) -> bool:
        return self.members[0].recipe is not None

    @property
    def levels(self) -> dict[str, list[str]]:
        """The training categories of each categorical column."""
        if not self.encoded_features:
            return self.recipe_levels
        return {f.column: f.levels for f in self.encoded_features if f.levels is not None}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        features = [feature for m in self.members if not m.recipe for feature in m.features]
        for feature in features:
            column = self.columns.get(feature.column)
            if column is None or (column.kind == "categorical") != (feature.levels is not None):
                raise ValueError(f"the feature {feature.column!r} is inconsistent with `columns`")
            if feature.levels is not None:  # Some versions of Arrow stored decomposed accents.
                feature.levels[:] = [normalize("NFC", level) for level in feature.levels]
        if self.profile.keys() - self.columns.keys():
            raise ValueError("`profile` is inconsistent with `columns`")
        if {0: "regression", 2: "binary"}.get(len(self.classes), "multiclass") != self.task:
            raise ValueError("`classes` is inconsistent with `task`")
        if self.labels is not None and len(self.labels) != len(self.classes):
            raise ValueError("`labels` is inconsistent with `classes`")
        if (self.combine == "stack") != (self.stack is not None):
            raise ValueError("`stack` is inconsistent with `combine`")
        return self

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read and validate model.json in `directory`."""
        file = directory / METADATA_FILE
        if not file.is_file():
            raise UserError(f"{directory} is not an exported model: it has no {METADATA_FILE}")
        with wrap_corrupt_file_errors(file):
            stored = json.loads(file.read_bytes())
            require_supported_format(directory, stored["format"], FORMAT)
            return cls.model_validate(stored)


_LIGHTGBM_TREE = re.compile(rb"Tree=\d+\n(?:\w+=[-+\d. einfa]*\n)+\n+")


def normalize_booster_file(booster: str, content: bytes) -> bytes:
    """Return `content` with its original LF line endings, if `booster` writes a text format."""
    return content.replace(b"\r\n", b"\n") if booster in ("lightgbm", "xgboost") else content


def compute_checksum(booster: str, content: bytes) -> str:
    """Return the SHA-256 of `content` that model.json stores."""
    return sha256(normalize_booster_file(booster, content)).hexdigest()


def check_booster_file(member: MemberMetadata, content: bytes) -> bytes:
    """Return normalized `content`, or raise if it is damaged.

    Format 1 has no checksum, so the structure of the file is checked instead.
    """
    content = normalize_booster_file(member.booster, content)
    if member.sha256 is not None:
        is_intact = compute_checksum(member.booster, content) == member.sha256
    elif member.booster == "lightgbm":
        is_intact = _is_intact_lightgbm_file(content)
    else:
        is_intact = member.booster == "catboost" or _is_intact_xgboost_file(member, content)
    if not is_intact:
        raise make_corruption_error(member.file)
    return content


def make_corruption_error(file: str) -> UserError:
    return UserError(
        f"{file} is truncated, damaged or from another model; copy it again, or export the "
        "model again"
    )


def _is_intact_lightgbm_file(content: bytes) -> bool:
    """Check the tree offsets in the header, which LightGBM follows without validation."""
    header = re.search(rb"\ntree_sizes=([\d ]*)\n\n", content)
    if header is None:
        return False
    start = header.end()
    for size in map(int, header[1].split()):
        if not _LIGHTGBM_TREE.fullmatch(content, start, start + size):
            return False
        start += size
    return content.startswith(b"end of trees\n", start) and b"end of parameters\n" in content


def _is_intact_xgboost_file(member: MemberMetadata, content: bytes) -> bool:
    import xgboost

    try:
        file_version = list(json.loads(content)["version"][:2])
    except (ValueError, KeyError, TypeError):
        return False
    # Later versions store dart's tree weights under a key that earlier ones ignore.
    installed_version = [int(part) for part in xgboost.__version__.split(".")[:2]]
    if b'"weight_drop"' in content and file_version > installed_version:
        raise UserError(
            f"{member.file} is a dart model from XGBoost {file_version[0]}.{file_version[1]}, "
            f"which {xgboost.__version__} predicts incorrectly; install that version, or export "
            "the model again here"
        )
    return True


def build_reference_frame(metadata: ModelMetadata, rows: dict[str, list[Any]]) -> pd.DataFrame:
    """Convert the output of `generate_reference_rows` to typed columns."""
    frame: dict[str, Any] = {}
    for name, column in metadata.columns.items():
        if column.kind == "categorical":
            frame[name] = pd.Series(rows[name], dtype=TEXT_DTYPE).astype("category")
        else:
            frame[name] = np.array(rows[name], dtype=float)
        if column.kind == "datetime":
            frame[name] = pd.to_datetime(frame[name].round(), unit="s").as_unit("us")
    return pd.DataFrame(frame)


def are_predictions_equal(actual: Array, expected: list[float]) -> bool:
    """Return whether `actual` equals `expected` up to rounding differences between CPUs."""
    if actual.size != len(expected):
        return False
    return bool(np.allclose(actual.ravel(), expected, rtol=1e-6, atol=1e-4 * np.ptp(expected)))
