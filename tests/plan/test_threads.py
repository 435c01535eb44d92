"""The automatic number of threads per fit."""

import pytest

import bench
from bench.execution import local
from bench.plan import threads
from bench.plan.threads import compute_thread_count
from support import BOOSTERS, assert_same_scores, make_suite, make_table


@pytest.mark.parametrize(
    ("cell_count", "ready_count", "core_count", "max_workers", "expected"),
    [
        pytest.param(60_000, 1, 16, 16, 1, id="small table"),
        pytest.param(12_000_000, 1, 2, 2, 2, id="one search"),
        pytest.param(1_000_000, 1, 16, 16, 4, id="one search on a medium table"),
        pytest.param(12_000_000, 648, 16, 16, 1, id="grid"),
        pytest.param(50_000_000, 7, 16, 16, 8, id="automatic suite"),
        pytest.param(50_000_000, 7, 12, 12, 6, id="cores divide evenly"),
        pytest.param(50_000_000, 648, 32, 4, 8, id="memory limits the workers"),
        pytest.param(50_000_000, 1, 1, 4, 1, id="requested workers"),
    ],
)
def test_thread_count(cell_count, ready_count, core_count, max_workers, expected):
    assert compute_thread_count(cell_count, ready_count, core_count, max_workers) == expected


@pytest.mark.slow
def test_scores_do_not_depend_on_automatic_threads(monkeypatch):
    make_table(rows=6000).to_csv("data.csv", index=False)
    goss = {"data_sample_strategy": "goss", "learning_rate": 0.5}
    config = make_suite(
        models=[*BOOSTERS, "goss"],
        model={"goss": {"use": "lightgbm", "params": goss}},
        protocol={"outer": {"holdout": 0.2}, "inner": {"holdout": 0.2}, "max_rounds": 8},
        budget={"trials": 1},
    )
    single = bench.run(config | {"threads": 1}, cache=False, debug=True)
    monkeypatch.setattr(local, "cpu_count", lambda: 2)
    monkeypatch.setattr(threads, "_MIN_CELLS_PER_EFFICIENT_THREAD", 1)
    dispatched, send = [], local._Worker.send

    def record_jobs(worker, jobs, *arguments):
        dispatched.extend(jobs)
        send(worker, jobs, *arguments)

    monkeypatch.setattr(local._Worker, "send", record_jobs)
    automatic = bench.run(config, cache=False)

    assert_same_scores(automatic, single)
    settings = {
        ("data_sample_strategy" in job.training.params, job.training.threads) for job in dispatched
    }
    assert settings == {(False, 2), (True, 1)}
    assert automatic.manifest.datasets[0].threads == 2
    assert "with up to 2 threads per fit" in automatic.render_report()["README.md"].decode()
