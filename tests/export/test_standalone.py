"""An export predicts through its own predict.py and through MLflow, without boostbench."""

import os
import runpy
import shutil
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement

import bench
from bench.export.batch_prediction import score_file
from export_support import (
    KINDS,
    TASKS,
    assert_script_matches_boostbench,
    read_requirements,
    run_script,
)
from support import BOOSTERS, make_suite, make_table, run

pytestmark = pytest.mark.slow
RECIPE_SOURCE = """
from sklearn.preprocessing import FunctionTransformer
from helper import subtract

CALLS = (n for n in range(10**6))  # A generator cannot be pickled.

def add_gap(frame):
    import tabulate
    next(CALLS)
    return frame.assign(gap=subtract(frame.a, frame.b))

def build():
    return FunctionTransformer(add_gap)
"""


@pytest.fixture(autouse=True)
def restore_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def create_environment(model_directory):
    """Create an environment with links to only the model's requirements and their dependencies."""
    venv.create("env", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": "env", "platbase": "env"})
    pending, entries = list(read_requirements(model_directory)), {}
    while pending:
        installed = distribution(pending.pop())
        top_level = {file.parts[0] for file in installed.files} - {"..", "__pycache__"}
        if not top_level <= entries.keys():
            entries |= {name: installed.locate_file(name) for name in top_level}
            requirements = map(Requirement, installed.requires or [])
            pending += [r.name for r in requirements if not r.marker or r.marker.evaluate()]
    for name, target in entries.items():
        Path(paths["purelib"], name).symlink_to(target)
    return [Path(paths["scripts"], "python"), "-E"]


@pytest.mark.parametrize(("kind", "task"), [("booster", "binary"), ("blend", "multiclass")])
def test_script_needs_only_its_requirements(exports, kind, task):
    model = exports / f"{kind}_{task}"
    python, table = create_environment(model), exports / f"{task}_new.csv"
    process = assert_script_matches_boostbench(python, model, table)
    assert process.stdout == "Wrote 40 predictions to actual.csv\n"
    if kind == "booster":
        assert "Warning: Column 'colour': unseen categories, such as 'mauve'" in process.stderr
        assert read_requirements(model).keys() & {*BOOSTERS, "scikit-learn"} == {"lightgbm"}
        pd.read_csv(table).assign(a="high").to_csv("bad.csv", index=False, sep=";")
        with pytest.raises(bench.UserError, match="cannot be parsed as numbers") as error:
            score_file(model, Path("bad.csv"), Path("bad_out.csv"), None, True, {})
        options = "--out", "bad_out.csv", "--separator", ";", "--missing", "?"
        failed = run_script(python, model, "bad.csv", *options, status=2)
        assert failed.stderr == f"Error: {error.value}\n"
        assert not Path("bad_out.csv").exists()


def test_script_runs_plugin_with_the_libraries_that_it_imports(csv):
    Path("mine.py").write_text(RECIPE_SOURCE)
    Path("helper.py").write_text("def subtract(a, b): return a - b\n")
    results = run(make_suite({"recipe": "mine.py:build"}, optimizers=["stopped"]))
    bench.export_model(results, "model", debug=True)
    assert "tabulate" in read_requirements(Path("model"))
    assert_script_matches_boostbench(create_environment(Path("model")), Path("model"), csv)


@pytest.mark.parametrize(("kind", "task"), list(product(KINDS, TASKS)))
def test_imported_script_predicts_as_boostbench(exports, kind, task):
    directory, table = exports / f"{kind}_{task}", exports / f"{task}_new.csv"
    script, model = runpy.run_path(directory / "predict.py"), bench.load_model(directory)
    frame = pd.read_csv(table)
    for method in ["predict"] if task == "regression" else ["predict", "predict_proba"]:
        expected = getattr(model, method)(frame)
        np.testing.assert_array_equal(script[method](frame), expected)
        np.testing.assert_array_equal(script[method](table), expected)
        row = frame.iloc[5].to_dict()
        np.testing.assert_array_equal(script[method](row), getattr(model, method)(row))
    with pytest.raises(script["UserError"], match="has no column 'a'"):
        script["predict"](frame.drop(columns="a"))


def test_mlflow_loads_export(exports, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    pyfunc = pytest.importorskip("mlflow.pyfunc")
    directory, frame = exports / "blend_binary", pd.read_csv(exports / "binary_new.csv")
    actual, expected = pyfunc.load_model(str(directory)), bench.load_model(directory)
    np.testing.assert_array_equal(actual.predict(frame), expected.predict(frame))
    probabilities = actual.get_raw_model().predict_proba(frame)
    np.testing.assert_array_equal(probabilities, expected.predict_proba(frame))


def test_boostbench_does_not_run_copied_code(exports):
    directory = Path(shutil.copytree(exports / "blend_binary", "model"))
    for file in directory.rglob("*.py"):
        file.write_text("open('executed', 'w')")
    assert score_file(directory, exports / "binary_new.csv", Path("out.csv"), None, True, {}) == 40
    assert not Path("executed").exists()


def test_export_replaces_copied_code_and_backs_up_edits():
    results = run(make_table(), target="y", models="lightgbm", optimizers="stopped", folds=2)
    package = bench.export_model(results, "model", debug=True).runtime
    expected = set(Path("model").rglob("*"))
    (cache := Path("model/code", package, "__pycache__")).mkdir()
    (cache / "errors.pyc").touch()
    bench.export_model(results, "model", debug=True)
    assert set(Path("model").rglob("*")) == expected
    assert not Path("model.backup-1").exists()

    Path("model/predict.py").write_text("edited")
    bench.export_model(results, "model", debug=True)
    assert set(Path("model").rglob("*")) == expected
    assert Path("model.backup-1/predict.py").read_text() == "edited"


def test_requirements_name_boostbench_for_plugin_model(csv):
    Path("mine.py").write_text(
        "from bench.models.lightgbm import LightGBM\nclass Mine(LightGBM): pass\n"
    )
    suite = make_suite(models=["m"], model={"m": {"use": "mine.py:Mine"}}, optimizers=["stopped"])
    bench.export_model(run(suite), "model", debug=True)
    assert "install boostbench as well" in Path("model/requirements.txt").read_text()
    actual = runpy.run_path("model/predict.py")["predict_proba"](csv)
    np.testing.assert_array_equal(actual, bench.load_model("model", trust=True).predict_proba(csv))
