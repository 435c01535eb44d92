"""Predict every row of a file, and write the output of `boostbench predict` or predict.py."""

import bz2
import gzip
import logging
import lzma
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from bench.errors import UserError, format_option, format_unknown_name
from bench.runtime.io.columns import parse_table
from bench.runtime.io.files import RawTable
from bench.runtime.io.text import to_string_array, to_trimmed_strings
from bench.runtime.io.writer import open_atomically, to_unescaped_csv
from bench.runtime.metadata import ModelMetadata
from bench.runtime.predictor import load_predictor, to_class_probabilities
from bench.types import TEXT_DTYPE

Compressor = Callable[[bytes], bytes]
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", "")
"""A device such as /dev/stdout has no suffix."""
_COMPRESSORS: dict[str, Compressor] = {
    ".gz": partial(gzip.compress, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}
_logger = logging.getLogger("bench")
# A sign alone or before a number is not a formula.
_FORMULA = re.compile(r"(?s)\s*(?![-+]+$|[-+][\d.,]+([eE][-+]?\d+)?%?$)[-+=@].")


def score_file(
    model_directory: Path,
    table: Path,
    out: Path,
    id_column: str | None,
    probabilities: bool,
    options: Mapping[str, Any],
    trust: bool = False,
) -> int:
    """Write the identifier, the prediction and the class probabilities of each row of `table`.

    Args:
        model_directory: The exported model.
        table: The input file.
        out: The output file. Its suffix selects the format and the compression.
        id_column: The column to copy to the output, or None to detect one.
        probabilities: Whether to add one probability column per class.
        options: Overrides for the fields of `Reading`.
        trust: Whether to load a model that runs its own code.

    Returns:
        The number of rows.
    """
    format_suffix, compress = _parse_suffixes(out)
    predictor = load_predictor(model_directory, trust)
    metadata = predictor.metadata
    raw_table = predictor.read_table(table, options)
    if out.exists() and any(map(out.samefile, [table, *model_directory.iterdir()])):
        raise UserError(f"{out} is one of the inputs; choose another file")
    id_candidates = raw_table.frame.columns.difference([metadata.target])
    if id_column is not None and id_column not in id_candidates:
        raise UserError(
            f"{format_option('id')}: {format_unknown_name('column', id_column, id_candidates)}"
        )
    rows = predictor.warn_of_drift(predictor.parse_columns(raw_table, options))
    id_column = id_column or _find_id_column(metadata, raw_table)
    ids = to_string_array(raw_table.frame[id_column]) if id_column else None
    is_parquet = format_suffix == ".parquet"
    class_labels = (
        predictor.label_values if is_parquet else np.array(metadata.classes, dtype=object)
    )

    def predict_batches() -> Iterator[pd.DataFrame]:
        start = 0
        for prediction, indices in map(predictor.predict_batch, predictor.encode_batches(rows)):
            labels = class_labels[indices] if metadata.classes else prediction
            output = pd.DataFrame({metadata.target: labels}).infer_objects()
            if ids is not None:
                output.insert(0, id_column, ids[start : start + len(output)].to_pandas())
            if probabilities and metadata.classes:
                names = [f"probability_{label}" for label in metadata.classes]
                table = pd.DataFrame(to_class_probabilities(prediction), columns=names)
                output = pd.concat([output, table], axis=1)
            start += len(output)
            yield output

    with open_atomically(out) as file:
        if is_parquet:
            _write_parquet(file, predict_batches())
        else:
            _write_text(file, predict_batches(), "\t" if format_suffix == ".tsv" else ",", compress)
    return len(rows.typed)


def _parse_suffixes(out: Path) -> tuple[str, Compressor]:
    """Return the lowercase suffix that names the format of `out`, and its compression function."""
    suffix = out.suffix.lower()
    if suffix == ".parquet" or suffix in _TEXT_SUFFIXES:
        return suffix, bytes
    inner_suffix = Path(out.stem).suffix.lower()
    if suffix in _COMPRESSORS and inner_suffix in _TEXT_SUFFIXES:
        return inner_suffix, _COMPRESSORS[suffix]
    raise UserError(
        f"{format_option('out')} must end in .csv, .tsv or .parquet, got {out.name!r}; "
        ".csv and .tsv may be followed by .gz, .bz2 or .xz"
    )


def _write_parquet(file: BinaryIO, batches: Iterator[pd.DataFrame]) -> None:
    from pyarrow.parquet import ParquetWriter

    first = pa.Table.from_pandas(next(batches), preserve_index=False)
    with ParquetWriter(file, first.schema) as writer:
        writer.write(first)
        for batch in batches:
            writer.write(pa.Table.from_pandas(batch, first.schema, preserve_index=False))


def _write_text(
    file: BinaryIO, batches: Iterator[pd.DataFrame], separator: str, compress: Compressor
) -> None:
    """Write `batches` as delimited text. Concatenated compressed streams form a valid file."""
    escaped: list[str] = []
    for index, batch in enumerate(batches):
        output = _escape_formulas(batch, escaped)
        if index == 0:
            escaped[:0] = filter(_FORMULA.match, batch.columns)
        file.write(compress(to_unescaped_csv(output, separator, header=index == 0)))
    if escaped:
        _logger.warning(
            "Cells that a spreadsheet would run (%s, such as %r) are written after an apostrophe. "
            "A .parquet file keeps them as they are.",
            f"{len(escaped):,}",
            escaped[0],
        )


def _find_id_column(metadata: ModelMetadata, raw_table: RawTable) -> str | None:
    """Return the training table's identifier or group column, or else a new identifier column."""
    candidates = [
        name for name in raw_table.frame.columns if name not in (*metadata.columns, metadata.target)
    ]
    for kind in ("identifier", "group"):
        if matches := [name for name in candidates if metadata.unused.get(name) == kind]:
            return matches[0]
    new_names = (name for name in candidates if name not in metadata.unused)
    return next((name for name in new_names if _is_identifier(metadata, raw_table, name)), None)


def _is_identifier(metadata: ModelMetadata, raw_table: RawTable, name: str) -> bool:
    text = to_trimmed_strings(raw_table.frame[name])
    if len(text.drop_null().unique()) < 0.9 * len(text):
        return False
    with suppress(UserError):
        typed = parse_table(raw_table.select([name]), metadata.reading)
        if typed.columns[name].kind == "numeric":  # Fractions or a unit imply a measurement.
            return not typed.columns[name].unit and not (typed.frame[name] % 1 > 0).any()
    return True


def _escape_formulas(table: pd.DataFrame, escaped: list[str]) -> pd.DataFrame:
    """Prefix an apostrophe to each cell that a spreadsheet would run, and add it to `escaped`."""
    output = table.rename(columns=lambda name: f"'{name}" if _FORMULA.match(name) else name)
    for name in [name for name in output.columns if output[name].dtype.kind == "O"]:
        output[name] = output[name].astype(TEXT_DTYPE)
        signed = output[name][output[name].str.match(r"\s*[-+=@]", na=False)]
        is_formula = output[name].isin(list(filter(_FORMULA.match, signed.unique())))
        escaped += output[name][is_formula].tolist()
        output[name] = output[name].mask(is_formula, "'" + output[name])
    return output
