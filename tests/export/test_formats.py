"""Exported models and their pickles load in every format, and predict as they did when written."""

import json
import pickle
import pickletools
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn

import bench
from support import ROOT, make_suite, make_table, run, run_cli

SAMPLES = [
    (2, "blend"),
    (2, "recipe"),
    (2, "pipeline"),
    (2, "pickled"),
    (3, "pipeline"),
    (3, "ordered"),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(("version", "name"), SAMPLES)
def test_stored_model_predicts_as_before(version, name):
    directory = ROOT / f"tests/formats/{version}/models"
    metadata = json.loads((directory / name / "model.json").read_text(encoding="utf-8"))
    assert metadata["format"] == version
    try:
        model = bench.load_model(directory / name, trust=name == "pickled")
    except bench.UserError:
        if sklearn.__version__ == metadata["libraries"]["scikit-learn"]:
            raise
        pytest.skip("scikit-learn does not load the estimators of every other release")
    rows, expected = pd.read_csv(directory / "rows.csv"), pd.read_csv(directory / "expected.csv")
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], expected[name], rtol=1e-9)
    assert list(model.predict(rows)) == list(expected[f"{name}_label"])


def test_stored_stack_with_estimator_predicts_as_before():
    sample = ROOT / "tests/formats/2"
    expected = pd.read_csv(sample / "stacked.csv").probability_yes
    assert json.loads((sample / "stacked/model.json").read_text())["combine"] == "stack"
    if sklearn.__version__.startswith("1.6."):  # Too old to run the sample's estimator.
        with pytest.raises(bench.UserError, match=r"requires scikit-learn 1\.9"):
            bench.load_model(sample / "stacked")
        return
    actual = bench.load_model(sample / "stacked").predict_proba(make_table(rows=5))
    np.testing.assert_allclose(actual[:, 1], expected, rtol=1e-6)


def test_format_1_lightgbm_file_is_validated_before_parsing():
    directory = Path(shutil.copytree(ROOT / "tests/formats/1/model", "model"))
    file, rows = directory / "lightgbm.txt", make_table(rows=5)
    content, expected = file.read_bytes(), bench.load_model(directory).predict_proba(rows)
    file.write_bytes(content.replace(b"\n", b"\r\n"))
    assert np.array_equal(bench.load_model(directory).predict_proba(rows), expected)
    renamed_key = content.replace(b"leaf_value=", b"leaf=", 1)
    for damaged in (b"", content[:300], content[:-900], renamed_key):
        file.write_bytes(damaged)
        with pytest.raises(bench.UserError, match=r"lightgbm\.txt is truncated"):
            bench.load_model(directory)
    file.write_bytes(content[: len(content) // 2])
    rows.to_csv("new.csv", index=False)
    assert (
        "lightgbm.txt"
        in run_cli("predict", directory, "new.csv", "--out", "o.csv", status=2).stderr
    )


def test_format_1_dart_model_from_later_xgboost_is_rejected():
    directory = Path(shutil.copytree(ROOT / "tests/formats/1/model", "model"))
    metadata = json.loads((directory / "model.json").read_text())
    metadata["members"][0] |= {"booster": "xgboost", "file": "xgboost.json"}
    (directory / "model.json").write_text(json.dumps(metadata))
    booster = {"learner": {"weight_drop": []}, "version": [99, 0, 0]}
    (directory / "xgboost.json").write_text(json.dumps(booster))
    with pytest.raises(bench.UserError, match=r"dart model from XGBoost 99\.0"):
        bench.load_model(directory)


@pytest.mark.parametrize("file_name", ["booster.pkl", "stack.pkl", "refitted.joblib"])
def test_legacy_pickle_predicts_as_before(file_name):
    file = ROOT / "tests/formats/2/pickles" / file_name
    rows, expected = (pd.read_csv(file.with_name(name)) for name in ("rows.csv", "expected.csv"))
    model = pickle.loads(file.read_bytes()) if file.suffix == ".pkl" else joblib.load(file)
    for loaded in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(loaded.predict_proba(rows)[:, 1], expected[file.stem], rtol=1e-6)
        np.testing.assert_allclose(
            loaded.predict_proba(rows[:1])[0, 1], expected[file.stem][0], rtol=1e-6
        )
        assert list(loaded.predict(rows)) == list(expected[f"{file.stem}_label"])


def test_pickle_refers_only_to_estimator_class():
    model = bench.load_model(ROOT / "tests/formats/2/model")
    strings = [
        value for _, value, _ in pickletools.genops(pickle.dumps(model)) if isinstance(value, str)
    ]
    assert [text for text in strings if text.startswith("bench.")] == ["bench.export.estimator"]


@pytest.mark.slow
def test_pickle_with_plugins_loads_without_their_source_files(csv):
    source = Path("recipe.py")
    source.write_text(
        "from sklearn.preprocessing import FunctionTransformer\n"
        "def add_gap(frame): return frame.assign(gap=frame.a - frame.b)\n"
        "def build(): return FunctionTransformer(add_gap)\n"
    )
    results = run(make_suite({"recipe": "recipe.py:build"}, optimizers=["default"]))
    model = results.model(debug=True)
    Path("model.pkl").write_bytes(
        pickle.dumps((model, make_table(), model.predict_proba(make_table())))
    )
    source.unlink()
    script = (
        "import pickle; model, rows, expected = pickle.load(open('model.pkl', 'rb'));"
        "print((model.predict_proba(rows) == expected).all())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "True"
