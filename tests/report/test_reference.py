"""The reference entry, display names, and the agreement of the recommendation with `export`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import bench
from analysis_support import compute_corrected_half_width
from bench.analysis.leaderboard import build_leaderboards
from bench.analysis.pooled import pool_leaderboards
from bench.analysis.recommendation import recommend_dataset_entry
from records import build_results, make_noisy_scores
from support import ROOT, get_summary, make_suite, make_table, run, run_cli

NOISE = np.resize([0.05, -0.05], 10)
PRODUCTION = make_noisy_scores(0.8, 1)


def build_with_reference(scores, **options):
    results = build_results(
        {"x": {"prod/default": PRODUCTION} | scores}, suite={"reference": "prod/default"}, **options
    )
    return bench.Results(**vars(results))


@pytest.mark.parametrize(("metric", "verdict"), [("auc", "better"), ("rmse", "worse")])
def test_frame_has_paired_difference_from_reference(metric, verdict):
    results = build_with_reference({"new/default": PRODUCTION + 0.1 + NOISE}, metric=metric)
    table, half_width = results.leaderboard.set_index("model"), compute_corrected_half_width(NOISE)
    columns = ["difference", "difference_low", "difference_high"]
    assert list(table.loc["new", columns]) == pytest.approx(
        [0.1, 0.1 - half_width, 0.1 + half_width]
    )
    assert table.reference_verdict.to_dict() == {"new": verdict, "prod": "reference"}


def test_reference_is_kept_unless_an_entry_is_significantly_better():
    summary = get_summary(build_with_reference({"new/default": PRODUCTION + 0.02 + NOISE}))
    bound = 0.02 + compute_corrected_half_width(NOISE)
    assert "Recommendation: keep prod/default." in summary
    assert f"rank 1 gains at most {bound:.4f} in AUC" in summary
    assert " no new/default vs prod/default:" in summary


def test_significant_entry_replaces_reference_even_if_not_ranked_first():
    scores = {"noisy/default": PRODUCTION + 0.04 + NOISE, "stable/default": PRODUCTION + 0.02}
    summary = get_summary(build_with_reference(scores))
    assert "Recommendation: stable/default. It is the best entry whose gain" in summary
    assert " yes, stable/default " in summary


def test_failed_reference_is_reported():
    scores = {"prod/default": [None] * 10, "new/default": PRODUCTION}
    assert "unknown, because it has no score" in get_summary(build_with_reference(scores))


@pytest.mark.slow
def test_reference_option_adds_entry_and_decides_export():
    options = {"target": "y", "models": "lightgbm", "optimizers": "stopped", "folds": 2, "seeds": 1}
    results = run(make_table(), reference="lightgbm/default", **options)
    assert list(results.leaderboard.entry) == ["lightgbm/stopped", "lightgbm/default"]
    assert "Recommendation: keep lightgbm/default." in get_summary(results)
    assert results.model(debug=True).exported.metadata.entry == "lightgbm/default"
    with pytest.raises(bench.UserError, match=r"reference.*lightgbm/stopped"):
        run(make_table(), reference="lightgbm/stoped", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("directory", "reference"), [("1/results", "lightgbm/default"), ("2/replay", "random")]
)
def test_report_command_stores_reference_in_earlier_formats(no_figures, directory, reference):
    shutil.copytree(ROOT / "tests/formats" / directory, "old")
    before = bench.load("old")
    assert "unknown reference" in run_cli("report", "old", "--reference", "x", status=2).stderr
    assert "vs reference" in run_cli("report", "old", "--reference", reference).stdout
    after = bench.load("old")
    assert after.suite == before.suite.model_copy(update={"reference": reference})
    assert after.runs.equals(before.runs)
    assert (after.find_edited_files(), after.find_stale_files()) == ([], [])


def test_dataset_follows_pooled_recommendation_unless_clearly_worse():
    def make_scores(gain_of_b):
        return {"a/default": PRODUCTION, "b/default": PRODUCTION + gain_of_b}

    scores = {"u": make_scores(-0.1), "v": make_scores(0.01 + NOISE), "w": make_scores(0.02)}
    results = build_results(scores)
    pool = pool_leaderboards(leaderboards := build_leaderboards(results))
    assert [item.best.model for item in leaderboards] == ["a", "b", "b"]
    assert [recommend_dataset_entry(item, pool).model for item in leaderboards] == ["a", "a", "b"]
    assert "of a dataset, except w, where another entry is clearly better" in get_summary(results)


@pytest.mark.slow
def test_export_takes_recommendation_across_datasets(csv):
    make_table(seed=1).to_csv("other.csv", index=False)
    config = make_suite(optimizers=["default", "stopped"], datasets=["data", "other"])
    config["dataset"]["other"] = {"path": "other.csv", "target": "y"}
    results = run(config)
    # `stopped` ranks first on "data" by an insignificant margin, and is much worse on "other".
    scores = {"data": (0.9, 0.901), "other": (0.9, 0.7)}
    auc = [
        scores[dataset][optimizer == "stopped"]
        for dataset, optimizer in results.runs[["dataset", "optimizer"]].to_numpy()
    ]
    results = replace(results, runs=results.runs.assign(auc=auc))
    assert results.leaderboard.entry[0] == "lightgbm/stopped"
    assert "Recommendation: lightgbm/default." in get_summary(results)
    assert results.model(dataset="data", debug=True).exported.metadata.entry == "lightgbm/default"


def test_unused_display_name_is_reported(csv, caplog):
    bench.dry_run(make_suite(display_names={"lightgbm": "LightGBM", "lightgmb": "Typo"}))
    assert "`display_names` has 'lightgmb', which" in caplog.text


def test_display_names_replace_entry_model_and_optimizer_names_in_reports_only():
    scores = {"a/default": PRODUCTION, "a/random": PRODUCTION + 0.1, "b/random": PRODUCTION}
    names = {"a/default": "Production", "a": "Deep", "random": "Random search"}
    results = bench.Results(**vars(build_results({"x": scores}, suite={"display_names": names})))
    summary = get_summary(results)
    assert all(name in summary for name in ("Production", "Deep/Random search", "b/Random search"))
    assert "a/default" not in summary
    assert set(results.leaderboard.entry) == set(scores)
    with pytest.raises(bench.UserError, match="`display_names` must be unique"):
        build_results({"x": scores}, suite={"display_names": {"a": "Same", "b": "Same"}})
