"""A report for a paper: LaTeX tables, PDF figures, the methods, and a document with all of them."""

import re
from collections.abc import Iterable

from markdown_it.tree import SyntaxTreeNode

from bench.report.document import Block, Chart, Report, Section, Table
from bench.report.formats import figures
from bench.report.markup import (
    MARKDOWN_PARSER,
    join_blocks,
    make_unique,
    slugify,
    to_plain_text,
    to_single_line,
)

_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # After a line break or an item, a bracket would start an optional argument.
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "→": r"$\rightarrow$",
    "µ": r"$\mu$",
    "²": "$^2$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
}
_TRANSLATION_TABLE = str.maketrans(_SYMBOLS)
_MINUS_PATTERN = re.compile(r"(?<![\w-])-(?=\d)")
_MAX_CELL_LENGTH = 60
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=1in]{geometry}
\usepackage{booktabs,graphicx}
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
% pdfLaTeX prints a character that its fonts lack as a question mark, and warns.
\makeatletter
\def\UTFviii@undefined@err#1{\PackageWarning{report}{Missing character}?}
\makeatother
% Scales a table down if it is wider than the text.
\newcommand{\fittable}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\sloppy
"""


def render_paper(report: Report, directory: str) -> dict[str, bytes]:
    """Return the files by relative path. `directory` is the result directory in the commands."""
    writer = _LatexWriter()
    *details, methods = report.list_sections(directory)
    body = writer.render_blocks([*report.describe_summary(), *details], "", 0)
    paragraphs = [block for block in methods.blocks if isinstance(block, str)]
    tables = [block for block in methods.blocks if not isinstance(block, str)]
    writer.files["methods.tex"] = f"{writer.render_blocks(paragraphs, '', 1)}\n".encode()
    document = join_blocks(
        _PREAMBLE + r"\begin{document}",
        rf"{{\LARGE {_escape_text(report.title)}\par}}",
        body,
        "\\section*{Methods}\n\\input{methods}",
        writer.render_blocks(tables, "", 1),
        "\\end{document}\n",
    )
    return writer.files | {"report.tex": document.encode()}


class _LatexWriter:
    """Collects a file for each table and each figure in `files`."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._stems: set[str] = set()

    def render_blocks(self, blocks: Iterable[Block], prefix: str, depth: int) -> str:
        """Render `blocks`, nested in `depth` sections. Their files' names start with `prefix`."""
        return join_blocks(*(self._render_block(block, prefix, depth) for block in blocks if block))

    def _render_block(self, block: Block, prefix: str, depth: int) -> str:
        match block:
            case Table():
                path = self._add_file("tables", prefix, block.title, ".tex", _render_table(block))
                return _center(block.title, rf"\fittable{{\input{{{path}}}\unskip}}")
            case Chart():
                path = self._add_file(
                    "figures", prefix, block.title, ".pdf", figures.render_pdf(block)
                )
                size = r"width=\linewidth,height=0.85\textheight,keepaspectratio"
                graphic = _center(block.title, rf"\includegraphics[{size}]{{{path}}}")
                return join_blocks(graphic, _convert_markdown(block.caption))
            case Section():
                prefix = f"{slugify(block.title)}-" if block.display == "page" else prefix
                heading = rf"\{'sub' * min(depth, 2)}section*{{{_escape_text(block.title)}}}"
                return join_blocks(heading, self.render_blocks(block.blocks, prefix, depth + 1))
            case str():
                return _convert_markdown(block)
        return ""

    def _add_file(
        self, directory: str, prefix: str, title: str, suffix: str, content: bytes
    ) -> str:
        self._stems.add(stem := make_unique(f"{directory}/{prefix}{slugify(title)}", self._stems))
        self.files[stem + suffix] = content
        return stem + suffix


def _center(title: str, content: str) -> str:
    caption = rf"\textit{{{_escape_text(title)}}}\\*[0.5ex]"
    return f"\\begin{{center}}\n{caption}\n{content}\n\\end{{center}}"


def _render_table(table: Table) -> bytes:
    """Render a `tabular` environment that needs only the booktabs package."""
    alignments = ("l" if header in table.text_columns else "r" for header in table.headers)
    header_line, *lines = (
        " & ".join(map(_convert_cell, row)) + r" \\" for row in [table.headers, *table.cells]
    )
    start = rf"\begin{{tabular}}{{{''.join(alignments)}}}"
    lines = [start, r"\toprule", header_line, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, ""]).encode()


def _convert_cell(markdown: str) -> str:
    """Convert a table cell. A long one wraps, unless it has a word that would not fit."""
    latex = _convert_node(SyntaxTreeNode(MARKDOWN_PARSER.parseInline(markdown)))
    text = to_plain_text(markdown)
    if len(text) > _MAX_CELL_LENGTH and max(map(len, text.split())) < _MAX_CELL_LENGTH / 2:
        return rf"\parbox[t]{{22em}}{{\raggedright {latex}\strut}}"
    return latex


def _convert_markdown(markdown: str) -> str:
    return _convert_node(SyntaxTreeNode(MARKDOWN_PARSER.parse(markdown))).strip()


def _convert_node(node: SyntaxTreeNode) -> str:
    content = "".join(map(_convert_node, node.children))
    match node.type:
        case "text":
            return _escape_characters(node.content)
        case "code_inline":
            return rf"\texttt{{{_escape_characters(node.content)}}}"
        case "code_block":  # User-supplied text could close a verbatim environment.
            lines = (_escape_characters(line) or r"\mbox{}" for line in node.content.splitlines())
            return "{\\small\\ttfamily\n" + "\\\\\n".join(lines) + "\\par}"
        case "strong":
            return rf"\textbf{{{content}}}"
        case "bullet_list":
            return f"\\begin{{itemize}}\n{content}\\end{{itemize}}"
        case "list_item":
            return f"\\item {content}\n"
    return content


def _escape_text(text: str) -> str:
    return _escape_characters(to_single_line(text))


def _escape_characters(text: str) -> str:
    # Empty braces prevent the ligature that turns two hyphens into a dash.
    return _MINUS_PATTERN.sub("−", text).translate(_TRANSLATION_TABLE).replace("--", "-{}-")
