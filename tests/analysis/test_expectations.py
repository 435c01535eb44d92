"""A suite's `[[expect]]` tables."""

import math

import numpy as np
import pytest

from bench.analysis.claims import check_expectations
from bench.analysis.gate import compare_results
from records import build_results, make_noisy_scores

BASE = make_noisy_scores(0.85, 1)
UNIT_NOISE = np.array([1, -1] * 5) * math.sqrt(0.9 / 0.35)
"""Differences with mean 0 whose corrected standard error is 1."""


def build_single_dataset(scores, **options):
    by_entry = scores if isinstance(scores, dict) else {"a/default": scores}
    return build_results({"table": by_entry}, **options)


def check_rules(scores, *expect, **options):
    return check_expectations(build_results(scores, suite={"expect": list(expect)}, **options))


@pytest.mark.slow
def test_reaches_is_checked_on_each_dataset_in_metric_direction():
    scores = {"x": {"a/default": [0.7, 0.9]}, "y": {"a/default": [0.7, 0.8]}}
    rule = {"entry": "a/default", "reaches": 0.78}
    assert [check.met for check in check_rules(scores, rule)] == [True, False]
    assert [check.met for check in check_rules(scores, rule, metric="rmse")] == [False, True]
    (check,) = check_rules(scores, rule | {"dataset": "y"})
    assert check.text == "a/default reaches auc 0.78 on y: it scores 0.75"


def test_max_trees_and_not_worse_than_apply_their_limits():
    scores = {"x": {"a/default": BASE, "b/default": BASE - 0.02 + 0.01 * UNIT_NOISE}}
    behind = {"entry": "b/default", "not_worse_than": "a/default"}
    checks = check_rules(
        scores,
        {"entry": "a/default", "max_trees": 100},
        {"entry": "a/default", "max_trees": 99},
        behind,
        behind | {"margin": 0.03},
        behind | {"margin": 0.1},
    )
    # The fourth is within its margin by the means, which is not enough.
    assert [check.met for check in checks] == [True, False, False, False, True]
    assert ["inconclusive" in check.text for check in checks[2:]] == [False, True, False]
    assert "at most 0.03833 behind" in checks[3].text  # 0.02 + 1.833 × 0.01


@pytest.mark.slow
@pytest.mark.parametrize("drop", [-0.03, 0.0, 0.005, 0.03])
def test_not_worse_than_agrees_with_strict_gate(drop):
    new = BASE - drop + 0.004 * UNIT_NOISE
    rule = {"entry": "b/default", "not_worse_than": "a/default"}
    (check,) = check_rules({"x": {"a/default": BASE, "b/default": new}}, rule)
    assert (
        check.met
        == compare_results(
            build_single_dataset(BASE), build_single_dataset(new), strict=True
        ).passed
        == (drop <= 0)
    )


def test_not_worse_than_pools_relative_losses():
    large = {"a/default": [1000.0, 1000.0], "b/default": [990.0, 990.0]}
    small = {"a/default": [1.0, 1.0], "b/default": [1.11, 1.11]}
    rule = {"entry": "b/default", "not_worse_than": "a/default", "margin": 0.04}
    scores = {"large": large, "twin": large, "small": small}
    (check,) = check_rules(scores, rule, metric="rmse", labels={"twin": "large"})
    assert not check.met
    assert "relative rmse is -0.05 " in check.text


def test_failed_entry_meets_no_expectation():
    scores = {"x": {"a/default": [0.9, None], "b/default": [0.5, 0.5]}}
    rule = {"entry": "a/default", "reaches": 0.1, "max_trees": 999, "not_worse_than": "b/default"}
    checks = check_rules(scores, rule)
    assert [(check.met, "failed" in check.text) for check in checks] == [(False, True)] * 3
