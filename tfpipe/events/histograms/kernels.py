"""The two loops that run per event. An event's bin is found once for all its weights."""

import numpy as np
from numba import types

from tfpipe.base.arrays import Array
from tfpipe.base.compiled import NUMBERS, RESULTS, kernel

_VALUES = types.Array(types.float64, 1, "C", readonly=True)
_WEIGHTS = types.Array(types.float64, 2, "C", readonly=True)
_SUMS = types.Array(types.float64, 4, "C")


def find_bins(values: Array, events: Array, edges: list[float], overflow: bool) -> Array:
    """The bin of each of these events, or -1. A bin holds its lower edge."""
    bins = np.empty(len(events), np.int64)
    _find_bins(values, events, np.array(edges, np.float64), overflow, bins)
    return bins


@kernel(_VALUES, NUMBERS, _VALUES, types.boolean, RESULTS)
def _find_bins(values: Array, events: Array, edges: Array, overflow: bool, bins: Array) -> None:
    """Write the bin of each event to `bins`. NaN is in none."""
    last = len(edges) - 2
    per_unit = (last + 1) / (edges[-1] - edges[0])
    for place, event in enumerate(events):
        value = values[event]
        if value < edges[0]:
            found = 0 if overflow else -1
        elif value >= edges[-1]:
            found = last if overflow else -1
        elif value == value:  # not NaN
            # The guess is right for equal widths, and the steps make it so for any others.
            found = min(int((value - edges[0]) * per_unit), last)
            while value < edges[found]:
                found -= 1
            while value >= edges[found + 1]:
                found += 1
        else:
            found = -1
        bins[place] = found


@kernel(NUMBERS, NUMBERS, types.int64, NUMBERS, _WEIGHTS, _SUMS)
def add_weights(
    bins: Array, events: Array, first_cell: int, planes: Array, weights: Array, sums: Array
) -> None:
    """Add each weight and its square to `sums`, of shape (planes, cells, 2, weights)."""
    for place, event in enumerate(events):
        if bins[place] >= 0:
            plane = planes[event]
            cell = first_cell + bins[place]
            for member in range(weights.shape[1]):
                weight = weights[event, member]
                sums[plane, cell, 0, member] += weight
                sums[plane, cell, 1, member] += weight * weight
