"""The contract test for implementations of `Model`. Call it from your own tests."""

from dataclasses import replace

import numpy as np

from bench.metrics import LOSS, METRICS
from bench.models.base import Model, Rows, Training


def check_model(model: Model) -> None:
    """Train a model on a small table with categories and missing values, and check the protocol.

    Args:
        model: An instance for one task, such as `MyModel("binary", 2)`.

    Raises:
        AssertionError: If the model does not learn, is not deterministic, modifies its prepared
            data, or implements saving or early stopping incorrectly.
    """
    train, test = _generate_rows(model, 400, seed=0), _generate_rows(model, 200, seed=1)
    training = Training({}, rounds=40 if model.parameters.rounds else None, seed=3)
    prepared = model.prepare(train, None, training)
    fitted, unlabelled = model.fit(prepared, training), replace(test, y=None)
    prediction, y = fitted.predict(unlabelled), np.asarray(test.y)

    shape = (200, model.classes) if model.task == "multiclass" else (200,)
    assert prediction.shape == shape, f"`predict` must return shape {shape}, got {prediction.shape}"
    if model.classes:
        assert prediction.min() >= 0 and prediction.max() <= 1, "probabilities must be in [0, 1]"
        assert prediction.ndim == 1 or np.allclose(prediction.sum(axis=1), 1, atol=1e-5)
    score = METRICS["auc" if model.classes else "r2"].score(y, prediction)
    assert score > (0.7 if model.classes else 0.3), f"the test AUC or R² is too low: {score:.2f}"

    for name, dimension in model.space.items():  # Other trials use the same prepared rows.
        variant = replace(training, params={model.parameters.names[name]: dimension.points(2)[-1]})
        if model.binning(variant) == model.binning(training):
            model.fit(prepared, variant)
    repeated = model.fit(prepared, training).predict(unlabelled)
    assert np.array_equal(prediction, repeated), "`fit` must be repeatable on the same `prepared`"

    if model.suffix:
        restored = model.restore(fitted.save(), dict(fitted.native_params))
        assert np.array_equal(prediction, restored.predict(unlabelled)), (
            "`restore` must reproduce the predictions of the saved model"
        )
    if model.parameters.rounds:
        _check_early_stopping(model, train, test, replace(training, rounds=1000))


def _check_early_stopping(model: Model, train: Rows, test: Rows, training: Training) -> None:
    loss = METRICS[LOSS[model.task]]
    watched = replace(training, watch=loss, patience=5, keep_best=True)
    fitted = model.fit(model.prepare(train, test, watched), watched)
    best_round = int(np.argmin(fitted.curve)) + 1
    assert (fitted.rounds, len(fitted.curve)) == (best_round, best_round + 5), (
        f"with patience=5 and keep_best=True, `rounds` and `len(curve)` must be {best_round} and "
        f"{best_round + 5}, got {fitted.rounds} and {len(fitted.curve)}"
    )
    prediction = fitted.predict(replace(test, y=None))
    score = loss.score(np.asarray(test.y), prediction)
    assert np.isclose(score, min(fitted.curve), rtol=1e-4), (
        f"`predict` must use the best round, whose loss is {min(fitted.curve)}, got {score}"
    )

    shorter = replace(training, params=dict(fitted.resolved), rounds=best_round)
    refitted = model.fit(model.prepare(train, None, shorter), shorter)
    assert refitted.trees == fitted.trees, (
        f"a refit with rounds={best_round} must have {fitted.trees} trees, got {refitted.trees}"
    )


def _generate_rows(model: Model, row_count: int, seed: int) -> Rows:
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(row_count, 4))
    X[:, 3] = generator.integers(0, 4, row_count)
    y = 2 * X[:, 0] + X[:, 1] + 2 * (X[:, 3] == 2) + generator.normal(scale=0.7, size=row_count)
    X[generator.random(X.shape) < 0.03] = np.nan
    if model.classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, model.classes) / model.classes), y)
    return Rows(X, (3,), y)
