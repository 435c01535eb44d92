"""Parse formatted numbers: decimal and thousands separators, currencies, percentages and units.

A column has at most one currency or percent symbol, and one unit.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.runtime.io.text import (
    DictionaryEncodedColumn,
    extract_groups,
    mask_values,
    match_pattern,
)

DECIMAL_SEPARATORS = (".", ",")
UNIT_SYMBOLS = "$€£¥₹%"
_THOUSANDS_BY_DECIMAL = {".": ", '’\xa0\u2009\u202f", ",": ". '’\xa0\u2009\u202f"}
_ASCII_EQUIVALENTS = dict(zip("０１２３４５６７８９．，－−–", "0123456789.,---", strict=True))

MAGNITUDE_UNIT = "k/M"  # The unit of a column with values such as 950, 12k and 1.2M.
_MAGNITUDE_FACTORS = {MAGNITUDE_UNIT: 1, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9}
# Each family maps mutually convertible units to their size in a common base unit.
_UNIT_FAMILIES: list[dict[str, float]] = [
    {"mg": 1e-3, "g": 1, "gram": 1, "kg": 1e3, "t": 1e6, "oz": 28.349523125, "lb": 453.59237},
    {"mm": 1e-3, "cm": 0.01, "m": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344}
    | {"mile": 1609.344, "inch": 0.0254, "meter": 1, "metre": 1},
    {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600}
    | {"hr": 3600.0, "hour": 3600, "d": 86400, "day": 86400, "week": 604800, "month": 2629800}
    | {"yr": 31557600.0, "year": 31557600},
    {"ml": 1e-3, "cl": 0.01, "l": 1, "L": 1},
    {"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
    {"km/h": 1, "kph": 1, "mph": 1.609344, "m/s": 3.6},
    _MAGNITUDE_FACTORS,
]
_KNOWN_UNITS = {name for family in _UNIT_FAMILIES for name in family} - {"K", "M", "B", "L"} | {
    *("cc", "hp", "bhp", "kw", "kwh", "mah", "rpm", "bpm", "px", "sqft", "sqm", "m2", "m3"),
    *("W", "V"),
}
_NON_UNIT_SUFFIXES = {
    *("st", "nd", "rd", "th"),
    *("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"),
}
CURRENCY_PATTERN = r"USD|EUR|GBP|JPY|CHF|INR|CAD|AUD|CNY|BRL|SEK|NOK|DKK|PLN|Rs\.?|R\$|US\$|kr\.?"
_QUANTITY_PATTERN = (
    rf"(?:(?P<currency>{CURRENCY_PATTERN})\s?)?"
    rf"(?P<number>[-+−({UNIT_SYMBOLS} ]*[.,]?\d(?:[\d.,'’ \xa0]*\d)?(?:[eE][-+]?\d+)?"
    rf"[-){UNIT_SYMBOLS} ]*?)"
    r"(?P<space>[ \xa0]?)(?P<suffix>(?:(?i:sq|fl|cu)\.? )?[\pL°/‰℃℉][\pL°/²³]*[23]?\.?)?"
)


def _compile_number_pattern(decimal: str) -> re.Pattern[str]:
    thousands = f"[1-9][0-9]{{0,2}}(?:[{_THOUSANDS_BY_DECIMAL[decimal]}][0-9]{{3}})+"
    lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    digits = f"(?:[0-9]+|{thousands}{lakhs})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return re.compile(f"[-+]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))")


_NUMBER_PATTERNS = {decimal: _compile_number_pattern(decimal) for decimal in DECIMAL_SEPARATORS}


def infer_decimal_separator(strings: Sequence[str]) -> str | None:
    """Return the decimal separator with which all `strings` are numbers, if there is only one."""
    patterns = _NUMBER_PATTERNS.items()
    matches = [decimal for decimal, pattern in patterns if all(map(pattern.fullmatch, strings))]
    return matches[0] if len(matches) == 1 else None


def get_common_decimal_separator(column_decimals: Iterable[str | None]) -> str | None:
    """Return the only separator in `column_decimals`, ignoring None, or None if they differ."""
    decimals = set(column_decimals) - {None}
    return decimals.pop() if len(decimals) == 1 else None


def is_number_candidate(text: pa.Array) -> pa.Array:
    """Return a mask that cheaply excludes the alphabetic values of `text`."""
    return match_pattern(text, "(?i)[^a-z]+(e[^a-z]+)?|.?inf(inity)?")


def normalize_numbers(text: pa.Array, decimal: str) -> pa.Array:
    """Replace `decimal` with a point and remove thousands separators. Non-numbers become null."""
    text = mask_values(text, pc.invert(match_pattern(text, _NUMBER_PATTERNS[decimal].pattern)))
    text = pc.replace_substring_regex(text, f"[{_THOUSANDS_BY_DECIMAL[decimal]}]", "")
    return pc.replace_substring(text, decimal, ".")


def cast_to_float(text: pa.Array) -> np.ndarray:
    """Convert normalized numbers to correctly rounded floats."""
    try:
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:  # Arrow 23 rejects 1e999.
        return np.array(text.to_pylist(), dtype=float)


def parse_numbers(text: pa.Array) -> dict[str, np.ndarray]:
    """Return the values of `text` for each decimal separator, with NaN for non-numbers."""
    if not is_number_candidate(text).true_count:
        return dict.fromkeys(DECIMAL_SEPARATORS, np.full(len(text), np.nan))
    if not pc.all(pc.string_is_ascii(text)).as_py():
        for character, ascii_character in _ASCII_EQUIVALENTS.items():
            text = pc.replace_substring(text, character, ascii_character)
    is_percent = pc.ends_with(text, "%")
    symbols = [symbol for symbol in UNIT_SYMBOLS if pc.match_substring(text, symbol).true_count]
    if len(symbols) == 1:  # Amounts in two currencies are not comparable, so they stay unparsed.
        symbol = f" ?[{symbols[0]}] ?"
        text = pc.replace_substring_regex(text, rf"^([-+(]?){symbol}|{symbol}(\)?)$", r"\1\2")
    text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")  # (5) and 5- are -5.
    if is_percent.true_count:
        text = pc.if_else(is_percent, pc.replace_substring_regex(text, "(.)$", r"\1e-2"), text)
    return {
        decimal: cast_to_float(normalize_numbers(text, decimal)) for decimal in DECIMAL_SEPARATORS
    }


def parse_missing_markers(markers: Sequence[str]) -> np.ndarray:
    """Return the numeric values of `markers`, so that the marker -200 also matches "-200,0"."""
    with_point, with_comma = (
        cast_to_float(normalize_numbers(pa.array(markers), decimal))
        for decimal in DECIMAL_SEPARATORS
    )
    return np.where(np.isnan(with_point), with_comma, with_point)


def detect_sentinel(values: np.ndarray, low: float, high: float) -> float | None:
    """Return the minimum `low` or maximum `high` if it is a repeated outlier like -200 or 9999."""
    for extreme, is_negative_integer in ((low, low <= -9 and low % 1 == 0), (high, False)):
        is_all_nines = re.fullmatch(r"-99+(\.9+)?|999+(\.9+)?", f"{extreme:.15g}")
        if (is_negative_integer or is_all_nines) and np.count_nonzero(values == extreme) > 2:
            others = values[(values != extreme) & ~np.isnan(values)]
            if others.size and np.ptp(others) and abs(others - extreme).min() > abs(extreme) / 2:
                return extreme
    return None


@dataclass(frozen=True)
class Quantities:
    """A column's unique strings without unit names, and the `factors` that convert to `unit`."""

    text: pa.Array
    unit: str = ""  # An optional member of `UNIT_SYMBOLS`, followed by an optional unit name.
    factors: np.ndarray | float = 1.0
    notes: list[str] = field(default_factory=list)


def split_units(column: DictionaryEncodedColumn, expected_unit: str | None) -> Quantities:
    """Separate the numbers in `column` from their units. Other strings are left unchanged.

    The factors convert to `expected_unit` or, if that is None, to the most frequent unit.
    Raises ValueError if the units are incompatible.
    """
    strings, counts = column.dictionary, column.counts
    if expected_unit is None and not _has_quantities(strings):
        return Quantities(strings)
    groups = extract_groups(strings, _QUANTITY_PATTERN)
    is_number = np.asarray(groups["number"].is_valid())
    # Zero needs no unit.
    is_nonzero = is_number & ~np.asarray(match_pattern(groups["number"], "[-+]?[0.,]+"))
    captures = extract_groups(groups["number"], f".*(?P<symbol>[{UNIT_SYMBOLS}]).*")["symbol"]
    symbols = np.array(captures.fill_null("").to_pylist(), dtype=str)
    raw_names = pc.binary_join_element_wise(groups["currency"], groups["suffix"], "").fill_null("")
    encoded = raw_names.dictionary_encode()
    unique_names = list(map(_normalize_unit_name, encoded.dictionary.to_pylist()))
    names = np.array(unique_names, dtype=str)[encoded.indices]
    symbol_counts = _count_rows(symbols[is_nonzero], counts[is_nonzero])
    name_counts = _count_rows(names[is_nonzero], counts[is_nonzero])
    if not name_counts:
        return Quantities(groups["number"] if expected_unit else strings, expected_unit or "")

    if expected_unit is None:
        unit_symbol = max(symbol_counts, key=lambda symbol: (symbol != "", symbol_counts[symbol]))
        unit_name = _infer_unit_name(name_counts, groups, bool(unit_symbol))
        if unit_symbol == "%" and symbol_counts["%"] <= 0.01 * symbol_counts.total():
            unit_symbol = ""
    else:
        unit_name = expected_unit.lstrip(UNIT_SYMBOLS)
        unit_symbol = expected_unit.removesuffix(unit_name)
    unit, has_unit_name = unit_symbol + unit_name, unit_name not in ("", MAGNITUDE_UNIT)
    factor_by_name = _get_conversion_factors(unit_name, name_counts)
    # In a column with several units, a number without a unit could be in any of them.
    if expected_unit is not None or not has_unit_name or len(name_counts) <= 2:
        factor_by_name[""] = 1
    factors = np.ones(len(strings))
    for name in factor_by_name.keys() & name_counts:
        factors[names == name] = factor_by_name[name]

    # A currency symbol may be omitted, or added to a column without a unit. "%" may not.
    is_symbol_optional = (symbols != "%") & (unit_symbol != "%") & ((symbols == "") | (unit == ""))
    has_valid_symbol = (symbols == unit_symbol) | is_symbol_optional
    is_incompatible = is_nonzero & ~(np.isin(names, list(factor_by_name)) & has_valid_symbol)
    is_compatible = is_nonzero & ~is_incompatible
    if is_incompatible.any() and expected_unit is not None:
        requirement = f"have the unit {unit!r}" if unit else "have no unit"
        raise ValueError(
            f"{column.describe_values(is_incompatible)} must {requirement}, as in the training "
            "table"
        )
    if is_incompatible.any() and unit_name and len(strings) <= 20:
        return Quantities(strings)  # A few category labels, such as 1Story and 1.5Fin.
    if unit and counts[is_incompatible].sum() > 0.1 * counts.sum() and len(strings) > 20:
        raise ValueError(
            f"{column.describe_values(is_incompatible)} cannot be converted to the unit of "
            f"{strings[is_compatible.argmax()].as_py()!r}"
        )

    notes = []
    if (is_converted := is_nonzero & (factors != 1)).any() and unit_name != MAGNITUDE_UNIT:
        notes.append(f"{column.describe_values(is_converted)} will be converted to {unit_name!r}")
    if (is_unitless := is_compatible & (names == "")).any() and has_unit_name:
        notes.append(
            f"{column.describe_values(is_unitless)} with no unit will be read in {unit_name!r}"
        )
    text = pc.if_else(is_number, groups["number"], strings.cast(pa.string()))
    return Quantities(pc.if_else(is_incompatible, None, text), unit, factors, notes)


def _has_quantities(strings: pa.Array) -> bool:
    """Return whether most `strings` are numbers, and at least one has a unit or other text."""
    sample = strings[:: max(1, len(strings) // 1000)]
    if match_pattern(sample, _QUANTITY_PATTERN).true_count <= len(sample) / 2:
        return False
    return bool(match_pattern(strings, r"[-+\d.,\s]*").false_count)


def _normalize_unit_name(name: str) -> str:
    """Map kg, KG and kgs to one name. A single letter keeps its case."""
    name = name.rstrip(".")
    if len(name) == 1:
        return name
    name = name.lower()
    return name if name in _KNOWN_UNITS or len(name) < 3 or "/" in name else name.removesuffix("s")


def _count_rows(keys: np.ndarray, row_counts: np.ndarray) -> Counter[str]:
    """Sum `row_counts` by `keys`."""
    unique_keys, indices = np.unique(keys, return_inverse=True)
    totals = np.bincount(indices, row_counts).tolist()
    return Counter(dict(zip(unique_keys.tolist(), totals, strict=True)))


def _get_conversion_factors(unit_name: str, name_counts: Counter[str]) -> dict[str, float]:
    """Return the factors to `unit_name`. `name_counts` decides whether "m" is metres or minutes."""
    families = [family for family in _UNIT_FAMILIES if unit_name in family] or [{unit_name: 1}]
    family = max(families, key=lambda family: len(family.keys() & name_counts))
    return {name: size / family[unit_name] for name, size in family.items()}


def _infer_unit_name(
    name_counts: Counter[str], groups: dict[str, pa.Array], has_symbol: bool
) -> str:
    """Return the column's unit name, or "" if suffixes are rare or form codes like 12A or 1st."""
    names = [name for name, _ in name_counts.most_common() if name]
    if not names:
        return ""
    is_measurement = has_symbol or match_pattern(groups["number"], r".*\d[.,]\d.*").true_count > 0
    has_magnitudes = set(names) <= _MAGNITUDE_FACTORS.keys() and len(name_counts) > 1
    if has_magnitudes and (is_measurement or {"k", "K"} & set(names)):
        return MAGNITUDE_UNIT
    top_name, row_count, unitless_count = names[0], name_counts.total(), name_counts[""]
    if (
        unitless_count >= 0.9 * row_count
        or top_name in _NON_UNIT_SUFFIXES
        or match_pattern(groups["number"], ".*-").true_count  # Codes such as 12-A.
    ):
        return ""
    if (
        top_name in _KNOWN_UNITS
        and sum(name_counts[name] for name in _KNOWN_UNITS) >= (row_count - unitless_count) / 2
        and all(name in _KNOWN_UNITS or len(name) > 1 for name in names)
    ):
        return top_name
    if unitless_count >= row_count / 2:
        return ""
    has_unit_syntax = (
        is_measurement
        or match_pattern(groups["space"], ".").true_count
        or match_pattern(groups["currency"], ".+").true_count
    )
    is_dominant = name_counts[top_name] >= 0.9 * (row_count - unitless_count)
    is_code = match_pattern(groups["suffix"], "[A-Z]+|[a-z]").true_count > 0
    if is_dominant and (has_unit_syntax or not is_code):
        return top_name
    has_few_names = len(names) <= 3 and min(map(len, names)) > 1
    return top_name if has_few_names and has_unit_syntax else ""
