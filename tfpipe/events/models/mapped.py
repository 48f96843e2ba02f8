"""The preprocessed events of a process as memory maps. Their chunks are stored uncompressed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.pipeline.gather import copied
from tfpipe.sources.base import BLOCK_BYTES, coarsen, regular_edges
from tfpipe.sources.handles import map_file, reading
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.hdf5.storage import chunk_offsets
from tfpipe.sources.located import Located
from tfpipe.sources.schema import ColumnType


class MappedEvents:
    """The columns of any rows, but for spectators, at a cost that ignores the number of files.

    `block_edges` are those of the files as a source, and so decide the windows of a stream.
    """

    def __init__(
        self, paths: Sequence[Path], inputs: int, truths: int, has_training_selection: bool
    ) -> None:
        """Map the files, and note the address of every chunk of every column."""
        self.schema = {
            "features": ColumnType(np.dtype(np.float32), (inputs,)),
            "weight": ColumnType(np.dtype(np.float64)),
            "event_id": ColumnType(np.dtype(np.int64)),  # an unsigned one is hashed by its bits
        }
        self.row_bytes = sum(type_.row_bytes for type_ in self.schema.values())
        if has_training_selection:
            self.schema["trainable"] = ColumnType(np.dtype(np.bool_))
        if truths:
            self.schema["truths"] = ColumnType(np.dtype(np.float64), (truths,))
        self._maps: list[Array] = []
        chunk_starts = []
        block_starts = []
        addresses = []
        total = 0
        for path in paths:
            rows, chunk_rows, offsets = self._find_chunks(path)
            if not rows:
                continue
            mapped = map_file(path)
            self._maps.append(mapped)
            chunk_edges = regular_edges(rows, chunk_rows)
            block_edges = coarsen(chunk_edges, BLOCK_BYTES // self.row_bytes)
            chunk_starts.append(total + chunk_edges[:-1])
            block_starts.append(total + block_edges[:-1])
            addresses.append(offsets + mapped.ctypes.data)
            total += rows
        self._chunk_starts = np.concatenate(chunk_starts)
        self._addresses = dict(zip(self.schema, np.hstack(addresses), strict=True))
        self.block_edges = np.append(np.concatenate(block_starts), total)

    def __len__(self) -> int:
        return int(self.block_edges[-1])

    def addresses(self, name: str, rows: Array) -> Array:
        """Where a column's values of these rows lie in memory."""
        chunks = np.searchsorted(self._chunk_starts, rows, "right") - 1
        within = rows - self._chunk_starts[chunks]
        return self._addresses[name][chunks] + within * self.schema[name].row_bytes

    def at(self, name: str, addresses: Array) -> Located:
        return Located.at_addresses(self.schema[name], addresses, self._maps)

    def take(self, name: str, rows: Array) -> Array:
        return np.asarray(copied(self.at(name, self.addresses(name, rows))))

    def _find_chunks(self, path: Path) -> tuple[int, int, Array]:
        """A file's rows, the rows of a chunk, and for each column the offsets of its chunks."""
        with open_hdf5(path) as file, reading(path):
            datasets = [file[name] for name in self.schema]
            rows = len(datasets[0])
            chunk_shape = datasets[0].chunks
            chunk_rows = chunk_shape[0] if chunk_shape else 0
            found = [
                chunk_offsets(dataset, (rows, *type_.shape), chunk_rows, type_.dtype.itemsize)
                for dataset, type_ in zip(datasets, self.schema.values(), strict=True)
            ]
        if any(offsets is None for offsets in found):
            raise DataError(f"{path} is not as Preprocess wrote it. Delete it, and run again.")
        return rows, chunk_rows, np.array(found)
