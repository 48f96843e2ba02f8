"""Refusing files that contradict each other in their grid, their times or what a variable means."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tfpipe.base.errors import DataError, listing
from tfpipe.fields.times import Times, is_gregorian
from tfpipe.fields.units import are_same_units
from tfpipe.fields.variables import Variable


def check_grids(one: Variable, other: Variable) -> None:
    """Refuse two variables whose grids differ in their size or their coordinates."""
    if one.grid != other.grid:
        raise DataError(f"{one} and {other} differ in their grids: {one.grid} and {other.grid}.")
    for axis, twin in zip(one.horizontal, other.horizontal, strict=True):
        if axis.values is None or twin.values is None:
            continue
        if not np.allclose(axis.values, twin.values, atol=1e-4):
            raise DataError(
                f"{one} and {other} differ in their grids: in the values of {axis.name}."
            )


def check_meaning(one: Variable, other: Variable) -> None:
    """Refuse two files of one variable that differ in its channels, units or standard name."""
    if one.channels != other.channels:
        raise DataError(
            f"{one.path} has {len(one.channels)} channels ({listing(one.channels, 5)}), but "
            f"{other.path} has {len(other.channels)} ({listing(other.channels, 5)})."
        )
    for key, are_same in (("units", are_same_units), ("standard_name", _are_same_names)):
        stated = [variable.attributes.get(key) for variable in (one, other)]
        if None not in stated and not are_same(*map(str, stated)):
            raise DataError(f"{one} and {other} differ in their {key}: {listing(stated)}.")


def _are_same_names(one: str, other: str) -> bool:
    """Compare two standard names. Files from GRIB say "unknown" for a name that they lack."""
    return one.lower() == other.lower() or "unknown" in (one, other)


def check_calendars(one: Variable, other: Variable) -> None:
    """Refuse two variables with different calendars. The Gregorian ones count as the same."""
    calendars = {v.times.calendar for v in (one, other) if v.times and v.times.calendar}
    if len(calendars) > 1 and not all(map(is_gregorian, calendars)):
        raise DataError(
            f"{one} and {other} differ in their calendars: {listing(sorted(calendars))}."
        )


def check_track(track: Sequence[Variable], first: Sequence[Variable]) -> None:
    """Refuse a track that contradicts itself or the `first` track of the archive.

    A track is one variable, file after file.
    """
    for variable in track:
        check_grids(variable, first[0])
        check_calendars(variable, first[0])
        check_meaning(variable, track[0])
    _refuse_overlap(track)
    _check_same_times(track, first)


def _refuse_overlap(track: Sequence[Variable]) -> None:
    dated = [(v, v.times.values) for v in track if v.times and v.is_dated and v.frames]
    for (earlier, earlier_times), (later, later_times) in pairwise(dated):
        if later_times.min() <= earlier_times.max():
            raise DataError(
                f"{earlier} and {later} overlap in time, which would repeat frames. Choose files "
                "of different times."
            )


def _check_same_times(track: Sequence[Variable], first: Sequence[Variable]) -> None:
    frames = sum(variable.frames for variable in track)
    expected_frames = sum(variable.frames for variable in first)
    found = joined_times(track)
    expected = joined_times(first)
    are_same = frames == expected_frames
    if are_same and found and expected:
        are_same = bool((found.values == expected.values).all())
    if not are_same:
        raise DataError(
            f"{track[0]}, with {frames} frames, and {first[0]}, with {expected_frames}, do not "
            "cover the same times."
        )


def joined_times(track: Sequence[Variable]) -> Times | None:
    """Return the times of a track's files end to end, or `None` if one of them has none."""
    known = [variable.times for variable in track if variable.times is not None]
    if len(known) < len(track):
        return None
    calendar = known[0].calendar if all(times.calendar for times in known) else None
    return Times(np.concatenate([times.values for times in known]), calendar, known[0].units)
