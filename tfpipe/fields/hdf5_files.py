"""Gridded variables in plain HDF5, and the fast way to the values of NetCDF4."""

import logging
from functools import partial
from typing import TYPE_CHECKING

import h5py
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.fields.packing import Packing
from tfpipe.fields.times import Times
from tfpipe.fields.variables import DESCRIPTIVE, Axis, Storage, Timeless, Variable
from tfpipe.sources.hdf5.layout import stored_type
from tfpipe.sources.hdf5.source import Hdf5Source
from tfpipe.sources.locations import Location

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)


def hdf5_storage(path: Location, key: str) -> Storage:
    """Return a storage that reads a dataset of an HDF5 file directly."""
    source = Hdf5Source(path, [f"/{key}"], None)
    dataset = source.file[key]

    def read(frames: slice | Array) -> Array:
        if isinstance(frames, slice):
            table = source.read(frames.start, frames.stop)
        else:
            table = source.gather(frames)
        return np.asarray(table[f"/{key}"])

    is_mapped = source.in_memory and dataset.dtype.isnative
    frames_per_chunk = dataset.chunks[0] if dataset.chunks else 1
    storage = Storage(read, dataset.nbytes, frames_per_chunk, is_mapped)
    source.close()
    return storage


def plain_variables(path: Location, file: h5py.File) -> list[Variable]:
    """Return the variables of a plain HDF5 file, whose axes are known by their order alone.

    The list is empty for NetCDF, which names every dimension.
    """
    datasets = {key: node for key, node in file.items() if isinstance(node, h5py.Dataset)}
    if "fields" in datasets and datasets["fields"].ndim == 4:  # as FourCastNet keeps ERA5
        return [_variable(path, datasets["fields"])]
    gridded = [d for d in datasets.values() if d.ndim >= 3 and stored_type(d).kind in "iuf"]
    if all(len(axis) for dataset in gridded for axis in dataset.dims):
        return []
    bounds = {as_text(dataset.attrs.get("bounds")) for dataset in datasets.values()}
    for dataset in gridded:
        if dataset.ndim > 3:
            logger.warning("Leaving out %s (%s): its axes have no names.", path, dataset.name[1:])
    return [
        _variable(path, dataset)
        for dataset in gridded
        if dataset.ndim == 3 and dataset.name[1:] not in bounds
    ]


def plain_timeless(file: h5py.File, grid: tuple[int, int]) -> dict[str, Timeless]:
    """The datasets beside plain variables that have the shape of one frame."""
    timeless = {}
    for key, node in file.items():
        if getattr(node, "shape", None) == grid and stored_type(node).kind in "biuf":
            is_coordinate = key.lower().startswith(("lat", "lon"))
            timeless[key] = Timeless(partial(_as_data_array, node[()]), is_coordinate)
    return timeless


def _as_data_array(values: Array) -> "xr.DataArray":
    import xarray as xr

    return xr.DataArray(values)


def _variable(path: Location, dataset: h5py.Dataset) -> Variable:
    """Describe a dataset of shape (time, lat, lon) or (time, channel, lat, lon)."""
    key = dataset.name[1:]
    channels = _channel_names(path, dataset) if dataset.ndim == 4 else [key]
    time = _axis(dataset, 0, "time", "valid_time")
    times = None
    if time.values is not None:
        units = time.attributes.get("units", "")
        calendar = time.attributes.get("calendar", "")
        times = Times.decoded(time.values, units, calendar)
    stated = {
        name: as_text(value) if isinstance(value, bytes) else value
        for name, value in dataset.attrs.items()
    }
    packing = Packing.from_attributes(stated, dataset.dtype, is_netcdf=dataset.ndim == 3)
    horizontal = (
        _axis(dataset, dataset.ndim - 2, "lat", "latitude"),
        _axis(dataset, dataset.ndim - 1, "lon", "longitude"),
    )
    storage = hdf5_storage(path, key)
    described = {name: as_text(stated[name]) for name in DESCRIPTIVE if name in stated}
    return Variable(
        path=str(path),
        key=key,
        channels=channels,
        time=time,
        levels=[],
        horizontal=horizontal,
        times=times,
        attributes=described,
        packing=packing,
        storage=storage,
    )


def _axis(dataset: h5py.Dataset, place: int, *names: str) -> Axis:
    """Describe an axis by its dimension scale, or else by a dataset with one of these `names`."""
    size = dataset.shape[place]
    for node in (*dataset.dims[place].values(), *map(dataset.file.get, names)):
        # A NetCDF dimension without a coordinate variable has a dataset that was never written.
        if getattr(node, "shape", None) == (size,) and node.id.get_storage_size():
            keys = [key for key in (*DESCRIPTIVE, "calendar") if key in node.attrs]
            stated = {key: as_text(node.attrs[key]) for key in keys}
            return Axis(names[0], size, node[()], stated)
    return Axis(names[0], size, None, {})


def _channel_names(path: Location, dataset: h5py.Dataset) -> list[str]:
    """Return the names that the file gives its channels, or else their numbers."""
    for holder in (dataset.attrs, dataset.file.attrs, dataset.file):
        for key in ("channels", "channel", "channel_names"):
            if key not in holder:
                continue
            names = np.asarray(holder[key])
            if names.ndim != 1:
                continue
            if len(names) != dataset.shape[1]:
                raise DataError(f"{path} names {len(names)} channels, but has {dataset.shape[1]}.")
            return list(map(as_text, names))
    return list(map(str, range(dataset.shape[1])))


def as_text(value: object) -> str:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
