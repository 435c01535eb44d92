"""Optimizers whose configurations are fixed in advance: the baselines, and stored searches."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from bench.metrics import is_equal_to_rounding
from bench.optimizers.base import Optimizer, Problem, Proposal, Signal
from bench.suite.space import Params


class FixedSequenceOptimizer(Optimizer):
    """The base class that proposes `configurations` in order, each on all folds."""

    reads: Collection[str] = ("space",)
    learns = False

    def __init__(self, configurations: Iterable[Params]) -> None:
        self._proposals = map(Proposal, configurations)

    def ask(self) -> Proposal | Signal:
        return next(self._proposals, Signal.DONE)

    def tell(self, trial: int, losses: Sequence[float] | None) -> None:
        pass


class DefaultBaseline(FixedSequenceOptimizer):
    """`default`: the library's defaults with the model's fixed parameters, and no search."""

    reads, ends, is_random = (), True, False

    def __init__(self, problem: Problem) -> None:
        super().__init__([{}])


class EarlyStoppingBaseline(DefaultBaseline):
    """`stopped`: `default` as a search of one trial, so early stopping selects its round count."""

    stops = True


@dataclass(frozen=True)
class RecordedTrial:
    """The parameters of a stored trial and, if it was pruned, its last fold losses."""

    params: Params
    pruned_losses: list[float] | None = None


class RecordedTrialsOptimizer(Optimizer):
    """Repeats stored `trials` with their folds and rounds, for a sampler that cannot repeat them.

    The round count of a pruned trial is not stored, so the trial is continued to the first
    checkpoint that reproduces its `pruned_losses`.
    """

    def __init__(self, problem: Problem, trials: Sequence[RecordedTrial]) -> None:
        self._problem, self._trials = problem, trials
        self._pending: Proposal | None = None
        self._next_response = self._propose_trial(0)

    def ask(self) -> Proposal | Signal:
        response, self._next_response = self._next_response, Signal.WAIT
        if isinstance(response, Proposal):
            self._pending = response
        return response

    def tell(self, trial: int, losses: Sequence[float] | None) -> None:
        assert self._pending
        rounds, expected_losses = self._pending.rounds, self._trials[trial].pruned_losses
        next_rounds = rounds and next((c for c in self._problem.checkpoints if c > rounds), None)
        if next_rounds and losses and not is_equal_to_rounding(losses, expected_losses).all():
            self._next_response = Proposal(self._pending.params, trial=trial, rounds=next_rounds)
        else:
            self._next_response = self._propose_trial(trial + 1)

    def _propose_trial(self, index: int) -> Proposal | Signal:
        if index == len(self._trials):
            return Signal.DONE
        params, losses = self._trials[index].params, self._trials[index].pruned_losses
        if losses is None:
            return Proposal(params)
        if len(losses) < self._problem.folds:
            return Proposal(params, folds=len(losses))
        return Proposal(params, rounds=next(iter(self._problem.checkpoints), None))
