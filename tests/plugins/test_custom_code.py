"""Custom optimizers, models, objectives, metrics and recipes."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from bench import catalog
from bench.optimizers.contract import check_optimizer
from bench.plugins import PluginRegistry, isolate_plugin_imports
from support import BOOSTERS, ROOT, make_suite, make_table, run

STUDY_MODELS = catalog.list_suites()["smoke"].parent / "study_models.py"
LAST_HALF = {"outer": {"holdout": 0.5, "shuffle": False}}


def pivot_predictions(results):
    return results.predictions.pivot(index="row", columns="model", values="prediction")


@pytest.mark.slow
def test_documented_optimizer_passes_contract_and_runs(csv):
    page = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(# hill_climb.py.*?)```", page, re.DOTALL)[1]
    Path("hill_climb.py").write_text(code)
    with isolate_plugin_imports():
        check_optimizer(PluginRegistry(Path()).resolve("hill_climb.py:HillClimb").load())
    custom = {"climb": {"use": "hill_climb.py:HillClimb", "changes": 2}}
    results = run(make_suite(optimizers=["climb"], optimizer=custom, budget={"trials": 6}))
    assert (set(results.runs.status), results.trials.params.nunique() > 5) == ({"ok"}, True)


@pytest.mark.slow
def test_invalid_optimizer_fails_only_its_runs(csv):
    Path("wild.py").write_text(
        "from bench.optimizers.base import Proposal\n"
        "class Wild:\n"
        "    def __init__(self, problem): pass\n"
        "    def ask(self): return Proposal({'num_leaves': 100_000})\n"
        "    def tell(self, trial, losses): pass\n"
    )
    custom = {"wild": {"use": "wild.py:Wild"}}
    runs = bench.run(make_suite(optimizers=["default", "wild"], optimizer=custom)).runs
    assert list(runs.status) == ["ok", "ok", "failed", "failed"]
    assert "num_leaves = 100000, outside the space" in runs.error[2]


@pytest.mark.slow
def test_edited_dependency_invalidates_cached_fits(csv):
    Path("mine.py").write_text(
        "from sklearn.dummy import DummyClassifier\n"
        "class Mine(DummyClassifier):\n"
        "    def predict_proba(self, X):\n"
        "        from parts.share import SHARE\n"
        "        return [[1 - SHARE, SHARE]] * len(X)\n"
    )
    Path("parts").mkdir()
    config = make_suite(models=["m"], optimizers=["default"], model={"m": {"use": "mine.py:Mine"}})
    for share in (0.25, 0.75):
        Path("parts/share.py").write_text(f"SHARE = {share}")
        assert bench.dry_run(config).cached.sum() == 0
        assert set(bench.run(config).predictions.prediction) == {share}


@pytest.mark.slow
def test_custom_objective_metric_and_offset_match_built_ins():
    frame = make_table().assign(start=0.1)
    frame.to_csv("data.csv", index=False)
    custom = {"objective": f"{STUDY_MODELS}:log_loss_gradients", "stop_metric": "brier"}
    models = {f"custom_{name}": {"use": name, "early_stopping": 3, **custom} for name in BOOSTERS}
    models |= {name: {"early_stopping": 3, "stop_metric": "brier"} for name in BOOSTERS}
    brier = {"brier": {"use": f"{STUDY_MODELS}:brier", "better": "lower"}}
    config = make_suite({"offset": "start"}, LAST_HALF, models=list(models), optimizers=["default"])
    results = run(config | {"model": models, "custom_metric": brier, "metric": "brier"})
    predictions = pivot_predictions(results)
    for name in ("xgboost", "lightgbm"):
        np.testing.assert_allclose(predictions[f"custom_{name}"], predictions[name], atol=1e-5)
    errors = predictions.sub(frame.y[150:] == "yes", axis="index") ** 2
    assert results.runs.set_index("model").brier.to_dict() == pytest.approx(errors.mean().to_dict())
    assert errors.mean().max() < 0.2
    assert results.leaderboard.brier.is_monotonic_increasing


@pytest.mark.slow
def test_recipe_does_not_change_splits():
    recipe = f"{STUDY_MODELS.parent / 'titanic_features.py'}:Engineered"
    engineered = {"use": "titanic", "drop": ["PassengerId"], "recipe": recipe}
    config = make_suite(datasets=["titanic", "engineered"], optimizers=["default"])
    results = run(config | {"dataset": {"engineered": engineered}}, out="out")
    original, transformed = results.manifest.datasets
    assert original.splits == transformed.splits
    assert "Title" in set(results.importances.query("dataset == 'engineered'").feature)
    assert " vs titanic: " in Path("out/README.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_titanic_family_flags_exclude_label_of_same_row():
    train = pd.read_csv(catalog.datasets()["titanic"] / "train.csv.gz")
    flags, y = ["WomanDied", "ManSurvived"], train.Survived.to_numpy()
    with isolate_plugin_imports():
        plugins = PluginRegistry(STUDY_MODELS.parent)
        recipe = plugins.resolve("titanic_features.py:Engineered").load()
        leak_free = recipe().fit_transform(train, y)[flags]
        leaky = plugins.resolve("titanic_features.py:leaky_table").load()()[flags]
        changed = np.flatnonzero((leak_free != leaky).any(axis=1))
        for row in changed[:5]:
            flipped = np.where(train.index == row, 1 - y, y)
            assert recipe().fit_transform(train, flipped)[flags].loc[row].equals(leak_free.loc[row])
    assert len(changed) > 5
    assert leak_free.any().all()
