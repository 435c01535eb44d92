"""The versions, source hash and processor that are recorded and that key the cache."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import xgboost

import bench
from bench import environment
from support import ROOT, make_suite, make_table, run


@pytest.mark.slow
def test_fit_code_covers_all_modules_that_trainer_imports():
    script = """import sys, bench.execution.trainer, bench.models.xgboost, bench.models.lightgbm
import bench.models.catboost, bench.models.sklearn
print(*(m.__file__ for name, m in sys.modules.items() if name.startswith("bench.")), sep="\\n")"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    package = Path(bench.__file__).parent
    hashed = {file for pattern in environment.FIT_CODE.split() for file in package.glob(pattern)}
    unhashed = {
        Path(file).relative_to(package).as_posix() for file in {*map(Path, loaded)} - hashed
    }
    exempt_prefixes = ("catalog", "hashing", "errors", "plugins/", "suite/", "timing")
    exempt_prefixes += ("execution/resources", "execution/steps")
    assert {
        f for f in unhashed if not f.startswith(exempt_prefixes) and "__init__" not in f
    } == set()
    assert ROOT / "bench/optimizers/race.py" not in hashed


@pytest.mark.slow
def test_cache_misses_after_change_of_data_library_code_or_processor(csv, monkeypatch):
    run(make_suite())
    assert bench.dry_run(make_suite()).cached.sum() == 14
    changes = {
        "_get_imported_version": lambda name: "0",
        "hash_source_files": lambda *_: "edited",
        "get_cpu_name": lambda: "x",
    }
    for name, changed in changes.items():
        with monkeypatch.context() as patch:
            patch.setattr(environment, name, changed)
            assert bench.dry_run(make_suite()).cached.sum() == 0
    frame = make_table()
    frame.loc[0, "a"] += 0.001
    frame.to_csv(csv, index=False)
    assert bench.dry_run(make_suite()).cached.sum() == 0


def test_imported_version_is_recorded_and_keys_cache(csv, monkeypatch):
    config = make_suite(models=["xgboost"], optimizers=["default"])
    assert run(config).manifest.libraries["xgboost"] == xgboost.__version__
    monkeypatch.setattr(xgboost, "__version__", "9.9")
    assert bench.dry_run(config).cached.sum() == 0


@pytest.mark.slow
def test_xgboost_build_is_recorded_and_keys_cache(csv, monkeypatch):
    config, size = (
        make_suite(models=["xgboost"]),
        Path(xgboost.build_info()["libxgboost"]).stat().st_size,
    )
    assert bench.run(config, workers=1).manifest.libraries["libxgboost"] == f"of {size} bytes"
    assert bench.dry_run(config).cached.sum() > 0
    monkeypatch.setattr(environment, "identify_builds", lambda: {"libxgboost": "of 1 bytes"})
    assert bench.dry_run(config).cached.sum() == 0


def test_package_requires_standard_xgboost_and_lists_dataset_licenses():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert [name for name in project["dependencies"] if "xgboost" in name] == ["xgboost>=3.2"]
    license_files = [file for pattern in project["license-files"] for file in ROOT.glob(pattern)]
    assert ROOT / "datasets/caravan/README.md" in license_files
    assert project["license"] != "MIT"
