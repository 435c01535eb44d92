"""The first screen of a report as plain text."""

import re
import textwrap
from itertools import zip_longest

import numpy as np
from rich.cells import cell_len

from bench.report.document import Block, Chart, Report, Table
from bench.report.formatting import format_quantity
from bench.report.markup import join_blocks, to_plain_text, to_single_line

_LINE_WIDTH = 100
_MIN_WRAPPED_WIDTH = 24
_CHART_WIDTH, _CHART_HEIGHT = 70, 6
_SPACE_IN_NUMBER_PATTERN = re.compile(r"(?<=[\d%]) (?=[±\[]|µ?s\b|kB)|(?<=±) |(?<=\.\d,) (?=\S+\])")


def render_terminal_summary(report: Report) -> str:
    """Render the title and the summary of `report`."""
    title = textwrap.fill(to_single_line(report.title), _LINE_WIDTH)
    return join_blocks(title, *map(_render_block, report.describe_summary())) + "\n"


def _render_block(block: Block) -> str:
    if block and isinstance(block, Table):
        return _render_table(block)
    if block and isinstance(block, Chart):
        return _render_chart(block)
    if not isinstance(block, str):
        return ""
    marker = "- " if block.startswith("- ") else ""
    return "\n".join(
        "\n".join(_wrap_text(marker + to_plain_text(line.removeprefix(marker)), indent=len(marker)))
        for line in block.splitlines()
    )


def _wrap_text(text: str, width: int = _LINE_WIDTH, indent: int = 0) -> list[str]:
    lines = textwrap.wrap(
        _SPACE_IN_NUMBER_PATTERN.sub("\N{NO-BREAK SPACE}", text),
        width,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
    )
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]


def _render_table(table: Table) -> str:
    rows = [list(map(to_plain_text, row)) for row in [table.headers, *table.cells]]
    is_text = [header in table.text_columns for header in table.headers]
    widths = _choose_column_widths(list(zip(*rows, strict=True)), is_text)
    wrapped = [list(map(_wrap_text, row, widths)) for row in rows]
    widths = [
        max(cell_len(line) for cell in column for line in [*cell, ""])
        for column in zip(*wrapped, strict=True)
    ]
    wrapped.insert(1, [["-" * width] for width in widths])
    separator = "  " if _is_within_line_width(widths, gap=2) else " "
    return "\n".join(
        separator.join(map(_pad_cell, cells, widths, is_text)).rstrip()
        for row in wrapped
        for cells in zip_longest(*row, fillvalue="")
    )


def _choose_column_widths(columns: list[tuple[str, ...]], is_text: list[bool]) -> list[int]:
    """Fit the columns into a line, first by wrapping headers and then long cells of text."""
    widths = [max(1, *map(cell_len, column)) for column in columns]
    if _is_within_line_width(widths, gap=2):
        return widths
    widths = [max(1, *map(cell_len, [*header.split(), *cells])) for header, *cells in columns]
    if _is_within_line_width(widths, gap=1):
        return widths
    while not _is_within_line_width(widths, gap=2):
        widest = max(range(len(widths)), key=lambda index: widths[index] * is_text[index])
        if not (is_text[widest] and widths[widest] > _MIN_WRAPPED_WIDTH):
            break
        widths[widest] -= 1
    return widths


def _is_within_line_width(widths: list[int], gap: int) -> bool:
    return sum(widths) + gap * (len(widths) - 1) <= _LINE_WIDTH


def _pad_cell(text: str, width: int, is_left_aligned: bool) -> str:
    padding = " " * (width - cell_len(text))
    return text + padding if is_left_aligned else padding + text


def _render_chart(chart: Chart) -> str:
    """Draw the labels of the first panel's points, whose x axis is logarithmic."""
    panel = chart.panels[0]
    points = [
        (label, x, y)
        for series in panel.series
        for label, x, y in zip(
            series.labels, np.asarray(series.x), np.asarray(series.y), strict=False
        )
        if x > 0 and np.isfinite(y)
    ]
    if not points:
        return ""
    labels, x, y = zip(*points, strict=True)
    columns = np.interp(np.log(x), np.log([min(x), max(x)]), [0, _CHART_WIDTH]).round()
    rows = np.interp(y, [min(y), max(y)], [_CHART_HEIGHT - 1, 0]).round()
    lines = [""] * _CHART_HEIGHT
    for column, row, label in sorted(
        zip(columns.astype(int), rows.astype(int), labels, strict=True)
    ):
        lines[row] = f"{lines[row].ljust(column)} {label}"  # Labels that overlap move to the right.
    y_ticks = [f"{max(y):z,.4g}", *[""] * (_CHART_HEIGHT - 2), f"{min(y):z,.4g}"]
    margin = max(map(len, y_ticks))
    x_ticks = "".join(
        format_quantity(tick).ljust(_CHART_WIDTH // 2) for tick in np.geomspace(min(x), max(x), 3)
    )
    title = f"{panel.y.title} against {panel.x.title}. {to_plain_text(chart.caption)}"
    return "\n".join(
        [
            *_wrap_text(to_single_line(title[0].upper() + title[1:])),
            *(f"{tick:>{margin}} |{line}" for tick, line in zip(y_ticks, lines, strict=True)),
            f"{'':{margin}} +{'-' * (_CHART_WIDTH + 3)}",
            f"{'':{margin}}   {x_ticks.rstrip()}",
        ]
    )
