"""The CI gate: `compare` tests two results, and `run_against` runs a suite first."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.analysis import gate
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.optimizers import compare_replays
from bench.api.results import Replay, Results, load
from bench.api.run import run
from bench.errors import UserError, format_option
from bench.plan.planner import TEST_FILE_SUFFIX
from bench.report.comparison import render_comparison
from bench.storage.results import DEFINITION_KINDS, ResultsOrPath
from bench.suite.schema import PLUGIN_KEYS

GatedMetrics = Iterable[str] | Mapping[str, float | None]
_PLATFORM_KEYS = {
    "boostbench",
    "libxgboost",
    "processor",
    "python",
    "system",
    "vector instructions",
}
"""The keys of a manifest's environment that a pull request does not control."""
_EXECUTION_OPTIONS = ("workers", "cache", "scheduler", "progress", "debug", "objects", "trust")
_logger = logging.getLogger("bench")


class GateResult(gate.Comparison):
    """The outcome of the gate. It prints as a markdown comment, and displays in a notebook.

    Attributes:
        passed: Whether no check fails and, if `strict` is True, none is inconclusive.
        lines: One check per dataset, entry and gated metric of the base.
        strict: Whether an inconclusive check fails the gate.
        added: The entries that only the new results have. They are not gated.
        changes: The differences in data and settings.
        environment: Both values of each library version and platform property that differs.
        rerun: How the base changed, if `run_against` ran its suite again.
        rerun_error: Why the base's suite could not be run again, if it could not.
    """

    def __repr__(self) -> str:
        return render_comparison(self)

    def _repr_html_(self) -> str:
        from bench.report.formats.notebook import render_blocks

        return render_blocks([render_comparison(self)])


def compare(
    base: ResultsOrPath,
    new: ResultsOrPath,
    *,
    tolerance: float | None = None,
    gate_metrics: GatedMetrics = (),
    max_slowdown: float | None = None,
    strict: bool = False,
) -> GateResult:
    """Test whether any entry of `base` is worse in `new`, without training.

    Args:
        base: The reference results, or their directory.
        new: The results to test, or their directory.
        tolerance: The accepted regression, in the units of the primary metric.
        gate_metrics: Additional metrics to gate: their names, or a tolerance by name.
        max_slowdown: Also fail an entry that takes more than this multiple of its wall time.
        strict: Also fail an inconclusive check.

    Returns:
        The outcome, whose `passed` is False if an entry is worse, failed or is missing.
    """
    base, new, metrics = load(base), load(new), _parse_metrics(gate_metrics)
    limits: dict[str, Any] = {
        "tolerance": tolerance,
        "max_slowdown": max_slowdown,
        "strict": strict,
    }
    if isinstance(base, Results) and isinstance(new, Results):
        return GateResult(**vars(gate.compare_results(base, new, metrics=metrics, **limits)))
    if not (isinstance(base, Replay) and isinstance(new, Replay)):
        raise UserError(
            "`base` and `new` must both be trained or both be replayed, got "
            f"base={type(base).__name__} and new={type(new).__name__}"
        )
    if metrics:
        raise UserError(
            f"{format_option('gate_metrics')} cannot be used with a replay, which has only its "
            "recording's metric"
        )
    return GateResult(**vars(compare_replays(base, new, **limits)))


def run_against(
    base: ResultsOrPath,
    suite: Any,
    y: Any = None,
    *,
    tolerance: float | None = None,
    gate_metrics: GatedMetrics = (),
    max_slowdown: float | None = None,
    strict: bool = False,
    **options: Any,
) -> tuple[Results | Replay, GateResult]:
    """Run `suite`, and test its results against `base`.

    If the rows or the platform differ, the base's suite is run again on this data and machine, so
    that the two results differ only by the change under review.

    Args:
        base: The reference results, or their directory.
        suite: A table or a suite, as for `run`.
        y: The labels of an in-memory table.
        tolerance: The accepted regression, in the units of the primary metric.
        gate_metrics: Additional metrics to gate: their names, or a tolerance by name.
        max_slowdown: Also fail an entry that takes more than this multiple of its wall time.
        strict: Also fail an inconclusive check.
        **options: The keyword arguments of `run`.

    Returns:
        The new results, and the outcome of the gate.
    """
    stored, metrics = load(base), _parse_metrics(gate_metrics)
    limits: dict[str, Any] = {"tolerance": tolerance, "gate_metrics": metrics, "strict": strict}
    compare(stored, stored, max_slowdown=max_slowdown, **limits)  # Raises before any training.
    out = options.get("out")
    if out and stored.folder and Path(out).resolve() == stored.folder.resolve():
        raise UserError(f"{format_option('out')} must differ from the base directory, got {out}")
    new = run(suite, y, **options)
    if new.folder:  # Only the written manifest has the hashes of the plug-in files.
        new = replace(load(new.folder), run_inputs=new.run_inputs)
    comparison = compare(stored, new, max_slowdown=max_slowdown, **limits)
    matches = {}
    if isinstance(stored, Results) and isinstance(new, Results):
        candidates = gate.match_datasets(stored, new, [])
        matches = {leaderboard: match for leaderboard, match in candidates.items() if match}
    has_new_rows = any(
        leaderboard.dataset.labels_sha256 != match.dataset.labels_sha256
        for leaderboard, match in matches.items()
    )
    if not (has_new_rows or comparison.environment.keys() & _PLATFORM_KEYS):
        return new, comparison
    cause = "data" if has_new_rows else "platform"
    _logger.info("The %s differs, so the base's suite is run again.", cause)
    try:
        rerun = _rerun_base(stored, new, matches, options)
    except UserError as error:
        return new, replace(comparison, rerun_error=str(error))
    other_changes = _list_other_changes(stored, rerun, comparison)
    return new, replace(
        compare(rerun, new, max_slowdown=max_slowdown, **limits),
        environment=comparison.environment,
        changes=comparison.changes,
        rerun=gate.BaseRerun(cause, compare(stored, rerun, **limits), other_changes),
    )


def _parse_metrics(metrics: GatedMetrics) -> gate.Tolerances:
    if isinstance(metrics, Mapping):
        return metrics
    return dict.fromkeys([metrics] if isinstance(metrics, str) else metrics)


def _rerun_base(
    base: Results | Replay,
    new: Results | Replay,
    matches: Mapping[DatasetLeaderboard, DatasetLeaderboard],
    options: Mapping[str, Any],
) -> Results | Replay:
    """Run the suite of `base` with its original features, on the tables of `new` in `matches`."""
    if isinstance(base, Results) and base.manifest.sources:
        raise UserError("merged results have no suite to run")
    suite, data = base.suite.model_copy(deep=True), dict[str, Any]()
    for base_leaderboard, new_leaderboard in matches.items():
        name, spec = base_leaderboard.dataset.name, new_leaderboard.split_design.spec
        if spec.use or spec.openml:
            continue
        for suffix, path in (("", spec.path), (TEST_FILE_SUFFIX, spec.test_path)):
            table = new.run_inputs.tables.get(new_leaderboard.dataset.name + suffix)
            if table is None and path:
                table = (new.folder or new.run_inputs.directory) / Path(path).expanduser()
            if table is not None and (not suffix or base_leaderboard.split_design.spec.test_path):
                data[name + suffix] = table
        part: Any = next(part for part in suite.part if part.name == base_leaderboard.part.name)
        features = {"keep": list(base_leaderboard.dataset.columns), "drop": []}
        part.dataset[name] = part.dataset[name].model_copy(update=features)
    execution_options = {key: options[key] for key in _EXECUTION_OPTIONS if key in options}
    base = replace(base, suite=suite, run_inputs=replace(base.run_inputs, tables={}))  # type: ignore[arg-type]
    return run(base, data=data, **execution_options)


def _list_other_changes(
    stored: Results | Replay, rerun: Results | Replay, comparison: gate.Comparison
) -> list[str]:
    """Return the changes under review that also affect `rerun`, so the pair cannot show them."""
    changes = [f"another {name}" for name in comparison.environment if name not in _PLATFORM_KEYS]
    if isinstance(stored, Results) and isinstance(rerun, Results):
        for old, new in zip(stored.manifest.datasets, rerun.manifest.datasets, strict=True):
            has_same_labels = old.labels_sha256 == new.labels_sha256
            if has_same_labels and old.data_sha256 != new.data_sha256:
                changes.append(f"other feature values in {old.name}")
    references = {
        str(getattr(spec, key, ""))
        for part in stored.suite.part
        for kind in DEFINITION_KINDS
        for spec in getattr(part, kind, {}).values()
        for key in PLUGIN_KEYS
    }
    # A result directory stores only plug-in files, so the rerun uses current modules and objects.
    return changes + [
        f"the current code of {reference}"
        for reference in sorted(references)
        if ":" in reference and ".py:" not in reference
    ]
