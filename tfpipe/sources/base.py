"""What every source offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError
from tfpipe.sources.located import LazyColumns, Piece
from tfpipe.sources.schema import ColumnType, Entry
from tfpipe.sources.threads import parallel_map

DEFAULT_MEMORY_BUDGET = 2**30

# Large enough to hide the Python call per block, small enough that a window holds hundreds.
BLOCK_BYTES = 2**19


class Source(ABC):
    """A table that returns whole columns for an array of row numbers. Get one from `open_source`.

    A column is a NumPy array with the rows on axis 0, or a `Jagged`. Text is an array of `str`
    objects. Values that are null come as a `numpy.ma.MaskedArray`.

    Attributes:
        name: the file or files, for messages.
        schema: the type of each column.
        engine: the library that reads the values.

    Example:
        with open_source("events.h5", ["pt"]) as source:
            pt = source.take(np.arange(len(source)))["pt"]
    """

    # Whether the stored layout lets any row be read alone. It decides how rows are shuffled, so
    # it must not depend on the engine.
    random_access = False
    # Whether `take` reads memory or a memory map, which makes a cache pointless.
    in_memory = False

    def __init__(self, name: str, rows: int, schema: dict[str, ColumnType], engine: str) -> None:
        self.name = name
        self.schema = schema
        self.engine = engine
        self._rows = rows

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"<Source {self.name}: {len(self)} rows, {len(self.schema)} columns, {self.engine}>"

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return list(self.schema)

    def take(self, indices: ArrayLike) -> Columns:
        """Return a copy of these rows of every column. They may come in any order, and repeat."""
        rows = np.asarray(indices)
        if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
            raise DataError(
                f"{self.name}: indices must be a list of row numbers, got {rows.dtype} of shape "
                f"{rows.shape}."
            )
        if not len(rows):
            return self.blank()
        if rows.min() < 0 or rows.max() >= len(self):
            outside = rows[(rows < 0) | (rows >= len(self))][0]
            raise DataError(f"{self.name} has {len(self)} rows, so there is no row {outside}.")
        return self.gather(rows.astype(np.int64, copy=False))

    def close(self) -> None:  # noqa: B027
        """Close the files now and not when the source is collected. A later read reopens them."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Columns:
        """Return a non-empty range of rows, possibly as read-only views."""

    def gather(self, rows: Array) -> Columns:
        """Return a copy of rows as `take` does, but without checking their numbers."""
        return self.gather_by_blocks(rows, self.block_edges)

    def gather_by_blocks(self, rows: Array, edges: Array) -> Columns:
        """Gather rows with one read in each block that holds any."""
        groups = group_by_edges(rows, edges)

        def pick(group: tuple[int, Array]) -> Columns:
            _, places = group
            picked = rows[places]
            block = self.read(int(picked.min()), int(picked.max()) + 1)
            return arrays.take_table(block, picked - picked.min())

        return merge_tables(parallel_map(pick, groups), [places for _, places in groups])

    def locate(self, rows: Array) -> list[Piece]:
        """Choose rows as `gather` does, but leave it to the caller to copy those in memory."""
        return [Piece.whole(self.gather(rows))]

    def blank(self) -> Columns:
        """A table of this schema with no rows."""
        return {name: type_.blank() for name, type_ in self.schema.items()}

    def scan(self, size: int = 2**24) -> Iterator[tuple[int, Columns]]:
        """Yield all rows in order, about `size` bytes at a time, each with their first row."""
        step = max(1, size // self.row_bytes)
        for start, stop in pairwise(coarsen(self.block_edges, step).tolist()):
            table = self.read(start, stop)
            # A large row group is handed on in pieces that fit the processor's cache.
            pieces = max(1, (stop - start) // step)
            cuts = np.linspace(0, stop - start, pieces + 1, dtype=int)
            for first, last in pairwise(cuts.tolist()):
                yield start + first, {name: column[first:last] for name, column in table.items()}

    @cached_property
    def block_edges(self) -> Array:
        """The first row of each block that is best decoded in one piece, and then the length."""
        return coarsen(self.stored_edges(), BLOCK_BYTES // self.row_bytes)

    def stored_edges(self) -> Array:
        """The edges of the chunks or row groups in the file."""
        return regular_edges(len(self), max(1, BLOCK_BYTES // self.row_bytes))

    @cached_property
    def row_bytes(self) -> int:
        """The memory of a decoded row. Lists and text are estimated from the first rows."""
        types = self.schema.values()
        if len(self) and any(type_.varies for type_ in types):
            rows = min(len(self), 1024)
            total = sum(map(arrays.byte_size, self.read(0, rows).values()))
            return max(1, total // rows)
        return max(1, sum(type_.row_bytes for type_ in types))


class IndirectSource(Source):
    """Rows of mapped files, chosen by an `index` that is far smaller than they are.

    The index has the same blocks, and claims the same `row_bytes`: the stream is then that of a
    copy, and a window touches no more of the files than fits the budget.
    """

    index: Source

    @abstractmethod
    def resolve(self, entries: LazyColumns) -> LazyColumns:
        """Return the rows that these entries of the index stand for."""

    @cached_property
    def block_edges(self) -> Array:
        return self.index.block_edges


def entries_of(source: Source, compression: str, group: str = "") -> list[Entry]:
    """The columns of a source, as `tfpipe inspect` shows them."""
    columns = source.schema.items()
    return [Entry(group, name, str(type_), len(source), compression) for name, type_ in columns]


def regular_edges(rows: int, step: int) -> Array:
    """Edges every `step` rows, and at the end."""
    return np.append(np.arange(0, rows, step), rows)


def coarsen(edges: Array, rows: int) -> Array:
    """Join neighbouring blocks until they hold about `rows` rows, and drop the empty ones."""
    _, firsts = np.unique(edges // max(1, rows), return_index=True)
    return np.unique(np.append(edges[firsts], edges[-1]))


def touched_blocks(edges: Array, start: int, stop: int) -> tuple[int, int]:
    """The numbers of the first and the last block that hold any of a non-empty range of rows."""
    first, last = np.searchsorted(edges, [start, stop - 1], "right") - 1
    return first, last


def group_by_edges(rows: Array, edges: Array) -> list[tuple[int, Array]]:
    """Group rows by block: the number of each block that holds any, and their places in `rows`."""
    intervals = np.searchsorted(edges, rows, "right") - 1
    # NumPy sorts 16-bit integers by radix, in linear time.
    order = np.argsort(intervals.astype(np.min_scalar_type(len(edges))), kind="stable")
    cuts = np.flatnonzero(np.diff(intervals[order])) + 1
    return [(int(intervals[places[0]]), places) for places in np.split(order, cuts)]


def merge_tables(tables: list[Columns], places: list[Array]) -> Columns:
    """Put the rows of each table at its places. The places of a single table are in order."""
    if len(tables) == 1:
        return tables[0]
    return {name: arrays.merge([table[name] for table in tables], places) for name in tables[0]}
