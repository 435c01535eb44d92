"""What the `boostbench` command shares with an exported predict.py. It imports no library."""

import csv
import logging
import sys
from collections.abc import Iterable
from typing import Any

from bench.errors import is_command_line

READ_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "missing": (list[str], "VALUE", "A value that means a missing value. Repeatable."),
    "encoding": (str, "NAME", "The text encoding, such as utf-8 or cp1252."),
    "separator": (str, "CHAR", "The field delimiter: one character, or tab."),
    "decimal": (str, "CHAR", "The decimal separator: . or ,"),
    "skip_rows": (int, "N", "The number of rows above the header."),
    "sheet": (str, "NAME", "The sheet of a workbook."),
    "columns": (list[str], "COLS", "The column names of a file without a header."),
    "date_format": (str, "FORMAT", "The strptime format of dates, such as %d/%m/%Y."),
}
"""The type, metavar and help text of each option that overrides a field of `Reading`."""


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        return f"Warning: {message}" if record.levelno >= logging.WARNING else message


def configure_output() -> None:
    """Print log messages to stderr, and name options in errors as a command line has them."""
    is_command_line.set(True)
    handler, logger = logging.StreamHandler(), logging.getLogger("bench")
    handler.setFormatter(_LogFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]


def split_names(arguments: Iterable[str]) -> list[str]:
    """Split each of `arguments` at the commas that are not in double quotes."""
    return [name for row in csv.reader(arguments, skipinitialspace=True) for name in row]
