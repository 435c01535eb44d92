"""A grid on a million rows on one GPU, against `GridSearchCV` on the same GPU."""

import json
import shutil
from pathlib import Path

import pytest

import bench
from workloads import PLAIN_SCRIPTS, build_suite, generate_table

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA GPU")
GRIDS = {
    "xgboost": {"max_depth": [4, 6, 8], "min_child_weight": [1, 10]},
    "catboost": {"depth": [4, 6, 8]},
}


@pytest.mark.parametrize("name", GRIDS)
def test_gpu_grid_against_grid_search_cv(timer, name):
    grid = dict(
        sorted((GRIDS[name] | {"learning_rate": [0.1, 0.3], "n_estimators": [200]}).items())
    )
    config = build_suite(generate_table(1_000_000, 30), entries=[f"{name}/grid"])
    model = {name: {"params": {"device": "cuda"}, "space": grid}}
    harness = timer.run_suite(config | {"protocol": {"outer": "none"}, "model": model})
    script = PLAIN_SCRIPTS / "grid_search.py"
    plain = timer.run_python(script, name, json.dumps(grid), "plain.json", "cuda")
    expected = json.loads(Path("plain.json").read_text())
    timer.add_summary_row(
        f"{name} grid of {len(expected)} on 1,000,000 × 30 on a GPU, against GridSearchCV",
        f"{plain.seconds / harness.seconds:.2f}× "
        f"({harness.seconds:.0f} s against {plain.seconds:.0f} s)",
        "at least 2×",
    )
    assert list(bench.load("out").trials.cv_score) == pytest.approx(expected, abs=1e-3)
