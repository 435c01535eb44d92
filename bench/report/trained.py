"""The report of a trained suite."""

from functools import cached_property

from bench.analysis.claims import ExpectationResult, check_leaderboards
from bench.analysis.leaderboard import DatasetLeaderboard, build_leaderboards, group_by_part
from bench.analysis.pooled import Leaderboard, PooledLeaderboard, pool_leaderboards
from bench.analysis.recommendation import recommend_dataset_entry, recommend_entry
from bench.report.document import Block, Report, Section, Table
from bench.report.formatting import (
    MISSING_VALUE,
    format_count,
    format_dataset_name,
    format_name,
    format_score,
    format_score_name,
)
from bench.report.markup import escape_markdown, join_sentences
from bench.report.sections.across_datasets import describe_part_details
from bench.report.sections.alerts import (
    count_problems,
    describe_entries_without_skill,
    describe_warnings,
    list_expectations,
)
from bench.report.sections.dataset import describe_dataset_details
from bench.report.sections.methods import describe_methods
from bench.report.sections.published import (
    describe_published_headline,
    describe_published_results,
)
from bench.report.sections.recommendation import is_recommendation_supported
from bench.report.sections.summary import describe_leaderboard
from bench.storage.results import ResultData
from bench.suite.schema import Entry


class TrainedReport(Report):
    """Starts with one leaderboard. Each other dataset, and each other part, has its own page."""

    def __init__(self, results: ResultData) -> None:
        self.title, self._results = results.suite.title, results
        self._leaderboards = build_leaderboards(results)
        self._parts = {group[0].part.name: group for group in group_by_part(self._leaderboards)}
        self._pools = {name: pool_leaderboards(group) for name, group in self._parts.items()}
        self._main = self._select_main_leaderboard()

    def describe_summary(self) -> list[Block]:
        main = self._main
        others = [leaderboard for leaderboard in self._leaderboards if leaderboard is not main]
        shown = main.leaderboards if isinstance(main, PooledLeaderboard) else [main]
        unshown_count = len(self._leaderboards) - len(shown)
        warnings = {
            (leaderboard.dataset.name, warning)
            for leaderboard in others
            for warning in leaderboard.dataset.warnings
        }
        alerts: list[Block] = [
            describe_published_headline(self._leaderboards),
            *(describe_warnings(main) if isinstance(main, DatasetLeaderboard) else []),
            *map(describe_entries_without_skill, others),
            count_problems(self._results, self._expectations, len(warnings)),
            f"The report has {format_count(unshown_count, 'more leaderboard')}, which this summary "
            "does not include."
            if unshown_count
            else "",
        ]
        return self._describe_leaderboard(main, alerts, self._results.suite.about)

    def describe_details(self) -> list[Section]:
        suite, main = self._results.suite, self._main
        source = f"Source: {escape_markdown(suite.source)}" if suite.source else ""
        published = describe_published_results(suite.published, self._leaderboards)
        sections = [
            Section(
                "Published results" if suite.published else "Source",
                [source, *published],
                "visible",
            ),
            Section("Expectations", [list_expectations(self._expectations)], "visible"),
        ]
        if isinstance(main, DatasetLeaderboard):
            sections += describe_dataset_details(main, self._recommend(main), self._leaderboards)
        pages = []
        for name, leaderboards in self._parts.items():
            pool = self._pools[name]
            details = describe_part_details(leaderboards, pool)
            if pool and pool is not main:
                summary = self._describe_leaderboard(pool, [])
                pages.append(Section(f"{name}: all datasets", [*summary, *details], "page"))
            else:
                sections += details
            pages += [self._describe_page(item) for item in leaderboards if item is not main]
        if pages:
            sections.append(Section("Datasets", [self._build_dataset_table(), *pages], "visible"))
        return sections

    def describe_methods(self, directory: str) -> list[Block]:
        return describe_methods(self._leaderboards, directory)

    @cached_property
    def _expectations(self) -> list[ExpectationResult]:
        return check_leaderboards(self._leaderboards)

    def _select_main_leaderboard(self) -> Leaderboard:
        """Return the dataset of the first published result, or else the first held-out part."""
        if published := self._results.suite.published:
            reference = published[0].held_out or published[0].rerun
            return next(
                leaderboard
                for leaderboard in self._parts[reference.part]
                if leaderboard.dataset.name == reference.dataset
            )
        first = min(self._leaderboards, key=lambda leaderboard: leaderboard.is_optimistic)
        return self._pools[first.part.name] or first

    def _recommend(self, leaderboard: Leaderboard) -> Entry | None:
        if isinstance(leaderboard, PooledLeaderboard):
            return recommend_entry(leaderboard)
        return recommend_dataset_entry(leaderboard, self._pools[leaderboard.part.name])

    def _describe_leaderboard(
        self, leaderboard: Leaderboard, alerts: list[Block], about: str | None = None
    ) -> list[Block]:
        entry, texts = self._recommend(leaderboard), (about, leaderboard.part.description)
        introduction = join_sentences(*(escape_markdown(text or "") for text in texts))
        return describe_leaderboard(leaderboard, entry, self._leaderboards, introduction, alerts)

    def _describe_page(self, leaderboard: DatasetLeaderboard) -> Section:
        blocks = [
            *self._describe_leaderboard(leaderboard, describe_warnings(leaderboard)),
            *describe_dataset_details(
                leaderboard, self._recommend(leaderboard), self._leaderboards
            ),
        ]
        return Section(format_dataset_name(leaderboard), blocks, "page")

    def _build_dataset_table(self) -> Table:
        """Return each dataset's recommendation, with its score and rank there."""
        rows = []
        for leaderboard in self._leaderboards:
            row = {
                "dataset": escape_markdown(format_dataset_name(leaderboard)),
                "rows": f"{leaderboard.dataset.rows:,}",
                "metric": escape_markdown(format_score_name(leaderboard)),
                "recommendation": MISSING_VALUE,
            }
            if is_recommendation_supported(leaderboard) and (entry := self._recommend(leaderboard)):
                row["recommendation"] = format_name(self._results, entry)
                row["its score"] = format_score(leaderboard, entry)
                row["its rank"] = str(leaderboard.ranks[entry])
            rows.append(row)
        return Table("Datasets", rows, ["dataset", "metric", "recommendation"])
