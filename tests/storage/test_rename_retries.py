"""Directory renames that fail as on Windows, emulated with mocks."""

import time
from pathlib import Path

import pytest

import bench
from bench.filesystem import replace_directory


def fail_renames(monkeypatch, source_name, failure_count):
    """Make renaming `source_name` fail as on Windows while one of its files is open."""
    original_rename, failures = Path.rename, iter(range(failure_count))

    def rename(path, target):
        if path.name == source_name and next(failures, None) is not None:
            raise PermissionError(13, "Access is denied")
        return original_rename(path, target)

    monkeypatch.setattr(Path, "rename", rename)
    monkeypatch.setattr(time, "sleep", lambda _: None)


@pytest.mark.parametrize("locked_name", ["out", ".out.boostbench-new"])
def test_directory_rename_is_retried(monkeypatch, locked_name):
    replace_directory(Path("out"), {"runs.csv": b"old"}, lambda _: [])
    fail_renames(monkeypatch, locked_name, failure_count=3)
    replace_directory(Path("out"), {"runs.csv": b"new"}, lambda _: ["runs.csv"])
    assert Path("out/runs.csv").read_bytes() == b"new"


@pytest.mark.parametrize("needs_backup", [False, True])
@pytest.mark.parametrize("locked_name", ["out", ".out.boostbench-new"])
def test_failed_rename_keeps_old_and_new_files(monkeypatch, locked_name, needs_backup):
    replace_directory(Path("out"), {"runs.csv": b"old"}, lambda _: [])
    fail_renames(monkeypatch, locked_name, failure_count=100)
    with pytest.raises(bench.UserError, match=r"out\.new-1\. On Windows, close any program"):
        replace_directory(
            Path("out"), {"runs.csv": b"new"}, lambda _: ["runs.csv"], lambda _: needs_backup
        )
    contents = {file.parent.name: file.read_bytes() for file in Path().glob("*/runs.csv")}
    assert contents == {"out": b"old", "out.new-1": b"new"}
