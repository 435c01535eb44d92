"""A report as one interactive HTML page that embeds its data, style sheet, scripts and Plotly."""

import json
from dataclasses import is_dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from bench.report.document import Chart, Report, TrialExplorer
from bench.report.formats.html import HtmlRenderer, escape_text

PAGE_MARKER = "<!-- Written by boostbench. -->"
_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


class _PageRenderer(HtmlRenderer):
    """Embeds the data of each chart, which charts.js draws."""

    def render_chart(self, chart: Chart) -> str:
        return f'<div class="chart">{_render_json_element(chart)}</div>'

    def render_explorer(self, explorer: TrialExplorer) -> str:
        data = {"score_title": explorer.score_title, "trials": explorer.list_trials()}
        return f'<div class="explorer">{_render_json_element(data)}</div>'


def render_page(report: Report) -> str:
    """Render `report` as a complete HTML document that works offline."""
    renderer, title = _PageRenderer(), escape_text(report.title)
    body = renderer.render_blocks([*report.describe_summary(), *report.list_sections()])
    links = "".join(
        f'<a href="#{identifier}">{label}</a>'
        for identifier, label in ({"top": "Summary"} | renderer.links).items()
    )
    style, chart_script, page_script = (
        files(__package__).joinpath(name).read_text("utf-8")
        for name in ("page.css", "charts.js", "page.js")
    )
    return (
        f'<!doctype html>\n{PAGE_MARKER}\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_SECURITY_POLICY}">'
        f"<title>{title}</title><style>{style}</style></head>"
        f'<body><nav aria-label="Sections">{links}</nav><main><h1>{title}</h1>{body}</main>'
        f"<script>{get_plotlyjs()}</script><script>{chart_script}{page_script}</script>"
        "</body></html>\n"
    )


def _render_json_element(value: Any) -> str:
    """Embed `value` in a JSON `<script>` element that its strings cannot close."""
    content = json.dumps(_to_json_types(value), separators=(",", ":"), allow_nan=False)
    return '<script type="application/json">' + content.replace("<", r"\u003c") + "</script>"


def _to_json_types(value: Any) -> Any:
    """Convert `value` recursively. A float keeps 7 digits, or becomes None if not finite."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _to_json_types(item) for key, item in value.items()}
    if isinstance(value, float | np.floating):
        return float(f"{value:.7g}") if np.isfinite(value) else None
    if isinstance(value, np.generic):
        return value.item()
    is_sequence = np.iterable(value) and not isinstance(value, str)
    return list(map(_to_json_types, value)) if is_sequence else value
