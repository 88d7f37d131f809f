"""A DataFrame, an Arrow table or an array, behind one way to reach its columns."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabaug.messages import TableError, listing
from tabaug.tables.arrow import as_frame, has_views, materialize_views
from tabaug.tables.cells import Cells
from tabaug.tables.reading import Reading
from tabaug.tables.spelling.labels import label
from tabaug.workers import mapped

_THREADED_ROWS = 20_000


class Table:
    """Wraps the caller's data without changing it. An array's columns are named "0", "1", ...

    A table remembers what has been parsed, so fitting and then encoding one reads its text once.

    Attributes:
        origin, first_row: where the rows come from, for messages.
        misfits: if the table is one chunk of many, what counts their misfits for one warning.
        matrix: all cells [N, F] if they have one number type, which spares the work per column.
    """

    def __init__(
        self, data: Any, reading: Reading | None = None, origin: str = "", first_row: int = 1
    ) -> None:
        self.reading, self.origin, self.first_row = reading or Reading(), origin, first_row
        self.misfits: Any = None
        self._cells: dict[str, Cells] = {}
        if hasattr(data, "toarray"):
            raise TableError("Sparse input is not supported: pass X.toarray().")
        if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.DataFrame | pd.Series):
            try:
                data = as_frame(pa.table(data))
            except pa.ArrowInvalid as error:
                raise TableError(
                    f"Arrow cannot read this {type(data).__name__} as a table: {error}. Pass a "
                    "DataFrame, and cast any polars Int128 or UInt128 column to Int64 or Float64."
                ) from error
        self._hold(data if isinstance(data, pd.DataFrame) else _as_array(data))

    def _hold(self, data: Any) -> None:
        self.data, self.named = data, isinstance(data, pd.DataFrame)
        self._labels = self.data.columns.tolist() if self.named else range(data.shape[1])
        self.names = [str(name) for name in self._labels]
        self._positions = {name: position for position, name in enumerate(self.names)}
        if len(self._positions) < len(self.names):
            raise duplicate_names(self.names)
        dtypes = set(self.data.dtypes.tolist()) if self.named else {data.dtype}
        if any(map(_is_view_dtype, dtypes)):
            self.data = _materialize_frame(data)
        plain = len(dtypes) == 1 and all(
            isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes
        )
        self.matrix: np.ndarray | None = np.asarray(data) if plain else None

    @classmethod
    def of(cls, data: Any) -> Table:
        return data if isinstance(data, Table) else cls(data)

    def __len__(self) -> int:
        return len(self.data)

    def locate(self, names: Sequence[str], needed: Sequence[int], named: bool) -> dict[int, int]:
        """Where each `needed` one of the training columns `names` is in this table."""
        if not (named and self.named):
            if len(self.names) != len(names):
                raise TableError(
                    f"X has {len(self.names)} features, but the model is expecting {len(names)} "
                    "features as input."
                )
            return {j: j for j in needed}
        found = require(self.names, [names[j] for j in needed])
        return {j: self._positions[name] for j, name in zip(needed, found, strict=True)}

    def several(self, positions: Sequence[int]) -> list[Cells]:
        """Pandas hands over all of its columns in the time that it takes to look up half of them."""
        if not self.named or 2 * len(positions) < len(self.names):
            return [self.cells(position) for position in positions]
        columns = [values for _, values in self.data.items()]
        return [self.cells(position, columns[position]) for position in positions]

    def cells(self, position: int, values: pd.Series | None = None) -> Cells:
        name = self.names[position]
        if name not in self._cells:
            if self.named:
                values = self.data[self._labels[position]] if values is None else values
            else:  # Left to itself, pandas would turn large integers beside a NaN into floats.
                column = self.data[:, position]
                values = pd.Series(column, dtype=object if column.dtype.kind in "OSU" else None)
            self._cells[name] = Cells(name, values, self.first_row)
        return self._cells[name]

    def column(self, name: str) -> Cells:
        return self.cells(self._positions[require(self.names, [name])[0]])

    def without(self, names: Iterable[str]) -> Table:
        """The other columns, with what has been parsed of them."""
        table = copy.copy(self)
        table._hold(self.data.drop(columns=list(names)))
        return table

    def replace(self, cells: Cells) -> None:
        """From now on, `cells` are the column of their name."""
        self._cells[cells.name] = cells

    def take(self, rows: np.ndarray) -> Table:
        return Table(self.data.iloc[rows] if self.named else self.data[rows], self.reading)

    def map[S, T](self, function: Callable[[S], T], columns: Iterable[S]) -> list[T]:
        """`function` of each of `columns`, on several cores if the table is long."""
        if len(self) < _THREADED_ROWS:
            return [function(column) for column in columns]
        return list(mapped(function, columns, pa.cpu_count()))

    def digest(self) -> str:
        """Stands for the cells as they were given, however a later version encodes them."""
        digest = blake2b(repr([self.names, self.reading.kinds, self.reading.stated]).encode())
        for cells in map(self.cells, range(len(self.names))):
            if cells.holds == "numbers":
                digest.update(cells.values.to_numpy(float, na_value=np.nan).tobytes())
            else:
                digest.update("\0".join(cells.spellings.text.to_pylist()).encode())
                digest.update(cells.spellings.codes.astype(np.int64).tobytes())
        return digest.hexdigest()


def require(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Each `wanted` column as `names` spells it, which may differ in spacing. Raises if absent."""
    present = set(names)
    if present.issuperset(wanted):
        return list(wanted)
    tidy = {label(name): name for name in present.difference(wanted)}
    if absent := [name for name in wanted if name not in present and label(name) not in tidy]:
        raise TableError(f"The table has no column {listing(absent)}. It has {listing(names, 30)}.")
    return [name if name in present else tidy[label(name)] for name in wanted]


def duplicate_names(names: Sequence[str]) -> TableError:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    return TableError(f"The table has duplicate column names: {listing(repeated)}. Rename them.")


def _is_view_dtype(dtype: object) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and has_views(dtype.pyarrow_dtype)


def _materialize_frame(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if _is_view_dtype(dtype):
            column = pa.chunked_array(pa.array(frame.iloc[:, position]))
            frame.isetitem(position, pd.arrays.ArrowExtensionArray(materialize_views(column)))
    return frame


def _as_array(data: Any) -> np.ndarray:
    array = np.asarray(data)
    if np.ma.is_masked(data):
        array = np.where(
            data.mask, np.nan, array if array.dtype.kind in "biuf" else array.astype(object)
        )
    if array.dtype.kind in "SU" and not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # Or NaN among words would become the word "nan".
    if array.ndim != 2:
        raise TableError(
            f"Expected a table with rows and columns, but got the shape {array.shape}. Reshape "
            "your data with X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    return array
