"""A value becomes the normal score of its rank in the training column, or a mix with its z-score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from tabaug.tables.cells import spread
from tabaug.tables.shift import shifted_columns

N_KNOTS = 64
SAMPLE_ROWS = 100_000
LIMIT = 4.0
"""Scaled values lie within this many standard deviations of zero."""
_MOST_MERGED = 0.05


class Scaling(NamedTuple):
    """A piecewise linear map for each of F columns.

    Attributes:
        knots, levels: float64 [F, K], non-decreasing along a row. Equal knots have equal levels:
            the score of their mid-rank.
        rounded: [F]: the columns whose values are first rounded to float32, so that a float32 copy
            of a table scales to the same bits. They are those whose order survives that.
    """

    knots: np.ndarray
    levels: np.ndarray
    rounded: np.ndarray

    @classmethod
    def fit(cls, block: np.ndarray, z_share: float = 0.0) -> Scaling:
        """Learns from the columns of `block` [N, F]. The z-score has `z_share` in a level."""
        is_long = len(block) > SAMPLE_ROWS
        rows = spread(len(block), SAMPLE_ROWS) if is_long else slice(None)
        sample = np.array(block[rows].T, order="C")
        sample[np.isinf(sample)] = np.nan
        sample.sort(axis=1)  # NaN goes last.
        counts = np.maximum(1, sample.shape[1] - np.isnan(sample).sum(axis=1, keepdims=True))
        # Knots evenly spaced in score crowd into the tails, so an outlier has a segment to itself.
        reach = -ndtri(0.5 / counts)
        ranks = (ndtr(reach * np.linspace(-1, 1, N_KNOTS)) * counts).astype(np.intp)
        knots = np.take_along_axis(sample, np.minimum(ranks, counts - 1), axis=1)
        if is_long:  # The sample can miss a rare value, which would then be lost.
            finite = np.where(np.isinf(block), np.nan, block) if np.isinf(block).any() else block
            knots[:, 0], knots[:, -1] = np.fmin.reduce(finite), np.fmax.reduce(finite)
            knots = np.fmax.accumulate(knots, axis=1)

        rounded = np.ones(len(knots), dtype=bool)
        if sample.dtype != np.float32:
            rounded = _kept(knots, 0) & _kept(sample, _MOST_MERGED)
            sample[rounded], knots[rounded] = _single(sample[rounded]), _single(knots[rounded])
        twice_ranks = np.array(
            [
                column.searchsorted(at, "left") + column.searchsorted(at, "right")
                for column, at in zip(sample, knots, strict=True)
            ]
        )
        levels = ndtri(twice_ranks / (2 * counts)).clip(-LIMIT, LIMIT)
        if z_share:
            scores = _z_scores(knots, sample, counts)
            levels = np.where(np.isnan(scores), levels, levels + z_share * (scores - levels))
        empty = np.isnan(knots)
        return cls(np.where(empty, 0, knots).astype(float), np.where(empty, 0, levels), rounded)

    @classmethod
    def of_tables(cls, blocks: Sequence[np.ndarray], z_share: float) -> Scaling:
        """Learns from all `blocks`, but a column that lies elsewhere in the others from the first."""
        if len(blocks) == 1:
            return cls.fit(blocks[0], z_share)
        first, block = blocks[0], np.concatenate(blocks)
        scaling, shifted = cls.fit(block, z_share), shifted_columns(first, block[len(first) :])
        if shifted.any():
            for whole, part in zip(scaling, cls.fit(first[:, shifted], z_share), strict=True):
                whole[shifted] = part
        return scaling

    @classmethod
    def joined(cls, parts: Sequence[Scaling]) -> Scaling:
        none = cls(np.empty((0, N_KNOTS)), np.empty((0, N_KNOTS)), np.empty(0, dtype=bool))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def round(self, block: np.ndarray) -> np.ndarray:
        """`block` [N, F] as the knots know it."""
        if block.dtype == np.float32 or not self.rounded.any():
            return block
        if self.rounded.all():
            return _single(block)
        block = block.astype(np.float64, order="K")
        block[:, self.rounded] = _single(block[:, self.rounded])
        return block

    def scale(self, block: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Maps a rounded `block` [N, F] into the float32 rows of `out`, in float64 arithmetic.

        NaN stays NaN, and a value beyond the outer knots, infinity included, gets the outer level.
        """
        import torch  # `tabaug inspect` does without it.

        from tabaug.backends import reference, support

        if support.automatic("cpu") == "native":
            from tabaug.backends import native

            native.interpolate(out, block, self.knots, self.levels)
        else:
            given = (np.array(own, np.float64) for own in (block, self.knots, self.levels))
            out[:] = reference.interpolate(*map(torch.from_numpy, given))
        return out


def _z_scores(knots: np.ndarray, sample: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Bent to stay within LIMIT. The ends of the sorted `sample` are trimmed, so no outlier has a say.

    They are NaN for a column that is then constant, or too large to square.
    """
    trimmed = np.minimum(1 + counts // 200, (counts - 1) // 2)
    low, high = (np.take_along_axis(sample, at, 1) for at in (trimmed, counts - 1 - trimmed))
    with np.errstate(all="ignore"):
        span = high.astype(float) - low
        shares = ((sample - low.astype(float)) / span).clip(0, 1)
        mean = np.nansum(shares, 1, keepdims=True) / counts
        deviation = np.sqrt(np.nansum(np.square(shares - mean), 1, keepdims=True) / counts)
        scores = (((knots - low.astype(float)) / span - mean) / deviation).clip(-1e3, 1e3)
        return np.where((span > 0) & (span < np.inf), scores / np.hypot(1, scores / LIMIT), np.nan)


def _single(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        return values.astype(np.float32)


def _kept(rows: np.ndarray, most_merged: float) -> np.ndarray:
    """Which of the sorted `rows` [F, N] stay finite and keep their distinct values in float32."""
    single = _single(rows)
    n_steps, n_left = ((own[:, 1:] > own[:, :-1]).sum(axis=1) for own in (rows, single))
    return (n_left >= (1 - most_merged) * n_steps) & ~np.isinf(single).any(axis=1)
