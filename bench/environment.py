"""The library versions, source code and hardware that a result depends on."""

import platform
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bench.catalog import FIT_LIBRARIES, LIBRARIES
from bench.hashing import compute_hash

_PACKAGE = Path(__file__).parent
SOURCE_HASH_KEY = "boostbench's code"
FIT_CODE = """metrics.py custom_metrics.py types.py models/*.py data/class_labels.py
    data/encoding.py data/sources.py data/table.py data/transformers.py execution/job.py
    execution/trainer.py runtime/features.py runtime/io/*.py runtime/labels.py
    runtime/members/*.py runtime/outputs.py runtime/tables.py runtime/validation.py"""
"""Glob patterns of the code that computes a fit. Editing other code keeps cached fits valid."""


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the available libraries that scores depend on."""
    versions = _get_versions(LIBRARIES)
    # The source hash identifies the commit, whether installed from a wheel, Git or a clone.
    versions["boostbench"] = f"{versions['boostbench'] or 0}+{hash_source_files()[:12]}"
    available = {name: number for name, number in versions.items() if number}
    return {"python": platform.python_version()} | available


def describe_platform() -> dict[str, str]:
    """Return the operating system, and the vector instructions that NumPy uses on this CPU."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    instructions = [*extensions.get("baseline", []), *extensions.get("found", [])]
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "vector instructions": instructions[-1] if instructions else "none",
    }


def get_training_environment(imported_only: bool = False) -> dict[str, str | None]:
    """Return the library versions and source hash that a worker and its coordinator must share."""
    names = filter(_get_imported_version, FIT_LIBRARIES) if imported_only else FIT_LIBRARIES
    return _get_versions(names) | {SOURCE_HASH_KEY: hash_source_files(FIT_CODE)[:12]}


def diff_environments(
    expected: Mapping[str, str | None], actual: Mapping[str, str | None]
) -> dict[str, tuple[str, str]]:
    """Return the `expected` and `actual` version of each item that differs, by name."""
    pairs = {
        name: (expected.get(name) or "absent", actual.get(name) or "absent")
        for name in {**expected, **actual}
    }
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


@cache
def get_cpu_name() -> str:
    """Return the CPU's model name, architecture and widest vector extension.

    Virtual CPUs share model names, and NumPy's rounding depends on the vector width.
    """
    cpu_info = file.read_text() if (file := Path("/proc/cpuinfo")).exists() else ""
    match = re.search(r"model name\s*: (.*)", cpu_info)
    details = [platform.machine(), *[flag for flag in ("avx512f", "avx2") if flag in cpu_info][:1]]
    return f"{match[1] if match else platform.processor()} ({', '.join(details)})".strip()


@cache
def hash_source_files(patterns: str = "**/*.py") -> str:
    """Return a hash of boostbench's source files that match the space-separated `patterns`."""
    files = sorted(
        file
        for pattern in patterns.split()
        for file in _PACKAGE.glob(pattern)
        if "shipped" not in file.relative_to(_PACKAGE).parts  # A wheel's data files.
    )
    return compute_hash([file.read_bytes().replace(b"\r\n", b"\n") for file in files])


@cache
def identify_builds() -> dict[str, str]:
    """Identify the XGBoost build by the size of its native library, which differs by system.

    The distributions `xgboost` and `xgboost-cpu` of one version sample different columns.
    """
    spec = find_spec("xgboost")
    files = Path(str(spec.origin)).parent.glob("lib/*xgboost.*") if spec else []
    size = sum(file.stat().st_size for file in files)
    return {"libxgboost": f"of {size} bytes"} if size else {}


def _get_versions(names: Iterable[str]) -> dict[str, str | None]:
    """Return the imported version of each of `names`, or else the installed one."""
    versions = {name: _get_imported_version(name) or _get_installed_version(name) for name in names}
    return versions | identify_builds()


def _get_imported_version(name: str) -> str | None:
    return getattr(sys.modules.get(LIBRARIES[name]), "__version__", None)


@cache
def _get_installed_version(name: str) -> str | None:
    if name == "xgboost" and (spec := find_spec(name)):
        # Two distributions install this package, and either may have overwritten the other.
        return Path(str(spec.origin)).with_name("VERSION").read_text().strip()
    try:
        return version(name)
    except PackageNotFoundError:
        return None
