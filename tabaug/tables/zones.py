"""UTC offsets of named time zones, as a lookup table that arrays and exported tensors share."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def compute_utc_offsets(zone: str, instants: Any, xp: Any = np) -> Any:
    """Return the offset of `zone` at each of `instants`. Both are float64 microseconds.

    >>> compute_utc_offsets("Europe/Paris", np.array([1.7e15, 1.72e15])) / 3600e6
    array([1., 2.])
    """
    transitions, offsets = map(xp.asarray, _find_transitions(zone))
    indices = xp.searchsorted(transitions, instants.reshape(-1), side="right")
    return offsets[indices].reshape(instants.shape)


@cache
def _find_transitions(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the instants [T] at which the offset changes, and the offsets [T + 1] around them."""

    def look_up_offsets(seconds: np.ndarray) -> np.ndarray:
        local_times = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone)))
        return local_times.cast(pa.int64()).to_numpy() - seconds

    days = np.arange("1800", "2200", dtype="M8[D]").astype("M8[s]").astype(np.int64)
    offsets = look_up_offsets(days)
    # The last day always counts, so that a zone with a fixed offset has no empty table.
    indices = np.append(np.flatnonzero(np.diff(offsets)), [len(days) - 2])
    before, after = days[indices], days[indices + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_unchanged = look_up_offsets(middle) == offsets[indices]
        before, after = np.where(is_unchanged, [middle, after], [before, middle])
    return 1e6 * after, 1e6 * np.append(offsets[indices], offsets[-1])
