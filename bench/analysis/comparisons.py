"""Comparisons of models and of optimizers, of tuning with its baselines, and of feature sets."""

import math
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Literal

import numpy as np

from bench import catalog
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.pooled import Factor, Leaderboard, PooledLeaderboard, select_balanced_entries
from bench.analysis.statistics import (
    Estimate,
    PairedDifference,
    average_estimates,
    classify_difference,
    classify_interval,
    estimate_effective_comparisons,
)
from bench.storage.manifest import OptimizerKind
from bench.suite.schema import Entry, ModelSpec, SuitePart

AdditionalData = Literal["seeds", "rows", "tables", "rounds"]


@dataclass(frozen=True)
class FactorComparison:
    """The levels of one factor, each the mean of its entries, compared with the best level."""

    factor: Factor
    entries: dict[str, list[Entry]]
    """By level, the best first."""
    gains: dict[str, PairedDifference]
    """Each other level's gain over the best, with simultaneous intervals."""
    seconds: dict[str, float]
    """Each level's mean wall time per run."""
    additional_data: AdditionalData | None
    """The kind of additional data that could resolve the undecided differences, or None."""

    @property
    def leader(self) -> str:
        """The level with the best mean score."""
        return next(iter(self.entries))


def compare_factor_levels(leaderboard: Leaderboard, factor: Factor) -> FactorComparison | None:
    """Compare the levels of `factor`. Return None if fewer than two are comparable."""
    entries = _select_levels(leaderboard, factor)
    if len(entries) < 2:
        return None

    def estimate_gain(name: str, other: str) -> Estimate:
        pairs = zip(entries[name], entries[other], strict=True)
        return average_estimates([leaderboard.estimate_gain(*pair) for pair in pairs])

    leader, *others = entries
    # A difference between single entries is also in the leaderboard, so it has that interval.
    is_single_entry = len(entries[leader]) == 1
    comparison_count = (
        leaderboard.comparison_count
        if is_single_entry
        else estimate_effective_comparisons(list(entries), estimate_gain)
    )
    gains = {
        name: classify_difference(
            estimate_gain(name, leader), leaderboard.tolerance, comparison_count
        )
        for name in others
    }
    # The round limit is part of an optimizer's budget, but is no property of a model.
    unconverged = [
        name
        for name in others
        if factor != "optimizer"
        and gains[name].verdict == "worse"
        and not set(entries[name]).isdisjoint(leaderboard.unconverged_entries)
    ]
    gains |= {name: gains[name].withhold_verdict() for name in unconverged}
    seconds = {
        name: fmean(leaderboard.average_column(entry, "seconds") for entry in entries[name])
        for name in entries
    }
    undecided = [
        estimate_gain(name, leader) for name in others if gains[name].verdict == "undecided"
    ]
    additional_data = recommend_additional_data(leaderboard, undecided, comparison_count)
    if unconverged:
        additional_data = "rounds"
    return FactorComparison(factor, entries, gains, seconds, additional_data)


def recommend_additional_data(
    leaderboard: Leaderboard, undecided: list[Estimate], comparison_count: float
) -> AdditionalData | None:
    """Return "seeds" if unlimited seeds would decide an `undecided` gain at its present size."""
    if not undecided:
        return None
    if leaderboard.missing_draws and any(np.isnan(gain.standard_error) for gain in undecided):
        return "seeds"
    if isinstance(leaderboard, PooledLeaderboard) and leaderboard.generalizes:
        return "tables"
    for gain in undecided:
        min_half_width = (
            gain.get_half_width(comparison_count)
            * leaderboard.estimate_min_standard_error(gain)
            / gain.standard_error
        )
        if classify_interval(gain.value, min_half_width, leaderboard.tolerance) != "undecided":
            return "seeds"
    return "rows"


def _select_levels(leaderboard: Leaderboard, factor: Factor) -> dict[str, list[Entry]]:
    """Return the levels, best first: the searches or, lacking two, the untuned boosters."""
    part = leaderboard.part
    ranked = [entry for entry in leaderboard.ranked if not part.is_pretuned(entry)]
    entries = [entry for entry in part.searched_entries if entry in ranked]
    levels = select_balanced_entries(
        [entry for entry in entries if leaderboard.get_optimizer_kind(entry.optimizer) == "search"],
        factor,
    )
    if factor == "model" and len(levels) < 2:
        levels = select_balanced_entries(
            [entry for entry in entries if entry.model in catalog.BOOSTERS], factor
        )
    return dict(
        sorted(levels.items(), key=lambda item: -fmean(map(leaderboard.get_signed_score, item[1])))
    )


@dataclass(frozen=True)
class BaselineComparison:
    """The mean gain of some entries, each over its untuned baseline."""

    pairs: list[tuple[Entry, Entry]]
    """Each entry with its baseline, where both have a score."""
    unscored_count: int
    control: str
    """The kind of the baselines: "stopped" or "default"."""
    gain: PairedDifference
    seconds: float
    """The entries' mean wall time per run."""
    control_seconds: float
    additional_data: AdditionalData | None


def find_optimizer_by_use(part: SuitePart, use: str) -> str | None:
    """Return the name of the first optimizer whose `use` is this built-in name, or None."""
    names = (entry.optimizer for entry in part.searched_entries)
    return next((name for name in names if part.resolve_optimizer(name) == use), None)


def estimate_tuning_effect(leaderboard: Leaderboard) -> BaselineComparison | None:
    """Compare the searches with the early-stopped defaults or, lacking those, the defaults."""
    over_stopped = _compare_with_baseline(leaderboard, "search", "stopped")
    return over_stopped or _compare_with_baseline(leaderboard, "search", "default")


def estimate_early_stopping_effect(leaderboard: Leaderboard) -> BaselineComparison | None:
    """Compare the early-stopped defaults with the plain defaults."""
    return _compare_with_baseline(leaderboard, "stopped", "default")


def has_early_stopping_confound(leaderboard: Leaderboard, comparison: BaselineComparison) -> bool:
    """Return whether a search in `comparison` stopped early and its baseline did not."""
    part = leaderboard.part
    if comparison.control == "stopped" or not part.protocol.early_stopping:
        return False
    get_rounds = partial(leaderboard.average_column, column="rounds")
    # A model with a fixed round count, or with none, has nothing to stop.
    return any(
        part.model.get(entry.model, ModelSpec()).early_stopping is None
        and abs(get_rounds(entry) - get_rounds(control)) > 0
        for entry, control in comparison.pairs
    )


def estimate_cv_bias(leaderboard: DatasetLeaderboard) -> dict[str, float]:
    """Return, for each optimizer, how much better its CV score is than its held-out score."""
    biases: dict[str, list[float]] = {}
    for entry in leaderboard.part.searched_entries:
        bias = leaderboard.get_sign() * (
            leaderboard.average_column(entry, "cv_score") - leaderboard.get_score(entry)
        )
        if math.isfinite(bias) and not leaderboard.dataset.optimistic:
            biases.setdefault(entry.optimizer, []).append(bias)
    return {optimizer: fmean(values) for optimizer, values in biases.items()}


def _compare_with_baseline(
    leaderboard: Leaderboard, kind: OptimizerKind, control: OptimizerKind
) -> BaselineComparison | None:
    part = leaderboard.part
    # With early stopping switched off, `stopped` trains to the last round and is no baseline.
    entries = [
        entry
        for entry in part.searched_entries
        if leaderboard.get_optimizer_kind(entry.optimizer) != "stopped"
        or _get_early_stopping_rounds(part, entry.model)
    ]
    controls = [
        entry for entry in entries if leaderboard.get_optimizer_kind(entry.optimizer) == control
    ]
    planned = [
        (entry, baseline)
        for entry in entries
        if leaderboard.get_optimizer_kind(entry.optimizer) == kind
        and (baseline := _find_baseline(part, entry, controls))
    ]
    pairs = [pair for pair in planned if all(entry in leaderboard.ranked for entry in pair)]
    if not pairs:
        return None
    gain = average_estimates([leaderboard.estimate_gain(*pair) for pair in pairs])
    # A difference between single entries is also in the leaderboard, so it has that interval.
    comparison_count = leaderboard.comparison_count if len(pairs) == 1 else 1
    difference = classify_difference(gain, leaderboard.tolerance, comparison_count)
    return BaselineComparison(
        pairs=pairs,
        unscored_count=len(planned) - len(pairs),
        control=control,
        gain=difference,
        seconds=fmean(leaderboard.average_column(entry, "seconds") for entry, _ in pairs),
        control_seconds=fmean(leaderboard.average_column(entry, "seconds") for _, entry in pairs),
        additional_data=recommend_additional_data(
            leaderboard, [gain] if difference.verdict == "undecided" else [], comparison_count
        ),
    )


def _find_baseline(part: SuitePart, entry: Entry, controls: list[Entry]) -> Entry | None:
    """Return the first of `controls` with the model of `entry`, or with its library's defaults.

    The library's defaults come first if the model sets starting values for searched parameters,
    because those values are already the result of some tuning.
    """
    spec = part.model.get(entry.model, ModelSpec())
    searched_names = {name for space in [spec.space or {}, *(spec.stages or [])] for name in space}
    same_model = [control for control in controls if control.model == entry.model]
    library_defaults = [
        control
        for control in controls
        if control.model == part.resolve_model(entry.model)
        and not part.model.get(control.model, ModelSpec()).params
    ]
    if searched_names.isdisjoint(spec.params):
        return next(iter(same_model + library_defaults), None)
    return next(iter(library_defaults + same_model), None)


def _get_early_stopping_rounds(part: SuitePart, model: str) -> int:
    model_rounds = part.model.get(model, ModelSpec()).early_stopping
    return part.protocol.early_stopping if model_rounds is None else model_rounds


def find_reference_dataset(
    leaderboard: DatasetLeaderboard, leaderboards: list[DatasetLeaderboard]
) -> DatasetLeaderboard | None:
    """Return the first of `leaderboards` with the same part, labels, splits and metric.

    Return None if that is `leaderboard` itself, or if it has no outer split.
    """
    key = leaderboard.dataset.part, leaderboard.pairing_key, leaderboard.metric
    first = next(
        other
        for other in leaderboards
        if (other.dataset.part, other.pairing_key, other.metric) == key
    )
    return None if first is leaderboard or leaderboard.dataset.optimistic else first


def compare_feature_sets(
    leaderboard: DatasetLeaderboard, reference: DatasetLeaderboard
) -> dict[Entry, PairedDifference]:
    """Return each entry's paired gain over itself on the `reference` dataset."""
    entries = [entry for entry in leaderboard.ranks if entry in reference.ranks]
    return {
        entry: classify_difference(
            leaderboard.estimate_gain(entry, entry, reference=reference),
            reference.tolerance,
            len(entries),
        )
        for entry in entries
    }


def average_feature_set_gains(
    leaderboard: DatasetLeaderboard, reference: DatasetLeaderboard
) -> PairedDifference | None:
    """Return the mean of the entries' gains over `reference`, or None if they share none."""
    gains = [
        leaderboard.estimate_gain(entry, entry, reference=reference)
        for entry in leaderboard.ranks
        if entry in reference.ranks
    ]
    return classify_difference(average_estimates(gains), reference.tolerance, 1) if gains else None
