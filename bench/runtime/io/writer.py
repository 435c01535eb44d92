"""Write a file atomically, and format a table as delimited text."""

import csv
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from bench.errors import UserError

_RENAME_RETRY_DELAYS = (0.1, 0.2, 0.4, 0.8, 1.6)
"""In seconds. Windows refuses a rename while a virus scanner has one of the files open."""


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`. A failure leaves an existing file unchanged."""
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block raises no exception."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as file:
                yield file
        else:
            yield from _write_via_temporary_file(path.resolve())
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}") from error


def _write_via_temporary_file(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        retry_rename(temporary_path.replace, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def retry_rename(rename: Callable[[Path], Path], destination: Path) -> Path:
    for delay in _RENAME_RETRY_DELAYS:
        with suppress(PermissionError):
            return rename(destination)
        time.sleep(delay)
    return rename(destination)


def to_unescaped_csv(table: pd.DataFrame, separator: str = ",", header: bool = True) -> bytes:
    """Encode `table` as UTF-8 CSV without changing any value."""
    options: Any = {"sep": separator, "header": header, "index": False, "lineterminator": "\n"}
    text: str = table.to_csv(**options)
    if "\r" in text:  # Before Python 3.13, a value with a lone carriage return is left unquoted.
        text = table.to_csv(**options, quoting=csv.QUOTE_ALL)
    return text.encode()
