"""`open_source`: from whatever holds the data to one source."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array, ColumnLike
from tfpipe.base.errors import ConfigError, DataError, check_choice, listing
from tfpipe.sources import parquet, root
from tfpipe.sources.base import Source
from tfpipe.sources.combined import ConcatenatedSource
from tfpipe.sources.csv.source import CsvSource, describe_csv
from tfpipe.sources.hdf5.source import Hdf5Source, describe_hdf5
from tfpipe.sources.hdf5.tfio import choose_engine
from tfpipe.sources.memory import ArraySource
from tfpipe.sources.paths import DataFile, Paths, detect_format, find_files
from tfpipe.sources.schema import Entry, select_columns

# Files, a source or arrays by name. A structured array or a data frame is taken as well.
Tabular: TypeAlias = Paths | Source | Mapping[str, ColumnLike] | Array

ENGINES = ("auto", "h5py", "tfio")

_DESCRIBERS = {
    "HDF5": describe_hdf5,
    "Parquet": parquet.describe,
    "ROOT": root.describe,
    "CSV": describe_csv,
}


def open_source(
    paths: Any,
    columns: Sequence[str] | None = None,
    *,
    group: str | None = None,
    engine: str = "auto",
    text: Collection[str] = (),
) -> Source:
    """Open HDF5, Parquet, ROOT or CSV files, or arrays in memory, as one table.

    Args:
        paths: a file, folder or glob, each in natural order; a list of them, in the order given;
            or a dict of arrays, a structured array or a data frame.
        columns: the columns to read, by default all.
        group: the HDF5 group or ROOT tree. It is found by itself when there is only one.
        engine: what reads HDF5: `"h5py"`, `"tfio"` or `"auto"`. The values are the same.
        text: CSV columns to read as text even if they look like numbers.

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
    return open_files(find_files(paths), columns, group, engine, text)


def open_files(
    files: Sequence[DataFile],
    columns: Sequence[str] | None,
    group: str | None = None,
    engine: str = "auto",
    text: Collection[str] = (),
) -> Source:
    """Open files that have been found already."""
    parts: list[Source] = []
    for file, constants in zip(files, parquet.partition_columns(files), strict=True):
        found = detect_format(file.path)
        if found in ("Parquet", "CSV") and group is not None:
            raise DataError(f"{file.path} is a {found} file, which has no group {group!r}.")
        if found == "HDF5":
            parts.append(Hdf5Source(file.path, columns, group))
        elif found == "ROOT":
            parts.append(root.RootSource(file.path, columns, group))
        elif found == "Parquet":
            parts.append(parquet.ParquetSource(file.path, columns, constants))
        else:
            parts.append(CsvSource(file.path, columns, [text] if isinstance(text, str) else text))
    in_hdf5 = {index: part for index, part in enumerate(parts) if isinstance(part, Hdf5Source)}
    if in_hdf5:
        engines = choose_engine(list(in_hdf5.values()), engine)
        for index, part in zip(in_hdf5, engines, strict=True):
            parts[index] = part
    if len(parts) == 1:
        return parts[0]
    # Text does not say whether 1 is an integer, so CSV files may differ in that.
    return ConcatenatedSource(parts, widen=any(isinstance(part, CsvSource) for part in parts))


def is_in_memory(table: object) -> bool:
    return isinstance(table, Mapping | np.ndarray) or hasattr(table, "columns")


def table_keys(table: Any) -> list[object]:
    if isinstance(table, np.ndarray):
        if not table.dtype.names:
            raise DataError("An array needs a column name: pass a dict such as {'x': array}.")
        return list(table.dtype.names)
    return list(
        table if isinstance(table, Mapping) else getattr(table, "column_names", table.columns)
    )


def _open_arrays(table: Any, columns: Sequence[str] | None) -> Source:
    keys = table_keys(table)
    named = {str(key): key for key in keys}
    if len(named) < len(keys):
        raise DataError(f"The table has columns of the same name: {listing(keys)}.")
    chosen = select_columns("The table", columns, named)
    return ArraySource({name: table[named[found]] for name, found in chosen.items()})


def describe(path: Path) -> tuple[str, list[Entry]]:
    """Return a file's format and all its columns, whether or not they form one table."""
    found = detect_format(path)
    return found, _DESCRIBERS[found](path)
