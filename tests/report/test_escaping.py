"""User-supplied names are rendered as literal text in Markdown and SVG."""

import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from bench.analysis.gate import compare_results
from bench.report.comparison import render_comparison
from bench.report.formats.markdown import render_index, render_markdown
from bench.report.formats.terminal import render_terminal_summary
from bench.report.markup import escape_markdown, format_code, format_table
from bench.report.trained import TrainedReport
from records import build_results, make_noisy_scores

MARKDOWN_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = "=a|b <script>x</script> $\\x$ ../`c`\n# [d](e) 日本"


@pytest.mark.parametrize(
    "name",
    [MARKUP, "_a_", "a_b", "**a**", "- a", "1. a", "a\\|b", "a\\", "&lt;", "~~a~~", "> a", "---"],
)
def test_escaped_name_parses_as_literal_text(name):
    escaped, expected = escape_markdown(name), " ".join(name.split())
    for markdown in (escaped, format_table([{"name": escaped}]), f"## {escaped}"):
        inline = [token for token in MARKDOWN_PARSER.parse(markdown) if token.type == "inline"][-1]
        assert [(token.type, token.content) for token in inline.children] == [("text", expected)]


@pytest.mark.slow
def test_markup_in_names_is_escaped_in_all_outputs():
    scores = {
        f"{MARKUP}/default": make_noisy_scores(0.8, 1),
        f"{MARKUP}/random": make_noisy_scores(0.95, 2),
    }
    scores |= {"b/random": make_noisy_scores(0.9, 3), f"{MARKUP}/optuna": make_noisy_scores(0.9, 4)}
    nan = float("nan")
    trials = [("ok", 0.8, 1.0, 0.79), ("failed", nan, 0.5, nan), ("ok", 0.9, 2.0, 0.85)]
    suite = {"title": MARKUP, "about": MARKUP, "source": MARKUP}
    results = build_results({MARKUP: scores}, trials={f"{MARKUP}/random": trials}, suite=suite)
    report = TrainedReport(results)
    files = render_markdown(report)
    assert f"Recommendation: {' '.join(MARKUP.split())}/" in " ".join(
        render_terminal_summary(report).split()
    )
    documents = [
        files.pop("README.md").decode(),
        render_index({MARKUP: report}),
        render_comparison(compare_results(results, results)),
    ]
    for markdown in documents:
        html = MARKDOWN_PARSER.render(markdown)
        assert not re.search(r'<script|<code>c|href="e"', html)
        assert "=a|b &lt;script&gt;" in html
        assert not re.search(r"(?<!\\)\$", markdown)
    for path, svg in files.items():
        assert re.fullmatch(r"figures/[a-z0-9-]+\.svg", path)
        elements = list(ElementTree.fromstring(svg).iter())
        assert not any(element.tag.endswith("script") for element in elements)
    texts = ElementTree.fromstring(files["figures/score-against-wall-time.svg"]).itertext()
    assert any("=a|b <script>" in text for text in texts)


def test_code_with_backticks_parses_as_literal_code():
    (inline,) = MARKDOWN_PARSER.parseInline(format_code("`a`` b"))
    assert [(token.type, token.content) for token in inline.children] == [("code_inline", "`a`` b")]
