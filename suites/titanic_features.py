"""Titanic features for the built-in studies: recipes, and the tables that the tutorials scored.

A recipe is fitted on training rows only. A table function sees all rows, as the tutorials did.
"""

from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from bench import catalog

_TITLES = {"Mlle": "Miss", "Ms": "Miss", "Mme": "Mrs"}
_FLAGS = ["WomanDied", "ManSurvived"]


class Plain(TransformerMixin, BaseEstimator):
    """Numbers only: sex as 0 or 1, the port one-hot, and the size of the family on board."""

    def __init__(self, fill_age: bool = True, one_hot_sex: bool = False, count_self: bool = True):
        self.fill_age, self.one_hot_sex, self.count_self = fill_age, one_hot_sex, count_self

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        self.age_ = X["Age"].mean() if self.fill_age else np.nan
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        features = X[["Pclass", "Sex", "Age", "SibSp", "Parch", "Fare"]].assign(
            Sex=X["Sex"] == "female",
            Age=X["Age"].fillna(self.age_),
            Family=X["SibSp"] + X["Parch"] + self.count_self,
        )
        if self.one_hot_sex:
            features["Male"] = X["Sex"] == "male"
        return features.assign(**{f"Embarked_{port}": X["Embarked"] == port for port in "CQS"})


def guide_recipe() -> Plain:
    """The features of the stepwise guide."""
    return Plain(fill_age=False, one_hot_sex=True, count_self=False)


class Engineered(TransformerMixin, BaseEstimator):
    """Titles, bins, ticket letters, and how the rest of a passenger's family fared.

    A training row's family flags leave out that row's own label, just as a new row's must.
    """

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        self.fit_bins(X)
        self.fates_ = _fates(X, y, self._age(X)).groupby(_surname(X)).sum()
        return self

    def fit_bins(self, X: pd.DataFrame) -> Self:
        """Learn all that needs no label."""
        self.ages_ = X["Age"].groupby([_title(X), X["Pclass"]]).median()
        self.name_edges_ = X["Name"].str.len().quantile([0.2, 0.4, 0.6, 0.8]).to_numpy()
        self.fare_edges_ = X["Fare"].quantile([1 / 3, 2 / 3]).to_numpy()
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return self._unlabelled(X).join(self._family_fates(X) > 0)

    def fit_transform(self, X: pd.DataFrame, y: np.ndarray) -> pd.DataFrame:
        of_others = self.fit(X, y)._family_fates(X) - _fates(X, y, self._age(X))
        return self._unlabelled(X).join(of_others > 0)

    def _family_fates(self, X: pd.DataFrame) -> pd.DataFrame:
        return self.fates_.reindex(_surname(X), fill_value=0).set_axis(X.index)

    def _age(self, X: pd.DataFrame) -> pd.Series:
        usual = self.ages_.reindex(pd.MultiIndex.from_arrays([_title(X), X["Pclass"]]))
        return X["Age"].fillna(usual.set_axis(X.index))

    def _unlabelled(self, X: pd.DataFrame) -> pd.DataFrame:
        relatives, letter = X["SibSp"] + X["Parch"], X["Ticket"].str[0]
        features = {
            "NameLength": np.searchsorted(self.name_edges_, X["Name"].str.len()),
            "Title": _title(X),
            "Child": self._age(X) <= 12,
            "Family": np.select([relatives == 0, relatives <= 3], ["solo", "normal"], "big"),
            "HighTicket": letter.isin(["1", "2", "P"]),
            "LowTicket": letter.isin(["A", "W", "3", "7"]),
            "Embarked": X["Embarked"].fillna("S"),
            "CabinKnown": X["Cabin"].notna(),
            "Pclass": X["Pclass"],
            "Sex": X["Sex"],
            "Fare": np.searchsorted(self.fare_edges_, X["Fare"]),
        }
        return pd.DataFrame(features, index=X.index)


def plain_table() -> pd.DataFrame:
    """The grid tutorial's table: ages are filled with the mean of all rows."""
    train = _read("train")
    return Plain().fit_transform(train).assign(Survived=train["Survived"])


def leaky_table() -> pd.DataFrame:
    """The ensemble tutorial's table. Every label, a row's own included, is in the family flags."""
    train = _read("train")
    recipe = Engineered().fit_bins(pd.concat([train, _read("test")], ignore_index=True))
    fates = _fates(train, train["Survived"].to_numpy(), recipe._age(train))
    flags = fates.groupby(_surname(train)).transform("sum") > 0
    return recipe._unlabelled(train).join(flags).assign(Survived=train["Survived"])


def catboost_table() -> pd.DataFrame:
    """The CatBoost tutorial's table: every column, with -999 for what is missing."""
    train = _read("train")
    text = train.select_dtypes(exclude="number").columns
    return train.fillna(dict.fromkeys(text, "-999")).fillna(-999)


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(catalog.datasets()["titanic"], f"{name}.csv.gz"))


def _surname(X: pd.DataFrame) -> pd.Series:
    return X["Name"].str.split(",").str[0]


def _title(X: pd.DataFrame) -> pd.Series:
    title = X["Name"].str.extract(r",\s*([^.]+)\.", expand=False).replace(_TITLES)
    by_sex = X["Sex"].map({"male": "Mr", "female": "Mrs"})
    return title.where(title.isin(["Mr", "Mrs", "Miss", "Master"]), by_sex)


def _fates(X: pd.DataFrame, y: np.ndarray, age: pd.Series) -> pd.DataFrame:
    """For each row, 1 if it is a woman who died, or a man who survived, in a family."""
    counts = (age >= 12) & (X["SibSp"] + X["Parch"] > 1)
    fates = counts & (X["Sex"] == "female") & (y == 0), counts & (X["Sex"] == "male") & (y == 1)
    return pd.DataFrame(dict(zip(_FLAGS, fates, strict=True))).astype(int)
