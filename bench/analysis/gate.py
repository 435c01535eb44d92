"""The CI gate: whether any entry of one result became worse in another."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from bench.analysis.changes import (
    Change,
    compute_changed_fraction,
    list_data_changes,
    list_suite_changes,
)
from bench.analysis.leaderboard import DatasetLeaderboard, build_leaderboards
from bench.analysis.recommendation import recommend_entry
from bench.analysis.statistics import (
    ALPHA,
    RULE_OF_THREE,
    UNKNOWN_ESTIMATE,
    Estimate,
    apply_holm_correction,
)
from bench.errors import UserError, format_option, format_unknown_name
from bench.metrics import METRICS, is_equal_to_rounding
from bench.storage.results import ResultData
from bench.suite.schema import Entry

POWER = 0.8
"""The probability that the gate detects a drop of the size `detectable_drop`."""
_DECISION_METRIC = "balanced_accuracy"
"""Gated where the threshold changes, which a metric of probabilities cannot see."""
_MIN_SKILL_RETAINED = 0.05
"""An entry has no skill if it keeps at most this fraction of its lead over the no-skill score."""
GateOutcome = Literal["pass", "fail", "inconclusive"]
Tolerances = Mapping[str, float | None]
"""Metrics by name, each with its tolerance, or None for the default."""


@dataclass(frozen=True)
class EntryComparison:
    """One check: a metric of one entry on one dataset, in both results. Unknown values are NaN."""

    part: str
    dataset: str
    entry: str
    metric: str
    optimistic: bool
    base: float
    tolerance: float
    outcome: GateOutcome = "inconclusive"
    reason: str = ""
    new: float = math.nan
    gain: Estimate = UNKNOWN_ESTIMATE
    """Positive when the new score is better."""
    detectable_drop: float = math.nan
    """The smallest drop that would fail the check with the probability `POWER`."""
    changed_fraction: float = math.nan
    """The fraction of predictions that changed by more than rounding."""
    time_ratio: float = math.nan
    null_drop: float = 0.0
    """The drop under the null hypothesis of the significance test."""
    budget_used: float = math.nan
    """The fraction of its budget that a replayed optimizer used."""
    is_paired: bool = True
    """Whether both results have the same labels and splits."""
    is_broken: bool = False
    """Whether the entry newly fails, has no skill or predicts one class."""


@dataclass(frozen=True)
class Comparison:
    """The gate's result, with a check in `lines` for each entry, dataset and gated metric."""

    lines: list[EntryComparison]
    strict: bool
    environment: dict[str, tuple[str, str]]
    added: list[str]
    """Entries that only the new results have, and that are not gated."""
    changes: list[Change] = field(default_factory=list)
    """The differences in data and settings."""
    rerun: "BaseRerun | None" = None
    rerun_error: str | None = None
    """Why the base's suite could not be run again, so that its stored results were used."""

    @property
    def passed(self) -> bool:
        """Whether no line fails and, if strict, none is inconclusive."""
        allowed = ("pass",) if self.strict else ("pass", "inconclusive")
        is_rerun_passed = self.rerun is None or self.rerun.passed
        return is_rerun_passed and all(line.outcome in allowed for line in self.lines)


@dataclass(frozen=True)
class BaseRerun:
    """The base's suite run again on the new rows or platform, against its stored results."""

    cause: str
    """Either "data" or "platform"."""
    comparison: Comparison
    other_changes: list[str]
    """Changes under review that the rerun could not undo, such as a library upgrade."""

    @property
    def passed(self) -> bool:
        """Whether no entry is broken, and no drop may come from a change under review."""
        lines = self.comparison.lines
        if self.other_changes or self.comparison.strict:
            return all(line.outcome != "fail" for line in lines)
        return not any(line.is_broken for line in lines)


def compare_results(
    base: ResultData,
    new: ResultData,
    *,
    tolerance: float | None = None,
    metrics: Tolerances | None = None,
    max_slowdown: float | None = None,
    strict: bool = False,
) -> Comparison:
    """Judge each entry's change, paired where the labels and splits agree.

    `tolerance` is in the ranking metric's units, and `max_slowdown` is a factor such as 1.5.
    `metrics` are gated as well as the ranking metric.
    """
    metrics = metrics or {}
    check_limits([tolerance, *metrics.values()], max_slowdown)
    check_metrics(base, metrics)
    pairs = match_datasets(base, new, [*metrics, _DECISION_METRIC])
    lines, changes, matched = list[EntryComparison](), list[Change](), set[tuple[str, str, Entry]]()
    for before, after in pairs.items():
        entries = _match_entries(before, after)
        tolerances = _choose_metrics(before, after, tolerance, metrics)
        if after:
            _require_comparable(before, after, tolerances)
            changes += list_data_changes(before.dataset, after.dataset)
            matched |= {
                (after.dataset.part, after.dataset.name, entry) for entry in entries.values()
            }
        for base_entry, entry in entries.items():
            lines += _measure_entry(before, base_entry, after, entry, tolerances)

    return Comparison(
        lines=apply_gate_tests(lines, max_slowdown),
        strict=strict,
        environment=base.manifest.diff_environment(new.manifest),
        added=[
            f"{entry} on {leaderboard.dataset.name}"
            for leaderboard in build_leaderboards(new)
            for entry in leaderboard.runs
            if (leaderboard.dataset.part, leaderboard.dataset.name, entry) not in matched
        ],
        changes=list(dict.fromkeys(list_suite_changes(base, new) + changes)),
    )


def check_limits(tolerances: list[float | None], max_slowdown: float | None) -> None:
    """Raise if a tolerance is negative, or if `max_slowdown` is below 1."""
    for tolerance in tolerances:
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise UserError(f"A tolerance must be 0 or more, got {tolerance}.")
    if max_slowdown is not None and not 1 <= max_slowdown < math.inf:
        raise UserError(
            f"{format_option('max_slowdown')} must be a factor of 1 or more, got {max_slowdown}."
        )


def check_metrics(base: ResultData, metrics: Tolerances) -> None:
    """Raise if `base` has no scores for one of `metrics`."""
    for metric in metrics:
        if metric not in base.manifest.higher_is_better:
            raise UserError(
                format_unknown_name("gated metric", metric, base.manifest.higher_is_better)
            )


def match_datasets(
    base: ResultData, new: ResultData, gated_metrics: list[str]
) -> dict[DatasetLeaderboard, DatasetLeaderboard | None]:
    """Match the datasets by name or, where one was renamed, by target."""
    before, after = (
        {
            (leaderboard.dataset.part, leaderboard.dataset.name): leaderboard
            for leaderboard in build_leaderboards(side, gated_metrics)
        }
        for side in (base, new)
    )
    unmatched = [leaderboard for key, leaderboard in after.items() if key not in before]
    pairs = {}
    for key, leaderboard in before.items():
        renamed = [
            other for other in unmatched if other.dataset.target == leaderboard.dataset.target
        ]
        pairs[leaderboard] = after.get(key) or (renamed[0] if len(renamed) == 1 else None)
    if not any(pairs.values()):
        targets = (
            sorted({dataset.target for dataset in side.manifest.datasets}) for side in (base, new)
        )
        raise UserError(
            "the two results have no dataset in common: the base's targets are {}, "
            "and the new targets are {}".format(*targets)
        )
    return pairs


def _match_entries(base: DatasetLeaderboard, new: DatasetLeaderboard | None) -> dict[Entry, Entry]:
    """Match the entries by name or, if the results share no name, match the recommended ones."""
    entries = [entry for entry in base.entries if entry in base.runs]
    if new and new.runs.keys().isdisjoint(entries):
        base_entry, new_entry = recommend_entry(base), recommend_entry(new)
        if base_entry and new_entry:
            return {base_entry: new_entry}
    return {entry: entry for entry in entries}


def _choose_metrics(
    base: DatasetLeaderboard,
    new: DatasetLeaderboard | None,
    tolerance: float | None,
    metrics: Tolerances,
) -> Tolerances:
    scored = base.select_rows(base.results.runs).dropna(axis="columns", how="all")
    chosen = {base.metric: tolerance}
    for name in filter(scored.__contains__, metrics):  # A metric may suit only some datasets.
        chosen[name] = chosen.get(name) if metrics[name] is None else metrics[name]
    sees_classes = any(name in METRICS and METRICS[name].needs_classes for name in chosen)
    if new and base.dataset.task == "binary" and not sees_classes:
        thresholds = {
            side.split_design.spec.threshold or side.part.protocol.threshold for side in (base, new)
        }
        if len(thresholds) > 1:
            chosen[_DECISION_METRIC] = None
    return chosen


def _require_comparable(
    base: DatasetLeaderboard, new: DatasetLeaderboard, metrics: Tolerances
) -> None:
    """Raise if the scores of the two datasets measure different things."""
    before, after = base.dataset, new.dataset
    has_same_labels = before.labels_sha256 == after.labels_sha256
    properties = {
        "target": (before.target, before.target if has_same_labels else after.target),
        "task": (before.task, after.task),
        "kind of score": tuple(
            "optimistic" if dataset.optimistic else "held out" for dataset in (before, after)
        ),
    }
    if before.task == after.task == "binary" and not has_same_labels:
        properties["positive class"] = list(before.classes)[-1], list(after.classes)[-1]
    for metric in metrics:
        if metric not in new.results.manifest.higher_is_better:
            raise UserError(f"the new results lack {metric!r}, which is gated on {before.name!r}")
        directions = ("higher" if side.get_sign(metric) > 0 else "lower" for side in (base, new))
        properties[f"better direction of {metric!r}"] = tuple(directions)
        if (
            metric in before.find_changed_metrics(after)
            if has_same_labels
            else len({_identify_metric(side, metric) for side in (base, new)} - {None}) > 1
        ):
            raise UserError(f"{metric!r} is another metric in each result: run the base again")
    for name, (first, second) in properties.items():
        if first != second:
            raise UserError(
                f"the {name} on {before.name!r} is {first!r} in the base and {second!r} in the "
                "new results, so their scores cannot be compared: run the base again"
            )


def _identify_metric(leaderboard: DatasetLeaderboard, metric: str) -> str | None:
    """Return the hash of a custom metric's file or the description of its object, if stored."""
    if (spec := leaderboard.part.custom_metric.get(metric)) is None:
        return None
    manifest, (source, _, name) = leaderboard.results.manifest, spec.use.rpartition(":")
    identity = manifest.files.get(source) or manifest.objects.get(name)
    return identity and f"{identity}:{name}"


def _measure_entry(
    base: DatasetLeaderboard,
    base_entry: Entry,
    new: DatasetLeaderboard | None,
    entry: Entry,
    tolerances: Tolerances,
) -> Iterator[EntryComparison]:
    """Yield a line for each metric. Where no test is needed, it has its outcome."""
    for metric, tolerance in tolerances.items():
        score = base.get_score(base_entry, metric)
        line = EntryComparison(
            part=base.dataset.part,
            dataset=base.dataset.name,
            entry=str(entry) if entry == base_entry else f"{base_entry} → {entry}",
            metric=metric,
            optimistic=base.dataset.optimistic,
            base=score,
            tolerance=base.get_tolerance(score, metric) if tolerance is None else tolerance,
        )
        if new is None or entry not in new.runs:
            yield replace(line, outcome="fail", reason="missing")
            return
        line = replace(
            line, new=new.get_score(entry, metric), is_paired=base.pairing_key == new.pairing_key
        )
        if math.isnan(line.new) and math.isnan(line.base):
            yield replace(line, outcome="inconclusive", reason="no score on either side")
        elif math.isnan(line.new):
            reason = "now fails" if entry in new.failed else "now has no score"
            yield replace(line, outcome="fail", reason=reason, is_broken=True)
        elif math.isnan(line.base):
            yield replace(line, outcome="pass", reason="no score in the base")
        else:
            gain = new.estimate_gain(entry, base_entry, metric, reference=base)
            line = replace(line, gain=remove_variance_inflation(gain) if line.is_paired else gain)
            yield (
                _check_model(line, base, base_entry, new, entry) if metric == base.metric else line
            )


def _check_model(
    line: EntryComparison,
    base: DatasetLeaderboard,
    base_entry: Entry,
    new: DatasetLeaderboard,
    entry: Entry,
) -> EntryComparison:
    """Add the figures that do not depend on the metric, and fail a model that became useless."""
    seconds = base.average_column(base_entry, "seconds")
    line = replace(
        line,
        changed_fraction=compute_changed_fraction(base, base_entry, new, entry),
        time_ratio=new.average_column(entry, "seconds") / seconds if seconds else math.nan,
    )
    base_skill, new_skill = (
        side.get_sign(line.metric) * (score - side.dataset.baseline.get(line.metric, math.nan))
        for side, score in ((base, line.base), (new, line.new))
    )
    if base_skill > base.get_tolerance(line.base) and new_skill <= _MIN_SKILL_RETAINED * base_skill:
        return replace(line, outcome="fail", reason="now has no skill", is_broken=True)
    if new.is_single_class_predictor(entry) and not base.is_single_class_predictor(base_entry):
        return replace(line, outcome="fail", reason="now predicts one class", is_broken=True)
    return line


def apply_gate_tests(
    lines: list[EntryComparison], max_slowdown: float | None = None
) -> list[EntryComparison]:
    """Return `lines` with their outcomes, under Holm's correction."""
    # A line that did not move cannot be a false positive, so it does not count as a test.
    has_moved = [
        not is_equal_to_rounding(
            line.base, line.base + abs(line.gain.value) + line.gain.standard_error
        )
        for line in lines
    ]
    p_values = [
        replace(line.gain, value=line.gain.value + line.null_drop).compute_p_value()
        if is_tested
        else math.nan
        for line, is_tested in zip(lines, has_moved, strict=True)
    ]
    test_count = max(1, sum(not math.isnan(p) for p in p_values))
    return [
        _check_slowdown(
            line if line.reason else _assign_outcome(line, significant, test_count), max_slowdown
        )
        for line, significant in zip(lines, apply_holm_correction(p_values), strict=True)
    ]


def remove_variance_inflation(gain: Estimate) -> Estimate:
    """Remove the single-split inflation and the rule of three from `gain`.

    The gate judges the models as they were trained, and not the training procedure.
    """
    noise = {
        source: deviations / math.sqrt(source.inflation if len(deviations) == 1 else 1)
        for source, deviations in gain.noise.items()
        if source != RULE_OF_THREE
    }
    return Estimate(gain.value, noise)


def classify_outcome(gain: Estimate, tolerance: float, significant: bool) -> GateOutcome:
    """Return "fail" for a significant drop beyond `tolerance`, or "pass" if one is ruled out."""
    if significant and -gain.value > tolerance:
        return "fail"
    return "pass" if get_drop_upper_bound(gain) <= tolerance else "inconclusive"


def get_drop_upper_bound(gain: Estimate) -> float:
    """Return the one-sided 95% upper bound on the drop."""
    return gain.get_error_quantile(1 - ALPHA) - gain.value


def _assign_outcome(line: EntryComparison, significant: bool, test_count: int) -> EntryComparison:
    if (
        math.isnan(line.gain.standard_error)
        and line.changed_fraction == 0
        and is_equal_to_rounding(line.base, line.new)
    ):
        return replace(line, outcome="pass")
    if math.isnan(line.gain.standard_error):  # Nothing can show that a drop is only noise.
        if -line.gain.value > line.tolerance:
            return replace(line, outcome="fail", reason="a drop beyond the tolerance, no interval")
        return replace(line, outcome="inconclusive", reason="no interval")
    threshold = max(
        line.null_drop + line.gain.get_error_quantile(1 - ALPHA / test_count), line.tolerance
    )
    outcome = classify_outcome(line.gain, line.tolerance, significant)
    return replace(
        line,
        outcome=outcome,
        reason="a significant drop" if outcome == "fail" else "",
        detectable_drop=threshold + line.gain.get_error_quantile(POWER),
    )


def _check_slowdown(line: EntryComparison, max_slowdown: float | None) -> EntryComparison:
    if max_slowdown is None or not line.time_ratio > max_slowdown:
        return line
    reason = f"more than {max_slowdown:g}× the base's time"
    return replace(line, outcome="fail", reason=", and ".join(filter(None, [line.reason, reason])))
