"""The notes that explain a leaderboard's names, intervals, times and markers."""

import math

from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.pooled import Leaderboard, PooledLeaderboard
from bench.report.formatting import format_count, format_gap, format_name
from bench.report.markup import escape_markdown, format_list, join_sentences
from bench.report.sections.optimizers import define_optimizers

_ENSEMBLE_DEFINITIONS = {
    "mean": "the mean prediction of several models",
    "vote": "a majority vote of several models",
    "stack": "a linear model on the predictions of several models",
    "blend": "a weighted mean of the best trials of several entries",
}


def list_notes(leaderboard: Leaderboard) -> str:
    """Return the notes on `leaderboard` as a bullet list."""
    return format_list(
        [
            _define_names(leaderboard),
            _describe_intervals(leaderboard),
            _describe_costs(leaderboard),
            *_explain_markers(leaderboard),
            leaderboard.missing_draws if leaderboard.differences_from_best else "",
        ]
    )


def _define_names(leaderboard: Leaderboard) -> str:
    results, part = leaderboard.results, leaderboard.part
    optimizers = (
        entry.optimizer for entry in part.searched_entries if entry in leaderboard.entries
    )
    definitions = define_optimizers(results, part, optimizers)
    uses = dict.fromkeys(part.ensemble[name].use for name in part.ensembles)
    definitions += [
        f"**{format_name(results, use)}**: {_ENSEMBLE_DEFINITIONS[use]}." for use in uses
    ]
    if isinstance(leaderboard, DatasetLeaderboard) and leaderboard.dataset.baseline:
        statistic = "class frequencies" if leaderboard.dataset.classes else "mean"
        definitions.append(f"**baseline**: predicts the {statistic}.")
    return join_sentences("An entry is a model/optimizer pair.", *definitions)


def _describe_intervals(leaderboard: Leaderboard) -> str:
    if isinstance(leaderboard, PooledLeaderboard):
        scope = "datasets like these" if leaderboard.generalizes else "these datasets only"
        text = f"Brackets are 95% confidence intervals for {scope}."
    elif leaderboard.is_optimistic:
        return "The scores are **optimistic**: the same rows selected the parameters."
    elif leaderboard.best and math.isnan(
        leaderboard.estimate_score(leaderboard.best).standard_error
    ):
        return (
            "The scores have **no confidence interval**, because the only split tests too few "
            "groups, times or rows."
        )
    else:
        text = f"± is a 95% confidence interval {_describe_interval_source(leaderboard)}."
    if not leaderboard.differences_from_best:
        return text
    tolerance = format_gap(leaderboard, leaderboard.tolerance)
    return (
        f"{text} Differences are paired and corrected for multiple comparisons. “Not significant” "
        f"does not mean equal; “equivalent” means within {tolerance}."
    )


def _describe_interval_source(leaderboard: DatasetLeaderboard) -> str:
    if leaderboard.split_count == 1:
        test_row_count = leaderboard.dataset.splits[0].test_rows
        return f"from the {format_count(test_row_count, 'test row')} of one split"
    scores = map(leaderboard.estimate_score, leaderboard.ranks)
    if all(math.isfinite(score.test_row_terms.sum()) for score in scores):
        return f"from the test rows of {leaderboard.split_count} splits"
    return (
        f"from the scores of {leaderboard.split_count} splits alone. It is wide, because no "
        "jackknife is stored, or a split has too few groups or times"
    )


def _describe_costs(leaderboard: Leaderboard) -> str:
    is_pooled = isinstance(leaderboard, PooledLeaderboard)
    datasets = (
        leaderboard.leaderboards if isinstance(leaderboard, PooledLeaderboard) else [leaderboard]
    )
    manifest = leaderboard.results.manifest
    thread_count = max(manifest.get_thread_count(item.dataset) for item in datasets)
    threads = format_count(thread_count, "thread")
    if thread_count > 1 and (is_pooled or not leaderboard.part.threads):
        threads = f"up to {threads}"
    search = "excluding its earlier search" if manifest.refitted else "including its search"
    return join_sentences(
        f"Wall time is the mean time to train one model, {search}, with {threads} per fit.",
        "Latency is the prediction time per row, in a batch of encoded rows."
        if len(leaderboard.results.sizes)
        else "",
    )


def _explain_markers(leaderboard: Leaderboard) -> list[str]:
    entries, notes = leaderboard.entries, []
    if isinstance(leaderboard, DatasetLeaderboard) and any(
        map(leaderboard.is_single_class_predictor, entries)
    ):
        notes.append("† predicts only one class, so its accuracy shows no skill.")
    caveats = dict.fromkeys(filter(None, map(leaderboard.get_timing_caveat, entries)))
    notes += [
        f"‡ has times that are not comparable with the others: {escape_markdown(caveat)}."
        for caveat in caveats
    ]
    if leaderboard.unconverged_entries:
        notes.append(
            "§ was still improving at its round limit in some run, so it is never called worse. "
            "Raise `max_rounds` or the learning rate."
        )
    if any(map(leaderboard.part.is_pretuned, entries)):
        notes.append(
            "¶ has parameters from an earlier search. If that search used these rows, the score is "
            "not held out and is optimistic."
        )
    return notes
