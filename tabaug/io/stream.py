"""A Parquet table that need not fit in memory: a sample of it, and each reader's share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tabaug.files import PathLike
from tabaug.io.options import Expected, ReadOptions
from tabaug.io.parquet import Parquet, Piece
from tabaug.io.read import TableFile
from tabaug.messages import TableError, naming
from tabaug.tables import Table
from tabaug.tables.arrow import as_frame
from tabaug.tables.cells import spread
from tabaug.tables.kinds.categorical import count_labels

CHUNK_CELLS = 1 << 20
SAMPLE_ROWS = 100_000
SAMPLE_CELLS = 1 << 24
SAMPLE_GROUPS = 64
MOST_COUNTED = 100_000
"""Of a column's categories. Further ones are read as missing."""

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class StreamedTable:
    """A Parquet file or folder. Only the footers are read until rows are asked for.

    Attributes:
        pieces: the row groups, in an order of which every stretch is spread over the whole table.
        sizes: of each file and row group. With the sample they stand for rows too many to hash.
    """

    def __init__(
        self, path: PathLike, options: ReadOptions | None = None, expected: Expected | None = None
    ) -> None:
        with naming(path):
            self.file = TableFile(path, options or ReadOptions(), expected or Expected())
            if not isinstance(self.file.source, Parquet):
                raise TableError("Only a Parquet file, or a folder of them, can be streamed.")
            self._groups = self.file.source
            if not self._groups.n_rows:
                raise TableError("The table has no rows.")
        self.n_rows, self.pieces = self._groups.n_rows, _scattered(self._groups.pieces)
        self.sizes = [file.stat().st_size for file in self._groups.paths]
        self.sizes += [piece.n_rows for piece in self.pieces]
        self._width = max(1, len(self.file.columns))
        self._chunk_rows = max(1, CHUNK_CELLS // max(16, self._width))

    def __len__(self) -> int:
        return self.n_rows

    def sample(self) -> Table:
        """Rows from all over the table, or all of a small one."""
        wanted = min(SAMPLE_ROWS, max(1, SAMPLE_CELLS // self._width))
        ends = np.cumsum([piece.n_rows for piece in self.pieces])
        n_groups = max(SAMPLE_GROUPS, int(ends.searchsorted(wanted)) + 1)
        # With both ends of the table, a column that it is sorted by is seen over its whole range.
        pieces = sorted({*self.pieces[:n_groups], self._groups.pieces[-1]})
        chosen = spread(sum(piece.n_rows for piece in pieces), wanted)
        parts, start = [], 0
        for _, rows in self._read(pieces, self._chunk_rows, self.file.columns):
            first, last = chosen.searchsorted([start, start + len(rows)])
            parts.append(rows.take(chosen[first:last] - start))
            start += len(rows)
        return self.file.table(as_frame(pa.concat_tables(parts)))

    def share(self, rank: int, n_ranks: int) -> list[Piece]:
        """One of `n_ranks` parts with equally many rows. Neighbours overlap by a row at most."""
        start = rank * self.n_rows // n_ranks
        stop = start - (-self.n_rows // n_ranks)
        share = []
        for piece in self.pieces:
            if start < piece.stop and stop > 0:
                share.append(piece._replace(start=max(start, 0), stop=min(stop, piece.stop)))
            start, stop = start - piece.stop, stop - piece.stop
        return share

    def tables(self, pieces: Sequence[Piece]) -> Iterator[Table]:
        """The rows of `pieces`, a few at a time."""
        for piece, rows in self._read(sorted(pieces), self._chunk_rows, self.file.columns):
            place = self.file.path, self._groups.name_of(piece.file), f"row group {piece.group}"
            # Each reads by what the sample settled, in whichever order threads take them.
            reading = replace(self.file.reading, used=self.file.reading.used.copy())
            origin = ": ".join(map(str, filter(None, place)))
            yield Table(as_frame(rows), reading, origin, piece.start + 1)

    def count_categories(
        self, pieces: Sequence[Piece], names: Sequence[str]
    ) -> dict[str, Counter[str]]:
        """Reads the columns `names` alone, each until it has shown MOST_COUNTED."""
        counts: dict[str, Counter[str]] = {name: Counter() for name in names}
        for _, rows in self._read(sorted(pieces) if names else [], 1 << 16, names):
            table = Table(as_frame(rows))
            for name, own in counts.items():
                if len(own) < MOST_COUNTED:
                    own.update(count_labels(table.column(name)))
        return counts

    def _read(
        self, pieces: Sequence[Piece], size: int, columns: Sequence[str]
    ) -> Iterator[tuple[Piece, pa.Table]]:
        with naming(self.file.path):
            yield from self._groups.read(pieces, size, columns)


def _scattered(pieces: Sequence[Piece]) -> list[Piece]:
    """Multiples of the golden ratio fall in any one interval at nearly even steps."""
    return [pieces[i] for i in np.argsort(np.arange(len(pieces)) * _GOLDEN_RATIO % 1).tolist()]
