"""Columns that the network does not get."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tabaug.messages import warn
from tabaug.tables.cells import Cells
from tabaug.tables.kinds.column import Column, Piece

EMPTY = "every cell is empty"
IDENTIFIER = "nearly every value is distinct, as in an identifier"
ROW_NUMBER = "its integers are row numbers or identifiers"


@dataclass(kw_only=True)
class Ignored(Column):
    """A column that is left out. If it is an identifier, the parameter named `keep_as` keeps it."""

    kind = "ignored"
    keep_as: ClassVar[str] = "categorical"

    reason: str = EMPTY

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        return False

    def fit(self, pieces: Sequence[Piece]) -> Column:
        self.missing = sum(len(piece.cells) for piece in pieces)
        return self

    @property
    def remedies(self) -> dict[str, str]:
        """How to keep the column, in Python and in the command."""
        if self.reason not in (IDENTIFIER, ROW_NUMBER):
            return {}
        return {
            "python": f"To keep it, name it in {self.keep_as}=[...].",
            "command": f"To keep it, name it with --{self.keep_as}.",
        }

    def say(self) -> None:
        warn(f"Column {self.name!r} is left out: {self.reason}.", **self.remedies)

    def describe(self) -> str:
        return self.reason + (f"; --{self.keep_as} keeps it" if self.remedies else "")

    def details(self) -> dict[str, Any]:
        return {"reason": self.reason}
