"""Merging of trained results that share their splits.

If two sources use one name for different datasets, models or optimizers, the later one is renamed
to "NAME (SOURCE)".
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from bench.errors import UserError
from bench.storage import tables
from bench.storage.manifest import FORMAT, DatasetMetadata, Manifest, MergeSource
from bench.storage.results import ResultData, make_empty_predictions
from bench.suite.loader import parse_suite
from bench.suite.schema import Entry, SuitePart
from bench.types import TEXT_DTYPE

_TABLE_NAMES = (*tables.COLUMNS, "predictions")
_OUTCOME_COLUMNS = ["seed", "fold", "predictions_sha256", "threshold"]
_SHARED_PART_KEYS = {"name", "description", "seeds", "threads", "protocol", "report"}


def merge_results(inputs: Sequence[ResultData]) -> ResultData:
    """Merge `inputs`. The first one provides the title, reference and manifest."""
    merger, first, sources = _Merger(), inputs[0], list[MergeSource]()
    for number, results in enumerate(inputs, start=1):
        name = results.folder.resolve().name if results.folder else f"results {number}"
        name += f" {number}" if any(source.name == name for source in sources) else ""
        entries = merger.add_results(results, name)
        reason = _describe_timing_difference(first.manifest, results.manifest)
        sources.append(
            MergeSource(name=name, entries=entries, other_times=reason and f"in {name}, {reason}")
        )
        sources += [source for source in results.manifest.sources if source.other_times]
    directions = [item for results in inputs for item in results.manifest.higher_is_better.items()]
    higher_is_better = dict(directions)
    if conflicts := set(directions) - higher_is_better.items():
        raise UserError(
            f"the metric {min(conflicts)[0]!r} must have the same direction in all merged results"
        )
    frames: dict[str, Any] = {
        name: pd.concat(merger.frames[name], ignore_index=True)
        .reindex(columns=list(column_types))
        .astype(column_types)
        for name in tables.COLUMNS
        for column_types in [tables.get_column_types(name, higher_is_better)]
    }
    manifest_fields = {
        "format": FORMAT,
        "datasets": [dataset for dataset, _ in merger.datasets],
        "higher_is_better": higher_is_better,
        "sources": sources,
        "run_keys": [],
        "files": {},
        "refitted": any(results.manifest.refitted for results in inputs),
        "offsets_model_seeds": any(results.manifest.offsets_model_seeds for results in inputs),
    }
    config = first.suite.model_dump(include={"title", "reference", "display_names"})
    config["part"] = list(merger.part_configs.values())
    return ResultData(
        parse_suite(config, "the merge"),
        first.manifest.model_copy(update=manifest_fields),
        predictions=_concatenate_predictions(merger.frames["predictions"]),
        tracebacks="\n".join(filter(None, (results.tracebacks for results in inputs))),
        **frames,
    )


@dataclass
class _Merger:
    """Accumulates the suite configuration, datasets and table rows of the merged results."""

    part_configs: dict[str, dict[str, Any]] = field(default_factory=dict)
    datasets: list[tuple[DatasetMetadata, Any]] = field(default_factory=list)
    """Each dataset with a key that distinguishes feature sets over the same labels."""
    outcomes: dict[tuple[str, str, Entry], pd.DataFrame] = field(default_factory=dict)
    """The `_OUTCOME_COLUMNS` of the runs by part, dataset and entry, to detect duplicates."""
    frames: dict[str, list[pd.DataFrame]] = field(
        default_factory=lambda: {name: [] for name in _TABLE_NAMES}
    )

    def add_results(self, results: ResultData, source_name: str) -> list[tuple[str, str, str]]:
        """Add `results`, and return the part, dataset and entry of each new leaderboard row."""
        label_keys = {(dataset.part, dataset.labels_sha256) for dataset, _ in self.datasets}
        if label_keys and label_keys.isdisjoint(
            (dataset.part, dataset.labels_sha256) for dataset in results.manifest.datasets
        ):
            raise UserError(f"{results.name} has no dataset in common with the preceding results")
        added = []
        for dataset in results.manifest.datasets:
            part = results.suite.get_part(dataset.part)
            merged_dataset = self._add_dataset(results, part, dataset, source_name)
            name, new_names = merged_dataset.name, dict[str, str]()
            for entry in part.all_entries:
                entry_tables = {
                    table_name: _select_rows(getattr(results, table_name), dataset, entry)
                    for table_name in _TABLE_NAMES
                }
                runs = entry_tables["runs"]
                if runs.empty:
                    continue
                outcome = runs[_OUTCOME_COLUMNS].sort_values(["seed", "fold"], ignore_index=True)
                new_entry = self._add_entry(part, name, entry, outcome, source_name, new_names)
                new_names[str(entry)] = str(new_entry)
                if round_parameter := dataset.round_parameters.get(entry.model):
                    merged_dataset.round_parameters[new_entry.model] = round_parameter
                if self.outcomes.setdefault((part.name, name, new_entry), outcome) is not outcome:
                    continue  # An earlier source has identical runs.
                added.append((part.name, name, str(new_entry)))
                if entry not in part.searched_entries:
                    entry_tables["runs"] = runs.assign(params=_rename_members(runs, new_names))
                for table_name, rows in entry_tables.items():
                    self.frames[table_name].append(rows.assign(dataset=name, **new_entry._asdict()))
        return added

    def _add_dataset(
        self, results: ResultData, part: SuitePart, dataset: DatasetMetadata, source_name: str
    ) -> DatasetMetadata:
        """Return the merged dataset with the labels and features of `dataset`, adding it if new."""
        spec, manifest = part.dataset[dataset.name], results.manifest
        plugin_hashes = {path: sha256 for path, sha256 in manifest.files.items() if "/" in path}
        recipe_key = spec.recipe and (spec.recipe, plugin_hashes | manifest.objects)
        feature_key = dataset.data_sha256, spec.log_target, recipe_key
        config = self.part_configs.setdefault(
            part.name, part.model_dump(include=_SHARED_PART_KEYS, exclude_none=True)
        )
        config.setdefault("custom_metric", {}).update(part.model_dump()["custom_metric"])
        for existing, existing_feature_key in self.datasets:
            if (existing.part, existing.labels_sha256) == (part.name, dataset.labels_sha256):
                has_same_seeds = set(config["seeds"]) == set(part.seeds)
                _require_paired_scores(existing, dataset, has_same_seeds, results.name)
                if feature_key == existing_feature_key:
                    return existing
        is_name_used = dataset.name in config.setdefault("datasets", [])
        name = f"{dataset.name} ({source_name})" if is_name_used else dataset.name
        config["datasets"].append(name)
        config.setdefault("dataset", {})[name] = spec.model_dump(
            exclude_none=True, exclude={"path"}
        )
        merged_dataset = dataset.model_copy(update={"name": name, "round_parameters": {}})
        self.datasets.append((merged_dataset, feature_key))
        return merged_dataset

    def _add_entry(
        self,
        part: SuitePart,
        dataset_name: str,
        entry: Entry,
        outcome: pd.DataFrame,
        source_name: str,
        new_names: dict[str, str],
    ) -> Entry:
        """Add the definitions of `entry` to the merged suite, and return its name there."""
        config, (model, optimizer) = self.part_configs[part.name], entry

        def has_conflict(candidate: Entry) -> bool:
            existing = self.outcomes.get((part.name, dataset_name, candidate), outcome)
            return not existing.equals(outcome)

        if entry not in part.searched_entries:
            ensemble_config = part.ensemble[model].model_dump(exclude_none=True)
            members = part.list_members(model)
            ensemble_config["members"] = [new_names[name] for name in members if name in new_names]
            model = f"{model} ({source_name})" if has_conflict(entry) else model
            config.setdefault("ensemble", {}).setdefault(model, ensemble_config)
            config["ensembles"] = list(config["ensemble"])
            return Entry(model, optimizer)
        model_config = part.model[model].model_dump(exclude_none=True)
        existing_config = config.setdefault("model", {}).get(model, model_config)
        if _drop_search_space(existing_config) != _drop_search_space(model_config):
            model = f"{model} ({source_name})"
        config["model"][model] = model_config | config["model"].get(model, {})
        options = part.optimizer[optimizer].model_dump(exclude_none=True)
        has_other_options = config.setdefault("optimizer", {}).get(optimizer, options) != options
        if has_other_options or has_conflict(Entry(model, optimizer)):
            optimizer = f"{optimizer} ({source_name})"
        config["optimizer"].setdefault(optimizer, options)
        entry_names = [*config.get("entries", []), f"{model}/{optimizer}"]
        config["entries"] = list(dict.fromkeys(entry_names))
        return Entry(model, optimizer)


def _select_rows(table: pd.DataFrame, dataset: DatasetMetadata, entry: Entry) -> pd.DataFrame:
    for column, value in zip(
        tables.KEY_COLUMNS, (dataset.part, dataset.name, *entry), strict=False
    ):
        table = table[table[column] == value]
    return table


def _drop_search_space(model_config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in model_config.items() if key not in ("space", "stages")}


def _rename_members(runs: pd.DataFrame, new_names: dict[str, str]) -> "pd.Series[str]":
    """Return the `params` column of an ensemble's `runs`, with `new_names` for its members."""

    def rename_in_json(text: str) -> str:
        params = json.loads(text)
        for component in params.get("picked", []):
            component["entry"] = new_names[component["entry"]]
        if "members" in params:
            params["members"] = [new_names[name] for name in params["members"]]
        return json.dumps(params, ensure_ascii=False)

    return runs["params"].map(rename_in_json, na_action="ignore")


def _require_paired_scores(
    expected: DatasetMetadata, actual: DatasetMetadata, has_same_seeds: bool, results_name: str
) -> None:
    """Raise `UserError` unless `actual` has the splits, seeds and metrics of `expected`."""
    expected_splits, actual_splits = (
        {(split.seed, split.fold, split.sha256) for split in dataset.splits}
        for dataset in (expected, actual)
    )
    if expected_splits != actual_splits or not has_same_seeds:
        raise UserError(
            f"{results_name} splits {actual.name!r} differently, so the scores cannot be paired; "
            "run it with the same `folds` and `seeds`"
        )
    if expected.metric != actual.metric:
        raise UserError(
            f"{results_name} must rank {actual.name!r} by {expected.metric}, got {actual.metric}"
        )
    if changed := expected.find_changed_metrics(actual):
        raise UserError(
            f"{changed[0]!r} is a different metric in {results_name}; run both with the same one"
        )


def _describe_timing_difference(first: Manifest, other: Manifest) -> str | None:
    """Return why the timings of `other` are not comparable with those of `first`, if so."""
    if changes := first.diff_environment(other):
        name, (_, version) = next(iter(changes.items()))
        return f"{name} was {version}"
    if any(
        first.get_thread_count(dataset) != other.get_thread_count(other_dataset)
        for dataset in first.datasets
        for other_dataset in other.datasets
        if (dataset.part, dataset.labels_sha256)
        == (other_dataset.part, other_dataset.labels_sha256)
    ):
        return "fits had another number of threads"
    if first.refitted != other.refitted:
        return "no search was timed" if other.refitted else "searches were timed too"
    return None


def _concatenate_predictions(frames: list[pd.DataFrame]) -> pd.DataFrame:
    if not (frames := [frame for frame in frames if len(frame)]):
        return make_empty_predictions()
    if len({frame["label"].dtype.kind in "if" for frame in frames}) > 1:  # Numbers and strings.
        label_types = dict.fromkeys(["label", "predicted_class"], TEXT_DTYPE)
        frames = [frame.astype(label_types) for frame in frames]
    predictions = pd.concat(frames, ignore_index=True)
    return predictions.astype(dict.fromkeys(tables.KEY_COLUMNS[:4], "category"))
