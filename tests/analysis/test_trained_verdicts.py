"""Verdicts on real runs: the stored jackknife, format 1, and the baselines of tuning."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from bench.analysis.leaderboard import build_leaderboards
from support import ROOT, get_summary, make_suite, make_table, run_cli

QUICK = {"workers": 1, "cache": False}
UNTUNED = {"models": ["lightgbm", "linear"], "optimizers": ["default"]}
FROM_ROWS, FROM_SPLITS = "from the test rows of", "splits alone"


def run_table(frame, dataset=None, **keys):
    frame.to_csv("data.csv", index=False)
    return bench.run(make_suite(dataset, **(UNTUNED | keys)), **QUICK)


def as_format_1(results):
    manifest = results.manifest.model_copy(update={"format": 1})
    return replace(results, manifest=manifest, jackknife=results.jackknife[:0])


@pytest.mark.slow
def test_test_row_variance_matches_standard_error_of_mean():
    results = run_table(
        make_table("regression", rows=2000), metric="mae", protocol={"outer": {"folds": 5}}
    )
    (leaderboard,) = build_leaderboards(results)
    errors = results.predictions.assign(error=lambda rows: abs(rows.label - rows.prediction))
    gaps = errors.pivot(index="row", columns="model", values="error").diff(axis=1).iloc[:, 1]
    assert np.linalg.norm(
        leaderboard.estimate_gain(*leaderboard.ranked).test_row_terms
    ) == pytest.approx(np.sqrt(1.25) * gaps.sem(), rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_format_1_intervals_come_from_predictions(task):
    frame = make_table(task)
    frame.loc[::7, "y"] = None  # So that a row's number is not its index.
    new = run_table(frame, seeds=[0, 1])
    assert FROM_ROWS in str(new)
    pd.testing.assert_frame_equal(as_format_1(new).leaderboard, new.leaderboard)

    worse = run_table(frame, seeds=[0, 1], model={"lightgbm": {"params": {"learning_rate": 0.001}}})
    old_base, new_base = (bench.compare(base, worse).lines[0] for base in (as_format_1(new), new))
    assert old_base.gain.get_half_width() == pytest.approx(new_base.gain.get_half_width())
    assert old_base.outcome == new_base.outcome


@pytest.mark.slow
@pytest.mark.parametrize("key", ["weight", "group", "time"])
def test_format_1_has_no_jackknife_with_weights_groups_or_times(key):
    frame = make_table().assign(role=np.arange(300) // 5 + 1)
    new = run_table(frame, {key: "role"})
    assert FROM_ROWS in str(new)
    assert FROM_SPLITS in str(as_format_1(new))
    worse = run_table(frame, {key: "role"}, model={"lightgbm": {"params": {"num_leaves": 2}}})
    mixed, old = (
        bench.compare(as_format_1(new), side).lines[0] for side in (worse, as_format_1(worse))
    )
    assert mixed.gain.get_half_width() == pytest.approx(old.gain.get_half_width())


@pytest.mark.slow
def test_edited_predictions_give_no_jackknife():
    old = as_format_1(run_table(make_table()))
    edited = old.predictions.assign(prediction=1 - old.predictions.prediction)
    assert FROM_SPLITS in get_summary(replace(old, predictions=edited))


@pytest.mark.slow
def test_duplicate_rows_in_a_group_do_not_narrow_interval():
    def compute_standard_error(copies):
        frame = make_table("regression").assign(id=range(300))
        frame = frame.loc[frame.index.repeat(copies)]
        (leaderboard,) = build_leaderboards(run_table(frame, {"group": "id"}, models=["linear"]))
        return np.linalg.norm(leaderboard.estimate_score(leaderboard.best).test_row_terms)

    assert compute_standard_error(9) == pytest.approx(compute_standard_error(1), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("min_rows", "source"), [(0, FROM_ROWS), (150, FROM_SPLITS)])
def test_custom_metric_has_jackknife_unless_it_raises(min_rows, source):
    Path(f"brier{min_rows}.py").write_text(
        f"def score(y, p):\n    assert len(y) >= {min_rows}\n    return ((y - p) ** 2).mean()\n"
    )
    metric = {"brier": {"use": f"brier{min_rows}.py:score", "better": "lower"}}
    results = run_table(
        make_table(), metric="brier", custom_metric=metric, report={"predictions": False}
    )
    assert set(results.runs.status) == {"ok"}
    assert source in get_summary(results)


@pytest.mark.slow
def test_format_1_results_render_verify_and_gate():
    shutil.copytree(ROOT / "tests/formats/1", "old")
    assert FROM_ROWS in bench.load("old/results").render_report()["README.md"].decode()
    assert bench.verify("old/results", workers=1).passed
    new = bench.run("old/results/suite.toml", **QUICK)
    assert new.manifest.format == 3
    assert bench.compare("old/results", new).passed  # Its searches had other seeds.
    refitted = bench.run("old/results/suite.toml", params_from="old/results", **QUICK)
    assert bench.compare("old/results", refitted, strict=True).passed


@pytest.mark.slow
def test_stopped_is_defaults_with_early_stopping(no_figures, csv):
    def run_optimizers(*optimizers):
        results = bench.run(make_suite(optimizers=list(optimizers)), workers=1)
        return results.render_report()["README.md"].decode(), results.runs.set_index("optimizer")

    text, runs = run_optimizers("default", "random")
    assert "including early stopping" in text
    text, runs = run_optimizers("default", "stopped", "random")
    assert "lightgbm/random vs lightgbm/stopped" in text
    assert "including early stopping" not in text
    assert runs.loc["default", ["rounds", "trials"]].to_numpy().tolist() == [[100, 0]] * 2
    assert runs.loc["stopped", ["params", "trials"]].to_numpy().tolist() == [["{}", 1]] * 2
    assert (runs.loc["stopped", "rounds"] <= 30).all()


@pytest.mark.slow
def test_automatic_suite_includes_linear_model_where_possible():
    def list_entries(**keys):
        frame = make_table("regression").assign(base=np.linspace(0, 1, 300))
        return set(bench.dry_run(frame, target="y", **keys).entry)

    assert {"linear/default", "xgboost/stopped", "catboost/race"} < list_entries()
    assert "linear/default" not in list_entries(models="lightgbm") | list_entries(offset="base")


@pytest.mark.slow
def test_linear_winner_is_reported_and_exported():
    make_table("regression").dropna().to_csv("data.csv", index=False)
    bench.run(make_suite(**UNTUNED, protocol={"outer": {"folds": 5}}), out="out", **QUICK)
    assert "| yes, it is significantly better |" in Path("out/README.md").read_text(
        encoding="utf-8"
    )
    done = run_cli("export", "out", "--out", "model")
    assert done.stdout.startswith("Exported linear/default")


@pytest.mark.slow
def test_identical_searches_are_reported(csv):
    tables = make_suite(optimizers=["random", "optuna"], budget={"trials": 2}, seeds=2)
    assert "all chose the same trials" in get_summary(bench.run(tables, workers=1))
