"""Regression."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from tabaug.estimators.heldout import average_scores
from tabaug.estimators.intervals import Intervals, check_coverage
from tabaug.estimators.supervised import SupervisedModel
from tabaug.messages import naming
from tabaug.recipes.problem import Fitted
from tabaug.tables.targets import Quantity


class TabAugRegressor(RegressorMixin, SupervisedModel):
    """Pretrains on rows, then fine-tunes on quantities. See `SupervisedModel` for the rest."""

    _target_kind = Quantity

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets. Each is scored on the rows that have it."""
        return average_scores(
            r2_score(outcome.y, outcome.predicted, sample_weight=outcome.weight)
            for outcome in self._test_outcomes(X, y, sample_weight)
            if len(outcome.y)
        )

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, with_prediction: bool = False
    ) -> np.ndarray:
        """[N, 2]: a low and a high value for each row, between which that share of targets lies.

        For several targets it is [N, targets, 2]. `with_prediction` puts `predict`'s value first.
        """
        check_is_fitted(self)
        check_coverage(coverage)
        if not self._intervals:
            raise self._lacking("intervals")
        x = self._encoded(X)
        guesses = self._run(lambda rows: self.targets_.guesses(self.network_(rows)), x).numpy()
        half = np.empty(guesses.shape)
        for t, (target, intervals) in enumerate(zip(self.targets_, self._intervals, strict=True)):
            with naming(len(self.targets_) > 1 and f"Target {target.name!r}"):
                half[:, t] = intervals.half_widths(x.numpy(), guesses[:, t], coverage)
        signs = (0, -1, 1) if with_prediction else (-1, 1)
        return np.stack([self.targets_.decode(guesses + sign * half) for sign in signs], axis=-1)

    def _keep_scores(self, fitted: Fitted, *given: Any) -> None:
        super()._keep_scores(fitted, *given)
        is_real = (fitted.held.weight > 0).cpu().numpy()
        x, y, guesses = (t.cpu().numpy()[is_real] for t in (*fitted.held[:2], fitted.guesses))
        units = fitted.units[: len(is_real)][is_real]
        self._intervals = [
            Intervals.fit(x[rows], guesses[rows, t], y[rows, t], units[rows], self.schema_.layout)
            for t, rows in enumerate(~np.isnan(y.T) if fitted.is_held_out else ())
        ]

    def _inherit(self, teacher: Self, rises: Sequence[float]) -> None:
        super()._inherit(teacher, rises)
        each = zip(teacher._intervals, np.nan_to_num(rises), strict=False)
        self._intervals = [own._replace(ratios=own.ratios * (1 + rise)) for own, rise in each]

    def _records(self) -> dict[str, Any]:
        return super()._records() | {f"intervals.{t}": v for t, v in enumerate(self._intervals)}

    def _restore_records(self, records: dict[str, dict[str, np.ndarray]]) -> None:
        super()._restore_records(records)
        names = (f"intervals.{t}" for t in range(len(self.targets_)))
        stored = [records[name] for name in names if name in records]
        # Format 2 has no group_ids, and counted each row as a group.
        self._intervals = [
            Intervals(**{"group_ids": np.arange(len(fields["ratios"]))} | fields)
            for fields in stored
        ]
