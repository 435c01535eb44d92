"""Atomic writes of files and directories that preserve the user's own files.

A *managed* file is one that boostbench wrote and the user has not edited. Only managed files are
ever deleted.
"""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from bench.errors import UserError, format_option
from bench.runtime.io.writer import retry_rename

BACKUP_LABEL = "backup"
"""The label in the name of a replaced directory's backup, NAME.backup-N."""
_logger = logging.getLogger("bench")

ManagedFileLister = Callable[[Path], Collection[str]]
"""Returns the relative paths of the managed files in a directory."""


def check_output_directory(directory: Path, manifest_name: str) -> None:
    """Raise `UserError` unless `directory` can be replaced.

    It must be absent, empty, or contain a file `manifest_name` that boostbench wrote.
    """
    with _lock_directory(directory) as (target, staging, _):
        if target.exists() and any(target.iterdir()) and not _is_manifest(target / manifest_name):
            raise UserError(
                f"the output directory {directory} contains other files; choose a new or empty one"
            )
        if Path.cwd().resolve().is_relative_to(target) or os.path.ismount(target):
            raise UserError(
                f"{directory} contains the working directory or is a mount point, so it cannot be "
                "replaced atomically; choose a subdirectory"
            )
        staging.mkdir()  # Fails if the parent directory is read-only.


def replace_directory(
    directory: Path,
    files: Mapping[str, bytes],
    list_managed_files: ManagedFileLister,
    needs_backup: Callable[[Path], bool] = lambda _: False,
) -> None:
    """Atomically replace the managed files in `directory` with `files`.

    If `needs_backup(directory)`, which is called under the write lock, the previous directory is
    kept as the sibling NAME.backup-N.
    """
    with _lock_directory(directory) as (target, staging, previous):
        if target.exists():
            managed_paths = {target / name for name in list_managed_files(target)}

            def select_managed(parent: str, names: list[str]) -> list[str]:
                return [name for name in names if Path(parent, name) in managed_paths]

            shutil.copytree(
                target, staging, symlinks=True, ignore=select_managed, copy_function=_link_or_copy
            )
        _write_files(staging, files)
        backup = _find_unused_sibling(target, BACKUP_LABEL) if needs_backup(target) else None
        try:
            _swap_directories(target, staging, backup or previous)
        except OSError as error:
            _write_files(fallback := _find_unused_sibling(target, "new"), files)
            raise UserError(
                f"{directory} cannot be replaced ({error.strerror or error}), so it is unchanged "
                f"and the new files are in {fallback}. On Windows, close any program that has one "
                "of its files open, such as Excel."
            ) from error
    if backup:
        _logger.warning(
            "%s contained finished results that the new ones do not include. They are kept in %s.",
            directory,
            backup,
        )


def would_change_files(
    directory: Path, files: Mapping[str, bytes], list_managed_files: ManagedFileLister
) -> bool:
    """Return whether writing `files` would change or delete a managed file in `directory`."""
    return any(
        (directory / name).is_file() and (directory / name).read_bytes() != files.get(name)
        for name in list_managed_files(directory)
    )


@contextmanager
def reserve_directory(directory: Path) -> Iterator[None]:
    """Reject a second command on `directory` while this one writes to it repeatedly."""
    lock = FileLock(_get_lock_path(directory.resolve(), ".reserved"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"another command is writing to {directory}; wait for it, or choose another "
            f"{format_option('out')}"
        ) from None
    except OSError as error:
        raise UserError(f"{directory} cannot be locked: {error}") from error
    try:
        yield
    finally:
        lock.release()


def replace_files(
    directory: Path, files: Mapping[str, bytes], list_managed_files: ManagedFileLister
) -> None:
    """Replace the managed files in `directory` with `files`, in place.

    This is not atomic, so use it only for files that can be regenerated.
    """
    with _lock_directory(directory) as (target, _, _):
        for path in [_join_without_symlinks(target, name) for name in list_managed_files(target)]:
            path.unlink(missing_ok=True)
        _write_files(target, files)


def list_manifest_files(directory: Path, manifest_name: str) -> set[str]:
    """Return `manifest_name` and the files in that manifest whose hashes still match."""
    names = {manifest_name}
    with suppress(OSError, ValueError, KeyError, TypeError):
        hashes = json.loads((directory / manifest_name).read_bytes())["files"]
        names |= hashes.keys() - find_edited_files(directory, hashes)
    return names


def find_edited_files(directory: Path, hashes: dict[str, str]) -> list[str]:
    """Return the names in `hashes` whose files have changed in more than their line endings."""

    def is_unchanged(path: Path, expected_hash: str) -> bool:
        normalized = read_normalized_bytes(path)
        variants = path.read_bytes(), normalized, normalized.replace(b"\n", b"\r\n")
        return any(sha256(content).hexdigest() == expected_hash for content in variants)

    return [
        name
        for name, expected_hash in hashes.items()
        if not ((directory / name).is_file() and is_unchanged(directory / name, expected_hash))
    ]


def read_normalized_bytes(path: Path) -> bytes:
    """Read `path` with LF line endings, which Git may have converted. A missing file is empty."""
    return path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""


def _swap_directories(target: Path, staging: Path, previous: Path) -> None:
    """Rename `target` to `previous` and `staging` to `target`, or leave all three unchanged."""
    if target.exists():
        retry_rename(target.rename, previous)
    try:
        retry_rename(staging.rename, target)
    finally:
        if previous.exists() and not target.exists():
            retry_rename(previous.rename, target)


def _find_unused_sibling(directory: Path, label: str) -> Path:
    paths = (directory.with_name(f"{directory.name}.{label}-{number}") for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _get_lock_path(target: Path, suffix: str = "") -> Path:
    path_hash = sha256(bytes(target)).hexdigest()[:16]
    return Path(tempfile.gettempdir(), f"boostbench-{path_hash}{suffix}.lock")


def _link_or_copy(source: str, destination: str) -> None:
    """Hard-link `source`, which copies no data and keeps an open log file attached."""
    try:
        os.link(source, destination)
    except OSError:  # Not every file system supports hard links.
        shutil.copy2(source, destination)


def _write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, and rename any existing file that has the same name and other content."""
    for name, content in files.items():
        path = _join_without_symlinks(directory, name)
        if path.is_symlink() or (path.exists() and path.read_bytes() != content):
            _logger.warning("Your %s was renamed to %s.", name, _rename_edited_file(path).name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _join_without_symlinks(directory: Path, name: str) -> Path:
    """Return `directory / name`. A symlink in an untrusted directory must not redirect a write."""
    for parent in Path(name).parents[:-1]:
        if (directory / parent).is_symlink():
            raise UserError(f"{parent} must be a directory, but is a symbolic link")
    return directory / name


def _is_manifest(path: Path) -> bool:
    return path.is_file() and b'"boostbench"' in path.read_bytes()


def _rename_edited_file(path: Path) -> Path:
    candidates = (path.with_stem(f"{path.stem}.edited-{number}") for number in count(1))
    return path.rename(next(candidate for candidate in candidates if not candidate.exists()))


@contextmanager
def _lock_directory(directory: Path) -> Iterator[tuple[Path, Path, Path]]:
    """Lock `directory`. Yield its real path, and sibling paths for its new and previous content."""
    target = directory.resolve()
    staging, previous = (
        target.parent / f".{target.name}.boostbench-{label}" for label in ("new", "old")
    )

    def clean_up() -> None:
        if previous.exists() and not target.exists():  # A process died between its two renames.
            previous.rename(target)
        for path in (staging, previous):
            shutil.rmtree(path, ignore_errors=True)

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(_get_lock_path(target)):
            clean_up()
            try:
                yield target, staging, previous
            finally:
                clean_up()
    except OSError as error:
        raise UserError(f"{directory} cannot be written: {error.strerror or error}") from error
