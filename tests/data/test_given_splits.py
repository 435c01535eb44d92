"""Outer splits from masks, columns and splitters, and the inner folds derived from them."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection

import bench
from bench.plan.splits import make_full_data_split
from bench.suite.loader import serialize_suite
from data_support import build_plan
from support import make_table, run

ROWS = np.arange(300)
IS_TEST = ROWS >= 240
GROUPS = np.random.default_rng(0).permutation(ROWS // 10)
DAYS = np.random.default_rng(1).permutation(ROWS)


def plan_table(frame=None, **options):
    frame = make_table("regression") if frame is None else frame
    defaults = {"target": "y", "models": "lightgbm", "optimizers": "stopped"}
    return build_plan(frame, defaults | options)


def plan_splits(frame=None, **options):
    return [planned.evaluation_split for planned in plan_table(frame, **options).runs]


def list_inner_folds(splits):
    splits = [*splits, make_full_data_split(splits[0])]
    for split in splits:
        assert all({*fold.train, *fold.test} <= {*split.outer.train} for fold in split.inner)
    return [fold for split in splits for fold in split.inner]


@pytest.mark.parametrize(
    "outer",
    [
        IS_TEST,
        IS_TEST.tolist(),
        np.where(IS_TEST, "Test", "Train").tolist(),
        np.where(IS_TEST, "future", "training"),
        np.where(IS_TEST, "validation", "train"),
        np.repeat(["train", "valid", "test"], [180, 60, 60]),
        pd.Series(~IS_TEST, name="is_train"),
        pd.Series(IS_TEST.astype(int), name="isTest"),
    ],
)
def test_mask_or_train_test_labels_give_one_holdout(outer):
    (split,) = plan_splits(outer=outer)
    assert list(split.outer.test) == list(ROWS[IS_TEST])
    assert list(split.outer.train) == list(ROWS[~IS_TEST])


def test_validation_rows_are_inner_holdout():
    labels = np.repeat(["train", "valid", "test"], [180, 60, 60])
    make_table("regression").assign(split=labels).to_csv("data.csv", index=False)
    (split,) = plan_splits("data.csv", outer="split")
    assert [list(fold.test) for fold in split.inner] == [list(range(180, 240))]


@pytest.mark.parametrize(
    "outer", [~IS_TEST, np.where(IS_TEST, "prueba", "ajuste"), np.resize(["train", "a", "b"], 300)]
)
def test_ambiguous_split_column_raises(outer):
    with pytest.raises(bench.UserError, match=r"outer: .* test rows are ambiguous"):
        plan_splits(outer=outer)


def test_two_fold_numbers_give_two_folds():
    assert len(plan_splits(outer=ROWS % 2)) == 2


class SiteSplitter:
    def split(self, X, y=None, groups=None):
        return model_selection.GroupKFold(4).split(X, groups=X["site"])


@pytest.mark.parametrize(
    ("outer", "has_site_column"),
    [
        (list(model_selection.GroupKFold(4).split(ROWS, groups=GROUPS)), False),
        (GROUPS % 5, False),
        (GROUPS, False),
        (SiteSplitter(), True),
        (GROUPS < 6, True),
        (GROUPS % 2, True),
    ],
)
def test_inner_folds_separate_groups_of_outer_folds(outer, has_site_column):
    frame = make_table("regression")
    frame = frame.assign(site=(GROUPS * 7) % 30) if has_site_column else frame
    for fold in list_inner_folds(plan_splits(frame, outer=outer)):
        assert not {*GROUPS[fold.train]} & {*GROUPS[fold.test]}
        assert len(fold.test) >= 20


@pytest.mark.parametrize(
    ("outer", "times"),
    [
        (model_selection.TimeSeriesSplit(3), ROWS),
        (model_selection.TimeSeriesSplit(6, max_train_size=60), ROWS),
        (list(model_selection.TimeSeriesSplit(3).split(ROWS)), ROWS),
        ({"holdout": 0.2, "shuffle": False}, ROWS),
        (DAYS >= 240, DAYS),
    ],
)
def test_inner_folds_keep_time_order_of_outer_folds(outer, times):
    frame = make_table("regression").assign(day=DAYS / 7)
    for fold in list_inner_folds(plan_splits(frame, outer=outer)):
        assert times[fold.train].max() < times[fold.test].min()


def test_inner_folds_keep_time_order_of_date_index():
    frame = make_table("regression").set_axis(
        pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D")
    )
    for fold in list_inner_folds(plan_splits(frame, outer=DAYS >= 240)):
        assert DAYS[fold.train].max() < DAYS[fold.test].min()


def test_group_splitter_keeps_default_grouped_inner_folds():
    split = plan_splits(outer=model_selection.GroupKFold(4), group=GROUPS)[0]
    rows, splitter = (
        split.outer.train,
        model_selection.GroupKFold(3, shuffle=True, random_state=0),
    )
    expected = [list(rows[test]) for _, test in splitter.split(rows, groups=GROUPS[rows])]
    assert [list(fold.test) for fold in split.inner] == expected


@pytest.mark.parametrize(
    "options",
    [
        {"outer": model_selection.KFold(4, shuffle=True, random_state=0)},
        {"outer": IS_TEST},
        {"outer": GROUPS % 4, "inner": {"folds": 3, "shuffle": True}},
    ],
)
def test_inner_folds_are_shuffled_without_structure_or_on_request(options):
    split = plan_splits(**options)[0]
    rows = split.outer.train
    expected = model_selection.KFold(3, shuffle=True, random_state=0).split(rows)
    assert [list(fold.test) for fold in split.inner] == [list(rows[test]) for _, test in expected]


def test_resolved_suite_reproduces_inner_folds():
    make_table("regression").assign(fold=GROUPS % 4).to_csv("data.csv", index=False)
    plan = plan_table("data.csv", outer="fold")
    replanned = build_plan(tomllib.loads(serialize_suite(plan.suite)))
    expected, actual = (
        [fold.key for planned in runs for fold in planned.evaluation_split.inner]
        for runs in (plan.runs, replanned.runs)
    )
    assert actual == expected
    assert "follow_outer" in plan.datasets[0].notes[-1]


class RecordingSplitter:
    """Splits at a group value, and saves its arguments in the working directory."""

    def split(self, X, y=None, groups=None):
        if len(X) == len(ROWS):
            pd.to_pickle((X, y, groups), "arguments.pkl")
        yield np.flatnonzero(groups < 202310), np.flatnonzero(groups >= 202310)


@pytest.mark.parametrize("as_series", [False, True])
def test_splitter_receives_same_arguments_as_in_cross_validate(as_series):
    X = make_table().set_axis(pd.date_range("2023-01-01", periods=300))
    X = X.assign(count=(ROWS % 7).astype("int8"), constant="x").astype({"colour": "category"})
    y, groups = X.pop("y"), pd.Series(202301 + ROWS % 12, X.index, name="month")
    y, groups = (y, groups) if as_series else (y.to_numpy(), groups.to_numpy())
    (split,) = plan_splits(X, target=y, group=groups, outer=RecordingSplitter())
    received_X, received_y, received_groups = pd.read_pickle("arguments.pkl")
    pd.testing.assert_frame_equal(received_X, X, check_freq=False)
    for received, expected in [(received_y, y), (received_groups, groups)]:
        assert isinstance(received, pd.Series) == as_series
        assert list(received) == list(expected)
    assert len(split.outer.test) == 75


def test_leave_one_group_out_runs_with_three_groups():
    options = {"models": "lightgbm", "optimizers": "stopped", "group": ROWS % 3}
    results = run(make_table(), target="y", outer=model_selection.LeaveOneGroupOut(), **options)
    assert list(results.runs.status) == ["ok"] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outer": 3, "group": ROWS % 3}, "inner: 200 rows .* 2 groups of 'group'"),
        ({"outer": [(ROWS[:200], ROWS[150:])]}, "outer: .* 50 of its 150 test rows are also"),
        ({"outer": [(ROWS, ROWS[:0])]}, "outer: .* fold 0 has no test rows"),
        ({"test_path": make_table()}, "`test_path` must be a file path, got .*DataFrame"),
    ],
)
def test_split_error_names_split_and_cause(options, message):
    with pytest.raises(bench.UserError, match=message):
        plan_splits(**options)
