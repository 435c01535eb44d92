"""The paired differences and verdicts that follow from a ranking of entries."""

from abc import ABC, abstractmethod
from functools import cached_property

from bench.analysis.statistics import (
    Estimate,
    PairedDifference,
    classify_difference,
    estimate_effective_comparisons,
)
from bench.storage.results import ResultData
from bench.suite.schema import Entry


class RankedEntries(ABC):
    """What the leaderboard of one dataset and the leaderboard across datasets have in common."""

    results: ResultData
    entries: list[Entry]
    is_optimistic: bool

    @property
    @abstractmethod
    def ranked(self) -> list[Entry]:
        """The entries that have a score, best first."""

    @property
    @abstractmethod
    def unconverged_entries(self) -> list[Entry]:
        """The entries with a run that was still improving when it reached its round limit."""

    @property
    @abstractmethod
    def tolerance(self) -> float:
        """The largest gain that counts as equivalent."""

    @abstractmethod
    def estimate_gain(self, entry: Entry, other: Entry) -> Estimate:
        """Estimate how much better `entry` is than `other`."""

    @property
    def best(self) -> Entry | None:
        """The first ranked entry, or None if no entry has a score."""
        return next(iter(self.ranked), None)

    @property
    def sorted_entries(self) -> list[Entry]:
        """The ranked entries in order, followed by those without a score."""
        return list(dict.fromkeys([*self.ranked, *self.entries]))

    @property
    def reference(self) -> Entry | None:
        """The suite's reference entry, or None unless it has a held-out score here."""
        candidates = [] if self.is_optimistic else self.ranked
        name = self.results.suite.reference
        return next((entry for entry in candidates if str(entry) == name), None)

    @cached_property
    def comparison_count(self) -> float:
        """The effective number of independent comparisons among all pairs of ranked entries."""
        return estimate_effective_comparisons(self.ranked, self.estimate_gain)

    @cached_property
    def differences_from_best(self) -> dict[Entry, PairedDifference]:
        """Each other ranked entry's gain over the best."""
        return self.compare_all(self.best)

    def compare_all(self, other: Entry | None) -> dict[Entry, PairedDifference]:
        """Return the gain over `other` of each other ranked entry, if rows are held out."""
        if other is None or self.is_optimistic:
            return {}
        return {
            entry: self.compare_entries(entry, other) for entry in self.ranked if entry != other
        }

    def compare_entries(self, entry: Entry, other: Entry) -> PairedDifference:
        """Return the gain of `entry` over `other`, with a simultaneous interval for all pairs."""
        gain = self.estimate_gain(entry, other)
        difference = classify_difference(gain, self.tolerance, self.comparison_count)
        loser = entry if gain.value < 0 else other
        return difference.withhold_verdict() if loser in self.unconverged_entries else difference

    def get_verdict(self, entry: Entry) -> str | None:
        """Return the verdict on `entry` against the best entry, or "best"."""
        if entry in self.differences_from_best:
            return self.differences_from_best[entry].verdict
        return "best" if entry == self.best and not self.is_optimistic else None
