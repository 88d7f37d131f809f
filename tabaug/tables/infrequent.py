"""Removes from a schema the categories that a model must not store.

A category of one or two rows, in a column such as `customer`, identifies those rows. A category
without a labeled row only adds unused weights to a supervised model. Both get the unknown code.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from tabaug.tables.kinds import Categorical, Column
from tabaug.tables.kinds.hashed_text import HashedText
from tabaug.tables.schema import Schema
from tabaug.tables.table import Table

MANY_LEVELS = 12
MIN_CATEGORY_ROWS = 3
"""The row count that a category needs in a column with more than `MANY_LEVELS`. Elsewhere it is 1."""


def drop_infrequent_categories(
    schema: Schema,
    tables: Sequence[Table],
    labeled_rows: np.ndarray | None = None,
    stream_counts: Mapping[str, Counter[str]] | None = None,
) -> Schema:
    """Return `schema` without the categories that have too few rows.

    A supervised fit counts only labeled rows. Otherwise a training row's category would be known
    far more often than a new row's, and the network would not learn what the unknown code means.

    Args:
        schema: its text columns are changed in place.
        tables: the tables that `schema` was fitted on.
        labeled_rows: an index or mask into `tables[0]`, or None for an unsupervised fit.
        stream_counts: if `tables` is a sample, the whole table's row counts by column and category.
    """
    names = [column.name for column in schema.columns]
    positions = [table.locate(names, schema.needed, schema.named) for table in tables]
    reduced_columns = {}
    for index, column in enumerate(schema.columns):
        if isinstance(column, HashedText) and column.cardinalities and labeled_rows is not None:
            text_codes = column.read(tables[0].cells(positions[0][index]), None)[-1]
            is_labeled = _count_codes(column, text_codes[labeled_rows]) > 0
            # In place: a copy of the column would tokenize the table again.
            column.category_hashes = column.category_hashes[is_labeled]
        if not isinstance(column, Categorical):
            continue
        codes = [
            column.read(table.cells(position[index]), None)[0]
            for table, position in zip(tables, positions, strict=True)
        ]
        counts = support = _count_codes(column, np.concatenate(codes))
        if labeled_rows is not None:
            support = _count_codes(column, codes[0][labeled_rows])
        elif stream_counts is not None:  # These stop at a limit, so the sample may have more.
            streamed = stream_counts[column.name]
            support = np.maximum(counts, [streamed[name] for name in column.categories])
        is_kept = support >= (MIN_CATEGORY_ROWS if len(column.categories) > MANY_LEVELS else 1)
        reduced_columns[column.name] = replace(
            column,
            categories=tuple(compress(column.categories, is_kept)),
            dropped_rows=column.dropped_rows + int(counts[~is_kept].sum()),
        )
    return schema.with_columns(reduced_columns)


def _count_codes(column: Column, codes: np.ndarray) -> np.ndarray:
    """Return the number of `codes` for each of the categories of `column`."""
    return np.bincount(np.fmax(codes, 0).astype(np.intp), minlength=column.cardinalities[0])[1:]
