"""Resuming from earlier results, in a directory or in memory."""

import logging
import re
from pathlib import Path

import pytest

import bench
from support import assert_same_scores, make_suite, make_table, run

pytestmark = pytest.mark.usefixtures("no_figures")
MEAN_ENSEMBLE = {
    "ensembles": ["e"],
    "ensemble": {"e": {"use": "mean", "members": ["lightgbm/random", "linear/random"]}},
}


def run_and_count_fits(caplog, *arguments, **options):
    caplog.set_level(logging.INFO, "bench")
    results = run(*arguments, cache=False, **options)
    return results, int(re.findall(r"with (\d+) new fits", caplog.text)[-1])


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.slow
def test_finished_runs_are_reused_without_the_cache(caplog, task):
    make_table(task).to_csv("data.csv", index=False)
    config = (
        make_suite(models=["lightgbm", "linear"], optimizers=["random", "stepwise"]) | MEAN_ENSEMBLE
    )
    first, _ = run_and_count_fits(caplog, config, out="o")
    resumed, fit_count = run_and_count_fits(caplog, "o/suite.toml")
    assert fit_count == 0
    assert resumed.predictions.equals(first.predictions)

    extended, fit_count = run_and_count_fits(caplog, "o", optimizers=["random", "default"], out="o")
    assert fit_count == 4
    assert_same_scores(extended, run(config | {"optimizers": ["random", "default"]}))
    assert bench.verify("o", workers=1).passed


@pytest.mark.slow
def test_runs_are_not_reused_after_their_inputs_change(csv, caplog):
    results, fit_count = run_and_count_fits(caplog, make_suite(optimizers=["default"]), out="o")
    assert run_and_count_fits(caplog, results, trials=5)[1] == 0
    assert run_and_count_fits(caplog, results, threshold=0.3)[1] == fit_count
    runs = Path("o/runs.csv")
    runs.write_text(runs.read_text().replace(",ok,0.", ",ok,0.9"))
    assert run_and_count_fits(caplog, "o")[1] == fit_count
    make_table(seed=1).to_csv("data.csv", index=False)
    assert run_and_count_fits(caplog, results)[1] == fit_count


@pytest.mark.slow
def test_results_in_memory_are_accepted_like_a_directory(monkeypatch):
    results = run(make_table(), target="y", models="lightgbm", optimizers="stopped", folds=2)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert bench.verify(results, workers=1).passed
    assert bench.compare(results, run(results, params_from=results)).passed
    assert bench.export_model(results, "model", debug=True).entry == "lightgbm/stopped"
    assert bench.load(results) is results
    assert len(run(results, models=["lightgbm", "linear"]).leaderboard) == 2
