"""The variance of an entry's score: from its splits, its test rows and its searches' draws."""

import math
from collections.abc import Hashable, Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from bench.analysis.statistics import (
    DEPENDENCE_INFLATION,
    MULTI_SPLIT_INFLATION,
    RULE_OF_THREE,
    SINGLE_SPLIT_INFLATION,
    Estimate,
    VarianceSource,
    build_rule_of_three_deviations,
    estimate_sample_mean,
)
from bench.metrics import (
    BLOCK_COUNT,
    Array,
    FoldPredictions,
    Metric,
    assign_blocks,
    compute_jackknife_scores,
)
from bench.storage.manifest import DatasetMetadata
from bench.storage.tables import extract_arrays
from bench.suite.schema import DatasetSpec, Entry, SplitSpec, SuitePart

_ZERO_ERROR = 1e-12


class SplitDesign:
    """A dataset's outer splits. An optimistic dataset has none, and counts as one split."""

    def __init__(self, dataset: DatasetMetadata, part: SuitePart) -> None:
        self._dataset, self._part = dataset, part
        self.spec = part.dataset.get(dataset.name, DatasetSpec())
        splits = [] if dataset.optimistic else dataset.splits
        hashes = {(split.seed, split.fold): split.sha256 for split in splits}
        self._hashes = hashes or {(seed, 0): "" for seed in part.seeds}
        self.run_indices = sorted(self._hashes)
        """The seed and fold of each run of an entry."""
        self.distinct_splits = list({split.sha256: split for split in splits}.values())
        self.pairing_key: Hashable = (
            dataset.labels_sha256,
            frozenset(hashes.values()),
            dataset.optimistic,
        )
        """Equal for datasets with the same labels and splits, whose scores can be paired."""
        self._pass_count = (
            sum(split.test_rows for split in self.distinct_splits) / dataset.rows or 1.0
        )
        """The mean number of times that a row is tested."""

    def estimate_mean(self, scores: Array, block_deviations: Array) -> Estimate:
        """Estimate the mean of `scores`, which has one score for each run."""
        # Seeds that repeat a split are averaged into it: they are not new samples.
        hashes = [self._hashes[run] for run in self.run_indices]
        _, split_indices, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        deviations = np.zeros((len(counts), 1 + block_deviations.shape[1]))
        np.add.at(deviations, split_indices, np.column_stack([scores, block_deviations]))
        deviations /= counts[:, None]
        value = float(deviations[:, 0].mean())
        deviations[:, 0] -= value
        sources = {self._build_variance_source(): deviations}
        if len(counts) == 1 and len(scores) > 1:
            sources |= estimate_sample_mean(
                scores, (self.pairing_key, tuple(self.run_indices))
            ).noise
        return Estimate(value, sources)

    def apply_rule_of_three(self, estimate: Estimate, metric: str) -> Estimate:
        """Widen a zero-variance classification `estimate` to about ±3/n.

        n is the test row count if `metric` is "accuracy", and otherwise that of the rarest class.
        """
        class_counts = self._dataset.classes.values()
        if (
            not (class_counts and estimate.standard_error < _ZERO_ERROR)
            or np.isnan(estimate.test_row_terms).any()
        ):
            return estimate
        row_count = sum(class_counts) if metric == "accuracy" else min(class_counts)
        deviations = build_rule_of_three_deviations(max(row_count * min(self._pass_count, 1), 1))
        return estimate + Estimate(0.0, {RULE_OF_THREE: deviations})

    def estimate_min_standard_error(self, gain: Estimate) -> float:
        """Approximate the standard error that `gain` would have with infinitely many seeds."""
        test_row_error = float(np.linalg.norm(gain.test_row_terms))
        if test_row_error < _ZERO_ERROR:
            return gain.standard_error
        if not self._depends_on_seed():
            return gain.standard_error if len(self.distinct_splits) > 1 else test_row_error
        if math.isnan(test_row_error):
            return 0.0  # From the splits' scores alone, more splits always help.
        # About half of the test rows' variance in one pass over the dataset comes from training.
        return test_row_error * math.sqrt(self._pass_count / (self._pass_count + 1))

    def _depends_on_seed(self) -> bool:
        outer = self.spec.outer or self._part.protocol.outer
        if self.spec.time or self.spec.has_predefined_test_rows or not isinstance(outer, SplitSpec):
            return False
        return outer.shuffle and outer.seed is None and outer.is_generated

    def _build_variance_source(self) -> VarianceSource:
        splits = self.distinct_splits
        dependence = DEPENDENCE_INFLATION if self.spec.has_dependent_rows else 1
        if len(splits) < 2:
            return VarianceSource(self.pairing_key, SINGLE_SPLIT_INFLATION * dependence)
        ratio = sum(split.test_rows for split in splits) / sum(split.train_rows for split in splits)
        has_repeated_rows = self._dataset.retested or len(splits) > len(
            {split.fold for split in splits}
        )
        return VarianceSource(
            self.pairing_key, MULTI_SPLIT_INFLATION * dependence, ratio, has_repeated_rows
        )


_RUN_COLUMNS = ["seed", "fold"]


def compute_block_deviations(
    runs: pd.DataFrame, jackknife: pd.DataFrame | None, metric: str
) -> Array:
    """Return each run's jackknife deviations by block, whose squares sum to its variance.

    A run's row is NaN unless it has two or more blocks, and `metric` is defined without each.
    """
    deviations = np.full((len(runs), BLOCK_COUNT), np.nan)
    if jackknife is None:
        return deviations
    seeds, folds, blocks, scores = (
        jackknife[column].to_numpy() for column in (*_RUN_COLUMNS, "block", metric)
    )
    for index, (seed, fold) in enumerate(zip(runs["seed"], runs["fold"], strict=True)):
        is_run = (seeds == seed) & (folds == fold) & (blocks >= 0) & (blocks < BLOCK_COUNT)
        block_count = is_run.sum()
        if block_count > 1 and np.isfinite(scores[is_run]).all():
            centered = scores[is_run] - scores[is_run].mean()
            deviations[index] = np.bincount(blocks[is_run], centered, BLOCK_COUNT) * math.sqrt(
                1 - 1 / block_count
            )
    return deviations


def compute_jackknife_from_predictions(
    runs: pd.DataFrame, predictions: pd.DataFrame, classes: list[str], metric: Metric
) -> pd.DataFrame | None:
    """Compute the block jackknife of `metric` for rows without weights, groups or times.

    Return None unless `predictions` reproduce the scores in `runs`.
    """
    y, values = extract_arrays(predictions, classes)
    blocks = assign_blocks(predictions["row"].to_numpy())
    indices, rows = predictions.groupby(_RUN_COLUMNS, observed=True).indices, []
    for seed, fold, threshold, score in runs[[*_RUN_COLUMNS, "threshold", metric.name]].to_numpy():
        run_rows = indices.get((seed, fold))
        if run_rows is None or (classes and y[run_rows].min() < 0):
            return None
        decision_threshold = None if math.isnan(threshold) else threshold
        if not math.isclose(
            metric.score(y[run_rows], values[run_rows], None, decision_threshold),
            score,
            rel_tol=1e-9,
        ):
            return None
        block_scores = compute_jackknife_scores(
            [metric],
            [FoldPredictions(y[run_rows], values[run_rows], None, blocks[run_rows])],
            decision_threshold,
        )
        rows += [{"seed": seed, "fold": fold} | row for row in block_scores]
    return pd.DataFrame(rows)


MIN_DRAWS = 3
"""The runs with independent random streams that a verdict between optimizers needs.

An interval includes a search's randomness only through the variation between its runs.
benchmarks/calibration_seeds.py measures the rate of wrong verdicts.
"""
SearchSeeds = Mapping[Entry, pd.Series]
"""For each entry that searches, its runs' optimizer seeds. A deterministic search has none."""


def count_draws(search_seeds: SearchSeeds, entry: Entry, other: Entry) -> int | None:
    """Return the number of independent random searches behind a difference between two entries.

    Runs that share a stream count as one. Return None unless the entries search with different
    optimizers, at least one of which is random.
    """
    if entry.optimizer == other.optimizer or not {entry, other} <= search_seeds.keys():
        return None
    pair = search_seeds[entry], search_seeds[other]
    return min((len(seeds) if seeds.is_unique else 1 for seeds in pair if len(seeds)), default=None)


def has_too_few_draws(search_seeds: SearchSeeds, entry: Entry, other: Entry) -> bool:
    """Return whether the difference between two entries rests on fewer than `MIN_DRAWS` draws."""
    return (count_draws(search_seeds, entry, other) or MIN_DRAWS) < MIN_DRAWS


def explain_missing_draws(part: SuitePart, search_seeds: SearchSeeds) -> str:
    """Return why some optimizers get no verdict and what would give one, or "" if all get one."""
    if not any(has_too_few_draws(search_seeds, *pair) for pair in combinations(search_seeds, 2)):
        return ""
    run_count = min(filter(None, map(len, search_seeds.values())))
    seed_count = max(math.ceil(MIN_DRAWS * len(part.seeds) / run_count), len(part.seeds))
    # More seeds are requested only if independent streams alone would not suffice.
    advice = f" with {seed_count} seeds" if seed_count > len(part.seeds) else ""
    if any(spec.seed is not None for spec in part.optimizer.values()):
        cause = "a pinned `seed` repeats one random stream in every run"
        advice = f"{advice}, without the pinned seeds" if advice else " without the pinned seeds"
    elif not all(seeds.is_unique for seeds in search_seeds.values()):
        cause = "an earlier release gave every fold and dataset the same random stream"
        advice = f" again{advice}"
    else:
        cause = f"each needs {MIN_DRAWS} independent searches and has {run_count}"
    return f"There is no verdict between optimizers, because {cause}. Run the suite{advice}."
