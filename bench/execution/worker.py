"""The code that runs in a worker process, local or on a Dask cluster."""

import faulthandler
import os
import pickle
import shutil
import signal
import sys
import threading
from contextlib import suppress
from functools import cache, lru_cache
from queue import SimpleQueue
from typing import Any, BinaryIO

from threadpoolctl import threadpool_limits

from bench import environment
from bench.catalog import import_without_sklearn
from bench.errors import format_exception, format_traceback
from bench.execution.executor import SHARED_FIELDS
from bench.execution.job import FitJob, FitResult
from bench.execution.shared_tables import mapped_files
from bench.execution.trainer import Trainer
from bench.timing import Stopwatch

READY_MESSAGE = b"boostbench is ready\n"
shared_data: dict[str, Any] = {}
"""The tables, folds and models that this worker has received, by key."""
_trainer = Trainer()


def execute_job(packed_job: dict[str, Any]) -> FitResult:
    """Return the result or error of `packed_job`. If the job times out, the process exits."""
    job = FitJob(**packed_job | {name: shared_data[packed_job[name]] for name in SHARED_FIELDS})
    stopwatch = Stopwatch()
    try:
        _trainer.get_model(job)
        _limit_threads(job.training.threads, len(sys.modules))
        if job.timeout_seconds:
            faulthandler.dump_traceback_later(job.timeout_seconds, exit=True, file=_open_devnull())
        return _trainer.train(job, on_trained=faulthandler.cancel_dump_traceback_later)
    except (Exception, SystemExit) as error:
        faulthandler.cancel_dump_traceback_later()
        return FitResult(
            step_seconds={job.key: stopwatch.get_elapsed_seconds()},
            error=format_exception(error),
            traceback=format_traceback(error),
        )


def serve_requests() -> None:
    """Run a local worker: execute the jobs from standard input, and exit when it is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(_open_devnull(), 0)
    os.dup2(2, 1)  # Redirect the libraries' output to standard error.
    queue: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests, queue), daemon=True).start()
    with suppress(BrokenPipeError):
        replies.write(READY_MESSAGE)
        while True:
            replies.flush()
            packed_jobs, new_data, has_user_code = pickle.loads(queue.get())
            shared_data.update(new_data)
            if not has_user_code:
                import_without_sklearn(shared_data[packed_jobs[0]["model"]].module)
            for packed_job in packed_jobs:
                replies.flush()
                result = execute_job(packed_job)
                versions = environment.get_training_environment(imported_only=True)
                pickle.dump((result, versions), replies)
    _exit_without_coordinator()


def _read_requests(requests: BinaryIO, queue: SimpleQueue[bytes]) -> None:
    """Fill `queue` from `requests`. End the process, even during a fit, if the coordinator dies."""
    try:
        while True:
            queue.put(pickle.load(requests))
    finally:
        _exit_without_coordinator()


def _exit_without_coordinator() -> None:
    for file in mapped_files:
        shutil.rmtree(file.parent, ignore_errors=True)
    os._exit(0)


@lru_cache(1)
def _limit_threads(threads: int, module_count: int) -> None:
    """Limit native thread pools, and again if `module_count` changes: imports can add pools."""
    threadpool_limits(threads)


@cache
def _open_devnull() -> int:
    return os.open(os.devnull, os.O_RDWR)
