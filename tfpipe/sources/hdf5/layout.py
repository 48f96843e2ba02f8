"""Which datasets of an HDF5 file are the columns of its table."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import h5py
import numpy as np

from tfpipe.base.arrays import DType
from tfpipe.base.errors import DataError, listing, suggest
from tfpipe.sources.locations import Location
from tfpipe.sources.schema import MAX_NESTING, ColumnType

_NETCDF_PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"


def stored_type(dataset: h5py.Dataset) -> DType:
    """Its type, or an opaque one where NumPy has no equivalent, as for HDF5's times."""
    try:
        return dataset.dtype
    except (TypeError, ValueError):
        return np.dtype("V1")


class Stored(NamedTuple):
    """A column: the dataset at `path`, or the field of it that `fields` leads to."""

    path: str
    fields: tuple[str, ...]
    dataset: h5py.Dataset

    @property
    def full_name(self) -> str:
        return "/".join((self.path, *self.fields))

    @property
    def type(self) -> ColumnType | None:
        """The type that it is read as, or `None` for references and other opaque values."""
        dtype = stored_type(self.dataset)
        shape = self.dataset.shape[1:]
        depth = 0
        for name in self.fields:
            shape = shape + dtype.shape
            dtype = dtype.base[name]
        shape = shape + dtype.shape
        dtype = dtype.base
        if h5py.check_string_dtype(dtype):
            return ColumnType(np.dtype(object), shape)
        item = h5py.check_vlen_dtype(dtype)
        if item is not None:  # every axis then becomes a level of lists
            dtype = np.dtype(item)
            depth = len(shape) + 1
            shape = ()
        if dtype.kind not in "biufc":
            return None
        return ColumnType(np.dtype(dtype.newbyteorder("=").str), shape, depth)


def column_names(file: h5py.File, path: Location, group: str | None) -> tuple[list[str], list[str]]:
    """The short name of each column, and the longer ones that `find_columns` takes too."""
    base, stored = _below_group(file, path, [], group)
    full = [column.full_name for column in stored]
    # The whole path, that without its first slash, and that within the group.
    longer = [name[start:] for name in full for start in (0, 1, len(base) + 1)]
    shared = _shared_folders(full)
    return [name[len(shared) :] for name in full], longer


def _below_group(
    file: h5py.File, path: Location, wanted: Sequence[str] | None, group: str | None
) -> tuple[str, list[Stored]]:
    """The path of a group and all columns below it. Raises if a wanted one is a broken link."""
    base = "/" + (group or "").strip("/")
    if file.get(base) is None:
        groups = {column.full_name.rpartition("/")[0][1:] for column in walk(file, "", path, [])}
        raise DataError(f"{path} has no group {group!r}. {suggest(group, sorted(groups - {''}))}")
    base = base.rstrip("/")
    broken: list[str] = []
    stored = list(walk(file[base or "/"], base, path, broken))
    for link in broken:
        if wanted is None or any(f"/{name.strip('/')}/" in f"{link}/" for name in wanted):
            raise DataError(f"{path}: the link {link} leads nowhere. Restore its target.")
    if not stored:
        where = f" in {base}" if base else ""
        raise DataError(f"{path} holds no dataset with rows{where}.")
    return base, stored


def find_columns(
    file: h5py.File, path: Location, wanted: Sequence[str] | None, group: str | None
) -> dict[str, Stored]:
    """Choose the columns, named relative to the group, or as the caller spelt them."""
    base, stored = _below_group(file, path, wanted, group)
    # Dropping the folders that all columns share finds the only group or table by itself.
    shared = _shared_folders([column.full_name for column in stored])
    if wanted is None:
        chosen = {column.full_name[len(shared) :]: column for column in _on_record_axis(stored)}
    else:
        chosen = {}
        below = _by_folder(stored)
        for name in wanted:
            chosen |= _look_up(name, below, (f"{base}/", shared, "/"), path)
    lengths = {column.path: len(column.dataset) for column in chosen.values()}
    if len(set(lengths.values())) > 1:
        found = listing(f"{name} has {rows}" for name, rows in lengths.items())
        raise DataError(f"{path}: the datasets differ in rows ({found}). Name a group or columns.")
    return chosen


def _by_folder(stored: list[Stored]) -> dict[str, list[Stored]]:
    """The columns at or below each name, with the whole file under ""."""
    below: dict[str, list[Stored]] = {}
    for column in stored:
        for name in accumulate(column.full_name.split("/"), "{}/{}".format):
            below.setdefault(name, []).append(column)
    return below


def _look_up(
    name: str, below: dict[str, list[Stored]], prefixes: tuple[str, ...], path: Location
) -> dict[str, Stored]:
    """The columns at or below a name, with the first of the `prefixes` under which it exists."""
    for prefix in prefixes:
        full = prefix + name.strip("/")
        if full in below:
            return {name + column.full_name[len(full) :]: column for column in below[full]}
    names = [column.full_name[len(prefixes[1]) :] for column in below[""]]
    raise DataError(f"{path} has no column {name!r}. {suggest(name.strip('/'), names)}")


def _shared_folders(names: list[str]) -> str:
    shared = names[0].rpartition("/")[0] + "/"
    while not all(name.startswith(shared) for name in names):
        shared = shared[:-1].rpartition("/")[0] + "/"
    return shared


def walk(
    node: h5py.HLObject,
    name: str,
    path: Location,
    broken: list[str],
    above: tuple[h5py.Group, ...] = (),
) -> Iterator[Stored]:
    """Yield every column at or below a node, and note the links that lead nowhere."""
    if isinstance(node, h5py.Dataset):
        placeholder = node.is_scale and _NETCDF_PLACEHOLDER in str(node.attrs.get("NAME", ""))
        if node.shape and not placeholder:
            yield from (Stored(name, fields, node) for fields in _leaves(stored_type(node)))
    elif isinstance(node, h5py.Group) and node not in above:
        if len(above) > MAX_NESTING:
            raise DataError(f"{path}: {name} is nested deeper than the limit of {MAX_NESTING}.")
        for key in node:
            child = node.get(key)
            if child is None:
                broken.append(f"{name}/{key}")
            elif not key.startswith("_i_"):  # an index that PyTables keeps beside a table
                yield from walk(child, f"{name}/{key}", path, broken, (*above, node))


def _leaves(dtype: DType) -> list[tuple[str, ...]]:
    """The names that lead to each field of a compound type. A plain type is its own only field."""
    if not dtype.base.names:
        return [()]
    return [(name, *rest) for name in dtype.base.names for rest in _leaves(dtype.base[name])]


def _on_record_axis(stored: list[Stored]) -> list[Stored]:
    """Keep, if the file is NetCDF, the variables along the first dimension of the largest one."""
    largest = max(stored, key=lambda column: column.dataset.size).dataset
    if not len(largest.dims[0]) or "_Netcdf4Dimid" not in largest.dims[0][0].attrs:
        return stored
    axis = largest.dims[0][0]
    return [
        column
        for column in stored
        if column.dataset == axis or axis in column.dataset.dims[0].values()
    ]
