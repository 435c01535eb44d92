"""The environment of local worker processes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.execution.launch import launch_worker
from support import make_suite, write_suite


def test_worker_with_different_library_version_is_rejected(csv, monkeypatch):
    monkeypatch.setattr(np, "__version__", "1.0")
    with pytest.raises(bench.UserError, match=r"numpy .* this process has 1\.0.*restart Python"):
        bench.run(make_suite())


@pytest.mark.fresh_processes
@pytest.mark.slow
def test_worker_with_user_code_has_sklearn_wrappers(csv):
    model = {"wrapper": {"use": "xgboost:XGBClassifier"}}
    config = make_suite(models=["xgboost", "wrapper"], optimizers=["default"], model=model)
    assert set(bench.run(config, workers=1).runs.status) == {"ok"}


@pytest.mark.slow
def test_working_directory_does_not_shadow_worker_modules(csv):
    Path("pandas.py").write_text("raise SystemExit")
    script = "import bench, sys; print(bench.run(sys.argv[1]).runs.status[0])"
    command = [sys.executable, "-P", "-c", script, write_suite(make_suite())]
    assert subprocess.check_output(command, text=True, env=os.environ).strip() == "ok"


@pytest.mark.fresh_processes
def test_worker_starts_in_a_new_process_group_on_windows(monkeypatch):
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: options)
    assert launch_worker()["creationflags"] == 0x200
