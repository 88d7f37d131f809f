"""Dates as people write them: `2024-01-31`, `31.01.24 17:05`, `Jan 31, 2024`."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabaug.tables.cells import matches
from tabaug.tables.spelling.clocks import CLOCK, clock_seconds, has, number
from tabaug.tables.spelling.digits import normalize_digits

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?|(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
# With dots, a short year needs a padded day and month, or version 1.2.10 would be a date.
_IN_ANY_ORDER = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
_NAMED = (
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}[- /]?{_MONTH}[- /,]*|{_MONTH}[- /]{_DAY}[- /,]+)"
    r"(?:\d\d){1,2}"
)
_DATE = (
    rf"(?i)^(?P<day>{_YEAR_FIRST}|{_IN_ANY_ORDER}|{_NAMED})(?:(?:T|,? +)(?P<time>\d\d?:\d\d.*))?$"
)
_OFFSET = r"(?:\+|(?P<west>-))(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?"
_TIME = rf"(?i)^(?:{CLOCK} ?(?P<utc>z|utc|gmt)? ?(?:{_OFFSET})?)?$"
_POSITIONS = {"ymd": [0, 1, 2], "dmy": [2, 1, 0], "mdy": [2, 0, 1]}
"""Where each order has its year, month and day."""


def is_date(text: pa.Array) -> np.ndarray:
    """Which strings have the shape of a date."""
    return matches(normalize_digits(text), _DATE)


class Dates(NamedTuple):
    """Strings taken apart, as far as they can be without knowing the order of day and month.

    >>> dates = Dates.parse(pa.array(["01/02/24", "3 Feb 2024", "soon"]))
    >>> dates.times("dmy", first_year=1969).astype("M8[D]").astype(str).tolist()
    ['2024-02-01', '2024-02-03', 'NaT']

    Attributes:
        fields: [N, 3]. As written where `needs_order`, and otherwise year, month and day. They are
            zeros where the string is no date.
        is_short: where the year has two digits.
        seconds: since midnight, or NaN if the time cannot be read.
        offset: seconds ahead of UTC, or NaN if there is no zone.
    """

    fields: np.ndarray
    needs_order: np.ndarray
    is_short: np.ndarray
    seconds: np.ndarray
    offset: np.ndarray

    @classmethod
    def parse(cls, text: pa.Array) -> Dates:
        # A million timestamps have few distinct days, and often few distinct times.
        parts = pc.extract_regex(normalize_digits(text), _DATE).flatten()
        days, times = (part.fill_null("").dictionary_encode() for part in parts)
        fields = np.array([_fields(day) for day in days.dictionary.to_pylist()])[days.indices]
        found = pc.extract_regex(times.dictionary, _TIME)
        seconds = clock_seconds(found)
        seconds[np.asarray(found.is_null()) | (seconds > 86_400)] = np.nan
        offset = _compute_offset_seconds(found)
        offset[~has(found, "utc") & ~has(found, "hours")] = np.nan
        at = times.indices.to_numpy()
        return cls(fields[:, :3], fields[:, 3] > 0, fields[:, 4] > 0, seconds[at], offset[at])

    def ordered(self, order: str) -> np.ndarray:
        """[3, N]: each year as it was written, month and day."""
        return np.where(self.needs_order[:, None], self.fields[:, _POSITIONS[order]], self.fields).T

    def times(self, order: str, first_year: int) -> np.ndarray:
        """datetime64[us]: in UTC where there is a zone, and NaT where there is no such date.

        A year of two digits is one of the hundred that start at `first_year`.
        """
        year, month, day = self.ordered(order)
        year = np.where(self.is_short, first_year + (year - first_year) % 100, year)
        months = (12 * (year - 1970) + month - 1).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
        valid = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
        seconds = self.seconds - np.nan_to_num(self.offset)
        times = days + (1e6 * np.nan_to_num(seconds)).round().astype("m8[us]")
        return np.where(valid & ~np.isnan(seconds), times, np.datetime64("NaT", "us"))


def cast_iso(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Timestamps, if all strings are ISO 8601, with a zone or all without. Faster than `Dates`."""
    for zone in (None, "UTC"):
        try:
            text[:16].cast(pa.timestamp("us", zone))  # A cast that fails is slow to say so.
            return text.cast(pa.timestamp("us", zone))
        except pa.ArrowInvalid:
            continue
    return None


def parse_iso_offsets(text: pa.ChunkedArray) -> np.ndarray:
    """Return the seconds ahead of UTC of ISO 8601 times with a zone, and 0 for a null.

    >>> parse_iso_offsets(pa.chunked_array([["2024-01-31T17:05-03:30", "2024-01-31T17Z"]]))
    array([-12600.,      0.])
    """
    suffixes = pc.utf8_slice_codeunits(text.fill_null(""), -6).dictionary_encode().combine_chunks()
    groups = pc.extract_regex(suffixes.dictionary, f"{_OFFSET}$")
    return _compute_offset_seconds(groups)[suffixes.indices.to_numpy()]


def _compute_offset_seconds(groups: pa.StructArray) -> np.ndarray:
    seconds = 3600 * number(groups, "hours") + 60 * number(groups, "minutes")
    return np.where(has(groups, "west"), -seconds, seconds)


def _fields(day: str) -> tuple[int, ...]:
    """Three numbers, whether they need an order, and whether the year is short."""
    digits = re.findall(r"\d+", day)
    if not digits:
        return 0, 0, 0, 0, 0
    if names := re.findall("|".join(_MONTHS), day.lower()):
        month = _MONTHS.index(names[-1]) + 1
        return int(digits[-1]), month, int(digits[0]), False, len(digits[-1]) == 2
    if len(digits[0]) == 4:
        return *map(int, [*digits, "1"][:3]), False, False
    return *map(int, digits), True, len(digits[2]) == 2
