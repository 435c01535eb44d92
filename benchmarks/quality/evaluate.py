"""Run and export each table in DIRECTORY by the command line, and write boostbench.json."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import bench
from scoring import compute_loss


def evaluate_boostbench(directory: Path) -> dict:
    """Run with the defaults and a cold cache. The test rows are random, so the folds shuffle."""
    problem = json.loads((directory / "task.json").read_text())
    table_arguments = [
        directory / "train.csv",
        "--target",
        problem["target"],
        "--task",
        problem["task"],
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        start = time.perf_counter()
        for command in (
            ["run", *table_arguments, "--shuffle", "--out", "results"],
            ["export", "results", "--out", "model"],
        ):
            arguments = [sys.executable, "-m", "bench", *command, "--cache", "cache"]
            subprocess.run(
                arguments, cwd=temporary_directory, check=True, stdout=subprocess.DEVNULL
            )
        seconds = time.perf_counter() - start
        leaderboard = bench.load(Path(temporary_directory, "results")).leaderboard
        model = bench.load_model(Path(temporary_directory, "model"))
        metadata = json.loads(Path(temporary_directory, "model/model.json").read_text())
    test = pd.read_csv(directory / "test.csv")
    labels = test.pop(problem["target"])
    if problem["task"] == "regression":
        prediction = model.predict(test)
    else:
        prediction = pd.DataFrame(model.predict_proba(test), columns=model.classes_)
    return {
        "entry": metadata["entry"],
        "seconds": seconds,
        "decided": int(leaderboard.verdict.isin(["worse", "equivalent"]).sum()),
        "loss": compute_loss(labels, prediction),
    }


if __name__ == "__main__":
    for directory in sorted(Path(sys.argv[1]).resolve().iterdir()):
        result = evaluate_boostbench(directory)
        (directory / "boostbench.json").write_text(json.dumps(result))
        print(directory.name, result, flush=True)
