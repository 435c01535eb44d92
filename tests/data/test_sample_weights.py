"""Sample weights and class weights in training and scoring."""

import lightgbm
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from support import encode_features, make_suite, make_table, run


def test_sample_and_class_weights_reach_booster_and_metrics():
    frame = make_table().assign(w=np.random.default_rng(0).integers(1, 9, 300))
    frame.to_csv("data.csv", index=False)
    config = make_suite({"weight": "w"}, {"outer": {"holdout": 0.5, "shuffle": False}})
    config |= {"optimizers": ["default"]}
    results = run(config | {"model": {"lightgbm": {"params": {"class_weight": "balanced"}}}})

    X, y, weight = encode_features(frame), (frame.y == "yes").to_numpy(int), frame.w.to_numpy()
    class_weights = weight[:150].sum() / 2 / np.bincount(y[:150], weight[:150])
    model = lightgbm.LGBMClassifier(random_state=0, n_jobs=1, verbose=-1)
    model.fit(
        X[:150], y[:150], weight[:150] * class_weights[y[:150]], categorical_feature=["colour"]
    )
    expected = model.predict_proba(X[150:])[:, 1]
    np.testing.assert_allclose(results.predictions.prediction, expected, rtol=1e-6)
    assert results.runs.auc[0] == pytest.approx(
        roc_auc_score(y[150:], expected, sample_weight=weight[150:])
    )
