"""Measured times exclude suspensions and waits for a CPU."""

import os
import sys
import time
from pathlib import Path

import pytest

import bench
from bench import timing
from support import make_suite

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows cannot send these signals")
SUSPENDING_MODEL = """
import os, signal, subprocess
from sklearn.linear_model import LogisticRegression

class Paused(LogisticRegression):
    def fit(self, X, y):
        if not os.path.exists("paused"):
            open("paused", "w").close()
            subprocess.Popen(f"sleep 4; kill -CONT {os.getpid()}", shell=True)
            os.kill(os.getpid(), signal.SIGSTOP)
        return super().fit(X, y)
"""


@pytest.mark.slow
@posix_only
def test_suspension_does_not_consume_time_budget(csv):
    Path("paused.py").write_text(SUSPENDING_MODEL)
    model = {"m": {"use": "paused.py:Paused", "space": {"C": {"low": 0.1, "high": 9.0}}}}
    config = make_suite(protocol={"outer": {"holdout": 0.3}}, models=["m"], model=model)
    results = bench.run(config | {"budget": {"seconds": 3, "trials": 12}}, workers=1)
    assert Path("paused").exists()
    assert len(results.trials) == 12


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports run-queue time")
def test_stopwatch_excludes_run_queue_time(monkeypatch):
    stopwatch = timing.Stopwatch()
    before = timing._read_run_queue_seconds()
    monkeypatch.setattr(timing, "_read_run_queue_seconds", lambda: before + 1000)
    monkeypatch.setattr(timing, "get_active_time", lambda: time.perf_counter() + 1000)
    assert before > 0
    assert stopwatch.get_elapsed_seconds() < 1000
