"""The commands' exit codes for failed checks."""

import tomllib

import pytest

from support import ROOT, make_suite, run, run_cli, write_suite

BROKEN_MODELS = {"lightgbm": {"params": {"min_gain_to_split": 1e9}}}


def list_failing_rows(base, new):
    lines = run_cli("compare", base, new, status=1).stdout.splitlines()
    return [line for line in lines if line.startswith("|") and "fail" in line]


@pytest.mark.slow
def test_compare_exits_1_and_fails_only_the_broken_model(csv, no_figures):
    config = make_suite(models=["lightgbm", "linear"], optimizers=["default"])
    run(config, out="base")
    run(config | {"model": BROKEN_MODELS}, out="broken")
    rows = list_failing_rows("base", "broken")
    assert {row.split("|")[2].strip() for row in rows} == {"lightgbm/default"}


@pytest.mark.slow
def test_committed_baseline_detects_a_broken_model(no_figures):
    """The other boosters are omitted: `.ci/run` trains them and compares them with the baseline."""
    config = tomllib.loads((ROOT / "suites/smoke.toml").read_text(encoding="utf-8"))
    run(config | {"models": ["lightgbm"], "model": BROKEN_MODELS}, out="broken")
    rows = list_failing_rows(ROOT / "tests/baseline", "broken")
    assert sum("lightgbm/" in row and "missing" not in row for row in rows) >= 4


@pytest.mark.slow
def test_run_exits_1_for_an_unmet_expectation(csv, no_figures):
    expect = [{"entry": "lightgbm/random", "reaches": 0.999}]
    assert (
        "NOT MET"
        in run_cli("run", write_suite(make_suite(expect=expect)), "--debug", status=1).stdout
    )
