"""Matching and ordering of class labels, and inference of the positive class."""

import re
from collections.abc import Sequence

import numpy as np

from bench.runtime.labels import normalize_label, parse_boolean, parse_label_value

_EVENT_LABEL = re.compile(
    r"churn(ed)?|left|exited|attrited|cancell?ed|default(ed)?|fraud(ulent)?|spam|phishing|attack"
    r"|malicious|anomaly|abnormal|malignant|sick|died|dead|deceased|failed|failure|defective"
)
_BOOLEAN_INITIALS = [("y", "n"), ("t", "f"), ("j", "n"), ("o", "n"), ("s", "n"), ("p", "n")]
# Words that negate the rest of a label, and affixes of scripts that do not separate words.
_NEGATION_WORD = (
    r"no[tn]?|never|without|\w+n['’]t|(did|does|do|is|has|was|will) ?not|nicht|keine?|ohne|niet"
    r"|geen|pas|sans|n[aã]o|sem|sin|senza|nie|ne|nu|nem|bez|inte|ikke|ej|ei|değil|yok|tidak|bukan"
    r"|không|не|нет|без|δεν|μη|όχι|لا|غير|لم|לא|नहीं|안"
)
_NEGATION_AFFIX = r"[未不非无無没沒]有?|なし|無し|[미비불무]|없음|아님|ไม่"


def match_label(label: str, classes: Sequence[str]) -> str | None:
    """Return the item of `classes` that equals `label`, or else the only one with its value.

    For example, "7" matches "007". Returns None if there is no unique match.
    """
    if label in classes:
        return label
    for key in (normalize_label, parse_label_value):
        if len(matches := [other for other in classes if key(other) == key(label)]) == 1:
            return matches[0]
    return None


def get_natural_sort_key(label: str) -> tuple[float, str, str]:
    """Return a sort key that orders numeric labels by value, before all text labels."""
    value = parse_label_value(label)
    return value if isinstance(value, float) else np.inf, label.casefold(), label


def infer_positive_class(
    class_counts: dict[str, int], declared_order: Sequence[str]
) -> tuple[str, str | None]:
    """Return the positive class and the reason, which is None if the labels imply it.

    Args:
        class_counts: The row counts of exactly two classes, in natural sort order.
        declared_order: The categories of an ordered categorical target, or an empty sequence.
    """
    first, last = class_counts
    for label, other in ((last, first), (first, last)):
        word, other_word = label.lower(), other.lower()
        boolean, other_boolean = parse_boolean(label), parse_boolean(other)
        # The label 1 does not mean true if the other label is a code such as 2.
        is_true = boolean is True and other_boolean is not True and normalize_label(label) != "1"
        is_other_false = other_boolean is False and boolean is not False
        is_negated = _is_negation_of(other_word, word)
        if is_true or is_other_false or is_negated or (word, other_word) in _BOOLEAN_INITIALS:
            return label, None
    if ordered_labels := [label for label in declared_order if label in class_counts]:
        return ordered_labels[-1], "the later in the column's declared order"
    if len(events := [name for name in class_counts if _EVENT_LABEL.fullmatch(name.lower())]) == 1:
        return events[0], "a word for an event"
    if class_counts[first] == class_counts[last]:
        return last, "the later of two that are equally common"
    return min(class_counts, key=class_counts.__getitem__), "the rarer"


def _is_negation_of(label: str, other: str) -> bool:
    """Return whether `label` is `other` with a negation, or alone starts with a negation word."""
    negation = rf"[\W_]*({_NEGATION_WORD}|{_NEGATION_AFFIX})[\W_]*"
    if other in label and re.fullmatch(negation, label.replace(other, "", 1)):
        return True
    prefix = r"(not?|did not)[ _]+[^\W\d]"
    return bool(re.match(prefix, label)) and not re.match(prefix, other)
