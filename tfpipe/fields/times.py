"""Time coordinates on one scale, and the gaps in them. cftime knows the calendars."""

import re
import warnings
from bisect import bisect_left, bisect_right
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError

if TYPE_CHECKING:
    import cftime

EPOCH = "seconds since 1970-01-01"

DAY = 86400
_YEAR_DAYS = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_SAME_CALENDAR = {"365_day": "noleap", "366_day": "all_leap", "gregorian": "standard"}
_DATE = re.compile(
    r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:\.0*)?)?)?Z?)?)?)?"
)
_DATE_RANGES = (range(1, 13), range(1, 32), range(24), range(60), range(60))

DateParts = tuple[int, ...]


class Times(NamedTuple):
    """The times of some frames, and the `units` in which their file states them.

    With a `calendar`, `values` are seconds since 1970 in it. Without, they are numbers as stored.
    """

    values: Array
    calendar: str | None = None
    units: str = ""

    @classmethod
    def decoded(cls, stored: Array, units: str, calendar: str) -> "Times":
        """Convert a stored time coordinate: cftime's objects, dates, or numbers in some `units`."""
        if stored.dtype.hasobject and len(stored) and hasattr(stored[0], "calendar"):
            import cftime

            return cls.decoded(cftime.date2num(stored, EPOCH), EPOCH, stored[0].calendar)
        if stored.dtype.kind in "OSUM":  # ISO dates, or times that xarray has decoded
            if stored.dtype.kind != "M":
                stored = stored.astype("U")
            dates = stored.astype("M8[ms]")
            return cls(dates.astype(np.int64) / 1000, "proleptic_gregorian", EPOCH)
        if " since " not in units:
            return cls(stored.astype(np.float64), None, units)
        calendar = calendar.lower() or "standard"
        calendar = _SAME_CALENDAR.get(calendar, calendar)
        origin, unit = _scale(units, calendar)
        return cls(np.round(origin + stored.astype(np.float64) * unit, 3), calendar, units)

    @property
    def year_seconds(self) -> float:
        return _year_days(self.calendar or "") * DAY

    def encoded(self) -> Array:
        """The numbers that stand for these times in `units`."""
        origin, unit = _scale(self.units, self.calendar) if self.calendar else (0, 1)
        return (self.values - origin) / unit

    def date_at(self, time: float) -> "cftime.datetime":
        import cftime

        assert self.calendar
        return cftime.num2date(time, EPOCH, self.calendar)

    def frames_between(self, first: DateParts, last: DateParts) -> tuple[int, int]:
        """The range of frames from one date through another, each as exact as it is stated."""

        def parts_of(time: float, count: int) -> DateParts:
            date = self.date_at(time)
            return (date.year, date.month, date.day, date.hour, date.minute, date.second)[:count]

        start = bisect_left(self.values, first, key=lambda time: parts_of(time, len(first)))
        stop = bisect_right(self.values, last, key=lambda time: parts_of(time, len(last)))
        return start, stop

    def dates(self) -> Array:
        """Return dates as xarray does: `datetime64` if that has the calendar, else cftime's."""
        if self.calendar is None:
            return self.values
        if is_gregorian(self.calendar):
            return np.round(self.values * 1000).astype("M8[ms]")
        import cftime

        return cftime.num2date(self.values, EPOCH, self.calendar)


def date_parts(date: object) -> DateParts:
    """The year, month, day, hour, minute and second, as far as a date like `2018-03` has them."""
    match = _DATE.fullmatch(str(date).strip())
    parts = tuple(int(part) for part in match.groups() if part is not None) if match else ()
    after_year = zip(parts[1:], _DATE_RANGES, strict=False)
    if not parts or not all(part in allowed for part, allowed in after_year):
        raise ConfigError(f"{date!r} is no date like 2018, 2018-03 or 2018-03-01T06:00.")
    return parts


def is_gregorian(calendar: str | None) -> bool:
    return calendar in ("standard", "proleptic_gregorian")


def _year_days(calendar: str) -> float:
    return _YEAR_DAYS.get(calendar, 365.2425)


def _scale(units: str, calendar: str) -> tuple[float, float]:
    """The origin and the unit, in seconds. Decoding each time by itself would take far longer."""
    import cftime

    unit, _, since = units.strip().partition(" since ")
    year = _year_days(calendar) * DAY
    # cftime refuses these, of which the first two have no fixed length.
    odd_units = {"month": year / 12, "year": year, "nanosecond": 1e-9}
    odd_seconds = odd_units.get(unit.lower().rstrip("s"))
    if odd_seconds:
        unit = "days"
    if calendar in ("standard", "julian"):  # these have no year 0
        since = re.sub(r"^0+-", "1-", since)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cftime.CFWarning)  # about years before 1
        first, second = cftime.num2date([0, 1], f"{unit} since {since}", calendar)
        origin = float(cftime.date2num(first, EPOCH, calendar))
    return origin, odd_seconds or (second - first).total_seconds()


def usual_step(times: Array) -> float:
    """Return the lower median of the steps forward, or infinity if there is none."""
    steps = np.diff(times)
    forward = np.sort(steps[steps > 0])
    return float(forward[(len(forward) - 1) // 2]) if len(forward) else np.inf


def gaps(times: Array) -> Array:
    """The frames that do not follow the one before by the usual step. Months may vary."""
    steps = np.diff(times)
    usual = usual_step(times)
    is_usual = (steps > 0.75 * usual) & (steps < 1.25 * usual)
    return np.flatnonzero(~is_usual) + 1
