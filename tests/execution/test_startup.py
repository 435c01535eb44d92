"""The start-up and exit of the command-line process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import COMMAND, make_suite, run_cli, write_suite

pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows cannot send these signals")


@posix_only
@pytest.mark.parametrize("module", ["typer", "pydantic", "pandas", "lightgbm"])
def test_interrupt_during_startup_exits_130(csv, module):
    file = write_suite(make_suite(budget={"trials": 5000}))
    command = [COMMAND[0], "-X", "importtime", *COMMAND[1:], "run", file]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        assert any(f" {module}." in line for line in process.stderr)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130


def test_run_api_and_worker_do_not_import_sklearn():
    script = "import sys, bench.api.run, bench.execution.worker; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.fresh_processes
def test_exit_runs_plugin_handlers_and_flushes_plugin_files(csv):
    Path("custom.py").write_text(
        "import atexit, pathlib\n"
        "from bench.optimizers.random import RandomSearch\n"
        "log = open('log', 'w')\n"
        "log.write('buffered')\n"
        "atexit.register(pathlib.Path('handled').touch)\n"
        "class Custom(RandomSearch):\n"
        "    def get_log(self): return log\n"
    )
    config = make_suite(optimizers=["custom"], optimizer={"custom": {"use": "custom.py:Custom"}})
    run_cli("run", write_suite(config), "--dry-run")
    assert Path("handled").exists()
    assert Path("log").read_text() == "buffered"
