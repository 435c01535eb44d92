"""An Optuna study or a fitted search gives an entry with its best parameters."""

import json

import optuna
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import bench
from support import get_summary, make_table, run

FRAME = make_table()
X, y = FRAME[["a", "noise"]], FRAME.y


@pytest.fixture(scope="module")
def study():
    study = optuna.create_study(sampler=optuna.samplers.GridSampler({"num_leaves": [9, 3, 5]}))
    study.optimize(lambda trial: trial.suggest_int("num_leaves", 2, 9))
    return study


@pytest.fixture(scope="module")
def search():
    return GridSearchCV(LogisticRegression(), {"C": [1e-4, 0.5]}, cv=2).fit(X, y)


@pytest.mark.slow
def test_fitted_search_scores_like_its_best_estimator_and_is_flagged(search):
    results = run(X, y, models={"grid": search}, outer=KFold(2), metric="logloss")
    expected = cross_val_score(search.best_estimator_, X, y, cv=KFold(2), scoring="neg_log_loss")
    assert list(results.runs.logloss) == pytest.approx(-expected)
    assert json.loads(results.runs.params[0]) == {"C": 0.5}
    assert "may be optimistic" in get_summary(results)
    assert "grid/default ¶" in repr(results)
    assert results.leaderboard.optimistic.all()
    assert (
        bench.export_model(results, "model", objects={"grid": search}, debug=True).estimate[
            "held_out"
        ]
        is False
    )
    assert "¶ has parameters from an earlier search" in repr(results)


def test_study_is_one_entry_that_default_blend_excludes(study, search):
    models = {
        "lightgbm": "lightgbm",
        "study": {"use": "lightgbm", "params": study},
        "nested": clone(search),
    }
    part = bench.dry_run(X, y, models=models).attrs["suite"].part[0]
    assert part.model["study"].params == {"num_leaves": 3}
    assert [str(entry) for entry in part.all_entries if part.is_pretuned(entry)] == [
        "study/default"
    ]
    assert part.list_members("all") == ["lightgbm/stopped", "lightgbm/race", "nested/default"]


def test_study_under_built_in_name_is_not_searched_again(study):
    plan = bench.dry_run(X, y, models={"lightgbm": study}, optimizers=["random", "optuna"])
    assert list(plan.entry) == ["lightgbm/default"]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([optuna.create_study()], "does not record its model"),
        ({"lightgbm": optuna.create_study()}, "a completed trial"),
        ({"lightgbm": optuna.create_study(directions=["minimize"] * 2)}, "one objective"),
    ],
)
def test_unusable_study_is_rejected(models, message):
    with pytest.raises(bench.UserError, match=message):
        bench.dry_run(X, y, models=models)
