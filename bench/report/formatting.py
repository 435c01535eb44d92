"""The formatting of numbers, differences, verdicts and names."""

import math
from collections.abc import Iterable

from bench.analysis.leaderboard import DatasetLeaderboard, is_bounded
from bench.analysis.pooled import Leaderboard, PooledLeaderboard
from bench.analysis.statistics import PairedDifference
from bench.report.markup import escape_markdown, join_items
from bench.storage.results import StoredResults
from bench.suite.schema import DEFAULT_PART_NAME, Entry

MISSING_VALUE = "–"
_METRIC_DISPLAY_NAMES = {
    "auc": "AUC",
    "logloss": "log loss",
    "f1": "F1",
    "balanced_accuracy": "balanced accuracy",
    "average_precision": "average precision",
    "rmse": "RMSE",
    "mae": "MAE",
    "rmsle": "RMSLE",
    "mape": "MAPE",
    "r2": "R²",
}
_MAX_DECIMAL_PLACES = 12
_MAX_LOG_RATIO = 700
"""`math.expm1` overflows shortly above this value."""


def format_metric_name(metric: str) -> str:
    """Return the display name of `metric`, unescaped."""
    return _METRIC_DISPLAY_NAMES.get(metric, metric)


def format_score_name(leaderboard: DatasetLeaderboard, metric: str | None = None) -> str:
    """Return the display name of `metric`, unescaped, and flagged if no rows were held out."""
    suffix = " (optimistic)" if leaderboard.dataset.optimistic else ""
    return format_metric_name(metric or leaderboard.metric) + suffix


def format_dataset_name(leaderboard: DatasetLeaderboard) -> str:
    """Return the dataset's name, unescaped, and prefixed with its part if the suite has parts."""
    dataset = leaderboard.dataset
    return dataset.name if dataset.part == DEFAULT_PART_NAME else f"{dataset.part}: {dataset.name}"


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_time_fraction(fraction: float) -> str:
    """Return the column header for a `fraction` of the search time."""
    return f"at {fraction:.0%} of the time"


def compute_decimal_places(metric: str, typical_value: float) -> int:
    """Return the decimal places that give `typical_value` of `metric` four significant digits."""
    if is_bounded(metric) or not (math.isfinite(typical_value) and typical_value):
        return 4
    return min(max(0, 3 - math.floor(math.log10(abs(typical_value)))), _MAX_DECIMAL_PLACES)


def format_number(value: float, decimals: int, half_width: float = math.nan, sign: str = "") -> str:
    """Format `value`, with "± `half_width`" if that is finite. `sign` is a format-spec option."""
    if not math.isfinite(value):
        return MISSING_VALUE
    text = f"{value:{sign}z,.{decimals}f}"
    return f"{text} ± {half_width:,.{decimals}f}" if math.isfinite(half_width) else text


def format_quantity(value: float, unit: str = "") -> str:
    """Format a duration, size or ratio with two or three significant digits."""
    if not math.isfinite(value):
        return MISSING_VALUE
    decimals = next((index for index, bound in enumerate([100, 1, 0.1]) if value >= bound), 3)
    return format_number(value, decimals) + unit


def format_metric_value(
    leaderboard: DatasetLeaderboard,
    value: float,
    half_width: float = math.nan,
    sign: str = "",
    metric: str | None = None,
) -> str:
    """Format `value` with the precision of the best entry's `metric` on `leaderboard`."""
    best_score = leaderboard.get_score(leaderboard.best, metric) if leaderboard.best else math.nan
    decimals = compute_decimal_places(metric or leaderboard.metric, best_score)
    return format_number(value, decimals, half_width, sign)


def format_score(leaderboard: DatasetLeaderboard, entry: Entry, metric: str | None = None) -> str:
    """Format the score of `entry` with its confidence interval."""
    score = leaderboard.estimate_score(entry, metric)
    return format_metric_value(leaderboard, score.value, score.get_half_width(), metric=metric)


def format_difference(leaderboard: Leaderboard, gain: PairedDifference) -> str:
    """Format `gain` as a signed difference in the metric, or as a relative change in loss."""
    if isinstance(leaderboard, PooledLeaderboard):
        return format_loss_ratio(-gain.value, gain.half_width, "+")
    difference = leaderboard.get_sign() * gain.value
    return format_metric_value(leaderboard, difference, gain.half_width, "+")


def format_gap(leaderboard: Leaderboard, gap: float, half_width: float = math.nan) -> str:
    """Format `gap`, a negative gain, in the metric's units or as a relative increase in loss."""
    if isinstance(leaderboard, PooledLeaderboard):
        return format_loss_ratio(gap, half_width)
    return format_metric_value(leaderboard, gap, half_width)


def format_loss_ratio(log_ratio: float, half_width: float = math.nan, sign: str = "") -> str:
    """Format `log_ratio` as a relative change, with its interval if `half_width` is known."""
    if math.isnan(log_ratio):
        return MISSING_VALUE
    change, low, high = (
        f"{100 * math.expm1(min(log_ratio + offset, _MAX_LOG_RATIO)):{sign}z,.1f}"
        for offset in (0, -half_width, half_width)
    )
    return f"{change}%" if math.isnan(half_width) else f"{change}% [{low}, {high}]"


def format_verdict(gain: PairedDifference) -> str:
    """Return the verdict on `gain`, with the reason in place of "undecided"."""
    if gain.verdict != "undecided":
        return gain.verdict
    if math.isnan(gain.half_width):
        return "not tested"
    return "not converged" if abs(gain.value) > gain.half_width else "not significant"


def format_significance(text: str, gain: PairedDifference) -> str:
    """Return `text` in bold if `gain` is significant."""
    return f"**{text}**" if gain.verdict in ("better", "worse") else text


def format_ranking_metric(leaderboard: Leaderboard) -> str:
    """Return the escaped name of what `leaderboard` compares: its metric, or the pooled loss."""
    if isinstance(leaderboard, PooledLeaderboard):
        return "loss"
    return escape_markdown(format_metric_name(leaderboard.metric))


def format_name(results: StoredResults, name: str | Entry) -> str:
    """Return the escaped display name of an entry, a model or an optimizer."""
    return escape_markdown(results.suite.get_display_name(name))


def format_name_list(
    results: StoredResults,
    names: Iterable[str | Entry],
    max_items: int = 4,
    conjunction: str = "and",
) -> str:
    """Join the display names of `names` with `join_items`."""
    return join_items([format_name(results, name) for name in names], max_items, conjunction)


def format_latency(leaderboard: Leaderboard, entry: Entry) -> str:
    """Format the prediction time per row of `entry`."""
    return format_quantity(1e6 * leaderboard.get_model_cost(entry, "seconds"), " µs")


def format_model_size(leaderboard: Leaderboard, entry: Entry) -> str:
    """Format the size of the final model of `entry`."""
    return format_quantity(leaderboard.get_model_cost(entry, "bytes") / 1e3, " kB")
