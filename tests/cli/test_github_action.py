"""The shell steps of the GitHub Action and of the example workflow, in an unrelated repository."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support import ROOT, make_suite, make_table, run, write_suite

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
WORKFLOW_STEPS = yaml.safe_load((ROOT / "examples/gate.yml").read_text())["jobs"]["gate"]["steps"]
METRIC = "def compute_error(y, prediction):\n    return abs(y - prediction).mean()\n"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The example runs on Linux.")


def run_step(step, inputs=None, **variables):
    """Run a step as GitHub's `shell: bash` does, with the action's inputs substituted."""
    values = {name: spec.get("default") for name, spec in ACTION["inputs"].items()} | (inputs or {})
    for name, expression in step.get("env", {}).items():
        variables[name] = values[expression.removeprefix("${{ inputs.").removesuffix(" }}")]
    runner_directory = Path("runner").absolute()
    runner_directory.mkdir(exist_ok=True)
    variables |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RUNNER_TEMP": str(runner_directory),
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_OUTPUT": str(runner_directory / "output"),
        "GITHUB_STEP_SUMMARY": str(runner_directory / "summary"),
    }
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.slow
def test_gate_step_passes_new_rows_and_fails_a_regression():
    inputs = next(step["with"] for step in WORKFLOW_STEPS if step.get("id") == "gate")
    step = next(step for step in ACTION["runs"]["steps"] if step.get("id") == "gate")
    Path("metric.py").write_text(METRIC)
    metric = {"error_rate": {"use": "metric.py:compute_error", "better": "lower"}}
    config = make_suite(optimizers=["default"], custom_metric=metric, report={"explain": False})
    make_table().to_csv("data.csv", index=False)
    run(write_suite(config, inputs["suite"]), out=inputs["baseline"])
    fresh_runner = {"BOOSTBENCH_STATE": str(Path("state").absolute())}

    make_table(rows=330).to_csv("data.csv", index=False)
    passed = run_step(step, inputs, **fresh_runner)
    assert passed.returncode == 0, passed.stderr
    assert "30 rows added" in Path("runner/summary").read_text()
    assert "was run again on the new data" in passed.stdout

    config["dataset"]["data"]["drop"] = ["a", "b"]
    write_suite(config, inputs["suite"])
    failed = run_step(step, inputs | {"arguments": "--workers 1 --strict"}, **fresh_runner)
    assert failed.returncode == 1, failed.stderr
    outputs = dict(line.split("=") for line in Path("runner/output").read_text().splitlines())
    assert Path(outputs["comment"]).read_text().startswith("## The gate failed")
    assert Path(outputs["results"], "runs.csv").exists()


@pytest.mark.parametrize("requirements", ["", "requirements.txt"])
def test_install_step_installs_the_action_and_not_the_repository(requirements):
    """A stub of pip prints its arguments, because a real installation takes minutes."""
    Path("pip.py").write_text("import sys\nprint(*sys.argv[1:], sep='\\n')\n")
    stdout = run_step(ACTION["runs"]["steps"][0], {"requirements": requirements}).stdout
    *_, version_file, package = stdout.splitlines()
    assert (version_file, package) == (requirements or str(ROOT / "constraints.txt"), str(ROOT))


def test_workflow_requires_the_repository_variable():
    assert run_step(WORKFLOW_STEPS[0], BOOSTBENCH_REPOSITORY="owner/name").returncode == 0
    assert "OWNER/NAME" in run_step(WORKFLOW_STEPS[0], BOOSTBENCH_REPOSITORY="").stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason="It needs actionlint.")
def test_workflows_pass_actionlint():
    subprocess.run(["actionlint"], cwd=ROOT, check=True)
    subprocess.run(["git", "init", "--quiet"], check=True)
    Path(".boostbench").symlink_to(ROOT)
    Path(".github/workflows").mkdir(parents=True)
    shutil.copy(ROOT / "examples/gate.yml", ".github/workflows")
    subprocess.run(["actionlint"], check=True)
