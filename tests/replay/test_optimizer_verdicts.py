"""Verdicts and expectations on optimizers, from replays of the standard recording."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bench
from bench import catalog
from bench.analysis.optimizers import AnytimePerformance, build_optimizer_leaderboards
from bench.replay.recording import Recording
from support import run_cli, write_suite

TRUNCATED_SEARCH_SOURCE = """
from itertools import islice
from bench.optimizers.fixed import FixedSequenceOptimizer
from bench.optimizers.random import iter_random_params

class Truncated(FixedSequenceOptimizer):
    def __init__(self, problem, trial_count=8):
        super().__init__(islice(iter_random_params(problem), trial_count))
"""
STANDARD_REPLAY = {"replay": "standard", "models": ["lightgbm"], "seeds": 20}


def test_standard_recording_coverage_and_file_size():
    directory = catalog.list_recordings()["standard"]
    index = Recording.read(directory).index
    assert not index.missing
    assert len(index.problems) >= 20
    assert min(problem.configurations for problem in index.problems) >= 500
    assert len({problem.dataset for problem in index.problems}) >= 10
    assert {problem.model for problem in index.problems} == set(catalog.BOOSTERS)
    assert {dataset.task for dataset in index.datasets} == {"binary", "multiclass", "regression"}
    assert sum(file.stat().st_size for file in directory.iterdir()) <= 5_000_000


@pytest.mark.slow
def test_expectation_fails_truncated_search_and_passes_equivalent_search(no_figures):
    Path("custom.py").write_text(TRUNCATED_SEARCH_SOURCE)
    optimizers = {
        "truncated": {"use": "custom.py:Truncated"},
        "equivalent": {"use": "custom.py:Truncated", "trial_count": 28},
    }
    expect = [
        {"entry": f"lightgbm/{name}", "not_worse_than": "lightgbm/random"} for name in optimizers
    ]
    config = STANDARD_REPLAY | {"optimizers": ["random", *optimizers], "optimizer": optimizers}
    suite_file = write_suite(config | {"expect": expect, "seeds": 10})
    *_, truncated_line, equivalent_line = run_cli("run", suite_file, status=1).stdout.splitlines()
    assert truncated_line.startswith("- NOT MET: lightgbm/truncated")
    assert "significantly worse" in truncated_line
    assert "left 73% of its budget unused" in truncated_line
    assert equivalent_line.startswith("- Met: lightgbm/equivalent")
    assert "0.75% for the inner loss and 2.00% for the held-out loss" in equivalent_line


@pytest.mark.slow
def test_compare_fails_regression_and_passes_other_seeds(no_figures):
    Path("custom.py").write_text(TRUNCATED_SEARCH_SOURCE)

    def run_replay(use, out=None, **keys):
        optimizers = {"optimizers": ["custom"], "optimizer": {"custom": {"use": use}}}
        return bench.run(STANDARD_REPLAY | optimizers | keys, out=out, debug=True)

    base = run_replay("grid", "base")
    run_replay("custom.py:Truncated", "new")
    stdout = run_cli("compare", "base", "new", status=1).stdout
    assert "a significant drop" in stdout
    assert "26.7%" in stdout
    assert bench.compare(base, base, strict=True).passed
    assert bench.compare(base, run_replay("grid", seeds=list(range(20, 40)))).passed
    assert bench.compare(base, run_replay("grid", seeds=21), strict=True).passed
    with pytest.raises(bench.UserError, match="budgets of part 'main' differ"):
        bench.compare(base, run_replay("grid", budget={"trials": 5}))
    with pytest.raises(bench.UserError, match="problems of part 'main' differ"):
        bench.compare(base, run_replay("grid", datasets=["titanic"]))


def test_expectation_is_not_met_with_too_few_seeds():
    Path("custom.py").write_text(TRUNCATED_SEARCH_SOURCE)
    optimizers = {
        "optimizers": ["random", "single_trial"],
        "optimizer": {"single_trial": {"use": "custom.py:Truncated", "trial_count": 1}},
    }
    config = STANDARD_REPLAY | optimizers | {"datasets": ["ionosphere"], "seeds": 5}
    expect = [{"entry": "single_trial", "not_worse_than": "random"}]
    ((message, is_met),) = bench.run(config | {"expect": expect}, debug=True).expectations.items()
    assert not is_met
    assert "add seeds" in message


@pytest.fixture(scope="module")
def results():
    config = {"replay": "standard", "optimizers": ["random", "portfolio"], "seeds": 6}
    return bench.run(config, debug=True)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["cv_score", "held_out"])
def test_difference_is_paired_welch_interval_with_equal_dataset_weights(results, column):
    runs = results.runs
    relative_losses = runs[column] / runs.groupby(["dataset", "model"])[column].transform("median")
    dataset_means = relative_losses.groupby([runs.optimizer, runs.seed, runs.dataset]).mean()
    differences = (dataset_means["random"] - dataset_means["portfolio"]).groupby("dataset")
    variances = differences.var() / differences.size() / differences.ngroups**2
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (differences.size() - 1)).sum()
    low, high = stats.t.interval(
        0.95, degrees_of_freedom, differences.mean().mean(), variances.sum() ** 0.5
    )
    (leaderboard,) = build_optimizer_leaderboards(results)
    gain = leaderboard.compare_optimizers("portfolio", "random", column)
    assert (gain.value - gain.half_width, gain.value + gain.half_width) == pytest.approx(
        (low, high)
    )
    assert (
        leaderboard.compare_optimizers("portfolio", "random", column, generalize=True).half_width
        > gain.half_width
    )


@pytest.mark.slow
def test_anytime_loss_is_best_finished_trial(results):
    (leaderboard,) = build_optimizer_leaderboards(results)
    seconds = leaderboard.get_values("random", "seconds").mean(axis=1) / 2
    losses = AnytimePerformance(leaderboard).get_losses_at("random", "cv_score", seconds[:, None])[
        :, :, 0
    ]
    trials = leaderboard.select_rows(results.trials).query("optimizer == 'random'")
    finished = trials[trials.elapsed <= seconds[trials.problem]]
    best = finished.groupby(["problem", "seed"]).cv_score.min().unstack().to_numpy()
    np.testing.assert_allclose(losses, leaderboard.scale_scores(best, "cv_score"))


@pytest.mark.slow
def test_time_ratio_of_reference_optimizer_is_about_one(results):
    time_ratio, low, high = AnytimePerformance(
        build_optimizer_leaderboards(results)[0]
    ).estimate_time_to_reach("random", "cv_score")
    assert 0.8 < low <= time_ratio <= high < 1.5


@pytest.mark.slow
def test_report_escapes_optimizer_names():
    name = "=<b>|*x*"
    config = {"optimizers": ["portfolio", name], "optimizer": {name: {"use": "random"}}}
    bench.run(
        STANDARD_REPLAY | config | {"datasets": ["titanic"], "title": name, "seeds": 5},
        out="out",
        debug=True,
    )
    assert "<b>" not in Path("out/README.md").read_text()
    assert f"'{name}" in Path("out/runs.csv").read_text()
    assert name in set(bench.load("out").leaderboard.optimizer)
