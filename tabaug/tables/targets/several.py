"""All the targets of one model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tabaug.messages import naming
from tabaug.tables.targets.classes import Classes
from tabaug.tables.targets.quantity import Amount, Quantity
from tabaug.tables.targets.target import Target

_BY_NAME: dict[str, type[Target]] = {"Classes": Classes, "Quantity": Quantity, "Amount": Amount}


class Targets:
    """T targets, whose outputs lie side by side.

    Its methods are those of `Target`, for `outputs` [..., width] and `y` [..., T]. With several
    targets, NaN in `y` is a missing label, whose loss and residuals are 0.
    """

    def __init__(self, *targets: Target) -> None:
        self._targets, self.width = targets, sum(target.width for target in targets)
        # Neighbours of one kind and width share each call, so a hundred labels take no longer.
        runs = [list(run) for _, run in groupby(targets, lambda own: own.form)]
        self._runs = [(run[0], len(run)) for run in runs]

    @classmethod
    def fit(cls, kind: type[Target], columns: Mapping[str, Any]) -> Self:
        targets = []
        for name, y in columns.items():
            with naming(len(columns) > 1 and f"Column {name!r}"):
                targets.append(kind.fit(y, name))
        return cls(*targets)

    def __len__(self) -> int:
        return len(self._targets)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._targets)

    def __getitem__(self, index: int) -> Any:
        return self._targets[index]

    def encode(self, columns: Iterable[Any], is_present: np.ndarray) -> Tensor:
        """float32 [N, T]. Each of `columns` has the values of the rows where `is_present` [N, T]."""
        encoded = np.full(is_present.shape, np.nan, np.float32)
        for index, (target, y) in enumerate(zip(self, columns, strict=True)):
            if len(y):
                encoded[is_present[:, index], index] = target.encode(y)
        return torch.from_numpy(encoded)

    def decode(self, guesses: np.ndarray) -> np.ndarray:
        """[N, T] -> the user's values, as [N] if there is one target."""
        columns = [target.decode(own) for target, own in zip(self, guesses.T, strict=True)]
        kinds = {column.dtype.kind for column in columns}
        if len(kinds) > 1 and not kinds <= set("biuf"):  # or NumPy would make words of numbers
            columns = [column.astype(object) for column in columns]
        return np.stack(columns, axis=1) if len(columns) > 1 else columns[0]

    def suffix(self, target: Target) -> str:
        """What ends the names of that target's outputs: nothing, if it is the only one."""
        return f"_{target.name}" if len(self) > 1 else ""

    def apart(self, means: np.ndarray) -> list[np.ndarray]:
        """[N, width] -> each target's part."""
        return np.split(means, np.cumsum([target.width for target in self])[:-1], axis=1)

    def suited_to(self, y: Tensor) -> Targets:
        pairs = zip(self, y.T, strict=True)
        return Targets(*(target.suited_to(column[~column.isnan()]) for target, column in pairs))

    def strata(self, y: np.ndarray, least: int) -> np.ndarray:
        """Those of the target with the fewest labels, which a random split would spread worst."""
        index = int(np.isnan(y).sum(0).argmax())
        return self[index].strata(y[:, index], least)

    def essentials(self, y: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """The rows that are essential to any target."""
        is_essential = np.zeros(len(y), dtype=bool)
        for target, column in zip(self, y.T, strict=True):
            if len(rows := np.flatnonzero(~np.isnan(column))):
                is_essential[rows] |= target.essentials(column[rows], parts[rows])
        return is_essential

    def state(self) -> list[dict[str, Any]]:
        return [{"class": type(target).__name__, "state": target.state()} for target in self]

    @classmethod
    def from_state(cls, state: list[dict[str, Any]]) -> Self:
        return cls(*(_BY_NAME[own["class"]].from_state(own["state"]) for own in state))

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """[..., T]."""
        if len(self) == 1:  # No label is missing, so a training step needs no mask.
            return self[0].losses(outputs[..., None, :], y)
        parts = self._each([outputs], [y.nan_to_num()])
        return _joined([own.losses(*pair) for own, *pair in parts]).masked_fill(y.isnan(), 0)

    def soft_losses(self, outputs: Tensor, means: Tensor) -> Tensor:
        """[..., T]."""
        return _joined([own.soft_losses(*pair) for own, *pair in self._each([outputs, means])])

    def log_likelihoods(self, total_losses: Tensor, n_rows: Tensor) -> Tensor:
        """Both [..., T] -> the same."""
        parts = self._each([], [total_losses, n_rows])
        return _joined([own.log_likelihood(*pair) for own, *pair in parts])

    def guesses(self, outputs: Tensor) -> Tensor:
        """[..., T]."""
        return _joined([own.guesses(part) for own, part in self._each([outputs])])

    def doubts(self, outputs: Tensor, shares: Tensor) -> Tensor:
        """Several networks' outputs [B, M, width] -> the mean over the targets [B]."""
        parts = self._each([outputs])
        each = [own.doubts(own.means(part).transpose(1, 2), shares) for own, part in parts]
        return _joined(each).mean(1)

    def ideal(self, y: Tensor) -> Tensor:
        """[..., width], NaN for a missing label."""
        return self._map_labels(lambda target, labels: target.ideal(labels), y)

    def for_least_squares(self, y: Tensor) -> Tensor:
        """[..., width], NaN for a missing label."""
        return self._map_labels(lambda target, labels: target.for_least_squares(labels), y)

    def means(self, outputs: Tensor) -> Tensor:
        return self._map(lambda own, part: own.means(part), outputs)

    def from_least_squares(self, fitted: Tensor, power: float) -> Tensor:
        return self._map(lambda own, part: own.from_least_squares(part, power), fitted)

    def random_residuals(self, outputs: Tensor) -> Tensor:
        return self._map(lambda own, part: own.random_residuals(part), outputs)

    def residuals(self, outputs: Tensor, y: Tensor) -> Tensor:
        """[..., width]. Their sum of squares is the squared error, or for classes the Brier score."""
        ideal = self.ideal(y)
        return (self.means(outputs) - ideal).masked_fill(ideal.isnan(), 0)

    def pool(self, outputs: Tensor, shares: Tensor, floor: float) -> Tensor:
        """Several networks' outputs [..., M, width] -> those of their mean, by `shares` [..., M]."""
        # `sum` would round a row differently by its place in the batch.
        means = (self.means(outputs) * shares[..., None]).cumsum(-2)[..., -1, :]
        return self._map(lambda own, part: own.from_means(part, floor), means)

    def scaled(self, outputs: Tensor, factors: Tensor) -> Tensor:
        """Each target's outputs times its one of `factors` [..., T]."""
        pairs = self._each([outputs], [factors])
        return _joined([(part * own[..., None]).flatten(-2) for _, part, own in pairs])

    def _map(self, function: Callable[[Target, Tensor], Tensor], outputs: Tensor) -> Tensor:
        return _joined([function(own, part).flatten(-2) for own, part in self._each([outputs])])

    def _map_labels(self, function: Callable[[Target, Tensor], Tensor], y: Tensor) -> Tensor:
        parts = [
            function(target, labels.nan_to_num()).masked_fill(labels.isnan()[..., None], torch.nan)
            for target, labels in self._each([], [y])
        ]
        return _joined([part.flatten(-2) for part in parts])

    def _each(self, wide: Sequence[Tensor], narrow: Sequence[Tensor] = ()) -> Iterator[Any]:
        """For each run of n targets: one of them, then its part [..., n, width] of each of `wide`,
        then its part [..., n] of each of `narrow`."""
        counts = [n for _, n in self._runs]
        widths = [n * target.width for target, n in self._runs]
        parts = [_split(t, widths) for t in wide], [_split(t, counts) for t in narrow]
        for i, (target, n) in enumerate(self._runs):
            outputs = (own[i].unflatten(-1, (n, target.width)) for own in parts[0])
            yield target, *outputs, *(own[i] for own in parts[1])


def _split(tensor: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    return tensor.split(sizes, dim=-1) if len(sizes) > 1 else [tensor]


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]
