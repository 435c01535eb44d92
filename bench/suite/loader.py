"""Read, validate and serialize suites. No plug-in that a suite names is imported here.

A "config" is an unvalidated dict of TOML values. `parse_suite` converts one to a `Suite`.
"""

import tomllib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import ValidationError

from bench import catalog
from bench.errors import UserError, format_unknown_name, suggest_name
from bench.metrics import METRICS, OPTIONAL_METRICS, is_built_in
from bench.runtime.validation import describe_validation_error
from bench.suite.base import StrictModel, SuiteValidationError, prefix_error_path
from bench.suite.schema import (
    DEFAULT_PART_NAME,
    DatasetSpec,
    Entry,
    ModelSpec,
    OptimizerSpec,
    Suite,
    SuitePart,
)
from bench.suite.space import contains_tables

PartT = TypeVar("PartT", bound=StrictModel)

MAX_SUITE_BYTES = 10_000_000
DEFAULT_OPTIMIZERS = ["default", "stopped", "random", "optuna", "race"]
_RUN_MEASURES = ("cv_score", "trees", "rounds", "seconds")
"""The values of `ResultReference.measure` other than metrics, parameters and importances."""
_MERGE_DEPTHS = {"budget": 1, "protocol": 1, "report": 1, "custom_metric": 1} | dict.fromkeys(
    ["dataset", "model", "optimizer", "ensemble"], 2
)
"""The number of nested levels at which a part's table is merged with the top-level one."""


def find_suite(name: str | Path) -> Path:
    """Return the suite file for `name`: a file, a built-in suite or a result directory."""
    if Path(name).is_file():
        return Path(name)
    built_in_suites = catalog.list_suites()
    if str(name) in built_in_suites:
        return built_in_suites[str(name)]
    if Path(name, "suite.toml").is_file():
        return Path(name, "suite.toml")
    raise UserError(
        f"{str(name)!r} is not a file, a result directory or a built-in suite; "
        f"{suggest_name(str(name), built_in_suites)}"
    )


def read_suite(path: Path) -> Suite:
    """Read and validate the suite file `path`."""
    return parse_suite(read_suite_config(path), str(path))


def read_suite_config(path: Path) -> dict[str, Any]:
    """Read the suite file `path` without validating it."""
    try:
        if (byte_count := path.stat().st_size) > MAX_SUITE_BYTES:
            raise UserError(
                f"{path}: a suite file must be at most {MAX_SUITE_BYTES:,} bytes, "
                f"got {byte_count:,}"
            )
        return {"title": path.stem} | tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path}: a suite file must be saved as UTF-8 text") from None
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path} cannot be read as TOML: {error}") from None


def parse_suite(config: Mapping[str, Any], source_name: str) -> Suite:
    """Validate `config`. Error messages start with `source_name`."""
    with wrap_suite_errors(source_name):
        suite_config, part_configs = split_part_configs(config, Suite, SuitePart.model_fields)
        parts = []
        for error_prefix, part_config in part_configs.items():
            if "entries" not in part_config or {"models", "optimizers"} & part_config.keys():
                defaults = {"models": list(catalog.BOOSTERS), "optimizers": DEFAULT_OPTIMIZERS}
                part_config = defaults | part_config
            with prefix_error_path(error_prefix):
                parts.append(validate_part(SuitePart, part_config))
                check_names(parts[-1])
        suite = Suite.model_validate(suite_config | {"part": parts})
        _check_ensembles_listed(suite)
        _check_published_references(suite)
        return _add_reference_entry(suite)


def split_part_configs(
    config: Mapping[str, Any], suite_class: type[StrictModel], part_keys: Collection[str]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Split `config` into the fields of `suite_class` and one config per part.

    The other top-level keys are merged into each part. The parts are keyed by the prefix of their
    error messages, which is "" for the default part.
    """
    suite_config = {key: value for key, value in config.items() if key in suite_class.model_fields}
    shared = {key: value for key, value in config.items() if key not in suite_config}
    if key := min(shared.keys() - part_keys, default=None):
        hint = suggest_name(key, {*part_keys, *suite_class.model_fields, "replay"})
        raise SuiteValidationError(key, f"unknown key (value {shared[key]!r:.80}); {hint}")
    parts = suite_config.pop("part", [{"name": DEFAULT_PART_NAME}])
    if not (
        parts
        and isinstance(parts, list)
        and all(isinstance(part, dict) and "name" in part for part in parts)
    ):
        raise SuiteValidationError(
            "part", f"must be one or more [[part]] tables, each with a `name`, got {parts!r:.80}"
        )
    part_configs = {}
    for part in parts:
        error_prefix = f"part {part['name']!r}" if part["name"] != DEFAULT_PART_NAME else ""
        part_configs[error_prefix] = shared | {
            key: _merge_tables(shared.get(key), value, _MERGE_DEPTHS.get(key, 0))
            for key, value in part.items()
        }
    if len(part_configs) < len(parts):
        raise SuiteValidationError(
            "part", f"each `name` must be unique, got {[part['name'] for part in parts]}"
        )
    return {"title": "boostbench"} | suite_config, part_configs


def _merge_tables(base: Any, override: Any, depth: int) -> Any:
    if not (depth and isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {
        key: _merge_tables(base.get(key), value, depth - 1) for key, value in override.items()
    }


def validate_part(part_class: type[PartT], config: dict[str, Any]) -> PartT:
    """Validate `config` as `part_class`, or raise `SuiteValidationError` for its first error."""
    try:
        return part_class.model_validate(config)
    except ValidationError as error:
        raise SuiteValidationError(*describe_validation_error(error)) from None


@contextmanager
def wrap_suite_errors(source_name: str) -> Iterator[None]:
    """Re-raise a validation error of the block as a `UserError` that starts with `source_name`."""
    try:
        yield
    except ValidationError as error:
        reason = SuiteValidationError(*describe_validation_error(error))
        raise UserError(f"{source_name}: {reason}") from None
    except SuiteValidationError as error:
        raise UserError(f"{source_name}: {error}") from error.__cause__


def require_known_name(key: str, kind: str, name: str | None, valid_names: Collection[str]) -> None:
    """Raise an error under `key` unless `name` is None or in `valid_names`."""
    if name is not None and name not in valid_names:
        raise SuiteValidationError(key, format_unknown_name(kind, name, valid_names))


def check_names(part: SuitePart) -> None:
    """Check that each dataset, model, optimizer, entry and metric that `part` names exists."""
    for entry_name in part.entries:
        if "/" not in entry_name:
            raise SuiteValidationError(
                "entries", f"an entry must have the form 'model/optimizer', got {entry_name!r}"
            )
    searched = part.searched_entries
    if not searched:
        raise SuiteValidationError(
            "models",
            "`models` and `optimizers` must not be empty unless `entries` is set, got "
            f"models = {part.models}, optimizers = {part.optimizers}",
        )
    check_definitions("dataset", part.datasets, part.dataset, catalog.datasets())
    check_definitions("model", [entry.model for entry in searched], part.model, catalog.MODELS)
    check_definitions(
        "optimizer", [entry.optimizer for entry in searched], part.optimizer, catalog.OPTIMIZERS
    )

    for name in part.ensembles:
        require_known_name("ensembles", "ensemble", name, part.ensemble)
        if not (members := part.list_members(name)):
            raise SuiteValidationError(
                f"ensemble.{name}.members", "must be set, because every model is pretuned"
            )
        for member in members:
            require_known_name(f"ensemble.{name}.members", "entry", member, [*map(str, searched)])
    entry_names = Counter(map(str, part.all_entries))
    if duplicates := [name for name, count in entry_names.items() if count > 1]:
        raise SuiteValidationError(
            "models",
            f"entry names must be unique, got {duplicates[0]!r} twice; rename a model or an "
            "ensemble",
        )

    _require_known_metric("metric", part.metric, part)
    for name, dataset in part.dataset.items():
        _require_known_metric(f"dataset.{name}.metric", dataset.metric, part)
    for name, model in part.model.items():
        _require_known_metric(f"model.{name}.stop_metric", model.stop_metric, part)
    for expectation in part.expect:
        require_known_name("expect.entry", "entry", expectation.entry, entry_names)
        require_known_name(
            "expect.not_worse_than", "entry", expectation.not_worse_than, entry_names
        )
        require_known_name("expect.dataset", "dataset", expectation.dataset, part.datasets)
        _require_known_metric("expect.metric", expectation.metric, part)


def _require_known_metric(key: str, name: str | None, part: SuitePart) -> None:
    if name is not None and not is_built_in(name):
        require_known_name(key, "metric", name, [*METRICS, *OPTIONAL_METRICS, *part.custom_metric])


def check_definitions(
    kind: str,
    names: list[str],
    specs: Mapping[str, DatasetSpec | ModelSpec | OptimizerSpec],
    built_in_names: Collection[str],
) -> None:
    """Check that each of `names` is built in or in `specs`, and that each spec has a source."""
    for name in names:
        require_known_name(f"{kind}s", kind, name, [*built_in_names, *specs])
    for name, spec in specs.items():
        has_data = isinstance(spec, DatasetSpec) and (spec.path or spec.target or spec.openml)
        if spec.use is not None and ":" not in spec.use:
            require_known_name(f"{kind}.{name}.use", kind, spec.use, built_in_names)
        elif spec.use is None and not has_data and name not in built_in_names:
            required_keys = "`path` and `target`" if kind == "dataset" else "`use`"
            hint = format_unknown_name(f"built-in {kind}", name, built_in_names)
            raise SuiteValidationError(
                f"{kind}.{name}", f"a custom {kind} must set {required_keys} ({hint})"
            )


def _add_reference_entry(suite: Suite) -> Suite:
    """Add the `reference` to the entries of the first part, unless some part already runs it."""
    if suite.reference is None or suite.reference in suite.entry_names:
        return suite
    first, *others = suite.part
    model, optimizer = Entry.parse(suite.reference)
    if not (
        model in (*catalog.MODELS, *first.model)
        and optimizer in (*catalog.OPTIMIZERS, *first.optimizer)
    ):
        require_known_name("reference", "entry", suite.reference, suite.entry_names)
    first = first.model_copy(update={"entries": [*first.entries, suite.reference]})
    return suite.model_copy(update={"part": [first, *others]})


def _check_ensembles_listed(suite: Suite) -> None:
    listed_names = {name for part in suite.part for name in part.ensembles}
    if unused := [
        name for part in suite.part for name in part.ensemble if name not in listed_names
    ]:
        raise SuiteValidationError(
            f"ensemble.{unused[0]}", f"has no effect unless `ensembles` lists {unused[0]!r}"
        )


def _check_published_references(suite: Suite) -> None:
    """Check that `suite` produces each result that a published value is compared with."""
    for published in suite.published:
        key = f"published {published.label!r}"
        for reference in filter(None, [published.rerun, *published.steps, published.held_out]):
            require_known_name(key, "part", reference.part, [part.name for part in suite.part])
            part, measure = suite.get_part(reference.part), reference.measure
            require_known_name(key, "dataset", reference.dataset, part.datasets)
            require_known_name(key, "entry", reference.entry, list(map(str, part.all_entries)))
            if not measure.startswith(("params.", "importance.")) and not is_built_in(measure):
                valid_measures = [*METRICS, *part.custom_metric, *_RUN_MEASURES]
                require_known_name(key, "measure", measure, valid_measures)


def serialize_suite(suite: StrictModel) -> str:
    """Return `suite` as TOML, including its default values."""
    config = suite.model_dump(exclude_none=True)
    if [part["name"] for part in config["part"]] == [DEFAULT_PART_NAME]:
        config |= config.pop("part")[0]
        del config["name"]
    for part in config.get("part", [config]):
        # If one of these keys is set, an omitted other one would be read back as its default.
        axes = ("models", "optimizers")
        required = axes if any(map(part.get, axes)) and "replay" not in part else ()
        for key in [key for key in part if part[key] in ([], {}) and key not in required]:
            del part[key]
        for model in part.get("model", {}).values():
            for space in [model.get("space", {}), *model.get("stages", [])]:
                _pin_dimension_order(space)
    return tomli_w.dumps(config, multiline_strings=False)


def _pin_dimension_order(space: dict[str, Any]) -> None:
    """Convert the lists in `space` to tables if it has a table, so that TOML keeps their order.

    TOML writes lists before tables, and a sampler's draws depend on the order of the dimensions.
    """
    if any(map(contains_tables, space.values())):
        space |= {name: {"choices": item} for name, item in space.items() if isinstance(item, list)}
