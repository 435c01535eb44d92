"""The commands that run a suite: `run` and `record`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from typer import Argument, Exit, Option

import bench
from bench import catalog
from bench.cli import options
from bench.cli.results import print_gate_errors, print_report_path
from bench.errors import UserError
from bench.execution.launch import launch_worker, prestarted_workers

_PROCESS_OVERHEAD_SECONDS = 0.3
"""The time before `run_suite` starts and after the report is written, deducted from --seconds."""


@options.add_options(options.DATASET_OPTIONS | options.SUITE_OPTIONS | options.READ_OPTIONS)
def run_suite(
    suite: Annotated[
        str, Argument(help="A suite file, a result directory, a built-in suite, or a table.")
    ],
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The result directory to write. Default: results/NAME, or the one being resumed.",
        ),
    ] = None,
    workers: options.Workers = None,
    cache: options.CacheDirectory = None,
    no_cache: options.NoCache = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, without training.")] = False,
    debug: options.Debug = False,
    scheduler: options.SchedulerAddress = None,
    data: options.DataPaths = None,
    params_from: Annotated[
        Path | None,
        Option(metavar="DIR", help="Refit the configurations selected in DIR, without a search."),
    ] = None,
    trust: options.Trust = False,
    against: Annotated[
        Path | None, Option(metavar="DIR", help="Run the CI gate against the results in DIR.")
    ] = None,
    tolerance: options.Tolerance = None,
    gate_metrics: options.GateMetrics = None,
    max_slowdown: options.MaxSlowdown = None,
    strict: options.Strict = False,
    **arguments: Any,
) -> None:
    """Run a suite or, with --target, a table.

    --models, --optimizers, --trials, --folds, --seeds, --metric, --threshold and --reference
    override a suite.
    """
    start_time = monotonic()
    if not (dry_run or debug or scheduler):  # Workers start up in parallel with this process.
        prestarted_workers.extend(launch_worker() for _ in range(min(workers or 2, 2)))
    limits: dict[str, Any] = {"tolerance": tolerance, "max_slowdown": max_slowdown}
    if not against and (strict or gate_metrics or set(limits.values()) != {None}):
        raise UserError("--tolerance, --gate-metrics, --max-slowdown and --strict need --against")
    with print_gate_errors() if against else nullcontext():
        default_directory, models = _validate_suite_early(suite, arguments)
    for model in [] if against else catalog.BOOSTERS.keys() & models:
        catalog.import_without_sklearn(model)
    arguments |= {
        "workers": workers,
        "scheduler": scheduler,
        "params_from": params_from,
        "trust": trust,
        "cache": options.parse_cache(cache, no_cache),
        "data": options.parse_data_paths(data),
    }
    if dry_run:
        _print_plan(bench.dry_run(suite, **arguments))
        return

    directory = out or default_directory
    if against and not out and directory.resolve() == against.resolve():
        directory = against.with_name(f"{against.name}-new")
    arguments |= {"out": directory, "overwrite": out is not None, "progress": True, "debug": debug}
    comparison = None
    try:
        run = bench.run  # This imports the libraries, whose time counts against --seconds.
        if arguments.get("seconds", 0) > 0:
            overhead = _PROCESS_OVERHEAD_SECONDS + monotonic() - start_time
            arguments["seconds"] = max(arguments["seconds"] - overhead, 1e-3)
        if against:
            with print_gate_errors():
                limits |= {
                    "gate_metrics": options.parse_gate_metrics(gate_metrics),
                    "strict": strict,
                }
                results, comparison = bench.run_against(against, suite, **limits, **arguments)
        else:
            results = run(suite, **arguments)
    except KeyboardInterrupt:
        hint = "" if no_cache else " The same command resumes."
        print(f"Interrupted.{hint}", file=sys.stderr)
        raise
    print(comparison or results)
    for text, is_met in results.expectations.items():
        print(f"- {'Met' if is_met else 'NOT MET'}: {text}")
    print_report_path(results.directory)
    for name, table in (("trials", results.trials), ("runs", results.runs)):
        if "error" in table and len(errors := table["error"].dropna()):
            print(f"Failed {name}: {len(errors)}. The first: {errors.iloc[0]}", file=sys.stderr)
    if results.tracebacks:
        path = results.directory / "tracebacks.txt"
        print(f"See {path}, or run with --debug to raise the first.", file=sys.stderr)
    if (results.runs["status"] != "ok").any():
        raise Exit(options.ExitCode.RUNS_FAILED)
    if not all(results.expectations.values()) or (comparison and not comparison.passed):
        raise Exit(options.ExitCode.CHECK_FAILED)


def record_suite(
    suite: Annotated[str, Argument(help="A suite file, or a built-in suite.")],
    out: Annotated[Path, Option(metavar="DIR", help="The recording's directory.")],
    workers: options.Workers = None,
    cache: options.CacheDirectory = None,
    no_cache: options.NoCache = False,
    debug: options.Debug = False,
    scheduler: options.SchedulerAddress = None,
    data: options.DataPaths = None,
    trust: options.Trust = False,
) -> None:
    """Train every configuration of a suite's search spaces, so that searches can be replayed."""
    try:
        recording = bench.record(
            suite,
            out=out,
            workers=workers,
            cache=options.parse_cache(cache, no_cache),
            scheduler=scheduler,
            progress=True,
            debug=debug,
            data=options.parse_data_paths(data),
            trust=trust,
        )
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        raise
    print(recording)
    if recording.failure_count:
        print("The same command retries the configurations that failed.", file=sys.stderr)
        raise Exit(options.ExitCode.RUNS_FAILED)
    print(f"To use it, write in a suite: replay = {str(out)!r}")


def _validate_suite_early(suite: str, arguments: dict[str, Any]) -> tuple[Path, list[str]]:
    """Validate `suite` before the slow imports.

    Return the default output directory, and the models to preload: none if it uses plug-ins.
    """
    from bench.suite.auto import derive_dataset_name
    from bench.suite.loader import find_suite, read_suite_config
    from bench.suite.replay_schema import parse_any_suite
    from bench.suite.schema import Suite

    if "target" in arguments:
        return Path("results", derive_dataset_name(suite)), arguments.get("models", [])
    path = find_suite(suite)
    try:
        parsed = parse_any_suite(read_suite_config(path), str(path))
    except UserError as error:
        if path.suffix.lower() == ".toml":
            raise
        hint = "to run a table, name its column to predict with --target"
        raise UserError(f"{error}; {hint}") from None
    directory = _get_default_directory(path)
    if not isinstance(parsed, Suite) or any(part.uses_plugins for part in parsed.part):
        return directory, []
    models = [entry.model for part in parsed.part for entry in part.searched_entries]
    return directory, arguments.get("models", models)


def _get_default_directory(suite_path: Path) -> Path:
    """Return the result directory that stores `suite_path`, or else results/NAME."""
    from bench.storage.results import SUITE_FILE, has_results

    parent = suite_path.parent
    is_replaceable = not Path.cwd().resolve().is_relative_to(parent.resolve())
    if suite_path.name == SUITE_FILE and has_results(parent) and is_replaceable:
        return parent
    is_unnamed = suite_path.stem == "suite"
    return Path("results", suite_path.resolve().parent.name if is_unnamed else suite_path.stem)


def _print_plan(summary: Any) -> None:
    """Print the DataFrame `summary` that `dry_run` returned, and its suite's splits."""
    from tabulate import tabulate

    def dump_spec(spec: Any) -> Any:
        return spec if isinstance(spec, str) else spec.model_dump(exclude_none=True)

    parts = summary.attrs["suite"].part
    for part in parts:
        print(f"Part {part.name}: seeds {part.seeds}, budget {dump_spec(part.budget)}")
        for name, spec in getattr(part, "dataset", {}).items():
            outer, inner = spec.outer or part.protocol.outer, spec.inner or part.protocol.inner
            if spec.has_predefined_test_rows:
                outer = "the test file" if spec.test_path else "the official splits"
            print(f"  {name}: {spec.task}, ranked by {spec.metric or part.metric}")
            print(f"    outer {dump_spec(outer)}\n    inner {dump_spec(inner)}")
    print("", tabulate(summary, "keys", "pipe", showindex=False), "", sep="\n")
    run_count, fit_count, cached_count = summary[["runs", "fits", "cached"]].sum()
    print(f"{run_count} runs and {fit_count} fits, {cached_count} of them cached.")
    if fit_count and any(part.budget.seconds for part in parts):
        print("With a budget in seconds, the fit count is an estimate.")
