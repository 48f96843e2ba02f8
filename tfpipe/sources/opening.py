"""`open_source`: from whatever holds the data to one source."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array, ColumnLike
from tfpipe.base.errors import ConfigError, DataError, check_choice, listing
from tfpipe.sources import arrow_files, numpy_files, parquet, root
from tfpipe.sources.base import Source, entries_of
from tfpipe.sources.combined import ConcatenatedSource
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.csv.source import open_csv
from tfpipe.sources.formats import detect_format
from tfpipe.sources.hdf5.frames import describe_frames, open_frame
from tfpipe.sources.hdf5.source import Hdf5Source, describe_hdf5
from tfpipe.sources.hdf5.tfio import choose_engine
from tfpipe.sources.locations import Location
from tfpipe.sources.memory import ArraySource
from tfpipe.sources.paths import DataFile, Paths, find_files
from tfpipe.sources.schema import Entry, select_columns
from tfpipe.sources.text import COMPRESSIONS

# Files, a source or arrays by name. A structured array or a data frame is taken as well.
Tabular: TypeAlias = Paths | Source | Mapping[str, ColumnLike] | Array

ENGINES = ("auto", "h5py", "tfio")

_OPENERS = {
    "Arrow": arrow_files.open_arrow,
    "JSONL": arrow_files.open_jsonl,
    "NumPy": numpy_files.open_numpy,
}


def open_source(
    paths: Any,
    columns: Sequence[str] | None = None,
    *,
    group: str | None = None,
    engine: str = "auto",
    text: Collection[str] = (),
    csv: Mapping[str, object] | None = None,
) -> Source:
    """Open HDF5, Parquet, ROOT, CSV, Arrow, JSONL or NumPy files, or arrays, as one table.

    Args:
        paths: a file, folder, glob or URL, each in natural order; a list of them, in the order
            given; or a dict of arrays, a structured array or a data frame.
        columns: the columns to read, by default all.
        group: the HDF5 group or ROOT tree. It is found by itself when there is only one.
        engine: what reads HDF5: `"h5py"`, `"tfio"` or `"auto"`. The values are the same.
        text: CSV columns to read as text even if they look like numbers.
        csv: what is not to be guessed about a text table: its `separator`, its `decimal` mark, the
            lines to `skip`, whether it has a `header`, and the names of its `columns`.

    Example:
        source = open_source("runs/*.h5", ["pt", "eta"])
        source.take([7, 2, 7])["pt"]
    """
    check_choice("engine", engine, ENGINES)
    if isinstance(columns, str):
        columns = [columns]
    if columns is not None:
        columns = list(columns)
        if not columns or not all(isinstance(name, str) for name in columns):
            raise ConfigError(f"columns must be a list of one or more names, got {columns!r}.")
    if isinstance(paths, Source):
        if columns is not None or group is not None:
            raise ConfigError(f"{paths.name} is open already, so columns and group are fixed.")
        return paths
    if is_in_memory(paths):
        return _open_arrays(paths, columns)
    text = [text] if isinstance(text, str) else text
    return open_files(find_files(paths), columns, group, engine, text, csv)


def open_files(
    files: Sequence[DataFile],
    columns: Sequence[str] | None,
    group: str | None = None,
    engine: str = "auto",
    text: Collection[str] = (),
    csv: Mapping[str, object] | None = None,
) -> Source:
    """Open files that have been found already."""
    parts: list[Source] = []
    options = CsvOptions.checked(csv)
    for file, constants in zip(files, parquet.partition_columns(files), strict=True):
        path = file.path
        found = detect_format(file.path)
        if found not in ("HDF5", "ROOT") and group is not None:
            raise DataError(f"{path} is a {found} file, which has no group {group!r}.")
        if found == "HDF5":
            frame = open_frame(path, columns, group)
            parts.append(Hdf5Source(path, columns, group) if frame is None else frame)
        elif found == "ROOT":
            parts.append(root.RootSource(path, columns, group))
        elif found == "Parquet":
            parts.append(parquet.ParquetSource(path, columns, constants))
        elif found == "CSV":
            parts.append(open_csv(path, columns, text, options))
        elif found in _OPENERS:
            parts.append(_OPENERS[found](path, columns))
        else:
            raise DataError(f"{path} is {found}, which is read as gridded fields, not as a table.")
    in_hdf5 = {index: part for index, part in enumerate(parts) if isinstance(part, Hdf5Source)}
    if in_hdf5:
        engines = choose_engine(list(in_hdf5.values()), engine)
        for index, part in zip(in_hdf5, engines, strict=True):
            parts[index] = part
    # Text does not say whether 1 is an integer, so its files may differ in that.
    widen = any(isinstance(part, arrow_files.TableSource) for part in parts)
    return parts[0] if len(parts) == 1 else ConcatenatedSource(parts, widen)


def is_in_memory(table: object) -> bool:
    return isinstance(table, Mapping | np.ndarray) or hasattr(table, "columns")


def table_keys(table: Any) -> list[object]:
    if isinstance(table, np.ndarray):
        if not table.dtype.names:
            raise DataError("An array needs a column name: pass a dict such as {'x': array}.")
        return list(table.dtype.names)
    if isinstance(table, Mapping):
        return list(table)
    return list(getattr(table, "column_names", table.columns))


def _open_arrays(table: Any, columns: Sequence[str] | None) -> Source:
    keys = table_keys(table)
    named = {str(key): key for key in keys}
    if len(named) < len(keys):
        raise DataError(f"The table has columns of the same name: {listing(keys)}.")
    chosen = select_columns("The table", columns, named)
    return ArraySource({name: table[named[found]] for name, found in chosen.items()})


def describe(path: Location) -> tuple[str, list[Entry]]:
    """Return a file's format and all its columns, whether or not they form one table."""
    found = detect_format(path)
    if found == "HDF5":
        return found, describe_frames(path, describe_hdf5(path))
    if found == "Parquet":
        return found, parquet.describe(path)
    if found == "ROOT":
        return found, root.describe(path)
    with open_files([DataFile(path, {})], None) as source:
        return found, entries_of(source, COMPRESSIONS.get(path.suffix.lower(), "none"))
