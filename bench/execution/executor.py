"""The executor interface, its in-process implementation, and helpers for the other two."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from bench import environment
from bench.errors import UserError
from bench.execution.job import FitJob, FitResult
from bench.execution.resources import get_gpu_name
from bench.execution.trainer import Trainer

SHARED_FIELDS = ("table", "fold", "model")
"""The fields of `FitJob` whose values are sent to each worker only once."""


class Executor(ABC):
    """Computes the jobs that the scheduler submits.

    An executor with workers reports an exception or a worker's death as a failed `FitResult`.
    """

    def __init__(self) -> None:
        self.worker_count, self.processor = 1, environment.get_cpu_name()
        self.builds = environment.identify_builds()
        """The native libraries that compute the fits."""
        self.core_count = 1
        """The cores that can be divided among the threads of fits."""

    def describe_gpu(self) -> str:
        """Return the name of the GPU on which the workers compute."""
        return get_gpu_name()

    @abstractmethod
    def has_capacity(self) -> bool:
        """Return whether more jobs should be submitted now."""

    @abstractmethod
    def submit(self, jobs: list[FitJob]) -> None:
        """Queue `jobs`, which share a `family_key`, to run in order on one worker."""

    @abstractmethod
    def poll_results(self, timeout: float) -> list[tuple[FitJob, FitResult]]:
        """Wait up to `timeout` seconds, and return the finished jobs with their results."""

    @abstractmethod
    def close(self) -> None:
        """Stop immediately, and discard unfinished jobs."""


class InProcessExecutor(Executor):
    """Computes jobs in the calling thread and propagates their exceptions, for debugging."""

    def __init__(self) -> None:
        super().__init__()
        self._trainer, self._pending_jobs = Trainer(), list[FitJob]()

    def has_capacity(self) -> bool:
        return not self._pending_jobs

    def submit(self, jobs: list[FitJob]) -> None:
        self._pending_jobs = jobs

    def poll_results(self, timeout: float) -> list[tuple[FitJob, FitResult]]:
        job = self._pending_jobs.pop(0)
        return [(job, self._trainer.train(job))]

    def close(self) -> None:
        self._pending_jobs = []


def pack_jobs(
    jobs: list[FitJob], sent_keys: set[str], key_prefix: str = ""
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Convert a family of `jobs` to dicts in which keys replace the values of `SHARED_FIELDS`.

    Returns:
        The dicts, and by key the shared values that were not in `sent_keys`, which is updated.
    """
    keys = {name: key_prefix + getattr(jobs[0], name).key for name in SHARED_FIELDS}
    new_data = {key: getattr(jobs[0], name) for name, key in keys.items() if key not in sent_keys}
    sent_keys.update(new_data)
    names = [field.name for field in fields(FitJob)]
    return [{name: getattr(job, name) for name in names} | keys for job in jobs], new_data


def require_same_environment(
    coordinator_versions: Mapping[str, str | None], worker_versions: Mapping[str, str | None]
) -> None:
    """Raise UserError if a worker's versions differ from those that the results will record."""
    expected = {name: coordinator_versions[name] for name in worker_versions}
    for name, versions in environment.diff_environments(expected, worker_versions).items():
        raise UserError(
            f"a worker has {name} {versions[1]}, but this process has {versions[0]}; install the "
            "same version everywhere or, after an upgrade, restart Python"
        )
