"""Planning and execution of a suite with `replay`, which may also have trained parts."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bench import environment
from bench.data.sources import TableOrPath
from bench.errors import UserError, format_option
from bench.plan.entries import resolve_optimizer_spec
from bench.plan.from_results import read_recorded_trials, reuse_proposals
from bench.plan.planner import MAX_RUNS, Plan, log_plan_summary, plan_suite
from bench.plugins import PluginRegistry
from bench.replay.planner import (
    convert_trained_tables,
    describe_trained_problems,
    plan_replay_batches,
)
from bench.replay.runner import ReplayBatch, replay_batches
from bench.runs.collection import collect_results
from bench.runs.session import ExecutionSession
from bench.storage.results import ProblemMetadata, ReplayData, ReplayManifest
from bench.storage.tables import (
    KEY_COLUMNS,
    REPLAY_RUN_COLUMNS,
    REPLAY_TRIAL_COLUMNS,
    concatenate_tables,
)
from bench.suite.base import SuiteValidationError, prefix_error_path
from bench.suite.loader import wrap_suite_errors
from bench.suite.replay_schema import ReplayPart, ReplaySuite
from bench.suite.schema import DEFAULT_PART_NAME, RunKey, Suite, SuitePart
from bench.types import TEXT_DTYPE

_logger = logging.getLogger("bench")


@dataclass(frozen=True)
class ReplayPlan:
    """The batches of a suite's replayed parts, and the plan of its trained parts."""

    suite: ReplaySuite
    plugins: PluginRegistry
    problems: list[ProblemMetadata]
    batches: list[ReplayBatch]
    trained_plan: Plan

    def select_runs(self, run_keys: Collection[RunKey]) -> "ReplayPlan":
        """Return the plan with only the runs in `run_keys`."""
        batches = [
            replace(batch, seeds=seeds)
            for batch in self.batches
            if (seeds := [seed for seed in batch.seeds if _make_run_key(batch, seed) in run_keys])
        ]
        runs = [run for run in self.trained_plan.runs if run.key in run_keys]
        return replace(self, batches=batches, trained_plan=replace(self.trained_plan, runs=runs))

    def reuse_proposals(self, trials: pd.DataFrame) -> "ReplayPlan":
        """Return the plan with each search replaced by its stored `trials`."""
        indices, batches = trials.groupby(KEY_COLUMNS).indices, []
        for batch in self.batches:
            trials_by_seed = {
                seed: read_recorded_trials(
                    trials.take(np.asarray(indices.get(_make_run_key(batch, seed), []), dtype=int)),
                    batch.recorded_problem.params,
                    batch.higher_is_better,
                )
                for seed in batch.seeds
            }
            batches.append(replace(batch, recorded_trials=trials_by_seed))
        trained_plan = reuse_proposals(self.trained_plan, trials)
        return replace(self, batches=batches, trained_plan=trained_plan)


def list_planned_keys(plan: Plan | ReplayPlan) -> list[RunKey]:
    """Return the keys of all runs in `plan`, the replayed ones first."""
    if isinstance(plan, Plan):
        return [run.key for run in plan.runs]
    replayed_keys = [_make_run_key(batch, seed) for batch in plan.batches for seed in batch.seeds]
    return replayed_keys + list_planned_keys(plan.trained_plan)


def plan_replay(
    suite: ReplaySuite, plugins: PluginRegistry, source_name: str, tables: Mapping[str, TableOrPath]
) -> ReplayPlan:
    """Validate and plan `suite`. `tables` overrides the datasets of its trained parts."""
    batches, problems = list[ReplayBatch](), list[ProblemMetadata]()
    with wrap_suite_errors(source_name):
        for part in suite.replayed_parts:
            with prefix_error_path("" if part.name == DEFAULT_PART_NAME else f"part {part.name!r}"):
                part_batches, part_problems = plan_replay_batches(part, plugins)
            batches += part_batches
            problems += part_problems
        if (run_count := sum(len(batch.seeds) for batch in batches)) > MAX_RUNS:
            raise SuiteValidationError(
                f"the suite has {run_count:,} runs, and the limit is {MAX_RUNS:,}"
            )
    trained_suite = Suite(title=suite.title, part=suite.trained_parts)
    trained_plan = plan_suite(trained_suite, plugins, source_name, tables)
    log_plan_summary(trained_plan)
    resolved_parts = {part.name: part for part in trained_plan.suite.part}
    parts = [
        resolved_parts.get(part.name) or _resolve_optimizers(part, plugins) for part in suite.part
    ]
    problems += describe_trained_problems(trained_plan)
    return ReplayPlan(
        suite.model_copy(update={"part": parts}), plugins, problems, batches, trained_plan
    )


def execute_replay(plan: ReplayPlan, session: ExecutionSession) -> ReplayData:
    """Train the trained parts of `plan` in `session`, and then replay its batches."""
    if session.scheduler_address and not plan.suite.trained_parts:
        raise UserError(
            f"{format_option('scheduler')} cannot be used with a replay, which trains nothing"
        )
    run_frames, trial_frames, tracebacks = list[pd.DataFrame](), list[pd.DataFrame](), list[str]()
    if (trained_plan := plan.trained_plan).runs:
        session.prepare(trained_plan)
        results = collect_results(trained_plan, session.compute_results(trained_plan.runs), session)
        runs, trials = convert_trained_tables(results)
        run_frames, trial_frames, tracebacks = [runs], [trials], [results.tracebacks]
    session.stop_workers()
    run_rows, trial_rows = replay_batches(
        plan.batches, session.workers, session.debug, session.show_progress
    )
    _logger.info("%s searches replayed.", f"{len(run_rows):,}")
    tracebacks += {row.get("error"): row.get("traceback", "") for row in run_rows}.values()
    trials = concatenate_tables([pd.DataFrame(trial_rows), *trial_frames], REPLAY_TRIAL_COLUMNS)
    if plan.suite.keep_trials == "improving":
        trials = trials[trials["improves"]].reset_index(drop=True)
        trials["fold_scores"] = pd.Series(dtype=TEXT_DTYPE)
    return ReplayData(
        suite=plan.suite,
        manifest=ReplayManifest(
            libraries=environment.get_library_versions(),
            platform=environment.describe_platform(),
            problems=plan.problems,
            objects=plan.plugins.summarize_objects(),
        ),
        runs=concatenate_tables([pd.DataFrame(run_rows), *run_frames], REPLAY_RUN_COLUMNS),
        trials=trials,
        tracebacks="\n".join(filter(None, tracebacks)),
    )


def _resolve_optimizers(part: ReplayPart | SuitePart, plugins: PluginRegistry) -> Any:
    specs = {
        name: resolve_optimizer_spec(part, name, plugins)
        for name in part.optimizers
        if name in part.optimizer
    }
    return part.model_copy(update={"optimizer": part.optimizer | specs})


def _make_run_key(batch: ReplayBatch, seed: int) -> RunKey:
    return RunKey(**batch.keys, seed=seed)
