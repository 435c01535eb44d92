"""Parse dates to timestamps, and times of day and durations to seconds.

A date column has one format. Each of its values may have a time of day.
"""

import re
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.runtime.io.numbers import cast_to_float
from bench.runtime.io.text import extract_groups, match_pattern

NAT = np.datetime64("NaT", "us")
MIN_SERIAL_DATE, MAX_SERIAL_DATE = 36526, 49309  # The years 2000 to 2034 in a spreadsheet.
_ISO_FORMAT = "ISO8601"
_FORMAT_SAMPLE_SIZE = 50
_TIME_SUFFIXES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NUMERIC_FORMATS = [
    f"{first}{separator}{second}{separator}{year}"
    for first, second in (("%d", "%m"), ("%m", "%d"))
    for separator in "/-."
    for year in ("%Y", "%y")
]
_MONTH_NAME_FORMATS = [
    layout.replace("%b", month)
    for layout in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%b %d, %Y", "%b %d %Y", "%b %Y")
    for month in ("%b", "%B")
]
_CJK_FORMATS = [
    separator.join(parts[:part_count])
    for parts in (("%Y年", "%m月", "%d日"), ("%Y년", "%m월", "%d일"))
    for separator in ("", " ")
    for part_count in (3, 2)
]
# Only values that match a pattern are parsed: pandas would accept 1.2.10 and 2024 as dates.
_ISO_PATTERN = r"\d{4}(-\d\d|[-/.]\d\d?[-/.]\d\d?([ T].*)?)"
_MONTH_PATTERN = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*"
_FORMATS_BY_PATTERN = {
    _ISO_PATTERN: [_ISO_FORMAT],
    r"(\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d|\d\d?[-/.]\d\d?[-/.]\d{4})( .*)?": _NUMERIC_FORMATS,
    rf"(\d\d?[ -])?{_MONTH_PATTERN}[ -]\d.*": _MONTH_NAME_FORMATS,
    r"\d{4}[年년] ?\d\d?[月월].*": _CJK_FORMATS,
}
DATE_PATTERN = "|".join(_FORMATS_BY_PATTERN)

# These values are stored as `Column.unit`.
HOURS_FIRST, MINUTES_FIRST, DURATION = "h:mm:ss", "m:ss", "duration"
TIME_FORMATS = (HOURS_FIRST, MINUTES_FIRST, DURATION)
TIME_PATTERN = (
    r"-?\d+:[0-5]\d(:[0-5]\d)?([.,]\d+)?( ?[AaPp][Mm])?|\d+ ?[dhm][a-z]* ?\d+ ?[hms][a-z]*"
)
_CLOCK_PATTERN = (
    r"(?i)(?P<sign>-?)(?:(?P<days>\d+) days?,? )?(?P<first>\d+):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?\s?(?:(?P<meridiem>[ap])\.?m\.?|h|uhr|z)?"
)
_SECONDS_BY_UNIT_PATTERN = {
    "y(?:rs?|ears?)?": 31557600,
    "mo(?:s|nths?)?": 2629800,
    "w(?:ks?|eeks?)?": 604800,
    "d(?:ays?)?": 86400,
    "h(?:rs?|ours?)?": 3600,
    "m(?:ins?|inutes?)?": 60,
    "s(?:ecs?|econds?)?": 1,
}
_DURATION_PATTERN = "(?i)" + "".join(
    rf"(?:(?P<n{seconds}>\d+(?:\.\d+)?) ?{unit_pattern}[ ,]*)?"
    for unit_pattern, seconds in _SECONDS_BY_UNIT_PATTERN.items()
)


def parse_dates(text: pa.Array, preferred_formats: list[str]) -> dict[str, np.ndarray]:
    """Parse `text`, and return the dates by format. Several results mean that it is ambiguous.

    The first of `preferred_formats` that parses any value is used. If there is none, the
    built-in formats that parse the most values are used.
    """
    for date_format in preferred_formats:
        if not np.isnat(dates := _parse_with_format(text, date_format)).all():
            return {date_format: dates}
    if not match_pattern(text, r".*\d[-/. 年년].*|.* \d{4}").true_count:
        return {}
    candidates: dict[str, np.ndarray] = {}
    for pattern, date_formats in _FORMATS_BY_PATTERN.items():
        if len(sample := text.filter(match_pattern(text, pattern))[:_FORMAT_SAMPLE_SIZE]):
            candidates |= {
                date_format: _parse_with_format(text, date_format)
                for date_format in date_formats
                if not np.isnat(_parse_with_format(sample, date_format)).all()
            }
    min_invalid_count = min((np.isnat(dates).sum() for dates in candidates.values()), default=0)
    best: dict[str, np.ndarray] = {}
    for date_format, dates in candidates.items():
        is_new = not any(np.array_equal(dates, other, equal_nan=True) for other in best.values())
        if is_new and np.isnat(dates).sum() == min_invalid_count:
            best[date_format] = dates
    return best


def is_all_digits(date_format: str | None) -> bool:
    """Return whether dates in `date_format` are also valid numbers, as with %Y%m%d."""
    return bool(re.fullmatch("(%[YymdjHMS])+", date_format or ""))


def to_naive_utc(dates: pd.Series) -> np.ndarray:
    """Convert `dates` to naive datetime64[us]. Time-zone-aware values are converted to UTC."""
    return pd.to_datetime(dates, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")


def _get_format_pattern(date_format: str) -> str:
    """Return the pattern that values must match: pandas accepts "now", and 202411 as %Y%m%d."""
    if is_all_digits(date_format):
        return rf"\d{{{len(datetime(2000, 1, 1).strftime(date_format))}}}( .*)?"
    return _ISO_PATTERN if date_format == _ISO_FORMAT else r".*\d.*"


def _parse_with_format(text: pa.Array, date_format: str) -> np.ndarray:
    dates = np.full(len(text), NAT)
    is_pending = np.array(match_pattern(text, _get_format_pattern(date_format)))
    has_time = date_format == _ISO_FORMAT or any(f"%{code}" in date_format for code in "HIMSfpcX")
    for suffix in ("",) if has_time else _TIME_SUFFIXES:
        if is_pending.any():
            strings = text.filter(is_pending).to_pandas()
            parsed = pd.to_datetime(strings, format=date_format + suffix, errors="coerce", utc=True)
            dates[is_pending] = to_naive_utc(parsed)
            is_pending &= np.isnat(dates)
    return dates


def infer_time_format(text: pa.Array) -> str | None:
    """Return the member of `TIME_FORMATS` that most of the unique strings `text` have, or None.

    Raises ValueError if a value such as 12:30 could be either h:mm or m:ss.
    """
    sample = text[:: max(1, len(text) // 1000)]
    if match_pattern(sample, _CLOCK_PATTERN).true_count > len(sample) / 2:
        return _infer_clock_format(extract_groups(text, _CLOCK_PATTERN))
    # If every value has a single unit, as in "5m", `numbers.split_units` handles the column.
    is_compound = match_pattern(sample, r"P.*T.*|.*\d.*[a-zA-Z].*\d.*")
    is_duration = pa.array(~np.isnan(parse_seconds(sample, DURATION)))
    if is_duration.true_count > len(sample) / 2 and pc.and_(is_compound, is_duration).true_count:
        return DURATION
    return None


def parse_seconds(text: pa.Array, time_format: str) -> np.ndarray:
    """Convert `text` to seconds, with NaN for a value that does not match `time_format`."""
    if time_format == DURATION:
        text = pc.replace_substring_regex(text, r"^P(\d+D)?T", r"\1")  # ISO 8601
        text = pc.replace_substring_regex(text, r"(\dh[0-5]\d)$", r"\1m")  # 2h50
        groups = extract_groups(text, _DURATION_PATTERN)
        factors = _SECONDS_BY_UNIT_PATTERN.values()
        return np.asarray(sum(_parse_group(groups[f"n{factor}"]) * factor for factor in factors))
    groups = extract_groups(text, _CLOCK_PATTERN)
    first, second = _parse_group(groups["first"]), _parse_group(groups["second"])
    is_pm = np.asarray(match_pattern(groups["meridiem"], "[pP]"))
    first = np.where(match_pattern(groups["meridiem"], ".+"), first % 12 + 12 * is_pm, first)
    seconds = first * 3600 + second * 60 + _parse_group(groups["third"])
    if time_format == MINUTES_FIRST:
        seconds = np.where(match_pattern(groups["third"], ".+"), seconds, first * 60 + second)
    seconds += 86400 * _parse_group(groups["days"])
    seconds += _parse_group(pc.replace_substring(groups["fraction"], ",", "."))
    seconds[np.asarray(match_pattern(groups["sign"], "-"))] *= -1
    return np.asarray(seconds)


def _infer_clock_format(groups: dict[str, pa.Array]) -> str:
    """Infer whether the values with one colon start with hours or with minutes."""
    has_one_colon = match_pattern(groups["third"], "")
    first_field = _parse_group(groups["first"])
    ambiguous = first_field[np.asarray(has_one_colon)]
    hours = first_field[np.asarray(match_pattern(groups["third"], ".+"))]
    if not len(ambiguous) or match_pattern(groups["meridiem"], ".+").true_count:
        return HOURS_FIRST
    has_fraction = pc.and_(has_one_colon, match_pattern(groups["fraction"], ".+")).true_count
    if has_fraction or ambiguous.max() > 24 > hours.max(initial=0):
        return MINUTES_FIRST
    if not len(hours) or hours.min() <= np.median(ambiguous) <= hours.max():
        return HOURS_FIRST
    raise ValueError("the times with one colon could be either h:mm or m:ss")


def _parse_group(captures: pa.Array) -> np.ndarray:
    """Convert a regex group's `captures` to floats: 0 for an empty one, and NaN for no match."""
    return cast_to_float(pc.if_else(pc.equal(captures, ""), "0", captures))
