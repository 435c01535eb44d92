"""Atomic replacement of a directory."""

from pathlib import Path

import pytest

import bench
from bench.filesystem import replace_directory


def test_directory_replacement_is_atomic():
    replace_directory(Path("f"), {"a": b"old", "b": b"old"}, lambda _: [])
    with pytest.raises(bench.UserError, match="cannot be written"):
        replace_directory(Path("f"), {"a": b"new", "a/b": b"new"}, lambda _: ["a", "b"])
    assert [file.read_bytes() for file in Path("f").iterdir()] == [b"old", b"old"]

    Path("f").rename(".f.boostbench-old")  # The state after a crash between the two renames.
    replace_directory(Path("f"), {"a": b"new"}, lambda _: ["a"])
    assert {path.as_posix() for path in Path().rglob("*")} == {"f", "f/a", "f/b"}
