"""The recommendation: which entry to use, how certain that is, and what it costs."""

import math
from collections import Counter

from bench.analysis.comparisons import AdditionalData, recommend_additional_data
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.pooled import Leaderboard, PooledLeaderboard
from bench.analysis.recommendation import (
    find_faster_entry,
    is_preferred_blend,
    recommend_dataset_entry,
    recommend_entry,
)
from bench.report.formatting import (
    format_count,
    format_gap,
    format_latency,
    format_model_size,
    format_name,
    format_quantity,
    format_ranking_metric,
    format_verdict,
)
from bench.report.markup import format_names, join_items, join_sentences
from bench.suite.schema import Entry

ADDITIONAL_DATA_ADVICE: dict[AdditionalData | None, str] = {
    None: "",
    "seeds": "More seeds may show further differences.",
    "rows": "Showing further differences takes more rows, not more seeds.",
    "tables": "More datasets may show further differences.",
    "rounds": "An entry that reached its round limit is not called worse, so raise `max_rounds`.",
}
_VERDICT_PHRASES = {
    "worse": "significantly worse",
    "better": "significantly better",
    "equivalent": "equivalent",
    "not significant": "not significantly different",
    "not converged": "worse but not converged",
    "not tested": "not tested",
}


def is_recommendation_supported(leaderboard: Leaderboard) -> bool:
    """Return whether the scores justify any recommendation."""
    return not _explain_missing_recommendation(leaderboard)


def describe_recommendation(leaderboard: Leaderboard, entry: Entry | None) -> str:
    """Return the paragraph that recommends `entry`, or that says why no entry is recommended."""
    if (reason := _explain_missing_recommendation(leaderboard)) or entry is None:
        return f"**No recommendation:** {reason}."
    verb = "keep " if entry == leaderboard.reference else ""
    return join_sentences(
        f"**Recommendation: {verb}{format_name(leaderboard.results, entry)}.**",
        _explain_choice(leaderboard, entry),
        "Its score may be **optimistic**, because its parameters come from an earlier search."
        if leaderboard.part.is_pretuned(entry)
        else "",
        _describe_certainty(leaderboard, entry),
        _describe_costs(leaderboard, entry),
        _describe_export(leaderboard, entry),
        _describe_faster_entry(leaderboard, entry),
    )


def _explain_missing_recommendation(leaderboard: Leaderboard) -> str:
    if leaderboard.best is None:
        suffix = " on every dataset" if isinstance(leaderboard, PooledLeaderboard) else ""
        return f"no entry has a score{suffix}"
    if isinstance(leaderboard, PooledLeaderboard):
        if any(map(is_recommendation_supported, leaderboard.leaderboards)):
            return ""
        return "no entry is significantly better than the baseline on any dataset"
    if leaderboard.is_optimistic:
        return "no rows were held out, so the scores are optimistic"
    if leaderboard.best in leaderboard.entries_without_skill:
        return "no entry is better than the baseline, which ignores the features"
    # Scores that drift over time have wide intervals, while paired differences can be significant.
    verdicts = [gain.verdict for gain in leaderboard.differences_from_best.values()]
    if verdicts and "worse" not in verdicts and _is_baseline_in_interval(leaderboard):
        return "no entry is significantly better than the baseline, which ignores the features"
    return ""


def _is_baseline_in_interval(leaderboard: DatasetLeaderboard) -> bool:
    """Return whether the best entry's confidence interval contains the baseline's score."""
    score = leaderboard.estimate_score(leaderboard.ranked[0])
    baseline = leaderboard.dataset.baseline.get(leaderboard.metric, math.nan)
    return abs(score.value - baseline) <= score.get_half_width()


def _explain_choice(leaderboard: Leaderboard, entry: Entry) -> str:
    metric = format_ranking_metric(leaderboard)
    if len(leaderboard.ranked) == 1:
        reason = "It is the only entry with a score."
    elif entry == leaderboard.best:
        reason = f"It has the {'lowest mean' if metric == 'loss' else 'best'} {metric}."
    elif entry != recommend_entry(leaderboard):
        reason = "It is the recommendation across all datasets."
    elif entry == leaderboard.reference:
        gain = leaderboard.compare_entries(leaderboard.ranked[0], entry)
        reason = "Some entries score better, but none significantly"
        if math.isfinite(bound := gain.value + gain.half_width):
            reason += f": rank 1 gains at most {format_gap(leaderboard, bound)} in {metric}"
        return f"{reason}."
    elif is_preferred_blend(leaderboard, entry):
        reason = (
            f"Its {metric} is within {format_gap(leaderboard, leaderboard.tolerance)} of the best, "
            "and a blend is more stable on new rows than a single model."
        )
    else:
        reason = "It is the best entry whose gain over the reference is significant."
    if isinstance(leaderboard, DatasetLeaderboard) and _is_baseline_in_interval(leaderboard):
        reason += " The baseline's score is inside the best entry's confidence interval."
    return reason


def _describe_certainty(leaderboard: Leaderboard, entry: Entry) -> str:
    """Count the other entries by their verdict against `entry`."""
    gains = leaderboard.compare_all(entry)
    counts = Counter(map(format_verdict, gains.values()))
    if len(gains) > 1 and counts.keys() == {"not significant"}:
        text = f"None of the {len(gains)} other entries differs significantly from it."
    elif len(counts) < 2:
        subject = "The other entry is" if len(gains) == 1 else f"All {len(gains)} other entries are"
        text = "".join(f"{subject} {_VERDICT_PHRASES[verdict]}." for verdict in counts)
    else:
        clauses = [
            f"{counts[verdict]} {'is' if counts[verdict] == 1 else 'are'} {phrase}"
            for verdict, phrase in _VERDICT_PHRASES.items()
            if counts[verdict]
        ]
        text = f"Of the {len(gains)} other entries, {join_items(clauses, len(clauses))}."
    undecided = [
        leaderboard.estimate_gain(other, entry)
        for other, gain in gains.items()
        if gain.verdict == "undecided"
    ]
    advice = recommend_additional_data(leaderboard, undecided, leaderboard.comparison_count)
    return join_sentences(text, ADDITIONAL_DATA_ADVICE[advice])


def _describe_costs(leaderboard: Leaderboard, entry: Entry) -> str:
    clauses = [f"trains in {format_quantity(leaderboard.average_column(entry, 'seconds'), ' s')}"]
    if math.isfinite(leaderboard.get_model_cost(entry, "bytes")):
        clauses += [
            f"predicts in {format_latency(leaderboard, entry)} per row",
            f"has a size of {format_model_size(leaderboard, entry)}",
        ]
    subject = "On average, it" if isinstance(leaderboard, PooledLeaderboard) else "It"
    return f"{subject} {join_items(clauses)}."


def _describe_export(leaderboard: Leaderboard, entry: Entry) -> str:
    if leaderboard.results.manifest.sources:  # Merged results cannot be exported.
        return ""
    text = "`boostbench export` trains it on all rows"
    if isinstance(leaderboard, PooledLeaderboard):
        text += " of a dataset"
        if exceptions := [
            item.dataset.name
            for item in leaderboard.leaderboards
            if recommend_dataset_entry(item, leaderboard) != entry
        ]:
            text += f", except {format_names(exceptions)}, where another entry is clearly better"
    return f"{text}."


def _describe_faster_entry(leaderboard: Leaderboard, entry: Entry) -> str:
    other = find_faster_entry(leaderboard, entry)
    if (
        other is None
        or leaderboard.get_timing_caveat(entry)
        or leaderboard.get_timing_caveat(other)
    ):
        return ""
    gain = leaderboard.compare_entries(other, entry)
    if math.isnan(gain.half_width):
        return ""
    seconds, other_seconds = (
        leaderboard.average_column(item, "seconds") for item in (entry, other)
    )
    bound = format_gap(leaderboard, max(gain.half_width - gain.value, 0))
    return (
        f"If training time matters more, {format_name(leaderboard.results, other)} is "
        f"{format_count(int(seconds / other_seconds), 'time')} as fast, and its "
        f"{format_ranking_metric(leaderboard)} is at most {bound} worse."
    )
