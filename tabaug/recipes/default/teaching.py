"""How members learn from a teacher: another kind of model, which errs on other rows than they do.

A teacher needs its training rows or its trees to predict, so the model keeps only the networks that
learned to imitate it.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from tabaug.methods.corruption import Corruption
from tabaug.nn.ensemble import Ensemble, PackedMLP
from tabaug.recipes.default.members import for_members
from tabaug.tables.targets import Targets
from tabaug.training.examples import Examples

MAX_TRANSFER_ROWS, MAX_COPIES = 10_000, 50
MAX_TARGET_SUBSETS = 16  # a teacher is fitted for each


@dataclass(frozen=True)
class Lesson:
    """What a teacher is given.

    Attributes:
        units: of the `labelled` rows.
        folds: for each of K folds, the labelled rows from which its teacher may learn.
        x: [N, F], the rows to answer: the labelled ones, then unlabelled ones, then corrupted ones.
        n_real: how many of those are not corrupted.
    """

    encoder: PackedMLP
    targets: Targets
    labelled: Examples
    units: np.ndarray
    folds: Sequence[Tensor]
    x: Tensor
    n_real: int
    seed: int = 0
    backend: str = "auto"

    def truncate(self, row_count: int) -> Self:
        """A smaller lesson to time: every fold has the first `row_count` labeled rows."""
        total_count = len(self.labelled.x)
        return replace(
            self,
            labelled=self.labelled.take(slice(row_count)),
            units=self.units[:row_count],
            folds=[torch.arange(row_count, device=self.x.device)] * len(self.folds),
            x=self.x[: len(self.x) * row_count // total_count],
            n_real=self.n_real * row_count // total_count,
        )

    def where_solvable(self) -> Self:
        """Moved to the CPU from a device that lacks some of torch's linear algebra, as MPS does."""
        if self.x.device.type in ("cpu", "cuda"):
            return self
        return replace(
            self,
            encoder=copy.deepcopy(self.encoder).cpu(),
            labelled=Examples(*(own.cpu() for own in self.labelled)),
            folds=[own.cpu() for own in self.folds],
            x=self.x.cpu(),
        )


type Teacher = Callable[[Lesson], Tensor]
"""Gives the means [N, K, width] that each fold's fit expects of the lesson's rows."""


def split_targets(y: Tensor) -> list[list[int]]:
    """The indices of consecutive targets of `y` [N, T] whose labels are missing in the same rows."""
    is_missing = y.isnan().cpu().numpy().T
    subsets = groupby(range(len(is_missing)), lambda index: is_missing[index].tobytes())
    return [list(indices) for _, indices in subsets]


def fit_teacher(teacher: Teacher, lesson: Lesson) -> Tensor:
    """What `teacher` gives, where each target is fitted on the rows that have it."""
    means, y = [], lesson.labelled.y
    for indices in split_targets(y):
        is_present = ~y[:, indices[0]].isnan()
        # A fold without any label, as in a backtest of a recently added target, learns a constant.
        folds = [
            rows[is_present[rows]] if is_present[rows].any() else rows for rows in lesson.folds
        ]
        targets = Targets(*(lesson.targets[index] for index in indices))
        labelled = lesson.labelled._replace(y=y[:, indices].nan_to_num())
        means.append(teacher(replace(lesson, targets=targets, labelled=labelled, folds=folds)))
    return torch.cat(means, dim=2)


def transfer_set(
    x: Tensor, unlabelled: Tensor, augment: Corruption, backend: str
) -> tuple[Tensor, int]:
    """A lesson's `x` and `n_real`."""
    order = torch.randperm(len(unlabelled), device=x.device)
    most = max(MAX_TRANSFER_ROWS, 2 * len(x))
    x = torch.cat([x, unlabelled[order[: most - len(x)]]])
    copies = x[torch.arange(min(most, MAX_COPIES * len(x)), device=x.device) % len(x)]
    views, _ = augment(copies, ratio=0.2, mode="shuffle", backend=backend)
    views[: len(x)] = x
    return views, len(x)


class Imitation(nn.Module):
    """Rows [B, F] and each member's soft targets [B, M, width] -> their mean loss.

    The rows are [B, K, F] if each fold has its own version of them.
    """

    def __init__(self, network: Ensemble) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, means: Tensor) -> Tensor:
        network = self.network
        outputs = (
            network.all_members(x) if x.dim() == 2 else network.members(for_members(x, network))
        )
        return network.targets.soft_losses(outputs, means).mean()
