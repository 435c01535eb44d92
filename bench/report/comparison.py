"""The result of the regression gate, as a Markdown comment for a pull request."""

import math
from collections import Counter

from bench.analysis.changes import Change
from bench.analysis.gate import BaseRerun, Comparison, EntryComparison
from bench.analysis.optimizers import LOSS_LABELS
from bench.report.formatting import (
    MISSING_VALUE,
    compute_decimal_places,
    format_count,
    format_metric_name,
    format_number,
    format_quantity,
)
from bench.report.markup import (
    escape_markdown,
    format_details,
    format_list,
    format_names,
    format_section,
    format_table,
    join_blocks,
    join_sentences,
)
from bench.suite.schema import DEFAULT_PART_NAME

_OUTCOME_LABELS = {"fail": "failed", "inconclusive": "inconclusive", "pass": "passed"}
"""In descending order of severity."""
_MAX_ROWS = 10
_LEFT_ALIGNED_COLUMNS = ["outcome", "dataset", "entry", "metric"]
_LEGEND = [
    "**fail:** the drop is beyond the tolerance and significant after Holm's correction, or the "
    "table names another cause.",
    "**pass:** a drop beyond the tolerance is ruled out. **inconclusive:** it is neither shown nor "
    "ruled out.",
    "**detectable drop:** the smallest drop that would fail the check about four times in five.",
]


def render_comparison(comparison: Comparison) -> str:
    """Render the outcome of `comparison`, the changed inputs and a table of its checks."""
    checks = _sort_checks(comparison.lines)
    changes = [*map(_format_change, comparison.changes)] + [
        _format_change(Change(name, before, after))
        for name, (before, after) in comparison.environment.items()
        if before != "absent" or name not in ("system", "vector instructions")
    ]
    if comparison.added:
        changes.append(f"new and not gated: {format_names(comparison.added)}")
    omitted_count = len(checks) - _MAX_ROWS
    markdown = join_blocks(
        f"## The gate {'passed' if comparison.passed else 'failed'}",
        _render_summary(comparison),
        format_section("**What changed**", format_list(changes[:_MAX_ROWS]))
        or "The data, settings and library versions are the same.",
        format_details(
            format_count(len(changes) - _MAX_ROWS, "more change"), format_list(changes[_MAX_ROWS:])
        ),
        _render_check_table(checks[:_MAX_ROWS], checks),
        f"The details have {format_count(omitted_count, 'more check')}."
        if omitted_count > 0
        else "",
        _render_rerun(comparison.rerun) if comparison.rerun else "",
        format_details(
            "Details", _render_check_table(checks, checks, with_details=True), format_list(_LEGEND)
        ),
    )
    return f"{markdown}\n"


def render_comparison_error(error: Exception) -> str:
    """Render the comment for results that cannot be compared because of `error`."""
    return join_blocks("## The gate could not judge this change", escape_markdown(error)) + "\n"


def _sort_checks(checks: list[EntryComparison]) -> list[EntryComparison]:
    """Sort `checks` by severity, and within an outcome put changed predictions first."""
    outcomes = list(_OUTCOME_LABELS)
    return sorted(
        checks, key=lambda check: (outcomes.index(check.outcome), check.changed_fraction == 0)
    )


def _render_summary(comparison: Comparison) -> str:
    checks = comparison.lines
    counts = Counter[str](check.outcome for check in checks)
    outcome_counts = ", ".join(
        f"{counts[outcome]} {label}"
        for outcome, label in _OUTCOME_LABELS.items()
        if counts[outcome]
    )
    sentences = [f"Checks: {outcome_counts}."]
    if counts["inconclusive"]:
        sentences.append(
            "Inconclusive checks fail a strict gate."
            if comparison.strict
            else "**An inconclusive check does not rule out a drop.**"
        )
    if any("no interval" in check.reason for check in checks):
        sentences.append(
            "There is no confidence interval where one split tests a single group or time, or "
            "lacks the metric's jackknife; use folds."
        )
    if not all(check.is_paired for check in checks):
        sentences.append("The rows or splits differ, so the test is unpaired and less sensitive.")
    if comparison.rerun_error:
        error = escape_markdown(comparison.rerun_error)
        sentences.append(f"The stored base is used, because its suite cannot run here: {error}.")
    if comparison.rerun and not comparison.rerun.passed:
        sentences.append("**The base's own suite now scores lower than its stored results.**")
    return " ".join(sentences)


def _render_rerun(rerun: BaseRerun) -> str:
    checks = _sort_checks(rerun.comparison.lines)
    outcomes = {check.outcome for check in checks}
    conclusion = "No."
    if "fail" in outcomes:
        conclusion = "**Yes.**" + (" That does not fail the gate." if rerun.passed else "")
    elif "inconclusive" in outcomes:
        conclusion = "There is no significant drop."
    caveat = f"This includes {format_names(rerun.other_changes)}." if rerun.other_changes else ""
    table = _render_check_table(checks[:_MAX_ROWS], checks, score_headers=("stored", "rerun"))
    return join_blocks(
        f"The base's suite was run again on the new {rerun.cause}, and the table uses that run.",
        join_sentences(f"**Did the new {rerun.cause} lower the score?**", conclusion, caveat),
        table if "fail" in outcomes else format_details("Stored scores against the rerun", table),
    )


def _format_change(change: Change) -> str:
    if change.before is None:
        return escape_markdown(change.subject)
    before, after = escape_markdown(change.before), escape_markdown(change.after)
    return f"{escape_markdown(change.subject)}: {before} → {after}"


def _render_check_table(
    checks: list[EntryComparison],
    all_checks: list[EntryComparison],
    with_details: bool = False,
    score_headers: tuple[str, str] = ("base", "new"),
) -> str:
    """Render `checks`, with a dataset column if `all_checks` covers several datasets."""
    has_multiple_datasets = len({(check.part, check.dataset) for check in all_checks}) > 1
    rows = []
    for check in checks:
        is_trained = check.metric not in LOSS_LABELS.values()
        decimals = compute_decimal_places(check.metric, check.base) if is_trained else 4
        outcome = "**fail**" if check.outcome == "fail" else check.outcome
        dataset = (
            check.dataset if check.part == DEFAULT_PART_NAME else f"{check.part}: {check.dataset}"
        )
        row = {"outcome": f"{outcome}: {check.reason}" if check.reason else outcome}
        row |= {"dataset": escape_markdown(dataset)} if has_multiple_datasets else {}
        row |= {
            "entry": escape_markdown(check.entry),
            "metric": escape_markdown(format_metric_name(check.metric))
            + (" (optimistic)" if check.optimistic else ""),
            score_headers[0]: format_number(check.base, decimals),
            score_headers[1]: format_number(check.new, decimals),
            "change (95% CI)": format_number(
                check.new - check.base, decimals, check.gain.get_half_width(), "+"
            ),
        }
        if with_details:
            fraction = check.changed_fraction if is_trained else check.budget_used
            row |= {
                "tolerance": format_number(check.tolerance, decimals),
                "detectable drop": format_number(check.detectable_drop, decimals),
                "predictions changed" if is_trained else "budget used": _format_fraction(fraction),
                "time": format_quantity(check.time_ratio, "×"),
            }
        rows.append(row)
    return format_table(rows, left=_LEFT_ALIGNED_COLUMNS)


def _format_fraction(fraction: float) -> str:
    if math.isnan(fraction):
        return MISSING_VALUE
    return "under 0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"
