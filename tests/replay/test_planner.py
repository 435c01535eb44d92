"""Validation of replay suites, and their trained parts."""

from pathlib import Path

import pytest

import bench
from replay_support import PROTOCOL, build_recording_config, build_replay_config
from support import make_suite, run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"replay": "nowhere"}, "nowhere is not a recording"),
        ({"optimizers": ["default"]}, "default: a replay requires an optimizer that searches"),
        ({"optimizers": ["stepwise"]}, "stepwise: a replay requires an optimizer that"),
        ({"models": ["knn"]}, "unknown recorded model 'knn'"),
        ({"datasets": ["dta"]}, "did you mean 'data'"),
        ({"metric": "auc"}, "metric: a replay trains nothing"),
        ({"entries": ["lightgbm/race"]}, "list `models` and `optimizers`"),
        ({"seeds": 0}, "count.* from 1"),
        ({"seeds": 60_000}, "120,000 runs, and the limit"),
        ({"optimizer": {"optuna": {"seed": 1}}}, "would repeat one search"),
        ({"optimizer": {"optuna": {"pruner": "Median"}}}, "did you mean 'MedianPruner'"),
        ({"expect": [{"entry": "optuna", "not_worse_than": "race"}]}, "unknown optimizer 'race'"),
        ({"expect": [{"entry": "a/optuna", "not_worse_than": "b/random"}]}, "the same model"),
        ({"expect": [{"entry": "a/optuna", "not_worse_than": "a/random"}]}, "recorded model 'a'"),
        ({"expect": [{"entry": "optuna", "not_worse_than": "random"}], "seeds": 2}, "fewer than 5"),
    ],
)
def test_invalid_replay_suite_is_rejected_in_planning(recording, keys, message):
    with pytest.raises(bench.UserError, match=message):
        bench.dry_run(build_replay_config(recording, **keys))


@pytest.mark.slow
def test_pruner_is_rejected_for_recorded_estimator(csv):
    model = {"knn": {"space": {"n_neighbors": [3, 9]}}}
    bench.record(build_recording_config(models=["knn"], model=model), out="knn", debug=True)
    with pytest.raises(bench.UserError, match="knn/hyperband: HyperbandPruner requires a booster"):
        bench.dry_run({"replay": "knn", "optimizers": ["hyperband"]})


@pytest.mark.slow
def test_trained_part_matches_ordinary_run_and_is_compared_with_replay(recording):
    trained_part = make_suite(
        {"path": str(recording.parent / "data.csv")}, PROTOCOL, name="trained", replay=False
    )
    del trained_part["title"], trained_part["optimizers"], trained_part["seeds"]
    parts = [{"name": "replayed"}, trained_part]
    results = bench.run(build_replay_config(recording, part=parts, seeds=3), out="out", debug=True)
    expected = run(make_suite({"path": str(recording.parent / "data.csv")}, PROTOCOL, seeds=3))
    trained_runs = results.runs.query("part == 'trained' and optimizer == 'random'")
    assert list(trained_runs.held_out) == list(expected.runs.auc)
    assert list(trained_runs.cv_score) == list(expected.runs.cv_score)
    assert "Agreement with the replay" in Path("out/pages/trained.md").read_text("utf-8")
    assert bench.verify("out").passed
