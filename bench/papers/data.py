"""The papers' public tables, and their training, validation and test rows."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_california_housing, fetch_openml
from sklearn.model_selection import train_test_split


class Source(NamedTuple):
    """`target` names a column of the Parquet file, and `openml_test` rows of OpenML's copy."""

    target: str
    openml_id: int | None
    regression: bool = False
    drop: tuple[str, ...] = ()
    openml_test: slice | None = None


SOURCES = {
    "churn": Source("Exited", 46911, drop=("RowNumber", "CustomerId", "Surname")),
    "adult": Source("income", 1590, openml_test=slice(16_281)),
    "higgs_small": Source("class", 23512),
    "german_credit": Source("class", 31),
    "phoneme": Source("class", 1489),
    "gesture": Source("Phase", 4538, drop=("video",)),
    # assgNo and titleNo leak the label. They stay, because the published figures include them.
    "eye": Source("label", 1044, drop=("lineNo",)),
    "otto": Source("target", 45548, drop=("id",)),
    "jannis": Source("class", 41168),
    # The published errors are for scikit-learn's form of the columns and the target.
    "california": Source("MedHouseVal", None, regression=True),
    "year": Source("year", 44027, regression=True, openml_test=slice(-51_630, None)),
    "fifa": Source("wage_eur", 45012, regression=True),
    "mnist": Source("label", 554, openml_test=slice(-10_000, None)),
}


class Rows(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray

    def take(self, which: np.ndarray) -> "Rows":
        return Rows(self.X.iloc[which], self.y[which])


class Split(NamedTuple):
    train: Rows
    validation: Rows
    test: Rows
    regression: bool


def load(name: str, folder: Path | None) -> tuple[Rows, np.ndarray]:
    """All rows, and a mask of those in the table's own test split. Classes become 0, 1, ..."""
    source = SOURCES[name]
    if folder is not None:
        X = pd.read_parquet(folder / f"{name}.parquet")
        y = X.pop(source.target)
    elif source.openml_id is None:
        X, y = fetch_california_housing(return_X_y=True, as_frame=True)
    else:
        X, y = fetch_openml(data_id=source.openml_id, return_X_y=True, as_frame=True)
    is_test = np.zeros(len(X), bool)
    if "split" in X:
        is_test[:] = X.pop("split") == "test"
    elif folder is None and source.openml_test:
        is_test[source.openml_test] = True
    labels = y.to_numpy(float) if source.regression else pd.factorize(y, sort=True)[0]
    return Rows(X.drop(columns=list(source.drop), errors="ignore"), labels), is_test


def split(name: str, folder: Path | None, seed: int) -> Split:
    """The table's own test rows or a fifth of all, then a fifth of the rest to validate on."""
    rows, is_test = load(name, folder)
    regression = SOURCES[name].regression

    def hold_out(which: np.ndarray) -> list[np.ndarray]:
        classes = None if regression else rows.y[which]
        return train_test_split(which, test_size=0.2, random_state=seed, stratify=classes)

    rest, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if not len(test):
        rest, test = hold_out(rest)
    train, validation = hold_out(rest)
    return Split(rows.take(train), rows.take(validation), rows.take(test), regression)


def is_labelled(y: np.ndarray, share: float, regression: bool) -> np.ndarray:
    """A mask of the first `share` of each class, rounded up. `split` has shuffled the rows."""
    classes = pd.Series(y).groupby(np.zeros(len(y)) if regression else y)
    return (classes.cumcount() < share * classes.transform("size")).to_numpy()
