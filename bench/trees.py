"""The default's `fit` and `predict` beside XGBoost and CatBoost, in one process, on the same threads.

python -m bench.trees                            # made-up tables of three sizes
python -m bench.trees --data DIR fifa jannis:3000   # public ones; NAME:ROWS keeps that many rows
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn import ensemble, metrics

import tabaug
from bench.measure import measure_seconds
from bench.papers.data import SOURCES, Rows, load
from bench.report import markdown
from bench.rivals import catboost, part, xgboost

MADE_UP = {"small": (1000, 12, 4), "medium": (8000, 24, 6), "long": (40_000, 10, 4)}
"""Training rows, numeric columns and categorical ones."""
BULK_ROWS = 100_000
TIMES = ["fit, s", "in bulk, µs a row", "one row, ms"]


def made_up(n_rows: int, n_numeric: int, n_categorical: int) -> list[Rows]:
    """Two classes that follow a product, a wave, a threshold and two categories, with noise."""
    rng, n = np.random.default_rng(0), n_rows + 5000
    x = rng.normal(size=(n, 4)) @ rng.normal(size=(4, n_numeric)) / 3 + rng.normal(
        size=(n, n_numeric)
    )
    codes = rng.integers(3 * np.arange(1, n_categorical + 1), size=(n, n_categorical))
    signal = (
        x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 2 * (x[:, 3] > 1) + np.cos(codes[:, :2]).sum(1)
    )
    table = pd.DataFrame(x).add_prefix("number ")
    table = table.join(pd.DataFrame(codes).astype(str).astype("category").add_prefix("category "))
    rows = Rows(table, (signal + rng.logistic(size=n) / 2 > signal.mean()).astype(int))
    return part(rows, n_rows, 0, regression=False)


def public(table: str, data: Path | None) -> list[Rows]:
    (X, y), is_test = load(table, data)
    rows = Rows(X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category")), y)
    if is_test.any():
        return [rows.take(~is_test), rows.take(is_test)]
    return part(rows, 0.8, 0, SOURCES[table].regression)


def fit_default(train: Rows, regression: bool, device: str = "auto") -> Any:
    kind = tabaug.TabAugRegressor if regression else tabaug.TabAugClassifier
    return kind(random_state=0, verbose=False, device=device).fit(*train)


def fit_sklearn_boosting(train: Rows, regression: bool) -> Any:
    if regression:
        return ensemble.HistGradientBoostingRegressor(random_state=0).fit(*train)
    return ensemble.HistGradientBoostingClassifier(random_state=0).fit(*train)


FITTERS = {
    "XGBoost": xgboost,
    "CatBoost": catboost,
    "scikit-learn": fit_sklearn_boosting,
    "tabaug": fit_default,
    "tabaug-cpu": partial(fit_default, device="cpu"),
}


def measured(
    fit: Callable[..., Any], train: Rows, test: Rows, regression: bool
) -> dict[str, float]:
    started = perf_counter()
    model = fit(train, regression)
    took = perf_counter() - started
    predict = model.predict if regression else model.predict_proba
    many, one = test.X.sample(BULK_ROWS, replace=True, random_state=0), test.X[:1]
    times = (
        took,
        1e6 * measure_seconds(lambda: predict(many)) / BULK_ROWS,
        1e3 * measure_seconds(lambda: predict(one)),
    )
    error = metrics.root_mean_squared_error if regression else metrics.log_loss
    return dict(zip(TIMES, times, strict=True)) | {"test loss": error(test.y, predict(test.X))}


def race(name: str, data: Path | None, models: list[str]) -> list[dict[str, Any]]:
    table, _, n_rows = name.partition(":")
    regression = table in SOURCES and SOURCES[table].regression
    train, test = made_up(*MADE_UP[table]) if table in MADE_UP else public(table, data)
    if n_rows:
        train = part(train, int(n_rows), 0, regression)[0]
    label = f"{table}, {len(train.X):,} x {train.X.shape[1]}"
    return [
        {"table": label, "model": model} | measured(FITTERS[model], train, test, regression)
        for model in models
    ]


def report(results: pd.DataFrame) -> str:
    means = results.drop(columns="table").groupby("model", sort=False).agg(gmean).reset_index()
    return markdown(pd.concat([results, means.assign(table="geometric mean")]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(MADE_UP))
    parser.add_argument("--data", type=Path, help="a folder of <table>.parquet, instead of OpenML")
    parser.add_argument(
        "--models", nargs="+", choices=FITTERS, default=["XGBoost", "CatBoost", "tabaug"]
    )
    parser.add_argument("--warm-up", action="store_true", help="first compile the GPU kernels")
    args = parser.parse_args()
    for name in args.tables if args.warm_up else ():
        race(name, args.data, ["tabaug"])
    rows = [row for name in args.tables for row in race(name, args.data, args.models)]
    print(report(pd.DataFrame(rows)))
