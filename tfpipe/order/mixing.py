"""Which member of a mixture fills each position, and from which position of its stream."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.compiled import NUMBER, NUMBERS, RESULTS, kernel
from tfpipe.order.schedule import Span


class Draw(NamedTuple):
    """Row `places[i]` of a span is position `positions[i]` of the stream of `member`."""

    member: int
    places: Array
    positions: Array


class Mixer(Protocol):
    """Deals the positions of a stream out to the members of a mixture."""

    def split(self, span: Span) -> Iterator[Draw]:
        """Assign every row of the span to a member."""


class FixedShares:
    """Every batch holds `sizes[i]` rows of member `i`, one member after another or interleaved."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = list(sizes)

    def split(self, span: Span) -> Iterator[Draw]:
        steps = np.arange(len(span.steps))[:, None]
        for member, slots in enumerate(self._interleaved if span.interleave else self._grouped):
            first, stop = np.searchsorted(slots, [span.slots.start, span.slots.stop])
            if first < stop:
                taken = slots[first:stop] - span.slots.start
                places = steps * len(span.slots) + taken
                positions = (steps + span.steps.start) * len(slots) + np.arange(first, stop)
                yield Draw(member, places.ravel(), positions.ravel())

    @cached_property
    def _grouped(self) -> list[Array]:
        return np.split(np.arange(sum(self._sizes)), np.cumsum(self._sizes[:-1], dtype=int))

    @cached_property
    def _interleaved(self) -> list[Array]:
        """The slots of each member, spread evenly over the batch.

        Each slot goes to the member whose next row is due soonest, and never ahead of its share.
        Every prefix is then less than one row from each share, and so any slice less than two.
        """
        total = sum(self._sizes)
        slots: list[list[int]] = [[] for _ in self._sizes]
        waiting = [(0, member) for member in range(len(self._sizes))]
        ready: list[tuple[int, int]] = []
        for slot in range(total):
            while waiting and waiting[0][0] <= slot:
                _, member = heapq.heappop(waiting)
                deadline = -(-(len(slots[member]) + 1) * total // self._sizes[member])
                heapq.heappush(ready, (deadline, member))
            _, member = heapq.heappop(ready)
            slots[member].append(slot)
            earliest_next = len(slots[member]) * total // self._sizes[member]
            heapq.heappush(waiting, (earliest_next, member))
        return [np.array(member_slots) for member_slots in slots]


class _Fork(NamedTuple):
    """Sends `taken` of every `period` positions that reach it to the left."""

    taken: int
    period: int
    left: _Fork | int
    right: _Fork | int


class ExactShares:
    """Members are interleaved so that each stays near its share, however small, at every position.

    The members are the leaves of a Huffman tree, and each fork rounds its share of the positions so
    far. That needs no state, and the rounding errors of a leaf add up to less than two rows. For
    integer weights, every `sum(weights)` positions hold each member exactly as often as its weight.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        nodes: list[tuple[float, int, _Fork | int]] = [
            (weight, member, member) for member, weight in enumerate(weights)
        ]
        heapq.heapify(nodes)
        while len(nodes) > 1:
            light, index, left = heapq.heappop(nodes)
            heavy, _, right = heapq.heappop(nodes)
            total = light + heavy
            period = total if isinstance(total, int) and total < 2**32 else 2**32
            taken = max(1, round(light / total * period))
            fork = _Fork(taken, period, left, right)
            heapq.heappush(nodes, (total, index, fork))
        _, _, self._root = nodes[0]

    def split(self, span: Span) -> Iterator[Draw]:
        pending = [(self._root, np.arange(len(span)), span.positions())]
        while pending:
            node, places, positions = pending.pop()
            if not len(places):
                continue
            if not isinstance(node, _Fork):
                yield Draw(node, places, positions)
                continue
            # Each side gets one row for its places and one for its positions.
            left, right = np.empty((2, 2, len(places)), np.int64)
            sent = _divide(places, positions, node.taken, node.period, *left, *right)
            pending.append((node.left, left[0, :sent], left[1, :sent]))
            kept = len(places) - sent
            pending.append((node.right, right[0, :kept], right[1, :kept]))


@kernel(NUMBERS, NUMBERS, NUMBER, NUMBER, RESULTS, RESULTS, RESULTS, RESULTS)
def _divide(
    places: Array,
    positions: Array,
    taken: int,
    period: int,
    left_places: Array,
    left_positions: Array,
    right_places: Array,
    right_positions: Array,
) -> int:
    """Pass rows through a fork, and return how many went left."""
    lefts = 0
    following = -1
    sent_left = 0
    remainder = 0
    for at in range(len(places)):
        position = positions[at]
        if position != following:  # only a shard's gaps need a division
            # Whole periods are split off first, or the product would exceed 64 bits.
            periods, within = divmod(position, period)
            sent_left, remainder = divmod(within * taken + period // 2, period)
            sent_left += periods * taken
        # Both sides are written and one advances: a branch here could not be predicted.
        left_places[lefts] = places[at]
        left_positions[lefts] = sent_left
        right_places[at - lefts] = places[at]
        right_positions[at - lefts] = position - sent_left
        remainder += taken
        advance = int(remainder >= period)
        remainder -= advance * period
        lefts = lefts + advance
        sent_left = sent_left + advance
        following = position + 1
    return lefts


class Concatenation:
    """One pass over each member in turn."""

    def __init__(self, counts: Sequence[int]) -> None:
        self._edges = np.concatenate([[0], np.cumsum(counts)])

    def split(self, span: Span) -> Iterator[Draw]:
        positions = span.positions()
        cuts = np.searchsorted(positions, self._edges)
        for member in np.flatnonzero(np.diff(cuts)).tolist():
            places = np.arange(cuts[member], cuts[member + 1])
            yield Draw(member, places, positions[places] - self._edges[member])
