"""Streams: the rows at any positions, as a pure function of those positions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.recycling import Recycler
from tfpipe.order.schedule import Span
from tfpipe.pipeline.gather import assemble
from tfpipe.pipeline.readers import choose_reader
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET, Source

# A span hides the cost of entering Python, and should still fit the processor's last cache.
SPAN_BYTES = 2**24


class Picked(NamedTuple):
    """What a transform works on. It draws random numbers from `positions`."""

    columns: Columns
    positions: Array
    row_numbers: Callable[[], Array]


Transform: TypeAlias = Callable[[Picked], Columns]


class Stream(Protocol):
    """Gives the rows of any span.

    Attributes:
        row_bytes: the memory of a row as read, before any transform.
        sequential: whether reads should come one at a time and in order, to make use of a window.
        span_bytes: how much to read at a time.
    """

    row_bytes: int
    sequential: bool
    span_bytes: int

    def read(self, span: Span) -> Columns: ...


class SourceStream:
    """Endless passes over a source: shuffled by `key`, or in the stored order for `None`."""

    span_bytes = SPAN_BYTES

    def __init__(
        self,
        source: Source,
        key: int | None,
        transform: Transform | None = None,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
    ) -> None:
        self._source = source
        self._transform = transform
        self._reader = choose_reader(source, key, memory_budget)
        self._recycler = Recycler()
        self.row_bytes = source.row_bytes
        self.sequential = self._reader.sequential

    def read(self, span: Span) -> Columns:
        positions = span.positions()
        if len(positions):
            pieces = self._reader.pieces(positions)
            allocator = self._recycler.allocate_bytes
            table = assemble(self._source.schema, len(positions), pieces, allocator)
            picked = Picked(table, positions, partial(self._reader.row_numbers, positions))
        else:
            picked = Picked(self._source.blank(), positions, lambda: positions)
        return self._transform(picked) if self._transform else picked.columns


class AmendedStream:
    """Another stream, whose new tables `amend(table, positions)` changes in place."""

    def __init__(self, stream: Stream, amend: Callable[[Columns, Array], None]) -> None:
        self._stream = stream
        self._amend = amend
        self.row_bytes = stream.row_bytes
        self.span_bytes = stream.span_bytes
        self.sequential = stream.sequential

    def read(self, span: Span) -> Columns:
        table = self._stream.read(span)
        self._amend(table, span.positions())
        return table
