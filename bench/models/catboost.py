"""CatBoost through its native API."""

import inspect
import re
import tempfile
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import catboost as cb
import numpy as np

from bench.metrics import Array, Metric, Task
from bench.models import losses
from bench.models.base import (
    CLASS_WEIGHT,
    Fitted,
    Model,
    Objective,
    Rows,
    Training,
    between,
    configurations,
    reserved,
    stage,
)
from bench.models.boosting import (
    BoosterParameters,
    allowed_names,
    apply_weights,
    boost,
    mean_absolute,
    parse_device,
)
from bench.runtime.members.catboost import FittedCatBoost, build_pool
from bench.suite.space import Params

_ALIASES = dict.fromkeys(["n_estimators", "num_boost_round", "num_trees"], "iterations") | {
    "eta": "learning_rate",
    "max_bin": "border_count",
    "max_depth": "depth",
    "colsample_bylevel": "rsm",
    "reg_lambda": "l2_leaf_reg",
    "num_leaves": "max_leaves",
    "min_child_samples": "min_data_in_leaf",
    "objective": "loss_function",
}
_NAMES = {name: name for name in [*inspect.signature(cb.CatBoostClassifier).parameters, "device"]}
_INTEGERS = """iterations depth border_count leaf_estimation_iterations max_ctr_complexity
    one_hot_max_size min_data_in_leaf max_leaves fold_permutation_block ctr_leaf_count_limit
    ctr_target_border_count"""
_FLOATS = """learning_rate l2_leaf_reg model_size_reg rsm random_strength bagging_temperature
    subsample mvs_reg scale_pos_weight fold_len_multiplier model_shrink_rate diffusion_temperature
    penalties_coefficient"""
_RESERVED = reserved(
    seed="random_seed random_state",
    threads="thread_count",
    stopping="eval_metric early_stopping_rounds od_wait od_type od_pval use_best_model "
    "best_model_min_trees eval_fraction metric_period",
    data="cat_features text_features embedding_features classes_count class_names target_border "
    "tokenizers dictionaries feature_calcers text_processing input_borders counter_calc_method",
    output="verbose silent logging_level custom_loss custom_metric train_dir allow_writing_files "
    "save_snapshot snapshot_file snapshot_interval output_borders name metadata callback",
)
_OBJECTIVES = {"binary": "Logloss", "multiclass": "MultiClass", "regression": "RMSE"}
_LOSSES = {
    "RMSE": losses.SQUARED,
    "MAE": losses.ABSOLUTE,
    "Huber": losses.ROBUST,
    "LogCosh": losses.ROBUST,
    "MAPE": losses.OTHER_REGRESSION,
    "Lq": losses.OTHER_REGRESSION,
    "Poisson": losses.POISSON,
    "Logloss": replace(losses.LOGISTIC, tasks=("binary",)),
    "Focal": replace(losses.LOGISTIC, tasks=("binary",)),
    "CrossEntropy": losses.LOGISTIC,
    "MultiClass": losses.SOFTMAX,
    "MultiClassOneVsAll": losses.ONE_AGAINST_REST,
}
_BY_COLUMN = {
    "monotone_constraints": 0,
    "ignored_features": None,
    "feature_weights": 1.0,
    "first_feature_use_penalties": 0.0,
    "per_object_feature_penalties": 0.0,
    "per_float_feature_quantization": "",
    "per_feature_ctr": "",
}
_NATIVE_METRICS = {
    ("binary", "logloss"): "Logloss",
    ("binary", "auc"): "AUC:use_weights=true",
    ("binary", "accuracy"): "Accuracy",
    ("binary", "f1"): "F1",
    ("multiclass", "logloss"): "MultiClass",
    ("multiclass", "accuracy"): "Accuracy",
    ("regression", "rmse"): "RMSE",
    ("regression", "mae"): "MAE",
}
# CatBoost derives these from the round count, so a shorter refit would get other values.
_ROUND_DEPENDENT_PARAMS = ("learning_rate", "leaf_estimation_iterations", "max_ctr_complexity")
_GPU_STOP_METRICS = ("logloss", "rmse", "accuracy", "f1")
_CUSTOM_BINNING_PATTERN = "border_type|nan_mode|quantization|ignored|^dev_|sparse|ram_limit"
_MAX_QUANTIZED_ROWS = 100_000
_ROUND_COUNT_THRESHOLD = 200
"""The round count at which the defaults of the last two of `_ROUND_DEPENDENT_PARAMS` change."""


class CatBoost(Model):
    """Builds each fold's Pool once, and quantizes it once if that does not change the model."""

    suffix, can_be_tried, cost = ".cbm", True, 2.5
    needs_explicit_class_weights = True
    """`auto_class_weights` scales differently from "balanced", which changes the model."""
    parameters = BoosterParameters(
        _NAMES | _ALIASES,
        _INTEGERS.split(),
        _FLOATS.split(),
        _RESERVED,
        "iterations",
        1000,
        _BY_COLUMN,
    )
    space = {
        "learning_rate": between(0.03, 0.2, log=True),
        "depth": between(3, 8),
        "l2_leaf_reg": between(0.1, 30.0, log=True),
        "random_strength": between(0.2, 20.0, log=True),
        "rsm": between(0.2, 1.0),
        **stage(one_hot_max_size=[16]),  # As accurate as the default of 2, and much faster.
    }
    portfolio = configurations(
        space,
        (0.1, 4, 0.6, 9.0, 0.45, 16),
        (0.1, 7, 1.0, 4.0, 0.75, 16),
        (0.1, 3, 1.2, 2.0, 0.45, 16),
        (0.1, 4, 0.5, 20.0, 0.2, 16),
        (0.1, 3, 7.0, 11.0, 0.25, 16),
        (0.1, 8, 0.35, 0.2, 0.75, 16),
        (0.1, 3, 0.35, 2.5, 0.9, 16),
        (0.1, 6, 0.75, 20.0, 1.0, 16),
        grow_policy="SymmetricTree",
        border_count=254,
    )
    column_sampling = ("rsm",)
    device_params = ("device", "task_type", "devices")
    cost_powers = {"iterations": 1.0, "learning_rate": -0.6, "depth": 1.5}
    stages = (
        stage(learning_rate=[0.1], depth=[4, 6, 8], l2_leaf_reg=[1.0, 3.0, 10.0]),
        stage(random_strength=[0.2, 1.0, 5.0]),
        stage(rsm=[0.5, 0.8, 1.0]),
        stage(learning_rate=[0.03]),
    )

    def binning(self, training: Training) -> Params:
        params = training.params
        if any(re.search(_CUSTOM_BINNING_PATTERN, name) for name in params):
            return {}
        on_device = {"task_type": "GPU", "random_seed": training.seed}
        return {"border_count": params.get("border_count")} | (
            on_device if self.get_device(params) else {}
        )

    def prepare(self, train: Rows, valid: Rows | None, training: Training) -> Any:
        pool, binning = build_pool(train, training.threads), self.binning(training)
        # Quantization in `fit` sees the validation categories, and subsamples large data by seed.
        is_exact = len(train.X) <= _MAX_QUANTIZED_ROWS or self.get_device(training.params)
        if binning and is_exact and not train.categorical:
            pool.quantize(**binning)
        return pool, valid and build_pool(valid, training.threads), valid

    def fit(self, prepared: Any, training: Training) -> Fitted:
        train, valid, _ = prepared
        params, watch = self._build_native_params(training), training.watch
        if watch and self.get_device(params) and watch.name not in _GPU_STOP_METRICS:
            return self._fit_then_truncate(prepared, training)
        loss = self.loss(params)
        fit_params: Params = {}
        if training.objective:
            fit_params["loss_function"] = _Objective(training.objective)
            fit_params["eval_metric"] = _OBJECTIVES[self.task]
        if watch:
            # CatBoost's built-in metrics assume the link function of the task's default loss.
            has_default_link = loss.link == losses.USUAL[self.task].link
            metric = _NATIVE_METRICS.get((self.task, watch.name)) if has_default_link else None
            if watch.name == loss.metric and not metric:
                metric = params["loss_function"]
            fit_params |= {"eval_metric": metric or _Metric(watch, self.task, loss.link)}
            fit_params |= {"use_best_model": training.keep_best}
            fit_params |= {"early_stopping_rounds": training.patience} if training.patience else {}
        booster = cb.CatBoost(params | fit_params)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*(numba|optimze|optimize)")
            booster.fit(train, eval_set=valid if watch else None)
        fitted = _Fitted(booster, loss.link, params)
        if watch:
            curves = booster.get_evals_result()["validation"]
            name = metric.partition(":")[0] if metric else _Metric.__name__
            fitted.curve = next(v for key, v in curves.items() if key.partition(":")[0] == name)
            fitted.resolved = _get_derived_params(booster, params)
        return fitted

    def _fit_then_truncate(self, prepared: Any, training: Training) -> Fitted:
        """Apply early stopping after training every round, for a metric that a GPU lacks.

        On a GPU, CatBoost would silently stop by the loss instead.
        """
        (*_, rows), watch = prepared, training.watch
        full = self.fit(prepared, replace(training, watch=None))
        assert watch and isinstance(full, _Fitted)
        pool = build_pool(Rows(rows.X, rows.categorical), training.threads)
        stages = full.booster.staged_predict(pool, "RawFormulaVal", thread_count=training.threads)
        offset = 0 if rows.offset is None else rows.offset
        scores = (
            watch.score(rows.y, losses.from_raw(raw + offset, full.link), rows.weight)
            for raw in stages
        )
        fitted = _Fitted(full.booster, full.link, full.native_params, *boost(scores, training))
        fitted.resolved = _get_derived_params(full.booster, full.native_params)
        return fitted

    def unused(self, params: Params) -> dict[str, str]:
        unused = {}
        if params.get("grow_policy", "SymmetricTree") == "SymmetricTree":
            unused["min_data_in_leaf"] = "it needs grow_policy = 'Depthwise' or 'Lossguide'"
        if self.get_device(params):
            unused["rsm"] = "CatBoost does not sample columns on a GPU"
        if "subsample" in params:
            unused["bagging_temperature"] = (
                "it needs the Bayesian bootstrap, which has no subsample"
            )
        return {name: reason for name, reason in unused.items() if name in params}

    def is_thread_invariant(self, params: Params) -> bool:
        return True

    def get_device(self, params: Params) -> str | None:
        device = parse_device(params.get("device", params.get("task_type")))
        return device and (f"cuda:{params['devices']}" if "devices" in params else device)

    def is_deterministic(self, params: Params) -> bool:
        return not self.get_device(params)

    def loss(self, params: Params) -> losses.Loss:
        name, _, option_text = params.get("loss_function", _OBJECTIVES[self.task]).partition(":")
        options = dict(option.split("=") for option in option_text.split(";") if option)
        if name == "Quantile":
            return losses.quantile(options.get("alpha", 0.5))
        if name == "LogLinQuantile":
            return replace(losses.quantile(options.get("alpha", 0.5)), link="log", shifts=False)
        if name == "Expectile":
            return losses.expectile(options.get("alpha", 0.5))
        if name == "Tweedie":
            return losses.tweedie(options.get("variance_power", 1.5))
        return _LOSSES.get(name, losses.Loss(tasks=("regression",)))

    def named(self, saved: bytes, names: Sequence[str]) -> bytes:
        booster = cb.CatBoost().load_model(blob=saved)
        booster.set_feature_names(allowed_names(names, ""))
        return _serialize_booster(booster)

    def restore(self, saved: bytes, params: Params) -> Fitted:
        return _Fitted.from_bytes(saved, params, self.loss(params).link)

    def get_estimator_params(self, params: Params, seed: int) -> Params:
        """Return the arguments with which CatBoost's classifier or regressor trains this model."""
        arguments = self._complete_params(params)
        if weights := arguments.pop(CLASS_WEIGHT, None):
            arguments["class_weights"] = weights
        return arguments | ({"random_state": seed} if seed else {})

    def _complete_params(self, requested: Params) -> Params:
        """Add the parameters that `requested` implies, and convert values to CatBoost's formats."""
        params: Params = {}
        # The task's default bootstrap type ignores or rejects each of these.
        if "bagging_temperature" in requested:
            params["bootstrap_type"] = "Bayesian"
        device = self.get_device(requested)
        if "subsample" in requested and (device or self.task == "multiclass"):
            params["bootstrap_type"] = "Bernoulli"
        if device:  # By default, the algorithm depends on the round count, and all GPUs are used.
            params |= {"boosting_type": "Plain", "devices": device.removeprefix("cuda:")}
        params |= requested
        for name in params.keys() & {"per_float_feature_quantization", "per_feature_ctr"}:
            params[name] = [f"{index}:{text}" for index, text in enumerate(params[name]) if text]
        if "device" in params:
            params["task_type"] = (
                "GPU" if parse_device(name := params.pop("device")) else str(name).upper()
            )
        return params

    def _build_native_params(self, training: Training) -> Params:
        params: Params = {"loss_function": _OBJECTIVES[self.task]}
        params |= {"classes_count": self.classes} if self.task == "multiclass" else {}
        params |= self._complete_params(training.params)
        params["iterations"] = training.rounds
        run_params = {"random_seed": training.seed, "thread_count": training.threads}
        return params | run_params | {"logging_level": "Silent", "allow_writing_files": False}


class _Fitted(FittedCatBoost):
    """The export of a subclass passed as an object pickles this class, so its names are stored."""

    def shortened(self, rounds: int) -> Fitted | None:
        params, effective_params = self.native_params, self.booster.get_all_params()
        low, high = sorted([rounds, params["iterations"]])
        is_threshold_crossed = low < _ROUND_COUNT_THRESHOLD <= high
        derived = _ROUND_DEPENDENT_PARAMS if is_threshold_crossed else ["learning_rate"]
        is_exact = params.keys() >= set(derived) and not effective_params.get("model_shrink_rate")
        return replace(self, rounds=rounds) if is_exact else None

    def shap(self, rows: Rows) -> Array | None:
        return mean_absolute(self.compute_contributions(rows), rows.X.shape[1])

    def save(self) -> bytes:
        return _serialize_booster(self.booster)


@dataclass(eq=False)
class _Objective:
    """Adapts a custom objective to CatBoost's interface, which maximizes."""

    objective: Objective

    def calc_ders_range(self, raw: Any, y: Any, weight: Any) -> list[tuple[float, float]]:
        scale = None if weight is None else np.asarray(weight)
        gradient, hessian = apply_weights(self.objective, np.asarray(y), np.asarray(raw), scale)
        return list(zip(-gradient, -hessian, strict=True))


@dataclass(eq=False)
class _Metric:
    """Adapts a `Metric` to CatBoost's interface."""

    metric: Metric
    task: Task
    link: losses.Link | None

    def is_max_optimal(self) -> bool:
        return self.metric.higher_is_better

    def evaluate(self, raw: Any, y: Any, weight: Any) -> tuple[float, float]:
        scores = np.column_stack(raw) if self.task == "multiclass" else np.asarray(raw[0])
        labels = np.asarray(y, dtype=float if self.task == "regression" else int)
        scale = None if weight is None else np.asarray(weight)
        return self.metric.score(labels, losses.from_raw(scores, self.link), scale), 1.0

    def get_final_error(self, error: float, _: float) -> float:
        return error


def _get_derived_params(booster: Any, params: Collection[str]) -> Params:
    """Return the values that CatBoost derived from the round count because `params` lack them."""
    effective_params = booster.get_all_params()
    names = effective_params.keys() - params
    return {name: effective_params[name] for name in _ROUND_DEPENDENT_PARAMS if name in names}


def _serialize_booster(booster: Any) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        booster.save_model(file := Path(directory, "model.cbm"))
        return file.read_bytes()
