"""Convert cells to Arrow strings, and define the tokens that represent a missing value."""

from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

PADDING = " \t\r\n\0\x1a\xa0\u2009\u200b\u202f\u3000\ufeff"
_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
ALWAYS_MISSING = ("", "?", *_SPREADSHEET_ERRORS)
# Lower-case tokens that are missing among numbers, dates or booleans, but categories among text.
NA_TOKENS = ("na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "\\n", ".", "-", "–", "—")


def format_cell(value: object) -> str:
    """Return the canonical string of `value`, which does not depend on its file format or dtype."""
    if isinstance(value, float | np.floating):
        return np.format_float_positional(value + 0, trim="-")
    if isinstance(value, datetime) and str(value).endswith(" 00:00:00"):
        return value.date().isoformat()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def format_without_decimal_separator(value: object) -> str:
    """Format `value` so that a float parses equally with either separator: 1.5 becomes 15e-1."""
    text = format_cell(value)
    if isinstance(value, float | np.floating | Decimal) and "." in text:
        integer_digits, fraction_digits = text.split(".")
        return f"{integer_digits}{fraction_digits}e-{len(fraction_digits)}"
    return text


def to_string_array(
    column: pd.Series, formatter: Callable[[object], str] = format_cell
) -> pa.Array:
    """Convert `column` to untrimmed strings. Only the values that pandas holds as NA are null."""
    if isinstance(column.dtype, pd.StringDtype):
        return pa.chunked_array(pa.array(column.array)).combine_chunks()
    if column.dtype.kind == "O" and column.dtype != "category":
        return pa.array([formatter(cell) for cell in column], pa.string(), column.isna().to_numpy())
    codes, unique_values = pd.factorize(column)
    dictionary = pa.array(map(formatter, unique_values.array), pa.string())
    return dictionary.take(pa.array(codes, mask=codes < 0))


def to_trimmed_strings(
    column: pd.Series,
    missing_markers: Iterable[str] = (),
    formatter: Callable[[object], str] = format_cell,
) -> pa.Array:
    """Convert `column` to trimmed strings, with null for `ALWAYS_MISSING` and `missing_markers`."""
    text = pc.utf8_trim(to_string_array(column, formatter), PADDING)
    return mask_values(text, pc.is_in(text, pa.array([*ALWAYS_MISSING, *missing_markers])))


def normalize_unicode(text: pa.Array) -> pa.Array:
    """Normalize `text` to NFC in Python, because some Arrow versions decompose accents instead."""
    if not pc.string_is_ascii(text).false_count:
        return text
    return pa.array([cell and normalize("NFC", cell) for cell in text.to_pylist()], text.type)


def is_na_token(text: pa.Array) -> pa.Array:
    """Return a mask of the values of `text` that are in `NA_TOKENS`, ignoring case."""
    return pc.is_in(pc.ascii_lower(text), pa.array(NA_TOKENS))


def is_missing_label(text: pa.Array) -> pa.Array:
    """Return a mask of NA tokens except "None" and dashes, which may be a class or 0."""
    return pc.and_not(is_na_token(text), match_pattern(text, "(?i)none|[-–—]"))


def mask_values(text: pa.Array, mask: pa.Array) -> pa.Array:
    """Return `text` with null where `mask` is true."""
    return pc.if_else(mask, None, text) if mask.true_count else text


def match_pattern(text: pa.Array, pattern: str) -> pa.Array:
    """Return a mask of the values of `text` that match `pattern` in full. Nulls do not match."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False)


def extract_groups(text: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Return the text that each named group of `pattern` captures.

    A capture is "" if the group did not participate, and null if the value does not match.
    """
    captures = pc.extract_regex(text.cast(pa.string()), f"^(?:{pattern})$")
    return dict(zip((group.name for group in captures.type), captures.flatten(), strict=True))


class DictionaryEncodedColumn:
    """A column's unique strings (`dictionary`) and their row `counts`, to parse each only once."""

    def __init__(self, text: pa.Array) -> None:
        encoded = text.dictionary_encode()
        self.dictionary: pa.Array = encoded.dictionary
        self._codes = encoded.indices.fill_null(-1).to_numpy()
        self.counts = np.bincount(self._codes + 1, minlength=len(self.dictionary) + 1)[1:]

    def expand_to_rows(self, values: np.ndarray, fill_value: Any) -> np.ndarray:
        """Map one of `values` per dictionary entry to the rows, with `fill_value` for nulls."""
        return np.asarray(np.append(values, np.array(fill_value, values.dtype))[self._codes])

    def describe_values(self, mask: np.ndarray) -> str:
        """Return the cell count and an example of the dictionary entries that `mask` selects."""
        count, example = self.counts[mask].sum(), self.dictionary[mask.argmax()].as_py()[:60]
        return f"1 cell, {example!r}," if count == 1 else f"{count:,} cells, such as {example!r},"
