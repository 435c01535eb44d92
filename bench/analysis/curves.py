"""Mean search curves by trial and by time, with pointwise confidence bands."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from bench.analysis.anytime import build_incumbent_traces
from bench.analysis.leaderboard import DatasetLeaderboard, is_bounded
from bench.analysis.pooled import MIN_DATASETS_TO_GENERALIZE, select_balanced_entries
from bench.analysis.statistics import ALPHA
from bench.metrics import Array
from bench.suite.schema import Entry

SearchCost = Literal["trials", "seconds"]
_POINT_COUNT = 40
_TIME_FRACTIONS = np.geomspace(0.03, 2, _POINT_COUNT)


@dataclass(frozen=True)
class MeanCurve:
    """A mean at each `x`, with the half-width of its 95% interval, which is NaN if unknown."""

    x: Array
    mean: Array
    half_width: Array


def estimate_mean_curve(x: Array, strata: list[Array]) -> MeanCurve:
    """Average `strata` with equal weights. Each has one row per independent sample."""
    mean = np.mean([samples.mean(axis=0) for samples in strata], axis=0)
    degrees_of_freedom = min(map(len, strata)) - 1
    if not degrees_of_freedom:
        return MeanCurve(x, mean, np.full(len(x), np.nan))
    variance = sum(samples.var(axis=0, ddof=1) / len(samples) for samples in strata)
    standard_error = np.sqrt(variance) / len(strata)
    return MeanCurve(x, mean, stdtrit(degrees_of_freedom, 1 - ALPHA / 2) * standard_error)


def choose_trial_counts(max_count: float) -> Array:
    """Return the trial counts at which a curve is evaluated."""
    return np.unique(np.geomspace(1, max_count, 2 * _POINT_COUNT).round())


class SearchCurves:
    """Compares the searches of one part on the datasets of `leaderboards`.

    There is a curve for each optimizer, averaged over the models that all optimizers share, or
    otherwise for each entry. A loss is relative to the mean final loss, and a time to the mean
    total time, of the compared searches in the same run. That removes the variance between folds.
    """

    def __init__(self, leaderboards: list[DatasetLeaderboard]) -> None:
        self.generalizes = len(leaderboards) >= MIN_DATASETS_TO_GENERALIZE
        traces = list(map(build_incumbent_traces, leaderboards))
        entries = [
            entry
            for entry in traces[0]
            if all(entry in by_entry and len(by_entry[entry][0].trials) > 1 for by_entry in traces)
        ]
        by_optimizer = select_balanced_entries(entries, "optimizer")
        levels = list(by_optimizer.values())
        self.names: list[str] | list[Entry] = list(by_optimizer)
        if len(levels) < 2:
            self.names, levels = entries, [[entry] for entry in entries]
        self._traces = {
            leaderboard: np.array([[by_entry[entry] for entry in level] for level in levels])
            for leaderboard, by_entry in zip(leaderboards, traces, strict=True)
        }
        """For each dataset, an array of traces by curve, model and run."""

    def estimate_curves(self, cost: SearchCost, score: str) -> list[MeanCurve]:
        """Return a curve for each of `names`. `score` is "cv_score" or "held_out"."""
        x = _TIME_FRACTIONS
        if cost == "trials":
            x = choose_trial_counts(
                max(len(trace.trials) for traces in self._traces.values() for trace in traces.flat)
            )
        by_dataset = [
            _compute_relative_losses(leaderboard, traces, cost, x, score)
            for leaderboard, traces in self._traces.items()
        ]
        curves = []
        for strata in map(list, zip(*by_dataset, strict=True)):
            if self.generalizes:
                strata = [np.array([runs.mean(axis=0) for runs in strata])]
            curves.append(estimate_mean_curve(x, strata))
        return curves


def _compute_relative_losses(
    leaderboard: DatasetLeaderboard, traces: Array, cost: SearchCost, x: Array, score: str
) -> Array:
    """Return the relative loss by curve, run and `x`, averaged over the models."""

    def collect_values(field: str, index: int) -> Array:
        return np.reshape([getattr(trace, field)[index] for trace in traces.flat], traces.shape)

    total_costs = collect_values(cost, -1).mean(axis=0)
    units = total_costs if cost == "seconds" else np.ones(total_costs.shape)
    scores = np.empty((*traces.shape, len(x)))
    for index, trace in np.ndenumerate(traces):
        # Every search needs its first trial, so that trial counts even if it ends after the limit.
        limits = np.maximum(x * units[index[1:]], getattr(trace, cost)[0])
        scores[index] = trace.get_scores_at(cost, limits, score)
    final_scores = collect_values(score, -1).mean(axis=0)
    scale = abs(is_bounded(leaderboard.metric) - final_scores.mean()) or np.nan
    losses = leaderboard.get_sign() * (final_scores[..., None] - scores) / scale
    start_costs = (collect_values(cost, 0) / units).mean(axis=(1, 2))
    return np.where(x >= start_costs[:, None, None], losses.mean(axis=1), np.nan)
