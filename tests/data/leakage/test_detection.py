"""Leakage detection that does not depend on column names, and overlap with a test file."""

import numpy as np
import pandas as pd
import pytest

import bench
from support import make_table


def make_features(generator, row_count, column_count=4):
    values = generator.normal(size=(row_count, column_count)).round(3)
    return pd.DataFrame(values).add_prefix("x")


def make_sorted_panel():
    """Return a panel whose ids were assigned in the order of the subjects' mean targets."""
    generator = np.random.default_rng(0)
    risk = np.sort(generator.beta(0.2, 0.4, 200)).repeat(4)
    y = (generator.random(800) < risk).astype(int)
    return pd.DataFrame({"id": np.arange(200).repeat(4), "visit": [*range(4)] * 200, "y": y})


def make_entities(sizes, name, has_constant_target):
    generator = np.random.default_rng(0)
    entity = np.arange(len(sizes)).repeat(sizes)
    frame = make_features(generator, len(sizes)).take(entity).reset_index(drop=True)
    frame += 0.05 * make_features(generator, len(entity))
    frame[name] = generator.choice(90_000, len(sizes), replace=False)[entity]
    effect = generator.normal(size=len(sizes))[entity]
    noise = generator.normal(0, 0.3, len(entity))
    return frame.assign(y=effect > 0 if has_constant_target else effect + noise)


def make_drift(name, first_period, period_count):
    generator = np.random.default_rng(0)
    period = np.arange(period_count).repeat(600 // period_count)
    frame = make_features(generator, len(period))
    level = generator.normal(size=period_count).cumsum()
    return frame.assign(**{name: first_period + period, "y": frame.x0 + level[period]})


def make_oversampled(jitter, extra_column_count):
    generator = np.random.default_rng(0)
    frame, y = make_features(generator, 400, 6), generator.random(400) < 0.1
    rows = np.concatenate([np.arange(400), np.flatnonzero(y).repeat(8)])
    frame = frame.take(rows).reset_index(drop=True) + generator.normal(0, jitter, (len(rows), 6))
    extra = make_features(generator, len(rows), extra_column_count).add_prefix("extra_")
    return frame.join(extra).assign(y=y[rows])


def make_cause_flags():
    generator = np.random.default_rng(0)
    frame = make_features(generator, 1000).assign(y=generator.random(1000) < 0.1)
    cause = generator.integers(4, size=1000)
    return frame.assign(**{f"cause_{i}": (frame.y & (cause == i)).astype(int) for i in range(4)})


def make_label_copy(name):
    frame = make_table()
    return frame.assign(**{name: np.where(frame.y == "yes", "died", frame.colour)})


SKEWED_SIZES = np.random.default_rng(0).zipf(1.6, 120).clip(max=40)
# Each case has the column that the split or the question must name, or else a phrase.
LEAKS = {
    "sorted id": (make_sorted_panel(), "id"),
    "skewed group sizes": (make_entities(SKEWED_SIZES, "Kundennummer", True), "Kundennummer"),
    "id with a category's name": (make_entities([8] * 80, "location_id", False), "location_id"),
    "few large groups": (make_entities([50] * 14, "city", False), "city"),
    "fiscal year": (make_drift("fiscal_year", 2010, 10), "fiscal_year"),
    "time with an attribute's name": (make_drift("model_year", 2010, 10), "model_year"),
    "week": (make_drift("order_week", 1, 30), "order_week"),
    "days": (make_drift("days", 0, 100), "days"),
    "month": (make_drift("month", 1, 12), "month"),
    "label copy with a place's name": (make_label_copy("discharge_location"), "discharge_location"),
    "flags": (make_cause_flags(), "cause_3"),
    "jitter": (make_oversampled(0.01, 0), "near-duplicates"),
    "jitter and differing columns": (make_oversampled(0.01, 2), "near-duplicates"),
}


@pytest.mark.parametrize("is_renamed", [False, True])
@pytest.mark.parametrize("case", LEAKS)
def test_leak_changes_split_or_stops_run_under_any_column_names(case, is_renamed):
    frame, expected = LEAKS[case]
    if is_renamed:
        names = {name: f"c{i}" for i, name in enumerate(frame.columns.drop("y"), start=1)}
        frame, expected = frame.rename(columns=names), names.get(expected, expected)
    result = bench.inspect(frame, target="y")
    assert expected in f"{list(result['split'].values())} {result['questions']}"


@pytest.mark.parametrize("is_renamed", [False, True])
def test_duplicates_that_differ_in_two_columns_stay_together(is_renamed):
    frame = make_oversampled(0, 2)
    if is_renamed:
        frame.columns = [*(f"c{i}" for i in range(1, 9)), "y"]
    assert set(bench.inspect(frame, target="y")["split"]["together"]) <= set(frame.columns[:6])


@pytest.mark.slow
def test_grouping_by_sorted_id_removes_inflation():
    def compute_auc(**options):
        options |= {"target": "y", "models": "lightgbm", "optimizers": "default", "debug": True}
        return bench.run(make_sorted_panel(), **options).runs.auc.mean()

    (question,) = bench.inspect(make_sorted_panel(), target="y")["questions"]
    assert 'group = "id"' in question
    assert compute_auc(group="id") < 0.6 < 0.85 < compute_auc(shuffle=True)


def inspect_with_test_file(train, test, **options):
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    return bench.inspect("train.csv", target="y", test_path="test.csv", **options)["questions"]


@pytest.mark.parametrize("overlap_count", [10, 100])
def test_overlap_of_test_and_training_files_stops_run(overlap_count):
    frame = make_table(rows=400)
    train, test = frame[:300], frame[300 - overlap_count :][:100]
    (question,) = inspect_with_test_file(train, test)
    assert question.startswith(f"{overlap_count} of the 100 test rows duplicate a training row")
    assert inspect_with_test_file(train, test, shuffle=True) == []


def test_oversampling_before_file_split_stops_run():
    frame = make_oversampled(0, 0).sample(frac=1, random_state=0)
    (question,) = inspect_with_test_file(frame[200:], frame[:200])
    assert "test rows duplicate a training row" in question


def test_rows_that_are_equal_by_chance_do_not_stop_run():
    frame = make_table(rows=600).drop(columns="noise").round()
    assert inspect_with_test_file(frame[:400], frame[400:]) == []


@pytest.mark.slow
@pytest.mark.parametrize("template", ["{}年{}月{}日", "{}年{:02}月{:02}日 00:00", "{}년 {}월 {}일"])
def test_cjk_dates_give_same_result_as_iso_dates(template):
    dates = pd.date_range("2021-01-01", periods=200)
    frame = make_drift("date", 0, 200)[::3].reset_index(drop=True)
    cjk_dates = [template.format(date.year, date.month, date.day) for date in dates]
    expected = bench.inspect(frame.assign(date=dates.strftime("%Y-%m-%d")), target="y")
    assert bench.inspect(frame.assign(date=cjk_dates), target="y") == expected
    assert expected["split"] == {"time": "date"}
