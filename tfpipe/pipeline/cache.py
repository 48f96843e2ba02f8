"""Decoded blocks held in memory, so that each is decoded about once per pass."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from tfpipe import arrays
from tfpipe.arrays import Array, Column, Columns
from tfpipe.errors import DataError
from tfpipe.sources.base import Source
from tfpipe.sources.threads import parallel_map


class DecodedBlocks:
    """Some blocks of a source, end to end. A damaged block fails only the reads that touch it."""

    def __init__(self, source: Source, blocks: Sequence[int]) -> None:
        self._firsts = source.block_edges[list(blocks)]
        self._edges = np.append(0, np.cumsum(np.diff(source.block_edges)[list(blocks)]))
        # From rows of these blocks to rows of the source, without keeping the blocks alive.
        self.numbering = partial(_source_rows, self._edges, self._firsts)
        self._errors: dict[int, str] = {}
        # Plain columns are filled in place, so that the blocks and their join never coexist.
        plain = {
            name: arrays.allocate((int(self._edges[-1]), *type_.shape), type_.dtype)
            for name, type_ in source.schema.items()
            if not type_.depth
        }

        def decode(index: int) -> Columns:
            start, stop = self._edges[index : index + 2].tolist()
            first = int(self._firsts[index])
            try:
                table = source.read(first, first + stop - start)
            except DataError as error:
                self._errors[index] = str(error)
                table = {name: type_.blank(stop - start) for name, type_ in source.schema.items()}
            for name, column in plain.items():
                values = table[name]
                column[start:stop] = values
                if not np.ma.isMaskedArray(values):
                    table[name] = column[start:stop]
            return table

        tables = parallel_map(decode, range(len(blocks)))

        def joined(name: str) -> Column:
            pieces = [table[name] for table in tables]
            is_plain = name in plain and not any(map(np.ma.isMaskedArray, pieces))
            return plain[name] if is_plain else arrays.concatenate(pieces)

        self._columns = {name: joined(name) for name in source.schema}

    def gather(self, rows: Array) -> Columns:
        for index, message in sorted(self._errors.items()):
            if ((rows >= self._edges[index]) & (rows < self._edges[index + 1])).any():
                raise DataError(message)
        return {name: arrays.take(column, rows) for name, column in self._columns.items()}


def _source_rows(edges: Array, firsts: Array, rows: Array) -> Array:
    index = np.searchsorted(edges, rows, "right") - 1
    return rows - edges[index] + firsts[index]


class BlockCache:
    """Holds the blocks in use, and decodes those that come next in the background."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._held: dict[Sequence[int], Future[DecodedBlocks]] = {}

    def get(self, blocks: Sequence[int], upcoming: Sequence[int]) -> DecodedBlocks:
        with self._lock:
            self._held = {key: own for key, own in self._held.items() if key in (blocks, upcoming)}
            if blocks not in self._held:
                self._decode(blocks, self._held.setdefault(blocks, Future()))
            decoded = self._held[blocks].result()
            if upcoming not in self._held:
                arguments = (upcoming, self._held.setdefault(upcoming, Future()))
                try:
                    threading.Thread(target=self._decode, args=arguments).start()
                except RuntimeError:  # Python is exiting and starts no more threads
                    del self._held[upcoming]
        return decoded

    def _decode(self, blocks: Sequence[int], result: Future[DecodedBlocks]) -> None:
        try:
            result.set_result(DecodedBlocks(self._source, blocks))
        except BaseException as error:
            result.set_exception(error)
