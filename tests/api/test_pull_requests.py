"""The gate on the changes that pull requests make, with real training."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from support import make_suite, make_table, run, run_cli, write_suite

UNTRAINED = {"n_estimators": 1, "learning_rate": 1e-6}


def define_suite(params=None, dataset=None, protocol=None, **keys):
    model = {"lightgbm": {"params": {"n_estimators": 30, "num_leaves": 8} | (params or {})}}
    protocol = {"outer": {"folds": 3}} | (protocol or {})
    settings = {"optimizers": ["default"], "model": model, "report": {"explain": False}}
    return make_suite(dataset, protocol, **settings | keys)


def store_base(tables):
    """Write the results without their report, which the gate does not read."""
    results = run(tables)
    Path("base").mkdir()
    for name, content in results.to_files({}).items():
        Path("base", name).write_bytes(content.replace(b'"data.csv"', b'"../data.csv"'))


def run_against_base(tables, **options):
    return bench.run_against("base", tables, debug=True, **options)[1]


def update_manifest(key, **values):
    manifest = json.loads(Path("base/manifest.json").read_text())
    manifest[key] |= values
    Path("base/manifest.json").write_text(json.dumps(manifest))


def append_rows(rows):
    pd.concat([pd.read_csv("data.csv"), rows]).to_csv("data.csv", index=False)


@pytest.fixture
def base(tmp_path):
    make_table(rows=600).to_csv(tmp_path / "data.csv", index=False)
    store_base(define_suite())


@pytest.mark.parametrize(
    ("dataset", "outer"),
    [({"time": "year"}, {"holdout": 0.2}), ({"group": "year"}, {"holdout": 0.2})],
    ids=["time", "group"],
)
@pytest.mark.slow
def test_holdout_of_one_unit_fails_a_drop_and_claims_no_interval(dataset, outer):
    frame = make_table("regression", rows=500).assign(year=np.repeat(np.arange(2020, 2025), 100))
    frame.to_csv("data.csv", index=False)

    def run_params(params):
        return run(define_suite(params, dataset, {"outer": outer}))

    base = run_params({})
    assert "no confidence interval" in repr(base)
    assert "95% confidence interval" not in repr(base)
    assert bench.compare(base, base, strict=True).passed
    assert "now has no skill" in repr(bench.compare(base, run_params(UNTRAINED)))
    worse = bench.compare(base, run_params({"n_estimators": 5}))
    assert not worse.passed
    assert "There is no confidence interval" in repr(worse)
    better = bench.compare(run_params({"n_estimators": 5}), base)
    assert better.passed
    assert "does not rule out a drop" in repr(better)


@pytest.mark.slow
def test_flipped_metric_direction_is_refused():
    make_table("regression").to_csv("data.csv", index=False)
    Path("cost.py").write_text("def compute_cost(y, guess):\n    return abs(y - guess).mean()\n")

    def run_direction(better, params):
        metric = {"cost": {"use": "cost.py:compute_cost", "better": better}}
        return run(define_suite(params, metric="cost", custom_metric=metric))

    with pytest.raises(bench.UserError, match="better direction of 'cost'"):
        bench.compare(run_direction("lower", {}), run_direction("higher", UNTRAINED))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threshold", "expected"), [(0.9999, "now predicts one class"), (0.95, "balanced accuracy")]
)
def test_threshold_that_loses_the_positive_class_fails(base, threshold, expected):
    comparison = bench.compare("base", run(define_suite(protocol={"threshold": threshold})))
    assert not comparison.passed
    assert comparison.lines[0].changed_fraction > 0.1
    assert f"protocol.threshold: 0.5 → {threshold}" in repr(comparison)
    assert any("**fail**" in row and expected in row for row in repr(comparison).splitlines())


@pytest.mark.slow
def test_further_metrics_are_gated(base):
    new = run(define_suite({"scale_pos_weight": 0.1}))
    assert bench.compare("base", new, tolerance=0.05).passed
    comparison = bench.compare("base", new, tolerance=0.05, gate_metrics=["recall"])
    assert [(line.metric, line.outcome) for line in comparison.lines][1:] == [("recall", "fail")]
    assert bench.compare("base", new, tolerance=0.05, gate_metrics={"recall": 0.9}).passed


@pytest.mark.slow
def test_removed_features_get_a_paired_verdict(base):
    comparison = run_against_base(define_suite({"num_leaves": 128}, {"drop": ["a", "b"]}))
    assert not comparison.passed
    assert comparison.lines[0].is_paired
    assert comparison.rerun is None
    expected = "- lightgbm.num_leaves: 8 → 128\n- data: 2 features removed (a, b)\n\n|"
    assert expected in repr(comparison)


@pytest.mark.slow
def test_added_column_passes(base):
    make_table(rows=600).assign(extra=np.arange(600) % 2).to_csv("data.csv", index=False)
    comparison = run_against_base(define_suite())
    assert comparison.passed
    assert "1 feature added (extra)" in repr(comparison)


@pytest.mark.slow
def test_new_rows_are_unpaired_in_compare_and_paired_against_a_rerun(base):
    append_rows(make_table(rows=30, seed=1))
    assert not bench.compare("base", run(define_suite())).lines[0].is_paired
    comparison = run_against_base(define_suite())
    assert [(line.outcome, line.changed_fraction) for line in comparison.lines] == [("pass", 0)]
    assert "30 rows added (600 → 630)" in repr(comparison)
    assert not run_against_base(define_suite(dataset={"drop": ["a"]})).passed


@pytest.mark.slow
def test_rerun_keeps_the_base_features(base):
    make_table(rows=630).assign(extra=np.arange(630) % 7).to_csv("moved.csv", index=False)
    comparison = run_against_base(define_suite(dataset={"path": "moved.csv"}))
    assert comparison.lines[0].is_paired
    assert comparison.lines[0].changed_fraction > 0


@pytest.mark.slow
def test_rerun_without_a_base_feature_falls_back_to_the_stored_base(base):
    make_table(rows=630).drop(columns="a").to_csv("data.csv", index=False)
    comparison = run_against_base(define_suite())
    assert not comparison.passed
    assert "The stored base is used" in repr(comparison)


@pytest.mark.slow
def test_drop_from_new_data_is_reported_separately(base):
    append_rows(make_table(rows=400, seed=1).assign(y=make_table(rows=400, seed=2).y))
    comparison = run_against_base(define_suite())
    assert comparison.passed
    assert "**Did the new data lower the score?** **Yes.**" in repr(comparison)
    assert not run_against_base(define_suite(), strict=True).passed
    update_manifest("libraries", lightgbm="3.0")  # The upgrade may be the cause.
    assert not run_against_base(define_suite()).passed


@pytest.mark.slow
def test_new_data_without_signal_fails(base):
    make_table(rows=600).assign(y=make_table(rows=600, seed=2).y).to_csv("data.csv", index=False)
    assert not run_against_base(define_suite()).passed


@pytest.mark.slow
def test_other_platform_reruns_the_base(base):
    update_manifest("platform", system="Darwin arm64")
    comparison = run_against_base(define_suite())
    assert comparison.passed
    assert comparison.rerun.cause == "platform"


@pytest.mark.slow
def test_command_prints_the_comment_and_its_refusals(base, no_figures):
    name = write_suite(define_suite(UNTRAINED))
    printed = run_cli("run", name, "--against", "base", "--gate-metrics", "f1=0.1", status=1).stdout
    assert printed.startswith("## The gate failed")
    assert "| F1 " in printed
    refusal = run_cli("run", name, "--against", "base", "--out", "base", status=2).stdout
    assert refusal.startswith("## The gate could not judge")
    assert "not a result" in run_cli("compare", "base", "nowhere", status=2).stdout
