"""Shares large tables between local workers, as temporary files that each maps into memory."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.data.table import TrainingData
from bench.errors import UserError, format_exception

_MIN_SHARED_CELLS = 1_000_000
mapped_files: set[Path] = set()
"""The files that this worker has mapped. It deletes them if the coordinator is killed."""


@dataclass(frozen=True)
class _TableFile:
    """Unpickles as the table in `path`."""

    path: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _map_table, (self.path,)


class SharedTables:
    """Writes each large table once, to a directory that only this user can read."""

    def __init__(self) -> None:
        self._directory: tempfile.TemporaryDirectory[str] | None = None

    def share(self, value: Any) -> Any:
        """Return `value`, or for a large table a small object that unpickles as that table."""
        if not isinstance(value, TrainingData) or value.frame.size < _MIN_SHARED_CELLS:
            return value
        import joblib

        self._directory = self._directory or tempfile.TemporaryDirectory(prefix="boostbench-")
        path = Path(self._directory.name, value.key)
        try:
            if not path.exists():
                joblib.dump(value, path)
        except OSError as error:
            raise UserError(
                f"cannot write the table that the workers share to {tempfile.gettempdir()} "
                f"({format_exception(error)}); set TMPDIR to a directory with more free space"
            ) from error
        return _TableFile(path)

    def close(self) -> None:
        """Delete the files. The workers must have exited."""
        if self._directory:
            self._directory.cleanup()
        self._directory = None


def _map_table(path: Path) -> Any:
    import joblib

    mapped_files.add(path)
    return joblib.load(path, mmap_mode="c")  # Copy-on-write, so that the arrays are writable.
