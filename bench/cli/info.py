"""The commands that show information: `inspect`, `list` and `cache`."""

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bench
from bench import catalog
from bench.cli import options
from bench.errors import UserError


@options.add_options(options.DATASET_OPTIONS | options.READ_OPTIONS)
def inspect_table(
    table: Annotated[Path, Argument(help="A table in any supported format.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    **table_options: Any,
) -> None:
    """Show how a table is parsed, and what the leakage checks find in it."""
    inspection = bench.inspect(table, **table_options)
    if as_json:
        print(json.dumps(inspection, indent=1, ensure_ascii=False))
        return
    from tabulate import tabulate

    columns, errors = inspection["columns"], inspection.get("questions", [])
    print(f"{inspection['rows']:,} rows, {len(columns):,} columns.")
    if inspection["task"]:
        counts = ", ".join(
            f"{label!r}: {count:,}" for label, count in inspection["classes"].items()
        )
        print(f"Task: {inspection['task']}." + (f" Classes: {counts}." if counts else ""))
        split = ", ".join(f"{key} {value!r:.80}" for key, value in inspection["split"].items())
        if not errors:
            print(f"Split: by {split}." if split else "Split: shuffled rows.")
    if inspection.get("positive") is not None:
        print(f"Positive class: {inspection['positive']!r}.")
    rows = [{"column": repr(name)[1:-1], **column} for name, column in columns.items()]
    print("", tabulate(rows, "keys", disable_numparse=[0]), "", sep="\n")
    warnings = [f"Warning: {text}" for text in inspection.get("warnings", [])]
    for line in [*inspection["notes"], *warnings, *(f"`run` will stop: {text}" for text in errors)]:
        print(line)


def list_built_ins() -> None:
    """List the built-in suites, datasets, recordings, models, optimizers and metrics."""
    from bench.metrics import METRICS, OPTIONAL_METRICS

    dataset_files = {name: path / "dataset.toml" for name, path in catalog.datasets().items()}
    for heading, paths, description_key in (
        ("Suites", catalog.list_suites(), "title"),
        ("Datasets", dataset_files, "summary"),
    ):
        print(f"{heading}:")
        for name, path in paths.items():
            print(
                f"  {name:<24} {tomllib.loads(path.read_text(encoding='utf-8'))[description_key]}"
            )
    names_by_heading: dict[str, Iterable[str]] = {
        "Recordings": catalog.list_recordings(),
        "Models": catalog.MODELS,
        "Optimizers": catalog.OPTIMIZERS,
        "Metrics": [*METRICS, *OPTIONAL_METRICS],
    }
    for heading, names in names_by_heading.items():
        print(f"{heading}:\n  {', '.join(names)}")


def show_cache(
    directory: options.CacheDirectory = None,
    clear: Annotated[bool, Option("--clear", help="Delete the cached fits.")] = False,
) -> None:
    """Show the fit cache's directory and size, or clear it."""
    from bench.execution import cache

    directory = directory or cache.get_default_cache_directory()
    paths = cache.list_cache_files(directory)
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    try:
        for path in paths if clear else []:
            path.unlink()
    except OSError as error:
        raise UserError(f"{error.filename} cannot be deleted: {error.strerror}") from error
    status = "cleared" if clear else f"of at most {cache.get_cache_size_limit() / 1e6:,.0f} MB"
    print(f"{directory}: {megabytes:,.1f} MB {status}")
