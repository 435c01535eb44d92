"""Apply run options, such as `models` and `folds`, to the configuration of a suite."""

import logging
from collections.abc import Mapping
from itertools import product
from typing import Any

from bench import catalog
from bench.errors import UserError, format_option
from bench.suite.loader import DEFAULT_OPTIMIZERS, split_part_configs
from bench.suite.schema import Entry, Suite, SuitePart

OVERRIDE_KEYS = (
    "models",
    "optimizers",
    "trials",
    "folds",
    "seeds",
    "threshold",
    "metric",
    "reference",
)
_logger = logging.getLogger("bench")


def apply_overrides(config: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config`, which must be a valid suite, with `options` applied to every part."""
    suite_config, parts = split_part_configs(config, Suite, {*config, *SuitePart.model_fields})
    if options.keys() & {"models", "optimizers"} and suite_config.pop("published", None):
        _logger.info("The published results are left out, because the entries are overridden.")
    if "reference" in options:
        suite_config["reference"] = options["reference"]
    return suite_config | {"part": [_override_part(part, options) for part in parts.values()]}


def _override_part(config: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    part = dict(config) | {key: options[key] for key in ("seeds", "metric") if key in options}
    if "trials" in options:
        part["budget"] = part.get("budget", {}) | {"trials": options["trials"]}
    if "threshold" in options:
        part["protocol"] = part.get("protocol", {}) | {"threshold": options["threshold"]}
    if "folds" in options:
        outer = _override_folds(part.get("protocol", {}).get("outer"), options["folds"])
        part["protocol"] = part.get("protocol", {}) | {"outer": outer}
    if "dataset" in part:
        part["dataset"] = {
            name: _override_dataset(name, dataset, options)
            for name, dataset in part["dataset"].items()
        }
    if options.keys() & {"models", "optimizers"}:
        part |= _override_entries(part, options)
    return part


def _override_dataset(
    name: str, config: dict[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    overridden_keys = options.keys() & {"threshold", "metric"}
    config = {key: value for key, value in config.items() if key not in overridden_keys}
    if "folds" in options and config.get("test_path"):
        raise UserError(
            f"{format_option('folds', options['folds'])} has no effect on the dataset {name!r}, "
            "because its `test_path` defines the test rows"
        )
    if "folds" in options and (config.get("outer") or config.get("openml")):
        config["outer"] = _override_folds(config.get("outer"), options["folds"])
    return config


def _override_folds(split: Any, fold_count: int) -> dict[str, Any]:
    """Return a split with `fold_count` folds that assigns rows in the same way as `split`."""
    config = split if isinstance(split, dict) else {}
    if predefined_keys := config.keys() & {"use", "fold_column", "column"}:
        raise UserError(
            f"{format_option('folds', fold_count)} cannot change an outer split that is defined "
            f"by `{predefined_keys.pop()}`; specify a different split"
        )
    retained_keys = config.keys() & {"shuffle", "stratify", "seed", "gap", "max_train_rows"}
    return {"folds": fold_count} | {key: config[key] for key in retained_keys}


def _override_entries(part: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of `part` that the options `models` and `optimizers` change."""
    requested = {key: options[key] for key in ("models", "optimizers") if key in options}
    if "replay" in part:
        return requested
    listed_pairs = [tuple(Entry.parse(entry)) for entry in part.get("entries", [])]
    if not listed_pairs or part.get("models") or part.get("optimizers"):
        models = requested.get("models", part.get("models", list(catalog.BOOSTERS)))
        optimizers = requested.get("optimizers", part.get("optimizers", DEFAULT_OPTIMIZERS))
        explicit_pairs = [] if "models" in requested else listed_pairs
        changes = {"models": models, "optimizers": optimizers}
        all_pairs = [*product(models, optimizers), *explicit_pairs]
    else:
        models, optimizers = (list(dict.fromkeys(axis)) for axis in zip(*listed_pairs, strict=True))
        all_pairs = explicit_pairs = [
            (model, optimizer)
            for model in requested.get("models", models)
            for optimizer in requested.get("optimizers", optimizers)
            if (model, optimizer) in listed_pairs
            or len(requested) > 1
            or model not in models
            or optimizer not in optimizers
        ]
        changes = {}
    changes["entries"] = list(map("/".join, explicit_pairs))
    return changes | _filter_dependents(part, set(map("/".join, all_pairs)))


def _filter_dependents(part: dict[str, Any], entries: set[str]) -> dict[str, Any]:
    """Return the ensembles and expectations of `part` that refer only to `entries`."""
    definitions = part.get("ensemble", {})
    ensembles = {
        name: definitions[name]
        for name in part.get("ensembles", [])
        if name in definitions and entries.issuperset(definitions[name].get("members", []))
    }
    for name in set(part.get("ensembles", [])) - ensembles.keys():
        _logger.info("The ensemble %r is left out, because one of its members is not run.", name)
    entries = entries | {f"{name}/{ensemble['use']}" for name, ensemble in ensembles.items()}
    expectations = []
    for expectation in part.get("expect", []):
        entry, reference = expectation["entry"], expectation.get("not_worse_than")
        if entries.issuperset(filter(None, [entry, reference])):
            expectations.append(expectation)
        else:
            _logger.warning(
                "The expectation of %s is left out, because an entry that it names is not run.",
                entry,
            )
    return {"ensembles": list(ensembles), "ensemble": ensembles, "expect": expectations}
