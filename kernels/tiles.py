"""Device functions for tiles of strided tensors, which arrive as (pointer, *strides).

Offsets are 64-bit. The two places where the interpreter needs other code are both here.
"""

import operator
from collections.abc import Iterator
from typing import Any

import triton
import triton.language as tl
from triton.language.target_info import is_hip

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
LOG2_E = tl.constexpr(1.4426950408889634)  # softmaxes work in base 2, which the hardware has
LOWEST = tl.constexpr(-3.4028234663852886e38)  # of fp32


def _interpreted_steps(start: Any, stop: Any, step: int) -> Iterator[Any]:
    while start < stop:
        yield start
        start = start + operator.index(step)


# A loop to a run-time bound. The compiler pipelines only `for` loops, and the interpreter's own
# `range` does not take such a bound in every release.
steps: Any = _interpreted_steps if INTERPRETED else tl.range


@triton.jit
def dot(a, b, total):
    """total + a @ b on tensor cores. fp32 takes three TF32 products, to keep its precision.

    AMD's matrix cores multiply fp32 as it is.
    """
    if INTERPRETED:  # it multiplies bf16 values as if they were integers
        a, b = a.to(tl.float32), b.to(tl.float32)
    if a.dtype == tl.float32:
        total = tl.dot(a, b, total, input_precision="ieee" if is_hip() else "tf32x3")
    else:
        total = tl.dot(a, b, total)
    return total


@triton.jit
def offset(index, stride):
    return tl.cast(index, tl.int64) * stride


@triton.jit
def matrix_at(batch, i, j):
    """batch[i, j], of a tensor with four dimensions."""
    return batch[0] + offset(i, batch[1]) + offset(j, batch[2]), batch[3], batch[4]


@triton.jit
def cells(matrix, rows, columns):
    """Pointers to matrix[rows, columns], where the indices broadcast."""
    return matrix[0] + offset(rows, matrix[1]) + offset(columns, matrix[2])


@triton.jit
def load_tile(matrix, rows, n_rows, columns, n_columns):
    """[len(rows), len(columns)], with zeros past the matrix's edges."""
    inside = (rows < n_rows)[:, None] & (columns < n_columns)[None, :]
    return tl.load(cells(matrix, rows[:, None], columns[None, :]), inside, other=0.0)


@triton.jit
def store_tile(matrix, rows, n_rows, columns, n_columns, tile):
    inside = (rows < n_rows)[:, None] & (columns < n_columns)[None, :]
    tl.store(cells(matrix, rows[:, None], columns[None, :]), tile, inside)


@triton.jit
def inner_products(a, a_rows, n_a, b, b_rows, n_b, WIDTH: tl.constexpr, CHUNK: tl.constexpr):
    """a[a_rows] @ b[b_rows].T in fp32, CHUNK columns at a time."""
    total = tl.zeros((a_rows.shape[0], b_rows.shape[0]), tl.float32)
    for start in range(0, WIDTH, CHUNK):
        columns = start + tl.arange(0, CHUNK)
        left = load_tile(a, a_rows, n_a, columns, WIDTH)
        total = dot(left, tl.trans(load_tile(b, b_rows, n_b, columns, WIDTH)), total)
    return total


@triton.jit
def softmax_step(logits, peak, mass, gain=1.0):
    """Folds a tile of logits into each row's running maximum and sum of exponentials.

    Returns them, then the tile's exponentials and the factor that rescales earlier ones. The positive
    `gain` takes a logit to base 2. It comes after the subtraction, since the compiler would fuse the
    two, and an exact product less a rounded peak is far from 0 when both are huge.
    """
    new_peak = tl.maximum(peak, tl.max(logits, 1))
    weights = tl.exp2((logits - new_peak[:, None]) * gain)
    decay = tl.exp2((peak - new_peak) * gain)
    return new_peak, mass * decay + tl.sum(weights, 1), weights, decay


@triton.jit
def softmax_start(ROWS: tl.constexpr):
    """The peak starts finite, so that a row of -inf adds nothing rather than NaN."""
    return tl.full((ROWS,), LOWEST, tl.float32), tl.zeros((ROWS,), tl.float32)
