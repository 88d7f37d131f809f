"""scikit-learn's metrics, as functions of an `Outcome`."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn import metrics

from tabaug.tables.targets.outcome import Outcome

type Metrics = dict[str, Callable[[Outcome], float]]


def _accuracy(own: Outcome) -> float:
    return metrics.accuracy_score(own.y, own.predicted.argmax(1), sample_weight=own.weight)


def _ranking(metric: Callable[..., float], own: Outcome) -> float:
    """Of the positive class, or of more than two the mean over those that the rows have."""
    present = np.unique(own.y[own.weight > 0])
    if len(present) < 2:
        return np.nan
    classes = [own.positive] if own.target.width == 2 else present
    each = [metric(own.y == c, own.predicted[:, c], sample_weight=own.weight) for c in classes]
    return float(np.mean(each))


def _log_loss(own: Outcome) -> float:
    """Only the true class's probability counts, so no matrix of all classes is copied."""
    chances = own.predicted[np.arange(len(own.y)), own.y]
    return metrics.log_loss(np.ones(len(own.y)), chances, sample_weight=own.weight, labels=[0, 1])


def _error(metric: Callable[..., float], own: Outcome) -> float:
    return metric(own.y, own.predicted[:, 0], sample_weight=own.weight)


def _r2(own: Outcome) -> float:
    """Rounded, so that the mean has exactly 0."""
    return round(_error(metrics.r2_score, own), 12) + 0.0 if np.ptp(own.y) else np.nan


OF_CLASSES: Metrics = {
    "accuracy": _accuracy,
    "auc": partial(_ranking, metrics.roc_auc_score),
    "average_precision": partial(_ranking, metrics.average_precision_score),
    "log_loss": _log_loss,
}
OF_QUANTITIES: Metrics = {
    "rmse": partial(_error, metrics.root_mean_squared_error),
    "mae": partial(_error, metrics.mean_absolute_error),
    "r2": _r2,
}
