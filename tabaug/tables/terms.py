"""Splitting text in any script into terms, which are counted by their hashes."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

type Extractor = Callable[[str], list[str]]

# Scripts that put no spaces between words.
_HAN_AND_KANA = (
    "\u3005-\u3007\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
_SOUTHEAST_ASIAN = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar and Khmer
_UNSPACED = _HAN_AND_KANA + _SOUTHEAST_ASIAN
_WORD_SEPARATORS = "\u0f0b\u1361"  # Tibetan and Ethiopic, in place of a space
# Marks that writers often omit: the accents of Latin, Greek and Cyrillic, and the vowel points of
# Hebrew and Arabic. The marks of other scripts are part of the spelling.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u0670]")
# Soft hyphen, tatweel, zero-width space and joiners, direction marks and variation selectors.
_FORMATTING = re.compile("[\xad\u0640\u200b-\u200f\u2060\ufe00-\ufe0f]")
_ASCII_WORD = re.compile(r"\w+", re.ASCII)
_BATCH_CHARACTERS = 500_000


def estimate_word_counts(texts: pa.Array) -> np.ndarray:
    """Return about how many words each text has. Unspaced scripts count by their length.

    >>> estimate_word_counts(pa.array(["a good day", "बहुत अच्छा है", "北京市", "物流速度很快啊"])).round(1)
    array([2. , 3. , 1.3, 4. ])
    """

    # This splits a Hangul syllable into its letters, and widens halfwidth katakana.
    texts = pc.utf8_normalize(texts, "NFKD")

    def count_matches(pattern: str) -> np.ndarray:
        return np.asarray(pc.count_substring_regex(texts, pattern))

    letter = rf"[^\PL{_UNSPACED}]"
    return (
        count_matches(rf"{letter}(?:{letter}|\pM)[^\s{_WORD_SEPARATORS}{_UNSPACED}]*")
        + (count_matches(f"[{_HAN_AND_KANA}]") - 1).clip(min=0) / 1.5
        + (count_matches(f"[{_SOUTHEAST_ASIAN}]") - 1).clip(min=0) / 4
    )


def extract_words(text: str) -> list[str]:
    """Return the words and word pairs, without accents. In unspaced scripts a letter is a word.

    >>> extract_words("Café, 很好")
    ['cafe', '很', '好', 'cafe 很', '很 好']
    """
    words = _split_words(_strip_accents(_normalize_text(text)))
    return words + [f"{first} {second}" for first, second in pairwise(words)]


def extract_character_ngrams(text: str) -> list[str]:
    """Return the runs of three and four characters between spaces, without accents.

    >>> extract_character_ngrams("Été")
    [' et', 'ete', 'te ', ' ete', 'ete ']
    """
    chunks = [f" {chunk} " for chunk in _strip_accents(_normalize_text(text)).split()]
    return [
        chunk[start : start + size]
        for size in (3, 4)
        for chunk in chunks
        for start in range(len(chunk) - size + 1)
    ]


def extract_accented_words(text: str) -> list[str]:
    """Return the words that have accents, with them."""
    if text.isascii():
        return []
    return list(filter(_ACCENTS.search, _split_words(_normalize_text(text))))


def find_minimal_pairs(texts: Iterable[str]) -> list[str]:
    """Return the words of `texts` that differ from another only in accents, as "si" and "sí" do."""
    spellings = defaultdict(set)
    for word in {word for text in texts for word in _split_words(_normalize_text(text))}:
        spellings[_strip_accents(word)].add(word)
    return [word for words in spellings.values() if len(words) > 1 for word in words]


def count_terms(texts: Sequence[str], extract_terms: Extractor) -> sparse.csr_matrix:
    """Return the term counts of `texts`, with a column for each 31-bit hash."""
    return _hash_terms(map(extract_terms, texts))


def compute_hashes(terms: list[str]) -> np.ndarray:
    """Return the sorted, distinct hashes of `terms`."""
    return _hash_terms([terms]).indices


def count_known_terms(
    texts: Sequence[str], extract_terms: Extractor, hashes: np.ndarray
) -> sparse.csr_matrix:
    """Return the counts [texts, hashes]. Batches bound the memory that unknown terms take."""
    if not len(hashes):
        return sparse.csr_matrix((len(texts), 0), dtype=np.float32)
    batch_ids = np.cumsum([len(text) for text in texts]) // _BATCH_CHARACTERS
    edges = [0, *(np.flatnonzero(np.diff(batch_ids)) + 1), len(texts)]
    batches = (count_terms(texts[start:stop], extract_terms) for start, stop in pairwise(edges))
    return sparse.vstack([select_terms(counts, hashes) for counts in batches], format="csr")


def select_terms(counts: sparse.csr_matrix, hashes: np.ndarray) -> sparse.csr_matrix:
    """Return the columns of `counts` at the sorted `hashes`.

    SciPy's indexing would allocate an array as long as the hash space.
    """
    columns = hashes.searchsorted(counts.indices)
    is_known = np.pad(hashes, (0, 1), constant_values=-1)[columns] == counts.indices
    row_starts = np.cumulative_sum(is_known, include_initial=True)[counts.indptr]
    shape = counts.shape[0], len(hashes)
    return sparse.csr_matrix((counts.data[is_known], columns[is_known], row_starts), shape)


def _hash_terms(term_lists: Iterable[list[str]]) -> sparse.csr_matrix:
    # scikit-learn takes a second to load, which `tabaug inspect` can do without on most tables.
    from sklearn.feature_extraction import FeatureHasher

    hasher = FeatureHasher(2**31 - 1, input_type="string", dtype=np.float32, alternate_sign=False)
    return sparse.csr_matrix(hasher.transform(term_lists))


def _normalize_text(text: str) -> str:
    if text.isascii():
        return text.lower()
    return _FORMATTING.sub("", unicodedata.normalize("NFKD", text).casefold())


def _strip_accents(text: str) -> str:
    return text if text.isascii() else _ACCENTS.sub("", text)


def _split_words(text: str) -> list[str]:
    return (_ASCII_WORD if text.isascii() else _compile_word_pattern()).findall(text)


@cache
def _compile_word_pattern() -> re.Pattern[str]:
    r"""Python's `\w` excludes combining marks, and so would split a word at each vowel sign."""
    characters = map(chr, range(0x20000))
    marks = "".join(c for c in characters if unicodedata.category(c).startswith("M"))
    return re.compile(rf"[{_UNSPACED}][{marks}]*|(?:[^\W{_UNSPACED}]+[{marks}]*)+")
