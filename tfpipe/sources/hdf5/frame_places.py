"""Where pandas has stored each column of a frame in HDF5, and how its values are decoded."""

from collections.abc import Callable
from typing import NamedTuple

import h5py
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, listing
from tfpipe.sources.arrow import masked
from tfpipe.sources.hdf5.pickled import attribute, is_plain
from tfpipe.sources.hdf5.source import decode_text
from tfpipe.sources.hdf5.storage import read_rows
from tfpipe.sources.locations import Location

Decoder = Callable[[Array], Array]


class Place(NamedTuple):
    """A column is `item` of each row of what is `stored`. Without a decoder, it is pickled."""

    stored: str
    item: int | None
    decode: Decoder | None


def places_of(frame: h5py.Group, path: Location) -> dict[str, Place]:
    """The named levels of a frame's index, and then its columns in their order."""
    pairs = _table_places(frame) if "table" in frame else _fixed_places(frame)
    names = [name for name, _ in pairs]
    if not is_plain(names):
        raise DataError(f"{path}: pandas has pickled the names of the columns. Make them text.")
    places = {str(name): place for name, place in pairs}
    if len(places) < len(pairs):
        raise DataError(f"{path} has columns of the same name: {listing(names)}.")
    return places


def _table_places(frame: h5py.Group) -> list[tuple[object, Place]]:
    """The columns in the table layout, where each block is a field of one compound dataset."""
    table = frame["table"]
    found = {}
    for field in attribute(frame, "values_cols"):
        decode = _field_decoder(frame, table, field)
        for item, name in enumerate(attribute(table, f"{field}_kind")):
            found[name] = Place(f"{table.name}/{field}", item, decode)
    names = attribute(frame, "non_index_axes")[0][1]
    pairs = [(name, found[name]) for name in names]
    index_name = attribute(frame, "info", {}).get("index", {}).get("index_name")
    if index_name in (None, *found):
        return pairs
    index = Place(f"{table.name}/index", None, _decoder(attribute(table, "index_kind")))
    return [(index_name, index), *pairs]


def _field_decoder(frame: h5py.Group, table: h5py.Dataset, field: str) -> Decoder:
    decode = _decoder(attribute(table, f"{field}_dtype", ""))
    if attribute(table, f"{field}_meta") == "category":
        stored = frame.get(f"meta/{field}/meta")
        return _look_up(np.empty(0) if stored is None else _categories(stored))
    if table.dtype[field].base.kind == "S":
        null = attribute(table, f"{field}_nan_rep") or attribute(frame, "nan_rep") or "nan"
        return _text_decoder(attribute(frame, "encoding") or "utf-8", null)
    return decode


def _categories(stored: h5py.Group) -> Array:
    table = stored["table"]
    values = read_rows(table, 0, len(table))["values"]
    if values.dtype.kind == "S":
        return decode_text(values)
    decode = _decoder(attribute(table, "values_dtype", ""))
    return decode(values)


def _fixed_places(frame: h5py.Group) -> list[tuple[object, Place]]:
    """The columns in the fixed layout, where each block is a dataset of its own."""
    if "values" in frame:  # a series
        name = attribute(frame, "name")
        if name is None:
            name = "values"
        return [*_index(frame, "index"), (name, _block(frame["values"]))]
    found = {}
    for block in range(frame.attrs["nblocks"]):
        place = _block(frame[f"block{block}_values"])
        for item, name in enumerate(_labels(frame, f"block{block}_items")):
            found[name] = place._replace(item=item)
    index = [(name, place) for name, place in _index(frame, "axis1") if name not in found]
    columns = [(name, found[name]) for name in _labels(frame, "axis0")]
    return index + columns


def _block(dataset: h5py.Dataset, type_attribute: str = "value_type") -> Place:
    if "shape" in dataset.attrs:  # stands for an empty array
        return Place("", None, np.asarray)
    is_bool = dataset.id.get_type().get_class() == h5py.h5t.BITFIELD
    decode = _decoder("bool" if is_bool else attribute(dataset, type_attribute, ""))
    return Place(dataset.name, None, None if dataset.dtype.hasobject else decode)


def _levels(frame: h5py.Group, axis: str) -> list[tuple[h5py.Dataset, h5py.Dataset]]:
    """The values and the codes of each level of a MultiIndex."""
    levels = range(frame.attrs.get(f"{axis}_nlevels", 0))
    return [(frame[f"{axis}_level{level}"], frame[f"{axis}_label{level}"]) for level in levels]


def _index(frame: h5py.Group, axis: str) -> list[tuple[object, Place]]:
    """The levels of an index that have a name. A plain index is a single level."""
    pairs = []
    for values, codes in _levels(frame, axis):
        name = attribute(values, "name")
        place = _block(codes)._replace(decode=_look_up(_whole(values)))
        pairs.append((name, place))
    if not pairs:
        pairs.append((attribute(frame[axis], "name"), _block(frame[axis], "kind")))
    return [(name, place) for name, place in pairs if name is not None]


def _labels(frame: h5py.Group, axis: str) -> list[object]:
    """The names along an axis, which are tuples for a MultiIndex."""
    levels = _levels(frame, axis)
    if not levels:
        return _whole(frame[axis]).tolist()
    by_level = [_whole(values)[codes[()]].tolist() for values, codes in levels]
    return list(zip(*by_level, strict=True))


def _whole(dataset: h5py.Dataset) -> Array:
    """All labels in a dataset, decoded."""
    if "shape" in dataset.attrs:
        return np.empty(0)
    if dataset.dtype.hasobject:
        raise DataError(
            f"{dataset.file.filename}: pandas has pickled {dataset.name}, as it does where names "
            "mix text and numbers. Make them all text, or save with format='table'."
        )
    values = read_rows(dataset, 0, len(dataset))
    if values.dtype.kind == "S":
        return decode_text(values)
    decode = _decoder(attribute(dataset, "kind", ""))
    return decode(values)


def _decoder(type_name: str) -> Decoder:
    """The decoder for a type.

    PyTables stores booleans as bytes, and times as integers; those with a zone in UTC.
    """
    if type_name.startswith(("datetime64", "timedelta64")):
        kind, _, details = type_name.partition("[")
        unit = details.partition(",")[0].rstrip("]") or "ns"
        return lambda values: values.astype(f"{kind}[{unit}]")
    if type_name == "bool":
        return lambda values: values != 0
    return np.asarray


def _text_decoder(encoding: str, null: str) -> Decoder:
    def decode(values: Array) -> Array:
        if encoding.lower().replace("-", "") != "utf8":
            stored = (cell if isinstance(cell, bytes) else cell.encode() for cell in values)
            values = np.array([cell.decode(encoding) for cell in stored], object)
        is_null = values == null
        return masked(values, is_null) if is_null.any() else values

    return decode


def _look_up(categories: Array) -> Decoder:
    """The decoder from codes to their categories."""
    padded = np.concatenate([categories, np.zeros(1, categories.dtype)])  # for the code -1

    def decode(codes: Array) -> Array:
        is_null = codes < 0
        return masked(padded[codes], is_null) if is_null.any() else padded[codes]

    return decode
