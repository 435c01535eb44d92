"""Searches that are replayed from a recording."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bench
from bench.replay.recording import Recording
from replay_support import build_recording_config, build_replay_config
from support import run, run_cli, write_suite

SEARCHES = {
    "optimizers": [
        *("grid", "random", "optuna", "hyperopt", "cmaes", "cfo"),
        *("portfolio", "race", "hyperband", "median"),
    ],
    "budget": {"trials": 9},
    "optimizer": {
        "median": {
            "use": "optuna",
            "pruner": "MedianPruner",
            "pruner_options": {"n_startup_trials": 2},
        }
    },
}
CUSTOM_OPTIMIZERS_SOURCE = """
from bench.optimizers.base import Proposal, Signal
from bench.optimizers.grid import iter_grid_points
from bench.optimizers.fixed import FixedSequenceOptimizer

class OmitsDimensions(FixedSequenceOptimizer):
    def __init__(self, problem):
        super().__init__([{"max_depth": 2}])

class Raises(FixedSequenceOptimizer):
    def __init__(self, problem):
        super().__init__(1 / 0 for _ in "x")

class MutatesProblem(FixedSequenceOptimizer):
    def __init__(self, problem):
        first = problem.portfolio.pop(0)
        super().__init__([{n: first.get(n, d.points(2)[0]) for n, d in problem.space.items()}])

class TwoPass:
    # Scores every point on one fold, and then continues each to all folds in reverse order.
    def __init__(self, problem):
        points = list(iter_grid_points(problem.space, 3))
        self.proposals = iter([
            *(Proposal(params, 1) for params in points),
            Signal.WAIT,
            *(Proposal(params, trial=i) for i, params in reversed(list(enumerate(points)))),
        ])
    def ask(self):
        return next(self.proposals, Signal.DONE)
    def tell(self, trial, losses):
        pass

class Crashes(Raises):
    def ask(self):
        import os
        os._exit(1)
"""


def sort_rows(frame, columns):
    keys = [key for key in ("model", "optimizer", "trial") if key in frame]
    return frame.sort_values(keys)[keys + columns].reset_index(drop=True)


def replay_custom_optimizer(recording, name, **keys):
    Path("custom.py").write_text(CUSTOM_OPTIMIZERS_SOURCE)
    optimizer_keys = {"optimizers": [name], "optimizer": {name: {"use": f"custom.py:{name}"}}}
    return bench.run(build_replay_config(recording, **optimizer_keys, **keys), debug=True)


@pytest.mark.slow
def test_replayed_trials_equal_trained_trials(recording):
    replayed = run({"replay": str(recording), "seeds": [7]} | SEARCHES)
    trained = []
    for model, seed in replayed.runs.groupby("model").search_seed.first().items():
        pinned = {
            name: SEARCHES["optimizer"].get(name, {}) | {"seed": int(seed)}
            for name in SEARCHES["optimizers"]
        }
        config = build_recording_config(recording.parent / "data.csv", models=[model]) | SEARCHES
        report = {"anytime": True, "explain": False}
        trained.append(run(config | {"optimizer": pinned, "report": report}))

    columns = ["status", "cv_score", "fold_scores", "held_out", "params"]
    trials = pd.concat([results.trials for results in trained])
    pd.testing.assert_frame_equal(
        sort_rows(replayed.trials, columns), sort_rows(trials, columns), check_exact=True
    )
    columns = ["cv_score", "held_out", "trees", "trials"]
    runs = pd.concat([results.runs for results in trained]).rename(columns={"auc": "held_out"})
    pd.testing.assert_frame_equal(
        sort_rows(replayed.runs, columns), sort_rows(runs, columns), check_exact=True
    )
    pruning_optimizers = replayed.trials.query("status == 'dropped'").optimizer
    assert set(pruning_optimizers) == {"race", "hyperband", "median"}


@pytest.mark.slow
def test_replay_needs_no_dataset_and_imports_no_booster(recording):
    shutil.copytree(recording, "moved")
    Path("lightgbm.py").write_text("raise SystemExit('the booster was imported')")
    run_cli(
        "run", write_suite(build_replay_config("moved", seeds=20)), "--out", "out", PYTHONPATH="."
    )
    runs = bench.load("out").runs
    assert list(runs.query("optimizer == 'optuna'").seed) == list(range(20))
    assert runs.cv_score.nunique() > 1
    assert "40 of 40 runs" in run_cli("verify", "out").stdout
    run_cli("report", "out", "--check")
    assert "replayed searches" in run_cli("export", "out", "--out", "model", status=2).stderr


@pytest.mark.slow
def test_time_budget_uses_recorded_times(recording):
    stored = Recording.read(recording)
    problem = next(p for p in stored.index.problems if p.model == "lightgbm")
    rows = stored.get_outcomes(problem).to_pandas().query("paused_at.isna()")
    cost = dict(zip(rows.params, rows.seconds.map(sum), strict=True))
    seconds = 6 * sum(cost.values()) / len(cost)
    timed = bench.run(build_replay_config(recording, budget={"seconds": seconds}), debug=True)
    for _, trials in timed.trials.groupby(["optimizer", "seed"]):
        elapsed = trials.params.map(cost).cumsum() + problem.setup_seconds
        assert list(trials.elapsed) == pytest.approx(list(elapsed), abs=1e-4)
        assert [0, *elapsed][-2] < seconds <= elapsed.iloc[-1]
    relative = bench.run(build_replay_config(recording, budget={"time_of_trials": 6}), workers=1)
    pd.testing.assert_frame_equal(relative.trials, timed.trials)


@pytest.mark.slow
def test_rounds_before_checkpoint_are_charged_once(recording):
    unpruned = {"use": "optuna", "pruner": "NopPruner"}
    keys = {"optimizers": ["optuna", "unpruned"], "optimizer": {"unpruned": unpruned}}
    results = bench.run(build_replay_config(recording, budget={"trials": 3}, **keys), debug=True)
    unpaused, paused = (results.runs[results.runs.optimizer == name] for name in keys["optimizers"])
    assert list(paused.cv_score) == list(unpaused.cv_score)
    stored = Recording.read(recording)
    problem = next(p for p in stored.index.problems if p.model == "lightgbm")
    rows = stored.get_outcomes(problem).to_pandas().sort_values("paused_at")
    steps = rows.seconds.map(sum).groupby(rows.params)
    cost = steps.apply(lambda times: times.iloc[0] + times.diff().clip(lower=0).sum())
    trials = results.trials.query("optimizer == 'unpruned'")
    expected = trials.params.map(cost).groupby(trials.seed).sum() + problem.setup_seconds
    assert list(paused.seconds) == pytest.approx(list(expected), abs=1e-4)


@pytest.mark.slow
def test_faulty_optimizer_fails_only_its_runs_and_expectation(recording):
    Path("custom.py").write_text(CUSTOM_OPTIMIZERS_SOURCE)
    optimizers = {
        name: {"use": f"custom.py:{name}"} for name in ("OmitsDimensions", "Raises", "Crashes")
    }
    expect = [{"entry": "Raises", "not_worse_than": "random"}]
    config = build_replay_config(
        recording, optimizers=["random", "OmitsDimensions", "Raises"], optimizer=optimizers
    )
    process = run_cli("run", write_suite(config | {"expect": expect}), "--out", "out", status=3)
    assert "NOT MET" in process.stdout
    errors = bench.load("out").runs.groupby("optimizer").error.first()
    assert "the recording lacks" in errors["OmitsDimensions"]
    assert "ZeroDivisionError" in errors["Raises"]
    assert pd.isna(errors["random"])
    assert "custom.py" in Path("out/tracebacks.txt").read_text()
    with pytest.raises(ZeroDivisionError):
        bench.run(config | {"optimizers": ["Raises"]}, debug=True)
    with pytest.raises(bench.UserError, match="worker process died"):
        bench.run(config | {"optimizers": ["Crashes"]})


@pytest.mark.slow
def test_problem_mutation_does_not_affect_next_search(recording):
    assert replay_custom_optimizer(recording, "MutatesProblem").trials.params.nunique() == 1


@pytest.mark.slow
def test_incumbents_follow_end_time_within_budget(recording):
    untimed = replay_custom_optimizer(recording, "TwoPass", seeds=1)
    assert untimed.trials.elapsed.is_monotonic_decreasing
    assert untimed.trials.elapsed[0] == untimed.runs.seconds[0]
    assert untimed.trials.improves.iloc[-1]
    seconds = untimed.trials.elapsed.iloc[-1] - 2e-4
    timed = replay_custom_optimizer(recording, "TwoPass", seeds=1, budget={"seconds": seconds})
    assert timed.runs.cv_score[0] == untimed.trials.cv_score.iloc[-1] < untimed.runs.cv_score[0]
    assert timed.runs.budget_used[0] > 1


@pytest.mark.slow
def test_grid_is_sampled_under_time_budget(recording):
    config = build_replay_config(recording, optimizers=["grid"], budget={"time_of_trials": 3})
    assert bench.run(config, debug=True).trials.query("trial == 0").params.nunique() > 1


def test_numerically_equal_choices_stay_distinct(csv):
    model = {"decision_tree": {"space": {"max_features": [1, 1.0]}}}
    stored = bench.record(
        build_recording_config(models=list(model), model=model), out="rec", debug=True
    )
    trials = bench.run({"replay": "rec", "optimizers": ["grid"], "seeds": 1}, debug=True).trials
    recorded = [[-loss for loss in losses] for losses in stored.outcomes["losses"].to_pylist()]
    assert list(map(json.loads, trials.fold_scores)) == recorded
    assert recorded[0] != recorded[1]


@pytest.mark.slow
def test_load_rejects_edited_replay_directory(recording):
    expect = [{"entry": "grid", "not_worse_than": "random", "dataset": "data"}]
    config = build_replay_config(recording, optimizers=["grid", "random"], expect=expect)
    bench.run(config, out="out", debug=True)
    file = Path("out/suite.toml")
    file.write_text(file.read_text().replace('"data"', '"other"'))
    with pytest.raises(bench.UserError, match="names runs that are not in runs"):
        bench.load("out")
    pd.read_parquet("out/trials.parquet").head(3).to_parquet("out/trials.parquet")
    with pytest.raises(bench.UserError, match="parquet is damaged"):
        bench.load("out")
