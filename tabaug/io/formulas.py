"""The apostrophe that keeps a spreadsheet from running a text cell, and its removal on reading."""

from __future__ import annotations

import re
from collections.abc import Container

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# A spreadsheet runs a cell that starts like this. A signed number, or a lone sign, is harmless.
# Text that looks escaped already is escaped again, so that escaping can always be reversed.
_FORMULA_START = r"(?:[ \t\n\f\r]*[=+@-][\s\S]|[\t\r])"
_FORMULA = rf"'*{_FORMULA_START}"
_SIGNED_NUMBER = r"'*[-+][0-9.,]+(?:[eE][-+]?[0-9]+)?"
_ANY_ESCAPE = re.compile(rf"'{_FORMULA_START}")
_ESCAPED = re.compile(rf"'(?!{_SIGNED_NUMBER}\Z){_FORMULA}")


def escape_formulas(text: pd.Series) -> pd.Series:
    """Puts an apostrophe before each string that a spreadsheet would run."""
    is_formula = text.str.match(_FORMULA, na=False) & ~text.str.fullmatch(_SIGNED_NUMBER, na=False)
    return text.mask(is_formula, "'" + text)


def unescape_formula(text: str, literals: Container[str]) -> str:
    """Reverses `escape_formulas`, unless `text` is one of the `literals`.

    >>> [unescape_formula(text, {"'=b"}) for text in ("'-13%", "''=a", "'=b", "'tis")]
    ['-13%', "'=a", "'=b", "'tis"]
    """
    return text[1:] if _ESCAPED.match(text) and text not in literals else text


def may_have_escapes(text: str) -> bool:
    """Whether any cell in a block of delimited `text` could need `unescape_formula`."""
    return "'" in text and bool(_ANY_ESCAPE.search(text))


def unescape_formulas(column: pa.ChunkedArray, literals: Container[str]) -> pa.ChunkedArray:
    """Applies `unescape_formula` to a column of strings."""
    mask = pc.starts_with(column, "'").fill_null(False).combine_chunks()
    unescaped = [unescape_formula(text, literals) for text in column.filter(mask).to_pylist()]
    return pc.replace_with_mask(column, mask, pa.array(unescaped, column.type))
