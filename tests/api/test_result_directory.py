"""A result directory: its files, its replacement, its report, `verify` and `params_from`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from support import assert_same_scores, make_suite, make_table, run, run_cli, write_suite

SPACE = {"learning_rate": {"low": 0.05, "high": 0.3}, "num_leaves": [4, 8, 16]}
SUITE = make_suite(
    models=["lightgbm", "mine"],
    optimizers=["optuna"],
    model={
        "lightgbm": {"space": SPACE, "params": {"class_weight": {"yes": 2}, "max_bin": 63}},
        "mine": {"use": "mine.py:Mine", "space": {"C": [0.1, 1.0]}},
    },
)


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    make_table().to_csv(directory / "data.csv", index=False)
    (directory / "mine.py").write_text("from helper import Mine\n")
    (directory / "helper.py").write_text(
        "from sklearn.linear_model import LogisticRegression as Mine"
    )
    bench.run(
        write_suite(SUITE, directory / "s.toml"), out=directory / "out", cache=False, debug=True
    )
    return directory


@pytest.fixture
def out(original_directory):
    """A copy of the result directory and its table, without the original plug-in files."""
    shutil.copy(original_directory / "data.csv", "data.csv")
    return Path(shutil.copytree(original_directory / "out", "out"))


def replace_in_file(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new, 1), encoding="utf-8")


@pytest.mark.slow
def test_directory_has_plain_files_without_absolute_paths(original_directory):
    files = [file for file in (original_directory / "out").rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {
        ".md",
        ".svg",
        ".toml",
        ".csv",
        ".json",
        ".parquet",
        ".py",
    }
    assert not any(original_directory.name.encode() in file.read_bytes() for file in files)


@pytest.mark.slow
def test_stored_suite_reproduces_scores_after_a_move(out):
    assert_same_scores(bench.load(out), run(out / "suite.toml"))


@pytest.mark.slow
def test_verify_passes_and_reports_an_edited_score(out):
    assert "4 of 4 runs" in run_cli("verify", out).stdout
    replace_in_file(out / "trials.csv", f",{bench.load(out).trials.cv_score[4]},", ",0.99,")
    stdout = run_cli("verify", out, status=1).stdout
    assert "lightgbm/optuna on data (part main, seed 0, fold 1): trial 1 in trials" in stdout
    assert "cv_score is stored as 0.99" in stdout


@pytest.mark.slow
def test_verify_lists_changed_data_environment_and_suite(out):
    replace_in_file(out / "manifest.json", f'"numpy": "{np.__version__}"', '"numpy": "1.0"')
    replace_in_file(out / "suite.toml", "max_bin = 63", "max_bin = 7")
    make_table().assign(noise=lambda frame: -frame.noise).to_csv("data.csv", index=False)
    result = bench.verify(out, sample=2)
    assert (result.passed, result.checked) == (False, 2)
    assert [change.split(":")[0] for change in result.changes] == ["data", "environment", "suite"]


@pytest.mark.slow
def test_verify_accepts_a_moved_table_and_checks_its_hash(out):
    Path("data.csv").unlink()
    make_table().to_parquet("moved.parquet")
    assert bench.verify(out, sample=1, data={"data": "moved.parquet"}).passed
    with pytest.raises(bench.UserError, match="another hash"):
        bench.verify(out, data={"data": make_table(seed=1)})


@pytest.mark.slow
def test_verify_detects_edited_predictions_and_unplanned_runs(out):
    predictions = pd.read_parquet(out / "predictions.parquet")
    predictions.loc[0, "prediction"] = 0.123
    predictions.to_parquet(out / "predictions.parquet")
    replace_in_file(out / "runs.csv", "mine,optuna,0,1", "mine,optuna,0,7")
    first, second, third = bench.verify(out, workers=1).differences
    assert "prediction is stored as 0.123" in first
    assert "runs has 0 stored rows" in second
    assert "fold 7) is not a run of the suite" in third


@pytest.mark.slow
def test_report_is_deterministic_and_runs_no_plugin(out):
    (out / "plugins/mine.py").write_text("open('ran', 'w')")
    before = (out / "README.md").read_bytes()
    run_cli("report", out, "--check")
    replace_in_file(out / "README.md", "Test", "Tset")
    assert "README.md" in run_cli("report", out, "--check", status=1).stdout
    run_cli("report", out, PYTHONHASHSEED="5")
    run_cli("compare", out, out)
    assert (out / "README.md").read_bytes() == before
    assert not Path("ran").exists()


@pytest.mark.slow
def test_new_run_preserves_user_files(out):
    (out / "figures/mine.svg").write_text("my figure")
    replace_in_file(out / "README.md", "Test", "Test ![](figures/mine.svg)")
    replace_in_file(out / "suite.toml", "title", "# my comment\ntitle")
    with pytest.raises(bench.UserError, match=r"suite\.toml was edited"):
        bench.export_model(out, "model")
    with (out / "log.txt").open("w") as log:
        run(make_suite(optimizers=["default"], report={"predictions": False}), out=out)
        log.write("written afterwards")
    assert (out / "log.txt").read_text() == "written afterwards"
    assert (out / "figures/mine.svg").read_text() == "my figure"
    assert "# my comment" in (out / "suite.edited-1.toml").read_text()
    assert not (out / "predictions.parquet").exists()
    assert not (out / "plugins/mine.py").exists()
    assert bench.load(out).find_stale_files() == []


def test_directory_with_other_files_is_rejected_before_training(csv):
    Path("docs").mkdir()
    Path("docs/README.md").write_text("mine")
    with pytest.raises(bench.UserError, match="contains other files"):
        run(make_suite(), out="docs")
    assert [file.read_text() for file in Path("docs").iterdir()] == ["mine"]


@pytest.mark.slow
def test_working_directory_is_never_replaced(out, monkeypatch):
    monkeypatch.chdir(out)
    with pytest.raises(bench.UserError, match="working directory"):
        run("suite.toml", out=".")
    Path("README.md").unlink()
    bench.load(".").write_report()
    assert Path("README.md").exists()


@pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")
@pytest.mark.slow
def test_report_does_not_write_through_symlinks(out):
    Path("user_file").write_text("mine")
    (out / "README.md").unlink()
    (out / "README.md").symlink_to("../user_file")
    (out / "figures").rename("elsewhere")
    bench.load(out).write_report()
    assert Path("user_file").read_text() == "mine"
    shutil.rmtree(out / "figures")
    (out / "figures").symlink_to("../elsewhere")
    figure_count = len(list(Path("elsewhere").iterdir()))
    with pytest.raises(
        bench.UserError, match="figures must be a directory, but is a symbolic link"
    ):
        bench.load(out).write_report()
    assert len(list(Path("elsewhere").iterdir())) == figure_count > 0


@pytest.mark.slow
def test_params_from_refits_stored_configurations_without_a_search(out):
    base, refitted = bench.load(out), run(out / "suite.toml", params_from=out, out="new")
    assert refitted.trials.empty
    assert refitted.runs.predictions_sha256.equals(base.runs.predictions_sha256)
    assert bench.compare(base, refitted, strict=True).passed
    assert bench.verify("new", sample=1).passed
    replace_in_file(out / "suite.toml", "max_bin = 63", "max_bin = 7")
    with pytest.raises(bench.UserError, match="other params"):
        run(out / "suite.toml", params_from="new")
    with pytest.raises(bench.UserError, match="other data or splits"):
        run(make_suite(protocol={"outer": {"folds": 3}}), params_from=out)


def test_load_rejects_a_corrupt_table_and_a_newer_format(out):
    (out / "runs.csv").write_text("part\nmain\n")
    with pytest.raises(bench.UserError, match=r"runs\.csv is damaged"):
        bench.load(out)
    (out / "manifest.json").write_text(json.dumps({"format": 99}))
    assert "upgrade boostbench" in run_cli("report", out, status=2).stderr
