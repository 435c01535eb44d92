"""Installation from a wheel and from the committed git tree, for `tox -e installed`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
UV = [sys.executable, "-m", "uv", "-q"]
PREINSTALLED_PACKAGES = {
    "colab": ["pandas==2.2.*", "scikit-learn==1.6.*", "numpy==2.1.*", "pyarrow==23.*"],
    "autogluon": ["autogluon.tabular[catboost,lightgbm,xgboost]"],
}
PINNED_PACKAGES = ["pandas", "scikit-learn", "numpy", "pyarrow"]
TABLE_SCRIPT = """
from sklearn.datasets import load_wine
load_wine(as_frame=True).frame.to_csv("wine.csv", index=False)
"""
REPLAY_SUITE = (
    'replay = "standard"\nmodels = ["lightgbm"]\noptimizers = ["random", "optuna"]\nseeds = 2\n'
)
AUTOGLUON_SCRIPT = """
import bench, pandas
from autogluon.tabular import TabularPredictor
frame = pandas.read_csv("wine.csv")
predictor = TabularPredictor("target", verbosity=0)
predictor.fit(frame, hyperparameters={"XGB": {}, "GBM": {}})
assert (predictor.predict(frame) == bench.load_model("model").predict(frame)).mean() > 0.9
"""
STANDALONE_SCRIPT = """
import subprocess, sys
from itertools import product
from pathlib import Path
tests_directory, *uv = sys.argv[1:]
sys.path.append(tests_directory)
import export_support as support
support.export_models(Path.cwd())
for kind, task in product(support.KINDS, support.TASKS):
    model = Path(f"{kind}_{task}")
    environment = f"env_{hash((model / 'requirements.txt').read_text()):x}"
    if not Path(environment).exists():
        subprocess.check_call([*uv, "venv", "--python", sys.executable, environment])
        requirements = ["--python", environment, "-r", model / "requirements.txt"]
        subprocess.check_call([*uv, "pip", "install", *requirements])
    python = [f"{environment}/bin/python", "-E"]
    support.assert_script_matches_boostbench(python, model, Path(f"{task}_new.csv"))
"""


def run_command(*command):
    process = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def get_versions():
    packages = json.loads(
        run_command(*UV[:-1], "pip", "list", "--python", "env", "--format", "json")
    )
    return {
        package["name"]: package["version"]
        for package in packages
        if package["name"] in PINNED_PACKAGES
    }


@pytest.mark.parametrize(("source", "environment"), [("wheel", "colab"), ("git", "autogluon")])
def test_installation_upgrades_nothing_and_runs_each_workflow(
    tmp_path, monkeypatch, source, environment
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BOOSTBENCH_CACHE", "cache")
    package = f"boostbench @ git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command(*UV, "build", "--wheel", "--out-dir", "dist", ROOT)
        (package,) = Path("dist").glob("*.whl")
    run_command(*UV, "venv", "--python", sys.executable, "env")
    run_command(*UV, "pip", "install", "--python", "env", *PREINSTALLED_PACKAGES[environment])
    expected_versions = get_versions()
    run_command(*UV, "pip", "install", "--python", "env", package)
    run_command(*UV, "pip", "check", "--python", "env")
    assert get_versions() == expected_versions

    python, command = "env/bin/python", "env/bin/boostbench"
    run_command(python, "-c", TABLE_SCRIPT)
    assert "all/blend" in run_command(
        command, "run", "wine.csv", "--target", "target", "--folds", 2
    )
    run_command(command, "export", "results/wine", "--out", "model")
    assert "178" in run_command(command, "predict", "model", "wine.csv", "--out", "scored.csv")
    Path("replay.toml").write_text(REPLAY_SUITE)
    assert "lowest inner loss" in run_command(command, "run", "replay.toml", "--trials", 5)
    for name in ("wine", "replay"):
        run_command(command, "report", f"results/{name}", "--html", "page.html")
        assert "Plotly.react" in Path("page.html").read_text(encoding="utf-8")
    if environment == "autogluon":
        run_command(python, "-c", AUTOGLUON_SCRIPT)
    else:  # Each export's predict.py runs in a new environment that has only its requirements.
        run_command(python, "-c", STANDALONE_SCRIPT, ROOT / "tests", *UV)
