"""The commands for exported models: `export` and `predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bench
from bench.cli import options


def export_model(
    directory: options.ResultDirectory,
    out: Annotated[Path, Option(metavar="MODEL_DIR", help="The model directory to write.")],
    entry: Annotated[
        str | None, Option(metavar="NAME", help="The entry. Default: the recommended one.")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME", help="The dataset, if there are several.")
    ] = None,
    part: Annotated[
        str | None, Option(metavar="NAME", help="The suite part, if there are several.")
    ] = None,
    data: options.DataPaths = None,
    workers: options.Workers = None,
    cache: options.CacheDirectory = None,
    no_cache: options.NoCache = False,
    trust: options.Trust = False,
) -> None:
    """Train an entry on all rows, and save the model."""
    metadata = bench.export_model(
        directory,
        out,
        entry=entry,
        dataset=dataset,
        part=part,
        data=options.parse_data_paths(data),
        workers=workers,
        cache=options.parse_cache(cache, no_cache),
        progress=True,
        trust=trust,
    )
    score_kind = "held-out" if metadata.estimate["held_out"] else "optimistic"
    score = f"{score_kind} {metadata.estimate['metric']} {metadata.estimate['score']:.4f}"
    print(f"Exported {metadata.entry} ({score}) to {out}")


@options.add_options(options.READ_OPTIONS)
def predict_table(
    model: Annotated[Path, Argument(metavar="MODEL_DIR", help="An exported model's directory.")],
    table: Annotated[Path, Argument(help="The table to predict.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .csv, .tsv, .csv.gz or .parquet file.")],
    id_column: Annotated[
        str | None,
        Option(
            "--id", metavar="COL", help="The column to copy. Default: the identifier or the group."
        ),
    ] = None,
    probabilities: Annotated[bool, Option(help="Write each class's probability.")] = True,
    trust: Annotated[bool, Option("--trust", help="Run the code that the model contains.")] = False,
    **read_options: Any,
) -> None:
    """Write an exported model's predictions for a table."""
    from bench.export.batch_prediction import score_file

    row_count = score_file(model, table, out, id_column, probabilities, read_options, trust)
    print(f"Wrote {row_count:,} predictions to {out}")
