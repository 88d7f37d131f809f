"""Size limits, which keep the memory that a file needs in proportion to its size on disk."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tabaug.messages import TableError

MAX_COLUMNS = 100_000
MAX_CELL_BYTES = 16 << 20
MAX_LINE_CHARACTERS = 64 << 20
BASE_DECOMPRESSED_BYTES = 64 << 20
BASE_CELL_COUNT = 8_000_000


class ExpansionLimit:
    """Allows a file a base size, plus `ratio` bytes and `ratio` cells for each byte on disk."""

    def __init__(self, path: Path, ratio: int, remedy: str) -> None:
        self._file_size, self._remedy = path.stat().st_size, remedy
        self.max_bytes = BASE_DECOMPRESSED_BYTES + ratio * self._file_size
        self._max_cell_count = BASE_CELL_COUNT + ratio * self._file_size

    def check_bytes(self, byte_count: int) -> None:
        self._check(byte_count, self.max_bytes, "decompressed bytes")

    def check_cell_count(self, cell_count: int) -> None:
        self._check(cell_count, self._max_cell_count, "cells")

    def _check(self, count: int, limit: int, unit: str) -> None:
        if count > limit:
            raise TableError(
                f"The file expands to {count:,} {unit} or more, and the limit for a file of "
                f"{self._file_size:,} bytes is {limit:,}. {self._remedy}"
            )


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise TableError(
            f"The table has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. Select "
            "fewer columns, or transpose the table if its columns are samples."
        )


def check_cell_size(byte_count: int, column_name: str) -> None:
    if byte_count > MAX_CELL_BYTES:
        raise TableError(
            f"Column {column_name!r} has a cell of {byte_count:,} bytes, and the limit is "
            f"{MAX_CELL_BYTES:,}. Shorten the cell, or remove the column."
        )


def check_cell_sizes(table: pa.Table) -> None:
    """Checks each string and binary value of `table`, at any depth."""
    if table.get_total_buffer_size() > MAX_CELL_BYTES:
        for name, column in zip(table.column_names, table.columns, strict=True):
            check_cell_size(measure_longest_value(column.chunks), name)


def measure_longest_value(arrays: Iterable[pa.Array]) -> int:
    """Returns the bytes of the longest string or binary value in `arrays` and their children."""
    return max(map(_measure_array, arrays), default=0)


def _measure_array(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        return _measure_array(array.dictionary)
    if isinstance(array, pa.ExtensionArray):
        return _measure_array(array.storage)
    if isinstance(array, pa.StructArray):
        return measure_longest_value(array.flatten())
    if pa.types.is_nested(array.type):
        return _measure_array(array.values)
    if isinstance(array, pa.StringViewArray | pa.BinaryViewArray):
        return _measure_array(array.cast(pa.large_binary()))
    if isinstance(
        array, pa.StringArray | pa.LargeStringArray | pa.BinaryArray | pa.LargeBinaryArray
    ):
        return pc.max(pc.binary_length(array)).as_py() or 0
    return 0
