"""Starts local worker processes. It has no slow import, so the command line can call it first."""

import os
import subprocess
import sys
from typing import Any

_WORKER_SCRIPT = (
    "import gc; gc.set_threshold(50_000); "
    "from bench.execution.worker import serve_requests; serve_requests()"
)
_SHORT_SPIN_ENVIRONMENT = {"OPENBLAS_THREAD_TIMEOUT": "4", "GOMP_SPINCOUNT": "3000"}
"""By default, idle threads spin for milliseconds, which slows a busy machine many times over."""
prestarted_workers: list[Any] = []
"""Idle workers for the next `ProcessExecutor`. Their imports overlap with the coordinator's."""


def launch_worker() -> Any:
    """Start a process that reads jobs from its standard input, and exits when that is closed."""
    python_path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _WORKER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**_SHORT_SPIN_ENVIRONMENT, **os.environ, "PYTHONPATH": python_path},
        # Only the parent receives Ctrl-C. POSIX needs a new session, and Windows a process group.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
