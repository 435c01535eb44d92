"""LightGBM through its native API."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast

import lightgbm as lgb
import numpy as np

from bench.errors import UserError, format_exception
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
    mean_absolute,
    on_native_data,
    parse_device,
)
from bench.runtime.members.lightgbm import FittedLightGBM, normalize_output
from bench.suite.space import Params

_INTEGERS = """num_iterations num_leaves max_depth min_data_in_leaf bagging_freq max_drop max_bin
    min_data_per_group max_cat_threshold max_cat_to_onehot min_data_in_bin num_grad_quant_bins
    bin_construct_sample_cnt bagging_seed feature_fraction_seed extra_seed drop_seed
    data_random_seed gpu_device_id gpu_platform_id num_gpu"""
_FLOATS = """learning_rate min_sum_hessian_in_leaf bagging_fraction pos_bagging_fraction
    neg_bagging_fraction feature_fraction feature_fraction_bynode max_delta_step lambda_l1 lambda_l2
    linear_lambda min_gain_to_split drop_rate skip_drop top_rate other_rate cat_l2 cat_smooth
    monotone_penalty path_smooth scale_pos_weight sigmoid alpha fair_c poisson_max_delta_step
    tweedie_variance_power cegb_tradeoff cegb_penalty_split histogram_pool_size"""
_RESERVED = reserved(
    seed="seed",
    threads="num_threads num_machines machines machine_list_filename tree_learner top_k time_out "
    "local_listen_port",
    stopping="metric early_stopping_round early_stopping_min_delta first_metric_only",
    data="num_class categorical_feature data valid header label_column weight_column group_column "
    "ignore_column two_round pre_partition precise_float_parser parser_config_file task config "
    "input_model forcedbins_filename forcedsplits_filename",
    output="verbosity metric_freq is_provide_training_metric eval_at multi_error_top_k label_gain "
    "auc_mu_weights snapshot_freq save_binary saved_feature_importance_type refit_decay_rate "
    "objective_seed bagging_by_query",
)
_OUTPUT_PARAM_PATTERN = re.compile("pred|output_|convert_|lambdarank")
_BINNING = """max_bin max_bin_by_feature min_data_in_bin bin_construct_sample_cnt data_random_seed
    is_enable_sparse enable_bundle use_missing zero_as_missing linear_tree feature_pre_filter
    device_type seed"""
_BAGGING = ("bagging_fraction", "pos_bagging_fraction", "neg_bagging_fraction")
_BY_COLUMN = {
    "monotone_constraints": 0,
    "interaction_constraints": None,
    "feature_contri": 1.0,
    "max_bin_by_feature": 255,
    "cegb_penalty_feature_lazy": 0.0,
    "cegb_penalty_feature_coupled": 0.0,
}
_LOSSES = {
    name: loss
    for names, loss in {
        "regression regression_l2 l2 mean_squared_error mse": losses.SQUARED,
        "l2_root root_mean_squared_error rmse": losses.SQUARED,
        "regression_l1 l1 mean_absolute_error mae": losses.ABSOLUTE,
        "huber fair": losses.ROBUST,
        "mape mean_absolute_percentage_error": losses.OTHER_REGRESSION,
        "poisson": losses.POISSON,
        "gamma": losses.GAMMA,
        "binary": replace(losses.LOGISTIC, tasks=("binary",)),
        "cross_entropy xentropy": losses.LOGISTIC,
        "multiclass softmax": losses.SOFTMAX,
        "multiclassova multiclass_ova ova ovr": losses.ONE_AGAINST_REST,
    }.items()
    for name in names.split()
}
_SCALE_DEPENDENT_PARAMS = ("min_gain_to_split", "lambda_l1", "max_delta_step")
_SAMPLING = (*_BAGGING, "feature_fraction", "feature_fraction_bynode")
_MAX_ROW_WISE_FEATURES = 200
_NATIVE_METRICS = {
    ("binary", "logloss"): "binary_logloss",
    ("binary", "auc"): "auc",
    ("multiclass", "logloss"): "multi_logloss",
    ("regression", "rmse"): "rmse",
    ("regression", "mae"): "l1",
}


@cache
def _load_parameters() -> BoosterParameters:
    """Build the parameter table from LightGBM's aliases, for which it has no public API."""
    try:
        aliases = lgb.basic._ConfigAliases._get_all_param_aliases()
    except (AttributeError, TypeError) as error:
        raise UserError(
            f"cannot read the parameter aliases of LightGBM {lgb.__version__} "
            f"({format_exception(error)}); upgrade boostbench, or install an earlier LightGBM"
        ) from error
    names = {alias: name for name in aliases for alias in aliases[name]}
    output_names = " ".join(filter(_OUTPUT_PARAM_PATTERN.search, aliases))
    return BoosterParameters(
        names=names,
        integers=_INTEGERS.split(),
        floats=_FLOATS.split(),
        reserved=_RESERVED | reserved(output=output_names),
        rounds="num_iterations",
        default_rounds=100,
        by_column=_BY_COLUMN,
    )


class _LazyParameters:
    """A descriptor, so that an exported model predicts without the private alias table."""

    def __get__(self, instance: object, owner: type | None = None) -> BoosterParameters:
        return _load_parameters()


class LightGBM(Model):
    """Bins each fold once for each value of `min_data_in_leaf`.

    LightGBM drops the features that cannot be split at that leaf size. A Dataset that keeps them,
    to serve every size, gives different models from a plain script.
    """

    suffix, can_be_tried = ".txt", True
    parameters = cast(BoosterParameters, _LazyParameters())
    space = {
        "learning_rate": between(0.02, 0.2, log=True),
        "num_leaves": between(3, 200, log=True),
        "min_child_samples": between(1, 64, log=True),
        "subsample": between(0.6, 1.0),
        "colsample_bytree": between(0.4, 1.0),
        "reg_lambda": between(0.01, 30.0, log=True),
        **stage(extra_trees=[False, True]),
    }
    portfolio = configurations(
        space,
        (0.08, 18, 6, 0.98, 0.92, 2.1, False),
        (0.08, 3, 5, 0.94, 0.56, 0.052, True),
        (0.08, 42, 6, 0.85, 1.0, 0.24, False),
        (0.08, 19, 1, 1.0, 0.91, 0.058, True),
        (0.08, 3, 2, 1.0, 1.0, 1.9, False),
        (0.08, 7, 3, 0.95, 0.45, 0.025, False),
        (0.08, 3, 2, 0.76, 0.64, 0.02, False),
        (0.08, 200, 1, 1.0, 0.93, 2.6, False),
        boosting="gbdt",
        reg_alpha=0.0,
        min_split_gain=0.0,
        min_child_weight=0.001,
    )
    column_sampling = ("feature_fraction", "feature_fraction_bynode")
    default_learning_rate = 0.1
    device_params = ("device_type", "gpu_device_id", "gpu_platform_id")
    cost_powers = {"num_iterations": 1.0, "learning_rate": -0.6, "num_leaves": 0.2}
    stages = (
        stage(learning_rate=[0.1], num_leaves=[7, 31, 95], min_child_samples=[5, 20, 50]),
        stage(subsample=[0.7, 1.0], colsample_bytree=[0.5, 0.8, 1.0]),
        stage(reg_lambda=[0.0, 1.0, 10.0]),
        stage(learning_rate=[0.02]),
    )

    def binning(self, training: Training) -> Params:
        params = self._build_native_params(training)
        names = _BINNING.split()
        if params.get("feature_pre_filter", True):
            names.append("min_data_in_leaf")
        return {name: params[name] for name in names if name in params}

    def prepare(self, train: Rows, valid: Rows | None, training: Training) -> Any:
        params = self.binning(training) | {"num_threads": training.threads, "verbosity": -1}

        def build_dataset(rows: Rows, reference: lgb.Dataset | None) -> lgb.Dataset:
            return lgb.Dataset(
                rows.X,
                rows.y,
                reference,
                rows.weight,
                # Any init_score stops LightGBM from starting at the mean, even one of zeros.
                init_score=rows.offset if np.any(rows.offset) else None,
                categorical_feature=list(rows.categorical) or "auto",
                params=params,
            ).construct()

        train_dataset = build_dataset(train, None)
        return train_dataset, valid and build_dataset(valid, train_dataset), valid

    def fit(self, prepared: Any, training: Training) -> Fitted:
        train, valid, valid_rows = prepared
        watch, objective = training.watch, training.objective
        link = self.loss(training.params).link
        # In these cases LightGBM's metrics would receive raw or unnormalized scores.
        needs_custom_metric = objective or link == "one_against_rest"
        metric = watch and not needs_custom_metric and _NATIVE_METRICS.get((self.task, watch.name))
        params = self._build_native_params(training) | {"metric": metric or "None"}
        if not params.keys() & {"force_row_wise", "force_col_wise"}:
            # By default LightGBM chooses by timing. Row-wise is faster unless bagged or wide.
            is_row_wise = (
                train.num_feature() <= _MAX_ROW_WISE_FEATURES and "bagging_freq" not in params
            )
            params["force_row_wise" if is_row_wise else "force_col_wise"] = True
        booster = lgb.Booster(params, train)
        if watch:
            booster.add_valid(valid, "valid")
        gradients = on_native_data(objective) if objective else None

        def compute_metric(output: Array, _: lgb.Dataset) -> tuple[str, float, bool]:
            assert watch
            prediction = (losses.from_raw if objective else normalize_output)(output, link)
            return "watched", watch.score(valid_rows.y, prediction, valid_rows.weight), False

        def train_rounds() -> Iterator[float]:
            for _ in range(training.rounds or 0):
                booster.update(fobj=gradients)
                yield booster.eval_valid(None if metric else compute_metric)[0][2] if watch else 0

        return _Fitted(booster, link, params, *boost(train_rounds(), training))

    def unused(self, params: Params) -> dict[str, str]:
        objective = _get_string_param(params, "objective")
        uses_goss = _uses_goss(params)
        uses_bagging = bool(params.keys() & _BAGGING)
        requirements = {
            "boosting = 'dart'": (
                _get_string_param(params, "boosting") == "dart",
                "drop_rate max_drop skip_drop xgboost_dart_mode uniform_drop drop_seed",
            ),
            "goss": (uses_goss, "top_rate other_rate"),
            "a boosting other than goss": (not uses_goss, " ".join(_BAGGING)),
            "a subsample_freq above 0": (params.get("bagging_freq") != 0, " ".join(_BAGGING)),
            "subsample": (uses_bagging, "bagging_freq bagging_seed"),
            "a binary task": (self.task == "binary", "pos_bagging_fraction neg_bagging_fraction"),
            "a binary task, or the multiclassova objective": (
                self.task == "binary" or self.loss(params).link == "one_against_rest",
                "is_unbalance scale_pos_weight sigmoid",
            ),
            "linear_tree": (params.get("linear_tree"), "linear_lambda"),
            "extra_trees": (params.get("extra_trees"), "extra_seed"),
            "monotone_constraints": (
                "monotone_constraints" in params,
                "monotone_constraints_method monotone_penalty",
            ),
            "the huber or quantile objective": (objective in ("huber", "quantile"), "alpha"),
            "the fair objective": (objective == "fair", "fair_c"),
            "the poisson objective": (objective == "poisson", "poisson_max_delta_step"),
            "the tweedie objective": (objective == "tweedie", "tweedie_variance_power"),
        }
        return {
            name: f"it needs {requirement}"
            for requirement, (is_met, names) in requirements.items()
            for name in names.split()
            if name in params and not is_met
        }

    def loss(self, params: Params) -> losses.Loss:
        objective = _get_string_param(params, "objective")
        if objective == "quantile":
            loss = losses.quantile(params.get("alpha", 0.9))
        elif objective == "tweedie":
            loss = losses.tweedie(params.get("tweedie_variance_power", 1.5))
        else:
            loss = _LOSSES.get(self.task if objective in ("", "none") else objective, losses.Loss())
        if any(map(params.get, _SCALE_DEPENDENT_PARAMS)):
            loss = replace(loss, scales=False)
        return replace(loss, shifts=False) if params.get("reg_sqrt") else loss

    def is_random(self, params: Params) -> bool:
        is_randomized = params.get("extra_trees") or params.get("use_quantized_grad")
        is_subsampled = any(params.get(name, 1) != 1 for name in _SAMPLING)
        return bool(
            is_randomized or is_subsampled or _uses_goss(params) or not self.can_stop(params)
        )

    def is_thread_invariant(self, params: Params) -> bool:
        # These divide their random draws or floating-point sums among the threads.
        is_divided = (
            _uses_goss(params) or params.get("use_quantized_grad") or params.get("linear_tree")
        )
        return not is_divided and params.get("deterministic", True) is True

    def get_device(self, params: Params) -> str | None:
        return parse_device(f"{params.get('device_type')}:{max(params.get('gpu_device_id', 0), 0)}")

    def is_deterministic(self, params: Params) -> bool:
        return not self.get_device(params)

    def can_stop(self, params: Params) -> bool:
        return _get_string_param(params, "boosting") != "dart"

    def named(self, saved: bytes, names: Sequence[str]) -> bytes:
        feature_names = allowed_names(names, r'\s",:\[\]{}')
        text = re.sub(r"\bColumn_(\d+)\b", lambda item: feature_names[int(item[1])], saved.decode())
        # LightGBM ignores a DataFrame's column names. It does reject a DataFrame with another count
        # of `category` columns, so declaring more than can exist restricts the file to arrays.
        declaration = f"\npandas_categorical:{[[]] * (len(names) + 1)}\n"
        return text.replace("\npandas_categorical:null\n", declaration).encode()

    def restore(self, saved: bytes, params: Params) -> Fitted:
        return _Fitted.from_bytes(saved, params, self.loss(params).link)

    def get_estimator_params(self, params: Params, seed: int) -> Params:
        """Return the arguments with which `LGBMClassifier` or `LGBMRegressor` trains this model."""
        declared = inspect.signature(lgb.LGBMModel).parameters
        # A main name overrides the constructor's defaults, but those may override another alias.
        arguments = {
            name if name in declared else self.parameters.main(name): value
            for name, value in params.items()
        }
        if _needs_bagging_freq(self.parameters.native(params)):
            arguments["subsample_freq"] = 1
        return arguments | {"seed": seed}  # LightGBM's default is not the seed 0.

    def _build_native_params(self, training: Training) -> Params:
        params: Params = {
            "objective": "none" if training.objective else self.task,
            "deterministic": True,
        }
        params |= {"num_class": self.classes} if self.task == "multiclass" else {}
        if _needs_bagging_freq(training.params):
            params["bagging_freq"] = 1  # At the default of 0, the fractions have no effect.
        params |= {"num_iterations": training.rounds}
        run_params = {"seed": training.seed, "num_threads": training.threads, "verbosity": -1}
        return params | training.params | run_params


class _Fitted(FittedLightGBM):
    """The export of a subclass passed as an object pickles this class, so its names are stored."""

    def shortened(self, rounds: int) -> Fitted | None:
        has_every_round = self.booster.current_iteration() == (len(self.curve) or self.rounds)
        is_dart = _get_string_param(self.native_params, "boosting") == "dart"
        return replace(self, rounds=rounds) if has_every_round and not is_dart else None

    def shap(self, rows: Rows) -> Array | None:
        values = self.compute_contributions(rows)
        return None if values is None else mean_absolute(values, rows.X.shape[1])

    def save(self) -> bytes:
        return self.booster.model_to_string(self.rounds).encode()


def _needs_bagging_freq(params: Params) -> bool:
    """Return whether `params` set a bagging fraction and leave `bagging_freq` unset."""
    return "bagging_freq" not in params and any(params.get(name, 1) != 1 for name in _BAGGING)


def _uses_goss(params: Params) -> bool:
    names = "boosting", "data_sample_strategy"
    return any(_get_string_param(params, name) == "goss" for name in names)


def _get_string_param(params: Mapping[str, Any], name: str) -> str:
    """Return `params[name]` in lower case, as LightGBM reads it, or "" if it is not set."""
    return str(params.get(name, "")).strip().lower()
