"""A Parquet file as a source, read through pyarrow one row group at a time."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError
from tfpipe.sources.arrow import leaves
from tfpipe.sources.base import Source
from tfpipe.sources.handles import Handle, reading
from tfpipe.sources.paths import DataFile
from tfpipe.sources.schema import ColumnType, Entry, select_columns
from tfpipe.sources.threads import in_decoding_thread

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetSource(Source):
    """`constants` are the columns that the file's `key=value` folders stand for, one value each."""

    def __init__(self, path: Path, columns: Sequence[str] | None, constants: Columns) -> None:
        self._handle = Handle(path, lambda path: pa.OSFile(str(path)))
        with reading(path):
            file = pq.ParquetFile(self._handle.get())
            self._metadata = file.metadata
            stored = _leaf_types(file.schema_arrow, path)
        self._constants = {name: value for name, value in constants.items() if name not in stored}
        self._names = select_columns(path, columns, [*stored, *self._constants])
        # Reading `a.b` alone skips the other fields of a struct; below a list, all are read.
        paths = {self._metadata.schema.column(i).path for i in range(self._metadata.num_columns)}
        present = [name for name in self._names.values() if name in stored]
        self._to_read = list({name if name in paths else stored[name][0]: 0 for name in present})
        with_nulls = _columns_with_nulls(self._metadata, set(present))
        types = {name: ColumnType.of(value) for name, value in self._constants.items()}
        types |= {name: replace(stored[name][1], has_nulls=name in with_nulls) for name in present}
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._edges = np.cumsum([0, *(group.num_rows for group in groups)])
        schema = {name: types[found] for name, found in self._names.items()}
        super().__init__(str(path), int(self._edges[-1]), schema, "pyarrow")

    def read(self, start: int, stop: int) -> Columns:
        first, last = np.searchsorted(self._edges, [start, stop - 1], "right") - 1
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
            named = zip(table.column_names, table.columns, strict=True)
            found = {leaf: column for pair in named for leaf, column in leaves(*pair)}
        for name, value in self._constants.items():
            found[name] = value[np.zeros(stop - start, int)]
        return {name: found[stored] for name, stored in self._names.items()}

    def stored_edges(self) -> Array:
        return self._edges

    def close(self) -> None:
        self._handle.close()


def _leaf_types(schema: pa.Schema, path: Path) -> dict[str, tuple[str, ColumnType]]:
    """For each column, the top-level field that holds it and its type."""
    found = {}
    for field in schema:
        for name, column in leaves(field.name, pa.nulls(0, field.type)):
            if name in found:
                raise DataError(f"{path} has two columns named {name!r}. Rename one.")
            found[name] = (field.name, ColumnType.of(column))
    return found


def _columns_with_nulls(metadata: pq.FileMetaData, names: set[str]) -> set[str]:
    """Flat columns whose statistics count nulls. Below a list, they count empty lists too."""
    paths = {index: metadata.schema.column(index).path for index in range(metadata.num_columns)}
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]

    def counts_nulls(index: int) -> bool:
        statistics = (group.column(index).statistics for group in groups)
        return any(found is not None and found.null_count for found in statistics)

    return {path for index, path in paths.items() if path in names and counts_nulls(index)}


def partition_columns(files: Sequence[DataFile]) -> list[Columns]:
    """Each file's `key=value` folders as one-row columns: integers if all are, else text."""
    tables: list[Columns] = [{} for _ in files]
    for key in {key: 0 for file in files for key in file.partition}:
        texts = [file.partition.get(key) for file in files]
        cells = [None if text == _NULL_PARTITION else text for text in texts]
        whole = all(cell is None or re.fullmatch(r"-?[0-9]{1,18}", cell) for cell in cells)
        values = pa.array(cells, pa.string()).cast(pa.int64() if whole else pa.string())
        for index, table in enumerate(tables):
            if texts[index] is not None:
                table.update(leaves(key, values.slice(index, 1)))
    return tables


def column_names(path: Path) -> list[str]:
    with reading(path):
        return list(_leaf_types(pq.read_schema(path), path))


def describe(path: Path) -> list[Entry]:
    """List every column of the file."""
    with reading(path), pq.ParquetFile(path) as file:
        metadata, types = file.metadata, _leaf_types(file.schema_arrow, path)
        codecs = ["none"] * len(types)
        if metadata.num_row_groups:
            codecs = [
                metadata.row_group(0).column(i).compression.lower() for i in range(len(types))
            ]
    return [
        Entry("", name, str(type_), metadata.num_rows, codec.replace("uncompressed", "none"))
        for (name, (_, type_)), codec in zip(types.items(), codecs, strict=True)
    ]
