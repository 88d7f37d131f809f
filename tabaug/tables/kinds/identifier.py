"""Integer columns that only number the rows. In a table sorted by its target, they leak it."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import bdtr, ndtr

from tabaug.tables.cells import matches, spell, spread
from tabaug.tables.kinds.column import Column
from tabaug.tables.kinds.ignored import ROW_NUMBER, Ignored
from tabaug.tables.table import Table

MIN_DISTINCT_VALUES = 20
_MIN_FRACTION = 0.9  # of the values that are distinct, and of the steps that have one direction
_MAX_TIE_FRACTION = 0.01
_MAX_P_VALUE = 1e-3
_SAMPLE_SIZE = 200

# What pandas, readr and Arrow call a first column that has no name.
_UNNAMED = re.compile(r"|Unnamed: 0(\.\d+)*|\.\.\.1|__index_level_0__")
# These match the end of a name whose words are in lowercase, with single spaces.
_IDENTIFIER_NAME = re.compile(r"(\b(u?id|key|idx|row ?(id|no|num|number|index|names?))|^index)$")
_SERIAL_NAME = re.compile(r"\b(no|nr|num|number)$")
_TIME_NAME = re.compile(
    r"\b(year|quarter|month|week|day|date|hour|minute|second|time|timestamp|period|age)s?\b"
)
# 2024, 202401 or 20240131, or a Unix time from 2008 to 2033 in s, ms, us or ns.
_CALENDAR_VALUE = r"(18|19|20)\d\d((0[1-9]|1[0-2])([0-3]\d)?)?|1[2-9]\d{8}(\d{3})*"


@dataclass(kw_only=True)
class Identifier(Ignored):
    """Replaces a numeric column for which `is_row_identifier` holds."""

    keep_as = "numeric"

    reason: str = ROW_NUMBER

    @classmethod
    def from_column(cls, column: Column) -> Identifier:
        return cls(name=column.name, missing=column.missing, notation=column.notation)


def is_row_identifier(table: Table, index: int, vectors: list[np.ndarray]) -> bool:
    """Whether column `index` of `table` is a row number or an integer identifier.

    `vectors` are its values in `table`, and then in any further training tables.
    """
    head = vectors[0][:_SAMPLE_SIZE]
    if (head > np.floor(head)).any():
        return False
    name = table.names[index]
    if _UNNAMED.fullmatch(name) or name == table.reading.unnamed_first_column:
        return _is_row_number(vectors[0])
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    # Further tables may continue a sequence that is too short in the first, or start their own.
    is_short = len(vectors[0]) < 2 * MIN_DISTINCT_VALUES
    candidates = [vectors[0], np.concatenate(vectors)] if is_short else vectors[:1]
    return any(_is_identifier(table, words, values) for values in candidates)


def _is_row_number(values: np.ndarray) -> bool:
    """Concatenated or resampled tables repeat their row numbers, so these need not be distinct."""
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    is_varied = len(distinct) >= min(len(values), MIN_DISTINCT_VALUES)
    return is_varied and _are_integers(distinct) and not _are_calendar_values(distinct)


def _is_identifier(table: Table, name: str, values: np.ndarray) -> bool:
    has_identifier_name = bool(_IDENTIFIER_NAME.search(name))
    # Sorting all rows of every column would be slow, and the first rows rule out most.
    if not has_identifier_name and (_TIME_NAME.search(name) or not _is_monotonic(values[:2000])):
        return False
    rows = np.flatnonzero(~np.isnan(values))
    distinct, first_indices, inverse = np.unique(
        values[rows], return_index=True, return_inverse=True
    )
    if len(distinct) < MIN_DISTINCT_VALUES or not _are_integers(distinct):
        return False
    tie_count = _count_ties(table, rows, rows[first_indices[inverse]])
    if len(distinct) <= _MIN_FRACTION * (len(distinct) + tie_count):
        return False
    if has_identifier_name:
        return True
    if not _is_monotonic(values) or _are_calendar_values(distinct):
        return False
    return bool(_SERIAL_NAME.search(name)) or _is_counter(distinct, tie_count)


def _is_monotonic(values: np.ndarray) -> bool:
    """Whether there are enough distinct values, and nearly all steps have the same direction."""
    first_occurrences = pd.unique(values[~np.isnan(values)])
    if len(first_occurrences) < MIN_DISTINCT_VALUES:
        return False
    rises = first_occurrences[1:] > first_occurrences[:-1]
    return max(rises.mean(), 1 - rises.mean()) >= _MIN_FRACTION


def _is_counter(distinct: np.ndarray, tie_count: int) -> bool:
    """Whether the sorted values are not distributed as independent measurements are.

    Those tie at least half as often as they differ by their smallest unit. If they are too sparse
    to tie, their steps are larger in the tails of their distribution than near its median.
    """
    steps = np.diff(distinct).astype(np.int64)
    unit = np.gcd.reduce(steps)
    if unit % 60 == 0:  # Unix timestamps
        return False
    if bdtr(tie_count, tie_count + (steps == unit).sum(), 1 / 3) < _MAX_P_VALUE:
        return True
    distances = abs(distinct[:-1] + steps / 2 - np.median(distinct))
    correlation = pd.DataFrame({"step": steps, "distance": distances}).corr("spearman").iat[0, 1]
    has_tails = ndtr(-correlation * len(steps) ** 0.5) < _MAX_P_VALUE
    return tie_count <= _MAX_TIE_FRACTION * len(distinct) and not has_tails


def _count_ties(table: Table, rows: np.ndarray, first_rows: np.ndarray) -> int:
    """Estimate how many `rows` repeat the value of an earlier row that they are no duplicate of.

    `first_rows` has, for each of `rows`, the first row with the same value.
    """
    is_repeat = rows != first_rows
    comparable = np.flatnonzero(is_repeat & (rows < len(table)))
    if not len(comparable):
        return int(is_repeat.sum())
    sample = comparable[spread(len(comparable), _SAMPLE_SIZE)]
    repeats, originals = (
        np.frompyfunc(spell, 1, 1)(np.asarray(table.take(indices[sample]).data, object))
        for indices in (rows, first_rows)
    )
    return round(is_repeat.sum() * (repeats != originals).any(axis=1).mean())


def _are_integers(values: np.ndarray) -> bool:
    """Large floats are all whole, and so prove nothing."""
    return bool(((abs(values) < 2**63) & (values == values.round())).all())


def _are_calendar_values(values: np.ndarray) -> bool:
    return bool(matches(pa.array(values.astype(np.int64)).cast(pa.string()), _CALENDAR_VALUE).all())
