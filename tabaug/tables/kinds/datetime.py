"""Columns of dates, with or without a time."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabaug.messages import TableError, warn
from tabaug.tables.calendar import DAY, PARTS
from tabaug.tables.cells import Cells, remembered
from tabaug.tables.kinds.column import Column, Piece
from tabaug.tables.placeholders import find_placeholder_ranges
from tabaug.tables.reading import Evidence
from tabaug.tables.spelling.dates import Dates, cast_iso, is_date, parse_iso_offsets
from tabaug.tables.zones import compute_utc_offsets

FIRST_YEAR = 1969
OFFSETS = "offsets"
"""Stands for the zone of text like `10:00-05:00`, which does not say when summer time starts."""
_UTC_ZONES = ("UTC", "Etc/UTC", "+00:00")
_LEAST_MARGIN_DAYS = 730
_MANY_ROWS = 1000


class Times(NamedTuple):
    """A column's times.

    Attributes:
        values: datetime64[us] [N], in UTC wherever a cell has a zone.
        offsets: [N], the microseconds ahead of UTC, or NaN where a cell has no zone.
        zone: of the cells that have one.
    """

    values: np.ndarray
    offsets: np.ndarray
    zone: str | None


@dataclass(kw_only=True)
class Datetime(Column):
    """Dates, or text that is mostly dates. If `forced`, any other cell is a missing value.

    Attributes:
        parts: those of PARTS that vary in training.
        zone: the training cells' time zone, in which later ones without a zone are read.
        first_year: of the hundred years in which a year of two digits lies.
        has_local_clock: whether the parts after the time are local. Otherwise they are in UTC.
        utc_offsets: the training cells' distinct offsets in microseconds, if `zone` does not give them.
        placeholder_ranges: [start, stop) in days since 1970. A date in one is a missing value.
    """

    kind = "datetime"
    out_of_bounds = "years away from the dates of the training rows"

    parts: tuple[str, ...] = ("time",)
    zone: str | None = None
    first_year: int = FIRST_YEAR
    has_local_clock: bool = False
    utc_offsets: tuple[float, ...] = ()
    placeholder_ranges: tuple[list[float], ...] = ()

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if cells.holds != "text":
            return cells.holds == "dates"
        words = cells.sample.spellings
        return words.are_mostly(is_date(words.text))

    def evidence(self, cells: Cells) -> Evidence | None:
        if cells.holds == "dates":
            return None
        if _iso(cells) is not None:
            return Evidence("date_order")
        words, dates = cells.spellings, _parsed(cells)
        entries = dates.needs_order & words.present
        if not entries.any():
            return Evidence("date_order")
        first, second, last = dates.fields[entries].T
        if (
            dates.is_short[entries].all()
            and second.max() <= 12
            and 1 <= last.min() <= last.max() <= 31
        ):
            if first.max() > 31:
                return Evidence("date_order", proven="ymd")
            # 24-01-31 is no proof of a day first, if the last number varies as days do.
            if self.notation == "ymd" or len(set(last)) > max(7, 2 * len(set(first))):
                return Evidence("date_order", is_open=True)
        day, month = (words.share(entries & (dates.fields[:, j] > 12)) for j in (0, 1))
        return Evidence("date_order", "dmy" if day > month else "mdy" if month else None, True)

    def fit(self, pieces: Sequence[Piece]) -> Column:
        self.first_year = _first_year(np.concatenate([_years(*piece) for piece in pieces]))
        zoned = (times for piece in pieces if (times := self._times(*piece)).zone)
        self._fit_clock(next(zoned, None))
        instants, local_times = np.concatenate([self._read_times(*p) for p in pieces], axis=1)
        is_present = ~np.isnan(instants)
        self.missing = int((~is_present).sum())
        instants, local_times = pd.unique(instants[is_present]), pd.unique(local_times[is_present])
        self.parts = tuple(
            part
            for part, read in PARTS.items()
            if _varies(read, instants if part == "time" else local_times)
        ) or ("time",)
        self.placeholder_ranges = find_placeholder_ranges(instants / DAY)
        return self

    def _fit_clock(self, zoned: Times | None) -> None:
        """Learn the zone and the offsets from `zoned`, the first training times that have any."""
        self.zone = zoned.zone if zoned else None
        if zoned and self.zone in (OFFSETS, "UTC"):
            offsets = np.nan_to_num(zoned.offsets[~np.isnat(zoned.values)])
            self.utc_offsets = tuple(sorted(pd.unique(offsets).tolist()))
        self.has_local_clock = self.zone != "UTC" or any(self.utc_offsets)

    @property
    def has_mixed_offsets(self) -> bool:
        """Whether the local time cannot be computed from the instant alone."""
        return len(self.utc_offsets) > 1 and self.parts != ("time",)

    @property
    def n_numbers(self) -> int:
        return len(self.parts)

    def read(self, cells: Cells, notation: str | None) -> list[np.ndarray]:
        (instants, local_times), rows = self._read_times(cells, notation), slice(None)
        if len(instants) > _MANY_ROWS:
            rows, local_times = pd.factorize(local_times, use_na_sentinel=False)
        return [
            PARTS[part](instants) if part == "time" else PARTS[part](local_times)[rows]
            for part in self.parts
        ]

    def compute_parts(self, instants: Any, xp: Any) -> list[Any]:
        """Return what `read` does for times in UTC, given as float64 microseconds since 1970."""
        instants = self._mask_placeholders(instants, xp)
        local_times = instants + self._compute_training_offsets(instants, xp)
        return [PARTS[part](instants if part == "time" else local_times) for part in self.parts]

    def _read_times(self, cells: Cells, order: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the instants and the local times, as float64 microseconds since 1970."""
        times = self._times(cells, order)
        instants = _microseconds(self._resolve_zone(times))
        if self.zone is None and self.has_local_clock:
            instants += np.nan_to_num(times.offsets)
        instants = self._mask_placeholders(instants, np)
        if self.zone is None or not self.has_local_clock:
            return instants, instants
        # Databases and Parquet writers convert to UTC, so a time in UTC says nothing of its clock.
        offsets = np.nan_to_num(times.offsets)
        is_utc = (offsets == 0) & ~np.isnan(instants) & (times.zone in (None, "UTC", OFFSETS))
        if self.has_mixed_offsets and 0 not in self.utc_offsets and is_utc.any():
            warn(
                f"Column {self.name!r} has times in UTC, and had only other offsets in training. "
                "Their hour and day are read in UTC. Write them with their local offsets."
            )
        offsets[is_utc] = self._compute_training_offsets(instants[is_utc], np)
        return instants, instants + offsets

    def _compute_training_offsets(self, instants: Any, xp: Any) -> Any:
        """Return the offsets that training cells would have at `instants`, or 0 if unknown."""
        if len(self.utc_offsets) == 1:
            return self.utc_offsets[0]
        if self.has_local_clock and self.zone and not self.utc_offsets:
            return compute_utc_offsets(self.zone, instants, xp)
        return 0.0

    def _mask_placeholders(self, instants: Any, xp: Any) -> Any:
        for start, stop in self.placeholder_ranges:
            is_placeholder = (instants >= start * DAY) & (instants < stop * DAY)
            instants = xp.where(is_placeholder, np.nan, instants)
        return instants

    def instants(self, cells: Cells, order: str | None) -> np.ndarray:
        """datetime64[us] [N]: in UTC, unless the column has never had a zone."""
        return self._resolve_zone(self._times(cells, order))

    def _resolve_zone(self, times: Times) -> np.ndarray:
        """Return the values, with those that have no zone converted from the training zone."""
        values, naive = times.values, np.isnan(times.offsets)
        if self.zone is None and times.zone not in (None, "UTC"):
            clock = "by their local clock" if self.has_local_clock else "in UTC"
            warn(
                f"Column {self.name!r} has a time zone, and had none in training. Its times are read "
                f"{clock}. To choose the clock, write them without a zone, as in training."
            )
        if self.zone in (None, "UTC") or not (naive & ~np.isnat(values)).any():
            return values
        if self.zone == OFFSETS:
            raise TableError(
                f"Column {self.name!r} has times without a zone, and the training rows had offsets "
                "from UTC. Write these with their offsets too, as in 2024-01-31 17:05+01:00."
            )
        local = pc.assume_timezone(values, self.zone, ambiguous="earliest", nonexistent="latest")
        return np.where(naive, _as_numpy(local), values)

    def _times(self, cells: Cells, order: str | None) -> Times:
        if cells.holds == "dates":
            return _typed(cells)
        if (times := _iso(cells)) is not None:
            return times
        words, dates = cells.spellings, _parsed(cells)
        if order is None:
            words.refuse(
                dates.needs_order,
                "has {}, where the order of day, month and year is unclear",
                python="Convert the column with pandas.to_datetime first.",
                command="Pass --date-order dmy, --date-order mdy or --date-order ymd.",
            )
        values = _in_order(cells, order or "ymd", self.first_year)
        # Even when forced, a date in another order must not become a missing value.
        swapped = dates.needs_order & ~np.isnat(_in_order(cells, _OTHER[order], self.first_year))
        words.refuse(
            np.isnat(values) & (swapped | (not self.forced)),
            "holds dates, but has {}",
            python="Convert it with pandas.to_datetime(..., errors='coerce'), "
            f"or pass categorical=[{self.name!r}].",
            command=f"Pass --datetime {shlex.quote(self.name)} to read words as missing, "
            f"or --date-order if day and month are swapped, or {self.other_flags}.",
        )
        read = ~np.isnat(values) & words.present
        naive, zone = np.isnan(dates.offset), None
        if not naive[read].all():  # Among times with offsets, one without is in UTC.
            zone = OFFSETS if dates.offset[read].any() and not naive[read].any() else "UTC"
        return Times(values[words.codes], 1e6 * dates.offset[words.codes], zone)

    def bounds(self, low: float, high: float) -> tuple[float, float]:
        # Rows to predict are usually later than all training rows.
        margin = max(high - low, _LEAST_MARGIN_DAYS)
        return low - margin, high + margin

    def describe_missing(self) -> str:
        return "missing or placeholder dates" if self.placeholder_ranges else "missing"

    def describe(self) -> str:
        return f"as {', '.join(self.parts)}"


_OTHER = {"dmy": "mdy", "mdy": "dmy", "ymd": "dmy", None: "dmy"}


@remembered
def _parsed(cells: Cells) -> Dates:
    return Dates.parse(cells.spellings.text)


@remembered
def _in_order(cells: Cells, order: str, first_year: int) -> np.ndarray:
    return _parsed(cells).times(order, first_year)


@remembered
def _iso(cells: Cells) -> Times | None:
    if cells.strings is None or (stamps := cast_iso(cells.strings)) is None:
        return None
    if stamps.type.tz is None:
        return _wrap_naive_times(_as_numpy(stamps))
    offsets = 1e6 * parse_iso_offsets(cells.strings)
    return Times(_as_numpy(stamps), offsets, OFFSETS if offsets.any() else "UTC")


@remembered
def _typed(cells: Cells) -> Times:
    values = cells.values
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if isinstance(values.dtype, np.dtype):
        return _wrap_naive_times(values.to_numpy().astype("M8[us]", copy=False))
    stamps = pa.array(values)
    instants, zone = _as_numpy(stamps), getattr(stamps.type, "tz", None)
    if zone is None:
        return _wrap_naive_times(instants)
    offsets = compute_utc_offsets(zone, _microseconds(instants))
    return Times(instants, offsets, "UTC" if zone in _UTC_ZONES else zone)


def _wrap_naive_times(values: np.ndarray) -> Times:
    return Times(values, np.broadcast_to(np.nan, len(values)), None)


def _as_numpy(stamps: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(stamps.cast(pa.timestamp("us"), safe=False))


def _microseconds(instants: np.ndarray) -> np.ndarray:
    return (instants - np.datetime64(0, "us")) / np.timedelta64(1, "us")


def _varies(read: Callable[[np.ndarray], np.ndarray], instants: np.ndarray) -> bool:
    return any(len(np.unique(read(some))) > 1 for some in (instants[:_MANY_ROWS], instants))


def _years(cells: Cells, order: str | None) -> np.ndarray:
    """The distinct years as they are written: below 100 if with two digits."""
    times = _typed(cells) if cells.holds == "dates" else _iso(cells)
    if times is not None:
        days = pd.unique(times.values[~np.isnat(times.values)].astype("M8[D]").view(np.int64))
        return np.unique(days.view("M8[D]").astype("M8[Y]").view(np.int64) + 1970)
    year, month, _ = _parsed(cells).ordered(order or "dmy")
    return np.unique(year[(month > 0) & cells.spellings.present])


def _first_year(years: np.ndarray) -> int:
    """FIRST_YEAR, unless the training years lie before it, or run across it as birthdays do."""
    short, full = np.unique(years[(years < 100)]), years[(years >= 1800) & (years < 2200)]
    if len(full):
        earliest, latest = int(full.min()), int(full.max())
        margin = min(10, max(0, 99 - (latest - earliest)) // 2)
        return min(earliest - margin, max(FIRST_YEAR, latest + margin - 99))
    if not len(short):
        return FIRST_YEAR
    usual = np.sort(FIRST_YEAR + (short - FIRST_YEAR) % 100)
    gaps = np.diff(usual, prepend=usual[-1] - 100)
    widest = int(gaps.argmax())
    return (
        FIRST_YEAR if gaps[0] > 10 or not widest else int(usual[widest] - gaps[widest] // 2 - 100)
    )
