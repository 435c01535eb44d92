"""Read a `RawTable` from a DataFrame, or from a delimited, Parquet, workbook or ARFF file."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from bench.errors import UserError, format_unknown_name
from bench.runtime.io.datetimes import to_naive_utc
from bench.runtime.io.delimited import (
    HEAD_ROW_COUNT,
    TAIL_ROW_COUNT,
    count_footer_rows,
    find_layout,
    is_blank_row,
    read_delimited,
)
from bench.runtime.io.files import (
    DATAFRAME_NAME,
    RawTable,
    check_byte_count,
    check_column_count,
    decompress_file,
    detect_encoding,
    read_first_chunk,
)
from bench.runtime.io.numbers import (
    get_common_decimal_separator,
    infer_decimal_separator,
    parse_numbers,
)
from bench.runtime.io.options import Reading
from bench.runtime.io.spool import MIN_SPOOLED_BYTES, Spool
from bench.runtime.io.text import PADDING, format_cell, to_trimmed_strings
from bench.types import TEXT_DTYPE

_FORMAT_KEYS = ("encoding", "separator", "skip_rows", "sheet", "columns")
_PARQUET_BATCH_ROWS = 4096
_TOTALS_PATTERN = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)
_ARFF_ATTRIBUTE_PATTERN = r"""(?im)^\s*@attribute\s+('[^']*'|"[^"]*"|\S+)\s+"""
_STRPTIME_BY_JAVA_CODE = (
    {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
    | {"dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I"}
    | {"mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p", "EEE": "%a", "EEEE": "%A"}
    | {"Z": "%z", "X": "%z", "XXX": "%z", "z": "%Z", "DDD": "%j"}
)


def read_raw_table(
    source: Path | pd.DataFrame, options: Reading, verbatim: bool = False
) -> RawTable:
    """Read `source`, and drop a file's blank rows, repeated headers and final row of totals.

    A DataFrame keeps all its rows. So does a file with `verbatim`, so that predictions align
    with the rows of the input file.
    """
    name = DATAFRAME_NAME if isinstance(source, pd.DataFrame) else source.name
    try:
        if isinstance(source, pd.DataFrame):
            table, supported_keys = RawTable(_normalize_index(source)), set[str]()
        else:
            with decompress_file(source) as path:
                reader, supported_keys = _select_reader(path, verbatim)
                table = reader(path, options)
        table = replace(table, frame=_clean_columns(table.frame))
        if not verbatim and not isinstance(source, pd.DataFrame):
            table = _drop_non_data_rows(table)
        if table.frame.empty:
            raise UserError("the table has no rows of data")
    except Exception as error:  # Each format's library raises different types for a corrupt file.
        location = name if isinstance(source, pd.DataFrame) else source
        raise UserError(f"cannot read {location}: {_describe_read_error(error)}") from error
    notes = [
        f"`{key}` does not apply to the format of {name}."
        for key in _FORMAT_KEYS
        if key not in supported_keys and getattr(options, key) is not None
    ]
    return replace(table, name=name, notes=notes + table.notes)


def _select_reader(
    path: Path, verbatim: bool
) -> tuple[Callable[[Path, Reading], RawTable], set[str]]:
    """Return the reader for the content (not the suffix) of `path`, and the keys it supports."""
    head = read_first_chunk(path)
    if re.match(b"PAR1[\x00-\x08\x15]", head):
        return partial(_read_parquet, verbatim=verbatim), set()
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _read_workbook, {"sheet", "skip_rows", "columns"}
    if re.search(rb"(?im)^(\xef\xbb\xbf)?[ \t]*@relation\s", head):
        return read_arff, {"encoding"}
    return partial(read_delimited, verbatim=verbatim), set(_FORMAT_KEYS) - {"sheet"}


def _describe_read_error(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, UnicodeError):
        return f"the file is truncated, or needs a different `encoding` ({error})"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if isinstance(error, MemoryError):
        return "the table does not fit in memory"
    return f"the data is corrupt, truncated or too large ({error})"


def _normalize_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `frame` with a RangeIndex, in which named index levels are columns."""
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return (frame.reset_index(names) if names else frame).reset_index(drop=True)


def convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    """Convert `table` with nullable integers, because floats would round long identifiers."""
    integer_dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return _normalize_index(table.to_pandas(types_mapper=integer_dtypes.get, split_blocks=True))


def _read_parquet(path: Path, options: Reading, verbatim: bool) -> RawTable:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        check_column_count(file.metadata.num_columns)
        check_byte_count(cell_count := file.metadata.num_rows * file.metadata.num_columns)
        if not verbatim or 8 * cell_count <= MIN_SPOOLED_BYTES:
            return RawTable(convert_arrow_table(file.read()))
        spool, schema = Spool(), file.schema_arrow
        for index in [i for i, dtype in enumerate(schema.types) if dtype == pa.string()]:
            schema = schema.set(index, schema.field(index).with_type(pa.large_string()))
        batches = (batch.cast(schema) for batch in file.iter_batches(_PARQUET_BATCH_ROWS))
        table = spool.store_batches(batches, schema)
    # These dtypes and `large_string` refer to the spool. Others would copy it into memory.
    dtypes = {dtype: pd.ArrowDtype(dtype) for dtype in (pa.int64(), pa.uint64(), pa.float64())}
    frame = table.to_pandas(types_mapper=dtypes.get, split_blocks=True)
    return RawTable(_normalize_index(frame), spool=spool)


def _read_workbook(path: Path, options: Reading) -> RawTable:
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        sheet, notes = _select_sheet(workbook, options.sheet)
        rows = sheet.to_python(skip_empty_area=False)[options.skip_rows :]
    first_column_index = sheet.start[1] if sheet.start else 0
    rows = [row[first_column_index:] for row in rows]
    non_blank = (index for index, row in enumerate(rows) if not is_blank_row(list(map(str, row))))
    head_indices = list(islice(non_blank, HEAD_ROW_COUNT))
    layout = find_layout([list(map(format_cell, rows[index])) for index in head_indices], options)
    if len(layout.names) != len(rows[0]):
        raise UserError(f"`columns` must list {len(rows[0])} names, got {len(layout.names)}")
    rows = rows[head_indices[layout.data_start - 1] + 1 if layout.data_start else head_indices[0] :]
    tail = [list(map(format_cell, row)) for row in rows[-TAIL_ROW_COUNT:]]
    footer_row_count, footer_notes = count_footer_rows(tail, len(layout.names))
    rows = [list(map(_convert_workbook_cell, row)) for row in rows[: len(rows) - footer_row_count]]
    decimal = get_common_decimal_separator(
        infer_decimal_separator([cell for cell in column if isinstance(cell, str)])
        for column in zip(*rows[:HEAD_ROW_COUNT], strict=True)
    )
    frame = pd.DataFrame(rows, columns=layout.names, dtype=object)
    return RawTable(frame, decimal=decimal, notes=notes + layout.notes + footer_notes)


def _select_sheet(workbook: Any, name: str | None) -> tuple[Any, list[str]]:
    """Return the sheet `name` and any notes. The default is the first table, if it is largest."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if name is not None:
        if name not in workbook.sheet_names:
            raise UserError(format_unknown_name("sheet", name, workbook.sheet_names))
        return load_sheet(name), []
    sheets = [
        load_sheet(sheet.name)
        for sheet in workbook.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    candidates = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
    largest = max(candidates, key=lambda sheet: sheet.height * sheet.width)
    names = ", ".join(repr(sheet.name) for sheet in candidates)
    if largest is not candidates[0]:
        raise UserError(f"the table could be on any of the sheets {names}; set `sheet`")
    note = f"Of the sheets {names}, the first is read; `sheet` overrules this."
    return largest, [note] if len(candidates) > 1 else []


def _convert_workbook_cell(cell: object) -> object:
    """Restore integers and None, which a workbook stores as floats and empty strings."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


def read_arff(path: Path, options: Reading) -> RawTable:
    """Read an ARFF file with its declared types."""
    import arff

    text = path.read_text(options.encoding or detect_encoding(path))
    date_attributes = re.findall(_ARFF_ATTRIBUTE_PATTERN + r"date[ \t]+(\S.*)", text)
    # The `arff` package has no date type, and truncates the fractions of an `integer` attribute.
    text = re.sub(_ARFF_ATTRIBUTE_PATTERN + r"date\b.*", r"@attribute \1 string", text)
    text = re.sub(_ARFF_ATTRIBUTE_PATTERN + r"integer\b", r"@attribute \1 numeric", text)
    content = arff.loads(text)
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
    for name, java_format in date_attributes:
        name = name.strip("'\"")
        frame[name] = _parse_arff_dates(frame[name], java_format)
    nominal_names = [name for name, kind in content["attributes"] if isinstance(kind, list)]
    return RawTable(frame.astype(dict.fromkeys(nominal_names, "category")))


def _parse_arff_dates(column: pd.Series, java_format: str) -> Any:
    """Parse `column` with `java_format`, a pattern of Java's SimpleDateFormat."""
    java_format = re.split(r"\s+%", java_format)[0].strip()  # Remove a trailing comment.
    if java_format[0] in "'\"":
        java_format = java_format[1:-1].replace("\\", "")
    date_format = re.sub(
        r"'([^']+)'|([A-Za-z])\2*",  # A quoted literal, or a repeated pattern letter.
        lambda match: match[1] or _STRPTIME_BY_JAVA_CODE.get(match[0], match[0]),
        java_format,
    )
    dates = pd.to_datetime(column, format=date_format, errors="coerce", utc=True)
    if len(invalid_values := column[dates.isna() & column.notna()]):
        raise UserError(
            f"the attribute {column.name!r} must have the date format {java_format!r}, got "
            f"{invalid_values.iloc[0]!r}; correct the value, or declare the attribute as a string"
        )
    return to_naive_utc(dates)


def map_column_labels(frame: pd.DataFrame) -> dict[str, Hashable]:
    """Return the label of each column of `frame`, by the name that `read_raw_table` gives it."""
    labels = _normalize_index(frame.iloc[:0]).columns
    names = _deduplicate_names(_format_labels(labels))[len(labels) - frame.shape[1] :]
    return dict(zip(names, frame.columns, strict=True))


def _format_labels(labels: Iterable[Hashable]) -> list[str]:
    return ["" if label is None else format_cell(label).strip(PADDING) for label in labels]


def _clean_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Give the columns of `frame` unique string names, and drop the unnamed blank ones."""
    check_column_count(frame.shape[1])
    labels = _format_labels(frame.columns)
    frame = frame.set_axis(_deduplicate_names(labels), axis="columns")
    blank_names = [
        name
        for name, label in zip(frame.columns, labels, strict=True)
        if not label.strip(",;") and _is_blank(frame[name]).all()
    ]
    return frame.drop(columns=blank_names) if blank_names else frame


def _deduplicate_names(labels: Iterable[str]) -> list[str]:
    """Name columns as pandas does: "Unnamed: 3" for a blank label, and "x.1" for a second "x"."""
    names = [normalize("NFC", label) or f"Unnamed: {index}" for index, label in enumerate(labels)]
    used_names, counts, unique_names = set(names), dict.fromkeys(names, 0), []
    for name in names:
        unique_name = name
        while counts[name] and (unique_name := f"{name}.{counts[name]}") in used_names:
            counts[name] += 1
        counts[name] += 1
        used_names.add(unique_name)
        unique_names.append(unique_name)
    return unique_names


def _drop_non_data_rows(table: RawTable) -> RawTable:
    frame, notes = table.frame, list(table.notes)
    blank_indices = _find_matching_rows(frame, _is_blank)
    if len(header_indices := find_repeated_headers(frame)):
        notes.append(f"Rows that repeat the header ({len(header_indices):,}) are left out.")
    if len(blank_indices) or len(header_indices):
        frame = frame.drop(index=[*blank_indices, *header_indices])
    if label := find_totals_label(frame):
        notes.append(f"The last row, {label!r}, holds totals and is left out.")
        frame = frame.iloc[:-1]
    return replace(table, frame=frame.reset_index(drop=True), notes=notes)


def find_repeated_headers(frame: pd.DataFrame) -> np.ndarray:
    """Return the indices of the rows of `frame` that repeat its header."""

    def equals_column_name(column: pd.Series) -> pd.Series:
        if column.dtype.kind != "O":
            return column.isin([])
        return column.astype(TEXT_DTYPE).str.strip(PADDING).eq(str(column.name))

    return _find_matching_rows(frame, equals_column_name)


def find_totals_label(frame: pd.DataFrame) -> str | None:
    """Return the label, such as "Total", of the last row of `frame` if it is a row of totals."""
    if len(frame) < 3:
        return None
    for name in frame.columns[:3]:
        label = frame[name].iloc[-1]
        if isinstance(label, str) and _TOTALS_PATTERN.fullmatch(label.strip()):
            is_sparse = _is_blank(frame.iloc[-1]).mean() >= 0.5
            is_unique = frame[name].isin([label]).sum() == 1
            if is_unique and (is_sparse or any(_has_final_sum(item) for _, item in frame.items())):
                return label
    return None


def _find_matching_rows(
    frame: pd.DataFrame, predicate: Callable[[pd.Series], pd.Series]
) -> np.ndarray:
    """Return the indices of the rows in which every cell satisfies `predicate`."""
    indices = np.arange(len(frame))
    for name in frame.columns:  # The first few columns usually exclude all rows.
        indices = indices[predicate(frame[name].take(indices)).to_numpy(bool)]
        if not len(indices):
            break
    return indices


def _is_blank(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "O":
        return column.isna()
    return column.isna() | column.astype(TEXT_DTYPE).str.strip(PADDING + ",;").eq("")


def _has_final_sum(column: pd.Series) -> bool:
    """Return whether the last value of `column` is the sum of the others, to within 1%."""
    if column.dtype.kind in "iuf":
        candidates = [column.to_numpy(float, na_value=np.nan)]
    else:
        candidates = list(parse_numbers(to_trimmed_strings(column)).values())
    return any(
        np.count_nonzero(np.nan_to_num(values)) > 2
        and np.isclose(values[-1], np.nansum(values[:-1]), rtol=0.01)
        for values in candidates
    )
