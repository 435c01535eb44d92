"""The executor for a Dask cluster. Workers need this process's libraries, but no shared disk."""

import logging
import os
import tempfile
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker, WorkerPlugin
from filelock import FileLock

from bench import environment
from bench.errors import UserError, format_exception
from bench.execution.executor import Executor, pack_jobs, require_same_environment
from bench.execution.job import FitJob, FitResult, make_worker_failure
from bench.execution.resources import get_gpu_name
from bench.execution.worker import execute_job, shared_data
from bench.hashing import compute_hash
from bench.plugins.dependencies import hash_installed_package

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_COUNT_INTERVAL_SECONDS = 5
_worker_lock = threading.Lock()
"""Serializes the fits of a worker that has several threads."""
_logger = logging.getLogger("bench")


class _SharedDataPlugin(WorkerPlugin):
    """Dask sends a plug-in once to each worker, including those that join or restart later."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    def setup(self, worker: Any) -> None:
        shared_data.update(self.data)

    def teardown(self, worker: Any) -> None:
        for key in self.data:
            shared_data.pop(key, None)


class DaskExecutor(Executor):
    """Keeps two families of jobs in flight for each worker."""

    def __init__(self, address: str, package_hashes: dict[str, str]) -> None:
        """`package_hashes` covers the installed packages that the suite's plug-ins import."""
        super().__init__()
        try:
            self._client: Any = Client(  # type: ignore[no-untyped-call]
                address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"cannot connect to the Dask scheduler at {address}: {format_exception(error)}"
            ) from error
        self._key_prefix = uuid4().hex  # Several sessions may share the cluster.
        self._sent_keys, self._plugin_names = set[str](), list[str]()
        self._executor = self._client.get_executor(pure=False)  # type: ignore[no-untyped-call]
        self._events = SimpleQueue[tuple[list[FitJob], float, Future[list[FitResult]]]]()
        self._in_flight_count, self._last_count_time = 0, monotonic()
        self._retry_queue: deque[FitJob] = deque()
        self._package_hashes, self._was_stalled = package_hashes, False
        try:
            self._validate_workers()
        except BaseException:
            self.close()
            raise

    def has_capacity(self) -> bool:
        return self._in_flight_count < 2 * self.worker_count and not self._retry_queue

    def submit(self, jobs: list[FitJob]) -> None:
        packed_jobs, new_data = pack_jobs(jobs, self._sent_keys, self._key_prefix)
        if new_data:
            self._plugin_names.append(f"boostbench-{self._key_prefix}-{len(self._plugin_names)}")
            self._client.register_plugin(_SharedDataPlugin(new_data), self._plugin_names[-1])
        start_time = monotonic()
        requirements = environment.get_training_environment() | self.builds, self._package_hashes
        future = self._executor.submit(_execute_jobs, packed_jobs, requirements, self.processor)
        future.add_done_callback(lambda done: self._events.put((jobs, start_time, done)))
        self._in_flight_count += 1

    def poll_results(self, timeout: float) -> list[tuple[FitJob, FitResult]]:
        if self._client.status != "running":
            raise UserError("the connection to the Dask scheduler was lost; run again to resume")
        if monotonic() - self._last_count_time > _WORKER_COUNT_INTERVAL_SECONDS:
            self._inspect_workers()
            self._last_count_time = monotonic()
        if self._retry_queue and not self._in_flight_count:
            self.submit([self._retry_queue[0]])
        try:
            jobs, start_time, future = self._events.get(timeout=timeout)
        except Empty:
            return []
        self._in_flight_count -= 1
        if future.cancelled():
            raise UserError("the Dask scheduler cancelled a fit; run again to resume")
        error, job = future.exception(), jobs[0]
        if is_retry := job in self._retry_queue:
            self._retry_queue.remove(job)
        if isinstance(error, KilledWorker) and is_retry:
            timed_out = monotonic() - start_time >= (job.timeout_seconds or 0)
            return [(job, make_worker_failure(job, timed_out))]
        if isinstance(error, KilledWorker):
            # Dask fails every job that a dead worker held, so each is retried in isolation.
            self._retry_queue += jobs
            return []
        if error is not None:
            raise UserError(
                f"the Dask cluster cannot compute fits: {format_exception(error)}"
            ) from error
        return list(zip(jobs, future.result(), strict=True))

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be unreachable.
            while self._plugin_names and self._client.status == "running":
                self._client.unregister_worker_plugin(self._plugin_names.pop())
        self._client.close()

    def describe_gpu(self) -> str:
        return " + ".join(sorted(set(self._client.run(get_gpu_name).values())))

    def _inspect_workers(self) -> None:
        """Update `worker_count`, and raise if workers are paused and none computes, twice in a row.

        Dask pauses a worker near its memory limit. It cannot spill tables or bins, so an idle
        worker never resumes.
        """
        states = self._client.run(_get_worker_state, on_error="ignore")
        self.worker_count = max(1, len(states))
        paused = [address for address, state in states.items() if state == "paused"]
        is_stalled = bool(paused and self._in_flight_count) and "busy" not in states.values()
        if is_stalled and self._was_stalled and self._events.empty():
            raise UserError(
                f"Dask paused the worker {paused[0]} because it is near its memory limit; start "
                "fewer workers per machine or raise `--memory-limit`, and run again to resume"
            )
        self._was_stalled = is_stalled

    def _validate_workers(self) -> None:
        """Check every worker's environment, and set `worker_count`, `processor` and `builds`.

        The workers' builds must agree with each other, but this process may be on another system.
        """
        if not self._client.nthreads():
            _logger.warning("Waiting for a worker to join the scheduler.")
            self._client.wait_for_workers(1)
        try:
            self.builds = next(iter(self._client.run(environment.identify_builds).values()))
            versions = environment.get_training_environment() | self.builds
            replies = self._client.run(_check_worker, versions, self._package_hashes)
            processors = set(replies.values())
        except Exception as error:
            raise UserError(f"the Dask cluster is unusable: {format_exception(error)}") from error
        thread_counts = self._client.nthreads()
        self.worker_count, self.processor = len(thread_counts), " + ".join(sorted(processors))
        if len(processors) > 1:
            _logger.warning("The workers' processors differ, so times are not comparable.")
        if max(thread_counts.values()) > 1:
            _logger.warning("A worker runs one fit at a time: use `dask worker --nthreads 1`.")


def _get_worker_state(dask_worker: Any) -> str:
    """On a worker, return "busy" during a fit, and otherwise its status, such as "paused"."""
    return "busy" if dask_worker.state.executing else str(dask_worker.status.name)


def _check_worker(versions: dict[str, str], package_hashes: dict[str, str]) -> str:
    """On a worker, check its libraries against the arguments, and return its CPU name."""
    require_same_environment(versions, environment.get_training_environment())
    for package, expected_hash in package_hashes.items():
        if hash_installed_package(package) != expected_hash:
            raise UserError(f"the package {package} is missing or different on a worker")
    return environment.get_cpu_name()


def _execute_jobs(
    packed_jobs: list[dict[str, Any]], requirements: Any, processors: str
) -> list[FitResult]:
    """On a worker, which may have joined after `_validate_workers`, check it and run the jobs."""
    if (processor := _check_worker(*requirements)) not in processors.split(" + "):
        raise UserError(f"a new worker has the processor {processor}, expected {processors}")
    with _worker_lock, _lock_device(packed_jobs[0]["device"]):
        return list(map(execute_job, packed_jobs))


def _lock_device(device: str | None) -> AbstractContextManager[Any]:
    """Return a lock on `device` that all of this user's workers on this machine share."""
    if device is None:
        return nullcontext()
    key = compute_hash(device, os.environ.get("CUDA_VISIBLE_DEVICES"), str(Path.home()))
    return FileLock(Path(tempfile.gettempdir(), f"boostbench-{key[:16]}.lock"))
