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
    """At most `count` rising widths that pad least, if each row takes the first that fits."""
    step = -(-int(lengths.max() or 1) // _MOST_CANDIDATES)
    widths, rows = np.unique(
        np.minimum(-(-lengths // step) * step, lengths.max()), return_counts=True
    )
    below = np.append(0, np.cumsum(rows))
    # One bucket from candidate `i` to candidate `j` holds `cells[i, j]`.
    cells = (below[None, 1:] - below[:-1, None]) * widths.astype(float)
    cells[np.tril_indices(len(widths), -1)] = np.inf
    least = cells[0]
    firsts = [np.zeros(len(widths), int)]
    for _ in range(min(count, len(widths)) - 1):
        totals = np.append(0, least[:-1])[:, None] + cells
        least = totals.min(axis=0)
        firsts.append(totals.argmin(axis=0))
    lasts = [len(widths) - 1]
    for first in reversed(firsts):
        if first[lasts[-1]] == 0:
            break
        lasts.append(first[lasts[-1]] - 1)
    return widths[lasts[::-1]]


class BucketedStream:
    """Each pass shuffles the rows, groups them by bucket, and shuffles the batches.

    The batches that two passes share are not grouped, so that each row still comes once per pass.
    Without a `key` the order is the stored one. Every row gets the `width` of its global batch.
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
        self.span_bytes = min(SPAN_BYTES, 8 * len(source) * source.row_bytes)  # passes cost each
        lengths = np.concatenate([_lengths(block) for _, block in source.scan()]).clip(max=max_len)
        self.edges = best_edges(lengths, buckets)
        self._buckets = np.searchsorted(self.edges, lengths).astype(np.uint8)
        self._order = lru_cache(maxsize=3)(self._arrange)

    def read(self, span: Span) -> Columns:
        if not len(span):
            nothing = np.zeros(0, np.int64)
            blank = Picked(self._source.blank(), nothing, lambda: nothing)
            return self._transform(blank) | {"width": nothing}
        size = span.batch_size
        count = len(self._buckets)
        start = span.steps.start * size
        stop = span.steps.stop * size
        if self._key is None:
            order = np.minimum(np.arange(start, stop), count - 1)  # the last batch may be short
        else:
            firsts = range(start - start % count, stop, count)
            order = np.concatenate(
                [self._order(at // count, size)[max(start - at, 0) : stop - at] for at in firsts]
            )
        batches = order.reshape(-1, size)
        widths = self.edges[self._buckets[batches].max(axis=1)]
        rows = batches[:, span.slots.start : span.slots.stop].ravel()
        table = assemble(self._source.schema, len(rows), self._reader.pieces(rows))
        encoded = self._transform(Picked(table, span.positions(), lambda: rows))
        return encoded | {"width": np.repeat(widths, len(span.slots))}

    def _arrange(self, number: int, size: int) -> Array:
        count = len(self._buckets)
        key = derive_key(self._key or 0, "pass", number)
        rows = shuffled_rows(np.arange(count), count, key)
        head = min(count, -number * count % size)
        if steps := (count - head) // size:
            middle = rows[head : head + steps * size]
            batches = middle[np.argsort(self._buckets[middle], kind="stable")].reshape(steps, size)
            middle[:] = batches[shuffled_rows(np.arange(steps), steps, derive_key(key))].ravel()
        return rows


def _lengths(block: Proteins) -> Array:
    return text.one_byte_per_character(block["sequence"]).lengths
