"""CSV and TSV. The dialect comes from the first lines, and Arrow cuts the rest into text cells."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tabaug.io import dialect, limits
from tabaug.io.escapes import RowScanner
from tabaug.io.formulas import may_have_escapes, unescape_formulas
from tabaug.io.frames import frames
from tabaug.io.header import HEAD_LINES, find_header, usual_width
from tabaug.io.options import Expected, ReadOptions
from tabaug.io.quotes import Quotes, StrayQuote
from tabaug.messages import TableError
from tabaug.workers import mapped

BLOCK_SIZE = 1 << 22
"""The characters that a thread parses at a time."""
EXPANSION_RATIO = 100
_LINE_END = re.compile(r"\r\n?|\n")


class _Block(NamedTuple):
    """Whole rows, and the index of their first character in the file."""

    position: int
    text: str


class _ShortRow(NamedTuple):
    """A row with too few cells, and its index among the rows of data."""

    row_index: int
    row: pa.csv.InvalidRow
    block: _Block


class Delimited:
    """A text file, whose cells come out as strings. An empty one is missing."""

    sheet = None

    def __init__(self, path: Path, options: ReadOptions, expected: Expected) -> None:
        self._path, self._encoding = path, options.encoding or "utf-8-sig"
        self._training_encoding = None if options.encoding else expected.form.encoding
        self._is_quoted, skipped = options.quotes is not False, options.skip_lines or 0
        self._pads_short_rows, self._literals = options.pad_short_rows, expected.literals
        self._first_short_row: _ShortRow | None = None
        with self._open() as file:
            all_lines = iter(partial(_read_line, file), "")
            lines = list(islice(all_lines, skipped, skipped + HEAD_LINES))
        if any("\0" in line for line in lines[:1]):
            raise self._not_text("its first line has the byte 0x00")
        declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', lines[0], re.I) if lines else None
        if declared:
            lines, skipped = lines[1:], skipped + 1
        self.sep = options.sep or (
            declared[1] if declared else dialect.detect_separator(lines, self._is_quoted)
        )
        rows = []
        for row in dialect.split_rows(lines, self.sep, self._is_quoted, skipped):
            limits.check_column_count(len(row.cells))
            rows.append(row)
        has_row_names = any(dialect.has_quoted_row_number(line, self.sep) for line in lines[-1:])
        self.header = find_header(rows, options, expected, has_row_names)
        self._above = self.header.above.last_line if self.header.above else skipped
        if self._above - skipped >= HEAD_LINES:
            raise TableError(
                f"Found no data in {HEAD_LINES} lines. Look for a quote that is never closed.",
                command="If the table starts further down, pass --skip-lines.",
            )
        self._width = max(max(self.header.names) + 1, usual_width(rows))
        first = "".join(lines[self._above - skipped :][:1])
        self._is_spaced = dialect.has_padded_separators(first, self.sep)
        self._scanner = RowScanner(self.sep)
        self._quotes = Quotes(self.sep, self._width, self._is_spaced, bool(options.quotes))

    def chunks(self, columns: Sequence[str], size: float) -> Iterator[pd.DataFrame]:
        """The rows, about `size` at a time. They have all columns, which padding is judged by."""
        with self._open() as file:
            yield from frames(self._parse_blocks(file), size)

    def check_short_rows(self, row_count: int) -> None:
        """Raises if one of the first `row_count` rows is short. A note below the data may be."""
        short = self._first_short_row
        if short and short.row_index < row_count and not self._pads_short_rows:
            raise TableError(
                f"{self._describe_row(short.row.text, short.block)} has "
                f"{short.row.actual_columns:,} of {self._width:,} cells. The file may be truncated, "
                "or a cell may be in the wrong column.",
                command="If such rows lack only their last cells, pass --pad-short-rows; if they "
                "are notes at the bottom, --skip-last with their number.",
            )

    def _parse_blocks(self, file: TextIO) -> Iterator[pa.Table]:
        row_count = 0
        for table, short in mapped(self._cells, self._blocks(file), pa.cpu_count()):
            if short and not self._first_short_row:
                self._first_short_row = short._replace(row_index=row_count + short.row_index)
            row_count += len(table)
            yield table

    def _blocks(self, file: TextIO) -> Iterator[_Block]:
        """The data as runs of whole rows."""
        position = sum(map(len, islice(file, self._above)))
        while text := file.read(BLOCK_SIZE) + _read_line(file):
            is_plain = not self._is_quoted or self._quotes.are_plain(text)
            if not is_plain:
                text = self._whole_rows(text, file, position)
            yield _Block(position, text if is_plain else self._quotes.tightened(text))
            position += len(text)

    def _whole_rows(self, text: str, file: TextIO, position: int) -> str:
        try:
            text = "".join(self._scanner.scan_rows(text, partial(_read_line, file)))
            self._quotes.check_multiline_cells(text)
        except StrayQuote as quote:
            doubt = " If they are one cell, pass --quotes." if quote.is_doubtful else ""
            raise TableError(
                f"A quote on line {self._line_at(position + quote.position):,} {quote.problem}.",
                command=f"If quotes are plain text in this file, pass --no-quotes.{doubt}",
            ) from None
        return text

    def _cells(self, block: _Block) -> tuple[pa.Table, _ShortRow | None]:
        """Returns the cells of `block`, and its first short row."""
        if self.sep == " ":
            text = re.sub(r'("(?:[^"]|"")*")|(?:(?<= )|^) +', r"\1", block.text, flags=re.M)
            block = block._replace(text=text)
        (table, ragged), short = self._parse(block.text), None
        if ragged:
            table, short = self._with_ragged(table, ragged, block)
        names = self.header.names
        cells = [_trimmed(column) if self._is_spaced else column for column in table.columns]
        for margin in (cells[j].drop_null() for j in range(self._width) if j not in names):
            if len(stray := margin.filter(pc.invert(pc.utf8_is_space(margin)))):
                raise self._too_many_cells(self.sep + stray[0].as_py(), block)
        if may_have_escapes(block.text):
            cells = [unescape_formulas(column, self._literals) for column in cells]
        table = pa.table([cells[j] for j in names], names=list(names.values()))
        limits.check_cell_sizes(table)
        return table, short

    def _parse(self, text: str) -> tuple[pa.Table, list[pa.csv.InvalidRow]]:
        """The rows that have the table's width, and the others."""
        data, names, ragged = text.encode(), [str(j) for j in range(self._width)], []

        def set_aside(row: pa.csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        table = pa.csv.read_csv(
            pa.py_buffer(data),
            # Arrow numbers the ragged rows only if it has one thread.
            pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pa.csv.ParseOptions(
                delimiter=self.sep,
                quote_char='"' if self._is_quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=len(self.header.names) > 1,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return table, ragged

    def _with_ragged(
        self, table: pa.Table, ragged: list[pa.csv.InvalidRow], block: _Block
    ) -> tuple[pa.Table, _ShortRow | None]:
        """Pads the short rows, trims trailing separators off the long ones, and puts them back."""
        limit = limits.ExpansionLimit(self._path, EXPANSION_RATIO, "Write every cell of each row.")
        limit.check_cell_count(len(ragged) * self._width)
        mended, numbers, blank, short = [], [], [], None
        for row in ragged:
            lacking, text = self._width - row.actual_columns, row.text
            if row.actual_columns == 1 and text.isspace() and len(self.header.names) > 1:
                blank.append(row.number - 1)
                continue
            if lacking < 0:
                text, *surplus = text.rsplit(self.sep, -lacking)
                if any(cell.strip() not in ("", '""') for cell in surplus):
                    raise self._too_many_cells(row.text, block)
            elif not short and self._is_short(row):
                short = _ShortRow(row.number - 1 - len(blank), row, block)
            mended.append(text + self.sep * lacking + "\n")
            numbers.append(row.number - 1)
        if not mended:
            return table, None
        regular = np.delete(np.arange(len(table) + len(ragged)), numbers + blank)
        both = pa.concat_tables([table, self._parse("".join(mended))[0]])
        return both.take(np.concatenate([regular, numbers]).argsort()), short

    def _is_short(self, row: pa.csv.InvalidRow) -> bool:
        """Whether a row with fewer cells than the others lacks more than a trailing separator."""
        cell_count = row.actual_columns - row.text.rstrip(" ").endswith(self.sep)
        is_padding = not row.text.strip(f' "{self.sep}')
        return cell_count <= next(reversed(self.header.names)) and not is_padding

    def _too_many_cells(self, row: str, block: _Block) -> TableError:
        return TableError(
            f"{self._describe_row(row, block, is_whole=False)} has more cells than the table has "
            f"columns ({len(self.header.names)}). Put quotes around any cell that holds "
            f"{self.sep!r}.",
            command="If that is not the separator, pass --sep.",
        )

    def _describe_row(self, row: str, block: _Block, is_whole: bool = True) -> str:
        """Names the line of `block` that starts a row with the text `row`, or ending in it."""
        pattern = re.escape(row)
        pattern = rf"(?<![^\r\n]){pattern}" if is_whole else rf"{pattern}\W*"
        if not (match := re.search(rf"{pattern}(?![^\r\n])", block.text)):
            return f"A line ({row[-80:]!r})"
        offset = len(_LINE_END.findall(block.text, 0, match.start()))
        return f"Line {self._line_at(block.position) + offset:,} ({row[-80:]!r})"

    def _line_at(self, position: int) -> int:
        """Lines are counted only for a message, since that would slow the reading by a fifth."""
        with self._open() as file:
            ends = accumulate(map(len, file))
            return next(number for number, end in enumerate(ends, 1) if end > position)

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            codecs.lookup(self._encoding)
        except LookupError:
            raise TableError(f"There is no encoding named {self._encoding!r}.") from None
        try:
            with self._path.open(encoding=self._encoding, newline="") as file:
                yield file
        except UnicodeDecodeError as error:
            line = error.object[error.object.rfind(b"\n", 0, error.start) + 1 :].split(b"\n")[0]
            byte = error.object[error.start]
            raise self._not_text(
                f"it has the byte 0x{byte:02x} in the line {line[:80]!r}"
            ) from None

    def _not_text(self, reason: str) -> TableError:
        remedy = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
        if self._training_encoding:
            remedy = f"If it is like the training file, pass --encoding {self._training_encoding}."
        encoding = self._encoding.removesuffix("-sig")
        return TableError(f"The file is not {encoding} text: {reason}.", command=remedy)


def _read_line(file: TextIO) -> str:
    line = file.readline(limits.MAX_LINE_CHARACTERS + 1)
    if len(line) > limits.MAX_LINE_CHARACTERS:
        raise TableError(
            f"The line that has {line[:40]!r} exceeds the limit of {limits.MAX_LINE_CHARACTERS:,} "
            "characters. Shorten its cells, or convert the table to Parquet."
        )
    return line


def _trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.ascii_ltrim(cells, " ")
    is_empty = pc.equal(cells, "")
    return pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells
