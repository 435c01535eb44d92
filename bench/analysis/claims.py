"""Checks a suite's claims against its results: `[[expect]]` and `[[published]]` tables."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from bench.analysis.diagnostics import build_importance_table
from bench.analysis.gate import classify_outcome, get_drop_upper_bound
from bench.analysis.leaderboard import (
    DatasetLeaderboard,
    build_leaderboards,
    deduplicate_datasets,
    group_by_part,
    is_bounded,
)
from bench.analysis.statistics import ALPHA, average_estimates
from bench.storage.results import ResultData
from bench.suite.schema import DEFAULT_PART_NAME, Entry, Expectation, ResultReference

_ROUNDING = 1e-12
"""The rounding error by which a mean of scores may miss a limit that it equals."""


@dataclass(frozen=True)
class ExpectationResult:
    """Whether one claim is met, and a plain-text sentence with the deciding value."""

    met: bool
    text: str


def check_expectations(results: ResultData) -> list[ExpectationResult]:
    """Check each claim of each expectation. An entry without a score meets none."""
    return check_leaderboards(build_leaderboards(results))


def check_leaderboards(leaderboards: list[DatasetLeaderboard]) -> list[ExpectationResult]:
    """Check the expectations against `leaderboards` that are already built."""
    checks: list[ExpectationResult] = []
    for part_leaderboards in group_by_part(leaderboards):
        for expectation in part_leaderboards[0].part.expect:
            selected = [
                leaderboard
                for leaderboard in part_leaderboards
                if expectation.dataset in (None, leaderboard.dataset.name)
            ]
            checks += _check_expectation(expectation, selected)
    return checks


def _check_expectation(
    expectation: Expectation, leaderboards: list[DatasetLeaderboard]
) -> Iterator[ExpectationResult]:
    entries = {str(entry): entry for entry in leaderboards[0].entries}
    entry = entries[expectation.entry]
    for leaderboard in leaderboards:
        if expectation.reaches is not None:
            yield _check_score_threshold(
                leaderboard, entry, expectation.metric, expectation.reaches
            )
        if expectation.max_trees is not None:
            yield _check_max_trees(leaderboard, entry, expectation.max_trees)
    if expectation.not_worse_than is not None:
        yield _check_non_inferiority(
            leaderboards, entry, entries[expectation.not_worse_than], expectation
        )


def _check_score_threshold(
    leaderboard: DatasetLeaderboard, entry: Entry, metric: str | None, threshold: float
) -> ExpectationResult:
    metric = metric or leaderboard.metric
    claim = f"{entry} reaches {metric} {threshold:g} on {_describe_datasets([leaderboard])}"
    score = leaderboard.get_score(entry, metric)
    if math.isnan(score):
        return ExpectationResult(False, f"{claim}: {_explain_missing_score(leaderboard, entry)}")
    met = leaderboard.get_sign(metric) * (score - threshold) >= -_ROUNDING
    return ExpectationResult(met, f"{claim}: it scores {score:.6g}")


def _check_max_trees(
    leaderboard: DatasetLeaderboard, entry: Entry, limit: int
) -> ExpectationResult:
    claim = f"{entry} has at most {limit:,} trees on {_describe_datasets([leaderboard])}"
    if entry in leaderboard.failed:
        return ExpectationResult(False, f"{claim}: {_explain_missing_score(leaderboard, entry)}")
    trees = leaderboard.runs[entry]["trees"]
    if trees.isna().any():
        return ExpectationResult(False, f"{claim}: it has no tree count")
    return ExpectationResult(
        bool(trees.max() <= limit), f"{claim}: its largest model has {trees.max():,}"
    )


def _check_non_inferiority(
    leaderboards: list[DatasetLeaderboard], entry: Entry, other: Entry, expectation: Expectation
) -> ExpectationResult:
    claim = f"{entry} is not worse than {other} on {_describe_datasets(leaderboards)}"
    is_pooled = len(deduplicate_datasets(leaderboards)) > 1
    gains, margins, units = {}, {}, []
    for leaderboard in leaderboards:
        metric = expectation.metric or leaderboard.metric
        for candidate in (entry, other):
            if math.isnan(leaderboard.get_score(candidate, metric)):
                return ExpectationResult(
                    False, f"{claim}: {_explain_missing_score(leaderboard, candidate)}"
                )
        reference = leaderboard.get_score(other, metric)
        # Losses of different datasets have no common unit, so relative differences are pooled.
        is_relative = is_pooled and not is_bounded(metric) and reference != 0
        scale = 1 / abs(reference) if is_relative else 1
        gains[leaderboard] = leaderboard.estimate_gain(entry, other, metric) * scale
        margins[leaderboard] = leaderboard.get_tolerance(reference, metric) * scale
        units.append(f"relative {metric}" if is_relative else metric)
    groups = [
        [candidate for candidate in leaderboards if candidate.pairing_key == distinct.pairing_key]
        for distinct in deduplicate_datasets(leaderboards)
    ]
    gain = average_estimates(
        [average_estimates([gains[candidate] for candidate in group]) for group in groups]
    )
    margin = fmean(margins.values()) if expectation.margin is None else expectation.margin
    evidence = f"its gain in {' and '.join(dict.fromkeys(units))} is {gain.value:+.4g}"
    if math.isfinite(gain.get_half_width()):
        evidence += f" ± {gain.get_half_width():.2g}"
    evidence += f" against a margin of {margin:.4g}"
    outcome = classify_outcome(
        gain, margin + _ROUNDING, significant=gain.compute_p_value() <= ALPHA
    )
    if math.isfinite(drop := get_drop_upper_bound(gain)):
        evidence += f", so taken alone it is at most {max(drop, 0):.4g} behind"
    if math.isnan(gain.standard_error) and (
        causes := [candidate.missing_draws for candidate in leaderboards if candidate.missing_draws]
    ):
        evidence += f". {causes[0].removesuffix('.')}"
    elif outcome == "inconclusive":
        evidence += "; inconclusive: a drop beyond the margin is neither shown nor ruled out"
    return ExpectationResult(outcome == "pass", f"{claim}: {evidence}")


def _explain_missing_score(leaderboard: DatasetLeaderboard, entry: Entry) -> str:
    reason = "failed" if entry in leaderboard.failed else "has no such score"
    return f"{entry} {reason} on {leaderboard.dataset.name}"


def _describe_datasets(leaderboards: list[DatasetLeaderboard]) -> str:
    first = leaderboards[0].dataset
    description = first.name if len(leaderboards) == 1 else f"{len(leaderboards)} datasets pooled"
    description += "" if first.part == DEFAULT_PART_NAME else f" in {first.part}"
    is_optimistic = any(leaderboard.dataset.optimistic for leaderboard in leaderboards)
    return f"{description} (optimistic)" if is_optimistic else description


@dataclass(frozen=True)
class MeasuredValue:
    """The value that the runs give for a published figure."""

    value: float | str
    """NaN if the runs do not have it."""
    half_width: float = math.nan
    note: str = ""


def measure_reference(
    reference: ResultReference, leaderboards: list[DatasetLeaderboard]
) -> MeasuredValue:
    """Return a measure's mean over an entry's runs, or a parameter's most frequent value."""
    dataset_key = reference.part, reference.dataset
    leaderboard = next(
        candidate
        for candidate in leaderboards
        if (candidate.dataset.part, candidate.dataset.name) == dataset_key
    )
    entry = next(entry for entry in leaderboard.entries if str(entry) == reference.entry)
    kind, _, name = reference.measure.partition(".")
    if entry in leaderboard.failed:
        return MeasuredValue(math.nan, note="failed")
    if reference.measure in leaderboard.results.manifest.higher_is_better:
        estimate = leaderboard.estimate_score(entry, reference.measure)
        note = "optimistic" if leaderboard.dataset.optimistic else ""
        return MeasuredValue(estimate.value, estimate.get_half_width(), note)
    if kind == "params":
        return _measure_parameter(leaderboard, entry, name)
    if kind == "importance":
        return _measure_importance(leaderboard, entry, name)
    if reference.measure not in leaderboard.runs[entry]:
        return MeasuredValue(math.nan)
    note = "optimistic" if reference.measure == "cv_score" else ""
    return MeasuredValue(leaderboard.average_column(entry, reference.measure), note=note)


def _measure_parameter(leaderboard: DatasetLeaderboard, entry: Entry, name: str) -> MeasuredValue:
    chosen = [json.loads(text) for text in leaderboard.runs[entry]["params"].fillna("{}")]
    counts = Counter(json.dumps(params[name]) for params in chosen if name in params)
    if not counts:
        return MeasuredValue(math.nan)
    text, count = counts.most_common(1)[0]
    value = json.loads(text)
    shown = value if isinstance(value, str) else text
    if isinstance(value, float):
        shown = f"{value:.4g}"
    return MeasuredValue(
        shown, note="" if count == len(chosen) else f"in {count} of {len(chosen)} runs"
    )


def _measure_importance(
    leaderboard: DatasetLeaderboard, entry: Entry, feature: str
) -> MeasuredValue:
    table = build_importance_table(leaderboard)
    is_entry = [run[:2] == entry for run in table.index]
    if feature not in table or not any(is_entry):
        return MeasuredValue(math.nan)
    return MeasuredValue(float(table.loc[is_entry, feature].mean()))
