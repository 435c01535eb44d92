"""The warnings, failures and expectations of results."""

import pandas as pd

from bench.analysis.claims import ExpectationResult
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.report.document import Block, Table
from bench.report.formatting import format_count, format_dataset_name, format_name, format_name_list
from bench.report.markup import escape_markdown, format_list, join_items
from bench.storage.results import StoredResults
from bench.suite.schema import Entry

_MAX_FAILURE_REASONS = 20


def describe_warnings(leaderboard: DatasetLeaderboard) -> list[Block]:
    """Return a paragraph for each warning about the dataset."""
    return [f"**Warning:** {escape_markdown(warning)}" for warning in leaderboard.dataset.warnings]


def describe_entries_without_skill(leaderboard: DatasetLeaderboard) -> str:
    """Name the entries that score no better than the baseline, if there are any."""
    if not (entries := leaderboard.entries_without_skill):
        return ""
    names = format_name_list(leaderboard.results, entries)
    subject = f"{names} {'is' if len(entries) == 1 else 'are'}"
    return (
        f"**Warning:** On {escape_markdown(format_dataset_name(leaderboard))}, "
        f"{'every entry is' if len(entries) == len(leaderboard.ranks) else subject} "
        "no better than a baseline that ignores the features."
    )


def count_problems(
    results: StoredResults, expectations: list[ExpectationResult], warning_count: int = 0
) -> str:
    """Return a sentence with the numbers of failures, unmet `expectations` and further warnings."""
    counts = {
        "failed run": int((results.runs["status"] != "ok").sum()),
        "failed trial": int((results.trials["status"] == "failed").sum()),
        "unmet expectation": sum(not expectation.met for expectation in expectations),
        "warning": warning_count,
    }
    problems = [format_count(count, noun) for noun, count in counts.items() if count]
    return f"**The report's details list {join_items(problems)}.**" if problems else ""


def list_expectations(expectations: list[ExpectationResult]) -> str:
    """Return a list item for each of `expectations`."""
    return format_list(
        f"{'Met' if expectation.met else '**Not met**'}: {escape_markdown(expectation.text)}."
        for expectation in expectations
    )


def describe_failures(leaderboard: DatasetLeaderboard) -> list[Block]:
    """Return the failed runs and the failed trials of one dataset."""
    results = leaderboard.results
    runs, trials = map(leaderboard.select_rows, (results.runs, results.trials))
    return [
        *_count_failures(results, runs[runs["status"] != "ok"], "runs"),
        *_count_failures(results, trials[trials["status"] == "failed"], "trials"),
    ]


def _count_failures(results: StoredResults, failures: pd.DataFrame, table_name: str) -> list[Block]:
    """Count `failures` by entry and error message. `table_name` is "runs" or "trials"."""
    counts = failures.groupby(["model", "optimizer", failures["error"].fillna("")]).size()
    rows = [
        {
            "entry": format_name(results, Entry(model, optimizer)),
            f"failed {table_name}": f"{count:,}",
            "reason": escape_markdown(error),
        }
        for model, optimizer, error, count in counts.reset_index().itertuples(index=False)
    ]
    omitted_count = len(rows) - _MAX_FAILURE_REASONS
    omission_note = f"{table_name}.csv has {format_count(omitted_count, 'more reason')}."
    return [
        Table(f"Failed {table_name}", rows[:_MAX_FAILURE_REASONS], ["entry", "reason"]),
        omission_note if omitted_count > 0 else "",
    ]
