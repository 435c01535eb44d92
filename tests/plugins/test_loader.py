"""Plug-ins with converted line endings, and with a missing native library."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.errors import format_exception
from bench.plugins import PluginRegistry
from support import ROOT, make_suite, make_table, run

MODEL_SOURCE = b"""from helper import Base

class Mine(Base):
    pass
"""
HELPER_SOURCE = b"from sklearn.naive_bayes import GaussianNB as Base\n"


def convert_line_endings(directory, line_ending):
    """Convert text files as a Git checkout does."""
    for file in Path(directory).rglob("*"):
        if file.suffix in (".py", ".csv", ".json", ".toml", ".md"):
            file.write_bytes(file.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", line_ending))


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(b"\n", b"\r\n"), (b"\r\n", b"\n")])
def test_results_and_models_survive_converted_line_endings(csv, caplog, before, after):
    Path("mine.py").write_bytes(MODEL_SOURCE.replace(b"\n", before))
    Path("helper.py").write_bytes(HELPER_SOURCE.replace(b"\n", before))
    config = make_suite(models=["mine"], optimizers=["default"], report={"explain": False})
    run(config | {"model": {"mine": {"use": "mine.py:Mine"}}}, out="results")
    bench.export_model("results", "model", debug=True)
    expected = bench.load_model("model", trust=True).predict_proba(make_table(rows=5))
    for directory in ("results", "model"):
        convert_line_endings(directory, after)
    actual = bench.load_model("model", trust=True).predict_proba(make_table(rows=5))
    np.testing.assert_array_equal(actual, expected)
    caplog.set_level(logging.INFO, "bench")
    run("results")
    assert "2 runs are taken from the earlier results" in caplog.text


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_format_2_model_exported_with_crlf_plugin_loads(line_ending):
    sample = ROOT / "tests/formats/2/crlf_plugin_model"
    convert_line_endings(shutil.copytree(sample, "model"), line_ending)
    actual = bench.load_model("model", trust=True).predict_proba(make_table(rows=3))[:, 1]
    np.testing.assert_allclose(actual, [0.8127187529523532, 0.3114948970562871, 0.5294353773888931])


@pytest.mark.parametrize(
    "message",
    [
        "dlopen(/lib/lib_lightgbm.dylib, 0x0006): Library not loaded: @rpath/libomp.dylib",
        "libgomp.so.1: cannot open shared object file: No such file or directory",
        "Could not find module 'C:\\lib\\lib_lightgbm.dll' (or one of its dependencies).",
        "\nXGBoost Library (libxgboost.dylib) could not be loaded.\nLikely causes:\n"
        "  * OpenMP runtime is not installed\n",
    ],
)
def test_missing_openmp_error_gives_the_install_commands(message):
    Path("booster.py").write_text(f"raise OSError({message!r})")
    with pytest.raises(bench.UserError, match=r"brew install libomp.*libgomp1"):
        PluginRegistry(Path()).resolve("booster.py:Booster")
    assert format_exception(OSError("disk full")) == "OSError: disk full"
