"""Automatic selection of a leak-free split for entities, time order and duplicates."""

import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from bench import catalog
from data_support import build_plan
from leakage_support import OPTIONS, compute_score, inspect_frame, make_amounts, make_generator
from support import make_suite, make_table, run, run_cli


def make_customers(name="customer_id", count=150, rows_per_customer=6, has_constant_target=True):
    """Return repeated customers, each with fixed attributes and a random effect on the target."""
    generator = make_generator()
    customer = generator.permutation(np.repeat(np.arange(count), rows_per_customer))
    level, spend = (
        generator.normal(size=count)[customer],
        generator.normal(size=len(customer)).round(2),
    )
    return pd.DataFrame(
        {
            name: [f"C{number:04}" for number in customer],
            "age": generator.integers(18, 80, count)[customer],
            "income": generator.integers(20_000, 90_000, count)[customer],
            "spend": spend,
            "y": (level > 0).astype(int) if has_constant_target else 2 * level + spend,
        }
    )


def make_panel(store_count=3, day_count=300, drift=1.0):
    """Return date-ordered series of stores with different means and a common random walk."""
    generator = make_generator()
    store, day = np.divmod(np.arange(store_count * day_count), day_count)
    x, walk = generator.normal(size=len(day)).round(2), generator.normal(size=day_count).cumsum()
    y = x + drift * walk[day] + 5 * generator.normal(size=store_count)[store]
    dates = pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D")
    noise = generator.normal(size=len(day))
    return pd.DataFrame({"store": store, "date": dates, "x": x, "y": y + noise})


def make_oversampled():
    frame = make_table("regression", 800)
    frame["y"] = (frame.y + make_generator(1).normal(0, 3, 800) > 5).astype(int)
    return pd.concat([frame, *[frame[frame.y == 1]] * 5], ignore_index=True)


@pytest.mark.slow
def test_repeated_customers_are_grouped_automatically():
    frame = make_customers()
    assert compute_score(frame, "auc") == compute_score(frame, "auc", group="customer_id") < 0.6
    assert compute_score(frame, "auc", shuffle=True) > 0.95


@pytest.mark.parametrize(
    ("frame", "options", "split"),
    [
        (make_customers(), {"drop": "customer_id"}, {"group": "customer_id"}),
        (make_customers(), {"allow": "customer_id"}, {"together": ["customer_id"]}),
        (make_customers("kunde", 400, 2), {}, {"group": "kunde"}),
        (make_customers().drop(columns=["age", "income"]), {}, {"group": "customer_id"}),
        (make_customers("patient", 12, 50, has_constant_target=False), {}, {"group": "patient"}),
        (make_customers().drop(columns="customer_id"), {}, {"together": ["income"]}),
    ],
)
def test_entities_are_detected(frame, options, split):
    assert inspect_frame(frame, **options)["split"] == split


def test_entities_are_detected_by_coarse_attributes():
    attributes = pd.DataFrame(make_generator().integers(0, 15, (200, 5)), columns=[*"pqrs", "y"])
    frame = pd.concat([attributes.assign(y=attributes.y % 2)] * 5, ignore_index=True)
    frame["x"] = make_generator(1).normal(size=1000)
    assert inspect_frame(frame)["split"] == {"together": [*"pqrs"]}


@pytest.mark.slow
def test_panel_is_split_by_time_without_note_on_stores():
    frame = make_panel(45, 100)
    assert compute_score(frame, "r2") == compute_score(frame, "r2", time="date")
    result = inspect_frame(frame)
    assert (result["questions"], result["warnings"]) == ([], [])
    assert "store" not in " ".join(result["notes"])


@pytest.mark.parametrize("order", ["sorted", "reversed", "shuffled"])
@pytest.mark.parametrize("time_format", ["%Y-%m-%d", "%Y%m%d", "epoch", "parts"])
def test_time_is_detected_in_any_format_and_order(time_format, order):
    frame = make_panel(1, 500)
    dates, time = frame.pop("date").dt, "date"
    if time_format == "parts":
        frame = frame.assign(day=dates.day, month=dates.month_name(), year=dates.year)
        time = ["year", "month", "day"]
    else:
        frame["date"] = (
            dates.as_unit("s").astype(int)
            if time_format == "epoch"
            else dates.strftime(time_format)
        )
    rows = {"sorted": frame.index, "reversed": frame.index[::-1]}
    frame = frame.take(rows.get(order, make_generator().permutation(500)))
    result = inspect_frame(frame)
    assert (result["split"], result["questions"]) == ({"time": time}, [])
    days = frame.index.to_numpy()
    for planned in build_plan(frame, OPTIONS).runs:
        for fold in (planned.evaluation_split.outer, *planned.evaluation_split.inner):
            assert days[fold.train].max() < days[fold.test].min()


@pytest.mark.slow
def test_explicit_group_or_time_is_kept_and_other_is_added_if_it_leaks():
    assert inspect_frame(make_panel(9), group="store")["split"] == {
        "group": "store",
        "time": "date",
    }
    assert inspect_frame(make_panel(9), group="store", shuffle=True)["split"] == {"group": "store"}
    assert inspect_frame(make_panel(30, 50), time="date")["split"] == {"time": "date"}
    frame = make_customers().assign(month=lambda rows: rows.groupby("customer_id").cumcount())
    assert inspect_frame(frame, time="month")["split"] == {"group": "customer_id", "time": "month"}


@pytest.mark.slow
def test_duplicates_stay_on_one_side_of_every_split():
    frame = make_oversampled()
    assert compute_score(frame, "auc") < 0.85 < 0.95 < compute_score(frame, "auc", shuffle=True)
    original = frame.groupby(["a", "noise"]).ngroup().to_numpy()
    for planned in build_plan(frame, OPTIONS).runs:
        for fold in (planned.evaluation_split.outer, *planned.evaluation_split.inner):
            assert not set(original[fold.train]) & set(original[fold.test])


def test_jackknife_blocks_keep_duplicates_together():
    frame = make_oversampled()
    options = OPTIONS | {"outer": {"holdout": 0.3}, "together": ["a", "noise"], "seeds": [0]}
    split = build_plan(frame, options).runs[0].evaluation_split
    blocks = frame.assign(block=split.blocks).take(split.outer.test).groupby(["a", "noise"]).block
    assert blocks.nunique().max() == 1


def make_categorical_effect(name, values):
    """Return a leak-free table in which each distinct item of `values` has a random effect."""
    frame, (codes, levels) = make_table("regression", len(values)), pd.factorize(values, sort=True)
    effects = 3 * make_generator(1).normal(size=len(levels))
    return frame.assign(**{name: values, "y": frame.y + effects[codes]})


def make_coarse():
    frame = pd.DataFrame(make_generator().integers(0, 4, (800, 3)), columns=["a", "b", "c"])
    return frame.assign(y=((frame.a * frame.b + frame.c) % 3 == 0).astype(int))


CODES = make_generator(2).integers(0, 100, 1000)
LEAK_FREE_TABLES = {
    "cities": make_categorical_effect("city", CODES.astype(str).astype(object) + "ville").assign(
        size=CODES**2
    ),
    "stores": make_categorical_effect("store_id", CODES % 40),
    "model years": make_categorical_effect("model_year", np.sort(1990 + CODES % 30)),
    "unsorted years": make_categorical_effect("year", 1990 + CODES % 30),
    "a date without effect": make_panel(drift=0),
    "customers without effect": make_customers().assign(y=make_generator(3).integers(0, 2, 900)),
    "rows that are equal by chance": make_coarse(),
    "a strong feature": make_amounts().assign(
        y=lambda rows: rows.a + make_generator(3).normal(0, 2, 400)
    ),
}


@pytest.mark.parametrize("name", LEAK_FREE_TABLES)
def test_leak_free_table_has_no_findings(name):
    result = inspect_frame(LEAK_FREE_TABLES[name])
    assert (result["split"], result["questions"], result["warnings"]) == ({}, [], [])


@pytest.mark.slow
@pytest.mark.parametrize("name", catalog.datasets())
def test_built_in_dataset_has_no_findings_as_plain_file(name):
    directory = catalog.datasets()[name]
    keys = tomllib.loads((directory / "dataset.toml").read_text(encoding="utf-8"))["dataset"]
    result = bench.inspect(directory / keys.pop("path"), **keys)
    assert (result["split"], result["questions"], result["warnings"]) == ({}, [], [])
    config = {"datasets": [name], "entries": ["lightgbm/default"], "seeds": [0]}
    (metadata,) = build_plan(config).datasets
    assert metadata.warnings == []
    assert "duplicate" not in " ".join(metadata.notes)


@pytest.mark.slow
def test_command_line_hints_quote_special_characters():
    frame = make_customers("machine no", has_constant_target=False)
    frame.assign(**{"why, it's": frame.y * 2}).to_csv("data.csv", index=False)
    command = ["run", "data.csv", "--target", "y", "--dry-run", "--models", "lightgbm"]

    def get_hints(*options):
        message = run_cli(*command, *options, status=2).stderr
        return [shlex.split(hint) for hint in re.findall(r"add `(--.*?)` \(in a", message)]

    drop, allow = get_hints()[-2:]
    assert (drop[0], allow[0]) == ("--drop", "--allow")
    group, shuffle = get_hints(*drop)
    assert (group, shuffle) == (["--group", "machine no"], ["--shuffle"])
    assert "runs and" in run_cli(*command, *drop, *group).stdout
    assert "runs and" in run_cli(*command, *allow, *shuffle).stdout


@pytest.mark.slow
def test_suite_is_checked_unless_it_sets_outer_split():
    make_customers().to_csv("data.csv", index=False)
    with_outer = make_suite()
    without_outer = with_outer | {"protocol": {"inner": {"folds": 2}}}
    groups = [
        bench.dry_run(config).attrs["suite"].part[0].dataset["data"].group
        for config in (with_outer, without_outer)
    ]
    assert groups == [None, "customer_id"]


def make_date_parts():
    frame = make_panel(1, 500)
    dates = frame.pop("date").dt
    return frame.assign(year=dates.year, month=dates.month)


@pytest.mark.parametrize("frame", [make_customers(), make_oversampled(), make_date_parts()])
@pytest.mark.slow
def test_resolved_suite_reproduces_selected_split(no_figures, frame):
    frame.to_csv("data.csv", index=False)
    first = run("data.csv", out="out", **OPTIONS)
    assert re.search(r"^(group|together|time) = ", Path("out/suite.toml").read_text(), re.M)
    rerun = run("out/suite.toml")
    assert rerun.manifest.datasets[0].splits == first.manifest.datasets[0].splits


@pytest.mark.slow
def test_duplicates_that_differ_in_one_column_stay_together():
    frame = make_oversampled()
    frame["batch"] = make_generator(2).integers(50, size=len(frame))
    assert compute_score(frame, "auc") < 0.9 < 0.97 < compute_score(frame, "auc", shuffle=True)


@pytest.mark.slow
def test_identifier_prefix_that_names_entity_stops_run():
    frame = make_customers().rename(columns={"customer_id": "file"})
    frame[["age", "income"]] *= make_generator(1).normal(1, 0.001, (len(frame), 2))
    entity = frame.file
    frame["file"] = entity + "_take" + entity.groupby(entity).cumcount().astype(str) + ".wav"
    with pytest.raises(
        bench.UserError, match=r"'file' has the same prefix \('C\d+'\).*\n.*group = .entity."
    ):
        bench.dry_run(frame, **OPTIONS)
    assert compute_score(frame.assign(entity=entity), "auc", group="entity") < 0.6
