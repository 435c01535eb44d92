"""The gate between two results."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bench.analysis.gate import compare_results
from bench.errors import UserError
from bench.report.comparison import render_comparison
from records import build_results, make_noisy_scores

BASE = make_noisy_scores(0.85, 1)
UNIT_NOISE = np.array([1, -1] * 5) * math.sqrt(0.9 / 0.35)
"""Differences with mean 0 whose corrected standard error is 1."""


def build_single_dataset(scores, **options):
    by_entry = scores if isinstance(scores, dict) else {"a/default": scores}
    return build_results({"table": by_entry}, **options)


def get_outcomes(comparison):
    return [line.outcome for line in comparison.lines]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("drop", "error", "outcome"),
    [
        (0.0, 0.0, "pass"),
        (-0.03, 0.005, "pass"),
        (0.005, 0.001, "pass"),  # significant, but within the tolerance
        (0.005, 0.004, "inconclusive"),
        (0.03, 0.0165, "inconclusive"),  # t is 1.82, and 1.83 is needed
        (0.03, 0.0163, "fail"),
    ],
)
def test_gate_fails_significant_drop_beyond_tolerance(drop, error, outcome):
    base, new = build_single_dataset(BASE), build_single_dataset(BASE - drop + error * UNIT_NOISE)
    assert get_outcomes(compare_results(base, new)) == [outcome]
    assert compare_results(base, new).passed == (outcome != "fail")
    assert compare_results(base, new, strict=True).passed == (outcome == "pass")


def test_gate_accepts_custom_tolerance():
    base, new = build_single_dataset(BASE), build_single_dataset(BASE - 0.005 + 0.001 * UNIT_NOISE)
    assert not compare_results(base, new, tolerance=0).passed


@pytest.mark.slow
def test_gate_treats_higher_loss_as_drop():
    low, high = (
        build_single_dataset(BASE, metric="rmse"),
        build_single_dataset(BASE * 1.05, metric="rmse"),
    )
    assert (compare_results(low, high).passed, compare_results(high, low).passed) == (False, True)
    assert compare_results(low, high).lines[0].tolerance == pytest.approx(BASE.mean() / 100)


def test_detectable_drop_has_80_percent_power():
    (line,) = compare_results(
        build_single_dataset(BASE), build_single_dataset(BASE + 0.02 * UNIT_NOISE)
    ).lines
    power = stats.nct.sf(stats.t.ppf(0.95, 9), 9, line.detectable_drop / 0.02)
    assert power == pytest.approx(0.8, abs=0.01)


@pytest.mark.slow
def test_holm_correction_counts_only_changed_entries():
    base = {f"m{i}/default": BASE for i in range(20)}
    moved = dict.fromkeys(base, BASE + 0.001 * UNIT_NOISE)
    doubtful, clear = ({"m0/default": BASE - 0.03 + error * UNIT_NOISE} for error in (0.012, 0.005))
    assert not compare_results(
        build_single_dataset(base), build_single_dataset(base | doubtful)
    ).passed
    assert compare_results(
        build_single_dataset(base), build_single_dataset(moved | doubtful)
    ).passed
    assert (
        get_outcomes(
            compare_results(build_single_dataset(base), build_single_dataset(moved | clear))
        )
        == ["fail"] + ["pass"] * 19
    )


def test_gate_detects_edited_score_with_unchanged_hash():
    base = build_single_dataset(BASE)
    assert not compare_results(base, replace(base, runs=base.runs.assign(auc=BASE - 0.05))).passed


def test_gate_uses_test_rows_of_single_split():
    def build_from_rows(rows):
        left_out = [[np.delete(rows, index).mean() for index in range(len(rows))]]
        return build_single_dataset([rows.mean()], left_out={"a/default": left_out})

    before, after = make_noisy_scores(0.85, 1, 20), make_noisy_scores(0.83, 2, 20)
    (line,) = compare_results(build_from_rows(before), build_from_rows(after)).lines
    expected = stats.ttest_rel(after, before, alternative="less").pvalue
    assert (line.outcome, line.gain.compute_p_value()) == ("fail", pytest.approx(expected))


def test_gate_handles_failed_missing_recovered_and_added_entries():
    broken = [None, *BASE[1:]]
    base = {"a/default": BASE, "b/default": BASE, "c/default": broken, "d/default": broken}
    new = {"a/default": broken, "c/default": BASE, "d/default": broken, "e/default": BASE}
    comparison = compare_results(build_single_dataset(base), build_single_dataset(new))
    assert get_outcomes(comparison) == ["fail", "fail", "pass", "inconclusive"]
    assert [line.reason for line in comparison.lines[:2]] == ["now fails", "missing"]
    assert comparison.added == ["e/default on table"]


def test_gate_fails_missing_dataset():
    scores = {"a/default": BASE}
    assert get_outcomes(
        compare_results(build_results({"table": scores, "x": scores}), build_single_dataset(BASE))
    ) == [
        "pass",
        "fail",
    ]


def test_gate_checks_wall_time_only_on_request():
    base = build_single_dataset(BASE)
    slow = replace(base, runs=base.runs.assign(seconds=3.0))
    verdicts = [compare_results(base, slow, max_slowdown=limit).passed for limit in (None, 3, 2.9)]
    assert verdicts == [True, True, False]


def test_gate_refuses_incomparable_results():
    base, other_target = (
        build_single_dataset(BASE),
        build_single_dataset(BASE, labels={"table": "other"}),
    )
    other_target.manifest.datasets[0].target = "z"
    other_positive = build_single_dataset(BASE, labels={"table": "other"})
    other_positive.manifest.datasets[0].classes = {"table": 300, "no": 700}
    unrelated = build_results({"other": {"a/default": BASE}})
    unrelated.manifest.datasets[0].target = "z"
    for new, options, message in [
        (other_target, {}, "target on 'table' is 'y' in the base and 'z'"),
        (other_positive, {}, "positive class"),
        (unrelated, {}, "no dataset in common"),
        (
            build_single_dataset(BASE[:1], optimistic=True),
            {},
            "'held out' in the base and 'optimistic'",
        ),
        (base, {"metrics": {"recal": None}}, "gated metric"),
        (base, {"tolerance": math.nan}, "0 or more"),
        (base, {"max_slowdown": 0.2}, "factor of 1 or more"),
    ]:
        with pytest.raises(UserError, match=message):
            compare_results(base, new, **options)


def test_other_splits_get_an_unpaired_test():
    new_scores = make_noisy_scores(0.8, 5)[::-1]
    new = build_single_dataset(
        new_scores, splits=[(1, fold, f"other {fold}") for fold in range(10)]
    )
    (line,) = compare_results(build_single_dataset(BASE), new).lines
    inflation = math.sqrt(3.5)  # Nadeau and Bengio's correction for 10 splits of 80% to 20%.
    expected = stats.ttest_ind_from_stats(
        *(new_scores.mean(), new_scores.std(ddof=1) * inflation, 10),
        *(BASE.mean(), BASE.std(ddof=1) * inflation, 10),
        equal_var=False,
        alternative="less",
    )
    assert not line.is_paired
    assert line.gain.compute_p_value() == pytest.approx(expected.pvalue)


def test_renamed_datasets_and_entries_are_matched():
    new = build_results({"renamed": {"b/default": BASE - 0.05}}, labels={"renamed": "table"})
    comparison = compare_results(build_single_dataset(BASE), new)
    (line,) = comparison.lines
    assert (line.entry, line.outcome, comparison.added) == ("a/default → b/default", "fail", [])


def test_rounding_is_no_change_of_predictions():
    def add_predictions(results, values):
        rows = results.runs.iloc[:1, :6].merge(pd.DataFrame({"row": range(2)}), how="cross")
        return replace(results, predictions=rows.assign(label="no", prediction=values))

    base = add_predictions(build_single_dataset(BASE), [0.1, 0.2])
    new = add_predictions(build_single_dataset(BASE + 1e-16), [0.1 + 1e-14, 0.2 - 1e-14])
    assert compare_results(base, new).lines[0].changed_fraction == 0


@pytest.mark.parametrize("multiclass", [False, True])
def test_comment_shows_changed_predictions_and_libraries(multiclass):
    def with_predictions(scores, values):
        bare = build_single_dataset(scores)
        rows = bare.runs.iloc[:1, :6].merge(pd.DataFrame({"row": range(4)}), how="cross")
        rows["label"] = "no"
        rows["prediction"] = 0.9 if multiclass else values
        rows["probabilities"] = [[0, value, 1 - value] if multiclass else None for value in values]
        return replace(bare, predictions=rows)

    base = with_predictions(BASE, [0.1, 0.2, 0.3, 0.4])
    new = with_predictions(BASE - 0.05, [0.1, 0.2, 0.3, 0.5])
    new.manifest.libraries["lightgbm"] = "5.0"
    text = " ".join(render_comparison(compare_results(base, new)).split())
    for expected in ["gate failed", "| 25.0% |", "- lightgbm: 4.7.0 → 5.0", "-0.0500 ±"]:
        assert expected in text
