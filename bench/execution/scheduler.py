"""Runs tasks that request fits, and computes each distinct fit only once.

A task is a generator (`FitCoroutine`). It yields a list of `FitJob`s and subtasks, which run
concurrently, and is resumed with the list of their results. So one thread drives every search, and
a search does not know where a fit is computed or whether it was cached.
"""

from collections.abc import Generator, Hashable, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from time import monotonic
from typing import Any, TypeVar

from bench import environment
from bench.execution.cache import FitCache
from bench.execution.executor import Executor
from bench.execution.job import FitJob, FitResult, make_worker_failure
from bench.execution.progress import ProgressReporter
from bench.hashing import compute_hash

T = TypeVar("T")
FitCoroutine = Generator[list[Any], list[Any], T]
"""Yields lists of `FitJob`s or nested coroutines, receives their results, and returns a `T`."""


@dataclass(eq=False)
class _Task:
    coroutine: FitCoroutine[Any]
    name: Hashable
    """The name of the top-level task, under which progress is counted."""
    parent: "tuple[_Task, int] | None" = None
    """The task that yielded this one, and the index in its `results` to fill."""
    results: Any = None
    pending_count: int = 0


@dataclass
class Scheduler:
    """Starts tasks in order, and only as many as keep the executor busy."""

    executor: Executor
    cache: FitCache
    progress: ProgressReporter = field(default_factory=lambda: ProgressReporter({}))
    computed_fit_count: int = 0
    tracebacks: dict[str, str] = field(default_factory=dict)
    """The first traceback for each error message."""
    deadline: float = inf
    """A `monotonic` time. After it, `run` raises TimeoutError and must not be called again."""

    def __post_init__(self) -> None:
        versions = environment.get_training_environment() | self.executor.builds
        self._key_prefix = compute_hash(versions, self.executor.processor)
        self._queued_families: dict[str, list[FitJob]] = {}
        self._waiting_tasks: dict[Hashable, list[tuple[_Task, int]]] = {}
        self._failures: dict[Hashable, FitResult] = {}
        self._task_results: dict[Any, Any] = {}

    def run(self, tasks: Mapping[Any, FitCoroutine[T]], cached_only: bool = False) -> dict[Any, T]:
        """Run `tasks`, and return their results by name.

        With `cached_only`, nothing is computed: a task is abandoned at its first cache miss.
        """
        self._task_results = {}
        unstarted_tasks = (_Task(coroutine, name) for name, coroutine in tasks.items())
        while True:
            while len(self._queued_families) < self.executor.worker_count and (
                task := next(unstarted_tasks, None)
            ):
                self._advance_task(task)
                if cached_only:
                    self._queued_families.clear()
                    self._waiting_tasks.clear()
                self._dispatch()
            if not self._waiting_tasks:
                return self._task_results
            if (remaining_seconds := self.deadline - monotonic()) <= 0:
                raise TimeoutError
            finished = self.executor.poll_results(timeout=min(remaining_seconds, 1))
            self._dispatch()
            for job, result in finished:
                self._handle_fit_result(job, result)
            self._dispatch()
            self.progress.refresh()

    def _dispatch(self) -> None:
        """Submit each family with its longest job first, so that the others can truncate it."""
        while self._queued_families and self.executor.has_capacity():
            jobs = self._queued_families.pop(next(iter(self._queued_families)))
            self.executor.submit(sorted(jobs, key=lambda job: -(job.training.rounds or 0)))

    def _handle_fit_result(self, job: FitJob, result: FitResult) -> None:
        """Cache `result`, and pass it to the tasks that wait for `job`."""
        self.computed_fit_count += 1
        if result.error:  # The cause may be transient, so a failure is not cached.
            self._failures[_get_request_key(job)] = result
            self.tracebacks.setdefault(result.error, result.traceback or "")
        else:
            # The artifacts of one execution describe the predictions of another only if they agree.
            if job.artifact_names and job.is_deterministic and (cached := self._read_cache(job)):
                result = replace(cached, artifacts=cached.artifacts | result.artifacts)
            self.cache.put(self._key_prefix + job.key, vars(result))
        waiting_tasks = self._waiting_tasks.pop(_get_request_key(job))
        if not job.exclude_from_progress:  # Its time does not predict that of the remaining fits.
            self.progress.record_fit_time(waiting_tasks[0][0].name, result.training_seconds)
        for task, index in waiting_tasks:
            self.progress.count_fits(task.name, int(not job.exclude_from_progress))
            self._deliver_result(task, index, result)

    def _advance_task(self, task: _Task) -> None:
        """Resume `task` until it finishes or waits for a fit that must be computed."""
        while not task.pending_count:
            errors = [result for result in task.results or [] if isinstance(result, Exception)]
            coroutine = task.coroutine
            try:
                requests = coroutine.throw(errors[0]) if errors else coroutine.send(task.results)
            except StopIteration as stop:
                return self._finish_task(task, stop.value)
            except Exception as error:
                if task.parent is None:
                    raise
                return self._finish_task(task, error)
            # The extra 1 keeps a cache hit from resuming `task` inside the loop.
            task.results, task.pending_count = [None] * len(requests), len(requests) + 1
            for index, request in enumerate(requests):
                self._submit_request(task, index, request)
            task.pending_count -= 1
        return None

    def _submit_request(self, task: _Task, index: int, request: FitJob | FitCoroutine[Any]) -> None:
        if not isinstance(request, FitJob):
            self._advance_task(_Task(request, task.name, (task, index)))
        elif result := self._find_result(request):
            self.progress.count_fits(task.name, int(not request.exclude_from_progress))
            self._deliver_result(task, index, result)
        else:
            if _get_request_key(request) not in self._waiting_tasks:
                self._queued_families.setdefault(request.family_key, []).append(request)
            self._waiting_tasks.setdefault(_get_request_key(request), []).append((task, index))

    def _deliver_result(self, task: _Task, index: int, result: Any) -> None:
        task.results[index] = result
        task.pending_count -= 1
        self._advance_task(task)

    def _finish_task(self, task: _Task, result: Any) -> None:
        task.results = None
        if task.parent:
            self._deliver_result(*task.parent, result)
        else:
            self._task_results[task.name] = result
            self.progress.finish_task(task.name)

    def _find_result(self, job: FitJob) -> FitResult | None:
        """Return the cached result with the artifacts of `job`, an earlier failure, or None."""
        result = self._read_cache(job)
        if result is None or not result.artifacts.keys() >= set(job.artifact_names):
            return self._failures.get(_get_request_key(job))
        timed_out = job.timeout_seconds and result.step_seconds[job.key] > job.timeout_seconds
        return make_worker_failure(job, timed_out=True) if timed_out else result

    def _read_cache(self, job: FitJob) -> FitResult | None:
        stored = self.cache.get(self._key_prefix + job.key)
        return None if stored is None else FitResult(**stored)


def run_synchronously(coroutine: FitCoroutine[T]) -> T:
    """Return the result of a `coroutine` that yields only subtasks, and no `FitJob`."""
    results: Any = None
    while True:
        try:
            subtasks = coroutine.send(results)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        results = list(map(run_synchronously, subtasks))


def _get_request_key(job: FitJob) -> Hashable:
    return job.key, job.artifact_names, job.timeout_seconds
