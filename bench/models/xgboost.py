"""XGBoost through its native API."""

import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import xgboost as xgb

from bench.metrics import Array
from bench.models import losses
from bench.models.base import (
    Fitted,
    Model,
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
    boost,
    make_synthetic_data,
    mean_absolute,
    on_native_data,
    parse_device,
)
from bench.runtime.members.xgboost import FittedXGBoost, build_matrix
from bench.suite.space import Params

_INTEGERS = """n_estimators max_depth max_leaves max_bin num_parallel_tree max_cat_to_onehot
    max_cat_threshold max_cached_hist_node top_k"""
_FLOATS = """learning_rate gamma min_child_weight max_delta_step subsample colsample_bytree
    colsample_bylevel colsample_bynode reg_lambda reg_alpha scale_pos_weight base_score rate_drop
    skip_drop tweedie_variance_power huber_slope quantile_alpha expectile_alpha sparse_threshold"""
_OTHERS = """objective booster device tree_method grow_policy sampling_method updater multi_strategy
    monotone_constraints interaction_constraints sample_type normalize_type one_drop
    feature_selector boost_from_average"""
_ALIASES = {
    "eta": "learning_rate",
    "min_split_loss": "gamma",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "num_boost_round": "n_estimators",
}
_RESERVED = reserved(
    seed="seed random_state",
    threads="nthread n_jobs",
    stopping="eval_metric early_stopping_rounds",
    data="num_class enable_categorical feature_types missing",
    output="verbosity validate_parameters importance_type",
)
_OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "regression": "reg:squarederror",
}
_LOSSES = {
    "reg:squarederror": losses.SQUARED,
    "reg:absoluteerror": losses.ABSOLUTE,
    "reg:pseudohubererror": losses.ROBUST,
    "reg:squaredlogerror": losses.OTHER_REGRESSION,
    "count:poisson": losses.POISSON,
    "reg:gamma": losses.GAMMA,
    "reg:logistic": losses.LOGISTIC,
    "binary:logistic": losses.LOGISTIC,
    "multi:softprob": losses.SOFTMAX,
}
_SCALE_DEPENDENT_PARAMS = ("gamma", "reg_alpha", "max_delta_step", "base_score")
_SAMPLING = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
_NATIVE_METRICS = {
    ("binary", "logloss"): "logloss",
    ("binary", "auc"): "auc",
    ("multiclass", "logloss"): "mlogloss",
    ("regression", "rmse"): "rmse",
    ("regression", "mae"): "mae",
}


class XGBoost(Model):
    """Bins each fold once, into a QuantileDMatrix."""

    suffix, can_be_tried = ".json", True
    parameters = BoosterParameters(
        names={n: n for n in [*f"{_INTEGERS} {_FLOATS} {_OTHERS}".split(), *_RESERVED]} | _ALIASES,
        integers=_INTEGERS.split(),
        floats=_FLOATS.split(),
        reserved=_RESERVED,
        rounds="n_estimators",
        default_rounds=100,
        by_column={"monotone_constraints": 0, "interaction_constraints": None},
        is_complete=False,
    )
    space = {
        "learning_rate": between(0.02, 0.2, log=True),
        "max_depth": between(2, 10),
        "min_child_weight": between(0.01, 10.0, log=True),
        "subsample": between(0.6, 1.0),
        "colsample_bynode": between(0.2, 1.0),
        "reg_lambda": between(0.1, 30.0, log=True),
    }
    portfolio = configurations(
        space,
        (0.08, 5, 0.8, 0.76, 0.92, 0.18),
        (0.08, 5, 0.065, 0.66, 0.2, 1.3),
        (0.08, 3, 0.03, 0.99, 0.72, 0.27),
        (0.08, 6, 0.29, 1.0, 1.0, 0.57),
        (0.08, 8, 0.015, 0.6, 0.97, 29.0),
        (0.08, 4, 10.0, 0.6, 0.92, 0.28),
        (0.08, 2, 0.23, 0.65, 0.69, 0.35),
        (0.08, 7, 0.026, 0.68, 0.2, 1.4),
        booster="gbtree",
        gamma=0.0,
        reg_alpha=0.0,
    )
    column_sampling = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
    default_learning_rate = 0.3
    device_params = ("device",)
    cost_powers = {"n_estimators": 1.0, "learning_rate": -0.6, "max_depth": 0.6}
    stages = (
        stage(learning_rate=[0.1], max_depth=[3, 6, 9], min_child_weight=[1.0, 3.0, 5.0]),
        stage(gamma=[0.0, 0.2, 1.0]),
        stage(subsample=[0.7, 1.0], colsample_bytree=[0.5, 0.8, 1.0]),
        stage(reg_lambda=[0.1, 1.0, 10.0]),
        stage(learning_rate=[0.02]),
    )

    def binning(self, training: Training) -> Params:
        params = training.params
        binned = params.get("tree_method", "hist") in ("hist", "auto") and "updater" not in params
        binned &= params.get("booster") != "gblinear"
        return {"max_bin": params.get("max_bin", 256)} if binned else {}

    def prepare(self, train: Rows, valid: Rows | None, training: Training) -> Any:
        if self.get_device(training.params):
            # The first round bins a DMatrix on the device, and the bins stay there for later fits.
            matrix = build_matrix(train, training.threads)
            params = self._build_native_params(training) | {"verbosity": 0}
            _create_booster(params, [matrix]).update(matrix, 0)
        else:
            matrix = build_matrix(train, training.threads, **self.binning(training))
        return matrix, valid and build_matrix(valid, training.threads), valid

    def fit(self, prepared: Any, training: Training) -> Fitted:
        train, valid, valid_rows = prepared
        watch, objective = training.watch, training.objective
        metric = watch and _NATIVE_METRICS.get((self.task, watch.name))
        params = self._build_native_params(training) | ({"eval_metric": metric} if metric else {})
        booster = _create_booster(params | {"verbosity": 0}, [train, valid] if watch else [train])
        gradients = on_native_data(objective) if objective else None

        def train_rounds() -> Iterator[float]:
            for index in range(training.rounds or 0):
                booster.update(train, index, gradients)
                # Skip the private feature checks after round 1: they cost a tenth of each round.
                # If XGBoost renames them, this only loses that speed-up.
                vars(booster).update(_assign_dmatrix_features=id, _validate_features=id)
                if metric:
                    yield float(booster.eval(valid).rpartition(":")[2])
                elif watch:
                    yield watch.score(valid_rows.y, booster.predict(valid), valid_rows.weight)
                else:
                    yield 0

        return _Fitted(booster, params, *boost(train_rounds(), training))

    def unused(self, params: Params) -> dict[str, str]:
        params = {n: v for n, v in params.items() if n not in self.parameters.by_column}
        native_params = self._build_native_params(Training(params))
        native_params |= {"verbosity": 1, "validate_parameters": True}
        matrix = build_matrix(make_synthetic_data(self), threads=1)
        with warnings.catch_warnings(record=True) as caught, xgb.config_context(verbosity=1):
            warnings.simplefilter("always")
            _create_booster(native_params, [matrix]).save_config()
        text = " ".join(str(warning.message) for warning in caught)
        names = re.findall(r'"(\w+)"', " ".join(re.findall(r"\{(.*?)\} are not used", text)))
        return dict.fromkeys(names, "XGBoost does not use it with this task and these settings")

    def loss(self, params: Params) -> losses.Loss:
        objective = params.get("objective", _OBJECTIVES[self.task])
        if objective == "reg:quantileerror":
            loss = losses.quantile(params.get("quantile_alpha", 0.5))
        elif objective == "reg:expectileerror":
            loss = losses.expectile(params.get("expectile_alpha", 0.5))
        elif objective == "reg:tweedie":
            loss = losses.tweedie(params.get("tweedie_variance_power", 1.5))
        else:
            loss = _LOSSES.get(objective, losses.Loss())
        if any(map(params.get, _SCALE_DEPENDENT_PARAMS)):
            return replace(loss, scales=False, shifts=loss.shifts and "base_score" not in params)
        return loss

    def is_random(self, params: Params) -> bool:
        return not self.can_stop(params) or any(params.get(name, 1) != 1 for name in _SAMPLING)

    def is_thread_invariant(self, params: Params) -> bool:
        return params.get("booster") != "gblinear"

    def get_device(self, params: Params) -> str | None:
        return parse_device(params.get("device"))

    def can_stop(self, params: Params) -> bool:
        return _is_additive(params)

    def named(self, saved: bytes, names: Sequence[str]) -> bytes:
        booster = xgb.Booster(model_file=bytearray(saved))
        booster.feature_names = allowed_names(names, r"\[\]<")
        return bytes(booster.save_raw("json"))

    def restore(self, saved: bytes, params: Params) -> Fitted:
        return _Fitted.from_bytes(saved, params, self.loss(params).link)

    def get_estimator_params(self, params: Params, seed: int) -> Params:
        """Return the arguments with which `XGBClassifier` or `XGBRegressor` trains this model."""
        return _format_constraints(params) | ({"random_state": seed} if seed else {})

    def _build_native_params(self, training: Training) -> Params:
        params: Params = {"objective": _OBJECTIVES[self.task]}
        params |= {"num_class": self.classes} if self.task == "multiclass" else {}
        params |= _format_constraints(training.params)
        # With several threads, the linear booster's updates have a data race.
        threads = 1 if params.get("booster") == "gblinear" else training.threads
        return params | {"seed": training.seed, "nthread": threads}


class _Fitted(FittedXGBoost):
    """The export of a subclass passed as an object pickles this class, so its names are stored."""

    def shortened(self, rounds: int) -> Fitted | None:
        return replace(self, rounds=rounds) if _is_additive(self.native_params) else None

    def shap(self, rows: Rows) -> Array | None:
        return mean_absolute(self.compute_contributions(rows), rows.X.shape[1])

    def save(self) -> bytes:
        return bytes(self.booster.save_raw("json"))


def _format_constraints(params: Params) -> Params:
    """Return `params` with positional constraints as the strings that XGBoost parses."""
    params = dict(params)
    if isinstance(groups := params.get("interaction_constraints"), list):
        params["interaction_constraints"] = json.dumps(groups)
    if isinstance(signs := params.get("monotone_constraints"), list):
        params["monotone_constraints"] = f"({','.join(map(str, signs))})"
    return params


def _is_additive(params: Mapping[str, Any]) -> bool:
    """Return whether, with `params`, a boosting round leaves the earlier trees unchanged."""
    # These imply dart in new versions.
    has_dropout = params.get("rate_drop") or params.get("one_drop")
    return params.get("booster") not in ("dart", "gblinear") and not has_dropout


def _create_booster(params: Params, matrices: list[xgb.DMatrix]) -> xgb.Booster:
    booster = xgb.Booster(params, matrices)
    if params.get("device", "cpu") != "cpu":
        # Without a GPU, XGBoost only warns, and trains on the CPU.
        device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
        if device == "cpu":
            raise RuntimeError(
                f"device={params['device']!r}, but XGBoost found no GPU or was built without CUDA"
            )
    return booster
