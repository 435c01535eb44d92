"""The entry that the report recommends and `export` trains, and a faster alternative to it."""

from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.pooled import Leaderboard, PooledLeaderboard
from bench.suite.schema import Entry

_MIN_SPEEDUP = 4
_MAX_TOLERANCE_MULTIPLE = 3
"""A faster entry is mentioned only if it is within this multiple of the tolerance."""


def recommend_entry(leaderboard: Leaderboard) -> Entry | None:
    """Return the best entry, or None if no entry has a score.

    A blend within the tolerance of the best entry is preferred, because it has less variance than
    an entry that ranks first by chance. Only a significantly better entry replaces the reference.
    """
    candidates = leaderboard.ranked
    if leaderboard.reference:
        gains = leaderboard.compare_all(leaderboard.reference)
        better = [entry for entry, gain in gains.items() if gain.verdict == "better"]
        candidates = better or [leaderboard.reference]
    blends = [entry for entry in candidates if is_preferred_blend(leaderboard, entry)]
    return next(iter(blends + candidates), None)


def is_preferred_blend(leaderboard: Leaderboard, entry: Entry) -> bool:
    """Return whether `entry` is a blend within the tolerance of the best entry."""
    gain = leaderboard.differences_from_best.get(entry)
    is_blend = entry.optimizer == "blend" and entry not in leaderboard.part.searched_entries
    return is_blend and (gain is None or gain.is_within_tolerance(leaderboard.tolerance))


def recommend_dataset_entry(
    leaderboard: DatasetLeaderboard, pool: PooledLeaderboard | None
) -> Entry | None:
    """Return the recommendation across the datasets of `pool`, unless this dataset rules it out.

    It is ruled out if it has no skill here, or if it trails the best entry by more than both the
    tolerance and the uncorrected 95% interval of their difference.
    """
    if pool and leaderboard in pool.leaderboards and (entry := recommend_entry(pool)):
        deficit = leaderboard.estimate_gain(leaderboard.ranked[0], entry)
        is_close = (
            deficit.value <= leaderboard.tolerance or deficit.value <= deficit.get_half_width()
        )
        if is_close and entry not in leaderboard.entries_without_skill:
            return entry
    return recommend_entry(leaderboard)


def find_faster_entry(leaderboard: Leaderboard, entry: Entry) -> Entry | None:
    """Return the best entry that is much faster than `entry`, and nearly as good."""
    max_seconds = leaderboard.average_column(entry, "seconds") / _MIN_SPEEDUP
    faster = (
        other
        for other, gain in leaderboard.compare_all(entry).items()
        if gain.is_within_tolerance(_MAX_TOLERANCE_MULTIPLE * leaderboard.tolerance)
        and 0 < leaderboard.average_column(other, "seconds") <= max_seconds
        and not leaderboard.part.is_pretuned(other)
    )
    return next(faster, None)
