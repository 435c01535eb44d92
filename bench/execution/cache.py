"""The fit cache: one SQLite file of checksummed values. Deleting it changes no result."""

import json
import logging
import os
import sqlite3
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from bench.errors import UserError, format_option

_DATABASE_FILE = "fits.sqlite"
_CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_SETUP_SQL = """PRAGMA trusted_schema = OFF; PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 0;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used, checksum BLOB, value BLOB)"""
_EVICT_SQL = """DELETE FROM entries WHERE rowid IN (SELECT id FROM (SELECT rowid AS id,
    sum(length(value) + 200) OVER (ORDER BY used DESC, rowid DESC) AS kept FROM entries)
    WHERE kept > ?)"""
_logger = logging.getLogger("bench")


def get_default_cache_directory() -> Path:
    """Return BOOSTBENCH_CACHE, or else the platform's user cache directory."""
    return Path(os.environ.get("BOOSTBENCH_CACHE") or user_cache_path("boostbench"))


def get_cache_size_limit() -> float:
    """Return the maximum size of the cache in bytes."""
    try:
        return 1e6 * float(os.environ.get("BOOSTBENCH_CACHE_MB") or 2000)
    except ValueError as error:
        raise UserError(f"BOOSTBENCH_CACHE_MB must be a number of megabytes: {error}") from None


def list_cache_files(directory: Path) -> list[Path]:
    """Return the cache's files in `directory`, which may also contain unrelated files."""
    files = (directory / f"{_DATABASE_FILE}{suffix}" for suffix in ("", "-wal", "-shm"))
    return [file for file in files if file.is_file()]


class FitCache:
    """A least-recently-used cache of JSON-serializable values, arrays and bytes.

    If `directory` is None or becomes unusable, values go to a temporary database instead.
    """

    def __init__(self, directory: Path | None) -> None:
        self._directory, self._max_bytes = directory, get_cache_size_limit()
        self._accessed_keys, self._written_bytes = set[bytes](), 0
        try:
            self._connect(directory)
        except (sqlite3.Error, OSError) as error:
            self._use_temporary_database(error)

    def get(self, key: str) -> Any:
        """Return the value of `key`, or None if it is absent or fails its checksum."""
        query = "SELECT CAST(value AS BLOB), CAST(checksum AS BLOB) FROM entries WHERE key = ?"
        for content, checksum in self._execute(query, hashed_key := _compute_digest(key)):
            if content and checksum == _compute_digest(key, content):
                self._accessed_keys.add(hashed_key)
                return _deserialize(content)
        return None

    def put(self, key: str, value: Any) -> None:
        """Store `value` under `key` and commit, so that it survives a crash."""
        content = _serialize(value)
        row = _compute_digest(key), time.time(), _compute_digest(key, content), content
        self._execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", *row)
        self._written_bytes += len(content)
        if self._written_bytes > self._max_bytes / 20:
            self._evict_entries()

    def close(self) -> None:
        self._evict_entries()
        self._database.close()

    def _evict_entries(self) -> None:
        self._execute("BEGIN IMMEDIATE")
        while self._accessed_keys:
            self._execute(
                "UPDATE entries SET used = ? WHERE key = ?", time.time(), self._accessed_keys.pop()
            )
        size_query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        for (size_bytes,) in self._execute(size_query):
            if size_bytes > 0.9 * self._max_bytes:
                self._execute(
                    _EVICT_SQL, 0.5 * self._max_bytes
                )  # A page is often only partly filled.
        self._written_bytes = 0
        if self._database.in_transaction:
            self._execute("COMMIT")

    def _execute(self, statement: str, *values: Any) -> list[Any]:
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.DataError:
            pass  # The value exceeds SQLite's size limit, so it is recomputed when needed.
        except sqlite3.Error as error:
            self._use_temporary_database(error)
        return []

    def _connect(self, directory: Path | None) -> None:
        if directory is None:  # An in-memory database that spills to a temporary file.
            self._database = sqlite3.connect("", isolation_level=None)
            self._database.executescript(_SETUP_SQL)
            return
        directory.mkdir(parents=True, exist_ok=True)
        # SQLite's timeout does not apply while another process initializes a new file.
        with FileLock(directory / "fits.lock"):
            self._database = sqlite3.connect(
                directory / _DATABASE_FILE, timeout=60, isolation_level=None
            )
            self._database.executescript(_SETUP_SQL)
            if len(self._database.execute("PRAGMA table_info(entries)").fetchall()) != 4:
                self._database.executescript(f"DROP TABLE entries; {_SETUP_SQL}; VACUUM")

    def _use_temporary_database(self, error: Exception) -> None:
        is_corrupt = getattr(error, "sqlite_errorname", "").startswith(_CORRUPTION_ERRORS)
        advice = f"free disk space, or set {format_option('cache')} to another directory"
        advice = "the next run recreates it" if is_corrupt else advice
        _logger.warning("The cache in %s cannot be used (%s); %s.", self._directory, error, advice)
        if hasattr(self, "_database"):  # Windows cannot delete a file that SQLite has open.
            with suppress(sqlite3.Error):
                self._database.close()
        if is_corrupt and self._directory:
            with suppress(OSError):
                for file in list_cache_files(self._directory):
                    file.unlink()
        self._connect(None)


def _compute_digest(key: str, content: bytes = b"") -> bytes:
    return sha256(key.encode() + content).digest()


def _serialize(value: Any) -> bytes:
    """Encode `value` as one line of JSON, followed by the binary data that the JSON points to."""
    body = bytearray()

    def append_binary(item: np.ndarray | bytes) -> dict[str, Any]:
        start = len(body)
        body.extend(item if isinstance(item, bytes) else item.tobytes())
        layout = [] if isinstance(item, bytes) else [item.dtype.str, item.shape]
        return {"\0": [start, len(body), *layout]}

    return json.dumps(value, default=append_binary).encode() + b"\n" + body


def _deserialize(content: bytes) -> Any:
    line, _, body = content.partition(b"\n")

    def resolve_pointer(item: dict[str, Any]) -> Any:
        if "\0" not in item:
            return item
        start, end, *layout = item["\0"]
        data = body[start:end]
        return np.frombuffer(data, layout[0]).reshape(layout[1]) if layout else data

    return json.loads(line, object_hook=resolve_pointer)
