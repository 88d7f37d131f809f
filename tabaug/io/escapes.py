"""Row boundaries in delimited text, where a quote in a cell is written `""` or `\\"`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tabaug.io import limits
from tabaug.io.quotes import StrayQuote

_ROW_END = r"(?:\r\n?|\n|\Z)"
_DOUBLED_CONTENT = r'(?:[^"]++|"")*+'
_BACKSLASH_CONTENT = r'(?:[^"\\]++|\\[\s\S])*+'
_UNAMBIGUOUS_CONTENT = r'(?:[^"\\]++|\\(?!")|"")*+'
_ESCAPE_SEQUENCE = re.compile(r'\\[\\"]')


class _Grammar(NamedTuple):
    """Patterns for a row, a row whose last quote (group 1) is open, and the text in quotes."""

    row: re.Pattern[str]
    open_row: re.Pattern[str]
    content: re.Pattern[str]
    uses_backslash: bool

    def read_open_cell(self, text: str, start: int, read_line: Callable[[], str]) -> str:
        """If the row at `start` is open at the end of `text`, returns the lines that may close it."""
        if not (match := self.open_row.match(text, start)):
            return ""
        lines, cell_size = [], len(text) - match.start(1)
        while cell_size <= limits.MAX_CELL_BYTES and (line := read_line()):
            lines.append(line)
            cell_size += len(line)
            if not self.content.fullmatch(line):
                break
        return "".join(lines)


class RowScanner:
    """Rewrites the `\\"` of Spark and R as the `""` of RFC 4180, which has the same length.

    In RFC 4180 a backslash is text, as in `"C:\\temp\\"`. So a row that contains `\\"` is read by the
    grammar in which it is valid, and if it is valid in both, by that of the previous such row.
    """

    def __init__(self, sep: str) -> None:
        sep_pattern, padding = re.escape(sep), "" if sep == " " else " *+"
        rest = rf"[^{sep_pattern}\r\n]*+"
        unquoted = rf'(?!{padding}"){rest}'

        def compile_grammar(content: str, unquoted_cell: str, uses_backslash: bool) -> _Grammar:
            cell = rf'(?>{padding}"{content}"{padding}|{unquoted_cell})'
            start = rf"(?:{cell}{sep_pattern})*+"
            return _Grammar(
                re.compile(rf"{start}{cell}{_ROW_END}"),
                re.compile(rf'{start}{padding}("){content}\Z'),
                re.compile(content),
                uses_backslash,
            )

        cell = rf'(?>{padding}"{_UNAMBIGUOUS_CONTENT}"{rest}|{unquoted})'
        self._unambiguous_rows = re.compile(rf"(?:(?:{cell}{sep_pattern})*+{cell}{_ROW_END})*+")
        self._unambiguous = compile_grammar(_UNAMBIGUOUS_CONTENT, unquoted, False)
        self._grammars = [
            compile_grammar(_DOUBLED_CONTENT, rf'[^"{sep_pattern}\r\n]*+', False),
            compile_grammar(_BACKSLASH_CONTENT, unquoted, True),
        ]

    def scan_rows(self, text: str, read_line: Callable[[], str]) -> Iterator[str]:
        """Yields the lines of `text` in pieces, with as many more lines as its last row needs."""
        start = 0
        while start < len(text):
            end = self._unambiguous_rows.match(text, start).end()  # type: ignore[union-attr]
            if end > start:
                yield text[start:end]
            elif lines := self._unambiguous.read_open_cell(text, start, read_line):
                text += lines
            elif match := self._unambiguous.open_row.match(text, start):
                limit = f"{limits.MAX_CELL_BYTES:,} bytes"
                problem = f"is never closed, or opens a cell over the limit of {limit}"
                raise StrayQuote(match.start(1), problem)
            else:
                text, row = self._scan_escaped_row(text, start, read_line)
                end += len(row)
                yield row
            start = end

    def _scan_escaped_row(
        self, text: str, start: int, read_line: Callable[[], str]
    ) -> tuple[str, str]:
        """Returns `text` with any lines that had to be read, and the rewritten row at `start`."""
        for grammar in self._grammars:
            while lines := grammar.read_open_cell(text, start, read_line):
                text += lines
            if row := grammar.row.match(text, start):
                if grammar is not self._grammars[0]:
                    self._grammars.reverse()
                return text, _double_quotes(row[0]) if grammar.uses_backslash else row[0]
        raise StrayQuote(start, 'does not enclose a whole cell, whether or not \\" escapes a quote')


def _double_quotes(row: str) -> str:
    # Spark also doubles a backslash, and R does not, so `\\` stays as it is written.
    return _ESCAPE_SEQUENCE.sub(lambda match: match[0].replace('\\"', '""'), row)
