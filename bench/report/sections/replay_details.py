"""The sections with the details of one part of a replay suite."""

import math
from collections import Counter
from functools import partial

from bench.analysis.optimizers import (
    LOSS_LABELS,
    AnytimePerformance,
    LossColumn,
    OptimizerLeaderboard,
)
from bench.analysis.statistics import PairedDifference, classify_difference
from bench.report.charts.search import build_replay_progress_chart
from bench.report.charts.trials import build_trial_explorer
from bench.report.document import Block, Section, Table, add_caption
from bench.report.formatting import (
    MISSING_VALUE,
    format_name,
    format_quantity,
    format_significance,
)
from bench.report.markup import escape_markdown
from bench.report.sections.questions import Answer
from bench.report.sections.replay_summary import format_loss_difference
from bench.suite.replay_schema import ReplayPart

_AGREEMENT_LABELS = {
    (True, True): "confirmed",
    (False, True): "same sign",
    (False, False): "opposite sign",
    (True, False): "reversed",
}
"""Keyed by whether the trained difference is significant, and whether it has the replay's sign."""
_BOLD_NOTE = "Positive is worse, and significant differences are bold."


def describe_replay_details(leaderboard: OptimizerLeaderboard) -> list[Section]:
    """Return the collapsed sections of one part."""
    if not leaderboard.ranked:
        return []
    comparisons = [*_describe_other_datasets(leaderboard), *_describe_models(leaderboard)]
    for loss in LOSS_LABELS:
        comparisons += _describe_pairs(leaderboard, loss)
    searches: list[Block] = []
    if isinstance(leaderboard.part, ReplayPart):
        searches += [build_replay_progress_chart(leaderboard), *_describe_times(leaderboard)]
    trials = leaderboard.scale_trials()
    searches.append(
        build_trial_explorer(leaderboard.results, trials, "inner loss / the problem's median")
    )
    return [Section("Searches", searches), Section("All comparisons", comparisons)]


def _format_cell(gain: PairedDifference) -> str:
    return format_significance(format_loss_difference(gain), gain)


def _describe_other_datasets(leaderboard: OptimizerLeaderboard) -> list[Block]:
    results, (best, *others) = leaderboard.results, leaderboard.ranked
    rows = [
        {"optimizer": format_name(results, name)}
        | {
            label: _format_cell(leaderboard.compare_optimizers(name, best, loss, generalize=True))
            for loss, label in LOSS_LABELS.items()
        }
        for name in others
        if leaderboard.generalizes
    ]
    return add_caption(
        f"These differences from {format_name(results, best)} have intervals for other datasets, "
        f"which also cover the sampling of datasets and test rows. {_BOLD_NOTE}",
        Table("Differences on other datasets", rows, ["optimizer"]),
    )


def _describe_models(leaderboard: OptimizerLeaderboard) -> list[Block]:
    results, (best, *others) = leaderboard.results, leaderboard.ranked
    models = dict.fromkeys(problem.model for problem in leaderboard.problems)
    by_model = {model: leaderboard.filter_problems(model) for model in models}
    rows = [
        {"optimizer": format_name(results, name)}
        | {
            format_name(results, model): _format_cell(
                subset.compare_optimizers(name, best, "cv_score")
            )
            for model, subset in by_model.items()
        }
        for name in others
        if len(models) > 1
    ]
    return add_caption(
        f"These are the differences in inner loss from {format_name(results, best)} by model. "
        + _BOLD_NOTE,
        Table("Inner loss by model", rows, ["optimizer"]),
    )


def _describe_pairs(leaderboard: OptimizerLeaderboard, loss: LossColumn) -> list[Block]:
    results, label = leaderboard.results, LOSS_LABELS[loss]
    rows = [
        {"optimizer": format_name(results, name)}
        | {
            f"vs {format_name(results, other)}": _format_cell(
                leaderboard.compare_optimizers(name, other, loss)
            )
            for other in leaderboard.ranked[:index]
        }
        for index, name in enumerate(leaderboard.ranked[1:], 1)
    ]
    return add_caption(
        f"Each cell is the difference in {label} between its row and its column. {_BOLD_NOTE}",
        Table(f"All pairs: {label}", rows, ["optimizer"]),
    )


def _describe_times(leaderboard: OptimizerLeaderboard) -> list[Block]:
    """Return each optimizer's cost and anytime performance."""
    anytime, results, rows = AnytimePerformance(leaderboard), leaderboard.results, []
    baseline, get_losses = leaderboard.baseline_optimizer, anytime.get_losses_at_common_time
    # Under a time budget, the final losses are already at equal time.
    has_equal_time_columns = leaderboard.part.budget.trials is not None and bool(leaderboard.pairs)
    best = min(
        leaderboard.ranked,
        key=lambda name: leaderboard.estimate_mean(get_losses(name, "cv_score")).value,
    )
    for name in leaderboard.ranked:
        overhead = leaderboard.compute_time_ratio(name, baseline, "own_seconds")
        row = {
            "optimizer": format_name(results, name),
            "time of fits": format_quantity(leaderboard.compute_time_ratio(name, baseline)),
            "overhead": format_quantity(overhead),
        }
        for loss, label in LOSS_LABELS.items() if has_equal_time_columns else []:
            gain = leaderboard.classify_gains(get_losses(best, loss) - get_losses(name, loss))
            row[f"{label} at equal time"] = "0" if name == best else _format_cell(gain)
        for loss, label in LOSS_LABELS.items():
            if leaderboard.random_optimizer and leaderboard.pairs:
                row[f"time to {format_name(results, baseline)}'s {label}"] = (
                    MISSING_VALUE
                    if name == baseline
                    else _format_time_interval(*anytime.estimate_time_to_reach(name, loss))
                )
        rows.append(row)
    caption = (
        f"Times are relative to the fits of {format_name(results, baseline)}. The overhead is an "
        "optimizer's own computation, which was measured during the replay."
    )
    if has_equal_time_columns:
        fractions = anytime.common_time / leaderboard.get_values(baseline, "seconds").mean(axis=1)
        caption += (
            " Equal time is the time at which the fastest optimizer had used its trials "
            f"({format_quantity(fractions.mean())}), and those differences are from "
            f"{format_name(results, best)}. {_BOLD_NOTE}"
        )
    return [caption, Table("Search times", rows, ["optimizer"])]


def _format_time_interval(fraction: float, low: float, high: float) -> str:
    estimate, *bounds = (
        format_quantity(value) if math.isfinite(value) else "never"
        for value in (fraction, low, high)
    )
    return f"{estimate} [{', '.join(bounds)}]" if math.isfinite(low) else estimate


def describe_agreement(trained: OptimizerLeaderboard, replay: OptimizerLeaderboard) -> list[Block]:
    """Compare each pair's difference in the `trained` part with that in `replay`."""
    return add_caption(
        "This table compares the differences in inner loss with those of the part "
        f"{escape_markdown(replay.part.name)}, on the models and datasets that both have, if any. "
        f"The intervals are not corrected for multiple comparisons. {_BOLD_NOTE}",
        Table(
            "Replayed and trained", _build_agreement_rows(trained, replay), ["pair", "agreement"]
        ),
    )


def build_agreement_answer(trained: OptimizerLeaderboard, replay: OptimizerLeaderboard) -> Answer:
    """Count the significant differences of `replay` by how the `trained` part agrees."""
    counts = Counter(row["agreement"] for row in _build_agreement_rows(trained, replay))
    total = sum(counts[label] for label in _AGREEMENT_LABELS.values())
    return Answer(
        "Does real training agree with the replay?",
        f"it confirms {counts['confirmed']} of {total} significant differences, and reverses "
        f"{counts['reversed'] or 'none'}",
    )


def _build_agreement_rows(
    trained: OptimizerLeaderboard, replay: OptimizerLeaderboard
) -> list[dict[str, str]]:
    trained_keys = {(problem.dataset, problem.model) for problem in trained.problems}
    shared_problems = [
        problem for problem in replay.problems if (problem.dataset, problem.model) in trained_keys
    ]
    replayed = OptimizerLeaderboard(replay.results, shared_problems or replay.problems)
    rows = []
    for better, worse in replayed.pairs:
        if better in trained.succeeded and worse in trained.succeeded:
            replayed_gain = _compare_uncorrected(replayed, worse, better)
            trained_gain = _compare_uncorrected(trained, worse, better)
            rows.append(
                {
                    "pair": " vs ".join(
                        format_name(replay.results, name) for name in (worse, better)
                    ),
                    "replayed": _format_cell(replayed_gain),
                    "trained": _format_cell(trained_gain),
                    "agreement": _classify_agreement(replayed_gain, trained_gain),
                }
            )
    return rows


def _compare_uncorrected(
    leaderboard: OptimizerLeaderboard, optimizer: str, reference: str
) -> PairedDifference:
    """Return the inner-loss gain over `reference`, without tolerance or multiplicity correction."""
    get_losses = partial(leaderboard.get_losses, loss="cv_score")
    gains = get_losses(reference) - get_losses(optimizer)
    return classify_difference(leaderboard.estimate_mean(gains), 0, 1)


def _classify_agreement(replayed: PairedDifference, trained: PairedDifference) -> str:
    if replayed.verdict != "worse":
        return MISSING_VALUE if trained.verdict == "undecided" else "significant only in training"
    return _AGREEMENT_LABELS[trained.verdict in ("better", "worse"), trained.value <= 0]
