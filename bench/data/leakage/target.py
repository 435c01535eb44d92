"""Detection of target leakage: features that determine the target, alone or by a formula."""

import numpy as np
import pandas as pd

from bench.data.dataset import Dataset
from bench.data.leakage.inflation import MIN_LEVELS, encode_ordinal, sample_frame_rows
from bench.data.leakage.temporal import has_dominant_value, is_date
from bench.errors import format_quoted_names
from bench.metrics import Array

_MIN_ROWS, _MIN_OUTCOME_ROWS = 30, 10
# Misclassified rows, relative to those of the majority-class baseline.
_MAX_ERROR_RATIO, _MAX_RELABELING_ERROR_RATIO = 0.025, 0.06
_MIN_CORRELATION, _MIN_COPY_CORRELATION, _MIN_COARSE_COPY_CORRELATION = 0.96, 0.997, 0.9999
_MIN_SEPARATION, _MIN_PURITY, _MAX_P_VALUE = 0.95, 0.995, 1e-7
_MIN_MISSING_COVERAGE, _MIN_FLAG_COVERAGE, _MAX_OUTCOME_FRACTION = 0.25, 0.5, 0.9
_FORMULA_ROWS, _MAX_TERMS, _INLIER_FRACTION, _MAX_MEDIAN_RESIDUAL = 2000, 60, 0.9, 0.05
# Unexplained variance. Rounding adds some, which is accepted if the coefficients are simple.
_MAX_RESIDUAL, _MAX_ROUNDED_RESIDUAL, _COEFFICIENT_TOLERANCE = 1e-7, 5e-4, 0.01


def detect_target_leakage(dataset: Dataset) -> list[tuple[str, list[str]]]:
    """Return each finding's description and columns, except those in `allow` or `keep`."""
    spec, rows = dataset.spec, sample_frame_rows(dataset.table.frame)
    frame, y = dataset.table.frame.take(rows), dataset.table.y[rows]
    if len(rows) < _MIN_ROWS or y.min() == y.max():
        return []
    ranked_y = y if dataset.classes else pd.Series(y).rank().to_numpy()
    # The only outcome of a regression target is its mode, such as a claim of 0.
    is_multiclass = dataset.task == "multiclass"
    values = range(len(dataset.classes)) if is_multiclass else pd.Series(y).mode()[:1]
    outcomes = [y == value for value in values]
    outcomes = [mask for mask in outcomes if min(mask.sum(), (~mask).sum()) >= _MIN_OUTCOME_ROWS]
    codes = {name: encode_ordinal(frame[name]) for name in frame.columns}
    missing = {name: values < 0 for name, values in codes.items() if values.min() < 0}
    by_missing = _find_flags(missing, outcomes, 1 if is_multiclass else _MIN_MISSING_COVERAGE)
    copies, modal = [], {}
    for name in [name for name in codes if name not in by_missing]:
        is_copy = _is_target_copy(frame[name], codes[name], ranked_y, len(dataset.classes))
        if is_copy and name not in spec.time_columns and not is_date(frame[name]):
            copies.append(name)
        elif (counts := np.bincount(codes[name] + 1)[1:]).size == 2 or has_dominant_value(counts):
            modal[name] = codes[name] == counts.argmax()
    by_mode = _find_flags(modal, outcomes, 1 if is_multiclass else _MIN_FLAG_COVERAGE)
    findings = {
        "Whether {} is missing reveals the target": by_missing,
        "Whether {} has its most frequent value reveals the target": by_mode,
        "The target is almost fully determined by {}": copies,
    }
    if not dataset.classes:
        findings |= _find_formula(frame.drop(columns=copies)[:_FORMULA_ROWS], y[:_FORMULA_ROWS])
    allowed = {*spec.allow, *(spec.keep or [])}
    return [
        (
            template.format(format_quoted_names(names)),
            [name for name in names if name not in allowed],
        )
        for template, names in findings.items()
        if not allowed.issuperset(names)
    ]


def _find_flags(masks: dict[str, Array], outcomes: list[Array], coverage: float) -> list[str]:
    """Return the columns whose mask separates an outcome, or jointly flag over `coverage` of it."""
    flagged = []
    for outcome in outcomes:
        differences = {
            name: mask[outcome].mean() - mask[~outcome].mean() for name, mask in masks.items()
        }
        flagged += [name for name in masks if abs(differences[name]) > _MIN_SEPARATION]
        for side in [side for side in (outcome, ~outcome) if side.mean() <= _MAX_OUTCOME_FRACTION]:
            # A flag is pure if it is set for one outcome only, too often to be chance.
            min_count = np.log(_MAX_P_VALUE) / np.log(side.mean())
            pure = {
                name: flag
                for name, mask in masks.items()
                for flag in (mask, ~mask)
                if flag.sum() >= min_count and side[flag].mean() > _MIN_PURITY
            }
            if pure and np.any(list(pure.values()), axis=0)[side].mean() > coverage:
                flagged += pure
    return list(dict.fromkeys(flagged))


def _is_target_copy(column: pd.Series, codes: Array, y: Array, class_count: int) -> bool:
    """Return whether the column is nearly a copy of `y`, which holds classes or ranks."""
    level_count, is_text = codes.max() + 1, column.dtype.kind == "O"
    is_coarse = level_count <= min(max(MIN_LEVELS - 1, 2 * class_count), len(y) / _MIN_OUTCOME_ROWS)
    if class_count and is_coarse:
        counts = np.zeros((level_count + 1, class_count))
        np.add.at(counts, (codes, y), 1)
        error_count = len(y) - counts.max(axis=1).sum()
        max_ratio = _MAX_RELABELING_ERROR_RATIO if level_count == class_count else _MAX_ERROR_RATIO
        return bool(error_count < max_ratio * (len(y) - np.bincount(y).max()))
    codes, y = codes[codes >= 0], y[codes >= 0]
    if (is_text and not is_coarse) or len(y) < max(_MIN_ROWS, len(column) / 2) or not np.ptp(y):
        return False
    if class_count:  # Test whether thresholds on the column separate the classes.
        sizes, sorted_y = np.bincount(y), y[np.argsort(codes, kind="stable")]
        order = np.argsort(np.bincount(sorted_y, np.arange(len(y))) / np.maximum(sizes, 1))
        error_count = np.count_nonzero(sorted_y != np.repeat(order, sizes[order]))
        baseline = len(y) - sizes.max()
        return bool(baseline >= _MIN_OUTCOME_ROWS and error_count < _MAX_ERROR_RATIO * baseline)
    values = (np.bincount(codes, y) / np.bincount(codes))[codes] if is_text else codes
    ranks = pd.Series(values).rank().to_numpy()
    if not np.ptp(ranks) or abs(correlation := np.corrcoef(ranks, y)[0, 1]) < _MIN_CORRELATION:
        return False
    # A rounded copy has ties, which are broken in the order of `y`.
    sorted_y = y[np.lexsort((y, np.sign(correlation) * ranks))]
    min_correlation = _MIN_COARSE_COPY_CORRELATION if is_coarse else _MIN_COPY_CORRELATION
    return bool(np.corrcoef(sorted_y, np.sort(y))[0, 1] > min_correlation)


def _find_formula(frame: pd.DataFrame, y: Array) -> dict[str, list[str]]:
    """Find a sum or a product that gives `y`, in all rows or in those without missing values."""
    numbers = frame.select_dtypes("float").copy()
    for name in frame.select_dtypes("datetime"):
        numbers[name] = (frame[name] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    terms = _find_linear_terms(numbers, y)  # A missing value counts as 0.
    numbers = numbers.loc[:, numbers.isna().mean() < 0.5]
    is_complete = numbers.notna().all(axis=1).to_numpy()
    if not is_complete.all() and is_complete.sum() >= max(_MIN_ROWS, len(y) / 10):
        numbers, y = numbers[is_complete], y[is_complete]
        terms = terms or _find_linear_terms(numbers, y)
    if terms:
        return {"The target is a sum or difference of {}": terms}
    # A discount x enters a product as 1 - x, where x is a fraction or a percentage.
    low, high = numbers.min(), numbers.max()
    is_discount = ((low >= 0) & (high < 1) | (low == 0) & (high < 100)).to_numpy()
    discounted = np.where(is_discount, 1 - numbers / np.where(high < 1, 1, 100), numbers)
    with np.errstate(divide="ignore"):
        for factors in (numbers.to_numpy(), discounted):
            logarithms = pd.DataFrame(np.log(abs(factors)), columns=numbers.columns)
            terms = terms or _find_linear_terms(logarithms, np.log(abs(y)))
    return {"The target is a product or ratio of {}": terms}


def _find_linear_terms(numbers: pd.DataFrame, y: Array) -> list[str]:
    """Return two or more columns of which `y` is a linear combination, by trimmed least squares."""
    rows = np.isfinite(y)
    values, y = np.nan_to_num(numbers.to_numpy(float)[rows], posinf=0, neginf=0), y[rows]
    if len(y) < _MIN_ROWS or not y.std():
        return []
    values, y = values - values.mean(axis=0), y - y.mean()
    scales = values.std(axis=0) + 1e-300
    ranked = np.argsort(-abs(np.einsum("i,ij", y, values)) / scales, kind="stable")
    selected, inliers = ranked[: min(_MAX_TERMS, len(y) // 5)], np.arange(len(y))
    matrix = np.column_stack([values[:, selected] / scales[selected], np.ones(len(y))])
    for _ in range(3):
        design = matrix[inliers]
        gram = design.T @ design + 1e-9 * np.eye(design.shape[1])
        weights = np.linalg.solve(gram, design.T @ y[inliers])
        errors = (matrix @ weights - y) ** 2
        inliers = np.argsort(errors, kind="stable")[: int(_INLIER_FRACTION * len(y))]
        if np.median(errors) > _MAX_MEDIAN_RESIDUAL * y.var() or not np.ptp(y[inliers]):
            return []
    residual = errors[inliers].mean() / y[inliers].var()
    is_used = abs(weights[:-1]) > max(1e-4, np.sqrt(residual)) * y[inliers].std()
    if len(coefficients := abs(weights[:-1] / scales[selected])[is_used]) < 2:
        return []
    simple = coefficients[0], np.clip(coefficients.round(), 1, 2)  # All equal, or each 1 or 2.
    is_simple = any(
        np.allclose(coefficients, expected, _COEFFICIENT_TOLERANCE) for expected in simple
    )
    is_exact = residual < (_MAX_ROUNDED_RESIDUAL if is_simple else _MAX_RESIDUAL)
    return list(numbers.columns[np.sort(selected[is_used])]) if is_exact else []
