"""The contract test for the `Optimizer` protocol, which plug-in authors can call in their tests."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.execution.job import FitResult
from bench.execution.scheduler import FitCoroutine, run_synchronously
from bench.hashing import compute_hash
from bench.optimizers.base import Optimizer, Problem, Proposal
from bench.optimizers.search import SearchState, Trial
from bench.suite.schema import Budget
from bench.suite.space import Dimension, Space

DEFAULT_SPACE: Space = {
    "kind": Dimension(choices=["plain", "sampled", "other"]),
    "rate": Dimension(low=0.001, high=0.5, log=True),
    "depth": Dimension(low=2, high=9),
    "leaf": Dimension(low=5, high=52, step=5),
    "share": Dimension(low=0.5, high=1.0, step=0.1, when={"kind": ["sampled"]}),
}
_TRIAL_COUNT = 20
_FOLD_COUNT = 3


def check_optimizer(
    optimizer: Callable[..., Optimizer], space: Space = DEFAULT_SPACE, seed: int = 0, **options: Any
) -> list[Proposal]:
    """Check that `optimizer` follows the protocol, on synthetic losses and without any training.

    The same search runs twice, under different global random states. It has up to 20 trials, of
    which every sixth fails, 3 folds, and checkpoints at 10 and 30 rounds. Its stages, portfolio
    and cost powers are derived from `space`.

    Args:
        optimizer: The optimizer's class, or a factory with the signature of its constructor.
        space: The search space. The default has choices, a logarithmic range, an integer range, a
            stepped range and a conditional dimension.
        seed: The value of `Problem.seed`.
        **options: Keyword arguments for the constructor.

    Returns:
        The proposals of one search, in order.

    Raises:
        AssertionError: There are no proposals, the two searches differ, a value is outside `space`
            or violates its condition, or `ask` breaks a rule of `Proposal` or `Signal`.
    """
    problem = _build_problem(space, seed)
    proposals, repeated_proposals = (
        _collect_proposals(optimizer(problem, **options), problem, global_seed)
        for global_seed in (1, 2)
    )
    assert proposals, "`ask` returned no Proposal."
    assert proposals == repeated_proposals, (
        "Proposals must depend only on `problem` and the losses, but two identical searches "
        "differ. Draw all random numbers from a generator that is seeded with `problem.seed`."
    )
    for proposal in proposals:
        for name in proposal.params:
            assert space[name].is_active(proposal.params), (
                f"{name!r} is allowed only when {space[name].when}, got {proposal.params}."
            )
    return proposals


def _build_problem(space: Space, seed: int) -> Problem:
    """Return a problem on `space` that sets every field that an optimizer may read."""
    parent_names = {parent for dimension in space.values() for parent in dimension.when}
    linked = {name: d for name, d in space.items() if name in parent_names or d.when}
    stages = [{name: dimension} for name, dimension in space.items() if name not in linked]
    if linked:
        stages.append(linked)
    portfolio = [
        {name: dimension.points(2)[index] for name, dimension in list(space.items())[:3]}
        for index in (0, -1)
    ]
    cost_powers = {name: 1.0 for name, dimension in space.items() if dimension.is_integer}
    return Problem(space, seed, _TRIAL_COUNT, _FOLD_COUNT, stages, portfolio, cost_powers, (10, 30))


def _collect_proposals(optimizer: Optimizer, problem: Problem, global_seed: int) -> list[Proposal]:
    """Run a search whose losses are a hash of each trial's parameters, and return its proposals."""
    random.seed(global_seed)
    np.random.seed(global_seed)
    search, proposals, index_by_trial_id = SearchState(), list[Proposal](), dict[int, int]()

    def evaluate_trial(trial: Trial, folds: range) -> FitCoroutine[list[FitResult]]:
        yield []
        continued_index = index_by_trial_id.get(id(trial))
        trial_index = index_by_trial_id.setdefault(id(trial), len(index_by_trial_id))
        fold_count = None if folds == range(_FOLD_COUNT) else folds.stop
        proposals.append(Proposal(trial.params, fold_count, continued_index, trial.checkpoint))
        if trial_index % 6 == 1:
            trial.error = "simulated failure"
        else:
            loss = int(compute_hash(trial.params)[:4], 16) / 16**4
            loss += 1 / trial.checkpoint if trial.checkpoint else 0
            trial.losses += [loss + fold / 10 for fold in folds]
        return []

    budget = Budget(trials=problem.trials)
    try:
        run_synchronously(search.run_optimizer(optimizer, problem, budget, evaluate_trial))
    except (ValueError, TypeError) as error:
        raise AssertionError(error) from error
    return proposals
