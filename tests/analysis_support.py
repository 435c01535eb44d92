"""Synthetic leaderboards and reference formulas for the tests of the analysis."""

import math

import numpy as np
from scipy import stats

from bench.analysis.frame import build_leaderboard_frame
from bench.analysis.leaderboard import build_leaderboards
from bench.suite.schema import Entry
from records import build_results

A, B = Entry("a", "default"), Entry("b", "default")


def build_leaderboard(scores, **options):
    return build_leaderboards(build_results({"table": scores}, **options))[0]


def build_frame(scores, **options):
    return build_leaderboard_frame(build_results({"table": scores}, **options)).set_index("entry")


def compute_corrected_half_width(values, comparisons=1):
    """Return Nadeau and Bengio's half-width, for 200 test rows to 800 training rows."""
    error = math.sqrt((1 / len(values) + 200 / 800) * np.var(values, ddof=1))
    return stats.t.ppf(1 - 0.025 / comparisons, len(values) - 1) * error


def compute_leave_one_out_means(rows):
    return [np.delete(rows, index).mean() for index in range(len(rows))]


def build_from_blocks(values, **options):
    """Return a leaderboard from `values[entry][run][block]`. A run's score is its blocks' mean."""
    left_out = {
        entry: list(map(compute_leave_one_out_means, runs)) for entry, runs in values.items()
    }
    scores = {entry: np.mean(runs, axis=1) for entry, runs in values.items()}
    return build_leaderboard(scores, left_out=left_out, **options)


def generate_blocks(seed, folds=5):
    """Return noise for 20 blocks of each fold, with a mean of 0 in every fold."""
    values = np.random.default_rng(seed).normal(0, 0.05, (folds, 20))
    return values - values.mean(axis=1, keepdims=True)
