"""The table on one sheet of an Excel workbook."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabaug.io import limits
from tabaug.io.formulas import unescape_formula
from tabaug.io.header import HEAD_LINES, Row, find_header
from tabaug.io.options import Expected, ReadOptions
from tabaug.io.sheets import MergedRange, load_sheet
from tabaug.messages import TableError
from tabaug.tables.cells import spell

EXPANSION_RATIO = 100


class Workbook:
    """An xlsx file, whose cells come out as they are stored: numbers, dates or text."""

    sep = None

    def __init__(self, path: Path, options: ReadOptions, expected: Expected) -> None:
        self._limit = limits.ExpansionLimit(
            path, EXPANSION_RATIO, "Clear any cells far below the table, or export it as CSV."
        )
        sheet = load_sheet(path, options.sheet, expected.form.sheet, self._limit)
        self.sheet, self._rows, self._unsolved = sheet.name, sheet.cells, sheet.unsolved
        self._literals = expected.literals
        self._merged = [
            cells for cells in sheet.merged_ranges if self._get_value(cells) is not None
        ]
        skipped = options.skip_lines or 0
        head = list(islice((i for i in self._rows if i > skipped), HEAD_LINES))
        self.header = find_header(self._spell_rows(head), options, expected)
        self._above = self.header.above.line if self.header.above else max(skipped, head[0] - 1)
        self._merged = [cells for cells in self._merged if cells.rows[0] > self._above]
        last_line = max([*self._rows, *(cells.rows[-1] for cells in self._merged)])
        self._lines: Sequence[int] = range(self._above + 1, last_line + 1)

    def skip_empty_rows(self) -> None:
        """Leaves rows that have no value out of `chunks`, without ever allocating their cells."""
        is_filled = np.zeros(self._above + len(self._lines) + 1, dtype=bool)
        is_filled[list(self._rows)] = True
        for cells in self._merged:
            is_filled[cells.rows.start : cells.rows.stop] = True
        is_filled[: self._above + 1] = False
        self._lines = np.flatnonzero(is_filled).tolist()

    def chunks(self, columns: Sequence[str], size: float) -> Iterator[pd.DataFrame]:
        """The rows, `size` at a time. They have all columns, which padding is judged by."""
        names = self.header.names
        for i, j in self._unsolved:
            if i > self._above and names.get(j) in columns:
                raise TableError(
                    f"The formula in row {i:,} of column {names[j]!r} has no stored value. Open the "
                    "workbook in a spreadsheet program and save it, or export it as CSV."
                )
        for i, row in self._rows.items():
            if i > self._above and (stray := [j for j in row if j not in names]):
                raise TableError(
                    f"Row {i:,} has {spell(row[min(stray)])[:60]!r} in column {min(stray) + 1:,}, "
                    "outside the table. Clear that cell, or give its column a name."
                )
        self._check_size()
        step = int(min(size, 1 << 20))
        for start in range(0, len(self._lines), step):
            yield self._build_frame(self._lines[start : start + step])

    def _get_value(self, cells: MergedRange) -> Any:
        return self._rows.get(cells.rows[0], {}).get(cells.columns[0])

    def _spell_rows(self, lines: list[int]) -> list[Row]:
        """A merged range fills only its first column here, so that a title is still one cell."""
        width = 1 + max((max(self._rows[i]) for i in lines[:-1] or lines), default=0)
        values = [dict(self._rows[i]) for i in lines]
        for cells in self._merged:
            for row in values[_locate(lines, cells.rows)]:
                row[cells.columns[0]] = self._get_value(cells)
        rows = [
            Row(i, i, [spell(row[j]).strip() if j in row else "" for j in range(width)])
            for i, row in zip(lines, values, strict=True)
        ]
        return [row for row in rows if row.n_filled]

    def _check_size(self) -> None:
        """A workbook stores a repeated string once, and an empty or a merged cell not at all."""
        self._limit.check_cell_count(len(self._lines) * len(self.header.names))
        byte_count = 0
        for i, row in self._rows.items():
            for j, value in row.items():
                if i > self._above and isinstance(value, str):
                    byte_count += len(value)
                    limits.check_cell_size(len(value), self.header.names[j])
        for cells in self._merged:
            byte_count += len(spell(self._get_value(cells))) * len(cells.rows) * len(cells.columns)
        self._limit.check_bytes(byte_count)

    def _build_frame(self, lines: Sequence[int]) -> pd.DataFrame:
        positions = list(self.header.names)
        indices = {position: index for index, position in enumerate(positions)}
        values = np.full((len(lines), len(positions)), None, dtype=object)
        for row, line in zip(values, lines, strict=True):
            for position, value in self._rows.get(line, {}).items():
                row[indices[position]] = self._unescape(value)
        for cells in self._merged:
            columns = _locate(positions, cells.columns)
            if columns.start == 0 and len(self._rows[cells.rows[0]]) == 1:
                columns = slice(0, 1)  # A note stays one cell.
            values[_locate(lines, cells.rows), columns] = self._unescape(self._get_value(cells))
        return pd.DataFrame(values, columns=list(self.header.names.values()), dtype=object)

    def _unescape(self, value: Any) -> Any:
        return unescape_formula(value, self._literals) if isinstance(value, str) else value


def _locate(sorted_values: Sequence[int], bounds: range) -> slice:
    return slice(bisect_left(sorted_values, bounds.start), bisect_left(sorted_values, bounds.stop))
