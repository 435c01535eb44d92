"""The methods: the protocol, budgets, optimizer settings, software and commands to repeat."""

from collections.abc import Callable, Mapping

from bench.analysis.leaderboard import DatasetLeaderboard, group_by_part
from bench.analysis.pooled import pool_leaderboards
from bench.report.charts.trials import describe_range
from bench.report.document import Block, Table
from bench.report.formatting import (
    format_count,
    format_name,
    format_name_list,
    format_ranking_metric,
)
from bench.report.markup import (
    escape_markdown,
    format_code,
    format_list,
    format_names,
    join_items,
    join_sentences,
)
from bench.report.sections.optimizers import list_optimizer_settings
from bench.storage.results import ResultData, StoredResults
from bench.suite.replay_schema import ReplayBudget
from bench.suite.schema import DEFAULT_PART_NAME, Budget, Entry, SplitSpec

_MAX_LISTED_ITEMS = 12
_STATISTICS = (
    "Confidence intervals are 95% t intervals, whose variance combines a block jackknife over the "
    "test rows with the variation between splits. Differences between entries are paired, and "
    "their intervals are simultaneous over all pairs."
)


def describe_methods(leaderboards: list[DatasetLeaderboard], directory: str) -> list[Block]:
    """Return a paragraph for each part, then the software, the commands and the settings."""
    results, groups = leaderboards[0].results, group_by_part(leaderboards)
    processor = f"Times were measured on {escape_markdown(results.manifest.processor)}."
    if names := [source.name for source in results.manifest.sources]:
        commands = (
            f"These results were merged from {format_names(names, len(names))}, and the "
            "environment is that of the first. To verify or export, use those directories."
        )
    else:
        commands = describe_commands(directory)
    models = [row for group in groups for row in _list_models(group[0])]
    return [
        *map(_describe_part, groups),
        join_sentences(_STATISTICS, processor, describe_software(results), commands),
        *describe_required_inputs(_list_in_memory_tables(results), results.manifest.objects),
        Table("Model settings", models, list(models[0])),
    ]


def _describe_part(leaderboards: list[DatasetLeaderboard]) -> str:
    results, part = leaderboards[0].results, leaderboards[0].part
    entries, protocol = part.searched_entries, part.protocol
    models = dict.fromkeys(entry.model for entry in entries)
    datasets = [
        f"{escape_markdown(item.dataset.name)} ({format_count(item.dataset.rows, 'row')})"
        for item in leaderboards
    ]
    subject = (
        "We" if part.name == DEFAULT_PART_NAME else f"In the part {escape_markdown(part.name)}, we"
    )
    sentences = [
        f"{subject} compared {format_count(len(part.all_entries), 'entry', 'entries')} of "
        f"{format_name_list(results, models, _MAX_LISTED_ITEMS)} on "
        f"{join_items(datasets, _MAX_LISTED_ITEMS)}.",
        f"The metric was {_describe_by_dataset(leaderboards, format_ranking_metric)}.",
        f"Each entry was scored by {_describe_by_dataset(leaderboards, describe_outer_split)}.",
        f"The seeds were {join_items(list(map(str, part.seeds)), _MAX_LISTED_ITEMS)}."
        if len(part.seeds) > 1
        else f"The seed was {part.seeds[0]}.",
    ]
    if any(leaderboards[0].get_optimizer_kind(name) != "default" for _, name in entries):
        stopping = f", and stopped after {protocol.early_stopping} without improvement"
        sentences += [
            "Trials were scored within the training rows, by "
            f"{_describe_by_dataset(leaderboards, _describe_inner_split)}.",
            f"The budget of each search was {budget}."
            if (budget := describe_budget(part.budget))
            else "",
            f"Unless its model sets other limits, a trial trained at most {protocol.max_rounds:,} "
            f"boosting rounds{stopping if protocol.early_stopping else ''}.",
            "" if protocol.outer == "none" else "The best trial was refitted on all training rows.",
        ]
    sentences.append(list_optimizer_settings(results, part, (name for _, name in entries)))
    for name in part.ensembles:
        members = format_name_list(results, map(Entry.parse, part.list_members(name)), 8)
        entry = Entry(name, part.ensemble[name].use)
        sentences.append(f"The ensemble {format_name(results, entry)} combines {members}.")
    if pool := pool_leaderboards(leaderboards):
        interval = (
            "a t interval over datasets" if pool.generalizes else "the datasets' own intervals"
        )
        sentences.append(
            "Across datasets, a difference is the geometric mean of the ratios of the losses, and "
            f"its uncertainty is from {interval}."
        )
    return join_sentences(*sentences)


def _describe_by_dataset(
    leaderboards: list[DatasetLeaderboard], describe: Callable[[DatasetLeaderboard], str]
) -> str:
    """Return the description that all datasets share, or each one with the datasets it is for."""
    names_by_text: dict[str, list[str]] = {}
    for leaderboard in leaderboards:
        names_by_text.setdefault(describe(leaderboard), []).append(leaderboard.dataset.name)
    if len(names_by_text) == 1:
        return next(iter(names_by_text))
    return "; ".join(
        f"{text} for {format_names(names, _MAX_LISTED_ITEMS)}"
        for text, names in names_by_text.items()
    )


def describe_outer_split(leaderboard: DatasetLeaderboard) -> str:
    """Return a noun phrase for the split that gives the scores, such as "a 20% holdout"."""
    spec, part = leaderboard.split_design.spec, leaderboard.part
    split = spec.outer or part.protocol.outer
    if spec.has_predefined_test_rows:
        text = "a separate test file" if spec.test_path else "the official OpenML splits"
    elif isinstance(split, SplitSpec):
        text = _describe_split(leaderboard, split)
    else:
        text = f"the inner split, {_describe_inner_split(leaderboard)}"
    return text + (f" under {len(part.seeds)} seeds" if len(part.seeds) > 1 else "")


def _describe_inner_split(leaderboard: DatasetLeaderboard) -> str:
    split = leaderboard.split_design.spec.inner or leaderboard.part.protocol.inner
    return _describe_split(leaderboard, split)


def _describe_split(leaderboard: DatasetLeaderboard, split: SplitSpec) -> str:
    if split.use:
        return "a custom splitter"
    if split.columns:
        return f"the split in the column {format_names(split.columns)}"
    spec = leaderboard.split_design.spec
    text = (
        f"{split.folds}-fold cross-validation"
        if split.folds
        else f"a holdout of {split.holdout:.0%}"
    )
    if spec.time:
        text += f" in the order of {format_names(spec.time_columns)}"
    elif not split.shuffle:
        text += " without shuffling"
    if group_columns := [spec.group] if spec.group else spec.together:
        text += f" grouped by {format_names(group_columns)}"
    if split.max_train_rows:
        text += f" with at most {format_count(split.max_train_rows, 'training row')}"
    return text


def describe_budget(budget: Budget | ReplayBudget) -> str:
    """Return a noun phrase for the limits of one search, or "" if it has none."""
    limits = [format_count(budget.trials, "trial")] if budget.trials else []
    limits += [f"{budget.seconds:g} s of fits"] if budget.seconds else []
    if isinstance(budget, ReplayBudget) and budget.time_of_trials:
        limits.append(f"the time of {budget.time_of_trials:g} average trials")
    return " or ".join(limits)


def _list_models(leaderboard: DatasetLeaderboard) -> list[dict[str, str]]:
    """Return the fixed parameters and the search space of each model of the part."""
    part, rows = leaderboard.part, []
    for model in dict.fromkeys(entry.model for entry in part.searched_entries):
        spec = part.model.get(model)
        is_searched = any(
            name == model and leaderboard.get_optimizer_kind(optimizer) == "search"
            for name, optimizer in part.searched_entries
        )
        spaces = [spec.space or {}] if spec and is_searched else []
        if spec and spec.stages and "stepwise" in map(part.resolve_optimizer, part.optimizer):
            spaces = spec.stages
        ranges = (
            f"{name}: {describe_range(dimension, _MAX_LISTED_ITEMS)}"
            for space in spaces
            for name, dimension in space.items()
        )
        params = (f"{name} = {value}" for name, value in (spec.params if spec else {}).items())
        rows.append(
            {
                "model": format_name(leaderboard.results, model),
                "library": escape_markdown(part.resolve_model(model)),
                "fixed parameters": escape_markdown("; ".join(params)),
                "search space": escape_markdown("; ".join(ranges)),
            }
        )
    if len(leaderboard.results.suite.part) > 1:
        rows = [{"part": escape_markdown(part.name)} | row for row in rows]
    return rows


def describe_software(results: StoredResults) -> str:
    """Return the sentence with the versions that produced `results`."""
    versions = [f"{name} {version}" for name, version in results.manifest.libraries.items()]
    return f"The software was {format_names(versions, len(versions))}."


def describe_commands(directory: str) -> str:
    """Return the sentences with the commands that repeat the results in `directory`."""
    return (
        f"The command {format_code(f'boostbench verify {directory}')} repeats every run of the "
        "result directory and compares the scores, and "
        f"{format_code(f'boostbench run {directory} --out rerun')} runs its suite again."
    )


def _list_in_memory_tables(results: ResultData) -> list[str]:
    role_columns = {
        name: [spec.group, spec.weight, spec.offset, *spec.time_columns, *spec.split_columns]
        for part in results.suite.part
        for name, spec in part.dataset.items()
        if spec.is_in_memory and not results.manifest.sources
    }
    return [
        f"in `data`, {escape_markdown(name)}: the table"
        + (f", with its columns {format_names(filter(None, columns))}" if any(columns) else "")
        for name, columns in role_columns.items()
    ]


def describe_required_inputs(tables: list[str], objects: Mapping[str, str]) -> list[Block]:
    """List the items `tables`, and `objects` by name, which `bench.verify` needs again."""
    items = tables + [
        f"in `objects`, {escape_markdown(name)}: {escape_markdown(description)}"
        for name, description in objects.items()
    ]
    caption = "The result directory does not contain these inputs, so pass them to `bench.verify`:"
    return [caption, format_list(items)] if items else []
