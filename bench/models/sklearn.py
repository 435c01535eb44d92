"""Adapt a scikit-learn estimator to `Model`, with imputation, scaling and one-hot encoding."""

import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import get_tags

from bench.metrics import Array, Task
from bench.models import losses
from bench.models.base import Fitted, Model, Rows, Training, between, reserved, stage
from bench.models.estimator_parameters import (
    ParameterObjects,
    accepts_weights,
    fit_with_weights,
    get_booster_library,
    get_nested_estimators,
    get_parameter_types,
)
from bench.runtime.members import serialization
from bench.runtime.members.sklearn import FittedEstimator, FittedPreprocessor
from bench.suite.space import Params, Space

MAX_ONE_HOT_LEVELS = 64
_MAX_BATCH_CELLS = 2_000_000


def fit_preprocessor(train: Rows, imputes: bool, scales: bool) -> FittedPreprocessor:
    """Fit the preprocessing on `train`. Imputation drops a column that is entirely missing."""
    numeric = np.setdiff1d(np.arange(train.X.shape[1]), train.categorical)
    fill, centre, scale = (np.full(len(numeric), value) for value in (np.nan, 0.0, 1.0))
    is_kept = np.ones(len(numeric), dtype=bool)
    for batch in _split_into_batches(len(numeric), len(train.X)):
        numbers = train.X[:, numeric[batch]]
        if imputes:
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            is_kept[batch] = ~np.isnan(numbers).all(axis=0)
            numbers, fill[batch] = imputer.fit_transform(numbers), imputer.statistics_
        if scales:
            scaler = StandardScaler().fit(np.asfortranarray(numbers))
            centre[batch], scale[batch] = scaler.mean_, scaler.scale_
    origins = numeric[is_kept].tolist()
    fill, centre, scale = fill[is_kept], centre[is_kept], scale[is_kept]
    level_columns = {}
    for feature in train.categorical:
        codes = train.X[:, [feature]]
        encoder = OneHotEncoder(
            handle_unknown="infrequent_if_exist", max_categories=MAX_ONE_HOT_LEVELS
        )
        possible_codes = np.append(np.arange(np.fmax.reduce(codes[:, 0], initial=-1) + 2), np.nan)
        one_hot = encoder.fit(codes).transform(possible_codes[:, None]).tocoo()
        level_columns[feature] = np.full(len(possible_codes), -1)
        level_columns[feature][one_hot.row] = len(origins) + one_hot.col
        origins += [feature] * one_hot.shape[1]
    return FittedPreprocessor(
        train.X.shape[1], np.array(origins, dtype=int), fill, centre, scale, level_columns
    )


def _split_into_batches(length: int, width: int) -> list[slice]:
    """Divide `length` rows or columns of `width` cells each, so that temporary copies are small."""
    size = max(_MAX_BATCH_CELLS // max(width, 1), 1)
    return [slice(start, start + size) for start in range(0, length, size)]


_LEAF_SIZE = {"min_samples_leaf": between(1, 32, log=True)}
_RATE = {"learning_rate": between(0.02, 0.3, log=True)}
_SPACES: dict[str, Space] = {
    "LogisticRegression": {"C": between(1e-3, 100.0, log=True)},
    "Ridge": {"alpha": between(1e-2, 1000.0, log=True)},
    "LogisticRegressionCV": stage(Cs=[5, 10, 20]),
    "SV": {"C": between(0.03, 100.0, log=True), "gamma": between(1e-3, 1.0, log=True)},
    "KNeighbors": {"n_neighbors": between(1, 40, log=True)}
    | stage(weights=["uniform", "distance"], p=[1, 2]),
    "DecisionTree": {"max_depth": between(2, 16)} | _LEAF_SIZE,
    "RandomForest": {"max_features": between(0.1, 1.0)} | _LEAF_SIZE,
    "GradientBoosting": {"max_depth": between(2, 6), "subsample": between(0.6, 1.0)}
    | (_RATE | _LEAF_SIZE),
    "HistGradientBoosting": {"max_leaf_nodes": between(4, 128, log=True)}
    | {"l2_regularization": between(0.01, 30.0, log=True)}
    | (_RATE | _LEAF_SIZE),
}
_LOSSES = {
    "squared_error": losses.SQUARED,
    "friedman_mse": losses.SQUARED,
    "absolute_error": losses.ABSOLUTE,
    "huber": losses.ROBUST,
    "poisson": losses.POISSON,
    "gamma": losses.GAMMA,
}
_PREDICTION_METHODS = ("predict", "predict_proba", "decision_function")
_SCALE_DEPENDENT_PARAMS = {"epsilon", "alpha", "ccp_alpha", "min_impurity_decrease"}
_BY_COLUMN = {"monotonic_cst": 0, "interaction_cst": None}
_THREAD_PARAMETERS = {"lightgbm": "n_jobs", "xgboost": "n_jobs", "catboost": "thread_count"}
"""By library, the parameter of its estimators whose default is to use every core."""


class SklearnModel(Model):
    """Wraps an estimator class, or an instance to clone. Each fold is preprocessed once."""

    suffix = serialization.SAFE

    def __init__(
        self, estimator: Any, task: Task, classes: int, objects: ParameterObjects | None = None
    ) -> None:
        self.task, self.classes, self._objects = task, classes, objects or ParameterObjects()
        is_instance = hasattr(estimator, "fit") and not isinstance(estimator, type)
        self._create_estimator = (lambda: clone(estimator)) if is_instance else estimator
        self._class = type(estimator) if is_instance else estimator
        instance = self._create_estimator()
        name, module = self._class.__name__, self._class.__module__
        can_predict = any(hasattr(instance, method) for method in _PREDICTION_METHODS)
        if not (hasattr(instance, "fit") and can_predict):
            raise ValueError(f"{name} is not an estimator: it must have `fit` and `predict`")
        has_tags = hasattr(instance, "__sklearn_tags__")
        if has_tags and (is_classifier if task == "regression" else is_regressor)(instance):
            raise ValueError(f"{name} does not suit a {task} task")
        self._takes_missing = has_tags and get_tags(instance).input_tags.allow_nan
        self._is_tree_based = module.startswith(("sklearn.tree", "sklearn.ensemble"))
        self._defaults = instance.get_params()
        variants = [instance] + [
            self._objects.set_params(self._create_estimator(), params)
            for params in self._objects.assignments
        ]
        self.takes_weights = any(map(accepts_weights, variants))
        self.parameters = replace(
            get_parameter_types(variants),
            reserved=reserved(seed="random_state", threads="n_jobs", data="categorical_features"),
            by_column=_BY_COLUMN,
        )
        has_pipeline = any(isinstance(part, Pipeline) for part in get_nested_estimators(instance))
        self.can_be_tried = module.startswith("sklearn.") and not has_pipeline
        family = re.sub("Classifier$|Regressor$|(?<=SV)[CR]$", "", name)
        space = _SPACES.get(family, {}) if self.can_be_tried else {}
        class_defaults = self._class().get_params() if space else {}
        # Parameters that an instance sets are not searched.
        self.space = {
            key: d for key, d in space.items() if self._defaults[key] == class_defaults[key]
        }

    def prepare(self, train: Rows, valid: Rows | None, training: Training) -> Any:
        preprocessor = self._fit_preprocessor(train)
        X = np.empty((len(train.X), len(preprocessor.origins)))
        for batch in _split_into_batches(*X.shape):
            X[batch] = preprocessor.transform(train.X[batch])
        return preprocessor._replace(means=X.mean(axis=0)), X, train.y, train.weight

    def fit(self, prepared: Any, training: Training) -> Fitted:
        preprocessor, X, y, weight = prepared
        params = training.params | expand_column_params(training.params, preprocessor)
        estimator = self._build_seeded_estimator(params, training)
        # Copies, since an estimator may write to its input and other trials share it.
        fit_estimator(estimator, X.copy(), y.copy(), weight, training.threads)
        seen = np.unique(y) if self.classes else None
        return FittedEstimator(estimator, preprocessor, self.classes, seen)

    def restore(self, saved: bytes, params: Params) -> Fitted:
        return FittedEstimator.from_dict(serialization.deserialize(saved))

    def unused(self, params: Params) -> dict[str, str]:
        estimator = self._build_estimator({n: v for n, v in params.items() if n not in _BY_COLUMN})
        if hasattr(estimator, "_parameter_constraints"):
            estimator._validate_params()
        kernel = getattr(estimator, "kernel", None) if self.space else None
        ignored = {"linear": "gamma degree coef0", "rbf": "degree coef0", "sigmoid": "degree"}
        names = ignored.get(str(kernel), "").split()
        return {name: f"the {kernel} kernel ignores it" for name in names if name in params}

    def loss(self, params: Params) -> losses.Loss:
        effective_params, name = self._defaults | params, self._class.__name__
        if self.classes or not self.can_be_tried:
            return losses.Loss()
        if name == "QuantileRegressor" or effective_params.get("loss") == "quantile":
            loss = losses.quantile(effective_params.get("quantile") or effective_params["alpha"])
        elif name == "TweedieRegressor" and 1 <= effective_params["power"] <= 2:
            loss = losses.tweedie(effective_params["power"])
        else:
            loss_name = (
                effective_params.get("loss")
                or effective_params.get("criterion")
                or name.removesuffix("Regressor")
            )
            loss = _LOSSES.get(str(loss_name).lower(), losses.SQUARED)
        # A parameter that the user sets, such as a penalty, may be in the target's units.
        scale_dependent = (
            effective_params if self._create_estimator is not self._class else params
        ).keys() & _SCALE_DEPENDENT_PARAMS
        shifts = loss.shifts and effective_params.get("fit_intercept", True)
        return replace(loss, shifts=shifts, scales=loss.scales and not scale_dependent)

    def is_random(self, params: Params) -> bool:
        return "random_state" in self._defaults or not self.can_be_tried

    def _fit_preprocessor(self, train: Rows) -> FittedPreprocessor:
        return fit_preprocessor(train, not self._takes_missing, not self._is_tree_based)

    def _build_estimator(self, params: Params) -> Any:
        # The recorded parameters of a search estimator include the `best_params_` that it chose.
        valid_params = {
            name: value for name, value in params.items() if name in self.parameters.names
        }
        return self._objects.set_params(self._create_estimator(), valid_params)

    def _build_seeded_estimator(self, params: Params, training: Training) -> Any:
        """Return an estimator with `params`, and with the run's seed and thread count."""
        estimator = self._build_estimator(params)
        for part in get_nested_estimators(estimator):
            part_params = part.get_params()
            is_built_from_class = part is estimator and self._create_estimator is self._class
            # An unseeded booster is deterministic, so seed 0 keeps its default.
            keeps_default = training.seed == 0 and get_booster_library(part)
            if "random_state" in part_params and (
                is_built_from_class or (part_params["random_state"] is None and not keeps_default)
            ):
                part.set_params(random_state=training.seed)
        set_thread_count(estimator, training.threads)
        return estimator


def fit_estimator(estimator: Any, X: Any, y: Any, weight: Array | None, thread_count: int) -> None:
    """Fit `estimator`, which has `thread_count` threads, and limit its predictions to one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fit_with_weights(estimator, X, y, weight)
    if thread_count > 1:  # Parallel prediction sums the trees in arbitrary order.
        set_thread_count(estimator, 1, is_fitted=True)


def set_thread_count(estimator: Any, thread_count: int, is_fitted: bool = False) -> None:
    """Limit `estimator` and those nested in it to `thread_count` threads in total."""
    parts = get_nested_estimators(estimator)
    has_booster = any(map(get_booster_library, parts))
    for part in parts:
        if library := get_booster_library(part):
            if not (is_fitted and library == "catboost"):  # Once fitted, it rejects `set_params`.
                part.set_params(**{_THREAD_PARAMETERS[library]: thread_count})
        elif "n_jobs" in (params := part.get_params()):
            job_count = thread_count if part is estimator and not has_booster else 1
            if params["n_jobs"] or job_count > 1:
                part.set_params(n_jobs=job_count)


def expand_column_params(params: Params, preprocessor: FittedPreprocessor) -> Params:
    """Return the per-column parameters in `params`, mapped to the preprocessor's output columns."""
    expanded, origins = {}, preprocessor.origins.tolist()
    if isinstance(signs := params.get("monotonic_cst"), list):
        expanded["monotonic_cst"] = [signs[origin] for origin in origins]
    if isinstance(groups := params.get("interaction_cst"), list):
        expanded["interaction_cst"] = [
            [index for index, origin in enumerate(origins) if origin in group] for group in groups
        ]
    return expanded
