"""The gridded variables of NetCDF, Zarr and HDF5 files. xarray reads what describes them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Hashable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, import_extra, listing
from tfpipe.base.json_types import Json
from tfpipe.fields.hdf5_files import as_text, hdf5_storage, plain_variables
from tfpipe.fields.packing import Packing
from tfpipe.fields.times import Times
from tfpipe.fields.variables import DESCRIPTIVE, Axis, Storage, Variable
from tfpipe.sources.formats import detect_format
from tfpipe.sources.handles import reading
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)

# How a dimension's name, or its coordinate's `axis`, `standard_name` or `units`, gives its role.
_MARKS = {
    "T": {"t", "time", "valid_time", "times"},
    "Y": {"y", "lat", "latitude", "rlat", "grid_latitude", "degrees_north", "degree_north"},
    "X": {"x", "lon", "longitude", "rlon", "grid_longitude", "degrees_east", "degree_east"},
}
# Neither the NetCDF library nor the HDF5 within it is safe on several threads.
_netcdf_lock = threading.Lock()


def find_variables(path: Location) -> list[Variable]:
    found = detect_format(path)
    if found == "HDF5":
        with open_hdf5(path) as file, reading(path):
            if plain := plain_variables(path, file):
                return plain
    elif found not in ("Zarr", "NetCDF3"):
        raise DataError(f"{path} is {found}, but fields come from NetCDF, Zarr or HDF5.")
    if found != "Zarr" and not isinstance(path, Path):
        raise DataError(f"{path}: NetCDF is read from local files only. Copy it, or use Zarr.")
    import xarray as xr

    if found == "Zarr":
        import_extra("zarr", "zarr", f"Reading {path}")
    options: Json = (
        {"engine": "zarr", "consolidated": None if not isinstance(path, Path) else False}
        if found == "Zarr"
        else {"engine": "netcdf4"}
    )
    with reading(path), _netcdf_lock:
        # Values stay as they are stored: they are unpacked on their way into a batch.
        content = xr.open_dataset(str(path), decode_cf=False, cache=False, **options)
        with content:
            if found == "Zarr":  # whose variables are listed in no fixed order
                content = content[sorted(content.data_vars, key=str)]
            return variables_of(content, str(path), path if found == "HDF5" else None)


def variables_of(content: xr.Dataset, name: str, hdf5: Location | None = None) -> list[Variable]:
    """`hdf5` is the file, where its values can be read without xarray."""
    bounds = {array.attrs.get("bounds") for array in content.variables.values()}
    gridded = [
        _variable(array, name, hdf5)
        for key, array in content.data_vars.items()
        if array.ndim >= 3 and key not in bounds and array.dtype.kind in "iuf"
        if not _is_static(array)
    ]
    plain = next((variable for variable in gridded if not variable.levels), None)
    for variable in [variable for variable in gridded if variable.levels]:
        values = (axis.values for axis in variable.levels if axis.values is not None)
        is_unlabelled = any(v.dtype.kind == "f" and np.isnan(v).all() for v in values)
        if is_unlabelled or (plain and variable.grid != plain.grid):
            cause = "its levels have no values" if is_unlabelled else "it has another grid"
            logger.warning("Leaving out %s: %s.", variable, cause)
            gridded.remove(variable)
    if not gridded:
        found = listing(f"{key} {array.shape}" for key, array in content.variables.items())
        raise DataError(
            f"{name} has neither `fields` of shape (time, channel, lat, lon) nor variables with a "
            f"time, a latitude and a longitude. It has {found}."
        )
    return gridded


def _role(array: xr.DataArray, dimension: Hashable) -> str | None:
    coordinate = array[dimension]
    words = {str(coordinate.attrs.get(key)).lower() for key in ("axis", "standard_name", "units")}
    if coordinate.dtype.kind == "M" or any(" since " in word for word in words):
        return "T"
    words.add(str(dimension).lower())
    return next((role for role, marks in _MARKS.items() if words & marks), None)


def _is_static(array: xr.DataArray) -> bool:
    """Whether it lacks a time, or a whole grid, that the others have: by depth, or a zonal mean."""
    roles = {_role(array, dimension) for dimension in array.dims}
    first = array[array.dims[0]]
    is_vertical = first.attrs.get("axis") == "Z" or "positive" in first.attrs
    return ("T" not in roles and is_vertical) or ("Y" in roles) != ("X" in roles)


def _ordered_dimensions(array: xr.DataArray) -> list[Hashable]:
    """Time, any levels, latitude and longitude. What nothing marks is taken in that order."""
    marked = {_role(array, dimension): dimension for dimension in array.dims[::-1]}
    marked.pop(None, None)
    rest = [dimension for dimension in array.dims if dimension not in marked.values()]
    time = marked["T"] if "T" in marked else rest.pop(0)
    longitude, latitude = (marked[role] if role in marked else rest.pop() for role in "XY")
    return [time, *rest, latitude, longitude]


def _variable(array: xr.DataArray, name: str, hdf5: Location | None) -> Variable:
    order, key = _ordered_dimensions(array), str(array.name)
    time, *levels, latitude, longitude = (_axis(array, dimension) for dimension in order)
    labels = [range(axis.size) if axis.values is None else axis.values for axis in levels]
    channels = ["_".join([key, *map(_label, level)]) for level in product(*labels)]
    times = None
    if time.values is not None:
        stated = array[order[0]].attrs
        times = Times.decoded(time.values, stated.get("units", ""), stated.get("calendar", ""))
    if "dtype" in array.encoding and array.encoding.keys() & {
        "_FillValue",
        "missing_value",
        "scale_factor",
        "add_offset",
    }:
        packing = Packing.after_decoding(array.attrs, array.encoding)
    else:
        packing = Packing.from_attributes(array.attrs, array.dtype, is_netcdf=True)
    is_direct = hdf5 is not None and order == list(array.dims)
    storage = hdf5_storage(hdf5, key) if hdf5 and is_direct else _xarray_storage(array, order, name)
    attributes = _described(array)
    horizontal = (latitude, longitude)
    return Variable(
        name, key, channels, time, levels, horizontal, times, attributes, packing, storage
    )


def _label(level: object) -> str:
    return f"{level:g}" if isinstance(level, np.floating) else as_text(level)


def _axis(array: xr.DataArray, dimension: Hashable) -> Axis:
    values = None
    if dimension in array.coords:
        coordinate = array[dimension]
        values = coordinate.values
        if values.dtype.kind in "iuf":
            packing = Packing.from_attributes(coordinate.attrs, values.dtype, is_netcdf=True)
            if len(packing.fills) and np.isin(values, packing.fills).any():
                values = np.where(np.isin(values, packing.fills), np.nan, values)
            if (packing.scale, packing.offset) != (1, 0):
                values = values * packing.scale + packing.offset
    return Axis(str(dimension), array.sizes[dimension], values, _described(array[dimension]))


def _described(array: xr.DataArray) -> Json:
    return {key: str(array.attrs[key]) for key in DESCRIPTIVE if key in array.attrs}


def _xarray_storage(array: xr.DataArray, order: list[Hashable], name: str) -> Storage:
    def read(frames: slice | Array) -> Array:
        with reading(f"{name}: {array.name}"):
            values = array.variable.isel({order[0]: frames}).load().transpose(*order).values
        return np.ascontiguousarray(values, values.dtype.newbyteorder("="))

    chunk = array.encoding.get("preferred_chunks", {}).get(order[0], 1)
    return Storage(read, array.nbytes, chunk, is_mapped=False)
