"""Memory limits, and the tables that workers share."""

import mmap
import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest

import bench
from bench.data.table import TrainingData
from bench.execution import local, resources, shared_tables
from bench.execution.steps import StepCache
from support import assert_same_scores, make_suite, run


def patch_control_groups(directory, monkeypatch, membership, limits_by_file):
    (directory / "cgroup").write_text(membership)
    for name, limit in limits_by_file.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{limit}\n")
    monkeypatch.setattr(resources, "_CGROUP_LIST", directory / "cgroup")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", directory)


@pytest.mark.parametrize(
    ("membership", "limits_by_file"),
    [
        ("0::/\n", {"memory.max": 10**9}),
        ("0::/job/step\n", {"job/memory.max": 10**9, "job/step/memory.max": "max"}),
        ("3:cpu:/\n2:memory:/docker/1\n", {"memory/memory.limit_in_bytes": 10**9}),
    ],
)
def test_memory_limit_of_control_group(tmp_path, monkeypatch, membership, limits_by_file):
    patch_control_groups(tmp_path, monkeypatch, membership, limits_by_file)
    assert resources.get_memory_limit() == 10**9


@pytest.mark.parametrize(
    ("cell_count", "requested", "expected"), [(0, None, 5), (10**8, None, 1), (10**8, 8, 8)]
)
def test_default_worker_count_respects_memory_limit(
    tmp_path, monkeypatch, cell_count, requested, expected
):
    patch_control_groups(tmp_path, monkeypatch, "0::/\n", {"memory.max": 2 * 10**9})
    monkeypatch.setattr(local, "cpu_count", lambda: 32)
    executor = local.ProcessExecutor(requested)
    executor.configure(1, cell_count, has_user_code=False)
    executor.close()
    assert executor.worker_count == expected


def test_large_table_is_mapped_and_not_copied():
    table = TrainingData(pd.DataFrame(np.ones((100_000, 10))), np.zeros(100_000))
    tables = shared_tables.SharedTables()
    message = pickle.dumps(tables.share(table))
    received = pickle.loads(message)
    assert len(message) < 1000
    pd.testing.assert_frame_equal(received.frame.copy(), table.frame)
    memory = received.frame[3].to_numpy()
    while isinstance(memory, np.ndarray):
        memory = memory.base
    assert isinstance(memory, mmap.mmap)


@pytest.mark.slow
def test_shared_table_gives_same_scores_and_is_deleted(csv, tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setattr(shared_tables, "_MIN_SHARED_CELLS", 0)
    assert_same_scores(bench.run(make_suite(), cache=False), run(make_suite(), cache=False))
    assert not list(directory.iterdir())


def test_step_cache_evicts_least_recently_used_step():
    cache, size = StepCache(), 10**6
    for key in "ab":
        cache.compute(key, str, size, 2 * size)
    cache.get("a")
    cache.compute("c", str, size, 2 * size)
    assert [key for key in "abc" if cache.get(key)] == ["a", "c"]
    cache.compute("oversized", str, 3 * size, 2 * size)
    assert cache.get("oversized") and not cache.get("c")
