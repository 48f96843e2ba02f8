"""With one fold, what scales the test events of a process to the yield of all its events."""

import numpy as np

from tfpipe.base.arrays import Array


def yield_sums(weights: Array, held_out: Array) -> Array:
    """To be added up over all blocks. `weights` may have a second axis, for several of each."""
    ones = np.ones_like(weights)
    return np.array([[each.sum(axis=0), each[held_out].sum(axis=0)] for each in (weights, ones)])


def yield_factor(sums: Array) -> Array:
    """The numbers of events stand in where signed weights have no positive sum."""
    everything, held_out = np.where(sums[0].min(axis=0) > 0, sums[0], sums[1])
    return np.divide(everything, held_out, out=np.ones(np.shape(everything)), where=held_out != 0)
