"""Plug-ins of someone else's result directory or recording run only with `trust`."""

import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w
from typer.testing import CliRunner

import bench
from bench.cli import app
from bench.plugins import PluginRegistry, isolate_plugin_imports
from support import ROOT, make_suite, make_table, run

pytestmark = pytest.mark.slow
PLUGIN_SOURCE = """
from pathlib import Path
from sklearn.naive_bayes import GaussianNB as Model
Path("imported").touch()
"""
OPTIMIZER_SOURCE = """
from pathlib import Path
from bench.optimizers.random import RandomSearch as Optimizer
Path("imported").touch()
"""
SUITE = make_suite(
    models=["mine"],
    optimizers=["default"],
    model={"mine": {"use": "mine.py:Model", "space": {"var_smoothing": [1e-9, 1e-3]}}},
    report={"explain": False},
)
COMMANDS = {
    "run directory": lambda **options: run("results", **options),
    "run suite file": lambda **options: run("results/suite.toml", **options),
    "run loaded results": lambda **options: run(bench.load("results"), **options),
    "dry run": lambda **options: bench.dry_run("results", workers=1, **options),
    "record": lambda **options: bench.record("recording", out="new", debug=True, **options),
    "run recording": lambda **options: run("recording", **options),
    "verify results": lambda **options: bench.verify("results", sample=1, workers=1, **options),
    "verify recording": lambda **options: bench.verify("recording", sample=1, workers=1, **options),
    "verify replay": lambda **options: bench.verify("replay", sample=1, workers=1, **options),
    "export": lambda **options: bench.export_model("results", "model", debug=True, **options),
    "model": lambda **options: bench.load("results").model(debug=True, **options),
    "run replay": lambda **options: run("replay", **options),
}


@pytest.fixture(scope="module")
def author_directory(tmp_path_factory):
    """The working directory of another user, with results, a recording and replay results."""
    directory = tmp_path_factory.mktemp("author")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("BOOSTBENCH_STATE", str(directory / "state"))
        make_table().to_csv("data.csv", index=False)
        Path("mine.py").write_text(PLUGIN_SOURCE)
        Path("search.py").write_text(OPTIMIZER_SOURCE)
        run(SUITE, out="results", cache=False)
        bench.record(SUITE, out="recording", debug=True, cache=False)
        optimizers = {
            "optimizers": ["custom"],
            "optimizer": {"custom": {"use": "search.py:Optimizer"}},
        }
        run({"replay": "recording", "seeds": 2} | optimizers, out="replay", cache=False)
        Path("imported").unlink()
    return directory


@pytest.fixture(autouse=True)
def received_files(author_directory, tmp_path, monkeypatch):
    shutil.copytree(author_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("BOOSTBENCH_STATE", str(tmp_path / "recipient_state"))


@pytest.fixture
def as_author(received_files, tmp_path, monkeypatch):
    monkeypatch.setenv("BOOSTBENCH_STATE", str(tmp_path / "state"))


@pytest.mark.parametrize("command", COMMANDS)
def test_foreign_plugin_runs_only_with_trust(command):
    with pytest.raises(bench.UserError, match="pass `trust=True`"):
        COMMANDS[command]()
    assert not Path("imported").exists()
    COMMANDS[command](trust=True)
    assert Path("imported").exists()


@pytest.mark.parametrize("command", ["run directory", "record", "run replay", "export"])
def test_authors_results_need_no_trust_after_being_copied(as_author, command):
    COMMANDS[command]()
    assert Path("imported").exists()


def test_command_line_trust_flag_is_not_remembered():
    arguments = ["run", "results", "--dry-run", "--workers", "1"]
    assert CliRunner().invoke(app, [*arguments, "--trust"]).exit_code == 0
    assert "runs the code of" in str(CliRunner().invoke(app, arguments).exception)


def test_authors_results_need_trust_once_a_plugin_is_changed(as_author):
    Path("results/plugins/mine.py").write_text(PLUGIN_SOURCE + "# changed\n")
    with pytest.raises(bench.UserError, match="trust=True"):
        run("results")
    assert not Path("imported").exists()


def test_installed_module_needs_trust_unless_given_as_an_option():
    reference = "sklearn.naive_bayes:GaussianNB"
    config = tomllib.loads(Path("results/suite.toml").read_text())
    config["model"]["mine"]["use"] = reference
    Path("results/suite.toml").write_text(tomli_w.dumps(config))
    with pytest.raises(bench.UserError, match=f"runs the code of '{reference}'"):
        run("results")
    assert set(run("results", models={"mine": reference}).runs.status) == {"ok"}


def test_results_derived_without_trust_do_not_gain_it():
    derived = run("results", models="linear", out="derived")
    assert not derived.create_plugin_registry().trust


def test_shipped_plugins_need_no_trust_unless_changed():
    files = [*ROOT.glob("reports/*/plugins/*.py"), *ROOT.glob("suites/*.py")]
    assert files
    with isolate_plugin_imports():
        for file in files:
            name = "brier" if file.stem == "study_models" else "plain_table"
            Path(file.name).write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
            assert callable(
                PluginRegistry(Path(), trust=False).resolve(f"{file.name}:{name}").load()
            )
            Path(file.name).write_bytes(file.read_bytes() + b"# changed\n")
            with pytest.raises(bench.UserError, match="trust=True"):
                PluginRegistry(Path(), trust=False).resolve(f"{file.name}:{name}")
