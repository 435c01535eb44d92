"""Titanic features for the built-in studies: recipes, and the tables that the tutorials scored.

A recipe is fitted on training rows only. A dataset function uses all rows, as the tutorials did.
"""

from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from bench import catalog

_TITLE_ALIASES = {"Mlle": "Miss", "Ms": "Miss", "Mme": "Mrs"}


class Plain(TransformerMixin, BaseEstimator):
    """Numeric features, with sex as 0 or 1, a one-hot port of embarkation and the family size."""

    def __init__(self, fill_age: bool = True, one_hot_sex: bool = False, count_self: bool = True):
        self.fill_age, self.one_hot_sex, self.count_self = fill_age, one_hot_sex, count_self

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        self.mean_age_ = X["Age"].mean() if self.fill_age else np.nan
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        features = X[["Pclass", "Sex", "Age", "SibSp", "Parch", "Fare"]].assign(
            Sex=X["Sex"] == "female",
            Age=X["Age"].fillna(self.mean_age_),
            Family=X["SibSp"] + X["Parch"] + self.count_self,
        )
        if self.one_hot_sex:
            features["Male"] = X["Sex"] == "male"
        return features.assign(**{f"Embarked_{port}": X["Embarked"] == port for port in "CQS"})


def guide_recipe() -> Plain:
    """Return the recipe of the stepwise tuning guide."""
    return Plain(fill_age=False, one_hot_sex=True, count_self=False)


class Engineered(TransformerMixin, BaseEstimator):
    """Titles, binned values, ticket prefixes, and flags for the survival of family members.

    The flags are a leave-one-out target encoding: they exclude the label of the row itself.
    """

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        self.fit_bins(X)
        self.family_counts_ = (
            _compute_outcome_flags(X, y, self._impute_age(X)).groupby(_extract_surname(X)).sum()
        )
        return self

    def fit_bins(self, X: pd.DataFrame) -> Self:
        """Fit the median ages and the bin edges, which do not depend on the labels."""
        self.median_ages_ = X["Age"].groupby([_extract_title(X), X["Pclass"]]).median()
        self.name_edges_ = X["Name"].str.len().quantile([0.2, 0.4, 0.6, 0.8]).to_numpy()
        self.fare_edges_ = X["Fare"].quantile([1 / 3, 2 / 3]).to_numpy()
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return self._build_unsupervised_features(X).join(self._get_family_counts(X) > 0)

    def fit_transform(self, X: pd.DataFrame, y: np.ndarray) -> pd.DataFrame:
        leave_one_out_counts = self.fit(X, y)._get_family_counts(X) - _compute_outcome_flags(
            X, y, self._impute_age(X)
        )
        return self._build_unsupervised_features(X).join(leave_one_out_counts > 0)

    def _get_family_counts(self, X: pd.DataFrame) -> pd.DataFrame:
        return self.family_counts_.reindex(_extract_surname(X), fill_value=0).set_axis(X.index)

    def _impute_age(self, X: pd.DataFrame) -> pd.Series:
        median_ages = self.median_ages_.reindex(
            pd.MultiIndex.from_arrays([_extract_title(X), X["Pclass"]])
        )
        return X["Age"].fillna(median_ages.set_axis(X.index))

    def _build_unsupervised_features(self, X: pd.DataFrame) -> pd.DataFrame:
        relative_count, ticket_prefix = X["SibSp"] + X["Parch"], X["Ticket"].str[0]
        features = {
            "NameLength": np.searchsorted(self.name_edges_, X["Name"].str.len()),
            "Title": _extract_title(X),
            "Child": self._impute_age(X) <= 12,
            "Family": np.select(
                [relative_count == 0, relative_count <= 3], ["solo", "normal"], "big"
            ),
            "HighTicket": ticket_prefix.isin(["1", "2", "P"]),
            "LowTicket": ticket_prefix.isin(["A", "W", "3", "7"]),
            "Embarked": X["Embarked"].fillna("S"),
            "CabinKnown": X["Cabin"].notna(),
            "Pclass": X["Pclass"],
            "Sex": X["Sex"],
            "Fare": np.searchsorted(self.fare_edges_, X["Fare"]),
        }
        return pd.DataFrame(features, index=X.index)


def plain_table() -> pd.DataFrame:
    """Return the grid tutorial's table, whose ages are imputed with the mean of all rows."""
    train = _read_titanic("train")
    return Plain().fit_transform(train).assign(Survived=train["Survived"])


def leaky_table() -> pd.DataFrame:
    """Return the ensemble tutorial's table, whose family flags leak the label of each row."""
    train = _read_titanic("train")
    recipe = Engineered().fit_bins(pd.concat([train, _read_titanic("test")], ignore_index=True))
    row_flags = _compute_outcome_flags(
        train, train["Survived"].to_numpy(), recipe._impute_age(train)
    )
    flags = row_flags.groupby(_extract_surname(train)).transform("sum") > 0
    return recipe._build_unsupervised_features(train).join(flags).assign(Survived=train["Survived"])


def catboost_table() -> pd.DataFrame:
    """Return the CatBoost tutorial's table: every column, with -999 for missing values."""
    train = _read_titanic("train")
    text_columns = train.select_dtypes(exclude="number").columns
    return train.fillna(dict.fromkeys(text_columns, "-999")).fillna(-999)


def _read_titanic(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(catalog.datasets()["titanic"], f"{name}.csv.gz"))


def _extract_surname(X: pd.DataFrame) -> pd.Series:
    return X["Name"].str.split(",").str[0]


def _extract_title(X: pd.DataFrame) -> pd.Series:
    title = X["Name"].str.extract(r",\s*([^.]+)\.", expand=False).replace(_TITLE_ALIASES)
    default_title = X["Sex"].map({"male": "Mr", "female": "Mrs"})
    return title.where(title.isin(["Mr", "Mrs", "Miss", "Master"]), default_title)


def _compute_outcome_flags(X: pd.DataFrame, y: np.ndarray, age: pd.Series) -> pd.DataFrame:
    """Flag women who died and men who survived, among those aged 12+ with 2+ relatives."""
    is_eligible = (age >= 12) & (X["SibSp"] + X["Parch"] > 1)
    woman_died = is_eligible & (X["Sex"] == "female") & (y == 0)
    man_survived = is_eligible & (X["Sex"] == "male") & (y == 1)
    return pd.DataFrame({"WomanDied": woman_died, "ManSurvived": man_survived}).astype(int)
