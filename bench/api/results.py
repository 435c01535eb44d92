"""The public result classes, the functions that load and merge them, and their report files."""

import json
import pkgutil
import re
import shlex
from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self, cast

import pandas as pd

from bench import catalog
from bench.analysis.claims import check_expectations
from bench.analysis.diagnostics import get_final_configs
from bench.analysis.frame import build_leaderboard_frame
from bench.analysis.leaderboard import DatasetLeaderboard, build_leaderboards
from bench.analysis.optimizers import build_optimizer_frame, check_replay_expectations
from bench.analysis.recommendation import recommend_entry
from bench.errors import UserError, format_option, format_unknown_name
from bench.filesystem import (
    BACKUP_LABEL,
    check_output_directory,
    list_manifest_files,
    read_normalized_bytes,
    replace_directory,
    replace_files,
)
from bench.models.base import CLASS_WEIGHT, to_positional
from bench.plugins import Plugin
from bench.report.document import Report
from bench.report.formats.markdown import REPORT_FILE, render_index, render_markdown
from bench.report.formats.notebook import render_summary
from bench.report.formats.terminal import render_terminal_summary
from bench.report.replayed import ReplayReport
from bench.report.trained import TrainedReport
from bench.runtime.io.writer import write_atomically
from bench.runtime.labels import decode_labels
from bench.storage.backup import has_unrepeated_runs
from bench.storage.merge import merge_results
from bench.storage.results import (
    FIGURE_SIGNATURE,
    MANIFEST_FILE,
    RUNS_FILE,
    SUITE_FILE,
    TRACEBACKS_FILE,
    ReplayData,
    ResultData,
    ResultsOrPath,
    StoredResults,
    get_results_class,
    has_results,
    load_results,
    load_trained_results,
)
from bench.suite.loader import serialize_suite
from bench.suite.space import Params, decode_value, list_strings

if TYPE_CHECKING:
    from bench.export.estimator import ExportedClassifier, ExportedRegressor

_PAPER_MANIFEST_FILE = "paper.json"
_SIGNATURE_PREFIX = b"\n<!-- Written by boostbench: "


class BaseResults(StoredResults):
    """The report methods of `Results` and `Replay`.

    The renderers that import matplotlib or plotly are imported on first use.
    """

    @property
    def directory(self) -> Path:
        """`folder`, for results that must have one. Raises `UserError` if it is None."""
        if self.folder is None:
            raise UserError(
                "these results have no directory; pass `out` to `run`, as in `out='results/a'`"
            )
        return self.folder

    def write_report(self) -> None:
        """Render README.md, its pages and its figures again, into the result directory."""
        replace_files(self.directory, self.render_report(), _list_report_files)

    def write_html(self, file: str | Path) -> None:
        """Write the report as one interactive HTML page that works offline.

        Args:
            file: The path to write. An existing file is replaced only if it is such a page.
        """
        from bench.report.formats.page import PAGE_MARKER, render_page

        path = Path(file)
        if path.is_file() and PAGE_MARKER.encode() not in path.read_bytes()[:1000]:
            raise UserError(
                f"{file} was not written by boostbench; choose another path, or delete it"
            )
        write_atomically(path, render_page(self.describe_report()).encode())

    def write_paper(self, directory: str | Path) -> None:
        """Write the report as LaTeX tables, PDF figures, methods.tex and report.tex.

        Args:
            directory: The directory to write, which must be new, empty or written by this method.
                A file in it that was edited is kept as NAME.edited-N.
        """
        from bench.report.formats.latex import render_paper

        check_output_directory(path := Path(directory), _PAPER_MANIFEST_FILE)
        # The name identifies the result directory without revealing its absolute path.
        name = shlex.quote(self.folder.resolve().name) if self.folder else "DIR"
        files = render_paper(self.describe_report(), name)
        hashes = {name: sha256(content).hexdigest() for name, content in files.items()}
        manifest = json.dumps({"generator": "boostbench", "files": hashes}, indent=1)
        list_files = partial(list_manifest_files, manifest_name=_PAPER_MANIFEST_FILE)
        replace_directory(path, files | {_PAPER_MANIFEST_FILE: manifest.encode()}, list_files)

    def set_reference(self, reference: str) -> Self:
        """Return these results with another reference, and store it if they have a directory.

        Args:
            reference: The entry, or in a replay the optimizer, to compare all others with.
        """
        names = self.suite.entry_names
        if reference not in names:
            raise UserError(format_unknown_name("reference", reference, names))
        results = replace(self, suite=self.suite.model_copy(update={"reference": reference}))
        if self.folder is None:
            return results
        if edited_files := self.find_edited_files():
            raise UserError(
                f"{edited_files[0]} was edited after {self.name} was measured; set `reference` in "
                f"{SUITE_FILE}, or run the suite again"
            )
        check_output_directory(self.folder, self.manifest_file)
        suite = serialize_suite(results.suite).encode()
        manifest = json.loads((self.folder / self.manifest_file).read_bytes())
        manifest.setdefault("files", {})[SUITE_FILE] = sha256(suite).hexdigest()
        files = {SUITE_FILE: suite, self.manifest_file: json.dumps(manifest, indent=1).encode()}
        replaced_names = {*files, *_list_report_files(self.folder)}
        replace_directory(self.folder, files | results.render_report(), lambda _: replaced_names)
        return replace(
            results, manifest=self.manifest.model_copy(update={"files": manifest["files"]})
        )

    def log_to_mlflow(self) -> str:
        """Log the leaderboard and the report to MLflow's current tracking store and experiment.

        A parent run gets the report, suite.toml and runs.csv as artifacts, and each row of the
        leaderboard becomes a child run. Row-level predictions are not logged.

        Returns:
            The ID of the parent run.
        """
        from bench.api.tracking import log_results
        from bench.report.formats.page import render_page

        results, stored_files = cast("Results | Replay", self), self.to_files({})
        files = {name: stored_files[name] for name in (SUITE_FILE, RUNS_FILE)}
        files |= self.render_report() | {
            "report.html": render_page(self.describe_report()).encode()
        }
        return log_results(results, results.leaderboard, files)

    def render_report(self) -> dict[str, bytes]:
        """Return the content of README.md, its pages and its figures, by relative path."""
        return {
            name: _append_signature(content) if name.endswith(".md") else content
            for name, content in render_markdown(self.describe_report()).items()
        }

    def find_stale_files(self) -> list[str]:
        """Return the report files in the result directory that differ from a new rendering."""
        expected = self.render_report()
        return [
            name
            for name in sorted({*expected, *_list_report_files(self.directory)})
            if read_normalized_bytes(self.directory / name) != expected.get(name)
        ]

    @abstractmethod
    def describe_report(self) -> Report:
        """Return the description of the report, which every format renders."""

    def __repr__(self) -> str:
        return render_terminal_summary(self.describe_report())

    def _repr_html_(self) -> str:
        return render_summary(self.describe_report())


@dataclass(frozen=True, eq=False, repr=False)
class Results(ResultData, BaseResults):
    """The results of a trained suite, from `run`, `load` or `merge`.

    The tables are DataFrames, and docs/results.md describes their columns.

    Attributes:
        runs: One row per run, which is one entry on one outer split under one seed.
        trials: One row per configuration that a search evaluated.
        predictions: One row per held-out prediction. Empty if the suite does not store them.
        jackknife: The scores of each run, with each block of test rows left out in turn.
        importances: The feature importances.
        curves: The validation loss by boosting round.
        sizes: The sizes and prediction times of the models.
        segments: The loss on slices of the test rows.
        tracebacks: The traceback of the first failure of each kind.
        suite: The suite, with all defaults resolved.
        manifest: The data hashes, library versions and platform.
        folder: The result directory, or None if the results are only in memory.
    """

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """One row per dataset and entry, in order of rank."""
        return build_leaderboard_frame(self)

    @cached_property
    def expectations(self) -> dict[str, bool]:
        """Whether each `[[expect]]` of the suite is met, by its description."""
        return {check.text: check.met for check in check_expectations(self)}

    @property
    def best_params(self) -> dict[str, Any]:
        """The recommended entry's parameters in its first run, as estimator constructor arguments.

        For an ensemble, this is a dict of such parameters by member.
        """
        if (dataset_count := len(self.manifest.datasets)) > 1:
            raise UserError(
                f"`best_params` requires one dataset, got {dataset_count}; "
                "use `leaderboard` and `runs.params`"
            )
        (leaderboard,) = build_leaderboards(self)
        if (entry := recommend_entry(leaderboard)) is None:
            raise UserError("`best_params` requires a finished entry, but no entry has a score")
        run_seed = int(leaderboard.runs[entry]["seed"].iloc[0])
        params = {
            name: _to_estimator_params(
                config.model_config, leaderboard, run_seed, self.run_inputs.plugins
            )
            for name, config in get_final_configs(leaderboard, entry).items()
        }
        return params["winner"] if entry in leaderboard.part.searched_entries else params

    def model(
        self, entry: str | None = None, **options: Any
    ) -> "ExportedClassifier | ExportedRegressor":
        """Repeat an entry's search on all rows, and return the refitted model.

        Args:
            entry: A name such as "lightgbm/race". None selects the recommended entry.
            **options: The keyword arguments that `export_model` documents.

        Returns:
            A fitted scikit-learn estimator.
        """
        from bench.api.export import train_predictor
        from bench.export.estimator import as_estimator

        return as_estimator(train_predictor(self, entry=entry, **options)[0])

    def describe_report(self) -> Report:
        return TrainedReport(self)


@dataclass(frozen=True, eq=False, repr=False)
class Replay(ReplayData, BaseResults):
    """The results of a suite with `replay`, from `run` or `load`.

    The tables are DataFrames, and docs/replay.md describes their columns.

    Attributes:
        runs: One row per search, which is one optimizer on one problem under one seed.
        trials: One row per stored trial.
        tracebacks: The traceback of each distinct error.
        suite: The suite, with all defaults resolved.
        manifest: The problems, library versions and platform.
        folder: The result directory, or None if the results are only in memory.
    """

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """One row per part and optimizer, in order of inner loss."""
        return build_optimizer_frame(self)

    @cached_property
    def expectations(self) -> dict[str, bool]:
        """Whether each `[[expect]]` of the suite is met, by its description."""
        return {check.text: check.met for check in check_replay_expectations(self)}

    def describe_report(self) -> Report:
        return ReplayReport(self)


@dataclass(frozen=True)
class ReportIndex:
    """The README.md that lists the result directories in `directory`."""

    directory: Path
    results: list[Results | Replay]

    def write_report(self) -> None:
        """Write the index. An existing README.md is replaced only if it has the same heading."""
        content, path = self._render(), self.directory / REPORT_FILE
        heading = content[: content.index(b"\n") + 1]
        if path.exists() and not read_normalized_bytes(path).startswith(heading):
            raise UserError(f"{path} is not an index of reports; move it to generate one")
        path.write_bytes(content)

    def find_stale_files(self) -> list[str]:
        """Return README.md in a list if it differs from a new rendering, and otherwise []."""
        is_current = read_normalized_bytes(self.directory / REPORT_FILE) == self._render()
        return [] if is_current else [REPORT_FILE]

    def _render(self) -> bytes:
        reports = {results.directory.name: results.describe_report() for results in self.results}
        return render_index(reports).encode()


def load(folder: ResultsOrPath) -> Results | Replay:
    """Open a result directory, without importing or running any code that it names.

    Args:
        folder: The path of a result directory. Results in memory are returned unchanged.

    Returns:
        `Replay` if the suite has the key `replay`, and otherwise `Results`.
    """
    if isinstance(folder, Results | Replay):
        return folder
    stored = load_results(folder)
    return (Replay if isinstance(stored, ReplayData) else Results)(**vars(stored))


def merge(*folders: ResultsOrPath, out: str | Path | None = None) -> Results:
    """Combine trained results with the same splits into one leaderboard, without training.

    Results on the same rows with other features become a second dataset, paired with the first.

    Args:
        *folders: Two or more results, or their directories.
        out: The result directory to write. None writes nothing.

    Returns:
        The merged results, which cannot be verified or exported.
    """
    if len(folders) < 2:
        raise UserError(f"`merge` requires two or more results, got {len(folders)}")
    sources = list(map(load_trained_results, folders))
    results = Results(**vars(merge_results(sources)))
    if out is None:
        return results
    directory, option = Path(out), format_option("out")
    if any(source.folder and source.folder.resolve() == directory.resolve() for source in sources):
        raise UserError(f"{option} must not be one of the merged directories, got {out}")
    check_output_directory(directory, MANIFEST_FILE)
    if has_unrepeated_runs(directory, results) and not _is_earlier_merge(directory, results):
        raise UserError(
            f"{out} contains finished results that this merge does not include; choose another "
            f"{option}, or delete that directory"
        )
    write_results(directory, results, results.to_files({}) | results.render_report())
    return replace(results, folder=directory)


def find_reports(directory: Path) -> list[Results | Replay | ReportIndex]:
    """Return the results in `directory`, or those in its subdirectories and their index."""
    candidates = set(directory.glob("[!.]*")) - set(directory.glob(f"*.{BACKUP_LABEL}-[0-9]*"))
    subdirectories = sorted(filter(has_results, candidates))
    if has_results(directory) or not subdirectories:
        return [load(directory)]
    results = list(map(load, subdirectories))
    return [*results, ReportIndex(directory, results)]


def write_results(directory: Path, results: StoredResults, files: dict[str, bytes]) -> None:
    """Write `files` to `directory`, and back up any finished run that `results` would replace."""
    needs_backup = partial(has_unrepeated_runs, new=results)
    replace_directory(directory, files, _list_result_files, needs_backup)


def _is_earlier_merge(directory: Path, results: Results) -> bool:
    """Return whether `directory` was merged only from sources that `results` has too."""
    stored_names = {source.name for source in ResultData.read(directory).manifest.sources}
    new_names = {source.name for source in results.manifest.sources}
    return bool(stored_names) and stored_names <= new_names


def _list_result_files(directory: Path) -> set[str]:
    """Return the managed files in `directory`. An edited suite or plug-in is not managed."""
    results_class = get_results_class(directory)
    return {
        *results_class.table_files,
        TRACEBACKS_FILE,
        *list_manifest_files(directory, results_class.manifest_file),
        *_list_report_files(directory),
    }


def _list_report_files(directory: Path) -> set[str]:
    """Return the unedited ones of README.md and its pages, and the generated figures in them."""
    readme = read_normalized_bytes(directory / REPORT_FILE)
    page_names = re.findall(rb"\((pages/[\w-]+\.md)\)", readme)
    pages = {REPORT_FILE: readme} | {
        name: read_normalized_bytes(directory / name) for name in map(bytes.decode, page_names)
    }
    figure_names = re.findall(rb"\((?:\.\./)?(figures/[\w.-]+\.svg)\)", b"".join(pages.values()))
    return {
        name
        for name in map(bytes.decode, figure_names)
        if read_normalized_bytes(directory / name).endswith(FIGURE_SIGNATURE)
    } | {
        name
        for name, content in pages.items()
        if content == _append_signature(content.rpartition(_SIGNATURE_PREFIX)[0])
    }


def _append_signature(content: bytes) -> bytes:
    return content + _SIGNATURE_PREFIX + sha256(content).hexdigest()[:12].encode() + b" -->\n"


def _to_estimator_params(
    model_config: dict[str, Any],
    leaderboard: DatasetLeaderboard,
    run_seed: int,
    plugins: dict[str, Plugin],
) -> Params:
    """Convert `model_config` to constructor arguments of the library's scikit-learn estimator.

    `plugins` provides the Python objects of results in memory. No plug-in file is loaded.
    """
    dataset, stored_params = leaderboard.dataset, model_config["params"]
    references = plugins.keys() & list_strings(stored_params)
    objects = {reference: deepcopy(plugins[reference].load()) for reference in references}
    params = {name: decode_value(value, objects) for name, value in stored_params.items()}
    labels = decode_labels(list(dataset.classes)).tolist()
    if isinstance(class_weight := params.get(CLASS_WEIGHT), dict):
        params[CLASS_WEIGHT] = {
            label: class_weight.get(name, 1.0)
            for name, label in zip(dataset.classes, labels, strict=True)
        }
    elif class_weight == "none":
        params[CLASS_WEIGHT] = None
    if model_config["use"] not in catalog.BOOSTERS:
        return params
    model_class: Any = pkgutil.resolve_name(catalog.BOOSTERS[model_config["use"]])
    model = model_class(dataset.task, len(dataset.classes))
    params = {name: value for name, value in params.items() if value is not None}
    if class_weight == "balanced" and getattr(model, "needs_explicit_class_weights", False):
        # Formats 1 and 2 have only the class counts of all rows.
        totals = dataset.train_class_totals or list(dataset.classes.values())
        mean_total = fmean(filter(None, totals))
        params[CLASS_WEIGHT] = {
            label: mean_total / (total or 1) for label, total in zip(labels, totals, strict=True)
        }
    spec, schema = leaderboard.split_design.spec, model.parameters
    if not spec.recipe:  # A recipe's output columns are not recorded.
        columns = [name for name in dataset.columns if name != spec.offset]
        for name in [name for name in params if schema.main(name) in schema.by_column]:
            params[name] = to_positional(params[name], schema.by_column[schema.main(name)], columns)
    return cast(Params, model.get_estimator_params(params, model_config.get("seed", run_seed)))
