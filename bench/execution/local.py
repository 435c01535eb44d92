"""The executor for worker processes on this machine.

Each worker replies to its jobs in order, so a crash can be attributed to one job.
"""

import logging
import pickle
import threading
from collections import Counter, deque
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

from loky import cpu_count

from bench import environment
from bench.errors import UserError
from bench.execution.executor import Executor, pack_jobs, require_same_environment
from bench.execution.job import FitJob, FitResult, make_worker_failure
from bench.execution.launch import launch_worker, prestarted_workers
from bench.execution.resources import count_workers_in_memory
from bench.execution.shared_tables import SharedTables
from bench.execution.worker import READY_MESSAGE
from bench.timing import get_active_time

_MAX_ATTEMPTS = 3
"""A job fails once this many workers have died running it. One death may have another cause."""
_SHORT_FIT_SECONDS = 0.25
"""A job is queued on a busy worker only behind jobs that are expected to be shorter than this."""
_MAX_PENDING_DEVICE_JOBS = 64
"""Jobs wait in the queue of their device's worker, so that they do not block those for a CPU."""
_logger = logging.getLogger("bench")


class _Worker:
    """A worker process, and the jobs to which it has not replied yet."""

    def __init__(self, events: SimpleQueue[tuple["_Worker", Any]]) -> None:
        self.pending_jobs: deque[FitJob] = deque()
        self.is_ready, self.job_start_time = False, get_active_time()
        self.devices: set[str] = set()
        """The devices whose fits all go to this worker."""
        self._sent_keys: set[str] = set()
        self._process = prestarted_workers.pop() if prestarted_workers else launch_worker()
        threading.Thread(target=self._forward_replies, args=(events,), daemon=True).start()

    def send(self, jobs: list[FitJob], shared_tables: SharedTables, has_user_code: bool) -> None:
        if not self.pending_jobs:
            self.job_start_time = get_active_time()
        self.pending_jobs += jobs
        packed_jobs, new_data = pack_jobs(jobs, self._sent_keys)
        new_data = {key: shared_tables.share(value) for key, value in new_data.items()}
        request = packed_jobs, new_data, has_user_code
        with suppress(OSError):  # `_forward_replies` reports a dead process.
            pickle.dump(pickle.dumps(request), self._process.stdin)
            self._process.stdin.flush()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

    def _forward_replies(self, events: SimpleQueue[tuple["_Worker", Any]]) -> None:
        """Put `READY_MESSAGE` in `events`, then each reply, and None when the process exits."""
        with self._process.stdout as replies, suppress(Exception):
            if any(line.endswith(READY_MESSAGE) for line in replies):
                events.put((self, READY_MESSAGE))
            while True:
                events.put((self, pickle.load(replies)))
        events.put((self, None))


class ProcessExecutor(Executor):
    """Starts one worker immediately, while the suite is planned, and the others on demand."""

    def __init__(self, requested_worker_count: int | None) -> None:
        self._events: SimpleQueue[tuple[_Worker, Any]] = SimpleQueue()
        self._workers = [_Worker(self._events)]
        super().__init__()
        self._requested_worker_count, self._has_user_code = requested_worker_count, True
        self._queued_families: deque[list[FitJob]] = deque()
        # By the key of the running job, or by None for workers that died idle.
        self._death_counts: Counter[str | None] = Counter()
        self._last_fit_seconds: dict[tuple[str, str], float] = {}
        self._shared_tables, self._cpu_count = SharedTables(), cpu_count()

    def configure(self, threads: int, cell_count: int, has_user_code: bool) -> None:
        """Set `worker_count` and `core_count`.

        `threads` is the suite's highest thread count, and `cell_count` its largest table's size.
        A requested worker count also limits the cores, so it leaves none to divide among threads.
        """
        if not (max_workers := self._cpu_count // threads):
            raise UserError(
                f"`threads` must not exceed the available CPUs ({self._cpu_count}), got {threads}"
            )
        requested_count = self._requested_worker_count or max_workers
        if requested_count > max_workers:
            _logger.warning("Using %s workers: more would exceed the available CPUs.", max_workers)
        self.worker_count, self._has_user_code = min(requested_count, max_workers), has_user_code
        if self._requested_worker_count is None:
            self.core_count = self._cpu_count
            self.worker_count = min(self.worker_count, count_workers_in_memory(cell_count))

    def has_capacity(self) -> bool:
        return not self._queued_families

    def submit(self, jobs: list[FitJob]) -> None:
        self._queued_families.append(jobs)
        self._dispatch()

    def poll_results(self, timeout: float) -> list[tuple[FitJob, FitResult]]:
        try:
            worker, reply = self._events.get(timeout=timeout)
        except Empty:
            return []
        finished = []
        if reply is None:
            finished = self._handle_worker_exit(worker)
        elif reply == READY_MESSAGE:
            worker.is_ready = True
        else:
            job, (result, versions) = worker.pending_jobs.popleft(), reply
            require_same_environment(environment.get_training_environment(), versions)
            worker.job_start_time = get_active_time()
            self._last_fit_seconds[job.table.key, job.model.key] = sum(result.step_seconds.values())
            finished = [(job, result)]
        self._dispatch()
        return finished

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()
        self._shared_tables.close()

    def _dispatch(self) -> None:
        """Send the queued families to workers in order, until one has to wait."""
        while self._queued_families:
            job = self._queued_families[0][0]
            if (worker := self._select_worker(job)) is None:
                return
            if job.device:
                worker.devices.add(job.device)
            worker.send(self._queued_families.popleft(), self._shared_tables, self._has_user_code)

    def _select_worker(self, job: FitJob) -> _Worker | None:
        """Return the worker for `job`, or None. If only workers are lacking, double their number.

        All fits on a device go to one worker, so they run one at a time and share their bins.
        """
        for worker in self._workers:
            if job.device in worker.devices:
                return worker if len(worker.pending_jobs) < _MAX_PENDING_DEVICE_JOBS else None
        running_jobs = [worker.pending_jobs[0] for worker in self._workers if worker.pending_jobs]
        has_free_cores = sum(map(_count_cores, [job, *running_jobs])) <= self._cpu_count
        if has_free_cores and len(running_jobs) == len(self._workers):
            new_count = min(len(self._workers) or 1, self.worker_count - len(self._workers))
            self._workers += [_Worker(self._events) for _ in range(new_count)]
        idle_workers = [
            worker
            for worker in self._workers
            if has_free_cores and worker.is_ready and not worker.pending_jobs
        ]
        busy_workers = [worker for worker in self._workers if self._can_queue(worker, job)]
        candidates = idle_workers + busy_workers
        return min(candidates, key=lambda worker: len(worker.pending_jobs), default=None)

    def _can_queue(self, worker: _Worker, job: FitJob) -> bool:
        """Return whether `worker` has one family of short jobs, whose cores suffice for `job`."""
        if not worker.pending_jobs:
            return False
        first, last = worker.pending_jobs[0], worker.pending_jobs[-1]
        seconds = self._last_fit_seconds.get((first.table.key, first.model.key), inf)
        is_short = first.family_key == last.family_key and seconds < _SHORT_FIT_SECONDS
        return is_short and _count_cores(job) <= _count_cores(first)

    def _handle_worker_exit(self, worker: _Worker) -> list[tuple[FitJob, FitResult]]:
        """Requeue the pending jobs of `worker`, and return those that failed permanently.

        The running job fails if it timed out, or has crashed `_MAX_ATTEMPTS` workers.
        """
        self._workers.remove(worker)
        worker.close()
        running_job = worker.pending_jobs[0] if worker.pending_jobs else None
        self._death_counts[running_job.key if running_job else None] += 1
        if self._death_counts[None] > _MAX_ATTEMPTS * self.worker_count and not worker.is_ready:
            raise UserError("worker processes exit during start-up; see their error output above")
        failed = []
        if running_job:
            elapsed_seconds = get_active_time() - worker.job_start_time
            timed_out = elapsed_seconds >= 0.9 * (running_job.timeout_seconds or inf)
            if timed_out or self._death_counts[running_job.key] >= _MAX_ATTEMPTS:
                failed = [
                    (worker.pending_jobs.popleft(), make_worker_failure(running_job, timed_out))
                ]
        self._queued_families += ([job] for job in worker.pending_jobs)
        return failed


def _count_cores(job: FitJob) -> int:
    """Return the cores that `job` occupies. A fit on a device uses more only to bin its data."""
    return 1 if job.device else job.training.threads
