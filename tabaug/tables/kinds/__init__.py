"""A class for each kind of column, and the inference that chooses among them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tabaug.messages import TableError, naming
from tabaug.tables.cells import Cells, spell
from tabaug.tables.kinds.categorical import Categorical, Code
from tabaug.tables.kinds.column import Column, Piece
from tabaug.tables.kinds.datetime import Datetime
from tabaug.tables.kinds.duration import Duration
from tabaug.tables.kinds.hashed_text import HashedText
from tabaug.tables.kinds.identifier import Identifier, is_row_identifier
from tabaug.tables.kinds.ignored import Ignored
from tabaug.tables.kinds.legacy import NonAsciiDigits, UtcDatetime
from tabaug.tables.kinds.numeric import Numeric, totals
from tabaug.tables.kinds.text import Text
from tabaug.tables.table import Table, require

type Kinds = tuple[type[Column], ...]

KINDS: Kinds = (Duration, Code, Numeric, Datetime, HashedText, Categorical, Ignored, Identifier)
"""A column is of the first that recognises it. `Identifier` replaces some numeric ones afterward."""
KINDS_BY_FORMAT: dict[int, Kinds] = {
    1: (NonAsciiDigits, Duration, Numeric, UtcDatetime, Categorical, Ignored),
    2: (NonAsciiDigits, Duration, Code, Numeric, UtcDatetime, Text, Categorical, Ignored),
}
"""The kinds that reproduce the columns of a checkpoint from an earlier file format."""
_CHOICES: dict[str, Kinds] = {
    "numeric": (Numeric, Duration),
    "datetime": (Datetime,),
    "categorical": (Categorical,),
}
"""What a kind that the user names can mean. If none recognises the column, it is the first."""

_BLOCK_CELLS = 1 << 20

type Located = tuple[Table, Mapping[int, int]]
"""A table, and its position for each training column."""

__all__ = [
    "KINDS",
    "Categorical",
    "Column",
    "Datetime",
    "Duration",
    "Ignored",
    "Kinds",
    "Numeric",
    "Text",
]


def infer(
    tables: Sequence[Located], chosen: Mapping[str, str], kinds: Kinds = KINDS, times: Any = None
) -> list[Column]:
    """The columns of the first table, learned from all. `chosen` has the kinds that the user gave.

    A column that equals `times` is never an identifier.
    """
    first, n_rows = tables[0][0], sum(len(table) for table, _ in tables)
    columns: dict[int, Column] = {}
    if all(table.matrix is not None for table, _ in tables):
        columns = _of_matrices(
            tables, [j for j, name in enumerate(first.names) if name not in chosen]
        )
    cells = {
        j: [table.cells(at[j]) for table, at in tables if len(table)]
        for j in range(len(first.names))
        if j not in columns
    }
    longest = max((table for table, _ in tables), key=len)

    def begin(j: int) -> Column:
        name = first.names[j]
        column = _kind_of(cells[j], chosen.get(name), kinds)(name=name, forced=name in chosen)
        proofs = (found.proven for found in map(column.evidence, cells[j]) if found)
        column.notation = next(filter(None, proofs), None)
        return column

    begun = dict(zip(cells, longest.map(begin, cells), strict=True))
    settled = [notations(table, at, begun) for table, at in tables if len(table)]
    pieces = {j: list(map(Piece, cells[j], (own[j] for own in settled))) for j in cells}

    def finish(j: int) -> Column:
        begun[j].notation = pieces[j][0].notation or begun[j].notation
        return begun[j].fit(pieces[j])

    def is_identifier(j: int) -> bool:
        if type(column := columns[j]) is not Numeric or column.forced:
            return False
        if j in pieces:
            vectors = [column.read(*piece)[0] for piece in pieces[j]]
        else:
            vectors = [table.matrix[:, at[j]] for table, at in tables if table.matrix is not None]
        return is_row_identifier(first, j, vectors) and not _equals_times(first.cells(j), times)

    with naming(" or ".join(table.origin for table, _ in tables if table.origin)):
        columns |= zip(cells, longest.map(finish, cells), strict=True)
    for j, column in columns.items():
        if column.missing == n_rows:
            columns[j] = Ignored(name=column.name, missing=n_rows)
    identifiers = list(filter(is_identifier, columns)) if Identifier in kinds else []
    if len(identifiers) < sum(not isinstance(column, Ignored) for column in columns.values()):
        for j in identifiers:
            columns[j] = Identifier.from_column(columns[j])
    return [columns[j] for j in sorted(columns)]


def notations(
    table: Table, at: Mapping[int, int], columns: Mapping[int, Column]
) -> dict[int, str | None]:
    """The notation in which to read each of `columns` from this table."""
    pairs = zip(columns.values(), table.several([at[j] for j in columns]), strict=True)
    evidence = table.map(lambda pair: pair[0].evidence(pair[1]), pairs)
    written = zip(columns.values(), evidence, strict=True)
    settled = table.reading.settle([(c.name, c.notation, found) for c, found in written if found])
    return {j: settled.get(column.name) for j, column in columns.items()}


def chosen_kinds(names: list[str], **choices: Iterable[str | int] | None) -> dict[str, str]:
    """Each kind's columns, by name or position -> each column's kind."""
    kinds: dict[str, str] = {}
    for kind, chosen in choices.items():
        for key in [chosen] if isinstance(chosen, str | int) else () if chosen is None else chosen:
            if isinstance(key, bool | np.bool_):
                raise TableError(f"{kind} takes column names or positions, not a mask.")
            if str(key) not in names and isinstance(key, int | np.integer):
                if not 0 <= key < len(names):
                    raise TableError(f"{kind} names column {key}, in a table of {len(names)}.")
                key = names[key]
            (name,) = require(names, [str(key)])
            if kinds.setdefault(name, kind) != kind:
                raise TableError(f"Column {key!r} is named as both {kinds[name]} and {kind}.")
    return kinds


def _kind_of(pieces: Sequence[Cells], chosen: str | None, kinds: Kinds) -> type[Column]:
    if not (filled := [cells for cells in pieces if not cells.is_empty]):
        return Categorical if chosen == "categorical" else Ignored
    if chosen is not None:  # The kinds of an earlier format have a subclass in place of some.
        kinds = tuple(
            base if base in kinds else next(kind for kind in kinds if issubclass(kind, base))
            for base in _CHOICES[chosen]
        )

    def kind_of(cells: Cells) -> type[Column]:
        return next((kind for kind in kinds if kind.recognises(cells)), kinds[0])

    # The codes of a few labelled rows may all happen to be digits.
    longest = max(filled, key=len)
    if longest is not filled[0] and issubclass(kind := kind_of(longest), Categorical | Text):
        return kind
    return kind_of(filled[0])


def _equals_times(cells: Cells, times: Any) -> bool:
    if times is None:
        return False
    pairs = zip(cells.values, np.asarray(times, object), strict=True)
    return all(spell(value) == spell(time) for value, time in pairs)


def _of_matrices(tables: Sequence[Located], wanted: list[int]) -> dict[int, Column]:
    """Columns of plain numbers, all at once: a matrix is slow to read a column at a time."""
    sums, vectors = np.zeros((3, len(wanted))), []
    for table, at in tables:
        assert table.matrix is not None
        positions, size = [at[j] for j in wanted], max(1, _BLOCK_CELLS // len(table.names))
        for start in range(0, len(table), size):
            sums += np.array(totals(table.matrix[start : start + size]))[:, positions]
        vectors.append([table.matrix[:, position] for position in positions])
    return {
        j: Numeric(name=tables[0][0].names[j]).summarise(own, pieces)
        for j, own, *pieces in zip(wanted, sums.T.tolist(), *vectors, strict=True)
    }
