"""Replays the fits of a finished run on more cores than this machine has.

The scheduler and the dispatcher are the real ones. Only the workers and the clock are simulated.
"""

import heapq
from collections import deque
from dataclasses import replace
from itertools import count
from unittest.mock import patch

import bench
from bench.execution import local
from bench.execution.job import FitResult
from bench.execution.scheduler import Scheduler
from bench.execution.worker import READY_MESSAGE


class Simulation:
    """An event queue with a clock. Binning and training scale with threads by Amdahl's law."""

    def __init__(self, single_thread_results, serial_fraction):
        self.results, self.serial_fraction = single_thread_results, serial_fraction
        self.time = self.occupied_core_seconds = self.single_thread_seconds = 0.0
        self.events, self.sequence = [], count()

    def schedule_reply(self, end_time, worker, reply):
        heapq.heappush(self.events, (end_time, next(self.sequence), worker, reply))

    def get(self, timeout):
        self.time, _, worker, reply = heapq.heappop(self.events)
        return worker, reply

    def execute_job(self, job, cached_steps):
        """Return the result of `job` and its duration, without the steps in `cached_steps`."""
        result = self.results[replace(job, training=replace(job.training, threads=1)).key]
        encoding, *others = (
            0 if key in cached_steps else seconds for key, seconds in result.step_seconds.items()
        )
        cached_steps.update(list(result.step_seconds)[:-1])
        threads, serial = job.training.threads, self.serial_fraction
        parallel_seconds = sum(others) * (serial + (1 - serial) / threads)
        self.occupied_core_seconds += encoding + parallel_seconds * threads
        self.single_thread_seconds += encoding + sum(others)
        return result, encoding + parallel_seconds


class SimulatedWorker:
    def __init__(self, simulation):
        self.simulation, self.pending_jobs, self.is_ready = simulation, deque(), False
        self.cached_steps, self.end_time = set(), 0.0
        self.devices = set()
        simulation.schedule_reply(simulation.time, self, READY_MESSAGE)

    def send(self, jobs, *_):
        self.pending_jobs += jobs
        for job in jobs:
            result, seconds = self.simulation.execute_job(job, self.cached_steps)
            self.end_time = max(self.end_time, self.simulation.time) + seconds
            self.simulation.schedule_reply(self.end_time, self, (result, {}))

    def close(self):
        pass


def record_fits(suite) -> dict[str, FitResult]:
    """Run `suite` with one thread per fit, and return the result of each fit by key."""
    results, handle_result = {}, Scheduler._handle_fit_result

    def record_result(scheduler, job, result):
        results[job.key] = result
        handle_result(scheduler, job, result)

    with patch.object(Scheduler, "_handle_fit_result", record_result):
        bench.run(suite, workers=local.cpu_count())
    return results


def replay_fits(suite, results, core_count, serial_fraction, cache_directory) -> Simulation:
    """Run `suite` on `core_count` simulated cores, with the `results` of `record_fits`."""
    simulation = Simulation(results, serial_fraction)
    with patch.multiple(
        local,
        cpu_count=lambda: core_count,
        count_workers_in_memory=lambda _: core_count,
        SimpleQueue=lambda: simulation,
        _Worker=SimulatedWorker,
    ):
        assert set(bench.run(suite, cache=cache_directory).runs.status) == {"ok"}
    return simulation
