"""`log_to_mlflow`, checked by reading a local SQLite tracking store."""

import pytest

from support import make_suite, run


@pytest.mark.slow
def test_trained_and_replayed_results_are_logged(csv, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.as_posix()}/mlflow.db")
    import mlflow

    def list_children(run_id):
        query = f"tags.mlflow.parentRunId = '{run_id}'"
        runs = mlflow.search_runs([experiment_id], query, output_format="list")
        return {child.info.run_name: child.data for child in runs}

    experiment_id = mlflow.create_experiment("churn", (tmp_path / "artifacts").as_uri())
    results = run(make_suite(optimizers=["default", "optuna"], report={"explain": False}), trials=4)
    replay_suite = {"replay": "standard", "models": ["lightgbm"], "datasets": ["titanic"]}
    replay = run(replay_suite, seeds=2, trials=4)
    with mlflow.start_run(experiment_id=experiment_id):
        run_id, replay_run_id = results.log_to_mlflow(), replay.log_to_mlflow()
    assert mlflow.active_run() is None

    children = list_children(run_id)
    assert children.keys() == {"lightgbm/default", "lightgbm/optuna"}
    for row in results.leaderboard.itertuples():
        metrics = children[row.entry].metrics
        assert (metrics["auc"], metrics["auc_low"], metrics["rank"]) == (
            row.auc,
            row.auc_low,
            row.rank,
        )
        assert children[row.entry].params["optimistic"] == "False"
    assert children["lightgbm/optuna"].params["algorithm"] == "TPE, 3 startup trials"
    gaps = {name: data.metrics["inner_gap"] for name, data in list_children(replay_run_id).items()}
    assert gaps == dict(replay.leaderboard[["optimizer", "inner_gap"]].values)

    artifacts = tmp_path / "artifacts" / run_id / "artifacts"
    names = {path.name for path in artifacts.iterdir()}
    assert names == {"README.md", "figures", "report.html", "runs.csv", "suite.toml"}
    assert "**optuna**: TPE, 3 startup trials." in (artifacts / "README.md").read_text("utf-8")
