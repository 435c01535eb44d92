"""Clocks that exclude the time for which the process was suspended or waited for a CPU."""

import os
import threading
import time
from functools import cache
from pathlib import Path

_POLL_INTERVAL_SECONDS = 0.05
_MIN_SUSPENSION_SECONDS = 0.15
_SCHEDULER_STATISTICS_PATH = Path("/proc/thread-self/schedstat")


class Stopwatch:
    """Measures one thread's wall time, minus suspensions and, on Linux, run-queue waits."""

    def __init__(self) -> None:
        self._start_time = get_active_time() - _read_run_queue_seconds()
        self._start_cpu_time = time.thread_time()

    def get_elapsed_seconds(self) -> float:
        """Return the seconds since construction, which are at least the thread's CPU time."""
        cpu_seconds = time.thread_time() - self._start_cpu_time
        return max(cpu_seconds, get_active_time() - _read_run_queue_seconds() - self._start_time)


def get_active_time() -> float:
    """Return the time on a monotonic clock that stops while the process is suspended."""
    suspended_seconds = _get_suspension_monitor(os.getpid()).measure_suspended_seconds()
    return time.perf_counter() - suspended_seconds


class _SuspensionMonitor:
    """Polls the clock in a thread. A long interval with no poll and no CPU time is a suspension."""

    def __init__(self) -> None:
        self._lock, self._suspended_seconds = threading.Lock(), 0.0
        self._idle_seconds = _get_idle_seconds()
        threading.Thread(target=self._poll_forever, daemon=True).start()

    def measure_suspended_seconds(self) -> float:
        with self._lock:
            previous, self._idle_seconds = self._idle_seconds, _get_idle_seconds()
            if self._idle_seconds - previous > _MIN_SUSPENSION_SECONDS:
                self._suspended_seconds += self._idle_seconds - previous
            return self._suspended_seconds

    def _poll_forever(self) -> None:
        while True:
            time.sleep(_POLL_INTERVAL_SECONDS)
            self.measure_suspended_seconds()


@cache
def _get_suspension_monitor(process_id: int) -> _SuspensionMonitor:
    """Return one monitor per `process_id`, because a forked process inherits no threads."""
    return _SuspensionMonitor()


def _get_idle_seconds() -> float:
    return time.perf_counter() - time.process_time()


def _read_run_queue_seconds() -> float:
    """Return how long this thread has waited for a CPU, or 0 outside Linux."""
    try:
        with _SCHEDULER_STATISTICS_PATH.open("rb", buffering=0) as file:
            return int(file.read(100).split()[1]) / 1e9
    except OSError:
        return 0.0
