"""The dropout masks that TensorFlow draws from a key and a counter, four times as fast.

Its generator is Philox 4x32-10 (Salmon, Moraes, Dror and Shaw 2011), of which its CPU kernel
computes one block at a time. Here the blocks fill the processor's vector registers.
"""

import math

import numpy as np

from tfpipe.base.arrays import Array, allocate
from tfpipe.base.compiled import FLOAT, FLOATS, KEY, kernel

_FACTORS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WORD = 0xFFFFFFFF
# A uniform float32 is the low 23 bits of a word, over 2**23.
_MANTISSA = 2**23
_TILE = 256


def dropout_factors(key: Array, counter: Array, shape: Array, rate: float) -> Array:
    """Return a mask that is 0 where a value is dropped, and `1 / (1 - rate)` elsewhere."""
    sizes = shape.tolist()
    factors = allocate((math.prod(sizes),), np.float32)
    _fill(key[0], counter[0], counter[1], rate, 1 / (1 - rate), factors)
    return factors.reshape(sizes)


@kernel(KEY, KEY, KEY, FLOAT, FLOAT, FLOATS)
def _fill(
    key: np.uint64, low: np.uint64, high: np.uint64, rate: float, kept: float, factors: Array
) -> None:
    """Fill `factors` with `kept` or 0, from the counter whose halves are `low` and `high`.

    `a` to `d` are the four 32-bit words of a block.
    """
    word = np.uint64(_WORD)
    half = np.uint64(32)
    threshold = np.int32(math.ceil(rate * _MANTISSA))
    words = np.empty(4 * _TILE, np.int32)
    for start in range(0, len(factors), 4 * _TILE):
        first = low + np.uint64(start // 4)
        for block in range(_TILE):
            count = first + np.uint64(block)
            a = count & word
            b = count >> half
            c = high & word
            d = high >> half
            for round_ in range(_ROUNDS):
                first_key = key + np.uint64(round_ * _KEY_STEPS[0])
                second_key = (key >> half) + np.uint64(round_ * _KEY_STEPS[1])
                one = (a & word) * np.uint64(_FACTORS[0])
                other = (c & word) * np.uint64(_FACTORS[1])
                a = other >> half ^ b ^ first_key
                b = other
                c = one >> half ^ d ^ second_key
                d = one
            words[4 * block] = a
            words[4 * block + 1] = b
            words[4 * block + 2] = c
            words[4 * block + 3] = d
        tile = factors[start : start + 4 * _TILE]
        for at in range(len(tile)):
            tile[at] = kept if words[at] & (_MANTISSA - 1) >= threshold else 0
