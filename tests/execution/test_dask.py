"""A real Dask scheduler and workers on the loopback interface, each in a separate directory."""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from distributed import Client

import bench
from bench import environment
from bench.execution import dask as dask_executor
from fork_server import start_process
from support import COMMAND, ROOT, assert_same_scores, make_suite, run_cli, write_suite

pytestmark = pytest.mark.slow
SLOW_MODEL = """
import time
from sklearn.linear_model import LogisticRegression
from helper import PAUSE

class Slow(LogisticRegression):
    def fit(self, X, y):
        with open("fits", "a") as log:
            log.write(".")
        time.sleep(PAUSE)
        return super().fit(X, y)
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, directory):
        self.folder, self.processes = directory, []
        file = directory / "scheduler.json"
        self.start("scheduler", "scheduler", "--port", "0", "--scheduler-file", file)
        self.address = None
        while self.address is None:
            time.sleep(0.1)
            with suppress(OSError, ValueError):
                self.address = json.loads(file.read_text())["address"]

    def start(self, name, *arguments, **environment):
        (self.folder / name).mkdir()
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        options = {"cwd": self.folder / name, "env": os.environ | environment}
        self.processes.append(start_process(command, **options))
        return self.processes[-1]

    def add_workers(self, *names, **environment):
        options = "worker", self.address, "--nthreads", "1", "--no-nanny"
        started = [self.start(name, *options, **environment) for name in names]
        with Client(self.address) as client:
            client.wait_for_workers(len(names), timeout=120)
        return started


@pytest.fixture
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


@pytest.mark.usefixtures("no_figures")
def test_cluster_matches_local_scores_even_if_worker_is_killed(csv, cluster):
    Path("slow.py").write_text(SLOW_MODEL)
    Path("helper.py").write_text("PAUSE = 0.03")
    model = {"slow": {"use": "slow.py:Slow", "space": {"C": {"low": 0.1, "high": 9}}}}
    config = make_suite(models=["lightgbm", "slow"], optimizers=["random", "optuna"], model=model)
    config["protocol"]["outer"] = {"holdout": 0.3}
    file = write_suite(config | {"budget": {"trials": 8}})
    local = bench.run(file, cache=False)
    worker, _ = cluster.add_workers("one", "two")
    logs = [cluster.folder / name / "fits" for name in ("one", "two")]

    assert_same_scores(bench.run(file, cache=False, scheduler=cluster.address), local)
    before = [log.stat().st_size for log in logs]
    assert min(before) > 0

    command = [*COMMAND, "run", file, "--out", "out", "--no-cache", "--scheduler", cluster.address]
    process = start_process(command)
    while logs[0].stat().st_size < before[0] + 2:
        assert process.poll() is None
        time.sleep(0.005)
    worker.kill()
    assert process.wait() == 0
    assert_same_scores(bench.load("out"), local)
    with Client(cluster.address) as client:
        shared_counts = client.run(lambda: len(sys.modules["bench.execution.worker"].shared_data))
    assert list(shared_counts.values()) == [0]


@pytest.mark.fresh_processes
def test_cluster_worker_with_different_library_version_is_rejected(csv, cluster):
    older = Path("older/lightgbm-1.0.dist-info").resolve()
    older.mkdir(parents=True)
    (older / "METADATA").write_text("Metadata-Version: 2.1\nName: lightgbm\nVersion: 1.0\n")
    cluster.add_workers("old", PYTHONPATH=os.pathsep.join([str(older.parent), str(ROOT)]))
    done = run_cli("run", write_suite(make_suite()), "--scheduler", cluster.address, status=2)
    assert "a worker has lightgbm 1.0" in done.stderr


def test_cluster_recording_matches_local_recording(csv, cluster):
    cluster.add_workers("one")
    model = {"lightgbm": {"space": {"num_leaves": [3, 7], "learning_rate": [0.1, 0.3]}}}
    remote, local = (
        bench.record(make_suite(model=model), out=name, cache=False, scheduler=address).outcomes
        for name, address in (("remote", cluster.address), ("local", None))
    )
    columns = ["params", "paused_at", "losses", "rounds", "held_out", "trees"]
    assert remote.select(columns) == local.select(columns)
    assert len(remote) == 2 * 4 * 2  # Outer folds, configurations, and with a checkpoint.


def test_paused_worker_stops_the_run(csv, cluster, monkeypatch):
    worker_options = "worker", cluster.address, "--nthreads", "1", "--no-nanny"
    cluster.start("small", *worker_options, "--memory-limit", "50MB")
    with Client(cluster.address) as client:
        while "paused" not in client.run(lambda dask_worker: dask_worker.status.name).values():
            time.sleep(0.05)
    monkeypatch.setattr(dask_executor, "_WORKER_COUNT_INTERVAL_SECONDS", 0)
    with pytest.raises(bench.UserError, match="near its memory limit"):
        bench.run(make_suite(), scheduler=cluster.address)


def test_cluster_determines_the_xgboost_build(csv, cluster, monkeypatch):
    cluster.add_workers("one")
    build = environment.identify_builds()["libxgboost"]
    laptop_versions = environment.get_training_environment() | {"libxgboost": "of 1 bytes"}
    monkeypatch.setattr(environment, "get_training_environment", lambda: laptop_versions)
    monkeypatch.setattr(environment, "get_library_versions", lambda: laptop_versions)
    results = bench.run(make_suite(models=["xgboost"]), scheduler=cluster.address)
    assert set(results.runs.status) == {"ok"}
    assert results.manifest.libraries["libxgboost"] == build
