"""The fastest way to the values of one HDF5 dataset: a memory map, our own inflate, or h5py."""

import itertools
import math
import sys
from functools import partial
from pathlib import Path

import deflate
import h5py
import hdf5plugin  # noqa: F401  (importing it registers Blosc, Zstandard, LZ4 and others)
import numpy as np
from h5py import h5d, h5s, h5t, h5z

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.sources.handles import map_file
from tfpipe.sources.hdf5.h5py_private import read_raw_chunk
from tfpipe.sources.threads import parallel_map

_INFLATED_HERE = ([h5z.FILTER_DEFLATE], [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE])


def filters(dataset: h5py.Dataset) -> dict[int, str]:
    """The number and name of each filter, in the order they were applied."""
    properties = dataset.id.get_create_plist()
    found = (properties.get_filter(index) for index in range(properties.get_nfilters()))
    return {code: name.decode(errors="replace").partition(";")[0] for code, _, _, name in found}


def check_readable(dataset: h5py.Dataset, place: str) -> None:
    """Refuse a dataset that h5py would fail on later, or would silently fill in."""
    for code, name in filters(dataset).items():
        if not h5z.filter_avail(code):
            raise DataError(
                f"{place} is compressed with the filter {name!r} (number {code}), which h5py and "
                "hdf5plugin lack. Rewrite it with gzip, using the program that wrote it."
            )
    if not dataset.is_virtual:
        return
    for part in dataset.virtual_sources():
        is_pattern = "%" in part.file_name + part.dset_name
        if not is_pattern and not _has_part(dataset, part.file_name, part.dset_name):
            raise DataError(
                f"{place} is a virtual dataset whose part {part.file_name} is missing, or lacks "
                f"{part.dset_name!r}."
            )


def _has_part(dataset: h5py.Dataset, file_name: str, name: str) -> bool:
    if file_name == ".":
        return name in dataset.file
    folders = (Path(dataset.file.filename).parent, Path())
    places = (folder / found for found in (file_name, Path(file_name).name) for folder in folders)
    if path := next(filter(Path.is_file, places), None):
        with h5py.File(path, "r") as file:
            return name in file
    return False


def _is_stored_as_numpy(dataset: h5py.Dataset) -> bool:
    dtype = dataset.dtype
    return not dtype.hasobject and dataset.id.get_type() == h5t.py_create(dtype, logical=True)


def memory_map(dataset: h5py.Dataset, maps: dict[str, Array]) -> Array | None:
    """Map a dataset that lies in one piece. `maps` holds the files that are mapped already."""
    contiguous = dataset.id.get_create_plist().get_layout() == h5d.CONTIGUOUS
    is_remote = dataset.file.driver == "fileobj"
    if not contiguous or dataset.external or is_remote or not _is_stored_as_numpy(dataset):
        return None
    if not dataset.size or dataset.id.get_storage_size() != dataset.size * dataset.dtype.itemsize:
        return None
    filename = dataset.file.filename  # differs from the opened file behind an external link
    if filename not in maps:
        maps[filename] = map_file(filename)
    return np.ndarray(dataset.shape, dataset.dtype, maps[filename], dataset.id.get_offset())


def chunk_offsets(
    dataset: h5py.Dataset, shape: tuple[int, ...], chunk_rows: int, item_bytes: int
) -> Array | None:
    """Where each chunk starts in the file, if all are raw and of the expected layout."""
    layout = (dataset.shape, dataset.chunks, dataset.dtype.itemsize, dataset.dtype.isnative)
    if layout != (shape, (chunk_rows, *shape[1:]), item_bytes, True) or filters(dataset):
        return None
    offsets = np.full(-(-shape[0] // chunk_rows), -1)

    def note(chunk: h5d.StoreInfo) -> None:
        offsets[chunk.chunk_offset[0] // chunk_rows] = chunk.byte_offset

    dataset.id.chunk_iter(note)
    last_start = dataset.file.id.get_filesize() - chunk_rows * math.prod(shape[1:]) * item_bytes
    return offsets if ((offsets >= 0) & (offsets <= last_start)).all() else None


def read_rows(dataset: h5py.Dataset, start: int, stop: int) -> Array:
    """Read `dataset[start:stop]`, also if it has PyTables' one-bit booleans, where h5py fails."""
    stored_type = dataset.id.get_type()
    dtype = dataset.dtype
    has_bits = stored_type.detect_class(h5t.BITFIELD)
    if not has_bits or dtype.hasobject or dtype.itemsize != stored_type.get_size():
        return dataset[start:stop]
    shape = (stop - start, *dataset.shape[1:])
    chosen = dataset.id.get_space()
    chosen.select_hyperslab((start, *(0 for _ in shape[1:])), shape)
    rows = np.empty(shape, dtype)
    dataset.id.read(h5s.create_simple(shape), chosen, rows, stored_type)
    return rows


class RangeReader:
    """Reads ranges of rows. HDF5 inflates under one global lock, so gzip is inflated here."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self._shape = dataset.shape
        self._chunks = dataset.chunks
        self._dtype = dataset.dtype
        self._filters = list(filters(dataset))
        plain = _is_stored_as_numpy(dataset) and not self._dtype.shape
        self._inflates = plain and self._filters in _INFLATED_HERE

    def read(self, start: int, stop: int) -> Array:
        if not self._inflates:
            return read_rows(self._dataset, start, stop)
        out = np.empty((stop - start, *self._shape[1:]), self._dtype)
        chunk_rows = self._chunks[0]
        # Where the touched chunks begin along each axis.
        starts = [range(start - start % chunk_rows, stop, chunk_rows)]
        for length, step in zip(self._shape[1:], self._chunks[1:], strict=True):
            starts.append(range(0, length, step))
        parallel_map(partial(self._fill, out, start, stop), list(itertools.product(*starts)))
        return out

    def _fill(self, out: Array, start: int, stop: int, corner: tuple[int, ...]) -> None:
        """Write the chunk at `corner` to its place in `out`, which holds a range of rows."""
        first = max(start, corner[0])
        last = min(stop, corner[0] + self._chunks[0])
        rest = [slice(at, at + size) for at, size in zip(corner[1:], self._chunks[1:], strict=True)]
        target = out[(slice(first - start, last - start), *rest)]
        is_whole = target.shape == self._chunks and target.flags.c_contiguous
        chunk = target if is_whole else np.empty(self._chunks, self._dtype)
        if not self._inflate(corner, chunk):
            target[...] = self._dataset[(slice(first, last), *rest)]
        elif not is_whole:
            within_target = tuple(map(slice, target.shape))
            target[...] = chunk[first - corner[0] :][within_target]

    def _inflate(self, corner: tuple[int, ...], chunk: Array) -> bool:
        """Decode a chunk. One that is unwritten, stored raw or damaged is left to HDF5 to judge."""
        try:
            skipped_filters, packed = read_raw_chunk(self._dataset, corner)
            raw = b"" if skipped_filters else deflate.zlib_decompress(packed, chunk.nbytes)
        except (OSError, RuntimeError, ValueError, MemoryError, deflate.DeflateError):
            return False
        if len(raw) != chunk.nbytes:
            return False
        planes = chunk.itemsize if self._filters[0] == h5z.FILTER_SHUFFLE else 1
        parts = np.frombuffer(raw, np.uint8).reshape(planes, -1)
        if planes == 4 and "tfpipe.base.compiled" in sys.modules:  # else its import costs more
            from tfpipe.sources.hdf5.unshuffling import join_bytes

            join_bytes(parts, chunk.reshape(-1).view(np.uint32))
        else:
            _interleave(parts, chunk)
        return True


def _interleave(planes: Array, out: Array) -> None:
    """Undo the shuffle filter, which stores all first bytes, then all second bytes and so on."""
    # NumPy vectorises shifts but not strided copies, so pairs of planes are joined by arithmetic.
    while len(planes) % 2 == 0 and planes.itemsize < 8:
        joined = planes[1::2].astype(f"<u{2 * planes.itemsize}")
        joined <<= 8 * planes.itemsize
        joined |= planes[::2]
        planes = joined
    items = out.reshape(-1).view(planes.dtype).reshape(-1, len(planes))
    for index, plane in enumerate(planes):
        items[:, index] = plane  # several times faster than one transpose
