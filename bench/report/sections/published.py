"""Published results, compared with the rerun and held-out values."""

from itertools import pairwise

from bench.analysis.claims import measure_reference
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.metrics import METRICS
from bench.report.document import Block, Table
from bench.report.formatting import (
    MISSING_VALUE,
    compute_decimal_places,
    format_number,
    format_quantity,
)
from bench.report.markup import escape_markdown, format_list
from bench.suite.schema import PublishedResult, ResultReference


def describe_published_results(
    published: list[PublishedResult], leaderboards: list[DatasetLeaderboard]
) -> list[Block]:
    """Return one row per `published` result, then the explanations of the differences."""
    rows = []
    labels_by_explanation: dict[str, list[str]] = {}
    for result in published:
        steps = (
            _format_reference(
                step, leaderboards, f"{step.measure} of {step.entry} on {step.dataset}"
            )
            + _format_step_change(previous_step, step, leaderboards)
            for previous_step, step in pairwise([result.rerun, *result.steps])
        )
        rows.append(
            {
                "figure": escape_markdown(result.label),
                "published": MISSING_VALUE if result.value is None else f"{result.value:,}",
                "rerun": _format_reference(result.rerun, leaderboards),
                "steps": " → ".join(steps),
                "held out": _format_reference(result.held_out, leaderboards)
                if result.held_out
                else "",
            }
        )
        labels_by_explanation.setdefault(result.why, []).append(result.label)
    non_empty_headers = {header for row in rows for header in row if row[header]}
    rows = [{header: row[header] for header in row if header in non_empty_headers} for row in rows]
    explanations = (
        f"**{escape_markdown('; '.join(labels))}:** {escape_markdown(explanation)}"
        for explanation, labels in labels_by_explanation.items()
    )
    return [Table("Published results", rows, ["figure", "steps"]), format_list(explanations)]


def describe_published_headline(leaderboards: list[DatasetLeaderboard]) -> str:
    """Return the suite's first published result with its rerun and held-out values."""
    published = leaderboards[0].results.suite.published
    if not published:
        return ""
    result = published[0]
    values = [
        "" if result.value is None else f"reported {result.value:,}",
        f"rerun {_format_reference(result.rerun, leaderboards)}",
        f"held out {_format_reference(result.held_out, leaderboards)}" if result.held_out else "",
    ]
    label = escape_markdown(result.label)
    return f"**Published result ({label}):** {'; '.join(filter(None, values))}."


def _format_reference(
    reference: ResultReference, leaderboards: list[DatasetLeaderboard], default_label: str = ""
) -> str:
    """Format the measured value of `reference`, with its label and note if it has them."""
    measured = measure_reference(reference, leaderboards)
    if isinstance(measured.value, str):
        text = escape_markdown(measured.value)
    elif reference.measure == "seconds":
        text = format_quantity(measured.value, " s")
    elif reference.measure.startswith("importance."):
        text = format_quantity(100 * measured.value, "%")
    elif reference.measure in ("trees", "rounds"):
        text = format_number(measured.value, 0)
    else:
        decimals = compute_decimal_places(reference.measure, measured.value)
        text = format_number(measured.value, decimals, measured.half_width)
    if label := reference.label or default_label:
        text = f"{escape_markdown(label)}: {text}"
    return f"{text} ({measured.note})" if measured.note else text


def _format_step_change(
    previous_step: ResultReference, step: ResultReference, leaderboards: list[DatasetLeaderboard]
) -> str:
    """Format the change from `previous_step`, or return "" unless `step` measures a metric."""
    before = measure_reference(previous_step, leaderboards).value
    after = measure_reference(step, leaderboards).value
    if isinstance(before, str) or isinstance(after, str) or step.measure not in METRICS:
        return ""
    decimals = compute_decimal_places(step.measure, after)
    return f" ({format_number(after - before, decimals, sign='+')})"
