"""The search curves by trial and by time, and their confidence bands."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import bench
from bench.analysis.curves import SearchCurves
from bench.analysis.leaderboard import build_leaderboards
from bench.analysis.optimizers import AnytimePerformance, build_optimizer_leaderboards
from records import build_results
from support import ROOT


@pytest.mark.parametrize("dataset_count", [1, 5])
def test_band_is_t_interval_over_runs_or_datasets(dataset_count):
    entries = ["a/random", "a/optuna"]
    results = build_results(
        {f"table {index}": dict.fromkeys(entries, [1.0] * 4) for index in range(dataset_count)},
        metric="rmse",
        trials=dict.fromkeys(entries, [("ok", 1.0, 1.0, 1.0)] * 3),
    )
    # The axes are the dataset, the optimizer, the run and the trial.
    losses = np.random.default_rng(0).uniform(1, 2, (dataset_count, 2, 4, 3))
    results = replace(results, trials=results.trials.assign(cv_score=losses.ravel()))
    incumbents = np.minimum.accumulate(losses, axis=3)
    final = incumbents[..., -1:].mean(axis=1)
    relative = (incumbents[:, 0] - final) / final.mean(axis=1, keepdims=True)
    samples = relative[0] if dataset_count == 1 else relative.mean(axis=1)
    low, high = stats.ttest_1samp(samples, 0).confidence_interval()

    searches = SearchCurves(build_leaderboards(results))
    by_trial, by_time = (
        searches.estimate_curves(cost, "cv_score")[0] for cost in ("trials", "seconds")
    )
    assert (searches.names, list(by_trial.x)) == (["random", "optuna"], [1, 2, 3])
    assert by_trial.mean - by_trial.half_width == pytest.approx(low)
    assert by_trial.mean + by_trial.half_width == pytest.approx(high)
    # Each trial takes a third of the search time.
    assert np.isnan(by_time.mean[by_time.x < 1 / 3]).all()
    assert by_time.mean[(by_time.x > 2 / 3) & (by_time.x < 1)] == pytest.approx(by_trial.mean[1])


def test_replay_curve_by_trial_ends_at_final_loss():
    (leaderboard, *_) = build_optimizer_leaderboards(bench.load(ROOT / "tests/formats/2/replay"))
    trial_counts = np.array([1, leaderboard.part.budget.trials])
    for name in leaderboard.ranked:
        first, last = (
            AnytimePerformance(leaderboard).compute_trial_curves(name, "cv_score", trial_counts).T
        )
        gain = leaderboard.compare_optimizers(name, leaderboard.baseline_optimizer, "cv_score")
        assert last.mean() == pytest.approx(-gain.value)
        assert first.mean() > last.mean()
