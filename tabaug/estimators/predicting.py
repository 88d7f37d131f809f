"""What a fitted classifier and a fitted regressor both do: predict, be judged, and be distilled."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from tabaug import guest
from tabaug.estimators import labels, student
from tabaug.estimators.base import TabAugModel
from tabaug.estimators.heldout import (
    HeldOut,
    NotKeptError,
    average_scores,
    build_outcome,
    positive_of,
    scores_of,
)
from tabaug.nn import Ensemble
from tabaug.tables import Table
from tabaug.tables.targets import Outcome


class LabeledRows(NamedTuple):
    """The rows of a table that have one `target`: their `y` as given, and the predicted `means`."""

    target: Any
    indices: np.ndarray
    y: np.ndarray
    means: np.ndarray
    weight: np.ndarray


class PredictingModel(TabAugModel):
    """Adds to `TabAugModel`:

    Attributes:
        targets_: how each target is encoded, with its `name`.
        feature_importances_: how much the loss on held-out rows rises when each column is shuffled.
        validation_score_: the model's `validation_metric_` on held-out rows.
        baseline_score_: the same for always predicting the majority class, or the mean.
        target_scores_, target_baselines_: those two for each target. They are the means of these.
        distillation_: what a model from `distill` lost; None for any other.
    """

    _saved = (
        *TabAugModel._saved,
        "feature_importances_",
        "validation_metric_",
        "target_scores_",
        "target_baselines_",
    )

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest label, or its value as float64: [N], or [N, targets] for several."""
        check_is_fitted(self)
        return self.targets_.decode(
            self._apply(lambda x: self.targets_.guesses(self.network_(x)), X)
        )

    def evaluate(
        self, X: Any, y: Any, sample_weight: Any = None, *, pos_label: Any = None
    ) -> dict[str, float]:
        """Scores on labelled rows that the model has not seen, each beside `baseline_<score>`.

        They are `accuracy`, `auc`, `average_precision` and `log_loss`, or `rmse`, `mae` and `r2`.
        Of two classes, average precision is that of `pos_label`, by default the second.
        """
        if X is None and y is None:
            raise ValueError("evaluate needs rows and their targets, and X and y are None")
        return scores_of(self.outcomes(X, y, sample_weight, pos_label=pos_label))

    def outcomes(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, *, pos_label: Any = None
    ) -> list[Outcome]:
        """For each target, predictions beside the truth: of these rows, or of the held-out ones."""
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise ValueError(f"X and y go together, and {'X' if X is None else 'y'} is None")
        pos_label = self.file_form_.positive if pos_label is None else pos_label
        found = self._held_out_outcomes() if X is None else self._test_outcomes(X, y, sample_weight)
        return [own._replace(positive=positive_of(own.target, pos_label)) for own in found]

    @guest.visit()
    def distill(self, X: Any, *, d_model: int = 96, n_layers: int = 2) -> Self:
        """A fitted estimator with one small network, which has learned to answer as this one does.

        `X` needs no labels, and should be like the rows to come. The result's `distillation_` says
        what it lost.
        """
        check_is_fitted(self)
        return student.student_of(self, X, d_model, n_layers)

    @property
    def validation_scores_(self) -> dict[str, float]:
        """What `evaluate` gives, on the rows that the fit held out."""
        return scores_of(self.outcomes())

    @property
    def distillation_(self) -> dict[str, float] | None:
        return self.plan_.get("lost")

    @property
    def n_outputs_(self) -> int:
        return len(self.targets_)

    @property
    def validation_score_(self) -> float:
        return average_scores(self.target_scores_)

    @property
    def baseline_score_(self) -> float:
        return average_scores(self.target_baselines_)

    def _means(self, X: Any) -> list[np.ndarray]:
        """For each target [N, its width]: the probabilities, or the encoded value."""
        return self.targets_.apart(self._apply(lambda x: self.targets_.means(self.network_(x)), X))

    def _doubts(self, x: Tensor) -> np.ndarray:
        def doubts(rows: Tensor) -> Tensor:
            if isinstance(network := self.network_, Ensemble):
                return self.targets_.doubts(network.all_members(rows), network.shares)
            return self.targets_.doubts(network(rows)[:, None], rows.new_ones(1))

        return self._run(doubts, x).numpy()

    def _inherit(self, teacher: Self, rises: Sequence[float]) -> None:
        """For a distilled model, whose error on each target is higher by that share."""
        held = teacher._held_out
        self._held_out: HeldOut | None = held and HeldOut(*(own[:0] for own in held))

    def _predict_labeled_rows(self, X: Any, y: Any, sample_weight: Any) -> list[LabeledRows]:
        """For each target, the rows that have it and a weight above 0."""
        check_is_fitted(self)
        table = Table.of(X)
        labels.check_rows(table, "X", y=y, sample_weight=sample_weight)
        weights = labels.sample_weights(sample_weight, len(table))
        y_true = labels.later_columns(y, "y", self.targets_, self.missing_labels, weights)
        indices = map(y_true.get_rows, range(len(self.targets_)))
        # An array of the wrong width gets the error that scikit-learn expects.
        all_means = self._means(X if isinstance(X, np.ndarray) else table)
        each = zip(self.targets_, indices, y_true.columns.values(), all_means, strict=True)
        return [
            LabeledRows(target, rows, values, means[rows], weights[rows])
            for target, rows, values, means in each
        ]

    def _test_outcomes(self, X: Any, y: Any, sample_weight: Any) -> list[Outcome]:
        return [
            build_outcome(rows.target, rows.y, rows.means, rows.weight)
            for rows in self._predict_labeled_rows(X, y, sample_weight)
        ]

    def _held_out_outcomes(self) -> list[Outcome]:
        if self.distillation_:
            raise NotKeptError(
                "A distilled model has no held-out rows, since its teacher had learned from them "
                "all. Pass other labelled rows to `evaluate`."
            )
        if self._held_out is None:
            raise self._lacking(
                "scores of its held-out rows", "or pass labelled rows to `evaluate`"
            )
        return self._held_out.outcomes(self.targets_)

    def _lacking(self, what: str, instead: str = "") -> Exception:
        if self._held_out is None:
            cause = f"it is from a tabaug that did not keep them. Fit it again {instead}".strip()
        else:
            cause = "its fit had too few different rows to hold any out. Fit it with more labels"
        return NotKeptError(f"The model has no {what}: {cause}.")

    def _records(self) -> dict[str, Any]:
        return {} if self._held_out is None else {"held_out": self._held_out}

    def _restore_records(self, records: dict[str, dict[str, np.ndarray]]) -> None:
        self._held_out = HeldOut(**records["held_out"]) if "held_out" in records else None
