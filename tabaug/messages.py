"""Errors and warnings that the user can act on. Each has a remedy for Python and for the command."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_NOT_USERS = ("tabaug.", "sklearn.", "contextlib")


class _Remedied(Exception):
    def __init__(self, problem: str, *, python: str = "", command: str = "") -> None:
        super().__init__(f"{problem} {python}".strip())
        self.for_command = f"{problem} {command}".strip()


class TableError(_Remedied, ValueError):
    """A table that is broken or ambiguous."""


class TabAugWarning(_Remedied, UserWarning):
    """Something that was given, and that the model cannot use."""


def warn(problem: str, *, python: str = "", command: str = "") -> None:
    """Warns at the line of the user's own code that led here."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_NOT_USERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(TabAugWarning(problem, python=python, command=command), stacklevel=level)


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts a file's name, if there is one, in front of an error."""
    try:
        yield
    except TableError as error:
        if place and not str(error).startswith(f"{place}: "):
            error.args, error.for_command = (f"{place}: {error}",), f"{place}: {error.for_command}"
        raise


def listing(values: Sequence[object], most: int = 8) -> str:
    """Quotes the first few of `values` for a message.

    >>> listing(["a", "b", "c"], most=2)
    "'a', 'b' and 1 more"
    """
    shown = ", ".join(repr(str(value)[:60]) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"
