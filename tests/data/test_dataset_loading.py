"""Loading a dataset: task inference, labels, dropped columns and test files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from bench import catalog
from bench.api.request import parse_request
from support import make_suite, make_table, run, run_cli


def get_dataset_metadata(frame, **options):
    (metadata,) = (
        parse_request(frame, {"target": "y", "models": ["lightgbm"], **options}).plan().datasets
    )
    return metadata


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ([0, 1], "binary", ["0", "1"]),
        ([4.0, 2.0], "binary", ["2", "4"]),
        ([True, False], "binary", ["False", "True"]),
        (["Yes", "no"], "binary", ["no", "Yes"]),
        ([10, 9, 2], "multiclass", ["2", "9", "10"]),
        (["None", "mild", "bad"], "multiclass", ["bad", "mild", "None"]),
        ([0.5, 1.0, 1.5], "regression", []),
        (list(range(20, 31)), "regression", []),
    ],
)
def test_task_and_class_order_are_inferred(labels, task, classes):
    actual = bench.inspect(make_table().assign(y=np.resize(labels, 300)), target="y")
    assert (actual["task"], list(actual["classes"])) == (task, classes)


def test_positive_option_sets_class_order():
    assert list(get_dataset_metadata(make_table(), positive="no").classes) == ["yes", "no"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["yes"], "holds only 'yes'"),
        ([np.nan], "holds no values"),
        (["yes", "no", "NA"], "'NA' among its classes"),
        (["yes", "Yes", "no"], "both 'Yes' and 'yes'"),
        ([f"case {n}" for n in range(300)], "300 classes in 300 rows"),
        (["yes"] + ["no"] * 299, "'yes', has 1 rows in all: it is too rare"),
        ([-200] * 30 + list(np.linspace(1, 9, 270)), "-200 fills 30 cells.*`missing`"),
        (pd.date_range("2020-01-01", periods=300), "holds dates"),
    ],
)
def test_invalid_target_is_rejected(labels, message):
    with pytest.raises(bench.UserError, match=message):
        get_dataset_metadata(make_table().assign(y=np.resize(labels, 300)))


def test_identifiers_and_constants_are_dropped_with_note():
    frame = make_table().assign(
        row=range(300),
        code=[f"C{n:04}" for n in range(300)],
        CustomerID=np.random.default_rng(0).permutation(9000)[:300],
        price=np.random.default_rng(1).permutation(9000)[:300],
        same=1,
        empty=np.nan,
    )
    metadata = get_dataset_metadata(frame)
    assert list(metadata.columns) == ["a", "b", "noise", "colour", "price"]
    assert "constant: 'same', 'empty'" in metadata.notes[0]
    assert "identifiers: 'row', 'code', 'CustomerID'" in metadata.notes[1]
    assert list(get_dataset_metadata(frame, keep=["a", "row"]).columns) == ["a", "row"]


def test_clean_table_has_no_warnings():
    for task in ("binary", "multiclass", "regression"):
        assert get_dataset_metadata(make_table(task)).warnings == []


def test_unlabeled_rows_are_dropped_with_note():
    frame = make_table("multiclass")
    frame.loc[5:7, "y"] = None
    metadata = get_dataset_metadata(frame)
    assert (metadata.rows, metadata.notes) == (297, ["Rows with no label (3) are left out."])


@pytest.mark.slow
def test_models_handle_class_absent_from_fold():
    frame = make_table("multiclass")
    frame.loc[0, "y"], frame.loc[5, "y"] = "rare", None
    frame.to_csv("data.csv", index=False)
    models = ["xgboost", "lightgbm", "catboost", "logistic"]
    results = run(make_suite(models=models, protocol={"inner": {"holdout": 0.3}}))
    assert set(results.runs.status) == {"ok"}
    assert set(results.predictions.row) == set(range(300)) - {5}
    assert list(results.predictions.label) == list(frame.y[results.predictions.row])


@pytest.mark.slow
def test_test_file_is_held_out_with_matched_labels(csv):
    test_frame = make_table(rows=100, seed=1)
    test_frame.assign(y=test_frame.y + ".")[test_frame.columns[::-1]].to_csv(
        "test.csv", sep=";", index=False
    )
    results = run(make_suite({"test_path": "test.csv"}))
    assert list(results.predictions.row) == list(range(300, 400))
    assert list(results.predictions.label) == list(test_frame.y)
    assert results.runs.auc[0] > 0.85
    assert "'yes.' is read as 'yes'" in results.manifest.datasets[0].warnings[0]

    for invalid_test, message in [
        (test_frame.assign(y="maybe"), "lacks: 'maybe'"),
        (test_frame[["a"]], "no column"),
    ]:
        invalid_test.to_csv("test.csv", index=False)
        with pytest.raises(bench.UserError, match=message):
            bench.dry_run(make_suite({"test_path": "test.csv"}))


def test_test_file_with_other_class_numbers_is_rejected():
    frame = make_table()
    frame.assign(y=(frame.y == "yes") + 0).to_csv("data.csv", index=False)
    frame.assign(y=(frame.y == "yes") + 1).to_csv("test.csv", index=False)
    with pytest.raises(bench.UserError, match="lacks: '2' against '0', '1'"):
        bench.dry_run(make_suite({"test_path": "test.csv"}))
    with pytest.raises(bench.UserError, match="has no `test_path`"):
        bench.dry_run(make_suite(), data={"data.test": "test.csv"})


@pytest.mark.slow
def test_data_override_is_recorded_in_suite(csv):
    pd.read_csv(catalog.datasets()["titanic"] / "train.csv.gz")[:400].to_csv("my.csv", index=False)
    config = make_suite(datasets=["titanic"], optimizers=["default"])
    run(config, data={"titanic": "my.csv"}, out="out")
    (reloaded,) = parse_request("out/suite.toml", {}).plan().datasets
    assert (reloaded.rows, reloaded.data_sha256) == (
        400,
        bench.load("out").manifest.datasets[0].data_sha256,
    )
    with pytest.raises(bench.UserError, match="are for a suite"):
        bench.dry_run(csv, target="y", data={"data": "my.csv"})


@pytest.mark.slow
def test_data_hash_is_independent_of_file_format(csv):
    frame = make_table()
    frame.to_parquet("data.parquet")
    frame.to_excel("data.xlsx", index=False)
    frame.to_csv("de.csv.gz", sep=";", decimal=",", encoding="utf-16", index=False)
    sources = [frame, "data.csv", "data.parquet", "data.xlsx", "de.csv.gz"]
    assert len({get_dataset_metadata(source).data_sha256 for source in sources}) == 1


def test_inspect_prints_json(csv):
    actual = json.loads(run_cli("inspect", csv, "--target", "y", "--json").stdout)
    assert (actual["rows"], actual["task"]) == (300, "binary")
    kinds = {
        name: (column["kind"], column["missing"]) for name, column in actual["columns"].items()
    }
    assert kinds["b"] == ("numeric", make_table().b.isna().sum())
    assert kinds["colour"] == ("categorical", 0)


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [(b"", "y", "empty"), (b"a,y\n1,x\n2,x\n", "y", "only 'x'"), (b"a,y\n1,0\n", "z", "'z'")],
)
def test_invalid_table_exits_2_with_one_message(content, target, message):
    Path("bad.csv").write_bytes(content)
    (line,) = run_cli("run", "bad.csv", "--target", target, status=2).stderr.splitlines()
    assert message in line
