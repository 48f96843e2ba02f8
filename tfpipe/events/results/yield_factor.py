"""With one fold, what scales the test events of a process to the yield of all its events."""

import numpy as np

from tfpipe.base.arrays import Array


def yield_sums(weights: Array, held_out: Array) -> Array:
    """The sums of one block, to be added up over all blocks.

    The rows are the weights and the numbers of events; the columns are all events and the held-out
    ones. `weights` may have a second axis, for several of each.
    """
    ones = np.ones_like(weights)
    return np.array([[each.sum(axis=0), each[held_out].sum(axis=0)] for each in (weights, ones)])


def yield_factor(sums: Array) -> Array:
    """The yield of all events over that of the held-out ones, given their `yield_sums`.

    The numbers of events stand in where signed weights have no positive sum.
    """
    weights, counts = sums
    everything, held_out = np.where(weights.min(axis=0) > 0, weights, counts)
    return np.divide(everything, held_out, out=np.ones(np.shape(everything)), where=held_out != 0)
