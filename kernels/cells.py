"""Each member's features for encoded rows, and their gradients. Features lie as [member][feature][row].

Forward, one program owns 64 rows of one member's column: it reads 4 bytes a row, and writes 4 for each
feature. Backward, it owns all rows of that column, and so all that the column's gradients add to.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tabaug.kernels.launch import block, ceil_div, launch, strided
from tabaug.kernels.tiles import LOWEST, offset, steps

ROWS = 64
SIZES = ["n_rows", "n_numeric", "n_periodic", "n_flags", "n_columns", "n_ties", "vocabulary"]
TURN = tl.constexpr(2 * math.pi)
TIES_AT_ONCE = tl.constexpr(32)


@triton.jit
def _column(x, rows, n_rows, member, column):
    where = x[0] + offset(rows, x[1]) + offset(member, x[2]) + offset(column, x[3])
    return tl.load(where, rows < n_rows, other=0.0)


@triton.jit
def _finite(cells):
    return tl.where(cells == cells, tl.minimum(tl.maximum(cells, LOWEST), -LOWEST), 0.0)


@triton.jit
def _cosine(turn):
    """Least-squares polynomials for half a turn each way. `tl.cos` keeps a stack for huge angles."""
    s = turn * turn
    tail = -85.4501386 + s * (60.1676231 + s * (-25.9675685 + s * 6.52861337))
    return 0.999999989 + s * (-19.7392045 + s * (64.9391174 + s * tail))


@triton.jit
def _sine(turn):
    s = turn * turn
    tail = -76.579674 + s * (41.2036821 + s * -12.2687614)
    return turn * (6.28318279 + s * (-41.3414193 + s * (81.5961374 + s * tail)))


@triton.jit
def _angles(values, frequency, phase, first, WAVES: tl.constexpr, N_WAVES: tl.constexpr):
    """[WAVES, rows], in turns, within half a turn of 0."""
    waves = tl.arange(0, WAVES)
    rates = tl.load(frequency + first + waves, waves < N_WAVES, other=0.0)[:, None]
    shifts = tl.load(phase + first + waves, waves < N_WAVES, other=0.0)[:, None]
    turns = rates * values[None, :] + shifts / TURN
    rest = turns - tl.floor(turns + 0.5)
    return tl.where(tl.abs(rest) > 0.5, 0.0, rest)  # a huge angle has no digits left


@triton.jit
def _find_ties(values, ties, n_ties, tolerance):
    """Each value's place among a column's `ties`, and whether it is that tie."""
    places = tl.zeros(values.shape, tl.int32)
    for start in steps(0, n_ties, TIES_AT_ONCE):
        index = start + tl.arange(0, TIES_AT_ONCE)
        some = tl.load(ties + index, index < n_ties, other=float("inf"))
        places += tl.sum((some[None, :] < (values - tolerance)[:, None]).to(tl.int32), 1)
    nearest = tl.load(ties + places, places < n_ties, other=float("inf"))
    return places, nearest <= values + tolerance


@triton.jit
def _find_vectors(codes, starts, index, n_categorical, vocabulary):
    """Each code's row of the table. No code leaves its column's part of it."""
    first = tl.minimum(tl.maximum(tl.load(starts + index), 0), vocabulary - 1)
    end = tl.load(starts + index + 1, index + 1 < n_categorical, other=vocabulary)
    last = tl.minimum(tl.maximum(end - 1, first), vocabulary - 1)
    return tl.minimum(first + tl.minimum(tl.maximum(codes, 0.0), 2.0**40).to(tl.int64), last)


@triton.jit
def _add_vectors(table, places, counts, slopes, n_rows, gain, WIDTH: tl.constexpr):
    """table[places] += gain * the WIDTH features at `slopes`, for the rows that count.

    Of the rows at one place, the first adds their sum. Atomic adds would round differently on each run.
    """
    lanes = tl.arange(0, places.shape[0])
    same = (places[:, None] == places[None, :]) & counts[None, :]
    leads = counts & (tl.min(tl.where(same, lanes[None, :], places.shape[0]), 1) == lanes)
    for e in range(WIDTH):
        slope = tl.load(slopes + offset(e, n_rows), counts, other=0.0)
        where = table + offset(places, WIDTH) + e
        before = tl.load(where, leads, other=0.0, volatile=True)
        sums = tl.sum(tl.where(same, slope[None, :], 0.0), 1)
        tl.debug_barrier()  # Several threads may hold a row, and all must read before one writes.
        tl.store(where, before + gain * sums, leads)
    tl.debug_barrier()  # Other threads may meet these places in the next rows.


@triton.jit(do_not_specialize=SIZES)
def _embed(
    out, x, scale, frequency, phase, mix, tie_vectors, table, ties, starts, with_missing,
    n_rows, n_numeric, n_periodic, n_flags, n_columns, n_ties, vocabulary, gain, tolerance,
    N_WAVES: tl.constexpr, WAVES: tl.constexpr, MIXES: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    """After a member's columns come its flags."""
    tiles, n_parts = tl.cdiv(n_rows, ROWS), n_columns + n_flags
    rows = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)
    column, member = tl.program_id(0) // tiles % n_parts, tl.program_id(0) // tiles // n_parts
    first_vector, inside = n_numeric + n_flags + n_periodic * MIXES, rows < n_rows
    out += offset(member, first_vector + (n_columns - n_numeric) * WIDTH) * n_rows + rows
    if column >= n_columns:
        flagged = tl.minimum(
            tl.maximum(tl.load(with_missing + column - n_columns), 0), n_columns - 1
        )
        cells = _column(x, rows, n_rows, member, flagged)
        flags = tl.where(cells == cells, 0.0, 1.0)
        tl.store(out + offset(n_numeric + column - n_columns, n_rows), flags, inside)
    elif column >= n_numeric:
        codes, index = _finite(_column(x, rows, n_rows, member, column)), column - n_numeric
        found = _find_vectors(codes, starts, index, n_columns - n_numeric, vocabulary)
        vectors = table + (offset(member, vocabulary) + found) * WIDTH
        for e in range(WIDTH):
            feature = out + offset(first_vector + index * WIDTH + e, n_rows)
            tl.store(feature, tl.load(vectors + e, inside), inside)
    else:
        values = _finite(_column(x, rows, n_rows, member, column))
        factor = tl.load(scale + offset(member, n_numeric) + column)
        tl.store(out + offset(column, n_rows), values * factor, inside)
        if column < n_periodic:
            own, waves = offset(member, n_periodic) + column, tl.arange(0, WAVES)
            cosines = _cosine(_angles(values, frequency, phase, own * N_WAVES, WAVES, N_WAVES))
            places, is_tied = _find_ties(values, ties + offset(column, n_ties), n_ties, tolerance)
            for k in range(MIXES):
                amounts = tl.load(mix + (own * MIXES + k) * N_WAVES + waves, waves < N_WAVES, 0.0)
                tied = tl.load(tie_vectors + (own * n_ties + places) * MIXES + k, is_tied, 0.0)
                mixed = tl.sum(amounts[:, None] * cosines, 0) * factor + gain * tied
                tl.store(
                    out + offset(n_numeric + n_flags + column * MIXES + k, n_rows), mixed, inside
                )


@triton.jit(do_not_specialize=SIZES)
def _embed_backward(
    d_scale, d_frequency, d_phase, d_mix, d_tie_vectors, d_table,
    grad, x, scale, frequency, phase, mix, ties, starts,
    n_rows, n_numeric, n_periodic, n_flags, n_columns, n_ties, vocabulary, gain, tolerance,
    N_WAVES: tl.constexpr, WAVES: tl.constexpr, MIXES: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, ALL_MIXES: tl.constexpr,
):  # fmt: skip
    """`d_tie_vectors` and `d_table` arrive as zeros."""
    column, member = tl.program_id(0) % n_columns, tl.program_id(0) // n_columns
    first_vector, lanes = n_numeric + n_flags + n_periodic * MIXES, tl.arange(0, ROWS)
    grad += offset(member, first_vector + (n_columns - n_numeric) * WIDTH) * n_rows
    if column >= n_numeric:
        index, vectors = column - n_numeric, d_table + offset(member, vocabulary) * WIDTH
        for start in steps(0, n_rows, ROWS):
            codes = _finite(_column(x, start + lanes, n_rows, member, column))
            found = _find_vectors(codes, starts, index, n_columns - n_numeric, vocabulary)
            features = grad + offset(first_vector + index * WIDTH, n_rows) + start + lanes
            _add_vectors(vectors, found, start + lanes < n_rows, features, n_rows, 1.0, WIDTH)
    else:
        own = offset(member, n_periodic) + column
        waves, mixes = tl.arange(0, WAVES), tl.arange(0, ALL_MIXES)
        has_wave = waves < tl.where(column < n_periodic, N_WAVES, 0)
        slots = (own * MIXES + mixes[:, None]) * N_WAVES + waves[None, :]
        has_slot = (mixes < MIXES)[:, None] & has_wave[None, :]
        amounts = tl.load(mix + slots, has_slot, other=0.0)
        by_scale, by_mix = tl.zeros((ROWS,), tl.float32), tl.zeros((ALL_MIXES, WAVES), tl.float32)
        by_phase, by_rate = tl.zeros((WAVES,), tl.float32), tl.zeros((WAVES,), tl.float32)
        for start in steps(0, n_rows, ROWS):
            rows = start + lanes
            values, inside = _finite(_column(x, rows, n_rows, member, column)), rows < n_rows
            by_scale += values * tl.load(grad + offset(column, n_rows) + rows, inside, other=0.0)
            if column < n_periodic:
                first = grad + offset(n_numeric + n_flags + column * MIXES, n_rows) + rows
                wanted = (mixes < MIXES)[:, None] & inside[None, :]
                slopes = tl.load(first[None, :] + offset(mixes, n_rows)[:, None], wanted, 0.0)
                angles = _angles(values, frequency, phase, own * N_WAVES, WAVES, N_WAVES)
                by_mix += tl.sum(slopes[:, None, :] * _cosine(angles)[None, :, :], 2)
                turning = tl.sum(amounts[:, :, None] * slopes[:, None, :], 0) * _sine(angles)
                by_phase -= tl.sum(turning, 1)
                by_rate -= tl.sum(turning * values[None, :], 1)
                places, is_tied = _find_ties(
                    values, ties + offset(column, n_ties), n_ties, tolerance
                )
                tied = d_tie_vectors + own * n_ties * MIXES
                _add_vectors(tied, places, is_tied & inside, first, n_rows, gain, MIXES)
        where = offset(member, n_numeric) + column
        factor = tl.load(scale + where)
        tl.store(d_scale + where, tl.sum(by_scale, 0) + tl.sum(tl.sum(amounts * by_mix, 1), 0))
        tl.store(d_mix + slots, factor * by_mix, has_slot)
        tl.store(d_phase + own * N_WAVES + waves, factor * by_phase, has_wave)
        tl.store(d_frequency + own * N_WAVES + waves, factor * TURN * by_rate, has_wave)


def _sizes(x: Tensor, weights: list[Tensor], missing: Tensor, *numbers: float) -> tuple[Any, ...]:
    """The kernels' arguments from `n_rows` to ROWS."""
    scale, _, _, mix, tie_vectors, table = weights
    (_, n_periodic, mixes, waves), (_, vocabulary, width) = mix.shape, table.shape
    columns = scale.shape[1], n_periodic, missing.shape[0], x.shape[2], tie_vectors.shape[2]
    return x.shape[0], *columns, vocabulary, *numbers, waves, block(waves), mixes, width, ROWS


def embed_cells(
    out: Tensor,
    x: Tensor,
    weights: list[Tensor],
    ties: Tensor,
    starts: Tensor,
    with_missing: Tensor,
    *numbers: float,
) -> None:
    (rows, members, columns), sizes = x.shape, _sizes(x, weights, with_missing, *numbers)
    programs = members * (columns + with_missing.shape[0]) * ceil_div(rows, ROWS)
    args = out, strided(x), *weights, ties, starts, with_missing, *sizes
    launch(_embed, programs, x, *args, num_warps=2)


def embed_cells_backward(
    gradients: list[Tensor],
    grad: Tensor,
    x: Tensor,
    weights: list[Tensor],
    ties: Tensor,
    starts: Tensor,
    with_missing: Tensor,
    *numbers: float,
) -> None:
    torch._foreach_zero_(gradients[4:])
    sizes = *_sizes(x, weights, with_missing, *numbers), block(weights[3].shape[2])
    args = *gradients, grad, strided(x), *weights[:4], ties, starts, *sizes
    launch(_embed_backward, x.shape[1] * x.shape[2], x, *args, num_warps=4)
