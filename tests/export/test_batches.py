"""Batching and spooling change neither the output nor the errors of `predict`."""

import logging
from pathlib import Path

import pandas as pd
import pytest

import bench
from bench.export.batch_prediction import score_file
from bench.runtime import predictor
from bench.runtime.io import delimited, reader

pytestmark = pytest.mark.slow


def remove_size_thresholds(monkeypatch):
    """Treat each table as a large one, with batches of 7 rows."""
    monkeypatch.setattr(predictor, "_MAX_BATCH_ROWS", 7)
    monkeypatch.setattr(delimited, "_LARGE_BYTES", 0)
    monkeypatch.setattr(reader, "_PARQUET_BATCH_ROWS", 2)
    for module in (delimited, reader):
        monkeypatch.setattr(module, "MIN_SPOOLED_BYTES", 0)


@pytest.mark.parametrize(
    ("kind", "table", "out"),
    [
        ("blend", "utf-8.csv", "out.csv.gz"),
        ("pipeline", "utf-16.csv", "out.parquet"),
        ("booster", "new.parquet", "out.csv"),
    ],
)
def test_batches_give_same_output_and_warnings(exports, monkeypatch, caplog, kind, table, out):
    frame = pd.read_csv(exports / "multiclass_new.csv", dtype={"ref": str})
    frame.loc[[3, 30], "ref"] = ["=A1", "=A2"]
    if table.endswith(".csv"):
        # Two invalid cells are tolerated among 40 rows, but would not be among 7.
        frame = frame.astype({"noise": object})
        frame.loc[8:9, "noise"] = "unknown"
        frame.to_csv(table, index=False, encoding=Path(table).stem)
    else:
        frame.to_parquet(table)

    def score_table():
        caplog.clear()
        with caplog.at_level(logging.WARNING, "bench"):
            score_file(exports / f"{kind}_multiclass", Path(table), Path(out), None, True, {})
        return (pd.read_csv if ".csv" in out else pd.read_parquet)(out), caplog.messages

    expected, expected_warnings = score_table()
    remove_size_thresholds(monkeypatch)
    actual, actual_warnings = score_table()
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12)
    assert actual_warnings == expected_warnings != []


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_error_in_later_batch_keeps_previous_output(exports, monkeypatch, name):
    from bench.runtime.members.lightgbm import FittedLightGBM

    def predict(fitted, rows, original=FittedLightGBM.predict):
        if len(rows.X) == 40 % 7:
            raise RuntimeError("the last batch")
        return original(fitted, rows)

    remove_size_thresholds(monkeypatch)
    monkeypatch.setattr(FittedLightGBM, "predict", predict)
    (out := Path(name)).write_text("previous")
    with pytest.raises(bench.UserError, match="fails on these rows: RuntimeError: the last batch"):
        score_file(exports / "booster_binary", exports / "binary_new.csv", out, None, True, {})
    assert [file.read_text() for file in Path().glob("*out*")] == ["previous"]
