"""Finds the source code that a plug-in depends on, without running any of it."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType

from bench.catalog import FIT_LIBRARIES
from bench.hashing import compute_hash

_KNOWN_PACKAGES = {"bench", *FIT_LIBRARIES.values(), *sys.stdlib_module_names}
"""Packages whose versions are already part of every cache key."""


@dataclass(frozen=True)
class Source:
    """The source of one user module. A namespace package has empty `code`."""

    path: Path
    code: bytes
    is_package: bool = False


def read_source(path: Path, is_package: bool = False) -> Source:
    """Read a module with LF line endings, so that its hash survives a Git checkout on Windows."""
    return Source(path, path.read_bytes().replace(b"\r\n", b"\n"), is_package)


def find_dependencies(
    modules: list[str], directory: Path | None
) -> tuple[dict[str, Source], dict[str, str]]:
    """Return the user modules that `modules` import, and the hashes of the installed packages.

    Imports are followed transitively. As for a script, `directory` is searched first.
    """
    sources: dict[str, Source] = {}
    installed: dict[str, str] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        top_level, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in sources or top_level in _KNOWN_PACKAGES:
            continue
        root = _find_module_root(top_level, directory)
        if root is not None and _is_installed(root):
            installed[top_level] = _hash_package(root)
        elif root is not None:
            pending += [parent] if parent else []
            if source := _read_module(root.parent.joinpath(*name.split("."))):
                sources[name] = source
                pending += iter_imports(source, name if source.is_package else parent)
    return sources, installed


def is_user_module(module: ModuleType) -> bool:
    """Return whether `module` is Python source outside the standard library and site-packages."""
    top_level, file = module.__name__.partition(".")[0], getattr(module, "__file__", None) or ""
    return file.endswith(".py") and not (top_level in _KNOWN_PACKAGES or _is_installed(Path(file)))


@cache
def hash_installed_package(package: str) -> str | None:
    """Return the hash of the source of `package`, or None if this process cannot import it."""
    root = _find_module_root(package, None)
    return None if root is None else _hash_package(root)


def iter_imports(source: Source, package: str = "") -> Iterator[str]:
    """Yield every module name that an import statement anywhere in `source` could load."""
    for node in ast.walk(ast.parse(source.code, source.path.name)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _find_module_root(top_level: str, directory: Path | None) -> Path | None:
    """Return the file or directory of the module `top_level`, or None if there is none."""
    local_spec = PathFinder.find_spec(top_level, [str(directory)]) if directory else None
    spec = local_spec if local_spec and local_spec.origin else find_spec(top_level) or local_spec
    locations = spec and (spec.submodule_search_locations or [spec.origin or ""])
    location = next(iter(locations or []), None)
    return Path(location) if location else None


def _is_installed(root: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(root.parts)


def _read_module(stem: Path) -> Source | None:
    for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
        if path.is_file():
            return read_source(path, is_package=path.name == "__init__.py")
    return Source(stem / "__init__.py", b"", is_package=True) if stem.is_dir() else None


@cache
def _hash_package(root: Path) -> str:
    files = sorted(root.rglob("*.py")) if root.is_dir() else [root]
    return compute_hash([file.read_bytes() for file in files])
