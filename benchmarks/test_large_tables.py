"""Large tables: the use of cores, and peak memory."""

import tomllib

import pytest

import bench
from bench.suite.loader import serialize_suite
from simulated_cores import record_fits, replay_fits
from workloads import build_suite, generate_table

SIMULATED_CORES = 16


def build_automatic_suite(frame):
    frame.to_parquet("table.parquet")
    suite = bench.dry_run("table.parquet", target="y").attrs["suite"]
    return tomllib.loads(serialize_suite(suite))


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost"])
def test_one_search_uses_every_core(timer, name):
    holdout = {"holdout": 0.2}
    protocol = {"outer": holdout, "inner": holdout, "max_rounds": 300, "early_stopping": 30}
    config = build_suite(generate_table(400_000, 30), entries=[f"{name}/race"], protocol=protocol)
    seconds, hashes = [], []
    for keys in ({}, {"threads": 1}):
        suite = config | keys | {"budget": {"trials": 4}}
        seconds.append(timer.run_suite(suite, "--no-cache").seconds)
        hashes.append(list(bench.load("out").runs.predictions_sha256))
    assert hashes[0] == hashes[1]
    timer.add_summary_row(
        f"one {name} search on 400,000 × 30, against threads = 1",
        f"{seconds[1] / seconds[0]:.2f}× ({seconds[0]:.0f} s against {seconds[1]:.0f} s)",
        "at least 1.6×",
    )


def test_automatic_suite_on_simulated_cores(timer):
    suite = build_automatic_suite(generate_table(1_000_000, 20))
    results = record_fits(suite)
    for serial_fraction in (0.02, 0.05, 0.1):
        replay = replay_fits(suite, results, SIMULATED_CORES, serial_fraction, f"{serial_fraction}")
        timer.add_summary_row(
            f"1,000,000 × 20 on {SIMULATED_CORES} simulated cores, {serial_fraction:.0%} serial",
            f"{replay.occupied_core_seconds / replay.time / SIMULATED_CORES:.0%} busy, "
            f"{replay.single_thread_seconds / replay.time:.1f}× one core",
            "at least 70% busy",
        )


def test_peak_memory_of_automatic_suite(timer):
    """The limit on rounds shortens the run. It changes only the size of the models."""
    suite = build_automatic_suite(generate_table(1_000_000, 50))
    (part,) = suite.get("part", [suite])
    part["protocol"]["max_rounds"] = 5
    measurement = timer.run_suite(suite)
    timer.add_summary_row(
        "peak memory of the automatic suite on 1,000,000 × 50",
        f"{measurement.peak_megabytes:,.0f} MB",
    )
