"""The memory and the GPUs of this machine."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_CGROUP_LIST, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""The file with a control group's limit, by controller. Version 2 has no controller names."""
_PROCESS_BYTES = 300_000_000
"""The memory of a process that has imported the boosters."""
_BYTES_PER_CELL = 24
"""Three float64 copies of a table: a worker encodes a fold, and a model may convert it twice."""


def get_memory_limit() -> int:
    """Return the bytes of physical memory, or the limit of an enclosing control group if lower."""
    limits = [sys.maxsize]
    if sys.platform != "win32":
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for line in _CGROUP_LIST.read_text().splitlines() if _CGROUP_LIST.exists() else []:
        _, controller, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for directory in [group, *group.parents] if controller in _LIMIT_FILES else []:
            file = _CGROUP_ROOT / controller / directory / _LIMIT_FILES[controller]
            with suppress(OSError, ValueError):  # Without a limit, the file is absent or has "max".
                limits.append(int(file.read_text()))
    return min(limits)


def count_workers_in_memory(cell_count: int) -> int:
    """Return how many workers fit in memory beside the coordinator, for a table of this size."""
    return max(1, get_memory_limit() // (_PROCESS_BYTES + _BYTES_PER_CELL * cell_count) - 1)


@cache
def get_gpu_name() -> str:
    """Return the model names of this machine's NVIDIA GPUs, or "GPU" if they are unknown."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return ", ".join(sorted(set(subprocess.check_output(command, text=True).splitlines())))
    return "GPU"
