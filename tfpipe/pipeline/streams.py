"""Streams: the rows at any positions, as a pure function of those positions."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from tfpipe.arrays import Array, Columns, allocate_table, join_tables, take_into
from tfpipe.errors import DataError, check_integer
from tfpipe.order.mixing import Draw, Mixer
from tfpipe.order.permutation import MAX_ROWS, Shuffle
from tfpipe.order.schedule import Span
from tfpipe.order.windows import BlockWindows, Window
from tfpipe.pipeline.cache import BlockCache
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET, Source, merge_tables


class Picked(NamedTuple):
    """What a transform works on. It draws random numbers from `positions`."""

    columns: Columns
    positions: Array
    row_numbers: Callable[[], Array]


Transform: TypeAlias = Callable[[Picked], Columns]


class Stream(Protocol):
    # The memory of a row as read, before any transform.
    row_bytes: int
    # Whether reads should come one at a time and in order, to make use of a window.
    sequential: bool

    def read(self, span: Span) -> Columns: ...


class SourceStream:
    """Endless passes over a source: shuffled by `key`, or in the stored order for `None`.

    Rows are shuffled completely if the source has random access or fits `memory_budget`, and
    otherwise within windows of blocks, two of which fit the budget.
    """

    def __init__(
        self,
        source: Source,
        key: int | None,
        transform: Transform | None = None,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
    ) -> None:
        if not 0 < len(source) <= MAX_ROWS:
            raise DataError(f"{source.name} has {len(source)} rows; a dataset needs 1 to 2**48.")
        self._source, self._transform = source, transform
        self._shuffle = None if key is None else Shuffle(len(source), key)
        self.row_bytes = source.row_bytes
        budget_rows = check_integer("memory_budget", memory_budget, 1) // self.row_bytes
        fits = len(source) <= budget_rows
        self._cache = BlockCache(source)
        self._cached_whole = fits and not source.in_memory
        self._windows = None
        if not fits and not source.in_memory:
            if source.random_access and key is not None:
                _warn_of_random_reads(source)
            else:
                self._windows = BlockWindows(source.block_edges, budget_rows // 2, key)
                _warn_of_large_blocks(source, memory_budget)
        self.sequential = self._windows is not None
        # The arrays that this stream only picks rows from, if there is no more to it.
        self.arrays = None if transform else source.as_arrays()

    def read(self, span: Span) -> Columns:
        return self.at(span.positions())

    def at(self, positions: Array) -> Columns:
        """The transformed rows at these rising positions."""
        if not len(positions):
            picked = Picked(self._source.blank(), positions, lambda: positions)
        elif self._windows is not None:
            picked = self._from_windows(self._windows, positions)
        else:
            picked = self._from_anywhere(positions)
        return self._transform(picked) if self._transform else picked.columns

    def rows_at(self, positions: Array) -> Array:
        """The row numbers at these rising positions, for a stream without windows."""
        return self._shuffle.rows(positions) if self._shuffle else positions % len(self._source)

    def _from_anywhere(self, positions: Array) -> Picked:
        rows = self.rows_at(positions)
        if not self._cached_whole:
            return Picked(self._source.gather(rows), positions, lambda: rows)
        whole = Window(range(len(self._source.block_edges) - 1), len(self._source), None)
        return Picked(self._cache.get(whole, whole).gather(rows, rows), positions, lambda: rows)

    def _from_windows(self, windows: BlockWindows, positions: Array) -> Picked:
        tables, numbers = [], []
        for window, offsets, upcoming in windows.locate(positions):
            decoded, rows = self._cache.get(window, upcoming), window.rows(offsets)
            tables.append(decoded.gather(offsets, rows))
            numbers.append((decoded.numbering, rows))
            del decoded  # or a third window would be alive while the next one is decoded
        return Picked(
            join_tables(tables), positions, lambda: np.concatenate([f(r) for f, r in numbers])
        )


class MixedStream:
    """Streams with the same columns, merged by a mixer."""

    def __init__(self, parts: Sequence[SourceStream], mixer: Mixer) -> None:
        self._parts, self._mixer = parts, mixer
        self.row_bytes = max(part.row_bytes for part in parts)
        self.sequential = any(part.sequential for part in parts)
        self._arrays = [part.arrays for part in parts if part.arrays]

    def read(self, span: Span) -> Columns:
        if not len(span):
            return self._parts[0].read(span)
        draws = list(self._mixer.split(span))
        if len(self._arrays) == len(self._parts) and all(draw.run for draw in draws):
            return self._gather_in_place(span, draws)
        tables = [self._parts[draw.part].at(draw.positions) for draw in draws]
        return merge_tables(tables, [draw.places for draw in draws])

    def _gather_in_place(self, span: Span, draws: Sequence[Draw]) -> Columns:
        """Copy each row once, from the caller's array straight to its slot."""
        table, steps = allocate_table(len(span), self._arrays[0]), len(span.steps)
        for draw in draws:
            rows = self._parts[draw.part].rows_at(draw.positions).reshape(steps, -1)
            for name, column in self._arrays[draw.part].items():
                batches = table[name].reshape(steps, len(span.slots), *column.shape[1:])
                take_into(column, rows, batches[:, draw.run])
        return dict(table)


def split_budget(sources: Sequence[Source], memory_budget: int) -> list[int]:
    """Share a budget: small sources get all that they need, and the others equal parts."""
    left = check_integer("memory_budget", memory_budget, 1)
    needs = [0 if source.random_access else len(source) * source.row_bytes for source in sources]
    # Sources with random access take no part, so that the shares do not depend on the engine.
    budgets = [left] * len(sources)
    waiting = sorted((index for index, need in enumerate(needs) if need), key=needs.__getitem__)
    for done, index in enumerate(waiting):
        budgets[index] = max(1, min(needs[index], left // (len(waiting) - done)))
        left -= budgets[index]
    return budgets


def _warn_of_random_reads(source: Source) -> None:
    warnings.warn(
        f"{source.name} exceeds memory_budget and {source.engine} cannot map it, so shuffling will "
        "read it over and over. Use engine='h5py', which gives the same rows.",
        stacklevel=4,
    )


def _warn_of_large_blocks(source: Source, memory_budget: int) -> None:
    block_bytes = int(np.diff(source.block_edges).max()) * source.row_bytes
    if 4 * block_bytes > memory_budget:
        warnings.warn(
            f"{source.name} is stored in blocks of {block_bytes} bytes, too large to mix within a "
            f"memory_budget of {memory_budget}. Raise it, or write smaller chunks or row groups.",
            stacklevel=4,
        )
