"""Settling notations: the decimal mark of `1,234`, and the order of `01/02/2024`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Evidence(NamedTuple):
    """What a column's own cells say about their notation.

    Attributes:
        matter: "decimal", "date_order" or a `get_clock_key`. Columns of one matter can speak for
            each other.
        proven: the notation that some cell shows, as `2.5` or `31/01/2024` does.
        is_open: whether some cell has another value in each notation.
        likely: the one to take if nothing else decides, as the point of `1.234`.
        is_contested: whether other cells make `likely` unsafe, as `950` does beside `1.200`.
    """

    matter: str
    proven: str | None = None
    is_open: bool = False
    likely: str | None = None
    is_contested: bool = False


HOURS_MINUTES, MINUTES_SECONDS = "h:mm", "m:ss"


def get_clock_key(column_name: str) -> str:
    """Returns the `Evidence.matter` of a duration column. Each column has a separate format."""
    return f"clock:{column_name}"


@dataclass
class Reading:
    """What is known about a table beyond its cells. The chunks of one file share it.

    Attributes:
        kinds: the kind that the user gave to a column, by its name.
        stated: the notation that the user gave, by its matter.
        semicolons: whether they separate the cells. They go with decimal commas.
        other_dialect: whether the separator differs from the training file's, whose decimal mark
            then says nothing.
        unnamed_first_column: the name given to the file's first column, if its header has none.
        used: the notation in which each column has been read, and which later chunks must keep.
    """

    kinds: dict[str, str] = field(default_factory=dict)
    stated: dict[str, str] = field(default_factory=dict)
    semicolons: bool = False
    other_dialect: bool = False
    unnamed_first_column: str | None = None
    used: dict[str, str] = field(default_factory=dict)

    def settle(self, columns: Sequence[tuple[str, str | None, Evidence]]) -> dict[str, str | None]:
        """The notation of each column, given as its name, its notation in training, and evidence.

        The first of these decides: the user's word; earlier chunks; the column's own cells; other
        columns that have changed their notation since training; training; other columns, if they
        agree; what is likely. Only the columns that a model uses are ever passed here.
        """
        usual = {
            name: None if self.other_dialect and found.matter == "decimal" else trained
            for name, trained, found in columns
        }
        shown: dict[str, set[str]] = {found.matter: set() for _, _, found in columns}
        changed: dict[str, set[str]] = {matter: set() for matter in shown}
        for name, _, found in columns:
            if found.proven:
                shown[found.matter].add(found.proven)
                if usual[name] not in (None, found.proven):
                    changed[found.matter].add(found.proven)

        settled = {}
        for name, _, found in columns:
            others, likely = _agreed(shown[found.matter]), None if self.semicolons else found.likely
            if others == "," and not self.semicolons and (likely or not found.is_open):
                others = likely = (
                    None  # "3,7" may be a list, and is too little to make 1234 of 1.234.
                )
            if found.is_contested:  # Other columns may come from another source.
                others, likely = None if others == found.likely else others, None
            settled[name] = notation = (
                self.stated.get(found.matter)
                or self.used.get(name)
                or found.proven
                or _agreed(changed[found.matter])
                or usual[name]
                or others
                or likely
            )
            if notation and (found.proven or found.is_open):
                self.used[name] = notation
        return settled


def _agreed(notations: set[str]) -> str | None:
    return next(iter(notations)) if len(notations) == 1 else None
