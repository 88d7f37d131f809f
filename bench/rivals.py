"""XGBoost and CatBoost, as the default's benchmarks fit them."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split

from bench.measure import DEVICE
from bench.papers.data import Rows


def part(rows: Rows, size: float, seed: int, regression: bool) -> list[Rows]:
    classes, everything = None if regression else rows.y, np.arange(len(rows.y))
    halves = train_test_split(everything, train_size=size, random_state=seed, stratify=classes)
    return [rows.take(half) for half in halves]


def for_trees(X: pd.DataFrame) -> pd.DataFrame:
    """A date becomes its day number, month and weekday, and a category's name a string."""
    for name in X.select_dtypes("datetime"):
        date = X[name].dt
        parts = {f"{name} month": date.month, f"{name} weekday": date.day_of_week}
        X = X.assign(**{name: 365.25 * date.year + date.day_of_year}, **parts)
    for name in X.select_dtypes("category"):
        named = X[name].cat.rename_categories(str).cat.add_categories("(missing)")
        X = X.assign(**{name: named.fillna("(missing)")})
    return X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1)  # XGBoost refuses some names


def xgboost(train: Rows, regression: bool, seed: int = 0) -> Any:
    """The better of two depths, each stopped early on a fifth of the rows."""
    from bench.papers.boosting import boosted_trees

    return boosted_trees(*part(train, 0.8, seed, regression), regression, seed)


def catboost(train: Rows, regression: bool, seed: int = 0) -> Any:
    """With its own defaults."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if regression else CatBoostClassifier
    quiet = {"verbose": False, "allow_writing_files": False, "random_seed": seed}
    where = {
        "thread_count": torch.get_num_threads(),
        "task_type": "GPU" if DEVICE.type == "cuda" else "CPU",
    }
    return kind(**quiet, **where).fit(*train, cat_features=[*train.X.select_dtypes("category")])
