"""Units: sets of rows that say nearly the same, and so must not be split between folds."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

FEW_ROWS = 50
"""Of so few different rows, each repeated, none can be spared."""
_BLOCK_CELLS = 1 << 20
_EXHAUSTED = 10
"""With this many rows for each different one, a table has shown nearly all that there are."""
_BY_CHANCE = 3
"""A row that independent columns would give this often is no copy."""
_MIN_CONFLICT_RATIO = 2 / 3


class Duplicates(NamedTuple):
    """Ids from 0 for each row.

    Attributes:
        copies: equal for identical rows that must share a fold, whatever their labels.
        observation_ids: equal for those of them that repeat one observation.
    """

    copies: np.ndarray
    observation_ids: np.ndarray


def find_duplicates(x: np.ndarray, y: np.ndarray) -> Duplicates:
    """Of the encoded rows `x` [N, F] with the targets `y` [N, T].

    A join or resampling repeats a row with its label. So identical rows are duplicates, unless
    their labels conflict often enough to show that they are independent observations.
    """
    row_ids, label_ids = assign_row_ids(x), assign_row_ids(y)
    if not _has_independent_repeats(row_ids, label_ids) and not _is_small_grid(x, row_ids):
        return Duplicates(row_ids, row_ids)
    # Even then, a target value that only one row has, such as 41.37, recurs only in its duplicates.
    is_exclusive = _count_distinct(label_ids, row_ids) == 1
    observation_ids = merge_ids(is_exclusive, label_ids, np.arange(len(x)))
    copies = copies_in(x, y)
    copies = merge_ids(np.bincount(copies)[copies] > 1, copies, observation_ids)
    return Duplicates(copies, copies if _count_tilings(x, y) > 1 else observation_ids)


def copies_in(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A number for each of the encoded rows `x` [N, F], which its copies share.

    A table of forty shops and their towns has only forty different rows, and new rows will be those
    again. To hold one out whole would be never to learn it. So rows that must be expected to repeat
    are no copies, unless the whole table, with its targets `y` [N, T], is a shorter one repeated.
    """
    copies, n_drawn = assign_row_ids(x), len(x) / _count_tilings(x, y)
    if n_drawn >= _EXHAUSTED * (copies.max() + 1):
        return np.arange(len(x))

    common = np.flatnonzero(np.bincount(copies)[copies] > 1)
    expected = np.full(len(common), n_drawn)
    for column in _view_bits(x).T:
        if not len(common):
            break
        values = pd.factorize(column)[0]
        expected *= np.bincount(values)[values[common]] / len(x)
        is_common = expected >= _BY_CHANCE * (1 - 1e-9)
        common, expected = common[is_common], expected[is_common]
    copies[common] = len(x) + common
    return pd.factorize(copies)[0]


def joined(groups: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """The user's `groups`, merged where they hold copies of a row."""
    n = len(groups)
    links = coo_array((np.ones(n, dtype=bool), (groups, n + copies)), shape=(2 * n, 2 * n))
    merged = pd.factorize(connected_components(links, directed=False)[1][groups])[0]
    # A row that many groups happen to share would chain them all, and leave nothing to hold out.
    is_chained = np.bincount(merged).max() > 2 * np.bincount(groups).max() + n / 10
    return groups if is_chained else merged


def assign_row_ids(values: np.ndarray) -> np.ndarray:
    """Ids from 0, equal for identical rows of float32 `values`. Hashing is faster than sorting."""
    bits, rng = _view_bits(values), np.random.default_rng(0)
    factors = rng.integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    blocks = np.array_split(bits, max(1, bits.size // _BLOCK_CELLS))
    return pd.factorize(np.concatenate([block @ factors for block in blocks]))[0]


def _has_independent_repeats(row_ids: np.ndarray, label_ids: np.ndarray) -> bool:
    """Whether identical rows have conflicting labels nearly as often as with shuffled labels."""
    shuffled_ids = np.random.default_rng(0).permutation(label_ids)
    conflict_count, shuffled_count = (
        (_count_distinct(row_ids, ids) > 1).sum() for ids in (label_ids, shuffled_ids)
    )
    # Among a few distinct rows, several may have only one possible label: any conflict decides.
    min_ratio = 0 if row_ids.max() < FEW_ROWS else _MIN_CONFLICT_RATIO
    return bool(conflict_count > min_ratio * shuffled_count)


def _is_small_grid(x: np.ndarray, row_ids: np.ndarray) -> bool:
    """Whether a few distinct rows are all combinations of their columns' values, so none can be new."""
    if row_ids.max() >= FEW_ROWS:
        return False
    rows = _view_bits(x[np.unique(row_ids, return_index=True)[1]])
    value_counts = [count for column in rows.T if (count := len(set(column))) > 1]
    return len(value_counts) > 1 and math.prod(value_counts) == len(rows)


def _count_tilings(x: np.ndarray, y: np.ndarray) -> int:
    """How many times the whole table repeats a shorter one."""
    pair_ids = pd.factorize(assign_row_ids(x) * len(x) + assign_row_ids(y))[0]
    return int(np.gcd.reduce(np.bincount(pair_ids)))


def _count_distinct(key_ids: np.ndarray, value_ids: np.ndarray) -> np.ndarray:
    """For each row, the number of distinct values among the rows with its key."""
    pairs = pd.unique(key_ids * len(key_ids) + value_ids)
    return np.bincount(pairs // len(key_ids))[key_ids]


def merge_ids(mask: np.ndarray, masked_ids: np.ndarray, other_ids: np.ndarray) -> np.ndarray:
    """Ids from 0 that follow `masked_ids` within `mask`, and `other_ids` elsewhere."""
    return pd.factorize(np.where(mask, masked_ids, len(mask) + other_ids))[0]


def _view_bits(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).view(np.uint32)
