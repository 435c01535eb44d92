"""Optuna's samplers and pruners."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from itertools import count
from types import ModuleType
from typing import Any

import optuna
from optuna.pruners import BasePruner, WilcoxonPruner
from optuna.samplers import BaseSampler, GPSampler, GridSampler, RandomSampler
from optuna.trial import TrialState

from bench.errors import format_unknown_name
from bench.hashing import derive_seed
from bench.optimizers.base import Problem, Proposal, Signal
from bench.optimizers.random import create_study, enqueue_params, suggest_params, suggest_value
from bench.optimizers.seeding import copy_with_seed, seed_global_generators
from bench.optimizers.sequential import SequentialOptimizer
from bench.suite.space import Params, Space

_PRUNING_REQUIREMENTS = {
    "folds": "at least 2 inner folds",
    "rounds": "a booster that trains more than 10 rounds",
}


class Optuna(SequentialOptimizer):
    """`optuna`: an in-memory study, driven through Optuna's ask/tell API.

    Args:
        sampler: The name of a class in `optuna.samplers`, a sampler, or a class or function that
            returns one. Each search gets its own sampler, with the seed of that search.
        options: Keyword arguments for that class or function.
        pruner: A pruner in one of the same forms, or None to train every trial to the end.
        pruner_options: Keyword arguments for that class or function.
    """

    def __init__(
        self,
        problem: Problem,
        startup: int | str | None = None,
        sampler: Any = "TPESampler",
        options: Params | None = None,
        pruner: Any = None,
        pruner_options: Params | None = None,
    ) -> None:
        super().__init__(problem, startup)
        if pruner_options and not pruner:
            raise ValueError(f"`pruner_options` requires a `pruner`, got only {pruner_options!r}.")
        # Searches share one thread, so each call to user code needs its own global random state.
        is_built_in = isinstance(sampler, str) and isinstance(pruner, str | None)
        self._call_contexts = (
            nullcontext()
            if is_built_in
            else seed_global_generators(derive_seed(problem.seed, index))
            for index in count()
        )
        self._is_stopped = False
        with next(self._call_contexts):
            self._study = create_study(
                _create_sampler(sampler, options or {}, problem, self.startup_count),
                pruner=_create_pruner(pruner, pruner_options or {}, problem) if pruner else None,
                study_name=str(problem.seed),  # HyperbandPruner assigns brackets by its hash.
            )
        # A finite sampler calls `stop` after its last trial, which raises outside `optimize`.
        vars(self._study)["stop"] = lambda: setattr(self, "_is_stopped", True)
        if isinstance(self._study.pruner, WilcoxonPruner):
            self.checkpoints, self.checkpoint_unit = range(1, problem.folds), "folds"
        elif pruner:
            self.checkpoints = problem.checkpoints
        if pruner and not self.checkpoints:
            raise ValueError(
                f"{type(self._study.pruner).__name__} requires "
                f"{_PRUNING_REQUIREMENTS[self.checkpoint_unit]}."
            )

    def ask(self) -> Proposal | Signal:
        with next(self._call_contexts):
            return super().ask()

    def tell(self, trial: int, losses: Sequence[float] | None) -> None:
        with next(self._call_contexts):
            super().tell(trial, losses)

    def sample_trial(self) -> Params | None:
        if self._is_stopped:
            return None
        self._trial = self._study.ask()
        return suggest_params(self._trial, self.space)

    def register_trial(self, params: Params) -> None:
        enqueue_params(self._study, self.space, params)
        self._trial = self._study.ask()
        suggest_params(self._trial, self.space)

    def report_loss(self, loss: float | None) -> None:
        self._study.tell(self._trial, loss, TrialState.FAIL if loss is None else None)

    def prune_trial(self, checkpoint: int, loss: float) -> bool:
        self._trial.report(loss, checkpoint)
        if is_pruned := bool(self._trial.should_prune()):
            self._study.tell(self._trial, state=TrialState.PRUNED)
        return is_pruned


class Hyperband(Optuna):
    """`hyperband`: the samples of `random`, most of which are pruned at an early checkpoint."""

    def __init__(self, problem: Problem, pruner_options: Params | None = None) -> None:
        super().__init__(
            problem, "library", "RandomSampler", None, "HyperbandPruner", pruner_options
        )


class CmaEs(Optuna):
    """`cmaes`: CMA-ES. Choices and conditional dimensions are sampled independently at random."""

    def __init__(
        self, problem: Problem, startup: int | str | None = None, options: Params | None = None
    ) -> None:
        super().__init__(problem, startup, "CmaEsSampler", options)


def get_component_role(component: Any) -> str | None:
    """Return "sampler" or "pruner" if `component` is one, or its class, or a partial of that."""
    component = getattr(component, "func", component)
    component_class = component if isinstance(component, type) else type(component)
    if issubclass(component_class, BaseSampler):
        return "sampler"
    return "pruner" if issubclass(component_class, BasePruner) else None


def _create_sampler(sampler: Any, options: Params, problem: Problem, startup_count: int) -> Any:
    sampler, seed, defaults = _find_component(sampler, optuna.samplers), problem.seed, Params()
    if startup_count:
        # With the seed of the startup trials, the sampler's random draws would repeat them.
        seed, defaults = seed + 2**31, {"n_startup_trials": startup_count, "scramble": True}
    parameters = inspect.signature(sampler).parameters if callable(sampler) else {}
    parameter_defaults = {name: parameter.default for name, parameter in parameters.items()}
    if parameter_defaults.get("warn_independent_sampling"):
        defaults["warn_independent_sampling"] = False
    if sampler is GridSampler and "search_space" not in options:
        raise ValueError("GridSampler requires its `search_space`. To derive one, use `grid`.")
    if (parameter_defaults | options).get("search_space") is inspect.Parameter.empty:
        defaults["search_space"] = _build_search_space(problem.space)
    instance = _create_component("sampler", sampler, seed, defaults, options)
    if isinstance(instance, GPSampler):
        _check_gaussian_process_imports()
    tables = [value for value in vars(instance).values() if isinstance(value, dict)]
    for name, dimension in problem.space.items():
        if dimension.levels and "search_space" not in defaults and any(name in t for t in tables):
            raise ValueError(
                f"{type(instance).__name__} has its own values for {name!r}, but samplers draw "
                "only the indices of a dimension with `levels`. Remove that name from the sampler."
            )
    return instance


def _create_pruner(pruner: Any, options: Params, problem: Problem) -> Any:
    defaults: Params = {"reduction_factor": 3, "wrapped_pruner": None}
    if checkpoints := problem.checkpoints:
        defaults |= {"min_resource": checkpoints[0], "max_resource": checkpoints[-1] + 1}
    pruner = _find_component(pruner, optuna.pruners)
    return _create_component("pruner", pruner, problem.seed, defaults, options)


def _find_component(component: Any, module: ModuleType) -> Any:
    """Return the class in `module` that the string `component` names, or else `component`."""
    if callable(component) or get_component_role(component):
        return component
    names = [
        name
        for name in module.__all__
        if name.endswith(("Sampler", "Pruner")) and not name.startswith("Base")
    ]
    if component not in names:
        raise ValueError(format_unknown_name(f"class in {module.__name__}", str(component), names))
    return getattr(module, component)


def _create_component(
    role: str, component: Any, seed: int, defaults: Params, options: Params
) -> Any:
    """Return a new sampler or pruner that is seeded with `seed`, and shares no state.

    A class or function is called with `options`, and with those of `defaults` that it declares.
    """
    if "seed" in options:
        raise ValueError(
            f"the {role}'s options must not contain `seed`, got {options['seed']!r}. "
            "Set the optimizer's `seed` key instead."
        )
    instance = component = copy_with_seed(component, seed)
    if not isinstance(component, BaseSampler | BasePruner):
        signature = inspect.signature(component).parameters
        takes_any = any(item.kind is item.VAR_KEYWORD for item in signature.values())
        if not takes_any and (unknown := options.keys() - signature):
            kind = f"option of {getattr(component, '__name__', role)}"
            raise ValueError(format_unknown_name(kind, min(unknown), signature.keys() - {"seed"}))
        arguments = defaults | getattr(component, "keywords", {}) | {"seed": seed}
        arguments = {name: value for name, value in arguments.items() if name in signature}
        instance = component(**arguments | options)
        instance = instance if "seed" in arguments else copy_with_seed(instance, seed)
    elif options:
        raise ValueError(f"options require a {role} class, got an instance and {options!r}.")
    if get_component_role(instance) != role:
        raise ValueError(f"`{role}` must be an Optuna {role}, got {type(instance).__name__}.")
    return instance


def _build_search_space(space: Space) -> Params:
    """Return Optuna's distribution for each dimension of `space`."""
    trial = create_study(RandomSampler(0)).ask()
    for name, dimension in space.items():
        suggest_value(trial, name, dimension)
    return trial.distributions


@cache
def _check_gaussian_process_imports() -> None:
    """Run two trials, because GPSampler imports optional packages only after its startup."""
    study = create_study(GPSampler(seed=0, n_startup_trials=1))
    try:
        for _ in range(2):
            trial = study.ask()
            study.tell(trial, trial.suggest_float("x", 0, 1))
    except ImportError as error:
        raise ValueError(f"GPSampler requires a package that is not installed: {error}") from error
