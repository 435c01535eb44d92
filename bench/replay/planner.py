"""Plans the parts of a replay suite, and validates them before any search starts.

A replayed part becomes batches of searches. A part with `replay = false` is trained, and its
results are converted to the tables of a replay.
"""

from collections import Counter
from collections.abc import Collection

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench import catalog
from bench.errors import UserError, format_exception
from bench.hashing import compute_hash
from bench.metrics import mark_incumbents
from bench.optimizers.base import Optimizer
from bench.plan.entries import find_optimizer, resolve_optimizer_spec
from bench.plan.planner import Plan
from bench.plugins import Plugin, PluginRegistry
from bench.replay.recording import RecordedProblem, Recording
from bench.replay.runner import ReplayBatch
from bench.storage.results import ProblemMetadata, ResultData
from bench.storage.tables import KEY_COLUMNS
from bench.suite.base import SuiteValidationError, prefix_error_path
from bench.suite.loader import require_known_name
from bench.suite.replay_schema import ReplayPart
from bench.suite.schema import Budget, Entry
from bench.suite.space import Params

_SEEDS_PER_BATCH = 10


def plan_replay_batches(
    part: ReplayPart, plugins: PluginRegistry
) -> tuple[list[ReplayBatch], list[ProblemMetadata]]:
    """Return the batches of `part`, and the metadata of its problems for the result directory."""
    with prefix_error_path("replay"):
        recording = Recording.read(catalog.find_recording(part.replay, plugins.directory))
        if missing_count := recording.index.missing:
            raise UserError(
                f"the recording lacks {missing_count} of its problems. Record its suite into the "
                "same directory again to resume it."
            )
    problems = _select_problems(part, recording.index.problems)
    optimizers = {name: _load_optimizer(part, name, plugins, problems) for name in part.optimizers}
    batches, problem_metadata, fold_counts = list[ReplayBatch](), [], Counter[tuple[str, str]]()
    for problem in problems:
        dataset, outcomes = recording.index.get_dataset(problem), recording.get_outcomes(problem)
        metadata = ProblemMetadata(
            part=part.name,
            dataset=problem.dataset,
            model=problem.model,
            fold=fold_counts[problem.dataset, problem.model],
            metric=dataset.metric,
            higher_is_better=recording.index.higher_is_better[dataset.metric],
            key=problem.key,
            credit=dataset.credit,
        )
        fold_counts[problem.dataset, problem.model] += 1
        problem_metadata.append(metadata)
        budget = _resolve_budget(part, problem, outcomes)
        batches += [
            ReplayBatch(
                keys=metadata.keys | {"optimizer": name},
                seeds=part.seeds[start : start + _SEEDS_PER_BATCH],
                recorded_problem=problem,
                outcomes=outcomes,
                higher_is_better=metadata.higher_is_better,
                optimizer=plugin,
                options=options,
                budget=budget,
            )
            for name, (plugin, options) in optimizers.items()
            for start in range(0, len(part.seeds), _SEEDS_PER_BATCH)
        ]
    return batches, problem_metadata


def _select_problems(part: ReplayPart, problems: list[RecordedProblem]) -> list[RecordedProblem]:
    """Return the `problems` that `part` replays, and check that they cover its `expect` claims."""
    selected = _filter_problems(problems, part.models, part.datasets)
    for claim in part.expect:
        model, dataset = Entry.parse(claim.entry).model, claim.dataset
        _filter_problems(selected, [model] if model else [], [dataset] if dataset else [], "expect")
    return selected


def _filter_problems(
    problems: list[RecordedProblem],
    models: Collection[str],
    datasets: Collection[str],
    error_key: str | None = None,
) -> list[RecordedProblem]:
    """Return the `problems` of `models` on `datasets`. An empty collection matches all of them.

    A name that is not recorded is reported under the suite key `error_key`, if that is given.
    """
    for field, names in (("model", models), ("dataset", datasets)):
        recorded_names = {getattr(problem, field) for problem in problems}
        for name in names:
            require_known_name(error_key or f"{field}s", f"recorded {field}", name, recorded_names)
        problems = [p for p in problems if getattr(p, field) in names or not names]
    return problems


def _load_optimizer(
    part: ReplayPart, name: str, plugins: PluginRegistry, problems: list[RecordedProblem]
) -> tuple[Plugin, Params]:
    """Return the optimizer `name` and its options, after constructing it once for each model."""
    spec = resolve_optimizer_spec(part, name, plugins)
    plugin, options = find_optimizer(name, spec, plugins), spec.model_extra or {}
    if "space" not in (search_inputs := getattr(plugin.load(), "reads", Optimizer.reads)):
        raise SuiteValidationError(
            f"optimizer.{name}",
            "a replay requires an optimizer that searches the `space`, got `reads` = "
            f"{list(search_inputs)}.",
        )
    seconds = part.budget.seconds or part.budget.time_of_trials
    budget = Budget(trials=part.budget.trials, seconds=seconds)
    for model, problem in {problem.model: problem for problem in problems}.items():
        try:
            plugin(problem.build_problem(part.seeds[0], budget), **options)
        except Exception as error:
            reason = format_exception(error).removeprefix("ValueError: ")
            raise SuiteValidationError(f"entry {model}/{name}", reason) from error
    return plugin, options


def _resolve_budget(part: ReplayPart, problem: RecordedProblem, outcomes: pa.Table) -> Budget:
    """Convert `time_of_trials` to seconds by the mean training time of `problem` in `outcomes`."""
    seconds = part.budget.seconds
    if part.budget.time_of_trials:
        fold_seconds = outcomes.filter(outcomes["paused_at"].is_null())["seconds"]
        total_seconds = pc.sum(pc.list_flatten(fold_seconds)).as_py()
        seconds = part.budget.time_of_trials * total_seconds / problem.configurations
    return Budget(trials=part.budget.trials, seconds=seconds)


def describe_trained_problems(plan: Plan) -> list[ProblemMetadata]:
    """Return a problem for each model, dataset and outer fold of the trained parts in `plan`.

    Unlike that of a recorded problem, the split also varies with the seed.
    """
    problems = []
    for run in plan.runs:
        part, dataset_name, model, _, _, fold = run.key
        dataset = next(d for d in plan.datasets if (d.part, d.name) == (part, dataset_name))
        if dataset.optimistic or not run.members[0].search_inputs:
            raise UserError(
                f"part {part!r}: in a replay suite, a trained entry must have an outer split and "
                f"an optimizer that searches, got {run.entry}."
            )
        split_hashes = [split.sha256 for split in dataset.splits]
        problem = ProblemMetadata(
            part=part,
            dataset=dataset_name,
            model=model,
            fold=fold,
            metric=dataset.metric,
            higher_is_better=plan.higher_is_better[dataset.metric],
            key=compute_hash(dataset.data_sha256, split_hashes)[:16],
            credit=dataset.credit,
        )
        problems.append(problem)
    return list(dict.fromkeys(problems))


def convert_trained_tables(results: ResultData) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the runs and trials of `results` with the columns of a replay.

    The trials have no `elapsed`, and `seconds` includes the optimizer's time.
    """
    trials, runs, manifest = results.trials.copy(), results.runs.copy(), results.manifest
    metrics = [manifest.get_dataset(*keys).metric for keys in runs[["part", "dataset"]].values]
    runs["held_out"] = pd.Series([runs[metric][index] for index, metric in enumerate(metrics)])
    budgets = [results.suite.get_part(name).budget.trials for name in runs["part"]]
    runs["budget_used"] = (runs["trials"] / pd.Series(budgets, dtype=float)).fillna(1)
    trials["improves"] = False
    trial_indices = trials.groupby(KEY_COLUMNS).indices
    for index, metric in enumerate(metrics):
        run_trials = trials.iloc[trial_indices.get(tuple(runs.loc[index, KEY_COLUMNS]), [])]
        sign = -1 if manifest.higher_is_better[metric] else 1
        losses = sign * run_trials["cv_score"].to_numpy()
        trials.loc[run_trials.index, "improves"] = mark_incumbents(losses)
        runs.at[index, "seconds"] = run_trials["seconds"].sum()
    return runs, trials
