"""Each search has a separate random stream, and too few streams give no verdict on optimizers."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import bench
from bench import catalog
from bench.analysis.leaderboard import build_leaderboards
from bench.analysis.pooled import build_rankings
from bench.optimizers.base import Problem
from bench.plugins import PluginRegistry
from bench.suite.space import Dimension
from records import build_results, make_noisy_scores
from support import ROOT, get_summary, make_suite, make_table, run

SPACE = {"learning_rate": {"low": 0.01, "high": 0.3, "log": True}}
SCORES = {
    "a/random": make_noisy_scores(0.85, 1),
    "a/optuna": make_noisy_scores(0.75, 2),
    "a/default": make_noisy_scores(0.65, 3),
}


def get_first_trials(results):
    trials = results.trials.query("trial == 0")
    return trials.set_index(["optimizer", "dataset", "seed", "fold"])["params"].sort_index()


def get_verdicts(results):
    leaderboard = build_leaderboards(results)[0]
    return {str(entry): leaderboard.get_verdict(entry) for entry in leaderboard.ranked}


@pytest.mark.slow
def test_streams_differ_by_dataset_seed_and_fold_and_are_shared_by_entries(csv):
    make_table(seed=1).to_csv("other.csv", index=False)
    config = make_suite(
        optimizers=["random", "optuna", "pinned", "grid", "default"],
        optimizer={"pinned": {"use": "random", "seed": 7}},
        model={"lightgbm": {"space": SPACE}},
        datasets=["data", "other"],
        seeds=2,
    )
    config["dataset"]["other"] = {"path": "other.csv", "target": "y"}
    results = run(config)
    first_trials = get_first_trials(results)
    assert first_trials["random"].nunique() == 8
    assert first_trials["optuna"].equals(first_trials["random"])
    assert first_trials["pinned"].nunique() == 1
    seeds = results.runs.groupby("optimizer")["search_seed"].nunique().to_dict()
    assert seeds == {"random": 8, "optuna": 8, "pinned": 1, "grid": 0, "default": 0}


@pytest.mark.slow
def test_replayed_problems_have_distinct_streams():
    config = {"replay": "standard", "optimizers": ["random"], "seeds": 2, "budget": {"trials": 1}}
    results = bench.run(config | {"models": ["lightgbm"]}, debug=True)
    assert results.runs["search_seed"].is_unique
    assert results.trials["params"].nunique() > 15


def test_independent_streams_give_verdict():
    expected = {"a/random": "best", "a/optuna": "worse", "a/default": "worse"}
    assert get_verdicts(build_results({"table": SCORES})) == expected


def test_pinned_seeds_give_no_verdict_on_optimizers():
    settings = {
        "optimizer": {"random": {"seed": 1}},
        "expect": [{"entry": "a/random", "not_worse_than": "a/optuna"}],
    }
    results = build_results({"table": SCORES}, suite=settings)
    seeds = results.runs["search_seed"].mask(results.runs["optimizer"] == "random", 1)
    results = replace(results, runs=results.runs.assign(search_seed=seeds))
    expected = {"a/random": "best", "a/optuna": "undecided", "a/default": "worse"}
    assert get_verdicts(results) == expected
    assert "Which optimizer? not tested" in get_summary(results)
    assert "Run the suite without the pinned seeds." in get_summary(results)
    assert not any(bench.Results(**vars(results)).expectations.values())


@pytest.mark.slow
def test_single_stream_summary_names_required_seed_count(csv):
    config = make_suite(protocol={"outer": {"holdout": 0.3}}, optimizers=["random", "optuna"])
    results = run(config)
    assert list(results.leaderboard["verdict"]) == ["best", "undecided"]
    assert "Run the suite with 3 seeds." in get_summary(results)
    assert "no verdict" not in get_summary(run(config | {"seeds": 3}))


@pytest.mark.slow
def test_datasets_are_independent_unless_they_share_stream():
    scores = {
        f"table {index}": {"a/random": [0.9 + index / 1000], "a/optuna": [0.7]}
        for index in range(6)
    }
    results = build_results(scores)
    assert "Which optimizer? random " in get_summary(results)
    assert build_rankings(build_leaderboards(results))[0].is_tested
    shared = replace(results, runs=results.runs.assign(search_seed=0))
    assert "the same random stream" in get_summary(shared)
    assert not build_rankings(build_leaderboards(shared))[0].is_tested


def test_format_2_results_use_run_seed_as_search_seed():
    runs = bench.load(ROOT / "tests/formats/2/results").runs
    searched = runs[~runs["optimizer"].isin(catalog.BASELINE_OPTIMIZERS) & (runs["trials"] > 0)]
    assert len(searched)
    assert list(searched["search_seed"]) == list(searched["seed"])


@pytest.mark.parametrize(
    "name", ["optuna", "cmaes", "hyperopt", pytest.param("smac", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("failure_count", [1, 5])
def test_failed_startup_trials_are_not_proposed_again(name, failure_count):
    space = {"x": Dimension(low=0.0, high=1.0), "y": Dimension(low=0.0, high=1.0)}
    optimizer_class = PluginRegistry(ROOT).resolve(catalog.OPTIMIZERS[name]).load()
    if name == "smac":
        optimizer_class = partial(optimizer_class, challengers=50)
    optimizer, proposals = optimizer_class(Problem(space, seed=0, trials=9)), []
    for index in range(9):
        params = optimizer.ask().params
        proposals.append(json.dumps(params))
        optimizer.tell(index, None if index < failure_count else [params["x"] + params["y"]])
    assert len(set(proposals)) == 9


@pytest.mark.parametrize(
    "bounds",
    [{"low": 1e-8, "high": 10.0, "log": True}, {"low": 0.999999, "high": 1.0}],
    ids=["log", "narrow"],
)
def test_sampled_floats_do_not_depend_on_last_digits(bounds):
    dimension = Dimension(**bounds)
    values = [
        dimension.from_unit_interval(position) * (1 + 1e-9)
        for position in np.linspace(0.01, 0.99, 50)
    ]
    decoded = [dimension.decode(value) for value in values]
    assert decoded == [dimension.decode(np.nextafter(value, 0)) for value in values]
    assert len(set(decoded)) == 50
    assert decoded == pytest.approx(values, rel=1e-5)
