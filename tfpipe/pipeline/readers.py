"""From positions of a stream to where its rows lie: in place, in a cache, or in windows."""

import warnings
from abc import ABC, abstractmethod

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, check_integer
from tfpipe.order.permutation import MAX_ROWS, shuffled_rows
from tfpipe.order.windows import BlockWindows, Window
from tfpipe.pipeline.cache import BlockCache, source_rows
from tfpipe.pipeline.gather import assemble
from tfpipe.sources.base import IndirectSource, Source
from tfpipe.sources.located import Piece


class Reader(ABC):
    """Endless passes over a source: shuffled by `key`, or in the stored order for `None`."""

    # Whether reads should come one at a time and in order, to make use of a window.
    sequential = False

    def __init__(self, source: Source, key: int | None) -> None:
        self._source = source
        self._key = key

    @abstractmethod
    def pieces(self, positions: Array) -> list[Piece]:
        """Locate the rows at these rising positions."""

    def row_numbers(self, positions: Array) -> Array:
        """The rows of the source that stand at these rising positions."""
        if self._key is None:
            return positions % len(self._source)
        return shuffled_rows(positions, len(self._source), self._key)


def choose_reader(source: Source, key: int | None, memory_budget: int) -> Reader:
    """Shuffle completely if the source has random access or fits the budget, else in windows."""
    if not 0 < len(source) <= MAX_ROWS:
        raise DataError(f"{source.name} has {len(source)} rows; a dataset needs 1 to 2**48.")
    budget_rows = check_integer("memory_budget", memory_budget, 1) // source.row_bytes
    if isinstance(source, IndirectSource):
        return _IndirectReader(source, key, memory_budget)
    if source.in_memory:
        return _DirectReader(source, key)
    if len(source) <= budget_rows:
        return _CachedReader(source, key)
    if source.random_access and key is not None:
        _warn_of_random_reads(source)
        return _DirectReader(source, key)
    _warn_of_large_blocks(source, memory_budget)
    return _WindowReader(source, key, budget_rows // 2)  # the next window is decoded meanwhile


class _DirectReader(Reader):
    """Locates each row where the source has it, in memory or in a mapped file."""

    def pieces(self, positions: Array) -> list[Piece]:
        return self._source.locate(self.row_numbers(positions))


class _CachedReader(Reader):
    """Decodes the whole source on first use."""

    def __init__(self, source: Source, key: int | None) -> None:
        super().__init__(source, key)
        self._cache = BlockCache(source)
        self._whole = Window(range(len(source.block_edges) - 1), len(source), None)

    def pieces(self, positions: Array) -> list[Piece]:
        rows = self.row_numbers(positions)
        return [Piece.whole(self._cache.get(self._whole, self._whole).locate(rows, rows))]


class _WindowReader(Reader):
    """Decodes one window of blocks after another, and shuffles the rows within each."""

    sequential = True

    def __init__(self, source: Source, key: int | None, window_rows: int) -> None:
        super().__init__(source, key)
        self._cache = BlockCache(source)
        self._windows = BlockWindows(source.block_edges, window_rows, key)

    def pieces(self, positions: Array) -> list[Piece]:
        pieces = []
        done = 0
        for window, offsets, upcoming in self._windows.locate(positions):
            columns = self._cache.get(window, upcoming).locate(offsets, window.rows(offsets))
            places = slice(done, done + len(offsets))
            done = done + len(offsets)
            if done < len(positions):  # or a third window would be alive while the next is decoded
                columns = dict(assemble(self._source.schema, len(offsets), [Piece.whole(columns)]))
            pieces.append(Piece(places, columns))
        return pieces

    def row_numbers(self, positions: Array) -> Array:
        by_window = [
            source_rows(self._source, window, window.rows(offsets))
            for window, offsets, _ in self._windows.locate(positions)
        ]
        return np.concatenate(by_window)


class _IndirectReader(Reader):
    """Shuffles and caches the index of a source, and leaves the rows where they are."""

    def __init__(self, source: IndirectSource, key: int | None, memory_budget: int) -> None:
        super().__init__(source, key)
        self._index = choose_reader(source.index, key, memory_budget)
        self._resolve = source.resolve
        self.sequential = self._index.sequential

    def pieces(self, positions: Array) -> list[Piece]:
        entries = self._index.pieces(positions)
        return [Piece(piece.places, self._resolve(piece.columns)) for piece in entries]

    def row_numbers(self, positions: Array) -> Array:
        return self._index.row_numbers(positions)


def _warn_of_random_reads(source: Source) -> None:
    warnings.warn(
        f"{source.name} exceeds memory_budget and {source.engine} cannot map it, so shuffling will "
        "read it over and over. Use engine='h5py', which gives the same rows.",
        stacklevel=5,
    )


def _warn_of_large_blocks(source: Source, memory_budget: int) -> None:
    block_bytes = int(np.diff(source.block_edges).max()) * source.row_bytes
    if 4 * block_bytes > memory_budget:
        warnings.warn(
            f"{source.name} is stored in blocks of {block_bytes} bytes, too large to mix within a "
            f"memory_budget of {memory_budget}. Raise it, or write smaller chunks or row groups.",
            stacklevel=5,
        )
