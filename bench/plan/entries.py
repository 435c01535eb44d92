"""Resolution of a part's entries to validated models and optimizers for one dataset."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bench import catalog
from bench.data.class_labels import match_label
from bench.data.dataset import Dataset
from bench.errors import UserError, format_exception, format_unknown_name, suggest_name
from bench.hashing import compute_hash
from bench.metrics import RANKED_BY, Metric
from bench.models.base import CLASS_WEIGHT
from bench.models.estimator_parameters import bind_parameter_objects
from bench.models.factory import WithPreparedMatrix, build_model
from bench.optimizers.base import Optimizer
from bench.plan.run import EvaluationSplit, ResolvedEntry, Run
from bench.plan.validation import enumerate_boundary_configs, resolve_model_spec, validate_model
from bench.plugins import BoundPlugin, Plugin, PluginRegistry
from bench.plugins.pickling import ObjectPlugin, make_object_plugin
from bench.runtime.io.text import format_cell
from bench.suite.base import SuiteValidationError, prefix_error_path
from bench.suite.replay_schema import ReplayPart
from bench.suite.schema import (
    DEFAULT_TRIALS,
    MAX_TRIALS,
    OPTUNA_ROLES,
    Entry,
    ModelSpec,
    OptimizerSpec,
    SuitePart,
)


def resolve_entries(
    part: SuitePart, dataset: Dataset, plugins: PluginRegistry, custom_metrics: Mapping[str, Metric]
) -> dict[Entry, ResolvedEntry]:
    """Resolve and validate each entry of `part` that is not an ensemble."""
    resolved = {}
    dataset_with_original: Dataset | None = None
    for name in dict.fromkeys(entry.model for entry in part.searched_entries):
        key, user_spec = f"model.{name}", part.model.get(name, ModelSpec())
        spec = user_spec.model_copy(update={"use": user_spec.use or name})
        try:
            plugin = _resolve_model_plugin(spec, dataset, plugins)
            objective = plugins.resolve(spec.objective) if spec.objective else None
            model = build_model(plugin, dataset.task, len(dataset.classes))
        except Exception as error:
            raise SuiteValidationError(key, format_exception(error)) from error
        model_dataset = dataset
        if model.takes_frame or dataset.table.recipe_takes_original:
            dataset_with_original = dataset_with_original or _attach_original(part, dataset)
            model_dataset = dataset_with_original
        elif dataset.unused_columns.keys() >= set(dataset.table.frame.columns):
            raise UserError(" ".join(["the dataset has no usable feature column.", *dataset.notes]))
        spec = resolve_model_spec(key, spec, model, dataset)
        model_entries = [entry for entry in part.searched_entries if entry.model == name]
        for entry in model_entries:
            options = part.optimizer[entry.optimizer]
            optimizer = find_optimizer(entry.optimizer, options, plugins)
            # A plug-in's key replaces its reference, which changes when the suite is stored.
            bound_names = dict.fromkeys(getattr(optimizer, "bound_arguments", ()))
            search_inputs = set(getattr(optimizer.load(), "reads", Optimizer.reads))
            resolved[entry] = ResolvedEntry(
                part=part,
                dataset=model_dataset,
                spec=spec,
                model=model,
                plugin=plugin,
                objective=objective,
                custom_metrics=custom_metrics,
                uses_early_stopping=bool(
                    search_inputs
                    or spec.early_stopping
                    or getattr(optimizer.load(), "stops", False)
                ),
                entry=entry,
                optimizer=optimizer,
                options=options.model_copy(update=bound_names),
                search_inputs=search_inputs,
            )
        widest_entry = max(model_entries, key=lambda entry: len(resolved[entry].search_inputs))
        validate_model(resolved[widest_entry], user_spec)
    return {entry: resolved[entry] for entry in part.searched_entries}


def _resolve_model_plugin(spec: ModelSpec, dataset: Dataset, plugins: PluginRegistry) -> Plugin:
    """Return the plug-in of `spec.use`, bound to any Python objects among the parameters."""
    plugin = plugins.resolve(catalog.resolve_model_reference(str(spec.use), dataset.task))
    _check_class_weights(plugin, dataset.classes)
    bound_plugin = bind_parameter_objects(plugin, spec, plugins)
    if bound_plugin is not plugin and spec.use in catalog.ESTIMATORS:
        matrix_plugin = make_object_plugin(plugin.name, WithPreparedMatrix(plugin.load()))
        return bind_parameter_objects(matrix_plugin, spec, plugins)
    return bound_plugin


def _attach_original(part: SuitePart, dataset: Dataset) -> Dataset:
    """Return `dataset` with a table that carries the user's unmodified data to the workers."""
    has_threshold = dataset.spec.threshold is not None or part.protocol.threshold != 0.5
    table = replace(dataset.table, original=dataset.original, has_threshold=has_threshold)
    return replace(dataset, table=table)


def _check_class_weights(plugin: Plugin, classes: list[str]) -> None:
    """Reject an estimator whose `class_weight` has a label that is not in `classes`."""
    estimator = plugin.load()
    is_instance = isinstance(plugin, ObjectPlugin) and not isinstance(estimator, type)
    for key, weights in getattr(estimator, "get_params", dict)().items() if is_instance else ():
        for label in weights if key.endswith(CLASS_WEIGHT) and isinstance(weights, dict) else ():
            if match_label(format_cell(label), classes) is None:
                raise UserError(f"{key}: {format_unknown_name('label', str(label), classes)}")


def resolve_optimizer_spec(
    part: SuitePart | ReplayPart, name: str, plugins: PluginRegistry
) -> OptimizerSpec:
    """Return the spec of the optimizer `name` with its `use`.

    A `use` that is an Optuna sampler or pruner becomes that option of the optimizer `optuna`.
    """
    use = part.resolve_optimizer(name)
    config: dict[str, Any] = part.optimizer.get(name, OptimizerSpec()).model_dump(exclude_none=True)
    config["use"] = use
    with prefix_error_path(f"optimizer.{name}"):
        component = plugins.resolve(use).load() if ":" in use else None
        if component is not None and not hasattr(component, "ask"):
            from bench.optimizers.optuna import Optuna, get_component_role  # A slow import.

            if role := get_component_role(component):
                if role in config:
                    raise UserError(f"`use` is a {role}, so `{role}` must not be set as well")
                adapter_keys = {*inspect.signature(Optuna).parameters, *OptimizerSpec.model_fields}
                options_key = "options" if role == "sampler" else "pruner_options"
                if options := {
                    key: config.pop(key) for key in list(config) if key not in adapter_keys
                }:
                    config[options_key] = config.get(options_key, {}) | options
                config |= {"use": "optuna", role: use}
    if config["use"] == "optuna" and ":" in str(config.get("sampler")):
        config.setdefault("startup", "library")  # A stateful sampler may reject enqueued trials.
    return OptimizerSpec(**config)


def find_optimizer(name: str, spec: OptimizerSpec, plugins: PluginRegistry) -> Plugin:
    """Return the plug-in of `spec.use`, after checking its methods and the options in `spec`."""
    use, key = str(spec.use), f"optimizer.{name}"
    with prefix_error_path(key):
        plugin = plugins.resolve(catalog.OPTIMIZERS.get(use, use))
        if not (hasattr(plugin.load(), "ask") and hasattr(plugin.load(), "tell")):
            raise UserError(
                "an optimizer must be an Optuna sampler or pruner, or have the methods ask and "
                f"tell, but {use} does not"
            )
        components = {
            role: plugins.resolve(reference)
            for role in OPTUNA_ROLES
            if use == "optuna" and ":" in (reference := str(getattr(spec, role, None)))
        }
    if components:
        bound_key = compute_hash(plugin.key, {role: item.key for role, item in components.items()})
        plugin = BoundPlugin("", use, bound_key, target=plugin, bound_arguments=components)
    _, *parameters = inspect.signature(plugin.load()).parameters.values()
    names = [parameter.name for parameter in parameters]
    takes_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    for option, value in (spec.model_extra or {}).items():
        if option not in names and not takes_kwargs:
            hint = suggest_name(option, [*names, *OptimizerSpec.model_fields])
            raise SuiteValidationError(
                f"{key}.{option}", f"unknown option (given {value!r:.80}); {hint}"
            )
    if spec.seed is not None and not getattr(plugin.load(), "is_random", True):
        raise SuiteValidationError(
            f"{key}.seed", f"got {spec.seed}, but {use} draws no random numbers"
        )
    return plugin


def resolve_search(
    member: ResolvedEntry, split: EvaluationSplit, is_default_budget: bool
) -> ResolvedEntry:
    """Return `member` with the properties of its search and of its configurations.

    This constructs the optimizer once, which validates its options.
    """
    configurations = enumerate_boundary_configs(member)
    member = replace(
        member,
        uses_device=any(map(member.model.get_device, configurations)),
        is_deterministic=all(map(member.model.is_deterministic, configurations)),
    )
    if not member.search_inputs:
        return replace(member, estimated_trial_count=int(member.requires_search(split)))
    problem = member.build_problem(split)
    if not any(getattr(problem, name) for name in member.search_inputs):
        raise UserError(f"the model has no `{min(member.search_inputs)}` to search")
    try:
        optimizer = member.create_optimizer(problem)
    except Exception as error:
        raise UserError(format_exception(error).removeprefix("ValueError: ")) from error
    size = getattr(optimizer, "size", None)
    if is_default_budget and (size or 0) > DEFAULT_TRIALS:
        raise UserError(
            f"the search has {size:,} points, more than the default of {DEFAULT_TRIALS} trials "
            "that applies because other entries are unbounded; give all a budget with `budget`"
        )
    trial_count = min(problem.trials or MAX_TRIALS, size or problem.trials or DEFAULT_TRIALS)
    return replace(
        member,
        estimated_trial_count=trial_count,
        is_search_random=getattr(optimizer, "is_random", True),
        is_search_adaptive=getattr(optimizer, "learns", Optimizer.learns),
    )


def select_primary_metric(members: list[ResolvedEntry]) -> str:
    """Return the suite's metric, or else that of the shared objective, or the task's default."""
    dataset = members[0].dataset
    if explicit_metric := dataset.spec.metric or members[0].part.metric:
        return explicit_metric
    default_metric = RANKED_BY[dataset.task]
    names = {
        member.get_objective_metric(params) or default_metric
        for member in members
        for params in enumerate_boundary_configs(member)
    }
    if len(names) > 1 and any(name.startswith(("pinball", "expectile")) for name in names):
        raise UserError(
            f"the objectives estimate different statistics; set `metric` to one of {sorted(names)}"
        )
    return names.pop() if len(names) == 1 else default_metric


def depends_on_seed(member: ResolvedEntry) -> bool:
    """Return whether a different model seed may give `member` a different fitted model."""
    has_recipe = member.dataset.table.recipe is not None
    return has_recipe or any(map(member.model.is_random, enumerate_boundary_configs(member)))


def apply_resolved_defaults(part: SuitePart, runs: list[Run]) -> SuitePart:
    """Return `part` with the resolved specs of `runs`, omitting unused specs, spaces and stages."""
    splits = {run.evaluation_split.dataset_name: run.evaluation_split for run in runs}
    datasets = {name: split.dataset.spec for name, split in splits.items()}
    metric_names = {split.metric.name for split in splits.values() if not split.dataset.spec.metric}
    if len(metric_names) > 1:
        datasets = {
            name: spec.model_copy(update={"metric": splits[name].metric.name})
            for name, spec in datasets.items()
        }
    members, models = dict.fromkeys(member for run in runs for member in run.members), {}
    for name, _ in part.searched_entries:
        model_members = [member for member in members if member.entry.model == name]
        used_keys = (member.search_inputs for member in model_members)
        unused_keys = {"space", "stages"}.difference(*used_keys)
        models[name] = model_members[0].spec.model_copy(update=dict.fromkeys(unused_keys))
    return part.model_copy(
        update={
            "metric": metric_names.pop() if len(metric_names) == 1 else part.metric,
            "dataset": datasets,
            "model": models,
            "ensemble": {name: part.ensemble[name] for name in part.ensembles},
        }
    )
