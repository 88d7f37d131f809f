"""Conversion of the decimal digits of any script, and their punctuation, to ASCII."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

_ARABIC_DECIMAL_MARK = "\u066b"
_PUNCTUATION = {
    _ARABIC_DECIMAL_MARK: ".",
    "\u066c": "'",  # The Arabic thousands separator. An apostrophe is never a decimal mark either.
    "\u066a": "%",
    **{chr(ord(mark) + 0xFEE0): mark for mark in "%+,-.:"},  # Fullwidth forms.
    **dict.fromkeys("\u061c\u200e\u200f", ""),  # Direction marks, which precede a sign.
}
_CONVERTIBLE = rf"[^\P{{Nd}}0-9]|\d[{''.join(_PUNCTUATION)}]|[{''.join(_PUNCTUATION)}]-?\d"
_TRANSLATION = str.maketrans(_PUNCTUATION)
_THREE_DECIMALS = re.compile(rf"{_ARABIC_DECIMAL_MARK}\d{{3}}(?!\d)")
_DIGIT = re.compile(r"\d")


def normalize_digits(text: pa.Array) -> pa.Array:
    """Returns `text` with ASCII digits, signs and separators.

    >>> normalize_digits(pa.array(["\u06f4\u06f2\u066b\u06f5", "\u0967\u0966 kg"])).to_pylist()
    ['42.5', '10 kg']
    """
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    mask = pc.match_substring_regex(text, _CONVERTIBLE)
    converted = [_normalize_string(string) for string in text.filter(mask).to_pylist()]
    return pc.replace_with_mask(text, mask, pa.array(converted, text.type))


def _normalize_string(string: str) -> str:
    # This mark never separates thousands. A fourth decimal keeps that certain once it is a point.
    string = _THREE_DECIMALS.sub(r"\g<0>0", string)
    return _DIGIT.sub(lambda digit: str(int(digit[0])), string).translate(_TRANSLATION)
