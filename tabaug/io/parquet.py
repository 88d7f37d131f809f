"""A Parquet file, or a folder of them, as one list of row groups with one set of columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tabaug.io import folder, limits
from tabaug.io.frames import frames
from tabaug.io.header import Header
from tabaug.io.parquet_size import BoundedReader
from tabaug.messages import TableError, listing, naming
from tabaug.tables.table import duplicate_names


class Piece(NamedTuple):
    """The rows from `start` to `stop` of one row group."""

    file: int
    group: int
    start: int
    stop: int

    @property
    def n_rows(self) -> int:
        return self.stop - self.start


class Parquet:
    """What the footers say. Cells come out with their own types.

    Attributes:
        paths: the files, sorted by name.
        pieces: each row group that has rows, whole, in order.
        schema: the columns, with types that hold the values of every file.
        index: the columns that pandas wrote for a DataFrame's named index.
    """

    sep = sheet = None

    def __init__(self, path: Path) -> None:
        self._root = path
        self.paths = folder.files_in(path) if path.is_dir() else [path]
        self.pieces: list[Piece] = []
        self.index: set[str] = set()
        self.schema: pa.Schema
        for i in range(len(self.paths)):
            with self._open(i) as file:
                limits.check_column_count(file.metadata.num_columns)
                schema, footer = _columns(file), file.metadata
                self.schema = self._widened(schema) if i else schema
                index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
                self.index.update(name for name in index if name in schema.names)
                sizes = (footer.row_group(g).num_rows for g in range(footer.num_row_groups))
                self.pieces += [Piece(i, g, 0, size) for g, size in enumerate(sizes) if size]
        self.n_rows = sum(piece.n_rows for piece in self.pieces)
        partitions = folder.partitions([self._relative(file).parent for file in self.paths])
        # A column that the files also hold is theirs.
        self._partitions = {k: v for k, v in partitions.items() if k not in self.schema.names}
        for name, values in self._partitions.items():
            self.schema = self.schema.append(pa.field(name, values.type))
        self.header = Header(dict(enumerate(self.schema.names)))

    def chunks(self, columns: Sequence[str], size: float) -> Iterator[pd.DataFrame]:
        """The rows of `columns`, about `size` at a time however small the row groups are."""
        batches = self.read(self.pieces, int(min(size, self.n_rows)), columns)
        return frames((rows for _, rows in batches), size)

    def runs(self, size: int) -> Iterator[tuple[int, list[Piece]]]:
        """The row groups in runs of `size` rows or more, each after the number of its first row."""
        first_row, n_rows, run = 1, 0, []
        for piece in self.pieces:
            run.append(piece)
            if (n_rows := n_rows + piece.n_rows) >= size or piece is self.pieces[-1]:
                yield first_row, run
                first_row, n_rows, run = first_row + n_rows, 0, []

    def read(
        self, pieces: Iterable[Piece], size: int, columns: Sequence[str]
    ) -> Iterator[tuple[Piece, pa.Table]]:
        """The rows of `pieces`, at most `size` at a time, each lot with the piece that it is."""
        schema = pa.schema(map(self.schema.field, columns))
        stored = pa.schema(field for field in schema if field.name not in self._partitions)
        for i, grouped in groupby(pieces, key=lambda piece: piece.file):
            in_file = list(grouped)
            with self._open(i) as file:
                reader = BoundedReader(self.paths[i], file, stored, {p.group for p in in_file})
                for piece in in_file:
                    stop = 0
                    for batch in reader.read_batches(piece.group, size):
                        first, stop = stop, stop + batch.num_rows
                        part = Piece(i, piece.group, max(first, piece.start), min(stop, piece.stop))
                        if part.n_rows > 0:
                            rows = batch.slice(part.start - first, part.n_rows)
                            yield part, self._conformed(rows, i, schema)
                        if stop >= piece.stop:
                            break
                    else:
                        raise TableError("It is damaged: it has fewer rows than its footer says.")

    def name_of(self, file: int) -> str:
        """A file's path within the folder, or "" if there is no folder."""
        return "" if self.paths[file] == self._root else str(self._relative(self.paths[file]))

    def _conformed(self, rows: pa.Table, file: int, schema: pa.Schema) -> pa.Table:
        if rows.schema == schema:
            return rows.replace_schema_metadata()
        columns = [
            pa.repeat(self._partitions[field.name][file], len(rows))
            if field.name in self._partitions
            else _cast_column(rows[field.name], field)
            for field in schema
        ]
        return pa.table(columns, schema=schema)

    @contextmanager
    def _open(self, file: int) -> Iterator[pq.ParquetFile]:
        with naming(self.name_of(file)):
            try:
                # By default Arrow loads a whole row group. This way it holds a page per column.
                with pq.ParquetFile(
                    self.paths[file],
                    pre_buffer=False,
                    buffer_size=1 << 16,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 wraps round.
                ) as opened:
                    yield opened
            except (pa.ArrowException, OSError) as error:
                problem = f"The file is not Parquet, or is cut short or damaged: {error}"
                raise TableError(problem.strip()) from None

    def _relative(self, path: Path) -> Path:
        return path.relative_to(self._root)

    def _widened(self, other: pa.Schema) -> pa.Schema:
        """Lets one file have fractions, or only blanks, where another has whole numbers."""
        if other == self.schema:
            return other
        first = self._relative(self.paths[0])
        names, other_names = set(self.schema.names), set(other.names)
        if lacking := [name for name in self.schema.names if name not in other_names]:
            raise TableError(f"It lacks the column {listing(lacking)}, which {first} has.")
        if extra := [name for name in other.names if name not in names]:
            raise TableError(f"It has the column {listing(extra)}, which {first} lacks.")
        fields = []
        for ours in self.schema:
            theirs = other.field(ours.name)
            pair = [ours, theirs] if ours == theirs else [_generalize(ours), _generalize(theirs)]
            try:
                schemas = [pa.schema([field]) for field in pair]
                fields += pa.unify_schemas(schemas, promote_options="permissive")
            except pa.ArrowException:
                raise TableError(
                    f"Its column {ours.name!r} holds {theirs.type}, "
                    f"and that of the files before it {ours.type}."
                ) from None
        return pa.schema(fields)


def _columns(file: pq.ParquetFile) -> pa.Schema:
    """Without pandas' row numbers, and without what may differ harmlessly between files."""
    fields = [field for field in file.schema_arrow if not field.name.startswith("__index_level_")]
    if len({field.name for field in fields}) < len(fields):
        raise duplicate_names([field.name for field in fields])
    # Spark and Hive store a timestamp in 96 bits. It is in UTC, though the file does not say so.
    in_utc = {column.path for column in file.schema if column.physical_type == "INT96"}
    return pa.schema(
        (f.name, pa.timestamp("us", "UTC") if f.name in in_utc else _with_wide_codes(f.type))
        for f in fields
    )


def _with_wide_codes(kind: pa.DataType) -> pa.DataType:
    return pa.dictionary(pa.int32(), kind.value_type) if pa.types.is_dictionary(kind) else kind


def _generalize(field: pa.Field) -> pa.Field:
    """Returns the field without what would keep its type from holding another file's values."""
    if pa.types.is_dictionary(field.type):
        return field.with_type(field.type.value_type)
    if pa.types.is_timestamp(field.type):  # Nanoseconds reach only the years 1677 to 2262.
        return field.with_type(pa.timestamp("us", field.type.tz))
    return field


def _cast_column(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    options = pc.CastOptions(field.type, allow_time_truncate=True)
    try:
        return column if column.type == field.type else column.cast(options=options)
    except pa.ArrowInvalid as error:
        raise TableError(
            f"Its column {field.name!r} holds {column.type}, and cannot become the {field.type} of "
            f"the other files: {error}"
        ) from None
