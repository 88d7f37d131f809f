"""Turns the cells of encoded rows into what a network reads: tokens, or one flat vector."""

import math
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabaug.layout import Layout
from tabaug.nn.backbone import MASKED
from tabaug.nn.constants import Constants


def _starts(sizes: list[int], first: int = 0) -> list[int]:
    return list(accumulate(sizes, initial=first))[:-1]


def index_buffer(values: list[int] | tuple[int, ...]) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=torch.int64), persistent=False)


class Waves(nn.Module):
    """Periodic embeddings (Gorishniy et al. 2022): cosines of each number, at learned frequencies."""

    def __init__(self, n_numeric: int, n_waves: int) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.randn(n_numeric, n_waves))
        self.phase = nn.Parameter(2 * math.pi * torch.rand(n_numeric, n_waves))

    def forward(self, values: Tensor) -> Tensor:
        """[B, F] -> [B, F, n_waves]."""
        return torch.addcmul(self.phase, values[..., None], self.frequency).cos()


class Tokens(nn.Module):
    """[CLS], then a token per column: linear in a number, and looked up for a category."""

    def __init__(self, layout: Layout, width: int, n_waves: int) -> None:
        super().__init__()
        self.n_numeric = n = layout.n_numeric
        self.waves = Waves(n, n_waves) if n_waves else None
        # A numeric token is a sum of vectors: its column's bias, and one each times the value, a
        # flag for masked, a flag for missing, and the waves. [CLS] is such a token, all bias.
        self.cls = nn.Parameter(torch.randn(width) * width**-0.5)
        vectors = torch.randn(n, 4 + n_waves, width) * width**-0.5
        vectors[:, 3] = 0  # where training saw no missing cell, one reads as the median
        self.vectors = nn.Parameter(vectors)

        # A categorical column's rows of the table: missing, its categories, masked.
        sizes = [cardinality + 1 for cardinality in layout.cardinalities]
        table = torch.randn(sum(sizes), width) * width**-0.5
        table[_starts(sizes)] = 0
        self.table = nn.Parameter(table)
        self.starts, self.mask_codes = (
            index_buffer(_starts(sizes)),
            index_buffer(layout.cardinalities),
        )

    def forward(self, x: Tensor, linear: nn.Linear | None = None) -> tuple[Tensor, Tensor | None]:
        """[B, F] -> tokens [1 + F, B, W], and `linear(tokens)` if that layer is given.

        A numeric token mixes a few vectors, so the layer is applied to those and not to every token.
        """
        numbers = F.pad(x[:, : self.n_numeric], (1, 0))
        values = numbers.nan_to_num(0.0, 0.0)
        parts = [torch.ones_like(values), values, numbers == MASKED, numbers.isnan()]
        amounts = torch.stack([part.to(values.dtype) for part in parts], dim=-1)
        if self.waves is not None:
            amounts = torch.cat([amounts, F.pad(self.waves(values[:, 1:]), (0, 0, 1, 0))], dim=-1)
        amounts, later = amounts.transpose(0, 1).contiguous(), (0, 0, 0, amounts.shape[-1] - 1)
        vectors = torch.cat([F.pad(self.cls[None, None], later), self.vectors])

        tokens, projected = amounts @ vectors, None
        if linear is not None:
            projected = amounts @ (
                F.linear(vectors, linear.weight) + F.pad(linear.bias[None], later)
            )
        if self.table.shape[0]:
            codes = x[:, self.n_numeric :].minimum(self.mask_codes).long() + self.starts
            categories = F.embedding(codes.T, self.table).to(tokens.dtype)
            tokens = torch.cat([tokens, categories])
            if linear is not None and projected is not None:
                projected = torch.cat([projected, linear(categories)])
        return tokens, projected


class FlatFeatures(nn.Module):
    """Numbers, their missing flags, one-hot categories and, for columns with many, embeddings."""

    def __init__(self, layout: Layout, periodic: bool, constants: Constants) -> None:
        super().__init__()
        self.n_numeric = n = layout.n_numeric
        n_waves, width = periodic * constants.n_waves, constants.embedding_width
        self.waves = Waves(n, n_waves) if periodic else None
        sizes = dict(enumerate(layout.cardinalities, start=n))
        few = {column: size for column, size in sizes.items() if size <= constants.max_one_hot}
        many = {column: size for column, size in sizes.items() if column not in few}
        self.with_missing = index_buffer(layout.with_missing)
        self.few, self.many = index_buffer(list(few)), index_buffer(list(many))
        self.few_starts, self.n_one_hot = (
            index_buffer(_starts(list(few.values()))),
            sum(few.values()),
        )
        self.many_starts = index_buffer(_starts(list(many.values())))
        table = torch.randn(sum(many.values()), width) * width**-0.5
        self.table = nn.Parameter(table.index_fill(0, self.many_starts, 0))

        self.owners = [*range(n), *layout.with_missing]
        """The column that each feature comes from, in the order of `forward`."""
        self.owners += [column for column in range(n) for _ in range(n_waves)]
        self.owners += [column for column, size in few.items() for _ in range(size)]
        self.owners += [column for column in many for _ in range(width)]

    def forward(self, x: Tensor) -> Tensor:
        """[B, F] -> [B, len(owners)]."""
        parts = [x[:, : self.n_numeric].nan_to_num(0.0, 0.0)]
        if self.with_missing.shape[0]:
            parts.append(x[:, self.with_missing].isnan().float())
        if self.waves is not None:
            parts.append(self.waves(parts[0]).flatten(1))
        if self.n_one_hot:
            hot = x[:, self.few].long() + self.few_starts
            parts.append(x.new_zeros(x.shape[0], self.n_one_hot).scatter_(1, hot, 1.0))
        if self.many.shape[0]:
            codes = x[:, self.many].long() + self.many_starts
            parts.append(F.embedding(codes, self.table).flatten(1))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
