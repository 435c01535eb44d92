"""The rules of docs/method.md, checked on real runs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from support import (
    BOOSTERS,
    assert_same_scores,
    get_scores,
    make_suite,
    make_table,
    run,
    run_cli,
    write_suite,
)

SAMPLERS = ["default", "random", "optuna", "hyperopt", "race"]
LAST_HALF = {"outer": {"holdout": 0.5, "shuffle": False}}
TARGET_ENCODING = """
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import TargetEncoder

def make_recipe():
    encoder = TargetEncoder(cv=2)
    return make_column_transformer((encoder, ["colour"]), remainder="passthrough")
"""


@pytest.mark.slow
def test_predictions_do_not_depend_on_test_labels():
    Path("features.py").write_text(TARGET_ENCODING)
    frame = make_table().assign(side=np.where(np.arange(300) % 3, "train", "test"))
    data = {"path": "data.csv", "target": "y", "outer": {"column": "side", "test": "test"}}
    config = make_suite(
        protocol={"threshold": "f1"},
        datasets=["data", "encoded"],
        models=[*BOOSTERS, "logistic"],
        optimizers=["optuna", "race"],
        ensembles=["stacked"],
        ensemble={"stacked": {"use": "stack", "members": ["xgboost/optuna", "logistic/optuna"]}},
    ) | {"dataset": {"data": data, "encoded": data | {"recipe": "features.py:make_recipe"}}}
    config["report"] = {"anytime": True}
    frame.to_csv("data.csv", index=False)
    before = run(config)
    frame.loc[frame.side == "test", "y"] = frame.y.map({"yes": "no", "no": "yes"})
    frame.to_csv("data.csv", index=False)
    after = run(config)

    assert set(before.runs.status) == {"ok"}
    for column in ("predictions_sha256", "threshold", "cv_score", "trees"):
        assert before.runs[column].equals(after.runs[column])
    assert list(after.runs.auc) == pytest.approx(list(1 - before.runs.auc))


@pytest.mark.slow
def test_predictions_do_not_depend_on_other_test_rows():
    """Binning, imputation, scaling and category codes are fitted only on the training rows."""
    frame = make_table().assign(side=np.where(np.arange(300) < 200, "train", "test"))
    protocol = {"outer": {"column": "side", "test": "test"}}
    config = make_suite(protocol=protocol, models=[*BOOSTERS, "logistic"])
    predictions = []
    for _ in range(2):
        frame.to_csv("data.csv", index=False)
        predictions.append(run(config).predictions.query("row < 250").prediction)
        frame.loc[250:, ["a", "b", "colour"]] = 1000.0, -77.0, "amber"
    assert predictions[0].equals(predictions[1])


@pytest.mark.slow
def test_scores_do_not_depend_on_workers_hash_seed_order_or_other_entries(csv):
    forward = make_suite(models=BOOSTERS, optimizers=SAMPLERS, seeds=[0, 1], budget={"trials": 5})
    forward["model"] = {"catboost": {"params": {"iterations": 10}}}
    backward = forward | {key: forward[key][::-1] for key in ("models", "optimizers", "seeds")}
    for name, config, workers in (("one", forward, 1), ("two", backward, 2)):
        options = "--out", name, "--workers", workers, "--no-cache"
        run_cli("run", write_suite(config), *options, PYTHONHASHSEED=str(workers))
    first = bench.load("one")
    assert_same_scores(first, bench.load("two"))
    assert first.runs.predictions_sha256.nunique() > len(first.runs) / 2

    alone = run(forward | {"models": ["xgboost"], "optimizers": ["hyperopt"]})
    selected = get_scores(first).query("model == 'xgboost' and optimizer == 'hyperopt'")
    pd.testing.assert_frame_equal(get_scores(alone), selected.reset_index(drop=True))


@pytest.mark.slow
def test_entries_share_splits_and_trial_budget(csv):
    results = run(make_suite(optimizers=["grid", "random", "stepwise"], budget={"trials": 4}))
    assert set(results.runs.trials) == {4}
    rows = results.predictions.groupby(["fold", "optimizer"]).row.agg(tuple)
    assert list(rows.groupby("fold").nunique()) == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["optuna", "race"])
def test_time_budget_truncates_trial_sequence_and_verifies(csv, no_figures, optimizer):
    config = make_suite(optimizers=[optimizer], protocol={"outer": {"holdout": 0.3}})
    timed = run(config | {"budget": {"seconds": 0.15, "trials": 500}}, out="timed")
    count, elapsed_seconds = len(timed.trials), timed.trials.seconds.cumsum()
    assert (elapsed_seconds.iloc[:-1] < 0.15).all()
    assert elapsed_seconds.iloc[-1] >= 0.15
    counted = run(config | {"budget": {"trials": max(count, 9)}}, cache=False)
    assert get_scores(counted, "trials").head(count).equals(get_scores(timed, "trials"))
    assert bench.verify("timed").passed


def test_earliest_trial_wins_ties(csv):
    model = {"lightgbm": {"space": {"max_depth": [90, 80]}}}
    results = run(make_suite(optimizers=["grid"], model=model))
    assert results.trials.groupby("fold").cv_score.nunique().eq(1).all()
    assert set(results.runs.params) == {'{"max_depth": 90}'}


@pytest.mark.slow
def test_scores_without_outer_split_are_inner_scores_marked_optimistic(csv):
    results = run(make_suite(protocol={"outer": "none"}, optimizers=["default", "random"]), out="o")
    assert list(results.runs.auc) == pytest.approx(list(results.runs.cv_score))
    assert list(results.runs.trials) == [1, 3]
    assert "optimistic" in str(results).lower()
    assert "optimistic" in Path("o/README.md").read_text(encoding="utf-8").lower()


@pytest.mark.slow
def test_seeds_with_identical_splits_do_not_narrow_interval(csv):
    config = make_suite(protocol={"outer": {"folds": 3, "seed": 5}}, optimizers=["default"])
    once, thrice = (run(config | {"seeds": s}).leaderboard for s in ([0], [0, 1, 2]))
    assert thrice.auc_low[0] == pytest.approx(once.auc_low[0])


@pytest.mark.slow
def test_training_starts_from_offset():
    frame = make_table("regression").assign(start=lambda rows: rows.y + 0.001 * rows.noise)
    frame.to_csv("data.csv", index=False)
    results = run(make_suite({"offset": "start"}, LAST_HALF, models=BOOSTERS))
    assert results.runs.rmse.max() < 0.01


def test_keep_last_retains_rounds_after_best(csv):
    models = {
        keep: {"use": "xgboost", "early_stopping": 4, "keep": keep} for keep in ("best", "last")
    }
    config = make_suite(models=list(models), optimizers=["default"], model=models)
    trees = run(config).runs.pivot(index="fold", columns="model", values="trees")
    assert list(trees["last"] - trees["best"]) == [4, 4]
