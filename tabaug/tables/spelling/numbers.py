"""Numbers as people write them: `1,234.5`, `1.234,5`, `1 234`, `(12)`, `12 kg`."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabaug.tables.cells import matches
from tabaug.tables.spelling.digits import normalize_digits

_GAP = r"[ \x{a0}\x{202f}\x{2009}'\x{2019}]"
_MINUS = r"[-\x{2212}\x{2013}]"
_SIGN = rf"(?:\+|{_MINUS})?"


def _pattern(decimal: str) -> str:
    group = rf"(?:[{'.' if decimal == ',' else ','}]|{_GAP})"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    size = rf"(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return rf"{_SIGN}(?:{size}|(?i:inf|infinity))|\({size}\)|{size}-"


NUMBER = {decimal: _pattern(decimal) for decimal in ".,"}
EITHER_WAY = rf"\s*\(?{_SIGN}[1-9]\d{{0,2}}[.,]\d{{3}}[-)]?\s*"
"""A number like `1,234`, whose mark could be decimal or could separate thousands."""
SMALL_INTEGER = rf"\s*\(?{_SIGN}\d{{1,3}}[-)]?\s*"
"""A number like `950`, which has no mark even where thousands are separated."""
_THREE_DIGIT_GROUP = re.compile(r"(\D*[1-9]\d{0,2})([.,])(\d{3})(\D*)")
_COMMON_BLANKS = ["", "?", "-", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "\\N"]

_CURRENCY = r"[A-Z]{0,2}\p{Sc} ?|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?) ?"
_AMOUNT = rf"{_SIGN}[.,]?\d(?:(?:[\d.,]|{_GAP})*\d)?"
_UNIT = r"[\pL\p{Sc}%\x{b0}\x{2030}][\pL/.\x{b2}\x{b3} ]{0,15}"
_MEASURE = (
    rf"^(?P<open>\(|{_MINUS})?(?P<before>{_CURRENCY})?(?P<amount>{_AMOUNT})"
    rf"[ \x{{a0}}\x{{202f}}]?(?P<after>{_UNIT})?\)?$"
)
# With its classes of all letters, `_MEASURE` takes milliseconds to compile, for each column.
_MAYBE_MEASURE = rf"(?:\(|{_MINUS})?(?:{_CURRENCY})?{_SIGN}[.,]?\d.*"
_ORDINAL = r"(?i)\d+(st|nd|rd|th)\b.*"


def is_number(text: pa.Array) -> np.ndarray:
    """Which strings are numbers under either decimal mark."""
    return matches(normalize_digits(text), "|".join(NUMBER.values()))


def cast_plain(text: pa.ChunkedArray, decimal: str, with_blanks: bool) -> np.ndarray | None:
    """float64, if every string is a number with no thousands mark. Far faster than `parse_numbers`."""
    if with_blanks:
        text = pc.ascii_trim_whitespace(text)
        text = pc.if_else(pc.is_in(text, pa.array(_COMMON_BLANKS, text.type)), None, text)
    if decimal == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        return text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def parse_numbers(text: pa.Array, decimal: str) -> np.ndarray:
    """Reads strings as float64, with NaN for whatever is not a number.

    >>> parse_numbers(pa.array(["1.234,5", "(2)", "two"]), ",").tolist()
    [1234.5, -2.0, nan]
    """
    text = normalize_digits(text)
    values = np.full(len(text), np.nan)
    valid = matches(text, NUMBER[decimal])
    text = text.filter(valid)
    negative = matches(text, rf"(?:\(|{_MINUS}).*|.*-")
    text = pc.utf8_trim(text, "()+-\u2212\u2013")
    text = pc.replace_substring_regex(text, rf"[{'.' if decimal == ',' else ','}]|{_GAP}", "")
    sizes = pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
    values[valid] = np.where(negative, -sizes, sizes)
    return values


def disambiguate_number(text: str, decimal: str) -> str:
    """Rewrites a number like `1,234`, so that its value does not depend on the decimal mark.

    >>> [disambiguate_number(text, ",") for text in ("1.200", "1,200", "1,2")]
    ['1200', '1,2000', '1,2']
    """
    if not (match := _THREE_DIGIT_GROUP.fullmatch(text)):
        return text
    before, mark, digits, after = match.groups()
    return f"{before}{mark}{digits}0{after}" if mark == decimal else before + digits + after


def split_units(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Takes `12 kg` or `-$5` apart: returns the strings without their units, and the units.

    A string that is not a number with a unit comes back with the unit "". All digits are ASCII.
    """
    text = normalize_digits(text)
    units = np.full(len(text), "", dtype=object)
    found = matches(text, _MAYBE_MEASURE)
    if found.any():
        found &= ~is_number(text)
    if found.any():
        found &= matches(text, _MEASURE) & ~matches(text, _ORDINAL)
    if not found.any():
        return text, units
    opening, before, amount, after = pc.extract_regex(text.filter(found), _MEASURE).flatten()
    nothing = pa.scalar("", text.type)
    unit = pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, nothing))
    unit = pc.replace_substring_regex(unit, r"(\pL{3})s$", r"\1")  # "1 year", "2 years"
    units[found] = unit.to_numpy(zero_copy_only=False)
    amount = pc.binary_join_element_wise(pc.replace_substring(opening, "(", "-"), amount, nothing)
    return pc.replace_with_mask(text, pa.array(found), amount), units
