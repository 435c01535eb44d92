"""The custom model, objective and metric of the tutorials that the built-in studies reproduce."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from xgboost import XGBClassifier


class InSampleStack(ClassifierMixin, BaseEstimator):
    """The ensemble tutorial's stack, whose meta-model is fitted on in-sample predicted labels."""

    def __init__(self, random_state: int | None = None):
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        seed = {"random_state": self.random_state}
        members = [
            XGBClassifier(n_estimators=300, learning_rate=0.05, max_depth=3, n_jobs=1, **seed),
            LogisticRegression(),
            RandomForestClassifier(
                300, min_samples_leaf=4, class_weight={0: 0.745, 1: 0.255}, **seed
            ),
            SVC(),
            GradientBoostingClassifier(n_estimators=500, learning_rate=0.03, max_depth=3, **seed),
        ]
        self.members_ = [member.fit(X, y) for member in members]
        self.stacker_ = LogisticRegression().fit(self._predict_member_labels(X), y)
        self.classes_ = self.stacker_.classes_
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.stacker_.predict_proba(self._predict_member_labels(X))

    def _predict_member_labels(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([member.predict(X) for member in self.members_])


def log_loss_gradients(y: np.ndarray, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and Hessian of log loss at the scores `raw`: a custom objective."""
    probability = 1 / (1 + np.exp(-raw))
    return probability - y, probability * (1 - probability)


def brier(y: np.ndarray, probability: np.ndarray) -> float:
    """Return the Brier score of the positive class's `probability`: a custom metric."""
    return float(np.mean((y - probability) ** 2))
