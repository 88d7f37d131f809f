"""The MLP encoder of SCARF and TabContrast, and SubTab's variant of it."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabaug import ops
from tabaug.layout import Layout
from tabaug.nn.backbone import Backbone
from tabaug.nn.cells import FlatFeatures
from tabaug.nn.constants import TUNED, Constants


class MLP(Backbone):
    """`n_layers` of Linear, ReLU and dropout.

    >>> MLP(Layout(n_numeric=5), d_model=32)(torch.zeros(2, 5)).shape
    torch.Size([2, 32])
    """

    def __init__(
        self,
        layout: Layout,
        *,
        d_model: int = 256,
        n_layers: int = 4,
        dropout: float = 0.0,
        numeric_embedding: str = "linear",
        constants: Constants = TUNED,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.layout, self.width, self.dropout, self.backend = layout, d_model, dropout, backend
        self.config = {
            "d_model": d_model,
            "n_layers": n_layers,
            "dropout": dropout,
            "numeric_embedding": numeric_embedding,
            "constants": constants,
        }
        self.cells = FlatFeatures(layout, numeric_embedding == "periodic", constants)
        sizes = [self.n_inputs, *[d_model] * n_layers]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.row_size = max(len(self.cells.owners), d_model)

        blocks: list[list[int]] = [[] for _ in range(layout.n_columns)]
        for position, column in enumerate(self.cells.owners):
            blocks[column].append(position)
        widest = max(map(len, blocks))
        padded = [block + [-1] * (widest - len(block)) for block in blocks]
        self.blocks = nn.Buffer(torch.tensor(padded), persistent=False)

    @property
    def n_inputs(self) -> int:
        return len(self.cells.owners)

    def features(self, x: Tensor) -> Tensor:
        return self.cells(x)

    def encode(self, features: Tensor) -> Tensor:
        layers: list[Any] = [(layer.weight, layer.bias) for layer in self.layers]
        stack = partial(ops.mlp, last_relu=True, backend=self.backend)
        if not (self.training and self.dropout):
            return stack(features, layers)
        for layer in layers:
            features = F.dropout(stack(features, [layer]), self.dropout)
        return features

    def input_weights(self) -> Tensor:
        """[blocks, width, P]: all that reads the features. Here the whole row is one block."""
        return self.get_parameter("layers.0.weight")[None]

    def from_products(self, products: Tensor) -> Tensor:
        """Features times `input_weights()`, [B, blocks, width] -> the embeddings, without dropout."""
        hidden = (products + self.get_parameter("layers.0.bias")).relu()
        for layer in self.layers[1:]:
            hidden = layer(hidden).relu()
        return hidden.mean(1)


class BlockMLP(MLP):
    """One MLP reads each of a few overlapping blocks of a row, and the embedding is their mean."""

    @property
    def n_inputs(self) -> int:
        share = len(self.cells.owners) / self.constants.n_blocks
        return math.ceil(share * (1 + self.constants.overlap))

    @property
    def starts(self) -> list[int]:
        spare, n_blocks = len(self.cells.owners) - self.n_inputs, self.constants.n_blocks
        return [spare * i // (n_blocks - 1) for i in range(n_blocks)]

    def input_weights(self) -> Tensor:
        weights, starts = super().input_weights(), self.starts
        return torch.cat([F.pad(weights, (at, starts[-1] - at)) for at in starts])

    def encode_blocks(self, features: Tensor) -> Tensor:
        """[blocks, B, P] -> [blocks, B, width], reading block i from `features[i]`."""
        parts = [features[i, :, at : at + self.n_inputs] for i, at in enumerate(self.starts)]
        return super().encode(torch.cat(parts)).unflatten(0, (len(parts), -1))

    def encode(self, features: Tensor) -> Tensor:
        return self.encode_blocks(features.expand(self.constants.n_blocks, -1, -1)).mean(0)
