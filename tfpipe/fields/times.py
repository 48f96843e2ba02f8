"""Time coordinates on one scale, and the gaps in them. cftime knows the calendars."""

import re
import warnings
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array

EPOCH = "seconds since 1970-01-01"

DAY = 86400
_YEAR_DAYS = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_SAME_CALENDAR = {"365_day": "noleap", "366_day": "all_leap", "gregorian": "standard"}


class Times(NamedTuple):
    """With a `calendar`, `values` are seconds since 1970 in it; without, numbers as stored."""

    values: Array
    calendar: str | None = None
    units: str = ""

    @classmethod
    def decoded(cls, stored: Array, units: str, calendar: str) -> "Times":
        if stored.dtype.hasobject and len(stored) and hasattr(stored[0], "calendar"):
            import cftime

            return cls.decoded(cftime.date2num(stored, EPOCH), EPOCH, stored[0].calendar)
        if stored.dtype.kind in "OSUM":  # ISO dates, or times that xarray has decoded
            dates = (stored if stored.dtype.kind == "M" else stored.astype("U")).astype("M8[ms]")
            return cls(dates.astype(np.int64) / 1000, "proleptic_gregorian", EPOCH)
        if " since " not in units:
            return cls(stored.astype(np.float64), None, units)
        calendar = _SAME_CALENDAR.get(calendar.lower(), calendar.lower() or "standard")
        origin, unit = _scale(units, calendar)
        return cls(np.round(origin + stored.astype(np.float64) * unit, 3), calendar, units)

    @property
    def year_seconds(self) -> float:
        return _year_days(self.calendar or "") * DAY

    def encoded(self) -> Array:
        """The numbers that stand for these times in `units`."""
        origin, unit = _scale(self.units, self.calendar) if self.calendar else (0, 1)
        return (self.values - origin) / unit

    def continued(self, steps: Array, step: float) -> "Times":
        """The times so many steps after the last. A step of about a month is a calendar month."""
        last = self.values[-1]
        if not self.calendar or not 28 * DAY <= step <= 31 * DAY or self._is_even(step):
            return self._replace(values=last + steps * step)
        import cftime

        date = cftime.num2date(last, EPOCH, self.calendar)
        months = 12 * date.year + date.month - 1 + np.arange(steps.max() + 2)
        firsts = [cftime.datetime(m // 12, m % 12 + 1, 1, calendar=self.calendar) for m in months]
        starts = cftime.date2num(firsts, EPOCH, self.calendar)
        lengths, into = np.diff(starts), last - starts[0]
        if 2 * into == lengths[0]:
            return self._replace(values=starts[steps] + lengths[steps] / 2)
        is_at_end = lengths[0] - into <= DAY
        return self._replace(
            values=starts[steps] + into + is_at_end * (lengths[steps] - lengths[0])
        )

    def _is_even(self, step: float) -> bool:
        """Calendar months never give three equal steps in a row."""
        return len(self.values) > 3 and bool((np.diff(self.values[-4:]) == step).all())

    def dates(self) -> Array:
        """As xarray gives them: `datetime64` where that has the calendar, else cftime's objects."""
        if self.calendar is None:
            return self.values
        if is_gregorian(self.calendar):
            return np.round(self.values * 1000).astype("M8[ms]")
        import cftime

        return cftime.num2date(self.values, EPOCH, self.calendar)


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
    odd = {"month": year / 12, "year": year, "nanosecond": 1e-9}.get(unit.lower().rstrip("s"))
    since = re.sub(r"^0+-", "1-", since) if calendar in ("standard", "julian") else since
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cftime.CFWarning)  # about years before 1
        first, second = cftime.num2date(
            [0, 1], f"{'days' if odd else unit} since {since}", calendar
        )
        origin = float(cftime.date2num(first, EPOCH, calendar))
    return origin, odd or (second - first).total_seconds()


def usual_step(times: Array) -> float:
    steps = np.diff(times)
    forward = np.sort(steps[steps > 0])
    return float(forward[(len(forward) - 1) // 2]) if len(forward) else np.inf


def gaps(times: Array) -> Array:
    """The frames that do not follow the one before by the usual step. Months may vary."""
    steps, usual = np.diff(times), usual_step(times)
    return np.flatnonzero(~((steps > 0.75 * usual) & (steps < 1.25 * usual))) + 1
