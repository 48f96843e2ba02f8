"""A stream in which each worker decodes only its own part of the source."""

import threading
from functools import cached_property

import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.order.hashing import derive_key
from tfpipe.order.schedule import Span
from tfpipe.pipeline.gather import assemble
from tfpipe.pipeline.readers import Reader, choose_reader
from tfpipe.pipeline.streams import SPAN_BYTES, Picked, Transform
from tfpipe.sources.base import Source
from tfpipe.sources.located import Piece


class PartStream:
    """Each slot of the batch owns an equal run of rows, and a worker shuffles those of its slots.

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
        size = span.batch_size
        slots = span.slots
        if not len(positions):
            return self._transform(Picked(self._source.blank(), positions, lambda: positions))
        count = len(self._source)
        each = count // size
        passes, offsets = np.divmod(positions, count)

        def mine_before(position: Array) -> Array:
            in_batch = np.clip(position % size - slots.start, 0, len(slots))
            return position // size * len(slots) + in_batch

        owned = range(each * slots.start, each * slots.stop)
        left_over = range(each * size, count)
        in_owned = passes * len(owned) + mine_before(positions) - mine_before(passes * count)
        in_left_over = passes * len(left_over) + offsets - left_over.start
        is_owned = offsets < left_over.start
        reads = [
            (rows, places, local[places])
            for rows, chosen, local in (
                (owned, is_owned, in_owned),
                (left_over, ~is_owned, in_left_over),
            )
            if len(places := np.flatnonzero(chosen))
        ]

        def row_numbers() -> Array:
            numbers = np.empty(len(positions), np.int64)
            for rows, places, local in reads:
                numbers[places] = rows.start + self._reader(rows).row_numbers(local)
            return numbers

        pieces = [
            piece if len(reads) == 1 else Piece(places[piece.places], piece.columns)
            for rows, places, local in reads
            for piece in self._reader(rows).pieces(local)
        ]
        table = assemble(self._source.schema, len(positions), pieces)
        return self._transform(Picked(table, positions, row_numbers))

    def _reader(self, rows: range) -> Reader:
        with self._lock:
            if rows not in self._readers:
                key = None if self._key is None else derive_key(self._key, "part", rows.start)
                self._readers[rows] = choose_reader(_Part(self._source, rows), key, self._budget)
            return self._readers[rows]


class _Part(Source):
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
