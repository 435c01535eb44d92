"""The HTML of a report's blocks, which the interactive page and notebooks share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from html import escape

from bench.report.document import Block, Chart, Section, Table, TrialExplorer
from bench.report.markup import MARKDOWN_PARSER, make_unique, slugify, to_single_line


def escape_text(text: str) -> str:
    """Return plain `text` as one line of HTML."""
    return escape(to_single_line(text))


class HtmlRenderer(ABC):
    """Renders blocks, and lists the ID and title of each top-level section and page in `links`."""

    def __init__(self) -> None:
        self.links: dict[str, str] = {}

    @abstractmethod
    def render_chart(self, chart: Chart) -> str:
        """Return the HTML of `chart`, without its caption."""

    @abstractmethod
    def render_explorer(self, explorer: TrialExplorer) -> str:
        """Return the HTML of `explorer`."""

    def render_blocks(self, blocks: Iterable[Block], depth: int = 0) -> str:
        """Render `blocks`, which are nested in `depth` sections."""
        return "".join(self._render_block(block, depth) for block in blocks if block)

    def _render_block(self, block: Block, depth: int) -> str:
        match block:
            case Table():
                return render_table(block)
            case Chart():
                caption = MARKDOWN_PARSER.renderInline(block.caption)
                return (
                    f"<figure>{self.render_chart(block)}<figcaption>{caption}</figcaption></figure>"
                )
            case TrialExplorer():
                return self.render_explorer(block)
            case Section():
                return self._render_section(block, depth)
        return str(MARKDOWN_PARSER.render(block or ""))

    def _render_section(self, section: Section, depth: int) -> str:
        title, attributes = escape_text(section.title), ""
        if depth == 0 or section.display == "page":
            identifier = make_unique(slugify(section.title), self.links)
            self.links[identifier], attributes = title, f' id="{identifier}"'
        body = self.render_blocks(section.blocks, depth + 1)
        if section.display != "visible":
            return f"<details{attributes}><summary>{title}</summary>{body}</details>"
        heading = "h3" if depth else "h2"
        return f"<section{attributes}><{heading}>{title}</{heading}>{body}</section>"


def render_table(table: Table) -> str:
    """Render `table` in a container that scrolls horizontally."""
    headers = table.headers
    alignments = ["left" if header in table.text_columns else "right" for header in headers]
    # The first column of text names the row.
    name_index = alignments.index("left") if "left" in alignments else 0

    def render_row(tag: str, cells: list[str]) -> str:
        rendered = (
            f'<{tag} class="{"name" if index == name_index else alignment}" '
            f'style="text-align:{alignment}">{MARKDOWN_PARSER.renderInline(cell)}</{tag}>'
            for index, (cell, alignment) in enumerate(zip(cells, alignments, strict=True))
        )
        return f"<tr>{''.join(rendered)}</tr>"

    body = "".join(render_row("td", cells) for cells in table.cells)
    return (
        '<div class="table" style="overflow-x:auto"><table>'
        f"<thead>{render_row('th', headers)}</thead><tbody>{body}</tbody></table></div>"
    )
