"""The first screen of one part of a replay suite."""

import math
from collections import Counter

from bench.analysis.optimizers import (
    LOSS_LABELS,
    REPLAY_TOLERANCE,
    LossColumn,
    OptimizerLeaderboard,
)
from bench.analysis.statistics import PairedDifference
from bench.report.charts.search import build_replay_cost_chart
from bench.report.document import Block, Table
from bench.report.formatting import (
    MISSING_VALUE,
    format_count,
    format_name,
    format_name_list,
    format_quantity,
    format_verdict,
)
from bench.report.markup import escape_markdown, format_list, join_sentences
from bench.report.sections.methods import describe_budget
from bench.report.sections.optimizers import define_optimizers
from bench.report.sections.questions import Answer, build_answer_table
from bench.suite.replay_schema import ReplayPart

_MIN_REPORTED_UNUSED_BUDGET = 0.005


def describe_optimizer_leaderboard(
    leaderboard: OptimizerLeaderboard, introduction: str, other_answers: list[Answer], alert: str
) -> list[Block]:
    """Return the table, recommendation, answers, chart and notes of `leaderboard`."""
    subject = join_sentences(introduction, describe_searches(leaderboard))
    if not leaderboard.ranked:
        reason = "**No recommendation:** every optimizer has a failed run."
        return [subject, _build_table(leaderboard, ""), reason, alert]
    name = leaderboard.recommended_optimizer
    answers = [*_list_answers(leaderboard, name), *other_answers]
    return [
        subject,
        _build_table(leaderboard, name),
        _describe_recommendation(leaderboard, name),
        build_answer_table(answers, "difference in loss (95% CI)"),
        alert,
        build_replay_cost_chart(leaderboard, name),
        _list_notes(leaderboard),
    ]


def describe_searches(leaderboard: OptimizerLeaderboard) -> str:
    """Return the sentence with the part's problem and seed counts, and its budget."""
    part = leaderboard.part
    return (
        f"Each optimizer was {'replayed' if isinstance(part, ReplayPart) else 'run'} on "
        f"{format_count(len(leaderboard.problems), 'tuning problem')} from "
        f"{format_count(len(leaderboard.datasets), 'dataset')}, with "
        f"{format_count(len(leaderboard.seeds), 'seed')} and "
        f"{describe_budget(part.budget) or 'no budget'}."
    )


def format_loss_difference(gain: PairedDifference) -> str:
    """Format `gain` as a signed relative change in loss, with its interval."""
    if math.isnan(gain.value):
        return MISSING_VALUE
    interval = f" ± {gain.half_width:.2%}" if math.isfinite(gain.half_width) else ""
    return f"{-gain.value:+z.2%}{interval}"


def _build_table(leaderboard: OptimizerLeaderboard, recommended: str) -> Table:
    results, rows = leaderboard.results, []
    other_label = "reference" if leaderboard.reference else "best"
    for rank, name in enumerate(leaderboard.ranked, 1):
        other = leaderboard.reference or leaderboard.ranked[0]
        inner, held_out = (
            leaderboard.compare_optimizers(name, other, loss) for loss in LOSS_LABELS
        )
        label = format_name(results, name)
        time_ratio = leaderboard.compute_time_ratio(name, leaderboard.baseline_optimizer)
        rows.append(
            {
                "rank": str(rank),
                "optimizer": f"**{label}**" if name == recommended else label,
                f"inner loss vs {other_label}": "0"
                if name == other
                else format_loss_difference(inner),
                "verdict": other_label if name == other else format_verdict(inner),
                "held-out loss": "0" if name == other else format_loss_difference(held_out),
                "trials": f"{leaderboard.average_column(name, 'trials'):.0f}",
                "time": format_quantity(time_ratio, "×"),
            }
        )
    rows += [
        {"rank": MISSING_VALUE, "optimizer": format_name(results, name), "verdict": "failed"}
        for name in leaderboard.failed
    ]
    return Table("Leaderboard", rows, ["optimizer", "verdict"])


def _describe_recommendation(leaderboard: OptimizerLeaderboard, name: str) -> str:
    results, baseline = leaderboard.results, leaderboard.baseline_optimizer
    verb = "keep " if name == leaderboard.reference else ""
    text = f"**Recommendation: {verb}{format_name(results, name)}.**"
    if not leaderboard.pairs:
        return f"{text} It is the only optimizer without a failed run."
    if name == leaderboard.ranked[0]:
        reason = "It reaches the lowest inner loss"
    elif name == leaderboard.reference:
        reason = "No optimizer reaches a significantly lower inner loss"
    else:
        reason = "It is the best of those that are significantly better than the reference"
    time_ratio = format_quantity(leaderboard.compute_time_ratio(name, baseline), "×")
    return join_sentences(
        f"{text} {reason}. On these problems, it is {count_wins(leaderboard, name, 'cv_score')}.",
        f"Its search takes {time_ratio} the time of {format_name(results, baseline)}."
        if name != baseline
        else "",
    )


def count_wins(
    leaderboard: OptimizerLeaderboard, name: str, loss: LossColumn, generalize: bool = False
) -> str:
    """Return a phrase such as "significantly better than 3 of the 5 others" for `name`.

    With `generalize`, the intervals also cover the sampling of datasets and test rows.
    """
    counts = Counter(
        leaderboard.compare_optimizers(name, other, loss, generalize).verdict
        for other in leaderboard.ranked
        if other != name
    )
    if counts.total() == 1:
        phrases = {"better": "significantly better than", "worse": "significantly worse than"}
        return f"{phrases.get(next(iter(counts)), 'not significantly different from')} the other"
    if counts["better"] == counts.total():
        return f"significantly better than all {counts.total()} others"
    text = f"significantly better than {counts['better'] or 'none'} of the {counts.total()} others"
    return text + (f", and worse than {counts['worse']}" if counts["worse"] else "")


def _list_answers(leaderboard: OptimizerLeaderboard, name: str) -> list[Answer]:
    if not leaderboard.pairs:
        return []
    results, answers = leaderboard.results, []
    if reference := leaderboard.reference:
        rival = next(other for other in leaderboard.ranked if other != reference)
        answers.append(
            Answer(
                f"Is any optimizer significantly better than {format_name(results, reference)}?",
                "no" if name == reference else f"yes, {format_name(results, name)}",
                format_pair(
                    leaderboard, rival if name == reference else name, reference, "cv_score"
                ),
            )
        )
    other = leaderboard.baseline_optimizer
    if other == name:
        other = next(other for other in leaderboard.ranked if other != name)
    answers.append(
        Answer(
            "How does it do on held-out rows?",
            count_wins(leaderboard, name, "held_out"),
            format_pair(leaderboard, name, other, "held_out"),
        )
    )
    if leaderboard.generalizes:
        answers.append(
            Answer(
                "How would it do on other datasets?",
                count_wins(leaderboard, name, "cv_score", generalize=True),
                format_pair(leaderboard, name, other, "cv_score", generalize=True),
            )
        )
    return answers


def format_pair(
    leaderboard: OptimizerLeaderboard,
    name: str,
    other: str,
    loss: LossColumn,
    generalize: bool = False,
) -> str:
    """Format the difference in `loss` between two optimizers, with their names."""
    gain = leaderboard.compare_optimizers(name, other, loss, generalize)
    names = (format_name(leaderboard.results, optimizer) for optimizer in (name, other))
    return f"{' vs '.join(names)}: {format_loss_difference(gain)}"


def _list_notes(leaderboard: OptimizerLeaderboard) -> str:
    results = leaderboard.results
    unused_budgets = [
        f"{format_name(results, name)} leaves {unused:.0%} of its budget unused."
        for name in leaderboard.ranked
        if (unused := 1 - leaderboard.average_column(name, "budget_used"))
        > _MIN_REPORTED_UNUSED_BUDGET
    ]
    return format_list(
        [
            join_sentences(*define_optimizers(results, leaderboard.part, leaderboard.runs)),
            "The inner loss is the cross-validation loss that an optimizer minimizes. The held-out "
            "loss is the test loss of its best trial. Differences are relative to each problem's "
            "median loss, and positive is worse.",
            "± is a 95% confidence interval over seeds, corrected for multiple comparisons. “Not "
            f"significant” does not mean equal; “equivalent” means within {REPLAY_TOLERANCE:.2%}.",
            join_sentences(
                "Time is that of the fits, relative to "
                f"{format_name(results, leaderboard.baseline_optimizer)}.",
                *unused_budgets,
            ),
        ]
    )


def build_part_answer(leaderboard: OptimizerLeaderboard) -> Answer | None:
    """Name the best optimizer of a further replayed part."""
    if not leaderboard.pairs:
        return None
    best, second = leaderboard.ranked[:2]
    candidates = [
        name
        for name in leaderboard.ranked
        if leaderboard.compare_optimizers(name, best, "cv_score").verdict != "worse"
    ]
    answer = format_name_list(leaderboard.results, candidates, conjunction="or")
    return Answer(
        f"Which is best in the part “{escape_markdown(leaderboard.part.name)}”?",
        "no significant difference" if candidates == leaderboard.ranked else answer,
        format_pair(leaderboard, best, second, "cv_score"),
    )
