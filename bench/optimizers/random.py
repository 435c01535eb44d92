"""Random search and portfolio search, and the Optuna study helpers that they sample with."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import optuna

from bench.optimizers.base import Problem
from bench.optimizers.fixed import FixedSequenceOptimizer
from bench.suite.space import Dimension, Params, Space


class RandomSearch(FixedSequenceOptimizer):
    """`random`: independent samples from the space."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(iter_random_params(problem))


class PortfolioSearch(FixedSequenceOptimizer):
    """`portfolio`: each configuration of the model's portfolio, and no further trials."""

    ends = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(configurations := build_portfolio_params(problem))
        self.size = len(configurations)


def iter_random_params(problem: Problem) -> Iterator[Params]:
    """Yield an infinite sequence of samples from `problem.space`, by Optuna's RandomSampler."""
    study = create_study(optuna.samplers.RandomSampler(problem.seed))
    while True:
        yield suggest_params(study.ask(), problem.space)


def build_portfolio_params(problem: Problem) -> list[Params]:
    """Return the distinct configurations of `problem.portfolio`, sampling omitted dimensions."""
    if not problem.portfolio:
        raise ValueError("the model has no portfolio for the parameters in its `space`")
    study = create_study(optuna.samplers.RandomSampler(problem.seed))
    configurations: list[Params] = []
    for partial_params in problem.portfolio:
        enqueue_params(study, problem.space, partial_params)
        if (params := suggest_params(study.ask(), problem.space)) not in configurations:
            configurations.append(params)
    return configurations


def create_study(sampler: optuna.samplers.BaseSampler, **options: Any) -> optuna.Study:
    """Create an in-memory study that minimizes, without Optuna's log message."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        return optuna.create_study(sampler=sampler, **options)
    finally:
        optuna.logging.set_verbosity(verbosity)


def enqueue_params(study: optuna.Study, space: Space, params: Params) -> None:
    """Fix the values of `params` in the next trial of `study`."""
    codes = {name: space[name].encode(value) for name, value in params.items()}
    study.enqueue_trial(
        {
            name: _get_choice_labels(choices)[code] if (choices := space[name].choices) else code
            for name, code in codes.items()
        }
    )


def suggest_params(trial: optuna.Trial, space: Space) -> Params:
    """Sample a value from `trial` for each dimension of `space` whose condition holds."""
    params: Params = {}
    for name, dimension in space.items():
        if dimension.is_active(params):
            params[name] = dimension.decode(suggest_value(trial, name, dimension))
    return params


def suggest_value(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    """Sample the parameter `name` from `trial`, and return its code for `dimension.decode`."""
    if dimension.choices:
        labels = _get_choice_labels(dimension.choices)
        return labels.index(trial.suggest_categorical(name, labels))
    dimension = dimension.sampling_dimension
    low, high = dimension.bounds
    value: float = (
        trial.suggest_int(name, low, high, step=int(dimension.step or 1), log=dimension.log)
        if dimension.is_integer
        else trial.suggest_float(name, low, high, step=dimension.step, log=dimension.log)
    )
    if not math.isclose(min(max(value, low), high), value):
        raise ValueError(f"the sampler proposed {name} = {value!r}, outside [{low}, {high}].")
    return value


def _get_choice_labels(choices: list[Any]) -> Sequence[Any]:
    """Return `choices`, or their indices if Optuna cannot store or distinguish them."""
    scalars = {choice for choice in choices if isinstance(choice, str | int | float)}
    return choices if len(scalars) == len(choices) else range(len(choices))
