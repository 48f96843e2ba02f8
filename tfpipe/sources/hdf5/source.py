"""An HDF5 or NetCDF4 file as a source, read through h5py."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Column, Columns, Jagged
from tfpipe.base.errors import DataError, system_error
from tfpipe.sources.base import Source, regular_edges
from tfpipe.sources.handles import Handle, reading
from tfpipe.sources.hdf5 import storage
from tfpipe.sources.hdf5.layout import Stored, find_columns, walk
from tfpipe.sources.located import Piece, locate_all
from tfpipe.sources.locations import Location
from tfpipe.sources.schema import ColumnType, Entry

# ENOLCK, ENOSYS and the kernel's ENOTSUPP, from mounts without locks.
_NO_LOCKS_HERE = (37, 38, 524)


def open_hdf5(path: Location) -> h5py.File:
    """Open a file for reading, or raise a `DataError`."""
    with reading(path):
        try:
            return h5py.File(path if isinstance(path, Path) else path.open(), "r")
        except OSError as error:
            if system_error(error) not in _NO_LOCKS_HERE:
                raise
            return h5py.File(path, "r", locking=False)


class _OpenFile:
    """An HDF5 file, with a reader for each dataset that has been read so far."""

    def __init__(self, path: Location) -> None:
        self.file = open_hdf5(path)
        self._readers: dict[str, storage.RangeReader] = {}

    def read(self, name: str, start: int, stop: int) -> Array:
        if name not in self._readers:
            self._readers[name] = storage.RangeReader(self.file[name])
        return self._readers[name].read(start, stop)


class Hdf5Source(Source):
    """Contiguous datasets are memory-mapped; the others are read in whole chunks."""

    def __init__(self, path: Location, columns: Sequence[str] | None, group: str | None) -> None:
        """Choose the columns, check that they can be read, and map those that allow it."""
        self.path = path.absolute()
        self._handle = Handle(path, _OpenFile)
        with reading(path):
            chosen = find_columns(self.file, path, columns, group)
        schema = _schema_of(chosen, path)
        datasets = {column.path: column.dataset for column in chosen.values()}
        with reading(path):
            self._maps = _checked_and_mapped(datasets, path)
        self.places = {name: (column.path, column.fields) for name, column in chosen.items()}
        self.compressed = any(map(storage.filters, datasets.values()))
        chunk_shapes = (dataset.chunks for dataset in datasets.values())
        self._chunk_rows = max(shape[0] if shape else 0 for shape in chunk_shapes)
        self.in_memory = len(self._maps) == len(datasets)
        self.random_access = self.in_memory
        rows = len(next(iter(datasets.values())))
        super().__init__(str(path), rows, schema, "h5py")
        if self.in_memory:
            self.close()

    def read(self, start: int, stop: int) -> Columns:
        def values(name: str) -> Array:
            if name in self._maps:
                return self._maps[name][start:stop]
            with reading(f"{self.name}: {name}", (start, stop)):
                return self._handle.get().read(name, start, stop)

        return self._decode(values)

    def gather(self, rows: Array) -> Columns:
        if not self.in_memory:
            return super().gather(rows)
        return self._decode(lambda name: np.asarray(arrays.take(self._maps[name], rows)))

    def locate(self, rows: Array) -> list[Piece]:
        if self._mapped_columns is None:
            return super().locate(rows)
        return [Piece.whole(locate_all(self._mapped_columns, rows))]

    @cached_property
    def _mapped_columns(self) -> Columns | None:
        """All rows, if every column is mapped and needs no conversion."""
        if not self.in_memory:
            return None
        columns = self._fields(self._maps.__getitem__)
        as_stored = all(columns[name].dtype == type_.dtype for name, type_ in self.schema.items())
        return dict(columns) if as_stored else None

    def stored_edges(self) -> Array:
        if self._chunk_rows:
            return regular_edges(len(self), self._chunk_rows)
        return super().stored_edges()

    def close(self) -> None:
        self._handle.close()

    @property
    def file(self) -> h5py.File:
        """The open file, for its attributes."""
        return self._handle.get().file

    def check_unchanged(self) -> None:
        self._handle.check_unchanged()

    def _decode(self, values: Callable[[str], Array]) -> Columns:
        fields = self._fields(values)
        return {name: _as_type(stored, self.schema[name]) for name, stored in fields.items()}

    def _fields(self, values: Callable[[str], Array]) -> dict[str, Array]:
        """Each column as it is stored, given a function that reads a dataset."""
        paths = dict.fromkeys(path for path, _ in self.places.values())
        tables = {path: values(path) for path in paths}
        columns = {}
        for name, (path, fields) in self.places.items():
            columns[name] = tables[path]
            for field in fields:
                columns[name] = columns[name][field]
        return columns


def _schema_of(columns: dict[str, Stored], path: Location) -> dict[str, ColumnType]:
    schema = {}
    for name, column in columns.items():
        type_ = column.type
        if type_ is None:
            raise DataError(f"{path}: {name!r} is neither numbers nor text. Name the columns.")
        schema[name] = type_
    return schema


def _checked_and_mapped(datasets: dict[str, h5py.Dataset], path: Location) -> dict[str, Array]:
    """Raise for a dataset that cannot be read, and return a map of each that can be mapped."""
    maps = {}
    files: dict[str, Array] = {}
    for name, dataset in datasets.items():
        storage.check_readable(dataset, f"{path}: {name}")
        mapped = storage.memory_map(dataset, files)
        if mapped is not None:
            maps[name] = mapped
    return maps


def _as_type(stored: Array, type_: ColumnType) -> Column:
    """Convert stored values to their column's type: lists, text, or numbers in native order."""
    if type_.depth:
        lists = stored.ravel()
        values = np.concatenate(lists) if len(lists) else np.empty(0)
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        column = Jagged.from_lengths(values.astype(type_.dtype, copy=False), lengths)
        for axis in reversed(range(1, stored.ndim)):
            rows = math.prod(stored.shape[:axis])
            column = Jagged.from_lengths(column, np.full(rows, stored.shape[axis]))
        return column
    if type_.dtype.hasobject:
        return decode_text(stored)
    return stored.astype(type_.dtype, copy=False)


def decode_text(stored: Array) -> Array:
    """Decode UTF-8. Bytes that are no such text stay bytes."""
    cells = stored.ravel().tolist()
    try:
        return np.fromiter(map(bytes.decode, cells), object, len(cells)).reshape(stored.shape)
    except UnicodeDecodeError:
        return np.fromiter(map(_text_or_bytes, cells), object, len(cells)).reshape(stored.shape)


def _text_or_bytes(cell: bytes) -> str | bytes:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell


def describe_hdf5(path: Location) -> list[Entry]:
    """List every column of the file."""
    entries = []
    broken: list[str] = []
    with open_hdf5(path) as file, reading(path):
        for column in walk(file, "", path, broken):
            group, _, name = column.path.rpartition("/")
            if column.fields:
                group = column.path
                name = "/".join(column.fields)
            compression = " + ".join(storage.filters(column.dataset).values()) or "none"
            type_ = str(column.type or "unsupported")
            entries.append(Entry(group or "/", name, type_, len(column.dataset), compression))
    for link in broken:
        group, _, name = link.rpartition("/")
        entries.append(Entry(group or "/", name, "broken link", None, ""))
    return entries
