"""What the labels say of a row's categories, texts and date, as numbers beside its encoded cells.

This is how a fitted model stores and applies them. `recipes/default/statistics.py` learns them.
Where there is an `xp`, it is NumPy, or torch for an exported model.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

type Raw = Mapping[int, Any]
"""For some encoded columns, what encoding loses: a text's terms [N, V], or an unscaled time [N]."""


@dataclass(frozen=True)
class Statistic:
    """Some numbers for each row, from the encoded columns `columns`. It belongs to the first."""

    columns: tuple[int, ...]

    @property
    def width(self) -> int:
        raise NotImplementedError

    def __call__(self, x: Any, raw: Raw, xp: Any = np) -> Any:
        """Encoded rows [N, F] -> [N, width]."""
        raise NotImplementedError


@dataclass(frozen=True)
class Lookup(Statistic):
    """A row of `values` for each of the sorted `keys`, and a last row for any other."""

    keys: np.ndarray
    values: np.ndarray

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __call__(self, x: Any, raw: Raw, xp: Any = np) -> Any:
        return self.of_keys(keys_of(x, self.columns, xp), xp)

    def of_keys(self, wanted: Any, xp: Any = np) -> Any:
        keys, values = xp.asarray(self.keys), xp.asarray(self.values)
        places = xp.searchsorted(keys[:-1], wanted)
        return values[xp.where(keys[places] == wanted, places, len(keys))]


@dataclass(frozen=True)
class Regression(Statistic):
    """A linear function of a text's terms, by `factors` [terms, width]."""

    factors: np.ndarray

    @property
    def width(self) -> int:
        return self.factors.shape[1]

    def __call__(self, x: Any, raw: Raw, xp: Any = np) -> Any:
        return raw[self.columns[0]] @ self.factors


@dataclass(frozen=True)
class Trend(Statistic):
    """A straight line in time for each target, which is 0 at `centre` and level beyond `bounds`.

    A missing time gets 0, and so does a placeholder, which lies `reach` times their span away.
    """

    slopes: np.ndarray
    centre: float
    bounds: Sequence[float]
    reach: float = 4.0

    @property
    def width(self) -> int:
        return len(self.slopes)

    def __call__(self, x: Any, raw: Raw, xp: Any = np) -> Any:
        times, (low, high) = raw[self.columns[0]], self.bounds
        is_real = abs(times - self.centre) < self.reach * (high - low)
        offsets = xp.where(is_real, times.clip(low, high) - self.centre, 0)
        return offsets[:, None] * xp.asarray(self.slopes)


def keys_of(x: Any, columns: Sequence[int], xp: Any = np) -> Any:
    """int64 [N]: a number for each category of one column, or for each pair of two."""
    return sum(xp.asarray(x[:, j], dtype=xp.int64) * 2 ** (32 * i) for i, j in enumerate(columns))


def owners(statistics: Sequence[Statistic]) -> dict[str, tuple[int, ...]]:
    """The `statistics` and `trends` of a `Layout`, where any trend comes last."""
    return {
        name: tuple(
            own.columns[0]
            for own in statistics
            if isinstance(own, Trend) == is_trend
            for _ in range(own.width)
        )
        for name, is_trend in (("statistics", False), ("trends", True))
    }
