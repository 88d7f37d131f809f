"""Columns of durations, or of times of day."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pyarrow as pa

from tabaug.tables.cells import Cells, matches
from tabaug.tables.kinds.numeric import Numeric, plain_numbers
from tabaug.tables.reading import MINUTES_SECONDS, Evidence, get_clock_key
from tabaug.tables.spelling import clocks
from tabaug.tables.spelling.digits import normalize_digits

_MANY_VALUES = 20
_SECONDS_PER_DAY = 86_400


@dataclass(kw_only=True)
class Duration(Numeric):
    """Seconds, which for a time of day are since midnight. A number with no unit is refused.

    Attributes:
        has_seconds: whether a training value was not a whole number of minutes. None before
            the fit, and in a model before format 3, which reads `23:30` as a time of day.
    """

    has_seconds: bool | None = None

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if cells.holds != "text" or plain_numbers(cells.sample):
            return cells.holds == "durations"
        words = cells.sample.spellings
        timed = clocks.is_duration(words.text)
        # A few such values among others are categories, as in the scales 1:10, 1:20 and 1:100.
        return words.share(timed) == 1 or (words.are_mostly(timed) and timed.sum() > _MANY_VALUES)

    def evidence(self, cells: Cells) -> Evidence | None:
        return Evidence(get_clock_key(self.name))

    def summarise(self, sums: Sequence[float], vectors: Sequence[np.ndarray]) -> Numeric:
        self.has_seconds = any((vector % 60 > 0).any() for vector in vectors)
        return super().summarise(sums, vectors)

    def _values(self, cells: Cells, notation: str | None) -> np.ndarray:
        if cells.holds == "durations":
            return super()._values(cells, notation)
        words = cells.spellings
        seconds, is_two_part = clocks.parse_durations(words.text), clocks.is_two_part(words.text)
        if notation == MINUTES_SECONDS:
            seconds[is_two_part] /= 60
        elif notation is None and self._could_omit_hours(words.text):
            is_legacy = self.has_seconds is None and self.mean is not None
            name = shlex.quote(self.name)
            words.refuse(
                is_two_part & (seconds > _SECONDS_PER_DAY) if is_legacy else is_two_part,
                "has {}, which could be hours and minutes, or minutes and seconds",
                python="Write every value as hours:minutes:seconds.",
                command=f"Pass --hours-minutes {name} or --minutes-seconds {name}.",
            )
        is_number = matches(normalize_digits(words.text), r"[-+.,\de]+")
        # A spreadsheet's durations are fractions of a day, so not even `forced` drops a number.
        words.refuse(
            np.isnan(seconds) & (is_number | (not self.forced)),
            "holds durations or times of day, but has {}",
            python="Convert it with pandas.to_timedelta.",
            command=f"Write such cells as hours:minutes:seconds. To read words as missing, pass "
            f"--numeric {shlex.quote(self.name)}.",
        )
        return seconds[words.codes]

    def _could_omit_hours(self, text: pa.Array) -> bool:
        """Whether the column counts seconds, and has no AM or PM to show that it is a time of day."""
        has_seconds = self.has_seconds or clocks.is_three_part(text).any()
        return bool(has_seconds and not matches(text, r"(?i).*[ap]\.?m\.?").any())

    def describe(self) -> str:
        return (
            "" if self.mean is None else f"in seconds, mean {timedelta(seconds=round(self.mean))}"
        )
