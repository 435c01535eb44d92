"""scikit-learn splitters, index pairs and fold numbers as `outer` and `inner`."""

import numpy as np
import pytest
from sklearn import metrics, model_selection

import bench
from api_support import FAST_OPTIONS, PIPELINE, make_features_and_labels
from bench.analysis.leaderboard import build_leaderboards
from support import get_prediction_hashes, run


@pytest.mark.slow
@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(3, shuffle=True, random_state=5),
        model_selection.StratifiedShuffleSplit(2, test_size=0.3, random_state=1),
        model_selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=2),
        model_selection.TimeSeriesSplit(2),
        model_selection.PredefinedSplit(np.arange(300) % 4 - 1),
    ],
)
def test_splitter_scores_match_cross_val_score(splitter):
    X, y = make_features_and_labels()
    results = run(X, y, models={"mine": PIPELINE}, outer=splitter, metric="logloss")
    expected = -model_selection.cross_val_score(PIPELINE, X, y, cv=splitter, scoring="neg_log_loss")
    assert list(results.leaderboard.entry) == ["mine/default"]
    np.testing.assert_allclose(results.runs.logloss, expected, rtol=1e-6)


@pytest.mark.slow
def test_splits_accept_fold_numbers_groups_and_an_inner_splitter():
    X, y = make_features_and_labels()
    folds = np.arange(300) % 3
    by_name = run(
        X.assign(fold=folds), y, outer="fold", inner="fold", models="lightgbm", optimizers="stopped"
    )
    by_array = run(X, y, outer=folds, inner=folds.tolist(), models="lightgbm", optimizers="stopped")
    assert get_prediction_hashes(by_name) == get_prediction_hashes(by_array)
    assert list(by_name.predictions.row % 3) == list(by_name.predictions.fold)
    assert "fold" not in by_name.manifest.datasets[0].columns

    groups, splitter = np.arange(300) // 10, model_selection.GroupKFold(3)
    options = {"models": "lightgbm", "optimizers": "stopped", "outer": splitter, "inner": splitter}
    rows = run(X, y, group=groups, **options).predictions
    assert rows.groupby(rows.row // 10).fold.nunique().max() == 1
    with pytest.raises(bench.UserError, match="name its groups as `group`"):
        run(X, y, **options)
    with pytest.raises(bench.UserError, match="on both sides"):
        run(X, y, group=groups % 7, outer=model_selection.KFold(3), **FAST_OPTIONS)


@pytest.mark.slow
def test_unseeded_splitter_uses_run_seed_and_repeats_do_not_narrow_intervals():
    X, y = make_features_and_labels()
    unseeded = model_selection.KFold(3, shuffle=True)
    first, second = (run(X, y, outer=unseeded, **FAST_OPTIONS) for _ in range(2))
    assert get_prediction_hashes(first) == get_prediction_hashes(second)
    repeated = run(
        X, y, outer=model_selection.RepeatedKFold(n_splits=3, n_repeats=8), **FAST_OPTIONS
    )
    single, repeats = (build_leaderboards(results)[0] for results in (first, repeated))
    assert (
        repeats.estimate_score(repeats.best).standard_error
        > 0.6 * single.estimate_score(single.best).standard_error
    )


@pytest.mark.slow
def test_resumed_results_accept_a_scorer_and_keep_their_splitter():
    X, y = make_features_and_labels()
    first = run(X, y, outer=model_selection.TimeSeriesSplit(2), **FAST_OPTIONS)
    resumed = run(first, metric=metrics.make_scorer(metrics.fbeta_score, beta=1))
    assert resumed.manifest.datasets[0].metric == "fbeta_score"
    np.testing.assert_allclose(resumed.runs.fbeta_score, first.runs.f1)
    with pytest.raises(bench.UserError, match="cannot change an outer split"):
        run(first, folds=3)


def test_index_pairs_count_unlabelled_rows():
    X, y = make_features_and_labels()
    y, rows = y.mask(y.index % 10 == 9), np.arange(300)
    for outer in ([(rows[:200], rows[200:])], model_selection.PredefinedSplit(rows // 200 - 1)):
        test_rows = run(X, y, outer=outer, **FAST_OPTIONS).predictions.row
        assert list(test_rows) == [row for row in range(200, 300) if row % 10 != 9]
