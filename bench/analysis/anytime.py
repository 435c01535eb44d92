"""Anytime performance: the score that each search would have returned if stopped early."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bench.analysis.comparisons import find_optimizer_by_use
from bench.analysis.leaderboard import DatasetLeaderboard, deduplicate_datasets, is_bounded
from bench.analysis.statistics import Estimate, estimate_sample_mean
from bench.metrics import Array, mark_incumbents
from bench.suite.schema import Entry


@dataclass(frozen=True)
class IncumbentTrace:
    """One run's cumulative cost and its incumbent's scores after each trial."""

    trials: Array
    seconds: Array
    cv_score: Array
    held_out: Array

    def get_scores_at(self, cost: str, limits: Array, score: str) -> Array:
        """Return `score` at each limit on `cost`, which is NaN until a trial has succeeded."""
        finished = np.searchsorted(getattr(self, cost), limits, side="right")
        return np.append(np.nan, getattr(self, score))[finished]


TracesByEntry = dict[Entry, list[IncumbentTrace]]


def build_incumbent_traces(leaderboard: DatasetLeaderboard) -> TracesByEntry:
    """Return the traces of each ranked entry that searched, sorted by seed and fold."""
    trials = leaderboard.group_by_entry(leaderboard.results.trials)
    traces = {
        entry: [
            _build_trace(run, leaderboard.get_sign())
            for _, run in trials[entry].groupby(["seed", "fold"])
        ]
        for entry in leaderboard.entries
        if entry in trials
        and entry in leaderboard.ranks
        and leaderboard.get_optimizer_kind(entry.optimizer) == "search"
    }
    return {
        entry: runs for entry, runs in traces.items() if len(runs) == len(leaderboard.runs[entry])
    }


def _build_trace(trials: pd.DataFrame, sign: int) -> IncumbentTrace:
    order = trials["trial"].to_numpy().argsort()
    seconds, cv_score, held_out, status = (
        trials[column].to_numpy()[order] for column in ("seconds", "cv_score", "held_out", "status")
    )
    losses = np.where(status == "ok", -sign * cv_score, np.nan)
    trial_counts = np.arange(1, len(losses) + 1)
    incumbents = np.maximum.accumulate(np.where(mark_incumbents(losses), trial_counts, 0))
    return IncumbentTrace(
        trials=trial_counts,
        seconds=np.nancumsum(seconds),
        cv_score=np.append(np.nan, cv_score)[incumbents],
        held_out=np.append(np.nan, held_out)[incumbents],
    )


TIME_FRACTIONS = np.array([0.1, 0.2, 0.5, 1.0])


@dataclass(frozen=True)
class EqualTimeRatios:
    """One optimizer's log ratios to Optuna's complete search. NaN where a run has no score."""

    datasets: list[str]
    models: list[str]
    losses: Array
    """Log ratios of held-out losses, by dataset, model and time fraction."""
    seconds: Array
    """Log ratios of the complete searches' times, by dataset and model."""

    def average_over_datasets(self) -> list[Estimate]:
        """Estimate the mean log loss ratio over datasets at each time fraction."""
        return [estimate_sample_mean(fraction, "tables") for fraction in self.losses.mean(axis=1).T]


@dataclass(frozen=True)
class _LogRatios:
    losses: Array
    seconds: float


def compute_scores_at_time_fractions(
    leaderboard: DatasetLeaderboard, traces: TracesByEntry, fractions: Array = TIME_FRACTIONS
) -> dict[Entry, Array]:
    """Return each entry's mean held-out score at `fractions` of Optuna's search time.

    The time is that of Optuna's run with the same model, seed and fold. A run's first trial counts
    even if it ends later, because every search needs one.
    """
    reference = find_optimizer_by_use(leaderboard.part, "optuna") or ""
    scores = {}
    for entry, runs in traces.items():
        if reference_runs := traces.get(Entry(entry.model, reference)):
            run_scores = [
                run.get_scores_at(
                    "seconds",
                    np.maximum(fractions * reference_run.seconds[-1], run.seconds[0]),
                    "held_out",
                )
                for run, reference_run in zip(runs, reference_runs, strict=True)
            ]
            scores[entry] = np.mean(run_scores, axis=0)
    return scores if any(np.isfinite(row).any() for row in scores.values()) else {}


def compute_ratios_to_optuna(
    part_leaderboards: list[DatasetLeaderboard], fractions: Array = TIME_FRACTIONS
) -> dict[str, EqualTimeRatios]:
    """Return each optimizer's ratios, if two or more datasets have a metric that gives a loss."""
    leaderboards = deduplicate_datasets(
        leaderboard
        for leaderboard in part_leaderboards
        if leaderboard.get_sign() < 0 or is_bounded(leaderboard.metric)
    )
    by_dataset = {
        leaderboard.dataset.name: _compute_log_ratios(leaderboard, fractions)
        for leaderboard in leaderboards
    }
    by_dataset = {name: log_ratios for name, log_ratios in by_dataset.items() if log_ratios}
    if len(by_dataset) < 2:
        return {}
    part, models = part_leaderboards[0].part, dict[str, list[str]]()
    for model, optimizer in part.searched_entries:
        has_reference = (
            Entry(model, find_optimizer_by_use(part, "optuna") or "") in part.searched_entries
        )
        if has_reference and part_leaderboards[0].get_optimizer_kind(optimizer) == "search":
            models.setdefault(optimizer, []).append(model)
    ratios, absent = {}, _LogRatios(np.full(len(fractions), math.nan), math.nan)
    for optimizer, model_names in models.items():
        rows = [
            [log_ratios.get(Entry(model, optimizer), absent) for model in model_names]
            for log_ratios in by_dataset.values()
        ]
        losses = np.array([[ratio.losses for ratio in row] for row in rows])
        seconds = np.array([[ratio.seconds for ratio in row] for row in rows])
        ratios[optimizer] = EqualTimeRatios(list(by_dataset), model_names, losses, seconds)
    return ratios


def _compute_log_ratios(
    leaderboard: DatasetLeaderboard, fractions: Array
) -> dict[Entry, _LogRatios]:
    traces = build_incumbent_traces(leaderboard)
    reference = find_optimizer_by_use(leaderboard.part, "optuna") or ""
    partial_scores, final_scores = (
        compute_scores_at_time_fractions(leaderboard, traces, limits)
        for limits in (fractions, np.ones(1))
    )

    def compute_log_loss(scores: Array) -> Array:
        losses = 1 - scores if leaderboard.get_sign() > 0 else scores
        return np.asarray(np.log(np.where(losses > 0, losses, np.nan)))

    ratios = {}
    for entry, scores in partial_scores.items():
        optuna = Entry(entry.model, reference)
        seconds = _compute_log_seconds(traces[entry]) - _compute_log_seconds(traces[optuna])
        ratios[entry] = _LogRatios(
            compute_log_loss(scores) - compute_log_loss(final_scores[optuna]), seconds
        )
    return ratios


def _compute_log_seconds(runs: list[IncumbentTrace]) -> float:
    return math.log(sum(run.seconds[-1] for run in runs) or math.nan)
