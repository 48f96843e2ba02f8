"""A stream in which each worker decodes only its own part of the source."""

import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.order.hashing import derive_key
from tfpipe.order.schedule import Span
from tfpipe.pipeline.gather import assemble
from tfpipe.pipeline.readers import Reader, choose_reader
from tfpipe.pipeline.streams import SPAN_BYTES, Picked, Transform
from tfpipe.sources.base import Source
from tfpipe.sources.located import Piece


class _Read(NamedTuple):
    """One read for a span: it fills these `places` from `positions` of a stream over `rows`."""

    rows: range
    places: Array
    positions: Array


class PartStream:
    """A stream in which a worker reads only the rows that its slots of the batch own.

    Each slot owns an equal run of rows, and a worker shuffles those of its slots.

    Any `batch_size` consecutive positions hold each slot once. So the owned rows fill a pass but
    for its last few positions, which go to the rows that are left over. Every worker reads those.
    """

    span_bytes = SPAN_BYTES
    sequential = True

    def __init__(self, source: Source, key: int | None, transform: Transform, budget: int) -> None:
        self._source = source
        self._key = key
        self._transform = transform
        self._budget = budget
        self.row_bytes = source.row_bytes
        self._lock = threading.Lock()
        self._readers: dict[range, Reader] = {}

    def read(self, span: Span) -> Columns:
        positions = span.positions()
        if not len(positions):
            return self._transform(Picked(self._source.blank(), positions, lambda: positions))
        reads = self._reads(span, positions)

        def row_numbers() -> Array:
            numbers = np.empty(len(positions), np.int64)
            for read in reads:
                within_part = self._reader(read.rows).row_numbers(read.positions)
                numbers[read.places] = read.rows.start + within_part
            return numbers

        pieces = []
        for read in reads:
            for piece in self._reader(read.rows).pieces(read.positions):
                places = piece.places if len(reads) == 1 else read.places[piece.places]
                pieces.append(Piece(places, piece.columns))
        table = assemble(self._source.schema, len(positions), pieces)
        return self._transform(Picked(table, positions, row_numbers))

    def _reads(self, span: Span, positions: Array) -> list[_Read]:
        """Divide a span's positions between the rows that this worker owns and those left over."""
        size = span.batch_size
        slots = span.slots
        count = len(self._source)
        rows_per_slot = count // size
        passes, offsets = np.divmod(positions, count)

        def mine_before(position: Array) -> Array:
            in_batch = np.clip(position % size - slots.start, 0, len(slots))
            return position // size * len(slots) + in_batch

        owned = range(rows_per_slot * slots.start, rows_per_slot * slots.stop)
        left_over = range(rows_per_slot * size, count)
        in_owned = passes * len(owned) + mine_before(positions) - mine_before(passes * count)
        in_left_over = passes * len(left_over) + offsets - left_over.start
        is_owned = offsets < left_over.start
        owned_places = np.flatnonzero(is_owned)
        other_places = np.flatnonzero(~is_owned)
        reads = [
            _Read(owned, owned_places, in_owned[owned_places]),
            _Read(left_over, other_places, in_left_over[other_places]),
        ]
        return [read for read in reads if len(read.places)]

    def _reader(self, rows: range) -> Reader:
        with self._lock:
            if rows not in self._readers:
                key = None if self._key is None else derive_key(self._key, "part", rows.start)
                self._readers[rows] = choose_reader(_Part(self._source, rows), key, self._budget)
            return self._readers[rows]


class _Part(Source):
    """A run of consecutive rows of a source, as a source of its own."""

    def __init__(self, source: Source, rows: range) -> None:
        super().__init__(source.name, len(rows), source.schema, source.engine)
        self._source = source
        self._first = rows.start
        self.row_bytes = source.row_bytes
        self.random_access = source.random_access
        self.in_memory = source.in_memory

    def read(self, start: int, stop: int) -> Columns:
        return self._source.read(start + self._first, stop + self._first)

    def gather(self, rows: Array) -> Columns:
        return self._source.gather(rows + self._first)

    def locate(self, rows: Array) -> list[Piece]:
        return self._source.locate(rows + self._first)

    @cached_property
    def block_edges(self) -> Array:
        return np.unique(np.clip(self._source.block_edges - self._first, 0, len(self)))
