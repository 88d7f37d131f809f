"""AdamW's update of many tensors, and of their running averages, in one launch.

One program owns 1,024 weights of one tensor, and moves 28 bytes for each, or 36 with an average. In
torch's fused kernel it would own 65,536, which leaves a small model on a dozen multiprocessors.
"""

from itertools import accumulate

import torch
import triton
import triton.language as tl
from torch import Tensor

from tabaug.backends.codes import ADAM_EPSILON
from tabaug.kernels.launch import LOADED_KERNELS, ceil_div

EPSILON = tl.constexpr(ADAM_EPSILON)
VALUES = 1024
TENSORS = 64  # to a launch, whose arguments may take 4 KB


@triton.jit
def _coverage(rate, steps):
    """1 - (1 - rate)^steps, the total weight in a running mean. Series keep the digits near 0."""
    log = tl.where(rate < 0.01, -rate * (1 + rate * (1 / 2 + rate / 3)), tl.log(1 - rate))
    x = steps * log
    return tl.where(x > -0.02, -x * (1 + x * (1 / 2 + x / 6)), 1 - tl.exp(x))


@triton.jit
def _adamw(
    weights, gradients, averages, means, squares, rate, steps,
    mean_rate, square_rate, weight_decay, averaged_share,
    FIRSTS: tl.constexpr, STARTS: tl.constexpr, VALUES: tl.constexpr,
):  # fmt: skip
    """Tensor i has the programs from FIRSTS[i] on, and the moments from STARTS[i] on."""
    program, weight, gradient = tl.program_id(0), weights[0], gradients[0]
    average = weight if averages is None else averages[0]
    first, start, end = 0, tl.cast(STARTS[0], tl.int64), tl.cast(STARTS[1], tl.int64)
    for i in tl.static_range(1, len(weights)):
        reached = program >= FIRSTS[i]
        weight = tl.where(reached, weights[i], weight)
        gradient = tl.where(reached, gradients[i], gradient)
        if averages is not None:
            average = tl.where(reached, averages[i], average)
        first = tl.where(reached, FIRSTS[i], first)
        start, end = tl.where(reached, STARTS[i], start), tl.where(reached, STARTS[i + 1], end)
    index = (program - first).to(tl.int64) * VALUES + tl.arange(0, VALUES)
    slot, inside = start + index, start + index < end

    slope, value = tl.load(gradient + index, inside), tl.load(weight + index, inside)
    mean, square = tl.load(means + slot, inside), tl.load(squares + slot, inside)
    mean, square = (
        mean + (slope - mean) * mean_rate,
        square + (slope * slope - square) * square_rate,
    )
    tl.store(means + slot, mean, inside)
    tl.store(squares + slot, square, inside)
    taken, size = tl.load(steps), tl.load(rate)
    spread = tl.sqrt_rn(square / _coverage(square_rate, taken)) + EPSILON
    move = mean / _coverage(mean_rate, taken) / spread
    value = value * (1 - size * weight_decay) - size * move
    tl.store(weight + index, value, inside)
    if averages is not None:
        before = tl.load(average + index, inside)
        after = before + (value - before) / (1 + averaged_share * (taken - 1))
        tl.store(average + index, after, inside)


def adamw(
    weights: list[Tensor],
    gradients: list[Tensor],
    moments: Tensor,
    rate: Tensor,
    steps: Tensor,
    mean_beta: float,
    square_beta: float,
    weight_decay: float,
    averages: list[Tensor],
    averaged_share: float,
) -> None:
    """All tensors are contiguous fp32."""
    sizes = [weight.numel() for weight in weights]
    starts = tuple(accumulate(sizes, initial=0))
    options = 1.0 - mean_beta, 1.0 - square_beta, weight_decay, averaged_share
    for first in range(0, len(weights), TENSORS):
        group = slice(first, first + TENSORS)
        firsts = tuple(accumulate((ceil_div(size, VALUES) for size in sizes[group]), initial=0))
        with torch.cuda.device(rate.get_device()):
            compiled = _adamw[(firsts[-1],)](
                tuple(weights[group]), tuple(gradients[group]), tuple(averages[group]) or None,
                *moments, rate, steps, *options,
                firsts, starts[first : first + TENSORS + 1], VALUES, enable_fp_fusion=True,
            )  # fmt: skip
        LOADED_KERNELS.add(compiled)
