"""The report of a replay suite."""

from bench.analysis.optimizers import (
    OptimizerLeaderboard,
    build_optimizer_leaderboards,
    check_replay_expectations,
)
from bench.report.document import Block, Report, Section
from bench.report.markup import escape_markdown, format_list, format_names, join_sentences
from bench.report.sections.alerts import count_problems, list_expectations
from bench.report.sections.methods import (
    describe_commands,
    describe_required_inputs,
    describe_software,
)
from bench.report.sections.optimizers import list_optimizer_settings
from bench.report.sections.replay_details import (
    build_agreement_answer,
    describe_agreement,
    describe_replay_details,
)
from bench.report.sections.replay_summary import (
    build_part_answer,
    describe_optimizer_leaderboard,
    describe_searches,
)
from bench.storage.results import ReplayData
from bench.suite.replay_schema import ReplayPart
from bench.suite.schema import DEFAULT_PART_NAME

_STATISTICS = (
    "A replayed search looks up the loss and the time of each trial in a recording. Losses are "
    "divided by each problem's median loss, and each dataset counts once. Confidence intervals "
    "are paired 95% t intervals over seeds, with Bonferroni's correction for all pairs."
)


class ReplayReport(Report):
    """Starts with the first replayed part. Each other part has its own page."""

    def __init__(self, results: ReplayData) -> None:
        self.title, self._results = results.suite.title, results
        self._leaderboards = build_optimizer_leaderboards(results)
        self._main = next(filter(_is_replayed, self._leaderboards))
        self._others = [item for item in self._leaderboards if item is not self._main]
        self._expectations = check_replay_expectations(results)

    def describe_summary(self) -> list[Block]:
        answers = (
            build_part_answer(leaderboard)
            if _is_replayed(leaderboard)
            else build_agreement_answer(leaderboard, self._main)
            for leaderboard in self._others
        )
        texts = self._results.suite.about, self._main.part.description
        return describe_optimizer_leaderboard(
            self._main,
            join_sentences(*(escape_markdown(text or "") for text in texts)),
            list(filter(None, answers)),
            count_problems(self._results, self._expectations),
        )

    def describe_details(self) -> list[Section]:
        return [
            Section("Expectations", [list_expectations(self._expectations)], "visible"),
            *describe_replay_details(self._main),
            Section("Other parts", list(map(self._describe_page, self._others)), "visible"),
        ]

    def describe_methods(self, directory: str) -> list[Block]:
        results = self._results
        credits = dict.fromkeys(problem.credit for problem in results.manifest.problems)
        sources = format_list(map(escape_markdown, filter(None, credits)))
        return [
            *map(_describe_part_methods, self._leaderboards),
            join_sentences(_STATISTICS, describe_software(results), describe_commands(directory)),
            *describe_required_inputs([], results.manifest.objects),
            "These are the sources of the data:" if sources else "",
            sources,
        ]

    def _describe_page(self, leaderboard: OptimizerLeaderboard) -> Section:
        description = escape_markdown(leaderboard.part.description or "")
        blocks = describe_optimizer_leaderboard(leaderboard, description, [], "")
        if not _is_replayed(leaderboard):
            agreement = describe_agreement(leaderboard, self._main)
            blocks.append(Section("Agreement with the replay", agreement, "visible"))
        blocks += describe_replay_details(leaderboard)
        return Section(leaderboard.part.name, blocks, "page")


def _is_replayed(leaderboard: OptimizerLeaderboard) -> bool:
    return isinstance(leaderboard.part, ReplayPart)


def _describe_part_methods(leaderboard: OptimizerLeaderboard) -> str:
    part, datasets = leaderboard.part, leaderboard.datasets
    models = dict.fromkeys(problem.model for problem in leaderboard.problems)
    subject = (
        "The"
        if part.name == DEFAULT_PART_NAME
        else f"In the part “{escape_markdown(part.name)}”, the"
    )
    return join_sentences(
        f"{subject} searches tune {format_names(models, len(models))} on "
        f"{format_names(datasets, len(datasets))}.",
        describe_searches(leaderboard),
        list_optimizer_settings(leaderboard.results, part, leaderboard.runs),
    )
