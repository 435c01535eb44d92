"""The entries of one dataset: their scores, ranks and paired differences."""

import json
import math
from collections.abc import Collection, Hashable, Iterable
from functools import cache, cached_property
from typing import Literal

import numpy as np
import pandas as pd

from bench import catalog
from bench.analysis.ranked import RankedEntries
from bench.analysis.statistics import UNKNOWN_ESTIMATE, Estimate
from bench.analysis.variance import (
    MIN_DRAWS,
    SearchSeeds,
    SplitDesign,
    compute_block_deviations,
    compute_jackknife_from_predictions,
    count_draws,
    explain_missing_draws,
)
from bench.metrics import METRICS, Array, select_jackknife_metrics
from bench.storage.manifest import DatasetMetadata, OptimizerKind
from bench.storage.results import ResultData
from bench.suite.schema import Entry, ModelSpec
from bench.suite.space import Params

ModelCost = Literal["bytes", "seconds"]
"""A column of the `sizes` table."""
DEFAULT_TOLERANCE = 0.01
_BUILT_IN_KINDS: dict[str, OptimizerKind] = {"default": "default", "stopped": "stopped"}
_COMMON_ROUND_PARAMETERS = ("n_estimators", "iterations", "num_iterations", "num_boost_round")
"""Earlier formats do not store the name of a model's round count."""
_ROUND_LIMIT_MARGIN = 0.1
"""A best round in this last fraction of the limit, or within `early_stopping` if fewer, binds."""
_TIE_TOLERANCE = 1e-12
"""Scores whose relative difference is smaller differ only by summation order."""


class DatasetScores:
    """Reads one dataset's runs from stored results, and estimates their scores and differences."""

    def __init__(
        self, results: ResultData, dataset: DatasetMetadata, gated_metrics: Iterable[str] = ()
    ) -> None:
        self.results = results
        self.dataset = dataset
        self.part = results.suite.get_part(dataset.part)
        self.split_design = SplitDesign(dataset, self.part)
        self.pairing_key = self.split_design.pairing_key
        self.split_count = len(self.split_design.distinct_splits)
        self.metric = dataset.metric
        self.is_optimistic = dataset.optimistic
        self.runs = self.group_by_entry(results.runs)
        self.entries = list(dict.fromkeys([*self.part.all_entries, *self.runs]))
        if results.manifest.sources:  # Merged results need not have each entry on each dataset.
            self.entries = [entry for entry in self.entries if entry in self.runs]
        self._sizes = self.group_by_entry(results.sizes)
        self._jackknife = self.group_by_entry(results.jackknife)
        self._jackknife_metrics = select_jackknife_metrics(
            self.metric, [*self.part.expected_metrics, *gated_metrics]
        )
        self._get_raw_estimate = cache(self._compute_raw_estimate)

    def get_optimizer_kind(self, optimizer: str) -> OptimizerKind:
        """Return whether `optimizer` searches, or keeps the defaults with or without stopping."""
        use = self.part.resolve_optimizer(optimizer)  # Earlier formats store only the name.
        return self.dataset.optimizer_kinds.get(optimizer) or _BUILT_IN_KINDS.get(use, "search")

    def is_booster(self, model: str) -> bool:
        """Return whether `model` has boosting rounds."""
        use = self.part.resolve_model(model)
        return model in self.dataset.round_parameters or use in catalog.BOOSTERS

    def select_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return this dataset's rows of a stored `table`, sorted by seed and fold."""
        is_dataset = (table["part"] == self.dataset.part) & (table["dataset"] == self.dataset.name)
        return table[is_dataset].sort_values(["seed", "fold"], kind="stable")

    def group_by_entry(self, table: pd.DataFrame) -> dict[Entry, pd.DataFrame]:
        """Return this dataset's rows of `table` for each entry that has any."""
        groups = self.select_rows(table).groupby(["model", "optimizer"], observed=True)
        return {Entry(*map(str, key)): rows for key, rows in groups}

    @cached_property
    def failed(self) -> list[Entry]:
        """The entries with a failed or missing run."""
        complete = {
            entry
            for entry, runs in self.runs.items()
            if (runs["status"] == "ok").all()
            and list(zip(runs["seed"], runs["fold"], strict=True)) == self.split_design.run_indices
        }
        return [entry for entry in self.entries if entry not in complete]

    @cached_property
    def search_seeds(self) -> SearchSeeds:
        """The optimizer seeds of each entry that searches and has no failed run."""
        return {
            entry: self.runs[entry]["search_seed"].dropna()
            for entry in self.part.searched_entries
            if entry in self.runs
            and entry not in self.failed
            and self.get_optimizer_kind(entry.optimizer) == "search"
        }

    def get_tolerance(self, score: float, metric: str | None = None) -> float:
        """Return the tolerance at `score`. The suite's `tolerance` is for the ranking metric."""
        metric = metric or self.metric
        if self.part.report.tolerance is not None and metric == self.metric:
            return self.part.report.tolerance
        return DEFAULT_TOLERANCE * (1 if is_bounded(metric) else abs(score))

    def get_sign(self, metric: str | None = None) -> int:
        """Return 1 if higher values of `metric` are better, and otherwise -1."""
        return 1 if self.results.manifest.higher_is_better[metric or self.metric] else -1

    def get_score(self, entry: Entry, metric: str | None = None) -> float:
        """Return the mean score of `entry`, or NaN unless each of its runs has one."""
        return self._get_raw_estimate(entry, metric or self.metric).value

    def estimate_min_standard_error(self, gain: Estimate) -> float:
        """Approximate the standard error that `gain` would have with infinitely many seeds."""
        return self.split_design.estimate_min_standard_error(gain)

    def get_signed_score(self, entry: Entry) -> float:
        """Return the score of `entry`, signed so that higher is better."""
        return self.get_sign() * self.get_score(entry)

    def average_column(self, entry: Entry, column: str) -> float:
        """Return the mean of `column` over the runs of `entry`, or NaN if one lacks a value."""
        if entry in self.failed or entry not in self.runs:
            return math.nan
        return float(_to_floats(self.runs[entry][column]).mean())

    def get_model_cost(self, entry: Entry, column: ModelCost) -> float:
        """Return the first run's model size or prediction time per row, or NaN if not stored."""
        return float(self._sizes[entry][column].iloc[0]) if entry in self._sizes else math.nan

    def estimate_score(self, entry: Entry, metric: str | None = None) -> Estimate:
        """Return the score of `entry` with its uncertainty."""
        metric = metric or self.metric
        return self._apply_rule_of_three(self._get_raw_estimate(entry, metric), metric)

    def estimate_gain(
        self,
        entry: Entry,
        other: Entry,
        metric: str | None = None,
        reference: "DatasetScores | None" = None,
    ) -> Estimate:
        """Estimate how much better `entry` is than `other`, paired by split and block.

        `other` belongs to `reference`, which defaults to this dataset.
        """
        reference, metric = reference or self, metric or self.metric
        gain = (
            self._get_raw_estimate(entry, metric) - reference._get_raw_estimate(other, metric)
        ) * self.get_sign(metric)
        if reference is self and (draw_count := count_draws(self.search_seeds, entry, other)):
            if draw_count < MIN_DRAWS:
                return gain.drop_interval()
            # Only the runs, and not the blocks of test rows, measure a search's randomness.
            gain = gain.limit_degrees_of_freedom(draw_count - 1)
        if gain.value == 0 and (
            self.get_prediction_hashes(entry) == reference.get_prediction_hashes(other)
        ):
            return Estimate(0.0, {key: np.zeros_like(rows) for key, rows in gain.noise.items()})
        return self._apply_rule_of_three(gain, metric)

    def is_single_class_predictor(self, entry: Entry) -> bool:
        """Return whether each run of `entry` predicts only one class."""
        return (
            self.dataset.task != "regression"
            and self.average_column(entry, "predicted_classes") == 1
        )

    @cached_property
    def unconverged_entries(self) -> list[Entry]:
        """The entries with a run that was still improving when it reached its round limit."""
        return [
            entry
            for entry in self.part.searched_entries
            if entry in self.runs
            and self.is_booster(entry.model)
            and any(
                self._has_reached_round_limit(entry, json.loads(params), rounds)
                for params, rounds in self.runs[entry][["params", "rounds"]].dropna().to_numpy()
            )
        ]

    def _has_reached_round_limit(self, entry: Entry, params: Params, rounds: int) -> bool:
        """Return whether early stopping applied, and kept nearly all the rounds that it could."""
        protocol = self.part.protocol
        stopping_rounds = self.part.model.get(entry.model, ModelSpec()).early_stopping
        names = self.dataset.round_parameters.get(entry.model), *_COMMON_ROUND_PARAMETERS
        limit = next((params[name] for name in names if name in params), None)
        if not isinstance(limit, int):
            limit = protocol.max_rounds
            if stopping_rounds is None and self.get_optimizer_kind(entry.optimizer) != "default":
                stopping_rounds = protocol.early_stopping
        margin = min(stopping_rounds or 0, math.ceil(limit * _ROUND_LIMIT_MARGIN))
        return bool(margin) and rounds > limit - margin

    def get_timing_caveat(self, entry: Entry) -> str | None:
        """Return why the times of `entry` in merged results are not comparable, or None."""
        row = self.dataset.part, self.dataset.name, str(entry)
        sources = self.results.manifest.sources
        return next((source.other_times for source in sources if row in source.entries), None)

    def get_prediction_hashes(self, entry: Entry) -> list[object]:
        """Return each run's prediction hash. A missing hash is unequal to every other."""
        stored = self.runs[entry]["predictions_sha256"]
        return [digest if isinstance(digest, str) else object() for digest in stored]

    @cached_property
    def predictions(self) -> dict[Entry, pd.DataFrame]:
        """The stored predictions of each entry that has any."""
        return self.group_by_entry(self.results.predictions)

    def _apply_rule_of_three(self, estimate: Estimate, metric: str) -> Estimate:
        design = self.split_design
        return design.apply_rule_of_three(estimate, metric) if is_bounded(metric) else estimate

    def _compute_raw_estimate(self, entry: Entry, metric: str) -> Estimate:
        if entry in self.failed or metric not in self.runs.get(entry, ()):
            return UNKNOWN_ESTIMATE
        scores = _to_floats(self.runs[entry][metric])
        if not np.isfinite(scores).all():
            return UNKNOWN_ESTIMATE
        blocks = compute_block_deviations(
            self.runs[entry], self._get_jackknife(entry, metric), metric
        )
        return self.split_design.estimate_mean(scores, blocks)

    def _get_jackknife(self, entry: Entry, metric: str) -> pd.DataFrame | None:
        """Return the stored jackknife or, lacking that, compute it from the predictions."""
        if entry in self._jackknife and self._jackknife[entry][metric].notna().any():
            return self._jackknife[entry]
        is_requested = metric in METRICS and metric in self._jackknife_metrics
        spec = self.split_design.spec
        has_plain_rows = not (spec.weight or spec.has_dependent_rows)
        if not (is_requested and has_plain_rows and entry in self.predictions):
            return None
        classes = list(self.dataset.classes)
        return compute_jackknife_from_predictions(
            self.runs[entry], self.predictions[entry], classes, METRICS[metric]
        )


class DatasetLeaderboard(DatasetScores, RankedEntries):
    """Ranks the entries of one dataset, and gives the verdicts on their differences."""

    @cached_property
    def ranks(self) -> dict[Entry, int]:
        """The entries that have a score, best first. Equal scores share the higher rank."""
        losses = {entry: -self.get_signed_score(entry) for entry in self.entries}
        losses = {entry: loss for entry, loss in losses.items() if math.isfinite(loss)}
        ranks = {
            entry: 1 + sum(other < loss - abs(loss) * _TIE_TOLERANCE for other in losses.values())
            for entry, loss in losses.items()
        }
        return dict(sorted(ranks.items(), key=lambda item: item[1]))

    @cached_property
    def ranked(self) -> list[Entry]:
        """The entries that have a score, best first."""
        return list(self.ranks)

    @cached_property
    def entries_without_skill(self) -> list[Entry]:
        """The ranked entries that score no better than predicting the class shares or the mean."""
        baseline = self.dataset.baseline.get(self.metric, math.nan)
        return [
            entry
            for entry in self.ranks
            if self.get_sign() * (self.get_score(entry) - baseline)
            <= abs(baseline) * _TIE_TOLERANCE
        ]

    @cached_property
    def tolerance(self) -> float:
        """The largest difference in the ranking metric that counts as equivalent."""
        return self.get_tolerance(self.get_score(self.best) if self.best else math.nan)

    @cached_property
    def missing_draws(self) -> str:
        """Why some optimizers get no verdict and what would give one, or ""."""
        return explain_missing_draws(self.part, self.search_seeds)


def build_leaderboards(
    results: ResultData, gated_metrics: Collection[str] = ()
) -> list[DatasetLeaderboard]:
    """Return a leaderboard for each dataset of each part, in the suite's order."""
    return [
        DatasetLeaderboard(results, dataset, gated_metrics) for dataset in results.manifest.datasets
    ]


def group_by_part(leaderboards: list[DatasetLeaderboard]) -> list[list[DatasetLeaderboard]]:
    """Group `leaderboards` by the part that they belong to."""
    parts = dict.fromkeys(leaderboard.part.name for leaderboard in leaderboards)
    return [
        [leaderboard for leaderboard in leaderboards if leaderboard.part.name == name]
        for name in parts
    ]


def deduplicate_datasets(leaderboards: Iterable[DatasetLeaderboard]) -> list[DatasetLeaderboard]:
    """Keep only the first of the datasets that have the same labels and splits."""
    first: dict[Hashable, DatasetLeaderboard] = {}
    for leaderboard in leaderboards:
        first.setdefault(leaderboard.pairing_key, leaderboard)
    return list(first.values())


def is_bounded(metric: str) -> bool:
    """Return whether `metric` is a built-in score with a maximum of 1, such as AUC."""
    return metric in METRICS and METRICS[metric].higher_is_better


def _to_floats(column: "pd.Series[float]") -> Array:
    return column.to_numpy(dtype=float, na_value=np.nan)


def compute_score_interval(
    leaderboard: DatasetLeaderboard, entry: Entry, metric: str
) -> tuple[float, float]:
    """Return the 95% interval of the score of `entry`, clipped to the range of `metric`."""
    estimate = leaderboard.estimate_score(entry, metric)
    minimum = 0 if metric in METRICS and metric != "r2" else -math.inf
    maximum = 1 if is_bounded(metric) else math.inf
    low, high = np.clip(
        estimate.value + estimate.get_half_width() * np.array([-1, 1]), minimum, maximum
    )
    return float(low), float(high)
