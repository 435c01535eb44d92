"""Plans the problems of a recording, and trains their configurations."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from bench import environment
from bench.data.sources import TableOrPath
from bench.errors import UserError
from bench.execution.job import FitResult, charge_new_steps
from bench.execution.scheduler import FitCoroutine
from bench.hashing import compute_hash
from bench.optimizers.grid import count_grid_points, iter_grid_points
from bench.optimizers.search import Trial
from bench.plan.entries import apply_resolved_defaults
from bench.plan.planner import Plan, plan_suite, remove_seed_offsets
from bench.plan.run import ResolvedEntry, Run
from bench.plugins import PluginRegistry
from bench.replay.recording import RecordedProblem
from bench.runs.refit import build_selected_config, refit_config
from bench.runs.scoring import compute_mean_score, evaluate_trial
from bench.suite.schema import MAX_TRIALS, Budget, ModelSpec, Suite, SuitePart
from bench.suite.space import Dimension, Params, Space
from bench.types import Row

_BUILT_IN_LEVEL_COUNT = 3
"""The number of values that are recorded for each range of a built-in space."""


def plan_problems(
    suite: Suite,
    plugins: PluginRegistry,
    source_name: str,
    data: Mapping[str, TableOrPath],
    check: bool = True,
) -> Plan:
    """Plan one grid run for each problem of `suite`, regardless of the suite's optimizers."""
    grid_parts = [_convert_to_grid_part(part) for part in suite.part]
    grid_suite = suite.model_copy(update={"part": grid_parts, "published": []})
    plan = remove_seed_offsets(plan_suite(grid_suite, plugins, source_name, data, check))
    entries = dict.fromkeys(run.members[0] for run in plan.runs)
    finite_entries = {entry: _make_space_finite(entry, source_name) for entry in entries}
    runs = [replace(run, members=[finite_entries[run.members[0]]]) for run in plan.runs]
    first_parts: dict[tuple[str, str], str] = {}
    for run in runs:
        part, dataset, model = run.key.part, run.key.dataset, run.key.model
        if run.evaluation_split.outer is None:
            raise UserError(
                f"{source_name}: a recording needs an outer split for its held-out scores, but "
                f'`protocol.outer` is "none" in part {part!r}.'
            )
        if (first_part := first_parts.setdefault((dataset, model), part)) != part:
            raise UserError(
                f"{source_name}: model {model!r} can be recorded on dataset {dataset!r} in only "
                f"one part, got {first_part!r} and {part!r}. Rename the model in one of them."
            )
    parts = [
        apply_resolved_defaults(part, [run for run in runs if run.key.part == part.name])
        for part in plan.suite.part
    ]
    return replace(plan, suite=plan.suite.model_copy(update={"part": parts}), runs=runs)


def describe_problem(run: Run, processor: str, versions: Mapping[str, str]) -> RecordedProblem:
    """Return the metadata of the problem that `run` records with this CPU and these libraries."""
    split, entry = run.evaluation_split, run.members[0]
    problem, outer_fold = entry.build_problem(split), split.scored_folds[0]
    libraries = {
        name: versions.get(name)
        for name in environment.get_training_environment()
        if name != environment.SOURCE_HASH_KEY
    }
    search_key = entry.compute_search_key(split)
    return RecordedProblem(
        key=compute_hash(run.key, search_key, outer_fold.key, libraries, processor)[:16],
        part=split.part.name,
        dataset=split.dataset_name,
        model=run.entry.model,
        seed=split.seed,
        fold=split.fold,
        params=entry.spec.params,
        space=problem.space,
        configurations=entry.estimated_trial_count,
        folds=problem.folds,
        checkpoints=list(problem.checkpoints),
        portfolio=list(problem.portfolio),
        cost_powers=dict(problem.cost_powers),
    )


def iter_configurations(space: Space) -> Iterator[Params]:
    """Yield every configuration of the finite `space`."""
    return iter_grid_points(_add_unit_steps(space), _BUILT_IN_LEVEL_COUNT)


def record_configuration(
    run: Run, problem: RecordedProblem, params: Params, record_failure: Callable[[Exception], str]
) -> FitCoroutine[list[Row]]:
    """Train `params` as a search and its refit would, and return its rows of outcomes.

    The first row is for training to the end, and also has `setup_seconds`. A row for each
    checkpoint follows.
    """
    trials = [Trial(params, checkpoint=rounds) for rounds in (None, *problem.checkpoints)]
    folds = range(problem.folds)
    fits_by_trial: list[list[FitResult]] = yield [
        evaluate_trial(run.evaluation_split, run.members[0], record_failure, trial, folds)
        for trial in trials
    ]
    rows: list[Row] = [
        {
            "problem": problem.key,
            "params": json.dumps(params, ensure_ascii=False),
            "paused_at": trial.checkpoint,
            "losses": trial.losses,
            "rounds": trial.rounds,
            "seconds": _sum_seconds_by_fold(fits, problem.folds),
            "error": trial.error,
        }
        for trial, fits in zip(trials, fits_by_trial, strict=True)
    ]
    training_seconds = sum(fit.training_seconds for fit in fits_by_trial[0])
    rows[0]["setup_seconds"] = charge_new_steps(set(), fits_by_trial[0]) - training_seconds
    if not trials[0].error:
        rows[0] |= yield from _record_refit(run, trials[0])
    return rows


def round_seconds(seconds: float) -> float:
    """Round to 3 significant digits. More digits are noise, and double the size of a recording."""
    return float(f"{seconds:.3g}")


def _record_refit(run: Run, trial: Trial) -> FitCoroutine[Row]:
    """Refit `trial`, and return its `held_out`, `trees` and `refit_seconds`.

    The row is empty if the refit fails. A replayed search that selects `trial` then fails, as a
    trained search does.
    """
    split, entry = run.evaluation_split, run.members[0]
    try:
        refit = yield from refit_config(split, entry, build_selected_config(entry, trial), ())
    except UserError:
        return {}
    (fit,) = refit.scored_fits
    predictions, threshold = [np.asarray(fit.prediction)], refit.config.threshold
    return {
        "held_out": compute_mean_score(
            split, split.metric, predictions, threshold, [fit.responses]
        ),
        "trees": fit.trees,
        "refit_seconds": round_seconds(charge_new_steps(set(), [fit])),
    }


def _sum_seconds_by_fold(fits: list[FitResult], fold_count: int) -> list[float]:
    """Sum training times by fold. Early stopping on the mean curve fits each fold repeatedly."""
    return [
        round_seconds(sum(fit.training_seconds for fit in fits[fold::fold_count]))
        for fold in range(fold_count)
    ]


def _convert_to_grid_part(part: SuitePart) -> SuitePart:
    """Return `part` with a grid entry for each model, and no ensembles, claims or search budget."""
    entries = dict.fromkeys(f"{entry.model}/grid" for entry in part.searched_entries)
    cleared: dict[str, list[str]] = {k: [] for k in ("models", "optimizers", "ensembles", "expect")}
    budget = Budget(fit_seconds=part.budget.fit_seconds)
    update = {"entries": list(entries), "optimizer": {}, "ensemble": {}, "budget": budget}
    return part.model_copy(update=cleared | update)


def _make_space_finite(entry: ResolvedEntry, source_name: str) -> ResolvedEntry:
    """Give `levels` to the ranges of a built-in space. A suite's space must already be finite."""
    model, space = entry.entry.model, dict(entry.spec.space or {})
    is_built_in = entry.part.model.get(model, ModelSpec()).space is None
    for name, dimension in space.items():
        if not _is_stepless_range(dimension):
            continue
        if is_built_in:
            space[name] = dimension.model_copy(update={"levels": _BUILT_IN_LEVEL_COUNT})
        elif not dimension.is_integer:
            raise UserError(
                f"{source_name}: model.{model}.space.{name}: a recording needs a finite space, got "
                f"a float range from {dimension.low} to {dimension.high}. Set `levels` or `step`."
            )
    widths = (d.bounds[1] - d.bounds[0] for d in space.values() if _is_stepless_range(d))
    # The widths are checked first, because counting enumerates the values of each dimension.
    if (
        max(widths, default=0) > MAX_TRIALS
        or (size := count_grid_points(_add_unit_steps(space), 2)) > MAX_TRIALS
    ):
        raise UserError(
            f"{source_name}: model.{model}.space has more than {MAX_TRIALS:,} configurations, "
            "which is the limit for a recording. Give its ranges fewer `levels`."
        )
    spec = entry.spec.model_copy(update={"space": space})
    return replace(entry, spec=spec, estimated_trial_count=size)


def _is_stepless_range(dimension: Dimension) -> bool:
    """Return whether `dimension` is a range with neither `levels` nor `step`."""
    return not (dimension.discrete_values or dimension.step)


def _add_unit_steps(space: Space) -> Space:
    """Set `step = 1` on the integer ranges of the finite `space`, so a grid has all values."""
    return {
        name: d.model_copy(update={"step": 1}) if _is_stepless_range(d) else d
        for name, d in space.items()
    }
