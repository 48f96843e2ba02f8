"""Random numbers as pure functions of a key and a counter, the same in every library version."""

import hashlib
import secrets

import numpy as np
from numpy.typing import ArrayLike

from tfpipe.base.arrays import Array
from tfpipe.base.errors import check_integer

# The constants of SplitMix64 (Steele, Lea and Flood 2014).
INCREMENT = 0x9E3779B97F4A7C15
MIXING_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
FINAL_SHIFT = 31


def resolve_seed(seed: int | None) -> int:
    """Return the seed, or draw one for `None`."""
    return secrets.randbits(32) if seed is None else check_integer("seed", seed, 0, 2**64 - 1)


def derive_key(*parts: int | str) -> int:
    """Hash a seed and the names of its use into an independent 64-bit key."""
    text = "\0".join(map(str, parts)).encode("utf-8", "surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def random_bits(key: int | Array, counters: ArrayLike) -> Array:
    """Return 64 random bits for each counter. `key` is an integer or broadcasts against them."""
    state = (np.atleast_1d(counters).astype(np.uint64) + np.uint64(1)) * np.uint64(INCREMENT)
    state = state + np.asarray(key, np.uint64)
    for shift, factor in MIXING_STEPS:
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(FINAL_SHIFT)
    return state


def random_uniform(key: int | Array, counters: ArrayLike) -> Array:
    """Return a float64 in [0, 1) for each counter."""
    return (random_bits(key, counters) >> np.uint64(11)) * 2.0**-53


def random_below(key: int | Array, counters: ArrayLike, bounds: int | Array) -> Array:
    """Return an int64 in [0, bound) for each counter."""
    return (random_bits(key, counters) % np.asarray(bounds).astype(np.uint64)).astype(np.int64)
