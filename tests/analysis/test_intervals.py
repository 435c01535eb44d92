"""Confidence intervals, against calculations that share no code with them."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from analysis_support import (
    A,
    B,
    build_frame,
    build_from_blocks,
    build_leaderboard,
    compute_corrected_half_width,
    compute_leave_one_out_means,
    generate_blocks,
)
from bench.analysis.leaderboard import build_leaderboards
from bench.analysis.statistics import apply_holm_correction
from records import build_results, make_noisy_scores


def test_interval_comes_from_test_rows_if_folds_agree():
    values = 0.8 + generate_blocks(0)
    estimate = build_from_blocks({"a/default": values}).estimate_score(A)
    assert estimate.standard_error**2 == pytest.approx(
        1.25 * values.var(axis=1, ddof=1).mean() / 100
    )
    assert estimate.degrees_of_freedom == pytest.approx(95)


def test_interval_adds_excess_variance_between_folds():
    shifts = np.array([-0.1, -0.05, 0, 0.05, 0.1])
    estimate = build_from_blocks(
        {"a/default": 0.8 + generate_blocks(0) + shifts[:, None]}
    ).estimate_score(A)
    rows = generate_blocks(0).var(axis=1, ddof=1).mean() / 100
    assert estimate.standard_error**2 == pytest.approx(0.25 * rows + shifts.var(ddof=1) / 5)
    assert 4 < estimate.degrees_of_freedom < 6


def test_interval_ignores_rows_retested_under_another_seed():
    def compute_standard_error(seeds):
        splits = [(seed, fold, f"{seed} {fold}") for seed in range(seeds) for fold in range(5)]
        values = {"a/default": np.tile(0.8 + generate_blocks(0), (seeds, 1))}
        return build_from_blocks(values, splits=splits).estimate_score(A).standard_error

    assert compute_standard_error(2) == pytest.approx(compute_standard_error(8))


@pytest.mark.slow
def test_max_t_correction_equals_tukey_for_independent_entries():
    independent = build_from_blocks(
        {f"m{i}/default": 0.8 + generate_blocks(i, folds=50) for i in range(6)}
    )
    tukey = stats.studentized_range.ppf(0.95, 6, np.inf) / math.sqrt(2)
    assert stats.norm.isf(0.025 / independent.comparison_count) == pytest.approx(tukey, abs=0.06)
    collinear = build_from_blocks({f"m{i}/default": 0.8 + i * generate_blocks(0) for i in range(6)})
    assert collinear.comparison_count == pytest.approx(1, abs=0.15)


def test_interval_without_jackknife_is_nadeau_bengio():
    scores = make_noisy_scores(0.8, 1)
    row = build_frame({"a/default": scores}).loc["a/default"]
    assert row["auc"] == pytest.approx(scores.mean())
    assert row["auc_high"] - row["auc"] == pytest.approx(compute_corrected_half_width(scores))
    assert row["auc"] - row["auc_low"] == pytest.approx(compute_corrected_half_width(scores))


def test_interval_is_clipped_to_metric_range():
    assert build_frame({"a/default": [1.0, 0.9, 1.0]}).loc["a/default", "auc_high"] == 1


def test_interval_ignores_seeds_that_repeat_splits():
    scores = make_noisy_scores(0.8, 1, count=5)
    splits = [(seed, fold, f"split {fold}") for seed in range(4) for fold in range(5)]
    row = build_frame({"a/default": np.tile(scores, 4)}, splits=splits).loc["a/default"]
    assert row["auc_high"] - row["auc"] == pytest.approx(compute_corrected_half_width(scores))


def test_single_split_interval_is_paired_on_test_rows():
    # For a mean, the jackknife is exactly the textbook variance. One split doubles it.
    rows = {"a/default": make_noisy_scores(0.8, 1, 20), "b/default": make_noisy_scores(0.7, 2, 20)}
    left_out = {entry: [compute_leave_one_out_means(values)] for entry, values in rows.items()}
    leaderboard = build_leaderboard(
        {entry: [values.mean()] for entry, values in rows.items()}, left_out=left_out
    )
    low, high = stats.ttest_1samp(rows["a/default"], 0).confidence_interval()
    assert leaderboard.estimate_score(A).get_half_width() == pytest.approx(
        math.sqrt(2) * (high - low) / 2
    )
    low, high = stats.ttest_rel(rows["b/default"], rows["a/default"]).confidence_interval()
    assert leaderboard.differences_from_best[B].half_width == pytest.approx(
        math.sqrt(2) * (high - low) / 2
    )


@pytest.mark.parametrize("key", ["group", "time"])
def test_single_split_interval_is_wider_by_group_or_time(key):
    values = {"a/default": 0.8 + generate_blocks(0, folds=1)}
    leaderboard = build_from_blocks(
        values, suite={"dataset": {"table": {"target": "y", key: "site"}}}
    )
    assert leaderboard.estimate_score(A).standard_error == pytest.approx(
        math.sqrt(3) * stats.sem(generate_blocks(0, 1)[0])
    )


def test_zero_variance_accuracy_gets_rule_of_three():
    values = 0.8 + generate_blocks(0, folds=1)
    left_out = {
        entry: [compute_leave_one_out_means(values[0])] for entry in ("a/default", "b/default")
    }
    scores = {entry: [0.8] for entry in left_out}
    record = build_results({"table": scores}, metric="accuracy", left_out=left_out)
    assert (
        build_leaderboards(record)[0].differences_from_best[B].half_width == 0
    )  # The predictions are the same.
    (leaderboard,) = build_leaderboards(
        replace(record, runs=record.runs.assign(predictions_sha256=["a", "b"]))
    )
    assert leaderboard.differences_from_best[B].half_width == pytest.approx(3 / 200, rel=0.05)
    assert leaderboard.get_verdict(B) == "undecided"


def test_single_split_interval_includes_seed_variance():
    rows, shifts = make_noisy_scores(0.8, 1, 20), np.array([-0.02, 0.0, 0.05])
    leaderboard = build_leaderboard(
        {"a/default": rows.mean() + shifts},
        splits=[(seed, 0, "the split") for seed in range(3)],
        left_out={"a/default": [compute_leave_one_out_means(rows + shift) for shift in shifts]},
    )
    welch = stats.ttest_ind(math.sqrt(2) * rows, shifts, equal_var=False)
    low, high = welch.confidence_interval()
    assert leaderboard.estimate_score(A).degrees_of_freedom == pytest.approx(welch.df)
    assert leaderboard.estimate_score(A).get_half_width() == pytest.approx((high - low) / 2)


def test_holm_correction_stops_at_first_nonsignificant_value():
    assert apply_holm_correction([0.04, 0.012, math.nan, 0.02]) == [True, True, False, True]
    assert apply_holm_correction([0.04, 0.012, 0.03]) == [False, True, False]
