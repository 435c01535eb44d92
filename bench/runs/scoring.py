"""Scores trials on the inner folds, and runs on their test rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from bench.data.table import Fold
from bench.execution.job import FitResult
from bench.execution.scheduler import FitCoroutine
from bench.hashing import compute_hash
from bench.metrics import (
    METRICS,
    Array,
    FoldPredictions,
    Metric,
    Responses,
    compute_jackknife_scores,
    find_best_threshold,
    predict_classes,
    select_jackknife_metrics,
)
from bench.models.base import Training
from bench.models.boosting import EarlyStopping
from bench.optimizers.search import Trial
from bench.plan.run import EvaluationSplit, ResolvedEntry
from bench.types import Row


@dataclass(frozen=True)
class RunResult:
    """The rows of one run in each result table, without the key columns."""

    run_row: Row
    trials: list[Row] = field(default_factory=list)
    jackknife: list[Row] = field(default_factory=list)
    importances: list[Row] = field(default_factory=list)
    curves: list[Row] = field(default_factory=list)
    sizes: list[Row] = field(default_factory=list)
    segments: list[Row] = field(default_factory=list)
    prediction: Array | None = None
    predicted_classes: Array | None = None
    """The predicted class index of each scored row."""
    notes: list[str] = field(default_factory=list)


def evaluate_trial(
    split: EvaluationSplit,
    member: ResolvedEntry,
    record_failure: Callable[[Exception], str],
    trial: Trial,
    fold_indices: range,
) -> FitCoroutine[list[FitResult]]:
    """Add the losses of the inner folds `fold_indices` to `trial`, and return the fits to charge.

    With the first three arguments bound, this function is a `TrialEvaluator`.
    """
    training = member.build_training(member.merge_params(trial.params), split.seed)
    if trial.checkpoint and training.rounds:
        training = replace(training, rounds=min(training.rounds, trial.checkpoint))
    curve_fits: list[FitResult] = []
    if member.spec.keep == "mean" and training.watch:
        rounds, curve_fits = yield from _find_best_mean_round(split, member, training)
        trial.resolved_params = curve_fits[-1].resolved
        params = trial.resolved_params | training.params
        training = replace(training, params=params, rounds=rounds, watch=None, patience=0)
    folds, fits = split.inner[fold_indices.start : fold_indices.stop], []
    if not any(fit.error for fit in curve_fits):
        fits = yield [member.build_fit_job(fold, training) for fold in folds]
    trial.error = next((fit.error for fit in curve_fits + fits if fit.error), trial.error)
    for fold, fit in zip(folds, fits, strict=False):
        if fit.prediction is not None:
            try:
                trial.losses.append(_compute_fold_loss(split, fold, fit.prediction, fit.responses))
            except Exception as error:
                trial.error = record_failure(error)
        if fit.rounds:
            trial.rounds.append(fit.rounds)
        trial.resolved_params = trial.resolved_params or fit.resolved
    return [FitResult(step_seconds=fit.step_seconds) for fit in curve_fits + fits]


def _compute_fold_loss(
    split: EvaluationSplit, fold: Fold, prediction: Array, responses: Responses
) -> float:
    table, metric, rows = split.dataset.table, split.metric, fold.test
    threshold = select_threshold(split, [fold], [prediction]) if metric.needs_classes else None
    weights = table.get_weights(rows)
    score = metric.score(table.y[rows], prediction, weights, threshold, responses, rows)
    if not np.isfinite(score):
        raise ValueError(f"{metric.name} must be finite, got {score} on a validation fold")
    return metric.loss(score)


def _find_best_mean_round(
    split: EvaluationSplit, member: ResolvedEntry, training: Training
) -> FitCoroutine[tuple[int, list[FitResult]]]:
    """Apply early stopping to the inner folds' mean curve. Return the best round and the fits.

    Fits are independent jobs, so they are repeated with twice the rounds until the curve stops.
    """
    assert training.watch and training.rounds
    rounds, all_fits = 2 * training.patience, []
    while True:
        rounds = min(2 * rounds, training.rounds)
        fixed_training = replace(training, rounds=rounds, patience=0)
        fits = yield [member.build_fit_job(fold, fixed_training) for fold in split.inner]
        all_fits += fits
        if any(fit.error for fit in fits):
            return rounds, all_fits
        early_stopping = EarlyStopping(training.watch, training.patience)
        mean_curve = np.mean([fit.curve for fit in fits], axis=0)
        if early_stopping.update(mean_curve) or rounds == training.rounds:
            return early_stopping.best_round, all_fits


def select_threshold(
    split: EvaluationSplit, folds: list[Fold], predictions: Iterable[Array]
) -> float:
    """Return the fixed threshold, or else the best one for `predictions` of the inner `folds`."""
    if not isinstance(split.threshold, str):
        return split.threshold
    rows, table = np.concatenate([fold.test for fold in folds]), split.dataset.table
    metric, prediction = METRICS[split.threshold], np.concatenate(list(predictions))
    return find_best_threshold(metric, table.y[rows], prediction, table.get_weights(rows))


def compute_mean_score(
    split: EvaluationSplit,
    metric: Metric,
    predictions: list[Array],
    threshold: float | None,
    responses: list[Responses] | None = None,
) -> float:
    """Return the mean of `metric` over the scored folds of `split`."""
    folds = _build_fold_predictions(split, predictions, responses)
    scores = [fold.score(metric, threshold) for fold in folds if len(fold.y)]
    return float(np.mean(scores)) if scores else np.nan


def score_test_predictions(
    split: EvaluationSplit,
    predictions: list[Array],
    threshold: float | None,
    responses: list[Responses],
) -> RunResult:
    """Return the scores of a run. `predictions` and `responses` have an item per scored fold."""
    row: Row = {
        metric.name: compute_mean_score(split, metric, predictions, threshold, responses)
        for metric in split.metrics
    }
    if not np.isfinite(score := row[split.metric.name]):
        raise ValueError(f"{split.metric.name} must be finite, got {score} on the test rows")
    prediction, classes = np.concatenate(predictions), None
    row |= {"status": "ok", "threshold": threshold, "predictions_sha256": compute_hash(prediction)}
    if split.dataset.classes:
        classes = np.concatenate(
            [
                predict_classes(fold_prediction, threshold, fold_responses)
                for fold_prediction, fold_responses in zip(predictions, responses, strict=True)
            ]
        )
        row["predicted_classes"] = len(np.unique(classes))
        if not np.array_equal(classes, predict_classes(prediction, threshold)):
            # The estimator's `predict` follows another rule, so no threshold is recorded.
            row |= {"threshold": None, "predictions_sha256": compute_hash(prediction, classes)}

    result = RunResult(row, prediction=prediction, predicted_classes=classes)
    if split.blocks is None:
        return result
    names = select_jackknife_metrics(split.metric.name, split.part.expected_metrics)
    metrics = [metric for metric in split.metrics if metric.name in names]
    folds = _build_fold_predictions(split, predictions, responses)
    return replace(result, jackknife=compute_jackknife_scores(metrics, folds, threshold))


def _build_fold_predictions(
    split: EvaluationSplit, predictions: list[Array], responses: list[Responses] | None
) -> list[FoldPredictions]:
    table, folds = split.dataset.table, []
    for index, (fold, prediction) in enumerate(zip(split.scored_folds, predictions, strict=True)):
        rows, fold_responses = fold.test, responses[index] if responses else None
        blocks = np.zeros(len(rows)) if split.blocks is None else split.blocks[rows]
        weights = table.get_weights(rows)
        folds.append(
            FoldPredictions(table.y[rows], prediction, weights, blocks, fold_responses, rows)
        )
    return folds
