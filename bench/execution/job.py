"""The input and output of a fit: a pure function of the data, the model and its training."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bench.data.table import Fold, TrainingData
from bench.hashing import compute_hash
from bench.metrics import Array, Responses, Task
from bench.models.base import Training
from bench.plugins import Plugin
from bench.suite.space import Params


@dataclass(frozen=True, eq=False)
class FitJob:
    """A request to train one model on the training rows of `fold` and to predict its test rows."""

    table: TrainingData
    fold: Fold
    model: Plugin
    task: Task
    class_count: int
    training: Training
    artifact_names: tuple[str, ...] = ()
    """Further outputs to compute from the trained model: see `trainer.compute_artifacts`."""
    timeout_seconds: float | None = None
    """The time after which the worker is killed."""
    exclude_from_progress: bool = False
    """True if the progress display has already counted this job, during a search."""
    device: str | None = None
    """The GPU that the fit occupies, such as "cuda:0"."""
    is_deterministic: bool = True
    """False if another execution of this job may give another model."""

    @cached_property
    def family_key(self) -> str:
        """A hash that is shared by a family: the jobs that differ only in their round count."""
        settings: dict[str, Any] = vars(self.training) | {"rounds": None}
        for name in ("watch", "objective"):
            settings[name] = settings[name] and settings[name].key
        return compute_hash(
            self.table.key, self.fold.key, self.model.key, self.task, self.class_count, settings
        )

    @cached_property
    def key(self) -> str:
        """The cache key. It omits the artifacts and the timeout, which do not change the model."""
        return f"{self.family_key[:32]}-{self.training.rounds}"


@dataclass(frozen=True)
class FitResult:
    """The predictions of a `FitJob`, or its error."""

    prediction: Array | None = None
    step_seconds: dict[str, float] = field(default_factory=dict)
    """The time of encoding, binning and, last, training. A shared step has one key in all fits."""
    rounds: int | None = None
    trees: int | None = None
    resolved: Params = field(default_factory=dict)
    """The parameter values that the library chose itself, and that a refit must repeat."""
    curve: Array | None = None
    """The validation metric after each round, if it was evaluated without early stopping."""
    artifacts: dict[str, Any] = field(default_factory=dict)
    responses: Responses = field(default_factory=dict)
    """The outputs of a user's estimator for the test rows, by method name."""
    selected_params: Params = field(default_factory=dict)
    """The `best_params_` of an estimator that searches, such as `GridSearchCV`."""
    notes: list[str] = field(default_factory=list)
    """How the input was converted for an estimator that rejects the original."""
    error: str | None = None
    traceback: str | None = None

    @property
    def training_seconds(self) -> float:
        """The time of the training step, without encoding and binning."""
        return next(reversed(self.step_seconds.values()), 0.0)


def make_worker_failure(job: FitJob, timed_out: bool) -> FitResult:
    """Return the failed result of a `job` whose worker crashed or timed out."""
    if job.timeout_seconds and timed_out:
        message = (
            f"the fit exceeded the time limit of {job.timeout_seconds:g} s (budget.fit_seconds)"
        )
        return FitResult(step_seconds={job.key: job.timeout_seconds}, error=message)
    return FitResult(error="the worker died on every attempt: it crashed or ran out of memory")


def charge_new_steps(charged_keys: set[str], results: list[FitResult]) -> float:
    """Return the seconds of the steps not in `charged_keys`, and add their keys to that set."""
    steps = {key: seconds for result in results for key, seconds in result.step_seconds.items()}
    total_seconds = sum(seconds for key, seconds in steps.items() if key not in charged_keys)
    charged_keys.update(steps)
    return total_seconds
