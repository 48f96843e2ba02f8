"""Data frames that pandas saved to HDF5, in its fixed and table layouts.

pandas itself would unpickle the file's attributes, and read every column at once.
"""

import warnings
from collections.abc import Iterator, Sequence

import h5py
import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError, listing
from tfpipe.sources.base import Source
from tfpipe.sources.handles import reading
from tfpipe.sources.hdf5.frame_places import Place, places_of
from tfpipe.sources.hdf5.layout import column_names
from tfpipe.sources.hdf5.source import Hdf5Source, open_hdf5
from tfpipe.sources.locations import Location
from tfpipe.sources.schema import ColumnType, Entry, select_columns


class FrameSource(Source):
    """Reads the blocks in which a frame is stored, and takes its columns out of them."""

    def __init__(self, path: Location, places: dict[str, Place]) -> None:
        if pickled := [name for name, place in places.items() if place.decode is None]:
            raise DataError(
                f"{path}: pandas has pickled {listing(pickled)}, and tfpipe never unpickles. Name "
                "the other columns, or save the frame with format='table' or as Parquet."
            )
        self._places = places
        block_names = list(dict.fromkeys(place.stored for place in places.values()))
        self._blocks = Hdf5Source(path, block_names, None)
        self.random_access = self._blocks.random_access
        self.in_memory = self._blocks.in_memory
        blank = self._decoded(self._blocks.blank())
        schema = {name: ColumnType.of(column) for name, column in blank.items()}
        super().__init__(str(path), len(self._blocks), schema, "h5py")

    def read(self, start: int, stop: int) -> Columns:
        return self._decoded(self._blocks.read(start, stop))

    def gather(self, rows: Array) -> Columns:
        return self._decoded(self._blocks.gather(rows))

    def stored_edges(self) -> Array:
        return self._blocks.stored_edges()

    def close(self) -> None:
        self._blocks.close()

    def _decoded(self, blocks: Columns) -> Columns:
        table: Columns = {}
        for name, (stored, item, decode) in self._places.items():
            block = np.asarray(blocks[stored])
            assert decode is not None
            table[name] = decode(block if item is None or block.ndim == 1 else block[:, item])
        return table


def open_frame(path: Location, columns: Sequence[str] | None, group: str | None) -> Source | None:
    """Open a frame, unless the file holds none there, or the columns name its stored blocks."""
    with open_hdf5(path) as file, reading(path):
        frame = _find_frame(file, path, group)
        if frame is None:
            return None
        places = places_of(frame, path)
        absent = [name for name in columns or () if name not in places]
        if absent and _dataset_names(file, path, group).issuperset(absent):
            warnings.warn(
                f"{path}: {absent[0]!r} is how pandas stores its columns, in an order that may "
                f"differ between files. Read them by name: {listing(places)}.",
                stacklevel=4,
            )
            return None
    if not places or any(place.stored == "" for place in places.values()):
        return _NoRows(str(path), columns or list(places))
    chosen = select_columns(path, columns, places)
    return FrameSource(path, {name: places[found] for name, found in chosen.items()})


def _dataset_names(file: h5py.File, path: Location, group: str | None) -> set[str]:
    short, longer = column_names(file, path, group)
    return {*short, *longer}


class _NoRows(Source):
    """An empty frame, whose columns have no known type."""

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        void = ColumnType(np.dtype(np.float64), is_void=True)
        super().__init__(name, 0, dict.fromkeys(columns, void), "h5py")

    def read(self, start: int, stop: int) -> Columns:
        return self.blank()


def frame_names(file: h5py.File, path: Location, group: str | None) -> list[str]:
    frame = _find_frame(file, path, group)
    return [] if frame is None else list(places_of(frame, path))


def describe_frames(path: Location, entries: list[Entry]) -> list[Entry]:
    """Put the columns of each frame in place of the datasets that store them."""
    with open_hdf5(path) as file, reading(path):
        frames = {frame.name: places_of(frame, path) for frame in _frames(file)}
    for key, places in frames.items():
        inside = [entry for entry in entries if f"{entry.group}/".startswith(f"{key}/")]
        entries = [entry for entry in entries if entry not in inside]
        readable = [name for name, place in places.items() if place.decode]
        source = open_frame(path, readable or None, key)
        assert source is not None
        for name in places:
            type_ = str(source.schema.get(name, "unsupported"))
            entries.append(Entry(key, name, type_, len(source), inside[-1].compression))
        source.close()
    return entries


def _frames(group: h5py.Group) -> Iterator[h5py.Group]:
    if "pandas_type" in group.attrs:
        yield group
    elif "CLASS" in group.attrs:  # PyTables marks its groups; no other file need be searched
        for child in group.values():
            if isinstance(child, h5py.Group):
                yield from _frames(child)


def _find_frame(file: h5py.File, path: Location, group: str | None) -> h5py.Group | None:
    base = file.get(group or "/")
    frames = list(_frames(base)) if isinstance(base, h5py.Group) else []
    if len(frames) > 1:
        keys = listing(frame.name[1:] for frame in frames)
        raise DataError(f"{path} holds {len(frames)} data frames ({keys}). Name one as the group.")
    return frames[0] if frames else None
