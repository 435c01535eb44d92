"""Grid search, and stepwise search over a sequence of small grids."""

import json
import math
import random
from collections import deque
from collections.abc import Iterator, Sequence
from statistics import fmean

from bench.optimizers.base import Optimizer, Problem, Proposal, Signal
from bench.optimizers.fixed import FixedSequenceOptimizer
from bench.suite.schema import MAX_TRIALS
from bench.suite.space import Params, Space, active

_MAX_CONSECUTIVE_DUPLICATES = 10_000
_STEPWISE_POINTS_PER_RANGE = 3


# The module and class name are hashed into the keys of recorded problems, so they cannot change.
class Grid(FixedSequenceOptimizer):
    """`grid`: every combination of the choices, the steps and `points` values of each other range.

    A grid that the budget may truncate is sampled without replacement, because its first points
    in order vary only the last dimensions.
    """

    ends = True

    def __init__(self, problem: Problem, points: int = 3) -> None:
        if type(points) is not int or not 2 <= points <= MAX_TRIALS:
            raise ValueError(
                f"`points` must be an integer from 2 to {MAX_TRIALS:,}, got {points!r}."
            )
        self.size = count_grid_points(problem.space, points)
        if problem.trials is None and self.size > MAX_TRIALS:
            raise ValueError(
                f"A grid must have at most {MAX_TRIALS:,} points, got {self.size:,} points. "
                "Set `budget.trials`, or reduce the `space`."
            )
        if not problem.is_timed and self.size <= (problem.trials or MAX_TRIALS):
            super().__init__(iter_grid_points(problem.space, points))
            self.is_random = False
        else:
            super().__init__(_sample_grid_points(problem.space, points, problem.seed))


class StepwiseSearch(Optimizer):
    """`stepwise`: a grid for each stage, with other values from the best of the previous stage."""

    reads, ends, is_random = ("stages",), True, False

    def __init__(self, problem: Problem) -> None:
        self.size = sum(
            count_grid_points(stage, _STEPWISE_POINTS_PER_RANGE) for stage in problem.stages
        )
        if self.size > MAX_TRIALS:
            raise ValueError(
                f"`stages` must have at most {MAX_TRIALS:,} points in total, got {self.size:,}."
            )
        self._stages = deque(problem.stages)
        self._best_params: Params = {}
        self._queued: deque[Params] = deque()
        self._pending: deque[Params] = deque()
        self._stage_results: list[tuple[float, Params]] = []

    def ask(self) -> Proposal | Signal:
        if not self._queued:
            if self._pending:
                return Signal.WAIT
            if not self._stages:
                return Signal.DONE
            if self._stage_results:
                _, self._best_params = min(self._stage_results, key=lambda result: result[0])
            stage, self._stage_results = self._stages.popleft(), []
            fixed = {name: value for name, value in self._best_params.items() if name not in stage}
            self._queued += iter_grid_points(stage, _STEPWISE_POINTS_PER_RANGE, fixed)
        self._pending.append(self._queued.popleft())
        return Proposal(self._pending[-1])

    def tell(self, trial: int, losses: Sequence[float] | None) -> None:
        params = self._pending.popleft()
        if losses is not None:
            self._stage_results.append((fmean(losses), params))


def iter_grid_points(
    space: Space, points_per_range: int, fixed_params: Params | None = None
) -> Iterator[Params]:
    """Yield `fixed_params` with each grid point of `space`. The last dimension varies fastest."""
    fixed_params = fixed_params or {}
    if not space:
        yield fixed_params
        return
    (name, dimension), *remaining = space.items()
    is_active = dimension.is_active(fixed_params)
    for params in [{name: v} for v in dimension.points(points_per_range)] if is_active else [{}]:
        yield from iter_grid_points(dict(remaining), points_per_range, fixed_params | params)


def count_grid_points(space: Space, points_per_range: int) -> int:
    """Count the grid points of `space`, enumerating only the dimensions that conditions name."""
    parent_names = {name for dimension in space.values() for name in dimension.when}
    parents = {name: dimension for name, dimension in space.items() if name in parent_names}
    point_counts = [
        (dimension, len(dimension.points(points_per_range)))
        for name, dimension in space.items()
        if name not in parent_names
    ]
    return sum(
        math.prod(count for dimension, count in point_counts if dimension.is_active(parent_params))
        for parent_params in iter_grid_points(parents, points_per_range)
    )


def _sample_grid_points(space: Space, points_per_range: int, seed: int) -> Iterator[Params]:
    """Yield distinct random grid points, until a long run of duplicates shows that none is left."""
    axes = {name: dimension.points(points_per_range) for name, dimension in space.items()}
    generator, seen, duplicate_count = random.Random(seed), set[str](), 0
    while duplicate_count < max(_MAX_CONSECUTIVE_DUPLICATES, 20 * len(seen)):
        params = active(space, {name: generator.choice(axis) for name, axis in axes.items()})
        duplicate_count += 1
        if (params_json := json.dumps(params)) not in seen:
            seen.add(params_json)
            duplicate_count = 0
            yield params
