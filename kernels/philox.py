"""Counter-based random numbers, bit for bit those of the reference.

One program of `random_words` owns 1,024 words: it reads the seed and writes 4 KB.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tabaug.backends.codes import Stream
from tabaug.kernels.launch import ceil_div, launch

WORDS = 1024
DROPOUT = tl.constexpr(Stream.DROPOUT.value)


@triton.jit
def philox(seed, row, column, stream):
    """A uint32 for each (row, column). `seed` points to an int64."""
    row, column = tl.cast(row, tl.uint32), tl.cast(column, tl.uint32)
    word, _, _, _ = tl.philox(tl.load(seed), column, row, stream, 0)
    return word


@triton.jit
def random_score(seed, row, column, stream):
    return (philox(seed, row, column, stream) >> 1).to(tl.int32)


@triton.jit
def _mix(word):
    word = (word ^ (word >> 16)) * 0x7FEB352D
    word = (word ^ (word >> 15)) * 0x846CA68B
    return word ^ (word >> 16)


@triton.jit
def dropout_key(seed, group):
    return _mix(group.to(tl.uint32) ^ philox(seed, 0, 0, DROPOUT))


@triton.jit
def dropout_scales(key, index, threshold, boost):
    """0 or `boost` for each index within a group."""
    word = _mix(key + index.to(tl.uint32) * 0x9E3779B9)
    return tl.where((word >> 8).to(tl.int32) >= threshold, boost, 0.0)


def dropout_arguments(dropout: float, seed: Tensor) -> tuple[Tensor | None, int, float]:
    """A kernel's `seed, threshold, boost`. Without a seed, it is compiled without dropout."""
    return seed if dropout else None, int(dropout * 2**24), 1 / (1 - dropout)


@triton.jit(do_not_specialize=["size", "columns", "stream"])
def _random_words(seed, out, size, columns, stream, WORDS: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * WORDS + tl.arange(0, WORDS)
    words = random_score(seed, index // columns, index % columns, stream)
    tl.store(out + index, words, index < size)


def random_words(seed: Tensor, rows: int, columns: int, stream: int) -> Tensor:
    out, size = seed.new_empty(rows, columns, dtype=torch.int32), rows * columns
    launch(_random_words, ceil_div(size, WORDS), out, seed, out, size, columns, stream, WORDS)
    return out
