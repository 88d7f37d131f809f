"""The k nearest points to each query.

One program owns a tile of queries, and reads every point once. It keeps each query's best k in
registers, with distance and index packed into one integer, so that ties go to the lower index.
Distances exist only as tiles.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tabaug.kernels.launch import MIN_DOT, block, ceil_div, launch, strided
from tabaug.kernels.tiles import inner_products, offset, steps, store_tile

ROWS, POINTS = tl.constexpr(32), tl.constexpr(64)
FARTHEST = tl.constexpr(2**63 - 1)


@triton.jit(do_not_specialize=["n_queries", "n_points"])
def _search(
    queries, points, query_squares, point_squares, distances, indices, n_queries, n_points,
    WIDTH: tl.constexpr, CHUNK: tl.constexpr, K: tl.constexpr, SLOTS: tl.constexpr,
):  # fmt: skip
    rows, slots = offset(tl.program_id(0), ROWS) + tl.arange(0, ROWS), tl.arange(0, SLOTS)
    own = tl.load(query_squares + rows, rows < n_queries, other=0.0)
    # All keys differ, so that the worst is in one slot. A slot past K is never the worst.
    empty = tl.where(slots < K, FARTHEST - 1 - slots.to(tl.int64), -1)
    best = tl.zeros((ROWS, SLOTS), tl.int64) + empty[None, :]
    for first in steps(0, n_points, POINTS):
        others = first + tl.arange(0, POINTS)
        squares = tl.load(point_squares + others, others < n_points, other=0.0)
        products = inner_products(queries, rows, n_queries, points, others, n_points, WIDTH, CHUNK)
        gaps = tl.abs(tl.maximum(own[:, None] + squares[None, :] - 2 * products, 0.0))
        keys = gaps.to(tl.int32, bitcast=True).to(tl.int64) << 32 | others.to(tl.int64)[None, :]
        keys = tl.where((others < n_points)[None, :], keys, FARTHEST)
        nearest, worst = tl.min(keys, 1), tl.max(best, 1)
        while tl.max((nearest < worst).to(tl.int32)) > 0:  # seldom, after the first tiles
            best = tl.where(best == worst[:, None], tl.minimum(nearest, worst)[:, None], best)
            keys = tl.where(keys == nearest[:, None], FARTHEST, keys)
            nearest, worst = tl.min(keys, 1), tl.max(best, 1)
    best = tl.sort(tl.where((slots < K)[None, :], best, FARTHEST), 1)
    found = (best >> 32).to(tl.int32).to(tl.float32, bitcast=True)
    store_tile((distances, K, 1), rows, n_queries, slots, K, found)
    store_tile((indices, K, 1), rows, n_queries, slots, K, best & 0x7FFFFFFF)


def neighbours(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    n_queries, width = queries.shape
    distances = queries.new_empty(n_queries, k)
    indices = queries.new_empty(n_queries, k, dtype=torch.int64)
    squares = ((own * own).sum(1) for own in (queries, points))
    args = strided(queries), strided(points), *squares, distances, indices, n_queries, len(points)
    sizes = {"WIDTH": width, "CHUNK": block(width, MIN_DOT, 32), "K": k, "SLOTS": block(k, 2)}
    launch(
        _search, ceil_div(n_queries, ROWS.value), queries, *args, **sizes, num_warps=4, num_stages=1
    )
    return distances, indices
