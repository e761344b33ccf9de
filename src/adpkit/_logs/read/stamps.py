"""A time column as numbers. Dates and clock times become seconds from the first."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adpkit._arrays import Array
from adpkit._logs.read.numbers import CellError, Numbers, flags, is_text, tidy

_SECOND = 10**9
_DAY = 86_400 * _SECOND
_STAMP = (
    r"^(?:(?P<date>.*?\d(?: days?)?),?[ T_]+)?(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AaPp][Mm])? ?(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?$"
)
_IS_STAMP = re.compile(_STAMP)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)$")


def is_stamp(cell: str) -> bool:
    return bool(_IS_STAMP.match(cell.strip()) or _YEAR_FIRST.match(cell.strip()))


class Clock:
    """Reads one file's time column, block by block."""

    def __init__(self, numbers: Numbers) -> None:
        self.numbers = numbers
        self.stamped: bool | None = None
        self._origin: int | None = None
        self._last_date: tuple[list[int], int] | None = None
        self._last_clock = self._days_passed = 0

    def read(self, cells: pa.Array) -> Array:
        """Floats, with NaN for a missing value."""
        if is_text(cells):
            cells = tidy(cells)
        if cells.null_count == len(cells):
            return np.full(len(cells), np.nan)
        if self.stamped is None:
            first = cells.drop_null()[0]
            self.stamped = is_stamp(first.as_py()) if is_text(cells) else pa.types.is_temporal(cells.type)
        if not self.stamped:
            return self.numbers.read(cells)
        rows = np.flatnonzero(flags(cells.is_valid()))
        try:
            nanoseconds = self._nanoseconds(cells.drop_null())
        except CellError as error:
            raise CellError(int(rows[error.row]), str(error)) from None
        if self._origin is None:
            self._origin = int(nanoseconds[0])
        seconds = np.full(len(cells), np.nan)
        seconds[rows] = (nanoseconds - self._origin) / _SECOND
        return seconds

    def _nanoseconds(self, cells: pa.Array) -> np.ndarray:
        if pa.types.is_duration(cells.type):
            return cells.cast(pa.duration("ns")).cast(pa.int64()).to_numpy()
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Not ISO 8601, or not in this zone form.
                cells[:1].cast(pa.timestamp("ns", zone))  # Arrow is slow to refuse a whole column.
                return cells.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
        return self._parse(cells.cast(pa.string()))

    def _parse(self, cells: pa.Array) -> np.ndarray:
        parts = pc.extract_regex(cells, _STAMP)
        undated, half = flags(pc.equal(parts.field("date"), "")), pc.ascii_lower(parts.field("half"))
        bad = flags(parts.is_null()) | (undated != undated[0]) | undated & flags(pc.equal(parts.field("second"), ""))
        if bad.any():
            row = int(bad.argmax())
            raise CellError(
                row, f"{cells[row].as_py()!r:.60} is not a time such as 2024-01-31 14:05:09.25 or 14:05:09."
            )

        def number(name: str) -> Array:
            digits = pc.replace_substring(pc.ascii_lpad(parts.field(name), 1, "0"), ",", ".")
            return digits.cast(pa.float64()).to_numpy()

        hour = np.where(flags(pc.equal(half, "")), number("hour"), number("hour") % 12) + 12 * flags(
            pc.equal(half, "pm")
        )
        zone = np.where(flags(pc.equal(parts.field("sign"), "-")), -1, 1) * (
            60 * number("zone_hour") + number("zone_minute")
        )
        clock = np.rint((60 * (60 * hour + number("minute") - zone) + number("second")) * _SECOND).astype(np.int64)
        return clock + _DAY * (self._midnights(clock) if undated[0] else self._days(parts.field("date")))

    def _midnights(self, clock: np.ndarray) -> np.ndarray:
        days = self._days_passed + np.cumsum(np.diff(clock, prepend=self._last_clock) < -_DAY // 2)
        self._last_clock, self._days_passed = clock[-1], days[-1]
        return days

    def _days(self, dates: pa.Array) -> np.ndarray:
        """Only elapsed time counts, so 01/02 needs a reading only where the date changes: the shortest step."""
        stretches = pc.run_end_encode(dates)
        ends, days = stretches.run_ends.to_numpy(), []
        for row, text in zip(np.r_[0, ends[:-1]], stretches.values.to_pylist(), strict=True):
            readings = _readings(text, int(row))
            before, day = self._last_date or (readings, readings[0])
            day += min((new - old for new, old in zip(readings, before, strict=True)), key=abs)
            self._last_date = readings, day
            days.append(day)
        return np.repeat(days, np.diff(ends, prepend=0))


def _readings(text: str, row: int) -> list[int]:
    """Days since 1970, with the day, the month or the year taken to come first."""
    from dateutil.parser import parse

    if found := re.match(r"(\d+) day", text):  # An elapsed time, as pandas writes it.
        return [int(found[1])] * 3
    try:
        if found := _YEAR_FIRST.match(text):
            dates = [date(*map(int, found.groups()))] * 3
        else:
            dates = [parse(text, dayfirst=True).date(), parse(text).date(), parse(text, yearfirst=True).date()]
    except (ValueError, OverflowError):
        raise CellError(row, f"{text!r:.60} is not a date. Write it as 2024-01-31.") from None
    return [(day - date(1970, 1, 1)).days for day in dates]
