"""What every recipe is given, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from tabaug.io.stream import StreamedTable
from tabaug.layout import Layout
from tabaug.nn import Backbone
from tabaug.recipes.holdout import CategoryFilter, mask_categories, update_lookups
from tabaug.recipes.importances import Passes, Updates, shuffled_loss_rise
from tabaug.tables import Schema
from tabaug.tables.statistics import Raw, Statistic, owners
from tabaug.tables.targets import Targets
from tabaug.training.examples import Examples
from tabaug.training.relations import Relations
from tabaug.training.run import Run
from tabaug.training.split import Split
from tabaug.training.units import copies_in

MOST_MEANS, FEWEST_MEANT_ROWS = 1 << 19, 500
IMPORTANCE_ROWS = (64, 4096)
IMPORTANCE_SECONDS = 0.1  # allowed even past `max_time`, so that a small table has them all


class Streamed(NamedTuple):
    """Rows that stay on disk, and how to encode them."""

    table: StreamedTable
    schema: Schema


@dataclass(frozen=True)
class Problem:
    """What a supervised fit learns from.

    Attributes:
        sources: for each encoded column, the one of the table's `n_columns` that it comes from.
        validation: the user's own rows; without them, some of `labelled` are held out.
        encoder: a pretrained backbone, which takes the place of pretraining and is changed in place.
        streamed: the rows to pretrain on, if `unlabelled` is only a sample of them.
        raw: of `all_rows`, for the columns from which statistics or a trend could be learned.
        statistics: those that the rows end in.
        category_filters: those by which these rows chose the schema's categories.
    """

    layout: Layout
    sources: Sequence[int]
    n_columns: int
    targets: Targets
    labelled: Examples
    relations: Relations
    unlabelled: Tensor
    validation: Examples | None = None
    encoder: Backbone | None = None
    freeze_encoder: bool = False
    streamed: Streamed | None = None
    raw: Raw = field(default_factory=dict)
    statistics: tuple[Statistic, ...] = ()
    category_filters: Sequence[CategoryFilter] = ()

    def all_rows(self) -> Tensor:
        """The labelled rows, the unlabelled ones, then those of the validation."""
        return torch.cat([self.labelled.x, self.unlabelled, *(self.validation or ())[:1]])

    def with_rows(self, change: Callable[[Tensor], Tensor]) -> Self:
        """With `change(all_rows())` for its rows."""
        n = len(self.labelled.x)
        x, unlabelled, later = change(self.all_rows()).tensor_split([n, n + len(self.unlabelled)])
        validation = self.validation and self.validation._replace(x=later)
        return replace(
            self, labelled=self.labelled._replace(x=x), unlabelled=unlabelled, validation=validation
        )

    def extended(self, statistics: Sequence[Statistic], values: np.ndarray) -> Self:
        """With more statistics, before any that it has. `values` are those of `all_rows`."""
        n, whole = self.layout.n_columns, (*statistics, *self.statistics)
        layout = replace(self.layout, **owners(whole))  # type: ignore[arg-type]
        added = torch.from_numpy(values).to(self.unlabelled)
        longer = self.with_rows(lambda x: torch.cat([x[:, :n], added, x[:, n:]], dim=1))
        return replace(longer, layout=layout, statistics=whole)

    def to(self, device: torch.device) -> Self:
        return replace(
            self,
            labelled=Examples(*(t.to(device) for t in self.labelled)),
            unlabelled=self.unlabelled.to(device),
            validation=self.validation and Examples(*(t.to(device) for t in self.validation)),
            encoder=None if self.encoder is None else self.encoder.to(device),
        )

    def is_lookup_table(self) -> bool:
        """Whether the rows are duplicates of a few, one for each category of some column.

        So are those of a table with one column. New rows will have the same values, and a held-out
        one would never be learned.
        """
        relations, layout = self.relations, self.layout
        if relations.is_grouped or not relations.is_mostly_duplicates:
            return False
        x, y = (tensor.cpu().numpy() for tensor in self.labelled[:2])
        category_counts = [
            len(np.unique(x[:, j])) for j in range(layout.n_numeric, layout.n_columns)
        ]
        is_keyed = relations.n_units in category_counts or len(set(self.sources)) == 1
        return is_keyed and 2 * (copies_in(x, y).max() + 1) > len(x)

    def split(self, run: Run, n_folds: int, n_parts: int) -> Split:
        seed = run.seed_for("split")
        if self.validation is not None:
            return Split.against(self.labelled, self.validation, n_folds, seed)
        split = Split.of(self.labelled, self.targets, self.relations, n_folds, n_parts, seed)
        return split.map_held_rows(self._encode_as_new) if self.category_filters else split

    def _encode_as_new(self, x: Tensor, train: Tensor) -> Tensor:
        masked = mask_categories(x, self.labelled.x[train], self.category_filters)
        update_lookups(masked, x, self.layout, self.statistics)
        return masked

    def importances(self, run: Run, network: Passes | Updates, held: Examples) -> Tensor:
        """Of the table's columns, on `held` [V, K, ...], whose folds `network` knows."""
        # Each column costs about a pass, so they get as many rows as a tenth of the training saw.
        budget = sum(epoch["rows"] for epoch in run.history) // (10 * self.n_columns)
        n_rows, n_folds = min(max(budget, IMPORTANCE_ROWS[0]), IMPORTANCE_ROWS[1]), held.x.shape[1]
        sample = Examples(*(t[: n_rows // n_folds].flatten(0, 1) for t in held))
        deadline = max(run.deadline, monotonic() + IMPORTANCE_SECONDS)
        described = (self.sources[j] for j in (*self.layout.statistics, *self.layout.trends))
        sources = [*self.sources, *described]
        rises = shuffled_loss_rise(
            network, self.targets, sample, sources, run.seed_for("shuffle"), n_folds, deadline
        )
        return torch.cat([rises, rises.new_zeros(self.n_columns - len(rises))])


def remembered(held: Examples, targets: Targets) -> Examples:
    """The first of `held` [V, K, ...], as many as a model's file can spare the room for."""
    n_rows = max(FEWEST_MEANT_ROWS, MOST_MEANS // targets.width)
    return held.take(slice(n_rows // held.x.shape[1]))


class Fitted(NamedTuple):
    """A network, and how such a network does on rows that it was not trained on.

    Attributes:
        held: [V, K, ...], those rows, with the categories' codes as the schema gives them.
        units: [V, K], or more of them: the same for rows that depend on each other.
        guesses: [V, K, T], the likeliest class or the value of each.
        means: [V, K, width], or only for the `remembered` rows.
        importances: of the table's columns; NaN for one that `max_time` left unmeasured.
        is_held_out: False if no row could be spared, so that `held` are training rows.
        targets: those that the network's outputs are for.
        statistics: what the network reads after the encoded columns.
    """

    network: nn.Module
    held: Examples
    units: np.ndarray
    guesses: Tensor
    means: Tensor
    importances: Tensor
    is_held_out: bool
    targets: Targets
    statistics: tuple[Statistic, ...] = ()
