"""Fields without a time, such as a land-sea mask, which are appended to the inputs."""

from __future__ import annotations

import os
import warnings
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, listing, suggest
from tfpipe.fields.archive import Archive
from tfpipe.fields.axes import role_of
from tfpipe.fields.files import opened_dataset, unpacked
from tfpipe.fields.statistics import load_array
from tfpipe.fields.variables import Axis
from tfpipe.sources.formats import detect_format
from tfpipe.sources.locations import Url
from tfpipe.sources.paths import find_files

if TYPE_CHECKING:
    import xarray as xr

_SAME_PLACE = 1e-4


def as_entries(static: Any) -> Sequence[Any]:
    if static is None:
        return []
    return static if isinstance(static, list | tuple) else [static]


def static_fields(static: Any, grid: bool, archive: Archive, normalize: bool = True) -> Array:
    """Return the static fields, and with `grid` the two ramps, as (field, lat, lon).

    With `normalize`, those from the user's gridded files are z-scored.
    """
    fields = [np.empty((0, *archive.grid))]
    for entry in as_entries(static):
        stored = _stored_variables(entry, archive)
        if stored:
            planes = np.concatenate([_aligned(array, archive, what) for what, array in stored])
            fields.append(_z_scores(planes) if normalize else np.nan_to_num(planes))
        else:
            fields += _as_given(entry, archive)
    if grid:
        ramps = (np.linspace(-1, 1, size) for size in archive.grid)
        fields.append(np.stack(np.meshgrid(*ramps, indexing="ij")))
    return np.concatenate(fields).astype(np.float32)


def warn_of_unused(static: Any, archive: Archive) -> None:
    """Name the stored variables that are neither a channel nor a static field."""
    names = set()
    for entry in as_entries(static):
        if isinstance(entry, str):
            names.add(entry)
        elif hasattr(entry, "dims"):
            names |= set(entry.data_vars) if hasattr(entry, "data_vars") else {entry.name}
    unused = [
        name
        for name, variable in archive.timeless.items()
        if name not in names and not variable.is_coordinate
    ]
    if unused:
        warnings.warn(
            f"Leaving out {listing(unused)} of {archive.name}: without a time, a variable is an "
            "input only if static names it.",
            stacklevel=3,
        )


def _stored_variables(entry: object, archive: Archive) -> list[tuple[str, xr.DataArray]]:
    """Load the variables that a name or a NetCDF or Zarr file stands for; none for other entries.

    Each is paired with what a message calls it.
    """
    if isinstance(entry, str) and entry in archive.timeless:
        return [(f"static {entry}", archive.timeless[entry].load())]
    if not isinstance(entry, str | os.PathLike | Url) or str(entry).endswith(".npy"):
        return []
    if isinstance(entry, str) and not os.path.exists(entry) and not set(entry) & set("./*"):
        raise DataError(f"static: {_why_unknown(entry, archive)}")
    found = []
    for file in find_files(str(entry)):
        if detect_format(file.path) not in ("HDF5", "NetCDF3", "Zarr"):
            return []
        with opened_dataset(file.path) as content:
            on_grid = [a for a in content.data_vars.values() if _horizontal_names(a, archive)]
            found += [(f"static {file.path} ({a.name})", unpacked(a)) for a in on_grid]
        if not on_grid:
            raise DataError(f"static: {file.path} has no variable on the grid of {archive.name}.")
    return found


def _why_unknown(name: str, archive: Archive) -> str:
    if name in archive.channels or name in archive.catalogue.variables.values():
        return f"{name} has a time. Name it in forcings, to give it without forecasting it."
    return (
        f"{name!r} is no file, nor a variable without a time in {archive.name}. "
        f"{suggest(name, archive.timeless)}"
    )


def _as_given(entry: Any, archive: Archive) -> Iterator[Array]:
    """Yield the planes of an array, a `.npy` file or an object of xarray, without scaling them."""
    arrays = entry.data_vars.values() if hasattr(entry, "data_vars") else [entry]
    for value in arrays:
        if hasattr(value, "dims"):
            what = f"static {value.name or ''}".strip()
            planes = _aligned(value, archive, what)
        else:
            values, what = load_array("static", value)
            planes = _as_planes(values, archive, what)
        if not np.isfinite(planes).all():
            raise DataError(f"{what} must be finite. Fill its missing values, or give its name.")
        yield planes


def _as_planes(values: Array, archive: Archive, what: str) -> Array:
    """Return an array whose axes have no names as (field, lat, lon)."""
    if values.shape[-2:] != archive.grid:
        raise DataError(
            f"{what} has shape {values.shape}, but must be finite and on the {archive.grid} grid "
            f"of {archive.name}."
        )
    if archive.grid[0] == archive.grid[1] and archive.tracks[0][0].is_transposed:
        warnings.warn(
            f"{what} is taken for (lat, lon), but {archive.name} stores longitude first. Give a "
            "DataArray or a name, whose axes cannot be mistaken.",
            stacklevel=1,
        )
    return values.reshape(-1, *archive.grid)


def _aligned(array: xr.DataArray, archive: Archive, what: str) -> Array:
    """Return (field, lat, lon), with the axes and the points in the order of the archive."""
    names = _horizontal_names(array, archive)
    if not names:
        return _as_planes(array.to_numpy().astype(np.float64), archive, what)
    others = [name for name in array.dims if name not in names]
    if any(role_of(array, name) == "T" and array.sizes[name] > 1 for name in others):
        raise DataError(f"{what} has several times. Choose one, or name it in forcings.")
    for name, axis in zip(names, archive.horizontal, strict=True):
        if name in array.coords and axis.values is not None:
            array = array.isel({name: _places(array[name].to_numpy(), axis, what)})
    values = array.transpose(*others, *names).to_numpy().astype(np.float64)
    if values.shape[-2:] != archive.grid:
        raise DataError(f"{what} has a grid of {values.shape[-2:]}, and not {archive.grid}.")
    return values.reshape(-1, *archive.grid)


def _horizontal_names(array: xr.DataArray, archive: Archive) -> list[Hashable]:
    """Return the array's dimensions for latitude and longitude, or none if they cannot be told."""
    roles = {role_of(array, name): name for name in array.dims}
    names = [
        axis.name if axis.name in array.dims else roles.get(role)
        for axis, role in zip(archive.horizontal, "YX", strict=True)
    ]
    return [] if None in names else names


def _places(given: Array, axis: Axis, what: str) -> Array:
    """Where each point of the archive's axis is among the `given` ones. Longitude goes around."""
    assert axis.values is not None
    distances = np.abs(axis.values[:, None].astype(np.float64) - given)
    if "lon" in axis.name.lower() or "east" in axis.attributes.get("units", ""):
        around = np.abs(distances - 360)
        distances = np.where(distances.min(axis=1, keepdims=True) < _SAME_PLACE, distances, around)
    is_found = distances.min(axis=1) < _SAME_PLACE
    if not is_found.all():
        lacking = axis.values[~is_found][0]
        raise DataError(f"{what} is on another grid: it has no {axis.name} of {lacking:g}.")
    return distances.argmin(axis=1)


def _z_scores(planes: Array) -> Array:
    """Standardise each plane by itself, with 0 where a value is missing or all are equal."""
    present = np.ma.masked_invalid(planes)
    mean = present.mean(axis=(1, 2), keepdims=True)
    std = present.std(axis=(1, 2), keepdims=True)
    return np.ma.filled((present - mean) / std, 0.0)
