"""The sections with the details of one dataset."""

from bench.analysis.anytime import (
    TIME_FRACTIONS,
    build_incumbent_traces,
    compute_scores_at_time_fractions,
)
from bench.analysis.comparisons import (
    compare_feature_sets,
    estimate_cv_bias,
    find_optimizer_by_use,
    find_reference_dataset,
)
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.report.charts.models import build_importance_chart, build_learning_curve_chart
from bench.report.charts.scores import build_cost_chart, build_interval_chart
from bench.report.charts.search import build_progress_chart
from bench.report.charts.trials import build_sampled_value_chart, build_trial_explorer
from bench.report.document import Block, Section, Table, add_caption
from bench.report.formatting import (
    format_difference,
    format_metric_name,
    format_metric_value,
    format_name,
    format_ranking_metric,
    format_time_fraction,
    format_verdict,
)
from bench.report.markup import escape_markdown, format_list, join_items
from bench.report.sections.alerts import describe_failures
from bench.report.sections.factors import describe_factors
from bench.report.sections.leaderboard import (
    build_leaderboard_table,
    describe_all_metrics,
    describe_all_pairs,
)
from bench.report.sections.recommended_model import describe_recommended_model
from bench.report.sections.summary import MAX_SUMMARY_ENTRIES
from bench.suite.schema import Entry

_MAX_CLASSES = 20


def describe_dataset_details(
    leaderboard: DatasetLeaderboard, entry: Entry | None, leaderboards: list[DatasetLeaderboard]
) -> list[Section]:
    """Return the collapsed sections of `leaderboard`, whose recommendation is `entry`.

    `leaderboards` is searched for another dataset with the same labels and splits.
    """
    results, is_truncated = leaderboard.results, len(leaderboard.entries) > MAX_SUMMARY_ENTRIES
    return [
        Section("Failures", describe_failures(leaderboard), "visible"),
        Section(
            "All scores",
            [
                build_leaderboard_table(leaderboard, entry) if is_truncated else None,
                *describe_all_metrics(leaderboard),
                build_interval_chart(leaderboard),
                build_cost_chart(
                    leaderboard, "trees", None if leaderboard.is_optimistic else entry
                ),
            ],
        ),
        Section(
            "All comparisons",
            [
                *describe_factors(leaderboard),
                *_compare_feature_sets(leaderboard, leaderboards),
                *describe_all_pairs(leaderboard),
            ],
        ),
        Section("Parameters and errors", describe_recommended_model(leaderboard, entry)),
        Section(
            "Searches",
            [
                _describe_cv_bias(leaderboard),
                build_progress_chart([leaderboard]),
                *_describe_equal_time(leaderboard),
                build_sampled_value_chart(leaderboard),
                build_trial_explorer(
                    results,
                    leaderboard.select_rows(results.trials),
                    f"inner {format_metric_name(leaderboard.metric)}",
                ),
            ],
        ),
        Section(
            "Learning curves and features",
            [build_learning_curve_chart(leaderboard), build_importance_chart(leaderboard)],
        ),
        Section("Data", _describe_data(leaderboard)),
    ]


def _compare_feature_sets(
    leaderboard: DatasetLeaderboard, leaderboards: list[DatasetLeaderboard]
) -> list[Block]:
    """Compare each entry with itself on the first dataset that has the same labels and splits."""
    reference = find_reference_dataset(leaderboard, leaderboards)
    if reference is None:
        return []
    name = escape_markdown(reference.dataset.name)
    rows = [
        {
            "entry": format_name(leaderboard.results, entry),
            f"{format_ranking_metric(leaderboard)} vs {name}": format_difference(leaderboard, gain),
            "verdict": format_verdict(gain),
        }
        for entry, gain in compare_feature_sets(leaderboard, reference).items()
    ]
    return add_caption(
        f"This dataset has the labels and splits of {name}, so each entry is paired with itself.",
        Table("Feature sets", rows, ["entry", "verdict"]),
    )


def _describe_cv_bias(leaderboard: DatasetLeaderboard) -> str:
    biases = [
        f"{format_metric_value(leaderboard, bias, sign='+')} for "
        + format_name(leaderboard.results, optimizer)
        for optimizer, bias in estimate_cv_bias(leaderboard).items()
    ]
    label = "The selection bias, by which the inner score is better than the held-out score, is"
    return f"{label} {join_items(biases, len(biases))}." if biases else ""


def _describe_equal_time(leaderboard: DatasetLeaderboard) -> list[Block]:
    traces = build_incumbent_traces(leaderboard)
    rows = [
        {"entry": format_name(leaderboard.results, entry)}
        | {
            format_time_fraction(fraction): format_metric_value(leaderboard, score)
            for fraction, score in zip(TIME_FRACTIONS, scores, strict=True)
        }
        for entry, scores in compute_scores_at_time_fractions(leaderboard, traces).items()
    ]
    optuna = find_optimizer_by_use(leaderboard.part, "optuna") or ""
    name = format_name(leaderboard.results, optuna)
    return add_caption(
        f"This table gives the held-out {format_ranking_metric(leaderboard)} of a search that is "
        f"stopped at a fraction of the time that {name} took on the same model. The first trial "
        "always counts. A dash means that a run had no result.",
        Table("Scores at equal time", rows, ["entry"]),
    )


def _describe_data(leaderboard: DatasetLeaderboard) -> list[Block]:
    dataset = leaderboard.dataset
    counts, total = dataset.classes, sum(dataset.classes.values())
    rows = [
        {
            "class": escape_markdown(label),
            "rows": f"{counts[label]:,}",
            "fraction": f"{counts[label] / total:.1%}",
        }
        for label in sorted(counts, key=lambda label: -counts[label])[:_MAX_CLASSES]
    ]
    return [
        f"Source: {escape_markdown(dataset.credit)}" if dataset.credit else "",
        f"These are the largest {len(rows)} of {len(counts):,} classes."
        if len(counts) > len(rows)
        else "",
        Table("Class balance", rows, ["class"]),
        format_list(map(escape_markdown, dataset.notes)),
    ]
