"""A Parquet file as a source, read through pyarrow one row group at a time."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfpipe.base.arrays import Array, Columns
from tfpipe.sources.arrow import Leaf, leaf_types, leaves, table_columns
from tfpipe.sources.base import Source, entries_of, touched_blocks
from tfpipe.sources.frame_index import ROW_NUMBER, FrameIndex
from tfpipe.sources.handles import Handle, reading
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import DataFile
from tfpipe.sources.schema import ColumnType, Entry
from tfpipe.sources.threads import in_decoding_thread

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _open_file(path: Location) -> pa.NativeFile:
    return pa.OSFile(str(path)) if isinstance(path, Path) else pa.PythonFile(path.open(), "r")


class ParquetSource(Source):
    """Reads the chosen columns of a Parquet file.

    `constants` are the columns that the file's `key=value` folders stand for, one value each.
    """

    def __init__(self, path: Location, columns: Sequence[str] | None, constants: Columns) -> None:
        """Read the footer, and choose the columns."""
        self._handle = Handle(path, _open_file)
        with reading(path):
            file = pq.ParquetFile(self._handle.get())
            self._metadata = file.metadata
            arrow_schema = file.schema_arrow
            stored = leaf_types(arrow_schema, path)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._edges = np.cumsum([0, *(group.num_rows for group in groups)])
        rows = int(self._edges[-1])
        self._index = FrameIndex(arrow_schema, rows)
        self._constants = {name: value for name, value in constants.items() if name not in stored}
        self._names = self._index.select(path, columns, [*stored, *self._constants])
        present = {name: stored[name] for name in self._names.values() if name in stored}
        self._to_read = _fields_to_read(self._metadata, present)
        super().__init__(str(path), rows, self._schema_of(present, rows), "pyarrow")

    def _schema_of(self, present: dict[str, Leaf], rows: int) -> dict[str, ColumnType]:
        """The type of each chosen column, with what the file's statistics say of its nulls."""
        types = {name: ColumnType.of(value) for name, value in self._constants.items()}
        types |= {name: leaf.type for name, leaf in present.items()}
        for name, nulls in _null_counts(self._metadata, set(present)).items():
            is_void = types[name].is_void or 0 < nulls == rows
            types[name] = replace(types[name], has_nulls=nulls > 0, is_void=is_void)
        return {name: types.get(found, ROW_NUMBER) for name, found in self._names.items()}

    def read(self, start: int, stop: int) -> Columns:
        first, last = touched_blocks(self._edges, start, stop)
        with reading(self.name, (start, stop)):
            # A reader serves one thread; the descriptor and the parsed footer are shared.
            file = pq.ParquetFile(
                self._handle.get(),
                metadata=self._metadata,
                pre_buffer=False,  # or the packed row group is held beside the decoded one
                page_checksum_verification=True,
            )
            table = file.read_row_groups(
                range(first, last + 1), self._to_read, use_threads=not in_decoding_thread()
            )
            table = table.slice(start - self._edges[first], stop - start)
            found = table_columns(table)
            self._handle.check_remote()
        for name, value in self._constants.items():
            found[name] = value[np.zeros(stop - start, int)]
        found |= self._index.read(start, stop)
        return {name: found[stored] for name, stored in self._names.items()}

    def stored_edges(self) -> Array:
        return self._edges

    def close(self) -> None:
        self._handle.close()


def _fields_to_read(metadata: pq.FileMetaData, columns: dict[str, Leaf]) -> list[str]:
    """What to ask pyarrow for.

    Reading `a.b` alone skips the other fields of a struct; below a list, all are read.
    """
    paths = {metadata.schema.column(index).path for index in range(metadata.num_columns)}
    fields = (name if name in paths else leaf.holder for name, leaf in columns.items())
    return list(dict.fromkeys(fields))


def _null_counts(metadata: pq.FileMetaData, names: set[str]) -> dict[str, int]:
    """Count the nulls of flat columns by their statistics.

    Below a list, those count empty lists too.
    """
    paths = {index: metadata.schema.column(index).path for index in range(metadata.num_columns)}
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]

    def count(index: int) -> int:
        statistics = (group.column(index).statistics for group in groups)
        return sum(found.null_count or 0 for found in statistics if found is not None)

    return {path: count(index) for index, path in paths.items() if path in names}


def partition_columns(files: Sequence[DataFile]) -> list[Columns]:
    """Each file's `key=value` folders as one-row columns: integers if all are, else text."""
    tables: list[Columns] = [{} for _ in files]
    keys = dict.fromkeys(key for file in files for key in file.partition)
    for key in keys:
        texts = [file.partition.get(key) for file in files]
        cells = [None if text == _NULL_PARTITION else text for text in texts]
        whole = all(cell is None or re.fullmatch(r"-?[0-9]{1,18}", cell) for cell in cells)
        values = pa.array(cells, pa.string()).cast(pa.int64() if whole else pa.string())
        for index, table in enumerate(tables):
            if texts[index] is not None:
                table.update(leaves(key, values.slice(index, 1)))
    return tables


def column_names(path: Location) -> tuple[list[str], list[str]]:
    """The columns, and the names that can only be asked for."""
    with reading(path), _open_file(path) as opened:
        file = pq.ParquetFile(opened)
        stored = list(leaf_types(file.schema_arrow, path))
        index = FrameIndex(file.schema_arrow, file.metadata.num_rows)
        return list(index.select(path, None, stored)), stored


def describe(path: Location) -> list[Entry]:
    """List every column of the file."""
    with reading(path), _open_file(path) as opened:
        metadata = pq.read_metadata(opened)
    has_values = metadata.num_row_groups and metadata.num_columns
    codec = metadata.row_group(0).column(0).compression.lower() if has_values else "none"
    with ParquetSource(path, None, {}) as source:
        return entries_of(source, codec.replace("uncompressed", "none"))
