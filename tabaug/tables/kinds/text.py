"""Columns of free text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from tabaug.tables.cells import Cells, Spellings, spread
from tabaug.tables.kinds.categorical import Categorical, count_labels, is_identifier
from tabaug.tables.kinds.column import Column, Piece

N_TOPICS = 32
MOST_TERMS = 15_000  # of words and their pairs, and again of runs of letters
SAMPLE_TEXTS = 10_000
LEAST_TEXTS = 100  # fewer distinct values are better read as categories
MOST_CODES, LEAST_ROWS, LEAST_COMMON_SHARE = 10_000, 3, 0.2
# The mean words of a value. Names of people, which only identify, have two.
LEAST_WORDS, LEAST_WORDS_IF_DISTINCT = 1.5, 3.0
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2}|\pL{2}\S*"
_WORDS: dict[str, Any] = {"analyzer": "word", "ngram_range": (1, 2), "token_pattern": r"\w+"}
_RUNS: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (3, 4)}


@dataclass(kw_only=True)
class Text(Column):
    """Strings of several words. The network gets their TF-IDF's leading singular directions (LSA).

    This class stores its terms as strings, as file format 2 does. New fits use `HashedText`.

    Attributes:
        words, runs: the terms, which are words and pairs of words, and runs of three or four letters.
        cutting: how a text is cut into each of the two, as `CountVectorizer`'s keywords.
        idf: [terms], the weight of each.
        topics: [terms, directions].
        categories: the values that many rows have, as job titles do. They also get a code.
    """

    kind = "text"
    out_of_bounds = "text with none of the training rows' words"
    _digit_pattern = r"\d"

    words: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    cutting: tuple[dict[str, Any], ...] = (_WORDS, _RUNS)
    idf: np.ndarray = field(default_factory=lambda: np.empty(0))
    topics: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if cells.holds != "text":
            return False
        found, are_distinct = cells.sample.spellings, is_identifier([cells.sample])
        if not are_distinct and found.present.sum() < LEAST_TEXTS:
            return False
        texts = cls._get_texts(found).filter(found.present)
        templates = pc.replace_substring_regex(texts, cls._digit_pattern, "").unique()
        if 2 * len(templates) < len(texts):
            return False  # They differ by a serial number.
        n_words = cls._count_words(texts)
        return bool(n_words.mean() >= (LEAST_WORDS_IF_DISTINCT if are_distinct else LEAST_WORDS))

    def fit(self, pieces: Sequence[Piece]) -> Column:
        from sklearn.utils.extmath import randomized_svd

        spellings = [piece.cells.spellings for piece in pieces]
        self.missing = sum(int(own.counts[~own.present].sum()) for own in spellings)
        row_counts = Counter[str]()
        for values in spellings:
            present = self._get_texts(values).filter(values.present).to_pylist()
            for text, count in zip(present, values.counts[values.present].tolist(), strict=True):
                row_counts[text] += count
        texts = sorted(row_counts)
        texts = [texts[i] for i in spread(len(texts), SAMPLE_TEXTS)]
        counts = self._fit_terms(texts, np.array([row_counts[text] for text in texts]))
        if counts is None:
            return self._fit_without_terms(pieces)
        self._fit_categories([piece.cells for piece in pieces])
        self.idf = 1 + np.log((1 + len(texts)) / (1 + counts.getnnz(axis=0)), dtype=np.float32)
        n_topics = min(N_TOPICS, len(texts) // 4, len(self.idf))
        weighed = self._weighed(counts)
        *_, topics = randomized_svd(weighed, max(1, n_topics), n_iter=3, random_state=0)
        self.topics = np.ascontiguousarray(topics.T)
        return self

    @property
    def n_numbers(self) -> int:
        return self.topics.shape[1]

    def read(self, cells: Cells, notation: str | None) -> list[np.ndarray]:
        found = cells.spellings
        values = np.where(found.present[:, None], self._distinct_terms(cells) @ self.topics, np.nan)
        codes = [self._read_codes(cells)] if self.cardinalities else []
        return [*values[found.codes].T, *codes]

    @property
    def cardinalities(self) -> tuple[int, ...]:
        return self._coder.cardinalities if self.categories else ()

    @cached_property
    def _coder(self) -> Categorical:
        return Categorical(name=self.name, categories=self.categories)

    def terms(self, cells: Cells) -> sparse.csr_matrix:
        """[N, terms]: each cell's TF-IDF, of length 1 or, with no known term, 0."""
        return self._distinct_terms(cells)[cells.spellings.codes]

    def _distinct_terms(self, cells: Cells) -> sparse.csr_matrix:
        if cells.memo.get("text", (None,))[0] is not self:  # Counting is most of the time.
            found = cells.spellings
            texts = pc.if_else(found.present, self._get_texts(found), "").to_pylist()
            cells.memo["text"] = self, self._weighed(self._count_terms(texts))
        return cells.memo["text"][1]

    @staticmethod
    def _count_words(texts: pa.Array) -> np.ndarray:
        return np.asarray(pc.count_substring_regex(texts, _WORD))

    @staticmethod
    def _get_texts(spellings: Spellings) -> pa.Array:
        """Return the part of each distinct value that is read."""
        return spellings.text

    def _fit_terms(self, texts: list[str], row_counts: np.ndarray) -> sparse.csr_matrix | None:
        """Learn the terms of distinct `texts`. Return their counts, or None if they share none."""
        (self.words, words), (self.runs, runs) = (_learn(texts, own) for own in self.cutting)
        return sparse.hstack([words, runs], format="csr") if self.runs else None

    def _fit_without_terms(self, pieces: Sequence[Piece]) -> Column:
        return Categorical(name=self.name).fit(pieces)

    def _count_terms(self, texts: list[str]) -> sparse.csr_matrix:
        counts = [sparse.csr_matrix(counter.transform(texts)) for counter in self._counters]
        return sparse.hstack(counts, format="csr")

    def _fit_categories(self, columns: list[Cells]) -> None:
        row_counts = sum(map(count_labels, columns), Counter[str]())
        self.categories = tuple(select_frequent_values(row_counts))

    def _read_codes(self, cells: Cells) -> np.ndarray:
        return self._coder.read(cells, None)[0]

    @cached_property
    def _counters(self) -> list[Any]:
        pairs = zip((self.words, self.runs), self.cutting, strict=True)
        return [_counter(vocabulary=terms, **options) for terms, options in pairs if terms]

    def _weighed(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        from sklearn.preprocessing import normalize

        counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
        return normalize(counts, copy=False)

    def bounds(self, low: float, high: float) -> tuple[float, float]:
        # No term weighs against the first direction, so only a text with no known term has 0 on it.
        return min(low, 1e-30), np.inf

    def describe(self) -> str:
        return f"{len(self.idf):,} terms"

    def details(self) -> dict[str, Any]:
        return {"terms": len(self.idf)}


def select_frequent_values[Key: (str, int)](row_counts: Counter[Key]) -> list[Key]:
    """Return the sorted values that get a code, if they cover enough rows. "" and 0 are missing."""
    most_common = row_counts.most_common(MOST_CODES)
    frequent = {value: count for value, count in most_common if value and count >= LEAST_ROWS}
    is_enough = sum(frequent.values()) >= LEAST_COMMON_SHARE * row_counts.total()
    return sorted(frequent) if is_enough else []


def _counter(ngram_range: Sequence[int], **options: Any) -> Any:
    # scikit-learn takes a second to load, which `tabaug inspect` can do without on most tables.
    from sklearn.feature_extraction.text import CountVectorizer

    options |= {"ngram_range": tuple(ngram_range), "strip_accents": "unicode"}
    return CountVectorizer(dtype=np.float32, **options)


def _learn(texts: list[str], options: dict[str, Any]) -> tuple[tuple[str, ...], sparse.csr_matrix]:
    """The commonest terms that texts share, and their counts [texts, terms]."""
    with suppress(ValueError):  # if they share none
        counter = _counter(min_df=2, max_features=MOST_TERMS, **options)
        counts = counter.fit_transform(texts)
        return tuple(counter.get_feature_names_out()), sparse.csr_matrix(counts)
    return (), sparse.csr_matrix((len(texts), 0), dtype=np.float32)
