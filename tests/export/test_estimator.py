"""An exported model satisfies scikit-learn's estimator interface."""

from unittest import SkipTest

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import estimator_checks_generator

from support import make_table, run

INAPPLICABLE_CHECKS = {
    "check_estimators_unfitted": "it is already fitted",
    "check_fit_check_is_fitted": "it is already fitted",
    "check_n_features_in": "it is already fitted",
    "check_sample_weight_equivalence_on_dense_data": "a booster's bins and leaves count rows",
    "check_sample_weight_equivalence_on_sparse_data": "it takes no sparse data",
}


def train_model(task, **options):
    small = {"use": "lightgbm", "params": {"n_estimators": 20, "min_child_samples": 2}}
    options |= {"models": {"small": small}, "optimizers": "default", "folds": 2}
    return run(make_table(task), target="y", **options).model(debug=True)


@pytest.mark.parametrize(("task", "options"), [("binary", {"positive": "no"}), ("multiclass", {})])
@pytest.mark.slow
def test_exported_classifier_works_in_meta_estimators_with_text_labels(task, options):
    model, X = train_model(task, **options), make_table(task, seed=1)
    y = X.pop("y").to_numpy(object)
    refitted = clone(model).fit(X, y)
    assert list(refitted.classes_) == sorted(set(y))
    voting = VotingClassifier([("ours", model)], voting="soft").fit(X, y)
    np.testing.assert_array_equal(voting.predict_proba(X), refitted.predict_proba(X))
    stacking = StackingClassifier([("ours", model), ("dummy", DummyClassifier())], cv=2).fit(X, y)
    assert (stacking.predict(X) == y).mean() > 0.75
    probabilities = cross_val_predict(model, X, y, cv=2, method="predict_proba")
    assert list(refitted.classes_[probabilities.argmax(axis=1)]) == list(
        cross_val_predict(model, X, y, cv=2)
    )
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_names_in_[model.feature_importances_.argmax()] == "a"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.slow
def test_exported_model_passes_applicable_estimator_checks(task):
    failures, passed_count = {}, 0
    for estimator, check in estimator_checks_generator(train_model(task)):
        if (name := check.func.__name__) not in INAPPLICABLE_CHECKS:
            try:
                check(estimator)
                passed_count += 1
            except SkipTest:
                pass
            except Exception as error:
                failures[name] = repr(error)[:300]
    assert failures == {}
    assert passed_count > 35
