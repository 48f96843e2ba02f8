"""Which dimension of an array is its time, its latitude and its longitude."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import xarray as xr

# How a dimension's name, or its coordinate's `axis`, `standard_name` or `units`, gives its role.
# "Z" is any dimension of which each step is a channel: a height, or a member of an ensemble.
_MARKS = {
    "T": "t time valid_time times",
    "Y": "y lat latitude rlat grid_latitude degrees_north degree_north",
    "X": "x lon longitude rlon grid_longitude degrees_east degree_east",
    "Z": "z level levels lev plev pressure pressure_level air_pressure isobaricinhpa pa hpa "
    "millibars depth height altitude model_level_number number member ensemble realization",
}


class Dimensions(NamedTuple):
    """The dimensions of a variable by their role. `time` is `None` for a static variable."""

    time: Hashable | None
    levels: list[Hashable]
    latitude: Hashable
    longitude: Hashable

    @property
    def in_order(self) -> list[Hashable]:
        return [self.time, *self.levels, self.latitude, self.longitude]


def role_of(content: xr.DataArray | xr.Dataset, name: Hashable) -> str | None:
    """Return "T", "Z", "Y" or "X", or `None` if nothing marks this dimension or coordinate."""
    coordinate = content[name]
    words = {str(coordinate.attrs.get(key)).lower() for key in ("axis", "standard_name", "units")}
    if coordinate.dtype.kind == "M" or any(" since " in word for word in words):
        return "T"
    if "positive" in coordinate.attrs:
        words.add("z")
    words.add(str(name).lower())
    for role, marks in _MARKS.items():
        if words & set(marks.split()):
            return role
    return None


def dimensions_of(array: xr.DataArray, times_are_marked: bool) -> Dimensions | None:
    """Give each dimension of an array its role. Return `None` unless two are horizontal.

    What nothing marks is taken in the order time, levels, latitude, longitude. But where the
    `times_are_marked` in its file, a variable without such a dimension has no time.
    """
    roles = {dimension: role_of(array, dimension) for dimension in array.dims}
    marked = {role: dimension for dimension, role in reversed(roles.items())}
    free = [dimension for dimension, role in roles.items() if role is None]
    if "Y" in marked and "X" in marked:
        latitude = marked["Y"]
        longitude = marked["X"]
    elif "Y" in marked or "X" in marked or len(free) < 2:
        return None
    else:
        *free, latitude, longitude = free
    time = marked.get("T")
    if time is None and free and not times_are_marked:
        time = free[0]
    levels = [dimension for dimension in roles if dimension not in (time, latitude, longitude)]
    return Dimensions(time, levels, latitude, longitude)
