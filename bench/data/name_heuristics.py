"""Hints from column names. A hint can add a leakage candidate, but never removes one."""

import re


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


YEAR = _parse_words("year yr yyyy jahr annee année ano año anno")
DATE_PARTS = [
    YEAR,
    _parse_words("quarter qtr"),
    _parse_words("month mnth mo mon mm monat mois mes mese"),
    _parse_words("week wk weekofyear woy"),
    _parse_words("day days dd dom dayofmonth doy dayofyear tag jour dia día giorno"),
    _parse_words("hour hr"),
]
_TIMESTAMP = _parse_words("date time timestamp datetime ts dt ds epoch created datum fecha")
TIME = _TIMESTAMP.union(*DATE_PARTS, _parse_words("t period step timestep tick"))
FILLER = _parse_words("id no num number index idx of block unix key")
# A date with one of these words may be an attribute of the row's entity, like an age.
ATTRIBUTE_DATE = _parse_words(
    """birth birthday birthdate born dob built build construction blt remod renovated model
    founded manufacture manufactured vintage expiry expiration signup sign join joined hire hired
    since registration registered release opened"""
)
# New rows usually have known values of such a column, so it may be an ordinary category.
CATEGORY = _parse_words(
    """city town country county region district area zone neighborhood neighbourhood suburb
    borough zip zipcode postcode postal location state type category class segment brand make
    model genre occupation job industry sector department dept color colour manufacturer store
    shop branch product item sku"""
)
_ID = _parse_words("id uid pid uuid guid key no nr number ref")
_ENTITY = _parse_words("machine sensor engine unit vehicle athlete site school hospital company")
_ENTITY |= {"firm", "batch"}
_INDIVIDUAL = _parse_words(
    """customer cust client user patient subject subj participant person member student employee
    account household family speaker player driver visitor session device animal"""
)


def split_words(name: object) -> list[str]:
    """Return the lowercase words of `name`: `YrSold` and `yr_sold` give the same list."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)).lower())


def has_word(name: object, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(split_words(name))


def is_time_name(name: object) -> bool:
    """Return whether `name` is only a unit of time, like `week` or `day_no`."""
    tokens = set(split_words(name)) - FILLER
    return bool(tokens) and tokens <= TIME


def is_individual_name(name: object) -> bool:
    """Return whether `name` denotes only an individual, like `patient` or `UserID`."""
    tokens = {word.removesuffix("id") for word in set(split_words(name)) - _ID - {"name", "code"}}
    return bool(tokens) and tokens <= _INDIVIDUAL


def is_id_name(name: object) -> bool:
    """Return whether `name` denotes an identifier of any entity, like `machine_no`."""
    tokens = split_words(name) or [""]
    return tokens[-1] in _ID | _ENTITY or tokens[0] == "id" or is_individual_name(name)
