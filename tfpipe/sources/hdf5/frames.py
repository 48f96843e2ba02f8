"""Data frames that pandas saved to HDF5, in its fixed and table layouts.

pandas itself would unpickle the file's attributes, and read every column at once.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import h5py
import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError, listing
from tfpipe.sources.arrow import masked
from tfpipe.sources.base import Source
from tfpipe.sources.handles import reading
from tfpipe.sources.hdf5.layout import column_names
from tfpipe.sources.hdf5.pickled import attribute, is_plain
from tfpipe.sources.hdf5.source import Hdf5Source, decode_text, open_hdf5
from tfpipe.sources.hdf5.storage import read_rows
from tfpipe.sources.locations import Location
from tfpipe.sources.schema import ColumnType, Entry, select_columns

Decoder = Callable[[Array], Array]


class _Place(NamedTuple):
    """A column is `item` of each row of what is `stored`. Without a decoder, it is pickled."""

    stored: str
    item: int | None
    decode: Decoder | None


class FrameSource(Source):
    def __init__(self, path: Location, places: dict[str, _Place]) -> None:
        if pickled := [name for name, place in places.items() if place.decode is None]:
            raise DataError(
                f"{path}: pandas has pickled {listing(pickled)}, and tfpipe never unpickles. Name "
                "the other columns, or save the frame with format='table' or as Parquet."
            )
        self._places = places
        self._blocks = Hdf5Source(path, list({place.stored: 0 for place in places.values()}), None)
        self.random_access = self._blocks.random_access
        self.in_memory = self._blocks.in_memory
        schema = {k: ColumnType.of(v) for k, v in self._decoded(self._blocks.blank()).items()}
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
    """`None` if the file holds no frame there, or if the columns name its stored blocks."""
    with open_hdf5(path) as file, reading(path):
        if (frame := _find_frame(file, path, group)) is None:
            return None
        places = _places(frame, path)
        absent = [name for name in columns or () if name not in places]
        if absent and set(absent) <= {
            n for names in column_names(file, path, group) for n in names
        }:
            warnings.warn(
                f"{path}: {absent[0]!r} is how pandas stores its columns, in an order that may "
                f"differ between files. Read them by name: {listing(places)}.",
                stacklevel=4,
            )
            return None
    if not places or any(place.stored == "" for place in places.values()):
        return _NoRows(str(path), columns or list(places))
    return FrameSource(
        path, {k: places[v] for k, v in select_columns(path, columns, places).items()}
    )


class _NoRows(Source):
    def __init__(self, name: str, columns: Sequence[str]) -> None:
        void = ColumnType(np.dtype(np.float64), is_void=True)
        super().__init__(name, 0, dict.fromkeys(columns, void), "h5py")

    def read(self, start: int, stop: int) -> Columns:
        return self.blank()


def frame_names(file: h5py.File, path: Location, group: str | None) -> list[str]:
    frame = _find_frame(file, path, group)
    return [] if frame is None else list(_places(frame, path))


def describe_frames(path: Location, entries: list[Entry]) -> list[Entry]:
    """Put the columns of each frame in place of the datasets that store them."""
    with open_hdf5(path) as file, reading(path):
        frames = {frame.name: _places(frame, path) for frame in _frames(file)}
    for key, places in frames.items():
        inside = [entry for entry in entries if f"{entry.group}/".startswith(f"{key}/")]
        entries = [entry for entry in entries if entry not in inside]
        source = open_frame(path, [k for k, v in places.items() if v.decode] or None, key)
        assert source is not None
        types = {name: str(source.schema.get(name, "unsupported")) for name in places}
        entries += [Entry(key, k, v, len(source), inside[-1].compression) for k, v in types.items()]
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


def _places(frame: h5py.Group, path: Location) -> dict[str, _Place]:
    """The named levels of the index, and then the columns in their order."""
    pairs = _table_places(frame) if "table" in frame else _fixed_places(frame)
    if not is_plain([name for name, _ in pairs]):
        raise DataError(f"{path}: pandas has pickled the names of the columns. Make them text.")
    places = {str(name): place for name, place in pairs}
    if len(places) < len(pairs):
        raise DataError(f"{path} has columns of the same name: {listing(n for n, _ in pairs)}.")
    return places


def _table_places(frame: h5py.Group) -> list[tuple[object, _Place]]:
    table = frame["table"]
    found = {}
    for field in attribute(frame, "values_cols"):
        decode = _decoder(attribute(table, f"{field}_dtype", ""))
        if attribute(table, f"{field}_meta") == "category":
            stored = frame.get(f"meta/{field}/meta")
            decode = _look_up(np.empty(0) if stored is None else _categories(stored))
        elif table.dtype[field].base.kind == "S":
            null = attribute(table, f"{field}_nan_rep") or attribute(frame, "nan_rep") or "nan"
            decode = _text_decoder(attribute(frame, "encoding") or "utf-8", null)
        for item, name in enumerate(attribute(table, f"{field}_kind")):
            found[name] = _Place(f"{table.name}/{field}", item, decode)
    pairs = [(name, found[name]) for name in attribute(frame, "non_index_axes")[0][1]]
    if (name := attribute(frame, "info", {}).get("index", {}).get("index_name")) not in (
        None,
        *found,
    ):
        index = _Place(f"{table.name}/index", None, _decoder(attribute(table, "index_kind")))
        return [(name, index), *pairs]
    return pairs


def _categories(stored: h5py.Group) -> Array:
    table = stored["table"]
    values = read_rows(table, 0, len(table))["values"]
    is_text = values.dtype.kind == "S"
    return (
        decode_text(values) if is_text else _decoder(attribute(table, "values_dtype", ""))(values)
    )


def _fixed_places(frame: h5py.Group) -> list[tuple[object, _Place]]:
    if "values" in frame:  # a series
        name = attribute(frame, "name")
        return [
            *_index(frame, "index"),
            ("values" if name is None else name, _block(frame["values"])),
        ]
    found = {}
    for block in range(frame.attrs["nblocks"]):
        place = _block(frame[f"block{block}_values"])
        for item, name in enumerate(_labels(frame, f"block{block}_items")):
            found[name] = place._replace(item=item)
    index = [(name, place) for name, place in _index(frame, "axis1") if name not in found]
    return [*index, *((name, found[name]) for name in _labels(frame, "axis0"))]


def _block(dataset: h5py.Dataset, type_attribute: str = "value_type") -> _Place:
    if "shape" in dataset.attrs:  # stands for an empty array
        return _Place("", None, np.asarray)
    is_bool = dataset.id.get_type().get_class() == h5py.h5t.BITFIELD
    decode = _decoder("bool" if is_bool else attribute(dataset, type_attribute, ""))
    return _Place(dataset.name, None, None if dataset.dtype.hasobject else decode)


def _levels(frame: h5py.Group, axis: str) -> list[tuple[h5py.Dataset, h5py.Dataset]]:
    """The values and the codes of each level of a MultiIndex."""
    levels = range(frame.attrs.get(f"{axis}_nlevels", 0))
    return [(frame[f"{axis}_level{n}"], frame[f"{axis}_label{n}"]) for n in levels]


def _index(frame: h5py.Group, axis: str) -> list[tuple[object, _Place]]:
    pairs = [
        (attribute(values, "name"), _block(codes)._replace(decode=_look_up(_whole(values))))
        for values, codes in _levels(frame, axis)
    ] or [(attribute(frame[axis], "name"), _block(frame[axis], "kind"))]
    return [(name, place) for name, place in pairs if name is not None]


def _labels(frame: h5py.Group, axis: str) -> list[object]:
    if levels := _levels(frame, axis):
        return list(
            zip(*(_whole(values)[codes[()]].tolist() for values, codes in levels), strict=True)
        )
    return _whole(frame[axis]).tolist()


def _whole(dataset: h5py.Dataset) -> Array:
    if "shape" in dataset.attrs:
        return np.empty(0)
    if dataset.dtype.hasobject:
        raise DataError(
            f"{dataset.file.filename}: pandas has pickled {dataset.name}, as it does where names "
            "mix text and numbers. Make them all text, or save with format='table'."
        )
    values = read_rows(dataset, 0, len(dataset))
    return (
        decode_text(values)
        if values.dtype.kind == "S"
        else _decoder(attribute(dataset, "kind", ""))(values)
    )


def _decoder(type_name: str) -> Decoder:
    """PyTables stores booleans as bytes, and times as integers; those with a zone in UTC."""
    if type_name.startswith(("datetime64", "timedelta64")):
        unit = type_name.partition("[")[2].partition(",")[0].rstrip("]") or "ns"
        return lambda values: values.astype(f"{type_name.partition('[')[0]}[{unit}]")
    return (lambda values: values != 0) if type_name == "bool" else np.asarray


def _text_decoder(encoding: str, null: str) -> Decoder:
    def decode(values: Array) -> Array:
        if encoding.lower().replace("-", "") != "utf8":
            stored = (cell if isinstance(cell, bytes) else cell.encode() for cell in values)
            values = np.array([cell.decode(encoding) for cell in stored], object)
        return masked(values, values == null) if (values == null).any() else values

    return decode


def _look_up(categories: Array) -> Decoder:
    padded = np.concatenate([categories, np.zeros(1, categories.dtype)])  # for the code -1

    def decode(codes: Array) -> Array:
        return masked(padded[codes], codes < 0) if (codes < 0).any() else padded[codes]

    return decode
