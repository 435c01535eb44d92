"""Detection of group leakage: entity ids with several rows, duplicates and near-duplicates."""

import numpy as np
import pandas as pd

from bench.data import name_heuristics
from bench.data.dataset import Dataset
from bench.data.leakage import inflation
from bench.data.leakage.inflation import (
    CONSTANT_SIMILARITY,
    MIN_INFLATION_OF_DUPLICATES,
    MIN_INFLATION_WITH_HINT,
    MIN_INFLATION_WITHOUT_HINT,
    MIN_LEVELS,
    LeakageCandidate,
    compute_similarity,
)
from bench.data.splits import factorize_rows
from bench.errors import format_quoted_names
from bench.metrics import Array
from bench.types import TEXT_DTYPE

_MIN_GROUPS, _MANY_GROUPS, _SMALL_MEAN_SIZE, _MODERATE_MEAN_SIZE = 8, 50, 10, 20
_MIN_MEAN_SIZE, _MAX_GROUP_FRACTION, _MIN_ATTRIBUTE_COUNT, _MAX_CANDIDATES = 1.5, 0.2, 2, 2
_MIN_SIMILARITY, _MIN_ORDINAL_SIMILARITY = 0.05, 0.25
_ENTITY_SIMILARITY, _ATTRIBUTE_SIMILARITY = 0.7, 0.9
_LAST_TOKEN = r"[_\-/ ][^_\-/ ]*$"

_MIN_DUPLICATE_FRACTION, _MIN_REPEAT_FRACTION = 0.02, 0.1
_MIN_OVERLAP, _MIN_STANDARD_ERRORS = 0.01, 3
_MIN_REPEAT_SIMILARITY, _MIN_DUPLICATE_SIMILARITY = 0.1, 0.8
# The largest fraction of the repeats that independent columns may explain. Coarse columns are
# often dependent, as one-hot columns are, so their limit is lower.
_MAX_CHANCE_FRACTION, _MAX_COARSE_CHANCE_FRACTION = 0.6, 0.2
_MAX_ATTRIBUTES, _START_COUNT, _MAX_START_COLLISION_RATE, _MAX_DIMENSIONS = 8, 3, 0.1, 16
_MIN_FIRST_AGREEMENT, _MIN_AGREEMENT = 0.04, 0.1
_MAX_MEAN_SIZE, _MAX_DUPLICATE_GROUP_FRACTION = 50, 0.1
_NEIGHBOR_ROWS, _NEIGHBOR_RANK, _MAX_DISTANCE_RATIO, _MIN_DIMENSIONS = 1500, 50, 0.2, 3


def find_group_candidates(dataset: Dataset, columns: pd.DataFrame) -> list[LeakageCandidate]:
    """Return the most likely entity ids: whole columns, or prefixes as in spk12_take3.wav."""
    rows = inflation.sample_frame_rows(columns)
    # Duplicate rows would make every column look like an id.
    rows = rows[~pd.Index(factorize_rows(dataset.table.frame.take(rows))).duplicated()]
    sample, y = columns.take(rows), inflation.standardize_target(dataset)[rows]
    codes = {str(name): inflation.encode_ordinal(column) for name, column in sample.items()}
    codes = {name: values for name, values in codes.items() if values.max() + 1 >= _MIN_GROUPS}
    is_ordinal = {name: not _is_code(columns[name]) for name in codes}
    similarity = {name: compute_similarity(codes[name], y, is_ordinal[name]) for name in codes}
    unfiltered = [
        _build_candidate(dataset, columns[name], codes, y, similarity[name])
        for name in sorted(codes, key=lambda name: (is_ordinal[name], -similarity[name]))
        if similarity[name] > (_MIN_ORDINAL_SIMILARITY if is_ordinal[name] else _MIN_SIMILARITY)
    ]
    if candidates := sorted(filter(None, unfiltered), key=lambda item: item.min_inflation):
        return candidates[:_MAX_CANDIDATES]
    for name in [name for name in codes if dataset.unused_columns.get(name) == "identifier"]:
        prefixes = columns[name].astype(TEXT_DTYPE).str.replace(_LAST_TOKEN, "", regex=True)
        groups = factorize_rows(prefixes.to_frame(), separate_missing=True)
        if groups.max() >= MIN_LEVELS and compute_similarity(groups[rows], y) > _MIN_SIMILARITY:
            example = prefixes.dropna().iloc[0]
            cause = f"Rows whose {name!r} has the same prefix ({example!r}) have similar targets"
            advice = "To predict for new prefixes, put the prefix in a column 'entity', and"
            return [LeakageCandidate("group", "entity", groups, cause, advice)]
    return []


def _is_code(column: pd.Series) -> bool:
    """Return whether the values are labels or serial numbers rather than measurements."""
    if column.dtype.kind == "O" or name_heuristics.is_id_name(column.name):
        return True
    if column.dtype.kind != "f" or ((values := column.to_numpy()) != np.round(values)).any():
        return False
    sizes = np.unique(values, return_counts=True)[1]
    is_panel = np.ptp(values) < 2 * len(sizes) and inflation.is_balanced(sizes)
    has_many_groups = len(sizes) >= _MANY_GROUPS and sizes.mean() <= _MODERATE_MEAN_SIZE
    return bool(has_many_groups and (is_panel or column.is_monotonic_increasing))


def _build_candidate(
    dataset: Dataset, column: pd.Series, codes: dict[str, Array], y: Array, similarity: float
) -> LeakageCandidate | None:
    """Return the column's candidate, unless its groups resemble the levels of a category."""
    name, sizes = str(column.name), np.bincount(pd.factorize(column.dropna())[0])
    mean_size = sizes.mean() if len(sizes) >= _MANY_GROUPS else np.inf
    has_category_word = name_heuristics.has_word(name, name_heuristics.CATEGORY)
    is_category = has_category_word or name_heuristics.is_time_name(name)
    is_dropped_id = name not in dataset.columns and len(sizes) >= _MANY_GROUPS
    has_hint = (name_heuristics.is_id_name(name) or is_dropped_id) and not is_category
    max_size = _MAX_GROUP_FRACTION * len(column)
    is_repeated = sizes.mean() >= _MIN_MEAN_SIZE and sizes.max() <= max_size
    if not (has_hint or is_repeated):
        return None
    is_code, is_individual = _is_code(column), name_heuristics.is_individual_name(name)
    is_constant = compute_similarity(codes[name], y) > CONSTANT_SIMILARITY
    is_numbered = column.dtype.kind == "O" and column.cat.categories.str.contains(r"\d$").all()
    is_entity = has_hint or is_constant or is_numbered or similarity > _ENTITY_SIMILARITY
    is_entity = is_entity or mean_size < _SMALL_MEAN_SIZE or inflation.is_balanced(sizes)
    if not (is_individual or (is_entity and len(sizes) >= MIN_LEVELS)):
        # Columns that are nearly constant within its groups identify an entity without the id.
        z_scores = [(v - v.mean()) / v.std() for other, v in codes.items() if other != name]
        similarities = np.array([compute_similarity(codes[name], z, not is_code) for z in z_scores])
        if np.count_nonzero(similarities > _ATTRIBUTE_SIMILARITY) < _MIN_ATTRIBUTE_COUNT:
            return None
    is_id = is_constant and (has_hint or mean_size <= _MODERATE_MEAN_SIZE) and not is_category
    is_feature = name in (*dataset.spec.allow, *(dataset.spec.keep or [])) or not is_code
    return LeakageCandidate(
        "together" if is_feature else "group",
        [name] if is_feature else name,
        factorize_rows(column.to_frame(), separate_missing=True),
        f"Rows with the same {name!r} have similar targets",
        f"To predict for values of {name!r} that are not in the table,",
        is_unambiguous=is_individual or is_id,
        min_inflation=MIN_INFLATION_WITH_HINT
        if has_hint or is_constant
        else MIN_INFLATION_WITHOUT_HINT,
        has_constant_target=is_constant,
        min_standard_errors=1 if is_individual else 3,
    )


def find_duplicate_candidates(dataset: Dataset) -> list[LeakageCandidate]:
    """Return groups of rows that are equal in all features, equal in some, or nearly equal."""
    frame, y = dataset.table.frame, inflation.standardize_target(dataset)
    rows = inflation.sample_frame_rows(frame)
    codes = frame.take(rows).apply(inflation.encode_ordinal) + 1
    attributes = _find_entity_attributes(codes.drop_duplicates())
    candidates = [_find_equal_rows(frame, codes, rows, y)]
    if 1 < len(attributes) < frame.shape[1]:
        candidates.append(_find_equal_rows(frame, codes[attributes], rows, y))
    continuous = frame.loc[:, codes.max() >= MIN_LEVELS].select_dtypes("float")
    if continuous.shape[1] >= _MIN_DIMENSIONS:
        candidates.append(_find_near_duplicates(continuous.iloc[:, :_MAX_DIMENSIONS], y))
    return list(filter(None, candidates))


def count_test_overlap(dataset: Dataset) -> int:
    """Count the test rows that duplicate a training row. Return 0 if chance explains them."""
    frame, (fold,) = dataset.table.frame, dataset.predefined_folds
    codes = factorize_rows(
        pd.DataFrame({"features": factorize_rows(frame), "target": dataset.table.y})
    )
    is_duplicate = np.isin(codes[fold.test], codes[fold.train])
    # An independent test row has a duplicate as often as a training row has one.
    expected = pd.Index(codes[fold.train]).duplicated(keep=False).mean()
    noise = np.sqrt(expected * (1 - expected) * (1 / len(fold.test) + 2 / len(fold.train)))
    is_leak = is_duplicate.mean() > expected + _MIN_STANDARD_ERRORS * noise + _MIN_OVERLAP or any(
        candidate.value == list(frame.columns)  # The table was oversampled before it was split.
        and inflation.measure_score_inflation(dataset, candidate)
        for candidate in find_duplicate_candidates(dataset)
    )
    return int(is_duplicate.sum()) if is_leak else 0


def _find_equal_rows(
    frame: pd.DataFrame, codes: pd.DataFrame, rows: Array, y: Array
) -> LeakageCandidate | None:
    """Group the rows by the columns of `codes`, if they repeat more often than by chance."""
    names, groups = list(codes.columns), factorize_rows(frame[codes.columns])
    sizes, similarity = np.bincount(groups), compute_similarity(groups[rows], y[rows])
    duplicate_count, is_whole_row = len(groups) - len(sizes), len(names) == frame.shape[1]
    is_constant = similarity > (_MIN_DUPLICATE_SIMILARITY if is_whole_row else CONSTANT_SIMILARITY)
    if (
        duplicate_count < _MIN_DUPLICATE_FRACTION * len(groups)
        or similarity < _MIN_REPEAT_SIMILARITY
    ):
        return None
    permuted = pd.DataFrame(np.random.default_rng(1).permuted(codes.to_numpy(), axis=0))
    distinct_count, chance_count = len(pd.unique(groups[rows])), factorize_rows(permuted).max() + 1
    max_fraction = (
        _MAX_CHANCE_FRACTION if codes.max().max() >= MIN_LEVELS else _MAX_COARSE_CHANCE_FRACTION
    )
    if len(rows) - chance_count > max_fraction * (len(rows) - distinct_count):
        return None
    # Groups that one column defines, such as a city with its population, are tested as ids.
    is_entity = codes.max().max() < distinct_count < _MAX_CHANCE_FRACTION * chance_count
    is_entity &= (
        sizes.mean() <= _MAX_MEAN_SIZE
        and sizes.max() <= _MAX_DUPLICATE_GROUP_FRACTION * len(groups)
    )
    if not (is_constant or (is_entity and not is_whole_row)) or len(sizes) < MIN_LEVELS:
        return None
    cause = f"{duplicate_count:,} rows duplicate another row"
    cause += "" if is_whole_row else f" in {format_quoted_names(names)}"
    advice = "To predict for entities that are not in the table,"
    min_inflation = MIN_INFLATION_OF_DUPLICATES if is_constant else MIN_INFLATION_WITHOUT_HINT
    return LeakageCandidate(
        "together", names, groups, cause, advice, is_constant, min_inflation, is_constant
    )


def _find_entity_attributes(codes: pd.DataFrame) -> list[str]:
    """Greedily select the columns that repeat together far more often than by chance."""
    values = codes.to_numpy()
    chance = np.array([((np.bincount(column) / len(column)) ** 2).sum() for column in values.T])
    is_repeated = values.max(axis=0) < (1 - _MIN_REPEAT_FRACTION) * len(values)
    starts = np.flatnonzero(is_repeated & (chance < _MAX_START_COLLISION_RATE))
    best: list[int] = []
    for start in starts[np.argsort(values.max(axis=0)[starts], kind="stable")[::-1][:_START_COUNT]]:
        selected, groups = [start], values[:, start]
        while len(selected) < _MAX_ATTRIBUTES:
            first, second, is_equal = inflation.find_adjacent_pairs(groups)
            agreement = (values[first[is_equal]] == values[second[is_equal]]).mean(axis=0)
            kappa = (agreement - chance) / (1.001 - chance)
            kappa[selected] = 0
            # Many entities share one coarse attribute, so the first step finds little agreement.
            min_kappa = _MIN_AGREEMENT + _MIN_STANDARD_ERRORS / np.sqrt(is_equal.sum())
            if kappa.max() < (_MIN_FIRST_AGREEMENT if len(selected) == 1 else min_kappa):
                break
            selected.append(kappa.argmax())
            groups = pd.factorize(groups * (values.max() + 1) + values[:, selected[-1]])[0]
        best = max(best, selected, key=len)
    return list(codes.columns[sorted(best)])


def _compute_distances(matrix: Array) -> Array:
    """Return the Euclidean distances between rows, without the slow import of `scipy.spatial`."""
    norms = (matrix**2).sum(axis=1)
    squares = norms[:, None] + norms - 2 * matrix @ matrix.T
    return np.asarray(np.sqrt(squares.round(10).clip(0)))  # Rounding makes equal rows 0 apart.


def _find_near_duplicates(numbers: pd.DataFrame, y: Array) -> LeakageCandidate | None:
    """Cluster the rows that are far closer to each other than to their other neighbors."""
    # Unlike a random sample, a range of one column keeps near-duplicates together.
    key = numbers.iloc[:, int(numbers[:_NEIGHBOR_ROWS].nunique().argmax())].to_numpy()
    start = max(0, len(numbers) - _NEIGHBOR_ROWS) // 2
    sample = numbers.take(key.argsort(kind="stable")[start:][:_NEIGHBOR_ROWS]).drop_duplicates()
    if len(rows := sample.index.to_numpy()) <= 2 * _NEIGHBOR_RANK:
        return None
    matrix = ((sample - sample.mean()) / numbers.std()).fillna(0).to_numpy()
    distances = _compute_distances(matrix)
    # Copies may differ in some columns, so use only those in which nearest neighbors agree.
    neighbors = np.where(distances > 0, distances, np.inf).argmin(axis=1), np.arange(len(rows)) // 2
    nearest, typical = (np.quantile(abs(matrix - matrix[i]), 0.25, axis=0) for i in neighbors)
    if _MIN_DIMENSIONS <= (agrees := nearest < _MAX_DISTANCE_RATIO * typical).sum() < len(agrees):
        distances = _compute_distances(matrix[:, agrees])
    radii = _MAX_DISTANCE_RATIO * np.partition(distances, _NEIGHBOR_RANK)[:, _NEIGHBOR_RANK]
    groups, first_neighbors = np.full(len(numbers), -1), (distances <= radii[:, None]).argmax(1)
    groups[rows] = first_neighbors[first_neighbors]
    fraction, similarity = 1 - len(set(groups[rows])) / len(rows), compute_similarity(groups, y)
    if fraction < _MIN_REPEAT_FRACTION or similarity < _MIN_REPEAT_SIMILARITY:
        return None
    cause = f"{fraction:.0%} of {len(rows):,} sampled rows are near-duplicates of another row"
    advice = "Remove the oversampled rows, or put each row's origin in a column 'entity', and"
    is_copy = similarity > _MIN_DUPLICATE_SIMILARITY
    return LeakageCandidate("group", "entity", groups, cause, advice, has_constant_target=is_copy)
