"""What was predicted for some rows, beside what was true."""

from typing import Any, NamedTuple

import numpy as np


class Outcome(NamedTuple):
    """Of one `target`, on rows that the model did not learn from.

    Attributes:
        y: [N], each row's class as its index, or its value.
        predicted: [N, target.width], the classes' probabilities, or the value.
        positive: of two classes, the one that is looked for.
        is_held_out: whether these are the rows that judged the fit.
    """

    target: Any
    y: np.ndarray
    predicted: np.ndarray
    weight: np.ndarray
    positive: int = 1
    is_held_out: bool = False

    def baseline(self) -> "Outcome":
        """Had every row been given the classes' shares among these rows, or their mean."""
        constant = self.target.best_constant(self.y, self.weight)
        return self._replace(predicted=np.broadcast_to(constant, self.predicted.shape))

    def scores(self) -> dict[str, float]:
        """Each metric, and after it that of the `baseline`. One that these rows cannot give is NaN."""
        metrics, baseline = self.target.metrics, self.baseline()
        return {
            prefix + name: float(metric(own)) if len(self.y) else np.nan
            for name, metric in metrics.items()
            for prefix, own in (("", self), ("baseline_", baseline))
        }
