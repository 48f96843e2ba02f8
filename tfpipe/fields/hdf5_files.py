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
    source = Hdf5Source(path, [f"/{key}"], None)
    dataset = source.file[key]

    def read(frames: slice | Array) -> Array:
        is_range = isinstance(frames, slice)
        table = source.read(frames.start, frames.stop) if is_range else source.gather(frames)  # type: ignore[union-attr, arg-type]
        return np.asarray(table[f"/{key}"])

    is_mapped = source.in_memory and dataset.dtype.isnative
    storage = Storage(read, dataset.nbytes, (dataset.chunks or (1,))[0], is_mapped)
    source.close()
    return storage


def plain_variables(path: Location, file: h5py.File) -> list[Variable]:
    """None for NetCDF, which names every dimension. Here their order says what they are."""
    datasets = {key: node for key, node in file.items() if isinstance(node, h5py.Dataset)}
    if "fields" in datasets and datasets["fields"].ndim == 4:  # as FourCastNet keeps ERA5
        return [_variable(path, datasets["fields"])]
    gridded = [d for d in datasets.values() if d.ndim >= 3 and stored_type(d).kind in "iuf"]
    if all(len(axis) for dataset in gridded for axis in dataset.dims):
        return []
    bounds = {as_text(dataset.attrs.get("bounds")) for dataset in datasets.values()}
    for dataset in (dataset for dataset in gridded if dataset.ndim > 3):
        logger.warning("Leaving out %s (%s): its axes have no names.", path, dataset.name[1:])
    return [_variable(path, d) for d in gridded if d.ndim == 3 and d.name[1:] not in bounds]


def plain_timeless(file: h5py.File, grid: tuple[int, int]) -> dict[str, Timeless]:
    """The datasets beside plain variables that have the shape of one frame."""
    return {
        key: Timeless(partial(_as_data_array, node[()]), key.lower().startswith(("lat", "lon")))
        for key, node in file.items()
        if getattr(node, "shape", None) == grid and stored_type(node).kind in "biuf"
    }


def _as_data_array(values: Array) -> "xr.DataArray":
    import xarray as xr

    return xr.DataArray(values)


def _variable(path: Location, dataset: h5py.Dataset) -> Variable:
    file = dataset.file
    key = dataset.name[1:]
    channels = _channel_names(path, dataset) if dataset.ndim == 4 else [key]

    def axis(place: int, *names: str) -> Axis:
        size = dataset.shape[place]
        for node in (*dataset.dims[place].values(), *map(file.get, names)):
            # A NetCDF dimension without a coordinate variable has a dataset that was never written.
            if getattr(node, "shape", None) == (size,) and node.id.get_storage_size():
                stated = {
                    k: as_text(node.attrs[k]) for k in (*DESCRIPTIVE, "calendar") if k in node.attrs
                }
                return Axis(names[0], size, node[()], stated)
        return Axis(names[0], size, None, {})

    time = axis(0, "time", "valid_time")
    times = None
    if time.values is not None:
        units, calendar = (time.attributes.get(key, "") for key in ("units", "calendar"))
        times = Times.decoded(time.values, units, calendar)
    stated = {k: as_text(v) if isinstance(v, bytes) else v for k, v in dataset.attrs.items()}
    packing = Packing.from_attributes(stated, dataset.dtype, is_netcdf=dataset.ndim == 3)
    horizontal = (
        axis(dataset.ndim - 2, "lat", "latitude"),
        axis(dataset.ndim - 1, "lon", "longitude"),
    )
    storage = hdf5_storage(path, key)
    described = {name: as_text(stated[name]) for name in DESCRIPTIVE if name in stated}
    return Variable(
        str(path), key, channels, time, [], horizontal, times, described, packing, storage
    )


def _channel_names(path: Location, dataset: h5py.Dataset) -> list[str]:
    for holder in (dataset.attrs, dataset.file.attrs, dataset.file):
        for key in ("channels", "channel", "channel_names"):
            if key in holder and np.ndim(names := np.asarray(holder[key])) == 1:
                if len(names) != dataset.shape[1]:
                    raise DataError(
                        f"{path} names {len(names)} channels, but has {dataset.shape[1]}."
                    )
                return list(map(as_text, names))
    return list(map(str, range(dataset.shape[1])))


def as_text(value: object) -> str:
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
