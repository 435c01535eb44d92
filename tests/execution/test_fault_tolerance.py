"""Kills, crashes and timeouts. With FAULTS=20, each kill test runs at 20 random times."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

import bench
from fork_server import ADDRESS_VARIABLE, start_process
from support import COMMAND, assert_same_scores, make_suite, make_table, run_cli, write_suite

FAULTS = int(os.environ.get("FAULTS", 1))
SUITE = make_suite(
    models=["lightgbm", "xgboost"],
    optimizers=["random", "optuna"],
    budget={"trials": 8},
    report={"explain": False},
)
FAULTY_MODEL = """
import os, time
from sklearn.linear_model import LogisticRegression

class Faulty(LogisticRegression):
    def fit(self, X, y):
        if self.C == 2:
            os._exit(7)
        if self.C == 3:
            time.sleep(600)
        if self.C == 4 and os.path.exists("fault"):
            raise MemoryError("out of memory")
        print("chatter")
        return super().fit(X, y)
"""


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """The results of an uninterrupted command, and the seconds for which its workers ran."""
    directory = tmp_path_factory.mktemp("reference_run")
    make_table().to_csv(directory / "data.csv", index=False)
    process = start_command(
        write_suite(SUITE, directory / "s.toml"), "--out", directory / "out", "--no-cache"
    )
    wait_for_worker(process)
    start_time = time.monotonic()
    assert process.wait() == 0
    return bench.load(directory / "out"), time.monotonic() - start_time


def start_command(*arguments):
    """Start a command whose workers are its own children, and not forks of the server."""
    environment = {name: value for name, value in os.environ.items() if name != ADDRESS_VARIABLE}
    return start_process([*COMMAND, "run", *arguments], env=environment)


def list_workers(process):
    with suppress(psutil.Error):
        children = psutil.Process(process.pid).children()
        return [child for child in children if "execution.worker" in " ".join(child.cmdline())]
    return []


def wait_for_worker(process):
    while not (workers := list_workers(process)):
        assert process.poll() is None
        time.sleep(0.02)
    return workers[0]


def assert_processes_exit(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    for _ in range(600):
        if not any(map(is_alive, processes)):
            return
        time.sleep(0.1)
    pytest.fail("a worker outlived its parent")


def count_cache_entries():
    with suppress(sqlite3.Error), closing(sqlite3.connect(".cache/fits.sqlite")) as database:
        return database.execute("SELECT count(*) FROM entries").fetchone()[0]
    return 0


def write_faulty_suite(choices, **keys):
    Path("faulty.py").write_text(FAULTY_MODEL)
    model = {"m": {"use": "faulty.py:Faulty", "space": {"C": choices}}}
    protocol = {"outer": {"holdout": 0.3}, "inner": {"holdout": 0.3}}
    return make_suite(protocol=protocol, models=["m"], optimizers=["grid"], model=model, **keys)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FAULTS))
def test_killed_command_resumes(csv, reference_run, seed):
    process = start_command(write_suite(SUITE), "--out", "out")
    wait_for_worker(process)
    time.sleep(random.Random(seed).uniform(0, reference_run[1]))
    orphans = list_workers(process)
    process.kill()
    process.wait()
    assert_processes_exit(orphans)
    if Path("out").exists():
        assert_same_scores(bench.load("out"), reference_run[0])
    run_cli("run", "suite_file.toml", "--out", "out")
    assert_same_scores(bench.load("out"), reference_run[0])
    assert bench.load("out").find_stale_files() == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FAULTS))
def test_killed_worker_does_not_change_scores(csv, no_figures, reference_run, seed):
    process, generator = start_command(write_suite(SUITE), "--out", "out"), random.Random(seed)
    wait_for_worker(process)
    entry_count = generator.randint(0, 80)
    while count_cache_entries() < entry_count and process.poll() is None:
        time.sleep(0.005)
    if not (running := list_workers(process)):
        pytest.skip("the command finished before a worker could be killed")
    generator.choice(running).kill()
    assert process.wait() == 0
    assert_same_scores(bench.load("out"), reference_run[0])


@pytest.mark.slow
@pytest.mark.fresh_processes
@pytest.mark.skipif(os.name != "posix", reason="Windows cannot send these signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_exits_130_and_keeps_completed_fits(csv, signal_number):
    process = start_command(write_suite(SUITE | {"budget": {"trials": 200}}), "--out", "out")
    wait_for_worker(process)
    while (finished := count_cache_entries()) < 20:
        time.sleep(0.02)
    children = list_workers(process)
    process.send_signal(signal_number)
    assert process.wait() == 130
    assert_processes_exit(children)
    assert count_cache_entries() >= finished
    assert bench.dry_run("suite_file.toml").cached.sum() >= 10
    assert not Path("out").exists()


@pytest.mark.slow
def test_crash_or_timeout_fails_only_that_trial(csv, no_figures):
    file = write_suite(write_faulty_suite([1.0, 2.0, 0.5, 3.0, 0.1], budget={"fit_seconds": 5}))
    assert "chatter" not in run_cli("run", file, "--out", "out").stdout
    trials = bench.load("out").trials
    assert list(trials.status) == ["ok", "failed", "ok", "failed", "ok"]
    assert "worker died" in trials.error[1]
    assert "limit of 5 s" in trials.error[3]


@pytest.mark.slow
def test_cache_does_not_store_failed_fits(csv):
    ensemble = {"e": {"use": "mean", "members": ["m/grid"], "seeds": [1, 2]}}
    config = write_faulty_suite([1e-9, 4.0], metric="logloss", ensembles=["e"], ensemble=ensemble)
    Path("fault").touch()
    assert list(bench.run(config).trials.status) == ["ok", "failed"]
    Path("fault").unlink()
    results = bench.run(config)
    assert list(results.trials.status) == ["ok", "ok"]
    assert results.runs.logloss[1] == results.runs.logloss[0] < 0.5


@pytest.mark.slow
def test_concurrent_commands_share_one_cache(csv, no_figures, reference_run):
    file = write_suite(SUITE)
    command = [*COMMAND, "run", file, "--workers", 1]
    processes = [start_process([*command, "--out", out]) for out in ("one", "two")]
    assert [process.wait() for process in processes] == [0, 0]
    for out in ("one", "two"):
        assert_same_scores(bench.load(out), reference_run[0])
    assert " 0.0 MB" not in run_cli("cache", "--clear").stdout
    assert bench.dry_run(file).cached.sum() == 0
