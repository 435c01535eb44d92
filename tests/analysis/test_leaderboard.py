"""Ranks and verdicts on one dataset."""

from dataclasses import replace

import numpy as np
import pytest

from analysis_support import A, B, build_frame, build_leaderboard, compute_corrected_half_width
from bench.analysis.frame import build_leaderboard_frame
from records import build_results, make_noisy_scores


def test_verdict_is_undecided_without_interval():
    table = build_frame({"a/default": [0.9], "b/default": [0.6], "c/default": [0.9]})
    assert "auc_low" not in table
    assert table["verdict"].to_dict() == {
        "a/default": "best",
        "c/default": "equivalent",  # its predictions are the same
        "b/default": "undecided",
    }


def test_verdicts_are_paired_and_corrected_for_all_pairs():
    scores = {
        "a/default": make_noisy_scores(0.85, 1, spread=0.001),
        "b/default": make_noisy_scores(0.80, 2, spread=0.001),
        "c/default": make_noisy_scores(0.848, 3, spread=0.001),
        "d/default": make_noisy_scores(0.84, 4, spread=0.02),
    }
    leaderboard = build_leaderboard(scores)
    assert [leaderboard.get_verdict(e) for e in leaderboard.entries] == [
        "best",
        "worse",
        "equivalent",
        "undecided",
    ]
    gaps = scores["b/default"] - scores["a/default"]
    assert leaderboard.differences_from_best[B].value == pytest.approx(gaps.mean())
    assert leaderboard.differences_from_best[B].half_width == pytest.approx(
        compute_corrected_half_width(gaps, comparisons=6)
    )


@pytest.mark.slow
def test_verdicts_rarely_separate_equal_entries():
    false_positive_count = 0
    for trial in range(60):
        scores = {
            f"m{i}/default": make_noisy_scores(0.8, 10 * trial + i, spread=0.03) for i in range(6)
        }
        false_positive_count += any(
            d.verdict == "worse" for d in build_leaderboard(scores).differences_from_best.values()
        )
    assert false_positive_count <= 3


def test_loss_ranks_ascending_with_relative_tolerance():
    scores = {
        "a/default": 100 * make_noisy_scores(3, 1),
        "b/default": 100 * make_noisy_scores(2, 2),
    }
    leaderboard = build_leaderboard(scores, metric="rmse")
    assert leaderboard.ranks == {B: 1, A: 2}
    assert leaderboard.tolerance == pytest.approx(scores["b/default"].mean() / 100)
    assert leaderboard.differences_from_best[A].value == pytest.approx(-100, abs=1)
    assert build_leaderboard(
        scores, metric="rmse", suite={"report": {"tolerance": 500}}
    ).get_verdict(A) == ("equivalent")


def test_failed_entries_are_unranked():
    table = build_frame(
        {
            "a/default": [0.99, None, 0.99],
            "b/default": [0.99, np.nan, 0.99],
            "c/default": [0.7, 0.8, 0.9],
            "d/default": [0.9, 0.8, 0.7],
        }
    )
    assert list(table.index) == ["c/default", "d/default", "a/default", "b/default"]
    assert table["rank"].fillna(0).tolist() == [1, 1, 0, 0]
    assert table["status"].tolist() == ["ok", "ok", "failed", "ok"]
    assert table.loc["a/default", ["auc", "trees", "seconds", "verdict"]].isna().all()


@pytest.mark.slow
def test_entry_with_missing_run_is_failed():
    record = build_results({"table": {"a/default": [0.1, 0.9, 0.9]}})
    assert build_leaderboard_frame(replace(record, runs=record.runs[1:]))["status"].tolist() == [
        "failed"
    ]


def test_optimistic_scores_get_no_verdicts():
    table = build_frame({"a/random": [0.9], "b/random": [0.6]}, optimistic=True)
    assert table["rank"].tolist() == [1, 2]
    assert table["verdict"].isna().all()
