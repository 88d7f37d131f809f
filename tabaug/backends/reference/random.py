"""Counter-based random numbers, with 32-bit words held in int64."""

import torch
from torch import Tensor

from tabaug.backends.codes import Stream

WORD = 0xFFFFFFFF


def multiply(a: Tensor, b: int) -> tuple[Tensor, Tensor]:
    """The high and the low word of a * b. The product may wrap, which leaves its bits right."""
    product = a * b
    return (product >> 32) & WORD, product & WORD


def philox(seed: Tensor, row: Tensor, column: Tensor, stream: int) -> Tensor:
    """The first word of Philox-4x32-10 (Salmon et al. 2011) at (column, row, stream, 0)."""
    k0, k1 = seed & WORD, (seed >> 32) & WORD
    c0, c1 = torch.broadcast_tensors(column, row)
    c2, c3 = torch.full_like(c0, int(stream)), torch.zeros_like(c0)
    for _ in range(10):
        (high0, low0), (high2, low2) = multiply(c0, 0xD2511F53), multiply(c2, 0xCD9E8D57)
        c0, c1, c2, c3 = high2 ^ c1 ^ k0, low2, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) & WORD, (k1 + 0xBB67AE85) & WORD
    return c0


def philox_grid(seed: Tensor, rows: int, columns: int, stream: int) -> Tensor:
    row, column = (torch.arange(n, device=seed.device) for n in (rows, columns))
    return philox(seed, row[:, None], column, stream)


def random_words(seed: Tensor, rows: int, columns: int, stream: int) -> Tensor:
    """[rows, columns] uniform int32 in [0, 2^31)."""
    return (philox_grid(seed, rows, columns, stream) >> 1).int()


def mix(word: Tensor) -> Tensor:
    """Chris Wellons's lowbias32 hash, at a tenth of Philox's cost."""
    word = ((word ^ (word >> 16)) * 0x7FEB352D) & WORD
    word = ((word ^ (word >> 15)) * 0x846CA68B) & WORD
    return word ^ (word >> 16)


def dropout_scales(seed: Tensor, groups: int, size: int, dropout: float) -> Tensor:
    """[groups, size] of 0, with probability `dropout`, and 1 / (1 - dropout)."""
    group, index = (torch.arange(n, device=seed.device) for n in (groups, size))
    key = mix((group[:, None] & WORD) ^ philox_grid(seed, 1, 1, Stream.DROPOUT))
    word = mix((key + index * 0x9E3779B9) & WORD)
    return (word >> 8 >= int(dropout * 2**24)).float() / (1 - dropout)
