"""Classification."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from tabaug.estimators.labels import for_json
from tabaug.estimators.predicting import LabeledRows
from tabaug.estimators.supervised import SupervisedModel
from tabaug.messages import listing
from tabaug.tables.targets import Classes, Targets
from tabaug.tables.targets.target import plain_values


@dataclass(kw_only=True, repr=False, eq=False)
class TabAugClassifier(ClassifierMixin, SupervisedModel):
    """Pretrains on rows, then fine-tunes on their classes. See `SupervisedModel` for the rest.

    Args:
        class_weight: "balanced", or a dict from labels to weights, in which 1 is the default.
            Several targets take a list of dicts, and a row's weights multiply.

    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> model = TabAugClassifier(method="scarf", d_model=16, pretrain_epochs=2, random_state=0)
    >>> model.fit(X, np.where(X[:, 0] > 0, "up", "down")).predict([[2, 0, 0]]).tolist()
    ['up']
    """

    class_weight: dict[Any, float] | list[dict[Any, float]] | str | None = None

    _target_kind = Classes

    @property
    def classes_(self) -> Any:
        """The sorted labels; for several targets, a list with those of each."""
        return _one_or_list([target.classes for target in self.targets_])

    def predict_proba(self, X: Any) -> Any:
        """float32 [N, classes], in the order of `classes_`; for several targets, a list of such."""
        check_is_fitted(self)
        return _one_or_list(self._means(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. With several targets, a row is correct if every label that it has is."""
        tables = [
            pd.DataFrame({"correct": _match_labels(rows), "weight": rows.weight}, rows.indices)
            for rows in self._predict_labeled_rows(X, y, sample_weight)
            if len(rows.y)
        ]
        by_row = pd.concat(tables).groupby(level=0).min()
        return float(np.average(by_row["correct"], weights=by_row["weight"]))

    def _factors(self, targets: Targets, y: Tensor) -> list[np.ndarray]:
        if self.class_weight is None:
            return []
        if self.class_weight == "balanced":
            # With a mean of 1, the product over many targets stays within float64.
            counts = (np.bincount(column[~column.isnan()].long().numpy()) for column in y.T)
            return [own.mean() / own for own in counts]
        given: Any = (
            self.class_weight if isinstance(self.class_weight, list) else [self.class_weight]
        )
        if len(given) != len(targets) or not all(isinstance(own, dict) for own in given):
            raise ValueError(
                "class_weight must be 'balanced', None, or a dict for each target, "
                f"not {self.class_weight!r}"
            )
        return [
            _by_class(own, target.classes.tolist())
            for own, target in zip(given, targets, strict=True)
        ]

    def _keywords(self) -> dict[str, Any]:
        keywords = super()._keywords()
        # JSON would turn a dict's labels into strings, so it is stored as pairs.
        if isinstance(self.class_weight, dict):
            keywords["class_weight"] = _pairs(self.class_weight)
        elif isinstance(self.class_weight, list):
            keywords["class_weight"] = {"each": [*map(_pairs, self.class_weight)]}
        return keywords

    def _restore(self, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        super()._restore(header, tensors)
        stored = header["keywords"].get("class_weight")
        if isinstance(stored, list | dict):
            self.class_weight = (
                dict(stored) if isinstance(stored, list) else [*map(dict, stored["each"])]
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _match_labels(rows: LabeledRows) -> np.ndarray:
    """Which predictions are correct. Unlike `evaluate`, it accepts a class that training lacked."""
    y_true, y_predicted = plain_values(rows.y), rows.target.decode(rows.means.argmax(1))
    if is_numeric_dtype(y_true) != is_numeric_dtype(y_predicted):
        rows.target.truths(y_true)  # Raises if the labels are of another type than the classes.
    return y_true == y_predicted


def _pairs(weights: dict[Any, float]) -> list[tuple[Any, float]]:
    return [(for_json(label), weight) for label, weight in weights.items()]


def _one_or_list(items: list[np.ndarray]) -> Any:
    return items if len(items) > 1 else items[0]


def _by_class(weights: dict[Any, float], labels: list[Any]) -> np.ndarray:
    # A fold of a cross-validation may lack a class. A typo leaves a class without its weight.
    if (unknown := weights.keys() - labels) and set(labels) - weights.keys():
        raise ValueError(f"class_weight has {[*unknown]}, but the classes are {listing(labels)}")
    factors = np.array([weights.get(label, 1) for label in labels], np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError("class_weight must be finite and not negative")
    return factors
