"""Executes runs with one executor and one cache, and reuses the runs of stored results."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from bench import environment
from bench.errors import UserError, format_exception, format_option, format_traceback
from bench.execution.cache import FitCache, get_default_cache_directory
from bench.execution.executor import Executor, InProcessExecutor
from bench.execution.local import ProcessExecutor
from bench.execution.progress import ProgressReporter
from bench.execution.scheduler import FitCoroutine, Scheduler, T
from bench.hashing import compute_hash
from bench.optimizers.search import SearchState
from bench.plan.planner import Plan
from bench.plan.run import Run
from bench.plan.threads import choose_thread_counts, set_thread_count
from bench.plugins import PluginRegistry, isolate_plugin_imports
from bench.runs.execution import SearchRunner, execute_run, select_artifact_names
from bench.runs.scoring import RunResult
from bench.storage.results import ResultData
from bench.storage.tables import KEY_COLUMNS, extract_arrays
from bench.types import Row

_REUSED_TABLES = ("trials", "jackknife", "importances", "curves", "sizes")
_logger = logging.getLogger("bench")


@dataclass
class ExecutionSession:
    """Owns the executor, the cache and the scheduler of one API call. No option changes a score.

    Enter the session before planning, so that a worker starts in the meantime, and then call
    `prepare`. On exit, it stops the workers and unloads the plug-ins.
    """

    workers: int | None = None
    cache: bool | str | Path = True
    scheduler_address: str | None = None
    """The address of a Dask scheduler."""
    show_progress: bool | None = False
    """With None, progress is shown only in a notebook."""
    debug: bool = False
    """Compute the fits in this process, and raise the first error."""

    def __enter__(self) -> Self:
        self._validate_options()
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(isolate_plugin_imports())
        has_local_workers = not (self.debug or self.scheduler_address)
        self._executor: Executor = (
            ProcessExecutor(self.workers) if has_local_workers else InProcessExecutor()
        )
        self._exit_stack.callback(self.stop_workers)
        return self

    def __exit__(self, *_: Any) -> None:
        self._exit_stack.close()

    def prepare(self, plan: Plan) -> None:
        """Configure the executor and the threads per fit for `plan`, and open the cache."""
        pa.default_memory_pool().release_unused()  # Arrow would keep the memory that parsing used.
        parts, executor = plan.suite.part, self._executor
        if self.scheduler_address:
            executor = self._executor = _connect_to_cluster(self.scheduler_address, plan.plugins)
        elif isinstance(executor, ProcessExecutor):
            executor.configure(
                max((part.threads or 1 for part in parts), default=1),
                max(
                    (run.evaluation_split.dataset.table.frame.size for run in plan.runs), default=0
                ),
                any(part.uses_plugins for part in parts),
            )
        if any(run.uses_device for run in plan.runs):
            executor.processor += f" + {executor.describe_gpu()}"
        self.thread_counts = choose_thread_counts(
            plan.runs, executor.core_count, executor.worker_count
        )
        directory = get_default_cache_directory() if self.cache is True else self.cache
        self.fit_cache = FitCache(Path(directory) if directory else None)
        self._exit_stack.callback(self.fit_cache.close)
        self._scheduler = Scheduler(self._executor, self.fit_cache)
        self._environment_hash = compute_hash(
            self.library_versions, environment.hash_source_files(), self.processor
        )
        self._searches = SearchRunner(self.fit_cache, self._environment_hash, self.record_failure)

    @property
    def processor(self) -> str:
        """The name of the CPU that computes the fits, and of the GPU if any fit uses one."""
        return self._executor.processor

    @property
    def library_versions(self) -> dict[str, str]:
        """This process's library versions, with the builds of the workers."""
        return environment.get_library_versions() | self._executor.builds

    @property
    def tracebacks(self) -> str:
        """The first traceback of each distinct error so far."""
        return "\n".join(filter(None, self._scheduler.tracebacks.values()))

    def compute_results(
        self, runs: Sequence[Run], earlier_results: Sequence[ResultData] = ()
    ) -> dict[Run, RunResult]:
        """Return the result of each of `runs`, and execute those that `earlier_results` lack."""
        results: dict[Run, RunResult] = {}
        for stored in earlier_results:
            results |= self.load_reusable_results(runs, stored)
        if results:
            _logger.info("%s runs are taken from the earlier results.", len(results))
        remaining_runs = [run for run in runs if run not in results]
        return results | self.execute_runs(
            remaining_runs, partial(execute_run, record_failure=self.record_failure)
        )

    def load_reusable_results(
        self, runs: Sequence[Run], stored: ResultData
    ) -> dict[Run, RunResult]:
        """Return the results of those `runs` that `stored` holds with the same run hash."""
        hashes = set(stored.manifest.run_keys)
        # Without the cache, user code runs again: it may read a file that has changed.
        reusable_runs = (run for run in runs if self.cache or not run.has_user_code)
        return _load_run_results(
            stored, [run for run in reusable_runs if self.compute_run_hash(run) in hashes]
        )

    def compute_run_hash(self, run: Run) -> str:
        """Return a hash of everything that determines the stored rows of `run`."""
        run = self._assign_threads(run)
        split, part = run.evaluation_split, run.evaluation_split.part
        fixed_configs = [member.fixed_config for member in run.members]
        return compute_hash(
            [self._environment_hash, run.key, select_artifact_names(split), part.expected_metrics],
            [(str(member.entry), member.compute_search_key(split)) for member in run.members],
            repr([run.ensemble, run.picks, fixed_configs, part.report]),
            [
                split.outer and split.outer.key,
                split.blocks,
                [metric.key for metric in split.metrics],
            ],
        )[:20]

    def count_cached_fits(self, runs: Sequence[Run]) -> Mapping[Any, int]:
        """Return the number of cached fits of each of `runs`, up to its first cache miss."""
        finish_run = partial(execute_run, record_failure=format_exception)
        self.execute_runs(runs, finish_run, cached_only=True)
        return self._scheduler.progress.completed_fits

    def execute_runs(
        self,
        runs: Sequence[Run],
        finish_run: Callable[[Run, list[SearchState]], FitCoroutine[T]],
        cached_only: bool = False,
    ) -> dict[Run, T]:
        """For each of `runs`, run its members' searches, and return the result of `finish_run`."""

        def make_task(run: Run) -> FitCoroutine[T]:
            run, split = self._assign_threads(run), run.evaluation_split
            members = [] if run.picks else run.members
            searches = yield [self._searches.run_search(split, member) for member in members]
            return (yield from finish_run(run, searches))

        # Expensive runs start first, so that cheap ones keep the workers busy at the end.
        runs = sorted(runs, key=lambda run: -run.estimated_fit_count * run.estimated_fit_cost)
        sizes = {run: (run.estimated_fit_count, run.estimated_fit_cost) for run in runs}
        results: dict[Run, T] = {}
        with self._track_progress(sizes, lambda run: run.key.entry_key):
            for is_ensemble in (False, True):  # Ensembles run last, and reuse the searches.
                tasks = {run: make_task(run) for run in runs if bool(run.ensemble) == is_ensemble}
                results |= self._scheduler.run(tasks, cached_only)
        return results

    def run_tasks(
        self, tasks: Mapping[Any, FitCoroutine[T]], sizes: Mapping[Any, tuple[int, float]]
    ) -> dict[Any, T]:
        """Return the results of `tasks` by name. `sizes` is passed to `ProgressReporter`."""
        with self._track_progress(sizes):
            return self._scheduler.run(tasks)

    def set_deadline(self, deadline: float) -> None:
        """Make execution raise TimeoutError once `time.monotonic()` passes `deadline`."""
        self._scheduler.deadline = deadline

    def stop_workers(self) -> None:
        self._executor.close()

    def record_failure(self, error: Exception) -> str:
        """Keep the traceback of `error` and return its message or, with `debug`, raise it."""
        if self.debug:
            raise error
        if not isinstance(error, UserError):
            self._scheduler.tracebacks.setdefault(format_exception(error), format_traceback(error))
        return format_exception(error)

    def log_completion(self, run_count: int) -> None:
        fit_count = self._scheduler.computed_fit_count
        _logger.info("%s runs done, with %s new fits.", run_count, fit_count)

    def _assign_threads(self, run: Run) -> Run:
        return set_thread_count(run, self.thread_counts[run.key.dataset_key])

    def _validate_options(self) -> None:
        workers, scheduler, debug = map(format_option, ("workers", "scheduler", "debug"))
        if sum(map(bool, [self.workers is not None, self.scheduler_address, self.debug])) > 1:
            raise UserError(f"only one of {workers}, {scheduler} and {debug} may be set")
        if not (self.workers is None or (isinstance(self.workers, Integral) and self.workers > 0)):
            raise UserError(f"{workers} must be an integer >= 1, got {self.workers!r}")
        if not isinstance(self.cache, bool | str | Path | None):
            raise UserError(f"`cache` must be True, False or a directory, got {self.cache!r}")

    def _track_progress(
        self,
        sizes: Mapping[Any, tuple[int, float]],
        get_group: Callable[[Any], Any] = lambda _: None,
    ) -> closing[ProgressReporter]:
        worker_count, core_count = self._executor.worker_count, self._executor.core_count
        if core_count > 1:
            worker_count = min(worker_count, core_count // min(self.thread_counts.values() or [1]))
        self._scheduler.progress = ProgressReporter(
            sizes, self.show_progress, worker_count, get_group
        )
        return closing(self._scheduler.progress)


def _connect_to_cluster(address: str, plugins: PluginRegistry) -> Executor:
    try:
        from bench.execution.dask import DaskExecutor
    except ImportError as error:
        raise UserError(
            f"{format_option('scheduler')} requires Dask: pip install 'boostbench[dask]'"
        ) from error
    package_hashes: dict[str, str] = {}
    for plugin in plugins.loaded.values():
        if not hasattr(plugin.load(), "ask"):  # Optimizers do not run on the workers.
            package_hashes |= plugin.installed
    return DaskExecutor(address, package_hashes)


def _load_run_results(stored: ResultData, runs: list[Run]) -> dict[Run, RunResult]:
    """Rebuild the results of `runs` from `stored`, except where the run or a trial failed."""
    if not runs:
        return {}
    row_indices = {
        name: getattr(stored, name).groupby(KEY_COLUMNS, observed=True).indices
        for name in ("runs", "predictions", *_REUSED_TABLES)
    }
    results = {}
    for run in runs:
        frames = {
            name: getattr(stored, name).take(indices.get(run.key, []))
            for name, indices in row_indices.items()
        }
        (run_row,), predictions = _to_rows(frames["runs"]), frames["predictions"]
        fields: dict[str, Any] = {name: _to_rows(frames[name]) for name in _REUSED_TABLES}
        if any(row.get("error") for row in [run_row, *fields["trials"]]):
            continue
        if len(predictions):
            classes = run.evaluation_split.dataset.classes
            fields["prediction"] = extract_arrays(predictions, classes)[1]
            if classes:
                relabelled = predictions.assign(label=predictions["predicted_class"])
                fields["predicted_classes"] = extract_arrays(relabelled, classes)[0]
        results[run] = RunResult(
            {"threshold": None} | run_row, notes=_get_notes(stored, run), **fields
        )
    return results


def _get_notes(stored: ResultData, run: Run) -> list[str]:
    """Return the stored notes on the dataset of `run` that concern its model."""
    notes, prefix = stored.manifest.get_dataset(*run.key.dataset_key).notes, f"{run.entry.model}: "
    return [note.removeprefix(prefix) for note in notes if note.startswith(prefix)]


def _to_rows(frame: pd.DataFrame) -> list[Row]:
    """Convert `frame` to dicts, without the key columns and the missing values."""
    rows: Any = frame.drop(columns=KEY_COLUMNS).to_dict("records")
    return [{key: value for key, value in row.items() if pd.notna(value)} for row in rows]
