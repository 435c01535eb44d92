"""Prediction returns one row per input row with its original spelling, or reports the error."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bench
from bench.export.batch_prediction import score_file
from export_support import BOOSTER_BY_TASK, make_dated_table
from support import make_suite, make_table, run

HEADER = "brand,garage,code,rate,km,day,vip\n"
ROW = "Shell,NA,007,10.0%,12500,01/02/2023,True\n"
OTHER = "Esso,Attached,12,15.0%,42000,03/02/2023,False\n"


def make_cars(rows=300, seed=0):
    generator = np.random.default_rng(seed)
    rate, km = generator.uniform(1, 20, rows), generator.integers(5000, 90000, rows)
    frame = pd.DataFrame(
        {
            "brand": generator.choice(["Esso", "Shell", "Total"], rows),
            "garage": generator.choice(["Attached", "NA", "None"], p=[0.6, 0.39, 0.01], size=rows),
            "code": generator.choice(["007", "12", "A1"], rows),
            "rate": [f"{value:.1f}%" for value in rate],
            "km": km,
            "day": pd.date_range("2023-01-01", periods=rows).strftime("%d/%m/%Y"),
            "vip": generator.random(rows) < 0.5,
        }
    ).sample(frac=1, random_state=0)
    extras = 30 * frame.vip + 20 * (frame.garage == "NA") + 20 * (frame.code == "007")
    return frame.assign(
        y=(5 * rate + km / 2000)[frame.index] + extras + generator.normal(0, 9, rows)
    )


def export_table(directory, frame, **keys):
    frame.to_csv(directory / "data.csv", index=False)
    dataset = {"path": str(directory / "data.csv"), **keys}
    results = run(make_suite(dataset, optimizers=["default"]), cache=False)
    bench.export_model(results, directory / "model", cache=False, debug=True)
    return directory / "model"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export_table(tmp_path_factory.mktemp("cars"), make_cars())


def predict_file(model, content, id_column=None, **options):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    Path("new.csv").write_text(content, encoding="utf-8")
    score_file(model, Path("new.csv"), Path("out.csv"), id_column, False, options)
    return pd.read_csv("out.csv", dtype="str", keep_default_na=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("middle", "warning"),
    [(",,,,,,\n", "Row 2 is blank"), (HEADER, "Row 2 is a repeat"), (ROW, "")],
)
def test_output_has_one_row_per_input_row(model, middle, warning, caplog):
    first, last = (predict_file(model, HEADER + row).y[0] for row in (ROW, OTHER))
    actual = predict_file(model, f"{HEADER}{ROW}{middle}\n{OTHER}\n").y
    assert (len(actual), actual[0], actual[2]) == (3, first, last)
    assert warning in caplog.text
    assert list(bench.load_model(model).predict(pd.read_csv("new.csv"))) == list(map(float, actual))


def test_last_row_labelled_total_is_predicted(model):
    total = ROW.replace("Shell", "Total")
    assert (
        predict_file(model, HEADER + ROW + OTHER + total).y[2]
        == predict_file(model, HEADER + total).y[0]
    )


def test_workbook_keeps_blank_rows(model):
    make_cars(3).reindex([0, 9, 1, 2]).to_excel("new.xlsx", index=False)
    assert score_file(model, Path("new.xlsx"), Path("out.csv"), None, False, {}) == 4


def test_single_column_file_keeps_empty_lines(tmp_path):
    frame = make_table("regression")[["a", "y"]]
    model = export_table(tmp_path, frame.assign(a=[f"{value} kg" for value in frame.a]))
    actual = predict_file(model, 'a\n\n1.5 kg\n\n""\n-1 kg\n\n').y
    assert list(actual == actual[0]) == [True, False, True, True, False]


@pytest.mark.parametrize(
    ("cell", "changed"), [("10.0%", "9000"), ("12500", "12500 mi"), ("12500", "125%")]
)
def test_mismatched_unit_is_rejected(model, cell, changed):
    with pytest.raises(bench.UserError, match=r"column '(rate|km)'"):
        predict_file(model, HEADER + ROW.replace(cell, changed))


@pytest.mark.parametrize(("true", "false", "code"), [("1", "0", "7"), ("yes", "no", "7.0")])
def test_equivalent_category_spelling_predicts_equally(model, true, false, code, caplog):
    rows = HEADER + ROW + OTHER
    alternative = rows.replace("True", true).replace("False", false).replace("007", code)
    assert predict_file(model, alternative).equals(predict_file(model, rows))
    assert "unseen" not in caplog.text


@pytest.mark.parametrize("bare", ["10.0", "0.1"])
def test_missing_percent_sign_is_inferred_from_training_range(model, bare, caplog):
    assert predict_file(model, HEADER + ROW.replace("10.0%", bare)).equals(
        predict_file(model, HEADER + ROW)
    )
    assert "is read as 10%" in caplog.text


def test_swapped_day_and_month_are_rejected(model):
    swapped = HEADER + ROW * 5 + ROW.replace("01/02", "01/25")
    with pytest.raises(bench.UserError, match=r"'day'.*%m/%d/%Y"):
        predict_file(model, swapped)
    assert len(predict_file(model, swapped, date_format="%m/%d/%Y")) == 6


def test_file_and_dataframe_predict_equally(model):
    new = make_cars(100, seed=1).query("code != 'A1'")
    expected = list(map(float, predict_file(model, new).y))
    frame = pd.read_csv("new.csv")
    assert frame.garage.isna().any() and frame.code.dtype == "int64"
    assert list(bench.load_model(model).predict(frame)) == expected


def test_dataframe_with_ambiguous_na_categories_is_rejected(tmp_path):
    frame = make_table("regression").replace({"blue": "NA", "green": "None"})
    model = export_table(tmp_path, frame)
    expected, loaded = list(map(float, predict_file(model, frame).y)), bench.load_model(model)
    with pytest.raises(bench.UserError, match=r"'colour'.*keep_default_na=False"):
        loaded.predict(pd.read_csv("new.csv"))
    assert list(loaded.predict(pd.read_csv("new.csv", keep_default_na=False))) == expected


@pytest.mark.parametrize("library", ["polars", "arrow", "dict", "records", "structured"])
def test_columns_are_matched_by_name_in_every_container(model, library):
    new, loaded = make_cars(50, seed=1), bench.load_model(model)
    swapped = new[list(loaded.feature_names_in_[::-1])]
    convert = {
        "polars": lambda frame: pytest.importorskip("polars").DataFrame(frame.to_dict("list")),
        "arrow": lambda frame: pa.table(frame.to_dict("list")),
        "dict": lambda frame: frame.to_dict("list"),
        "records": lambda frame: frame.to_dict("records"),
        "structured": lambda frame: frame.to_records(index=False),
    }[library]
    assert np.array_equal(loaded.predict(convert(swapped)), loaded.predict(new))


@pytest.mark.parametrize("name", ["km", "brand", "day"])
def test_entirely_missing_column_is_rejected(model, name):
    with pytest.raises(bench.UserError, match=f"'{name}' is blank in every row"):
        predict_file(model, make_cars(20, seed=1).assign(**{name: None}))


@pytest.mark.parametrize(("rows", "factor"), [(50, 100), (50, 0.01), (1, 100), (50, 2)])
def test_rescaled_column_logs_drift_warning(model, rows, factor, caplog):
    new = make_cars(rows, seed=1)
    predict_file(model, new)
    assert "'km'" not in caplog.text
    predict_file(model, new.assign(km=new.km * factor))
    assert "Column 'km'" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("labels", [["01", "02", "007"], ["+", "-"], ["1.1", "1.10", "1.2"]])
def test_labels_keep_their_spelling(tmp_path, labels):
    frame = make_table()
    frame["y"] = pd.qcut(frame.a + frame.noise, len(labels), labels=labels).astype("str")
    model = export_table(tmp_path, frame)
    actual = list(predict_file(model, frame).y)
    assert set(actual) == set(labels)
    assert list(bench.load_model(model).predict(frame)) == actual


def test_ids_keep_their_spelling_and_formulas_are_escaped(model, caplog):
    plain = ["007", "1234567890123456789", "-5", "+4915112345", "'t Hooft", "++"]
    plain += ["1.50", " pad ", "-1e+5", "?", "NA", "-", "="]
    assert list(predict_file(model, make_cars(len(plain)).assign(ref=plain), "ref").ref) == plain
    assert "apostrophe" not in caplog.text
    formulas = ["=1+1", "=A1", "+SUM(A1)", "@SUM(1)", "-2+3", "-cmd|' /C calc'!A0", "\t=1"]
    formulas += ["-Mx9aQ", "@anna"]
    actual = predict_file(model, make_cars(len(formulas)).assign(ref=formulas), "ref").ref
    assert list(actual) == [f"'{value}" for value in formulas]
    assert "(9, such as '=1+1') are written after an apostrophe" in caplog.text


@pytest.mark.slow
def test_default_id_is_identifier_or_group_column(tmp_path):
    frame = make_table().assign(customer=[f"c{n // 5}" for n in range(300)])
    frame.insert(0, "score", np.random.default_rng(0).permutation(9000)[:300])
    frame["ticket"] = [f"T{n}" for n in range(300)]
    model = export_table(tmp_path, frame, group="customer", drop=["score", "noise", "ticket"])
    assert list(predict_file(model, frame[:3])) == ["ticket", "y"]
    assert list(predict_file(model, frame[:3].drop(columns="ticket"))) == ["customer", "y"]
    assert list(predict_file(model, frame[:3].drop(columns=["ticket", "customer"]))) == ["y"]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "booster"), BOOSTER_BY_TASK.items())
def test_load_rejects_damaged_booster_and_changed_predictions(exports, task, booster):
    model = Path(shutil.copytree(exports / f"booster_{task}", "model"))
    rows = make_dated_table(task)
    metadata = json.loads((model / "model.json").read_text())
    assert not set(metadata["probe"]["rows"]["a"]) & set(rows.a)
    file = model / metadata["members"][0]["file"]
    content, expected = file.read_bytes(), bench.load_model(model).predict(rows)
    if booster != "catboost":
        file.write_bytes(content.replace(b"\n", b"\r\n"))
        assert np.array_equal(bench.load_model(model).predict(rows), expected)
    file.write_bytes(content[: len(content) // 2])
    with pytest.raises(bench.UserError, match=f"{file.name} is truncated"):
        bench.load_model(model)

    file.write_bytes(content)
    metadata["probe"]["predictions"][0][0] += 0.1  # Simulates another library version.
    (model / "model.json").write_text(json.dumps(metadata))
    with pytest.raises(bench.UserError, match=f"{file.name} does not reproduce the predictions"):
        bench.load_model(model)


def test_full_disk_preserves_previous_output(model, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    predict_file(model, HEADER + ROW)
    previous, files = Path("out.csv").read_bytes(), set(Path().iterdir())
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(bench.UserError, match=r"out\.csv cannot be written: No space"):
        predict_file(model, HEADER + OTHER)
    assert (Path("out.csv").read_bytes(), set(Path().iterdir())) == (previous, files)
