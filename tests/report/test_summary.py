"""The first screen: its table, recommendation, answers and notes."""

import re
from dataclasses import replace

import numpy as np
import pytest

import bench
from analysis_support import compute_corrected_half_width
from bench.analysis.leaderboard import build_leaderboards
from bench.report.charts.scores import find_pareto_front
from bench.report.formats.markdown import render_markdown
from bench.report.trained import TrainedReport
from records import build_results, make_noisy_scores
from support import ROOT, get_summary, make_table, run

NOISE = np.resize([0.1, -0.1], 10)


def summarize(scores, **options):
    return get_summary(build_results({"x": scores}, **options))


def test_summary_states_entry_certainty_and_cost():
    scores = {
        "a/default": make_noisy_scores(0.80, 1),
        "a/random": make_noisy_scores(0.845, 2, spread=0.02),
        "a/optuna": make_noisy_scores(0.86, 3),
    }
    gain = (scores["a/optuna"].mean() + scores["a/random"].mean()) / 2 - scores["a/default"].mean()
    summary = summarize(scores)
    for expected in [
        f"1 a/optuna {scores['a/optuna'].mean():.4f} ±",
        "Recommendation: a/optuna. It has the best AUC. Of the 2 other entries, 1 is significantly "
        "worse and 1 is not significantly different.",
        "It trains in 10.0 s, predicts in 2.0 µs per row and has a size of 3.0 kB.",
        f"Was tuning worth it? yes, at 10.0× the time tuned vs a/default: +{gain:.4f} ±",
        "Which optimizer? no significant difference random vs optuna: -",
        "optuna: TPE, 3 startup trials.",
    ]:
        assert expected in summary


def test_differences_in_loss_are_negative_if_better():
    scores = {"a/default": make_noisy_scores(0.4, 1), "a/random": make_noisy_scores(0.3, 1)}
    assert "a/random vs a/default: -0.1000 ± 0.0000" in summarize(scores, metric="rmse")


@pytest.mark.parametrize(("gap", "is_mentioned"), [(0.005, True), (0.05, False)])
def test_faster_entry_is_mentioned_only_if_nearly_as_good(gap, is_mentioned):
    best = make_noisy_scores(0.8, 1)
    summary = summarize({"a/random": best, "b/default": best - gap + NOISE})
    bound = gap + compute_corrected_half_width(NOISE)
    assert "Recommendation: a/random." in summary
    assert ("If training time" in summary) == is_mentioned
    assert (f"10 times as fast, and its AUC is at most {bound:.4f}" in summary) == is_mentioned


@pytest.mark.slow
def test_random_labels_get_no_recommendation():
    frame = make_table().assign(y=np.random.default_rng(1).choice(["a", "b", "c"], 300))
    summary = get_summary(run(frame, target="y", models="lightgbm", optimizers="default", seeds=1))
    assert "No recommendation: no entry is better than the baseline" in summary
    assert "no better than baseline" in summary


def test_only_entries_at_or_below_baseline_are_marked():
    scores = {"a/default": [0.8, 0.9], "b/default": [0.5, 0.5], "c/default": [0.5, 0.6]}
    summary = summarize(scores)
    assert re.findall(r"(\w/default)[^/]*no better than baseline", summary) == ["b/default"]


def test_baseline_inside_best_interval_is_stated():
    assert "baseline's score is inside" in summarize({"a/default": [0.45, 0.5, 0.6]})
    summary = summarize({"a/default": [0.6, 0.4, 0.5], "a/random": [0.45, 0.6, 0.6]})
    assert "No recommendation: no entry is significantly better than the baseline" in summary


@pytest.mark.parametrize(
    ("use", "round_parameters", "expected"),
    [
        ("xgboost", {}, "Which booster? b "),
        ("lightgbm", {}, "Which model? b "),
        ("custom.py:Model", {}, "Which model? b "),
        ("custom.py:Model", {"b": "rounds"}, "Which booster? b "),
    ],
)
def test_model_comparison_says_booster_only_for_distinct_boosters(use, round_parameters, expected):
    scores = {"a/random": make_noisy_scores(0.8, 1), "b/random": make_noisy_scores(0.9, 2)}
    results = build_results(
        {"x": scores}, suite={"model": {"a": {"use": "lightgbm"}, "b": {"use": use}}}
    )
    results.manifest.datasets[0].round_parameters.update(round_parameters)
    assert expected in get_summary(results)


def test_single_class_predictor_is_marked():
    results = build_results({"x": {"a/default": make_noisy_scores(0.8, 1)}})
    summary = get_summary(replace(results, runs=results.runs.assign(predicted_classes=1)))
    assert "a/default †" in summary
    assert "† predicts only one class" in summary


def test_decision_table_has_relative_loss_and_mean_costs():
    scores = {"a/default": make_noisy_scores(0.9, 1), "b/random": make_noisy_scores(0.8, 2)}
    excess_loss = (1 - scores["b/random"].mean()) / (1 - scores["a/default"].mean()) - 1
    summary = get_summary(build_results(dict.fromkeys("uvwxyz", scores)))
    assert "loss above the best verdict wall time latency model size" in summary
    assert re.search(rf"2 b/random {excess_loss:.1%} \[.*?\] worse 10.0 s 2.0 µs 2.0 kB", summary)


def test_long_leaderboard_keeps_reference_and_answer_in_first_30_lines(no_figures):
    scores = {f"m{index}/default": make_noisy_scores(0.9 - index / 100, 1) for index in range(20)}
    results = build_results({"x": scores}, suite={"reference": "m19/default"})
    readme = render_markdown(TrainedReport(results))["README.md"].decode()
    first_screen = "\n".join(readme.splitlines()[:30])
    for expected in ("| m19/default ", "(5 more entries)", "**Recommendation: m0/default.**"):
        assert expected in first_screen
    assert "m17/default" not in first_screen
    assert "m17/default" in readme


def test_terminal_table_is_aligned_and_wraps_long_names():
    scores = {"a/default": [1200.0, 1300.0], f"{'long' * 20}/random": [9e3, 9e3]}
    lines = repr(bench.Results(**vars(build_results({"x": scores}, metric="rmse")))).splitlines()
    rows = [line for line in lines if line.endswith(".0 s")]
    assert rows[0].split()[:5] == ["1", "a/default", "1,250", "±", "778"]
    assert len(rows[0]) == len(rows[1])
    assert max(map(len, lines)) <= 100


def test_boosters_summary_leaves_five_of_60_lines_for_the_log():
    lines = repr(bench.load(ROOT / "reports/boosters")).splitlines()
    assert len(lines) <= 55
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize(
    "readme", sorted(ROOT.glob("reports/*/README.md")), ids=lambda path: path.parent.name
)
def test_committed_report_answers_within_30_lines(readme):
    first_screen = "\n".join(readme.read_text("utf-8").splitlines()[:30])
    assert re.search(r"\| +rank \|.*\*\*Recommendation: ", first_screen, re.DOTALL)


def test_readme_tables_are_those_of_the_committed_report():
    readme, report = (
        (ROOT / name).read_text("utf-8") for name in ("README.md", "reports/ten-datasets/README.md")
    )
    tables = [block for block in report.split("\n\n") if block.startswith("|")][:2]
    assert [table in readme for table in tables] == [True, True]


def test_pareto_front_excludes_dominated_entries():
    scores = {"a/default": 0.7, "b/default": 0.9, "c/default": 0.8, "d/default": 0.9}
    results = build_results({"x": {entry: [score] * 2 for entry, score in scores.items()}})
    (leaderboard,) = build_leaderboards(results)
    a, b, c, d = leaderboard.entries
    assert find_pareto_front(leaderboard, {a: 1, c: 1, b: 5, d: 6}) == [c, b]
