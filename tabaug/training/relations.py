"""How the labeled rows depend on each other: duplicates, groups and times."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tabaug.messages import TableError
from tabaug.training.examples import Examples
from tabaug.training.units import find_duplicates, joined, merge_ids

N_PERIODS = 200
DOMINANT_FRACTION = 0.5
"""A group with more of the rows than this is never held out whole."""
NEARLY_ALL_FRACTION = 0.8
"""Beside a group with more of the rows than this, one other group is enough to validate on."""


@dataclass(frozen=True)
class Relations:
    """How the labelled rows depend on each other. Each attribute has a number for each row.

    Attributes:
        copies, observation_ids: those of `Duplicates`.
        units: the same for rows that must share a fold: copies, and the user's groups.
        times: the rows' order, if later ones are to judge.
        stays: the rows that must not be held out.
        is_dominant: the rows of a dominant group, if there is one. They are split as if they had no
            group, so that every fold trains on most of them, and they are not scored.
    """

    copies: np.ndarray
    observation_ids: np.ndarray
    units: np.ndarray
    is_grouped: bool = False
    times: np.ndarray | None = None
    stays: np.ndarray | bool = False
    is_dominant: np.ndarray | None = None

    @classmethod
    def of(
        cls, labelled: Examples, groups: np.ndarray | None = None, times: np.ndarray | None = None
    ) -> Self:
        copies, observation_ids = find_duplicates(labelled.x.numpy(), labelled.y.numpy())
        relations = cls(copies, observation_ids, copies, times=times)
        return relations if groups is None else relations._with_groups(groups)

    @classmethod
    def build_independent(cls, row_count: int) -> Self:
        """With each row as its own unit."""
        row_ids = np.arange(row_count)
        return cls(row_ids, row_ids, row_ids)

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @property
    def is_mostly_duplicates(self) -> bool:
        return 2 * (self.observation_ids.max() + 1) <= len(self.observation_ids)

    def get_scored_units(self) -> np.ndarray:
        """The units whose held-out rows give the validation score."""
        return np.unique(self.units if self.is_dominant is None else self.units[~self.is_dominant])

    def compute_split_times(self) -> np.ndarray:
        """`times`. If most rows are duplicates, few late ones are new, so each takes its first time."""
        assert self.times is not None
        if not self.is_mostly_duplicates:
            return self.times
        return pd.Series(self.times).groupby(self.observation_ids).transform("min").to_numpy()

    def by_period(self, n_parts: int) -> Self:
        """For a fit that learns from all times: short periods are held out, but not the latest."""
        assert self.times is not None
        earlier = np.sort(self.times).searchsorted(self.times)
        periods = np.unique(earlier * N_PERIODS // len(earlier), return_inverse=True)[1]
        untimed = replace(self, times=None)
        if periods.max() < 2 * n_parts:  # Each would be a large part of what there is to learn.
            return untimed
        return replace(untimed._with_groups(periods), stays=periods >= 0.95 * periods.max())

    def check(self, n_folds: int) -> None:
        """Raises if the user's groups or times cannot fill `n_folds`."""
        group_count, dominant_fraction = len(self.get_scored_units()), 0.0
        if self.is_dominant is not None:
            group_count, dominant_fraction = group_count + 1, float(self.is_dominant.mean())
        if self.is_grouped and group_count < (
            2 if dominant_fraction > NEARLY_ALL_FRACTION else n_folds
        ):
            raise TableError(
                f"There are {group_count} groups, and the {n_folds} folds need one each. Groups "
                "that hold identical rows count as one.",
                python="Pass finer groups, or rows from other groups as X_val and y_val.",
                command="Name a finer group, or pass rows from other groups with --validation.",
            )
        if self.times is not None and self.times.min() == self.times.max():
            raise TableError("All labelled rows have the same time, so none is later than another.")

    def _with_groups(self, groups: np.ndarray) -> Self:
        sizes, is_dominant = np.bincount(groups), None
        if sizes.max() > DOMINANT_FRACTION * len(groups):
            is_dominant = groups == sizes.argmax()
            groups = merge_ids(is_dominant, self.copies, groups)
        units = joined(groups, self.copies)
        if self.is_mostly_duplicates:
            # If they chain the groups, no held-out row would be new. So each observation moves to
            # the unit of one of its rows, chosen at random.
            shuffled = pd.Series(units).sample(frac=1, random_state=0)
            chosen = shuffled.groupby(self.observation_ids[shuffled.index]).first()
            units = pd.factorize(chosen.to_numpy()[self.observation_ids])[0]
        return replace(self, units=units, is_grouped=True, is_dominant=is_dominant)
