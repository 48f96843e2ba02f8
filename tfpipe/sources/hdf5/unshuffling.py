"""Undoing HDF5's shuffle filter for 4-byte numbers, in one pass."""

import numpy as np
from numba import types

from tfpipe.base.arrays import Array
from tfpipe.base.compiled import kernel


@kernel(types.Array(types.uint8, 2, "C", readonly=True), types.Array(types.uint32, 1, "C"))
def join_bytes(planes: Array, out: Array) -> None:
    first = planes[0]
    second = planes[1]
    third = planes[2]
    fourth = planes[3]
    for at in range(len(out)):
        low = np.uint32(first[at]) | np.uint32(second[at]) << np.uint32(8)
        high = np.uint32(third[at]) | np.uint32(fourth[at]) << np.uint32(8)
        out[at] = low | high << np.uint32(16)
