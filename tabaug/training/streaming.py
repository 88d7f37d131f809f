"""Batches from a table that stays on disk.

Parquet cannot seek within a row group, so no buffer in memory can shuffle a large sorted one. A
rank therefore takes its share in *rounds* of row groups from all over the table. It encodes a round
into a scratch file, reads that back as random blocks, a *window* at a time, and shuffles the window.
The next round and the next window are prepared while this one trains.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import accumulate, pairwise
from tempfile import TemporaryFile, gettempdir
from threading import Event
from typing import IO

import numpy as np
import torch

from tabaug import distributed
from tabaug.io.parquet import Piece
from tabaug.io.stream import MOST_COUNTED, StreamedTable
from tabaug.tables import Schema
from tabaug.tables.kinds import Categorical
from tabaug.training.batches import Batch
from tabaug.workers import mapped

ROUND_GROUPS = 32
ROUND_CELLS = 1 << 25
"""A round takes more than ROUND_GROUPS row groups where that many hold fewer cells than this."""
WINDOW_CELLS = 1 << 21
WINDOW_BLOCKS = 512
MOST_ENCODERS = 4  # threads; about as many as one that decodes can feed


def count_stream_categories(schema: Schema, stream: StreamedTable) -> dict[str, Counter[str]]:
    """Return the row counts of `stream` by categorical column and category, on every rank."""
    names = [column.name for column in schema.columns if isinstance(column, Categorical)]
    # `stream.share` overlaps between ranks, which would count some rows twice.
    pieces = stream.pieces[distributed.rank :: distributed.n_ranks]
    rank_counts = distributed.from_all(stream.count_categories(pieces, names))
    return {name: sum((counts[name] for counts in rank_counts), Counter[str]()) for name in names}


def with_all_categories(schema: Schema, counts: Mapping[str, Counter[str]]) -> Schema:
    """Return `schema` with the most frequent categories in `counts` that its sample missed."""
    columns = {c.name: c for c in schema.columns if isinstance(c, Categorical)}
    for name, column in columns.items():
        known = {"", *column.categories}
        missed = [category for category, _ in counts[name].most_common() if category not in known]
        capacity = max(0, MOST_COUNTED - len(column.categories))
        columns[name] = column.with_categories([*column.categories, *missed[:capacity]])
    return schema.with_columns(columns)


@contextmanager
def streamed_batches(
    stream: StreamedTable, schema: Schema
) -> Iterator[Callable[[int, torch.device], "StreamedBatches"]]:
    """Makes batches of any size for any device, and in the end frees their scratch files."""
    with ExitStack() as scratch:
        yield lambda *given: scratch.enter_context(closing(StreamedBatches(stream, schema, *given)))


class StreamedBatches:
    """This rank's share of `stream`, encoded by `schema`. `close` frees the scratch files."""

    def __init__(
        self, stream: StreamedTable, schema: Schema, batch_size: int, device: torch.device
    ) -> None:
        self.stream, self.schema, self.batch_size, self.device = stream, schema, batch_size, device
        share = stream.share(distributed.rank, distributed.n_ranks)
        self.n_rows, self.width = _rows_in(share), schema.layout.n_columns
        n = min(-(-len(share) // ROUND_GROUPS), -(-self.n_rows * self.width // ROUND_CELLS))
        self.rounds = [share[len(share) * i // n : len(share) * (i + 1) // n] for i in range(n)]
        self.block_rows = max(1, WINDOW_CELLS // (WINDOW_BLOCKS * self.width))
        self.n_encoders = min(MOST_ENCODERS, torch.get_num_threads())
        self._scratch: dict[int, IO[bytes]] = {}  # the two rounds used last

    def __len__(self) -> int:
        return -(-self.n_rows // self.batch_size)

    def epoch(self, seed: int, skip: int) -> Iterator[Batch]:
        size, n_larger = divmod(self.n_rows, len(self))
        stopped = Event()
        windows = _ahead(self._windows(seed, skip * size + min(skip, n_larger), stopped))
        rows = torch.empty(0, self.width, device=self.device)
        try:
            for i in range(skip, len(self)):
                wanted = size + (i < n_larger)
                batch, rows = rows[:wanted], rows[wanted:]
                while lacking := wanted - len(batch):
                    rows = torch.from_numpy(next(windows)).to(self.device)
                    batch, rows = torch.cat([batch, rows[:lacking]]), rows[lacking:]
                yield (batch,)
        finally:
            stopped.set()
            windows.close()

    def close(self) -> None:
        while self._scratch:
            self._scratch.popitem()[1].close()

    def _windows(self, seed: int, skip: int, stopped: Event) -> Generator[np.ndarray, None, None]:
        """The epoch's rows in their order, from row `skip`. Earlier rounds are never read."""
        order = np.random.default_rng(seed).permutation(len(self.rounds)).tolist()
        while order and skip >= _rows_in(self.rounds[order[0]]):
            skip -= _rows_in(self.rounds[order.pop(0)])
        with closing(_ahead(self._encoded(i, stopped) for i in order)) as files:
            for i, file in zip(order, files, strict=True):
                n_rows, key = _rows_in(self.rounds[i]), [seed, distributed.rank, i]
                starts = np.random.default_rng(key).permutation(range(0, n_rows, self.block_rows))
                for j, window in enumerate(
                    np.array_split(starts, -(-len(starts) // WINDOW_BLOCKS))
                ):
                    sizes = np.minimum(self.block_rows, n_rows - window)
                    if skip < sizes.sum():
                        rows = self._read(file, window.tolist(), sizes.tolist())
                        shuffled = np.random.default_rng([*key, j + 1]).permutation(len(rows))
                        yield rows.take(shuffled[skip:], axis=0)
                    skip = max(0, skip - sizes.sum())

    def _read(self, file: IO[bytes], starts: list[int], sizes: list[int]) -> np.ndarray:
        rows = np.empty((sum(sizes), self.width), np.float32)
        for start, (first, last) in zip(starts, pairwise([0, *accumulate(sizes)]), strict=True):
            file.seek(start * rows.strides[0])
            rows[first:last].data.cast("B")[:] = file.read((last - first) * rows.strides[0])
        return rows

    def _encoded(self, i: int, stopped: Event) -> IO[bytes]:
        """Round i as float32 rows in a scratch file."""
        if i in self._scratch:
            self._scratch[i] = self._scratch.pop(i)
            return self._scratch[i]
        if len(self._scratch) == 2:
            self._scratch.pop(next(iter(self._scratch))).close()
        tables = self.stream.tables(self.rounds[i])
        self._scratch[i] = _spilled(mapped(self.schema.transform, tables, self.n_encoders), stopped)
        return self._scratch[i]


def _spilled(chunks: Iterable[np.ndarray], stopped: Event) -> IO[bytes]:
    """The chunks in a file with no name, which even a kill cannot leave behind."""
    try:
        with ExitStack() as unfinished:
            file = unfinished.enter_context(TemporaryFile())
            for rows in chunks:
                if stopped.is_set():
                    raise CancelledError
                file.write(rows.data)
            file.flush()
            unfinished.pop_all()
    except OSError as error:
        raise OSError(
            f"cannot write a scratch file in {gettempdir()} ({error.strerror}): "
            "set TMPDIR to a local disk with more room"
        ) from error
    return file


def _rows_in(pieces: Sequence[Piece]) -> int:
    return sum(piece.n_rows for piece in pieces)


def _ahead[T](items: Iterable[T]) -> Generator[T, None, None]:
    """Yields `items`, while a thread makes the next one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, iterator, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, iterator, None)
            yield item
