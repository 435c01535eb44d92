"""The stored format of a recording, which docs/replay.md describes."""

import io
from copy import deepcopy
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from bench import catalog
from bench.errors import UserError, wrap_corrupt_file_errors
from bench.filesystem import list_manifest_files
from bench.optimizers.base import Problem
from bench.storage.manifest import DatasetMetadata, read_manifest
from bench.suite.schema import Budget
from bench.suite.space import Params, Space

RECORDING_FORMAT = 1
INDEX_FILE = catalog.RECORDING_INDEX
OUTCOMES_FILE = "outcomes.parquet"
OUTCOMES_SCHEMA = pa.schema(
    {
        "problem": pa.string(),
        "params": pa.string(),
        "paused_at": pa.int32(),
        "losses": pa.list_(pa.float64()),
        "rounds": pa.list_(pa.int32()),
        "seconds": pa.list_(pa.float64()),
        "error": pa.string(),
        "held_out": pa.float64(),
        "trees": pa.int64(),
        "refit_seconds": pa.float64(),
    }
)
"""Each configuration has a row with a null `paused_at` and the refit's results, and a row for each
checkpoint. List columns have one element for each inner fold."""


class RecordedProblem(BaseModel):
    """The finite search space of one model on one outer fold of one dataset."""

    key: str
    """A hash of everything that determines its outcomes."""
    part: str
    dataset: str
    model: str
    seed: int
    fold: int
    params: Params
    """The model's fixed parameters."""
    space: Space
    configurations: int
    """The number of configurations in `space`."""
    folds: int
    """The number of inner folds."""
    checkpoints: list[int]
    portfolio: list[Params]
    cost_powers: dict[str, float]
    setup_seconds: float = 0
    """The time to encode and bin the inner folds, which a search is charged once."""

    @property
    def fits_per_configuration(self) -> int:
        """A fit to each checkpoint and to the end on each inner fold, plus the refit."""
        return self.folds * (len(self.checkpoints) + 1) + 1

    def build_problem(self, seed: int, budget: Budget) -> Problem:
        """Return the `Problem` for one search. It holds copies, which the optimizer may modify."""
        return Problem(
            space=dict(self.space),
            seed=seed,
            trials=budget.trials,
            folds=self.folds,
            portfolio=deepcopy(self.portfolio),
            cost_powers=dict(self.cost_powers),
            checkpoints=list(self.checkpoints),
            is_timed=budget.seconds is not None,
        )

    def __str__(self) -> str:
        return f"{self.model} on {self.dataset} (seed {self.seed}, fold {self.fold})"


class RecordingIndex(BaseModel):
    """The content of `INDEX_FILE`: the recorded problems, their datasets and the environment."""

    format: int = RECORDING_FORMAT
    libraries: dict[str, str]
    processor: str
    higher_is_better: dict[str, bool]
    datasets: list[DatasetMetadata]
    problems: list[RecordedProblem]
    missing: int = 0
    """The number of the suite's problems that are not yet recorded."""
    files: dict[str, str] = {}
    """The SHA-256 of each other file, by name."""

    def get_dataset(self, problem: RecordedProblem) -> DatasetMetadata:
        return next(d for d in self.datasets if (d.part, d.name) == (problem.part, problem.dataset))


@dataclass(frozen=True, repr=False)
class Recording:
    """The outcome of every configuration of some problems, as returned by `bench.record`.

    Attributes:
        index: The problems, their datasets, and the libraries and processor that recorded them.
        outcomes: An Arrow table with a row for each configuration and checkpoint of each problem.
    """

    index: RecordingIndex
    outcomes: pa.Table

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the recording in `directory`, without importing or running its plug-ins."""
        if not (directory / INDEX_FILE).is_file():
            raise UserError(f"{directory} is not a recording: it has no {INDEX_FILE}.")
        index = read_manifest(directory / INDEX_FILE, RecordingIndex, RECORDING_FORMAT)
        with wrap_corrupt_file_errors(directory / OUTCOMES_FILE):
            content = (directory / OUTCOMES_FILE).read_bytes()
            if sha256(content).hexdigest() != index.files[OUTCOMES_FILE]:
                raise ValueError(f"its SHA-256 differs from the one in {INDEX_FILE}")
            return cls(index, pq.ParquetFile(pa.BufferReader(content)).read())

    @property
    def failure_count(self) -> int:
        """The number of configurations in which a fit failed."""
        return sum(len(find_failed_params(self.get_outcomes(p))) for p in self.index.problems)

    def __repr__(self) -> str:
        problems = self.index.problems
        configuration_count = sum(problem.configurations for problem in problems)
        summary = f"Problems: {len(problems)}. Configurations: {configuration_count:,}."
        if not (failure_count := self.failure_count):
            return summary
        errors = self.outcomes["error"].drop_null()
        reason = errors[0].as_py() if len(errors) else "the refit on all training rows failed"
        return f"{summary} Of those, {failure_count:,} failed. The first: {reason}"

    def get_outcomes(self, problem: RecordedProblem) -> pa.Table:
        """Return the rows of `outcomes` that belong to `problem`."""
        return self.outcomes.filter(self.outcomes["problem"].to_numpy() == problem.key)

    def serialize_files(self, suite_files: dict[str, bytes]) -> dict[str, bytes]:
        """Return the content of each file by name. `suite_files` are the suite and its plug-ins."""
        buffer = io.BytesIO()
        pq.write_table(self.outcomes, buffer, compression="zstd", compression_level=15)
        files = suite_files | {OUTCOMES_FILE: buffer.getvalue()}
        hashes = {name: sha256(content).hexdigest() for name, content in files.items()}
        index = self.index.model_copy(update={"files": hashes})
        return files | {INDEX_FILE: index.model_dump_json(indent=1).encode() + b"\n"}


def find_failed_params(outcomes: pa.Table) -> list[str]:
    """Return the `params` of each configuration in one problem's `outcomes` with a failed fit."""
    is_refit_missing = pc.field("paused_at").is_null() & pc.field("refit_seconds").is_null()
    failed = outcomes.filter(pc.field("error").is_valid() | is_refit_missing)
    return list(dict.fromkeys(failed["params"].to_pylist()))


def list_recording_files(directory: Path) -> set[str]:
    """Return the files that boostbench wrote to `directory`, except an edited suite or plug-in."""
    return {OUTCOMES_FILE} | list_manifest_files(directory, INDEX_FILE)
