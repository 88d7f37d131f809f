"""Encodes the categories of held-out rows as those of new rows are encoded.

The schema keeps a category that enough rows have, and a held-out row is among those that it counted.
A new row is not. Without a correction, held-out rows would have known categories more often.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tabaug.layout import Layout
from tabaug.tables import Schema
from tabaug.tables.infrequent import MANY_LEVELS, MIN_CATEGORY_ROWS
from tabaug.tables.kinds import Categorical
from tabaug.tables.statistics import Lookup, Statistic


class CategoryFilter(NamedTuple):
    """In an encoded `column`, a category needs `min_rows` labeled rows."""

    column: int
    min_rows: int
    unknown_code: int


def build_category_filters(schema: Schema) -> list[CategoryFilter]:
    """The filters that `drop_infrequent_categories` applied to `schema`."""
    filters = []
    for index, source in enumerate(schema.sources):
        if isinstance(column := schema.columns[source], Categorical):
            has_many = column.dropped_rows or len(column.categories) > MANY_LEVELS
            min_rows = MIN_CATEGORY_ROWS if has_many else 1
            filters.append(CategoryFilter(index, min_rows, column.unknown_code))
    return filters


def mask_categories(x: Tensor, train_x: Tensor, filters: Sequence[CategoryFilter]) -> Tensor:
    """The held-out rows `x`, with the unknown code for each category that is too rare in `train_x`."""
    x = x.clone()
    for column, min_rows, unknown_code in filters:
        codes = x[:, column].long()
        counts = train_x[:, column].long().bincount(minlength=int(codes.max()) + 1)
        is_dropped = counts[codes] < min_rows
        x[is_dropped & (codes > 0), column] = unknown_code  # Code 0 is a missing cell.
    return x


def update_lookups(
    x: Tensor, unmasked_x: Tensor, layout: Layout, statistics: Sequence[Statistic]
) -> None:
    """Looks up again, in place, the statistics of the categories that were masked in `x`."""
    start = layout.n_columns
    for statistic in statistics:
        if isinstance(statistic, Lookup):
            columns = list(statistic.columns)
            is_masked = (x[:, columns] != unmasked_x[:, columns]).any(1)
            values = statistic(x[is_masked].cpu().numpy(), {})
            x[is_masked, start : start + statistic.width] = torch.from_numpy(values).to(x)
        start += statistic.width
