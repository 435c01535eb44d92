"""The entry points of an export's copy of this package, for predict.py and for MLflow.

Whoever calls them already runs the export's code, so they need no `trust`.
"""

import sys
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any

from bench.errors import UserError
from bench.runtime.command import READ_OPTIONS, configure_output, split_names
from bench.runtime.model import ClassificationModel, ExportedModel
from bench.runtime.predictor import load_predictor
from bench.runtime.scoring import score_file


def load_model(directory: Path) -> ExportedModel:
    """Load and verify the model in `directory`."""
    predictor = load_predictor(directory, trust=True)
    return (ClassificationModel if predictor.metadata.classes else ExportedModel)(predictor)


def run_command(directory: Path) -> int:
    """Run `boostbench predict` for the model in `directory`, and return the exit code."""
    parser = ArgumentParser(description="Write this model's predictions for a table.")
    add = parser.add_argument
    add("table", type=Path, help="The table to predict.")
    add("--out", type=Path, metavar="FILE", required=True, help="A .csv, .tsv or .parquet file.")
    add("--id", metavar="COL", help="The column to copy. Default: the identifier or the group.")
    add("--probabilities", action=BooleanOptionalAction, default=True, help="One for each class.")
    for key, (value_type, metavar, help_text) in READ_OPTIONS.items():
        kind: Any = {"action": "append"} if value_type == list[str] else {"type": value_type}
        flag, help_text = f"--{key.replace('_', '-')}", help_text.replace("%", "%%")
        add(flag, default=SUPPRESS, metavar=metavar, help=help_text, **kind)
    options = vars(parser.parse_args())
    table, out, id_column, probabilities = map(options.pop, ("table", "out", "id", "probabilities"))
    if "columns" in options:
        options["columns"] = split_names(options["columns"])
    configure_output()
    try:
        row_count = score_file(directory, table, out, id_column, probabilities, options, trust=True)
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    print(f"Wrote {row_count:,} predictions to {out}")
    return 0


class _MlflowModel:
    def __init__(self, directory: str) -> None:
        self._model = load_model(Path(directory))
        self.predict = self._model.predict

    def get_raw_model(self) -> ExportedModel:
        return self._model


_load_pyfunc = _MlflowModel
"""MLflow calls this name in the `loader_module` of the file MLmodel."""
