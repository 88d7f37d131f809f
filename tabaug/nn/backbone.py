"""What our own networks have in common. Methods ask for less: see `tabaug.nn.protocol`."""

import math
from typing import Any

from torch import Tensor, nn

from tabaug.layout import Layout
from tabaug.nn.constants import Constants

MASKED = math.inf
"""A cell with this value becomes the transformer's learned mask token. No encoded cell has it."""


class Backbone(nn.Module):
    """Maps encoded rows [B, F] to embeddings [B, width], by way of features [B, P].

    Features are where rows can be averaged and compared: they hold one-hot or embedded values,
    never category codes.

    Attributes:
        config: the constructor's keywords, which with the layout rebuild the network.
        blocks: [F, most features per column]: each column's positions in P, padded with -1.
        row_size: about the floats that one row takes at its widest, to size chunks by.
        backend: that of its ops, and of the heads on top of it.
    """

    layout: Layout
    config: dict[str, Any]
    width: int
    row_size: int
    blocks: Tensor
    backend = "auto"

    @property
    def constants(self) -> Constants:
        return self.config["constants"]

    def features(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def encode(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.encode(self.features(x))
