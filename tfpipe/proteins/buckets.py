"""Batches of proteins of about one length, in a few widths."""

from functools import lru_cache

import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import ConfigError
from tfpipe.order.hashing import derive_key
from tfpipe.order.permutation import shuffled_rows
from tfpipe.order.schedule import Span
from tfpipe.pipeline.gather import assemble
from tfpipe.pipeline.readers import choose_reader
from tfpipe.pipeline.streams import SPAN_BYTES, Picked, Transform
from tfpipe.proteins import text
from tfpipe.proteins.packed import Proteins
from tfpipe.sources.base import Source

_MOST_CANDIDATES = 512


def best_edges(lengths: Array, count: int) -> Array:
    """Return at most `count` rising widths that pad least, if each row takes the first that fits.

    This is dynamic programming over the candidate widths, with one more bucket in each round.
    """
    widths, rows = _candidate_widths(lengths)
    rows_below = np.append(0, np.cumsum(rows))
    # One bucket from candidate `i` to candidate `j` holds `cells[i, j]`.
    cells = (rows_below[None, 1:] - rows_below[:-1, None]) * widths.astype(float)
    cells[np.tril_indices(len(widths), -1)] = np.inf
    # For the rows up to each candidate: their fewest cells, and where the last bucket then starts.
    fewest_cells = cells[0]
    starts_by_round = [np.zeros(len(widths), int)]
    for _ in range(min(count, len(widths)) - 1):
        totals = np.append(0, fewest_cells[:-1])[:, None] + cells
        fewest_cells = totals.min(axis=0)
        starts_by_round.append(totals.argmin(axis=0))
    # Walk back from the widest bucket. Each ends just before the next wider one starts.
    ends = [len(widths) - 1]
    for starts in reversed(starts_by_round):
        start = starts[ends[-1]]
        if start == 0:
            break
        ends.append(start - 1)
    return widths[ends[::-1]]


def _candidate_widths(lengths: Array) -> tuple[Array, Array]:
    """Round the lengths up to a limited number of widths. Return those, and the rows of each."""
    longest = lengths.max()
    step = -(-int(longest or 1) // _MOST_CANDIDATES)
    rounded_up = np.minimum(-(-lengths // step) * step, longest)
    return np.unique(rounded_up, return_counts=True)


class BucketedStream:
    """A stream whose batches hold proteins of about one length.

    Each pass shuffles the rows, groups them by bucket, and shuffles the batches. The batches that
    two passes share are not grouped, so that each row still comes once per pass. Without a `key`
    the order is the stored one. Every row gets the `width` of its global batch.
    """

    def __init__(
        self,
        source: Source,
        key: int | None,
        transform: Transform,
        memory_budget: int,
        max_len: int,
        buckets: int,
    ) -> None:
        self._source = source
        self._key = key
        self._transform = transform
        self._reader = choose_reader(source, None, memory_budget)
        self.row_bytes = source.row_bytes
        if self._reader.sequential and key is not None:
            raise ConfigError(
                f"buckets need {source.name} in memory, which takes a memory_budget of "
                f"{len(source) * source.row_bytes} bytes."
            )
        self.sequential = self._reader.sequential
        # Each pass in a span has to be arranged, so a span of a small source holds only a few.
        self.span_bytes = min(SPAN_BYTES, 8 * len(source) * source.row_bytes)
        lengths = np.concatenate([_lengths(block) for _, block in source.scan()]).clip(max=max_len)
        self.edges = best_edges(lengths, buckets)
        self._buckets = np.searchsorted(self.edges, lengths).astype(np.uint8)
        self._order_of_pass = lru_cache(maxsize=3)(self._arrange)

    def read(self, span: Span) -> Columns:
        """Return the span's encoded rows, each with the `width` of its global batch."""
        if not len(span):
            nothing = np.zeros(0, np.int64)
            blank = Picked(self._source.blank(), nothing, lambda: nothing)
            return self._transform(blank) | {"width": nothing}
        batches = self._global_batches(span)
        widths = self.edges[self._buckets[batches].max(axis=1)]
        rows = batches[:, span.slots.start : span.slots.stop].ravel()
        table = assemble(self._source.schema, len(rows), self._reader.pieces(rows))
        encoded = self._transform(Picked(table, span.positions(), lambda: rows))
        return encoded | {"width": np.repeat(widths, len(span.slots))}

    def _global_batches(self, span: Span) -> Array:
        """Return the row numbers of the span's steps, of shape (steps, batch size)."""
        size = span.batch_size
        count = len(self._buckets)
        start = span.steps.start * size
        stop = span.steps.stop * size
        if self._key is None:
            rows = np.minimum(np.arange(start, stop), count - 1)  # the last batch may be short
            return rows.reshape(-1, size)
        pieces = []
        for pass_start in range(start - start % count, stop, count):
            order = self._order_of_pass(pass_start // count, size)
            pieces.append(order[max(start - pass_start, 0) : stop - pass_start])
        return np.concatenate(pieces).reshape(-1, size)

    def _arrange(self, pass_number: int, size: int) -> Array:
        """Return the rows of one pass in their order, for batches of this `size`."""
        count = len(self._buckets)
        key = derive_key(self._key or 0, "pass", pass_number)
        rows = shuffled_rows(np.arange(count), count, key)
        # The first rows fill up the last batch of the pass before.
        head = min(count, -pass_number * count % size)
        steps = (count - head) // size
        if steps:
            middle = rows[head : head + steps * size]
            batches = middle[np.argsort(self._buckets[middle], kind="stable")].reshape(steps, size)
            batch_order = shuffled_rows(np.arange(steps), steps, derive_key(key))
            middle[:] = batches[batch_order].ravel()
        return rows


def _lengths(block: Proteins) -> Array:
    return text.one_byte_per_character(block["sequence"]).lengths
