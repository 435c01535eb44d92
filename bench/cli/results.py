"""The commands for stored results: `report`, `verify`, `compare` and `merge`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import bench
from bench.cli import options
from bench.errors import UserError


def render_reports(
    directory: options.ResultDirectory,
    check: Annotated[
        bool,
        Option(
            "--check", help="Write nothing, and exit with 1 if a report or its scores are stale."
        ),
    ] = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write one interactive HTML page instead.")
    ] = None,
    paper: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write LaTeX tables, PDF figures and the methods instead."),
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="ENTRY", help="Store this entry as the one to compare with.")
    ] = None,
) -> None:
    """Render the report from stored results, without training.

    If DIR contains several result directories, render each of them and their index.
    """
    from bench.api.results import find_reports

    if check:
        if html or paper or reference:
            raise UserError("--check cannot be combined with --html, --paper or --reference")
        _check_reports(directory)
    elif html or paper or reference:
        results = bench.load(directory)
        if reference:
            print(results := results.set_reference(reference))
            print_report_path(directory)
        for path, write in ((html, results.write_html), (paper, results.write_paper)):
            if path:
                write(path)
                print(f"Wrote {path}")
    else:
        reports = find_reports(directory)
        for report in reports:
            report.write_report()
            print(report if len(reports) == 1 else report.directory)
        print_report_path(directory)


def print_report_path(directory: Path) -> None:
    print(f"Report: {directory / 'README.md'}", file=sys.stderr)


def _check_reports(directory: Path) -> None:
    """Compare each report with a new rendering, and its scores with those of the current code."""
    from bench.api.results import ReportIndex, find_reports
    from bench.api.staleness import check_scores

    is_stale = False
    for report in find_reports(directory):
        for name in report.find_stale_files():
            is_stale = True
            print(f"Stale: {report.directory / name}. `boostbench report {directory}` renders it.")
        if not isinstance(report, ReportIndex) and (check := check_scores(report)):
            is_stale |= check.is_stale
            print(
                f"{'Stale scores' if check.is_stale else 'Scores'}: {report.directory} {check.text}"
            )
    if is_stale:
        raise Exit(options.ExitCode.CHECK_FAILED)
    print(f"The report in {directory} is up to date.")


def verify_results(
    directory: options.ResultDirectory,
    sample: Annotated[int | None, Option(metavar="N", help="Check only N runs.")] = None,
    data: options.DataPaths = None,
    workers: options.Workers = None,
    scheduler: options.SchedulerAddress = None,
    trust: options.Trust = False,
) -> None:
    """Retrain without the fit cache, and compare with the stored results."""
    result = bench.verify(
        directory,
        sample=sample,
        data=options.parse_data_paths(data),
        workers=workers,
        scheduler=scheduler,
        progress=True,
        trust=trust,
    )
    for change in result.changes:
        print(f"Changed {change}")
    if result.recorded_count:
        print(
            f"Retrained the recorded trials of {result.recorded_count} of {result.checked} runs: "
            "samplers propose other trials on another platform or in another release."
        )
    if result.nondeterministic_count:
        print(
            f"Refitted the best configuration of {result.nondeterministic_count} of "
            f"{result.checked} runs, because their fits are not deterministic. Only their score is "
            "compared, with the leaderboard's tolerance."
        )
    checked = f"{result.checked} of {result.total} {result.unit}"
    if result.passed:
        outcome = "identical" if result.is_identical else "equal to rounding"
        if result.nondeterministic_count:
            outcome = "within the tolerance"
        print(f"Reproduced: {checked} were checked, and are {outcome}.")
        return
    print(f"Mismatch: {result.differences[0]}")
    if not (result.changes or result.nondeterministic_count):
        print("Data, libraries, platform and suite are as recorded, so the stored results were")
        print("edited, or a plug-in is not deterministic.")
    magnitudes = ", ".join(
        f"{column} by up to {value:.2g}" for column, value in result.largest_differences.items()
    )
    summary = f"Differences: {len(result.differences)}, in {checked} checked"
    print(f"{summary}: {magnitudes}." if magnitudes else f"{summary}.")
    raise Exit(options.ExitCode.CHECK_FAILED)


def compare_results(
    base: Annotated[Path, Argument(help="The reference result directory.")],
    new: Annotated[Path, Argument(help="The result directory to test.")],
    tolerance: options.Tolerance = None,
    gate_metrics: options.GateMetrics = None,
    max_slowdown: options.MaxSlowdown = None,
    strict: options.Strict = False,
) -> None:
    """Run the CI gate: exit with 1 if an entry is worse, failed or is missing."""
    with print_gate_errors():
        comparison = bench.compare(
            base,
            new,
            tolerance=tolerance,
            gate_metrics=options.parse_gate_metrics(gate_metrics),
            max_slowdown=max_slowdown,
            strict=strict,
        )
    print(comparison)
    if not comparison.passed:
        raise Exit(options.ExitCode.CHECK_FAILED)


def merge_results(
    directories: Annotated[list[Path], Argument(metavar="DIR...", help="Result directories.")],
    out: Annotated[Path, Option(metavar="DIR", help="The result directory to write.")],
) -> None:
    """Combine results with the same splits into one report, without training."""
    print(bench.merge(*directories, out=out))
    print_report_path(out)


@contextmanager
def print_gate_errors() -> Iterator[None]:
    """Also print a `UserError` to standard output, which CI posts as the pull request comment."""
    try:
        yield
    except UserError as error:
        from bench.report.comparison import render_comparison_error

        print(render_comparison_error(error))
        raise
