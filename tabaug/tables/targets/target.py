"""What every kind of target does."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from torch import Tensor

from tabaug.messages import TableError
from tabaug.tables.targets.metrics import Metrics

_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean")


class Target:
    """One column to predict: from the user's values to numbers, through the loss, and back.

    In the methods on tensors, `outputs` are a network's [..., width], and `y` are encoded values
    [...]. *Means* are what the outputs expect of `ideal(y)`: probabilities, or a value.

    Attributes:
        width: how many outputs it takes.
        metric: the name of what `score` gives.
        metrics: all by which an `Outcome` is judged.
    """

    metric: ClassVar[str]
    metrics: ClassVar[Metrics]
    name: str
    width: int

    @classmethod
    def fit(cls, y: Any, name: str = "") -> Self:
        raise NotImplementedError

    def encode(self, y: Any) -> np.ndarray:
        """float32 [N]."""
        raise NotImplementedError

    def decode(self, guesses: np.ndarray) -> np.ndarray:
        """Encoded values -> the user's."""
        raise NotImplementedError

    def truths(self, y: Any) -> np.ndarray:
        """The user's values -> an `Outcome`'s. Unlike `encode`, it neither rounds nor caps."""
        raise NotImplementedError

    def predicted(self, means: np.ndarray) -> np.ndarray:
        """Means [N, width] -> an `Outcome`'s."""
        return means

    def suited_to(self, y: Tensor) -> Target:
        """Itself, or one with the same encoding whose outputs and loss suit the encoded `y` better."""
        return self

    @property
    def form(self) -> tuple[Any, ...]:
        """Equal for targets whose methods on tensors are the same."""
        return type(self), self.width

    def state(self) -> dict[str, Any]:
        """What `from_state` needs, for JSON."""
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        raise NotImplementedError

    def strata(self, y: np.ndarray, least: int) -> np.ndarray:
        """A number for each row, such that rows with like targets share one, `least` or more each.

        `y` may contain NaN.
        """
        raise NotImplementedError

    def essentials(self, y: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """The rows that hold something which no other of the `parts` could teach."""
        return np.full(len(y), np.ptp(parts) == 0)

    def score(self, guesses: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
        raise NotImplementedError

    def best_constant(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """[width]: the one prediction that suits all rows best."""
        raise NotImplementedError

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """[...]: what training lowers."""
        raise NotImplementedError

    def soft_losses(self, outputs: Tensor, means: Tensor) -> Tensor:
        """[...]: the same, against a teacher's means."""
        raise NotImplementedError

    def log_likelihood(self, total_loss: Tensor, n_rows: Tensor) -> Tensor:
        """Of rows whose losses have that sum, up to a constant."""
        raise NotImplementedError

    def ideal(self, y: Tensor) -> Tensor:
        """[..., width]: the means of a perfect prediction."""
        raise NotImplementedError

    def means(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError

    def from_means(self, means: Tensor, floor: float) -> Tensor:
        """Outputs that have these means, with no probability under `floor`."""
        raise NotImplementedError

    def for_least_squares(self, y: Tensor) -> Tensor:
        """[..., width]: what a least-squares model should fit."""
        return self.ideal(y)

    def from_least_squares(self, fitted: Tensor, power: float) -> Tensor:
        """Outputs, from such a fit. A higher `power` is more confident."""
        raise NotImplementedError

    def doubts(self, means: Tensor, shares: Tensor) -> Tensor:
        """[...]: what a label could teach, from several networks' means [..., M, width]."""
        raise NotImplementedError

    def lost(self, means: np.ndarray, copied: np.ndarray, score: float) -> dict[str, float]:
        """What a copy that answers `copied` loses, of a model with these `means` and that `score`.

        `error_rise` is the share by which its error would be higher, were the model right.
        """
        raise NotImplementedError

    def guesses(self, outputs: Tensor) -> Tensor:
        """[...]: the likeliest `y`."""
        raise NotImplementedError

    def random_residuals(self, outputs: Tensor) -> Tensor:
        """[..., width]: the gradient of the loss, for a `y` drawn from the outputs' own prediction."""
        raise NotImplementedError


def plain_values(y: Any) -> np.ndarray:
    """A target's column as a plain array [N], with no missing value."""
    values = np.asarray(y)
    if values.ndim != 1:
        raise TableError(f"y should be a 1d array, one value a row, but has shape {values.shape}.")
    if not len(values):
        raise TableError("The target has no rows.")
    listed = values.dtype.kind == "U" and isinstance(y, list | tuple)  # NumPy wrote NaN as "nan".
    if n_missing := pd.isna(np.asarray(y, dtype=object) if listed else values).sum():
        raise TableError(
            f"The target y contains NaN or None in {n_missing:,} rows. Leave them out, or set "
            "missing_labels=[None]. To learn from, they may be X_unlabeled."
        )
    if values.dtype == object and pd.api.types.infer_dtype(values) in _NUMBERS:
        values = np.array(values.tolist())
    if values.dtype.kind == "c":
        raise TableError("Complex data not supported: the target is complex.")
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise TableError(f"The target y contains infinity in {np.isinf(values).sum():,} rows.")
    return values


def by_rank(y: np.ndarray, n_strata: int) -> np.ndarray:
    """Cuts the rows, in the order of `y`, into strata of nearly one size."""
    return y.argsort(kind="stable").argsort() * max(1, n_strata) // max(1, len(y))
