"""Runs on a table without a suite: remaining-time estimates, time limits and predict latency."""

import re
import subprocess
import sys
import time
from statistics import median

import pytest

import bench
from workloads import generate_table

SHAPES = {
    "100,000 × 20": {"row_count": 100_000, "column_count": 20},
    "1,000,000 × 20": {"row_count": 1_000_000, "column_count": 20},
    "20,000 × 16, 26 classes": {"row_count": 20_000, "column_count": 16, "class_count": 26},
}
RUN_ARGUMENTS = ["run", "table.csv", "--target", "y", "--out", "out"]


@pytest.mark.parametrize("shape", SHAPES)
def test_remaining_time_estimates(timer, shape):
    frame = generate_table(**SHAPES[shape])
    frame.assign(y="class " + frame.y.astype(str)).to_csv("table.csv", index=False)
    start, estimates = time.monotonic(), {}
    with subprocess.Popen(
        [sys.executable, "-m", "bench", *RUN_ARGUMENTS], stderr=subprocess.PIPE, text=True
    ) as process:
        for line in process.stderr:
            if match := re.search(r"about (\d+):(\d+):(\d+) left", line):
                hours, minutes, seconds = map(int, match.groups())
                estimates[time.monotonic()] = 3600 * hours + 60 * minutes + seconds
    end = time.monotonic()
    assert process.returncode == 0
    ratios = " ".join(
        f"{estimate / (end - timestamp):.1f}" for timestamp, estimate in estimates.items()
    )
    timer.add_summary_row(
        shape, f"{end - start:.0f} s; estimated / actual remaining time: {ratios}"
    )


@pytest.mark.parametrize("seconds", [20, 40])
def test_time_limit(timer, seconds):
    generate_table(30_000, 20).to_csv("table.csv", index=False)
    elapsed_seconds = timer.run_command(*RUN_ARGUMENTS, "--seconds", seconds).seconds
    timer.add_summary_row(
        f"--seconds {seconds}",
        f"{elapsed_seconds:.1f} s, {len(bench.load('out').leaderboard)} entries",
    )


def test_single_row_prediction_latency(timer):
    frame = generate_table(3000, 15, level_count=10)
    results = bench.run(frame, target="y")
    for entry in results.leaderboard.entry.sort_values():
        model, times = results.model(entry), []
        for rows in (frame.to_dict("records"), [frame[index : index + 1] for index in range(300)]):
            times.append(
                median(measure_milliseconds(model.predict_proba, row) for row in rows[:300])
            )
        timer.add_summary_row(
            f"one row, {entry}", "{:.2f} ms as a dict, {:.2f} as a frame".format(*times)
        )


def measure_milliseconds(predict, row):
    start = time.perf_counter()
    predict(row)
    return 1000 * (time.perf_counter() - start)
