"""HTML for Jupyter. It contains no script, so an untrusted notebook displays it too."""

from base64 import b64encode
from collections.abc import Iterable
from typing import Any

from bench.report.document import Block, Chart, Report, Table, TrialExplorer
from bench.report.formats.html import HtmlRenderer, escape_text
from bench.report.markup import escape_markdown, format_list

_DETAILS_NOTE = (
    '`write_html("report.html")` writes the full report, with every comparison, the prediction '
    "errors, the searches and the methods."
)


class _NotebookRenderer(HtmlRenderer):
    def render_chart(self, chart: Chart) -> str:
        from bench.report.formats import figures  # Matplotlib is slow to import.

        data_url = f"data:image/svg+xml;base64,{b64encode(figures.render_svg(chart)).decode()}"
        return f'<img src="{data_url}" alt="{escape_text(chart.title)}" style="max-width:100%">'

    def render_explorer(self, explorer: TrialExplorer) -> str:
        return ""


def render_blocks(blocks: Iterable[Block]) -> str:
    """Render `blocks` as the output of a cell."""
    # Without these classes, MathJax typesets user text between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"{_NotebookRenderer().render_blocks(blocks)}</div>"
    )


def render_summary(report: Report) -> str:
    """Render the title and the summary of `report`."""
    title = f"### {escape_markdown(report.title)}"
    return render_blocks([title, *report.describe_summary(), _DETAILS_NOTE])


def render_inspection(inspection: dict[str, Any]) -> str:
    """Render the result of `inspect`."""
    rows = [
        {"column": escape_markdown(name)}
        | {key: escape_markdown(value) for key, value in column.items()}
        for name, column in inspection["columns"].items()
    ]
    properties = format_list(
        f"**{key}:** {escape_markdown(value)}"
        for key in ("rows", "task", "classes", "positive", "split")
        if (value := inspection.get(key))
    )
    messages = [*inspection["notes"], *inspection.get("warnings", [])]
    messages += [f"run will stop: {question}" for question in inspection.get("questions", [])]
    table = Table("Columns", rows, ["column", "kind", "role"])
    return render_blocks([properties, table, *map(escape_markdown, messages)])
