"""A shuffle that can be asked for any position without being stored.

A row number is split into two halves, and a Feistel network scrambles each half with a hash of the
other. The halves span fewer than sqrt(count) numbers too many; a result among those is scrambled
again until it is a row (cycle walking, Black and Rogaway 2002).
"""

import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tfpipe.arrays import Array
from tfpipe.order.hashing import random_bits

MAX_ROWS = 2**48
ROUND_FACTORS = (0x21F0AAAD, 0x735A2D97)
ROUND_SHIFT = 15

# Forty in-place operations run over each slice, so it should stay in the processor's cache.
_SLICE = 1 << 15


@dataclass(frozen=True)
class FeistelShape:
    """The network for a number of rows: `row = high << low_bits | low`, with `high < high_size`."""

    low_bits: int
    high_size: int
    rounds: int

    @classmethod
    def for_rows(cls, count: int) -> "FeistelShape":
        bits = max(2, (count - 1).bit_length())
        low_bits = bits // 2
        # Narrow halves collide often, so they need more rounds to look uniform.
        return cls(low_bits, -(-count >> low_bits), 2 * max(2, -(-24 // bits)))


class Shuffle:
    """`shuffled_rows` for a reader that asks for one short run of positions after another.

    On short runs NumPy's call overhead and the hand-overs of the GIL cost more than the arithmetic,
    so whole pages are computed and the latest two kept.
    """

    def __init__(self, count: int, key: int) -> None:
        self._count, self._key = count, key
        self._lock = threading.Lock()
        self._page = lru_cache(maxsize=2)(
            lambda page: shuffled_rows(np.arange(page * _SLICE, (page + 1) * _SLICE), count, key)
        )

    def rows(self, positions: Array) -> Array:
        """The rows at these rising positions."""
        start, stop = int(positions[0]), int(positions[-1]) + 1
        if stop - start != len(positions) or len(positions) > _SLICE:
            return shuffled_rows(positions, self._count, self._key)
        page, offset = divmod(start, _SLICE)
        with self._lock:
            rows = self._page(page)[offset : offset + len(positions)]
            if len(rows) < len(positions):
                rows = np.concatenate([rows, self._page(page + 1)[: len(positions) - len(rows)]])
        return rows


def shuffled_rows(positions: Array, count: int, key: int) -> Array:
    """Return the rows at these positions of an endless stream of shuffled passes.

    Positions `p * count` to `(p + 1) * count - 1` hold each row once, in an order that depends on
    `key` and `p` alone.
    """
    shape = FeistelShape.for_rows(count)
    rows = np.empty(len(positions), np.int64)
    for start in range(0, len(positions), _SLICE):
        part = positions[start : start + _SLICE]
        first, last = int(part.min()) // count, int(part.max()) // count
        passes = np.arange(first, last + 1)
        keys = random_bits(random_bits(key, passes), np.arange(shape.rounds)[:, None])
        keys = keys.astype(np.uint32)
        if first == last:
            offsets = part - first * count
        else:
            own_pass = part // count
            offsets = part - own_pass * count
            keys = keys.take(own_pass - first, axis=1)
        rows[start : start + _SLICE] = _permute(offsets, count, shape, keys)
    return rows


def _permute(values: Array, count: int, shape: FeistelShape, keys: Array) -> Array:
    high = (values >> shape.low_bits).astype(np.uint32)
    low = values.astype(np.uint32) & np.uint32((1 << shape.low_bits) - 1)
    size = np.uint32(shape.high_size)
    for high_key, low_key in zip(keys[::2], keys[1::2], strict=True):
        high += _round_hash(low, high_key, 31)
        high -= high // size * size  # NumPy vectorises `//` but not `%`
        low ^= _round_hash(high, low_key, shape.low_bits)
    rows = high.astype(np.int64)
    rows <<= shape.low_bits
    rows |= low
    outside = np.flatnonzero(rows >= count)
    if len(outside):
        own_keys = keys if keys.shape[1] == 1 else keys[:, outside]
        rows[outside] = _permute(rows[outside], count, shape, own_keys)
    return rows


def _round_hash(half: Array, key: Any, bits: int) -> Array:
    state = half + key
    state *= np.uint32(ROUND_FACTORS[0])
    state ^= state >> np.uint32(ROUND_SHIFT)
    state *= np.uint32(ROUND_FACTORS[1])
    state >>= np.uint32(32 - bits)
    return state
