"""A search space accepts Optuna's and SciPy's distributions."""

import tomllib
from itertools import islice

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy import stats

from bench.optimizers.base import Problem
from bench.optimizers.random import iter_random_params
from bench.suite.loader import parse_suite, serialize_suite
from bench.suite.schema import ModelSpec
from support import make_suite, run


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (FloatDistribution(1e-3, 1, log=True), {"low": 0.001, "high": 1.0, "log": True}),
        (FloatDistribution(0, 1, step=0.25), {"low": 0.0, "high": 1.0, "step": 0.25}),
        (IntDistribution(2, 64, log=True), {"low": 2, "high": 64, "log": True}),
        (IntDistribution(2, 9, step=3), {"low": 2, "high": 8, "step": 3}),
        (IntDistribution(5, 5), [5]),
        (CategoricalDistribution([None, "a"]), ["None", "a"]),
        (stats.uniform(0.5, 0.25), {"low": 0.5, "high": 0.75}),
        (stats.Uniform(a=0.5, b=0.75), {"low": 0.5, "high": 0.75}),
        (stats.randint(4, 9), {"low": 4, "high": 8, "step": 1}),
    ],
)
def test_distribution_becomes_equivalent_dimension(distribution, expected):
    assert ModelSpec(space={"x": distribution}).model_dump()["space"] == {"x": expected}


@pytest.mark.parametrize(
    "distribution", [stats.expon(scale=3), stats.poisson(4), stats.loguniform(1, 100, loc=50)]
)
def test_samples_follow_other_scipy_distributions(distribution):
    problem = Problem(ModelSpec(space={"x": distribution}).space, seed=0)
    samples = [params["x"] for params in islice(iter_random_params(problem), 500)]
    for value in distribution.ppf([0.1, 0.3, 0.5, 0.7, 0.9]):
        fraction = sum(sample <= value for sample in samples) / len(samples)
        assert fraction == pytest.approx(distribution.cdf(value), abs=0.06)


@pytest.mark.slow
def test_distributions_are_searched_and_stored(csv):
    space = {
        "learning_rate": stats.lognorm(0.5, scale=0.1),
        "num_leaves": stats.poisson(9, loc=2),
        "reg_lambda": IntDistribution(0, 9),
    }
    optimizers = ["optuna", "hyperopt", "race", "grid"]
    suite = make_suite(protocol={"outer": {"holdout": 0.3}}, model={"lightgbm": {"space": space}})
    results = run(suite, optimizers=optimizers, trials=5)
    assert set(results.runs.status) == {"ok"}
    assert results.trials.params.str.contains(r'"reg_lambda": \d\.0\b').all()
    stored_suite = parse_suite(tomllib.loads(serialize_suite(results.suite)), "suite.toml")
    assert stored_suite.part[0].model == results.suite.part[0].model
