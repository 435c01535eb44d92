"""Which requests share a fit, and which changes invalidate a cached one."""

from pathlib import Path

import pandas as pd
import pytest

import bench
from bench.execution.job import FitResult, charge_new_steps
from support import assert_same_scores, get_scores, make_suite, make_table, run, run_cli

COUNTING_MODEL = """
from bench.models.{0} import {1}

class Counted({1}):
    def fit(self, prepared, training):
        if training.rounds > 2:  # Not a warm-up.
            with open("trained", "a") as file:
                print("inner" if training.watch else training.rounds, file=file)
        return super().fit(prepared, training)
"""
CLASSES = {"xgboost": "XGBoost", "lightgbm": "LightGBM", "catboost": "CatBoost"}


def write_counting_model(name, **keys):
    Path("counted.py").write_text(COUNTING_MODEL.format(name, CLASSES[name]))
    return {"models": ["m"], "model": {"m": {"use": "counted.py:Counted"} | keys}}


def pop_fit_log():
    """Return and clear the log of fits that `Counted` writes."""
    file = Path("trained")
    lines = file.read_text().split() if file.exists() else []
    file.unlink(missing_ok=True)
    return lines


@pytest.mark.slow
def test_trials_are_reused_after_metric_or_optimizer_change(csv):
    mine = "from bench.optimizers.random import RandomSearch as Mine\n"
    mine += "def spread(y, p): return p.std()\n"
    Path("mine.py").write_text(mine)
    optimizer_keys = {
        "optimizers": ["mine", "grid"],
        "optimizer": {"mine": {"use": "mine.py:Mine"}},
    }
    config = make_suite(**write_counting_model("lightgbm"), **optimizer_keys)
    run(config)
    assert pop_fit_log().count("inner") == 2 * 2 * 3 * 2

    Path("mine.py").write_text(f"{mine}# An edit.")
    stack = {"e": {"use": "stack", "members": ["m/mine", "m/grid"]}}
    metric = {"spread": {"use": "mine.py:spread", "better": "higher"}}
    changed = config | {"ensembles": ["e"], "ensemble": stack, "custom_metric": metric}
    changed["protocol"] = config["protocol"] | {"threshold": "f1"}
    run(changed)
    assert pop_fit_log() == []
    by_f1 = run(changed | {"metric": "f1"})
    assert "inner" not in pop_fit_log()
    assert_same_scores(by_f1, run(changed | {"metric": "f1"}, cache=False))


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [
        "binary",
        *(pytest.param(task, marks=pytest.mark.slow) for task in ("multiclass", "regression")),
    ],
)
@pytest.mark.parametrize(
    ("name", "params", "expected_fits"),
    [
        ("xgboost", {"subsample": 0.7, "colsample_bynode": 0.6}, ["50"]),
        ("xgboost", {"booster": "dart", "rate_drop": 0.2}, ["50", "30", "10"]),
        ("lightgbm", {"subsample": 0.7, "extra_trees": True, "min_child_samples": 5}, ["50"]),
        ("lightgbm", {"boosting": "dart"}, ["50", "30", "10"]),
        ("catboost", {"learning_rate": 0.1, "depth": 3}, ["210", "30"]),
        ("catboost", {"depth": 3}, ["210", "30", "10"]),
    ],
)
def test_round_counts_share_one_fit_if_truncation_is_exact(task, name, params, expected_fits):
    make_table(task).to_csv("data.csv", index=False)

    def get_cv_scores(counts):
        model = write_counting_model(name, params=params, space={"n_estimators": counts})
        protocol = {"outer": "none", "inner": {"holdout": 0.3}}
        config = make_suite(
            protocol=protocol, optimizers=["grid"], report={"explain": False}, **model
        )
        return list(bench.run(config, cache=False, debug=True).trials.cv_score)

    max_rounds = int(expected_fits[0])
    together = get_cv_scores([10, max_rounds, 30])
    assert pop_fit_log() == expected_fits
    assert together == [*get_cv_scores([10]), *get_cv_scores([max_rounds]), *get_cv_scores([30])]


@pytest.mark.slow
def test_grid_round_counts_share_one_fit_in_any_order(csv):
    space = {"n_estimators": [3, 6], "learning_rate": [0.01 * n for n in range(1, 71)]}
    config = make_suite(
        optimizers=["grid"], budget={}, **write_counting_model("xgboost", space=space)
    )
    run(config | {"protocol": {"outer": "none", "inner": {"holdout": 0.3}}})
    assert len(pop_fit_log()) == 70 + 1  # The winner is trained again, to be explained.


@pytest.mark.slow
def test_cache_eviction_during_run_does_not_change_scores(csv, monkeypatch):
    config = make_suite(protocol={"threshold": "f1"}, budget={"trials": 12})
    expected = run(config, cache=False)
    monkeypatch.setenv("BOOSTBENCH_CACHE_MB", "0.01")
    assert_same_scores(run(config), expected)


def test_cached_fits_keep_measured_time(csv):
    first, second = (run(make_suite(optimizers=["default"])) for _ in range(2))
    assert list(second.runs.seconds) == list(first.runs.seconds)


def test_shared_fit_is_charged_its_measured_time(csv):
    config = make_suite(models=["lightgbm", "alias"], optimizers=["default"])
    results = run(config | {"model": {"alias": {"use": "lightgbm", "seed": 0}}})
    seconds = results.runs.pivot(index="fold", columns="model", values="seconds")
    assert list(seconds.alias) == list(seconds.lightgbm)
    assert seconds.alias.min() > 0


def test_shared_steps_are_charged_once():
    first, second = ({"bins 0": 10, "fit a": 2}, {"bins 0": 10, "fit b": 3})
    charged_keys, other_fold = set(), FitResult(step_seconds={"bins 1": 20, "fit c": 4})
    assert charge_new_steps(charged_keys, [FitResult(step_seconds=first), other_fold]) == 36
    assert charge_new_steps(charged_keys, [FitResult(step_seconds=second), other_fold]) == 3


@pytest.mark.slow
def test_larger_budget_computes_only_new_trials(csv):
    small, large = (
        make_suite(optimizers=["random", "optuna"], budget={"trials": n}) for n in (9, 12)
    )
    first = run(small)
    plan = bench.dry_run(large)
    assert list(plan.fits) == [2 * (12 * 2 + 1)] * 2
    assert plan.cached.min() == 2 * 9 * 2
    larger = run(large)
    assert_same_scores(larger, run(large, cache=False))
    earlier = get_scores(larger, "trials").query("trial < 9").reset_index(drop=True)
    pd.testing.assert_frame_equal(get_scores(first, "trials"), earlier)
    assert bench.dry_run(large).eval("fits == cached").all()


@pytest.mark.slow
def test_plugin_with_native_format_is_exported_and_requires_trust(csv, no_figures):
    run(make_suite(**write_counting_model("lightgbm")), out="out")
    run(make_suite(), out="built-in")
    for directory in ("out", "out", "built-in"):
        bench.export_model(directory, f"{directory}-model", debug=True)
    Path("counted.py").unlink()
    assert "--trust" in run_cli("predict", "out-model", csv, "--out", "a.csv", status=2).stderr
    run_cli("predict", "out-model", csv, "--out", "a.csv", "--trust")
    run_cli("predict", "built-in-model", csv, "--out", "b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
