"""Tables, suites and processes for the tests."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pandas as pd
import tomli_w

import bench
import fork_server
from bench.storage.results import ResultData
from bench.storage.tables import KEY_COLUMNS

ROOT = Path(__file__).parent.parent
BOOSTERS = ["xgboost", "lightgbm", "catboost"]
COMMAND = [sys.executable, "-m", "bench"]


def make_table(task="binary", rows=300, seed=0):
    """Return three informative features, one of noise, some missing values and the target `y`."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(size=(rows, 3)).round(3), columns=["a", "b", "noise"])
    frame["colour"] = generator.choice(["blue", "green", "red"], rows)
    signal = 2 * frame.a - frame.b + 2 * (frame.colour == "green") + generator.normal(size=rows)
    frame.loc[generator.random(rows) < 0.05, "b"] = np.nan
    frame["y"] = {
        "binary": np.where(signal > 1, "yes", "no"),
        "multiclass": np.select([signal < -0.5, signal < 2], ["low", "mid"], "top"),
        "regression": signal.round(3),
    }[task]
    return frame


def encode_features(frame):
    """Return the features of `frame`, encoded as a plain script would encode them."""
    colour = frame.colour.map({"blue": 0, "green": 1, "red": 2})
    return frame[["a", "b", "noise"]].assign(colour=colour)


def make_suite(dataset=None, protocol=None, **keys):
    """Return the configuration of a small suite on data.csv, with the given overrides."""
    defaults = {"outer": {"folds": 2}, "inner": {"folds": 2}, "max_rounds": 30, "early_stopping": 5}
    return {
        "title": "Test",
        "datasets": ["data"],
        "models": ["lightgbm"],
        "optimizers": ["random"],
        "seeds": [0],
        "budget": {"trials": 3},
        "protocol": defaults | (protocol or {}),
        "dataset": {"data": {"path": "data.csv", "target": "y"} | (dataset or {})},
    } | keys


def get_summary(results):
    """Return the terminal summary of trained or replayed `results`, with single spaces."""
    if type(results) is ResultData:
        results = bench.Results(**vars(results))
    return " ".join(repr(results).split())


def write_suite(config, name="suite_file.toml"):
    Path(name).write_text(tomli_w.dumps(config), encoding="utf-8")
    return name


def run_cli(*arguments, status=0, **environment):
    """Run the command line in a subprocess, and assert its exit `status` and no traceback.

    Libraries may read `environment` variables on import, so those start a new interpreter.
    """
    start_process = subprocess.Popen if environment else fork_server.start_process
    command = [*COMMAND, *map(str, arguments)]
    variables = os.environ | {"PYTHONUTF8": "1"} | environment
    with (
        TemporaryFile("w+", encoding="utf-8") as stdout,
        TemporaryFile("w+", encoding="utf-8") as stderr,
    ):
        exit_status = start_process(command, stdout=stdout, stderr=stderr, env=variables).wait()
        stdout.seek(0)
        stderr.seek(0)
        process = subprocess.CompletedProcess(command, exit_status, stdout.read(), stderr.read())
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == status, process.stdout + process.stderr
    return process


def get_scores(results, name="runs"):
    """Return the table `name` without timings, sorted by run key."""
    frame = getattr(results, name).drop(columns="seconds")
    return frame.sort_values(KEY_COLUMNS + ["trial"] * (name == "trials")).reset_index(drop=True)


def assert_same_scores(first, second):
    for name in ("runs", "trials"):
        pd.testing.assert_frame_equal(
            get_scores(first, name), get_scores(second, name), check_exact=True
        )


def run(*arguments, **options):
    """Call `bench.run` in this process, which avoids the start-up time of workers."""
    return bench.run(*arguments, debug=True, **options)


def get_prediction_hashes(results):
    return list(results.runs.predictions_sha256)
