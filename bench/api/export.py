"""`export_model` and `load_model`: train an entry on all rows, save it, and load it again."""

import logging
import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench import environment
from bench.analysis.leaderboard import (
    DatasetLeaderboard,
    build_leaderboards,
    compute_score_interval,
)
from bench.analysis.pooled import PooledLeaderboard, pool_leaderboards
from bench.analysis.recommendation import recommend_dataset_entry
from bench.api.arguments import DatasetOverrides, NamedObjects
from bench.api.verify import compare_runs, rebuild_plan
from bench.errors import UserError, format_option, format_unknown_name
from bench.execution.scheduler import FitCoroutine
from bench.export.builder import build_member_files, build_predictor
from bench.export.directory import build_export_files, list_exported_files
from bench.filesystem import check_output_directory, replace_directory, would_change_files
from bench.models.base import CLASS_WEIGHT
from bench.optimizers.search import SearchState
from bench.plan.from_results import read_blend_components, reuse_proposals, reuse_trial_counts
from bench.plan.planner import Plan
from bench.plan.run import Run
from bench.plan.splits import make_full_data_split
from bench.plugins import OBJECT_PREFIX, PluginRegistry, collect_plugin_files
from bench.runs.blend import select_export_components
from bench.runs.collection import collect_results
from bench.runs.refit import TrainedRun, refit_run
from bench.runs.session import ExecutionSession
from bench.runtime.io.options import Reading
from bench.runtime.loader import list_untrusted_code
from bench.runtime.metadata import METADATA_FILE, ModelMetadata
from bench.runtime.predictor import Predictor, load_predictor
from bench.storage.results import ResultData, ResultsOrPath, load_trained_results
from bench.suite.schema import Entry

if TYPE_CHECKING:
    from bench.export.estimator import ExportedClassifier, ExportedRegressor

_logger = logging.getLogger("bench")


def export_model(folder: ResultsOrPath, out: str | Path, **options: Any) -> ModelMetadata:
    """Train an entry on all rows with the first seed, and save the model.

    A blend selects among the trials that its runs picked. Any other entry repeats its search.

    Args:
        folder: Trained results, or their directory.
        out: The model directory to write. A different model in it is kept as NAME.backup-N.
        **options: The keyword arguments below.

    Keyword args:
        entry: A name such as "lightgbm/race". None selects the recommended entry.
        dataset: The dataset's name. Required if there are several.
        part: The part's name. By default, a part with held-out scores is preferred.
        data: Tables by dataset name, for those that have moved or were passed in memory.
        objects: The Python objects that the suite refers to, by name.
        workers: The number of worker processes. None uses every core.
        cache: The fit cache's directory, True for the default one, or False for no cache. None
            uses the setting that the results were run with.
        progress: Whether to show a progress bar. None shows it only in a notebook.
        debug: Train in this process, and raise the first error.
        trust: Allow the plug-ins of someone else's result directory to run.

    Returns:
        The content of model.json, which docs/export.md describes.
    """
    stored, directory = load_trained_results(folder), Path(out)
    check_output_directory(directory, METADATA_FILE)
    try:
        list_exported_files(directory)
    except UserError as error:  # Only model.json distinguishes the model's files from the user's.
        raise UserError(f"{error}; delete {out}, or export to another directory") from None
    predictor, plugin_files = train_predictor(stored, **options)
    metadata = predictor.metadata
    files = plugin_files | build_export_files(predictor)
    needs_backup = partial(would_change_files, files=files, list_managed_files=list_exported_files)
    replace_directory(directory, files, list_exported_files, needs_backup)
    if references := list_untrusted_code(metadata, files):
        _logger.warning(
            "Loading this model runs the code of %r, so it requires %s.",
            references[0],
            format_option("trust", True),
        )
    return metadata


def load_model(
    folder: ResultsOrPath, *, trust: bool = False
) -> "ExportedClassifier | ExportedRegressor":
    """Load an exported model as a fitted scikit-learn estimator.

    Args:
        folder: A directory that `export_model` wrote. Given results in memory, this is the same
            as their `model()`.
        trust: Allow a model that contains plug-in code or pickled objects to run it.

    Returns:
        An estimator whose methods take tables with the columns of the training table.
    """
    from bench.export.estimator import as_estimator

    if isinstance(folder, str | Path):
        return as_estimator(load_predictor(Path(folder), trust))
    return as_estimator(train_predictor(load_trained_results(folder), trust=trust)[0])


def train_predictor(
    stored: ResultData,
    *,
    entry: str | None = None,
    dataset: str | None = None,
    part: str | None = None,
    data: DatasetOverrides | None = None,
    objects: NamedObjects | None = None,
    workers: int | None = None,
    cache: bool | str | Path | None = None,
    progress: bool | None = None,
    debug: bool = False,
    trust: bool = False,
    **unknown_options: Any,
) -> tuple[Predictor, dict[str, bytes]]:
    """Train an entry of `stored` on all rows, and return it with the plug-in files that it needs.

    `export_model` documents the keyword arguments.
    """
    if unknown_options:
        valid_names = train_predictor.__kwdefaults__ or ()
        raise UserError(format_unknown_name("option", min(unknown_options), valid_names))
    stored = stored.with_trust(trust)
    if edited_files := stored.find_edited_files():
        raise UserError(
            f"{edited_files[0]} was edited after {stored.name} was measured; run the suite again"
        )
    leaderboards = build_leaderboards(stored)
    leaderboard = _select_leaderboard(leaderboards, part, dataset)
    pool = pool_leaderboards([other for other in leaderboards if other.part is leaderboard.part])
    selected_entry = _select_entry(leaderboard, pool, entry)
    cache = stored.run_inputs.cache if cache is None else cache
    with ExecutionSession(workers, cache, None, progress, debug) as session:
        # A budget in seconds is replaced by the stored trial counts, independent of the clock.
        plan = reuse_trial_counts(rebuild_plan(stored, data, objects), stored)
        entry_key = leaderboard.dataset.part, leaderboard.dataset.name, *selected_entry
        run, *_ = runs = [run for run in plan.runs if run.key.entry_key == entry_key]
        if run.evaluation_split.dataset.table.data_sha256 != leaderboard.dataset.data_sha256:
            raise UserError(f"the data of {run.key.dataset!r} have changed; run the suite again")
        full_run = replace(run, evaluation_split=make_full_data_split(run.evaluation_split))
        if run.ensemble and run.ensemble.use == "blend":
            full_run = replace(full_run, picks=read_blend_components(runs, stored))
        session.prepare(replace(plan, runs=[full_run]))
        if objects:
            _require_same_objects(stored, plan, run, session)
        trained = session.execute_runs([full_run], _refit_for_export)[full_run]
    estimate = _build_estimate(leaderboard, selected_entry)
    return _assemble_predictor(full_run, trained, plan.plugins, estimate)


def _refit_for_export(run: Run, searches: list[SearchState]) -> FitCoroutine[TrainedRun]:
    if run.picks:
        run = replace(run, picks=(yield from select_export_components(run)))
    return (yield from refit_run(run, searches, ("saved",)))


def _select_leaderboard(
    candidates: list[DatasetLeaderboard], part: str | None, dataset: str | None
) -> DatasetLeaderboard:
    """Return the only leaderboard that matches `part` and `dataset`, preferring held-out scores."""
    for option, attribute, requested in (("part", "part", part), ("dataset", "name", dataset)):
        if requested is not None:
            names = {getattr(item.dataset, attribute) for item in candidates}
            if requested not in names:
                raise UserError(format_unknown_name(option, requested, names))
            candidates = [
                item for item in candidates if getattr(item.dataset, attribute) == requested
            ]
    candidates = [item for item in candidates if not item.dataset.optimistic] or candidates
    for option, attribute in (("dataset", "name"), ("part", "part")):
        choices = dict.fromkeys(getattr(item.dataset, attribute) for item in candidates)
        if len(choices) > 1:
            raise UserError(f"choose a {option} with {format_option(option)}: {', '.join(choices)}")
    return candidates[0]


def _select_entry(
    leaderboard: DatasetLeaderboard, pool: PooledLeaderboard | None, name: str | None
) -> Entry:
    entries = {str(entry): entry for entry in leaderboard.entries}
    if name is not None and name not in entries:
        raise UserError(format_unknown_name("entry", name, entries))
    entry = entries[name] if name else recommend_dataset_entry(leaderboard, pool)
    entry = entry or leaderboard.entries[0]
    if entry in leaderboard.failed:
        raise UserError(f"{entry} failed, so it has no estimate and cannot be exported")
    return entry


def _require_same_objects(
    stored: ResultData, plan: Plan, run: Run, session: ExecutionSession
) -> None:
    """Raise `UserError` unless repeating `run` with the objects in `plan` reproduces `stored`.

    Objects are compared by behavior, because their pickles differ between processes.
    """
    plan = replace(plan, runs=[run])
    if stored.manifest.format < 3:  # Its optimizers had other seeds.
        plan = reuse_proposals(plan, stored.trials)
    current = collect_results(plan, session.compute_results(plan.runs, [stored]), session)
    stored_dataset, current_dataset = (
        results.manifest.get_dataset(*run.key.dataset_key) for results in (stored, current)
    )
    changed_metrics = stored_dataset.find_changed_metrics(current_dataset)
    differences = [f"{name!r} is a different metric" for name in changed_metrics]
    differences += filter(None, [compare_runs(stored, current, ("runs",))[run.key].message])
    if differences:
        raise UserError(f"`objects` must be those that were measured, but {differences[0]}")


def _build_estimate(leaderboard: DatasetLeaderboard, entry: Entry) -> dict[str, Any]:
    """Return the `estimate` of model.json: the score of `entry` and its finite interval bounds."""
    low, high = compute_score_interval(leaderboard, entry, leaderboard.metric)
    values = {"score": leaderboard.get_score(entry), "low": low, "high": high}
    finite = {key: value for key, value in values.items() if math.isfinite(value)}
    is_optimistic = leaderboard.dataset.optimistic or leaderboard.part.is_pretuned(entry)
    return {"metric": leaderboard.metric, **finite, "held_out": not is_optimistic}


def _assemble_predictor(
    run: Run, trained: TrainedRun, plugins: PluginRegistry, estimate: dict[str, Any]
) -> tuple[Predictor, dict[str, bytes]]:
    """Assemble the refits in `trained` into a predictor, and return it with its plug-in files."""
    dataset, refits = run.evaluation_split.dataset, trained.refits
    used_plugins = {str(refit.member.spec.use): refit.member.plugin for refit in refits}
    if dataset.spec.recipe:
        used_plugins[dataset.spec.recipe] = plugins.resolve(dataset.spec.recipe)
    references, plugin_files = collect_plugin_files(used_plugins)
    members, files = [], dict[str, bytes]()
    for number, (refit, weight) in enumerate(zip(refits, trained.combiner.weights, strict=True), 1):
        spec = refit.member.spec
        training = refit.member.build_refit_training(refit.config, run.evaluation_split.seed)
        fields = {
            "booster": references.get(str(spec.use), spec.use),
            "rounds": training.rounds,
            "seed": training.seed,
            "class_weight": training.params.pop(CLASS_WEIGHT, "none"),
            "objective": spec.objective,
            "settings": training.params,
            "threshold": refit.config.threshold,
            "weight": weight,
            "uses_predict": refit.member.model.takes_frame
            and not (dataset.task == "binary" and refit.member.dataset.table.has_threshold)
            and (not run.ensemble or run.ensemble.use == "vote"),
        }
        stem = re.sub(r"\W", "_", str(spec.use).removeprefix(OBJECT_PREFIX).rpartition(":")[2])
        stem += f"-{number}" if len(refits) > 1 else ""
        artifact = refit.scored_fits[0].artifacts["saved"]
        member, member_files = build_member_files(fields, stem, artifact)
        members.append(member)
        files |= member_files
    read_options = dataset.spec.model_dump(include={"missing", "categorical", "date_format"})
    metadata = ModelMetadata(
        libraries=environment.get_library_versions(),
        entry=str(run.entry),
        target=str(dataset.spec.target),
        task=dataset.task,
        classes=dataset.classes,
        labels=dataset.labels.tolist(),
        threshold=trained.threshold,
        estimate=estimate,
        reading=Reading(**read_options),
        columns=dataset.columns,
        offset=dataset.spec.offset,
        combine=trained.combiner.use,
        stack=trained.combiner.stack,
        members=members,
        unused=dataset.unused_columns,
        inputs=dataset.table.inputs,
    )
    if list_untrusted_code(metadata, files):
        metadata.plugins, metadata.code = list(plugin_files), list(references.values())
    model_plugins = {references.get(name, name): plugin for name, plugin in used_plugins.items()}
    original = next(filter(None, (refit.member.dataset.table.original for refit in refits)), None)
    predictor = build_predictor(metadata, files, model_plugins, dataset.table.frame, original)
    return predictor, {name: plugin_files[name] for name in metadata.plugins}
