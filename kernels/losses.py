"""Both contrastive losses with their gradients, in three launches and memory linear in the batch.

Each loss is the mean of softplus(lse(negatives) - positive) over anchors and their S positives.
InfoNCE has one positive, and the other targets are its negatives. In TabContrast the targets are
the centres, and the negatives are anchors. Anchors, then targets, share one buffer of unit rows.

One program owns 64 rows of that buffer. `_prepare` writes them. `_log_sum_exp` and `_gradients`
stream a span of the rows on the other side past them, 4 * D bytes each, and logits exist only as
tiles. The last of a tile's programs adds up the spans in order, so every run gives the same result.

Only the first `n_scored` anchors add to the loss. The others are still their negatives.
For InfoNCE, `labels` and the number of clusters C are None, and S is 1.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tabaug.kernels.launch import (
    MIN_DOT,
    block,
    card,
    ceil_div,
    launch,
    multiprocessors,
    strided,
)
from tabaug.kernels.spans import is_last, share_of
from tabaug.kernels.tiles import (
    LOG2_E,
    cells,
    offset,
    softmax_start,
    softmax_step,
    steps,
)
from tabaug.kernels.units import (
    add_weighted,
    cosines,
    load_units,
    normalize,
    sum_slots,
    unnormalize,
)

MAX_ROWS = 2**30  # row numbers are int32
ROWS = tl.constexpr(64)
SPANS = tl.constexpr(8)  # at most
PROGRAMS_PER_MULTIPROCESSOR = 2
ROOMY = 96 * 1024  # bytes of shared memory, which the larger tiles need
BOOST = tl.constexpr(2.0**14)  # lifts weights, which are at most 2, clear of fp16's subnormals
# The planes of `stats`, each with a value per unit row. PARTS is the first of SPANS, PULLS of S.
SHRINK, LOSS, BIAS, PARTS = (tl.constexpr(plane) for plane in range(4))
PULLS = PARTS + SPANS
COUNTS = ["n_anchors", "n_targets", "n_scored", "min_shared", "n_spans"]


@triton.jit
def _at(planes, plane, rows):
    return planes[0] + offset(plane, planes[1]) + rows


@triton.jit
def _arrivals(partners, tile, S: tl.constexpr):
    """A tile's two counters, one for each kernel that splits it, follow the partners."""
    return _at(partners, S, 2 * tile)


@triton.jit(do_not_specialize=["n_anchors", "n_targets", "shift", "label_pitch", "label_step"])
def _prepare(
    anchors, targets, labels, label_pitch, label_step,
    units, stats, partners, n_anchors, n_targets, split, shift,
    S: tl.constexpr, C: tl.constexpr, D: tl.constexpr, PADDED: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Writes the unit rows, whose targets start at `split`, and the row of each positive."""
    first = tl.program_id(0) * ROWS
    rows = first + tl.arange(0, ROWS)
    if first < split:
        wanted = rows < n_anchors
        shrink = normalize(
            cells(anchors, rows, 0), anchors[2], wanted, units, rows, D, PADDED, CHUNK
        )
        for s in range(S):
            if labels is None:
                target = rows + shift
            else:
                label = tl.load(cells((labels, label_pitch, label_step), s, rows), wanted, other=0)
                target = s * C + tl.minimum(tl.maximum(label, 0), C - 1).to(tl.int32)
            tl.store(_at(partners, s, rows), tl.where(wanted, split + target, -1))
    else:
        own = rows - split
        if labels is None:
            starts, stride = cells(targets, own, 0), targets[2]
        else:
            starts, stride = cells(targets, own // C, own % C), targets[3]
        shrink = normalize(starts, stride, own < n_targets, units, rows, D, PADDED, CHUNK)
    tl.store(_at(stats, SHRINK, rows), shrink)
    tl.store(_at(stats, BIAS, rows), -float("inf"))  # An anchor that is not scored pushes nothing.
    tl.store(_arrivals(partners, tl.program_id(0), S) + tl.arange(0, 2), 0)


@triton.jit
def _is_negative(
    partners, anchor, other, n_anchors, end, min_shared, S: tl.constexpr, C: tl.constexpr
):
    """`anchor` and `other` are unit rows that broadcast to a tile. Negatives lie before `end`."""
    if C is None:
        negative = tl.load(_at(partners, 0, anchor)) != other
    else:
        shared = tl.zeros((anchor + other).shape, tl.int32)
        for s in tl.range(S, loop_unroll_factor=S if S <= 16 else 1):  # lets the caller pipeline
            shared += tl.load(_at(partners, s, anchor)) == tl.load(_at(partners, s, other))
        negative = shared < min_shared
    return negative & (anchor < n_anchors) & (other < end)


@triton.jit
def _softplus(x):
    small = tl.exp(-tl.abs(x))
    series = small * (1 - small * (1 / 2 - small / 3))  # 1 + small would round it away
    return tl.maximum(x, 0.0) + tl.where(small < 0.01, series, tl.log(1 + small))


@triton.jit
def _positive_cosines(units, partners, s, rows, PADDED: tl.constexpr, CHUNK: tl.constexpr):
    positives = tl.maximum(tl.load(_at(partners, s, rows)), 0)
    cosine = tl.zeros((ROWS,), tl.float32)
    for first in range(0, PADDED, CHUNK):
        columns = first + tl.arange(0, CHUNK)
        own = load_units(units, rows, columns, PADDED)
        cosine += tl.sum(own * load_units(units, positives, columns, PADDED), 1)
    return cosine


@triton.jit
def _anchor_terms(stats, rows, n_spans, sharpness, S: tl.constexpr):
    """From the spans' log-sum-exps, and the positives' cosines, which the pulls replace."""
    planes, anchors = tl.arange(0, SPANS)[None, :], rows[:, None]
    where = _at(stats, planes + PARTS, anchors)
    parts = tl.load(where, planes < n_spans, other=-float("inf"), cache_modifier=".cg")
    peak, mass = softmax_start(ROWS)
    peak, mass, _, _ = softmax_step(parts, peak, mass)
    lse = peak + tl.log2(mass)
    loss, push = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    for first in range(0, S, SPANS):
        where, wanted = _at(stats, planes + first + PULLS, anchors), first + planes < S
        cosine = tl.load(where, wanted, other=0.0, cache_modifier=".cg")
        margin = lse[:, None] / LOG2_E - cosine * sharpness
        pull = tl.where(wanted, tl.sigmoid(margin) / S, 0.0)
        tl.debug_barrier()  # every thread has read the cosines
        tl.store(where, pull, wanted)
        loss += tl.sum(tl.where(wanted, _softplus(margin), 0.0), 1)
        push += tl.sum(pull, 1)
    tl.store(_at(stats, LOSS, rows), loss / S)
    tl.store(_at(stats, BIAS, rows), tl.where(push > 0, tl.log2(push) - lse, -float("inf")))


@triton.jit(do_not_specialize=COUNTS)
def _log_sum_exp(
    units, stats, partners, n_anchors, n_targets, split, n_scored, min_shared, sharpness, n_spans,
    S: tl.constexpr, C: tl.constexpr, PADDED: tl.constexpr, CHUNK: tl.constexpr,
    OTHERS: tl.constexpr,
):  # fmt: skip
    """Writes each anchor's loss, and how hard it pulls its positives and pushes its negatives."""
    tile, part = tl.program_id(0) // n_spans, tl.program_id(0) % n_spans
    rows = tile * ROWS + tl.arange(0, ROWS)
    begin, end = (split, split + n_targets) if C is None else (0, n_anchors)
    begin, end = share_of(begin, end, part, n_spans, OTHERS)
    peak, mass = softmax_start(ROWS)
    for start in steps(begin, end, OTHERS):
        others = start + tl.arange(0, OTHERS)
        logits = cosines(units, rows, others, PADDED, CHUNK) * (sharpness * LOG2_E)
        negative = _is_negative(
            partners, rows[:, None], others[None, :], n_scored, end, min_shared, S, C
        )
        peak, mass, _, _ = softmax_step(tl.where(negative, logits, -float("inf")), peak, mass)
    tl.store(_at(stats, part + PARTS, rows), peak + tl.log2(mass))
    first, last = share_of(0, S, part, n_spans, 1)
    for s in steps(first, last, 1):
        cosine = _positive_cosines(units, partners, s, rows, PADDED, CHUNK)
        tl.store(_at(stats, s + PULLS, rows), cosine)
    if is_last(_arrivals(partners, tile, S), n_spans):
        _anchor_terms(stats, rows, n_spans, sharpness, S)


@triton.jit
def _push(stats, anchor, logits):
    """A negative's share of its anchor's push. Rounding must not lift it past 1."""
    return tl.exp2(tl.minimum(logits + tl.load(_at(stats, BIAS, anchor)), 0.0))


@triton.jit
def _sweep(
    total, state, work, begin, end, S: tl.constexpr, C: tl.constexpr,
    PADDED: tl.constexpr, OTHERS: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    """Adds a span of the unit rows [begin, end), weighted by the loss's slope in their cosines.

    PAIRS says what the tile's rows are, and what the others are.
    """
    units, stats, partners, n_anchors, limit, min_shared = state
    own, rows, sharpness, part, n_spans = work
    begin, end = share_of(begin, end, part, n_spans, OTHERS)
    CHUNK: tl.constexpr = total.shape[1]
    for start in steps(begin, end, OTHERS):
        others = start + tl.arange(0, OTHERS)
        if PAIRS == "target-anchor":
            anchor, other = others[None, :], rows[:, None]
        else:
            anchor, other = rows[:, None], others[None, :]
        slopes = tl.zeros((ROWS, OTHERS), tl.float32)
        if C is None or PAIRS == "anchor-anchor":
            logits = cosines(units, rows, others, PADDED, CHUNK) * (sharpness * LOG2_E)
            pushes = _push(stats, anchor, logits)
            if PAIRS == "anchor-anchor":  # each is the other's negative
                pushes += _push(stats, other, logits)
            negative = _is_negative(partners, anchor, other, n_anchors, limit, min_shared, S, C)
            slopes = tl.where(negative, pushes, 0.0)
        if PAIRS != "anchor-anchor":
            for s in range(S):
                positive = tl.load(_at(partners, s, anchor)) == other
                slopes = tl.where(positive, -tl.load(_at(stats, PULLS + s, anchor)), slopes)
        total = add_weighted(total, slopes * BOOST, units, others, own, PADDED)
    return total


@triton.jit
def _mean_loss(stats, n_anchors):
    total = tl.zeros((1024,), tl.float32)
    for start in steps(0, n_anchors, 1024):
        rows = start + tl.arange(0, 1024)
        total += tl.load(_at(stats, LOSS, rows), rows < n_anchors, other=0.0)
    return tl.sum(total) / n_anchors


@triton.jit(do_not_specialize=COUNTS)
def _gradients(
    loss, anchor_grad, target_grad, sums,
    units, stats, partners, n_anchors, n_targets, split, n_scored, min_shared, sharpness, n_spans,
    S: tl.constexpr, C: tl.constexpr, D: tl.constexpr, PADDED: tl.constexpr, CHUNK: tl.constexpr,
    OTHERS: tl.constexpr,
):  # fmt: skip
    """Program 0 averages the loss. The rest, if launched, each write a tile of `sums`."""
    program = tl.program_id(0) - 1
    if program < 0:
        tl.store(loss, _mean_loss(stats, n_scored))
    else:
        tile, part = program // n_spans, program % n_spans
        rows, end = tile * ROWS + tl.arange(0, ROWS), split + n_targets
        own = sums + offset(program, ROWS * PADDED)
        total = tl.zeros((ROWS, CHUNK), tl.float32)
        if PADDED > CHUNK:
            for start in range(0, PADDED, CHUNK):
                tl.store(sum_slots(own, start, ROWS, PADDED, CHUNK), total)
            tl.debug_barrier()
        state = units, stats, partners, n_anchors, end if C is None else n_anchors, min_shared
        work = own, rows, sharpness, part, n_spans
        if tile * ROWS < split:
            is_scored = tile * ROWS < n_scored
            last = tl.where(is_scored, end, split)
            total = _sweep(total, state, work, split, last, S, C, PADDED, OTHERS, "anchor-target")
            if C is not None:
                last = tl.where(is_scored, n_anchors, n_scored)
                total = _sweep(total, state, work, 0, last, S, C, PADDED, OTHERS, "anchor-anchor")
        else:
            total = _sweep(total, state, work, 0, n_scored, S, C, PADDED, OTHERS, "target-anchor")
        if PADDED == CHUNK:
            tl.store(sum_slots(own, 0, ROWS, PADDED, CHUNK), total)
        if is_last(_arrivals(partners, tile, S) + 1, n_spans):
            if tile * ROWS < split:
                out, out_rows, n_out = anchor_grad, rows, n_anchors
            else:
                out, out_rows, n_out = target_grad, rows - split, n_targets
            factor = tl.load(_at(stats, SHRINK, rows)) * (sharpness / BOOST / n_scored)
            unnormalize(
                sums + offset(tile * n_spans, ROWS * PADDED), n_spans, units, rows, factor,
                (out, D, 1), out_rows, n_out, D, PADDED, 64 if CHUNK > 64 else CHUNK,
            )  # fmt: skip


def _tiling(width: int, shared_bytes: int) -> tuple[int, int, int]:
    """The columns and the other rows of a tile, and how many tiles are loaded ahead."""
    if shared_bytes < ROOMY:
        return block(width, MIN_DOT, 32), 32, 1
    chunk = block(width, MIN_DOT) if width <= 128 else 64
    return chunk, 64 if chunk <= 64 else 32, 2


def _loss(
    anchors: Tensor,
    targets: Tensor,
    labels: Tensor | None,
    temperature: float,
    shift: int,
    min_shared: int,
    n_scored: int,
    with_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    n_anchors, width = anchors.shape
    n_targets, tile = targets.numel() // width, ROWS.value
    subsets, clusters = (1, None) if labels is None else targets.shape[:2]
    device = anchors.get_device()
    chunk, others, n_stages = _tiling(width, card(device).shared_bytes)
    padded = ceil_div(width, chunk) * chunk
    split = ceil_div(n_anchors, tile) * tile
    n_rows = split + ceil_div(n_targets, tile) * tile
    n_tiles = n_rows // tile
    if n_rows > MAX_ROWS:
        raise ValueError(f"backend='triton' takes at most {MAX_ROWS} embeddings, not {n_rows}")

    units = anchors.new_empty(n_rows, 2, padded, dtype=torch.float16)
    stats = anchors.new_empty(PULLS.value + subsets, n_rows, dtype=torch.float32)
    partners = anchors.new_empty(subsets * split + 2 * n_tiles, dtype=torch.int32)
    loss = stats.new_empty(size=())
    grads = [stats.new_empty(size=t.shape if with_grad else (0,)) for t in (anchors, targets)]

    state: tuple[Any, ...] = units, (stats, n_rows), (partners, split), n_anchors, n_targets, split
    labelled = (None, 0, 0) if labels is None else strided(labels)
    inputs = strided(anchors), strided(targets), *labelled
    sizes = subsets, clusters, width, padded, chunk
    launch(_prepare, n_tiles, loss, *inputs, *state, shift, *sizes)
    state += n_scored, min_shared, 1 / temperature
    room = PROGRAMS_PER_MULTIPROCESSOR * multiprocessors(device)
    most = min(SPANS.value, ceil_div(max(n_anchors, n_targets), others))
    scored_tiles = ceil_div(n_scored, tile)
    n_spans = max(1, min(most, room // scored_tiles))
    args = *state, n_spans, subsets, clusters, padded, chunk, others
    warps = (
        8 if card(device).capability == 75 else 4
    )  # Without tensor cores, tiles fill the registers.
    launch(_log_sum_exp, scored_tiles * n_spans, loss, *args, num_warps=warps, num_stages=n_stages)
    n_spans = max(1, min(most, room // n_tiles))
    programs = with_grad * n_tiles * n_spans
    # Hopper's tensor cores read operands from shared memory, which leaves room for larger tiles.
    warps = warps if chunk <= 64 or card(device).capability == 90 else 8
    args = loss, *grads, stats.new_empty(programs, tile, padded), *state, n_spans, *sizes, others
    launch(_gradients, 1 + programs, loss, *args, num_warps=warps, num_stages=n_stages)
    return loss, grads[0], grads[1]


def info_nce(
    anchors: Tensor, positives: Tensor, temperature: float, offset: int, with_grad: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return _loss(anchors, positives, None, temperature, offset, 0, len(anchors), with_grad)


def tabcontrast_loss(
    z: Tensor,
    center_z: Tensor,
    labels: Tensor,
    temperature: float,
    min_shared: int,
    n_scored: int,
    with_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    return _loss(z, center_z, labels, temperature, 0, min_shared, n_scored, with_grad)
