"""The speed targets. Only scores are asserted; times are reported."""

import json
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path
from statistics import median

import pandas as pd
import pytest
from loky import cpu_count

import bench
from workloads import PLAIN_SCRIPTS, build_suite, generate_table

BENCHMARK_DIRECTORY = Path(__file__).parent
BOOSTERS = ["xgboost", "lightgbm", "catboost"]
GRIDS = {
    "xgboost": {"max_depth": [3, 5, 7], "min_child_weight": [3, 5, 10], "reg_alpha": [0, 0.1]},
    "lightgbm": {
        "min_child_samples": [20, 50, 100],
        "num_leaves": [7, 15, 31],
        "reg_alpha": [0, 0.1],
    },
    "catboost": {"depth": [3, 5, 7], "l2_leaf_reg": [1, 3, 10], "random_strength": [0.5, 1]},
}
LEARNING_RATE_COUNTS = {"xgboost": 6, "lightgbm": 6, "catboost": 3}


def load_numeric_dataset(name):
    """Load the built-in dataset `name`, with categories encoded by descending frequency."""
    directory = BENCHMARK_DIRECTORY.parent / "datasets" / name
    spec = tomllib.loads((directory / "dataset.toml").read_text())["dataset"]
    frame = pd.read_csv(directory / spec["path"])
    frame = frame.drop(columns=spec.get("drop", [])).rename(columns={spec["target"]: "y"})
    text_columns = frame.select_dtypes("str")
    frequency_ranks = {
        n: frame[n].map(frame[n].value_counts().rank(ascending=False) - 1) for n in text_columns
    }
    return frame.assign(**frequency_ranks).astype({"y": int})


def sum_booster_seconds(cache_directory):
    """Sum the binning, training and prediction time of the fits in `cache_directory`."""
    with closing(sqlite3.connect(Path(cache_directory, "fits.sqlite"))) as database:
        values = [value for (value,) in database.execute("SELECT value FROM entries")]
    entries = (json.loads(value.partition(b"\n")[0]) for value in values)
    fits = (entry for entry in entries if isinstance(entry, dict) and "step_seconds" in entry)
    # A fit's first step is boostbench's encoding.
    return sum(
        dict(step for fit in fits for step in list(fit["step_seconds"].items())[1:]).values()
    )


def test_boosters(timer):
    harness = timer.run_command("run", "boosters", "--out", "out").seconds
    booster_seconds = sum_booster_seconds("cache") / cpu_count()
    ratio = f"{harness / booster_seconds:.3f}× ({harness:.0f} s against {booster_seconds:.0f} s)"
    timer.add_summary_row(
        "boosters: wall time over the time in the boosters", ratio, "at most 1.05×"
    )
    repeat = timer.run_command("run", "boosters", "--out", "out").seconds
    timer.add_summary_row("repeating boosters", f"{repeat:.1f} s", "at most 5 s")
    plain = timer.run_python(PLAIN_SCRIPTS / "nested_search.py", "folds.csv").seconds
    merged = bench.load("out").leaderboard.merge(pd.read_csv("folds.csv"), on=["dataset", "entry"])
    # The script's searches have other seeds, so only the untuned entries can be equal.
    comparable = merged.query("dataset == 'caravan' and optimizer in ('default', 'stopped')")
    # The script does not reuse the learning rate that CatBoost chose, so its refit differs.
    comparable = comparable.query("model != 'catboost' or optimizer == 'default'")
    assert list(comparable.auc_x) == pytest.approx(list(comparable.auc_y), abs=1e-6)
    ratio = f"{plain / harness:.2f}× ({harness:.0f} s against {plain:.0f} s)"
    timer.add_summary_row("boosters against a plain script", ratio, "at least 2×")


@pytest.mark.parametrize("rounds", [[100], [50, 100, 200]], ids=["fixed", "with a round axis"])
@pytest.mark.parametrize("data", ["german_credit", "caravan", "1,500 × 20 normal"])
@pytest.mark.parametrize("name", BOOSTERS)
def test_grid_against_grid_search_cv(timer, name, data, rounds):
    """Each grid has enough learning rates to take GridSearchCV about 10 s or more."""
    frame = load_numeric_dataset(data) if data.isidentifier() else generate_table(1500, 20)
    rate_count = LEARNING_RATE_COUNTS[name] * (2 if data == "german_credit" else 1) // len(rounds)
    rates = [round(0.3 * (step + 1) / rate_count, 3) for step in range(rate_count)]
    grid = dict(sorted((GRIDS[name] | {"learning_rate": rates, "n_estimators": rounds}).items()))
    config = build_suite(frame, entries=[f"{name}/grid"])
    harness = timer.run_suite(
        config | {"protocol": {"outer": "none"}, "model": {name: {"space": grid}}}
    )
    plain = timer.run_python(PLAIN_SCRIPTS / "grid_search.py", name, json.dumps(grid), "plain.json")
    expected = json.loads(Path("plain.json").read_text())
    assert list(bench.load("out").trials.cv_score) == pytest.approx(expected, abs=1e-6)
    axis = "with" if len(rounds) > 1 else "without"
    timer.add_summary_row(
        f"{name} grid of {len(expected)} on {data}, {axis} a round axis, against GridSearchCV",
        f"{plain.seconds / harness.seconds:.2f}× "
        f"({harness.seconds:.1f} s against {plain.seconds:.1f} s)",
        "at least 2×" if name == "xgboost" else "at least 1.2×",
    )


@pytest.mark.parametrize("name", BOOSTERS)
def test_startup_time(timer, name):
    generate_table(300, 8).to_csv("tiny.csv", index=False)
    options = "--target", "y", "--models", name, "--optimizers", "default", "--no-cache"
    if name == "catboost":  # Ten fits of its 1,000 default rounds are not tiny.
        model = {name: {"params": {"iterations": 100}}}
        config = build_suite(generate_table(300, 8), entries=[f"{name}/default"], model=model)
        times = [timer.run_suite(config, "--no-cache").seconds for _ in range(5)]
    else:
        times = [timer.run_command("run", "tiny.csv", *options).seconds for _ in range(5)]
    timer.add_summary_row(f"one tiny {name} entry", f"{median(times):.2f} s", "at most 2 s")


def test_replay_of_two_optimizers(timer):
    custom = {"mine": {"use": "optuna", "startup": 10}}
    config = {"replay": "standard", "models": ["lightgbm"], "optimizer": custom}
    seconds = timer.run_suite(config | {"optimizers": ["optuna", "mine"], "seeds": 20}).seconds
    timer.add_summary_row("replaying TPE twice, under 20 seeds", f"{seconds:.0f} s", "at most 60 s")


def test_parallel_speedup_within_one_run(timer):
    protocol = {"outer": {"holdout": 0.2}, "inner": {"folds": 4}}
    config = build_suite(generate_table(30_000, 20), entries=["lightgbm/optuna"], protocol=protocol)
    serial_seconds, parallel_seconds = (
        timer.run_suite(config | {"budget": {"trials": 30}}, "--workers", n, "--cache", n).seconds
        for n in (1, 2)
    )
    # With one worker the coordinator has a dedicated core, so no fit's time includes waiting.
    booster_seconds = sum_booster_seconds("1") / 2
    timer.add_summary_row(
        "2 workers against 1, one TPE run",
        f"{serial_seconds / parallel_seconds:.2f}× ({parallel_seconds:.0f} s)",
        "at least 1.8×",
    )
    timer.add_summary_row(
        "that run: wall time over time in the boosters",
        f"{parallel_seconds / booster_seconds:.2f}×",
        "at most 1.10×",
    )


@pytest.mark.parametrize("command", ["--help", "list", "run misspelt.toml"])
def test_cli_response_time(timer, command):
    Path("misspelt.toml").write_text('datasets = ["titanic"]\nmodles = ["xgboost"]')
    status = 2 * command.startswith("run")
    times = sorted(timer.run_command(*command.split(), status=status).seconds for _ in range(5))
    timer.add_summary_row(command, f"{times[2]:.2f} s", "at most 0.5 s")


def test_scaling_to_million_rows(timer):
    keys = {
        "entries": ["lightgbm/default"],
        "protocol": {"outer": {"holdout": 0.2}},
        "seeds": [0, 1],
    }
    keys["model"] = {"lightgbm": {"params": {"n_estimators": 50}}}
    small, large = (
        timer.run_suite(build_suite(generate_table(rows, 50), **keys), "--workers", 2)
        for rows in (10**5, 10**6)
    )
    plain = timer.run_python(PLAIN_SCRIPTS / "one_fit.py", "table.parquet")
    times = f"{large.seconds / small.seconds:.1f}× ({large.seconds:.0f} s)"
    memory = (
        f"{large.peak_megabytes / 2 / plain.peak_megabytes:.2f}× ({large.peak_megabytes:,.0f} MB)"
    )
    timer.add_summary_row("1,000,000 × 50 against 100,000 × 50", times, "at most 12×")
    timer.add_summary_row("its peak memory against two plain scripts", memory, "at most 1.5×")


@pytest.mark.parametrize("scaled_quantity", ["trials", "runs"])
def test_harness_overhead_scales_linearly(timer, scaled_quantity):
    model = {"instant": {"use": f"{BENCHMARK_DIRECTORY / 'workloads.py'}:ZeroCostModel"}}
    config = build_suite(generate_table(200, 8), entries=["instant/random"], model=model)
    measurements = []
    for factor in (1, 10):
        trials, seeds = (200 * factor, 1) if scaled_quantity == "trials" else (10, 20 * factor)
        scaled_config = config | {"budget": {"trials": trials}, "seeds": list(range(seeds))}
        measurements.append(timer.run_suite(scaled_config, "--cache", factor))
    small, large = measurements
    time, memory = large.seconds / small.seconds, large.peak_megabytes / small.peak_megabytes
    timer.add_summary_row(
        f"ten times the {scaled_quantity}", f"time {time:.1f}×, memory {memory:.1f}×", "at most 10×"
    )
    if scaled_quantity == "trials":
        rate = 9 * 200 * 5 * 3 / (large.parent_cpu_seconds - small.parent_cpu_seconds)
        timer.add_summary_row("fits that a second of the coordinator's time feeds", f"{rate:,.0f}")
