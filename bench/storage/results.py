"""The contents of a result directory, in memory and as files.

`ResultData` holds trained results (docs/results.md), and `ReplayData` holds replayed results
(docs/replay.md). Both exclude the report, which is rendered from them.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import pandas as pd
from pydantic import BaseModel, ConfigDict

from bench import catalog
from bench.environment import diff_environments
from bench.errors import UserError, wrap_corrupt_file_errors
from bench.filesystem import find_edited_files, read_normalized_bytes
from bench.hashing import compute_hash
from bench.plugins import Plugin, PluginRegistry, collect_plugin_files
from bench.storage import tables
from bench.storage.manifest import FORMAT, Manifest, read_manifest
from bench.suite.loader import read_suite, read_suite_config, serialize_suite
from bench.suite.replay_schema import ReplayPart, ReplaySuite, parse_replay_suite
from bench.suite.schema import PLUGIN_KEYS, Entry, SplitSpec, Suite, SuitePart

REPLAY_FORMAT = 2
MANIFEST_FILE = "manifest.json"
REPLAY_MANIFEST_FILE = "replay.json"
SUITE_FILE = "suite.toml"
TRACEBACKS_FILE = "tracebacks.txt"
PREDICTIONS_FILE = "predictions.parquet"
RUNS_FILE = "runs.csv"
REPLAY_TRIALS_FILE = "trials.parquet"
FIGURE_SIGNATURE = b"\n<!-- Drawn by boostbench. -->\n"
"""The suffix of each generated figure, which distinguishes it from a user's file."""
DEFINITION_KINDS = ("dataset", "model", "optimizer", "custom_metric")
"""The suite keys that map names to definitions, any of which can refer to a plug-in."""
_DETERMINISTIC_OPTIMIZERS = ("default", "stopped", "stepwise")
SuiteT = TypeVar("SuiteT", bound=Suite | ReplaySuite)


class ProblemMetadata(BaseModel):
    """One search problem of a replay: a model on one split of one dataset, in one part."""

    model_config = ConfigDict(frozen=True)

    part: str
    dataset: str
    model: str
    fold: int
    """The index of the split among those that the model has on this dataset."""
    metric: str
    higher_is_better: bool
    key: str
    """A hash that identifies the problem across recordings and results."""
    credit: str | None

    @property
    def keys(self) -> dict[str, Any]:
        """The problem's values in the key columns of the result tables."""
        return self.model_dump(include=set(tables.KEY_COLUMNS))


class ReplayManifest(BaseModel):
    """replay.json, which describes replayed results."""

    format: int = REPLAY_FORMAT
    libraries: dict[str, str]
    platform: dict[str, str] = {}
    """The operating system and NumPy's vector instructions. Empty in format 1."""
    problems: list[ProblemMetadata]
    files: dict[str, str] = {}
    """The SHA-256 of suite.toml and of each plug-in copy, as written."""
    objects: dict[str, str] = {}
    """A description of each Python object of the suite, by name. The objects are not stored."""
    runs: int = 0
    """The row count of runs.csv, to detect truncation."""
    trials: int = 0
    """The row count of trials.parquet, to detect truncation."""

    def diff_environment(self, other: Self) -> dict[str, tuple[str, str]]:
        """Return both values of each library version and platform property that differs."""
        return diff_environments(self.libraries | self.platform, other.libraries | other.platform)


@dataclass(frozen=True)
class RunInputs:
    """The inputs of a `run` call that are not stored, but are needed to resume or verify it."""

    directory: Path = field(default_factory=Path)
    """The base of the suite's relative paths, for results without a directory."""
    plugins: dict[str, Plugin] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame | Path] = field(default_factory=dict)
    """The tables that were passed as arguments, by dataset name."""
    cache: bool | str | Path = True
    trust: bool = False
    """Whether the suite was the user's own, or was run with `trust=True`."""


@dataclass(frozen=True, eq=False, repr=False)
class StoredResults(ABC):
    """The contents and serialization that trained and replayed results share."""

    manifest_file: ClassVar[str]
    table_files: ClassVar[tuple[str, ...]]

    suite: Suite | ReplaySuite
    manifest: Manifest | ReplayManifest
    _: KW_ONLY
    runs: pd.DataFrame
    trials: pd.DataFrame
    tracebacks: str = ""
    """The traceback of the first failure of each kind."""
    folder: Path | None = None
    """The result directory, if any. The suite's paths are relative to it."""
    run_inputs: RunInputs = field(default_factory=RunInputs)

    @property
    def name(self) -> str:
        """The name of these results in messages."""
        return str(self.folder or f"the run of {self.suite.title!r}")

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the result directory `directory`, without importing or running any plug-in."""
        fields = cls._read_fields(directory)
        tracebacks = read_normalized_bytes(directory / TRACEBACKS_FILE).decode(errors="replace")
        return cls(**fields, tracebacks=tracebacks, folder=directory)

    def to_files(self, plugin_files: dict[str, bytes]) -> dict[str, bytes]:
        """Return the result directory's files by name, including `plugin_files`."""
        files = {SUITE_FILE: serialize_suite(self.suite).encode(), **plugin_files}
        hashes = {name: sha256(content).hexdigest() for name, content in files.items()}
        table_files, manifest_fields = self._serialize_tables()
        manifest = self.manifest.model_copy(update={"files": hashes, **manifest_fields})
        files[self.manifest_file] = manifest.model_dump_json(indent=1).encode() + b"\n"
        if self.tracebacks:
            files[TRACEBACKS_FILE] = self.tracebacks.encode(errors="replace")
        return files | table_files

    def find_edited_files(self) -> list[str]:
        """Return the suite and plug-in files that have changed since they were written."""
        return find_edited_files(self.folder, self.manifest.files) if self.folder else []

    def create_plugin_registry(self) -> PluginRegistry:
        """Return a registry that resolves the plug-in references of `suite`."""
        directory = self.folder or self.run_inputs.directory
        return PluginRegistry(directory, dict(self.run_inputs.plugins), trust=self.run_inputs.trust)

    def with_trust(self, trust: bool) -> Self:
        """Return a copy whose plug-ins may run if `trust` is True, and otherwise these results."""
        return replace(self, run_inputs=replace(self.run_inputs, trust=True)) if trust else self

    @classmethod
    @abstractmethod
    def _read_fields(cls, directory: Path) -> dict[str, Any]:
        """Read and validate the suite, the manifest and the tables, and return them by field."""

    @abstractmethod
    def _serialize_tables(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        """Return the table files by name, and the manifest fields that protect their integrity."""


@dataclass(frozen=True, eq=False, repr=False)
class ResultData(StoredResults):
    """The results of a trained suite."""

    manifest_file = MANIFEST_FILE
    table_files = (PREDICTIONS_FILE, *(f"{name}.csv" for name in tables.COLUMNS))

    suite: Suite
    manifest: Manifest
    _: KW_ONLY
    jackknife: pd.DataFrame
    importances: pd.DataFrame
    curves: pd.DataFrame
    predictions: pd.DataFrame
    """Empty if the suite does not store predictions."""
    sizes: pd.DataFrame = field(default_factory=lambda: tables.build_table("sizes", [], []))
    segments: pd.DataFrame = field(default_factory=lambda: tables.build_table("segments", [], []))

    @classmethod
    def _read_fields(cls, directory: Path) -> dict[str, Any]:
        if (directory / REPLAY_MANIFEST_FILE).is_file():
            raise UserError(f"{directory} contains replayed searches, and no trained models")
        if not (directory / MANIFEST_FILE).is_file():
            raise UserError(f"{directory} is not a result directory: it has no {MANIFEST_FILE}")
        manifest = read_manifest(directory / MANIFEST_FILE, Manifest, FORMAT)
        frames = {"predictions": make_empty_predictions()}
        for name in tables.COLUMNS:
            if name in manifest.table_rows or name not in tables.OPTIONAL_TABLES:
                with wrap_corrupt_file_errors(path := directory / f"{name}.csv"):
                    column_types = tables.get_column_types(name, manifest.higher_is_better)
                    frames[name] = tables.from_csv(content := path.read_bytes(), column_types)
                    row_count = len(frames[name])
                    if row_count < manifest.table_rows.get(name, 0) or not content.endswith(b"\n"):
                        raise ValueError(f"it is truncated after {row_count:,} rows")
        if (directory / PREDICTIONS_FILE).exists():
            with wrap_corrupt_file_errors(directory / PREDICTIONS_FILE):
                frames["predictions"] = pd.read_parquet(directory / PREDICTIONS_FILE)
        if manifest.run_keys and not _are_tables_unchanged(directory, manifest):
            manifest.run_keys = []
        suite = read_suite(directory / SUITE_FILE)
        if manifest.format < 3:
            frames["runs"] = _add_search_seeds(frames["runs"], suite.part)
        run_count = len(frames["runs"])
        if not manifest.table_rows and run_count < _count_planned_runs(directory, suite, manifest):
            raise UserError(
                f"{directory / RUNS_FILE} is damaged: it has fewer runs than {SUITE_FILE} defines"
            )
        return {"suite": suite, "manifest": manifest, **frames}

    def _serialize_tables(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        files = {f"{name}.csv": tables.to_csv(getattr(self, name)) for name in tables.COLUMNS}
        if len(self.predictions):
            files[PREDICTIONS_FILE] = _to_parquet(self.predictions)
        row_counts = {name: len(getattr(self, name)) for name in tables.COLUMNS}
        return files, {"table_rows": row_counts, "tables_sha256": _hash_tables(files.get)}


@dataclass(frozen=True, eq=False, repr=False)
class ReplayData(StoredResults):
    """The results of a suite with `replay`."""

    manifest_file = REPLAY_MANIFEST_FILE
    table_files = (RUNS_FILE, REPLAY_TRIALS_FILE)

    suite: ReplaySuite
    manifest: ReplayManifest

    @classmethod
    def _read_fields(cls, directory: Path) -> dict[str, Any]:
        manifest = read_manifest(directory / REPLAY_MANIFEST_FILE, ReplayManifest, REPLAY_FORMAT)
        with wrap_corrupt_file_errors(path := directory / RUNS_FILE):
            runs = tables.from_csv(content := path.read_bytes(), tables.REPLAY_RUN_COLUMNS)
            if len(runs) != manifest.runs or not content.endswith(b"\n"):
                raise ValueError(f"expected {manifest.runs:,} complete rows, got {len(runs):,}")
        if manifest.format == 1:  # Every search used the run's seed.
            runs["search_seed"] = runs["seed"].astype("Int64")
        with wrap_corrupt_file_errors(path := directory / REPLAY_TRIALS_FILE):
            trials = pd.read_parquet(path)
            if len(trials) != manifest.trials:
                raise ValueError(f"expected {manifest.trials:,} rows, got {len(trials):,}")
        suite = parse_replay_suite(read_suite_config(path := directory / SUITE_FILE), str(path))
        if not _contains_suite_runs(runs, suite):
            raise UserError(f"{path} names runs that are not in {RUNS_FILE}; run the suite again")
        return {"suite": suite, "manifest": manifest, "runs": runs, "trials": trials}

    def _serialize_tables(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        files = {
            RUNS_FILE: tables.to_csv(self.runs),
            REPLAY_TRIALS_FILE: _to_parquet(self.trials, compression_level=15),
        }
        return files, {"runs": len(self.runs), "trials": len(self.trials)}


ResultsOrPath = ResultData | ReplayData | str | Path
"""Results in memory, or the path of their directory."""


def get_results_class(directory: Path) -> type[ResultData] | type[ReplayData]:
    """Return the class that reads the result directory `directory`."""
    return ReplayData if (directory / REPLAY_MANIFEST_FILE).is_file() else ResultData


def load_results(source: ResultsOrPath) -> ResultData | ReplayData:
    """Read the result directory `source`, or return `source` if it is already in memory."""
    if isinstance(source, ResultData | ReplayData):
        return source
    if not isinstance(source, str | Path):
        raise UserError(
            f"expected results or the path of a result directory, got {type(source).__name__}"
        )
    return get_results_class(Path(source)).read(Path(source))


def load_trained_results(source: ResultsOrPath) -> ResultData:
    """Load `source` like `load_results`, and raise `UserError` if it is a replay."""
    if isinstance(results := load_results(source), ReplayData):
        raise UserError(f"{results.name} contains replayed searches, and no trained models")
    return results


def has_results(directory: Path) -> bool:
    """Return whether `directory` has the manifest of trained or of replayed results."""
    return (directory / MANIFEST_FILE).exists() or (directory / REPLAY_MANIFEST_FILE).exists()


def has_stored_suite(directory: Path) -> bool:
    """Return whether `directory` is a result directory or a recording, even a corrupt one."""
    has_manifest = has_results(directory) or (directory / catalog.RECORDING_INDEX).exists()
    return has_manifest and (directory / SUITE_FILE).exists()


def make_empty_predictions() -> pd.DataFrame:
    """Return the predictions table of a suite that does not store predictions."""
    columns = [*tables.KEY_COLUMNS, "row", "label", "prediction", "predicted_class"]
    return pd.DataFrame(columns=columns)


def relocate_suite(
    suite: SuiteT,
    plugins: PluginRegistry,
    source_overrides: Mapping[tuple[str, str], Path | None],
    output_directory: Path,
) -> tuple[SuiteT, dict[str, bytes]]:
    """Return `suite` with paths relative to `output_directory`, and the plug-in files to copy.

    `source_overrides` maps a dataset name and "path" or "test_path" to the file that was read
    instead of the suite's, or to None if a DataFrame was passed.
    """
    references, plugin_files = collect_plugin_files(plugins.loaded)

    def relocate_splitters(spec: Any) -> dict[str, Any]:
        splits = {key: getattr(spec, key, None) for key in ("outer", "inner")}
        return {
            key: split.model_copy(update={"use": references[split.use]})
            for key, split in splits.items()
            if isinstance(split, SplitSpec) and split.use in references
        }

    def relocate_definition(name: str, spec: Any) -> Any:
        values = {key: str(getattr(spec, key, None)) for key in PLUGIN_KEYS}
        update = relocate_splitters(spec) | {
            key: references[value] for key, value in values.items() if value in references
        }
        for key in {"path", "test_path"} & type(spec).model_fields.keys():
            if key == "path" and (name, key) in source_overrides:
                update |= {"use": None, "path": None}
            if override := source_overrides.get((name, key)):
                update[key] = _make_relative(override, output_directory)
            elif key not in update and (path := getattr(spec, key)):
                absolute_path = plugins.directory / Path(path).expanduser()
                update[key] = _make_relative(absolute_path, output_directory)
        return spec.model_copy(update=update)

    def relocate_part(part: SuitePart | ReplayPart) -> SuitePart | ReplayPart:
        update: dict[str, Any] = {
            kind: {name: relocate_definition(name, spec) for name, spec in specs.items()}
            for kind in DEFINITION_KINDS
            if (specs := getattr(part, kind, None)) is not None
        }
        if isinstance(part, ReplayPart):
            recording = catalog.find_recording(part.replay, plugins.directory)
            if recording != catalog.list_recordings().get(part.replay):
                update["replay"] = _make_relative(recording, output_directory)
        else:
            update["protocol"] = part.protocol.model_copy(update=relocate_splitters(part.protocol))
        return part.model_copy(update=update)

    relocated: Any = suite.model_copy(update={"part": [relocate_part(part) for part in suite.part]})
    return relocated, plugin_files


def _make_relative(path: Path, start: Path) -> str:
    path, start = path.parent.resolve() / path.name, start.resolve()
    if path.drive != start.drive:  # There is no relative path; the user passes `data` instead.
        return path.name
    return Path(os.path.relpath(path, start)).as_posix()


def _to_parquet(table: pd.DataFrame, **options: Any) -> bytes:
    return table.to_parquet(None, index=False, compression="zstd", **options)


def _hash_tables(get_content: Callable[[str], bytes | None]) -> str:
    return compute_hash([get_content(name) for name in ResultData.table_files])


def _are_tables_unchanged(directory: Path, manifest: Manifest) -> bool:
    """Return whether the tables are as written, except for Git's conversion of LF to CRLF."""

    def read_bytes(name: str) -> bytes | None:
        return (directory / name).read_bytes() if (directory / name).is_file() else None

    def read_with_lf(name: str) -> bytes | None:
        content = read_bytes(name)
        return content.replace(b"\r\n", b"\n") if content and name != PREDICTIONS_FILE else content

    return any(_hash_tables(read) == manifest.tables_sha256 for read in (read_bytes, read_with_lf))


def _count_planned_runs(directory: Path, suite: Suite, manifest: Manifest) -> int:
    """Return the run count of `suite`, or 0 if it was edited. Old manifests have no row counts."""
    if find_edited_files(directory, {SUITE_FILE: manifest.files[SUITE_FILE]}):
        return 0
    return sum(
        len(part.all_entries) * len(dataset.splits or part.seeds)
        for dataset in manifest.datasets
        for part in [suite.get_part(dataset.part)]
    )


def _add_search_seeds(runs: pd.DataFrame, parts: Iterable[SuitePart]) -> pd.DataFrame:
    """Add `search_seed` to formats 1 and 2: the optimizer's pinned seed, or else the run's."""
    seeds = pd.Series(pd.NA, index=runs.index, dtype="Int64")
    for part in parts:
        for name, spec in part.optimizer.items():
            if spec.use not in _DETERMINISTIC_OPTIMIZERS:
                mask = (runs["part"] == part.name) & (runs["optimizer"] == name)
                seeds[mask] = runs["seed"][mask] if spec.seed is None else spec.seed
    return runs.assign(search_seed=seeds)


def _contains_suite_runs(runs: pd.DataFrame, suite: ReplaySuite) -> bool:
    """Return whether `runs` has every optimizer and entry that a possibly edited `suite` names."""
    keys = set(runs[["part", "optimizer", "model", "dataset"]].itertuples(index=False, name=None))
    # "" matches any model, and None matches any dataset.
    keys |= {(*key[:2], "", key[3]) for key in keys}
    keys |= {(*key[:3], None) for key in keys}
    required_keys: list[tuple[Any, ...]] = [
        (part.name, name, "", None) for part in suite.part for name in part.optimizers
    ]
    for part in suite.replayed_parts:
        for expectation in part.expect:
            model, optimizer = Entry.parse(expectation.entry)
            required_keys.append((part.name, optimizer, model, expectation.dataset))
    return keys.issuperset(required_keys)
