"""Comparisons across datasets: ratios of losses, and mean ranks. Each dataset counts once."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bench.analysis.leaderboard import (
    DEFAULT_TOLERANCE,
    DatasetLeaderboard,
    ModelCost,
    deduplicate_datasets,
    is_bounded,
)
from bench.analysis.ranked import RankedEntries
from bench.analysis.statistics import ALPHA, Estimate, average_estimates, estimate_sample_mean
from bench.analysis.variance import SearchSeeds, explain_missing_draws, has_too_few_draws
from bench.metrics import Array
from bench.suite.schema import Entry

MIN_DATASETS_TO_GENERALIZE = 5
Factor = Literal["model", "optimizer"]


class PooledLeaderboard(RankedEntries):
    """Compares entries across datasets. A gain is the logarithm of a ratio of losses."""

    tolerance = math.log1p(DEFAULT_TOLERANCE)
    is_optimistic = False

    def __init__(self, leaderboards: list[DatasetLeaderboard]) -> None:
        self.leaderboards, self.part = leaderboards, leaderboards[0].part
        self.results, self.entries = leaderboards[0].results, leaderboards[0].entries
        self.generalizes = len(leaderboards) >= MIN_DATASETS_TO_GENERALIZE
        """Whether the datasets are treated as a random sample, and not as fixed."""
        self.get_optimizer_kind = leaderboards[0].get_optimizer_kind
        self.is_booster = leaderboards[0].is_booster
        self._search_seeds = _pool_search_seeds(leaderboards)
        self.failed = [entry for leaderboard in leaderboards for entry in leaderboard.failed]
        self.ranks = {entry: rank for rank, entry in enumerate(self.ranked, 1)}

    @cached_property
    def ranked(self) -> list[Entry]:
        """The entries that have a score on every dataset, best first."""
        scored = [
            entry
            for entry in self.entries
            if all(entry in leaderboard.ranks for leaderboard in self.leaderboards)
        ]
        return sorted(scored, key=self.get_signed_score, reverse=True)

    @cached_property
    def unconverged_entries(self) -> list[Entry]:
        """The entries that reached their round limit on some dataset."""
        return _list_unconverged_entries(self.leaderboards)

    def get_signed_score(self, entry: Entry) -> float:
        """Return minus the mean logarithm of the losses of `entry`, so that higher is better."""
        return -fmean(math.log(_get_loss(leaderboard, entry)) for leaderboard in self.leaderboards)

    def average_column(self, entry: Entry, column: str) -> float:
        """Return the mean over datasets of `column` in the runs of `entry`."""
        return fmean(leaderboard.average_column(entry, column) for leaderboard in self.leaderboards)

    def get_model_cost(self, entry: Entry, column: ModelCost) -> float:
        """Return the mean over datasets of the model size or the prediction time per row."""
        return fmean(leaderboard.get_model_cost(entry, column) for leaderboard in self.leaderboards)

    def get_timing_caveat(self, entry: Entry) -> str | None:
        """Return why the times of `entry` on some dataset are not comparable, or None."""
        caveats = (leaderboard.get_timing_caveat(entry) for leaderboard in self.leaderboards)
        return next(filter(None, caveats), None)

    def estimate_gain(self, entry: Entry, other: Entry) -> Estimate:
        """Estimate how much better `entry` is than `other`, paired on each dataset."""
        gains = [
            _estimate_log_ratio(leaderboard, entry, other) for leaderboard in self.leaderboards
        ]
        if not self.generalizes:
            return average_estimates(gains)
        gain = estimate_sample_mean(np.array([gain.value for gain in gains]), "tables")
        return gain.drop_interval() if has_too_few_draws(self._search_seeds, entry, other) else gain

    @cached_property
    def missing_draws(self) -> str:
        """Why some optimizers get no verdict and what would give one, or ""."""
        if self.generalizes:
            return explain_missing_draws(self.part, self._search_seeds)
        by_run_count = sorted(
            self.leaderboards, key=lambda leaderboard: len(leaderboard.split_design.run_indices)
        )
        return next(filter(None, (leaderboard.missing_draws for leaderboard in by_run_count)), "")

    def estimate_min_standard_error(self, gain: Estimate) -> float:
        """Approximate the standard error that `gain` would have with infinitely many seeds."""
        errors = []
        for leaderboard in self.leaderboards:
            noise = {
                source: deviations
                for source, deviations in gain.noise.items()
                if source.name == leaderboard.pairing_key
            }
            errors.append(leaderboard.estimate_min_standard_error(Estimate(gain.value, noise)))
        return math.hypot(*errors)


Leaderboard = DatasetLeaderboard | PooledLeaderboard
"""A comparison of entries on one dataset, or across several."""


def pool_leaderboards(part_leaderboards: list[DatasetLeaderboard]) -> PooledLeaderboard | None:
    """Pool one part's held-out datasets with positive losses, if there are two or more."""
    leaderboards = [
        leaderboard
        for leaderboard in deduplicate_datasets(
            leaderboard for leaderboard in part_leaderboards if not leaderboard.dataset.optimistic
        )
        if leaderboard.best and _get_loss(leaderboard, leaderboard.best) > 0
    ]
    return PooledLeaderboard(leaderboards) if len(leaderboards) > 1 else None


def _pool_search_seeds(leaderboards: list[DatasetLeaderboard]) -> SearchSeeds:
    by_dataset = [leaderboard.search_seeds for leaderboard in leaderboards]
    return {
        entry: pd.concat([seeds[entry] for seeds in by_dataset])
        for entry in by_dataset[0]
        if all(entry in seeds for seeds in by_dataset)
    }


def _list_unconverged_entries(leaderboards: list[DatasetLeaderboard]) -> list[Entry]:
    return [entry for leaderboard in leaderboards for entry in leaderboard.unconverged_entries]


def _get_loss(leaderboard: DatasetLeaderboard, entry: Entry) -> float:
    """Return the score of `entry` as a loss, or NaN for a custom score without a known maximum."""
    if leaderboard.get_sign() < 0:
        return leaderboard.get_score(entry)
    return 1 - leaderboard.get_score(entry) if is_bounded(leaderboard.metric) else math.nan


def _estimate_log_ratio(leaderboard: DatasetLeaderboard, entry: Entry, other: Entry) -> Estimate:
    gain, loss = leaderboard.estimate_gain(entry, other), _get_loss(leaderboard, entry)
    slope = math.log1p(gain.value / loss) / gain.value if gain.value else 1 / loss
    return gain * slope


def select_balanced_entries(entries: Iterable[Entry], factor: Factor) -> dict[str, list[Entry]]:
    """Group `entries` by their level of `factor`, keeping a fully crossed design.

    For example, each model keeps only the optimizers that every model ran with.
    """
    grid: dict[str, dict[str, Entry]] = {}
    for entry in entries:
        level, partner = entry if factor == "model" else reversed(entry)
        grid.setdefault(level, {})[partner] = entry
    shared = [
        partner
        for partner in next(iter(grid.values()), {})
        if all(partner in row for row in grid.values())
    ]
    return {level: [row[partner] for partner in shared] for level, row in grid.items() if shared}


@dataclass(frozen=True)
class Ranking:
    """The mean ranks of entries, optimizers or models over datasets."""

    factor: str
    dataset_count: int
    mean_ranks: dict[str, float]
    """By name, best first."""
    win_rates: dict[str, float]
    """The fraction of pairwise comparisons won. A tie counts half."""
    unranked: list[str]
    """The names that lack a score on some dataset."""
    p_value: float
    """Of Friedman's test. Like `critical_difference`, it is NaN unless `is_tested`."""
    critical_difference: float
    unconverged: list[str]
    """The models or entries that reached a round limit, which are never called worse."""

    @property
    def is_tested(self) -> bool:
        """Whether there are enough datasets and independent searches for verdicts."""
        return not math.isnan(self.p_value)

    def get_verdict(self, name: str) -> str:
        """Return the verdict on `name` against the first. Ranks cannot show equivalence."""
        first = next(iter(self.mean_ranks))
        distance = self.mean_ranks[name] - self.mean_ranks[first]
        is_worse = self.p_value <= ALPHA and distance > self.critical_difference
        if name == first:
            return "best"
        return "worse" if is_worse and name not in self.unconverged else "undecided"


def build_rankings(part_leaderboards: list[DatasetLeaderboard]) -> list[Ranking]:
    """Return the rankings over one part's held-out datasets, if there are two or more."""
    leaderboards = deduplicate_datasets(
        leaderboard for leaderboard in part_leaderboards if not leaderboard.dataset.optimistic
    )
    if len(leaderboards) < 2:
        return []
    entries = {str(entry): [entry] for entry in leaderboards[0].entries}
    searched = leaderboards[0].part.searched_entries
    rankings = [_build_ranking("entry", leaderboards, entries)]
    if (
        len({entry.model for entry in searched}) > 1
        and len({entry.optimizer for entry in searched}) > 1
    ):
        factors: list[Factor] = ["optimizer", "model"]
        rankings += [
            _build_ranking(factor, leaderboards, select_balanced_entries(searched, factor))
            for factor in factors
        ]
    return [ranking for ranking in rankings if ranking]


def _build_ranking(
    factor: str, leaderboards: list[DatasetLeaderboard], levels: dict[str, list[Entry]]
) -> Ranking | None:
    names = [
        name
        for name, entries in levels.items()
        if all(entry in leaderboard.ranks for leaderboard in leaderboards for entry in entries)
    ]
    level_count = len(names)
    if level_count < 2:
        return None
    # For each dataset, rank the levels with each partner, and average over the partners.
    dataset_ranks = np.array(
        [
            _rank_rows(
                [[leaderboard.ranks[entry] for entry in levels[name]] for name in names]
            ).mean(1)
            for leaderboard in leaderboards
        ]
    )
    ranks = _rank_rows(dataset_ranks.T.round(9))
    mean_ranks = dict(zip(names, ranks.mean(1).tolist(), strict=True))
    win_rates = (level_count - dataset_ranks.mean(0)) / (level_count - 1)
    search_seeds = _pool_search_seeds(leaderboards)
    is_tested = len(leaderboards) >= MIN_DATASETS_TO_GENERALIZE and not any(
        has_too_few_draws(search_seeds, *entries)
        for first, other in combinations(names, 2)
        for entries in zip(levels[first], levels[other], strict=True)
    )
    return Ranking(
        factor=factor,
        dataset_count=len(leaderboards),
        mean_ranks=dict(sorted(mean_ranks.items(), key=lambda item: item[1])),
        win_rates=dict(zip(names, win_rates.tolist(), strict=True)),
        unranked=[name for name in levels if name not in names],
        unconverged=[
            name
            for name in names
            if factor != "optimizer"
            and not set(levels[name]).isdisjoint(_list_unconverged_entries(leaderboards))
        ],
        p_value=_compute_friedman_p_value(ranks) if is_tested else math.nan,
        critical_difference=_compute_nemenyi_distance(level_count, len(leaderboards))
        if is_tested
        else math.nan,
    )


def _rank_rows(values: Array | list[list[int]]) -> Array:
    """Rank the rows within each column, ties sharing their mean rank."""
    return pd.DataFrame(values).rank().to_numpy()


def _compute_friedman_p_value(ranks: Array) -> float:
    """Compute Friedman's test with ties. Unlike SciPy's, it accepts two levels."""
    centered = ranks - ranks.mean()
    if not centered.any():
        return 1.0
    degrees_of_freedom = len(ranks) - 1
    statistic = degrees_of_freedom * (centered.sum(1) ** 2).sum() / (centered**2).sum()
    return float(chdtrc(degrees_of_freedom, statistic))


def _compute_nemenyi_distance(level_count: int, dataset_count: int) -> float:
    from scipy.stats import studentized_range  # It is slow to import, and rarely needed.

    quantile = float(studentized_range.ppf(1 - ALPHA, level_count, np.inf))
    return quantile * math.sqrt(level_count * (level_count + 1) / (12 * dataset_count))
