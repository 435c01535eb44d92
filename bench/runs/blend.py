"""Selects the components of a blend: from the trials of a run, or for export."""

from collections import Counter
from dataclasses import replace
from statistics import fmean, median

import numpy as np

from bench.errors import UserError
from bench.execution.job import FitResult
from bench.execution.scheduler import FitCoroutine
from bench.hashing import compute_hash
from bench.metrics import METRICS, Array
from bench.plan.run import BlendComponent, EvaluationSplit, ResolvedEntry, Run, SelectedConfig
from bench.runs.scoring import select_threshold

_LEARNING_RATE = "learning_rate"
_SEED_STRIDE = 1_000_003
"""The offset between the seeds of one trial's refits. It avoids the seeds of other runs."""
_MAX_ROUNDS_GROWTH = 1.4
"""The largest factor by which a blend adds rounds because a refit has more rows than a fold."""


def select_blend_components(
    run: Run, candidates: list[tuple[ResolvedEntry, SelectedConfig]]
) -> FitCoroutine[tuple[list[BlendComponent], list[FitResult]]]:
    """Select the components of a blend from `candidates` by their out-of-fold predictions.

    Returns:
        The components, each with the blend's threshold, and the inner fits of all candidates.
    """
    assert run.ensemble and run.ensemble.picks and run.ensemble.slower
    split, fold_count = run.evaluation_split, len(run.evaluation_split.inner)
    all_fits: list[FitResult] = yield [
        replace(job, exclude_from_progress=True)
        for member, config in candidates
        for job in member.build_inner_jobs(split, config)
    ]
    evaluated = [
        (member, config, all_fits[index * fold_count : (index + 1) * fold_count])
        for index, (member, config) in enumerate(candidates)
    ]
    successful = [item for item in evaluated if not any(fit.error for fit in item[2])]
    if not successful:
        raise UserError(f"an inner fit failed: {next(fit.error for fit in all_fits if fit.error)}")
    predictions = [
        np.concatenate([np.asarray(fit.prediction) for fit in fits]) for *_, fits in successful
    ]
    indices, threshold = _run_greedy_selection(split, predictions, run.ensemble.picks), None
    if split.dataset.task == "binary":
        blended = np.mean([predictions[index] for index in indices], axis=0)
        threshold = select_threshold(split, split.inner, [blended])
    row_ratio = len(split.scored_folds[0].train) / fmean(len(fold.train) for fold in split.inner)
    components = []
    for index, pick_count in Counter(indices).most_common():
        member, config, fits = successful[index]
        if config.rounds:  # A dropped trial's round count came from only some of the folds.
            config = replace(config, rounds=int(median(fit.rounds or 0 for fit in fits)))
        config = replace(config, resolved=config.resolved | fits[0].resolved)
        config = _scale_rounds(member, config, row_ratio, run.ensemble.slower)
        components += _seed_components(
            split, member, replace(config, threshold=threshold), pick_count
        )
    return components, all_fits


def select_export_components(run: Run) -> FitCoroutine[list[BlendComponent]]:
    """Select the components to export, on all rows, from the trials behind `run.picks`.

    Those are the picks of all scored runs. A trial that none of them picked is not trained again.
    """
    spec, members = run.ensemble, {str(member.entry): member for member in run.members}
    assert spec and spec.slower and run.picks
    candidates = {}
    for component in run.picks:
        member = members[component.entry]
        config = _scale_rounds(member, component.choice, row_ratio=1, divisor=1 / spec.slower)
        if default_rate := member.model.default_learning_rate:
            config = replace(config, resolved={_LEARNING_RATE: default_rate} | config.resolved)
        candidates[component.entry, compute_hash(config.params)] = member, config
    export_spec = spec.model_copy(update={"slower": spec.slower * (spec.export_slower or 1)})
    components, _ = yield from select_blend_components(
        replace(run, ensemble=export_spec), list(candidates.values())
    )
    return components


def _seed_components(
    split: EvaluationSplit, member: ResolvedEntry, config: SelectedConfig, pick_count: int
) -> list[BlendComponent]:
    """Return a component with its own seed for each pick, or one if the seed has no effect."""
    training = member.build_refit_training(config, split.seed)
    is_random = bool(training.rounds) and member.model.is_random(training.params)
    seed_counts = Counter(
        (training.seed + _SEED_STRIDE * repeat * is_random) % 2**31 for repeat in range(pick_count)
    )
    return [
        BlendComponent(str(member.entry), config, seed, weight)
        for seed, weight in seed_counts.items()
    ]


def _run_greedy_selection(
    split: EvaluationSplit, predictions: list[Array], pick_count: int
) -> list[int]:
    """Return `pick_count` indices into `predictions` by Caruana's ensemble selection.

    Each step adds the prediction that most improves the mean, with replacement.
    """
    table, metric = split.dataset.table, split.metric
    if metric.needs_classes or metric.name in ("auc", "average_precision"):
        metric = METRICS["logloss"]  # The selection would overfit a step function.
    rows = np.concatenate([fold.test for fold in split.inner])
    y, weights = table.y[rows], table.get_weights(rows)
    indices, total = list[int](), np.zeros_like(predictions[0])
    for size in range(1, pick_count + 1):
        scores = [
            metric.score(y, (total + prediction) / size, weights, rows=rows)
            for prediction in predictions
        ]
        indices.append(int(np.nanargmin(list(map(metric.loss, scores)))))
        total += predictions[indices[-1]]
    return indices


def _scale_rounds(
    member: ResolvedEntry, config: SelectedConfig, row_ratio: float, divisor: float
) -> SelectedConfig:
    """Divide the learning rate of an early-stopped `config` by `divisor`, and add rounds.

    The round count grows with `divisor`, and with `row_ratio`: the refit's rows over those so far.
    """
    if not (config.rounds and member.resolve_early_stopping(config.params)[1]):
        return config
    params, resolved = dict(config.params), dict(config.resolved)
    rate_name = member.model.parameters.spellings(params).get(_LEARNING_RATE, _LEARNING_RATE)
    values = params if rate_name in params else resolved
    if rate_name in values:
        values[rate_name] /= divisor
    factor = min(row_ratio, _MAX_ROUNDS_GROWTH) * (divisor if rate_name in values else 1)
    return SelectedConfig(params, round(config.rounds * factor), resolved)
