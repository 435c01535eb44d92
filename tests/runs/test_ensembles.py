"""Blends, means, votes and stacks."""

import json

import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import bench
from bench.analysis.diagnostics import get_final_configs
from bench.analysis.leaderboard import build_leaderboards
from support import (
    BOOSTERS,
    get_prediction_hashes,
    make_suite,
    make_table,
    run,
)

BLEND = {"ensembles": ["all"], "ensemble": {"all": {"use": "blend", "picks": 5}}}
FIXED_SPLIT = {"outer": {"column": "side", "test": "test"}}
LAST_HALF = {"outer": {"holdout": 0.5, "shuffle": False}}


def make_split_table(task="binary"):
    return make_table(task).assign(side=np.where(np.arange(300) % 3, "train", "test"))


def get_blend_row(results):
    return results.runs.query("model == 'all'").iloc[0]


def pivot_predictions(results):
    return results.predictions.pivot(index="row", columns="model", values="prediction")


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.slow
def test_blend_equals_weighted_mean_of_components(task):
    make_split_table(task).to_csv("data.csv", index=False)
    config = make_suite(protocol=FIXED_SPLIT, models=BOOSTERS, entries=["linear/default"])
    results = run(config | BLEND | {"seeds": [3]})
    (leaderboard,) = build_leaderboards(results)
    picks = get_final_configs(leaderboard, leaderboard.entries[-1])
    assert sum(pick.weight for pick in picks.values()) == 5

    component_models = {name: pick.model_config for name, pick in picks.items()}
    alone = run(
        make_suite(
            protocol=FIXED_SPLIT,
            models=list(component_models),
            optimizers=["default"],
            model=component_models,
        )
    )
    column = "probabilities" if task == "multiclass" else "prediction"
    component_predictions = [
        np.stack(alone.predictions.query("model == @name")[column].tolist()) for name in picks
    ]
    blended = np.stack(results.predictions.query("model == 'all'")[column].tolist())
    expected = np.average(
        component_predictions, axis=0, weights=[pick.weight for pick in picks.values()]
    )
    np.testing.assert_allclose(blended, expected, rtol=1e-6)
    assert results.runs.trees.fillna(0).iloc[-1] == alone.runs.trees.sum()
    search_seconds = results.trials.seconds.sum()
    assert get_blend_row(results).seconds > search_seconds


@pytest.mark.slow
def test_blend_ignores_test_labels_and_prefers_better_trial():
    frame = make_split_table()
    stumps = {"params": {"n_estimators": 1, "learning_rate": 0.001}}
    models = {"weak": {"use": "lightgbm", **stumps}, "good": {"use": "linear"}}
    config = make_suite(
        protocol=FIXED_SPLIT | {"threshold": "f1"}, models=list(models), optimizers=["default"]
    )
    blend_rows = []
    for _ in range(2):
        frame.to_csv("data.csv", index=False)
        blend_rows.append(get_blend_row(run(config | BLEND | {"model": models})))
        frame.loc[frame.side == "test", "y"] = frame.y.map({"yes": "no", "no": "yes"})
    for column in ("predictions_sha256", "threshold", "params"):
        assert blend_rows[0][column] == blend_rows[1][column]
    first = json.loads(blend_rows[0].params)["picked"][0]
    assert (first["entry"], first["weight"] >= 4) == ("good/default", True)


def test_blend_refits_repeated_pick_with_lower_rate_and_new_seed(csv):
    model = {"lightgbm": {"params": {"learning_rate": 0.2, "subsample": 0.5}}}
    results = run(make_suite(optimizers=["stopped"], model=model) | BLEND)
    picks = json.loads(get_blend_row(results).params)["picked"]
    assert len({pick["seed"] for pick in picks}) == 5
    assert {pick["choice"]["params"]["learning_rate"] for pick in picks} == {0.1}
    assert picks[0]["choice"]["rounds"] == round(2 * 1.4 * results.runs.rounds[0])


@pytest.mark.slow
def test_blend_verifies_and_refits_from_stored_components(csv):
    config = make_suite(protocol={"threshold": "f1"}, models=["lightgbm", "xgboost"]) | BLEND
    results = run(config)
    assert bench.verify(results, workers=1).passed
    refitted = run(config, params_from=results, cache=False)
    assert refitted.trials.empty
    assert get_prediction_hashes(refitted) == get_prediction_hashes(results)
    assert list(refitted.runs.threshold) == list(results.runs.threshold)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"protocol": {"outer": "none"}}, "a blend needs an outer split"),
        ({"ensemble": {"all": {"use": "blend", "seeds": [1, 2]}}}, "takes no seeds"),
        ({"ensemble": {"all": {"use": "mean", "picks": 3}}}, "are for a blend"),
    ],
)
def test_invalid_blend_is_rejected(csv, change, message):
    with pytest.raises(bench.UserError, match=message):
        run(make_suite() | BLEND | change)


@pytest.mark.slow
@pytest.mark.parametrize(("deficit", "winner"), [(0.0001, "all/blend"), (0.2, "lightgbm/random")])
def test_blend_is_recommended_unless_significantly_worse(csv, deficit, winner):
    results = run(make_suite() | BLEND)
    is_blend = results.runs.model == "all"
    results.runs.loc[is_blend, "auc"] = results.runs.auc[~is_blend].to_numpy() - deficit
    assert results.leaderboard.entry[0] == "lightgbm/random"
    assert results.model(debug=True).exported.metadata.entry == winner
    assert f"Recommendation: {winner}." in repr(results)


@pytest.mark.slow
def test_blend_excludes_failed_members(csv):
    def raise_error(rows):
        raise ValueError("broken")

    models = {
        "broken": {"use": make_pipeline(FunctionTransformer(raise_error), LogisticRegression())}
    }
    results = bench.run(make_suite(entries=["broken/default"], model=models) | BLEND, workers=1)
    assert set(results.runs.query("status == 'failed'").model) == {"broken"}
    assert "broken" not in get_blend_row(results).params


def test_seeded_ensemble_has_one_config_per_seed(csv):
    mean = {"use": "mean", "members": ["lightgbm/default"], "seeds": [5, 6]}
    model = {"lightgbm": {"params": {"colsample_bytree": 0.5}}}
    config = make_suite(optimizers=["default"], model=model, ensembles=["m"], ensemble={"m": mean})
    (leaderboard,) = build_leaderboards(run(config))
    final_configs = get_final_configs(leaderboard, leaderboard.entries[-1])
    assert [final.model_config["seed"] for final in final_configs.values()] == [5, 6]


@pytest.mark.slow
def test_ensembles_combine_predictions_and_costs_of_members():
    frame = make_table().drop(columns=["b", "colour"])
    frame.to_csv("data.csv", index=False)
    members = ["bayes/default", "logistic/default"]
    ensembles = {
        "mean": {"use": "mean", "members": ["lightgbm/random", "xgboost/random"]},
        "vote": {"use": "vote", "members": ["lightgbm/random", "xgboost/random", members[0]]},
        "stack": {"use": "stack", "members": members},
    }
    protocol = LAST_HALF | {"inner": {"folds": 2, "shuffle": True}}
    config = make_suite(protocol=protocol, models=BOOSTERS[:2], entries=members, ensemble=ensembles)
    config |= {"ensembles": list(ensembles)}
    results = run(config | {"model": {"bayes": {"use": "sklearn.naive_bayes:GaussianNB"}}})
    predictions, runs = pivot_predictions(results), results.runs.set_index("model")
    np.testing.assert_allclose(
        predictions["mean"], predictions[["lightgbm", "xgboost"]].mean(axis=1)
    )
    np.testing.assert_allclose(
        predictions["vote"], (predictions[["lightgbm", "xgboost", "bayes"]] > 0.5).mean(axis=1)
    )
    assert runs.trees["mean"] == runs.trees["lightgbm"] + runs.trees["xgboost"]
    # This compares a sum with its terms, so it does not depend on the machine's speed.
    assert runs.seconds["mean"] > results.trials.query("optimizer == 'random'").seconds.sum()

    X, y = frame[["a", "noise"]][:150], frame.y[:150] == "yes"
    folds = StratifiedKFold(2, shuffle=True, random_state=0)
    scaled = [make_pipeline(StandardScaler(), m) for m in (GaussianNB(), LogisticRegression())]
    out_of_fold = [
        cross_val_predict(m, X, y, cv=folds, method="predict_proba")[:, 1] for m in scaled
    ]
    stacker = LogisticRegression().fit(logit(np.clip(out_of_fold, 0.001, 0.999).T), y)
    inputs = logit(predictions[["bayes", "logistic"]].to_numpy().clip(0.001, 0.999))
    np.testing.assert_allclose(predictions["stack"], stacker.predict_proba(inputs)[:, 1], atol=1e-6)
