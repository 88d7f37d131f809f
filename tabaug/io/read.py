"""Reading a file's cells: whole for training, and in chunks for prediction."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from pathlib import Path

import pandas as pd

from tabaug.files import PathLike
from tabaug.io import folder, footer
from tabaug.io.delimited import Delimited
from tabaug.io.frames import frames
from tabaug.io.options import Expected, Form, ReadOptions
from tabaug.io.parquet import Parquet, Piece
from tabaug.io.workbook import Workbook
from tabaug.messages import TableError, naming
from tabaug.tables import Reading, Table
from tabaug.tables.kinds import chosen_kinds
from tabaug.tables.reading import HOURS_MINUTES, MINUTES_SECONDS, get_clock_key
from tabaug.tables.table import require

CHUNK_CELLS = 1 << 21

type Chunk = tuple[Table, pd.DataFrame]

_CLOCK_FORMATS = {"hours_minutes": HOURS_MINUTES, "minutes_seconds": MINUTES_SECONDS}
_WORKBOOKS = {".xlsx", ".xlsm"}
_UNSUPPORTED = {".xls", ".ods", ".json", ".jsonl", ".feather", ".gz", ".zip", ".tabaug"}


def read_table(
    path: PathLike,
    options: ReadOptions | None = None,
    expected: Expected | None = None,
    also: Sequence[str] = (),
    with_dropped: bool = False,
) -> tuple[Table, Form]:
    """Reads a CSV, TSV, Parquet or xlsx file, or a folder of Parquet files, to train on.

    Rows of empty cells are padding, and left out. The columns `also` must be there, and are read
    even if they are the index of a DataFrame. `with_dropped` reads the dropped ones too.
    """
    with naming(path):
        file = TableFile(path, options or ReadOptions(), expected or Expected(), also)
        dropped = require(file.names, file.options.drop) if with_dropped else []
        frame = file.all_rows(dropped)
        if file.is_laid_out and file.options.skip_last is None and expected is None:
            footer.check_no_sums(frame)
        return file.table(frame, more=dropped), file.form()


def read_whole(
    path: PathLike, options: ReadOptions, expected: Expected
) -> tuple[Table, pd.DataFrame, Form]:
    """As `read_table`, and beside the table all of the file's columns, exactly as it has them."""
    with naming(path):
        file = TableFile(path, options, expected)
        frame = file.all_rows(file.names)[file.names]
        return file.table(frame), frame, file.form()


def read_chunks(
    path: PathLike,
    options: ReadOptions,
    expected: Expected,
    keep: Sequence[str] = (),
    most_rows: int = CHUNK_CELLS,
) -> Iterator[Chunk]:
    """Reads every row of a file, in bounded memory (but for xlsx).

    Yields each chunk, and beside it the columns `keep` exactly as the file has them.
    """
    with naming(path):
        file = TableFile(path, options, expected, keep)
        size = file.chunk_rows(most_rows)
        yield from file.cut(file.chunks(size), size, keep)


def read_share(
    path: PathLike,
    options: ReadOptions,
    expected: Expected,
    keep: Sequence[str],
    most_rows: int,
    turns: slice,
) -> Iterator[Iterator[Chunk]]:
    """`read_chunks` of Parquet, for those `turns` among its runs of row groups. No other is read."""
    with naming(path):
        file = TableFile(path, options, expected, keep)
        size, groups = file.chunk_rows(most_rows), file.source
        assert isinstance(groups, Parquet)
        if not groups.n_rows:
            raise TableError("The table has no rows.")
        columns = [*dict.fromkeys([*file.columns, *require(file.names, keep)])]

    def chunks(first_row: int, run: list[Piece]) -> Iterator[Chunk]:
        with naming(path):
            batches = (rows for _, rows in groups.read(run, size, columns))
            yield from file.cut(frames(batches, size), size, keep, first_row)

    return starmap(chunks, [*groups.runs(size)][turns])


def estimate_rows(path: PathLike) -> int | None:
    """Roughly how many rows a file has, for a progress bar; None where that is not cheap to say."""
    path = Path(path)
    if folder.is_parquet(path):
        return Parquet(path).n_rows
    if path.suffix.lower() in _WORKBOOKS:
        return None
    with path.open("rb") as file:
        head = file.read(1 << 20)
    return path.stat().st_size * head.count(b"\n") // len(head)


def places(path: PathLike | None) -> list[PathLike]:
    """The path, and whatever a folder takes in through links. No output may lie in these."""
    if path is None:
        return []
    with naming(path):
        return [
            path,
            *filter(Path.is_symlink, folder.walk(Path(path)) if Path(path).is_dir() else ()),
        ]


class TableFile:
    """A file of any format, and which of its columns are wanted.

    Attributes:
        names: all of its columns.
        columns: those that its tables have.
        is_laid_out: whether people arrange such files, with padding, totals and notes.
    """

    def __init__(
        self, path: PathLike, options: ReadOptions, expected: Expected, also: Sequence[str] = ()
    ) -> None:
        self.path, self.options = path, options
        self.source = source = _open(Path(path), options, expected)
        self.is_laid_out = not isinstance(source, Parquet)
        self.names = list(source.header.names.values())
        self._footer = footer.Footer(options.skip_last, expected)
        self._also = require(self.names, also)

        self.reading = Reading(
            kinds=self._get_choices(expected, "categorical", "numeric", "datetime"),
            stated=self._get_stated_notations(expected),
            semicolons=source.sep == ";",
            other_dialect=bool(expected.columns) and source.sep != expected.form.sep,
            unnamed_first_column=self.names[0] if source.header.has_unnamed_first_column else None,
        )
        if expected.columns:
            self.columns = require(self.names, expected.columns)
            present = set(self.names)
            self.columns += [name for name in expected.optional if name in present]
        else:
            # As in pandas, an index is no column, unless the user names it.
            index = source.index if isinstance(source, Parquet) else set()
            unused = index.difference(self._also, self.reading.kinds)
            unused.update(require(self.names, options.drop))
            self.columns = [name for name in self.names if name not in unused]

    def _get_choices(self, expected: Expected, *option_names: str) -> dict[str, str]:
        """Maps each column that one of the mutually exclusive options lists to that option."""
        choices = {option: getattr(self.options, option) for option in option_names}
        if expected.columns:  # A later file need not have what training was told about.
            present = set(self.names)
            choices = {
                option: [name for name in names if name in present]
                for option, names in choices.items()
            }
        return chosen_kinds(self.names, **choices)

    def _get_stated_notations(self, expected: Expected) -> dict[str, str]:
        notations = {"decimal": self.options.decimal, "date_order": self.options.date_order}
        for name, option in self._get_choices(expected, *_CLOCK_FORMATS).items():
            notations[get_clock_key(name)] = _CLOCK_FORMATS[option]
        return {key: notation for key, notation in notations.items() if notation}

    def chunks(self, size: float, more: Sequence[str] = ()) -> Iterator[pd.DataFrame]:
        """The rows of data, about `size` at a time. Nothing in the columns `more` is refused."""
        # A file that is laid out gives all of its columns anyway.
        columns = [*self.columns, *self._also, *(() if self.is_laid_out else more)]
        chunks = self.source.chunks(list(dict.fromkeys(columns)), size)
        row_count = 0
        for chunk in filter(len, self._footer.strip(chunks) if self.is_laid_out else chunks):
            row_count += len(chunk)
            if isinstance(self.source, Delimited):
                self.source.check_short_rows(row_count)
            yield chunk
        if not row_count:
            raise TableError("The table has no rows.")

    def chunk_rows(self, most_rows: int) -> int:
        return max(1, min(most_rows, CHUNK_CELLS // max(16, len(self.names))))

    def cut(
        self, chunks: Iterable[pd.DataFrame], size: int, keep: Sequence[str], first_row: int = 1
    ) -> Iterator[Chunk]:
        """Tables of at most `size` rows, each beside its columns `keep`."""
        for chunk in chunks:
            for start in range(0, len(chunk), size):
                rows = chunk.iloc[start : start + size].reset_index(drop=True)
                yield self.table(rows, first_row), rows[require(self.names, keep)]
                first_row += len(rows)

    def all_rows(self, more: Sequence[str]) -> pd.DataFrame:
        """The `chunks` as one, without padding."""
        if isinstance(self.source, Workbook):
            self.source.skip_empty_rows()
        chunks = list(self.chunks(math.inf, more))
        frame = pd.concat(chunks, ignore_index=True) if len(chunks) > 1 else chunks[0]
        if not self.is_laid_out:
            return frame
        if (padding := footer.is_padding(frame)).all():
            raise TableError("The table has no rows.")
        return frame[~padding] if padding.any() else frame

    def table(self, chunk: pd.DataFrame, first_row: int = 1, more: Sequence[str] = ()) -> Table:
        return Table(
            chunk[[*dict.fromkeys([*self.columns, *more])]], self.reading, str(self.path), first_row
        )

    def form(self) -> Form:
        """Known once all rows have been read."""
        return Form(
            names=tuple(self.names),
            encoding=self.options.encoding,
            sep=self.source.sep,
            sheet=self.source.sheet,
            header=self.source.header.in_file,
            units=tuple(self.source.header.units),
            footer=tuple(self._footer.patterns),
        )


def _open(path: Path, options: ReadOptions, expected: Expected) -> Delimited | Parquet | Workbook:
    suffix = path.suffix.lower()
    if not path.exists():
        raise TableError("There is no such file.")
    if not path.is_file() and not path.is_dir():
        raise TableError("This is a pipe or a device, and a table must be a file.")
    if path.is_file() and not path.stat().st_size:
        raise TableError("The file is empty.")
    if folder.is_parquet(path):
        return Parquet(path)
    if suffix in _UNSUPPORTED:
        raise TableError(f"A table must be CSV, TSV, Parquet or xlsx, not {suffix}.")
    return (Workbook if suffix in _WORKBOOKS else Delimited)(path, options, expected)
