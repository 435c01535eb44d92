"""Inference of the task and encoding of the target column. No labelled row is dropped."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.data import name_heuristics
from bench.data.class_labels import get_natural_sort_key, infer_positive_class, match_label
from bench.errors import UserError, format_option, format_unknown_name
from bench.metrics import Array, Task
from bench.runtime.io import numbers
from bench.runtime.io.columns import Column, has_text_levels, parse_table
from bench.runtime.io.files import RawTable
from bench.runtime.io.text import (
    NA_TOKENS,
    DictionaryEncodedColumn,
    format_cell,
    is_missing_label,
    mask_values,
    normalize_unicode,
    to_trimmed_strings,
)
from bench.runtime.labels import normalize_label, parse_label_value
from bench.suite.schema import DatasetSpec

MAX_CLASSES = 1000
MAX_FEW_VALUES = 10
"""An integer target with at most this many distinct values is multiclass by default."""
_SAMPLE_SIZE, _MAX_COLUMNS = 5000, 200
_CLASS_WORDS = re.compile(
    r"class(es|e|ification)?|klasse|clase|labels?|categor(y|ies|ie|ia)|cat|types?|kind|species"
    r"|digits?|letters?|char(acter)?|cluster|segment|group|code|id|genre|topic|status|state"
    r"|region|diagnosis|activity|variety|cultivar|brand|colou?r"
)
_GRADE_WORDS = re.compile(r"grades?|qual(ity)?|ratings?|stars?|level|stage|severity|priority|tier")
_QUANTITY_WORDS = re.compile(
    r"counts?|cnt|n|nb|num|number|anzahl|total|sum|amount|qty|quantity|freq(uency)?|price|cost"
    r"|age|years?|months?|weeks?|days?|hours?|minutes?|seconds?|duration|length|height|weight"
    r"|income|salary|revenue|sales|demand|units|claims|visits|orders|purchases|clicks|calls|goals"
    r"|children|kids|(bed|bath)?rooms|accidents|defects|deaths|cases|events|items|points|rings"
)


@dataclass(frozen=True)
class EncodedTarget:
    """A parsed target column. The last class of a binary task is the positive class."""

    task: Task
    y: Array
    """Numbers, or indices into `classes`. NaN marks an unlabelled row."""
    classes: list[str]
    column: Column
    notes: list[str]


def encode_target(raw_table: RawTable, spec: DatasetSpec, features: pd.DataFrame) -> EncodedTarget:
    """Encode the column `spec.target`. The parsed `features` help to infer the task."""
    raw_table = replace(raw_table.select([str(spec.target)]), notes=[])
    target, subject = raw_table.frame.iloc[:, 0], f"the target {spec.target!r}"
    is_categorical = spec.target in spec.categorical or target.dtype == "category"
    task, notes, column = spec.task, list[str](), Column("categorical")
    if task == "regression" or (task is None and not is_categorical):
        if target.dtype == "category":
            raw_table = replace(raw_table, frame=raw_table.frame.astype(object))
        parsed = parse_table(raw_table, spec.model_copy(update={"categorical": []}), strict=True)
        values, column = parsed.frame.iloc[:, 0].to_numpy(), parsed.columns[str(spec.target)]
        if column.kind == "datetime":
            raise UserError(f"{subject} holds dates, but must hold class labels or numbers")
        if column.kind == "categorical":
            _reject_mixed_values(subject, _read_labels(target, spec), task)
        elif task is None:
            task, notes = _infer_numeric_task(target, values, spec, features)
        if task == "regression":
            if spec.positive is not None:
                raise UserError(f"`positive` requires two classes, but the task is {task}")
            if not np.nanmax(values, initial=-np.inf) > np.nanmin(values, initial=np.inf):
                examples = list(map(format_cell, values[~np.isnan(values)][:1]))
                raise _make_constant_target_error(subject, examples)
            return EncodedTarget(task, values, [], column, notes + parsed.notes)

    labels = _read_labels(target, spec)
    class_names, class_counts = _merge_label_variants(labels)
    _check_classes(subject, class_counts, spec)
    classes = list(class_counts)
    if len(classes) > 2 and target.dtype == "category" and target.cat.ordered:
        declared = [
            match_label(format_cell(label).strip(), classes) for label in target.cat.categories
        ]
        classes = list(dict.fromkeys([*filter(None, declared), *classes]))
    if len(classes) == 2:
        positive, notes = _resolve_positive_class(target, class_counts, spec)
        classes.sort(key=lambda label: label == positive)
    indices = {label: index for index, label in enumerate(classes)}
    y = labels.expand_to_rows(np.array([indices[name] for name in class_names], float), np.nan)
    return EncodedTarget("binary" if len(classes) == 2 else "multiclass", y, classes, column, notes)


def encode_test_target(
    raw_table: RawTable, spec: DatasetSpec, train: EncodedTarget
) -> tuple[Array, list[str]]:
    """Encode a test file's target like `train`. Return it, and a warning if its labels differ."""
    name = str(spec.target)
    if not train.classes:
        parsed = parse_table(raw_table.select([name]), spec, {name: train.column}, strict=True)
        return parsed.frame[name].to_numpy(), []
    labels = _read_labels(raw_table.frame[name], spec)
    matches = {label: match_label(label, train.classes) for label in labels.dictionary.to_pylist()}
    if unknown_labels := [label for label, match in matches.items() if match is None]:
        raise UserError(
            "the test file has labels that the training file lacks: "
            f"{_format_examples(unknown_labels)} against {_format_examples(train.classes)}"
        )
    conversions = [
        f"{label!r} is read as {match!r}"
        for label, match in matches.items()
        if normalize_label(label) != normalize_label(str(match))
    ]
    indices = [train.classes.index(str(matches[label])) for label in labels.dictionary.to_pylist()]
    warnings = [f"The test file spells its labels differently: {', '.join(conversions)}."]
    return labels.expand_to_rows(np.array(indices, float), np.nan), warnings if conversions else []


def _read_labels(target: pd.Series, spec: DatasetSpec) -> DictionaryEncodedColumn:
    """Return `target` as text. Tokens such as `NA` are missing only among numbers or booleans."""
    markers = [format_cell(marker).strip() for marker in spec.missing]
    labels = DictionaryEncodedColumn(to_trimmed_strings(target, markers))
    text = normalize_unicode(labels.dictionary)
    if not has_text_levels(text):
        text = mask_values(text, is_missing_label(text))
    if markers:
        values = np.fmax(*numbers.parse_numbers(text).values())
        text = mask_values(text, pa.array(np.isin(values, numbers.parse_missing_markers(markers))))
    indices = labels.expand_to_rows(np.arange(len(text)), -1)
    return DictionaryEncodedColumn(text.take(pa.array(indices, mask=indices < 0)))


def _merge_label_variants(labels: DictionaryEncodedColumn) -> tuple[list[str], dict[str, int]]:
    """Return the class name of each distinct label, and the sorted classes' row counts.

    A class with variants, such as "1" and "1.0", is named after the most frequent variant.
    """
    variants = labels.dictionary.to_pylist()
    modes = {normalize_label(variants[index]): variants[index] for index in labels.counts.argsort()}
    class_names = [modes[normalize_label(variant)] for variant in variants]
    counts = Counter[str]()
    for name, count in zip(class_names, labels.counts.tolist(), strict=True):
        counts[name] += count
    return class_names, {name: counts[name] for name in sorted(counts, key=get_natural_sort_key)}


def _is_valid_class_count(class_count: int, row_count: int) -> bool:
    return class_count <= 20 or class_count <= min(MAX_CLASSES, row_count / 2)


def _reject_mixed_values(subject: str, labels: DictionaryEncodedColumn, task: Task | None) -> None:
    """Reject a numeric target with a few text values. Labels like 1, 2, 3 and 4+ are accepted."""
    without_units = pc.replace_substring_regex(labels.dictionary, r"(\d) \pL+$", r"\1")  # 12 kg
    is_text = np.isnan(np.fmax(*numbers.parse_numbers(without_units).values()))
    texts, row_count = labels.dictionary.filter(pa.array(is_text)).to_pylist(), labels.counts.sum()
    is_mostly_numeric = np.count_nonzero(~is_text) > max(MAX_FEW_VALUES, len(texts))
    has_digits = re.search(r"\d", "".join(texts))
    is_text_rare = labels.counts[is_text].sum() <= 0.01 * row_count and not has_digits
    is_mixed = len(is_text) > 2 and is_text.any() and (is_mostly_numeric or is_text_rare)
    if task is None and not is_mixed:
        return
    if is_text.all() or not is_text.any():
        examples = _format_examples(labels.dictionary.to_pylist())
        raise UserError(f"regression needs numbers, but {subject} holds {examples}")
    hint = f"replace them, or list them in `missing` to drop their rows: {_format_examples(texts)}"
    if task is None and _is_valid_class_count(len(is_text), row_count):
        hint += '. If every value is a class, set `task` to "multiclass"'
    raise UserError(
        f"{subject} holds numbers, but also {labels.describe_values(is_text)} that are not; {hint}"
    )


def _check_classes(subject: str, class_counts: dict[str, int], spec: DatasetSpec) -> None:
    classes, row_count = list(class_counts), sum(class_counts.values())
    if len(classes) < 2:
        raise _make_constant_target_error(subject, classes)
    if not _is_valid_class_count(len(classes), row_count):
        raise UserError(
            f"{subject} has {len(classes):,} classes in {row_count:,} rows "
            f"({_format_examples(classes)}), but the limit is {MAX_CLASSES:,} or half the row "
            "count, whichever is smaller; check `target`"
        )
    if spec.positive is not None and len(classes) > 2:
        raise UserError(
            f"positive = {spec.positive!r} requires two classes, but {subject} has {len(classes)}"
        )
    if spec.task is not None:
        if (spec.task == "binary") != (len(classes) == 2):
            raise UserError(
                f"task = {spec.task!r}, but {subject} has {len(classes)} classes: "
                + _format_examples(classes)
            )
        return
    is_numeric = not has_text_levels(pa.array(classes))
    labels_by_value: dict[float | str, str] = {}
    for label in classes:
        is_na = label.casefold() in NA_TOKENS and (is_numeric or label.casefold() != "none")
        if is_na and len(classes) > 2 and not (label == "-" and "+" in classes):
            raise UserError(
                f"{subject} holds {label!r} among its classes; if it marks a missing label, "
                "list it in `missing`, and if it is a class, set `task`"
            )
        first_label = labels_by_value.setdefault(parse_label_value(label), label)
        if first_label != label and isinstance(parse_label_value(label), str):
            raise UserError(
                f"{subject} holds both {first_label!r} and {label!r}; use one label for each "
                "class or, if they are different classes, set `task`"
            )


def _resolve_positive_class(
    target: pd.Series, class_counts: dict[str, int], spec: DatasetSpec
) -> tuple[str, list[str]]:
    """Return the positive class, and a note if it was selected by a heuristic."""
    if spec.positive is not None:
        label = format_cell(spec.positive)
        if (positive := match_label(label, list(class_counts))) is None:
            raise UserError(f"positive: {format_unknown_name('label', label, class_counts)}")
        return positive, []
    is_ordered = target.dtype == "category" and target.cat.ordered
    declared_order = list(map(format_cell, target.cat.categories)) if is_ordered else []
    positive, reason = infer_positive_class(class_counts, declared_order)
    note = f"The positive class is {positive!r}, {reason}; `positive` overrules this."
    return positive, [note] if reason else []


def _make_constant_target_error(subject: str, labels: list[str]) -> UserError:
    content = f"only {labels[0]!r}" if labels else "no values"
    return UserError(f"{subject} holds {content}, but must have at least two distinct values")


def _format_examples(labels: Sequence[str]) -> str:
    examples = ", ".join(repr(label)[:40] for label in labels[:5])
    return f"{examples}, …" if len(labels) > 5 else examples


def _infer_numeric_task(
    target: pd.Series, y: Array, spec: DatasetSpec, features: pd.DataFrame
) -> tuple[Task | None, list[str]]:
    """Return the task of the numeric target `y` and any note. The task is None if `y` is binary."""
    values, row_count = pd.unique(y[~np.isnan(y)]), np.count_nonzero(~np.isnan(y))
    if len(values) <= 2:
        return None, []
    if sentinel := numbers.detect_sentinel(y, values.min(), values.max()):
        raise UserError(
            f"in the target {spec.target!r}, {format_cell(sentinel)} fills "
            f"{(y == sentinel).sum():,} cells and is an extreme outlier; if it marks a missing "
            "value, list it in `missing`, and otherwise set `task`"
        )
    if len(values) > max(MAX_FEW_VALUES, min(MAX_CLASSES, row_count / 5)):
        return "regression", []
    task: Task | None
    if _are_codes(_read_labels(target, spec).dictionary.to_pylist(), len(values)):
        task, reason = "multiclass", "they are spelt as codes are"
    elif (values % 1).any():
        return "regression", []
    else:
        task, reason = infer_integer_task(str(spec.target), y, features)
    summary = (
        f"target {spec.target!r} holds {len(values)} numbers "
        f"from {format_cell(values.min())} to {format_cell(values.max())}"
    )
    if task is None:
        raise UserError(
            f"the {summary}, and its task is ambiguous: {reason}. Set "
            f"{format_option('task', 'regression')} if they are quantities, or "
            f"{format_option('task', 'multiclass')} if they are class labels"
        )
    if task == "regression" and len(values) > MAX_FEW_VALUES:
        return task, []
    return task, [f"The {summary}. The task is {task}, as {reason}; `task` overrules this."]


def _are_codes(labels: list[str], value_count: int) -> bool:
    """Return whether numeric `labels` are zero-padded (007) or section numbers (1.1 and 1.10)."""
    if all(re.fullmatch(r"\d+", label) for label in labels):
        is_padded = any(re.match(r"0\d", label) for label in labels)
        return is_padded and (value_count <= MAX_FEW_VALUES or len(labels) > value_count)
    matches = [re.fullmatch(r"\d+(?:\.([1-9]\d*))?", label) for label in labels]
    are_sections = all(match and int(match[1] or 0) <= len(labels) + 20 for match in matches)
    return are_sections and len(labels) > value_count


def infer_integer_task(name: str, y: Array, features: pd.DataFrame) -> tuple[Task | None, str]:
    """Return the task of a target with three or more integer values, and the reason.

    The task is None if it is ambiguous. The evidence is the column `name`, the frequency of each
    value, and whether adjacent values have similar `features`. Unlabelled rows are NaN in `y`.
    """
    values, counts = np.unique(y[~np.isnan(y)], return_counts=True)
    name_kind = _classify_name(name)
    if name_kind == "quantity":
        return "regression", "its name is that of a quantity"
    if len(values) <= MAX_FEW_VALUES:
        if name_kind is not None:
            return "multiclass", f"its name is that of a {name_kind}"
        starts_like_count = values[0] == 0 or (values[0] == 1 and counts.argmax() <= 1)
        if not (starts_like_count and _has_decaying_tail(counts)):
            return "multiclass", "they are few, and do not tail off as counts do"
        if _is_ordinal(y, features) is False:
            return "multiclass", "the rows of neighbouring values are not alike"
        return None, "they are distributed like counts, but are few enough to be classes"

    is_ordinal = _is_ordinal(y, features)
    is_enumeration = values[0] in (0, 1) and values[-1] - values[0] < 1.5 * len(values)
    is_uniform = is_enumeration and np.quantile(counts, 0.1) > np.median(counts) / 3
    if is_ordinal is False:
        is_multiclass = name_kind == "class" or (is_uniform and name_kind is None)
        task: Task | None = "multiclass" if is_multiclass else None
        return task, "the rows of neighbouring values are not alike"
    if name_kind == "class" and (not is_ordinal or is_uniform):
        return None, "its name suggests classes, but it has many values"
    if is_ordinal is None and is_uniform and name_kind is None:
        return None, "they are distributed uniformly like class labels, but there are many"
    return "regression", "they are many"


def _classify_name(name: str) -> str | None:
    """Return "class", "grade" or "quantity" for the last such word in `name`, or None.

    For example, `claim_type` is a class and `type_count` is a quantity.
    """
    words = name_heuristics.split_words(name)
    if words[1:] and (words[0] in ("n", "nb", "num") or words[1] == "of"):
        words = words[:1]  # number_of_classes
    elif words[1:] and words[-1] in ("num", "number"):
        words = words[:-1]  # class_number
    patterns = {"class": _CLASS_WORDS, "grade": _GRADE_WORDS, "quantity": _QUANTITY_WORDS}
    kinds = [
        kind for word in words for kind, pattern in patterns.items() if pattern.fullmatch(word)
    ]
    return kinds[-1] if kinds else None


def _has_decaying_tail(counts: Array) -> bool:
    """Return whether `counts` decrease after the mode, within two Poisson standard errors."""
    tail = counts[counts.argmax() :]
    is_decreasing = (np.diff(tail) <= 2 * np.sqrt(tail[1:] + tail[:-1])).all()
    return bool(is_decreasing and len(tail) > 2 and tail[-1] < tail[0] / 4)


def _is_ordinal(y: Array, features: pd.DataFrame) -> bool | None:
    """Return whether adjacent values of `y` have closer feature centroids than arbitrary pairs.

    Returns None if `features` are inconclusive.
    """
    rows = np.flatnonzero(~np.isnan(y))
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE_SIZE), replace=False)
    _, codes, counts = np.unique(y[rows], return_inverse=True, return_counts=True)
    rows = rows[counts[codes] >= 5]
    _, codes, counts = np.unique(y[rows], return_inverse=True, return_counts=True)
    if len(counts) < 5:
        return None
    # A one-way ANOVA selects the columns whose means differ far more than by chance.
    min_statistic = (len(counts) - 1) * 2 + 6 * np.sqrt(2 * (len(counts) - 1))
    distances = np.zeros((len(counts), len(counts)))
    for values in _iter_numeric_encodings(features.iloc[rows, :_MAX_COLUMNS]):
        means = np.bincount(codes, values) / counts
        between_squares = counts @ (means - values.mean()) ** 2
        within_variance = np.sum((values - means[codes]) ** 2) / (len(rows) - len(counts))
        if between_squares > min_statistic * within_variance + 1e-9:
            distances += np.subtract.outer(means, means) ** 2 / values.var()
    if not distances.any():
        return None
    weights = 1 / np.add.outer(1 / counts, 1 / counts)
    np.fill_diagonal(weights, 0)
    adjacent_distance = np.average(np.diag(distances, 1), weights=np.diag(weights, 1))
    ratio = adjacent_distance / np.average(distances, weights=weights)
    return None if 0.5 < ratio < 0.7 else bool(ratio <= 0.5)


def _iter_numeric_encodings(features: pd.DataFrame) -> Iterator[Array]:
    """Yield the ranks of each numeric column, and an indicator for each frequent category."""
    for _, column in features.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes = column.cat.codes.to_numpy() + 1
            for code in np.flatnonzero(np.bincount(codes) >= 0.02 * len(codes)):
                yield (codes == code).astype(float)
        else:
            yield column.rank(na_option="top", pct=True).to_numpy()
