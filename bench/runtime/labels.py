"""Parse the text of a class label or a category as a boolean or a number."""

import re
from contextlib import suppress

import numpy as np

from bench.runtime.io.text import format_cell
from bench.runtime.outputs import Array

_TRUE_LABEL = re.compile(
    r"1|\+1?|yes|true|pos|positi(ve?|f|vo)|present|on|ja|wahr|waar|oui|vrai|s[iíì]|sim|vero"
    r"|verdad(er|eir)o|tak|ano|da|да|так|evet|igen|kyllä|ya|ναι|是|はい|예|네|نعم|כן|हाँ"
)
_FALSE_LABEL = re.compile(
    r"0|-1?|not?|false|neg|n[eé]gati(ve?|f|vo)|absent|off|none|nein|falsch|nee|onwaar|non|faux"
    r"|n[aã]o|falso|ne[ij]?|nie|nu|нет|не|ні|hay[ıi]r|nem|ei|tidak|όχι|否|不是|いいえ|아니[오요]|لا|לא|नहीं"
)


def normalize_label(label: str) -> str:
    """Return the canonical form of `label`, so that "1.0" equals "1" and "TRUE" equals "True"."""
    if label.lower() in ("true", "false"):
        return label.capitalize()
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", label)


def parse_boolean(label: str) -> bool | None:
    """Return the boolean that `label` denotes in a common language, or None."""
    word = normalize_label(label).lower().rstrip(".")
    if _TRUE_LABEL.fullmatch(word):
        return True
    return False if _FALSE_LABEL.fullmatch(word) else None


def parse_label_value(label: str) -> float | str:
    """Return `label` as a finite number, or else as case-folded text without trailing periods."""
    with suppress(ValueError):
        if np.isfinite(number := float(label)):
            return number
    return label.casefold().rstrip(".")


def decode_labels(classes: list[str]) -> Array:
    """Convert `classes` to booleans or numbers if that is lossless. "01" remains text."""
    if sorted(map(normalize_label, classes)) == ["False", "True"]:
        return np.array([normalize_label(label) == "True" for label in classes])
    for dtype in (int, float):
        with suppress(ValueError, OverflowError):
            values = np.array(list(map(dtype, classes)), dtype=dtype)
            round_trips = list(map(format_cell, values)), list(map(str, values))
            if classes in round_trips and np.isfinite(values).all():
                return values
    return np.array(classes, dtype=object)
