"""A target of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tabaug.messages import TableError, listing, warn
from tabaug.tables.targets.metrics import OF_QUANTITIES
from tabaug.tables.targets.target import Target, by_rank, plain_values

_MOST_STRATA = 100
_WILD_GAPS = (10, 100, 1000, 1000, 1000)
"""How many times as far from the median as any other value one, two or more must be, to be wild."""
_MIN_OUTLIER_ROWS = 10
_LEAST_SKEW = 2.0
_LOG_SHIFT = 0.05  # of the mean, under a logarithm that must take zeros

type Ends = Sequence[float | None]
"""A least and a greatest value, where None is no limit."""


@dataclass
class Quantity(Target):
    """Encoded by standardising, in float64, so that 1e9 + 0.5 survives. The output is that value.

    >>> Quantity.fit([1e9, 1e9 + 1]).encode([1e9, 1e9 + 0.5]).tolist()
    [-1.0, 0.0]

    Attributes:
        bounds: of predictions: 0, on a side that no training value was on.
        fences, caps: a value beyond one of the first is wild, and counts as that of the second.
    """

    metric, metrics = "RMSE", OF_QUANTITIES

    mean: float
    deviation: float
    name: str = ""
    bounds: Ends = (None, None)
    fences: Ends = (None, None)
    caps: Ends = (None, None)
    width: int = 1

    @classmethod
    def fit(cls, y: Any, name: str = "") -> Self:
        values = _numbers(y)
        if values.min() == values.max():
            rows = "its 1 sample" if len(values) == 1 else "every row"
            raise TableError(
                f"The target is {values[0]:g} in {rows}, so there is nothing to learn."
            )
        low = [None if end is None else -end for end in _wild_end(-values)]
        fences, caps = zip(low, _wild_end(values), strict=True)
        if len(wild := values[values != _within(values, caps)]):
            named, shown = name and f" {name!r}", listing([f"{value:g}" for value in wild])
            warn(
                f"The target{named} has {shown}, far beyond all its other values. Training and the "
                "score take the nearest of those instead. If it is real, fit the target's logarithm."
            )
            values = _within(values, caps)
        # Dividing by a power of two is exact, and keeps the squares within float64.
        unit = np.ldexp(1.0, np.frexp(np.abs(values).max())[1] - 1)
        mean, deviation = (
            float(own * unit) for own in ((values / unit).mean(), (values / unit).std())
        )
        return cls(mean, deviation, name, find_sign_bounds(values), fences, caps)

    def encode(self, y: Any) -> np.ndarray:
        values = _numbers(y)
        values = np.where(
            values == _within(values, self.fences), values, _within(values, self.caps)
        )
        return ((values - self.mean) / self.deviation).astype(np.float32)

    def decode(self, guesses: np.ndarray) -> np.ndarray:
        return self.in_units(guesses.astype(np.float64))

    def in_units(self, guesses: Any) -> Any:
        """`decode`, of a float64 array or tensor."""
        return _within(guesses * self.deviation + self.mean, self.bounds)

    def truths(self, y: Any) -> np.ndarray:
        return _numbers(y)

    def predicted(self, means: np.ndarray) -> np.ndarray:
        return self.decode(means)

    def suited_to(self, y: Tensor) -> Target:
        if self.bounds[0] != 0 or y.cpu().double().pow(3).mean() < _LEAST_SKEW:
            return self
        # The greatest value may be a fluke, which a member would promise to all rows like it.
        ceiling = 1.25 * (1 + y.topk(2).values[1].item() * self.deviation / self.mean)
        return Amount(**asdict(self), ceiling=ceiling) if ceiling > 2 else self

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)

    def strata(self, y: np.ndarray, least: int) -> np.ndarray:
        return by_rank(y, min(len(y) // least, _MOST_STRATA))

    def score(self, guesses: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
        ends = [None if end is None else (end - self.mean) / self.deviation for end in self.bounds]
        squares = np.square(y - _within(guesses.astype(np.float64), ends))
        return float(np.sqrt(np.average(squares, weights=weight)) * self.deviation)

    def best_constant(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.array([y.astype(np.float64) @ weight / (weight.sum() or 1)])

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs[..., 0].float() - y).square()

    def soft_losses(self, outputs: Tensor, means: Tensor) -> Tensor:
        return self.losses(outputs, means[..., 0])

    def log_likelihood(self, total_loss: Tensor, n_rows: Tensor) -> Tensor:
        return normal_log_likelihood(total_loss, n_rows)

    def ideal(self, y: Tensor) -> Tensor:
        return y[..., None]

    def means(self, outputs: Tensor) -> Tensor:
        return outputs

    def from_means(self, means: Tensor, floor: float) -> Tensor:
        return means

    def from_least_squares(self, fitted: Tensor, power: float) -> Tensor:
        return fitted

    def doubts(self, means: Tensor, shares: Tensor) -> Tensor:
        values = means[..., 0]
        return ((values - (values @ shares)[..., None]).square() @ shares).sqrt()

    def lost(self, means: np.ndarray, copied: np.ndarray, score: float) -> dict[str, float]:
        gap = float(np.square(self.decode(means) - self.decode(copied)).mean() ** 0.5)
        return {"error_rise": float(np.hypot(1, gap / (score or np.nan)) - 1), "rms_gap": gap}

    def guesses(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def random_residuals(self, outputs: Tensor) -> Tensor:
        return torch.randn_like(outputs)


@dataclass
class Amount(Quantity):
    """A quantity that is never negative, and skewed, as prices and counts are.

    The output is the logarithm of the value over the mean, so effects multiply. The loss is Tweedie's
    deviance of power 1.5. Like the squared error it is lowest at the true mean, but it also cares for
    the many small values.

    Attributes:
        ceiling: on predictions, in means, since an exponential would soon leave all sense.
    """

    ceiling: float = 1.0

    @property
    def form(self) -> tuple[Any, ...]:
        return Amount, self.mean, self.deviation, self.ceiling

    def _in_means(self, y: Tensor) -> Tensor:
        return (1 + y * (self.deviation / self.mean)).clamp(min=0)

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        root = (outputs[..., 0].float().clamp(-20, 20) / 2).exp()
        return 2 * (root - self._in_means(y).sqrt()).square() / root

    def means(self, outputs: Tensor) -> Tensor:
        return (outputs.exp().clamp(max=self.ceiling) - 1) * (self.mean / self.deviation)

    def from_means(self, means: Tensor, floor: float) -> Tensor:
        return self._in_means(means).clamp(min=floor).log()

    def for_least_squares(self, y: Tensor) -> Tensor:
        return (self._in_means(y[..., None]) + _LOG_SHIFT).log()

    def from_least_squares(self, fitted: Tensor, power: float) -> Tensor:
        # A mean of logarithms lies too low, by a factor that takes the place of the power.
        return (power**0.5 * (fitted.exp() - _LOG_SHIFT).clamp(min=1e-3)).log()

    def guesses(self, outputs: Tensor) -> Tensor:
        return self.means(outputs)[..., 0]


def find_sign_bounds(values: np.ndarray) -> Ends:
    """0 on each side of it that has no value."""
    return 0 if values.min() >= 0 else None, 0 if values.max() <= 0 else None


def _within(values: np.ndarray, ends: Ends) -> np.ndarray:
    low, high = ends
    return values.clip(
        -np.inf if low is None else float(low), np.inf if high is None else float(high)
    )


def _wild_end(values: np.ndarray) -> Ends:
    """A fence and the greatest value within it, if a few lie beyond by a gap that no tail would leave.

    >>> _wild_end(np.r_[np.arange(50.0), 999_999]), _wild_end(np.exp(np.arange(50.0)))
    ((265.0, 49.0), (None, None))
    """
    if len(values) < _MIN_OUTLIER_ROWS:
        return None, None
    ordered = np.sort(values)
    median = float(ordered[len(values) // 2])
    for n, gap in reversed([*enumerate(_WILD_GAPS[: 1 + len(values) // 100], 1)]):
        inliers, cap = ordered[:-n], float(ordered[-n - 1])
        distances = np.abs(inliers[inliers != median] - median)
        if not len(distances):
            continue
        # A small sample underestimates a heavy tail, such as that of rare insurance claims.
        gap = max(gap, 1000 if len(distances) < 5 else 100 if len(distances) < 20 else 0)
        # Without an inlier above the median, those below it give the scale.
        scale = cap - median or float(np.median(distances))
        if (fence := median + gap * scale) < ordered[-n]:
            return fence, cap
    return None, None


def normal_log_likelihood(sum_of_squares: Tensor, n_rows: Tensor) -> Tensor:
    """Of normal errors, at the variance that suits them best."""
    return -n_rows / 2 * (sum_of_squares.clamp(min=0) + 1e-12).log()


def _numbers(y: Any) -> np.ndarray:
    given = plain_values(y)
    if given.dtype.kind in "mM":
        raise TableError("A regression target must be numbers, not dates or durations.")
    values = pd.to_numeric(pd.Series(given), errors="coerce").to_numpy(np.float64)
    if not (finite := np.isfinite(values)).all():
        raise TableError(
            f"A regression target must be numbers, but it has {listing(given[~finite][:1])}.",
            python="For classes, use TabAugClassifier.",
            command="For classes, pass --task classification.",
        )
    return values
