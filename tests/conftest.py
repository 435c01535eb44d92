import gc
import subprocess
import sys
from importlib import import_module
from uuid import uuid4

import pytest
from threadpoolctl import threadpool_limits

import fork_server
from support import make_table

gc.set_threshold(fork_server.GC_THRESHOLD)


def pytest_collection_finish():
    """Exclude the imported libraries' objects from every later garbage collection."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def temporary_state_directory(tmp_path_factory):
    """Keep the tests' plug-ins out of the developer's list of trusted plug-ins."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BOOSTBENCH_STATE", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True, scope="session")
def single_thread():
    """Limit native thread pools, which otherwise spin while other test processes use the cores."""
    import_module("sklearn")  # Only the pools of loaded libraries are limited.
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True, scope="session")
def forked_processes():
    """Start commands and workers from the fork server."""
    if sys.platform != "linux":
        yield
        return
    address = f"boostbench-tests-{uuid4()}"
    command = [sys.executable, "-X", "utf8", fork_server.__file__, address]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        assert server.stdout.readline() == b"ready\n"
        patch.setenv(fork_server.ADDRESS_VARIABLE, address)
        launch_module = import_module(fork_server.LAUNCH_MODULE)
        patch.setattr(launch_module, "subprocess", fork_server.FORKING_SUBPROCESS)
        yield
        server.kill()


@pytest.fixture(autouse=True)
def fresh_processes(request, monkeypatch):
    """Start new interpreters in a test with this marker."""
    if request.node.get_closest_marker("fresh_processes"):
        monkeypatch.delenv(fork_server.ADDRESS_VARIABLE, raising=False)
        monkeypatch.setattr(import_module(fork_server.LAUNCH_MODULE), "subprocess", subprocess)


@pytest.fixture(autouse=True)
def temporary_directory_and_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BOOSTBENCH_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def no_figures(monkeypatch):
    """Render reports without figures, which take most of the rendering time."""
    monkeypatch.setattr("bench.report.formats.figures.render_svg", lambda chart: b"")
    monkeypatch.setenv(fork_server.NO_FIGURES_VARIABLE, "1")  # For the forked commands.


@pytest.fixture
def csv(tmp_path):
    """A binary table, saved as data.csv in the working directory."""
    make_table().to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"
