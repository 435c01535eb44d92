"""Eviction from the fit cache, and recovery from a corrupt or full database."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from bench.execution.cache import FitCache, list_cache_files


@pytest.mark.slow
def test_cache_evicts_entries_in_lru_order(monkeypatch):
    monkeypatch.setenv("BOOSTBENCH_CACHE_MB", "2")
    with closing(FitCache(Path("c"))) as cache:
        for index in range(300):
            cache.put(str(index), {"prediction": np.full(4000, index, float), "file": b"\n"})
            assert cache.get("0")["prediction"][-1] == 0
    assert sum(file.stat().st_size for file in list_cache_files(Path("c"))) <= 2e6
    with closing(FitCache(Path("c"))) as cache:
        assert cache.get("1") is None
        assert cache.get("299")["file"] == b"\n"


@pytest.mark.slow
def test_corrupt_cache_never_returns_wrong_value(caplog):
    with closing(FitCache(Path("c"))) as cache:
        for index in range(200):
            cache.put(str(index), {"score": index + 0.5, "padding": "x" * 100})
    intact, generator = Path("c/fits.sqlite").read_bytes(), random.Random(0)
    damaged = [b"not a database" * 99, intact[: len(intact) // 2], intact.replace(b"7.5", b"9.5")]
    for _ in range(30):
        offset = generator.randrange(len(intact))
        damaged.append(intact[:offset] + generator.randbytes(64) + intact[offset + 64 :])
    for content in damaged:
        Path("c/fits.sqlite").write_bytes(content)
        with closing(FitCache(Path("c"))) as cache:
            for index in range(200):
                assert cache.get(str(index)) in (None, {"score": index + 0.5, "padding": "x" * 100})
            cache.put("new", 1)
    assert "the next run recreates it" in caplog.text


def test_full_cache_warns_and_uses_temporary_database(caplog):
    with closing(FitCache(Path("c"))) as cache:
        cache.put("kept", 1)
        cache._database.execute("PRAGMA max_page_count = 4")
        cache.put("large", "x" * 100_000)
        cache.put("later", 2)
        assert cache.get("later") == 2
    assert "disk is full" in caplog.text
    with closing(FitCache(Path("c"))) as cache:
        assert cache.get("kept") == 1


def test_corrupt_cache_is_closed_before_deletion(monkeypatch):
    original_connect, original_unlink, connections = sqlite3.connect, Path.unlink, []

    def connect(*arguments, **options):
        connections.append(original_connect(*arguments, **options))
        return connections[-1]

    def delete_unless_open(path, **options):
        if path.name.startswith("fits.sqlite"):
            try:
                connections[0].cursor()
            except sqlite3.ProgrammingError:
                pass
            else:
                raise PermissionError(13, "The file is being used by another process")
        original_unlink(path, **options)

    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr(Path, "unlink", delete_unless_open)
    Path("fits.sqlite").write_bytes(b"not a database" * 100)
    FitCache(Path()).close()
    assert not Path("fits.sqlite").exists()
