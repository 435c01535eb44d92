"""The optimizers that wrap a library's sampler: startup trials, and parity with the library."""

import math
import os
import subprocess
import sys

import hyperopt
import numpy as np
import optuna
import pytest
from flaml import CFO, tune

from bench.execution.scheduler import run_synchronously
from bench.optimizers.base import Problem
from bench.optimizers.search import SearchState
from bench.suite.schema import Budget
from optimizer_support import NUMERIC_SPACE, OPTIMIZERS, collect_proposals, compute_loss


def round_params(params):
    """Round a library's sample of `NUMERIC_SPACE` as boostbench does."""
    return {name: NUMERIC_SPACE[name].decode(value) for name, value in params.items()}


@pytest.mark.parametrize("name", ["optuna", "hyperopt", "cmaes", "cfo"])
def test_startup_trials_equal_first_random_trials(name):
    problem = Problem(NUMERIC_SPACE, seed=4, trials=25)
    proposals, random_proposals = (
        collect_proposals(name, problem, 4),
        collect_proposals("random", problem, 4),
    )
    assert proposals[:3] == random_proposals[:3]
    assert proposals[3] != random_proposals[3]


@pytest.mark.parametrize("name", ["optuna", "hyperopt", "cmaes", "cfo"])
def test_startup_trials_can_be_portfolio(name):
    portfolio = [{"x": 0.5, "n": 2}, {"x": 0.1, "n": 7}]
    proposals = collect_proposals(
        name, Problem(NUMERIC_SPACE, 4, portfolio=portfolio), 3, startup="portfolio"
    )
    assert proposals[:2] == portfolio
    assert proposals[2] not in portfolio


@pytest.mark.parametrize("sampler", ["RandomSampler", "NSGAIISampler", "QMCSampler"])
def test_sampler_does_not_repeat_startup_trials_or_other_seeds(sampler):
    first, second = (
        collect_proposals("optuna", Problem(NUMERIC_SPACE, s), 8, sampler=sampler) for s in (0, 1)
    )
    assert len({params["x"] for params in first + second}) == 16


@pytest.mark.parametrize("name", ["random", "optuna", "hyperopt", "cmaes", "cfo"])
def test_larger_budget_extends_proposals_of_smaller_budget(name):
    expected = collect_proposals(name, Problem(NUMERIC_SPACE, 4, trials=30), 8)
    for trials in (2, 5, 8):
        assert (
            collect_proposals(name, Problem(NUMERIC_SPACE, 4, trials=trials), trials)
            == expected[:trials]
        )


@pytest.mark.parametrize("sampler", ["TPESampler", "CmaEsSampler", "NSGAIISampler"])
def test_optuna_with_library_startup_matches_library(sampler):
    def evaluate_sample(trial):
        x, n = trial.suggest_float("x", 0.01, 1, log=True), trial.suggest_int("n", 1, 9)
        return compute_loss(round_params({"x": x, "n": n}))

    study = optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=4))
    study.optimize(evaluate_sample, n_trials=25)
    proposals = collect_proposals(
        "optuna", Problem(NUMERIC_SPACE, seed=4), 25, startup="library", sampler=sampler
    )
    assert proposals == [round_params(trial.params) for trial in study.trials]


@pytest.mark.parametrize("pruner", ["MedianPruner", "SuccessiveHalvingPruner", "HyperbandPruner"])
def test_optuna_pruning_matches_library(pruner):
    checkpoints, problem = [10, 30, 90], Problem(NUMERIC_SPACE, 3, 25, checkpoints=[10, 30, 90])
    resources = {"min_resource": 10, "reduction_factor": 3}
    options = {
        "SuccessiveHalvingPruner": resources,
        "HyperbandPruner": resources | {"max_resource": 91},
    }

    def evaluate_sample(trial):
        x, n = trial.suggest_float("x", 0.01, 1, log=True), trial.suggest_int("n", 1, 9)
        final_loss = compute_loss(round_params({"x": x, "n": n}))
        for rounds in checkpoints:
            trial.report(final_loss + 1 / rounds, rounds)
            if trial.should_prune():
                raise optuna.TrialPruned
        return final_loss

    def evaluate(trial, folds):
        yield []
        trial.losses.append(compute_loss(trial.params) + 1 / (trial.checkpoint or math.inf))
        return []

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=3),
        pruner=getattr(optuna.pruners, pruner)(**options.get(pruner, {})),
        study_name="3",
    )
    study.optimize(evaluate_sample, 25)
    search, optimizer = SearchState(), OPTIMIZERS["optuna"](problem, "library", pruner=pruner)
    run_synchronously(search.run_optimizer(optimizer, problem, Budget(trials=25), evaluate))
    pruned = optuna.trial.TrialState.PRUNED
    expected = [
        (round_params(t.params), t.last_step if t.state == pruned else None) for t in study.trials
    ]
    assert [(trial.params, trial.checkpoint) for trial in search.trials] == expected
    assert {trial.status for trial in search.trials} == {"ok", "dropped"}


def test_optuna_reports_missing_sampler_package_on_construction(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match=r"GPSampler requires a package.*torch"):
        OPTIMIZERS["optuna"](Problem(NUMERIC_SPACE, seed=0), sampler="GPSampler")


def test_hyperopt_with_library_startup_matches_library():
    expected = []

    def evaluate_sample(params):
        expected.append(round_params(params))
        return compute_loss(expected[-1])

    space = {
        "x": hyperopt.hp.loguniform("x", math.log(0.01), 0),
        "n": hyperopt.hp.uniform("n", 0.5, 9.5),
    }
    generator = np.random.default_rng(4)
    hyperopt.fmin(evaluate_sample, space, hyperopt.tpe.suggest, 30, rstate=generator, verbose=False)
    assert (
        collect_proposals("hyperopt", Problem(NUMERIC_SPACE, seed=4), 30, startup="library")
        == expected
    )


def test_cfo_with_library_startup_matches_library():
    expected = []

    def evaluate_sample(params):
        expected.append(round_params(params))
        return {"loss": compute_loss(expected[-1])}

    space = {"x": tune.loguniform(0.01, 1), "n": tune.randint(1, 10)}
    searcher = CFO("loss", "min", space, low_cost_partial_config={"n": 1}, seed=4)
    tune.run(evaluate_sample, search_alg=searcher, num_samples=25, verbose=0)
    problem = Problem(NUMERIC_SPACE, seed=4)
    assert (
        collect_proposals("cfo", problem, len(expected), startup="library", low_cost={"n": 1})
        == expected
    )
    assert len(expected) > 15


def test_cfo_starts_at_low_cost_bounds():
    problem = Problem(NUMERIC_SPACE, seed=4, cost_powers={"x": -0.6, "n": 1.0})
    assert collect_proposals("cfo", problem, 1, startup="library") == [{"x": 1.0, "n": 1}]


@pytest.mark.slow
def test_smac_is_reproducible_across_processes_and_writes_no_files(tmp_path):
    script = (
        "from bench.optimizers import contract, smac\n"
        "problem = contract._build_problem(contract.DEFAULT_SPACE, seed=0)\n"
        "print(contract._collect_proposals(smac.Smac(problem, challengers=100), problem, 0))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
    assert not list(tmp_path.iterdir())
