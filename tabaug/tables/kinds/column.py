"""What every kind of column does."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tabaug.tables.cells import Cells
from tabaug.tables.reading import Evidence


class Piece(NamedTuple):
    """A column's cells in one of the training tables, and the notation in which to read them."""

    cells: Cells
    notation: str | None


@dataclass(kw_only=True)
class Column:
    """How a column was read in training, which is all that it takes to read later tables alike.

    A kind of column is a subclass that is listed in `kinds.KINDS`. Its fields are its stored state.

    Attributes:
        kind: the name that users see.
        missing: how many training cells had no value.
        forced: whether the user chose the kind.
        notation: the decimal mark or date order of the training cells, if they were text.
    """

    kind: ClassVar[str]
    out_of_bounds: ClassVar[str] = "outside the range of the training rows"

    name: str
    missing: int = 0
    forced: bool = False
    notation: str | None = None

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        """Whether the cells, which are not all empty, are of this kind."""
        raise NotImplementedError

    def evidence(self, cells: Cells) -> Evidence | None:
        """What the cells say about their notation, if they are written in one."""
        return None

    def fit(self, pieces: Sequence[Piece]) -> Column:
        """Learns the other fields. Returns this column, or one to take its place."""
        raise NotImplementedError

    @property
    def n_numbers(self) -> int:
        """How many numbers the network gets from a cell."""
        return 0

    @property
    def cardinalities(self) -> tuple[int, ...]:
        """For each code that the network gets from a cell, how many values it can take."""
        return ()

    def read(self, cells: Cells, notation: str | None) -> list[np.ndarray]:
        """A vector [N] for each number, still unscaled, and then for each code.

        A missing cell is NaN in all of them. The code 0 is a value that training lacked.
        """
        raise NotImplementedError

    def bounds(self, low: float, high: float) -> tuple[float, float]:
        """Where the first number is ordinary, given that in training it lay from low to high."""
        return low, high

    def describe_missing(self) -> str:
        """What the cells that `read` gives as NaN are, for a warning."""
        return "missing"

    def describe(self) -> str:
        """A few words for a table of columns."""
        return ""

    def details(self) -> dict[str, Any]:
        """The same, for JSON."""
        return {}

    @property
    def other_flags(self) -> str:
        """The remedy for cells that are not of this kind."""
        return "--categorical {0} or --drop {0} when you fit".format(shlex.quote(self.name))
