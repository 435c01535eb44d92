"""Checks whether the current code would still give the scores of stored results."""

from dataclasses import dataclass
from functools import partial

from bench import environment
from bench.api.verify import verify_selected_runs
from bench.errors import UserError
from bench.runs.session import ExecutionSession
from bench.storage.results import ReplayData, ResultData
from bench.storage.tables import list_run_keys
from bench.suite.schema import RunKey

_SAMPLE_SECONDS = 5
"""The stored time of the runs that a check repeats, unless even the fastest run takes longer."""


@dataclass(frozen=True)
class ScoreCheck:
    """Whether results are stale, and a predicate that explains it."""

    is_stale: bool
    text: str


def check_scores(stored: ResultData | ReplayData) -> ScoreCheck | None:
    """Repeat a sample of `stored` if other code trained it, and otherwise return None."""
    manifest = stored.manifest
    if manifest.libraries == environment.get_library_versions():
        return None
    prefix, advice = "was trained by other code or libraries", "Run its suite again."
    if not manifest.platform and stored.runs["search_seed"].notna().any():
        return ScoreCheck(True, f"{prefix}, whose searches had other random seeds. {advice}")
    try:
        with ExecutionSession(cache=False) as session:
            result = verify_selected_runs(stored, partial(_select_fast_runs, stored), session)
    except UserError as error:
        return ScoreCheck(False, f"{prefix}, and could not be checked: {error}")
    input_changes = [change for change in result.changes if not change.startswith("environment")]
    if input_changes and not result.passed:
        reason = f"its inputs have changed too ({input_changes[0]})"
        return ScoreCheck(False, f"{prefix}, and could not be checked: {reason}.")
    if not result.passed:
        return ScoreCheck(
            True, f"{prefix}, and would now differ: {result.differences[0]}. {advice}"
        )
    # On other vector instructions, the same code can propose other trials.
    if result.recorded_count and manifest.platform == environment.describe_platform():
        return ScoreCheck(True, f"{prefix}, and its searches now propose other trials. {advice}")
    return ScoreCheck(
        False, f"{prefix}. A sample of {result.checked} of its {result.total:,} runs is unchanged."
    )


def _select_fast_runs(stored: ResultData | ReplayData, keys: list[RunKey]) -> list[RunKey]:
    """Return the fastest runs that each add a dataset, a model or an optimizer to the sample."""
    runs = stored.runs[stored.runs["status"] == "ok"]
    seconds = runs["seconds"]
    if isinstance(stored, ReplayData):  # A replayed search costs only the optimizer's own time.
        is_replayed = runs["part"].isin([part.name for part in stored.suite.replayed_parts])
        seconds = seconds.mask(is_replayed, runs["own_seconds"])
    costs = dict(zip(list_run_keys(runs), seconds, strict=True))
    selected, covered, total_seconds = list[RunKey](), set[tuple[str, str]](), 0.0
    for key in sorted(filter(costs.__contains__, keys), key=costs.__getitem__):
        levels = {("dataset", key.dataset), ("model", key.model), ("optimizer", key.optimizer)}
        if not selected or (levels - covered and total_seconds + costs[key] <= _SAMPLE_SECONDS):
            selected.append(key)
            covered |= levels
            total_seconds += costs[key]
    return selected or keys[:1]
