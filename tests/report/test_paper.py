"""The LaTeX tables, PDF figures and methods paragraph."""

import shutil
import subprocess
import warnings
from pathlib import Path

import pytest

import bench
from records import build_results, make_noisy_scores
from support import ROOT, run_cli

MARKUP = r"[a] 5% & \input{x} $y^2$ #_~ 日本"
TRIALS = [("ok", 0.8, 1.0, 0.79), ("ok", 0.9, 2.0, 0.85)]
SCORES = {"a/default": make_noisy_scores(0.8, 1), "a/optuna": make_noisy_scores(0.86, 3)}


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    suite = {"title": MARKUP, "display_names": {"a/default": MARKUP}, "budget": {"trials": 2}}
    results = build_results({"churn": SCORES}, trials={"a/optuna": TRIALS}, suite=suite)
    directory = tmp_path_factory.mktemp("paper")
    with warnings.catch_warnings(action="ignore"):  # The figures' font lacks the CJK glyphs.
        bench.Results(**vars(results)).write_paper(directory)
    return directory


@pytest.mark.slow
def test_paper_has_tables_figures_and_methods(paper):
    table = (paper / "tables/leaderboard.tex").read_text("utf-8")
    assert rf"1 & \textbf{{a/optuna}} & {SCORES['a/optuna'].mean():.4f} $\pm$" in table
    assert r"{[}a{]} 5\% \& \textbackslash{}input\{x\} \$y\textasciicircum{}2\$" in table
    assert (paper / "figures/search-progress.pdf").read_bytes().startswith(b"%PDF")
    methods = (paper / "methods.tex").read_text("utf-8")
    for expected in (
        "5-fold cross-validation",
        "The budget of each search was 2 trials.",
        "optuna (TPE, 3 startup trials)",
        "lightgbm 4.7.0",
        r"\texttt{boostbench verify DIR}",
    ):
        assert expected in methods


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_paper_compiles(paper):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    process = subprocess.run(command, cwd=paper, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout.decode(errors="replace")


@pytest.mark.slow
def test_paper_option_keeps_edited_and_foreign_files():
    command = "report", ROOT / "tests/formats/2/replay", "--paper"
    run_cli(*command, "paper")
    original = Path("paper/methods.tex").read_bytes()
    Path("paper/methods.tex").write_text("mine")
    run_cli(*command, "paper")
    assert Path("paper/methods.edited-1.tex").read_text() == "mine"
    assert Path("paper/methods.tex").read_bytes() == original
    assert len(list(Path("paper").rglob("*.edited-*"))) == 1
    assert "contains other files" in run_cli(*command, "paper/tables", status=2).stderr
