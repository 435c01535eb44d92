"""The exit codes, and the options that several commands share, with their parsers."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bench.errors import UserError
from bench.runtime.command import READ_OPTIONS as READ_OPTIONS
from bench.runtime.command import split_names


class ExitCode(IntEnum):
    """The nonzero exit codes of a command."""

    CHECK_FAILED = 1
    BAD_INPUT = 2
    RUNS_FAILED = 3


ResultDirectory = Annotated[Path, Argument(metavar="DIR", help="A result directory.")]
Workers = Annotated[
    int | None, Option(metavar="N", help="The number of worker processes. Default: one per core.")
]
CacheDirectory = Annotated[
    Path | None, Option("--cache", metavar="DIR", help="The fit cache's directory.")
]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the fit cache.")]
Debug = Annotated[bool, Option("--debug", help="Train in this process, and raise the first error.")]
SchedulerAddress = Annotated[
    str | None, Option(metavar="ADDRESS", help="Train on the Dask scheduler at this address.")
]
Trust = Annotated[
    bool, Option("--trust", help="Run the plug-ins of someone else's results or recording.")
]
DataPaths = Annotated[
    list[str] | None,
    Option("--data", metavar="NAME=PATH", help="Read the dataset NAME from PATH. Repeatable."),
]
Tolerance = Annotated[
    float | None, Option(min=0, metavar="X", help="The accepted regression in the primary metric.")
]
GateMetrics = Annotated[
    str | None,
    Option(metavar="A,B=X", help="Additional metrics to gate, each with an optional tolerance."),
]
MaxSlowdown = Annotated[
    float | None, Option(min=1, metavar="X", help="Also fail above X times the base's wall time.")
]
Strict = Annotated[bool, Option("--strict", help="Also fail an inconclusive check.")]

Command = Callable[..., None]
OptionSpecs = dict[str, tuple[Any, str, str]]
"""The type, metavar and help text of options, by suite key."""

DATASET_OPTIONS: OptionSpecs = {
    "target": (str, "COL", "The column to predict."),
    "drop": (list[str], "COLS", "Columns to exclude from the features."),
    "keep": (list[str], "COLS", "The only columns to use as features."),
    "allow": (list[str], "COLS", "Features to use even if the leakage checks flag them."),
    "group": (str, "COL", "Keep each group on one side of a split. COL is not a feature."),
    "together": (list[str], "COLS", "Keep rows that are equal in COLS on one side of a split."),
    "time": (list[str], "COLS", "Train only on earlier rows, by a date column or its parts."),
    "shuffle": (bool, "", "Shuffle the rows even if the checks find groups or a time order."),
    "weight": (str, "COL", "The column of sample weights."),
    "log_target": (bool, "", "Train on log(1 + target), and rank by RMSLE."),
    "test_path": (str, "FILE", "A file with the test rows."),
    "task": (str, "NAME", "binary, multiclass or regression. Default: inferred."),
    "positive": (str, "LABEL", "The positive class of a binary task. Default: inferred."),
    "categorical": (list[str], "COLS", "Columns to treat as categories, even if numeric."),
}
SUITE_OPTIONS: OptionSpecs = {
    "models": (list[str], "NAMES", "The models. Default for a table: the boosters and linear."),
    "optimizers": (list[str], "NAMES", "Default for a table: stopped,race, and a blend."),
    "trials": (int, "N", "The trial budget of each run."),
    "folds": (int, "N", "The number of outer folds."),
    "seeds": (str, "N", "A seed count, or a comma-separated list of seeds."),
    "seconds": (float, "S", "For a table: run the largest suite that finishes in S seconds."),
    "metric": (str, "NAME", "The metric to tune and rank by."),
    "threshold": (str, "X", "A probability, or f1, accuracy or balanced_accuracy to tune it."),
    "reference": (str, "ENTRY", "The entry to compare all others with, such as xgboost/default."),
}


def add_options(specs: OptionSpecs) -> Callable[[Command], Command]:
    """Return a decorator that adds `specs` to a command, and passes the set ones as `**kwargs`."""

    def extend_command(command: Command) -> Command:
        @wraps(command)
        def call_command(**arguments: Any) -> None:
            values = {key: arguments.pop(key) for key in specs}
            parsed = {
                key: _parse_option(key, value) for key, value in values.items() if value is not None
            }
            command(**arguments, **parsed)

        *parameters, _ = inspect.signature(command).parameters.values()
        for key, (value_type, metavar, help_text) in specs.items():
            option = Option(f"--{key.replace('_', '-')}", metavar=metavar or None, help=help_text)
            parameter = inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None)
            parameters.append(parameter.replace(annotation=Annotated[value_type | None, option]))
        call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return call_command

    return extend_command


def parse_cache(directory: Path | None, is_disabled: bool) -> bool | Path:
    """Convert --cache and --no-cache to the API's `cache` argument."""
    if directory is not None and is_disabled:
        raise UserError("--cache cannot be combined with --no-cache")
    return directory or not is_disabled


def parse_data_paths(pairs: list[str] | None) -> dict[str, str]:
    """Convert the values of --data to a path by dataset name."""
    for pair in pairs or []:
        if "=" not in pair:
            raise UserError(f"--data must have the form NAME=PATH, got {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs or [])


def parse_gate_metrics(text: str | None) -> dict[str, float | None]:
    """Convert a value such as "recall,logloss=0.02" to a tolerance by metric."""
    items = [item.partition("=") for item in text.split(",")] if text else []
    try:
        return {name.strip(): float(value) if sign else None for name, sign, value in items}
    except ValueError:
        raise UserError(f"--gate-metrics takes NAME or NAME=TOLERANCE, got {text!r}") from None


def _parse_option(key: str, value: Any) -> Any:
    """Convert the value of the option `key` to its API type. An invalid one is left unchanged."""
    if key == "threshold":
        with suppress(ValueError):
            return float(value)
    if key == "seeds":
        with suppress(ValueError):
            return [int(seed) for seed in value.split(",") if seed] if "," in value else int(value)
    # List items may be comma-separated, except for missing-value markers, which can contain commas.
    if not isinstance(value, list | tuple) or key == "missing":
        return value
    names = split_names(value)
    return names[0] if key == "time" and len(names) == 1 else names
