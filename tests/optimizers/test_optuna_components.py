"""Users' Optuna samplers and pruners as optimizers: parity with Optuna, seeds and storage."""

import random
import re
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna import pruners, samplers

import bench
from bench.execution.scheduler import run_synchronously
from bench.optimizers.base import Problem
from bench.optimizers.contract import check_optimizer
from bench.optimizers.optuna import Optuna
from bench.optimizers.search import SearchState
from bench.suite.schema import Budget
from bench.suite.space import Dimension
from optimizer_support import NUMERIC_SPACE, OPTIMIZERS, collect_proposals, compute_loss
from support import ROOT, assert_same_scores, get_summary, make_suite, run, run_cli

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

REPLAY = {"replay": "standard", "models": ["lightgbm"], "datasets": ["titanic"], "seeds": 2}
FINITE_SPACE = {"n": Dimension(choices=[3, 2, 1, 0]), "x": Dimension(low=0.1, high=0.3, step=0.1)}


class UniformSampler(samplers.RandomSampler):
    """Draws `x` from `generator`, or from a new unseeded generator. It has no `seed` parameter."""

    def __init__(self, generator=None):
        super().__init__()
        self.generator = generator

    def sample_independent(self, study, trial, name, distribution):
        if name != "x":
            return super().sample_independent(study, trial, name, distribution)
        return self.draw_value()

    def draw_value(self):
        return (self.generator or np.random.default_rng()).uniform(0.01, 1)


class GlobalStateSampler(UniformSampler):
    def draw_value(self):
        return (np.random.uniform(0.01, 1) + random.uniform(0.01, 1)) / 2


class SeedAttributeSampler(UniformSampler):
    def __init__(self):
        super().__init__()
        self._seed = 7

    def draw_value(self):
        self._seed += 1
        return np.random.default_rng(self._seed).uniform(0.01, 1)


def propose(sampler, seed=4, count=12, space=NUMERIC_SPACE):
    problem = Problem(space, seed)
    return collect_proposals("optuna", problem, count, startup="library", sampler=sampler)


def write_documented_files():
    page = (ROOT / "docs/integrations.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(content, encoding="utf-8")


def get_replayed_trials(results, optimizer):
    trials = results.trials[results.trials.optimizer == optimizer]
    return trials.drop(columns="optimizer").reset_index(drop=True)


@pytest.mark.parametrize(
    "factory",
    [
        partial(samplers.TPESampler, n_startup_trials=4),
        partial(samplers.CmaEsSampler, popsize=4),
        partial(samplers.NSGAIISampler, population_size=4),
        partial(samplers.QMCSampler, scramble=True),
    ],
)
def test_instance_and_class_match_library_with_search_seed(factory):
    def evaluate_sample(trial):
        sample = {
            "x": trial.suggest_float("x", 0.01, 1, log=True),
            "n": trial.suggest_int("n", 1, 9),
        }
        expected.append({name: NUMERIC_SPACE[name].decode(sample[name]) for name in sample})
        return compute_loss(expected[-1])

    expected = []
    optuna.create_study(sampler=factory(seed=4)).optimize(evaluate_sample, n_trials=12)
    for sampler in (factory, factory(), factory(seed=99)):
        assert propose(sampler) == expected


@pytest.mark.parametrize(
    "sampler",
    [
        UniformSampler,
        GlobalStateSampler,
        SeedAttributeSampler,
        UniformSampler(np.random.default_rng(0)),
        UniformSampler(np.random.RandomState()),
        UniformSampler(random.Random(0)),
        partial(UniformSampler, generator=np.random.default_rng(0)),
        lambda seed: UniformSampler(),
    ],
)
def test_every_random_source_depends_only_on_search_seed(sampler):
    np.random.seed(0)
    first, other, repeated = (propose(sampler, seed) for seed in (4, 500, 4))
    assert first == repeated
    assert len({params["x"] for params in first + other}) == 24
    assert np.random.random() == np.random.RandomState(0).random()
    assert np.random.default_rng().random() != np.random.default_rng().random()


def test_finite_samplers_use_choice_values_and_end_search():
    grid = propose(samplers.GridSampler({"n": [0, 1], "x": [0.2]}), space=FINITE_SPACE)
    assert sorted(params["n"] for params in grid) == [0, 1]
    proposals = propose(samplers.BruteForceSampler, count=20, space=FINITE_SPACE)
    assert len(proposals) == len({tuple(params.values()) for params in proposals}) == 12


def test_required_search_space_gets_optuna_distributions():
    def create_sampler(search_space):
        received.update(search_space)
        return samplers.RandomSampler()

    received = {}
    propose(create_sampler, count=1)
    assert received == {
        "x": optuna.distributions.FloatDistribution(0.01, 1, log=True),
        "n": optuna.distributions.IntDistribution(1, 9),
    }


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_sampler_values_are_not_silently_reinterpreted():
    sampler = samplers.PartialFixedSampler({"n": 20}, samplers.RandomSampler())
    with pytest.raises(ValueError, match=r"n = 20, outside \[1, 9\]"):
        propose(sampler)
    with pytest.raises(ValueError, match="its own values for 'n'"):
        propose(sampler, space={"n": Dimension(low=10, high=50, levels=30)})


def test_wilcoxon_pruner_matches_library_on_folds():
    def compute_fold_loss(params, fold):
        return compute_loss(params) * (1 + fold / 10)

    def evaluate_sample(trial):
        params = {"n": trial.suggest_int("n", 1, 9), "x": 0.2}
        for fold in range(5):
            trial.report(compute_fold_loss(params, fold), fold)
            if trial.should_prune():
                raise optuna.TrialPruned
        return np.mean([compute_fold_loss(params, fold) for fold in range(6)])

    def evaluate(trial, folds):
        yield []
        trial.losses += [compute_fold_loss(trial.params | {"x": 0.2}, fold) for fold in folds]
        return []

    pruner, search = pruners.WilcoxonPruner(p_threshold=0.2), SearchState()
    study = optuna.create_study(sampler=samplers.RandomSampler(1), pruner=pruner)
    study.optimize(evaluate_sample, 4)
    problem = Problem({"n": NUMERIC_SPACE["n"]}, seed=1, folds=6)
    optimizer = Optuna(problem, "library", "RandomSampler", pruner=pruner)
    run_synchronously(search.run_optimizer(optimizer, problem, Budget(trials=4), evaluate))
    expected = [6 if t.state.name == "COMPLETE" else t.last_step + 1 for t in study.trials]
    assert [len(trial.losses) for trial in search.trials] == expected
    assert min(expected) < max(expected)


@pytest.mark.parametrize("name", ["optuna", "cmaes", "smac"])
def test_failed_startup_trials_are_not_repeated(name):
    options = {"challengers": 50} if name == "smac" else {}
    optimizer, samples = OPTIMIZERS[name](Problem(NUMERIC_SPACE, seed=0), **options), []
    for index in range(7):
        samples.append(optimizer.ask().params["x"])
        optimizer.tell(index, None if index < 5 else [samples[-1]])
    assert len(set(samples)) == 7


def test_wrapping_pruner_follows_optimizer_protocol():
    pruner = pruners.PatientPruner(pruners.MedianPruner(), patience=0)
    assert any(proposal.rounds for proposal in check_optimizer(Optuna, pruner=pruner))


@pytest.mark.slow
def test_documented_sampler_file_is_replayed_against_tpe_and_repeats():
    write_documented_files()
    suite = Path("samplers.toml").read_text()
    assert len(suite.splitlines()) <= 10
    Path("samplers.toml").write_text(f'datasets = ["titanic", "concrete"]\n{suite}')
    output = run_cli("run", "samplers.toml", "--seeds", 2, "--trials", 8, "--out", "first").stdout
    assert "TPE, 3 startup trials" in " ".join(output.split())
    first, second = bench.load("first"), run("samplers.toml", seeds=2, trials=8)
    pd.testing.assert_frame_equal(first.trials, second.trials, check_exact=True)
    assert set(first.leaderboard.optimizer) == {"optuna", "local"}
    searches = get_replayed_trials(first, "local").groupby(["dataset", "seed"]).params.sum()
    assert searches.nunique() == 4
    assert "LocalSearch(radius=1) from local_search.py" in Path("first/README.md").read_text(
        "utf-8"
    )
    Path("local_search.py").unlink()
    assert bench.verify("first", sample=3).is_identical


def test_shorthand_equals_built_in_optimizer_in_replay():
    optimizers = {
        "optuna": "optuna",
        "class": {"use": samplers.TPESampler, "startup": 3},
        "instance": {"use": samplers.TPESampler(n_startup_trials=3, seed=0), "startup": 3},
        "genetic": samplers.NSGAIISampler(),  # It has a lock, which must be pickled.
        "module": {"use": "optuna.samplers:TPESampler", "startup": 3},
        "named": {
            "use": "optuna",
            "pruner": "PercentilePruner",
            "pruner_options": {"percentile": 9},
        },
        "pruner": {"use": pruners.PercentilePruner, "percentile": 9},
    }
    results = run(REPLAY, optimizers=optimizers, trials=8)
    for name in ("class", "instance", "module"):
        assert get_replayed_trials(results, name).equals(get_replayed_trials(results, "optuna"))
    assert get_replayed_trials(results, "pruner").equals(get_replayed_trials(results, "named"))
    assert set(results.runs.status) == {"ok"}
    assert "dropped" in set(get_replayed_trials(results, "pruner").status)
    assert "TPESampler(n_startup_trials=3), 3 startup trials" in get_summary(results)
    assert "TPE, 3 startup trials, pruned by PercentilePruner(percentile=9)" in get_summary(results)


@pytest.mark.slow
def test_sampler_object_in_training_has_one_stream_per_fold_and_verifies(csv):
    sampler = samplers.RandomSampler(seed=0)
    results = run(make_suite(), optimizers={"mine": sampler})
    assert results.trials.params.nunique() == 6
    assert_same_scores(results, run(make_suite(), optimizers={"mine": "random"}))
    assert bench.verify(results, objects={"mine": samplers.RandomSampler()}, workers=1).is_identical


def create_used_sampler():
    study = optuna.create_study()
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 2)
    return study.sampler


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (create_used_sampler(), "already used in a study"),
        (optuna.create_study(), "must be an Optuna sampler or pruner"),
        ({"use": samplers.TPESampler, "multivariat": True}, "did you mean 'multivariate'"),
        ({"use": samplers.TPESampler(), "multivariate": True}, "options require a sampler class"),
        ({"use": "optuna", "sampler": pruners.MedianPruner}, "must be an Optuna sampler"),
        ({"use": samplers.TPESampler, "sampler": "QMCSampler"}, "must not be set as well"),
    ],
)
def test_invalid_component_is_rejected_before_any_search(definition, message):
    with pytest.raises(bench.UserError, match=message):
        run(REPLAY, optimizers={"mine": definition})
