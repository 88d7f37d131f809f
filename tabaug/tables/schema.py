"""From the user's table to the float32 matrix that the networks read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tabaug.layout import Layout
from tabaug.messages import TableError, listing, naming
from tabaug.tables import kinds, statistics
from tabaug.tables.kinds import (
    KINDS,
    KINDS_BY_FORMAT,
    Column,
    Datetime,
    Ignored,
    Kinds,
    Numeric,
    Text,
)
from tabaug.tables.kinds.ignored import EMPTY, IDENTIFIER
from tabaug.tables.misfits import Misfits
from tabaug.tables.scaling import Scaling
from tabaug.tables.statistics import Lookup, Regression, Statistic, Trend
from tabaug.tables.table import Table
from tabaug.workers import mapped

_BLOCK_CELLS = 1 << 19
"""Cells are handled this many at a time, so that the working copies stay in the cache."""

_BY_NAME = {
    kind.__name__: kind
    for kind in chain(KINDS, *KINDS_BY_FORMAT.values(), (Lookup, Regression, Trend))
}

type Vectors = list[np.ndarray] | np.ndarray
"""Some encoded columns, each of N values: a list of them, or an array [F, N]."""


class Schema:
    """How each column is read and encoded. `Schema.fit` learns it from the training rows.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"plan": ["free", "paid", None], "age": [30, 40, 50]})
    >>> schema = Schema.fit(table)
    >>> schema.layout, schema.sources
    (Layout(n_numeric=1, cardinalities=(3,), with_missing=()), (1, 0))
    >>> schema.transform(table)[:, 1].tolist()
    [1.0, 2.0, 0.0]

    Attributes:
        columns: every column of the training table, in its order, ignored ones included.
        named: whether that table had column names. If not, later ones are matched by position.
        n_rows: how many rows it was learned from.
        sources: for each encoded column, the index in `columns` of the one that it comes from.
        needed: the indices of the columns that a table must have: all but the ignored ones.
        statistics: what a fit learned from the labels, and `transform` puts after the columns.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        named: bool,
        n_rows: int,
        scaling: Scaling,
        learned: Sequence[Statistic] = (),
    ) -> None:
        self.columns, self.named, self.n_rows, self.scaling = tuple(columns), named, n_rows, scaling
        self.statistics = tuple(learned)
        self._order = sorted(range(len(columns)), key=lambda j: isinstance(columns[j], Text))
        numbers = [j for j in self._order for _ in range(columns[j].n_numbers)]
        flagged = [
            i
            for i, j in enumerate(numbers)  # One flag does for all the numbers of a text.
            if columns[j].missing and not (isinstance(columns[j], Text) and j in numbers[i - 1 : i])
        ]
        codes = [j for j, column in enumerate(columns) for _ in column.cardinalities]
        self.sources, self.needed = (*numbers, *codes), sorted({*numbers, *codes})
        texts = [j for j, column in enumerate(columns) if isinstance(column, Text)]
        self.layout = Layout(
            n_numeric=len(numbers),
            cardinalities=tuple(size for column in columns for size in column.cardinalities),
            with_missing=tuple(flagged),
            texts=tuple(columns[j].n_numbers for j in texts),
            text_codes=tuple(len(numbers) + codes.index(j) if j in codes else None for j in texts),
            **statistics.owners(learned),
        )
        self._names = [column.name for column in columns]
        self._plain = {j for j in self.needed if _is_plain(columns[j])}

    @classmethod
    def fit(
        cls,
        *tables: Any,
        categorical: Iterable[str | int] | None = (),
        numeric: Iterable[str | int] | None = (),
        kinds: Kinds = KINDS,
        z_share: float = 0.0,
        times: Any = None,
    ) -> Schema:
        """Learns from the rows of all `tables`, whose columns are those of the first.

        `categorical` and `numeric` set the kind of columns, by name or position. In a column
        named as numeric, a unit is dropped and a word is a missing value. A column that equals
        `times`, which has a value for each row of the first table, is never an identifier.
        """
        first, *others = (Table.of(table) for table in tables if table is not None)
        columns = infer_columns(
            first, *others, among=kinds, times=times, categorical=categorical, numeric=numeric
        )
        filled = [table for table in (first, *others) if len(table)]
        schema = cls(columns, first.named, sum(map(len, filled)), Scaling.joined([]))
        _check_usable(schema)
        pieces = [schema._read(table, codes=False)[0] for table in filled]

        def fit_scaling(group: slice) -> Scaling:
            return Scaling.of_tables([_block(own[group], slice(None)) for own in pieces], z_share)

        groups = _slices(schema.layout.n_numeric, 8 * _BLOCK_CELLS // schema.n_rows)
        schema.scaling = Scaling.joined(max(filled, key=len).map(fit_scaling, groups))
        return schema

    def transform(self, data: Any, misfits: Misfits | None = None) -> np.ndarray:
        """Encodes a table as C-contiguous float32 [N, layout.n_columns], and then any statistics.

        `misfits`, from `new_misfits`, counts the cells that are missing, unknown or out of range.
        """
        table, n = Table.of(data), self.layout.n_numeric
        numbers, codes = self._read(table)
        encoded = np.empty((len(table), self.layout.n_columns), dtype=np.float32)

        def encode(rows: slice) -> Any:
            blocks = []
            if n:
                blocks.append(self.scaling.round(_block(numbers, rows)))
                self.scaling.scale(blocks[0], out=encoded[rows, :n])
            if codes:
                blocks.append(_block(codes, rows))
                np.fmax(blocks[-1], 0, out=encoded[rows, n:])
            return misfits.count(blocks) if misfits else None

        parts = _slices(len(table), _BLOCK_CELLS // self.layout.n_columns)
        counts = list(
            mapped(encode, parts, pa.cpu_count()) if len(parts) > 1 else map(encode, parts)
        )
        if misfits:
            misfits.counts, misfits.n_rows = (
                sum(counts, misfits.counts),
                misfits.n_rows + len(table),
            )
        if not self.statistics:
            return encoded
        wanted = {own.columns[0] for own in self.statistics if not isinstance(own, Lookup)}
        raw = {column: self.raw(table, column) for column in wanted}
        return np.hstack(
            [encoded, *(own(encoded, raw) for own in self.statistics)], dtype=np.float32
        )

    def raw(self, table: Table, position: int) -> Any:
        """What the encoded column at `position` is made from: a text's terms, or unscaled numbers."""
        j = self.sources[position]
        at, column = table.locate(self._names, self.needed, self.named), self.columns[j]
        if isinstance(column, Text):
            return column.terms(table.cells(at[j]))
        # Other columns may settle how this one is written, as they do for the network.
        written = {i: _as_told(self.columns[i], table) for i in self.needed}
        column, notation = written[j], kinds.notations(table, at, written)[j]
        return column.read(table.cells(at[j]), notation)[0].astype(np.float64)

    def clocks(self) -> list[int]:
        """The encoded columns that hold the time of a date."""
        dates = (j for j, column in enumerate(self.columns) if isinstance(column, Datetime))
        return [self.sources.index(j) for j in dates]

    def new_misfits(self) -> Misfits:
        return self._no_misfits.fresh()

    @cached_property
    def _no_misfits(self) -> Misfits:
        return Misfits(self.columns, self.sources, self.scaling.knots[:, [0, -1]], self.n_rows)

    def _read(self, table: Table, codes: bool = True) -> tuple[Vectors, list[np.ndarray]]:
        """The table's unscaled numbers, and its codes if they are wanted."""
        at = table.locate(self._names, self.needed, self.named)
        plain = self._plain if table.matrix is not None else ()
        columns = {
            j: _as_told(self.columns[j], table)
            for j in self.needed
            if j not in plain and (codes or self.columns[j].n_numbers)
        }
        with naming(table.origin):
            settled = kinds.notations(table, at, columns)
            found = table.map(lambda j: columns[j].read(table.cells(at[j]), settled[j]), columns)
        read = dict(zip(columns, found, strict=True))
        coded = [v for j, column in columns.items() for v in read[j][column.n_numbers :]]
        if table.matrix is not None:
            positions = [at[j] for j in self.needed if j in plain]
            if len(positions) == self.layout.n_numeric:
                whole = positions == list(range(len(table.names)))
                return (table.matrix if whole else table.matrix[:, positions]).T, coded
            read |= {j: [table.matrix[:, at[j]]] for j in plain}
        return [
            v for j in self._order if j in read for v in read[j][: self.columns[j].n_numbers]
        ], coded

    def with_columns(self, changed: Mapping[str, Column]) -> Schema:
        """A copy in which some columns, by name, have other categories."""
        columns = [changed.get(column.name, column) for column in self.columns]
        return Schema(columns, self.named, self.n_rows, self.scaling)

    def with_statistics(self, learned: Sequence[Statistic] = ()) -> Schema:
        return Schema(self.columns, self.named, self.n_rows, self.scaling, learned)

    def say_ignored(self) -> None:
        """Gives a warning for each column that is left out."""
        for column in self.columns:
            if isinstance(column, Ignored):
                column.say()

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What `from_state` needs: a dict for JSON, and arrays."""
        arrays = self.scaling._asdict()
        columns = [_state(own, f"columns.{j}.", arrays) for j, own in enumerate(self.columns)]
        learned = [_state(own, f"statistics.{j}.", arrays) for j, own in enumerate(self.statistics)]
        state = {"columns": columns, "statistics": learned}
        return state | {"named": self.named, "n_rows": self.n_rows}, arrays

    @classmethod
    def from_state(cls, state: dict[str, Any], arrays: dict[str, np.ndarray]) -> Schema:
        columns, learned = (
            [_from_state(own, f"{name}.{j}.", arrays) for j, own in enumerate(state[name])]
            for name in ("columns", "statistics")
        )
        scaling = Scaling(*(arrays[name] for name in Scaling._fields))
        schema = cls(columns, state["named"], state["n_rows"], scaling, learned)
        knots, levels, rounded = schema.scaling
        n = schema.layout.n_numeric
        if not knots.shape == levels.shape == (n, max(2, knots.shape[-1])) or rounded.shape != (n,):
            raise ValueError(f"the scaling has the shape {knots.shape}, for {n} columns of numbers")
        return schema


def infer_columns(
    first: Table,
    *others: Table,
    among: Kinds = KINDS,
    times: Any = None,
    **choices: Iterable[str | int] | None,
) -> list[Column]:
    """What each column of `first` is, by the rows of all tables. `choices` are columns by kind."""
    shape = (len(first), len(first.names))
    if not len(first):
        raise TableError(f"The table has no rows (shape={shape}).")
    if not first.names:
        raise TableError(
            f"The table has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    every = range(len(first.names))
    located = [(table, table.locate(first.names, every, first.named)) for table in (first, *others)]
    return kinds.infer(
        located, first.reading.kinds | kinds.chosen_kinds(first.names, **choices), among, times
    )


def _state(part: Column | Statistic, prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """For JSON. The fields that are arrays go into `arrays`."""
    state = {field.name: getattr(part, field.name) for field in fields(part)}
    arrays |= {prefix + k: state.pop(k) for k, v in [*state.items()] if isinstance(v, np.ndarray)}
    return {"class": type(part).__name__, "state": state}


def _from_state(stored: dict[str, Any], prefix: str, arrays: dict[str, np.ndarray]) -> Any:
    state = {k: tuple(v) if type(v) is list else v for k, v in stored["state"].items()}
    state |= {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
    return _BY_NAME[stored["class"]](**state)


def _is_plain(column: Column) -> bool:
    """Whether a matrix's column is this column's one vector, as it stands."""
    return type(column) is Numeric and not column.origin


def _as_told(column: Column, table: Table) -> Column:
    """The user may say of a later table, too, that words in a column are missing values."""
    is_forced = table.reading.kinds.get(column.name) == column.kind != "categorical"
    return replace(column, forced=True) if is_forced else column


def _slices(n: int, size: int) -> list[slice]:
    return [slice(start, start + max(1, size)) for start in range(0, n, max(1, size))]


def _block(vectors: Vectors, rows: slice) -> np.ndarray:
    """Some rows, as float32 or float64 [N, F]."""
    if isinstance(vectors, np.ndarray):
        block = vectors[:, rows]
    else:
        block = np.array([vector[rows] for vector in vectors])
    return (block if block.dtype == np.float32 else block.astype(np.float64, copy=False)).T


def _check_usable(schema: Schema) -> None:
    if schema.sources:
        return
    identifiers = [c for c in schema.columns if isinstance(c, Ignored) and c.reason != EMPTY]
    if not identifiers:
        raise TableError(f"The table has no usable column: {EMPTY}.")
    names = listing([column.name for column in identifiers])
    raise TableError(
        f"The table has no usable column: in {names} {IDENTIFIER}.", **identifiers[0].remedies
    )
