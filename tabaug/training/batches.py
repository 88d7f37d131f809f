"""Where the loop's batches come from."""

from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor

from tabaug import distributed

type Batch = tuple[Tensor, ...]


class Batches(Protocol):
    def __len__(self) -> int:
        """The batches in an epoch."""

    def epoch(self, seed: int, skip: int) -> Iterator[Batch]:
        """Every row once, in an order that the seed fixes, less the first `skip` batches.

        Several ranks each get their share, in batches of the same sizes. To even the shares out,
        up to `n_ranks - 1` rows come twice.
        """


class TensorBatches:
    """Shuffles tensors that share their first dimension, on the device that holds them.

    Batches differ in size by at most one row: none is left with too few rows to contrast, and a
    CUDA graph is needed for two shapes at most.
    """

    def __init__(self, *tensors: Tensor, batch_size: int) -> None:
        self.tensors, self.batch_size = tensors, batch_size

    def __len__(self) -> int:
        return -(-len(self.tensors[0]) // (self.batch_size * distributed.n_ranks))

    def epoch(self, seed: int, skip: int) -> Iterator[Batch]:
        first = self.tensors[0]
        generator = torch.Generator(first.device).manual_seed(seed)
        order = torch.randperm(len(first), generator=generator, device=first.device)
        if distributed.n_ranks > 1:
            share = -(-len(order) // distributed.n_ranks)
            order = order[distributed.rank * len(order) // distributed.n_ranks :][:share]
        for rows in order.tensor_split(len(self))[skip:]:
            yield tuple(tensor.index_select(0, rows) for tensor in self.tensors)
