"""The separator and the rows of the first lines of delimited text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from tabaug.io.escapes import RowScanner
from tabaug.io.header import Row, usual_width
from tabaug.io.quotes import StrayQuote

_SEPARATORS = "\t;,|"  # Ties go to the earlier: commas turn up inside cells far more than tabs.
_SAMPLE_CHARACTERS = 1 << 17
# The default of `write.table`: several quoted names, or one above a quoted row name.
_R_HEADER = re.compile(r'"[^"]*"(( "[^"]*")+ *([\r\n]|\Z)|\r?\n"[^"]*" +[^\s,;|])')


def split_rows(lines: list[str], sep: str, is_quoted: bool, above: int = 0) -> Iterator[Row]:
    """Yields the rows of `lines`, of any widths, without the blank ones."""
    text = "".join(lines)
    if is_quoted and '\\"' in text:
        pieces: list[str] = []
        # The lines may end within a row. A stray quote is reported when the data is read.
        with suppress(StrayQuote):
            pieces.extend(RowScanner(sep).scan_rows(text, lambda: ""))
        scanned = "".join(pieces)
        text = scanned + text[len(scanned) :]
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=sep,
        skipinitialspace=True,
        quotechar='"' if is_quoted else None,
    )
    line = above + 1
    for cells in reader:
        stripped = [cell.strip().removeprefix("\ufeff") for cell in cells]
        if any(stripped):
            yield Row(line, above + reader.line_num, stripped)
        line = above + reader.line_num + 1


def detect_separator(lines: list[str], is_quoted: bool) -> str:
    """Returns the separator that cuts the most rows into the same number of cells."""
    if is_quoted and _R_HEADER.match("".join(lines[:2])):
        return " "
    sizes = accumulate(map(len, lines))  # A few rows of a wide table say as much as all.
    lines = lines[: 10 + sum(size < _SAMPLE_CHARACTERS for size in sizes)]

    def measure_regularity(sep: str) -> float:
        if not any(sep in line for line in lines):
            return 0
        rows = list(split_rows(lines, sep, is_quoted))
        width = usual_width(rows)
        # A trailing separator may be on the header alone, or on all but the header.
        regular = sum(len(row.cells) > 1 and abs(len(row.cells) - width) <= 1 for row in rows)
        return regular / len(rows) if width > 1 else 0

    scores = {sep: measure_regularity(sep) for sep in _SEPARATORS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def has_quoted_row_number(line: str, sep: str) -> bool:
    """Whether `line` starts with an integer in quotes and has a number without, as only R writes."""
    sep = re.escape(sep)
    return bool(re.match(rf'"\d+"{sep}(?:"[^"]*"{sep}|[^"{sep}]*{sep})*-?\d', line))


def has_padded_separators(line: str, sep: str) -> bool:
    """Whether a space follows most of the separators that are outside quotes."""
    line = re.sub(r'"[^"]*"?', "_", line)
    return 2 * line.count(f"{sep} ") > line.count(sep)
