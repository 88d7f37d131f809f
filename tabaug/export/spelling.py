"""`label` and `gist` of `tables/spelling/labels.py` as ONNX nodes, from the same patterns.

ONNX has no Unicode operators, so characters are mapped by tables that Python's own Unicode functions
generate. A table has only the characters that can occur in a spelling of a stored category.
"""

import re
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable
from functools import cache

import numpy as np
from onnx import TensorProto

from tabaug.export.nodes import EMPTY_STRING, Nodes, make_string
from tabaug.tables.spelling import labels

_CHARACTER = "(?s)."
_BYTES_LITERAL = r"""b'([^'\\]|\\.)*'|b"([^"\\]|\\.)*\""""
_BYTES_TOKEN = r"""^b['"]|['"]\n|\\x[c-f].(\\x[89ab].)*|\\x..|\\.|."""
_MAX_MAGNITUDE = 300  # Beyond a double's range, casting a string fails the whole batch.
_UNKNOWN_NUMBER = "\n"  # No label contains it.


class Normalizer:
    """Adds nodes that normalize strings [N], exactly for any spelling of one of `categories`."""

    def __init__(self, nodes: Nodes, categories: Collection[str]) -> None:
        self.nodes, gists = nodes, {labels.gist(name) for name in categories}
        alphabet = {*map(chr, range(128)), *labels.decompose("".join([*categories, *gists]))}
        self._case_table = _select_mappings(str.casefold, alphabet)
        alphabet.update(self._case_table)
        self._combining_classes = {char: unicodedata.combining(char) for char in sorted(alphabet)}
        self._decompositions = _select_mappings(labels.decompose, alphabet)
        alphabet.update(self._decompositions, _get_whitespace())
        self._bytes_table = {repr(char.encode())[2:-1]: char for char in sorted(alphabet)}
        self._bytes_table |= {"\\'": "'"} | dict.fromkeys(["b'", 'b"', "'\n", '"\n'], "")
        self._has_lists = any(labels.LIST.fullmatch(key) for key in gists)
        items = sorted({item for key in gists for item in labels.LIST_ITEM.findall(key)})
        self._fractions = {np.nan: _UNKNOWN_NUMBER} | dict(_find_fractions(items))

    def add_label(self, values: str) -> str:
        """`decompose(label(value))`."""
        nodes, whitespace = self.nodes, _get_whitespace()
        values = nodes.find_first(values, r"(?s).*[^\x00]")
        values = nodes.join_words(nodes.find_all(values, f"[^{whitespace}]+"))
        values = self._sort_marks(self._translate_characters(values, self._decompositions))
        values = nodes.replace_matches(
            values, _to_re2(labels.WHOLE), lambda wholes: nodes.find_first(wholes, "[^.,]+")
        )
        for word, name in labels.TRUTH.items():
            is_word = nodes.match(values, "".join(f"[{char}{char.upper()}]" for char in word))
            values = nodes.add("Where", is_word, make_string(name), values)
        return values

    def add_gist(self, names: str, is_list_item: bool = False) -> str:
        """`gist(name)`, for the result of `add_label`."""
        nodes = self.nodes
        names = nodes.replace_matches(names, _BYTES_LITERAL, self._decode_bytes)
        keys = self._translate_characters(names, self._case_table)
        numbers = nodes.replace_matches(keys, _to_re2(labels.NUMBER), self._normalize_number)
        keys = nodes.add("Where", nodes.match(keys, _to_re2(labels.GROUPED)), keys, numbers)
        keys = nodes.replace_matches(
            keys, _to_re2(labels.MIDNIGHT), lambda days: nodes.find_first(days, "[^t ]+")
        )
        keys = nodes.translate(keys, labels.TRUTH_NUMBERS)
        if is_list_item or not self._has_lists:
            return keys
        is_list = nodes.match(names, _to_re2(labels.LIST))
        lists = self._normalize_list(nodes.add("Where", is_list, names, EMPTY_STRING))
        return nodes.add("Where", is_list, lists, keys)

    def _translate_characters(self, values: str, table: dict[str, str]) -> str:
        return self.nodes.join(self.nodes.translate(self.nodes.find_all(values, _CHARACTER), table))

    def _sort_marks(self, values: str) -> str:
        """Unicode's canonical ordering: a stable sort of each run of marks by combining class."""
        nodes = self.nodes
        characters = nodes.find_all(values, _CHARACTER)
        classes = nodes.look_up(characters, self._combining_classes, 0)
        starts = nodes.add("Cast", nodes.add("Equal", classes, np.array(0)), to=TensorProto.INT64)
        runs = nodes.add("CumSum", starts, np.array(1))
        keys = nodes.add("Add", nodes.add("Mul", runs, np.array(256)), classes)
        nodes.add("TopK", keys, nodes.add("Shape", keys, start=1), largest=0)
        nodes[-1].output.append(order := nodes.make_name())
        return nodes.join(nodes.add("GatherElements", characters, order, axis=1))

    def _decode_bytes(self, literals: str) -> str:
        nodes = self.nodes
        tokens = nodes.find_all(nodes.concatenate(literals, make_string("\n")), _BYTES_TOKEN)
        return self.add_label(nodes.join(nodes.translate(tokens, self._bytes_table)))

    def _normalize_list(self, lists: str) -> str:
        nodes, wrapper = self.nodes, _to_re2(labels.NUMPY_WRAPPER)
        items = nodes.find_all(lists, f"{wrapper}|{_to_re2(labels.LIST_ITEM)}")
        items = nodes.add("Where", nodes.match(items, wrapper), EMPTY_STRING, items)
        keys = self.add_gist(nodes.add("Reshape", items, np.array([-1])), is_list_item=True)
        joined = nodes.join_words(nodes.add("Reshape", keys, nodes.add("Shape", items)))
        return nodes.concatenate(make_string("["), joined, make_string("]"))

    def _normalize_number(self, numbers: str) -> str:
        """Split each number into a sign, significant digits and a power of ten, without rounding."""
        nodes = self.nodes
        mantissas, signs = (nodes.find_first(numbers, pattern) for pattern in ("^[^e]+", "^-"))
        digits = nodes.join(nodes.find_all(mantissas, r"\d+"))
        significands = nodes.find_first(digits, r"[1-9](\d*[1-9])?")
        exponents = nodes.find_first(nodes.find_first(numbers, "e.*"), "[^e]+")
        exponents = nodes.add("Where", nodes.is_empty(exponents), make_string("0"), exponents)
        zero_counts = nodes.count_matches(nodes.find_first(digits, "0+$"), "0")
        decimal_counts = nodes.count_matches(nodes.find_first(mantissas, "[.,].*"), r"\d")
        powers = nodes.add("Cast", exponents, to=TensorProto.INT64)
        powers = nodes.add("Sub", nodes.add("Add", powers, zero_counts), decimal_counts)
        is_zero = nodes.is_empty(significands)
        significands = nodes.add("Where", is_zero, make_string("0"), significands)
        powers = nodes.add("Where", is_zero, np.array(0), powers)
        signed = nodes.concatenate(signs, significands)
        is_fraction = nodes.add("Less", powers, np.array(0))
        integers = nodes.concatenate(signed, self._repeat_zero(powers))
        return nodes.add("Where", is_fraction, self._round_fraction(signed, powers), integers)

    def _repeat_zero(self, counts: str) -> str:
        nodes = self.nodes
        width = nodes.add("Max", nodes.add("ReduceMax", counts, keepdims=0), np.array(1))
        indices = nodes.add("Range", np.array(0), width, np.array(1))
        is_zero = nodes.add("Less", indices, nodes.add("Unsqueeze", counts, np.array([1])))
        return nodes.join(nodes.add("Where", is_zero, make_string("0"), EMPTY_STRING))

    def _round_fraction(self, significands: str, powers: str) -> str:
        """The cast string has no decimal mark, so the locale cannot change its value."""
        nodes = self.nodes
        lengths = nodes.count_matches(significands, r"\d")
        limits = np.array(-_MAX_MAGNITUDE), np.array(_MAX_MAGNITUDE)
        magnitudes = nodes.add("Clip", nodes.add("Add", powers, lengths), *limits)
        exponents = nodes.add("Cast", nodes.add("Sub", magnitudes, lengths), to=TensorProto.STRING)
        texts = nodes.concatenate(significands, make_string("e"), exponents)
        doubles = nodes.add("Cast", texts, to=TensorProto.DOUBLE)
        floats = nodes.add("Cast", doubles, to=TensorProto.FLOAT)
        is_small = nodes.add("Less", nodes.add("Abs", doubles), np.array(labels.FLOAT32_LIMIT))
        rounded = nodes.add("Where", is_small, nodes.add("CastLike", floats, doubles), doubles)
        return nodes.look_up(rounded, self._fractions, _UNKNOWN_NUMBER)


def _to_re2(pattern: re.Pattern[str]) -> str:
    """Python's digits are those of every script unless `re.ASCII` is set. RE2's are ASCII."""
    is_ascii = pattern.flags & re.ASCII
    return pattern.pattern if is_ascii else pattern.pattern.replace(r"\d", r"\p{Nd}")


def _find_fractions(gists: Iterable[str]) -> Iterable[tuple[float, str]]:
    """Yield the value and the gist of each number that `gist` rounded to a float."""
    for key in gists:
        if labels.NUMBER.fullmatch(key) and ("." in key or "e" in key):
            yield float(key), key


def _select_mappings(convert: Callable[[str], str], alphabet: set[str]) -> dict[str, str]:
    """Return the characters that `convert` changes into characters of `alphabet`."""
    return {char: text for char, text in _list_mappings(convert) if alphabet.issuperset(text)}


@cache
def _list_mappings(convert: Callable[[str], str]) -> list[tuple[str, str]]:
    characters = map(chr, range(sys.maxunicode + 1))
    return [(char, text) for char in characters if (text := convert(char)) != char]


@cache
def _get_whitespace() -> str:
    return "".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))
