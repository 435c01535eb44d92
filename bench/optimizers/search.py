"""The ask/tell loop, which runs an optimizer under a budget, for any dataset and model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from statistics import fmean

import numpy as np

from bench.errors import UserError
from bench.execution.job import FitResult, charge_new_steps
from bench.execution.scheduler import FitCoroutine
from bench.metrics import mark_incumbents
from bench.optimizers.base import Optimizer, Problem, Proposal, Signal
from bench.suite.schema import MAX_TRIALS, Budget
from bench.suite.space import Params
from bench.timing import Stopwatch

_MAX_PENDING_PROPOSALS = 64
"""The limit on `ask` calls before a `tell`. It is independent of the worker count."""
_MAX_PENDING_NON_ADAPTIVE_PROPOSALS = 4096
"""The limit if `learns` is False. In a larger batch, more proposals can share a fit."""
_TIMED_BATCH_SIZE = 2
"""The batch size under `budget.seconds`, where a trial that starts too late is discarded."""


@dataclass
class Trial:
    """One configuration and its results on the inner folds that have been scored so far."""

    params: Params
    """The proposed parameters, without the model's fixed ones."""
    losses: list[float] = field(default_factory=list)
    rounds: list[int] = field(default_factory=list)
    """The selected round count of each fold, if the model has boosting rounds."""
    resolved_params: Params = field(default_factory=dict)
    """Parameter values that the library chose during training."""
    error: str | None = None
    loss: float | None = None
    """The mean of `losses`, or None until the trial is trained to the end on all folds."""
    seconds: float = 0.0
    """The time that the search was charged for this trial."""
    checkpoint: int | None = None
    """The round count at which boosting is paused, or None if it runs to the end."""
    end_time: float = 0.0
    """The value of `SearchState.seconds` after the trial was last scored."""
    training_seconds: float = 0.0
    """The training time of the fits that produced `losses`."""
    checkpoint_seconds: float = 0.0
    """The training time up to the previous checkpoint, which is deducted from later charges."""

    @property
    def status(self) -> str:
        if self.error:
            return "failed"
        return "dropped" if self.loss is None else "ok"


TrialEvaluator = Callable[[Trial, range], FitCoroutine[list[FitResult]]]
"""Adds the losses of the given inner folds, or an error, to a trial, and returns the fits."""


@dataclass
class SearchState:
    """The trials of one search, and the time that it has been charged."""

    trials: list[Trial] = field(default_factory=list)
    charged_step_keys: set[str] = field(default_factory=set)
    """The keys of `FitResult.step_seconds` that `seconds` includes."""
    seconds: float = 0.0
    error: str | None = None
    """The reason why the search failed."""
    optimizer_seconds: float = 0.0
    """The time spent in the optimizer itself."""
    includes_optimizer_time: bool = True
    """Whether `optimizer_seconds` counts in `seconds`, and therefore against the budget."""

    @property
    def incumbent_indices(self) -> list[int]:
        """The indices of the trials whose loss is lower than that of all earlier trials."""
        losses = np.array([trial.loss for trial in self.trials], dtype=float)
        return list(map(int, np.flatnonzero(mark_incumbents(losses))))

    def get_best_trial(self) -> Trial:
        """Return the first trial with the lowest loss. Raise UserError if no trial has a loss."""
        if indices := self.incumbent_indices:
            return self.trials[indices[-1]]
        errors = (trial.error for trial in self.trials if trial.error)
        reason = "none was scored on all folds" if self.trials else "the optimizer proposed none"
        raise UserError(f"no trial succeeded: {next(errors, reason)}")

    def run_optimizer(
        self, optimizer: Optimizer, problem: Problem, budget: Budget, evaluate: TrialEvaluator
    ) -> FitCoroutine[None]:
        """Score the proposals of `optimizer` with `evaluate` until it is done or `budget` is spent.

        The optimizer's exceptions propagate. A protocol violation raises ValueError or TypeError.
        """
        max_seconds, max_pending = budget.seconds or inf, _MAX_PENDING_PROPOSALS
        if not (budget.seconds or getattr(optimizer, "learns", Optimizer.learns)):
            max_pending = _MAX_PENDING_NON_ADAPTIVE_PROPOSALS
        batch_size = _TIMED_BATCH_SIZE if budget.seconds else max_pending
        signal = None
        while signal is not Signal.DONE:
            remaining_trial_count = (budget.trials or MAX_TRIALS) - len(self.trials)
            pending, signal = _request_proposals(optimizer, remaining_trial_count, max_pending)
            for start in range(0, len(pending), batch_size):
                proposals, ask_times = zip(*pending[start : start + batch_size], strict=True)
                if self.seconds >= max_seconds and proposals[0].trial is None:
                    return
                evaluations = [self._prepare_trial(proposal, problem) for proposal in proposals]
                fit_results = yield [evaluate(trial, folds) for trial, folds in evaluations]
                for proposal, ask_seconds, (trial, _), fits in zip(
                    proposals, ask_times, evaluations, fit_results, strict=True
                ):
                    if proposal.trial is None:
                        if self.seconds >= max_seconds:
                            return
                        self.trials.append(trial)
                    trial_index = len(self.trials) - 1 if proposal.trial is None else proposal.trial
                    if len(trial.losses) == problem.folds and not trial.checkpoint:
                        trial.loss = fmean(trial.losses)
                    stopwatch = Stopwatch()
                    optimizer.tell(trial_index, None if trial.error else list(trial.losses))
                    self._charge_time(trial, fits, ask_seconds + stopwatch.get_elapsed_seconds())

    def _prepare_trial(self, proposal: Proposal, problem: Problem) -> tuple[Trial, range]:
        """Validate `proposal`, and return its new or continued trial and the folds to score."""
        params = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in proposal.params.items()
        }
        trial = Trial(params) if proposal.trial is None else self.trials[proposal.trial]
        spaces = [problem.space, *problem.stages]
        for name, value in trial.params.items():
            if not any(name in space and space[name].contains(value) for space in spaces):
                raise ValueError(f"`Proposal.params` has {name} = {value!r}, outside the space.")
        if proposal.rounds != trial.checkpoint:
            _advance_checkpoint(trial, proposal, problem)
        folds = range(len(trial.losses), proposal.folds or problem.folds)
        if not folds or folds.stop > problem.folds:
            raise ValueError(
                f"`Proposal.folds` must exceed the {folds.start} folds already scored and be at "
                f"most `problem.folds` ({problem.folds}), got {folds.stop}."
            )
        return trial, folds

    def _charge_time(self, trial: Trial, fits: list[FitResult], optimizer_seconds: float) -> None:
        """Add the time of `fits` and `optimizer_seconds` to `trial` and to the search."""
        # Encoding and binning are charged once. Training, the last step, is charged every time.
        self.charged_step_keys -= {list(fit.step_seconds)[-1] for fit in fits if fit.step_seconds}
        training_seconds = sum(fit.training_seconds for fit in fits)
        deducted_seconds = min(trial.checkpoint_seconds, training_seconds)
        seconds = charge_new_steps(self.charged_step_keys, fits) - deducted_seconds
        seconds += optimizer_seconds if self.includes_optimizer_time else 0
        trial.checkpoint_seconds -= deducted_seconds
        trial.training_seconds += training_seconds
        trial.seconds += seconds
        self.optimizer_seconds += optimizer_seconds
        self.seconds += seconds
        trial.end_time = self.seconds


def _advance_checkpoint(trial: Trial, proposal: Proposal, problem: Problem) -> None:
    """Move `trial` to `proposal.rounds`, and discard its results at the previous checkpoint."""
    if proposal.rounds is not None and proposal.rounds not in problem.checkpoints:
        raise ValueError(
            "`Proposal.rounds` must be None or one of `problem.checkpoints` "
            f"({list(problem.checkpoints)}), got {proposal.rounds}."
        )
    if proposal.trial is not None and (proposal.rounds or inf) < (trial.checkpoint or inf):
        raise ValueError(
            f"`Proposal.rounds` cannot decrease, got {proposal.rounds} for trial {proposal.trial}, "
            f"which had rounds={trial.checkpoint}."
        )
    trial.checkpoint, trial.checkpoint_seconds = proposal.rounds, trial.training_seconds
    trial.losses, trial.rounds, trial.resolved_params, trial.training_seconds = [], [], {}, 0.0


def _request_proposals(
    optimizer: Optimizer, remaining_trial_count: int, max_pending: int
) -> tuple[list[tuple[Proposal, float]], Signal | None]:
    """Call `ask` up to `max_pending` times, and return each proposal with the seconds it took.

    Also returns the signal that ended the calls, which is DONE beyond `remaining_trial_count`.
    """
    pending: list[tuple[Proposal, float]] = []
    while len(pending) < max_pending:
        stopwatch = Stopwatch()
        response: object = optimizer.ask()
        if response is Signal.WAIT and not pending:
            raise ValueError(
                "`ask` returned Signal.WAIT, but no proposal is pending. "
                "Return a Proposal or Signal.DONE."
            )
        if isinstance(response, Signal):
            return pending, response
        if not isinstance(response, Proposal):
            raise TypeError(f"`ask` must return a Proposal or a Signal, got {response!r}.")
        if response.trial is None and (remaining_trial_count := remaining_trial_count - 1) < 0:
            return pending, Signal.DONE
        pending.append((response, stopwatch.get_elapsed_seconds()))
    return pending, None
