"""The names of the built-in models, optimizers, datasets, suites and recordings.

Classes are listed as "module:Name" references, so this module imports no slow library.
"""

import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel has datasets/ and suites/ inside the package; a checkout has them next to it.
_DATA_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent

RECORDING_INDEX = "recording.json"

BOOSTERS = {
    "xgboost": "bench.models.xgboost:XGBoost",
    "lightgbm": "bench.models.lightgbm:LightGBM",
    "catboost": "bench.models.catboost:CatBoost",
}
ROUND_COUNT_PARAMS = [
    "n_estimators",
    "iterations",
    "max_iter",
    "n_iter",
    "nrounds",
    "num_boost_round",
    "num_iteration",
    "num_iterations",
    "num_round",
    "num_rounds",
    "num_tree",
    "num_trees",
]
"""The boosters' aliases for the number of boosting rounds. All three accept the first."""
ESTIMATORS = {
    "linear": "sklearn.linear_model:LogisticRegression",
    "logistic": "sklearn.linear_model:LogisticRegression",
    "svc": "sklearn.svm:SV{0}",
    "knn": "sklearn.neighbors:KNeighbors{}",
    "decision_tree": "sklearn.tree:DecisionTree{}",
    "random_forest": "sklearn.ensemble:RandomForest{}",
    "gradient_boosting": "sklearn.ensemble:GradientBoosting{}",
    "hist_gradient_boosting": "sklearn.ensemble:HistGradientBoosting{}",
}
"""`{}` is replaced by "Classifier" or "Regressor", and `{0}` by "C" or "R"."""

LINEAR_MODELS = {"linear", "logistic"}
_LINEAR_REGRESSION = "sklearn.linear_model:Ridge"
"""The class of the model `linear` in a regression task."""

MODELS = BOOSTERS | ESTIMATORS
OPTIMIZERS = {
    "default": "bench.optimizers.fixed:DefaultBaseline",
    "stopped": "bench.optimizers.fixed:EarlyStoppingBaseline",
    "grid": "bench.optimizers.grid:Grid",
    "random": "bench.optimizers.random:RandomSearch",
    "optuna": "bench.optimizers.optuna:Optuna",
    "hyperopt": "bench.optimizers.hyperopt:Hyperopt",
    "cmaes": "bench.optimizers.optuna:CmaEs",
    "cfo": "bench.optimizers.flaml:Cfo",
    "hyperband": "bench.optimizers.optuna:Hyperband",
    "smac": "bench.optimizers.smac:Smac",
    "stepwise": "bench.optimizers.grid:StepwiseSearch",
    "portfolio": "bench.optimizers.random:PortfolioSearch",
    "race": "bench.optimizers.race:RacingOptimizer",
}
BASELINE_OPTIMIZERS = {"default", "stopped"}
"""Optimizers that keep the default hyperparameters."""
FIT_LIBRARIES = {name: name for name in [*BOOSTERS, "numpy", "scipy", "pandas"]} | {
    "scikit-learn": "sklearn"
}
"""The import name of each distribution that a fit depends on."""
SAMPLERS = {name: name for name in ("optuna", "hyperopt", "flaml", "cmaes", "smac")}
LIBRARIES = {"boostbench": "bench"} | FIT_LIBRARIES | SAMPLERS
"""The import name of each distribution that a score depends on."""


def resolve_model_reference(use: str, task: str) -> str:
    """Return the "module:Name" reference of the built-in model `use`, or else `use` unchanged."""
    if (use, task) == ("linear", "regression"):
        return _LINEAR_REGRESSION
    suffix = "Regressor" if task == "regression" else "Classifier"
    return MODELS[use].replace("{}", suffix).replace("{0}", suffix[0]) if use in MODELS else use


def import_without_sklearn(module: str) -> None:
    """Import `module` while scikit-learn is hidden, which saves a third of a short run.

    A booster's scikit-learn wrappers, such as `XGBClassifier`, then do not work. Call this only in
    a worker or a command-line process, and only if that process will run no user code.
    """
    if "sklearn" not in sys.modules:
        sys.modules["sklearn"] = None  # type: ignore[assignment]
        with suppress(Exception):  # A module that needs scikit-learn is imported again later.
            import_module(module)
        del sys.modules["sklearn"]


def datasets() -> dict[str, Path]:
    """Return each built-in dataset's directory, by name. Stored plug-ins call this function."""
    return {file.parent.name: file.parent for file in sorted(_DATA_ROOT.glob("datasets/*/*.toml"))}


def list_recordings() -> dict[str, Path]:
    """Return each built-in recording's directory, by name."""
    files = sorted(_DATA_ROOT.glob(f"recordings/[!.]*/{RECORDING_INDEX}"))
    return {file.parent.name: file.parent for file in files}


def find_recording(name: str | Path, base_directory: Path = Path()) -> Path:
    """Return the recording at the path `name` in `base_directory`, or else the built-in one."""
    directory = base_directory / Path(name).expanduser()
    exists = (directory / RECORDING_INDEX).is_file()
    return directory if exists else list_recordings().get(str(name), directory)


def list_suites() -> dict[str, Path]:
    """Return each built-in suite's file, by name."""
    return {file.stem: file for file in sorted(_DATA_ROOT.glob("suites/*.toml"))}
