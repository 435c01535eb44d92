"""No command that writes a directory loses a finished result."""

import gzip
import io
import lzma
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import bench
from bench.api import record as record_api
from bench.api.results import BaseResults, find_reports
from bench.cli import app
from bench.export.batch_prediction import score_file
from bench.filesystem import reserve_directory
from support import ROOT, assert_same_scores, make_suite, make_table, run, write_suite

SUITE = make_suite(
    models=["lightgbm", "linear"], protocol={"outer": {"holdout": 0.3}}, report={"explain": False}
)
FLAKY_SOURCE = """
from pathlib import Path
from sklearn.naive_bayes import GaussianNB

class Flaky(GaussianNB):
    def fit(self, X, y):
        with Path("fits.log").open("a") as log:
            print(self.var_smoothing, file=log)
        limit = Path("max_rows")
        if self.var_smoothing == 0.5 and limit.exists() and len(X) > int(limit.read_text()):
            raise MemoryError("out of memory")
        return super().fit(X, y)
"""
FLAKY_SUITE = make_suite(
    protocol={"outer": {"holdout": 0.3}},
    models=["flaky"],
    model={"flaky": {"use": "flaky.py:Flaky", "space": {"var_smoothing": [0.1, 0.5]}}},
)


@pytest.fixture(autouse=True)
def skip_report_rendering(csv, monkeypatch):
    """Rendering takes most of a small run's time, and is not the subject here."""
    monkeypatch.setattr(BaseResults, "render_report", lambda _: {})


def invoke_command(*arguments, status=0):
    """Run a command in this process."""
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def list_directories(parent="."):
    return sorted(path.name for path in Path(parent).glob("[!.]*") if path.is_dir())


@pytest.mark.slow
def test_run_resumes_in_the_source_directory():
    other = run(SUITE | {"models": ["linear"]}, out="results/churn")
    ensemble = {"use": "mean", "members": ["lightgbm/random", "linear/random"]}
    run(SUITE | {"ensembles": ["e"], "ensemble": {"e": ensemble}}, out="experiments/churn")
    invoke_command("run", "experiments/churn", "--trials", 6, "--debug")
    assert bench.load("experiments/churn").runs.trials.max() == 6
    assert_same_scores(bench.load("results/churn"), other)
    assert list_directories("experiments") == list_directories("results") == ["churn"]


@pytest.mark.slow
def test_run_with_fewer_entries_leaves_the_directory_unchanged():
    finished = run(SUITE, out="churn")
    invoke_command("run", "churn", "--models", "linear", "--debug")
    assert_same_scores(bench.load("churn"), finished)
    assert set(bench.load("churn-2").runs.model) == {"linear"}


@pytest.mark.slow
def test_time_limit_keeps_all_runs_of_a_finished_directory():
    options = {"target": "y", "models": ["lightgbm", "linear"], "folds": 2, "trials": 2}
    options |= {"optimizers": ["default", "random"], "out": "churn", "cache": False}
    finished = run("data.csv", **options)
    run("data.csv", seconds=0.001, **options)
    assert_same_scores(bench.load("churn"), finished)
    assert list_directories() == ["churn"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"models": "linear"},
        {"trials": 2},
        {"threshold": 0.9},
        {"data": {"data": make_table(seed=1)}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_explicit_output_directory_is_backed_up_if_runs_would_be_lost(change, caplog):
    finished = run(SUITE, out="results/churn")
    changed = run(SUITE, out="results/churn", **change)
    assert_same_scores(bench.load("results/churn"), changed)
    assert_same_scores(bench.load("results/churn.backup-1"), finished)
    assert "churn.backup-1" in caplog.text
    assert [results.directory.name for results in find_reports(Path("results"))] == [
        "churn",
        "results",
    ]


@pytest.mark.slow
def test_repeated_or_extended_run_makes_no_backup():
    run(SUITE, out="churn")
    run(SUITE, out="churn", cache=False)
    run(SUITE, out="churn", optimizers=["random", "default"], trials=4)
    assert list_directories() == ["churn"]


@pytest.mark.slow
def test_unreadable_directory_is_backed_up():
    run(SUITE, out="churn")
    Path("churn/runs.csv").write_text("truncated")
    trials = Path("churn/trials.csv").read_bytes()
    run(SUITE, out="churn", models="linear")
    assert Path("churn.backup-1/trials.csv").read_bytes() == trials


@pytest.mark.slow
def test_running_into_the_baseline_accepts_a_change():
    run(SUITE, out="baseline")
    changed_suite = SUITE | {"models": ["lightgbm"]}
    new = run(changed_suite, out="new")
    assert not bench.compare("baseline", new).passed
    invoke_command("run", write_suite(changed_suite), "--out", "baseline", "--debug")
    assert bench.compare("baseline", new, strict=True).passed


def test_replay_results_are_backed_up():
    config = {"replay": str(ROOT / "tests/formats/1/recording"), "optimizers": ["random"]}
    config |= {"budget": {"trials": 2}}
    run(config, seeds=2, out="replay")
    finished = run(config, seeds=3, out="replay")
    assert list_directories() == ["replay"]
    run(config, seeds=1, out="replay")
    assert len(bench.load("replay.backup-1").runs) == len(finished.runs)


@pytest.mark.slow
def test_merge_refuses_a_directory_with_other_results():
    run(SUITE, models="linear", optimizers="default", out="a")
    run(SUITE, models="linear", out="b")
    other = run(SUITE, out="c")
    with pytest.raises(bench.UserError, match="c contains finished results"):
        bench.merge("a", "b", out="c")
    assert_same_scores(bench.load("c"), other)

    bench.merge("a", "b", out="both")
    run(SUITE, models="lightgbm", out="b")
    bench.merge("a", "b", out="both")
    assert set(bench.load("both").runs.model) == {"linear", "lightgbm"}


@pytest.mark.parametrize("max_rows", [0, 150], ids=["search fails", "refit fails"])
@pytest.mark.slow
def test_record_exits_3_and_retries_only_failed_configurations(max_rows):
    Path("flaky.py").write_text(FLAKY_SOURCE)
    arguments = ["record", write_suite(FLAKY_SUITE), "--workers", 1, "--no-cache", "--out", "rec"]
    Path("max_rows").write_text(str(max_rows))
    with pytest.MonkeyPatch.context() as patch:
        # The plan's trial fit would report the error before anything is recorded.
        patch.setattr("bench.plan.entries.validate_model", lambda *_: None)
        assert "1 failed" in invoke_command(*arguments, status=3)
        Path("max_rows").unlink()
        Path("fits.log").unlink()
        retried = bench.record(FLAKY_SUITE, out="rec", debug=True, cache=False)
    assert set(Path("fits.log").read_text().split()) == {"0.5"}
    expected = bench.record(FLAKY_SUITE, out="expected", debug=True, cache=False)
    columns = ["params", "losses", "held_out", "error"]
    assert retried.outcomes.select(columns).equals(expected.outcomes.select(columns))
    assert retried.failure_count == 0


def test_second_record_command_on_a_directory_is_refused():
    Path("flaky.py").write_text(FLAKY_SOURCE)
    with reserve_directory(Path("rec")), pytest.raises(bench.UserError, match="another command"):
        bench.record(FLAKY_SUITE, out="rec", debug=True)
    assert bench.record(FLAKY_SUITE, out="rec", debug=True).index.problems


@pytest.mark.slow
def test_recording_written_meanwhile_without_the_lock_is_backed_up(monkeypatch):
    Path("flaky.py").write_text(FLAKY_SOURCE)
    bench.record(FLAKY_SUITE, out="rec", debug=True)
    outcomes = Path("rec/outcomes.parquet").read_bytes()
    monkeypatch.setattr(record_api, "_read_recorded_problems", lambda *_: {})
    bench.record(FLAKY_SUITE | {"seeds": [1]}, out="rec", debug=True)
    assert Path("rec.backup-1/outcomes.parquet").read_bytes() == outcomes


@pytest.mark.slow
def test_export_backs_up_another_model():
    results = run(SUITE)
    for entry in ("lightgbm/random", "lightgbm/random", "linear/random"):
        bench.export_model(results, "model", entry=entry, debug=True)
    assert list_directories() == ["model", "model.backup-1"]
    assert Path("model.backup-1/lightgbm.txt").exists()


def predict_to_file(name):
    score_file(ROOT / "tests/formats/2/model", Path("data.csv"), Path(name), None, True, {})
    return Path(name).read_bytes()


def test_predict_writes_the_format_of_the_suffix():
    content = predict_to_file("x.csv")
    expected = pd.read_csv(io.BytesIO(content))
    assert gzip.decompress(predict_to_file("x.csv.gz")) == content
    assert predict_to_file("x.tsv") == content.replace(b",", b"\t")
    assert lzma.decompress(predict_to_file("x.TSV.xz")) == content.replace(b",", b"\t")
    pd.testing.assert_frame_equal(
        pd.read_parquet(io.BytesIO(predict_to_file("x.PARQUET"))), expected
    )


@pytest.mark.parametrize("name", ["x.xlsx", "x.json", "x.csv.zip", "x.parquet.gz"])
def test_predict_refuses_other_suffixes(name):
    with pytest.raises(bench.UserError, match="must end in"):
        predict_to_file(name)
    assert not Path(name).exists()


def test_predict_does_not_overwrite_stored_predictions():
    run(SUITE, models="linear", out="churn")
    with pytest.raises(bench.UserError, match="belongs to the results"):
        predict_to_file("churn/predictions.parquet")
