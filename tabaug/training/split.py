"""Which labelled rows each fold holds out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from torch import Tensor

from tabaug.tables.targets import Targets
from tabaug.training.examples import Examples
from tabaug.training.relations import Relations
from tabaug.training.units import FEW_ROWS

LATEST_SHARE = 0.2
"""Of the rows, which judge where there are times."""
SCORED_PARTS = 4
"""Beside a dominant group, the other groups are dealt to this many parts."""


@dataclass(frozen=True)
class Split:
    """K folds, which may differ in length.

    Attributes:
        train: for each fold, the labelled rows to train on.
        held: [V, K, ...]: the examples that judge each fold, in random order. A shorter fold ends
            in examples of weight 0.
        units: [V, K], those of the examples.
        is_held_out: False if no row could be spared, so that training rows judge.
        is_shared: whether the same examples judge every fold.
    """

    train: list[Tensor]
    held: Examples
    units: np.ndarray
    is_held_out: bool = True
    is_shared: bool = False

    @classmethod
    def against(cls, labelled: Examples, held: Examples, n_folds: int, seed: int) -> Self:
        """Every fold trains on all of `labelled`, and is judged by all of `held`."""
        device = labelled.x.device
        order = torch.from_numpy(np.random.default_rng(seed).permutation(len(held.x))).to(device)
        shared = (t[:, None].expand(-1, n_folds, *t.shape[1:]) for t in held.take(order))
        every = torch.arange(len(labelled.x), device=device)
        units = np.arange(len(order))[:, None]
        return cls([every] * n_folds, Examples(*shared), units, held is not labelled, True)

    @classmethod
    def of(
        cls,
        labelled: Examples,
        targets: Targets,
        relations: Relations,
        n_folds: int,
        n_parts: int,
        seed: int,
    ) -> Self:
        """Holds out `n_folds` of `n_parts` parts in turn, or with times the latest rows."""
        rng = np.random.default_rng(seed)
        if relations.times is None:
            parts = _parts(labelled.y.cpu().numpy(), targets, relations, n_parts, rng)
            trains = [parts != k for k in range(n_folds)]
        else:
            parts = _latest(relations.compute_split_times(), n_folds)
            trains = [parts < 0] * n_folds
        held = [
            rng.permutation(_judges(parts == k, own, relations)) for k, own in enumerate(trains)
        ]
        if not all(map(len, held)):
            return cls.against(labelled, labelled, n_folds, seed)
        longest, device = max(map(len, held)), labelled.x.device
        rows = torch.from_numpy(np.stack([np.resize(own, longest) for own in held], axis=1))
        is_real = torch.arange(longest)[:, None] < torch.tensor([len(own) for own in held])
        x, y, weight = labelled.take(rows.to(device))
        return cls(
            [torch.from_numpy(np.flatnonzero(own)).to(device) for own in trains],
            Examples(x, y, weight * is_real.to(device)),
            relations.units[rows.numpy()],
        )

    def map_held_rows(self, function: Callable[[Tensor, Tensor], Tensor]) -> Self:
        """With `function(x, train)` for each fold's held-out rows `x` [V, F]."""
        x = torch.stack([*map(function, self.held.x.unbind(1), self.train)], dim=1)
        return replace(self, held=self.held._replace(x=x))


def _parts(
    y: np.ndarray, targets: Targets, relations: Relations, n_parts: int, rng: np.random.Generator
) -> np.ndarray:
    """A part for each row, with like targets spread evenly, or -1 if it is never held out.

    Whole units are dealt out: `StratifiedGroupKFold` would take minutes for a million of them.
    """
    units = relations.units
    sizes = np.bincount(units)

    def essential(parts: np.ndarray) -> np.ndarray:
        """The rows that alone teach a class: with their units, if those are not much of the table."""
        rows = targets.essentials(y, parts)
        whole = (np.bincount(units, rows) > 0)[units]
        return whole if whole.mean() <= 0.25 else rows

    stays = essential(units) | relations.stays
    if not relations.is_grouped:  # So many copies of one row would be all that their fold says.
        stays |= sizes[units] > max(1, len(y) / 10)
        stays |= len(sizes) <= min(FEW_ROWS, len(y) / 4)
    dealt, part_of = rng.permutation(np.unique(units[~stays])), np.full(len(sizes), -1)
    if relations.is_dominant is not None:  # Only the other groups are scored, so hold out many.
        is_scored = np.isin(dealt, relations.get_scored_units())
        part_of[dealt[is_scored]] = np.arange(is_scored.sum()) % SCORED_PARTS
        dealt = dealt[~is_scored]
    if len(dealt) >= n_parts:
        first_rows = np.unique(units, return_index=True)[1]
        strata = targets.strata(y[first_rows[dealt]], n_parts)
        splitter = StratifiedKFold(n_parts, shuffle=True, random_state=int(rng.integers(2**32)))
        folds = [indices for _, indices in splitter.split(strata, strata)]
        if max(sizes[dealt[indices]].sum() for indices in folds) > len(y) / 2:
            # Large groups fell into one part, which would leave little to train on. Balance by size.
            indices = np.arange(len(dealt)).repeat(sizes[dealt])
            folds = [indices[rows] for _, rows in GroupKFold(n_parts).split(indices, None, indices)]
        for part, indices in zip(rng.permutation(n_parts), folds, strict=True):
            part_of[dealt[indices]] = part
    parts = np.where(stays, -1, part_of[units])
    return np.where(essential(parts), -1, parts)


def _judges(held: np.ndarray, train: np.ndarray, relations: Relations) -> np.ndarray:
    """The held-out rows that have no copy in training, as across a time or between groups.

    If most have one, new rows will repeat earlier features too, so only rows that repeat a whole
    observation are excluded.
    """
    novel = held & ~np.isin(relations.copies, relations.copies[train])
    if 2 * novel.sum() <= held.sum():
        novel = held & ~np.isin(relations.observation_ids, relations.observation_ids[train])
    return np.flatnonzero(novel)


def _latest(times: np.ndarray, n_folds: int) -> np.ndarray:
    """A fold for each of the latest rows, and -1 for the others. No time is on both sides."""
    cuts, earlier = np.unique(np.sort(times), return_index=True)
    if len(cuts) == 1:
        return np.full(len(times), -1)
    cut = cuts[1:][np.abs(earlier[1:] - (1 - LATEST_SHARE) * len(times)).argmin()]
    order = times.argsort(kind="stable")
    latest, folds = order[times[order] >= cut], np.full(len(times), -1)
    if len(latest) >= max(2, n_folds):
        blocks = [own for _, own in KFold(n_folds).split(latest)] if n_folds > 1 else [slice(None)]
        for k, own in enumerate(blocks):
            folds[latest[own]] = k
    return folds
