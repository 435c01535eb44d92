"""Serialize fitted scikit-learn objects, with skops where possible because it runs no code."""

import pickle
from contextlib import suppress
from typing import Any

SAFE, PICKLE = ".skops", ".pkl"
_TRUSTED_BY_MODULE = {
    "builtins": "object",
    "numpy": "dtype number",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "_RemainderColsList make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression r_regression",
    "sklearn.metrics._classification": """accuracy_score balanced_accuracy_score brier_score_loss
        f1_score fbeta_score log_loss matthews_corrcoef precision_score recall_score""",
    "sklearn.metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score",
    "sklearn.metrics._regression": """mean_absolute_error mean_squared_error r2_score
        root_mean_squared_error""",
    "sklearn.metrics._scorer": "_CurveScorer _PassthroughScorer _Scorer",
    "sklearn.model_selection._split": """GroupKFold KFold RepeatedKFold RepeatedStratifiedKFold
        ShuffleSplit StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit""",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
}
_TRUSTED = [
    f"{module}.{name}" for module, names in _TRUSTED_BY_MODULE.items() for name in names.split()
]
"""Types and functions in addition to those that skops trusts.

Each holds data or computes on arrays, and none imports, evaluates or opens anything. As with a
booster's file, a forged file could crash the process.
"""


def serialize(value: Any) -> bytes:
    """Return `value` as a skops file if it contains only trusted types, or else as a pickle."""
    import cloudpickle
    from skops import io

    with suppress(Exception):
        io.loads(content := io.dumps(value), trusted=_TRUSTED)
        return bytes(content)
    return bytes(cloudpickle.dumps(value))


def detect_suffix(content: bytes) -> str:
    """Detect the format from `content`, never from a file name. A skops file is a ZIP archive."""
    return SAFE if content.startswith(b"PK") else PICKLE


def deserialize(content: bytes) -> Any:
    """Invert `serialize`. A pickle runs code, so the caller must have checked `trust`."""
    if detect_suffix(content) == PICKLE:
        return pickle.loads(content)
    from skops import io

    return io.loads(content, trusted=_TRUSTED)
