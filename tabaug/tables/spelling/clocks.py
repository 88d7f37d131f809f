"""Times of day and durations as people write them: `17:05`, `5:05 PM`, `2 days 03:00:00`."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabaug.tables.cells import matches
from tabaug.tables.spelling.digits import normalize_digits

CLOCK = (
    r"(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"(?:[ \x{202f}]?(?P<half>[ap])\.?m\.?)?"
)
_DURATION = rf"(?i)^(?P<sign>-)?(?:(?P<days>\d+) days?,? ?\+?)?(?:{CLOCK})?$"


def is_duration(text: pa.Array) -> np.ndarray:
    text = normalize_digits(text)
    return matches(text, _DURATION) & matches(text, r".*\d.*")


def is_two_part(text: pa.Array) -> np.ndarray:
    """Which strings are like `23:30`, which can be `h:mm` or `m:ss`."""
    return matches(normalize_digits(text), r"-?\d+:\d\d")


def is_three_part(text: pa.Array) -> np.ndarray:
    return matches(normalize_digits(text), r".*\d:\d\d:\d\d.*")


def parse_durations(text: pa.Array) -> np.ndarray:
    """Reads strings as seconds, with NaN for whatever is no duration and no time of day.

    >>> parse_durations(pa.array(["1:30", "1:30 PM", "-1 days +23:00:00", "soon"])).tolist()
    [5400.0, 48600.0, -3600.0, nan]
    """
    found = pc.extract_regex(normalize_digits(text), _DURATION)
    sign, days, seconds = 1 - 2 * has(found, "sign"), number(found, "days"), clock_seconds(found)
    # After days, the sign is theirs alone: that is how Python and pandas write a negative duration.
    seconds = np.where(has(found, "days"), sign * days * 86_400 + seconds, sign * seconds)
    return np.where(is_duration(text), seconds, np.nan)


def clock_seconds(found: pa.StructArray) -> np.ndarray:
    """The seconds that the groups of CLOCK add up to."""
    hour = number(found, "hour")
    afternoon = matches(pc.struct_field(found, "half").fill_null(""), "[pP]")
    hour = np.where(has(found, "half"), hour % 12 + 12 * afternoon, hour)
    return 3600 * hour + 60 * number(found, "minute") + number(found, "second")


def has(found: pa.StructArray, group: str) -> np.ndarray:
    return np.asarray(pc.binary_length(pc.struct_field(found, group)).fill_null(0)) > 0


def number(found: pa.StructArray, group: str) -> np.ndarray:
    """A group of digits as float64, with 0 where it is absent."""
    digits = pc.replace_substring(pc.struct_field(found, group).fill_null(""), ",", ".")
    return pc.ascii_lpad(digits, 1, "0").cast(pa.float64()).to_numpy()
