"""The estimate of the remaining time."""

import pytest

from bench.execution import progress


def test_estimate_counts_idle_worker_and_skips_first_and_last_fits(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    reporter, estimates = progress.ProgressReporter({"run": (5, 1)}, worker_count=2), []
    clock[0] = 10.0
    for _ in range(3):
        reporter.record_fit_time("run", 10.0)
        reporter.count_fits("run")
        estimates.append(reporter.estimate_remaining_seconds(clock[0]))
    assert estimates == [None, pytest.approx(20), None]


def test_estimate_uses_measured_time_of_each_group(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    reporter = progress.ProgressReporter({"slow": (10, 1), "quick": (100, 1)}, get_group=str)
    for name, seconds in (("slow", 9.0), ("quick", 0.1)):
        clock[0] += seconds
        reporter.record_fit_time(name, seconds)
        reporter.count_fits(name)
    assert reporter.estimate_remaining_seconds(clock[0]) == pytest.approx(9 * 9 + 99 * 0.1)
