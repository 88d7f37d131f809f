"""Columns of numbers."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabaug.messages import TableError, listing
from tabaug.tables.cells import Cells, matches, remembered
from tabaug.tables.kinds.column import Column, Piece
from tabaug.tables.reading import Evidence
from tabaug.tables.spelling import numbers

_FEW_UNITS = 3
_PLAINLY_EITHER = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_EXACT = 2**53  # float64 holds every integer up to here


@dataclass(kw_only=True)
class Numeric(Column):
    """Numbers, or text that is mostly numbers. If `forced`, a unit is dropped and a word is missing.

    Attributes:
        mean: of the finite training cells.
        origin: subtracted first from integers so large and so close that float64 would merge them.
    """

    kind = "numeric"

    mean: float | None = None
    origin: int = 0

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if cells.holds != "text":
            return cells.holds == "numbers"
        if plain_numbers(cells.sample):
            return True
        words = cells.sample.spellings
        numeric = numbers.is_number(words.text)
        if words.are_mostly(numeric):
            return True
        units = _split_units(cells.sample)[1]
        measured = words.present & (units != "")
        return words.share(numeric | measured) >= 0.8 and len(set(units[measured])) <= _FEW_UNITS

    def evidence(self, cells: Cells) -> Evidence | None:
        if cells.holds not in ("text", "categories"):
            return None
        evidence = _evidence(cells)
        if evidence.likely and self._could_separate_thousands(cells):
            return evidence._replace(is_contested=True)
        return evidence

    def _could_separate_thousands(self, cells: Cells) -> bool:
        """Whether values like `1.200` are beside integers like `950`, at a plausible scale."""
        spellings, text = cells.spellings, _split_units(cells)[0]
        text = text.filter(spellings.present)
        integers, marked = (
            abs(numbers.parse_numbers(text.filter(matches(text, pattern)), "."))
            for pattern in (numbers.SMALL_INTEGER, numbers.EITHER_WAY)
        )
        if not len(integers):
            return False
        if self.mean is None:
            # A program that writes 2 for 2.000 would also write 1.2 for 1.200.
            return bool(integers.max() >= 10 or ((1000 * marked).round() % 10 == 0).any())
        # On a log scale, the training mean is then nearer to 1000 * value than to the value.
        return bool(abs(self.mean) > 1000**0.5 * marked.min())

    def fit(self, pieces: Sequence[Piece]) -> Column:
        vectors = [self.read(*piece)[0] for piece in pieces]
        return self.summarise(np.sum([totals(vector) for vector in vectors], axis=0), vectors)

    def summarise(self, sums: Sequence[float], vectors: Sequence[np.ndarray]) -> Numeric:
        """Takes the `totals` of the training cells, whose `vectors` it seldom needs."""
        missing, n_finite, total = sums
        self.missing = int(missing)
        self.mean = float(total / n_finite) if n_finite and abs(total) < np.inf else None
        if self.mean is not None and _EXACT <= abs(self.mean) < 2**64:
            width = max(np.nanmax(abs(vector - self.mean), initial=0) for vector in vectors)
            self.origin = int(self.mean) if width < abs(self.mean) / 2**32 else 0
        return self

    @property
    def n_numbers(self) -> int:
        return 1

    def read(self, cells: Cells, notation: str | None) -> list[np.ndarray]:
        values = self._values(cells, notation)
        if self.origin:
            words = cells.spellings
            digits = [re.fullmatch(r"-?\d{1,20}", text) for text in words.text.to_pylist()]
            exact = np.array([int(d[0]) - self.origin if d else np.nan for d in digits], float)
            exact = exact[words.codes]
            values = np.where(np.isnan(exact), values - float(self.origin), exact)
        return [values]

    def _values(self, cells: Cells, decimal: str | None) -> np.ndarray:
        values = cells.values
        if cells.holds == "durations":
            values = pd.to_timedelta(values) if values.dtype == object else values
            return values.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        if cells.holds in ("numbers", "booleans"):
            if isinstance(values.dtype, np.dtype) and values.dtype.kind != "O":
                return values.to_numpy()
            return values.to_numpy(np.float64, na_value=np.nan)
        plain = plain_numbers(cells)
        if plain and (plain[0] == decimal or _evidence(cells) == Evidence("decimal")):
            return plain[1]
        return _parsed(cells, decimal, self.forced, self.other_flags)[cells.spellings.codes]

    def describe(self) -> str:
        return "" if self.mean is None else f"mean {self.mean:.6g}"

    def details(self) -> dict[str, Any]:
        return {"mean": self.mean}


def totals(values: np.ndarray) -> tuple[Any, Any, Any]:
    """Along the first axis: how many are missing, how many are finite, and the sum of those."""
    finite = np.isfinite(values)
    with np.errstate(all="ignore"):
        if finite.all():
            total = values.sum(axis=0, dtype=np.float64)
            return np.zeros_like(total), np.full_like(total, len(values)), total
        total = np.where(finite, values, 0).sum(axis=0, dtype=np.float64)
    return np.count_nonzero(np.isnan(values), axis=0), np.count_nonzero(finite, axis=0), total


@remembered
def plain_numbers(cells: Cells) -> tuple[str, np.ndarray] | None:
    """A decimal mark, and the values under it, if all cells are strings as programs write numbers."""
    sample, strings = cells.sample.strings, cells.strings
    if sample is None or strings is None:
        return None
    for way in (".", False), (".", True), (",", True):
        # A cast that fails is slow to say so, and a few cells nearly always show that it would.
        trials = [sample[:16]] if cells.sample is cells else [sample[:16], sample]
        passed = all(numbers.cast_plain(trial, *way) is not None for trial in trials)
        if passed and (values := numbers.cast_plain(strings, *way)) is not None:
            return way[0], values
    return None


@remembered
def _split_units(cells: Cells) -> tuple[pa.Array, np.ndarray]:
    return numbers.split_units(cells.spellings.text)


@remembered
def _evidence(cells: Cells) -> Evidence:
    if (plain := plain_numbers(cells)) and cells.strings is not None:
        mark = plain[0]
        # The first cells nearly always prove it, and Arrow would compile a pattern for each column.
        first = filter(None, cells.strings[:16].to_pylist())
        if any(mark in text and not _PLAINLY_EITHER.fullmatch(text) for text in first):
            return Evidence("decimal", proven=mark)
        marked = pc.filter(cells.strings, pc.match_substring(cells.strings, mark))
        if len(marked) and not matches(marked, _PLAINLY_EITHER.pattern).all():
            return Evidence("decimal", proven=mark)
        is_open, has_comma = len(marked) > 0, mark == ","
    else:
        words, text = cells.spellings, _split_units(cells)[0]
        point, comma = (matches(text, numbers.NUMBER[mark]) & ~words.typed for mark in ".,")
        for_point, for_comma = words.share(point & ~comma), words.share(comma & ~point)
        if for_point or for_comma:
            return Evidence("decimal", proven="." if for_point >= for_comma else ",")
        either = matches(text, numbers.EITHER_WAY) & words.present & ~words.typed
        is_open, has_comma = bool(either.any()), bool(matches(text.filter(either), ".*,.*").any())
    return Evidence("decimal", None, is_open, "." if is_open and not has_comma else None)


@remembered
def _parsed(cells: Cells, decimal: str | None, forced: bool, other_flags: str) -> np.ndarray:
    """The value of each of the cells' spellings. Whatever is ambiguous is refused."""
    words, name = cells.spellings, cells.name
    text, units = _split_units(cells)
    as_categories = f"or pass categorical=[{name!r}]."
    force_it = {
        "python": f"Pass numeric=[{name!r}] to drop units and read words as missing, {as_categories}",
        "command": f"Pass --numeric {shlex.quote(name)} to drop units and read words as missing, "
        f"or {other_flags}.",
    }
    if not forced:
        words.refuse(units != "", "holds numbers, but has a number with a unit, {}", **force_it)
    if len(found := sorted(set(units[words.present]) - {""})) > 1:
        raise TableError(
            f"Column {name!r} mixes the units {listing(found)}.",
            python=f"Convert it to one unit, {as_categories}",
            command=f"Convert it to one unit, or pass {other_flags}.",
        )
    if decimal is None:
        words.refuse(
            matches(text, numbers.EITHER_WAY) & ~words.typed,
            "has {}, where the mark could be decimal or could separate thousands",
            python="Convert the column to numbers first.",
            command="Name the decimal mark with --decimal . or --decimal ,",
        )
    values = numbers.parse_numbers(text, decimal or ".")
    if words.typed.any():
        values[words.typed] = numbers.parse_numbers(text.filter(words.typed), ".")
    values[matches(text, "(?i)true")], values[matches(text, "(?i)false")] = 1, 0
    if (unread := np.isnan(values) & words.present).any():
        # Even when forced, a number in the other notation must not become a missing value.
        words.refuse(
            unread & numbers.is_number(text),
            f"has {{}}, which is not a number where the decimal mark is {decimal or '.'!r}",
            python=f"Convert the column to numbers, {as_categories}",
            command=f"Write its numbers one way (see --decimal), or pass {other_flags}.",
        )
        if not forced:
            words.refuse(unread, "holds numbers, but has {}", **force_it)
    return values
