"""How a failed trial or run is recorded, and how `debug` raises its error."""

import json
from pathlib import Path

import pandas as pd
import pytest

import bench
from support import get_scores, make_suite, run_cli, write_suite

BROKEN_PLUGINS = """
from sklearn.linear_model import LogisticRegression
from bench.optimizers.random import RandomSearch

class Broken(LogisticRegression):
    def fit(self, X, y):
        return {}["the model's key"]

class BrokenOptimizer(RandomSearch):
    def tell(self, trial, losses):
        return {}["the optimizer's key"]
"""
FAILING_MODEL = """
from sklearn.linear_model import LogisticRegression

class Failing(LogisticRegression):
    def fit(self, X, y):
        if self.C > 5:
            raise ArithmeticError("C is too large")
        return super().fit(X, y)
"""


def write_broken_suite():
    Path("broken.py").write_text(BROKEN_PLUGINS)
    return make_suite(
        entries=["mine/default", "lightgbm/mine"],
        models=[],
        optimizers=[],
        model={"mine": {"use": "broken.py:Broken"}},
        optimizer={"mine": {"use": "broken.py:BrokenOptimizer"}},
    )


@pytest.mark.slow
def test_plugin_failure_stores_traceback(csv):
    stderr = run_cli("run", write_suite(write_broken_suite()), "--out", "out", status=3).stderr
    assert "tracebacks.txt" in stderr
    tracebacks = bench.load("out").tracebacks
    assert 'broken.py", line 7, in fit' in tracebacks
    assert 'broken.py", line 11, in tell' in tracebacks
    assert str(Path.cwd()) not in tracebacks
    run_cli("run", write_suite(make_suite(optimizers=["default"])), "--out", "out")
    assert not Path("out/tracebacks.txt").exists()


@pytest.mark.parametrize(
    ("entry", "function_name"), [("mine/default", "fit"), ("lightgbm/mine", "tell")]
)
def test_debug_raises_plugin_error_in_calling_process(csv, entry, function_name):
    with pytest.raises(KeyError) as raised:
        bench.run(write_broken_suite() | {"entries": [entry]}, debug=True)
    assert raised.traceback[-1].name == function_name


@pytest.mark.slow
def test_debug_does_not_change_scores(csv):
    config = make_suite(optimizers=["default", "optuna"], budget={"trials": 5})
    assert get_scores(bench.run(config, debug=True)).equals(
        get_scores(bench.run(config, cache=False))
    )


@pytest.mark.slow
def test_failed_trials_and_runs_are_stored_and_not_averaged(csv):
    Path("strict.py").write_text(FAILING_MODEL)
    models = {
        "some": {"use": "strict.py:Failing", "space": {"C": [10.0, 1.0]}},
        "none": {"use": "strict.py:Failing", "space": {"C": [10.0, 20.0]}},
    }
    file = write_suite(make_suite(models=[*models], optimizers=["grid"], model=models))
    assert "C is too large" in run_cli("run", file, "--out", "out", status=3).stderr
    results = bench.load("out")
    assert list(results.runs.status) == ["ok", "ok", "failed", "failed"]
    assert list(results.trials.query("model == 'some'").status) == ["failed", "ok"] * 2
    assert json.loads(results.runs.params[0]) == {"C": 1.0}
    failed = results.leaderboard.set_index("model").loc["none"]
    assert failed.status == "failed"
    assert pd.isna(failed.auc)
    assert "C is too large" in Path("out/README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "`workers` must be an integer >= 1, got 0"),
        ({"workers": 1, "debug": True}, "only one of `workers`, `scheduler` and `debug`"),
        ({"cache": 3}, "`cache` must be True, False or a directory, got 3"),
    ],
)
def test_invalid_session_option_is_rejected(csv, options, message):
    with pytest.raises(bench.UserError, match=message):
        bench.run(make_suite(), **options)
