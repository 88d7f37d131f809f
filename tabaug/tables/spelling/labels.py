"""Categories as people write them.

`export/spelling.py` builds `label` and `gist` as ONNX nodes from these patterns, so they must be
valid in RE2 too. A test compares the two implementations.
"""

from __future__ import annotations

import ast
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal

import numpy as np

WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")
TRUTH = {"true": "True", "false": "False"}
TRUTH_NUMBERS = {"true": "1", "false": "0"}
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,\d+)(e[-+]\d\d?)?", re.ASCII)
GROUPED = re.compile(r"[-+]?\d+,\d{3}", re.ASCII)  # The comma may separate thousands.
FLOAT32_LIMIT = 2.0**16  # A smaller fraction is compared in float32.
LIST = re.compile(r"\[.*\]|\(.*,.*\)|\(\)")
LIST_ITEM = re.compile(r"[^\]\[(), ]+")
NUMPY_WRAPPER = re.compile(r"np\.\w+\(")
MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[t ]00:00:00")


def label(text: str) -> str:
    """A category's name. Spellings that differ in no more than this are never told apart.

    >>> [label(text) for text in ("1", " 1.0 ", "TRUE", "New  York")]
    ['1', '1', 'True', 'New York']
    """
    text = unicodedata.normalize("NFC", " ".join(text.rstrip("\0").split()))
    whole = WHOLE.fullmatch(text)
    return whole[1] if whole else TRUTH.get(text.lower(), text)


def gist(name: str) -> str:
    """What the labels of one value have in common, whichever container they came through.

    >>> gist("007") == gist("7"), gist("True") == gist("1"), gist("['a' 'b']") == gist("['a', 'b']")
    (True, True, True)
    """
    if name.startswith(("b'", 'b"')):  # pandas writes bytes to a CSV like this
        with suppress(SyntaxError, ValueError, AttributeError):
            name = label(ast.literal_eval(name).decode(errors="backslashreplace"))
    text = decompose(name).casefold()
    if LIST.fullmatch(name):
        items = LIST_ITEM.findall(NUMPY_WRAPPER.sub("(", name))
        return f"[{' '.join(map(gist, items))}]"
    if NUMBER.fullmatch(text) and not GROUPED.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        if number == number.to_integral_value():
            return f"{number.to_integral_value():f}"
        value = float(number)
        return repr(float(np.float32(value)) if abs(value) < FLOAT32_LIMIT else value)
    if day := MIDNIGHT.fullmatch(text):
        return day[1]
    return TRUTH_NUMBERS.get(text, text)


def decompose(text: str) -> str:
    """Return `text` with each accent as a separate character (NFD), so that it folds alone."""
    return unicodedata.normalize("NFD", text)
