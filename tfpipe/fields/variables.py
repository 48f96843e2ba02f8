"""One stored variable of one file: its frames, names, times and packing."""

import threading
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, listing
from tfpipe.fields.times import attribute_text, in_seconds
from tfpipe.sources.handles import reading
from tfpipe.sources.hdf5.source import Hdf5Source, open_hdf5

_NETCDF_DEFAULT_FILL = 9.969209968386869e36


class Variable:
    """`fields` of shape (time, channel, lat, lon), or a variable of shape (time, lat, lon)."""

    def __init__(self, path: Path, dataset: h5py.Dataset) -> None:
        self.path, self.key = path, dataset.name.lstrip("/")
        self.frames, self.grid = len(dataset), dataset.shape[-2:]
        self.channels = _channel_names(path, dataset)
        self.times, self.is_dated = _times(dataset)
        self.coordinates = [axis[0][()] for axis in list(dataset.dims)[-2:] if len(axis)]
        attributes = dataset.attrs
        self.scale = float(np.ravel(attributes.get("scale_factor", 1))[0])
        self.offset = float(np.ravel(attributes.get("add_offset", 0))[0])
        fills = [
            np.ravel(attributes[key])
            for key in ("_FillValue", "missing_value")
            if key in attributes
        ]
        if (
            "_FillValue" not in attributes
            and dataset.ndim == 3
            and dataset.dtype.kind == "f"
            and dataset.dtype.itemsize > 2
        ):
            fills.append(np.array([_NETCDF_DEFAULT_FILL]))
        values = np.concatenate([np.empty(0), *fills])
        self.fills = np.unique(values[np.isfinite(values)].astype(dataset.dtype))
        self._unsigned = (
            attribute_text(attributes.get("_Unsigned")).lower() == "true"
            and dataset.dtype.kind == "i"
        )
        self.fills = self._reinterpreted(self.fills.astype(dataset.dtype.newbyteorder("=")))

        self._source = Hdf5Source(path, [dataset.name], None)
        self._whole: Array | None = None
        self._lock = threading.Lock()
        self.is_mapped = self._source.in_memory and dataset.dtype.isnative
        self.bytes = dataset.size * dataset.dtype.itemsize
        self.frames_per_chunk = (dataset.chunks or (1,))[0]
        self.keep_decoded = False

    def planes(self, frames: Array, channels: Array) -> tuple[Array, Array]:
        """Return an array of stored (lat, lon) planes, and where each (frame, channel) is in it."""
        if self.is_mapped or self.keep_decoded:
            with self._lock:
                if self._whole is None:
                    self._whole = self.read(0, self.frames)
            stored = self._whole
        else:
            needed, frames = np.unique(frames, return_inverse=True)
            stored = self._shaped(self._source.gather(needed))
        return stored.reshape(-1, *self.grid), frames * len(self.channels) + channels

    def read(self, start: int, stop: int) -> Array:
        """The stored values of a range of frames, as (time, channel, lat, lon)."""
        return self._shaped(self._source.read(start, stop))

    def is_fill(self, stored: Array) -> Array:
        filled = stored == self.fills[0]
        for value in self.fills[1:]:
            filled |= stored == value
        return filled

    def _shaped(self, table: dict[str, Any]) -> Array:
        (values,) = table.values()
        return self._reinterpreted(values).reshape(len(values), len(self.channels), *self.grid)

    def _reinterpreted(self, values: Array) -> Array:
        return values.view(f"u{values.itemsize}") if self._unsigned else values


def find_variables(path: Path) -> list[Variable]:
    """The gridded variables of an HDF5 or NetCDF4 file."""
    with open_hdf5(path) as file, reading(path):
        datasets = {key: node for key, node in file.items() if isinstance(node, h5py.Dataset)}
        if "fields" in datasets and datasets["fields"].ndim == 4:
            return [Variable(path, datasets["fields"])]
        bounds = {attribute_text(dataset.attrs.get("bounds")) for dataset in datasets.values()}
        gridded = [
            dataset
            for key, dataset in datasets.items()
            if dataset.ndim == 3 and key not in bounds and dataset.dtype.kind in "iuf"
        ]
        if not gridded:
            found = listing(f"{key} {dataset.shape}" for key, dataset in datasets.items())
            raise DataError(
                f"{path} has neither `fields` of shape (time, channel, lat, lon) nor variables of "
                f"shape (time, lat, lon). It has {found}."
            )
        return [Variable(path, dataset) for dataset in gridded]


def _channel_names(path: Path, dataset: h5py.Dataset) -> list[str]:
    if dataset.ndim == 3:
        return [dataset.name.lstrip("/")]
    for holder in (dataset.attrs, dataset.file.attrs, dataset.file):
        for key in ("channels", "channel", "channel_names"):
            if key in holder and np.ndim(names := np.asarray(holder[key])) == 1:
                if len(names) != dataset.shape[1]:
                    raise DataError(
                        f"{path} names {len(names)} channels, but has {dataset.shape[1]}."
                    )
                return list(map(attribute_text, names))
    return list(map(str, range(dataset.shape[1])))


def _times(dataset: h5py.Dataset) -> tuple[Array | None, bool]:
    """The times of the frames, and whether they have an origin."""
    for axis in (*dataset.dims[0].values(), dataset.file.get("time")):
        # A NetCDF dimension without a coordinate variable has a dataset that was never written.
        if getattr(axis, "shape", None) == (len(dataset),) and axis.id.get_storage_size():
            units, calendar = (
                attribute_text(axis.attrs.get(key, "")) for key in ("units", "calendar")
            )
            return in_seconds(
                axis[()], units, calendar
            ), "since" in units or axis.dtype.kind in "OS"
    return None, False
