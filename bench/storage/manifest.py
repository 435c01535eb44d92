"""The manifest of trained results: what was run, on which data, and in which environment.

The field names are the keys of manifest.json, so they must not change.
"""

import json
import math
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel

from bench.environment import diff_environments
from bench.errors import require_supported_format, wrap_corrupt_file_errors
from bench.metrics import Task

FORMAT = 3
OptimizerKind = Literal["search", "default", "stopped"]
"""A search, the untuned defaults, or the defaults with early stopping."""
ManifestT = TypeVar("ManifestT", bound=BaseModel)


class SplitMetadata(BaseModel):
    """One outer split. Splits with the same `sha256` have the same rows, whatever their seeds."""

    seed: int
    fold: int
    sha256: str
    train_rows: int
    test_rows: int


class DatasetMetadata(BaseModel):
    """One dataset, as one part of the suite used it."""

    part: str
    name: str
    target: str
    task: Task
    metric: str
    """The primary metric, which is used for tuning and ranking."""
    rows: int
    classes: dict[str, int]
    """The row count by label, in class index order. A binary task's positive class is last."""
    columns: dict[str, dict[str, Any]]
    """The schema with which each feature was parsed."""
    notes: list[str]
    """The decisions that were made automatically."""
    warnings: list[str]
    """Findings that may make the scores misleading."""
    credit: str | None
    data_sha256: str
    """The hash of the parsed features, labels and weights. It is independent of the file format."""
    labels_sha256: str
    """The hash of the labels and weights. It is independent of the features and the recipe."""
    optimistic: bool
    """Whether there are no outer splits, so that the scores are those the search optimized."""
    retested: bool = False
    """Whether a row is a test row of several folds under one seed."""
    splits: list[SplitMetadata]
    baseline: dict[str, float]
    """The scores of predicting the class frequencies or the mean of the training rows."""
    probes: dict[str, float] = {}
    """Each custom metric's score on synthetic predictions, which serves as its fingerprint."""
    round_parameters: dict[str, str] = {}
    """For each boosting model, the name of its round count parameter."""
    optimizer_kinds: dict[str, OptimizerKind] = {}
    """The kind that each optimizer declares. Empty before format 3."""
    train_class_totals: list[float] = []
    """Each class's total weight in the training rows of the first run."""
    threads: int | None = None
    """The threads per fit with which its times were measured. None before format 3."""

    def find_changed_metrics(self, other: "DatasetMetadata") -> list[str]:
        """Return the custom metrics whose fingerprints differ in `other`, given the same labels."""
        return [
            name
            for name, score in self.probes.items()
            if not math.isclose(score, other.probes.get(name, score), rel_tol=1e-9)
        ]


class MergeSource(BaseModel):
    """One of the inputs of merged results."""

    name: str
    entries: list[tuple[str, str, str]]
    """The part, dataset and entry of each leaderboard row that this source contributed."""
    other_times: str | None
    """The reason why its timings are not comparable with the first source's, if any."""


class Manifest(BaseModel):
    """manifest.json, which describes trained results."""

    format: int = FORMAT
    libraries: dict[str, str]
    processor: str
    platform: dict[str, str] = {}
    """The operating system and NumPy's vector instructions. Empty before format 3."""
    threads: dict[str, int]
    """By part, the highest number of threads per fit."""
    higher_is_better: dict[str, bool]
    """The direction of every metric in runs.csv."""
    datasets: list[DatasetMetadata]
    refitted: bool = False
    """Whether the runs refitted the configurations of `params_from`, without a search."""
    offsets_model_seeds: bool = False
    """Whether the outer folds have their own model seeds. False before format 3."""
    files: dict[str, str] = {}
    """The SHA-256 of suite.toml and of each plug-in copy, as written."""
    table_rows: dict[str, int] = {}
    """The row count of each CSV file, to detect truncation."""
    objects: dict[str, str] = {}
    """A description of each Python object of the suite, by name. The objects are not stored."""
    sources: list[MergeSource] = []
    """The inputs of merged results."""
    run_keys: list[str] = []
    """For each run, a hash of all inputs that determine it."""
    tables_sha256: str | None = None
    """The hash of the tables as written. Runs are never reused from edited tables."""

    def diff_environment(self, other: Self) -> dict[str, tuple[str, str]]:
        """Return both values of each library version and platform property that differs."""
        return diff_environments(
            {**self.libraries, "processor": self.processor, **self.platform},
            {**other.libraries, "processor": other.processor, **other.platform},
        )

    def get_thread_count(self, dataset: DatasetMetadata) -> int:
        """Return the threads per fit with which the times of `dataset` were measured."""
        return dataset.threads or self.threads.get(dataset.part, 1)

    def get_dataset(self, part: str, name: str) -> DatasetMetadata:
        """Return the metadata of the dataset `name` in `part`."""
        return next(item for item in self.datasets if (item.part, item.name) == (part, name))


def read_manifest(path: Path, manifest_class: type[ManifestT], max_format: int) -> ManifestT:
    """Parse the JSON file `path`. Raise `UserError` if it is corrupt or newer than `max_format`."""
    with wrap_corrupt_file_errors(path):
        content = json.loads(path.read_bytes())
        require_supported_format(path.parent, content["format"], max_format)
        return manifest_class.model_validate(content)
