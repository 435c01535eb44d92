"""A report as README.md, with its pages and SVG figures, and the index of several reports."""

from collections.abc import Iterable, Mapping
from html import escape
from itertools import groupby, takewhile
from urllib.parse import quote

from bench.report.document import Block, Chart, Report, Section, Table, TrialExplorer
from bench.report.markup import (
    escape_markdown,
    format_details,
    format_list,
    format_table,
    join_blocks,
    make_unique,
    slugify,
    to_single_line,
)

REPORT_FILE = "README.md"
_FILE_LINKS = (
    "The settings are in [suite.toml](suite.toml), and every run is in [runs.csv](runs.csv). "
    "`boostbench report DIR --html page.html` writes this report as an interactive page, and "
    "`--paper paper` writes it as LaTeX."
)
_EXPLORER_NOTE = "The interactive page plots each trial against its parameters."


def render_markdown(report: Report) -> dict[str, bytes]:
    """Return the report's files by relative path. The bytes depend only on its results."""
    writer = _MarkdownWriter()
    blocks = [*report.describe_summary(), *report.list_sections(), _FILE_LINKS]
    writer.write_page(REPORT_FILE, report.title, blocks, figure_prefix="")
    return writer.files


class _MarkdownWriter:
    """Collects the pages and figures of one report in `files`."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._stems: set[str] = set()

    def write_page(self, path: str, title: str, blocks: list[Block], figure_prefix: str) -> None:
        body = self._render_blocks(blocks, figure_prefix)
        self.files[path] = f"# {escape_markdown(title)}\n\n{body}\n".encode()

    def _render_blocks(self, blocks: Iterable[Block], figure_prefix: str) -> str:
        """Render `blocks`. `figure_prefix` is empty in README.md, and otherwise names the page."""
        rendered = []
        for are_pages, group in groupby(filter(None, blocks), _is_page):
            texts = [self._render_block(block, figure_prefix) for block in group]
            rendered += [format_list(texts)] if are_pages else texts
        return join_blocks(*rendered)

    def _render_block(self, block: Block, figure_prefix: str) -> str:
        match block:
            case Table():
                return format_table(block.rows, block.text_columns)
            case Chart():
                return self._render_chart(block, figure_prefix)
            case TrialExplorer():
                return _EXPLORER_NOTE
            case Section(display="page"):
                stem = self._reserve_stem(slugify(block.title))
                blocks = [*block.blocks, f"[Back to the summary](../{REPORT_FILE})"]
                self.write_page(f"pages/{stem}.md", block.title, blocks, f"{stem}-")
                return f"[{escape_markdown(block.title)}](pages/{stem}.md)"
            case Section():
                body = self._render_blocks(block.blocks, figure_prefix)
                if block.display == "visible":
                    return join_blocks(f"## {escape_markdown(block.title)}", body)
                return format_details(escape(to_single_line(block.title)), body)
        return block or ""

    def _render_chart(self, chart: Chart, figure_prefix: str) -> str:
        from bench.report.formats import figures  # Matplotlib is slow to import.

        if not (svg := figures.render_svg(chart)):
            return ""
        path = f"figures/{self._reserve_stem(figure_prefix + slugify(chart.title))}.svg"
        self.files[path] = svg
        image = f"![{escape_markdown(chart.title)}]({'../' if figure_prefix else ''}{path})"
        return join_blocks(image, chart.caption)

    def _reserve_stem(self, name: str) -> str:
        self._stems.add(stem := make_unique(name, self._stems))
        return stem


def _is_page(block: Block) -> bool:
    return isinstance(block, Section) and block.display == "page"


def render_index(reports_by_directory: Mapping[str, Report]) -> str:
    """Render the index of a directory of reports: each one's summary, up to its chart."""
    blocks = ["# Reports", "Each summary is generated from the results in its directory."]
    for directory, report in sorted(reports_by_directory.items()):
        blocks.append(f"## [{escape_markdown(report.title)}]({quote(directory)}/{REPORT_FILE})")
        for block in takewhile(lambda item: not isinstance(item, Chart), report.describe_summary()):
            if isinstance(block, str):
                blocks.append(block)
            elif isinstance(block, Table):
                blocks.append(format_table(block.rows, block.text_columns))
    return join_blocks(*blocks) + "\n"
