"""The gridded variables of NetCDF, Zarr and HDF5 files. xarray reads what describes them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, import_extra, listing
from tfpipe.base.json_types import Json
from tfpipe.fields.axes import Dimensions, dimensions_of, role_of
from tfpipe.fields.hdf5_files import as_text, hdf5_storage, plain_timeless, plain_variables
from tfpipe.fields.packing import Packing
from tfpipe.fields.times import Times
from tfpipe.fields.variables import DESCRIPTIVE, Axis, Contents, Storage, Timeless, Variable
from tfpipe.sources.formats import detect_format
from tfpipe.sources.handles import reading
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)

# Where xarray has decoded a variable, these have moved from its attributes to its encoding.
_DECODED = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
# Neither the NetCDF library nor the HDF5 within it is safe on several threads.
_netcdf_lock = threading.Lock()


def read_contents(path: Location) -> Contents:
    """Find the gridded variables of one file. Their values are read later."""
    found = detect_format(path)
    if found == "HDF5":
        with open_hdf5(path) as file, reading(path):
            if plain := plain_variables(path, file):
                return Contents(plain, plain_timeless(file, plain[0].grid))
    with opened_dataset(path) as content:
        variables, timeless = contents_of(content, str(path), path if found == "HDF5" else None)
    # The NetCDF library may crash if xarray itself reopens a closed file that has strings.
    reopening = {
        key: each._replace(load=partial(_load_timeless, path, key))
        for key, each in timeless.items()
    }
    return Contents(variables, reopening)


def _load_timeless(path: Location, key: str) -> xr.DataArray:
    with opened_dataset(path) as content:
        return unpacked(content[key])


@contextmanager
def opened_dataset(path: Location) -> Iterator[xr.Dataset]:
    """Open a file with xarray. Values stay as stored, to be unpacked on their way into a batch."""
    found = detect_format(path)
    if found not in ("HDF5", "Zarr", "NetCDF3"):
        raise DataError(f"{path} is {found}, but fields come from NetCDF, Zarr or HDF5.")
    if found != "Zarr" and not isinstance(path, Path):
        raise DataError(f"{path}: NetCDF is read from local files only. Copy it, or use Zarr.")
    import xarray as xr

    options: Json = {"engine": "netcdf4"}
    if found == "Zarr":
        import_extra("zarr", "zarr", f"Reading {path}")
        options = {"engine": "zarr", "consolidated": False if isinstance(path, Path) else None}
    with reading(path), _netcdf_lock:
        content = xr.open_dataset(str(path), decode_cf=False, cache=False, **options)
        with content:
            # The variables of Zarr are listed in no fixed order.
            yield content[sorted(content.data_vars, key=str)] if found == "Zarr" else content


def contents_of(content: xr.Dataset, name: str, hdf5: Location | None = None) -> Contents:
    """Sort the gridded variables of a dataset into those with a time and those without.

    Args:
        content: the dataset.
        name: what a message calls it.
        hdf5: its file, if the values can be read from there without xarray.
    """
    attributes = [array.attrs | array.encoding for array in content.variables.values()]
    bounds = {each.get("bounds") for each in attributes}
    coordinates: set[str] = set()
    for each in attributes:
        coordinates.update(str(each.get("coordinates")).split())
    single_frame = _as_single_frame(content)
    if single_frame:
        content = single_frame
        hdf5 = None
    times_are_marked = any(role_of(content, dimension) == "T" for dimension in content.dims)
    found = Contents([], {})
    for key, array in content.data_vars.items():
        if array.ndim < 2 or key in bounds or array.dtype.kind not in "biuf":
            continue
        dimensions = dimensions_of(array, times_are_marked)
        if dimensions and dimensions.time is None:
            found.timeless[str(key)] = Timeless(partial(unpacked, array), key in coordinates)
        elif dimensions and array.dtype.kind != "b":
            found.variables.append(_variable(content, key, dimensions, name, hdf5))
        elif array.ndim > 2:
            cause = "it holds no numbers" if dimensions else "it lacks two horizontal axes"
            logger.warning("Leaving out %s (%s): %s.", name, key, cause)
    if not found.variables and not found.timeless:
        present = (f"{key} {array.dims}" for key, array in content.variables.items())
        raise nothing_to_forecast(name, present)
    return found._replace(variables=_without_odd_levels(found.variables))


def nothing_to_forecast(name: str, present: Iterable[str]) -> DataError:
    return DataError(
        f"{name} has neither `fields` of shape (time, channel, lat, lon) nor variables with a "
        f"time, a latitude and a longitude. It has {listing(present)}. Interpolate stations or an "
        "unstructured mesh to a grid first."
    )


def _as_single_frame(content: xr.Dataset) -> xr.Dataset | None:
    """Add the dimension to a file that has one time but none for it, as a GRIB message has.

    Return `None` for any other file.
    """
    if any(role_of(content, dimension) == "T" for dimension in content.dims):
        return None
    for name in ("valid_time", "time"):
        if name in content.variables:
            return None if content[name].ndim else content.set_coords(name).expand_dims(name)
    return None


def _without_odd_levels(variables: list[Variable]) -> list[Variable]:
    """Leave out variables whose levels have no values, or whose grid is not the plain ones'."""
    plain = next((variable for variable in variables if not variable.levels), None)
    kept = []
    for variable in variables:
        if any(map(_is_all_nan, variable.levels)):
            logger.warning("Leaving out %s: its levels have no values.", variable)
        elif variable.levels and plain and variable.grid != plain.grid:
            logger.warning("Leaving out %s: it has another grid.", variable)
        else:
            kept.append(variable)
    return kept


def _is_all_nan(axis: Axis) -> bool:
    values = axis.values
    return values is not None and values.dtype.kind == "f" and bool(np.isnan(values).all())


def unpacked(array: xr.DataArray) -> xr.DataArray:
    """Load an array in its physical units, with NaN where a value is missing."""
    array = array.reset_coords(drop=True).compute()
    if array.dtype.kind == "b":
        return array.astype(np.float32)
    packing = _packing(array)
    return array.copy(data=packing.unpacked(packing.reinterpreted(array.to_numpy())))


def _packing(array: xr.DataArray) -> Packing:
    if "dtype" in array.encoding and array.encoding.keys() & _DECODED:
        return Packing.after_decoding(array.attrs, array.encoding)
    return Packing.from_attributes(array.attrs, array.dtype, is_netcdf=True)


def _variable(
    content: xr.Dataset, key: Hashable, dimensions: Dimensions, name: str, hdf5: Location | None
) -> Variable:
    """Describe one variable of a dataset, and choose how its values are read."""
    array = content[key]
    order = dimensions.in_order
    time, *levels, latitude, longitude = (_axis(array, dimension) for dimension in order)
    labels = [range(axis.size) if axis.values is None else axis.values for axis in levels]
    channels = [channel_name(key, level) for level in product(*labels)]
    times = _times(time.values, array[dimensions.time])
    is_dated = times and times.calendar
    stamps = content.get("valid_time")
    if not is_dated and stamps is not None and stamps.dims == (dimensions.time,):
        time = Axis("valid_time", time.size, stamps.to_numpy(), _described(stamps))
        times = _times(time.values, stamps)
    if hdf5 and dimensions.time == array.dims[0]:
        storage = _reordered(hdf5_storage(hdf5, str(key)), array.get_axis_num(order))
    else:
        storage = _xarray_storage(array, order, name)
    is_transposed = array.dims.index(dimensions.longitude) < array.dims.index(dimensions.latitude)
    return Variable(
        path=name,
        key=str(key),
        channels=channels,
        time=time,
        levels=levels,
        horizontal=(latitude, longitude),
        times=times,
        attributes=_described(array),
        packing=_packing(array),
        storage=storage,
        is_transposed=is_transposed,
    )


def _times(values: Array | None, coordinate: xr.DataArray) -> Times | None:
    if values is None:
        return None
    stated = coordinate.attrs
    return Times.decoded(values, stated.get("units", ""), stated.get("calendar", ""))


def channel_name(variable: Hashable, levels: Iterable[object]) -> str:
    return "_".join([str(variable), *map(_label, levels)])


def _label(level: object) -> str:
    return f"{level:g}" if isinstance(level, np.floating) else as_text(level)


def _axis(array: xr.DataArray, dimension: Hashable) -> Axis:
    values = _coordinate_values(array[dimension]) if dimension in array.coords else None
    return Axis(str(dimension), array.sizes[dimension], values, _described(array[dimension]))


def _coordinate_values(coordinate: xr.DataArray) -> Array:
    """Return a coordinate's values in its physical units, with NaN for a fill value."""
    values = coordinate.values
    if values.dtype.kind not in "iuf":
        return values
    packing = Packing.from_attributes(coordinate.attrs, values.dtype, is_netcdf=True)
    if len(packing.fills) and np.isin(values, packing.fills).any():
        values = np.where(np.isin(values, packing.fills), np.nan, values)
    if (packing.scale, packing.offset) != (1, 0):
        values = values * packing.scale + packing.offset
    return values


def _described(array: xr.DataArray) -> Json:
    return {key: str(array.attrs[key]) for key in DESCRIPTIVE if key in array.attrs}


def _reordered(storage: Storage, axes: tuple[int, ...]) -> Storage:
    """The same storage, with the axes of each read in this order."""
    if list(axes) == sorted(axes):
        return storage

    def read(frames: slice | Array) -> Array:
        return np.ascontiguousarray(storage.read(frames).transpose(axes))

    return storage._replace(read=read, is_mapped=False)


def _xarray_storage(array: xr.DataArray, order: list[Hashable], name: str) -> Storage:
    """Return a storage that reads through xarray, with the dimensions in this `order`."""

    def read(frames: slice | Array) -> Array:
        with reading(f"{name}: {array.name}"):
            values = array.variable.isel({order[0]: frames}).load().transpose(*order).values
        return np.ascontiguousarray(values, values.dtype.newbyteorder("="))

    chunk = array.encoding.get("preferred_chunks", {}).get(order[0], 1)
    return Storage(read, array.nbytes, chunk, is_mapped=False)
