"""The descriptions of each optimizer's algorithm and settings."""

from collections.abc import Iterable

from bench.plugins import OBJECT_PREFIX
from bench.report.formatting import format_count, format_name
from bench.report.markup import escape_markdown, join_items
from bench.storage.results import ResultData, StoredResults
from bench.suite.replay_schema import ReplayPart
from bench.suite.schema import DEFAULT_STARTUP_TRIALS, OptimizerSpec, SuitePart
from bench.suite.space import Params

_ALGORITHMS = {
    "default": "no tuning",
    "stopped": "no tuning, with early stopping",
    "grid": "grid search",
    "random": "random search",
    "optuna": "TPE",
    "hyperopt": "Hyperopt's TPE",
    "cmaes": "CMA-ES",
    "cfo": "FLAML's cost-frugal local search",
    "hyperband": "random search, pruned by Hyperband",
    "smac": "SMAC's Bayesian optimization with a random forest",
    "stepwise": "one grid search for each stage of parameters",
    "portfolio": "a fixed list of known good configurations",
    "race": "a portfolio, followed by cost-aware Bayesian optimization with racing over folds",
}
_OPTIMIZERS_WITH_STARTUP = ("optuna", "hyperopt", "cmaes", "cfo", "smac")
_STARTUP_LABELS = {
    "library": "no shared startup trials",
    "portfolio": "portfolio as startup trials",
}


def define_optimizers(
    results: StoredResults, part: SuitePart | ReplayPart, names: Iterable[str]
) -> list[str]:
    """Return a definition such as "**optuna**: TPE, 3 startup trials." for each distinct name."""
    return [
        f"**{format_name(results, name)}**: "
        f"{escape_markdown(describe_optimizer(results, part, name))}."
        for name in dict.fromkeys(names)
    ]


def list_optimizer_settings(
    results: StoredResults, part: SuitePart | ReplayPart, names: Iterable[str]
) -> str:
    """Return a sentence with the algorithm and settings of each distinct name."""
    items = [
        f"{format_name(results, name)} ({escape_markdown(describe_optimizer(results, part, name))})"
        for name in dict.fromkeys(names)
    ]
    subject = "optimizers were" if len(items) > 1 else "optimizer was"
    return f"The {subject} {join_items(items, len(items))}."


def describe_optimizer(results: StoredResults, part: SuitePart | ReplayPart, name: str) -> str:
    """Return the algorithm and settings of the optimizer `name`, as in "TPE, 3 startup trials"."""
    use = part.resolve_optimizer(name)
    settings = part.optimizer.get(name, OptimizerSpec()).model_dump(
        exclude_none=True, exclude={"use"}
    )
    phrases = [_ALGORITHMS.get(use) or _describe_plugin(results, use, {})]
    if use in _OPTIMIZERS_WITH_STARTUP:
        if (sampler := settings.pop("sampler", "TPESampler")) != "TPESampler":
            phrases = [_describe_plugin(results, sampler, settings.pop("options", {}))]
        settings |= settings.pop("options", {})
        if isinstance(results, ResultData) and results.manifest.format == 1:  # Its old default.
            settings.setdefault("startup", min(3, max(1, (part.budget.trials or 9) // 3)))
        startup = settings.pop("startup", DEFAULT_STARTUP_TRIALS)
        phrases.append(
            _STARTUP_LABELS.get(startup)
            or format_count(max(startup, settings.pop("n_startup_trials", 0)), "startup trial")
        )
        if pruner := settings.pop("pruner", None):
            options = settings.pop("pruner_options", {})
            phrases.append(f"pruned by {_describe_plugin(results, pruner, options)}")
    return ", ".join([*phrases, *(f"{key}={value!r}" for key, value in settings.items())])


def _describe_plugin(results: StoredResults, reference: str, arguments: Params) -> str:
    """Return text such as "Name(argument=1) from file.py" for a class name or plug-in reference."""
    location, _, name = reference.rpartition(":")
    if reference.startswith(OBJECT_PREFIX):
        is_merged = getattr(results.manifest, "sources", None)  # It has only one source's objects.
        name, location = name if is_merged else results.manifest.objects.get(name, name), ""
    if arguments:
        name += f"({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
    return f"{name} from {location.rpartition('/')[2]}" if location else name
