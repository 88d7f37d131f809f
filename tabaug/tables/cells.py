"""One column's cells, behind one interface whatever their dtype."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from functools import wraps
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabaug.messages import TableError
from tabaug.tables.arrow import take_sorted

type Holds = Literal["numbers", "booleans", "dates", "durations", "categories", "text"]

SAMPLE_ROWS = 5000
# What people write for "no value" among numbers and dates. Among words these are words.
NO_VALUE = (
    r"(?i)|\?+|[-\x{2013}\x{2014}]+|\.+|n/?a|n\.a\.?|<na>|-?nan|nat|null|\(null\)|none|\\n"
    r"|#(n/a|div/0!|value!|ref!|num!|name\?|null!)"
)
_BY_KIND: dict[str, Holds] = {"b": "booleans", "M": "dates", "m": "durations"}
_BY_KIND |= dict.fromkeys("iuf", "numbers")
_BY_OBJECTS: dict[str, Holds] = {"boolean": "booleans", "timedelta": "durations"}
_BY_OBJECTS |= dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "numbers")


def remembered[Function: Callable[..., Any]](function: Function) -> Function:
    """Keeps the result in the `memo` of the first argument, so that text is parsed only once."""

    @wraps(function)
    def recall(owner: Any, *args: Any) -> Any:
        key = function, *args
        if key not in owner.memo:
            owner.memo[key] = function(owner, *args)
        return owner.memo[key]

    return cast(Function, recall)


class Cells:
    """The column `name`, whose first cell is in row `first_row` of its table.

    Attributes:
        holds: what the dtype settles. Whatever it leaves open is "text", to be read as written.
    """

    def __init__(self, name: str, values: pd.Series, first_row: int = 1) -> None:
        self.name, self.values, self.first_row = name, values, first_row
        self.holds = _holds(name, values)
        self.memo: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.values)

    @property
    @remembered
    def strings(self) -> pa.ChunkedArray | None:
        """The cells, if they are all strings or missing."""
        if self.holds != "text" or pd.api.types.infer_dtype(self.values) != "string":
            return None
        return pa.chunked_array(pa.array(self.values, from_pandas=True))

    @property
    @remembered
    def spellings(self) -> Spellings:
        if self.strings is None:
            codes, values = _distinct(self.values)
            text = pa.array([spell(value) for value in values], pa.large_string())
            typed = [isinstance(value, float | np.floating | Decimal) for value in values]
        else:
            coded = pc.dictionary_encode(self.strings).combine_chunks()
            codes, text = coded.indices.fill_null(-1).to_numpy(), coded.dictionary
            typed = []
        return Spellings(self, text, codes, np.flatnonzero(typed))

    @property
    def sample(self) -> Cells:
        """Enough cells to tell the column's kind by: all of a short or a mostly empty one."""
        return (len(self) > 2 * SAMPLE_ROWS and self._spread_out()) or self

    @remembered
    def _spread_out(self) -> Cells | None:
        sample = Cells(self.name, take_sorted(self.values, spread(len(self), SAMPLE_ROWS)))
        spellings = sample.spellings
        return sample if spellings.counts[spellings.present].sum() > SAMPLE_ROWS / 10 else None

    @property
    def is_empty(self) -> bool:
        if self.holds != "text":
            return not (self.values.iloc[:100].notna().any() or self.values.notna().any())
        starts_with_a_value = spell(self.values.iloc[0])[-1:].isdigit()
        return not starts_with_a_value and not self.sample.spellings.present.any()


class Spellings:
    """A column as text, held once per distinct value so that parsing need not visit every cell.

    Row i holds `text[codes[i]]`. A missing cell has the code -1, and the last entry is "".

    Attributes:
        typed: which entries were fractions in their container, and so have a decimal point
            whatever their neighbours have.
    """

    def __init__(self, cells: Cells, text: pa.Array, codes: np.ndarray, typed: np.ndarray) -> None:
        self.name, self.first_row, self.codes = cells.name, cells.first_row, codes
        text = pa.concat_arrays([text.cast(pa.large_string()), pa.array([""], pa.large_string())])
        self.text = pc.utf8_trim_whitespace(text)
        self.typed = np.zeros(len(text), dtype=bool)
        self.typed[typed] = True
        self.memo: dict[Any, Any] = {}

    @property
    @remembered
    def counts(self) -> np.ndarray:
        """How many cells hold each entry."""
        shifted = np.add(self.codes, 1, dtype=np.intp)
        return np.roll(np.bincount(shifted, minlength=len(self.text)), -1)

    @property
    @remembered
    def present(self) -> np.ndarray:
        """Which entries are in use and are not a way to write "no value"."""
        is_present = self.counts > 0
        # Compiling the pattern takes longer than all else for a column of integers.
        if (is_other := is_present & ~np.asarray(pc.ascii_is_decimal(self.text))).any():
            is_present[is_other] = ~matches(self.text.filter(is_other), NO_VALUE)
        return is_present

    def share(self, entries: np.ndarray) -> float:
        """The part of the present cells that hold one of the marked entries."""
        return self.counts[entries & self.present].sum() / max(1, self.counts[self.present].sum())

    def are_mostly(self, entries: np.ndarray) -> bool:
        """Whether the other entries are strays among the marked ones, and not categories."""
        share = self.share(entries)
        n_marked, n_others = (entries & self.present).sum(), (~entries & self.present).sum()
        return bool(share >= 0.8 or (n_others <= 10 and (share > 0.5 or n_marked > 20)))

    def refuse(self, entries: np.ndarray, problem: str, **remedies: str) -> None:
        """Raises if a cell holds a marked entry. The first such cell goes into `problem`'s {}."""
        if (entries := entries & self.present).any():
            row = int(entries[self.codes].argmax())
            value = self.text[int(self.codes[row])].as_py()
            cell = f"{value[:60]!r} in row {row + self.first_row:,}"
            raise TableError(f"Column {self.name!r} {problem.format(cell)}.", **remedies)


def spell(value: object) -> str:
    """A value as text, the same from every container; "" if it is missing.

    >>> [spell(value) for value in (1.0, np.float32(0.1), b"ash", np.array([1, 2]), None)]
    ['1', '0.1', 'ash', '[1, 2]', '']
    """
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, np.ndarray | tuple):
        return str(value.tolist() if isinstance(value, np.ndarray) else list(value))
    return "" if pd.isna(value) is True else str(value)


def matches(text: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which of the strings match `pattern` from end to end."""
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def spread(n_rows: int, n_wanted: int) -> np.ndarray:
    """One row from each of many equal stretches: a fixed stride would alias with a cycle."""
    starts = np.arange(min(n_rows, n_wanted) + 1) * n_rows // min(n_rows, n_wanted)
    return np.random.default_rng(0).integers(starts[:-1], starts[1:])


def _holds(name: str, values: pd.Series) -> Holds:
    dtype = values.dtype
    if dtype.kind in _BY_KIND:
        return _BY_KIND[dtype.kind]
    if dtype.kind == "c":
        raise TableError(f"Complex data not supported: column {name!r} is complex.")
    if isinstance(dtype, pd.PeriodDtype):
        return "dates"
    if isinstance(dtype, pd.ArrowDtype):
        if pa.types.is_decimal(dtype.pyarrow_dtype):
            return "numbers"
        return "categories" if pa.types.is_dictionary(dtype.pyarrow_dtype) else "text"
    if isinstance(dtype, pd.CategoricalDtype):
        return "categories"
    return _BY_OBJECTS.get(pd.api.types.infer_dtype(values), "text") if dtype == "O" else "text"


def _distinct(values: pd.Series) -> tuple[np.ndarray, Any]:
    """`codes` and `distinct`, such that row i holds `distinct[codes[i]]`, or nothing at -1."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, distinct = values.array.codes, values.dtype.categories
    else:
        try:
            codes, distinct = pd.factorize(values)
        except (TypeError, pa.ArrowNotImplementedError):  # Lists and dicts cannot be hashed.
            codes, distinct = pd.factorize(np.array([spell(value) for value in values], object))
    # As a Python float, a float32 would gain nine digits.
    return codes, np.asarray(distinct) if distinct.dtype.kind == "f" else distinct.tolist()
