"""XGBoost, a random forest and a linear model. Validation rows choose among their settings."""

from typing import Any

import torch
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bench.papers import boosting
from bench.papers.data import Rows

KINDS = {
    "Random forest": (RandomForestClassifier, RandomForestRegressor),
    "Linear": (LogisticRegression, Ridge),
}


def candidates(model: str, regression: bool, bounded: bool) -> list[dict[str, Any]]:
    if model == "XGBoost":
        return boosting.BOUNDED if bounded else boosting.USUAL
    if model == "Random forest":
        return [{"n_estimators": 100}]
    return [{"alpha": alpha} | ({} if regression else {"max_iter": 500}) for alpha in (1, 100)]


def fit(
    model: str,
    settings: list[dict[str, Any]],
    train: Rows,
    validation: Rows,
    regression: bool,
    seed: int,
) -> Pipeline:
    """The one of `settings` with the lowest validation loss."""
    columns = make_column_transformer(
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    x = columns.fit_transform(train.X).astype("float32")
    x_val = columns.transform(validation.X).astype("float32")
    if model == "XGBoost":
        rows = Rows(x, train.y), Rows(x_val, validation.y)
        return make_pipeline(columns, boosting.boosted_trees(*rows, regression, seed, settings))
    threads = {} if model == "Linear" else {"n_jobs": torch.get_num_threads()}

    def loss(fitted: Any) -> float:
        if regression:
            return mean_squared_error(validation.y, fitted.predict(x_val))
        return log_loss(validation.y, fitted.predict_proba(x_val))

    kind = KINDS[model][regression]
    fits = (kind(**s, **threads, random_state=seed).fit(x, train.y) for s in settings)
    return make_pipeline(columns, min(fits, key=loss))
