"""What the user says about a file, and what a model's training file leads us to expect of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any


@dataclass(frozen=True)
class ReadOptions:
    """The command's reading flags. What is None is worked out from the file, or refused."""

    sep: str | None = None
    quotes: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    skip_first: int | None = None
    skip_last: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    hours_minutes: Sequence[str] = ()
    minutes_seconds: Sequence[str] = ()
    pad_short_rows: bool = False
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    datetime: Sequence[str] = ()
    drop: Sequence[str] = ()


@dataclass(frozen=True)
class Form:
    """Where the table lay in a training file. `dataclasses.asdict` makes it fit for JSON.

    It decides only what a later file leaves open, so it cannot spoil one in another dialect.

    Attributes:
        names: every column of the file, in order, for a later file that has no header.
        targets: those of `names` that such a file may lack.
        encoding: only ever suggested. Read as cp1252, a later UTF-8 file would raise no error,
            and its categories would become unknown ones.
        units, footer: `fnmatch` patterns for the words in the rows that were skipped under the
            header and at the bottom. A later file's rows are skipped only if they have such words.
        marks: the decimal mark of each target that had one.
        missing_labels, positive: what the flags of those names said of the targets.
    """

    names: Sequence[str] = ()
    targets: Sequence[str] = ()
    encoding: str | None = None
    sep: str | None = None
    sheet: str | None = None
    header: bool = True
    units: Sequence[str] = ()
    footer: Sequence[str] = ()
    marks: Mapping[str, str] = field(default_factory=dict)
    missing_labels: Sequence[str] = ()
    positive: str | None = None

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Form:
        given: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in state.items()}
        return cls(**given)


@dataclass(frozen=True)
class Expected:
    """What a later file is read for. The default stands for a training file.

    Attributes:
        columns: those that it must have.
        optional: those that are read if it has them. No other is looked at.
        words: the columns in which a word is data, each with those that training had.
    """

    form: Form = field(default_factory=Form)
    columns: Sequence[str] = ()
    words: Mapping[str, Collection[str]] = field(default_factory=dict)
    optional: Sequence[str] = ()

    @cached_property
    def literals(self) -> frozenset[str]:
        """The names and categories of training whose leading apostrophe is part of the text."""
        texts = chain(self.columns, *self.words.values())
        return frozenset(text for text in texts if text.startswith("'"))
