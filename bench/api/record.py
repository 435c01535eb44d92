"""`record`, which trains every configuration of a suite so that searches can be replayed."""

import json
import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pyarrow as pa

from bench.api.arguments import DatasetOverrides
from bench.api.request import SuiteRequest, parse_request
from bench.errors import UserError, format_option
from bench.execution.scheduler import FitCoroutine
from bench.filesystem import check_output_directory, replace_directory, reserve_directory
from bench.plan.planner import log_plan_summary
from bench.plan.run import Run
from bench.plugins.loader import register_trusted
from bench.replay.recorder import (
    describe_problem,
    iter_configurations,
    plan_problems,
    record_configuration,
    round_seconds,
)
from bench.replay.recording import (
    INDEX_FILE,
    OUTCOMES_SCHEMA,
    RECORDING_FORMAT,
    RecordedProblem,
    Recording,
    RecordingIndex,
    find_failed_params,
    list_recording_files,
)
from bench.runs.session import ExecutionSession
from bench.storage.manifest import read_manifest
from bench.storage.results import SUITE_FILE, relocate_suite
from bench.suite.loader import parse_suite, serialize_suite
from bench.types import Row

_logger = logging.getLogger("bench")


class _ProblemOutcomes(NamedTuple):
    problem: RecordedProblem
    outcomes: pa.Table


def record(
    suite: str | Path | Mapping[str, Any],
    *,
    out: str | Path,
    workers: int | None = None,
    cache: bool | str | Path = True,
    scheduler: str | None = None,
    progress: bool | None = None,
    debug: bool = False,
    data: DatasetOverrides | None = None,
    trust: bool = False,
) -> Recording:
    """Train every configuration of each model in `suite`, and store the outcomes for replay.

    `out` is written after each problem, so the same call resumes an interrupted recording. Of the
    problems that `out` already contains, only the failed configurations are trained again.

    Args:
        suite: A built-in suite's name, a suite file, or a dict with the same keys.
        out: The recording's directory.
        workers: The number of worker processes. None uses every core.
        cache: The fit cache's directory, True for the default one, or False for no cache.
        scheduler: The address of a Dask scheduler to train on.
        progress: Whether to show a progress bar. None shows it only in a notebook.
        debug: Train in this process, and raise the first error.
        data: Tables by dataset name, which replace those that the suite names.
        trust: Allow the plug-ins of someone else's recording to run.

    Returns:
        The recording. Its `failure_count` is the number of configurations that failed.
    """
    directory = Path(out)
    with (
        reserve_directory(directory),
        ExecutionSession(workers, cache, scheduler, progress, debug) as session,
    ):
        request = parse_request(suite, {}, data, trust=trust)
        if not isinstance(request, SuiteRequest):
            raise UserError(f"{request.source_name} has `replay`, so it has no datasets to record")
        parsed_suite = parse_suite(request.config, request.source_name)
        plan = plan_problems(parsed_suite, request.plugins, request.source_name, request.tables)
        log_plan_summary(plan)
        check_output_directory(directory, INDEX_FILE)
        stored_suite, files = relocate_suite(
            plan.suite, plan.plugins, request.source_overrides, directory
        )
        files[SUITE_FILE] = serialize_suite(stored_suite).encode()
        session.prepare(plan)
        problems = {
            run: describe_problem(run, session.processor, session.library_versions)
            for run in plan.runs
        }
        problem_keys = [problem.key for problem in problems.values()]
        recorded = _read_recorded_problems(directory, set(problem_keys))

        def save_recording() -> Recording:
            finished = [recorded[key] for key in problem_keys if key in recorded]
            index = RecordingIndex(
                libraries=session.library_versions,
                processor=session.processor,
                higher_is_better=plan.higher_is_better,
                datasets=plan.datasets,
                problems=[item.problem for item in finished],
                missing=len(problems) - len(finished),
            )
            recording = Recording(index, pa.concat_tables(item.outcomes for item in finished))
            needs_backup = partial(_has_other_problems, problem_keys=set(recorded))
            replace_directory(
                directory, recording.serialize_files(files), list_recording_files, needs_backup
            )
            register_trusted(plan.plugins.loaded.values())
            return recording

        def record_and_save(run: Run) -> FitCoroutine[None]:
            problem = problems[run]
            stored = recorded.get(problem.key)
            recorded[problem.key] = yield from _record_problem(run, problem, stored, session)
            save_recording()

        pending_counts = {
            run: len(find_failed_params(recorded[problem.key].outcomes))
            if problem.key in recorded
            else problem.configurations
            for run, problem in problems.items()
        }
        workloads = {
            run: (pending_count * problems[run].fits_per_configuration, run.estimated_fit_cost)
            for run, pending_count in pending_counts.items()
            if pending_count
        }
        counts = len(workloads), len(problems), sum(pending_counts.values())
        _logger.info(
            "To record: %s of %s problems, with %s configurations.",
            *(f"{count:,}" for count in counts),
        )
        session.run_tasks({run: record_and_save(run) for run in workloads}, workloads)
        return save_recording()


def _record_problem(
    run: Run, problem: RecordedProblem, stored: _ProblemOutcomes | None, session: ExecutionSession
) -> FitCoroutine[_ProblemOutcomes]:
    """Train the configurations of `problem` that are absent from `stored` or failed there."""
    params_by_json = {
        json.dumps(params, ensure_ascii=False): params
        for params in iter_configurations(problem.space)
    }
    rows_by_json: dict[str, list[Row]] = {text: [] for text in params_by_json}
    pending = list(params_by_json)
    if stored:
        for row in stored.outcomes.to_pylist():
            rows_by_json[row["params"]].append(row)
        pending = find_failed_params(stored.outcomes)
    new_rows = yield [
        record_configuration(run, problem, params_by_json[text], session.record_failure)
        for text in pending
    ]
    rows_by_json.update(zip(pending, new_rows, strict=True))
    setup_seconds = (stored and stored.problem.setup_seconds) or round_seconds(
        fmean(rows[0]["setup_seconds"] for rows in new_rows)
    )
    all_rows = [row for rows in rows_by_json.values() for row in rows]
    return _ProblemOutcomes(
        problem.model_copy(update={"setup_seconds": setup_seconds}),
        pa.Table.from_pylist(all_rows, OUTCOMES_SCHEMA),
    )


def _has_other_problems(directory: Path, problem_keys: set[str]) -> bool:
    """Return whether a command that `reserve_directory` cannot detect recorded other problems."""
    if not (directory / INDEX_FILE).exists():
        return False
    index = read_manifest(directory / INDEX_FILE, RecordingIndex, RECORDING_FORMAT)
    return any(problem.key not in problem_keys for problem in index.problems)


def _read_recorded_problems(directory: Path, problem_keys: set[str]) -> dict[str, _ProblemOutcomes]:
    """Return the problems in `directory` by key. Each must be in `problem_keys`."""
    if not (directory / INDEX_FILE).exists():
        return {}
    recording = Recording.read(directory)
    problems = recording.index.problems
    if unexpected := [problem for problem in problems if problem.key not in problem_keys]:
        raise UserError(
            f"{directory} contains {unexpected[0]}, which was recorded with other settings, data, "
            "libraries or processor, or is no longer in the suite; choose another "
            f"{format_option('out')}, or delete this directory"
        )
    return {
        problem.key: _ProblemOutcomes(
            problem, recording.get_outcomes(problem).cast(OUTCOMES_SCHEMA)
        )
        for problem in problems
    }
