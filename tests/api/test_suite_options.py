"""The options of `run` that override a suite."""

import inspect
import re

import pytest

import bench
from bench.api.arguments import OPTION_NAMES
from support import make_suite, run_cli, write_suite

MEAN_ENSEMBLE = {
    "ensembles": ["e"],
    "ensemble": {"e": {"use": "mean", "members": ["lightgbm/random", "linear/random"]}},
}


@pytest.mark.slow
def test_options_override_a_suite_file_and_a_table_equally(csv, no_figures):
    options = "--models xgboost,linear --optimizers default,grid --trials 2 --folds 3 --seeds 4,7"
    file = write_suite(make_suite({"threshold": 0.2, "outer": {"holdout": 0.5}}))
    for source in ([file], ["data.csv", "--target", "y"]):
        run_cli("run", *source, *options.split(), "--threshold", 0.4, "--out", "o", "--debug")
        runs = bench.load("o").runs
        assert (set(runs.model), set(runs.optimizer)) == (
            {"xgboost", "linear"},
            {"default", "grid"},
        )
        assert (set(runs.seed), set(runs.fold), set(runs.trials)) == ({4, 7}, {0, 1, 2}, {0, 2})
        assert set(runs.threshold) == {0.4}


def test_options_apply_to_every_part_and_drop_unused_expectations(csv, caplog):
    parts = [
        {"name": "one", **MEAN_ENSEMBLE},
        {"name": "two", "seeds": [5], "budget": {"trials": 9}},
    ]
    expect = [{"entry": "linear/random", "reaches": 0.5}]
    config = make_suite(models=["lightgbm", "linear"], part=parts, expect=expect)
    plan = bench.dry_run(config, models="lightgbm", seeds=2, trials=1)
    assert list(plan.entry) == ["lightgbm/random"] * 2
    assert (list(plan.runs), list(plan.fits)) == ([4, 4], [12, 12])
    assert "expectation of linear/random is left out" in caplog.text

    entry_config = {
        key: value for key, value in make_suite().items() if key not in ("models", "optimizers")
    }
    entry_config["entries"] = ["lightgbm/random", "linear/grid"]
    assert list(bench.dry_run(entry_config, models="linear").entry) == ["linear/grid"]
    assert list(bench.dry_run(entry_config, optimizers="default").entry) == [
        "lightgbm/default",
        "linear/default",
    ]


def test_run_docstring_documents_every_option():
    parameters = inspect.signature(bench.run).parameters
    documented = set(re.findall(r"^ +(?:\*\*)?(\w+): ", bench.run.__doc__, re.MULTILINE))
    assert documented >= {*parameters, *OPTION_NAMES}
