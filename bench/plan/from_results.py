"""Plans that reuse stored results: their trial counts, proposals or best configurations."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bench.errors import UserError
from bench.optimizers.fixed import RecordedTrial
from bench.plan.planner import Plan, remove_seed_offsets
from bench.plan.run import BlendComponent, EvaluationSplit, ResolvedEntry, Run, SelectedConfig
from bench.storage.results import ResultData
from bench.storage.tables import KEY_COLUMNS, list_run_keys
from bench.suite.schema import RunKey, Suite
from bench.suite.space import Params
from bench.types import Row


def reuse_trial_counts(plan: Plan, stored: ResultData) -> Plan:
    """Return `plan` with each budget in seconds replaced by the trial count in `stored`."""
    run_rows = _index_run_rows(stored)

    def limit_trials(member: ResolvedEntry, split: EvaluationSplit) -> ResolvedEntry:
        row = run_rows.get(split.get_run_key(member.entry))
        if row is None or split.part.budget.seconds is None:
            return member
        return replace(member, trial_limit=row["trials"])

    return _map_members(plan, limit_trials)


def reuse_proposals(plan: Plan, trials: pd.DataFrame) -> Plan:
    """Return `plan` with each seed-dependent search replaced by its rows in `trials`."""
    indices = trials.groupby(KEY_COLUMNS).indices

    def replace_search(member: ResolvedEntry, split: EvaluationSplit) -> ResolvedEntry:
        rows = trials.take(np.asarray(indices.get(split.get_run_key(member.entry), []), dtype=int))
        if not member.is_search_random or rows.empty:
            return member
        recorded = read_recorded_trials(rows, member.spec.params, split.metric.higher_is_better)
        return replace(member, recorded_trials=recorded, trial_limit=len(recorded))

    return _map_members(plan, replace_search)


def read_recorded_trials(
    rows: pd.DataFrame, fixed_params: Params, higher_is_better: bool
) -> list[RecordedTrial]:
    """Convert one run's rows of a trials table to its optimizer's proposals."""
    trials, sign = [], -1 if higher_is_better else 1
    for text, status, fold_scores in rows[["params", "status", "fold_scores"]].to_numpy():
        params = {
            name: value
            for name, value in json.loads(text).items()
            if (name, value) not in fixed_params.items()
        }
        scores = json.loads(fold_scores) if status == "dropped" else None
        trials.append(RecordedTrial(params, scores and [sign * score for score in scores]))
    return trials


def reuse_best_configs(plan: Plan, stored: ResultData) -> Plan:
    """Return `plan` without searches: each run refits the configuration that `stored` selected."""
    stored_datasets = {
        (dataset.part, dataset.name): dataset for dataset in stored.manifest.datasets
    }
    for dataset in plan.datasets:
        stored_dataset = stored_datasets.get((dataset.part, dataset.name), dataset)
        # A configuration from other splits would have been selected on some of these test rows.
        if stored_dataset.labels_sha256 != dataset.labels_sha256 or not all(
            split in stored_dataset.splits for split in dataset.splits
        ):
            raise UserError(f"{stored.name} has other data or splits for {dataset.name!r}")
    if not stored.manifest.offsets_model_seeds:
        plan = remove_seed_offsets(plan)
    run_rows = _index_run_rows(stored)

    def set_config(member: ResolvedEntry, split: EvaluationSplit) -> ResolvedEntry:
        row = run_rows.get(key := split.get_run_key(member.entry))
        if row is None or not isinstance(row["params"], str):
            raise UserError(f"{stored.name} has no best configuration for {key}")
        if _get_fixed_settings(stored.suite, key) != _get_fixed_settings(plan.suite, key):
            raise UserError(
                f"{stored.name} has other params or another threshold for the model "
                f"{key.model!r}, so its best configurations do not apply to this suite"
            )
        values = {name: value for name, value in row.items() if pd.notna(value)}
        config = SelectedConfig(
            params=json.loads(row["params"]),
            rounds=int(values["rounds"]) if "rounds" in values else None,
            resolved=json.loads(values.get("resolved", "{}")),
            threshold=values.get("threshold"),
        )
        return replace(member, fixed_config=config, estimated_trial_count=0)

    runs = _map_members(plan, set_config).runs
    return replace(plan, runs=[_reuse_blend_components(run, run_rows.get(run.key)) for run in runs])


def read_blend_components(runs: list[Run], stored: ResultData) -> list[BlendComponent]:
    """Return the components that `stored` selected in any of the `runs` of one blend."""
    run_rows = _index_run_rows(stored)
    return [
        component
        for run in runs
        for component in _reuse_blend_components(run, run_rows.get(run.key)).picks or []
    ]


def _reuse_blend_components(run: Run, row: Row | None) -> Run:
    if not (run.ensemble and run.ensemble.use == "blend"):
        return run
    settings = json.loads(row["params"]) if row and isinstance(row["params"], str) else {}
    components = [
        BlendComponent(**fields | {"choice": SelectedConfig(**fields["choice"])})
        for fields in settings.pop("picked", [])
    ]
    entries = {str(member.entry) for member in run.members}
    has_same_members = all(component.entry in entries for component in components)
    if settings != run.ensemble.model_dump(exclude_none=True) or not has_same_members:
        raise UserError(f"the stored results have no blend with the settings of {run.key}")
    return replace(run, picks=components)


def _index_run_rows(stored: ResultData) -> dict[RunKey, Row]:
    rows: Any = stored.runs.to_dict("records")
    return dict(zip(list_run_keys(stored.runs), rows, strict=True))


def _get_fixed_settings(suite: Suite, key: RunKey) -> tuple[Params, float | str]:
    """Return the fixed parameters and the threshold, which a stored configuration includes."""
    part = suite.get_part(key.part)
    threshold = part.dataset[key.dataset].threshold or part.protocol.threshold
    return part.model[key.model].params, threshold


def _map_members(
    plan: Plan, update: Callable[[ResolvedEntry, EvaluationSplit], ResolvedEntry]
) -> Plan:
    runs = [
        replace(run, members=[update(member, run.evaluation_split) for member in run.members])
        for run in plan.runs
    ]
    return replace(plan, runs=runs)
