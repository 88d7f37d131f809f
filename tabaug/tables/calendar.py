"""The parts of a date, in arithmetic alone, so that arrays and an exported model's tensors share it.

Each takes float64 microseconds since 1970, and keeps NaN.
"""

from collections.abc import Callable
from typing import Any

HOUR, DAY = 3600e6, 86_400e6


def _month_and_day(days: Any) -> tuple[Any, Any]:
    """Both from 0, by Howard Hinnant's `civil_from_days`, whose years start in March.

    >>> _month_and_day(0.0), _month_and_day(11_016.0)  # the second is 29 February 2000
    ((0.0, 0.0), (1.0, 28.0))
    """
    of_era = (days + 719_468) % 146_097
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    of_year = of_era - (365 * year + year // 4 - year // 100)
    month = (5 * of_year + 2) // 153
    return (month + 2) % 12, of_year - (153 * month + 2) // 5


PARTS: dict[str, Callable[[Any], Any]] = {
    "time": lambda time: time / DAY,
    "month": lambda time: _month_and_day(time // DAY)[0],
    "day": lambda time: _month_and_day(time // DAY)[1],
    "weekday": lambda time: (time // DAY + 3) % 7,  # 1 January 1970 was a Thursday.
    "hour": lambda time: time % DAY / HOUR,
}
