"""The racing optimizer, and the Gaussian process that selects its configurations.

The incumbent is the best trial that has been scored on all folds. A trial's loss differences are
its fold losses minus those of the incumbent on the same folds.
"""

import math
from collections import deque
from collections.abc import Sequence
from statistics import fmean, variance

import numpy as np
from scipy.stats import rankdata
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from threadpoolctl import ThreadpoolController

from bench.metrics import Array
from bench.optimizers.base import Optimizer, Problem, Proposal, Signal
from bench.optimizers.random import build_portfolio_params
from bench.suite.space import Dimension, Params, active, is_number

_PRUNING_THRESHOLD = 0.5
"""The mean loss difference above which a trial is pruned, in standard errors."""
_CANDIDATE_COUNT = 160
_MEAN_MUTATED_DIMENSIONS = 3.5
"""The expected number of dimensions in which a candidate differs from the incumbent, at most."""
_BOUNDARY_MARGIN = 0.15
"""Samples extend this far beyond [0, 1] and are clipped, since the optimum is often at a bound."""
_KERNEL = Matern(length_scale=0.5, nu=2.5)
_SINGLE_FOLD_NOISE_VARIANCE = 0.2
_EXPLORATION_WEIGHT = 2.5
_COST_PENALTY = 8.0
"""Divided by the trial count, this is the weight of a candidate's log training cost."""
_MAX_OBSERVATIONS = 200
"""The Gaussian process uses only the latest trials, since its cost is cubic in their number."""
_THREAD_POOLS = ThreadpoolController()


class RacingOptimizer(Optimizer):
    """`race`: the portfolio, then a local search. A trial is pruned fold by fold if it is worse."""

    reads = ("space",)

    def __init__(self, problem: Problem) -> None:
        self._fold_count = problem.folds
        self._portfolio = deque(build_portfolio_params(problem) if problem.portfolio else [])
        self._proposer = GaussianProcessProposer(problem)
        self._current_params: Params = {}
        self._trial_losses: list[Sequence[float] | None] = []
        self._incumbent_index: int | None = None
        self._difference_variances: list[float] = []
        self._next_response: Proposal | Signal | None = None

    def ask(self) -> Proposal | Signal:
        response = self._next_response or self._start_trial()
        self._next_response = Signal.WAIT if isinstance(response, Proposal) else response
        if self._fold_count == 1 and self._portfolio:  # Nothing is pruned, so trials can overlap.
            self._next_response = None
        return response

    def tell(self, trial: int, losses: Sequence[float] | None) -> None:
        if losses and len(losses) < self._fold_count and not self._should_prune(losses):
            self._next_response = Proposal(self._current_params, len(losses) + 1, trial)
            return
        self._next_response = None
        self._trial_losses.append(losses)
        if losses and len(differences := self._compute_differences(losses)) > 1:
            self._difference_variances.append(variance(differences))
        is_complete = losses and len(losses) == self._fold_count
        if is_complete and (not differences or fmean(differences) < 0):
            self._incumbent_index = trial

    def _start_trial(self) -> Proposal | Signal:
        params = self._portfolio.popleft() if self._portfolio else self._sample_params()
        if params is None:
            return Signal.DONE
        self._current_params = params
        self._proposer.add_trial(params)
        # Pruning needs a variance estimate, so the first two trials run on all folds.
        return Proposal(params, 1 if self._difference_variances else None)

    def _sample_params(self) -> Params | None:
        mean_differences = [
            fmean(self._compute_differences(losses)) if losses else math.inf
            for losses in self._trial_losses
        ]
        fold_counts = np.array([len(losses) if losses else 1 for losses in self._trial_losses])
        return self._proposer.propose_params(self._incumbent_index, mean_differences, fold_counts)

    def _compute_differences(self, losses: Sequence[float]) -> list[float]:
        """Return the loss differences of `losses`, or an empty list if there is no incumbent."""
        index = self._incumbent_index
        best_losses = None if index is None else self._trial_losses[index]
        return [loss - best for loss, best in zip(losses, best_losses or (), strict=False)]

    def _should_prune(self, losses: Sequence[float]) -> bool:
        # The standard error of a mean over some of the folds, with finite population correction.
        variance_factor = 1 / len(losses) - 1 / self._fold_count
        standard_error = math.sqrt(fmean(self._difference_variances) * variance_factor)
        return fmean(self._compute_differences(losses)) > _PRUNING_THRESHOLD * standard_error


class GaussianProcessProposer:
    """Selects a mutation of the incumbent by a Gaussian process on the ranks of the trials.

    A point is a configuration with each dimension scaled to [0, 1].
    """

    def __init__(self, problem: Problem) -> None:
        self._space, self._cost_powers = problem.space, problem.cost_powers
        self._generator = np.random.default_rng(problem.seed)
        self._trial_params: list[Params] = []
        self._trial_points: list[Array] = []

    def add_trial(self, params: Params) -> None:
        self._trial_params.append(params)
        point = [
            dimension.to_unit_interval(params[name]) if name in params else 0.5
            for name, dimension in self._space.items()
        ]
        self._trial_points.append(np.array(point))

    def propose_params(
        self, incumbent_index: int | None, mean_differences: Sequence[float], fold_counts: Array
    ) -> Params | None:
        """Return a new configuration, or None if every candidate has been tried.

        `mean_differences` and `fold_counts` have one element for each earlier trial.
        """
        shape = _CANDIDATE_COUNT, len(self._space)
        # If every mutation has been tried, the second pass samples all dimensions.
        for mutation_rate in (min(0.5, _MEAN_MUTATED_DIMENSIONS / len(self._space)), 1.0):
            points = self._generator.uniform(-_BOUNDARY_MARGIN, 1 + _BOUNDARY_MARGIN, shape)
            points = points.clip(0, 1)
            if incumbent_index is not None:
                is_mutated = self._generator.random(shape) < mutation_rate
                points = np.where(is_mutated, points, self._trial_points[incumbent_index])
                self._round_discrete_dimensions(points)
                acquisition = self._compute_acquisition(points, mean_differences, fold_counts)
                points = points[np.argsort(acquisition, kind="stable")]
            for point in points:
                values = {
                    name: dimension.from_unit_interval(position)
                    for (name, dimension), position in zip(self._space.items(), point, strict=True)
                }
                if (params := active(self._space, values)) not in self._trial_params:
                    return params
        return None

    def _round_discrete_dimensions(self, points: Array) -> None:
        """Round the coordinates of `points` to the nearest choice or level, in place."""
        for column, dimension in zip(points.T, self._space.values(), strict=True):
            if dimension.discrete_values:
                step_count = len(dimension.discrete_values) - 1
                column[:] = np.round(column * step_count) / max(step_count, 1)

    def _compute_acquisition(
        self, points: Array, mean_differences: Sequence[float], fold_counts: Array
    ) -> Array:
        """Return the lower confidence bound on each point's rank, plus a decaying cost penalty."""
        recent = slice(-_MAX_OBSERVATIONS, None)
        ranks = rankdata(mean_differences[recent])
        noise_variances = _SINGLE_FOLD_NOISE_VARIANCE / fold_counts[recent]
        surrogate = GaussianProcessRegressor(_KERNEL, alpha=noise_variances, optimizer=None)
        with _THREAD_POOLS.limit(limits=1):
            surrogate.fit(self._trial_points[recent], (ranks - ranks.mean()) / (ranks.std() or 1))
            mean, std = surrogate.predict(points, return_std=True)
        log_cost = sum(
            self._cost_powers[name] * _compute_log_values(dimension, column)
            for (name, dimension), column in zip(self._space.items(), points.T, strict=True)
            if name in self._cost_powers
        )
        cost_penalty = _COST_PENALTY / len(mean_differences) * log_cost
        # Rounding keeps floating-point differences between CPUs from breaking ties.
        return np.asarray(mean - _EXPLORATION_WEIGHT * std + cost_penalty).round(9)


def _compute_log_values(dimension: Dimension, positions: Array) -> Array:
    """Return the log of the value at each of `positions`, or zeros unless all values are positive.

    A value of 0 or less says nothing about cost: a depth of 0 may mean "unlimited".
    """
    if not all(is_number(value) and value > 0 for value in dimension.choices or dimension.bounds):
        return np.zeros(len(positions))
    return np.array([math.log(dimension.from_unit_interval(position)) for position in positions])
