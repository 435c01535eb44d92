"""Executes one run: its searches, then its refit, and returns its rows in the result tables."""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from statistics import median

import numpy as np

from bench.errors import UserError
from bench.execution.cache import FitCache
from bench.execution.scheduler import FitCoroutine
from bench.optimizers.search import SearchState, Trial
from bench.plan.run import EvaluationSplit, ResolvedEntry, Run, SelectedConfig
from bench.runs.refit import RefitResult, build_selected_config, refit_config, refit_run
from bench.runs.scoring import RunResult, compute_mean_score, evaluate_trial, score_test_predictions
from bench.suite.schema import Budget
from bench.types import Row

_MAX_REPORTED_FEATURES = 50


@dataclass
class SearchRunner:
    """Runs each distinct search once, and caches it whole so that its optimizer is not rerun."""

    cache: FitCache
    key_prefix: str
    """A hash of the environment."""
    record_failure: Callable[[Exception], str]
    _completed: dict[str, SearchState] = field(default_factory=dict)

    def run_search(
        self, split: EvaluationSplit, member: ResolvedEntry
    ) -> FitCoroutine[SearchState]:
        """Return the search of `member` on the inner folds of `split`. Errors are stored in it."""
        if not member.requires_search(split):
            return SearchState()
        key = self.key_prefix + member.compute_search_key(split)
        if cached := self._completed.get(key) or self._read_cache(key):
            return self._completed.setdefault(key, cached)
        search, problem = SearchState(), member.build_problem(split)
        budget = Budget(trials=member.trial_limit) if member.trial_limit else split.part.budget
        evaluate = partial(evaluate_trial, split, member, self.record_failure)
        try:
            optimizer = member.create_optimizer(problem)
            yield from search.run_optimizer(optimizer, problem, budget, evaluate)
            search.get_best_trial()  # Raises if no trial succeeded.
        except Exception as error:
            search.error = self.record_failure(error)
        if not (search.error or any(trial.error for trial in search.trials)):
            trials = [vars(trial) for trial in search.trials]
            self.cache.put(key, [trials, sorted(search.charged_step_keys), search.seconds])
        return self._completed.setdefault(key, search)

    def _read_cache(self, key: str) -> SearchState | None:
        trials, step_keys, seconds = self.cache.get(key) or ([], [], 0)
        if trials:
            return SearchState([Trial(**trial) for trial in trials], set(step_keys), seconds)
        return None


def execute_run(
    run: Run, searches: list[SearchState], record_failure: Callable[[Exception], str]
) -> FitCoroutine[RunResult]:
    """Refit and score `run`, given its members' `searches`. An error fails only this run."""
    split, member, test_scores = run.evaluation_split, run.members[0], dict[int, float]()
    search = SearchState() if run.ensemble else searches[0]  # An ensemble has no trials.
    row: Row = {"trials": len(search.trials), "seconds": sum(item.seconds for item in searches)}
    if member.is_search_random and not run.ensemble:
        row["search_seed"] = member.get_search_seed(split)
    try:
        artifact_names = select_artifact_names(split)
        trained = yield from refit_run(run, searches, artifact_names)
        refits = trained.refits
        result = score_test_predictions(
            split, trained.predictions, trained.threshold, trained.responses
        )
        result = replace(result, sizes=_sum_model_sizes(refits) if "size" in artifact_names else [])
        row |= {"seconds": row["seconds"] + trained.seconds, "trees": _count_trees(refits)}
        if run.ensemble:
            components = {"picked": list(map(asdict, trained.picks))} if trained.picks else {}
            row["params"] = _to_json(run.ensemble.model_dump(exclude_none=True) | components)
        else:
            result = _add_model_details(result, refits[0])
        if search.trials:
            *earlier_indices, best_index = search.incumbent_indices
            row["cv_score"] = _to_score(split, search.trials[best_index].loss)
            if split.part.report.anytime and split.outer:
                scores = yield [
                    _score_incumbent(split, member, search.trials[index])
                    for index in earlier_indices
                ]
                test_scores = dict(zip(earlier_indices, scores, strict=True))
                test_scores[best_index] = result.run_row[split.metric.name]
    except Exception as error:
        config = None if run.ensemble else member.fixed_config
        config_row = _build_config_row(config) if config else {}
        result = RunResult(config_row | {"status": "failed", "error": record_failure(error)})
    trial_rows = [
        _build_trial_row(split, member, trial)
        | {"trial": index, "held_out": test_scores.get(index)}
        for index, trial in enumerate(search.trials)
    ]
    return replace(result, run_row=result.run_row | row, trials=trial_rows)


def select_artifact_names(split: EvaluationSplit) -> tuple[str, ...]:
    """Return the artifacts that the report needs: all of them for the first seed's first fold."""
    if not split.part.report.explain:
        return ()
    is_first = (split.seed, split.fold) == (split.part.seeds[0], 0)
    return ("importance", "shap", "learning", "size") if is_first else ("importance",)


def _score_incumbent(
    split: EvaluationSplit, member: ResolvedEntry, trial: Trial
) -> FitCoroutine[float]:
    """Return the test score of a `trial` that was once the best. Its refit is not charged."""
    try:
        refit = yield from refit_config(split, member, build_selected_config(member, trial), ())
    except UserError:  # The anytime curve loses a point, but the run does not fail.
        return math.nan
    predictions = [np.asarray(fit.prediction) for fit in refit.scored_fits]
    responses = [fit.responses for fit in refit.scored_fits]
    return compute_mean_score(split, split.metric, predictions, refit.config.threshold, responses)


def _count_trees(refits: list[RefitResult]) -> int | None:
    """Return the sum over `refits` of the median tree count of their scored folds."""
    counts = [[fit.trees for fit in refit.scored_fits if fit.trees is not None] for refit in refits]
    return sum(int(median(by_fold)) for by_fold in counts if by_fold) if any(counts) else None


def _sum_model_sizes(refits: list[RefitResult]) -> list[Row]:
    """Return one row with the total bytes and prediction latency, if all `refits` have them."""
    sizes = [refit.scored_fits[0].artifacts.get("size") or {} for refit in refits]
    return [{key: sum(size[key] for size in sizes) for key in sizes[0]}] if all(sizes) else []


def _add_model_details(result: RunResult, refit: RefitResult) -> RunResult:
    """Return `result` with the parameters, importances and learning curve of `refit`."""
    first_fit, totals = refit.scored_fits[0], Counter[str]()
    for fit in refit.scored_fits:
        totals.update(fit.artifacts.get("importance"))
    config = replace(refit.config, params=refit.config.params | first_fit.selected_params)
    shap, fold_count = first_fit.artifacts.get("shap") or {}, len(refit.scored_fits)
    curve, rounds = first_fit.artifacts.get("learning") or [], config.rounds or first_fit.rounds
    return replace(
        result,
        run_row=_build_config_row(config) | result.run_row | {"rounds": rounds},
        notes=first_fit.notes,
        importances=[
            {
                "feature": name,
                "importance": _round_significant(total / fold_count),
                "shap": _round_significant(shap.get(name)),
            }
            for name, total in totals.most_common(_MAX_REPORTED_FEATURES)
        ],
        curves=[{"round": round_number, "loss": loss} for round_number, loss in curve],
    )


def _build_config_row(config: SelectedConfig) -> Row:
    resolved = _to_json(config.resolved) if config.resolved else None
    return vars(config) | {"params": _to_json(config.params), "resolved": resolved}


def _build_trial_row(split: EvaluationSplit, member: ResolvedEntry, trial: Trial) -> Row:
    return {
        "status": trial.status,
        "cv_score": _to_score(split, trial.loss),
        "fold_scores": _to_json([_to_score(split, loss) for loss in trial.losses]),
        "seconds": trial.seconds,
        "params": _to_json(member.merge_params(trial.params)),
        "error": trial.error,
    }


def _to_score(split: EvaluationSplit, loss: float | None) -> float | None:
    # `Metric.loss` is its own inverse. Adding 0.0 turns -0.0 into 0.0.
    return None if loss is None else split.metric.loss(loss) + 0.0


def _round_significant(value: float | None) -> float | None:
    return value and float(f"{value:.5g}")


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
