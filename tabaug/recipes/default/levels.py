"""Pooling the categories that too few labelled rows have for an embedding to learn from."""

import torch
from torch import Tensor

from tabaug.layout import Layout
from tabaug.tables.infrequent import MANY_LEVELS, MIN_CATEGORY_ROWS


def has_many(cardinality: int) -> bool:
    return cardinality > MANY_LEVELS + 1  # One code is for the unknown.


def common_levels(x: Tensor, layout: Layout) -> list[Tensor]:
    """For each categorical column, which of its codes enough of the rows `x` have."""
    return [
        x[:, column].long().bincount(minlength=size) >= (MIN_CATEGORY_ROWS if has_many(size) else 1)
        for column, size in enumerate(layout.cardinalities, layout.n_numeric)
    ]


def pooled(x: Tensor, layout: Layout, common: list[Tensor]) -> Tensor:
    """`x`, with the code of an unknown category for all that are not `common`."""
    if all(own[1:].all() for own in common):
        return x
    x = x.clone()
    for column, own in enumerate(common, layout.n_numeric):
        x[:, column] *= own[x[:, column].long()]
    return x


def one_hot(x: Tensor, layout: Layout, levels: list[Tensor]) -> list[Tensor]:
    """For each categorical column, [N, L]: which of its `levels` each row has."""
    return [(x[:, j, None] == own).float() for j, own in enumerate(levels, layout.n_numeric)]


def commonest(x: Tensor, layout: Layout, most: int) -> list[Tensor]:
    """The codes of each categorical column that most of the rows `x` have."""
    found = (
        torch.unique(x[:, j], return_counts=True) for j in range(layout.n_numeric, layout.n_columns)
    )
    return [codes[counts.argsort(descending=True, stable=True)[:most]] for codes, counts in found]
