"""Read delimited text files, and locate the header and footer of a text file or a worksheet.

Python's `csv` module defines the parsing rules. Arrow's faster parser reads large, regular files.
"""

import codecs
import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bench.errors import UserError
from bench.runtime.io.datetimes import DATE_PATTERN, TIME_PATTERN
from bench.runtime.io.files import RawTable, check_column_count, detect_encoding
from bench.runtime.io.numbers import get_common_decimal_separator, infer_decimal_separator
from bench.runtime.io.options import Reading
from bench.runtime.io.spool import MIN_SPOOLED_BYTES, Spool
from bench.runtime.io.text import ALWAYS_MISSING, NA_TOKENS, PADDING

TextRow = Sequence[str]
Records = Iterator[tuple[int, list[str]]]  # The number of each row's last line, and the row.

HEAD_ROW_COUNT = 100  # The leading rows that are searched for titles and the header.
TAIL_ROW_COUNT = 30  # The trailing rows that are searched for a footer.
_LARGE_BYTES = 2**20  # Arrow's parser is tried on files above this size.
_SAMPLE_SIZE = 2**16
_BATCH_CELL_COUNT = 2**19
_NULL_VALUES = [*ALWAYS_MISSING, *NA_TOKENS, *map(str.upper, NA_TOKENS), "None", " "]
_FOOTNOTE_PATTERN = re.compile(
    r"(?i)(sources?|(foot)?notes?|quelle|fuente|fonte|bron)\s*:|[*#©†]|\(\d+ rows?\b"
)
_NUMBER_OR_DATE_PATTERN = re.compile(
    rf"[-+−($€£ ]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)%€ ]*|{DATE_PATTERN}|{TIME_PATTERN}"
)


def read_delimited(path: Path, options: Reading, verbatim: bool = False) -> RawTable:
    """Read `path` as strings. Unless `verbatim`, Arrow parses a large file's float columns."""
    encoding = codecs.lookup(options.encoding or detect_encoding(path)).name
    is_utf8 = encoding in ("ascii", "utf-8", "utf-8-sig")
    skip_count = options.skip_rows or 0
    spool = Spool() if verbatim and path.stat().st_size > MIN_SPOOLED_BYTES else None
    with path.open(encoding="utf-8-sig" if is_utf8 else encoding) as file:
        dialect = _sniff_dialect(
            _skip_lines(file, skip_count).read(_SAMPLE_SIZE), options.separator
        )
        separator = dialect["delimiter"]
        records = _iter_records(file, dialect, skip_count)
        non_blank = (record for record in records if not is_blank_row(record[1]))
        head = list(islice(non_blank, HEAD_ROW_COUNT))
        layout = find_layout([row for _, row in head], options)
        names, notes = layout.names, layout.notes
        file_decimal = get_common_decimal_separator(layout.decimals)
        data_line_index = head[layout.data_start - 1][0] if layout.data_start else skip_count
        table = None
        if is_utf8 and separator != " " and len(names) > 1 and path.stat().st_size > _LARGE_BYTES:
            decimal = options.decimal or file_decimal or "."
            # Integer columns remain strings, because they may be identifiers.
            float_indices = {
                index
                for index, column_decimal in enumerate(layout.decimals[: len(names)])
                if column_decimal == decimal and names[index] not in options.categorical
            }
            read = partial(
                _read_with_arrow, path, spool, dialect, data_line_index, len(names), decimal
            )
            table = (read(float_indices) if float_indices and not verbatim else None) or read(set())
        if table is None:
            records = _drop_footer(_iter_records(file, dialect, data_line_index), len(names), notes)
            table = _collect_records(records, names, separator, spool)
    frame: pd.DataFrame = table.to_pandas(split_blocks=True, self_destruct=True)
    frame.columns = pd.Index(names)
    if not options.encoding and not encoding.startswith(("ascii", "utf")):
        notes.insert(0, f"The text is read as {encoding}; `encoding` overrules this.")
    return RawTable(
        frame, separator=separator, decimal=file_decimal, notes=notes, spool=spool or Spool()
    )


def _skip_lines(file: TextIO, line_count: int) -> TextIO:
    """Rewind `file`, and advance it past its first `line_count` lines."""
    file.seek(0)
    for _ in range(line_count):
        if not file.readline():
            break
    return file


def _sniff_dialect(sample: str, separator: str | None) -> dict[str, Any]:
    """Return the `csv.reader` options for `sample`. A given `separator` overrides detection."""
    import clevercsv

    lines = sample.replace("\0", "").split("\n")  # The sniffer rejects NUL.
    lines = [line for line in lines[:-1][:HEAD_ROW_COUNT] or lines if line.strip()]
    # Prefer the delimiters that occur on every line, because numbers and dates contain commas too.
    present = set(sample).intersection(",;\t|")
    candidates = separator or (present or {" "}).intersection(*lines) or present or ","
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=sorted(candidates))
    if dialect is None and len(candidates) > 1:
        raise UserError(f"the delimiter could be any of {sorted(candidates)}; set `separator`")
    delimiter = separator or (dialect and dialect.delimiter) or ","
    has_single_quotes = dialect and dialect.quotechar == "'" and f"{delimiter}'" in sample
    return {
        "delimiter": delimiter,
        "quotechar": "'" if has_single_quotes else '"',
        "escapechar": "\\" if dialect and dialect.escapechar == "\\" else None,
    }


def _iter_records(file: TextIO, dialect: dict[str, Any], skip_count: int) -> Records:
    lines: Iterable[str] = _skip_lines(file, skip_count)
    separator, quote = re.escape(dialect["delimiter"]), dialect["quotechar"]
    if is_space_aligned := dialect["delimiter"] == " ":
        lines = (line.strip() + "\n" for line in lines)
    # `csv` does not recognize the quotes of a cell that is surrounded by spaces.
    padding = re.compile(f'(?<=[^"]") +(?={separator}|$)|(?:^|(?<={separator})) +(?={quote})')
    lines = (padding.sub("", line) if quote in line and " " in line else line for line in lines)
    reader = csv.reader(lines, **dialect, skipinitialspace=is_space_aligned, strict=True)
    line_number = skip_count
    try:
        for row in reader:
            line_number = skip_count + reader.line_num
            yield line_number, row
    except csv.Error as error:
        raise UserError(
            f"the row at line {line_number + 1} has an unexpected or unclosed quote, or the file "
            f"is truncated ({error})"
        ) from None


def _drop_footer(records: Records, column_count: int, notes: list[str]) -> Records:
    """Yield the `records` above the footer. If there is a footer, append a note to `notes`."""
    tail = deque(islice(records, TAIL_ROW_COUNT))
    for record in records:
        tail.append(record)
        yield tail.popleft()
    while tail and not tail[-1][1]:
        tail.pop()
    footer_row_count, footer_notes = count_footer_rows([row for _, row in tail], column_count)
    notes += footer_notes
    yield from islice(tail, len(tail) - footer_row_count)


def _collect_records(
    records: Records, names: list[str], separator: str, spool: Spool | None
) -> pa.Table:
    """Build a table of strings from `records`, in batches to limit memory use."""
    column_count = len(names)

    def resize_row(line_number: int, row: list[str]) -> list[str]:
        can_trim = is_blank_row(row[column_count:])
        if not can_trim or not (is_blank_row(row) or is_blank_row(names[len(row) :])):
            raise UserError(
                f"line {line_number} must have {column_count} cells, got {len(row)} "
                f"({separator.join(row)[:60]!r}); the file is truncated or corrupt, or needs "
                f"`skip_rows` or a `separator` other than {separator!r}"
            )
        return row[:column_count] + [""] * (column_count - len(row))

    if column_count > 1:  # In a single-column file, an empty line is a row with a blank cell.
        records = (
            record for record in records if len(record[1]) > 1 or not is_blank_row(record[1])
        )
    rows = (row if len(row) == column_count else resize_row(line, row) for line, row in records)
    schema = pa.schema(dict.fromkeys(map(str, range(column_count)), pa.large_string()))

    def iter_batches() -> Iterator[pa.RecordBatch]:
        while batch := list(islice(rows, max(HEAD_ROW_COUNT, _BATCH_CELL_COUNT // column_count))):
            yield pa.record_batch(list(zip(*batch, strict=True)), schema=schema)

    return (spool.store_batches if spool else pa.Table.from_batches)(iter_batches(), schema)


def _read_with_arrow(
    path: Path,
    spool: Spool | None,
    dialect: dict[str, Any],
    skip_count: int,
    column_count: int,
    decimal: str,
    float_indices: set[int],
) -> pa.Table | None:
    """Read `path` with Arrow, or return None if it has a footer or any irregular row."""
    types = {
        str(index): pa.float64() if index in float_indices else pa.large_string()
        for index in range(column_count)
    }
    quote = dialect["quotechar"]
    try:
        with pa.OSFile(str(path)) as file:
            table = (pyarrow.csv.open_csv if spool else pyarrow.csv.read_csv)(
                file,
                pyarrow.csv.ReadOptions(
                    skip_rows=skip_count,
                    column_names=list(types),
                    block_size=max(2**20, 4096 * column_count),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect["delimiter"],
                    quote_char=quote,
                    escape_char=dialect["escapechar"] or False,
                    newlines_in_values=True,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types, null_values=_NULL_VALUES, decimal_point=decimal
                ),
            )
            table = spool.store_batches(table, table.schema) if spool else table
            tail = file.read_at(_SAMPLE_SIZE, max(0, file.size() - _SAMPLE_SIZE))
    except ValueError:
        return None
    texts = (table.column(index) for index in range(column_count) if index not in float_indices)
    tail_lines = tail.decode(errors="replace").splitlines()[-TAIL_ROW_COUNT:]
    tail_rows = [line.split(dialect["delimiter"]) for line in tail_lines]
    has_unclosed_quote = tail_lines[-1].count(quote) % 2
    has_footer, _ = count_footer_rows(tail_rows, column_count)
    if has_unclosed_quote or has_footer or any(_is_misquoted(text, quote, spool) for text in texts):
        return None
    return table


def _is_misquoted(text: pa.ChunkedArray, quote: str, spool: Spool | None) -> bool:
    """Return whether Arrow may have misparsed a quote in `text`.

    It joins the lines that follow an unclosed quote, and keeps a quote that follows a space.
    """
    if spool:
        spool.release_pages()
    content = b"".join(chunk.buffers()[2] or b"" for chunk in text.chunks)
    may_match = any(character in content for character in (b"\n", b"\r", quote.encode()))
    return may_match and bool(pc.any(pc.match_substring_regex(text, f"[\r\n]|^ +{quote}")).as_py())


@dataclass(frozen=True)
class HeaderLayout:
    """The result of `find_layout`."""

    names: list[str]
    data_start: int  # The index in `head` of the first data row.
    decimals: list[str | None]  # Each column's decimal separator, if it is unambiguous.
    notes: list[str]


def find_layout(head: Sequence[TextRow], options: Reading) -> HeaderLayout:
    """Find the titles and the header in `head`, the first non-blank rows after `skip_rows`."""
    if not head:
        suffix = f" after `skip_rows` = {options.skip_rows}" if options.skip_rows else ""
        raise UserError(f"the table is empty{suffix}")
    rows = [[cell.strip(PADDING) for cell in row] for row in head]
    is_inferred = options.skip_rows is None
    title_count = _count_title_rows(rows) if is_inferred and not options.columns else 0
    names = options.columns or rows[title_count]
    data_start = title_count + (rows[title_count] == names)
    data_rows = rows[data_start:]
    if is_inferred and not options.columns and _is_data_row(names, data_rows):
        raise UserError(
            f"the table appears to have no header: its first row is {_format_row(names)}; set "
            "`columns` to the column names, or set `skip_rows` if that row is the header"
        )
    if is_inferred and data_rows and _is_second_header(data_rows[0], data_rows[1:]):
        raise UserError(
            f"the row {_format_row(data_rows[0])} appears to contain names or units, not data; "
            "delete it, or set `skip_rows` to the number of rows above the header "
            "(with `columns`, above the data)"
        )
    decimals = [infer_decimal_separator(column) for column in _collect_columns(data_rows)]
    note = (
        f"Rows above the header, from {_format_row(rows[0])}, are left out; "
        "`skip_rows` overrules this."
    )
    return HeaderLayout(list(names), data_start, decimals, [note] if title_count else [])


def is_blank_row(row: TextRow) -> bool:
    """Return whether `row` has only padding and delimiters. Also enforce the column limit."""
    check_column_count(len(row))
    return not any(cell.strip(PADDING + ",;") for cell in row)


def count_footer_rows(tail: Sequence[TextRow], column_count: int) -> tuple[int, list[str]]:
    """Return the number of footer rows (such as a source line) that end `tail`, and a note.

    A footer is prose that does not fill a row. It must follow a blank row or start like a
    footnote, because otherwise it could be a truncated data row.
    """
    footer_row_count, notes = 0, list[str]()
    if column_count == 1:
        return footer_row_count, notes
    for index in range(len(tail) - 1, 0, -1):
        if is_blank_row(row := tail[index]):
            continue
        cells = [cell.strip(PADDING) for cell in row if cell.strip(PADDING)]
        follows_blank = is_blank_row(tail[index - 1])
        is_footnote = bool(_FOOTNOTE_PATTERN.match(cells[0]))
        is_prose = is_footnote or bool(re.search(r"[^\W\d]{2}.*[ :]|[^\W -~]{2}", cells[0]))
        is_ragged = len(row) != column_count and (
            len(cells) < column_count or is_footnote or " " in cells[1]
        )
        if not is_prose or not (is_ragged or len(cells) == 1 or (follows_blank and is_footnote)):
            break
        if follows_blank or is_footnote:
            footer_row_count = len(tail) - index + follows_blank
            notes = [f"Lines below the table, from {_format_row(row)}, are left out."]
    return footer_row_count, notes


def _count_title_rows(rows: Sequence[TextRow]) -> int:
    """Count the leading `rows` that are comments or fill at most half of the columns."""
    cell_counts = [sum(map(bool, row)) for row in rows]
    for index, row in enumerate(rows[:-1]):
        if not re.match("#.", row[0]) or len(row) == len(rows[-1]):
            break
        cell_counts[index] = 0
    half = max(cell_counts) / 2
    start = next(index for index, count in enumerate(cell_counts) if count > half)
    # A half-filled row directly above the data is a header with some blank names.
    if start and cell_counts[start - 1] == half and _is_data_row(rows[start], rows[start + 1 :]):
        return start - 1
    return start


def _is_data_row(row: TextRow, rows_below: Sequence[TextRow]) -> bool:
    """Return whether the header candidate `row` resembles `rows_below`."""
    columns = _collect_columns([other for other in rows_below if other != row])
    pairs = [(cell, column) for cell, column in zip(row, columns, strict=False) if _has_value(cell)]
    numeric_headers = [cell for cell, column in pairs if _has_numbers_or_dates(column)]
    if not numeric_headers:
        return sum(cell in column for cell, column in pairs) > len(pairs) / 2
    if len(numeric_headers) > 2 and re.fullmatch(r"0|(19|20)\d\d", numeric_headers[0]):
        start = int(numeric_headers[0])
        if numeric_headers == list(map(str, range(start, start + len(numeric_headers)))):
            return False  # Consecutive years, or pandas' default names 0, 1, 2.
    return all(map(_NUMBER_OR_DATE_PATTERN.fullmatch, numeric_headers))


def _is_second_header(row: TextRow, rows_below: Sequence[TextRow]) -> bool:
    """Return whether `row` has text, such as units, above columns of numbers or dates."""
    pairs = zip(row, _collect_columns(rows_below), strict=False)
    cells = [cell for cell, column in pairs if _has_numbers_or_dates(column)]
    if len(cells) < 2 or any(map(_NUMBER_OR_DATE_PATTERN.fullmatch, cells)):
        return False
    return sum(map(_has_value, cells)) > max(1, len(cells) / 2) or set(row) <= {"", "-"}


def _has_numbers_or_dates(column: Sequence[str]) -> bool:
    sample = column[:20]
    return sum(bool(_NUMBER_OR_DATE_PATTERN.fullmatch(cell)) for cell in sample) > 0.8 * len(sample)


def _collect_columns(rows: Sequence[TextRow]) -> list[list[str]]:
    """Transpose `rows`, and drop the missing values of each column."""
    return [list(filter(_has_value, column)) for column in zip_longest(*rows, fillvalue="")]


def _has_value(cell: str) -> bool:
    return cell not in ALWAYS_MISSING and cell.lower() not in NA_TOKENS


def _format_row(row: TextRow) -> str:
    return repr(", ".join(filter(None, row[:20]))[:60])
