"""A chart as a deterministic SVG figure for screens, or as a PDF figure for print.

All lengths are in inches. The margins are computed, because Matplotlib's layout engines would
double the rendering time.
"""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from bench.report.charts.palette import GRAY
from bench.report.document import Chart, Panel, Series
from bench.report.markup import to_single_line
from bench.storage.results import FIGURE_SIGNATURE

_SCREEN_WIDTH, _PRINT_WIDTH = 8.8, 6.5
_LINE_HEIGHT, _CHARACTER_WIDTH = 0.2, 0.072
_AXIS_MARGIN, _OUTER_MARGIN = 0.75, 0.14
_MAX_LABEL_LENGTH = 100
_LABEL_WIDTH = 34
"""The number of characters at which a label wraps."""
_MARKERS = "os^DvPX<>p"
_DASH_PATTERNS = ["-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (2.5, 1))]
_COMMON_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.22,
    "grid.color": GRAY,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8.5,
}
_SCREEN_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "boostbench",
    "font.sans-serif": ["DejaVu Sans"],
    "savefig.transparent": True,
    "axes.spines.left": False,
    "xtick.bottom": False,
    "ytick.left": False,
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor"], GRAY),
    **dict.fromkeys(["xtick.color", "ytick.color"], GRAY),
}
_PRINT_STYLE: dict[Any, Any] = {"font.family": "STIXGeneral", "pdf.fonttype": 42}
_COORDINATES_PATTERN = re.compile(r' (?:d|x|y)="[^"]*"')
_EXCESS_DECIMALS_PATTERN = re.compile(r"(?<=\.\d)\d+")


def render_svg(chart: Chart) -> bytes:
    """Return `chart` as SVG with a transparent background, independent of the user's `rcParams`."""
    svg = _save_figure(chart, "svg", dict.fromkeys(["Date", "Creator", "Format", "Type"])).decode()
    return re.sub(r"\s*(<[^>]*>)", _shorten_tag, svg).encode() + FIGURE_SIGNATURE


def render_pdf(chart: Chart) -> bytes:
    """Return `chart` as PDF with embedded serif fonts, and lines that differ without color."""
    return _save_figure(chart, "pdf", {"CreationDate": None})


def _save_figure(chart: Chart, file_format: str, metadata: dict[str, None]) -> bytes:
    is_print, buffer = file_format == "pdf", io.BytesIO()
    style = _COMMON_STYLE | (_PRINT_STYLE if is_print else _SCREEN_STYLE)
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        if not is_print:  # The browser supplies the glyphs that the font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not supp")
        _draw_figure(chart, is_print).savefig(buffer, format=file_format, metadata=metadata)
    return buffer.getvalue()


def _shorten_tag(match: re.Match[str]) -> str:
    """Return the matched tag on one line, with coordinates truncated to one decimal."""
    tag = " ".join(match[1].split())
    tag = _COORDINATES_PATTERN.sub(
        lambda attribute: _EXCESS_DECIMALS_PATTERN.sub("", attribute[0]), tag
    )
    return tag if tag.startswith(("</", "<?")) else f"\n{tag}"


def _draw_figure(chart: Chart, is_print: bool) -> Figure:
    """Draw the panels in row-major order, below the legend."""
    width, panels = _PRINT_WIDTH if is_print else _SCREEN_WIDTH, chart.panels
    column_count = min(chart.column_count, len(panels))
    rows = [panels[start : start + column_count] for start in range(0, len(panels), column_count)]
    labels = _wrap_labels([series.style.name for series in chart.legend])
    label_width, label_height = _measure_labels(labels)
    legend_columns = max(1, int(width / (label_width + 0.65)))
    legend_height = math.ceil(len(labels) / legend_columns) * (label_height + 0.02)
    left = max(_measure_labels(_wrap_labels(panel.y.categories))[0] + 0.45 for panel in panels)
    left, gap = max(left, _AXIS_MARGIN), 0.3 if panels[0].y.categories else _AXIS_MARGIN
    panel_width = (width - left - 0.3 - (column_count - 1) * gap) / column_count
    title_width = int(panel_width / _CHARACTER_WIDTH)
    titles = {panel.title: _wrap_labels([panel.title], title_width)[0] for panel in panels}
    top = _OUTER_MARGIN + (_measure_labels([*titles.values()])[1] if any(titles) else 0)
    bottom = 0.5
    if panels[0].x.categories:  # Their labels are vertical.
        bottom += _measure_labels(_wrap_labels(panels[0].x.categories))[0]
    heights = [_compute_panel_height(chart, row[0]) for row in rows]
    height = legend_height + sum(heights) + len(rows) * (top + bottom)
    figure, y = Figure(figsize=(width, height)), height - legend_height
    for row, panel_height in zip(rows, heights, strict=True):
        y -= top + panel_height
        for column, panel in enumerate(row):
            x = left + column * (panel_width + gap)
            axes = figure.add_axes(
                (x / width, y / height, panel_width / width, panel_height / height)
            )
            axes.set_title(titles[panel.title])
            _draw_panel(axes, panel, is_print)
            _format_axes(axes, panel, tick_count=max(3, int(panel_width / 0.6)))
            if column and panel.y.categories:
                axes.tick_params(labelleft=False)
            # Fixed label positions spare Matplotlib from measuring every tick label.
            axes.xaxis.set_label_coords(0.5, (0.23 - bottom) / panel_height)
            axes.yaxis.set_label_coords((0.2 - (gap if column else left)) / panel_width, 0.5)
        y -= bottom
    if labels:
        handles = [Line2D([], [], **_get_properties(series, is_print)) for series in chart.legend]
        figure.legend(
            handles,
            labels,
            loc="upper center",
            ncols=legend_columns,
            columnspacing=1.2,
            borderaxespad=0,
        )
    return figure


def _wrap_labels(names: Sequence[str], width: int = _LABEL_WIDTH) -> list[str]:
    return [textwrap.fill(to_single_line(name)[:_MAX_LABEL_LENGTH], width) for name in names]


def _measure_labels(labels: list[str]) -> tuple[float, float]:
    """Estimate the width and the height of the largest of `labels`."""
    lines = [label.split("\n") for label in labels or [""]]
    character_count = max(len(line) for label in lines for line in label)
    return character_count * _CHARACTER_WIDTH, max(map(len, lines)) * _LINE_HEIGHT


def _compute_panel_height(chart: Chart, panel: Panel) -> float:
    if not panel.y.categories:
        return 2.6 if len(chart.panels) == 1 else 1.7
    label_height = _measure_labels(_wrap_labels(panel.y.categories))[1]
    return len(panel.y.categories) * max(label_height, chart.row_scale * _LINE_HEIGHT)


def _get_properties(series: Series, is_print: bool) -> dict[str, Any]:
    """Return the `Line2D` properties of `series`."""
    variant = series.style.variant
    dash_pattern = _DASH_PATTERNS[variant % len(_DASH_PATTERNS)] if is_print else "-"
    properties: dict[str, dict[str, Any]] = {
        "points": {"ls": "", "marker": _MARKERS[variant % len(_MARKERS)], "ms": 5},
        "rings": {"ls": "", "marker": "o", "ms": 13, "mfc": "none"},
        "line": {"ls": dash_pattern, "lw": 1.4},
        "dashes": {"ls": "--", "lw": 0.9},
    }
    return {"color": series.style.color} | properties[series.kind]


def _draw_panel(axes: Axes, panel: Panel, is_print: bool) -> None:
    if panel.heat_map is not None:
        axes.imshow(panel.heat_map, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        axes.grid(False)
    for series in panel.series:
        x, y, color = np.asarray(series.x), np.asarray(series.y), series.style.color
        if not x.size:
            continue
        axes.plot(x, y, **_get_properties(series, is_print))
        if series.interval and series.kind == "line":
            axes.fill_between(x, *series.interval, color=color, alpha=0.15, lw=0)
        elif series.interval:
            # One NaN-separated line is much smaller in SVG than one line per point.
            ends = np.column_stack([*series.interval, np.full(len(y), np.nan)]).ravel()
            axes.plot(ends, y.repeat(3), color=color, lw=1.2)
        for label, *point in zip(series.labels, x, y, strict=False):
            axes.annotate(label, (*point,), (5, 4), textcoords="offset points", size=7.5)


def _format_axes(axes: Axes, panel: Panel, tick_count: int) -> None:
    axes.set(xlabel=to_single_line(panel.x.title), ylabel=to_single_line(panel.y.title))
    if names := panel.x.categories:
        axes.set_xticks(range(len(names)), _wrap_labels(names), rotation=90)
    elif panel.x.is_log and axes.dataLim.x1 > 0:
        _set_log_scale(axes, tick_count)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(tick_count, steps=[1, 2, 5, 10]))
    if names := panel.y.categories:
        axes.set_yticks(range(len(names)), _wrap_labels(names))
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.grid(False, axis="y")
    else:
        axes.set_ymargin(0.08)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _set_log_scale(axes: Axes, max_ticks: int) -> None:
    """Make the x axis logarithmic, with decimal tick labels."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for mantissas in (range(1, 10), (1, 2, 5), (1, 3), (1,)):
        candidates = (mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas)
        ticks = [tick for tick in candidates if low <= tick <= high]
        if len(ticks) <= max_ticks:
            break
    axes.xaxis.set_major_locator(FixedLocator(ticks) if len(ticks) > 1 else MaxNLocator(3))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_locator(NullLocator())
