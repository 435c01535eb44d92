"""The README of a result directory: its content, its figures and its deterministic bytes."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import bench
from bench.analysis.leaderboard import build_leaderboards
from bench.analysis.pooled import build_rankings
from bench.report.charts.scores import build_rank_chart
from bench.report.charts.trials import build_sampled_value_chart
from bench.report.formats.markdown import render_index, render_markdown
from bench.report.trained import TrainedReport
from records import build_results, make_noisy_scores
from support import get_summary

TRIALS = [("ok", 0.8, 1.0, 0.79), ("failed", np.nan, 0.5, np.nan), ("ok", 0.9, 2.0, 0.85)]
SCORES = {
    "a/default": make_noisy_scores(0.80, 1),
    "a/random": make_noisy_scores(0.845, 2, spread=0.02),
    "a/optuna": make_noisy_scores(0.86, 3),
    "b/default": [None, *make_noisy_scores(0.99, 4, count=9)],
}
BEST_SCORE = SCORES["a/optuna"].mean()
RENDER_SCRIPT = """
import sys
from pathlib import Path
from bench.report.comparison import render_comparison
from bench.report.formats.markdown import render_index, render_markdown
from bench.report.formats.terminal import render_terminal_summary
from bench.report.trained import TrainedReport
from bench.storage.results import ResultData

report = TrainedReport(ResultData.read(Path()))
render_terminal_summary(report)
render_index({"results": report})
assert not {"matplotlib", "plotly"} & sys.modules.keys()
for name, content in render_markdown(report).items():
    Path(name).write_bytes(content)
assert not {"bench.execution", "bench.models", "bench.runs", "lightgbm"} & sys.modules.keys()
assert not {"scipy.stats", "sklearn"} & sys.modules.keys()
"""


def build_reference(measure, **keys):
    return {"part": "main", "dataset": "churn", "entry": "a/optuna", "measure": measure, **keys}


def normalize_whitespace(markdown):
    return " ".join(markdown.split())


def render_report(results):
    return render_markdown(TrainedReport(results))


def render_readme(results):
    return normalize_whitespace(render_report(results)["README.md"].decode())


@pytest.fixture(scope="module")
def results():
    """Results with failures, a warning, a published result and an unmet expectation."""
    published = {
        "label": "their score",
        "value": 0.8786,
        "rerun": build_reference("cv_score"),
        "steps": [
            build_reference("params.depth", label="depth"),
            build_reference("importance.age", label="age"),
        ],
        "held_out": build_reference("auc"),
        "why": "It was the best of many.",
    }
    suite = {"published": [published], "expect": [{"entry": "a/default", "reaches": 0.9}]}
    trials = dict.fromkeys(["a/random", "a/optuna"], TRIALS)
    return build_results({"churn": SCORES}, trials=trials, suite=suite)


@pytest.fixture(scope="module")
def readme(results):
    """The README of `results`, rendered without figures."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bench.report.formats.figures.render_svg", lambda chart: b"")
        return render_report(results)["README.md"].decode()


@pytest.fixture(scope="module")
def report_files(results):
    return render_report(results)


def test_readme_lists_failures_warnings_and_published_results(readme):
    rerun = f"{BEST_SCORE + 0.02:.4f} (optimistic)"
    for expected in [
        "| – | b/default | – | – | failed |",
        "details list 1 failed run, 20 failed trials and 1 unmet expectation",
        "+0.0200 for random and +0.0200 for optuna",
        "from the scores of 10 splits alone",
        "| b/default | 1 | out of memory |",
        "| a/random | 10 | bad depth |",
        "a note on churn",
        "**Warning:** a warning on churn",
        "**Not met**: a/default reaches auc 0.9",
        f"| 0.8786 | {rerun} | depth: 4 → age: 25.0% | {BEST_SCORE:.4f} ±",
        "It was the best of many.",
    ]:
        assert expected in normalize_whitespace(readme)


def test_index_shows_published_result(results):
    rerun = f"{BEST_SCORE + 0.02:.4f} (optimistic)"
    expected = f"reported 0.8786; rerun {rerun}; held out {BEST_SCORE:.4f} ±"
    assert expected in render_index({"study": TrainedReport(results)})


def test_sampled_value_plot_includes_values_outside_search_space(results):
    params = [f'{{"depth": {depth}}}' for depth in np.resize([3, 20, 57], len(results.trials))]
    trials = results.trials.assign(params=params)
    (leaderboard,) = build_leaderboards(replace(results, trials=trials))
    assert build_sampled_value_chart(leaderboard).panels[0].y.categories == ["depth: 3 to 57"]


@pytest.mark.slow
def test_figures_are_linked_and_under_50_kb(report_files):
    linked_paths = re.findall(r"\((figures/[^)]+)\)", report_files["README.md"].decode())
    assert linked_paths[0] == "figures/score-against-wall-time.svg"
    assert len(linked_paths) == 7
    assert set(report_files) == {"README.md", *linked_paths}
    assert all(len(report_files[path]) < 50_000 for path in linked_paths)


@pytest.mark.slow
def test_report_bytes_are_identical_in_new_process(results, report_files, tmp_path):
    for name, content in results.to_files({}).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "matplotlibrc").write_text("font.size: 30\nsavefig.bbox: tight\ntext.usetex: True")
    (tmp_path / "figures").mkdir()
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", RENDER_SCRIPT], cwd=tmp_path, env=environment, check=True)
    assert {name: (tmp_path / name).read_bytes() for name in report_files} == report_files


def test_datasets_with_same_slug_get_distinct_pages():
    scores = {"a/default": [None, None]}
    files = render_report(build_results({"first": scores, "a b": scores, "A/b": scores}))
    assert b"**No recommendation:** no entry has a score" in files["README.md"]
    assert {"pages/a-b.md", "pages/a-b-2.md"} < files.keys()


@pytest.mark.slow
def test_optimistic_scores_are_marked_in_all_outputs():
    results = build_results({"x": {"a/random": [0.9], "b/random": [0.8]}}, optimistic=True)
    files = render_report(results)
    assert b"**No recommendation:** no rows were held out" in files["README.md"]
    assert all(b"AUC (optimistic)" in content for name, content in files.items() if "score" in name)
    assert "AUC (optimistic)" in get_summary(results)
    assert "AUC (optimistic)" in render_index({"x": TrainedReport(results)})
    assert not re.search("significant|equivalent|worse", files["README.md"].decode())


def test_transformed_dataset_is_compared_with_reference_dataset(no_figures):
    raw_scores = make_noisy_scores(0.8, 1)
    scores = {"raw": {"a/default": raw_scores}, "transformed": {"a/default": raw_scores + 0.03}}
    files = render_report(build_results(scores, labels={"transformed": "raw"}))
    readme, page = (
        normalize_whitespace(files[name].decode()) for name in ("README.md", "pages/transformed.md")
    )
    assert "| Are the features of transformed better? | yes | transformed vs raw: +0.0300" in readme
    assert "| a/default | +0.0300 ± 0.0000 | better |" in page
    assert "across datasets" not in readme


def test_each_dataset_has_a_page_that_is_managed_like_the_readme(no_figures, tmp_path):
    scores = {"a/default": make_noisy_scores(0.9, 1), "b/default": make_noisy_scores(0.8, 2)}
    results = bench.Results(**vars(build_results(dict.fromkeys("uvwxyz", scores))))
    results = replace(results, folder=tmp_path / "out")
    results.write_report()
    readme = (tmp_path / "out/README.md").read_text("utf-8")
    assert re.findall(r"\(pages/(\w)\.md\)", readme) == list("uvwxyz")
    assert "predict y = v in v" in (tmp_path / "out/pages/v.md").read_text("utf-8")

    (tmp_path / "out/pages/v.md").write_text("mine")
    assert results.find_stale_files() == ["pages/v.md"]
    single = bench.Results(**vars(build_results({"u": scores})))
    replace(single, folder=tmp_path / "out").write_report()
    assert [path.read_text() for path in (tmp_path / "out/pages").iterdir()] == ["mine"]


def test_rank_chart_has_nemenyi_critical_difference():
    scores = {"a/default": make_noisy_scores(0.9, 1), "b/default": make_noisy_scores(0.8, 2)}
    (ranking,) = build_rankings(build_leaderboards(build_results(dict.fromkeys("uvwxyz", scores))))
    low, high = build_rank_chart(ranking, ["a", "b"]).panels[0].series[1].interval
    assert np.subtract(high, low) == pytest.approx(1.96 / 6**0.5, abs=1e-4)
