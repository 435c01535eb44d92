"""Time whole processes from a cold cache, and print each measurement beside its target."""

import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import tomli_w
from tabulate import tabulate

SUMMARY_ROWS = []


@dataclass
class Measurement:
    seconds: float
    parent_cpu_seconds: float
    """The CPU time of the parent process, without its children."""
    peak_megabytes: float
    """The peak total resident memory of the process tree."""


def measure_process(*arguments, status=0):
    """Run Python with `arguments`, and poll its CPU time and memory five times a second."""
    start, cpu_seconds, peak_bytes = time.perf_counter(), 0, 0
    with Path("output.log").open("w") as log:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        parent = psutil.Process(process.pid)
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                break
            with suppress(psutil.Error):
                sizes = [p.memory_info().rss for p in (parent, *parent.children(recursive=True))]
                cpu_seconds, peak_bytes = sum(parent.cpu_times()[:2]), max(peak_bytes, sum(sizes))
    assert process.returncode == status, Path("output.log").read_text()
    return Measurement(time.perf_counter() - start, cpu_seconds, peak_bytes / 1e6)


class BenchmarkTimer:
    """Measures processes. pytest-benchmark records the first boostbench command of each test."""

    run_python = staticmethod(measure_process)

    def __init__(self, benchmark):
        self.benchmark, self.has_benchmarked = benchmark, False

    def run_command(self, *arguments, status=0):
        def run_once():
            return measure_process("-m", "bench", *arguments, status=status)

        if self.has_benchmarked:
            return run_once()
        self.has_benchmarked = True
        return self.benchmark.pedantic(run_once)

    def run_suite(self, config, *options):
        Path("perf.toml").write_text(tomli_w.dumps(config))
        shutil.rmtree("out", ignore_errors=True)  # Its finished runs would be reused.
        return self.run_command("run", "perf.toml", "--out", "out", *options)

    def add_summary_row(self, name, measured, target=""):
        self.benchmark.extra_info[name] = measured
        SUMMARY_ROWS.append((name, measured, target))


@pytest.fixture
def timer(benchmark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BOOSTBENCH_CACHE", str(tmp_path / "cache"))
    return BenchmarkTimer(benchmark)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(tabulate(SUMMARY_ROWS, ["measure", "measured", "target"], "github"))
