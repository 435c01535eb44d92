"""Logs results to an MLflow tracking store."""

import re

import pandas as pd

from bench.errors import UserError
from bench.report.sections.optimizers import describe_optimizer
from bench.storage.results import StoredResults

try:
    import mlflow
except ImportError as error:
    raise UserError("`log_to_mlflow` requires MLflow: pip install 'boostbench[mlflow]'") from error


def log_results(results: StoredResults, leaderboard: pd.DataFrame, files: dict[str, bytes]) -> str:
    """Log a run with the text `files`, and a child run per row of `leaderboard`. Return its ID."""
    active_run, parts = mlflow.active_run(), {part.name: part for part in results.suite.part}
    run_options = {"nested": True, "experiment_id": active_run and active_run.info.experiment_id}
    with mlflow.start_run(run_name=results.suite.title, **run_options) as parent_run:
        mlflow.log_params(results.manifest.libraries)
        for name, content in files.items():
            mlflow.log_text(content.decode(), name)
        for row in leaderboard.to_dict("records"):
            params = {name: value for name, value in row.items() if isinstance(value, str | bool)}
            algorithm = describe_optimizer(results, parts[row["part"]], row["optimizer"])
            metrics = {
                re.sub(r"[^\w.-]", "_", str(name)): value  # MLflow rejects other characters.
                for name, value in row.items()
                if name not in params and pd.notna(value)
            }
            with mlflow.start_run(run_name=row.get("entry", row["optimizer"]), **run_options):
                mlflow.log_params(params | {"algorithm": algorithm})
                mlflow.log_metrics(metrics)
    return str(parent_run.info.run_id)
