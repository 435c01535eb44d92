"""`boostbench predict`: score a file as an exported predict.py does, but protect stored results."""

from pathlib import Path
from typing import Any

from bench.errors import UserError
from bench.replay.recording import OUTCOMES_FILE
from bench.runtime import scoring
from bench.storage.results import PREDICTIONS_FILE, REPLAY_TRIALS_FILE, has_stored_suite
from bench.storage.tables import COLUMNS

_STORED_TABLES = {
    PREDICTIONS_FILE,
    REPLAY_TRIALS_FILE,
    OUTCOMES_FILE,
    *(f"{name}.csv" for name in COLUMNS),
}


def score_file(model_directory: Path, table: Path, out: Path, *arguments: Any) -> int:
    """Call `scoring.score_file`, unless `out` is a table of a result directory or a recording."""
    directory, name = out.resolve().parent, out.resolve().name
    if has_stored_suite(directory) and name in _STORED_TABLES:
        raise UserError(f"{out} belongs to the results in {directory}; choose another file")
    return scoring.score_file(model_directory, table, out, *arguments)
