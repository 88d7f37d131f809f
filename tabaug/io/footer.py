"""Rows that are no data: padding anywhere, and totals or notes at the bottom."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

import numpy as np
import pandas as pd

from tabaug.io import remarks
from tabaug.io.options import Expected
from tabaug.messages import TableError, listing
from tabaug.tables.cells import NO_VALUE, Cells, matches, spell
from tabaug.tables.kinds import Numeric

_TOTAL = re.compile(r"((grand|sub)[- ]?)?totals?\b.{0,12}|(sum|summe|gesamt|average|mean):?", re.I)
_NOTE = re.compile(r"[^\w\s+(.-].+|.*[^\W\d]{2}\W* .*", re.S)
_MOST_ROWS = 10
_JUDGED_ROWS, _JUDGED_COLUMNS = 1000, 50


def is_padding(chunk: pd.DataFrame) -> np.ndarray:
    """Which rows have only empty cells."""
    padding = np.ones(len(chunk), dtype=bool)
    for _, cells in chunk.items():
        is_blank = cells.isna() if cells.dtype == object else cells.str.isspace().fillna(True)
        padding &= is_blank.to_numpy(bool)
        if not padding.any():
            break
    return padding


class Footer:
    """Takes the last `count` rows off a table. With None, it takes what training took, or refuses.

    Attributes:
        patterns: for the words of the rows taken.
    """

    def __init__(self, count: int | None, expected: Expected) -> None:
        self._count, self._expected = count, expected
        self.patterns: list[str] = []

    def strip(self, chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        # A chunk is passed on only once enough rows follow it to hold the whole footer.
        held: list[pd.DataFrame] = []
        for chunk in chunks:
            held.append(chunk)
            while sum(map(len, held[1:])) > (self._count or 0) + _JUDGED_ROWS:
                yield held.pop(0)
        if held:
            last = pd.concat(held, ignore_index=True) if len(held) > 1 else held[0]
            yield last.iloc[: self._start(last)]

    def _start(self, last: pd.DataFrame) -> int:
        filled = np.flatnonzero(~is_padding(last))
        count = self._count
        if count is None:
            upward = filled[:0:-1][:_MOST_ROWS].tolist()
            count = len(list(takewhile(lambda row: self._is_footer(last, row), upward)))
        if not count:
            return len(last)
        rows = [_text(last.iloc[i]) for i in filled[-count:]]
        if self._count is None and not all(
            remarks.is_familiar(row, self._expected.form.footer) for row in rows
        ):
            raise _refusal(rows[0], count)
        self.patterns = remarks.patterns_for(cell for row in rows for cell in row)
        return int(filled[-count]) if count <= len(filled) else 0

    def _is_footer(self, last: pd.DataFrame, row: int) -> bool:
        cells = {name: text for name, text in zip(last, _text(last.iloc[row]), strict=True) if text}
        (name, first), *others = cells.items() or [("", "")]
        # "Total" labels totals only as the row's one word.
        is_totals = _TOTAL.fullmatch(first) and all(
            _TOTAL.fullmatch(cell) or not cell[0].isalpha() for _, cell in others
        )
        is_alone = not others and name == last.columns[0] and last.shape[1] > 2
        if not (is_totals or (is_alone and _NOTE.fullmatch(first))):
            return False
        words = Cells(name, last[name]).spellings
        own = words.codes[row]
        is_category = words.counts[own] > 1 or first in self._expected.words.get(name, ())
        return not is_category and not matches(words.text[own : own + 1], NO_VALUE)[0]


def check_no_sums(table: pd.DataFrame) -> None:
    """Refuses a last row that is the sum of the others, even if nothing labels it so."""
    # The last rows alone nearly always show that it is not, which spares parsing the others.
    table = table.iloc[:, :: 1 + table.shape[1] // _JUDGED_COLUMNS]
    for rows in table.iloc[-_JUDGED_ROWS // 10 :], table:
        columns = [values for name in rows if (values := _numbers(rows[name])) is not None]
        ends = [_ends_in_sum(values, is_whole=rows is table) for values in columns]
        if 2 * sum(ends) <= len(ends):
            return
    raise _refusal(_text(table.iloc[-1]), 1)


def _numbers(values: pd.Series) -> np.ndarray | None:
    """A column's numbers, if it is one of numbers and its last cell is filled."""
    cells, column = Cells("", values), Numeric(name="", forced=True)
    if not spell(values.iloc[-1])[-1:].isdigit() or not column.recognises(cells):
        return None
    found = column.evidence(cells)
    try:
        return column.read(cells, (found and found.proven) or ".")[0].astype(float)
    except TableError:  # The schema will say what is wrong, if the column is used.
        return None


def _ends_in_sum(values: np.ndarray, is_whole: bool) -> bool:
    above, last = values[:-1][~np.isnan(values[:-1])], values[-1]
    if not above.max(initial=-np.inf) < last < np.inf:
        return False
    with np.errstate(all="ignore"):
        is_sum = math.isclose(above.sum(), last, rel_tol=1e-6)
    return not is_whole or bool(is_sum and np.count_nonzero(above) >= 4)  # Fewer can sum by chance.


def _text(cells: pd.Series) -> list[str]:
    return [spell(cell).strip() for cell in cells]


def _refusal(row: list[str], count: int) -> TableError:
    where = "The last row" if count == 1 else f"The row {count} from the end"
    return TableError(
        f"{where} ({listing([*filter(None, row)], 5)}) looks like totals or a note, not data.",
        command=f"Pass --skip-last {count} to leave it out, or --skip-last 0 to keep it.",
    )
