"""Sources that are Arrow tables: Feather and Arrow files, JSON lines, and parsed text."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tfpipe.base.arrays import Array, Columns
from tfpipe.sources.arrow import leaf_types, table_columns
from tfpipe.sources.base import Source, touched_blocks
from tfpipe.sources.frame_index import ROW_NUMBER, FrameIndex
from tfpipe.sources.handles import map_file, reading
from tfpipe.sources.locations import Location
from tfpipe.sources.schema import select_columns
from tfpipe.sources.text import open_text

_JSON_BLOCK = 2**25


class TableSource(Source):
    """A table in memory or in a memory map."""

    def __init__(self, name: str, table: pa.Table, columns: Sequence[str] | None = None) -> None:
        stored = leaf_types(table.schema, name)
        self._names = select_columns(name, columns, stored)
        chosen = {name: stored[found] for name, found in self._names.items()}
        self._table = table.select(list(dict.fromkeys(leaf.holder for leaf in chosen.values())))
        schema = {
            key: replace(leaf.type, has_nulls=table[leaf.holder].null_count > 0)
            for key, leaf in chosen.items()
        }
        super().__init__(name, table.num_rows, schema, "pyarrow")

    def read(self, start: int, stop: int) -> Columns:
        found = table_columns(self._table.slice(start, stop - start))
        return {name: found[stored] for name, stored in self._names.items()}


class _BatchSource(Source):
    """Decodes the record batches that a read touches, and only their chosen columns."""

    def __init__(self, path: Location, columns: Sequence[str] | None) -> None:
        content = pa.py_buffer(map_file(path)) if isinstance(path, Path) else path.open()
        first = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(included_fields=[0]))
        sizes = (first.get_batch(index).num_rows for index in range(first.num_record_batches))
        self._edges = np.cumsum([0, *sizes])
        whole = pa.ipc.open_file(content).schema
        stored = leaf_types(whole, path)
        self._index = FrameIndex(whole, int(self._edges[-1]))
        self._names = self._index.select(path, columns, list(stored))
        holders = (stored[name].holder for name in self._names.values() if name in stored)
        fields = set(map(whole.get_field_index, holders))
        options = pa.ipc.IpcReadOptions(included_fields=sorted(fields))
        self._reader = pa.ipc.open_file(content, options=options)
        self._lock = threading.Lock()
        schema = {
            name: stored[found].type if found in stored else ROW_NUMBER
            for name, found in self._names.items()
        }
        super().__init__(str(path), int(self._edges[-1]), schema, "pyarrow")

    def read(self, start: int, stop: int) -> Columns:
        first, last = touched_blocks(self._edges, start, stop)
        with reading(self.name, (start, stop)), self._lock:
            table = pa.Table.from_batches(map(self._reader.get_batch, range(first, last + 1)))
        found = table_columns(table.slice(start - self._edges[first], stop - start))
        found |= self._index.read(start, stop)
        return {name: found[stored] for name, stored in self._names.items()}

    def stored_edges(self) -> Array:
        return self._edges


def open_arrow(path: Location, columns: Sequence[str] | None) -> Source:
    with reading(path):
        with path.open("rb") as file:
            if file.read(6) == b"ARROW1":
                return _BatchSource(path, columns)
        # The stream format, in which Hugging Face keeps its data sets, has no table of contents.
        content = pa.py_buffer(map_file(path)) if isinstance(path, Path) else path.open()
        return TableSource(str(path), pa.ipc.open_stream(content).read_all(), columns)


def open_jsonl(path: Location, columns: Sequence[str] | None) -> Source:
    from pyarrow import json

    with reading(path), open_text(path) as file:
        content = pa.BufferReader(file.read().encode())
        table = json.read_json(content, json.ReadOptions(block_size=_JSON_BLOCK))
    return TableSource(str(path), table, columns)
