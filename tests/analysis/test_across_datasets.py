"""Pooled losses, mean ranks and anytime performance across datasets."""

import math

import numpy as np
import pytest
from scipy import stats

from bench.analysis.anytime import (
    build_incumbent_traces,
    compute_ratios_to_optuna,
    compute_scores_at_time_fractions,
)
from bench.analysis.leaderboard import build_leaderboards
from bench.analysis.pooled import build_rankings, pool_leaderboards
from bench.suite.schema import Entry
from records import build_results


@pytest.mark.slow
def test_pooled_differences_are_loss_ratios():
    ratios = np.array([1.1, 1.2, 1.05, 1.3, 1.15])
    scores = {
        f"table{i}": {"a/default": [10.0**i] * 2, "b/default": [10.0**i * ratio] * 2}
        for i, ratio in enumerate(ratios)
    }
    leaderboards = build_leaderboards(build_results(scores, metric="rmse"))
    gain = pool_leaderboards(leaderboards).differences_from_best["b", "default"]
    low, high = stats.ttest_1samp(-np.log(ratios), 0).confidence_interval()
    assert (gain.value - gain.half_width, gain.value + gain.half_width) == pytest.approx(
        (low, high)
    )
    # Too few tables to stand for others: only their own noise counts, and here they have none.
    gain = pool_leaderboards(leaderboards[:2]).differences_from_best["b", "default"]
    assert (gain.value, gain.half_width) == pytest.approx((-np.log(ratios[:2]).mean(), 0))


@pytest.mark.slow
def test_ranks_match_friedman_and_nemenyi():
    means = np.random.default_rng(0).normal([0.9, 0.8, 0.79, 0.6], 0.02, (8, 4)).round(2)
    names = [f"{model}/default" for model in "abcd"]
    scores = {
        f"table{i}": {name: [score] * 2 for name, score in zip(names, row, strict=True)}
        for i, row in enumerate(means)
    }
    (ranking,) = build_rankings(build_leaderboards(build_results(scores)))
    expected = stats.rankdata(-means, axis=1).mean(0)
    assert [ranking.mean_ranks[name] for name in names] == pytest.approx(expected)
    assert ranking.p_value == pytest.approx(stats.friedmanchisquare(*means.T).pvalue)
    # 2.569 is the tabulated critical value for four contenders.
    assert ranking.critical_difference == pytest.approx(2.569 * math.sqrt(20 / 48), abs=1e-3)
    assert (ranking.win_rates["a/default"], ranking.win_rates["d/default"]) == (1, 0)
    assert ranking.get_verdict("d/default") == "worse"
    assert ranking.get_verdict(list(ranking.mean_ranks)[1]) == "undecided"


def test_optimizers_are_ranked_within_models():
    levels = {"a/default": 0.5, "a/random": 0.6, "b/default": 0.8, "b/random": 0.9}
    scores = {entry: [level] * 2 for entry, level in levels.items()}
    scores |= {"a/optuna": [0.7, 0.7], "b/optuna": [1.0, None]}
    entries, optimizers = build_rankings(
        build_leaderboards(build_results({"x": scores, "y": scores}))
    )
    assert entries.unranked == ["b/optuna"]
    assert (optimizers.mean_ranks, optimizers.unranked) == ({"random": 1, "default": 2}, ["optuna"])


def test_truncated_search_returns_best_finished_trial():
    trials = {
        "a/optuna": [("ok", 5.0, 15.0, 8.0), ("ok", 4.0, 85.0, 4.0)],
        "a/random": [
            ("failed", np.nan, 1.0, np.nan),
            ("ok", 5.0, 4.0, 6.0),
            ("dropped", 1.0, 10.0, np.nan),
            ("ok", 5.0, 1.0, np.nan),
            ("ok", 3.0, 30.0, 5.0),
            ("ok", 2.0, 60.0, 1.0),
        ],
    }
    scores = dict.fromkeys(trials, (4.0, 4.0))
    both = build_leaderboards(
        build_results({"x": scores, "y": scores}, metric="rmse", trials=trials)
    )
    stopped = {
        leaderboard: compute_scores_at_time_fractions(
            leaderboard, build_incumbent_traces(leaderboard)
        )
        for leaderboard in both
    }
    np.testing.assert_equal(stopped[both[0]][Entry("a", "random")], [6, 6, 5, 5])
    np.testing.assert_equal(stopped[both[0]][Entry("a", "optuna")], [8, 8, 8, 4])
    random = compute_ratios_to_optuna(both)["random"]
    assert (random.datasets, random.models) == (["x", "y"], ["a"])
    assert np.exp([r.value for r in random.average_over_datasets()]) == pytest.approx(
        [1.5, 1.5, 1.25, 1.25]
    )
    assert np.exp(random.seconds) == pytest.approx(np.full((2, 1), 1.06))
