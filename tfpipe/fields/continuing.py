"""The times that follow the last frame: evenly spaced, or by the calendar if the frames are."""

from collections.abc import Iterator

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.fields.times import DAY, EPOCH, Times

_MONTH = 30.44 * DAY
_COMPARED_FRAMES = 12
# Half months and dekads: the frames that a month may have.
_PARTS_OF_A_MONTH = (2, 3)


def continued(known: Times, steps: Array, step: float, is_even: bool) -> Times:
    """The times so many `steps` after the last. `is_even` says that the training frames were.

    A step of about some months, or a year, is taken for that many calendar months.
    """
    last = known.values[-1]
    even = last + steps * step
    if is_even or not known.calendar:
        return known._replace(values=even)
    months = round(step / _MONTH)
    parts = round(_MONTH / step)
    tolerance = 2.5 * DAY + months * DAY / 2
    if months and abs(step - months * _MONTH) <= tolerance:
        return known._replace(values=_by_months(known, steps, months, step))
    if parts in _PARTS_OF_A_MONTH and _repeats_monthly(known, parts):
        return known._replace(values=_by_parts(known, steps, parts))
    return known._replace(values=even)


def _by_months(known: Times, steps: Array, months: int, step: float) -> Array:
    """Continue in steps of some `months`, by the first convention that the latest frames follow."""
    latest = known.values[::-1][:_COMPARED_FRAMES]
    compared = len(latest)
    # Each candidate holds the times that it gives the latest frames, and then those that follow.
    shifts = np.append(-np.arange(compared), steps) * months
    candidates = list(_conventions(known, latest[0], shifts, months))
    for times in candidates:
        if (np.abs(times[:compared] - latest) < 1).all():
            return times[compared:]
    ends_evenly = compared > 3 and (np.diff(latest[:4]) == -step).all()
    if ends_evenly:
        return latest[0] + steps * step
    return candidates[0][compared:]


def _conventions(known: Times, time: float, shifts: Array, months: int) -> Iterator[Array]:
    """Each way in which `time` may mark its period of some `months`, moved by so many months."""
    import cftime

    date = known.date_at(time)
    month = 12 * date.year + date.month - 1

    def start_of(numbers: Array) -> Array:
        firsts = [cftime.datetime(n // 12, n % 12 + 1, 1, calendar=known.calendar) for n in numbers]
        return cftime.date2num(firsts, EPOCH, known.calendar)

    for first in range(month - months // 2 - 1, month + 1):
        if start_of(np.array([first, first + months])).mean() == time:  # its middle
            yield (start_of(first + shifts) + start_of(first + shifts + months)) / 2
    start, end = start_of(np.array([month, month + 1]))
    if end - time <= DAY:  # the last day of a month
        yield start_of(month + shifts + 1) - (end - time)
    yield start_of(month + shifts) + (time - start)


def _month_later(known: Times, time: float, shifts: Array) -> Array:
    """Move `time` by so many months. It keeps its day, or stays the last day of its month."""
    return next(_conventions(known, time, shifts, months=0))


def _repeats_monthly(known: Times, parts: int) -> bool:
    """Tell whether each of the latest frames comes again a month later, `parts` frames on."""
    latest = known.values[-_COMPARED_FRAMES:]
    pairs = zip(latest, latest[parts:], strict=False)
    fits = [_month_later(known, time, np.array([1]))[0] == later for time, later in pairs]
    return bool(fits) and all(fits)


def _by_parts(known: Times, steps: Array, parts: int) -> Array:
    """Continue a series with so many `parts` in a month, by repeating its last month."""
    months, part = np.divmod(steps - 1, parts)
    last_month = known.values[-parts:]
    by_part = np.array([_month_later(known, time, months + 1) for time in last_month])
    return by_part[part, np.arange(len(steps))]
