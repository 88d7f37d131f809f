"""Permutation importances: how much the loss rises when a column is shuffled among the rows.

A pass for each column would take time as the square of the columns. An MLP reads its features through
one matrix, so there a shuffled column only adds its own term to that product. The layers after it do
not grow with the table.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic

import torch
from torch import Tensor

from tabaug.tables.targets import Targets
from tabaug.training.evaluate import chunk_rows, in_chunks
from tabaug.training.examples import Examples

BLOCK_ROWS = 64

type Swapped = Callable[[Sequence[Tensor]], Tensor]
"""V sets of inputs -> the outputs [V * B, outputs] of B rows, with each set swapped in turn."""


@dataclass(frozen=True)
class Passes:
    """Any network, as `outputs` from rows [B, F] to [B, outputs]. Its inputs are the columns."""

    outputs: Callable[[Tensor], Tensor]
    row_size: int

    def sources_of_inputs(self, sources: Tensor) -> Tensor:
        return sources

    def swapping(self, x: Tensor, other: Tensor) -> Swapped:
        def swapped(sets: Sequence[Tensor]) -> Tensor:
            versions = torch.cat([x.index_copy(1, own, other[:, own]) for own in sets])
            return in_chunks(self.outputs, versions, self.row_size, x.device)

        return swapped


@dataclass(frozen=True)
class Updates:
    """A network that reads its features, which are its inputs here, through `weights` alone.

    Attributes:
        features: rows [B, F] -> [b, m, P]. Members may split the rows between them.
        owners: [P], the column that each feature comes from.
        weights: [m, D, P].
        finish: their products [b, m, D] -> [B, outputs].
    """

    features: Callable[[Tensor], Tensor]
    owners: Tensor
    weights: Tensor
    finish: Callable[[Tensor], Tensor]
    row_size: int

    def sources_of_inputs(self, sources: Tensor) -> Tensor:
        return sources[self.owners]

    def swapping(self, x: Tensor, other: Tensor) -> Swapped:
        features, others = (self.features(rows).permute(1, 2, 0) for rows in (x, other))
        products, changes = self.weights @ features, others - features

        def swapped(sets: Sequence[Tensor]) -> Tensor:
            terms = [self.weights[..., own] @ changes[:, own] for own in sets]
            sums = (products[:, :, None] + torch.stack(terms, dim=2)).flatten(2)
            return self.finish(sums.permute(2, 0, 1))

        return swapped


@torch.no_grad()
def shuffled_loss_rise(
    network: Passes | Updates,
    targets: Targets,
    rows: Examples,
    sources: Sequence[int],
    seed: int,
    n_folds: int = 1,
    deadline: float = math.inf,
) -> Tensor:
    """float64, on the CPU: the rise when the columns of each of `sources`, in turn, are shuffled.

    All sources are measured on one block of rows before any is on the next. At the deadline, each has
    its mean over the rows so far, or NaN if it has had none. Row i stays in fold i % `n_folds`.
    """
    x, y, weight = rows
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed)).to(x.device)
    donors = torch.empty_like(order)
    donors[order] = order.roll(1)  # one cycle, so that no row keeps its own value
    owners, n_sources = torch.tensor(sources, device=x.device), max(sources) + 1
    used, sizes = network.sources_of_inputs(owners).unique(return_counts=True)
    inputs = network.sources_of_inputs(owners).argsort(stable=True).split(sizes.tolist())

    def rises_in(block: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """A few sources at a time, and the weighted sum of their rises."""
        own, other = x[block], x[donors[block]]
        differs = (own.view(torch.int32) != other.view(torch.int32)).T.float()
        changed = differs.new_zeros(n_sources, len(block)).index_add(0, owners, differs) > 0
        swapped = network.swapping(own, other)
        base = targets.losses(swapped([inputs[0][:0]]), y[block]).mean(1)
        step = chunk_rows(len(block) * network.row_size, x.device)
        for start in range(0, len(used), step):
            turn = used[start : start + step]
            outputs = swapped(inputs[start : start + step])
            losses = targets.losses(outputs, y[block].repeat(len(turn), 1)).mean(1)
            # A row that keeps its cells adds exactly 0, though a larger batch may round differently.
            rises = torch.where(changed[turn], losses.view(len(turn), -1) - base, 0.0)
            yield turn.cpu(), (rises @ weight[block]).cpu()

    sums = torch.zeros(n_sources, dtype=torch.float64)
    totals = torch.ones_like(sums).index_fill(0, used.cpu(), 0)  # an ignored column scores 0
    with torch.autocast(x.device.type, enabled=False):
        for block in torch.arange(len(x), device=x.device).split(BLOCK_ROWS // n_folds * n_folds):
            block_weight = weight[block].sum().item()
            for turn, rises in rises_in(block):
                sums[turn] += rises
                totals[turn] += block_weight
                if monotonic() >= deadline:
                    return sums / totals
    return sums / totals
