"""A user's files and other results are never overwritten, and truncated results are rejected."""

import shutil
from pathlib import Path

import pytest

import bench
from support import ROOT, make_suite, make_table, run, run_cli

pytestmark = pytest.mark.usefixtures("no_figures")
QUICK_OPTIONS = ["--models", "lightgbm", "--optimizers", "default"]


@pytest.mark.slow
def test_write_report_requires_result_directory():
    Path("README.md").write_text("mine")
    results = run(make_table(), target="y", models="lightgbm", optimizers="default")
    with pytest.raises(bench.UserError, match="have no directory"):
        results.write_report()
    assert Path("README.md").read_text() == "mine"


@pytest.mark.slow
def test_write_report_keeps_edited_readme(csv):
    run(make_suite(optimizers=["default"]), out="out").write_report()
    assert not list(Path("out").glob("*edited*"))
    with Path("out/README.md").open("a") as page:
        page.write("My conclusions")
    bench.load("out").write_report()
    assert Path("out/README.edited-1.md").read_text(encoding="utf-8").endswith("My conclusions")


@pytest.mark.slow
def test_results_of_different_table_are_kept():
    for directory, frame in (("a", make_table()), ("b", make_table().rename(columns={"y": "z"}))):
        Path(directory).mkdir()
        frame.to_csv(f"{directory}/train.csv", index=False)
    for file, target in (("a", "y"), ("b", "z"), ("b", "z")):
        stderr = run_cli("run", f"{file}/train.csv", "--target", target, *QUICK_OPTIONS).stderr
    targets = {
        path.name: bench.load(path).manifest.datasets[0].target
        for path in Path("results").iterdir()
    }
    assert targets == {"train": "y", "train-2": "z"}
    assert "train-2" in stderr.splitlines()[-1]
    first_line = (
        "train: binary classification of 'z', positive class 'yes'; ranked by auc; 5 shuffled folds"
    )
    assert stderr.startswith(first_line)


@pytest.mark.parametrize("directory", ["tests/formats/1/results", "tests/baseline"])
@pytest.mark.parametrize("line_count", [1, -1])
def test_truncated_runs_file_is_rejected(directory, line_count):
    runs = Path(shutil.copytree(ROOT / directory, "out"), "runs.csv")
    runs.write_bytes(b"".join(runs.read_bytes().splitlines(keepends=True)[:line_count]))
    assert "runs.csv is damaged" in run_cli("report", "out", status=2).stderr
