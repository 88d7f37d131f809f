"""AGATa in one launch: score a row's columns, select some, corrupt them.

One program owns one row. Beyond what `scores.py` reads, it loads F values, each from x, a donor or
the fill, and writes F values and F bytes of mask. Scores and ranks stay in registers.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tabaug.backends.codes import Mode, Stream
from tabaug.kernels.launch import launch, strided
from tabaug.kernels.philox import philox, random_score
from tabaug.kernels.scores import row_lanes, row_scores, score_sources, tiling
from tabaug.kernels.tiles import cells, offset

MASK = tl.constexpr(Mode.MASK.value)
CUTMIX = tl.constexpr(Mode.CUTMIX.value)
DYNAMIC = tl.constexpr(Mode.DYNAMIC.value)
MODE_STREAM = tl.constexpr(Stream.MODE.value)
SCORE_STREAM = tl.constexpr(Stream.SCORES.value)
DONOR_STREAM = tl.constexpr(Stream.DONORS.value)
LAST = tl.constexpr(2**31 - 1)  # the key of NaN and of padding, which then loses on its column


@triton.jit
def _sort_keys(scores, sign):
    """Integers in the order of sign * scores, with both zeros equal and NaN last."""
    bits = scores.to(tl.int32, bitcast=True)
    magnitude = bits & 0x7FFFFFFF
    return tl.where(magnitude > 0x7F800000, LAST, tl.where(bits < 0, -sign, sign) * magnitude)


@triton.jit
def _select(keys, count):
    """Marks the `count` lowest keys. Ties go to the lower column."""
    columns = tl.arange(0, keys.shape[0])
    if keys.shape[0] <= 64:  # a key is taken if fewer than `count` come before it
        packed = (keys.to(tl.int64) << 32) + columns
        chosen = tl.sum((packed[None, :] < packed[:, None]).to(tl.int32), 1) < count
    else:  # all pairs would spill, so find the last key taken, a bit at a time
        cut = tl.where(tl.sum((keys < 0).to(tl.int32)) < count, 0, -LAST - 1)
        for bit in range(31):
            trial = cut + (1 << (30 - bit))
            cut = tl.where(tl.sum((keys < trial).to(tl.int32)) < count, trial, cut)
        spare = count - tl.sum((keys < cut).to(tl.int32))
        chosen = (keys < cut) | ((keys == cut) & (tl.cumsum((keys == cut).to(tl.int32)) <= spare))
    return chosen


@triton.jit
def _below(word, bound):
    """A random uint32 scaled to [0, bound)."""
    return (word.to(tl.uint64) * tl.cast(bound, tl.uint64) >> 32).to(tl.int64)


@triton.jit
def _replacements(fill, value, donors, n_donors, skip_own_row, mode, seed, row, columns, wanted):
    mode = tl.where(mode == DYNAMIC, _below(philox(seed, 0, 0, MODE_STREAM), 3), mode)
    words = philox(seed, row, tl.where(mode == CUTMIX, 0, columns), DONOR_STREAM)
    donor = _below(words, n_donors - skip_own_row) + skip_own_row * (row + 1)
    donor = tl.where(donor < n_donors, donor, donor - n_donors)
    donated = cells(donors, donor, columns)
    if fill is None:
        new = tl.where(mode == MASK, value, tl.load(donated, wanted))
    else:
        new = tl.load(tl.where(mode == MASK, fill[0] + offset(columns, fill[1]), donated), wanted)
    return new


@triton.jit(do_not_specialize=["count", "sign", "mode", "n_donors", "skip_own_row"])
def _corrupt(
    x, out, mask, source, k, scale, count, sign, mode,
    fill, value, donors, n_donors, skip_own_row, seed,
    FEATURES: tl.constexpr, SHAPE: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    inside = columns < FEATURES
    if source is None:
        keys = sign * random_score(seed, row, columns, SCORE_STREAM)
    elif SHAPE is None:
        keys = _sort_keys(tl.load(cells(source, row, columns), inside).to(tl.float32), sign)
    else:
        keys = _sort_keys(row_scores(source, k, scale, row, SHAPE, TILE, LANES), sign)
    chosen = _select(tl.where(inside, keys, LAST), count) & inside

    new = _replacements(
        fill, value, donors, n_donors, skip_own_row, mode, seed, row, columns, chosen
    )
    old = tl.load(cells(x, row, columns), inside)
    tl.store(cells(out, row, columns), tl.where(chosen, new, old), inside)
    tl.store(mask + row * FEATURES + columns, chosen, inside)


def corrupt(
    x: Tensor,
    out: Tensor,
    scores: Tensor | None,
    attention: Tensor | None,
    q: Tensor | None,
    k: Tensor | None,
    scale: float,
    count: int,
    reverse: bool,
    mode: int,
    fill: Tensor | float,
    donors: Tensor,
    skip_own_row: bool,
    seed: Tensor,
) -> Tensor:
    rows, features = x.shape
    source = attention if q is None else q
    if source is None:
        lanes = row_lanes(features)
        sources: tuple[Any, Any] = None if scores is None else strided(scores), None
        warps = min(max(1, lanes // 256), 16)
        options = {"SHAPE": None, "TILE": None, "LANES": lanes, "num_warps": warps}
    else:
        sources = score_sources(source, k)
        tokens = (source if k is None else k).shape[2]
        options = tiling(source.shape[1:], tokens, tokens - features, k is not None)
    mask = x.new_empty(rows, features, dtype=torch.bool)
    fills = (None, fill) if isinstance(fill, float) else (strided(fill), None)
    launch(
        _corrupt, rows, x, strided(x), strided(out), mask, *sources, scale,
        count, -1 if reverse else 1, mode,
        *fills, strided(donors), donors.shape[0], int(skip_own_row), seed,
        features, **options,
    )  # fmt: skip
    return mask
