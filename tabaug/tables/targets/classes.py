"""A target of class labels."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.special import xlogy
from torch import Tensor

from tabaug.messages import TableError, listing
from tabaug.tables.targets.metrics import OF_CLASSES
from tabaug.tables.targets.target import Target, by_rank, plain_values

MAX_CLASSES = 10_000
_MANY_VALUES = 20


class Classes(Target):
    """The sorted labels, encoded as their indices. The outputs are logits.

    >>> Classes.fit([7, -1, 7]).encode([-1, 7]).tolist()
    [0.0, 1.0]
    """

    metric, metrics = "accuracy", OF_CLASSES

    def __init__(self, classes: np.ndarray, name: str = "") -> None:
        self.classes, self.name, self.width = classes, name, len(classes)

    @classmethod
    def fit(cls, y: Any, name: str = "") -> Self:
        labels = plain_values(y)
        classes = np.asarray(pd.factorize(labels, sort=True)[1], dtype=labels.dtype)
        if len(classes) == 1:
            raise TableError(
                f"The target has only one class, {listing(classes.tolist())}; "
                "classification needs at least two."
            )
        instead = {
            "python": "For a quantity, use TabAugRegressor.",
            "command": "For a quantity, pass --task regression.",
        }
        if len(classes) > _MANY_VALUES and classes.dtype.kind == "f" and (classes % 1).any():
            raise TableError("Unknown label type: the target is continuous.", **instead)
        if len(classes) > MAX_CLASSES:
            raise TableError(
                f"The target has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Group the rare ones.",
                **instead,
            )
        # Labels that could not be saved are refused before training.
        return cls.from_state(cls(classes, name).state())

    def truths(self, y: Any) -> np.ndarray:
        labels = plain_values(y)
        indices = pd.Index(self.classes).get_indexer(labels)
        if (indices < 0).any():
            unknown = listing(pd.unique(labels[indices < 0]).tolist())
            raise TableError(
                f"The target has labels that the training rows lack: {unknown}. The model's classes "
                f"are {listing(self.classes.tolist())}. Leave those rows out, or fit with some."
            )
        return indices

    def encode(self, y: Any) -> np.ndarray:
        return self.truths(y).astype(np.float32)

    def decode(self, guesses: np.ndarray) -> np.ndarray:
        return self.classes[guesses.astype(np.intp)]

    def state(self) -> dict[str, Any]:
        labels = self.classes.astype(str) if self.classes.dtype.kind == "M" else self.classes
        plain = [value.item() if isinstance(value, np.generic) else value for value in labels]
        if are_bytes := all(isinstance(value, bytes) for value in plain):
            plain = [value.decode("latin-1") for value in plain]
        if odd := [value for value in plain if not isinstance(value, str | int | float)]:
            raise TableError(
                f"Labels of type {type(odd[0]).__name__} cannot be saved with a model. Use strings "
                "or numbers, as y.astype(str) gives."
            )
        dtype = self.classes.dtype.str
        return {"name": self.name, "classes": plain, "dtype": dtype, "bytes": are_bytes}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        labels = [text.encode("latin-1") if state["bytes"] else text for text in state["classes"]]
        dtype = np.dtype(state["dtype"])  # Strings take the size that they need, and no stated one.
        return cls(np.array(labels, dtype.kind if dtype.kind in "SUV" else dtype), state["name"])

    def strata(self, y: np.ndarray, least: int) -> np.ndarray:
        strata = np.nan_to_num(y, nan=self.width).astype(np.intp)
        rare = np.bincount(strata)[strata] < least
        if rare.sum() < least:
            strata[rare] = np.bincount(strata).argmax()
        else:
            strata[rare] = self.width + 1 + by_rank(y[rare], min(int(rare.sum()) // least, 1000))
        return strata

    def essentials(self, y: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """To hold out all rows of a class would be never to learn it."""
        return pd.Series(parts).groupby(y).transform("nunique").to_numpy() == 1

    def score(self, guesses: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
        return float(np.average(guesses == y, weights=weight))

    def best_constant(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        fractions = np.bincount(y.astype(np.intp), weight, self.width) / (weight.sum() or 1)
        return fractions.clip(max=1)  # The two sums round differently.

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        logits = outputs.float().reshape(-1, self.width)
        return F.cross_entropy(logits, y.long().flatten(), reduction="none").view(y.shape)

    def soft_losses(self, outputs: Tensor, means: Tensor) -> Tensor:
        return -(outputs.float().log_softmax(-1) * means).sum(-1)

    def log_likelihood(self, total_loss: Tensor, n_rows: Tensor) -> Tensor:
        return -total_loss

    def ideal(self, y: Tensor) -> Tensor:
        return y.new_zeros(*y.shape, self.width).scatter_(-1, y.long()[..., None], 1.0)

    def means(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def from_means(self, means: Tensor, floor: float) -> Tensor:
        return means.clamp(min=floor).log()

    def from_least_squares(self, fitted: Tensor, power: float) -> Tensor:
        # Such a fit gives rough probabilities, some of them negative.
        return power * (fitted.clamp(min=0) + 0.1).log()

    def doubts(self, means: Tensor, shares: Tensor) -> Tensor:
        first, second = (shares @ means).topk(2).values.unbind(-1)
        return 1 - first + second

    def lost(self, means: np.ndarray, copied: np.ndarray, score: float) -> dict[str, float]:
        own, other = (-xlogy(means, p.clip(min=1e-7)).sum(dtype=float) for p in (means, copied))
        return {
            "error_rise": float((other - own) / (own + 1e-3 * len(means))),
            "agreement": float((means.argmax(1) == copied.argmax(1)).mean()),
        }

    def guesses(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(-1).float()

    def random_residuals(self, outputs: Tensor) -> Tensor:
        drawn = self.guesses(outputs - torch.empty_like(outputs).exponential_().log())
        return self.means(outputs) - self.ideal(drawn)
