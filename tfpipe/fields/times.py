"""Time coordinates on one scale, and the gaps in them."""

import re
from datetime import date

import numpy as np

from tfpipe.base.arrays import Array

_SECONDS = {"nanosecond": 1e-9, "microsecond": 1e-6, "millisecond": 1e-3, "second": 1, "minute": 60}
_SECONDS |= {"hour": 3600, "day": 86400, "month": 2629746, "year": 31556952}
_UNITS = re.compile(r"(\w+?)s? since (\d+)-(\d+)-(\d+)(?:[ T]+(\d+)(?::(\d+))?(?::([\d.]+))?)?")


def attribute_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def in_seconds(values: Array, units: str, calendar: str) -> Array:
    """Convert CF times, so that files with different origins compare. Others stay as they are."""
    if values.dtype.kind in "OS":  # ISO dates
        return values.astype("U").astype("datetime64[s]").astype(np.float64)
    match = _UNITS.match(units.strip())
    if not match or match[1].lower() not in _SECONDS:
        return values.astype(np.float64)
    year, month, day = map(int, match.group(2, 3, 4))
    hours, minutes, seconds = (float(part or 0) for part in match.group(5, 6, 7))
    if calendar == "360_day":
        days = 360 * year + 30 * month + day
    elif calendar in ("noleap", "365_day", "all_leap", "366_day"):
        leap = calendar in ("all_leap", "366_day")
        days = (365 + leap) * year + date(2001 - leap, month, day).timetuple().tm_yday
    else:
        days = date(max(year, 1), month, day).toordinal()
    origin = 86400 * days + 3600 * hours + 60 * minutes + seconds
    return origin + values.astype(np.float64) * _SECONDS[match[1].lower()]


def gaps(times: Array) -> Array:
    """The frames that do not follow the one before by the usual step. Months may vary."""
    steps = np.diff(times)
    forward = np.sort(steps[steps > 0])
    usual = forward[(len(forward) - 1) // 2] if len(forward) else np.inf
    return np.flatnonzero(~((steps > 0.75 * usual) & (steps < 1.25 * usual))) + 1
