"""The table with one answer to each question that a leaderboard's entries can answer."""

from collections.abc import Iterator
from typing import NamedTuple

from bench import catalog
from bench.analysis.comparisons import (
    BaselineComparison,
    FactorComparison,
    average_feature_set_gains,
    compare_factor_levels,
    estimate_early_stopping_effect,
    estimate_tuning_effect,
    find_reference_dataset,
    has_early_stopping_confound,
)
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.pooled import Factor, Leaderboard
from bench.analysis.statistics import PairedDifference
from bench.report.document import Table
from bench.report.formatting import (
    format_count,
    format_difference,
    format_name,
    format_name_list,
    format_quantity,
    format_ranking_metric,
    format_verdict,
)
from bench.report.markup import escape_markdown
from bench.suite.schema import Entry

_EFFECT_ANSWERS = {
    "better": "yes",
    "worse": "no, it is significantly worse",
    "equivalent": "no, the scores are equivalent",
    "not significant": "no significant difference",
    "not converged": "unknown, because a model did not converge",
    "not tested": "not tested",
}
_LINEAR_MODEL_ANSWERS = _EFFECT_ANSWERS | {
    "better": "yes, it is significantly better",
    "equivalent": "yes, the scores are equivalent",
}


class Answer(NamedTuple):
    """A row of the table. `evidence` is the difference on which the answer rests."""

    question: str
    answer: str
    evidence: str = ""


def build_answer_table(answers: list[Answer], evidence_header: str) -> Table:
    """Return `answers` as a table."""
    headers = "question", "answer", evidence_header
    return Table("Questions", [dict(zip(headers, row, strict=True)) for row in answers], headers)


def build_question_table(leaderboard: Leaderboard, leaderboards: list[DatasetLeaderboard]) -> Table:
    """Answer the questions about `leaderboard`. `leaderboards` may have other feature sets."""
    answers = [
        _build_reference_answer(leaderboard),
        _build_factor_answer(leaderboard, "model"),
        _build_effect_answer(
            leaderboard, "early stopping", estimate_early_stopping_effect(leaderboard)
        ),
        _build_effect_answer(leaderboard, "tuning", estimate_tuning_effect(leaderboard)),
        _build_factor_answer(leaderboard, "optimizer"),
        _build_linear_model_answer(leaderboard),
        *_iter_feature_answers(leaderboard, leaderboards),
    ]
    header = f"difference in {format_ranking_metric(leaderboard)} (95% CI)"
    return build_answer_table(list(filter(None, answers)), header)


def _build_reference_answer(leaderboard: Leaderboard) -> Answer | None:
    results = leaderboard.results
    reference = Entry.parse(results.suite.reference or "")
    if reference not in leaderboard.entries:
        return None
    question = f"Is any entry significantly better than {format_name(results, reference)}?"
    if not leaderboard.reference:
        return Answer(question, "unknown, because it has no score")
    if not (gains := leaderboard.compare_all(reference)):
        return None
    better = [entry for entry, gain in gains.items() if gain.verdict == "better"]
    entry = next(iter(better or gains))
    answer = f"yes, {format_name_list(results, better, 2)}" if better else "no"
    if (verdict := format_verdict(gains[entry])) in ("not tested", "not converged"):
        answer = _EFFECT_ANSWERS[verdict]
    return Answer(question, answer, _format_evidence(leaderboard, entry, reference, gains[entry]))


def _build_factor_answer(leaderboard: Leaderboard, factor: Factor) -> Answer | None:
    comparison = compare_factor_levels(leaderboard, factor)
    if comparison is None:
        return None
    # Two configurations of one library are compared as models, and not as boosters.
    booster_uses = {
        leaderboard.part.resolve_model(level)
        for level in comparison.entries
        if factor == "model" and leaderboard.is_booster(level)
    }
    subject = "booster" if len(booster_uses) == len(comparison.entries) else factor
    suffix = ", on average" if len(comparison.entries[comparison.leader]) > 1 else ""
    gains = comparison.gains
    # The evidence is the smallest significant difference, or else the smallest difference.
    level = min(gains, key=lambda level: gains[level].verdict != "worse")
    evidence = _format_evidence(leaderboard, level, comparison.leader, gains[level])
    answer = _describe_conclusion(leaderboard, comparison)
    if factor == "optimizer" and leaderboard.missing_draws:
        answer = "not tested"
    elif factor == "optimizer" and all(
        gain.value == gain.half_width == 0 for gain in gains.values()
    ):
        answer = "all chose the same trials, so raise the budget"
    return Answer(f"Which {subject}{suffix}?", answer, evidence)


def _describe_conclusion(leaderboard: Leaderboard, comparison: FactorComparison) -> str:
    verdicts = {level: format_verdict(gain) for level, gain in comparison.gains.items()}
    remaining = [level for level, verdict in verdicts.items() if verdict != "worse"]
    if len(remaining) < len(verdicts):
        return format_name_list(leaderboard.results, [comparison.leader, *remaining], 4, "or")
    if unconverged := [level for level in remaining if verdicts[level] == "not converged"]:
        names = format_name_list(leaderboard.results, unconverged)
        return f"unknown, because {names} did not converge"
    if set(verdicts.values()) == {"equivalent"}:
        return "the scores are equivalent"
    return "not tested" if "not tested" in verdicts.values() else "no significant difference"


def _build_effect_answer(
    leaderboard: Leaderboard, subject: str, effect: BaselineComparison | None
) -> Answer | None:
    if effect is None:
        return None
    verdict = format_verdict(effect.gain)
    answer = _EFFECT_ANSWERS[verdict]
    if verdict == "better" and effect.control_seconds > 0:
        answer += f", at {format_quantity(effect.seconds / effect.control_seconds, '×')} the time"
    entries, baselines = map(set, zip(*effect.pairs, strict=True))
    default_name = "tuned" if subject == "tuning" else "stopped"
    evidence = _format_evidence(
        leaderboard,
        entries.pop() if len(entries) == 1 else default_name,
        baselines.pop() if len(baselines) == 1 else effect.control,
        effect.gain,
    )
    if subject == "tuning" and has_early_stopping_confound(leaderboard, effect):
        evidence += ", including early stopping"
    if effect.unscored_count:
        evidence += f", without {format_count(effect.unscored_count, 'failed pair')}"
    return Answer(f"Was {subject} worth it?", answer, evidence)


def _build_linear_model_answer(leaderboard: Leaderboard) -> Answer | None:
    """Compare the best linear model with the best booster, if there are both."""
    linear_entries = [
        entry
        for entry in leaderboard.ranked
        if leaderboard.part.resolve_model(entry.model) in catalog.LINEAR_MODELS
    ]
    booster_entries = [entry for entry in leaderboard.ranked if leaderboard.is_booster(entry.model)]
    if not (linear_entries and booster_entries):
        return None
    pair = linear_entries[0], booster_entries[0]
    gain = leaderboard.compare_entries(*pair)
    return Answer(
        "Is a linear model enough?",
        _LINEAR_MODEL_ANSWERS[format_verdict(gain)],
        _format_evidence(leaderboard, *pair, gain),
    )


def _iter_feature_answers(
    leaderboard: Leaderboard, leaderboards: list[DatasetLeaderboard]
) -> Iterator[Answer]:
    """Compare each other feature set of this table, on average over the shared entries."""
    for other in leaderboards:
        reference = find_reference_dataset(other, leaderboards)
        if (
            reference
            and leaderboard in (other, reference)
            and (gain := average_feature_set_gains(other, reference))
        ):
            name, reference_name = (
                escape_markdown(item.dataset.name) for item in (other, reference)
            )
            yield Answer(
                f"Are the features of {name} better?",
                _EFFECT_ANSWERS[format_verdict(gain)],
                f"{name} vs {reference_name}: {format_difference(other, gain)}",
            )


def _format_evidence(
    leaderboard: Leaderboard, name: str | Entry, other: str | Entry, gain: PairedDifference
) -> str:
    names = (format_name(leaderboard.results, item) for item in (name, other))
    return f"{' vs '.join(names)}: {format_difference(leaderboard, gain)}"
