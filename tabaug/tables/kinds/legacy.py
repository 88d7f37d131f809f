"""Kinds that give a resumed run of file format 1 or 2 the columns that its weights were trained on."""

from __future__ import annotations

from collections.abc import Sequence

from tabaug.tables.cells import Cells, matches
from tabaug.tables.kinds.categorical import Categorical
from tabaug.tables.kinds.column import Column, Piece
from tabaug.tables.kinds.datetime import Datetime, Times
from tabaug.tables.kinds.duration import Duration
from tabaug.tables.kinds.numeric import Numeric


class NonAsciiDigits(Categorical):
    """Numbers, dates or durations in the digits of other scripts, which were categories."""

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if cells.holds != "text":
            return False
        has_other_digits = matches(cells.sample.spellings.text, r"(?s).*[^\P{Nd}0-9].*").any()
        kinds = Duration, Numeric, Datetime
        return bool(has_other_digits) and any(kind.recognises(cells) for kind in kinds)

    def fit(self, pieces: Sequence[Piece]) -> Column:
        return Categorical(name=self.name).fit(pieces)


class UtcDatetime(Datetime):
    """Dates whose hour and day are taken in UTC, and of which none is a placeholder."""

    def fit(self, pieces: Sequence[Piece]) -> Column:
        super().fit(pieces)
        self.placeholder_ranges = ()
        return self

    def _fit_clock(self, zoned: Times | None) -> None:
        self.zone = zoned.zone if zoned else None
