"""The test loss, which is the same for boostbench and its peers."""

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error


def compute_loss(labels: pd.Series, prediction) -> float:
    """Return the log loss if `prediction` is a DataFrame of probabilities, or else the RMSE."""
    if not isinstance(prediction, pd.DataFrame):
        return float(root_mean_squared_error(labels, prediction))
    classes = sorted(prediction.columns)
    probabilities = prediction[classes].to_numpy(float)
    return float(
        log_loss(
            labels, probabilities / np.sum(probabilities, axis=1, keepdims=True), labels=classes
        )
    )
