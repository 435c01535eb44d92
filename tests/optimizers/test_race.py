"""The racing optimizer, and the portfolios that it starts from."""

import json
import math
import pkgutil
from itertools import islice

import pytest

from bench import catalog
from bench.optimizers.base import Problem, Signal
from bench.optimizers.race import RacingOptimizer
from bench.optimizers.random import iter_random_params
from bench.suite.space import Dimension
from support import BOOSTERS, get_scores, make_suite, make_table, run

INTEGER_SPACE = {"n": Dimension(low=1, high=1000, log=True)}


def run_race(problem, get_losses, trial_count):
    """Return each trial's `n` and fold count. `get_losses` maps `n` to its losses or None."""
    optimizer, history = RacingOptimizer(problem), []
    while (response := optimizer.ask()) is not Signal.DONE:
        if response.trial is None and len(history) == trial_count:
            break
        assert optimizer.ask() is Signal.WAIT
        assert response.trial in (None, len(history) - 1), "only the latest trial may be continued"
        n, folds = response.params["n"], response.folds or problem.folds
        history[len(history) - (response.trial is not None) :] = [(n, folds)]
        losses = get_losses(n)
        optimizer.tell(len(history) - 1, losses and losses[:folds])
    return history


def test_race_prunes_trial_worse_than_incumbent_on_same_folds():
    losses = {
        1: [1.0, 5.0, 3.0],
        2: [1.1, 5.2, 3.3],  # Its loss differences have a standard deviation of 0.1.
        3: [1.2, 0.0, 0.0],
        4: [1.03, 5.2, 0.0],
        5: [1.03, 4.9, 2.0],  # Worse on fold 0, within the threshold; then the incumbent.
        6: None,
        7: [1.0, 5.9, 0.0],
    }
    problem = Problem(INTEGER_SPACE, 0, folds=3, portfolio=[{"n": n} for n in losses])
    expected = [(1, 3), (2, 3), (3, 1), (4, 2), (5, 3), (6, 1), (7, 2)]
    assert run_race(problem, losses.get, 7) == expected


def test_race_has_no_incumbent_after_failed_first_trial():
    problem = Problem(INTEGER_SPACE, 0, folds=3, portfolio=[{"n": n} for n in (1, 2, 3, 4)])
    history = run_race(problem, lambda n: None if n == 1 else [n, n, n], 4)
    assert history == [(1, 3), (2, 3), (3, 3), (4, 1)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("power", [1.0, -1.0])
def test_race_starts_with_cheap_trials_and_reaches_expensive_optimum(seed, power):
    def compute_log_cost(n):
        return power * math.log(n / 1000**0.5, 1000) + 0.5  # From 0 to 1.

    problem = Problem(INTEGER_SPACE, seed, folds=2, portfolio=[{"n": 32}], cost_powers={"n": power})
    costs = [
        compute_log_cost(n) for n, _ in run_race(problem, lambda n: [-compute_log_cost(n)] * 2, 50)
    ]
    assert max(costs[1:6]) < 0.5
    assert max(costs) > 0.9


def test_race_avoids_region_of_failed_trials():
    history = run_race(
        Problem(INTEGER_SPACE, 0, folds=2), lambda n: None if n > 100 else [abs(n - 30)] * 2, 30
    )
    assert sum(n > 100 for n, _ in history) < 5  # Random search would have about 10.


@pytest.mark.parametrize("seed", range(3))
def test_race_beats_random_search_with_triple_budget(seed):
    space = {f"x{index}": Dimension(low=0.0, high=1.0) for index in range(6)}

    def compute_loss(params):
        return sum((x - index / 5) ** 2 for index, x in enumerate(params.values()))

    problem = Problem(space, seed)
    optimizer, losses = RacingOptimizer(problem), []
    for trial in range(40):
        losses.append(compute_loss(optimizer.ask().params))
        optimizer.tell(trial, losses[-1:])
    assert min(losses) < min(map(compute_loss, islice(iter_random_params(problem), 120)))


def test_race_exhausts_small_space_without_duplicates():
    problem = Problem({"n": Dimension(choices=[1, 2, 3, 4])}, 0, folds=2, portfolio=[{"n": 2}] * 2)
    assert sorted(n for n, _ in run_race(problem, lambda n: [n, n], 50)) == [1, 2, 3, 4]


def test_race_improves_on_portfolio():
    problem = Problem(INTEGER_SPACE, 0, folds=3, portfolio=[{"n": n} for n in (2, 10, 900)])
    history = run_race(problem, lambda n: [abs(n - 100) + fold for fold in range(3)], 30)
    assert min(abs(n - 100) for n, folds in history if folds == 3) < 20


@pytest.mark.parametrize("name", BOOSTERS)
def test_portfolio_is_within_built_in_space(name):
    model = pkgutil.resolve_name(catalog.BOOSTERS[name])
    for params in model.portfolio:
        assert all(dimension.contains(params[key]) for key, dimension in model.space.items())
        assert params.keys() | model.cost_powers.keys() <= model.parameters.names.keys()


@pytest.mark.slow
def test_portfolio_is_projected_into_custom_space(csv):
    space = {
        "eta": {"low": 0.09, "high": 0.5},
        "max_depth": [3, 8],
        "subsample": {"low": 0.7, "high": 0.9},
        "alpha": {"low": 0, "high": 9},
        "max_bin": [32, 64],
    }
    config = make_suite(models=["xgboost"], optimizers=["portfolio"], budget={"trials": 3})
    trials = run(config | {"model": {"xgboost": {"space": space}}}).trials.query("fold == 0")
    configurations = [json.loads(params) for params in trials.params]
    expected = [(0.09, 3, 0.76, 0.0), (0.09, 3, 0.7, 0.0), (0.09, 3, 0.9, 0.0)]
    assert [
        (p["eta"], p["max_depth"], p["subsample"], p["alpha"]) for p in configurations
    ] == expected
    assert all(p["max_bin"] in (32, 64) for p in configurations)


@pytest.mark.slow
def test_race_fold_scores_match_portfolio_and_dropped_trials_are_not_selected(csv):
    keys = {"optimizers": ["race", "portfolio"], "budget": {"trials": 10}}
    protocol = {"outer": {"holdout": 0.3}, "inner": {"folds": 4}}
    results = run(make_suite(protocol=protocol, models=[*BOOSTERS], metric="logloss", **keys))
    runs = results.runs.set_index(["model", "optimizer"])
    for model, trials in get_scores(results, "trials").groupby("model"):
        race_trials, portfolio_trials = (
            trials[trials.optimizer == name] for name in keys["optimizers"]
        )
        assert (len(race_trials), len(portfolio_trials), set(race_trials.status)) == (
            10,
            8,
            {"ok", "dropped"},
        )
        for race_trial, portfolio_trial in zip(
            race_trials.itertuples(), portfolio_trials.itertuples(), strict=False
        ):
            folds = json.loads(race_trial.fold_scores)
            assert race_trial.params == portfolio_trial.params
            assert folds == json.loads(portfolio_trial.fold_scores)[: len(folds)]
            assert (len(folds) == 4) == (race_trial.status == "ok")
        assert runs.params[model, "race"] == race_trials.params[race_trials.cv_score.idxmin()]


def test_race_runs_without_portfolio(csv):
    results = run(make_suite(models=["knn"], optimizers=["race"], budget={"trials": 6}))
    assert list(results.runs[["status", "trials"]].itertuples(index=False)) == [("ok", 6)] * 2


@pytest.mark.slow
def test_race_is_default_search_for_table():
    results = run(make_table(), target="y", models=["lightgbm"], trials=2, seeds=[0])
    assert set(results.runs.query("status == 'ok'").optimizer) == {"stopped", "race", "blend"}


@pytest.mark.parametrize(
    ("dimension", "values"),
    [
        (Dimension(low=0.01, high=1.0, log=True), [0.01, 0.1, 1.0]),
        (Dimension(low=2, high=11, step=4), [2, 6, 10]),
        (Dimension(choices=["b", "a", False]), ["b", "a", False]),
    ],
)
def test_dimension_maps_to_and_from_unit_interval(dimension, values):
    assert [dimension.from_unit_interval(position) for position in (0, 0.5, 1)] == values
    assert list(map(dimension.to_unit_interval, values)) == pytest.approx([0, 0.5, 1])
