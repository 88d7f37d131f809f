"""A teacher: trees, which find rules and thresholds among columns that do not matter."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabaug.recipes.default.levels import has_many
from tabaug.recipes.default.teaching import Lesson
from tabaug.tables.targets import Classes
from tabaug.workers import mapped

MOST_BOOSTED_OUTPUTS = 3  # boosting grows a tree for each
LONG = 1000  # rows, from which boosted trees are deeper
CHUNK_CELLS = 1 << 20
MISSING = -9.0  # below every scaled value

type Predictor = Callable[[np.ndarray], np.ndarray]


class _Fold(NamedTuple):
    """The rows that teach, with their targets and weights.

    `predict` applies a fitted function to all of the lesson's rows.
    """

    x: np.ndarray
    predict: Callable[[Predictor], np.ndarray]
    ideal: np.ndarray
    weight: np.ndarray
    seed: int


def tree_teacher(lesson: Lesson) -> Tensor:
    """The mean of extremely randomised trees and, for a few outputs, of boosted trees."""
    from threadpoolctl import ThreadpoolController

    targets, openmp = lesson.targets, ThreadpoolController().select(user_api="openmp")
    can_boost = len(targets) == 1 and targets.width <= MOST_BOOSTED_OUTPUTS

    def answers(fold: _Fold) -> np.ndarray:
        forest = _forest(fold)
        if not can_boost or not np.ptp(fold.ideal, axis=0).any():
            return forest
        with openmp.limit(limits=1):  # for this thread, whose loops are too short to share
            return (forest + _boosted(fold, isinstance(targets[0], Classes))) / 2

    folds = (_fold(lesson, k) for k in range(len(lesson.folds)))
    # scikit-learn saves and restores the warning filters, which threads would leave mixed up.
    with warnings.catch_warnings():
        found = np.stack([*mapped(answers, folds, torch.get_num_threads())], axis=1)
    return torch.from_numpy(found).to(lesson.x)


def _fold(lesson: Lesson, k: int) -> _Fold:
    """A category becomes its mean target in the fold's rows, or among many levels its count."""
    layout, own = lesson.encoder.layout, lesson.folds[k].cpu().numpy()
    _, y, weight = lesson.labelled.take(lesson.folds[k])
    x = lesson.x[:, : layout.n_columns + len(layout.statistics)].cpu()
    values = lesson.targets.for_least_squares(y).cpu().numpy()
    values = values - values.mean(0)
    signal = values @ np.linalg.eigh(values.T @ values)[1][:, -1]
    encodings = {}
    for column, size in enumerate(layout.cardinalities, layout.n_numeric):
        codes = x[own, column].long().numpy()
        counts, sums = (np.bincount(codes, weights, size) for weights in (None, signal))
        encodings[column] = counts if has_many(size) else sums / (counts + 10)

    def encode(rows: Tensor) -> np.ndarray:
        features = np.nan_to_num(rows.numpy(), nan=MISSING)
        for column, encoding in encodings.items():
            features[:, column] = encoding[features[:, column].astype(np.intp)]
        return features

    def predict(predictor: Predictor) -> np.ndarray:
        """In chunks, since the folds run in parallel and each would copy all rows twice."""
        chunks = x.split(max(1, CHUNK_CELLS // x.shape[1]))
        return np.concatenate([predictor(encode(rows)) for rows in chunks])

    ideal = lesson.targets.ideal(y).cpu().numpy()
    return _Fold(encode(x[own]), predict, ideal, weight.cpu().numpy(), (lesson.seed + k) % 2**32)


def _forest(fold: _Fold) -> np.ndarray:
    from sklearn.ensemble import ExtraTreesRegressor

    x, predict, ideal, weight, seed = fold
    share = min(0.6, 30 / x.shape[1])
    forest = ExtraTreesRegressor(30, max_features=share, min_samples_leaf=2, random_state=seed)
    forest.fit(x, ideal if ideal.shape[1] > 1 else ideal[:, 0], weight)
    return predict(forest.predict).reshape(-1, ideal.shape[1])


def _boosted(fold: _Fold, has_classes: bool) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    (x, predict, ideal, weight, seed), is_long = fold, len(fold.x) >= LONG
    options: dict[str, Any] = {
        "max_iter": 60,
        "learning_rate": 0.12 if is_long else 0.1,
        "max_depth": 6 if is_long else 4,
        "min_samples_leaf": 10 if is_long else 5,
        "max_features": min(0.3, 30 / x.shape[1]),
        "l2_regularization": 3,
        "max_bins": 255 if is_long else 63,
        "early_stopping": False,
        "random_state": seed,
    }
    weights = None if (weight == 1).all() else weight  # Even ones would slow it.
    if not has_classes:
        regressor = HistGradientBoostingRegressor(**options)
        return predict(regressor.fit(x, ideal[:, 0], weights).predict)[:, None]
    model = HistGradientBoostingClassifier(**options).fit(x, ideal.argmax(1), weights)
    probabilities = predict(model.predict_proba)
    means = np.zeros((len(probabilities), ideal.shape[1]))
    means[:, model.classes_] = probabilities
    return means
