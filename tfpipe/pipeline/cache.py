"""Decoded blocks held in memory, so that each is decoded about once per pass."""

import threading
from concurrent.futures import Future

import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Column, Columns, Jagged
from tfpipe.base.errors import DataError
from tfpipe.base.recycling import Recycler
from tfpipe.order.windows import Window
from tfpipe.sources.base import Source
from tfpipe.sources.located import LazyColumns, locate_all
from tfpipe.sources.threads import parallel_map

_NARROW_BYTES = 16
_MANY_COLUMNS = 4


class DecodedBlocks:
    """Some blocks of a source, end to end. A damaged block fails only the reads that touch it."""

    def __init__(self, source: Source, window: Window, recycler: Recycler) -> None:
        blocks = window.blocks
        firsts, self._edges = _firsts_and_edges(source, window)
        self._errors: dict[int, str] = {}
        # Plain columns are filled in place, so that the blocks and their join never coexist.
        flat = {
            name: column
            for name, column in source.blank().items()
            if not isinstance(column, Jagged)
        }
        plain = arrays.allocate_table(window.size, flat, recycler.allocate_bytes)

        def decode(index: int) -> Columns:
            start, stop = self._edges[index : index + 2].tolist()
            first = int(firsts[index])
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
        self._shuffled = self._shuffle_narrow_columns(plain, window)

    def _shuffle_narrow_columns(self, plain: dict[str, Array], window: Window) -> dict[str, Array]:
        """Put the narrow columns in the window's order, in place, if there are many of them.

        Picking single numbers misses the processor's cache every time. Shuffling one whole column
        after another stays within it, and is four times faster.
        """
        narrow = {
            name: column
            for name, column in plain.items()
            if self._columns[name] is column and column[:1].nbytes <= _NARROW_BYTES
        }
        if window.key is None or len(narrow) < _MANY_COLUMNS:
            return {}
        order = window.rows(np.arange(window.size))

        def shuffle(column: Array) -> Array:
            return column.copy().take(order, axis=0, out=column, mode="wrap")

        parallel_map(shuffle, list(narrow.values()))
        return narrow

    def locate(self, offsets: Array, rows: Array) -> LazyColumns:
        """The rows at these offsets of the window, which are these rows of the joined blocks."""
        for index, message in sorted(self._errors.items()):
            if ((rows >= self._edges[index]) & (rows < self._edges[index + 1])).any():
                raise DataError(message)
        others = {
            name: column for name, column in self._columns.items() if name not in self._shuffled
        }
        return locate_all(others, rows) | self._in_stream_order(offsets)

    def _in_stream_order(self, offsets: Array) -> LazyColumns:
        if offsets[-1] - offsets[0] >= len(offsets):  # a shard's offsets have gaps
            return locate_all(dict(self._shuffled), offsets)
        return {
            name: column[offsets[0] : offsets[-1] + 1] for name, column in self._shuffled.items()
        }


def _firsts_and_edges(source: Source, window: Window) -> tuple[Array, Array]:
    """Where each block starts in the source, and the edges of the blocks in the window."""
    blocks = np.array(window.blocks)
    firsts = source.block_edges[blocks]
    sizes = source.block_edges[blocks + 1] - firsts
    return firsts, np.append(0, np.cumsum(sizes))


def source_rows(source: Source, window: Window, rows: Array) -> Array:
    """Translate rows of a window's joined blocks to rows of the source."""
    firsts, edges = _firsts_and_edges(source, window)
    index = np.searchsorted(edges, rows, "right") - 1
    return rows - edges[index] + firsts[index]


class BlockCache:
    """Holds the window in use, and decodes the next one in the background."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._recycler = Recycler(spare=1)
        self._lock = threading.Lock()
        self._held: dict[Window, Future[DecodedBlocks]] = {}

    def get(self, window: Window, upcoming: Window) -> DecodedBlocks:
        """Return a window decoded, start on the `upcoming` one, and drop all others."""
        with self._lock:
            self._held = {
                key: future for key, future in self._held.items() if key in (window, upcoming)
            }
            if window not in self._held:
                self._held[window] = Future()
                self._decode(window, self._held[window])
                if window == upcoming:  # it holds every row, so the files need not stay open
                    self._source.close()
            decoded = self._held[window].result()
            if upcoming not in self._held:
                self._held[upcoming] = Future()
                arguments = (upcoming, self._held[upcoming])
                try:
                    threading.Thread(target=self._decode, args=arguments).start()
                except RuntimeError:  # Python is exiting and starts no more threads
                    del self._held[upcoming]
        return decoded

    def _decode(self, window: Window, result: Future[DecodedBlocks]) -> None:
        try:
            result.set_result(DecodedBlocks(self._source, window, self._recycler))
        except BaseException as error:
            result.set_exception(error)
