"""Merging results that share their splits."""

import json
import re
from pathlib import Path

import pytest

import bench
from support import get_prediction_hashes, make_suite, make_table, run, run_cli

MEAN_ENSEMBLE = {
    "ensembles": ["e"],
    "ensemble": {"e": {"use": "mean", "members": ["lightgbm/random", "linear/random"]}},
}


@pytest.mark.slow
def test_merged_leaderboard_equals_that_of_a_single_run(csv, no_figures):
    for name in ("lightgbm", "linear"):
        with pytest.MonkeyPatch.context() as patch:  # The sources need no report.
            patch.setattr(bench.Results, "render_report", lambda _: {})
            run(make_suite(models=[name], optimizers=["default", "random"]), out=name)
    manifest = json.loads(Path("linear/manifest.json").read_text())
    Path("linear/manifest.json").write_text(json.dumps(manifest | {"processor": "Abacus"}))
    stdout = run_cli("merge", "lightgbm", "linear", "--out", "both").stdout
    single_run = run(make_suite(models=["lightgbm", "linear"], optimizers=["default", "random"]))
    merged = bench.load("both")
    times = ["seconds", "latency_seconds"]
    assert merged.leaderboard.drop(columns=times).equals(single_run.leaderboard.drop(columns=times))
    marked = set(re.findall(r"(\w+/\w+) ‡", stdout))
    assert marked == {"linear/default", "linear/random"}
    assert "processor was Abacus" in " ".join(stdout.split())
    assert merged.find_stale_files() == []
    with pytest.raises(bench.UserError, match="merged results cannot be retrained"):
        merged.model()


@pytest.mark.slow
def test_merge_renames_conflicting_definitions(csv):
    config = (
        make_suite(models=["lightgbm", "linear"], optimizers=["default", "random"]) | MEAN_ENSEMBLE
    )
    first = run(config)
    second = run(config | {"budget": {"trials": 12}, "model": {"linear": {"params": {"tol": 0.1}}}})
    merged = bench.merge(first, second, out="o")
    renamed_entries = [
        "lightgbm/random (results 2)",
        "linear (results 2)/default",
        "linear (results 2)/random",
    ]
    assert set(merged.leaderboard.entry) == {
        *first.leaderboard.entry,
        *renamed_entries,
        "e (results 2)/mean",
    }
    assert set(get_prediction_hashes(bench.load("o"))) == {
        *get_prediction_hashes(first),
        *get_prediction_hashes(second),
    }
    assert "‡" not in repr(merged)
    with pytest.raises(bench.UserError, match="splits 'data' differently"):
        bench.merge(first, run(config, folds=3))
    with pytest.raises(bench.UserError, match="no dataset in common"):
        bench.merge(first, run(config, data={"data": make_table(seed=1)}))


@pytest.mark.slow
def test_merge_pairs_two_feature_sets_of_one_table(no_figures):
    options = {"target": "y", "models": "linear", "optimizers": "default"}
    reduced, full = run(make_table(), drop="a", **options), run(make_table(), **options)
    merged = bench.merge(reduced, full)
    gain = full.leaderboard.auc[0] - reduced.leaderboard.auc[0]
    files = merged.render_report()
    assert re.search(rf"better\? \| yes .*: \+{gain:.4f} ± ", files["README.md"].decode())
    assert b"paired with itself" in files["pages/table-results-2.md"]


@pytest.mark.parametrize(
    "variants",
    [
        [{"drop": "b", "models": "linear"}],
        [{"models": "linear"}, {"drop": "b", "optimizers": ["stopped"]}],
    ],
)
@pytest.mark.slow
def test_merge_keeps_each_entry_and_its_score(variants):
    defaults = {"target": "y", "models": "lightgbm", "optimizers": "default", "folds": 2}
    sources = [run(make_table("regression"), **defaults | options) for options in [{}, *variants]]
    merged = bench.merge(*sources, out="merged")
    merged.write_html("merged.html")
    expected = [
        row
        for source in sources
        for row in source.leaderboard[["entry", "rmse"]].to_numpy().tolist()
    ]
    assert sorted(merged.leaderboard[["entry", "rmse"]].to_numpy().tolist()) == sorted(expected)
