"""Quotes in delimited text. One that is out of place would swallow the rows up to the next."""

from __future__ import annotations

import re

import numpy as np

_ON_ONE_LINE = r'"[^"\r\n]*+(?:""[^"\r\n]*+)*+"'
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
_LINE = re.compile(r"[^\r\n]+")
_REST = re.compile(r"[^\r\n]*")
_NUMBER = re.compile(r" *[-+]?\d[-\d.,:/ ]*")
_MAX_STRAY_PAIRS = 2


class StrayQuote(Exception):
    """The quote at `position` is `problem`, or with `is_doubtful` may be."""

    def __init__(self, position: int, problem: str, is_doubtful: bool = False) -> None:
        self.position, self.problem, self.is_doubtful = position, problem, is_doubtful


class Quotes:
    """For rows of `width` cells. If `trusted`, a quoted cell may hold what looks like rows."""

    def __init__(self, sep: str, width: int, is_spaced: bool, trusted: bool) -> None:
        self._sep, self._width, self._is_spaced, self._trusted = sep, width, is_spaced, trusted
        s = re.escape(sep)
        opening = rf"(?:(?<![^{s}\r\n])|(?<={s} ))"
        self._simple = re.compile(rf'(?:[^"]*+(?:{opening}{_ON_ONE_LINE}|(?!{opening})"))*+[^"]*+')
        self._quoted, self._cell_end = re.compile(_QUOTED), re.compile(rf" *(?:[{s}\r\n]|\Z)")
        self._spaced = re.compile(rf"(?<![^{s}\r\n])(?: *+({_ON_ONE_LINE})| ?({_QUOTED}))")

    def are_plain(self, text: str) -> bool:
        """Whether each quoted cell starts at its separator and ends on its line, as nearly always.

        Such text needs neither of the other methods, which take several times as long.
        """
        if '"' not in text:
            return True
        if '\\"' in text:
            return False
        data = np.frombuffer(f"\n{text}\n".encode(), np.uint8)
        quotes, ends = np.flatnonzero(data == ord('"')), np.flatnonzero(data <= ord("\r"))
        may_precede = np.isin(np.arange(256), [*f'{self._sep}"\r\n'.encode()])
        ends = ends[data[ends] >= ord("\n")]
        return bool(
            may_precede[data[quotes[::2] - 1]].all() and not (quotes.searchsorted(ends) % 2).any()
        )

    def check_multiline_cells(self, text: str) -> None:
        """Raises if a quoted cell of several lines in `text`, which is whole rows, is in doubt."""
        at, spanning = 0, []
        while (at := self._simple.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            cell = self._quoted.match(text, at)
            if not cell or not self._cell_end.match(text, cell.end()):
                raise StrayQuote(at, "is closed in the middle of a cell on a later line")
            spanning.append(cell)
            at = cell.end()
        if self._trusted or not spanning:
            return
        # If the block is a table with its quotes as text, a few pairs of them may be chance.
        is_table = len(spanning) <= _MAX_STRAY_PAIRS and all(
            self._is_row(line[0].split(self._sep)) for line in _LINE.finditer(text)
        )
        for cell in spanning:
            if self._holds_rows(cell, is_table):
                raise StrayQuote(cell.start(), "encloses lines that look like rows", True)

    def tightened(self, text: str) -> str:
        """Without spaces before opening quotes, which Arrow would take for text."""
        return self._spaced.sub(r"\1\2", text) if ' "' in text else text

    def _holds_rows(self, cell: re.Match[str], is_table: bool) -> bool:
        """Whether most of the lines that the cell runs into are like the one on which it starts."""
        text, start = cell.string, cell.start()
        while start and text[start - 1] not in "\r\n":
            start -= 1
        end = _REST.match(text, cell.end()).end()  # type: ignore[union-attr]
        first, *others = (line.split(self._sep) for line in _LINE.findall(text, start, end))
        rows = [cells for cells in others if self._is_row(cells)]
        if len(rows) < 4 or self._width < 4:  # Prose, too, can have a few commas on a few lines.
            rows = [cells for cells in rows if _are_alike(first, cells, is_table)]
        return 2 * len(rows) > len(others)

    def _is_row(self, cells: list[str]) -> bool:
        """Prose has a space after each comma, which the rows of most files do not."""
        is_prose = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
        return len(cells) == self._width and (self._is_spaced or not is_prose)


def _are_alike(first: list[str], other: list[str], is_table: bool) -> bool:
    """Whether `other` has numbers wherever `first` has, or without any, shares a cell with it."""
    pairs = list(zip(first, other, strict=False))
    numbers = [bool(_NUMBER.fullmatch(b)) for a, b in pairs if _NUMBER.fullmatch(a)]
    return all(numbers) if numbers else is_table or any(a == b != "" for a, b in pairs)
