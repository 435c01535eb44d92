"""The base class that adapts a library's sequential sampler to the `Optimizer` protocol."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Literal

from bench.optimizers.base import Optimizer, Problem, Proposal, Signal
from bench.optimizers.random import build_portfolio_params, iter_random_params
from bench.suite.schema import DEFAULT_STARTUP_TRIALS, MAX_TRIALS
from bench.suite.space import Params, active


class SequentialOptimizer(Optimizer):
    """Proposes the startup trials, and then one trial at a time from the library's sampler.

    The default startup trials are the first trials of `random`. That pairs the comparison between
    optimizers, and lets them share those fits.

    A subclass has at most one current trial. It implements `sample_trial` and `register_trial`,
    which start that trial, and `report_loss`, which finishes it. To prune, it also sets
    `checkpoints` and implements `prune_trial`.

    Args:
        problem: The search problem.
        startup: The number of random startup trials, "portfolio" for the model's portfolio, or
            "library" for the library's initialization. None means 3 random trials.
    """

    reads = ("space",)
    checkpoints: Sequence[int] = ()
    """The round or fold counts at which `prune_trial` is called."""
    checkpoint_unit: Literal["rounds", "folds"] = "rounds"

    def __init__(self, problem: Problem, startup: int | str | None) -> None:
        self.space = problem.space
        self.startup_params = _build_startup_params(problem, startup)
        self.startup_count = len(self.startup_params)
        if startup is not None and self.startup_count >= (problem.trials or MAX_TRIALS):
            raise ValueError(
                f"`startup` = {startup!r} leaves none of the budget to the sampler. The startup "
                f"trials must be fewer than `budget.trials` ({problem.trials or MAX_TRIALS:,})."
            )
        self._proposed: list[Params] = []
        self._started_count = self._finished_count = 0
        self._current_checkpoint: int | None = None
        self._continuation: Proposal | None = None

    def ask(self) -> Proposal | Signal:
        if proposal := self._continuation:
            self._continuation = None
            return proposal
        trial_index = len(self._proposed)
        is_startup = trial_index < self.startup_count
        # Startup trials run in parallel, unless they can be pruned.
        if self._finished_count < trial_index and (self.checkpoints or not is_startup):
            return Signal.WAIT
        params = self.startup_params[trial_index] if is_startup else self.sample_trial()
        if params is None:
            return Signal.DONE
        self._proposed.append(params)
        return self._propose_next_checkpoint(params, None)

    def tell(self, trial: int, losses: Sequence[float] | None) -> None:
        if self._started_count <= trial < self.startup_count:
            self.register_trial(self._proposed[trial])
        self._started_count, loss = trial + 1, None if losses is None else sum(losses) / len(losses)
        if losses and self._current_checkpoint and self.checkpoint_unit == "folds":
            loss = losses[-1]
        if loss is None or self._current_checkpoint is None:
            self.report_loss(loss)
        elif not self.prune_trial(self._current_checkpoint, loss):
            self._continuation = self._propose_next_checkpoint(self._proposed[trial], trial)
            return
        self._finished_count, self._current_checkpoint = self._finished_count + 1, None

    def sample_trial(self) -> Params | None:
        """Start a trial that the library samples. Return its parameters, or None if exhausted."""
        raise NotImplementedError

    def register_trial(self, params: Params) -> None:
        """Start a trial in the library with the startup configuration `params`."""
        raise NotImplementedError

    def report_loss(self, loss: float | None) -> None:
        """Finish the current trial with its mean `loss`, which is None if the trial failed."""
        raise NotImplementedError

    def prune_trial(self, checkpoint: int, loss: float) -> bool:
        """Report the mean `loss` at a round or the `loss` of a fold. Return whether to prune."""
        raise NotImplementedError

    def to_sampler_values(self, params: Params) -> dict[str, Any]:
        """Encode `params` for the library, with indices for choices and levels."""
        return {name: self.space[name].encode(value) for name, value in params.items()}

    def from_sampler_values(self, values: Mapping[str, Any]) -> Params:
        """Decode the library's `values`, and drop the dimensions whose condition does not hold."""
        return active(self.space, {name: self.space[name].decode(values[name]) for name in values})

    def _propose_next_checkpoint(self, params: Params, trial: int | None) -> Proposal:
        previous = self._current_checkpoint or 0
        self._current_checkpoint = next((c for c in self.checkpoints if c > previous), None)
        limit: dict[str, int | None] = {self.checkpoint_unit: self._current_checkpoint}
        return Proposal(params, trial=trial, **limit)


def _build_startup_params(problem: Problem, startup: int | str | None) -> list[Params]:
    if startup == "library":
        return []
    if startup == "portfolio":
        return build_portfolio_params(problem)
    if startup is None:
        startup = DEFAULT_STARTUP_TRIALS
    if type(startup) is not int or not 0 < startup <= MAX_TRIALS:
        raise ValueError(
            f"`startup` must be a trial count from 1 to {MAX_TRIALS:,}, 'portfolio' or 'library', "
            f"got {startup!r}."
        )
    return list(islice(iter_random_params(problem), min(startup, problem.trials or startup)))
