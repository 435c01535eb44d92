"""Generated splits: equality with scikit-learn, groups, time order and errors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn import model_selection

import bench
from bench.data.splits import _assign_folds, compute_group_codes, split_rows
from bench.suite.schema import SplitSpec
from data_support import build_plan, load_table
from support import make_suite, make_table

ROWS = np.arange(300)


def make_grouped_frame(task="binary", seed=0):
    generator = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.integers(0, 40, 300), "D")
    return make_table(task, seed=seed).assign(shop=generator.integers(0, 120, 300), day=days)


def test_max_train_rows_keeps_test_rows_and_class_fractions():
    dataset = load_table(make_table("multiclass"))
    full_folds, capped_folds, uncapped_folds = (
        split_rows(dataset, SplitSpec(folds=3, max_train_rows=max_count), ROWS, 3)
        for max_count in (None, 50, 999)
    )
    for full, fold, uncapped in zip(full_folds, capped_folds, uncapped_folds, strict=True):
        assert list(fold.test) == list(full.test)
        assert len(set(fold.train) & set(full.train)) == len(fold.train) == 50
        fractions = np.bincount(dataset.table.y[full.train]) / len(full.train)
        assert np.bincount(dataset.table.y[fold.train]) == pytest.approx(50 * fractions, abs=1)
        assert list(uncapped.train) == list(full.train)


@pytest.mark.parametrize(
    ("split", "keys", "splitter"),
    [
        ({"folds": 4}, {}, model_selection.StratifiedKFold(4, shuffle=True, random_state=3)),
        ({"folds": 4, "shuffle": False}, {}, model_selection.StratifiedKFold(4)),
        (
            {"folds": 4, "stratify": False, "seed": 9},
            {},
            model_selection.KFold(4, shuffle=True, random_state=9),
        ),
        (
            {"holdout": 0.25},
            {},
            model_selection.StratifiedShuffleSplit(1, test_size=0.25, random_state=3),
        ),
        (
            {"folds": 3},
            {"group": "shop"},
            model_selection.StratifiedGroupKFold(3, shuffle=True, random_state=3),
        ),
    ],
)
def test_splits_equal_scikit_learn_splitters(split, keys, splitter):
    frame = make_grouped_frame()
    folds = split_rows(load_table(frame, **keys), SplitSpec(**split), ROWS, seed=3)
    expected = splitter.split(frame, frame.y, frame.shop if keys else None)
    assert [(list(fold.train), list(fold.test)) for fold in folds] == [
        (list(train), list(test)) for train, test in expected
    ]


def test_unshuffled_holdout_tests_last_rows():
    (fold,) = split_rows(load_table(make_table()), SplitSpec(holdout=0.1, shuffle=False), ROWS, 0)
    assert (list(fold.train), list(fold.test)) == (list(range(270)), list(range(270, 300)))


@settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from([{}, {"group": "shop"}, {"time": "day"}, {"group": "shop", "time": "day"}]),
    st.sampled_from([{"folds": 2}, {"folds": 3}, {"holdout": 0.2}, {"holdout": 0.35}]),
    st.integers(0, 2),
    st.integers(0, 999),
)
@pytest.mark.slow
def test_outer_and_inner_splits_separate_groups_and_times(keys, split_keys, gap, seed):
    frame = make_grouped_frame("regression", seed)
    dataset, split = load_table(frame, **keys), SplitSpec(**split_keys, gap=gap * ("time" in keys))
    outer = split_rows(dataset, split, ROWS, seed)
    inner = split_rows(dataset, split, outer[-1].train, seed)
    assert {row for fold in inner for row in (*fold.train, *fold.test)} <= set(outer[-1].train)
    for folds in (outer, inner):
        test_rows = np.concatenate([fold.test for fold in folds])
        assert len(set(test_rows)) == len(test_rows)
        for fold in folds:
            train, test = frame.iloc[fold.train], frame.iloc[fold.test]
            assert not set(fold.train) & set(fold.test)
            if "group" in keys:
                assert not set(train.shop) & set(test.shop)
            if "time" in keys:
                assert (test.day.min() - train.day.max()).days > gap


def test_given_split_that_violates_group_or_time_raises():
    make_grouped_frame().assign(side=np.resize(["x", "z"], 300)).to_csv("data.csv", index=False)
    protocol = {"outer": {"column": "side", "test": "z"}}
    for keys, message in [({"group": "shop"}, "both sides"), ({"time": "day"}, "precede")]:
        with pytest.raises(bench.UserError, match=message):
            bench.dry_run(make_suite(keys, protocol))


def plan_splits(frame, **options):
    options |= {"target": "y", "models": "lightgbm", "optimizers": "default"}
    return [run.evaluation_split for run in build_plan(frame, options).runs]


def test_groups_that_span_all_times_are_partitioned():
    frame = make_table(rows=400).assign(shop=np.resize(np.arange(40), 400), when=np.arange(400))
    for split in plan_splits(frame, group="shop", time="when"):
        for fold in (split.outer, *split.inner):
            train, test = frame.take(fold.train), frame.take(fold.test)
            assert not set(train.shop) & set(test.shop)
            assert train.when.max() < test.when.min()


def test_too_few_times_reduce_automatic_folds_and_raise_in_suite():
    frame = make_table().assign(year=np.resize(np.arange(2006, 2011), 300))
    test_rows = [set(frame.year[split.outer.test]) for split in plan_splits(frame, time="year")]
    assert test_rows == [{2008}, {2009}, {2010}]
    frame.to_csv("data.csv", index=False)
    with pytest.raises(bench.UserError, match="5 distinct times of 'year', and this split needs 6"):
        bench.dry_run(make_suite({"time": "year"}, {"outer": {"folds": 5}}))
    holdouts = {"outer": {"holdout": 0.2}, "inner": {"holdout": 0.2}}
    assert bench.dry_run(make_suite({"time": "year"}, holdouts)).runs.sum() == 1


def test_error_names_class_with_zero_weight():
    frame = make_table().assign(w=lambda rows: (rows.y == "yes").astype(int))
    with pytest.raises(bench.UserError, match="of the class 'no' have the weight 0 in 'w'"):
        plan_splits(frame, weight="w")


def test_dataframe_is_split_by_column():
    frame = make_table().assign(side=np.resize(["x", "x", "z"], 300))
    (split,) = plan_splits(frame, outer={"column": "side", "test": "z"}, seeds=[0])
    assert list(split.outer.test) == list(range(2, 300, 3))


def test_group_and_together_merge_into_connected_components():
    frame = make_table(rows=6).assign(shop=[1, 1, 2, 2, 3, None], card=[7, 8, 8, 9, 5, 6])
    dataset = load_table(frame, group="shop", together=["card"])
    assert list(compute_group_codes(dataset)) == [0, 0, 0, 0, 1, 2]


@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.parametrize(("row_count", "fold_count"), [(23, 2), (100, 7), (301, 5)])
@pytest.mark.parametrize("seed", [None, 0, 11])
def test_fold_assignment_equals_scikit_learn(task, row_count, fold_count, seed):
    y = np.unique(make_table(task, row_count).y, return_inverse=True)[1]
    splitter_class = (
        model_selection.KFold if task == "regression" else model_selection.StratifiedKFold
    )
    fold_indices = _assign_folds(y, fold_count, task != "regression", seed)
    expected = splitter_class(fold_count, shuffle=seed is not None, random_state=seed).split(y, y)
    for index, (_, test) in enumerate(expected):
        assert list(np.flatnonzero(fold_indices == index)) == list(test)
