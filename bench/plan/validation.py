"""Validation of a model's parameters and search space against its library and a dataset."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bench.data.class_labels import match_label
from bench.data.dataset import Dataset
from bench.data.table import Fold
from bench.errors import UserError, format_exception, format_unknown_name, suggest_name
from bench.execution.trainer import Trainer
from bench.hashing import compute_hash
from bench.models.base import (
    AUTO_ROUNDS,
    CLASS_WEIGHT,
    Model,
    format_example,
    is_by_name,
    to_positional,
)
from bench.plan.run import ResolvedEntry, ResolvedModel, SelectedConfig
from bench.suite.base import SuiteValidationError, prefix_error_path
from bench.suite.schema import MAX_ROUNDS, ModelSpec
from bench.suite.space import (
    CONFIGURATIONS,
    ENCODED_NONE,
    Dimension,
    Params,
    Space,
    active,
    decode_value,
    encode_value,
    is_number,
    sort_as_toml,
    sort_by_dependency,
)

_MAX_CHECKED_CHOICES = 20
_SMOKE_FIT_ROWS = 300
_OBJECTIVE_PARAMS = {"objective", "loss_function"}


def resolve_model_spec(key: str, spec: ModelSpec, model: Model, dataset: Dataset) -> ModelSpec:
    """Return `spec` with validated parameters, and with defaults for `space` and `stages`."""
    validator = ParameterValidator(model, dataset)
    params = validator.validate_params(f"{key}.params", spec.params)
    if spec.space is None:
        space, *stages = (
            _remove_fixed_dimensions(default, params, model)
            for default in (model.space, *model.stages)
        )
        stages = list(filter(None, stages))
    else:
        space, stages = validator.validate_space(f"{key}.space", spec.space, params), []
    if spec.stages is not None:
        stages = [validator.validate_stage(f"{key}.stages", stage) for stage in spec.stages]
    elif not stages and not any(dimension.when for dimension in space.values()):
        stages = [{name: dimension} for name, dimension in space.items()]
    return spec.model_copy(update={"params": params, "space": space, "stages": stages})


def validate_model(member: ResolvedEntry, user_spec: ModelSpec) -> None:
    """Reject settings that the library would reject or ignore. `user_spec` has no defaults."""
    key, spec, trainer = f"model.{member.entry.model}", member.spec, Trainer()
    user_spaces = [spec.space or {}] if user_spec.space is not None else []
    if user_spec.stages is not None:
        user_spaces += spec.stages or []
    proposals = {
        compute_hash(params): params for space in user_spaces for params in _iter_boundaries(space)
    }
    has_default_proposal = spec.params and member.search_inputs
    default_proposal = next(_iter_boundaries(spec.space or {})) if has_default_proposal else {}
    configurations = list(map(member.merge_params, proposals.values() or [default_proposal]))
    _check_booster_keys(key, member, configurations)
    for params in configurations:
        _check_configuration(key, member, params, trainer)


def enumerate_boundary_configs(member: ResolvedEntry) -> list[Params]:
    """Return native configurations that cover each choice and bound that `member` searches."""
    spaces = [member.spec.space or {}] if "space" in member.search_inputs else []
    if "stages" in member.search_inputs:
        spaces += member.spec.stages or []
    proposals = [params for space in spaces for params in _iter_boundaries(space)] or [{}]
    return [_to_native_params(member.model, member.merge_params(params)) for params in proposals]


def _remove_fixed_dimensions(space: Space, params: Params, model: Model) -> Space:
    """Return the built-in `space` without the dimensions that `params` fix or deactivate."""
    fixed = _to_native_params(model, params)

    def is_free(name: str, dimension: Dimension) -> bool:
        name, value = model.parameters.main(name), dimension.points(2)[0]
        try:
            return name not in fixed and name not in model.unused(fixed | {name: value})
        except Exception:
            return True  # `params` are invalid, which `_check_configuration` reports.

    return {name: space[name] for name in space if not fixed or is_free(name, space[name])}


def _iter_boundaries(space: Space) -> Iterator[Params]:
    """Yield configurations that together cover each choice and each bound of `space`."""
    base = {name: dimension.points(2)[0] for name, dimension in space.items()}
    yield active(space, base)
    for name, dimension in space.items():
        conditions = {parent: values[0] for parent, values in dimension.when.items()}
        for value in (dimension.choices or dimension.bounds)[:_MAX_CHECKED_CHOICES]:
            yield active(space, base | conditions | {name: value})


def _to_native_params(model: Model, params: Params) -> Params:
    """Return `params` under their canonical names, except those that boostbench implements."""
    schema = model.parameters
    excluded = CLASS_WEIGHT, schema.rounds
    return {name: value for name, value in schema.native(params).items() if name not in excluded}


def _check_configuration(key: str, member: ResolvedModel, params: Params, trainer: Trainer) -> None:
    model, spec, table = member.model, member.spec, member.dataset.table
    native_params, aliases = _to_native_params(model, params), model.parameters.spellings(params)
    is_weighted = table.weight is not None or params.get(CLASS_WEIGHT, "none") != "none"
    if is_weighted and not model.takes_weights:
        raise SuiteValidationError(key, f"{spec.use} takes no row or class weights")
    try:
        unused = model.unused(native_params) if native_params else {}
        if model.can_be_tried and (native_params or spec.objective) and not unused:
            _run_smoke_fit(member, native_params, trainer)
    except Exception as error:
        raise SuiteValidationError(
            key, f"{spec.use} refuses {params}: {format_exception(error)}"
        ) from error
    if unused:
        canonical_name, reason = next(iter(unused.items()))
        if (name := aliases.get(canonical_name, canonical_name)) not in model.parameters.names:
            raise _make_unknown_parameter_error(key, name, params[name], model)
        hint = "" if name in spec.params else "; make the dimension conditional with `when`"
        raise SuiteValidationError(f"{key}.{name}", f"it does nothing in {params}: {reason}{hint}")
    if member.resolve_early_stopping(params)[1] and not model.can_stop(native_params):
        raise SuiteValidationError(
            key, f"{params} cannot stop early; set a round count, and remove `early_stopping`"
        )
    if table.offset is not None and _has_unknown_link(model, native_params):
        raise SuiteValidationError(
            key, "the dataset's `offset` needs an objective whose link is known"
        )


def _has_unknown_link(model: Model, native_params: Params) -> bool:
    return bool(native_params.keys() & _OBJECTIVE_PARAMS) and not model.loss(native_params).link


def _run_smoke_fit(member: ResolvedModel, native_params: Params, trainer: Trainer) -> None:
    """Train briefly on a sample that includes every class, or the target's minimum and maximum."""
    model, y = member.model, member.dataset.table.y
    if model.task not in model.loss(native_params).tasks:
        raise UserError(f"the objective does not give the predictions of a {model.task} task")
    rows = np.arange(len(y))
    required_rows = (
        np.unique(y, return_index=True)[1] if model.classes else [y.argmin(), y.argmax()]
    )
    sample = np.union1d(required_rows, rows[:: max(1, len(y) // _SMOKE_FIT_ROWS)])
    config = SelectedConfig(native_params, 2 if model.parameters.rounds else None)
    if _has_unknown_link(model, native_params):  # Large steps reveal the range of the predictions.
        config = SelectedConfig(native_params | {"learning_rate": 1.0}, 5)
    training = replace(member.build_refit_training(config, seed=0), threads=1)
    try:
        trainer.train(member.build_fit_job(Fold(sample, sample), training))
    except Exception as error:
        with suppress(Exception):  # The sample may be too small, so retry with all rows.
            trainer.train(member.build_fit_job(Fold(rows, sample), training))
            return
        raise error


def _check_booster_keys(key: str, member: ResolvedModel, configurations: list[Params]) -> None:
    """Reject keys of the model's spec that do not apply to the model or the task."""
    spec, dataset = member.spec, member.dataset
    settings = {"stop_metric": spec.stop_metric, "keep": spec.keep if spec.keep != "best" else None}
    if member.model.parameters.rounds is None:
        settings |= {"objective": spec.objective, "offset": dataset.spec.offset}
        for name, value in (settings | {"early_stopping": spec.early_stopping}).items():
            if value is not None:
                raise SuiteValidationError(
                    key, f"{name} = {value!r} is for boosters, and {spec.use} is not a booster"
                )
        return
    # Another part may search this model, so the protocol's early stopping counts as enabled.
    stops_early = any(
        member.resolve_early_stopping(params, assume_search=True)[1] for params in configurations
    )
    for name, value in settings.items():
        if value is not None and not stops_early:
            raise SuiteValidationError(
                f"{key}.{name}", f"{value!r} does nothing without `early_stopping`"
            )
    if spec.stop_metric and dataset.task not in member.get_metric(spec.stop_metric).tasks:
        raise SuiteValidationError(
            f"{key}.stop_metric", f"{spec.stop_metric!r} does not suit a {dataset.task} task"
        )
    if spec.objective and dataset.task == "multiclass":
        raise SuiteValidationError(
            f"{key}.objective", "a custom objective does not support multiclass tasks"
        )
    if spec.objective and _to_native_params(member.model, spec.params).keys() & _OBJECTIVE_PARAMS:
        raise SuiteValidationError(f"{key}.objective", "`params` must not also set an objective")


def _make_unknown_parameter_error(
    key: str, name: str, value: Any, model: Model
) -> SuiteValidationError:
    schema = model.parameters
    aliases = [
        alias for alias, canonical in schema.names.items() if canonical not in schema.reserved
    ]
    hint = suggest_name(name, [*aliases, CLASS_WEIGHT])
    return SuiteValidationError(f"{key}.{name}", f"unknown parameter (given {value!r:.80}); {hint}")


@dataclass(frozen=True)
class ParameterValidator:
    """Checks parameter names and values for one model and dataset, and normalizes their types.

    Each method's `key` is the path in the suite that error messages name.
    """

    model: Model
    dataset: Dataset

    def validate_params(self, key: str, params: Params) -> Params:
        self._check_names(key, params)
        return sort_as_toml(
            {name: self._validate_value(f"{key}.{name}", name, params[name]) for name in params}
        )

    def validate_stage(self, key: str, space: Space) -> Space:
        self._check_names(
            key, {name: space[name].model_dump() for name in space if name != CONFIGURATIONS}
        )
        return {
            name: self._validate_dimension(f"{key}.{name}", name, space[name]) for name in space
        }

    def validate_space(self, key: str, space: Space, fixed: Params) -> Space:
        """Return `space` in dependency order, without the conditions that `fixed` satisfies."""
        space, schema = self.validate_stage(key, space), self.model.parameters
        configurations = space[CONFIGURATIONS].discrete_values if CONFIGURATIONS in space else []
        for name in [*space, *(name for params in configurations for name in params)]:
            if alias := schema.spellings(fixed).get(schema.main(name)):
                raise SuiteValidationError(
                    f"{key}.{name}",
                    f"params fixes {alias} = {fixed[alias]!r}, so it cannot be searched",
                )
        for name, dimension in space.items():
            for parent, values in dimension.when.items():
                with prefix_error_path(f"{key}.{name}.when"):
                    if parent not in space and parent not in fixed:
                        raise UserError(format_unknown_name("parameter", parent, [*space, *fixed]))
                    if parent in fixed and fixed[parent] not in values:
                        raise UserError(
                            f"the condition never holds, as {parent} is {fixed[parent]!r}"
                        )
                    if parent in space and not all(map(space[parent].contains, values)):
                        raise UserError(f"{values} are not all values of {parent}")
            when = {parent: values for parent, values in dimension.when.items() if parent in space}
            space[name] = dimension.model_copy(update={"when": when})
        try:
            return sort_by_dependency(space)
        except ValueError as error:
            raise SuiteValidationError(key, str(error)) from None

    def _check_names(self, key: str, params: Params) -> None:
        schema, aliases = self.model.parameters, dict[str, str]()
        for name, value in params.items():
            if schema.is_complete and name not in schema.names and name != CLASS_WEIGHT:
                raise _make_unknown_parameter_error(key, name, value, self.model)
            if reason := schema.reserved.get(schema.main(name)):
                raise SuiteValidationError(f"{key}.{name}", f"got {value!r:.80}, but {reason}")
            if (alias := aliases.setdefault(schema.main(name), name)) != name:
                raise SuiteValidationError(
                    f"{key}.{name}", f"{alias} is another name of the same parameter"
                )

    def _validate_value(self, key: str, name: str, value: Any) -> Any:
        schema = self.model.parameters
        canonical_name = schema.main(name)
        try:
            compute_hash(value)
        except TypeError as error:
            raise SuiteValidationError(key, str(error)) from None
        if name == CLASS_WEIGHT:
            return self._validate_class_weight(
                key, "none" if value == ENCODED_NONE else decode_value(value)
            )
        if value == ENCODED_NONE:
            return value
        if schema.rounds is not None or canonical_name in schema.by_column:
            value = encode_value(_convert_tuples(decode_value(value)))
        if canonical_name in schema.by_column:
            with prefix_error_path(key):
                self._check_per_column_value(canonical_name, value)
        # scikit-learn gives infinity a meaning, as in LogisticRegression(C=np.inf).
        is_valid_infinity = value == math.inf and schema.rounds is None
        if is_number(value) and not (abs(value) < math.inf or is_valid_infinity):
            raise SuiteValidationError(key, f"got {value}, expected a finite number")
        if is_number(value) and canonical_name in schema.integers:
            if value % 1:
                raise SuiteValidationError(key, f"got {value}, expected a whole number")
            value = int(value)
        is_round_count = type(value) is int and 1 <= value <= MAX_ROUNDS
        if canonical_name == schema.rounds and not is_round_count and value != AUTO_ROUNDS:
            raise SuiteValidationError(
                key, f"got {value!r}, expected 1 to {MAX_ROUNDS:,} or {AUTO_ROUNDS!r}"
            )
        return value

    def _check_per_column_value(self, canonical_name: str, value: Any) -> None:
        """Check that `value` names features, or has indices that encoding does not shift."""
        table, default = self.dataset.table, self.model.parameters.by_column[canonical_name]
        columns, has_recipe = list(table.frame.columns), table.recipe is not None
        if value in ("pairwise", "no_interactions"):
            return
        if is_by_name(value):
            if not has_recipe:  # A recipe's output columns are unknown until it is fitted.
                to_positional(value, default, columns)
            for name in value if canonical_name.startswith("monoton") and not has_recipe else []:
                if value[name] and not table.has_order(name):
                    raise UserError(
                        f"{name!r} is categorical with no order, so it cannot be monotone"
                    )
            return
        has_dates = any(dtype.kind == "M" for dtype in table.frame.dtypes)
        if has_recipe or has_dates or self.dataset.unused_columns:
            raise UserError(
                f"got {value!r}, but column indices shift because columns are dropped or derived; "
                f"name them instead, as in {format_example(default, columns)}"
            )
        numbers = re.findall(r"-?[\d.]+", str(value))
        if default is not None and ":" not in str(value) and len(numbers) != len(columns):
            raise UserError(
                f"got {value!r}, expected a value for each of {columns}, or a table by name"
            )

    def _validate_class_weight(self, key: str, value: Any) -> Any:
        classes = self.dataset.classes
        if not classes:
            raise SuiteValidationError(key, f"got {value!r}, but a regression task has no classes")
        if not isinstance(value, dict):
            if value not in ("none", "balanced"):
                raise SuiteValidationError(
                    key, f"got {value!r}, expected 'none', 'balanced' or a table by label"
                )
            return value
        weights = {}
        for label, weight in value.items():
            if (class_name := match_label(str(label), classes)) is None:
                raise SuiteValidationError(key, format_unknown_name("label", str(label), classes))
            if not is_number(weight) or not weight > 0:
                raise SuiteValidationError(
                    key, f"got {weight!r} for {label!r}, expected a number above 0"
                )
            weights[class_name] = weight
        return weights

    def _validate_dimension(self, key: str, name: str, dimension: Dimension) -> Dimension:
        """Validate `dimension`, and cast its bounds to the type of the parameter `name`."""
        if name == CONFIGURATIONS:
            if not dimension.choices or not all(
                isinstance(item, dict) for item in dimension.choices
            ):
                raise SuiteValidationError(
                    key, f"got {dimension.model_dump()!r:.80}, expected a list of tables"
                )
            choices = [self.validate_params(key, params) for params in dimension.choices]
            return dimension.model_copy(update={"choices": choices})
        if dimension.choices is not None:
            choices = [self._validate_value(key, name, choice) for choice in dimension.choices]
            return dimension.model_copy(update={"choices": choices})
        bounds = {
            bound: self._validate_value(f"{key}.{bound}", name, value)
            for bound in ("low", "high", "step")
            if (value := getattr(dimension, bound)) is not None
        }
        schema = self.model.parameters
        is_fraction = bounds == {"low": 0, "high": 1} and schema.main(name) not in schema.integers
        if is_fraction or schema.main(name) in schema.floats or float in map(type, bounds.values()):
            bounds = {bound: float(value) for bound, value in bounds.items()}
        return dimension.model_copy(update=bounds)


def _convert_tuples(value: Any) -> Any:
    """Replace tuples in the decoded `value` with lists, which the boosters treat identically."""
    return list(map(_convert_tuples, value)) if isinstance(value, list | tuple) else value
