"""Dates that stand for "no date", such as 1970-01-01 and 9999-12-31. Times are in days since 1970."""

import numpy as np

MAX_DISTANCE_DAYS = 20 * 365.25
"""A date that is further from the training dates than this, and than they span, is a placeholder."""

_COMMON_PLACEHOLDERS = np.array(
    [("1899-12-30", "1900-01-03"), ("1969-12-31", "1970-01-03"), ("2098-12-31", "2100-01-03")],
    "M8[D]",
).astype(float)
_MIN_DISTANCE_DAYS = 365
_UNBOUNDED_DAYS = 1e12  # JSON has no infinity.


def find_placeholder_ranges(training_days: np.ndarray) -> tuple[list[float], ...]:
    """Return the [start, stop) ranges in which a date is a placeholder.

    A common placeholder is a real date if a training date is near it, as among birth dates.
    """
    if not len(training_days):
        return ()
    margin = max(MAX_DISTANCE_DAYS, np.ptp(np.quantile(training_days, [0.05, 0.95])))
    ranges = [
        [-_UNBOUNDED_DAYS, float(training_days.min() - margin)],
        [float(training_days.max() + margin), _UNBOUNDED_DAYS],
    ]
    for start, stop in _COMMON_PLACEHOLDERS.tolist():
        if abs(training_days - training_days.clip(start, stop)).min() > _MIN_DISTANCE_DAYS:
            ranges.append([start, stop])
    return tuple(ranges)
