"""What intervals, suggestions and distilling are worth, on the tables that they were not tuned on.

python -m bench.decisions intervals distill suggest --data DIR
python -m bench.decisions pace    # on a quiet machine
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from timeit import repeat
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.datasets import make_classification

import tabaug
from bench import aside, rivals
from bench.papers.data import Rows
from bench.report import markdown

FIRST, ASKED, POOL, N_STARTS = 100, 50, 3000, 3


def fitted(case: aside.Case, *given: Any, **relations: Any) -> Any:
    kind = tabaug.TabAugRegressor if case.regression else tabaug.TabAugClassifier
    return kind(random_state=case.seed, verbose=False).fit(*given, **relations)


def error(model: Any, test: Rows) -> float:
    """RMSE for a quantity, 1 - AUC for two classes, and log loss for more."""
    is_known = np.isin(test.y, getattr(model, "classes_", test.y))
    scores = model.evaluate(*test.take(np.flatnonzero(is_known)))
    if "rmse" in scores:
        return scores["rmse"]
    return 1 - scores["auc"] if len(model.classes_) == 2 else scores["log_loss"]


def misses(model: Any, test: Rows) -> float:
    """The share of wrong classes, or the RMSE."""
    return 1 - model.score(*test) if hasattr(model, "classes_") else error(model, test)


def intervals(case: aside.Case) -> dict[str, float]:
    if not case.regression:
        return {}
    (X, y), model = case.test, fitted(case, *case.train, **case.relations)
    predicted, low, high = model.predict_interval(X, 0.9, with_prediction=True).T
    covered, is_large = (low <= y) & (y <= high), predicted > np.median(predicted)
    narrow, wide = np.quantile(high - low, [0.1, 0.9])
    halves = {"small half": covered[~is_large].mean(), "large half": covered[is_large].mean()}
    return {"covered": covered.mean(), **halves, "wide over narrow": wide / narrow}


def distill(case: aside.Case) -> dict[str, float]:
    teacher = fitted(case, *case.train, **case.relations)
    student = teacher.distill(case.train.X)
    return {
        "error over the teacher's": error(student, case.test) / error(teacher, case.test),
        "as it expected": 1 + student.distillation_["error_rise"],
    }


def suggest(case: aside.Case) -> dict[str, float]:
    """The error after more labels, over that after as many random ones."""
    if case.relations:
        return {}
    rng, errors = np.random.default_rng(case.seed), []
    for _ in range(N_STARTS):
        first, pool = np.split(rng.permutation(len(case.train.y))[: FIRST + POOL], [FIRST])
        X = case.train.X.iloc[pool]
        model = fitted(case, *case.train.take(first), X)
        most_doubtful = np.argsort(-model._doubts(model._encoded(X)))[:ASKED]
        chosen = np.arange(ASKED), most_doubtful, model.suggest_labels(X, ASKED)
        fits = (fitted(case, *case.train.take(np.r_[first, pool[own]])) for own in chosen)
        errors.append([(misses(own, case.test), error(own, case.test)) for own in fits])
    at_random, by_doubt, ours = np.mean(errors, axis=0)
    names = (f"{kind}: {how}" for how in ("doubt alone", "suggested") for kind in ("rate", "error"))
    return dict(zip(names, np.r_[by_doubt / at_random, ours / at_random], strict=True))


def pace() -> Iterator[tuple[str, float]]:
    """On a made-up table of 26 numbers and 4 categories, with 8,000 labels."""
    values, y = make_classification(1_008_000, 30, n_informative=15, random_state=0)
    X = pd.DataFrame(values).add_prefix("x")
    X = X.assign(**{name: pd.qcut(X[name], 8, labels=[*"abcdefgh"]) for name in X.columns[:4]})
    train, pool = Rows(X[:8000], y[:8000]), X[8000:]
    model = tabaug.TabAugClassifier(random_state=0, verbose=False).fit(*train)
    trees, started = rivals.xgboost(train, regression=False), perf_counter()
    small = model.distill(train.X)
    yield "distill", perf_counter() - started
    for name, call in {
        "suggest 50 of a million rows": lambda: model.suggest_labels(pool, 50),
        "predict a million rows, the ensemble": lambda: model.predict_proba(pool),
        "predict a million rows, distilled": lambda: small.predict_proba(pool),
        "predict a million rows, XGBoost": lambda: trees.predict_proba(pool),
    }.items():
        yield name, min(repeat(call, number=1, repeat=2))


def main() -> None:
    studies = {own.__name__: own for own in (intervals, distill, suggest)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=[*studies, "pace"])
    parser.add_argument("--data", type=Path, help="a folder of <table>.parquet")
    args = parser.parse_args()
    if args.data is None and args.studies != ["pace"]:
        parser.error("--data is needed")
    for name in args.studies:
        if name == "pace":
            found = pd.DataFrame(pace(), columns=["job", "seconds"])
        else:
            each = {own: studies[name](aside.load(own, args.data, 0, 0)) for own in aside.TABLES}
            found = pd.DataFrame(each).T.dropna()
            found.loc["geometric mean"] = gmean(found)
            found = found.reset_index(names=name)
        print(markdown(found), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
