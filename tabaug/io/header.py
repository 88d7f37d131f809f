"""Finding the table in a file's first rows: past any title, to the header and the first data."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tabaug.io import remarks
from tabaug.io.formulas import unescape_formula
from tabaug.io.options import Expected, Form, ReadOptions
from tabaug.messages import TableError, listing
from tabaug.tables.cells import NO_VALUE, matches
from tabaug.tables.spelling import clocks, dates, numbers
from tabaug.tables.table import duplicate_names

HEAD_LINES = 300
_JUDGED_ROWS = 50
_FRACTION = re.compile(r"-?\d*[.,]\d+")


@dataclass(frozen=True)
class Row:
    """A row of stripped cells, and the lines of the file on which it starts and ends (from 1)."""

    line: int
    last_line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))

    def __str__(self) -> str:
        return f"Line {self.line} ({listing(self.cells, 5)})"


@dataclass(frozen=True)
class Header:
    """Where a table starts.

    Attributes:
        names: of the columns, by their positions.
        above: the last row that is no data, if there is one. Every row below it is data.
        in_file: whether the names come from the file.
        units: patterns for the rows that were skipped under the names.
        has_unnamed_first_column: whether the header has no name for the first column.
    """

    names: dict[int, str]
    above: Row | None = None
    in_file: bool = True
    units: Sequence[str] = ()
    has_unnamed_first_column: bool = False


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells in the later rows, where a title cannot outvote the data."""
    rows = [row for row in rows if not row.is_comment] or rows
    widths = Counter(len(row.cells) for row in rows[(len(rows) - 1) // 2 :])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_header(
    rows: list[Row], options: ReadOptions, expected: Expected, has_row_names: bool = False
) -> Header:
    """Finds the names and the start of the data among `rows`, none of which is blank.

    With `has_row_names`, an empty last cell in every row is a column, not a trailing separator.
    """
    if not rows:
        raise TableError("The file is empty.")
    width = usual_width(rows)
    regular = [row for row in rows if len(row.cells) == width]
    used = [j for j in range(width) if any(row.cells[j] for row in regular)]
    candidates = rows[:1] if options.skip_lines is not None else rows

    at = None if options.header is False else _known_header(candidates, rows, expected)
    in_file = at is not None or (expected.form.header if options.header is None else options.header)
    has_unnamed_first_column = False
    if not in_file:
        names = _positional_names(used, width, expected.form)
        start = next((i for i, row in enumerate(candidates) if not _is_title(row, used)), 0)
    else:
        if at is None:
            at = _find_r_header(candidates, used)
        if at is None:
            at = _past_titles(candidates, used)
            if options.header is None:
                _check_is_header(rows[:at], rows[at], rows[at + 1 :])
        start = at + 1
        cells = [unescape_formula(cell, expected.literals) for cell in rows[at].cells]
        if _omits_row_names(rows[at], rows[start:], [width - 1] if has_row_names else used):
            cells.insert(0, "")
        # A column with neither a name nor a value is a margin, or a trailing separator.
        names = {
            j: name or f"column_{j + 1}"
            for j, name in enumerate(cells)
            if name or any(row.cells[j : j + 1] not in ([], [""]) for row in rows[start:])
        }
        has_unnamed_first_column = not cells[min(names)]
    if len(set(names.values())) < len(names):
        raise duplicate_names(list(names.values()))

    skip = options.skip_first
    if skip is None:
        skip = int(in_file and _has_units(rows[start:], names, options, expected))
    units = [cell for row in rows[start : start + skip] for cell in row.cells]
    above = rows[: start + skip]
    patterns = remarks.patterns_for(units)
    return Header(names, above[-1] if above else None, in_file, patterns, has_unnamed_first_column)


def _known_header(candidates: list[Row], rows: list[Row], expected: Expected) -> int | None:
    """The first row that names most of the columns that a model needs, unless it could be data."""
    if not (wanted := {name.strip() for name in expected.columns}):
        return None
    names = (
        {unescape_formula(cell, expected.literals) for cell in row.cells} for row in candidates
    )
    naming = (i for i, cells in enumerate(names) if 2 * len(wanted & cells) > len(wanted))
    if (at := next(naming, None)) is None:
        return None
    header, below = rows[at], rows[at + 1 :]
    if not _classify([header], len(header.cells))[1].any():
        # Names that are all numbers, as an array's are, could be a row of data.
        is_all_counts = all(cell.isdecimal() for row in below for cell in row.cells if cell)
        are_positions = header.cells == [str(j) for j in range(len(header.cells))]
        if not wanted <= {*header.cells} or (are_positions and is_all_counts):
            return None
    # Data above the names means that files were joined, or that these are not the names.
    is_data = (2 * row.n_filled > header.n_filled and _is_like(row, below) for row in rows[:at])
    return None if any(is_data) else at


def _omits_row_names(header: Row, below: list[Row], used: list[int]) -> bool:
    """Whether `header` is one name short of rows that start with distinct names, as R writes."""
    row_names = [row.cells[0] for row in below]
    is_one_short = bool(used) and header.n_filled == len(header.cells) == used[-1]
    if not is_one_short or all(map(_FRACTION.fullmatch, row_names)):
        return False
    return all(row_names) and len(set(row_names)) == len(row_names)


def _find_r_header(rows: list[Row], used: list[int]) -> int | None:
    """Returns the index of a header that `_omits_row_names`, unless it could be a title."""
    start = next((i for i, row in enumerate(rows) if used and len(row.cells) > used[-1]), 0)
    if not start:
        return None
    header, first, *others = rows[start - 1 :]
    if header.is_comment or not _omits_row_names(header, rows[start:], used):
        return None
    if _classify([header], len(header.cells))[0].any():
        return None
    if len(header.cells) == 1:  # One word is as likely a title, unless the rows are numbered.
        is_data = first.cells[0] in ("0", "1")
    else:
        is_data = first.cells[0].isdecimal() or _is_like(first, others)
    return start - 1 if is_data else None


def _is_title(row: Row, used: list[int]) -> bool:
    """For a file with no header, where a short row may as well be data."""
    is_remark = row.is_comment or (row.n_filled == 1 and _classify([row], 1)[1].any())
    return bool(is_remark) and len(row.cells) <= used[-1]


def _past_titles(rows: list[Row], used: list[int]) -> int:
    for i, row in enumerate(rows[:-1]):
        if len(row.cells) <= used[-1]:
            continue
        # pandas leaves the name of its index column empty.
        filled = 1 + sum(bool(row.cells[j]) for j in used[1:])
        # "#,name,age" is a header, and so is a comment that lies right on top of the numbers.
        below = rows[i + 1]
        on_values = _classify([below], len(below.cells))[0].any()
        if 2 * filled > len(used) and not (row.is_comment and (below.is_comment or not on_values)):
            return i
    return len(rows) - 1


def _positional_names(used: list[int], width: int, form: Form) -> dict[int, str]:
    if not form.names:
        return {j: f"column_{j + 1}" for j in range(used[-1] + 1)}
    choices = [form.names, [name for name in form.names if name not in form.targets]]
    fitting = [names for names in choices if used[-1] < len(names) <= width]
    if not fitting:
        raise TableError(
            f"The file has no header and {width} columns, where the training file had "
            f"{len(form.names)}: {listing(form.names, 30)}. Add a header that names them."
        )
    return dict(enumerate(fitting[0]))


def _classify(rows: list[Row], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Two masks [rows, width]: the cells that are numbers, dates or times, and those that are words."""
    padded = ((row.cells + [""] * width)[:width] for row in rows)
    text = pa.array([cell for cells in padded for cell in cells], pa.large_string())
    values = numbers.is_number(text) | dates.is_date(text) | clocks.is_duration(text)
    words = ~values & ~matches(text, NO_VALUE)
    return values.reshape(-1, width), words.reshape(-1, width)


def _above_values(row: Row, below: list[Row], width: int) -> tuple[np.ndarray, np.ndarray]:
    """In which columns of numbers or dates `row` has one too, and in which a word."""
    values, words = _classify([row, *below[:_JUDGED_ROWS]], width)
    columns = values[1:].sum(axis=0) > 2 * words[1:].sum(axis=0)
    return values[0] & columns, words[0] & columns


def _recurs(row: Row, below: list[Row]) -> bool:
    """Whether one of the row's cells turns up again in its column."""
    cells = [(j, cell) for j, cell in enumerate(row.cells) if cell]
    return any(other.cells[j : j + 1] == [cell] for other in below for j, cell in cells)


def _is_like(row: Row, below: list[Row]) -> bool:
    """Whether `row` looks like the data below it."""
    values, words = _above_values(row, below, len(row.cells))
    if not words.any():
        return bool(values.any()) or _recurs(row, below)
    # Names such as years or wavelengths run upward.
    written = pa.array([row.cells[j] for j in np.flatnonzero(values)], pa.string())
    steps = np.diff(numbers.parse_numbers(written, "."))
    return bool(values.sum() > words.sum() and (steps <= 0).any())


def _check_is_header(titles: list[Row], header: Row, below: list[Row]) -> None:
    width = len(header.cells)
    is_over_values = _above_values(header, below, width)[1].any()
    has_values = _classify([header], width)[0].any()
    if _is_like(header, below) or (has_values and not is_over_values):
        raise TableError(
            f"{header} looks like data, not like column names.",
            command="If the file has no header, pass --no-header; if these are the names, --header; "
            "if the header is on another line, --skip-lines with the number of lines above it.",
        )
    if (
        not is_over_values
        and titles
        and titles[-1].n_filled == len(titles[-1].cells) == width - 1 > 1
    ):
        raise TableError(
            f"{titles[-1]} could be a title, or column names of which one is lacking.",
            command=f"If it is a title, pass --skip-lines {header.line - 1}; if it names all "
            f"columns but the first, --skip-lines {titles[-1].line - 1}.",
        )


def _has_units(
    data: list[Row], names: dict[int, str], options: ReadOptions, expected: Expected
) -> bool:
    """Whether the first row is one of units that training skipped too. Any other is refused."""
    wanted = set(expected.columns or names.values())
    wanted -= {*options.numeric, *options.categorical, *options.drop, *expected.words}
    columns = [j for j, name in names.items() if name in wanted]
    if len(data) < 2 or not columns:
        return False
    first = data[0]
    values, words = _above_values(first, data[1:], columns[-1] + 1)
    # Dashes stand for "no unit", or rule off the names. They may also be a row of missing values.
    is_rule = not "".join(first.cells).strip("-")
    if not is_rule and (values[columns].any() or not words[columns].any()):
        return False
    if remarks.is_familiar(first.cells, expected.form.units):
        return True
    raise TableError(
        f"{first} does not look like the data below it.",
        command="If it is a row of units, pass --skip-first 1; if it is the header, "
        f"--skip-lines {first.line - 1}; if it is data, --skip-first 0.",
    )
