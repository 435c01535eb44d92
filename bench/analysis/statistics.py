"""Estimates with confidence intervals, and corrections for multiple comparisons.

An estimate stores its deviations, and not only a variance, so that differences stay paired. The
deviations are a matrix with a row for each split. Column 0 is the split's score minus the mean
score. The other columns are the split's block jackknife, whose squares sum to the sampling variance
of its test rows; they are NaN if there is no jackknife. See docs/statistics.md.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from operator import add
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit  # These avoid the import time of scipy.stats.

from bench.metrics import BLOCK_COUNT, Array

# Factors on the test rows' variance, for the training variance that the splits do not measure.
# benchmarks/calibration.py measures their effect.
MULTI_SPLIT_INFLATION = 1.25
SINGLE_SPLIT_INFLATION = 2.0
DEPENDENCE_INFLATION = 1.5
"""A further factor for splits by group or time."""


class VarianceSource(NamedTuple):
    """An independent source of variance: one dataset's splits, its seeds, or the datasets."""

    name: Hashable
    inflation: float = 1.0
    """The factor on the test rows' variance."""
    test_train_ratio: float = 0.0
    """Test rows per training row, for Nadeau and Bengio's correction."""
    has_repeated_rows: bool = False
    """Whether a row can be a test row of several splits."""
    max_degrees_of_freedom: int | None = None
    """Set where only the variation between runs measures the variance."""


RULE_OF_THREE = VarianceSource("rule of three")


class VarianceComponent(NamedTuple):
    """One term of an estimate's variance, with its degrees of freedom."""

    variance: float
    degrees_of_freedom: int


def compute_variance_components(
    source: VarianceSource, deviations: Array
) -> list[VarianceComponent]:
    """Return the components of the variance that `source` causes."""
    components = _split_variance(source, deviations)
    if source.max_degrees_of_freedom is None:
        return components
    return [
        VarianceComponent(
            sum(component.variance for component in components), source.max_degrees_of_freedom
        )
    ]


def _split_variance(source: VarianceSource, deviations: Array) -> list[VarianceComponent]:
    """Return the test rows' and the training's variance components.

    Without a jackknife, return Nadeau and Bengio's corrected resampled variance instead.
    """
    split_count, blocks = len(deviations), deviations[:, 1:]
    between_splits = (
        float((deviations[:, 0] ** 2).sum()) / (split_count - 1) if split_count > 1 else math.nan
    )
    row_terms = compute_test_row_terms(source, deviations)
    if not (len(row_terms) and np.isfinite(row_terms).all()):
        return [
            VarianceComponent(
                (1 / split_count + source.test_train_ratio) * between_splits, split_count - 1
            )
        ]
    # Centering costs each split one degree of freedom.
    degrees_of_freedom = min(
        np.count_nonzero(row_terms) - 1, np.count_nonzero(blocks) - blocks.any(axis=1).sum()
    )
    components = [VarianceComponent(float((row_terms**2).sum()), max(int(degrees_of_freedom), 1))]
    if split_count > 1:
        within_splits = float((blocks**2).sum()) / split_count
        components.append(
            VarianceComponent(max(between_splits - within_splits, 0) / split_count, split_count - 1)
        )
    return components


def compute_test_row_terms(source: VarianceSource, deviations: Array) -> Array:
    """Return independent terms whose squares sum to the test rows' variance."""
    split_count, blocks = len(deviations), deviations[:, 1:]
    terms = blocks.sum(axis=0) if source.has_repeated_rows else blocks.ravel()
    return np.asarray(terms * math.sqrt(source.inflation) / split_count)


def build_rule_of_three_deviations(row_count: float) -> Array:
    """Return deviations with a standard error of 1.5 / `row_count`, so an interval of ±3/n."""
    signs = np.resize([1.0, -1.0], (BLOCK_COUNT, 1))
    return np.asarray(signs * math.sqrt(BLOCK_COUNT - 1) * 1.5 / row_count)


ALPHA = 0.05
Verdict = Literal["better", "worse", "equivalent", "undecided"]


@dataclass(frozen=True)
class Estimate:
    """A value with its deviations for each source of variance.

    Estimates that share a source, such as the same splits, combine its deviations element by
    element. That makes their difference paired.
    """

    value: float
    noise: Mapping[VarianceSource, Array]

    def __add__(self, other: "Estimate") -> "Estimate":
        noise = dict(self.noise)
        for source, deviations in other.noise.items():
            noise[source] = noise.get(source, 0) + deviations
        return Estimate(self.value + other.value, noise)

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(
            self.value * factor,
            {key: deviations * factor for key, deviations in self.noise.items()},
        )

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1

    def drop_interval(self) -> "Estimate":
        """Return the same value with an unknown error, so that it gets no verdict."""
        return self + Estimate(0.0, UNKNOWN_ESTIMATE.noise)

    def limit_degrees_of_freedom(self, limit: int) -> "Estimate":
        """Return the same estimate with `limit` degrees of freedom for each source."""
        noise = {
            key._replace(max_degrees_of_freedom=limit): rows for key, rows in self.noise.items()
        }
        return Estimate(self.value, noise)

    @property
    def standard_error(self) -> float:
        """The standard error, or NaN if it is unknown."""
        return math.sqrt(sum(component.variance for component in self._variances))

    @property
    def degrees_of_freedom(self) -> float:
        """The Welch-Satterthwaite degrees of freedom of the variance components."""
        total = self.standard_error**2
        if not total > 0:
            return math.inf
        return 1 / sum(
            (component.variance / total) ** 2 / component.degrees_of_freedom
            for component in self._variances
        )

    @property
    def test_row_terms(self) -> Array:
        """Independent terms whose squares sum to the test rows' variance; NaN if not known."""
        return np.concatenate(
            [[], *(compute_test_row_terms(*source) for source in self.noise.items())]
        )

    def get_half_width(self, comparison_count: float = 1) -> float:
        """Return the half-width of a 95% t interval, with Bonferroni's correction."""
        return self.get_error_quantile(1 - ALPHA / 2 / comparison_count)

    def get_error_quantile(self, probability: float) -> float:
        """Return the `probability` quantile of the estimate's error under Student's t."""
        return float(stdtrit(self.degrees_of_freedom, probability)) * self.standard_error

    def compute_p_value(self) -> float:
        """Return the one-sided p-value for the alternative that the true value is negative."""
        if self.standard_error == 0:
            return float(self.value >= 0)
        return float(stdtr(self.degrees_of_freedom, self.value / self.standard_error))

    @cached_property
    def _variances(self) -> list[VarianceComponent]:
        return [
            component
            for source in self.noise.items()
            for component in compute_variance_components(*source)
        ]


UNKNOWN_ESTIMATE = Estimate(math.nan, {VarianceSource("unknown"): np.full((1, 2), np.nan)})


@dataclass(frozen=True)
class PairedDifference:
    """A paired gain, positive when better, with its interval and verdict."""

    value: float
    half_width: float
    verdict: Verdict

    def withhold_verdict(self) -> "PairedDifference":
        """Return the same difference with "undecided" in place of "better" or "worse"."""
        return self if self.verdict == "equivalent" else replace(self, verdict="undecided")

    def is_within_tolerance(self, tolerance: float) -> bool:
        """Return whether the gain is not significantly negative, and at least `-tolerance`."""
        return self.verdict != "worse" and self.value >= -tolerance


def classify_difference(
    gain: Estimate, tolerance: float, comparison_count: float
) -> PairedDifference:
    """Return the verdict on `gain`, corrected for `comparison_count` comparisons."""
    half_width = gain.get_half_width(comparison_count)
    return PairedDifference(
        gain.value, half_width, classify_interval(gain.value, half_width, tolerance)
    )


def classify_interval(gain: float, half_width: float, tolerance: float) -> Verdict:
    """Return the verdict on the interval `gain` ± `half_width`."""
    if abs(gain) + half_width <= tolerance:
        return "equivalent"
    if abs(gain) > half_width:
        return "better" if gain > 0 else "worse"
    return "undecided"


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of one or more estimates."""
    return reduce(add, estimates) * (1 / len(estimates))


def estimate_sample_mean(values: Array, name: Hashable) -> Estimate:
    """Estimate the mean of independent `values`. Samples with the same `name` are paired."""
    return Estimate(float(values.mean()), {VarianceSource(name): (values - values.mean())[:, None]})


_SIMULATION_COUNT = 4000
_MAX_SIMULATED_PAIRS = 1000

T = TypeVar("T")


def estimate_effective_comparisons(
    candidates: Sequence[T], estimate_gain: Callable[[T, T], Estimate]
) -> float:
    """Return the effective number of independent comparisons among all pairs of `candidates`.

    That is the count for which Bonferroni's critical value equals the simulated 95% quantile of the
    max-t statistic. A pair without a jackknife counts as one comparison.
    """
    pair_count = math.comb(len(candidates), 2)
    if not 1 < pair_count <= _MAX_SIMULATED_PAIRS:
        return max(pair_count, 1)
    gains = [estimate_gain(*pair) for pair in combinations(candidates, 2)]
    terms = [gain.test_row_terms for gain in gains if gain.standard_error != 0]
    known_terms = [row for row in terms if np.linalg.norm(row) > 0]
    return max(_simulate_max_t(known_terms) + len(terms) - len(known_terms), 1)


def _simulate_max_t(terms: list[Array]) -> float:
    if not terms:
        return 0
    directions = np.array([row / np.linalg.norm(row) for row in terms])
    # RandomState's stream is the same in every version of NumPy, and so is the report.
    draws = np.random.RandomState(0).standard_normal((directions.shape[1], _SIMULATION_COUNT))
    critical_value = np.quantile(abs(directions @ draws).max(axis=0), 1 - ALPHA)
    return float(np.clip(ALPHA / 2 / ndtr(-critical_value), 1, len(terms)))


def apply_holm_correction(p_values: Sequence[float]) -> list[bool]:
    """Return which `p_values` are significant under Holm's correction. NaN is not a test."""
    ordered = sorted(
        (p_value, index) for index, p_value in enumerate(p_values) if not math.isnan(p_value)
    )
    is_significant = [False] * len(p_values)
    for rank, (p_value, index) in enumerate(ordered):
        if p_value > ALPHA / (len(ordered) - rank):
            break
        is_significant[index] = True
    return is_significant
