"""Comparisons of models, optimizers, tuning and feature sets."""

import pytest

from analysis_support import (
    A,
    B,
    build_from_blocks,
    build_leaderboard,
    compute_corrected_half_width,
    generate_blocks,
)
from bench.analysis.comparisons import (
    compare_factor_levels,
    compare_feature_sets,
    estimate_cv_bias,
    estimate_early_stopping_effect,
    estimate_tuning_effect,
    find_reference_dataset,
)
from bench.analysis.leaderboard import build_leaderboards
from bench.analysis.pooled import build_rankings
from records import build_results, make_noisy_scores


def test_model_comparison_uses_shared_optimizers():
    levels = {"a/random": 0.8, "a/optuna": 0.82, "a/cfo": 0.99, "a/default": 0.1}
    levels |= {"b/random": 0.7, "b/optuna": 0.74, "b/default": 0.9}
    scores = {
        entry: make_noisy_scores(level, seed) for seed, (entry, level) in enumerate(levels.items())
    }
    comparison = compare_factor_levels(build_leaderboard(scores), "model")
    gaps = (scores["b/random"] + scores["b/optuna"] - scores["a/random"] - scores["a/optuna"]) / 2
    assert (comparison.leader, comparison.gains["b"].verdict) == ("a", "worse")
    assert comparison.gains["b"].value == pytest.approx(gaps.mean())
    assert comparison.gains["b"].half_width == pytest.approx(compute_corrected_half_width(gaps))


@pytest.mark.slow
def test_single_entry_difference_has_leaderboard_interval():
    levels = {"a/optuna": 0.9, "a/random": 0.88, "a/stopped": 0.85, "b/default": 0.7}
    leaderboard = build_from_blocks(
        {entry: level + generate_blocks(i) for i, (entry, level) in enumerate(levels.items())}
    )
    assert (
        compare_factor_levels(leaderboard, "optimizer").gains["random"]
        == leaderboard.differences_from_best["a", "random"]
    )
    del levels["a/random"]
    leaderboard = build_from_blocks(
        {entry: level + generate_blocks(i) for i, (entry, level) in enumerate(levels.items())}
    )
    assert estimate_tuning_effect(leaderboard).gain.half_width == pytest.approx(
        leaderboard.differences_from_best["a", "stopped"].half_width
    )


@pytest.mark.parametrize(
    ("gap", "outer", "additional_data"),
    [
        (0.014, {"folds": 5}, "seeds"),
        (0.004, {"folds": 5}, "rows"),
        (0.014, {"folds": 5, "shuffle": False}, "rows"),
        (0.03, {"folds": 5}, None),
    ],
)
def test_more_seeds_are_advised_only_if_decisive(gap, outer, additional_data):
    values = {"a/random": 0.8 + generate_blocks(0), "b/random": 0.8 - gap + generate_blocks(1)}
    assert (
        compare_factor_levels(
            build_from_blocks(values, suite={"protocol": {"outer": outer}}), "model"
        ).additional_data
        == additional_data
    )


@pytest.mark.slow
def test_tuning_baseline_is_selected_by_kind():
    levels = {"a/plain": 0.7, "a/brief": 0.80, "a/random": 0.84, "a/optuna": 0.84}
    levels |= {"b/plain": 0.6, "b/brief": 0.7, "b/optuna": 0.76}
    scores = {
        entry: make_noisy_scores(level, seed) for seed, (entry, level) in enumerate(levels.items())
    }
    names = {"optimizer": {"plain": {"use": "default"}, "brief": {"use": "stopped"}}}
    leaderboard = build_leaderboard(scores, suite=names)
    gains = scores["a/random"] + scores["a/optuna"] - 2 * scores["a/brief"]
    gains = (gains + scores["b/optuna"] - scores["b/brief"]) / 3
    tuned = estimate_tuning_effect(leaderboard)
    assert tuned.gain.value == pytest.approx(gains.mean())
    assert tuned.gain.half_width == pytest.approx(compute_corrected_half_width(gains))
    assert (tuned.gain.verdict, tuned.control, len(tuned.pairs)) == ("better", "stopped", 3)
    assert estimate_early_stopping_effect(leaderboard).gain.value == pytest.approx(0.1, abs=0.005)
    never_stops = build_leaderboard(scores, suite=names | {"protocol": {"early_stopping": 0}})
    assert (
        estimate_tuning_effect(never_stops).control,
        estimate_early_stopping_effect(never_stops),
    ) == ("default", None)


@pytest.mark.parametrize(
    ("params", "entries", "expected"),
    [
        ({"depth": 4}, ["mine/default", "lightgbm/default"], "lightgbm"),
        ({"depth": 4}, ["mine/default"], "mine"),
        ({"class_weight": "balanced"}, ["mine/default", "lightgbm/default"], "mine"),
        ({}, ["lightgbm/default"], "lightgbm"),
    ],
)
def test_tuning_baseline_is_library_default_unless_searched_model_is_untuned(
    params, entries, expected
):
    scores = {entry: make_noisy_scores(0.8, 1) for entry in [*entries, "mine/random"]}
    model = {"mine": {"use": "lightgbm", "params": params, "stages": [{"depth": [2, 4]}]}}
    effect = estimate_tuning_effect(build_leaderboard(scores, suite={"model": model}))
    assert effect.pairs == [(("mine", "random"), (expected, "default"))]


def test_cv_bias_is_positive_for_optimistic_tuner():
    scores = {"a/default": make_noisy_scores(0.8, 1), "a/random": make_noisy_scores(0.8, 2)}
    assert estimate_cv_bias(build_leaderboard(scores)) == {"random": pytest.approx(0.02)}
    assert estimate_cv_bias(build_leaderboard(scores, metric="rmse")) == {
        "random": pytest.approx(-0.02)
    }


def test_feature_sets_are_paired_and_count_once():
    plain, transformed = make_noisy_scores(0.8, 1), make_noisy_scores(0.83, 2)
    scores = {
        "plain": {"a/default": plain, "b/default": plain},
        "transformed": {"a/default": transformed, "b/default": plain},
    }
    both = build_leaderboards(build_results(scores, labels={"transformed": "plain"}))
    assert build_rankings(both) == []
    assert [find_reference_dataset(leaderboard, both) for leaderboard in both] == [None, both[0]]
    gains = compare_feature_sets(both[1], both[0])
    assert gains[A].half_width == pytest.approx(
        compute_corrected_half_width(transformed - plain, comparisons=2)
    )
    assert (gains[A].verdict, gains[B].verdict) == ("better", "equivalent")
