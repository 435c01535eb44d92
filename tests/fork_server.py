"""Starts the tests' commands and workers by forking a process that has imported the libraries.

They are real processes, but each saves several seconds of imports. A test that is marked
`fresh_processes` starts new interpreters instead, as all tests do outside Linux.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from types import SimpleNamespace

ADDRESS_VARIABLE = "BOOSTBENCH_TEST_FORK_SERVER"
NO_FIGURES_VARIABLE = "BOOSTBENCH_TEST_NO_FIGURES"
GC_THRESHOLD = 50_000  # The value that the command line and the workers use.
LAUNCH_MODULE = "bench.execution.launch"
PRELOADED_MODULES = [
    "bench.api.export",
    "bench.api.gate",
    "bench.api.verify",
    "bench.cli",
    "bench.execution.worker",
    "bench.models.catboost",
    "bench.models.lightgbm",
    "bench.models.sklearn",
    "bench.models.xgboost",
    "bench.optimizers.hyperopt",
    "bench.optimizers.optuna",
    "bench.optimizers.race",
    "bench.report.formats.figures",
    "chardet",
    "clevercsv",
    "matplotlib.backends.backend_svg",
    "pyarrow.parquet",
    "skops.io",
]


class ForkedProcess:
    """The part of `subprocess.Popen` that runs `python -c CODE` or `python -m MODULE`."""

    def __init__(self, command, stdin=None, stdout=None, stderr=None, env=None, cwd=".", **_):
        descriptors, child_ends = [0, 1, 2], []
        for index, stream in enumerate([stdin, stdout, stderr]):
            if stream == subprocess.PIPE:
                child_end, parent_end = os.pipe()[:: -1 if index else 1]
                file = os.fdopen(parent_end, "rb" if index else "wb")
                setattr(self, "stdout" if index else "stdin", file)
                descriptors[index] = child_end
                child_ends.append(child_end)
            elif stream is not None:
                descriptors[index] = stream.fileno()
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect("\0" + os.environ[ADDRESS_VARIABLE])
            socket.send_fds(connection, [b"."], descriptors)
            request = [command[1:], str(Path(cwd).absolute()), dict(env or os.environ)]
            connection.sendall(json.dumps(request).encode() + b"\n")
            self._replies = connection.makefile("rb", buffering=0)
        for descriptor in child_ends:
            os.close(descriptor)
        self.pid, self.returncode = int(self._replies.readline()), None

    def wait(self):
        if self.returncode is None:
            with self._replies:
                self.returncode = int(self._replies.readline())
        return self.returncode

    def poll(self):
        has_exited = self.returncode is not None or select.select([self._replies], [], [], 0)[0]
        return self.wait() if has_exited else None

    def kill(self):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def start_process(command, **options):
    """Start the Python `command` from the fork server, if the test uses it, like `Popen`."""
    process_class = ForkedProcess if ADDRESS_VARIABLE in os.environ else subprocess.Popen
    return process_class(list(map(str, command)), **options)


FORKING_SUBPROCESS = SimpleNamespace(Popen=start_process, PIPE=subprocess.PIPE)


def patch_worker_launch():
    """Start this process's workers from the fork server, if the test uses it."""
    importlib.import_module(LAUNCH_MODULE).subprocess = FORKING_SUBPROCESS


def serve_requests(address):
    """Fork a child for each connection, until standard input is closed."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("\0" + address)
    listener.listen()
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    print("ready", flush=True)
    select.select([listener], [], [])  # Tests that start no process do not pay for the imports.
    gc.set_threshold(GC_THRESHOLD)
    for name in PRELOADED_MODULES:
        importlib.import_module(name)
    gc.freeze()  # A child's garbage collector would otherwise copy the pages of all objects.
    patch_worker_launch()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                supervise_child(connection)


def supervise_child(connection):
    """Run the request in a child process, and reply with its id and then its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    descriptors = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile() as file:
        request = json.loads(file.readline())
    if (pid := os.fork()) == 0:
        connection.close()
        for target, descriptor in enumerate(descriptors):
            os.dup2(descriptor, target)
            os.close(descriptor)
        os._exit(run_request(*request))
    for descriptor in descriptors:
        os.close(descriptor)
    with contextlib.suppress(OSError):
        connection.sendall(b"%d\n" % pid)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def run_request(arguments, directory, environment):
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    if NO_FIGURES_VARIABLE in environment:
        sys.modules["bench.report.formats.figures"].render_svg = lambda chart: b""
    try:
        if arguments[0] == "-m":
            sys.path.insert(0, directory)
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__")
        else:
            exec(arguments[-1], {})
    except SystemExit as stop:
        return int(stop.code or 0)
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    serve_requests(sys.argv[1])
