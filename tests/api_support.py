"""Inputs for the tests that pass Python objects to the API."""

from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from support import make_table

FAST_OPTIONS = {"models": "lightgbm", "optimizers": "default"}
PIPELINE = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["colour"]), (SimpleImputer(), ["a", "b"])),
    LogisticRegression(C=0.3),
)


def make_features_and_labels(task="binary"):
    X = make_table(task)
    return X, X.pop("y")
