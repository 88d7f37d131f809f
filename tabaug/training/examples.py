"""Labelled rows."""

from typing import NamedTuple

from torch import Tensor


class Examples(NamedTuple):
    """Encoded rows [N, F], their encoded targets [N, T], and weights [N] of mean 1.

    A row has at least one target, and NaN for each that it lacks.
    """

    x: Tensor
    y: Tensor
    weight: Tensor

    def take(self, rows: Tensor | slice) -> "Examples":
        return Examples(*(tensor[rows] for tensor in self))
