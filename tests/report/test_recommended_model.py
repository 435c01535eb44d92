"""The report section for the recommended entry: its parameters, size and error diagnostics."""

import pkgutil
import re
import tomllib
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import bench
from bench import catalog
from bench.analysis.diagnostics import (
    build_diagnostic_curves,
    build_entry_diagnostics,
    build_error_over_time,
)
from bench.analysis.leaderboard import build_leaderboards
from support import BOOSTERS, make_suite, make_table, run, run_cli


def render_readme(results):
    return results.render_report()["README.md"].decode()


def build_diagnostics(results):
    (leaderboard,) = build_leaderboards(results)
    return build_entry_diagnostics(leaderboard, leaderboard.best)


def round_points(x, y):
    return set(zip(np.round(x, 9), np.round(y, 9), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("model", [*BOOSTERS, "knn"])
def test_reported_parameters_reproduce_first_run_predictions(no_figures, model):
    make_table("regression").to_csv("data.csv", index=False)
    tuned = run(make_suite(models=[model]))
    toml = re.search(r"(?m)^    \[model.winner\]\n(?:(?:    .*)?\n)+", render_readme(tuned))[0]
    refitted = run(
        make_suite(models=["winner"], optimizers=["default"]) | tomllib.loads(dedent(toml))
    )
    assert refitted.runs.predictions_sha256[0] == tuned.runs.predictions_sha256[0]


def test_catalog_lists_every_round_count_alias():
    models = (pkgutil.resolve_name(path)("binary", 2) for path in catalog.BOOSTERS.values())
    aliases = [
        {alias for alias, name in model.parameters.names.items() if name == model.parameters.rounds}
        for model in models
    ]
    assert set(catalog.ROUND_COUNT_PARAMS) == set.union(*aliases)
    assert catalog.ROUND_COUNT_PARAMS[0] in set.intersection(*aliases)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_confusion_matrix_uses_first_seed_predictions(no_figures, task):
    make_table(task).to_csv("data.csv", index=False)
    results = run(make_suite({"threshold": "f1"} if task == "binary" else {}, seeds=[3, 4]))
    rows, best_model = results.predictions.query("seed == 3"), build_diagnostics(results)
    labels = list(best_model.leaderboard.dataset.classes)
    expected = metrics.confusion_matrix(rows.label, rows.predicted_class, labels=labels)
    np.testing.assert_array_equal(best_model.confusion, expected)
    assert f"predicted {labels[0]}" in render_readme(results)
    if task == "binary":
        first, second = results.runs.query("seed == 3").threshold
        assert f"decision threshold: {first:.3g} and {second:.3g}." in render_readme(results)


def test_curves_and_threshold_metrics_match_scikit_learn(no_figures, csv):
    results = run(make_suite())
    best_model = build_diagnostics(results)
    y, scores = results.predictions.label == "yes", results.predictions.prediction
    roc, precision_recall = build_diagnostic_curves(best_model)[:2]
    false_positive_rates, recalls, _ = metrics.roc_curve(y, scores, drop_intermediate=False)
    assert round_points(roc.x, roc.y) <= round_points(false_positive_rates, recalls)
    assert metrics.auc(roc.x, roc.y) == pytest.approx(metrics.roc_auc_score(y, scores), abs=0.005)
    precisions, recalls, _ = metrics.precision_recall_curve(y, scores)
    assert round_points(precision_recall.x, precision_recall.y) <= round_points(recalls, precisions)
    expected = metrics.precision_recall_fscore_support(y, scores > 0.3, average="binary")[:3]
    assert best_model.evaluate_threshold(0.3)[2:5] == pytest.approx(expected)
    assert "At the threshold" not in repr(results)
    header = "| threshold | predicted positive | precision | recall | F1 | accuracy |"
    assert header in " ".join(render_readme(results).split())


@pytest.mark.slow
def test_threshold_advice_appears_for_low_recall_and_its_flag_raises_recall():
    frame = make_table("regression", rows=2000)
    noisy_target = frame.y + np.random.default_rng(1).normal(scale=3, size=len(frame))
    frame.assign(y=np.where(noisy_target > 6, "churn", "stay")).to_csv("data.csv", index=False)
    untuned = run("data.csv", target="y", models="lightgbm", optimizers="stopped")
    assert "At the threshold of 0.5" in str(untuned)
    command = "run", "data.csv", "--target", "y", "--models", "lightgbm", "--optimizers", "stopped"
    assert "At the threshold" not in run_cli(*command, "--threshold", "f1", "--out", "tuned").stdout
    assert bench.load("tuned").runs.recall.mean() > 2 * untuned.runs.recall.mean()


@pytest.mark.slow
def test_worst_segment_is_detected_only_where_error_is_higher(no_figures):
    def run_linear_model(frame):
        frame.to_csv("data.csv", index=False)
        return run(make_suite(models=["linear"], optimizers=["default"]))

    frame = make_table("regression", rows=1500)
    assert run_linear_model(frame).segments.feature.tolist() == ["b"]

    frame = frame.dropna().reset_index(drop=True)
    assert run_linear_model(frame).segments.empty

    noise = np.random.default_rng(1).normal(scale=4, size=len(frame))
    results = run_linear_model(frame.assign(y=frame.y + noise * (frame.colour == "red")))
    segment, rows = results.segments.iloc[0], results.predictions
    is_red = frame.colour.take(rows.row).to_numpy() == "red"
    assert (segment.feature, segment.segment, segment.rows) == ("colour", "red", is_red.sum())
    assert segment.loss == pytest.approx((rows.label - rows.prediction)[is_red].abs().mean())
    assert re.search(r"\| colour +\| red ", render_readme(results))


@pytest.mark.slow
def test_error_over_time_shows_target_drift():
    frame = make_table("regression", rows=900).assign(day=pd.date_range("2024-01-01", periods=900))
    frame.loc[800:, "y"] += 20
    frame.to_csv("data.csv", index=False)
    protocol = {"outer": {"holdout": 0.5, "shuffle": False}}
    results = run(make_suite({"time": "day"}, protocol, optimizers=["default"]))
    (curve,) = build_error_over_time(build_diagnostics(results))
    assert curve.names[0] == str(frame.day[450].date())
    assert curve.y.iloc[-1] > 18 > 3 > curve.y.iloc[0]
    assert "![Drift]" in render_readme(results)


def test_model_size_grows_with_tree_count(no_figures, csv):
    models = {
        name: {"use": "lightgbm", "params": {"n_estimators": tree_count}}
        for name, tree_count in (("small", 5), ("large", 50))
    }
    results = run(make_suite(models=list(models), optimizers=["default"], model=models))
    small_size, large_size = results.sizes["bytes"]
    assert 3 * small_size < large_size < 10 * small_size
    assert f"{large_size / 1000:.1f} kB" in render_readme(results)
