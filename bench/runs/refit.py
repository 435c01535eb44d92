"""Refits the configurations that a run's searches selected, and combines them in an ensemble."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from bench.errors import UserError
from bench.execution.job import FitResult, charge_new_steps
from bench.execution.scheduler import FitCoroutine
from bench.metrics import Array, Responses
from bench.optimizers.search import SearchState, Trial
from bench.plan.run import BlendComponent, EvaluationSplit, ResolvedEntry, Run, SelectedConfig
from bench.runs.blend import select_blend_components
from bench.runs.scoring import select_threshold
from bench.runtime.ensemble import PredictionAggregator, StackingModel, stack_columns
from bench.timing import Stopwatch

_MIN_BLEND_CANDIDATES, _MAX_BLEND_CANDIDATES = 4, 30
"""The number of trials that each search offers to a blend. A weak trial can still improve it."""


@dataclass(frozen=True)
class RefitResult:
    """The fits of one member's selected configuration."""

    member: ResolvedEntry
    config: SelectedConfig
    """The configuration, with its threshold."""
    scored_fits: list[FitResult]
    """One fit for each scored fold."""
    inner_fits: list[FitResult]
    """One fit for each inner fold, if a threshold or a stacking model is fitted on them."""


@dataclass(frozen=True)
class TrainedRun:
    """The final model of a run: one refit, or an ensemble of several."""

    refits: list[RefitResult]
    combiner: PredictionAggregator
    threshold: float | None
    seconds: float
    """The time in addition to that of the searches."""
    picks: list[BlendComponent] | None = None
    is_ensemble: bool = True

    @property
    def predictions(self) -> list[Array]:
        """The combined prediction for each scored fold."""
        return [
            self.combiner(
                [np.asarray(fit.prediction) for fit in fits], [fit.responses for fit in fits]
            )
            for fits in zip(*(refit.scored_fits for refit in self.refits), strict=True)
        ]

    @property
    def responses(self) -> list[Responses]:
        """The estimator's responses for each scored fold. They are empty for an ensemble."""
        return [{} if self.is_ensemble else fit.responses for fit in self.refits[0].scored_fits]


def refit_run(
    run: Run, searches: list[SearchState], artifact_names: tuple[str, ...]
) -> FitCoroutine[TrainedRun]:
    """Refit the best trial of each of `searches`, once for each seed of an ensemble."""
    split, method = run.evaluation_split, run.ensemble.use if run.ensemble else "mean"
    if method == "blend":
        return (yield from _refit_blend(run, searches, artifact_names))
    seeds = run.ensemble.seeds if run.ensemble else None
    tunes_joint_threshold = isinstance(split.threshold, str) and method == "mean"
    needs_inner_fits = bool(run.ensemble) and (method == "stack" or tunes_joint_threshold)
    refits: list[RefitResult] = yield [
        refit_config(
            split, seeded, _rank_configs(member, search)[0], artifact_names, needs_inner_fits
        )
        for member, search in zip(run.members, searches, strict=True)
        for seeded in list(map(member.with_seed, seeds or [])) or [member]
    ]
    seconds = _compute_refit_seconds(searches, refits)
    thresholds = [refit.config.threshold for refit in refits]
    combiner = PredictionAggregator(method, thresholds, [1] * len(refits))
    inner_predictions = [
        [np.asarray(fit.prediction) for fit in fits]
        for fits in zip(*(refit.inner_fits for refit in refits), strict=True)
    ]
    if method == "stack":
        stopwatch = Stopwatch()
        combiner = replace(combiner, stack=fit_stacking_model(split, inner_predictions))
        seconds += stopwatch.get_elapsed_seconds()
    threshold = thresholds[0]
    if run.ensemble and split.dataset.task == "binary":
        combined = map(combiner, inner_predictions)
        threshold = 0.5 if method == "vote" else select_threshold(split, split.inner, combined)
    return TrainedRun(refits, combiner, threshold, seconds, is_ensemble=bool(run.ensemble))


def refit_config(
    split: EvaluationSplit,
    member: ResolvedEntry,
    config: SelectedConfig,
    artifact_names: tuple[str, ...],
    needs_inner_fits: bool = False,
) -> FitCoroutine[RefitResult]:
    """Train `config` on all training rows. Without an outer split, use its inner fits instead."""
    inner_jobs = member.build_inner_jobs(split, config)
    tunes_threshold = isinstance(split.threshold, str) and config.threshold is None
    jobs = list(inner_jobs) if tunes_threshold or needs_inner_fits else []
    inner_count = len(jobs)
    if split.outer:
        training = member.build_refit_training(config, split.seed)
        jobs.append(member.build_fit_job(split.outer, training, artifact_names))
    else:
        importance_only = tuple(name for name in artifact_names if name == "importance")
        jobs += [
            replace(job, artifact_names=importance_only if index else artifact_names)
            for index, job in enumerate(inner_jobs)
        ]
    fits: list[FitResult] = yield jobs
    if error := next((fit.error for fit in fits if fit.error), None):
        raise UserError(f"the final fit failed: {error}")
    inner_fits, scored_fits = fits[:inner_count], fits[inner_count:]
    if split.dataset.task == "binary" and config.threshold is None:
        predictions = (np.asarray(fit.prediction) for fit in inner_fits)
        config = replace(config, threshold=select_threshold(split, split.inner, predictions))
    return RefitResult(member, config, scored_fits, inner_fits)


def build_selected_config(member: ResolvedEntry, trial: Trial) -> SelectedConfig:
    """Return the configuration that refits `trial`, with the median of its folds' best rounds."""
    rounds = int(median(trial.rounds)) if trial.rounds else None
    return SelectedConfig(member.merge_params(trial.params), rounds, trial.resolved_params)


def _rank_configs(member: ResolvedEntry, search: SearchState) -> list[SelectedConfig]:
    """Return the finished trials of `search`, best first. If they are few, add dropped trials."""
    if search.error:
        raise UserError(search.error)
    if not search.trials:
        return [member.fixed_config or SelectedConfig(member.merge_params({}))]
    finished = [trial for trial in search.trials if trial.loss is not None]
    ranked = sorted(finished, key=lambda trial: trial.loss or 0)[:_MAX_BLEND_CANDIDATES]
    dropped = [
        trial for trial in search.trials if trial.status == "dropped" and not trial.checkpoint
    ]
    ranked += dropped[: max(_MIN_BLEND_CANDIDATES - len(ranked), 0)]
    return [build_selected_config(member, trial) for trial in ranked]


def _compute_refit_seconds(
    searches: list[SearchState], refits: list[RefitResult], other_fits: Iterable[FitResult] = ()
) -> float:
    """Return the time of the steps of `refits` and `other_fits` that no search has charged."""
    charged_keys = set[str]().union(*(search.charged_step_keys for search in searches))
    fits = [fit for refit in refits for fit in refit.inner_fits + refit.scored_fits]
    return charge_new_steps(charged_keys, [*other_fits, *fits])


def fit_stacking_model(split: EvaluationSplit, predictions: list[list[Array]]) -> StackingModel:
    """Fit the linear meta-model on out-of-fold `predictions`, indexed by inner fold and member."""
    from sklearn.linear_model import LinearRegression, LogisticRegression

    table, has_classes = split.dataset.table, bool(split.dataset.classes)
    rows = np.concatenate([fold.test for fold in split.inner])
    X = np.concatenate([stack_columns(by_member, has_classes) for by_member in predictions])
    model = LogisticRegression(max_iter=1000) if has_classes else LinearRegression(positive=True)
    with threadpool_limits(1):
        model.fit(X, table.y[rows], sample_weight=table.get_weights(rows))
    return StackingModel(
        np.atleast_2d(model.coef_).tolist(),
        np.ravel(model.intercept_).tolist(),
        model.classes_.tolist() if has_classes else [],
    )


def _refit_blend(
    run: Run, searches: list[SearchState], artifact_names: tuple[str, ...]
) -> FitCoroutine[TrainedRun]:
    components, selection_fits = run.picks, list[FitResult]()
    if components is None:
        pairs = list(zip(run.members, searches, strict=True))
        pairs = [(member, search) for member, search in pairs if not search.error] or pairs
        candidates = [
            (member, config) for member, search in pairs for config in _rank_configs(member, search)
        ]
        components, selection_fits = yield from select_blend_components(run, candidates)
    split, members = run.evaluation_split, {str(member.entry): member for member in run.members}
    artifact_names = tuple(name for name in artifact_names if name in ("saved", "size"))
    refits: list[RefitResult] = yield [
        refit_config(
            split,
            members[component.entry].with_seed(component.seed),
            component.choice,
            artifact_names,
        )
        for component in components
    ]
    weights = [component.weight for component in components]
    combiner = PredictionAggregator("mean", [None] * len(components), weights)
    seconds = _compute_refit_seconds(searches, refits, selection_fits)
    return TrainedRun(refits, combiner, components[0].choice.threshold, seconds, components)
