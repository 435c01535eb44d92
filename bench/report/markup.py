"""Markdown primitives. User-supplied text must pass through `escape_markdown`."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import count

from markdown_it import MarkdownIt
from tabulate import tabulate

MARKDOWN_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table")
_UNPRINTABLE_PATTERN = re.compile(
    r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]+"
)
# An underscore between letters or digits is not markup, and most parameter names contain one.
_MARKUP_PATTERN = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|^\d+[.)](?= |$)")
_HTML_ENTITIES = {"<": "&lt;", ">": "&gt;"}
_MAX_SLUG_LENGTH = 40


def to_single_line(value: object) -> str:
    """Return `str(value)` with whitespace and control characters collapsed to single spaces."""
    return _UNPRINTABLE_PATTERN.sub(" ", str(value)).strip()


def escape_markdown(value: object) -> str:
    """Return one line of Markdown that renders as the literal characters of `value`."""
    line = re.sub(r"&(?=#?\w+;)", "&amp;", to_single_line(value))
    escaped = _MARKUP_PATTERN.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", line)
    return escaped.translate(str.maketrans(_HTML_ENTITIES))


def to_plain_text(markdown: str) -> str:
    """Return one line of `markdown` without its markup. Code keeps its backticks."""
    (line,) = MARKDOWN_PARSER.parseInline(markdown)
    return "".join(
        f"`{token.content}`" if token.type == "code_inline" else token.content
        for token in line.children or []
    )


def format_code(text: str) -> str:
    """Return `text` as inline code, with a delimiter that is longer than any of its backticks."""
    delimiter, line = "`" * (text.count("`") + 1), to_single_line(text)
    return f"{delimiter} {line} {delimiter}" if "`" in line else f"`{line}`"


def slugify(name: str) -> str:
    """Reduce `name` to characters that are safe in a file name and a URL."""
    slug = "-".join(re.findall(r"[a-z0-9]+", name.lower()))
    return slug[:_MAX_SLUG_LENGTH].strip("-") or "untitled"


def make_unique(name: str, used_names: Collection[str]) -> str:
    """Return `name` or, if `used_names` has it, the first free one of NAME-2, NAME-3, ..."""
    candidates = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate not in used_names)


def format_table(rows: Sequence[dict[str, str]], left: Collection[str] = ()) -> str:
    """Format `rows` as a padded table. Columns named in `left` align left, and others right."""
    if not rows:
        return ""
    headers = list(dict.fromkeys(header for row in rows for header in row))
    return tabulate(
        [[row.get(header, "") for header in headers] for row in rows],
        headers,
        tablefmt="pipe",
        disable_numparse=True,
        colalign=["left" if header in left else "right" for header in headers],
    )


def join_blocks(*blocks: str) -> str:
    """Join the non-empty `blocks` with blank lines."""
    return "\n\n".join(filter(None, blocks))


def join_sentences(*sentences: str) -> str:
    """Join the non-empty `sentences` with spaces."""
    return " ".join(filter(None, sentences))


def join_items(items: list[str], max_items: int = 4, conjunction: str = "and") -> str:
    """Join `items` as "a, b and c", or as "a, b and 5 more" if they exceed `max_items`."""
    if len(items) > max_items:
        items = [*items[: max_items - 1], f"{len(items) - max_items + 1} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_names(names: Iterable[object], max_items: int = 4, conjunction: str = "and") -> str:
    """Escape `names`, and join them with `join_items`."""
    return join_items(list(map(escape_markdown, names)), max_items, conjunction)


def format_list(items: Iterable[str]) -> str:
    """Format the non-empty `items` as a bullet list."""
    return "\n".join(f"- {item}" for item in items if item)


def format_section(heading: str, *blocks: str) -> str:
    """Return `heading` followed by `blocks`, or "" if all `blocks` are empty."""
    return join_blocks(heading, *blocks) if any(blocks) else ""


def format_details(summary: str, *blocks: str) -> str:
    """Wrap `blocks` in a collapsed `<details>` element, or return "" if all are empty."""
    start_tags = f"<details>\n<summary>{summary}</summary>"
    return join_blocks(start_tags, *blocks, "</details>") if any(blocks) else ""
