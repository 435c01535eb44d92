"""The schema and parser of a suite that sets `replay`. docs/replay.md describes every key."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from bench import catalog
from bench.suite.base import StrictModel, SuiteValidationError, prefix_error_path
from bench.suite.loader import (
    check_definitions,
    check_names,
    parse_suite,
    require_known_name,
    split_part_configs,
    validate_part,
    wrap_suite_errors,
)
from bench.suite.schema import (
    DEFAULT_PART_NAME,
    DEFAULT_TRIALS,
    MAX_TRIALS,
    BaseSuite,
    Entry,
    Name,
    Names,
    OptimizerSpec,
    Seeds,
    Suite,
    SuitePart,
)

MIN_COMPARISON_SEEDS = 5
_DEFAULT_OPTIMIZERS = ["random", "optuna"]
_TRAINED_PART_REPORT = {"predictions": False, "anytime": True, "explain": False}


class ReplayBudget(StrictModel):
    """The limits of one replayed search. Seconds refer to the recorded fit times."""

    trials: Annotated[PositiveInt, Field(le=MAX_TRIALS)] | None = None
    seconds: PositiveFloat | None = None
    time_of_trials: PositiveFloat | None = None
    """A time limit as a multiple of each problem's mean trial time."""

    @model_validator(mode="after")
    def _validate_time_limit(self) -> Self:
        if self.seconds and self.time_of_trials:
            raise ValueError(
                "`seconds` and `time_of_trials` are mutually exclusive, got "
                + self._format_values("seconds", "time_of_trials")
            )
        return self


class ReplayExpectation(StrictModel):
    """A non-inferiority requirement. Each side is "optimizer" or "model/optimizer"."""

    entry: str
    not_worse_than: str
    dataset: str | None = None
    margin: NonNegativeFloat | None = None


class ReplayPart(StrictModel):
    """Optimizers to run on a recording's problems, optionally filtered by dataset and model."""

    name: Name = DEFAULT_PART_NAME
    description: str | None = None
    replay: Name
    datasets: Names = []
    models: Names = []
    optimizers: Annotated[Names, Field(min_length=1)] = _DEFAULT_OPTIMIZERS
    seeds: Seeds = list(range(20))
    budget: ReplayBudget = ReplayBudget(trials=DEFAULT_TRIALS)
    optimizer: dict[str, OptimizerSpec] = {}
    expect: list[ReplayExpectation] = []

    def resolve_optimizer(self, name: str) -> str:
        """Return the built-in name or plug-in reference of the optimizer `name`."""
        return self.optimizer.get(name, OptimizerSpec()).use or name


class ReplaySuite(BaseSuite):
    """A suite that compares optimizers. A part with `replay = false` is trained, as a control."""

    keep_trials: Literal["all", "improving"] = "all"
    part: list[ReplayPart | SuitePart]

    @property
    def entry_names(self) -> list[str]:
        """The names of the leaderboard rows of all parts, which are optimizers."""
        return [name for part in self.part for name in part.optimizers]

    @property
    def replayed_parts(self) -> list[ReplayPart]:
        return [part for part in self.part if isinstance(part, ReplayPart)]

    @property
    def trained_parts(self) -> list[SuitePart]:
        return [part for part in self.part if isinstance(part, SuitePart)]


def is_replay(config: Mapping[str, Any]) -> bool:
    """Return whether `config` sets `replay`, at the top level or in a part."""
    parts = config["part"] if isinstance(config.get("part"), list) else []
    return any(isinstance(table, Mapping) and "replay" in table for table in [config, *parts])


def parse_any_suite(config: Mapping[str, Any], source_name: str) -> Suite | ReplaySuite:
    """Validate `config` as a `ReplaySuite` if it sets `replay`, and otherwise as a `Suite`."""
    return (parse_replay_suite if is_replay(config) else parse_suite)(config, source_name)


def parse_replay_suite(config: Mapping[str, Any], source_name: str) -> ReplaySuite:
    """Validate a `config` that sets `replay`. Error messages start with `source_name`."""
    with wrap_suite_errors(source_name):
        part_keys = [*ReplayPart.model_fields, *SuitePart.model_fields]
        suite_config, part_configs = split_part_configs(config, ReplaySuite, part_keys)
        parts = list[ReplayPart | SuitePart]()
        for error_prefix, part_config in part_configs.items():
            is_trained = part_config.get("replay", False) is False
            with prefix_error_path(error_prefix):
                parts.append(
                    (_parse_trained_part if is_trained else _parse_replay_part)(part_config)
                )
        suite = ReplaySuite.model_validate(suite_config | {"part": parts})
        if not suite.replayed_parts:
            raise SuiteValidationError(
                "replay", "must name a recording in at least one part, got false; or remove the key"
            )
        require_known_name("reference", "optimizer", suite.reference, suite.entry_names)
        return suite


def _parse_replay_part(config: dict[str, Any]) -> ReplayPart:
    for key, value in config.items():
        if key in SuitePart.model_fields and key not in ReplayPart.model_fields:
            fix = "list `models` and `optimizers` instead" if key == "entries" else "remove it"
            raise SuiteValidationError(
                key, f"a replay trains nothing and must not set this key, got {value!r:.80}; {fix}"
            )
    if config.get("budget") == {}:
        del config["budget"]
    part = validate_part(ReplayPart, config)
    check_definitions("optimizer", part.optimizers, part.optimizer, catalog.OPTIMIZERS)
    _reject_optimizer_seeds(part)
    for expectation in part.expect:
        entry, reference = Entry.parse(expectation.entry), Entry.parse(expectation.not_worse_than)
        require_known_name("expect.entry", "optimizer", entry.optimizer, part.optimizers)
        require_known_name(
            "expect.not_worse_than", "optimizer", reference.optimizer, part.optimizers
        )
        if entry.model != reference.model or entry.optimizer == reference.optimizer:
            raise SuiteValidationError(
                "expect",
                "`entry` and `not_worse_than` must be different optimizers on the same model, got "
                f"{expectation.entry!r} and {expectation.not_worse_than!r}",
            )
        if len(part.seeds) < MIN_COMPARISON_SEEDS:
            raise SuiteValidationError(
                "seeds",
                f"[[expect]] needs at least {MIN_COMPARISON_SEEDS} seeds, got {len(part.seeds)}; "
                f"with fewer than {MIN_COMPARISON_SEEDS}, any optimizer may pass",
            )
    return part


def _parse_trained_part(config: dict[str, Any]) -> SuitePart:
    defaults = {"models": list(catalog.BOOSTERS), "optimizers": _DEFAULT_OPTIMIZERS}
    config = defaults | {"report": _TRAINED_PART_REPORT} | config
    # A stored suite contains the default `report`, so that value must be accepted.
    for key in ("entries", "ensembles", "expect", "report"):
        if config.get(key, _TRAINED_PART_REPORT) != _TRAINED_PART_REPORT:
            raise SuiteValidationError(
                key,
                f"a trained part of a replay suite must not set this key, got {config[key]!r:.80}",
            )
    part = validate_part(SuitePart, {key: config[key] for key in config if key != "replay"})
    check_names(part)
    _reject_optimizer_seeds(part)
    if part.budget.seconds:
        raise SuiteValidationError(
            "budget.seconds",
            "a trained part of a replay suite must use `budget.trials`, got "
            f"seconds = {part.budget.seconds}",
        )
    return part


def _reject_optimizer_seeds(part: ReplayPart | SuitePart) -> None:
    for name, spec in part.optimizer.items():
        if spec.seed is not None:
            raise SuiteValidationError(
                f"optimizer.{name}.seed",
                f"must not be set in a replay suite, got {spec.seed}; each of `seeds` would repeat "
                "one search",
            )
