"""Charts of the trials: the values that each optimizer sampled, and their scores."""

import json
from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bench.analysis.leaderboard import DatasetLeaderboard
from bench.metrics import Array
from bench.report.charts.palette import Palette
from bench.report.document import Axis, Chart, Panel, Series, TrialExplorer
from bench.storage.results import StoredResults
from bench.suite.schema import ModelSpec
from bench.suite.space import Dimension, Params, Space, is_number

_BIN_COUNT = 8
_MAX_LISTED_CHOICES = 4
_MAX_TRIALS_PER_MODEL = 1500
"""A chart of more trials shows a seeded sample of this size."""


def build_trial_explorer(
    results: StoredResults, trials: pd.DataFrame, score_title: str
) -> TrialExplorer | None:
    """Return the interactive chart of the `cv_score` of `trials`, if their parameters vary."""
    trials, palette = trials.dropna(subset=["cv_score", "params"]), Palette(results)

    def describe_trial(row: dict[Any, Any]) -> dict[str, Any]:
        style, model = palette.get_optimizer_style(row["optimizer"]), row["model"]
        return {
            "style": asdict(style),
            "score": row["cv_score"],
            "params": json.loads(row["params"]),
            "tooltip": f"{style.name}: trial {row['trial']}, fold {row['fold']}, "
            f"seed {row['seed']}\n{results.suite.get_display_name(model)} on {row['dataset']}",
        }

    def list_trials() -> dict[str, list[dict[str, Any]]]:
        by_model = {}
        for model, rows in trials.groupby("model", sort=False, observed=True):
            sample = rows.sample(min(len(rows), _MAX_TRIALS_PER_MODEL), random_state=0)
            name = results.suite.get_display_name(str(model))
            by_model[name] = list(map(describe_trial, sample.sort_index().to_dict("records")))
        return by_model

    has_search = (trials.groupby("model", observed=True)["params"].nunique() > 1).any()
    return TrialExplorer(score_title, list_trials) if has_search else None


def build_sampled_value_chart(leaderboard: DatasetLeaderboard) -> Chart:
    """Chart a histogram of the values that each optimizer sampled, per model and parameter."""
    samples: dict[str, dict[str, list[Params]]] = {}
    trials = leaderboard.group_by_entry(leaderboard.results.trials)
    for entry in filter(trials.__contains__, leaderboard.entries):
        params_json = trials[entry]["params"].dropna()
        if entry.model in leaderboard.part.model and params_json.nunique() > 1:
            proposals = list(map(json.loads, params_json))
            samples.setdefault(entry.model, {})[entry.optimizer] = proposals
    palette = Palette(leaderboard.results)
    panels = [
        _build_histogram_panel(palette, model, space, by_optimizer)
        for model, by_optimizer in samples.items()
        if (
            space := _build_sampled_space(
                leaderboard.part.model[model], [*chain(*by_optimizer.values())]
            )
        )
    ]
    return Chart(
        "Sampled parameter values",
        panels,
        "Each row is a histogram of the values that an optimizer tried, over all runs.",
        column_count=1,
        row_scale=1.5,
    )


def _build_histogram_panel(
    palette: Palette, model: str, space: Space, proposals: dict[str, list[Params]]
) -> Panel:
    """Return a row for each dimension of `space`, with a step line for each optimizer."""
    lines: dict[str, list[Array]] = {optimizer: [] for optimizer in proposals}
    # Sort by name, because saving and reloading a suite can reorder its dimensions.
    dimensions = sorted(space.items())
    for row, (parameter, dimension) in enumerate(dimensions):
        histograms = {
            optimizer: _compute_histogram(dimension, _get_values(params, parameter))
            for optimizer, params in proposals.items()
        }
        max_frequency = max(histogram.max() for histogram in histograms.values()) or 1
        for optimizer, histogram in histograms.items():
            x = np.linspace(0, 1, len(histogram) + 1).repeat(2)
            heights = np.pad(histogram.repeat(2), 1) / max_frequency
            # The NaN point separates the rows.
            lines[optimizer] += [np.array([x, row + 0.4 - 0.75 * heights]), np.full((2, 1), np.nan)]
    return Panel(
        palette.get_model_style(model).name,
        Axis("position in the range"),
        Axis(categories=[f"{name}: {describe_range(dimension)}" for name, dimension in dimensions]),
        [
            Series("line", palette.get_optimizer_style(optimizer), *np.hstack(points))
            for optimizer, points in lines.items()
        ],
    )


def describe_range(dimension: Dimension, max_choices: int = _MAX_LISTED_CHOICES) -> str:
    """Return plain text such as "0.01 to 0.3 (log)", or the choices of `dimension`."""
    values = [
        f"{value:g}" if isinstance(value, float) else str(value)
        for value in dimension.choices or dimension.bounds
    ]
    if not dimension.choices:
        return " to ".join(values) + (" (log)" if dimension.log else "")
    return ", ".join(values if len(values) <= max_choices else [values[0], "…", values[-1]])


def _get_values(proposals: list[Params], parameter: str) -> list[Any]:
    return [params[parameter] for params in proposals if parameter in params]


def _build_sampled_space(model: ModelSpec, proposals: list[Params]) -> Space:
    """Return the dimensions that vary in `proposals`, widened where `stages` exceed `space`."""
    sampled_space: Space = {}
    for space in [model.space or {}, *(model.stages or [])]:
        for parameter, dimension in space.items():
            values = _get_values(proposals, parameter)
            if parameter not in sampled_space and len(set(map(repr, values))) > 1:
                sampled_space[parameter] = _widen_dimension(dimension, values)
    return sampled_space


def _widen_dimension(dimension: Dimension, values: list[Any]) -> Dimension:
    """Return `dimension` if it contains all `values`, and otherwise a dimension that does."""
    distinct_values = list({repr(value): value for value in values}.values())
    if all(map(dimension.contains, distinct_values)):
        return dimension
    if len(set(map(str, distinct_values))) < 3 or not all(map(is_number, distinct_values)):
        return Dimension(choices=distinct_values)
    low, high = min(distinct_values), max(distinct_values)
    return Dimension(low=low, high=high, log=low > 0 and high / low > 100)


def _compute_histogram(dimension: Dimension, values: list[Any]) -> Array:
    """Return the fraction of `values` per choice, or per equal-width bin, of `dimension`."""
    if dimension.choices:
        counts = np.array([values.count(choice) for choice in dimension.choices])
    else:
        transform = np.log if dimension.log else np.asarray
        low, high = dimension.bounds
        step_count = (high - low) / (dimension.step or 1) + 1
        is_discrete = (dimension.is_integer or dimension.step) and not dimension.log
        bin_count = (
            round(step_count) if is_discrete and step_count <= 2 * _BIN_COUNT else _BIN_COUNT
        )
        counts, _ = np.histogram(transform(values), bin_count, tuple(transform([low, high])))
    return np.asarray(counts / max(len(values), 1))
