"""The cells that a sheet of an xlsx file stores, in memory that follows their number."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from tabaug.io.limits import ExpansionLimit
from tabaug.messages import TableError, listing

type Cells = dict[int, dict[int, Any]]
"""The values of the filled cells, by row (from 1) and column (from 0)."""

_SAMPLE_CELLS = 20_000


class MergedRange(NamedTuple):
    """Cells that all show the value of the first."""

    rows: range
    columns: range


class Sheet(NamedTuple):
    """`unsolved` has the row and column of each formula that has no stored value."""

    name: str
    cells: Cells
    merged_ranges: list[MergedRange]
    unsolved: list[tuple[int, int]]


def load_sheet(path: Path, chosen: str | None, default: str | None, limit: ExpansionLimit) -> Sheet:
    """Loads the sheet `chosen`, or else `default` if it exists, or else the only table."""
    with _open_workbook(path, limit) as book:
        name = _choose_sheet(book, chosen, default)
        cells: Cells = {}
        formulas = set()
        with _open_parser(book, name, data_only=False) as parser:
            for row, column, cell in _iterate_cells(parser):
                if (value := _get_value(cell)) is not None:
                    cells.setdefault(row, {})[column] = value
                if cell["data_type"] == "f":
                    formulas.add((row, column))
        merged_ranges = [
            MergedRange(
                range(cell.min_row, cell.max_row + 1), range(cell.min_col - 1, cell.max_col)
            )
            for cell in (parser.merged_cells.mergeCell if parser.merged_cells else ())
        ]
        unsolved = _solve(book, name, formulas, cells) if formulas else []
    return Sheet(name, cells, merged_ranges, unsolved)


@contextmanager
def _open_workbook(path: Path, limit: ExpansionLimit) -> Iterator[Any]:
    from openpyxl import load_workbook  # It takes a tenth of a second.

    try:
        with ZipFile(path) as archive:
            limit.check_bytes(sum(member.file_size for member in archive.infolist()))
        # openpyxl warns about styles and extensions, none of which touch the values.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(path, read_only=True)) as book,
        ):
            yield book
    except (BadZipFile, KeyError, SyntaxError, EOFError, zlib.error) as error:
        raise TableError(f"The file is not an xlsx workbook, or is damaged: {error}") from None


@contextmanager
def _open_parser(book: Any, name: str, data_only: bool) -> Iterator[Any]:
    """With `data_only`, a formula's cell has the value that it last had.

    openpyxl's public readers either omit merged ranges or create an object for each cell in them.
    """
    from openpyxl.worksheet._reader import WorkSheetParser

    sheet = book[name]
    with sheet._get_source() as source:
        yield WorkSheetParser(
            source,
            sheet._shared_strings,
            data_only=data_only,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )


def _iterate_cells(parser: Any) -> Iterator[tuple[int, int, dict[str, Any]]]:
    return ((row, cell["column"] - 1, cell) for row, cells in parser.parse() for cell in cells)


def _get_value(cell: dict[str, Any]) -> Any:
    """None for an empty cell, and NaN for an error such as #N/A."""
    if isinstance(cell["value"], str) and not cell["value"].strip():
        return None
    return np.nan if cell["data_type"] == "e" else cell["value"]


def _solve(
    book: Any, name: str, formulas: set[tuple[int, int]], cells: Cells
) -> list[tuple[int, int]]:
    """Writes the formulas' stored values into `cells`, and returns the positions that have none."""
    unsolved = []
    with _open_parser(book, name, data_only=True) as parser:
        for row, column, cell in _iterate_cells(parser):
            if (row, column) in formulas:
                cells[row][column] = _get_value(cell)
                if cell["value"] is None and cell["data_type"] == "n":
                    unsolved.append((row, column))
    # XlsxWriter stores 0 for every formula, and leaves the sums to the spreadsheet.
    are_zeros = len(formulas) > 1 and all(cells[i][j] == 0 for i, j in formulas)
    return sorted(formulas) if are_zeros else unsolved


def _choose_sheet(book: Any, chosen: str | None, usual: str | None) -> str:
    sheets = [sheet.title for sheet in book.worksheets]
    if chosen is not None and chosen not in sheets:
        raise TableError(f"The workbook has no sheet {chosen!r}. It has {listing(sheets)}.")
    if chosen is not None or usual in sheets:
        return str(chosen or usual)
    spans = {sheet: _span(book, sheet) for sheet in sheets}
    tables = [s for s in sheets if spans[s] > 1] or [s for s in sheets if spans[s]] or sheets[:1]
    if len(tables) > 1:
        raise TableError(
            f"The workbook has tables on the sheets {listing(tables)}.",
            command="Choose one with --sheet.",
        )
    return tables[0]


def _span(book: Any, name: str) -> int:
    """The number of rows or of columns that the first cells fill, whichever is less."""
    with _open_parser(book, name, data_only=False) as parser:
        filled = ((i, j) for i, j, cell in _iterate_cells(parser) if _get_value(cell) is not None)
        positions = list(islice(filled, _SAMPLE_CELLS))
    return min(len({i for i, _ in positions}), len({j for _, j in positions}))
