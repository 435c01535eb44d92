"""Construction of a dataset's evaluation splits, and of its metadata for the manifest."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from bench.custom_metrics import generate_synthetic_predictions
from bench.data.dataset import Dataset
from bench.data.inner_splits import OuterFolds
from bench.data.splits import (
    compute_group_codes,
    compute_time_ranks,
    describe_rare_classes,
    split_rows,
)
from bench.data.table import Fold
from bench.errors import UserError, format_exception
from bench.metrics import Array, Metric, assign_blocks
from bench.plan.run import EvaluationSplit, ResolvedEntry
from bench.storage.manifest import DatasetMetadata, OptimizerKind, SplitMetadata
from bench.suite.base import prefix_error_path
from bench.suite.schema import DatasetSpec, OuterSplitSpec, SplitSpec, SuitePart

_FOLLOW_OUTER_NOTE = (
    "The inner folds separate the same rows as the outer folds, so follow_outer = true is set. "
    "To shuffle them instead, give inner = { folds = 3, shuffle = true }."
)


def resolve_splits(spec: DatasetSpec, part: SuitePart) -> tuple[OuterSplitSpec | None, SplitSpec]:
    """Return the outer and inner split of `spec`, which default to those of `part`.

    The outer split is None if a test file or an OpenML task defines it.
    """
    if spec.test_path is not None and spec.outer is not None:
        raise UserError("`test_path` and `outer` are mutually exclusive: both define the test rows")
    outer = None if spec.has_predefined_test_rows else spec.outer or part.protocol.outer
    return outer, spec.inner or part.protocol.inner


def build_evaluation_splits(
    part: SuitePart, name: str, dataset: Dataset, metrics: dict[str, Metric], primary_metric: str
) -> list[EvaluationSplit]:
    """Return one split of `dataset` for each seed of `part` and each outer fold."""
    spec, (outer, inner) = dataset.spec, resolve_splits(dataset.spec, part)
    if spec.threshold is not None and dataset.task != "binary":
        raise UserError(f"threshold = {spec.threshold!r} does nothing in a {dataset.task} task")
    if spec.time and any(getattr(split, "seed", None) is not None for split in (outer, inner)):
        raise UserError(f"a split's `seed` does nothing with time = {spec.time!r}")
    threshold = (spec.threshold or part.protocol.threshold) if dataset.task == "binary" else 0.5
    if isinstance(outer, SplitSpec) and outer.follow_outer:
        raise UserError("outer: `follow_outer` is only valid in `inner`")

    rows, splits, follows_outer = np.arange(len(dataset.table.y)), [], False
    for seed in part.seeds:
        with prefix_error_path("outer"):
            folds = [] if outer == "none" else split_rows(dataset, outer, rows, seed)
        outer_folds = (
            OuterFolds(dataset, outer, folds, seed) if isinstance(outer, SplitSpec) else None
        )
        for index, fold in enumerate(folds or [None]):
            train = fold.train if fold else rows
            with prefix_error_path("inner"):
                derived_folds = outer_folds and outer_folds.derive_inner_folds(inner, train)
                inner_folds = derived_folds or split_rows(dataset, inner, train, seed)
            follows_outer |= bool(derived_folds)
            splits.append(
                EvaluationSplit(
                    part=part,
                    dataset_name=name,
                    dataset=dataset,
                    metric=metrics[primary_metric],
                    metrics=list(metrics.values()),
                    threshold=threshold,
                    seed=seed,
                    fold=index,
                    outer=fold,
                    inner=inner_folds,
                )
            )
    if follows_outer:  # The stored suite sets `shuffle` explicitly, so it must record this too.
        spec = spec.model_copy(update={"inner": inner.model_copy(update={"follow_outer": True})})
        dataset = replace(dataset, spec=spec, notes=[*dataset.notes, _FOLLOW_OUTER_NOTE])
    test_rows = np.concatenate([split.outer.test if split.outer else rows for split in splits])
    blocks = _assign_jackknife_blocks(dataset, np.unique(test_rows))
    return [replace(split, dataset=dataset, blocks=blocks) for split in splits]


def make_full_data_split(split: EvaluationSplit) -> EvaluationSplit:
    """Return a copy of `split` that trains on all rows and tests none, for an exported model."""
    dataset, rows = split.dataset, np.arange(len(split.dataset.table.y), dtype="int32")
    (outer, inner), folds = resolve_splits(dataset.spec, split.part), []
    if inner.folds == 2 and (getattr(outer, "folds", None) or 0) > 2:
        # Half of the rows favor models that are too small. The outer split shows that 3 folds work.
        inner = inner.model_copy(update={"folds": 3})
    if inner.follow_outer and isinstance(outer, SplitSpec):
        outer_folds = split_rows(dataset, outer, rows, split.seed)
        folds = OuterFolds(dataset, outer, outer_folds, split.seed).derive_inner_folds(inner, rows)
    folds = folds or split_rows(dataset, inner, rows, split.seed)
    return replace(split, outer=Fold(rows, rows[:0]), inner=folds, blocks=None)


def build_dataset_metadata(
    splits: list[EvaluationSplit], members: Iterable[ResolvedEntry] = ()
) -> DatasetMetadata:
    """Return the manifest's metadata for the dataset of `splits`."""
    first = splits[0]
    dataset, table = first.dataset, first.dataset.table
    split_specs = resolve_splits(dataset.spec, first.part)
    fold_count = max(getattr(spec, "folds", None) or 2 for spec in split_specs)
    test_rows = np.concatenate(
        [[], *(split.outer.test for split in splits if split.seed == first.seed and split.outer)]
    )
    return DatasetMetadata(
        part=first.part.name,
        name=first.dataset_name,
        target=str(dataset.spec.target),
        task=dataset.task,
        metric=first.metric.name,
        rows=len(table.y),
        classes=dataset.class_counts,
        columns={
            name: {key: value for key, value in asdict(column).items() if value}
            for name, column in dataset.columns.items()
        },
        notes=dataset.notes,
        warnings=dataset.warnings + describe_rare_classes(dataset.class_counts, fold_count),
        credit=dataset.credit,
        data_sha256=table.data_sha256,
        labels_sha256=table.labels_sha256,
        optimistic=first.outer is None,
        retested=len(np.unique(test_rows)) < len(test_rows),
        splits=[
            SplitMetadata(
                seed=split.seed,
                fold=split.fold,
                sha256=split.outer.rows_sha256,
                train_rows=len(split.outer.train),
                test_rows=len(split.outer.test),
            )
            for split in splits
            if split.outer
        ],
        baseline=_score_constant_baseline(splits),
        probes=_score_synthetic_predictions(dataset, first.metrics),
        train_class_totals=_sum_train_classes(min(splits, key=lambda split: split.seed)),
        optimizer_kinds={member.entry.optimizer: _classify_optimizer(member) for member in members},
        round_parameters={
            member.entry.model: name for member in members if (name := _get_round_parameter(member))
        },
    )


def _classify_optimizer(member: ResolvedEntry) -> OptimizerKind:
    if member.search_inputs:
        return "search"
    return "stopped" if getattr(member.optimizer.load(), "stops", False) else "default"


def _sum_train_classes(split: EvaluationSplit) -> list[float]:
    table, class_count = split.dataset.table, len(split.dataset.classes)
    if not class_count:
        return []
    rows = split.scored_folds[0].train
    return list(map(float, np.bincount(table.y[rows], table.get_weights(rows), class_count)))


def _get_round_parameter(member: ResolvedEntry) -> str | None:
    """Return the name of the model's round count, or the alias by which the suite sets it."""
    schema = member.model.parameters
    aliases = schema.spellings([*member.spec.params, *(member.spec.space or {})])
    return schema.rounds and aliases.get(schema.rounds, schema.rounds)


def _assign_jackknife_blocks(dataset: Dataset, rows: Array) -> Array:
    """Assign the test `rows` to blocks: time intervals, whole groups, or random subsets."""
    spec, blocks = dataset.spec, np.zeros(len(dataset.table.y), dtype="int8")
    codes = (
        compute_time_ranks(dataset)
        if spec.time
        else compute_group_codes(dataset, sort_numerically=False)
    )
    blocks[rows] = assign_blocks(rows if codes is None else codes[rows], spec.time is not None)
    return blocks


def _score_constant_baseline(splits: list[EvaluationSplit]) -> dict[str, float]:
    """Return each metric's mean score for predicting the training mean or class frequencies."""
    metrics, dataset = splits[0].metrics, splits[0].dataset
    table, class_count = dataset.table, len(dataset.classes)
    scores: dict[str, list[float]] = {metric.name: [] for metric in metrics}
    for fold in (fold for split in splits for fold in split.scored_folds):
        y, weight = table.y[fold.train], table.get_weights(fold.train)
        if class_count:
            totals = np.bincount(y, weight, class_count)
            constant = totals[1] / totals.sum() if class_count == 2 else totals / totals.sum()
        else:
            constant = np.average(y, weights=weight)
        prediction = np.broadcast_to(constant, (len(fold.test), *np.shape(constant)))
        for metric in metrics:
            try:
                score = metric.score(
                    table.y[fold.test], prediction, table.get_weights(fold.test), rows=fold.test
                )
            except Exception as error:
                raise UserError(
                    f"the metric {metric.name!r} fails: {format_exception(error)}"
                ) from error
            scores[metric.name].append(score)
    return {
        name: float(np.mean(values)) for name, values in scores.items() if np.isfinite(values).all()
    }


def _score_synthetic_predictions(dataset: Dataset, metrics: list[Metric]) -> dict[str, float]:
    """Score fixed predictions with each custom metric, to detect a later change of its formula."""
    y, scores = dataset.table.y, {}
    for metric in (metric for metric in metrics if metric.source):
        with suppress(Exception):  # A metric need only accept real predictions.
            prediction = generate_synthetic_predictions(y, len(dataset.classes), 0.5)
            scores[metric.name] = metric.score(y, prediction, rows=np.arange(len(y)))
    return {name: score for name, score in scores.items() if np.isfinite(score)}
