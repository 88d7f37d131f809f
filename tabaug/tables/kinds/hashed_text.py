"""Columns of free text, whose terms and frequent values are stored as hashes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from tabaug.tables import terms
from tabaug.tables.cells import Cells, Spellings
from tabaug.tables.kinds.categorical import is_identifier
from tabaug.tables.kinds.column import Column, Piece
from tabaug.tables.kinds.ignored import IDENTIFIER, Ignored
from tabaug.tables.kinds.text import LEAST_ROWS, MOST_TERMS, Text, select_frequent_values
from tabaug.tables.spelling.labels import label

MAX_CHARACTERS = 100_000
"""The rest of a longer text is not read."""
MIN_SENTENCE_WORDS = 5
_EXTRACTORS = terms.extract_words, terms.extract_character_ngrams, terms.extract_accented_words


def _create_empty_hashes() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(kw_only=True)
class HashedText(Text):
    """Text in any script. A saved model holds no string of it, so `Text`'s vocabulary stays empty.

    Attributes:
        word_hashes, ngram_hashes, accented_hashes: of the terms that each of `_EXTRACTORS` gives.
        category_hashes: of the values that many rows have. They have the codes from 1.
    """

    _digit_pattern = r"\p{Nd}"

    cutting: tuple[dict[str, Any], ...] = ()
    word_hashes: np.ndarray = field(default_factory=_create_empty_hashes)
    ngram_hashes: np.ndarray = field(default_factory=_create_empty_hashes)
    accented_hashes: np.ndarray = field(default_factory=_create_empty_hashes)
    category_hashes: np.ndarray = field(default_factory=_create_empty_hashes)

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if super().recognises(cells):
            return True
        if cells.holds != "text" or is_identifier([cells.sample]):
            return False
        # A few sentences are text too. As categories, they would be stored verbatim.
        spellings = cells.sample.spellings
        unique_texts = spellings.text.filter(spellings.present & (spellings.counts == 1))
        if 2 * len(unique_texts) <= spellings.present.sum():
            return False
        return bool(cls._count_words(unique_texts).mean() >= MIN_SENTENCE_WORDS)

    @staticmethod
    def _count_words(texts: pa.Array) -> np.ndarray:
        return terms.estimate_word_counts(texts)

    @staticmethod
    def _get_texts(spellings: Spellings) -> pa.Array:
        return pc.utf8_slice_codeunits(spellings.text, 0, MAX_CHARACTERS)

    def _fit_terms(self, texts: list[str], row_counts: np.ndarray) -> sparse.csr_matrix | None:
        counts = [terms.count_terms(texts, extract_terms) for extract_terms in _EXTRACTORS]
        hashes = [_select_frequent_terms(matrix, row_counts) for matrix in counts]
        if len(hashes[-1]):  # Accents count only where they distinguish two training words.
            minimal_pairs = terms.compute_hashes(terms.find_minimal_pairs(texts))
            hashes[-1] = np.intersect1d(hashes[-1], minimal_pairs)
        self.word_hashes, self.ngram_hashes, self.accented_hashes = hashes
        selected = sparse.hstack(list(map(terms.select_terms, counts, hashes)), format="csr")
        return selected if selected.nnz else None

    def _fit_without_terms(self, pieces: Sequence[Piece]) -> Column:
        return Ignored(name=self.name, missing=self.missing, reason=IDENTIFIER)

    def _count_terms(self, texts: list[str]) -> sparse.csr_matrix:
        hashes = self.word_hashes, self.ngram_hashes, self.accented_hashes
        pairs = zip(_EXTRACTORS, hashes, strict=True)
        return sparse.hstack([terms.count_known_terms(texts, *pair) for pair in pairs], "csr")

    def _fit_categories(self, columns: list[Cells]) -> None:
        row_counts = Counter[int]()
        for spellings in (cells.spellings for cells in columns):
            for value, count in zip(self._hash_values(spellings), spellings.counts, strict=True):
                row_counts[value] += count
        self.category_hashes = np.array(select_frequent_values(row_counts), np.int64)

    def _read_codes(self, cells: Cells) -> np.ndarray:
        hashes = np.array(self._hash_values(cells.spellings), np.int64)
        indices = self.category_hashes[:-1].searchsorted(hashes)
        codes = np.where(self.category_hashes[indices] == hashes, indices + 1, 0)
        return np.where(hashes == 0, np.nan, codes).astype(np.float32)[cells.spellings.codes]

    @property
    def cardinalities(self) -> tuple[int, ...]:
        return (len(self.category_hashes) + 1,) if len(self.category_hashes) else ()

    def _hash_values(self, spellings: Spellings) -> list[int]:
        """Return a 64-bit hash of each value, whatever its case and spacing; 0 for an empty one."""
        keys = (label(text).casefold().encode() for text in self._get_texts(spellings).to_pylist())
        return [
            int.from_bytes(blake2b(key, digest_size=8).digest(), signed=True) if key else 0
            for key in keys
        ]


def _select_frequent_terms(counts: sparse.csr_matrix, row_counts: np.ndarray) -> np.ndarray:
    """Return the sorted hashes of the most frequent terms that several texts and rows share."""
    hashes, indices, text_counts = np.unique(
        counts.indices, return_inverse=True, return_counts=True
    )
    term_row_counts = np.bincount(indices, row_counts.repeat(np.diff(counts.indptr)))
    shared = np.flatnonzero((text_counts > 1) & (term_row_counts >= LEAST_ROWS))
    most_frequent = np.argsort(-text_counts[shared], kind="stable")[:MOST_TERMS]
    return np.sort(hashes[shared[most_frequent]])
