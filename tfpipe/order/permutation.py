"""A shuffle that can be asked for any position without being stored.

A row number is split into two halves, and a Feistel network scrambles each half with a hash of the
other. The halves span fewer than sqrt(count) numbers too many; a result among those is scrambled
again until it is a row (cycle walking, Black and Rogaway 2002).
"""

from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.compiled import KEY, NUMBER, NUMBERS, RESULTS, inlined, kernel
from tfpipe.order.hashing import FINAL_SHIFT, INCREMENT, MIXING_STEPS

MAX_ROWS = 2**48
ROUND_FACTORS = (0x21F0AAAD, 0x735A2D97)
ROUND_SHIFT = 15

# Each round runs over this many rows at a time, in vector registers and the first cache.
_TILE = 512

_FIRST_SHIFT, _FIRST_FACTOR = np.array(MIXING_STEPS[0], np.uint64)
_SECOND_SHIFT, _SECOND_FACTOR = np.array(MIXING_STEPS[1], np.uint64)


class FeistelShape(NamedTuple):
    """The network for a number of rows: `row = high << low_bits | low`, with `high < high_size`."""

    low_bits: int
    high_size: int
    rounds: int

    @classmethod
    def for_rows(cls, count: int) -> "FeistelShape":
        bits = max(2, (count - 1).bit_length())
        low_bits = bits // 2
        high_size = -(-count >> low_bits)  # rounded up
        # Narrow halves collide often, so they need more rounds to look uniform.
        pairs_of_rounds = max(2, -(-24 // bits))
        return cls(low_bits, high_size, 2 * pairs_of_rounds)


def shuffled_rows(positions: Array, count: int, key: int) -> Array:
    """Return the rows at these positions of an endless stream of shuffled passes.

    Positions `p * count` to `(p + 1) * count - 1` hold each row once, in an order that depends on
    `key` and `p` alone.
    """
    rows = np.empty(len(positions), np.int64)
    _shuffle(positions, count, np.uint64(key), *FeistelShape.for_rows(count), rows)
    return rows


@inlined
def compiled_random_bits(key: np.uint64, counter: int) -> np.uint64:
    """Return the bits of `hashing.random_bits` for one counter, within a kernel."""
    state = np.uint64(counter + 1) * np.uint64(INCREMENT) + key
    state = (state ^ (state >> _FIRST_SHIFT)) * _FIRST_FACTOR
    state = (state ^ (state >> _SECOND_SHIFT)) * _SECOND_FACTOR
    return state ^ (state >> np.uint64(FINAL_SHIFT))


@inlined
def _round_hash(half: np.int32, key: np.uint32, bits: int) -> np.int32:
    # numba widens every result to 64 bits; narrowing each again doubles the rows per register.
    state = np.uint32(np.uint32(half + key) * np.uint32(ROUND_FACTORS[0]))
    state = np.uint32(np.uint32(state ^ (state >> ROUND_SHIFT)) * np.uint32(ROUND_FACTORS[1]))
    return np.int32(state >> ((32 - bits) & 31))


@inlined
def _add_modulo(high: np.int32, value: np.int32, size: np.int32, inverse: float) -> np.int32:
    """Return `(high + value) % size`, given the `inverse` of the size.

    Division has no vector instruction. A float's quotient is off by one at most.
    """
    total = np.int32(high + value - np.int32(value * inverse) * size)
    total = np.int32(total + size) if total < 0 else total
    total = np.int32(total - size) if total >= size else total
    return np.int32(total - size) if total >= size else total


@kernel(NUMBERS, NUMBER, KEY, NUMBER, NUMBER, NUMBER, RESULTS)
def _shuffle(
    positions: Array,
    count: int,
    key: np.uint64,
    low_bits: int,
    high_size: int,
    rounds: int,
    rows: Array,
) -> None:
    """Write the row that stands at each position into `rows`, one tile at a time."""
    high = np.empty(_TILE, np.int32)
    low = np.empty(_TILE, np.int32)
    unfinished = np.empty(_TILE, np.int64)
    size = np.int32(high_size)
    inverse = 1 / high_size
    done = 0
    while done < len(positions):
        # A tile ends where its pass does, so that one set of keys serves it.
        pass_number = positions[done] // count
        filled = 0
        pass_key = compiled_random_bits(key, pass_number)
        for place in range(done, min(done + _TILE, len(positions))):
            offset = positions[place] - pass_number * count
            if not 0 <= offset < count:
                break
            high[filled] = offset >> low_bits
            low[filled] = offset & ((1 << low_bits) - 1)
            unfinished[filled] = place
            filled += 1
        done += filled
        while filled:
            for round_ in range(0, rounds, 2):
                high_key = np.uint32(compiled_random_bits(pass_key, round_))
                low_key = np.uint32(compiled_random_bits(pass_key, round_ + 1))
                for at in range(filled):
                    shift = _round_hash(low[at], high_key, 31)
                    high[at] = _add_modulo(high[at], shift, size, inverse)
                    low[at] ^= _round_hash(high[at], low_key, low_bits)
            outside = 0
            for at in range(filled):
                row = np.int64(high[at]) << low_bits | low[at]
                rows[unfinished[at]] = row
                if row >= count:
                    high[outside] = high[at]
                    low[outside] = low[at]
                    unfinished[outside] = unfinished[at]
                    outside += 1
            filled = outside
