import pkgutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bench import catalog
from bench.metrics import METRICS
from bench.models.base import Rows, Training
from bench.models.contract import check_model
from bench.models.factory import build_model
from bench.plugins import PluginRegistry
from support import BOOSTERS, encode_features, make_table

CLASS_COUNTS = {"binary": 2, "multiclass": 3, "regression": 0}


def make_model(name, task):
    plugin = PluginRegistry(Path()).resolve(catalog.resolve_model_reference(name, task))
    return build_model(plugin, task, CLASS_COUNTS[task])


def make_rows(task):
    frame = make_table(task)
    y = frame.y.to_numpy() if task == "regression" else np.unique(frame.y, return_inverse=True)[1]
    return Rows(encode_features(frame).to_numpy(), (3,), y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task"),
    [(name, task) for name in BOOSTERS for task in CLASS_COUNTS]
    + [(name, "multiclass") for name in ("logistic", "svc", "knn", "decision_tree")]
    + [(name, "binary") for name in ("svc", "random_forest", "hist_gradient_boosting")]
    + [(name, "regression") for name in ("svc", "knn", "gradient_boosting")],
)
def test_built_in_model_passes_contract(name, task):
    check_model(make_model(name, task))


def test_contract_rejects_model_that_ignores_best_round():
    class KeepsAllRounds(pkgutil.resolve_name(catalog.BOOSTERS["xgboost"])):
        def fit(self, prepared, training):
            return super().fit(prepared, replace(training, keep_best=False))

    with pytest.raises(AssertionError, match=r"`rounds` and `len\(curve\)` must be"):
        check_model(KeepsAllRounds("binary", 2))


@pytest.mark.parametrize("task", CLASS_COUNTS)
@pytest.mark.parametrize("name", BOOSTERS)
@pytest.mark.slow
def test_default_space_dimensions_change_predictions(name, task):
    model, rows = make_model(name, task), make_rows(task)

    def fit_and_predict(parameter, value):
        training = Training({model.parameters.names[parameter]: value}, rounds=15)
        return model.fit(model.prepare(rows, None, training), training).predict(rows)

    default = model.fit(model.prepare(rows, None, Training({})), Training({}, 15)).predict(rows)
    for parameter, dimension in model.space.items():
        first, *others = (fit_and_predict(parameter, value) for value in dimension.points(2))
        assert not np.allclose(first, others[0] if others else default), parameter


@pytest.mark.parametrize(("name", "trees"), [("xgboost", 30), ("lightgbm", 30), ("catboost", 10)])
def test_tree_count_comes_from_booster(name, trees):
    model, training = make_model(name, "multiclass"), Training({}, rounds=10)
    assert (
        model.fit(model.prepare(make_rows("multiclass"), None, training), training).trees == trees
    )


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("xgboost", "count:poisson"),
        ("lightgbm", "poisson"),
        ("catboost", "Poisson"),
        ("catboost", "Tweedie:variance_power=1.5"),
    ],
)
def test_log_link_curve_uses_prediction_scale(name, loss):
    model, rows = make_model(name, "regression"), make_rows("regression")
    rows, rmse = replace(rows, y=np.exp(rows.y / 4)), METRICS["rmse"]
    training = Training({model.parameters.names["objective"]: loss}, rounds=30, watch=rmse)
    fitted = model.fit(model.prepare(rows, rows, training), training)
    assert fitted.curve[-1] == pytest.approx(rmse.score(rows.y, fitted.predict(rows)), rel=1e-4)
    assert fitted.curve[-1] < fitted.curve[0]


def test_tree_count_excludes_rounds_without_split():
    model, training = (
        make_model("lightgbm", "binary"),
        Training({"min_data_in_leaf": 999}, rounds=20),
    )
    assert model.fit(model.prepare(make_rows("binary"), None, training), training).trees == 1
