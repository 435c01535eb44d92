"""What every format's reader shares: `RawTable`, size limits, decompression and encodings."""

import bz2
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from bench.errors import UserError
from bench.runtime.io.spool import Spool

DATAFRAME_NAME = "the DataFrame"
"""The `RawTable.name` of a table that was not read from a file."""
MAX_TABLE_BYTES = 8 * 2**30
MAX_COLUMNS = 100_000
_CHUNK_BYTES = 2**16
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
_OPENER_BY_MAGIC_BYTES: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
}


@dataclass(frozen=True, eq=False)
class RawTable:
    """A table before type inference. Its cells are strings, or have the file format's types."""

    frame: pd.DataFrame
    name: str = "the table"
    separator: str | None = None  # The field delimiter of a text file.
    decimal: str | None = None  # The decimal separator, if the file's columns agree on one.
    notes: list[str] = field(default_factory=list)
    spool: Spool = field(default_factory=Spool)  # The storage of `frame`, if it is large.

    def select(self, names: Iterable[str]) -> Self:
        """Return a copy that has only the columns `names`."""
        return replace(self, frame=self.frame[list(names)])


def check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_TABLE_BYTES:
        raise UserError(f"the table exceeds the size limit of {MAX_TABLE_BYTES / 2**30:g} GiB")


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise UserError(f"a table must have at most {MAX_COLUMNS:,} columns, got {column_count:,}")


def read_first_chunk(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_CHUNK_BYTES)


@contextmanager
def decompress_file(path: Path) -> Iterator[Path]:
    """Yield a temporary decompressed copy of `path`, or `path` if its content is not compressed."""
    check_byte_count(path.stat().st_size)
    if (opener := _select_opener(path)) is None:
        yield path
        return
    with TemporaryDirectory() as directory:
        decompressed_path = Path(directory, "table")
        with opener(path) as source, decompressed_path.open("wb") as destination:
            while chunk := source.read(_CHUNK_BYTES):
                check_byte_count(destination.tell() + len(chunk))
                destination.write(chunk)
        yield decompressed_path


def _select_opener(path: Path) -> Callable[[Path], Any] | None:
    head = read_first_chunk(path)
    if head.startswith(b"PK\x03\x04"):
        return _select_zip_opener(path)
    openers = _OPENER_BY_MAGIC_BYTES.items()
    return next((opener for magic_bytes, opener in openers if head.startswith(magic_bytes)), None)


def _select_zip_opener(path: Path) -> Callable[[Path], Any] | None:
    """Return an opener of the archive's only member, or None if `path` is a workbook."""
    with zipfile.ZipFile(path) as archive:
        check_byte_count(sum(member.file_size for member in archive.infolist()))
        names = [name for name in archive.namelist() if not name.endswith(("/", ".DS_Store"))]
    if _WORKBOOK_MEMBERS.intersection(names):
        return None
    names = [name for name in names if not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise UserError(
            f"a ZIP archive must contain exactly 1 file, got {len(names)} files; extract the table"
        )
    return lambda path: zipfile.Path(path, names[0]).open("rb")


def detect_encoding(path: Path) -> str:
    import chardet

    encoding = chardet.detect(_sample_non_ascii_bytes(path), prefer_superset=True)["encoding"]
    if encoding is None:
        raise UserError(
            "the file is not text, Parquet or a workbook; if it is text, set `encoding`"
        )
    return encoding


def _sample_non_ascii_bytes(path: Path) -> bytes:
    """Return the first non-ASCII cells of `path`.

    They may occur late in the file, and the digits around them would dominate the detection.
    """
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES) + file.readline(_CHUNK_BYTES):
            if 0 in chunk and chunk.count(0) > 2:  # UTF-16 or binary: it cannot be split bytewise.
                return read_first_chunk(path)
            if not chunk.isascii():
                cells = re.split(rb"[\r\n,;\t]", chunk)
                return b" ".join(cell for cell in cells if not cell.isascii())
    return b""
