"""The ask/tell protocol that every optimizer implements.

To add an optimizer:

1. Write a class with the constructor and the two methods of `Optimizer`. It need not inherit from
   `Optimizer`. Two base classes cover the common cases: `fixed.FixedSequenceOptimizer`, if the
   proposals do not depend on the losses, and `sequential.SequentialOptimizer`, for a library that
   samples one trial at a time.
2. Set the capability attributes whose defaults do not apply. `Optimizer` lists them.
3. Test the class with `bench.optimizers.contract.check_optimizer`.
4. Name it in a suite, as `use = "my_file.py:MyOptimizer"` under `[optimizer.NAME]`. To make it a
   built-in optimizer, follow "Adding an optimizer" in docs/architecture.md instead.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

from bench.suite.space import Params, Space


@dataclass(frozen=True)
class Problem:
    """The definition of one search, which is passed to the optimizer's constructor.

    Attributes:
        space: The `Dimension` of each hyperparameter, by name. A conditional dimension follows
            those that its condition names.
        seed: The seed for all of the optimizer's random numbers.
        trials: The maximum trial count, or None if the budget has none. The harness enforces it.
        folds: The number of inner folds.
        stages: Small spaces for a stepwise search, in order. Empty if the model has none.
        portfolio: The model's known good configurations, with each value moved to the nearest one
            in `space`. A configuration may omit dimensions. Empty if the model has none.
        cost_powers: The exponent of each dimension that affects training time. That time is
            roughly proportional to the product of `value ** exponent` over these dimensions.
        checkpoints: The ascending round counts at which a trial can be paused and scored. Empty
            unless the model is a booster.
        is_timed: Whether a budget in seconds may end the search after any trial.
    """

    space: Space
    seed: int
    trials: int | None = None
    folds: int = 1
    stages: Sequence[Space] = ()
    portfolio: Sequence[Params] = ()
    cost_powers: Mapping[str, float] = field(default_factory=dict)
    checkpoints: Sequence[int] = ()
    is_timed: bool = False


@dataclass(frozen=True)
class Proposal:
    """A request to start a trial, or to continue one to more folds or more boosting rounds.

    A trial that is never scored on all folds with `rounds=None` gets the status "dropped", and
    cannot be the best trial.

    Attributes:
        params: A value for each dimension whose condition holds, without the model's fixed
            parameters. `bench.suite.space.active` removes the other dimensions. Ignored if `trial`
            is set.
        folds: Score the first `folds` inner folds, or all of them if None.
        trial: The index of the trial to continue, or None to start a new trial. Only a new trial
            counts against `Problem.trials`.
        rounds: Pause boosting at this element of `Problem.checkpoints`, or train to the end if
            None. A trial cannot return to fewer rounds.
    """

    params: Params
    folds: int | None = None
    trial: int | None = None
    rounds: int | None = None


class Signal(Enum):
    """The return value of `Optimizer.ask` when it has no proposal.

    Attributes:
        WAIT: The next proposal depends on pending ones. The harness calls `tell` for all of those
            before it calls `ask` again. It is an error if no proposal is pending.
        DONE: The search ends once the pending proposals have been scored.
    """

    WAIT = "waiting for the losses of pending proposals"
    DONE = "no further proposals"


class Optimizer(Protocol):
    """A search strategy, constructed once for each search as `MyOptimizer(problem, **options)`.

    `problem` is a `Problem`. `options` are the keys of the suite's `[optimizer.NAME]` table,
    except `use` and `seed`. The constructor should raise ValueError for an invalid option or an
    unsupported problem. The planner also calls it, so that error is reported before any training.

    Proposals must depend only on `problem`, `options` and the losses passed to `tell`, and never on
    the clock or a global random state. Trials are indexed from 0 in the order of their proposal.

    The capability attributes are optional, and their defaults apply whether or not a class
    inherits from this one. `reads`, `ends` and `stops` are read from the class. `learns`,
    `is_random` and `size` are read from the instance, so the constructor may set them.

    Attributes:
        reads: The fields of `Problem` that it searches: "space", "stages" or both (the default).
            A model must define at least one of them, and a replay requires "space". If empty, the
            optimizer is a baseline that does not tune the model.
        learns: Whether its proposals depend on the losses (default True). If False, thousands of
            proposals are requested at once, so that more of them can share a fit.
        ends: Whether it returns `Signal.DONE` without a budget (default False). A suite part
            with no budget gets the default trial budget unless all of its optimizers end.
        stops: Whether a baseline selects its round count by early stopping on the inner folds
            (default False). An optimizer with a non-empty `reads` always uses early stopping.
        is_random: Whether its proposals depend on `Problem.seed` (default True). If False, its
            runs have no search seed, and the analysis assumes no variance between searches. If
            False on the class, a `seed` in its suite table is rejected.
        size: The number of trials that it proposes without a budget, or None if that is unknown
            (the default). The planner uses it to estimate the work, and to reject a search that
            the default budget would truncate.
    """

    reads: Collection[str] = ("space", "stages")
    learns: bool = True
    ends: bool = False
    stops: bool = False
    is_random: bool = True
    size: int | None = None

    def ask(self) -> Proposal | Signal:
        """Return the next proposal, or a `Signal` if there is none.

        The harness calls this repeatedly before it calls `tell`, and may evaluate consecutive
        proposals in parallel. A sequential optimizer must therefore return `Signal.WAIT` while a
        proposal is pending.
        """

    def tell(self, trial: int, losses: Sequence[float] | None) -> None:
        """Receive the result of a proposal. Called once for each, in the order of the proposals.

        Args:
            trial: The index of the trial that the proposal started or continued.
            losses: The loss on each inner fold that has been scored so far, at the proposal's
                `rounds`, or None if the trial failed. Lower is better for every metric.
        """
