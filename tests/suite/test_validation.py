"""An invalid suite is rejected before training, with the key and a fix."""

import re
from pathlib import Path

import pytest

import bench
from bench import catalog
from support import make_suite, make_table, run_cli, write_suite


def configure_model(name, **keys):
    return {"models": [name], "model": {name: keys}}


def configure_optimizer(name, **keys):
    return {"optimizers": [name], "optimizer": {name: keys}}


HUGE_SPACE = {
    name: {"low": 0.001, "high": 1, "step": 0.001} for name in ("eta", "gamma", "alpha", "lambda")
}
INVALID_CONFIGS = [
    ({"modles": ["x"]}, "modles: unknown key .*'models'"),
    ({"models": ["lightbgm"]}, "unknown model 'lightbgm'; did you mean 'lightgbm'"),
    ({"metric": "rmse"}, "'rmse' does not suit a binary task"),
    ({"metric": "acuracy"}, "did you mean 'accuracy'"),
    ({"seeds": [1, 1]}, "seeds: must have unique items, got 1 twice"),
    ({"budget": {"trials": "3"}}, "budget.trials: must be a valid integer, got '3'"),
    (
        {"protocol": {"outer": {"folds": 5, "holdout": 0.2}}},
        "exactly one of.*got folds = 5, holdout = 0.2",
    ),
    ({"protocol": {"outer": {"folds": 3, "gap": 2}}}, "gap = 2 does nothing"),
    ({"protocol": {"outer": {"column": "colour", "test": "rde"}}}, "did you mean 'red'"),
    ({"dataset": {"target": "Y"}}, "unknown column 'Y'; did you mean 'y'"),
    ({"dataset": {"drop": ["nois"]}}, "drop: .*did you mean 'noise'"),
    ({"dataset": {"drop": ["y"]}}, "both target and drop"),
    ({"dataset": {"positive": "yess"}}, "did you mean 'yes'"),
    ({"dataset": {"path": "gone.csv"}}, "gone.csv: no such file"),
    ({"dataset": {"weight": "a"}}, "weight: none may be negative"),
    ({"dataset": {"time": "colour"}}, "must hold dates or numbers"),
    ({"dataset": {"recipe": "gone.py:Recipe"}}, "cannot be loaded"),
    (
        configure_model("xgboost", params={"n_estimetors": 9}),
        r"n_estimetors: .*given 9.*'n_estimators'",
    ),
    (configure_model("lightgbm", params={"n_estimetors": 9}), "did you mean 'n_estimators'"),
    (configure_model("catboost", space={"dept": [3, 4]}), "space.dept: .*did you mean 'depth'"),
    (configure_model("logistic", params={"c": 1}), "did you mean 'C'"),
    (configure_model("logistic", params={"C": -1}), "logistic refuses"),
    (configure_model("logistic", early_stopping=5), "is for boosters"),
    (
        configure_model("xgboost", params={"eta": 0.1, "learning_rate": 0.2}),
        "another name of the same",
    ),
    (
        configure_model("xgboost", params={"eta": 0.1}, space={"learning_rate": [0.2]}),
        "params fixes eta",
    ),
    (configure_model("xgboost", params={"huber_slope": 0.1}), "huber_slope: it does nothing"),
    (configure_model("xgboost", params={"max_depth": 2.5}), "expected a whole number"),
    (configure_model("xgboost", params={"subsample": 7}), "xgboost refuses"),
    (configure_model("xgboost", params={"random_state": 1}), "set the model's `seed`"),
    (
        configure_model("xgboost", params={"objective": "binary:logitraw"}),
        "does not give the predictions",
    ),
    (configure_model("xgboost", params={"n_estimators": 9}, keep="last"), "does nothing without"),
    (configure_model("xgboost", params={"class_weight": {"yse": 2}}), "did you mean 'yes'"),
    (
        configure_model("xgboost", space={"eta": {"low": 0.3, "high": 0.1}}),
        "`low` must be less than `high`, got low = 0.3, high = 0.1",
    ),
    (
        configure_model("xgboost", space={"eta": {"choices": [0.1], "when": {"x": 1}}}),
        "unknown parameter 'x'",
    ),
    (configure_model("xgboost", space={}), "no `space` to search"),
    (configure_model("xgboost", params={"rate_drop": 0.1}), "does nothing|cannot stop early"),
    (configure_model("lightgbm", params={"boosting": "dart"}), "cannot stop early"),
    (
        configure_model("lightgbm", space={"boosting": ["gbdt", "goss"], "subsample": [0.5]}),
        "`when`",
    ),
    (configure_model("catboost", params={"min_data_in_leaf": 5}), "it needs grow_policy"),
    (configure_optimizer("optuna", startpu=3), "startpu: unknown option .*'startup'"),
    (configure_optimizer("optuna", startup=0), "`startup` must be a trial count"),
    (configure_optimizer("optuna", startup=3), "leaves none of the budget"),
    (configure_optimizer("optuna", startup="portfolio"), "leaves none of the budget"),
    ({"models": ["knn"], "optimizers": ["portfolio"]}, "has no portfolio"),
    ({"optimizers": ["grid", "random"], "budget": {}}, "1,458 points.*give all a budget"),
    ({"ensemble": {"e": {"use": "mean", "members": ["a/b", "c/d"]}}}, "unless `ensembles`"),
    (configure_model("knn", params={"class_weight": "balanced"}), "takes no row or class weights"),
    (
        configure_model("xgboost", params={"monotone_constraints": [1, 0]}),
        "a value for each of .*'colour'",
    ),
    (configure_optimizer("default", seed=1), "draws no random numbers"),
    (
        configure_model("xgboost", space=HUGE_SPACE) | {"optimizers": ["grid"], "budget": {}},
        "1,000,000,000,000",
    ),
    ({"seeds": list(range(60_000))}, "120,000 runs, and the limit is 100,000"),
    ({"expect": [{"entry": "lightgbm/randon", "reaches": 0.5}]}, "'lightgbm/random'"),
    ({"part": [{"name": "b", "metric": "aux"}]}, "part 'b': metric"),
]


@pytest.mark.parametrize(
    ("keys", "message"), INVALID_CONFIGS, ids=[text for _, text in INVALID_CONFIGS]
)
def test_validation_error_names_file_and_cause(csv, keys, message):
    with pytest.raises(bench.UserError) as raised:
        bench.dry_run(write_suite(make_suite(**keys)))
    assert str(raised.value).startswith("suite_file.toml: ")
    assert re.search(message, str(raised.value)), raised.value


@pytest.mark.slow
@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost"])
def test_cuda_is_rejected_without_gpu(csv, monkeypatch, name):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")  # It is read on first use, not on import.
    suite_path = write_suite(make_suite(**configure_model(name, params={"device": "cuda"})))
    process = run_cli("run", suite_path, status=2)
    assert re.search(f"{name} refuses.*(GPU|CUDA)", process.stderr)


@pytest.mark.slow
def test_cli_exits_2_and_writes_nothing(csv):
    suite_path = write_suite(make_suite(**configure_model("xgboost", params={"n_estimetors": 9})))
    assert "did you mean 'n_estimators'" in run_cli("run", suite_path, status=2).stderr
    assert "--target" in run_cli("run", csv, status=2).stderr
    assert "did you mean 'smoke'" in run_cli("run", "smok", status=2).stderr
    assert not Path("results").exists()


def test_range_type_follows_parameter_type(csv):
    space = {"reg_alpha": {"low": 0, "high": 1}, "max_depth": {"low": 2.0, "high": 4.0}}
    plan = bench.dry_run(make_suite(**configure_model("xgboost", space=space)))
    resolved_space = plan.attrs["suite"].part[0].model["xgboost"].space
    assert (resolved_space["reg_alpha"].is_integer, resolved_space["max_depth"].is_integer) == (
        False,
        True,
    )


def test_fixed_param_may_depend_on_default_space(csv):
    config = make_suite(**configure_model("lightgbm", params={"subsample_freq": 5}))
    assert len(bench.dry_run(config)) == 1
    with pytest.raises(bench.UserError, match="it needs subsample"):
        bench.dry_run(config | {"optimizers": ["default"]})


def test_fixed_params_are_removed_from_default_space(csv):
    plan = bench.dry_run(
        make_suite(**configure_model("lightgbm", params={"eta": 0.1, "boosting": "goss"}))
    )
    resolved_space = plan.attrs["suite"].part[0].model["lightgbm"].space
    assert list(resolved_space) == [
        "num_leaves",
        "min_child_samples",
        "colsample_bytree",
        "reg_lambda",
        "extra_trees",
    ]


def test_table_options_are_validated():
    with pytest.raises(bench.UserError, match="did you mean 'trials'"):
        bench.run(make_table(), target="y", trails=3)
    with pytest.raises(bench.UserError, match="needs a target"):
        bench.run(make_table())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted(catalog.list_suites().keys() - {"tabarena-caravan", "standard", "optimizers"})
)
def test_built_in_suite_can_be_planned(name):
    assert bench.dry_run(name, workers=1).runs.min() > 0
