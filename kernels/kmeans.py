"""Lloyd's k-means in every column subset at once, in one launch.

One program owns a span of rows of one subset, which it first gathers into contiguous points. Each
step reads those points twice, to assign them and to sum each cluster. The subset's programs then wait
for each other, and each adds up everyone's sums into centroids of its own. The last step sums whole
rows of x instead, for the centres. Distances exist only as tiles.
"""

from functools import cache
from math import isqrt
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.target_info import is_hip

from tabaug.kernels.launch import (
    MIN_DOT,
    block,
    card,
    ceil_div,
    launch,
    multiprocessors,
    strided,
)
from tabaug.kernels.spans import add_spans, share_of, wait_for_all
from tabaug.kernels.tiles import (
    INTERPRETED,
    cells,
    inner_products,
    load_tile,
    offset,
    steps,
    store_tile,
)

CLUSTERS = tl.constexpr(16)
SPANS = tl.constexpr(8)  # whose sums are loaded at once
LONG = 2**17  # from this many rows on, narrow subsets take taller tiles


@triton.jit
def _gather(x, rows, wanted, columns, known):
    inside = wanted[:, None] & known[None, :]
    return tl.load(cells(x, rows[:, None], columns[None, :]), inside, other=0.0).to(tl.float32)


@triton.jit
def _shifted(values, origin):
    """A cell that is not finite goes to the origin, so that it cannot poison a centroid."""
    return tl.where(tl.abs(values) < float("inf"), values - origin[None, :], 0.0)


@triton.jit
def _origin(sample, wanted):
    """Each column's value nearest its mean.

    Subtracting it keeps a common offset out of the products. Unlike the mean itself, it is not
    dragged away by an outlier, and leaves integers exact, so that their ties stay ties.
    """
    usable = wanted[:, None] & (tl.abs(sample) < float("inf"))
    count = tl.sum(usable.to(tl.int32), 0)
    mean = tl.sum(tl.where(usable, sample, 0.0), 0) / tl.maximum(count, 1)
    gaps = tl.where(usable, tl.abs(sample - mean[None, :]), float("inf"))
    nearest = usable & (gaps == tl.min(gaps, 0)[None, :])
    return tl.where(count > 0, tl.max(tl.where(nearest, sample, -float("inf")), 0), 0.0)


@triton.jit
def _start(
    x, subsets, init, subset, points, centroids, begin, n_own, n_rows,
    F: tl.constexpr, W: tl.constexpr, PADDED: tl.constexpr, C: tl.constexpr,
    ROWS: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Gathers the span's points, and the starting centroids."""
    for first_lane in range(0, PADDED, CHUNK):
        lanes = first_lane + tl.arange(0, CHUNK)
        columns = tl.load(cells(subsets, subset, lanes), lanes < W, other=-1)
        known = (columns >= 0) & (columns < F)
        sample = tl.arange(0, 32)
        origin = _origin(_gather(x, sample, sample < n_rows, columns, known), sample < n_rows)
        for start in steps(0, n_own, ROWS):
            rows = start + tl.arange(0, ROWS)
            tile = _shifted(_gather(x, begin + rows, rows < n_own, columns, known), origin)
            store_tile(points, rows, n_own, lanes, PADDED, tile)
        for first in range(0, C, CLUSTERS):
            clusters = first + tl.arange(0, CLUSTERS)
            starts = tl.load(cells(init, subset, clusters), clusters < C, other=0)
            starts = tl.minimum(tl.maximum(starts, 0), n_rows - 1)
            seeds = _shifted(_gather(x, starts, clusters < C, columns, known), origin)
            store_tile(centroids, clusters, C, lanes, PADDED, seeds)


@triton.jit
def _assign(
    points, centroids, labels, n_own,
    PADDED: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    for start in steps(0, n_own, ROWS):
        rows = start + tl.arange(0, ROWS)
        best, label = tl.full((ROWS,), float("inf"), tl.float32), tl.zeros((ROWS,), tl.int32)
        for first in range(0, C, CLUSTERS):
            clusters = first + tl.arange(0, CLUSTERS)
            squares = tl.zeros((CLUSTERS, CHUNK), tl.float32)
            for lane in range(0, PADDED, CHUNK):
                tile = load_tile(centroids, clusters, C, lane + tl.arange(0, CHUNK), PADDED)
                squares += tile * tile
            products = inner_products(points, rows, n_own, centroids, clusters, C, PADDED, CHUNK)
            costs = tl.sum(squares, 1)[None, :] - 2 * products  # the distance, less |point|^2
            # Neither padding nor the NaN of an overflow may win.
            costs = tl.where((clusters < C)[None, :] & (costs == costs), costs, float("inf"))
            cost, nearest = tl.min(costs, 1, return_indices=True)
            best, label = tl.minimum(best, cost), tl.where(cost < best, first + nearest, label)
        tl.store(labels + rows, label, rows < n_own)


@triton.jit
def _sum_clusters(
    source, labels, sums, n_own, WIDTH: tl.constexpr, STORED: tl.constexpr, C: tl.constexpr,
    ROWS: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Writes each cluster's sum over the span, and after it the number of its members."""
    PRECISION: tl.constexpr = "ieee" if is_hip() else "tf32"
    for first in range(0, C, CLUSTERS):
        clusters = first + tl.arange(0, CLUSTERS)
        # A column of ones after the last counts the members in the same product.
        for lane in range(0, WIDTH + 1, CHUNK):
            lanes = lane + tl.arange(0, CHUNK)
            total = tl.zeros((CHUNK, CLUSTERS), tl.float32)  # this way round, it spreads over warps
            for start in steps(0, n_own, ROWS):
                rows = start + tl.arange(0, ROWS)
                label = tl.load(labels + rows, rows < n_own, other=-1).to(tl.int32)
                tile = tl.trans(load_tile(source, rows, n_own, lanes, STORED).to(tl.float32))
                tile = tl.where((lanes == WIDTH)[:, None], 1.0, tile)
                # Zeros and ones are exact in TF32, so only the tile is split in two.
                members = (label[:, None] == clusters[None, :]).to(tl.float32)
                high = (tile.to(tl.int32, bitcast=True) >> 13 << 13).to(tl.float32, bitcast=True)
                low = tl.dot(tile - high, members, input_precision=PRECISION)
                # Added outside the tensor cores, which round down.
                total += tl.dot(high, members, low, input_precision=PRECISION)
            PITCH: tl.constexpr = (WIDTH + 4) // 4 * 4
            store_tile((sums, PITCH, 1), clusters, C, lanes, PITCH, tl.trans(total))


@triton.jit
def _update(
    sums, pitch, n_spans, means, begin, end,
    WIDTH: tl.constexpr, STORED: tl.constexpr, C: tl.constexpr, CHUNK: tl.constexpr,
    CENTROIDS: tl.constexpr,
):  # fmt: skip
    """Writes the columns [begin, end) of the means, and returns whether a centroid moved.

    An empty cluster keeps its centroid, or gets a centre of zeros.
    """
    PITCH: tl.constexpr = (WIDTH + 4) // 4 * 4
    moved = tl.zeros((CLUSTERS, CHUNK), tl.int32)
    for first in range(0, C, CLUSTERS):
        clusters = first + tl.arange(0, CLUSTERS)
        starts, known = sums + offset(clusters, PITCH)[:, None], (clusters < C)[:, None]
        counts = add_spans(starts + WIDTH, known, pitch, n_spans, SPANS)
        for lane in steps(begin, end, CHUNK):
            lanes = lane + tl.arange(0, CHUNK)
            old = load_tile(means, clusters, C, lanes, STORED) if CENTROIDS else 0.0
            inside = known & (lanes < PITCH)[None, :]
            total = add_spans(starts + lanes[None, :], inside, pitch, n_spans, SPANS)
            new = tl.where((counts > 0) & (lanes < WIDTH)[None, :], total / counts, old)
            moved |= (new != old).to(tl.int32)
            tl.debug_barrier()  # every thread has read the old values
            store_tile(means, clusters, C, lanes, STORED, new)
    return tl.max(moved)


@triton.jit(
    do_not_specialize=["first_subset", "n_rows", "span", "n_spans", "step", "stop", "iters"]
)
def _lloyd(
    x, subsets, init, all_labels, all_centers, scratch, pitch, arrivals,
    first_subset, n_rows, span, n_spans, step, stop, iters,
    F: tl.constexpr, W: tl.constexpr, PADDED: tl.constexpr, C: tl.constexpr,
    ROWS: tl.constexpr, CHUNK: tl.constexpr, WHOLE: tl.constexpr,
):  # fmt: skip
    """Runs steps [step, stop). Steps 0 to `iters` assign, and the next one writes the centres."""
    subset, part = first_subset + tl.program_id(0) // n_spans, tl.program_id(0) % n_spans
    begin = offset(part, span)
    n_own = tl.minimum(n_rows - begin, span).to(tl.int32)
    labels = all_labels + offset(subset, n_rows) + begin
    # A program's scratch: centroids, the sums of even and of odd steps, of whole rows, then points.
    SUMS: tl.constexpr = C * (PADDED + 4)
    ROW_SUMS: tl.constexpr = 3 * SUMS
    POINTS: tl.constexpr = ROW_SUMS + C * ((F + 4) // 4 * 4)
    own = scratch + offset(tl.program_id(0), pitch)
    shared = own - offset(part, pitch)
    centroids, points = (own, PADDED, 1), (own + POINTS, PADDED, 1)

    if step == 0:
        _start(
            x, subsets, init, subset, points, centroids, begin, n_own, n_rows,
            F, W, PADDED, C, ROWS, CHUNK,
        )  # fmt: skip
    while step < tl.minimum(stop, iters + 1):
        moved = 1
        if step > 0:
            sums = shared + (2 - step % 2) * SUMS
            moved = _update(sums, pitch, n_spans, centroids, 0, W, W, PADDED, C, CHUNK, True)
        tl.debug_barrier()
        if moved != 0:
            _assign(points, centroids, labels, n_own, PADDED, C, ROWS, CHUNK)
        elif stop > iters + 1:  # at a fixed point, only the centres are left to do
            step = iters
        tl.debug_barrier()
        if step < iters:
            sums = own + (1 + step % 2) * SUMS
            _sum_clusters(points, labels, sums, n_own, W, PADDED, C, ROWS, CHUNK)
        else:
            rows = cells(x, begin, 0), x[1], x[2]
            _sum_clusters(rows, labels, own + ROW_SUMS, n_own, F, F, C, 64, WHOLE)
        step += 1
        if step < stop:
            wait_for_all(arrivals + subset, n_spans)
    if stop > iters + 1:
        centers = all_centers + offset(subset, C * F), F, 1
        first, last = share_of(0, F, part, n_spans, WHOLE)
        _update(shared + ROW_SUMS, pitch, n_spans, centers, first, last, F, F, C, WHOLE, False)


@cache
def _tiling(features: int, width: int, n_clusters: int, long: bool) -> dict[str, Any]:
    """Points go ROWS x CHUNK at a time, and the rows of x, 64 x WHOLE."""
    sizes = {"F": features, "W": width, "PADDED": ceil_div(width, 4) * 4, "C": n_clusters}
    tiles = {"CHUNK": block(width + 1, MIN_DOT, 64), "WHOLE": block(features + 1, MIN_DOT, 64)}
    # Left to itself, ptxas spills a few registers to fit one more program on a multiprocessor.
    options = {"num_warps": 4, "num_stages": 1, "maxnreg": 255, "launch_cooperative_grid": True}
    return sizes | tiles | options | {"ROWS": 4096 // tiles["CHUNK"] if long else 64}


def subset_kmeans(x: Tensor, subsets: Tensor, init: Tensor, iters: int) -> tuple[Tensor, Tensor]:
    (rows, features), (n_subsets, width), n_clusters = x.shape, subsets.shape, init.shape[1]
    options = _tiling(features, width, n_clusters, rows >= LONG)
    # Two programs fit a multiprocessor from Ampere to Hopper. Turing and AMD have too little shared
    # memory, and from Blackwell on they would also share its tensor memory.
    device = x.get_device()
    room = multiprocessors(device) * (2 if 80 <= card(device).capability < 100 else 1)
    padded, tile = options["PADDED"], options["ROWS"]
    # All programs of a launch must run at once. Each reads every span's sums, so few spans are best.
    n_spans = max(1, min(room // n_subsets, 2 * isqrt(rows // n_clusters)))
    span = ceil_div(rows, n_spans * tile) * tile
    n_spans, at_once = ceil_div(rows, span), min(n_subsets, room)
    pitch = n_clusters * (3 * (padded + 4) + features + 4) + min(span, rows) * padded
    pitch = ceil_div(pitch, 16) * 16  # of the scratch, as `_lloyd` lays it out
    if pitch >= 2**31:
        raise ValueError(f"backend='triton' cannot cluster x of shape {list(x.shape)}: split it")
    labels = init.new_empty(n_subsets, rows)
    centers = x.new_empty(n_subsets, n_clusters, features, dtype=torch.float32)
    scratch = centers.new_empty(at_once * n_spans, pitch)
    arrivals = init.new_zeros(n_subsets) if n_spans > 1 else labels  # which is then not read
    args = strided(x), strided(subsets), strided(init), labels, centers, scratch, pitch, arrivals
    iters = min(iters, 2**31 - 3)  # so that the step counter stays an int32
    # The interpreter runs one program after another, so there they can meet only between launches.
    per_launch = 1 if n_spans > 1 and INTERPRETED else iters + 2
    for first in range(0, n_subsets, at_once):
        programs = min(at_once, n_subsets - first) * n_spans
        for step in range(0, iters + 2, per_launch):
            counts = first, rows, span, n_spans, step, step + per_launch, iters
            launch(_lloyd, programs, x, *args, *counts, **options)
    return labels, centers
