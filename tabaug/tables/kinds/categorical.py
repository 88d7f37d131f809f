"""Columns of categories."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import InitVar, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tabaug.messages import TableError, listing
from tabaug.tables.cells import Cells, matches, spell
from tabaug.tables.kinds.column import Column, Piece
from tabaug.tables.kinds.ignored import IDENTIFIER, Ignored
from tabaug.tables.spelling.digits import normalize_digits
from tabaug.tables.spelling.labels import gist, label

MAX_CATEGORIES = 2**24 - 1
"""Codes travel as float32, which holds whole numbers exactly up to here."""

_IDENTIFIER_ROWS = 20
_IDENTIFIER_SHARE = 0.9
_FEW_ROWS = 32


@dataclass(kw_only=True)
class Categorical(Column):
    """Whatever is of no other kind. The `categories` have the codes from 1.

    Attributes:
        oddly_spaced: accepted from a file of format 2, and discarded.
        dropped_rows: the number of training rows whose category `tables.infrequent` removed.
    """

    kind = "categorical"
    out_of_bounds = "unknown categories, which count as missing"

    categories: tuple[str, ...] = ()
    oddly_spaced: InitVar[object] = None
    dropped_rows: int = 0

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        return True

    def fit(self, pieces: Sequence[Piece]) -> Column:
        columns = [piece.cells for piece in pieces]
        if not self.forced and is_identifier(columns):
            missing = sum(int(cells.values.isna().sum()) for cells in columns)
            return Ignored(name=self.name, missing=missing, reason=IDENTIFIER)
        known = set[str]()
        for counts in map(count_labels, columns):
            self.missing += counts.pop("", 0)
            # True in one table and 1 in another are one value. Within a table they stay apart.
            respelled = {gist(name) for name in known.difference(counts)}
            known.update(name for name in counts if not respelled or gist(name) not in respelled)
        return self.with_categories(known)

    def with_categories(self, categories: Iterable[str]) -> Categorical:
        categories = tuple(sorted(categories))
        if len(categories) > MAX_CATEGORIES:
            raise TableError(
                f"Column {self.name!r} has {len(categories):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}. Group them, or drop the column."
            )
        return replace(self, categories=categories)

    @property
    def cardinalities(self) -> tuple[int, ...]:
        return (max(len(self.categories), self.unknown_code) + 1,)

    @property
    def unknown_code(self) -> int:
        """The code of a value outside `categories`: 0, which a missing cell gets too, or the last.

        If training had both missing cells and dropped categories, one code would confound them.
        """
        return len(self.categories) + 1 if self.dropped_rows and self.missing else 0

    def read(self, cells: Cells, notation: str | None) -> list[np.ndarray]:
        if len(cells) <= _FEW_ROWS:
            few = cells.values.array  # To list it, or to iterate, takes several times as long.
            return [np.array([self.code(spell(few[i])) for i in range(len(few))], np.float32)]
        words = cells.spellings
        return [np.array([*map(self.code, words.text.to_pylist())], np.float32)[words.codes]]

    def code(self, text: str) -> float:
        """NaN for an empty cell, and `unknown_code` for a value outside `categories`."""
        if code := self._by_label.get(text):
            return code
        if not (name := label(text)):
            return np.nan
        return self._by_label.get(name) or self.codes_by_gist.get(gist(name)) or self.unknown_code

    @cached_property
    def _by_label(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.categories, 1)}

    @cached_property
    def codes_by_gist(self) -> dict[str, int]:
        """Lets "FEMALE" find "Female" and 7 find "007", unless training told such spellings apart."""
        codes: dict[str, int] = {}
        for code, shared in enumerate(map(gist, self.categories), 1):
            codes[shared] = 0 if shared in codes else code
        return codes

    def describe(self) -> str:
        return f"{len(self.categories):,} values: {listing(self.categories, 3)}"

    def details(self) -> dict[str, Any]:
        return {"categories": len(self.categories)}


class Code(Categorical):
    """Digits of which some have leading zeros, as postal codes do. No quantity is written so."""

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if cells.holds != "text":
            return False
        words = cells.sample.spellings
        text = normalize_digits(words.text)
        if not (matches(text, r"0\d+") & words.present).any():
            return False
        return bool(words.share(matches(text, r"\d+")) == 1)


def count_labels(cells: Cells) -> Counter[str]:
    """How many cells hold each category. Missing cells count under ""."""
    found: Counter[str] = Counter()
    words = cells.spellings
    for text, count in zip(words.text.to_pylist(), words.counts.tolist(), strict=True):
        if count:
            found[label(text)] += count
    return found


def is_identifier(columns: Sequence[Cells]) -> bool:
    if any(map(_is_declared, columns)):
        return False
    words = [cells.spellings for cells in columns]
    n_cells = sum(own.counts[own.present].sum() for own in words)
    n_values = sum(own.present.sum() for own in words)
    if len(words) > 1 and n_values > _IDENTIFIER_SHARE * n_cells:
        n_values = len({text for own in words for text in own.text.filter(own.present).to_pylist()})
    return bool(n_cells >= _IDENTIFIER_ROWS and n_values > _IDENTIFIER_SHARE * n_cells)


def _is_declared(cells: Cells) -> bool:
    """Whether the user made categories of numbers. Parquet often stores any text as categories."""
    some = cells.values.head(100).tolist() if cells.holds == "categories" else [""]
    return pd.api.types.infer_dtype(some) != "string"
