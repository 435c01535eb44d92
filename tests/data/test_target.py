"""Inference of the task and the positive class, and encoding of the target column."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from bench.data.dataset import load_dataset
from bench.data.sources import read_raw_dataset
from bench.plugins import PluginRegistry
from bench.runtime.io import delimited
from bench.suite.schema import DatasetSpec
from data_support import load_table

ROW_COUNT = 1000


def make_noise(seed=0):
    return pd.DataFrame(
        np.random.default_rng(seed).normal(size=(ROW_COUNT, 3)), columns=list("abc")
    )


def write_labels(labels):
    make_noise().assign(y=np.resize(np.array(labels, dtype=object), ROW_COUNT)).to_csv(
        "t.csv", index=False
    )
    return Path("t.csv")


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        ("normal", "fraud", "fraud"),
        ("Stayed", "Churned", "Churned"),
        ("2", "1", "1"),
        ("1", "2", "2"),
        ("4", "2", "2"),
        ("M", "F", "F"),
        ("Ja", "Nein", "Ja"),
        ("oui", "non", "oui"),
        ("Sí", "No", "Sí"),
        ("да", "нет", "да"),
        ("Y", "N", "Y"),
        ("1", "0", "1"),
        ("+1", "-1", "+1"),
        ("+", "-", "+"),
        ("TRUE", "FALSE", "TRUE"),
        ("Churned", "Stayed", "Churned"),
        ("sick", "negative", "sick"),
        ("spam", "not spam", "spam"),
    ],
)
def test_positive_class_is_affirmative_or_rarer_label(common, rare, positive):
    dataset = load_table(write_labels([common] * 3 + [rare]))
    assert dataset.spec.positive == dataset.classes[1] == positive
    assert dataset.table.y[0] == (positive == common)


def test_inferred_positive_class_has_note_and_can_be_overridden():
    path = write_labels(["normal"] * 9 + ["fraud"])
    assert load_table(path).notes == [
        "The positive class is 'fraud', a word for an event; `positive` overrules this."
    ]
    assert load_table(path, positive="normal").classes == ["fraud", "normal"]
    assert load_table(write_labels(["0.0", "1.0"]), positive=0).classes == ["1.0", "0.0"]


def test_positive_class_follows_declared_order():
    labels = pd.Categorical(
        np.resize(["high", "high", "low"], ROW_COUNT), ["low", "high"], ordered=True
    )
    make_noise().assign(y=labels).to_parquet("t.parquet")
    assert load_table(Path("t.parquet")).classes == ["low", "high"]


def make_numbered_classes(count, first):
    generator = np.random.default_rng(1)
    labels = generator.integers(count, size=ROW_COUNT)
    return make_noise() + 2 * generator.normal(size=(count, 3))[labels], labels + first


@pytest.mark.parametrize("name", ["class", "y"])
@pytest.mark.parametrize(("count", "first"), [(26, 1), (12, 0), (10, 0), (3, 1)])
def test_integer_coded_classes_are_multiclass(name, count, first):
    features, labels = make_numbered_classes(count, first)
    dataset = load_table(features.assign(**{name: labels}), name)
    assert (dataset.task, len(dataset.classes)) == ("multiclass", count)
    assert "The task is multiclass" in dataset.notes[0]


def make_counts(mean):
    return np.random.default_rng(1).poisson(mean * np.exp(0.4 * make_noise().a))


@pytest.mark.parametrize("name", ["claims", "Clm_Count", "numVisits", "number_of_types"])
@pytest.mark.parametrize("mean", [0.2, 1.2])
def test_count_with_quantity_name_is_regression(name, mean):
    assert load_table(make_noise().assign(**{name: make_counts(mean)}), name).task == "regression"


def test_many_ordinal_values_are_regression_and_grades_are_multiclass():
    assert load_table(make_noise().assign(y=make_counts(12))).task == "regression"
    assert load_table(make_noise().assign(y=(make_noise().a.rank() // 40))).task == "regression"
    grades = (6 + make_noise().a).round()
    assert load_table(make_noise().assign(y=grades)).task == "multiclass"
    assert load_table(make_noise().assign(quality=grades), "quality").task == "multiclass"


@pytest.mark.parametrize(
    "labels", [make_counts(0.2), make_counts(1), np.resize(range(26), ROW_COUNT)]
)
def test_ambiguous_task_raises_and_accepts_either_task(labels):
    frame = make_noise().assign(y=labels)
    with pytest.raises(bench.UserError, match=r"task='regression'.*task='multiclass'"):
        load_table(frame)
    for task in ("regression", "multiclass"):
        assert load_table(frame, task=task).task == task


@pytest.mark.parametrize(
    "labels",
    [
        ["1.1", "1.10", "1.2"],
        ["1.1", "1.10"],
        ["2.1", "2.10", "2.2", "2.20", "3"],
        ["01", "02", "007"],
        ["01", "1", "2"],
        ["1", "2", "3", "4+"],
        ["-", "+", "++"],
    ],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_labels_keep_their_original_text(labels, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(delimited, "_LARGE_BYTES", 0)
    dataset = load_table(write_labels(labels))
    assert [dataset.classes[index] for index in dataset.table.y[: len(labels)]] == labels
    reloaded = load_table(Path("t.csv"), task=dataset.task, positive=dataset.spec.positive)
    assert reloaded.classes == dataset.classes


def test_variants_of_one_value_are_one_class():
    assert load_table(write_labels(["1", "1.0", "1", "0"])).classes == ["0", "1"]
    assert load_table(write_labels(["1.5", "1.50", "2.5", "3"])).task == "regression"


def test_rare_text_class_among_numbers_keeps_its_rows():
    dataset = load_table(write_labels([*"123" * 332, *["4+"] * 4]))
    assert (len(dataset.table.y), dataset.class_counts["4+"]) == (ROW_COUNT, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "invalid_values"),
    [
        (np.linspace(3, 40, 790).round(1), ["<3"] * 160 + [">40"] * 50),
        (np.linspace(3, 40, 999).round(3), ["refused"]),
        (np.linspace(3, 40, 990).round(3), ["-"] * 10),
        (np.linspace(3, 40, 999).round(3), ["inf"]),
        ([f"{n}.5 kg" for n in range(995)], ["<1 kg"] * 5),
        (np.resize([0, 1], 999), ["maybe"]),
        (np.resize([0, 1], 800), ["None"] * 200),
    ],
)
def test_invalid_target_values_raise_until_listed_in_missing(values, invalid_values):
    path = write_labels([*values, *invalid_values])
    with pytest.raises(bench.UserError, match=rf"{invalid_values[0]}.*`missing`"):
        load_table(path)
    assert len(load_table(path, missing=list(set(invalid_values))).table.y) == len(values)


def test_invalid_target_values_in_test_file_raise():
    make_noise().assign(y=["<3", *range(1, ROW_COUNT)]).to_csv("test.csv", index=False)
    with pytest.raises(bench.UserError, match=r"test.csv.*'<3'"):
        load_table(write_labels(np.linspace(3, 40, ROW_COUNT)), test_path="test.csv")


@pytest.mark.slow
def test_last_row_named_total_is_dropped_only_if_it_is_a_sum():
    frame = make_noise().assign(a=["Esso", "Shell"] * 499 + ["BP", "Total"], y=make_noise(1).a + 9)
    frame.to_csv("t.csv", index=False)
    assert len(load_table(Path("t.csv")).table.y) == ROW_COUNT
    frame.loc[ROW_COUNT - 1, "y"] = frame.y[:-1].sum()
    frame.to_csv("t.csv", index=False)
    assert len(load_table(Path("t.csv")).table.y) == ROW_COUNT - 1


def test_row_index_is_dropped_and_price_index_is_kept():
    permute = np.random.default_rng(0).permutation
    frame = make_noise().assign(
        price_index=permute(90_000)[:ROW_COUNT], customer_index=permute(ROW_COUNT), y=make_noise().a
    )
    assert list(load_table(frame).columns) == ["a", "b", "c", "price_index"]


@pytest.mark.slow
def test_allow_keeps_identifier_column():
    frame = make_noise().assign(Name=[f"Person {n}" for n in range(ROW_COUNT)], y=make_noise(1).a)
    assert "listed in `allow` stays" in load_table(frame).notes[0]
    assert list(load_table(frame, allow=["Name"]).columns) == ["a", "b", "c", "Name"]
    plugins = PluginRegistry(Path())
    titanic = load_dataset(
        read_raw_dataset("titanic", DatasetSpec(allow=["Name"]), plugins, None), plugins
    )
    assert {"Name", "Sex"} <= set(titanic.columns)
