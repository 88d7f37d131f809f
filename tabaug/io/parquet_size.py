"""The decoded size of a Parquet file, bounded before its values are decoded."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tabaug.io import limits
from tabaug.io.frames import CHUNK_BYTES

EXPANSION_RATIO = 1000
_PROBED_ROWS = 1000
_EFFICIENT_BATCH_ROWS = 128


class BoundedReader:
    """Reads the columns `schema` of some `row_groups` of an open file, within the size limits.

    The footer has the size of the decompressed pages. But a page may store a long string once for
    many rows, so strings are decoded in batches that are small enough to be counted one by one.
    """

    def __init__(
        self, path: Path, file: pq.ParquetFile, schema: pa.Schema, row_groups: Collection[int]
    ) -> None:
        self._path, self._file, self._names, self._decoded_bytes = path, file, schema.names, 0
        self._limit = limits.ExpansionLimit(
            path,
            EXPANSION_RATIO,
            "Store a column of repeated long strings as categories, or leave it out. Otherwise "
            "write the file without compression and dictionary encoding.",
        )
        # A leaf is a column of the footer. A struct has one for each of its fields.
        types = dict(zip(schema.names, schema.types, strict=True))
        names = {
            i: parts[0] for i, parts in enumerate(file.reader.column_paths) if parts[0] in types
        }
        self._string_leaves = {
            leaf: name
            for leaf, name in names.items()
            if file.schema.column(leaf).physical_type == "BYTE_ARRAY"
            and not pa.types.is_dictionary(types[name])
        }
        self._check_footer(names, row_groups)

    def read_batches(self, row_group: int, max_rows: int) -> Iterator[pa.Table]:
        size = self._get_batch_size(row_group, max_rows)
        string_columns = list(set(self._string_leaves.values()))
        for batch in self._file.iter_batches(size, [row_group], self._names, use_threads=False):
            self._decoded_bytes += batch.select(string_columns).get_total_buffer_size()
            self._limit.check_bytes(self._decoded_bytes)
            rows = pa.Table.from_batches([batch])
            limits.check_cell_sizes(rows)
            yield rows

    def _check_footer(self, leaves: Collection[int], row_groups: Collection[int]) -> None:
        value_count = byte_count = 0
        for group in map(self._file.metadata.row_group, row_groups):
            for leaf in leaves:
                chunk, column = group.column(leaf), self._file.schema.column(leaf)
                value_count += chunk.num_values
                if column.physical_type == "BYTE_ARRAY":
                    byte_count += chunk.total_uncompressed_size
                elif column.physical_type == "FIXED_LEN_BYTE_ARRAY":
                    byte_count += column.length * chunk.num_values
        self._limit.check_cell_count(value_count)
        self._limit.check_bytes(byte_count)

    def _get_batch_size(self, row_group: int, max_rows: int) -> int:
        """Returns how many rows to decode at once. Their strings take at most half the limit."""
        group = self._file.metadata.row_group(row_group)
        chunks = {leaf: group.column(leaf) for leaf in self._string_leaves}

        def bound_row_bytes(longest: dict[int, int]) -> int:
            total = sum(
                longest.get(leaf, chunk.total_uncompressed_size) * chunk.num_values
                for leaf, chunk in chunks.items()
            )
            return 1 + total // group.num_rows

        if bound_row_bytes({}) * min(max_rows, group.num_rows) <= CHUNK_BYTES:
            return max_rows
        row_bytes = bound_row_bytes(self._measure_shared_values(row_group))
        self._limit.check_bytes(row_bytes)
        # One long string among short ones makes the bound loose, and tiny batches are slow.
        size = max(_EFFICIENT_BATCH_ROWS, CHUNK_BYTES // row_bytes)
        return max(1, min(size, max_rows, self._limit.max_bytes // 2 // row_bytes))

    def _measure_shared_values(self, row_group: int) -> dict[int, int]:
        """Returns, by leaf, the bytes of the longest value in its dictionary, or else of the mean.

        A leaf for which neither bounds the decoded size is left out.
        """
        footer, longest = self._file.metadata, {}
        with pq.ParquetFile(
            self._path,
            metadata=footer,
            read_dictionary=list(self._string_leaves),
            pre_buffer=False,
            buffer_size=1 << 16,
            arrow_extensions_enabled=False,
        ) as probe:
            for leaf in self._string_leaves:
                chunk = footer.row_group(row_group).column(leaf)
                if "DELTA_BYTE_ARRAY" in chunk.encodings:  # Each value repeats a part of the last.
                    continue
                if not {"RLE_DICTIONARY", "PLAIN_DICTIONARY"}.intersection(chunk.encodings):
                    longest[leaf] = chunk.total_uncompressed_size // max(1, chunk.num_values)
                    continue
                # The first row that has a value brings the whole dictionary with it.
                rows = islice(probe.reader.iter_batches(1, [row_group], [leaf]), _PROBED_ROWS)
                sizes = (limits.measure_longest_value(row.columns) for row in rows)
                if size := next(filter(None, sizes), None):
                    longest[leaf] = size
        return longest
