"""Grid search and stepwise search."""

import pytest

from bench.optimizers.base import Problem
from bench.suite.space import Dimension
from optimizer_support import OPTIMIZERS, collect_proposals


def test_grid_proposes_every_point_once():
    space = {"x": Dimension(choices=[0.1, 0.2]), "n": Dimension(low=1, high=9)}
    expected = [{"x": x, "n": n} for x in (0.1, 0.2) for n in (1, 5, 9)]
    assert collect_proposals("grid", Problem(space, 0), 99) == expected


def test_oversized_grid_is_sampled_with_budget_and_rejected_without():
    space = {f"p{index}": Dimension(choices=list(range(10))) for index in range(12)}
    proposals = collect_proposals("grid", Problem(space, 0, trials=50), 50)
    assert len(set(map(str, proposals))) == 50
    assert len({params["p0"] for params in proposals}) > 1
    with pytest.raises(ValueError, match="1,000,000,000,000 points"):
        OPTIMIZERS["grid"](Problem(space, 0))


def test_stepwise_keeps_best_values_of_earlier_stages():
    stages = [{"n": Dimension(choices=[2, 4, 8])}, {"x": Dimension(choices=[0.9, 0.2])}]
    stages.append({"n": Dimension(choices=[5])})
    assert collect_proposals("stepwise", Problem({}, 0, stages=stages), 99)[3:] == [
        {"n": 4, "x": 0.9},
        {"n": 4, "x": 0.2},
        {"n": 5, "x": 0.2},
    ]
