"""Noticing a column whose later cells the model cannot use, though it could in training."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc

from tabaug.messages import listing, warn
from tabaug.tables.kinds import Categorical, Column, Text

_LEAST_RISE = 0.3
_LEAST_USUAL_SHARE = 0.02
_MOST_CHANCE = 1e-5


class Misfits:
    """Counts the cells that are missing or out of bounds, over any number of chunks.

    Args:
        sources: for each encoded column, the index in `columns` of the one that it comes from.
        ranges: [numbers, 2]: the least and the greatest of each number in training.
        n_rows: of training.
    """

    def __init__(
        self, columns: Sequence[Column], sources: Sequence[int], ranges: np.ndarray, n_rows: int
    ) -> None:
        self._columns = [columns[j] for j in sources]
        self._judged = np.zeros(len(sources), dtype=bool)
        self._judged[np.unique(sources, return_index=True)[1]] = True  # a date's first part alone
        self._is_imputed = self._judged & [
            column.n_numbers > 0 and not column.missing and not isinstance(column, Text)
            for column in self._columns
        ]
        bounds = [column.bounds(*own) for column, own in zip(self._columns, ranges, strict=False)]
        bounds += [
            (1, len(column.categories) if isinstance(column, Categorical) else np.inf)
            for column in self._columns[len(ranges) :]
        ]
        self._low, self._high = np.array(bounds).T
        # A new row passes either end of the range once in n. It has an unknown category as often as
        # a training row was alone in its own (Good 1953), and at most one row of each category was.
        # The rows of dropped categories were unknown in training already.
        usual = [
            (column.missing, max((2, *column.cardinalities)) + getattr(column, "dropped_rows", 0))
            for column in self._columns
        ]
        self._usual = (np.array(usual).T / max(1, n_rows)).clip(max=1)
        self.counts, self.n_rows = np.zeros((2, len(sources)), dtype=np.int64), 0

    def fresh(self) -> Misfits:
        """A copy that has counted nothing."""
        fresh = copy.copy(self)
        fresh.counts, fresh.n_rows = np.zeros_like(self.counts), 0
        return fresh

    def count(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """What to add to `counts` for some rows, as unscaled `blocks` [N, F] of all columns in turn."""
        counts, start = np.zeros_like(self.counts), 0
        for block in blocks:
            own, start = slice(start, start + block.shape[1]), start + block.shape[1]
            outside = (block < self._low[own]) | (block > self._high[own])
            for i, found in enumerate((np.isnan(block), outside)):
                if found.any():
                    counts[i, own] = np.count_nonzero(found, axis=0)
        return counts

    def say(self) -> None:
        """Warn about each column at most once."""
        if not self.counts.any():
            return
        has_drifted = self._warn_about_drift()
        indices = np.flatnonzero((self.counts[0] > 0) & self._is_imputed & ~has_drifted)
        if len(indices):
            # With no count in the text, Python's default filter shows it once for repeated calls.
            columns = [self._columns[j] for j in indices]
            description = max((column.describe_missing() for column in columns), key=len)
            warn(
                f"Values in {listing([column.name for column in columns], 30)} are {description}, "
                "and none was in training. Each is read as its column's median."
            )

    def _warn_about_drift(self) -> np.ndarray:
        """Warn where such cells are far more frequent than in training. Return a mask of where."""
        if self.counts.sum() < _LEAST_RISE * self.n_rows:
            return np.zeros_like(self._judged)
        counts, usual = (np.vstack([own, own.sum(axis=0)]) for own in (self.counts, self._usual))
        shares = counts / max(1, self.n_rows)
        chances = bdtrc(counts - 1, self.n_rows, usual.clip(_LEAST_USUAL_SHARE, 1))
        amiss = (shares >= usual + _LEAST_RISE) & (chances < _MOST_CHANCE) & self._judged
        for j in np.flatnonzero(amiss.any(axis=0)):
            column = self._columns[j]
            missing = (
                f"{shares[0, j]:.0%} of its cells are {column.describe_missing()}, "
                f"against {usual[0, j]:.0%} then"
            )
            outside = f"{shares[1, j]:.0%} of its cells are {column.out_of_bounds}"
            found = [(missing, outside)[i] for i in (0, 1) if amiss[i, j]] or [missing, outside]
            warn(f"Column {column.name!r} is not as it was in training: {'; '.join(found)}.")
        return amiss.any(axis=0)
