"""The features that each member of an ensemble makes of a row's cells."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from tabaug import ops
from tabaug.layout import Layout
from tabaug.nn.cells import index_buffer
from tabaug.nn.constants import Constants

MAX_TIES, MIN_TIED_ROWS = 128, 10


def uniform(*shape: int, bound: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def of_first(n_members: int, weight: Tensor) -> Tensor:
    """A slice of all members would still cost its gradient a copy."""
    return weight if n_members == weight.shape[0] else weight[:n_members]


def find_ties(numbers: Tensor) -> list[list[float]]:
    """Each column of `numbers` [N, n] -> the values that many rows share, in order.

    >>> find_ties(torch.tensor([[0.5, 1.0]] * 20 + [[0.25, 2.0]] + [[-1.0, 3.0]] * 10))
    [[-1.0, 0.5], [1.0, 3.0]]
    """
    ties = []
    for column in numbers.cpu().numpy().T:  # NumPy sorts many times as fast
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:MAX_TIES]
        ties.append(sorted(values[commonest[counts[commonest] >= MIN_TIED_ROWS]].tolist()))
    return ties


class PackedTies(nn.Module):
    """A vector for each of a column's `ties`, as for a category.

    An exact amount can mean what its neighbours do not: a list price, a cap, a code for unknown.
    """

    def __init__(self, n_members: int, ties: Sequence[Sequence[float]], width: int) -> None:
        super().__init__()
        n, size = len(ties), 1 + max(map(len, ties))
        self.table = nn.Parameter(torch.zeros(n_members, n * size, width))
        padded = [[*own, *[math.inf] * (size - len(own))] for own in ties]
        self.values = nn.Buffer(torch.tensor(padded).view(n, size), persistent=False)


class PackedCells(nn.Module):
    """Numbers at a learned scale, mixes of their cosines, missing flags, embedded categories,
    and any statistics. A member that is not `informed` gets zeros for those.

    Attributes:
        owners: the column that each feature comes from.
    """

    def __init__(
        self,
        layout: Layout,
        frequencies: Sequence[float],
        periodic: bool,
        ties: Sequence[Sequence[float]],
        constants: Constants,
        backend: str = "auto",
        informed: Sequence[bool] = (),
    ) -> None:
        super().__init__()
        m, n = len(frequencies), layout.n_numeric
        n_waves, wave_width = constants.n_waves, constants.wave_width
        self.constants, self.backend, width = constants, backend, constants.category_width
        has_waves = periodic and layout.n_plain <= constants.max_wave_columns
        self.layout, self.n_periodic = layout, layout.n_plain * has_waves
        self.scale = nn.Parameter(torch.ones(m, n, 1))
        spreads = torch.tensor(frequencies).view(m, 1, 1, 1)
        self.frequency = nn.Parameter(torch.randn(m, self.n_periodic, n_waves, 1) * spreads)
        self.phase = uniform(m, self.n_periodic, n_waves, 1, bound=math.pi)
        self.mix = uniform(m, self.n_periodic, wave_width, n_waves, bound=n_waves**-0.5)
        self.ties = PackedTies(m, ties, wave_width) if any(ties) else None
        self.with_missing = index_buffer(layout.with_missing)

        *starts, size = accumulate(layout.cardinalities, initial=0)
        self.starts = index_buffer(starts)
        table = 0.3 * torch.randn(m, size, width)
        self.table = nn.Parameter(table.index_fill(1, self.starts, 0))  # unknown says nothing

        owners = [*range(n), *layout.with_missing]
        owners += [column for column in range(self.n_periodic) for _ in range(wave_width)]
        owners += [column for column in range(n, layout.n_columns) for _ in range(width)]
        owners += [layout.n_columns + i for i in range(len(layout.statistics))]
        self.owners = index_buffer(owners)
        self.informed = nn.Buffer(torch.tensor(informed or [True] * m)[:, None], persistent=False)

    @torch.no_grad()
    def pool_levels(self, kept: Tensor) -> None:
        """Gives each category that is not `kept` the vector of its column's unknown one."""
        rows = torch.arange(len(kept), device=kept.device)
        firsts = self.starts[torch.bucketize(rows, self.starts, right=True) - 1]
        self.table.copy_(self.table[:, rows.where(kept, firsts)])

    def forward(self, x: Tensor) -> Tensor:
        """[B, m, F] -> [B, m, P], for the first m members."""
        n_columns, n_statistics = self.layout.n_columns, len(self.layout.statistics)
        if x.shape[2] == n_columns:
            return self._embedded(x)
        features = self._embedded(x[..., :n_columns])
        if not n_statistics:
            return features
        statistics = x[..., n_columns : n_columns + n_statistics] * self.informed[: x.shape[1]]
        # With the rows last in memory, as the features have them.
        joined = torch.cat([own.permute(1, 2, 0) for own in (features, statistics)], 1)
        return joined.permute(2, 0, 1)

    def _embedded(self, x: Tensor) -> Tensor:
        if self.ties is None:
            ties = x.new_empty(self.n_periodic, 0)
            vectors = x.new_empty(*self.mix.shape[:2], 0, self.constants.wave_width)
        else:
            ties, vectors = self.ties.values, self.ties.table.unflatten(1, self.ties.values.shape)
        columns = (weight.squeeze(-1) for weight in (self.scale, self.frequency, self.phase))
        weights = (of_first(x.shape[1], own) for own in (*columns, self.mix, vectors, self.table))
        return ops.embed_cells(
            x,
            ops.CellWeights(*weights),
            ties,
            self.starts,
            self.with_missing,
            tie_gain=self.constants.tie_gain,
            tie_tolerance=self.constants.tie_tolerance,
            backend=self.backend,
        )
