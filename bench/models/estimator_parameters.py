"""Inspect and set a scikit-learn estimator's parameters, and route sample weights to it.

Both work through nested pipelines and meta-estimators. Every run imports this module, so it
imports scikit-learn lazily.
"""

import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, NamedTuple

from bench import catalog
from bench.metrics import Array
from bench.models.base import Parameters
from bench.plugins import OBJECT_PREFIX, Plugin, PluginRegistry
from bench.plugins.pickling import make_object_plugin
from bench.suite.schema import ModelSpec
from bench.suite.space import Params, decode_value, expand_configuration, list_strings


@dataclass(frozen=True)
class ParameterObjects:
    """The Python objects among a model's parameter values."""

    by_reference: Mapping[str, Any] = field(default_factory=dict)
    assignments: tuple[Params, ...] = ()
    """One {name: encoded value} for each value that contains an object."""

    def set_params(self, estimator: Any, params: Params) -> Any:
        """Decode `params` and set them on `estimator`, with a fresh copy of each object."""
        values = {name: decode_value(value, self.by_reference) for name, value in params.items()}
        return estimator.set_params(**{name: deepcopy(value) for name, value in values.items()})


class EstimatorWithObjects(NamedTuple):
    """What a model's plug-in loads if its parameter values contain objects."""

    estimator: Any
    objects: ParameterObjects


def bind_parameter_objects(plugin: Plugin, spec: ModelSpec, plugins: PluginRegistry) -> Plugin:
    """Bundle a model with the objects in its parameters, which workers and cache keys need."""
    configurations = [spec.params] + [
        expand_configuration({name: choice})
        for space in (spec.space or {}, *(spec.stages or []))
        for name, dimension in space.items()
        for choice in dimension.choices or []
    ]
    objects, assignments = dict[str, Any](), []
    for name, value in (item for params in configurations for item in params.items()):
        if references := [text for text in list_strings(value) if text.startswith(OBJECT_PREFIX)]:
            objects |= {reference: plugins.resolve(reference).load() for reference in references}
            assignments.append({name: value})
    if not objects:
        return plugin
    if hasattr(estimator := plugin.load(), "prepare"):
        raise ValueError(
            f"{min(assignments[0])} is a Python object, which only a scikit-learn estimator "
            f"accepts as a parameter, and `use` is {spec.use!r}"
        )
    bundle = EstimatorWithObjects(estimator, ParameterObjects(objects, tuple(assignments)))
    return make_object_plugin(plugin.name, bundle)


def get_parameter_types(estimators: Iterable[Any]) -> Parameters:
    """Return the names that `set_params` accepts on any of `estimators`, nested ones included."""
    types: dict[str, set[type]] = {}
    for estimator in estimators:
        params = estimator.get_params()
        owners = {"": estimator} | {
            f"{name}__": value
            for name, value in params.items()
            if hasattr(value, "get_params") and not isinstance(value, type)
        }
        for name in params:
            types.setdefault(name, set())
        for prefix, owner in owners.items():
            for name, numeric_types in _get_numeric_types(owner).items():
                types.setdefault(prefix + name, set()).update(numeric_types)
    return Parameters(
        names={name: name for name in types},
        integers=[name for name in types if types[name] == {Integral}],
        floats=[name for name in types if types[name] == {Real}],
    )


def get_booster_library(estimator: Any) -> str | None:
    """Return the built-in booster whose library defines the class of `estimator` or a base."""
    libraries = (base.__module__.partition(".")[0] for base in type(estimator).__mro__)
    return next((name for name in libraries if name in catalog.BOOSTERS), None)


def _get_numeric_types(estimator: Any) -> dict[str, set[type]]:
    """Map each direct parameter of `estimator` to Integral, Real, both or neither."""
    values = estimator.get_params(deep=False)
    if library := get_booster_library(estimator):
        # A booster's wrapper accepts more names than `get_params` lists, and declares no types.
        schema = pkgutil.resolve_name(catalog.BOOSTERS[library]).parameters
        declared = inspect.signature(type(estimator)).parameters.keys() - {"kwargs"}
        return {
            name: {
                numeric_type
                for numeric_type, names in ((Integral, schema.integers), (Real, schema.floats))
                if schema.main(name) in names
            }
            for name in (*values, *sorted(declared), *schema.names)
        }
    types = {name: set[type]([Real] * isinstance(value, float)) for name, value in values.items()}
    for name, constraints in getattr(estimator, "_parameter_constraints", {}).items():
        if name in types and isinstance(constraints, list):
            classes = (getattr(constraint, "type", constraint) for constraint in constraints)
            types[name] = {
                Integral if issubclass(constraint_type, Integral) else Real
                for constraint_type in classes
                if isinstance(constraint_type, type)
                and constraint_type is not bool
                and issubclass(constraint_type, Real)
            }
    return types


_WEIGHT_KEYWORD = "sample_weight"


def get_nested_estimators(estimator: Any) -> list[Any]:
    """Return the estimator, and every estimator among its parameters at any depth."""
    values = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    nested = [v for v in values if hasattr(v, "get_params") and not isinstance(v, type)]
    return [estimator, *nested]


def accepts_weights(estimator: Any) -> bool:
    """Return whether `fit_with_weights` can pass weights to the estimator."""
    from sklearn.utils.validation import has_fit_parameter

    if _has_metadata_requests(estimator) or _get_weight_keyword(estimator):
        return True
    leaves = (p for p in get_nested_estimators(estimator) if len(get_nested_estimators(p)) == 1)
    predictors = [leaf for leaf in leaves if hasattr(leaf, "predict")]
    return bool(predictors) and all(has_fit_parameter(p, _WEIGHT_KEYWORD) for p in predictors)


def fit_with_weights(estimator: Any, X: Any, y: Any, weight: Array | None) -> None:
    """Fit `estimator`. `weight` goes to its final predictors, or where the user routes it."""
    from sklearn import config_context
    from sklearn.utils.validation import has_fit_parameter

    if weight is None:
        estimator.fit(X, y)
    elif not _has_metadata_requests(estimator) and (keyword := _get_weight_keyword(estimator)):
        estimator.fit(X, y, **{keyword: weight.copy()})
    else:
        with config_context(enable_metadata_routing=True):
            if not _has_metadata_requests(estimator):
                for part in get_nested_estimators(estimator):
                    can_request = hasattr(part, "set_fit_request")
                    if can_request and has_fit_parameter(part, _WEIGHT_KEYWORD):
                        part.set_fit_request(sample_weight=hasattr(part, "predict"))
            estimator.fit(X, y, sample_weight=weight.copy())


def _has_metadata_requests(estimator: Any) -> bool:
    """Return whether the user has called a method such as `set_fit_request` on any part."""
    return any(hasattr(part, "_metadata_request") for part in get_nested_estimators(estimator))


def _get_weight_keyword(estimator: Any) -> str | None:
    """Return the keyword of `fit` that takes the weights without metadata routing, if any."""
    from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, Pipeline):
        name, final_step = estimator.steps[-1]
        keyword = _get_weight_keyword(final_step)
        return keyword and f"{name}__{keyword}"
    if has_fit_parameter(estimator, _WEIGHT_KEYWORD):
        return _WEIGHT_KEYWORD
    needs_routing = isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV)
    if needs_routing or not hasattr(estimator, "fit"):
        return None
    parameters = inspect.signature(estimator.fit).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    if members := getattr(estimator, "estimators", None):
        keywords = {_get_weight_keyword(member) for _, member in members if member != "drop"}
        return _WEIGHT_KEYWORD if keywords == {_WEIGHT_KEYWORD} else None
    for attribute in ("estimator", "regressor"):
        if (inner := getattr(estimator, attribute, None)) is not None:
            return _get_weight_keyword(inner)
    return None
