"""The suite that is generated for a table, with and without a time limit."""

import tomllib

import pytest

import bench
from bench.suite.loader import serialize_suite
from support import BOOSTERS, make_table, run, run_cli


@pytest.mark.slow
def test_auto_suite_has_baselines_searches_and_blend():
    plan = bench.dry_run(make_table(), target="y")
    searched = [f"{model}/{optimizer}" for model in BOOSTERS for optimizer in ("stopped", "race")]
    assert list(plan.entry) == [*searched, "linear/default", "all/blend"]
    filled = tomllib.loads(serialize_suite(plan.attrs["suite"]))
    assert filled["model"]["catboost"]["params"] == {
        "learning_rate": 0.1,
        "border_count": 64,
        "one_hot_max_size": 64,
    }
    named = bench.dry_run(make_table(), target="y", models="lightgbm", optimizers="random")
    assert list(named.entry) == ["lightgbm/random"]


@pytest.mark.slow
def test_time_limit_selects_smaller_suite_that_verifies(csv):
    options = "--target", "y", "--models", "lightgbm,linear", "--trials", 50_000
    assert "The time allowed" in run_cli("run", csv, *options, "--seconds", 12, "--out", "o").stderr
    results = bench.load("o")
    assert results.suite.part[0].budget.model_dump(exclude_none=True)["trials"] <= 2
    assert set(results.runs.status) == {"ok"}
    assert bench.verify("o", sample=4).passed
    with pytest.raises(bench.UserError, match="too short"):
        run(csv, target="y", seconds=0.001, cache=False)
