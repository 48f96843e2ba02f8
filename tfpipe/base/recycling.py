"""Large buffers that are used again once nothing refers to them.

malloc returns them to the system, which then zeroes every page of the next one.
"""

import weakref
from collections import deque

import numpy as np

from tfpipe.base.arrays import Array, allocate_bytes


class _Lease:
    """The loan of a buffer. Every array and tensor that is made from this keeps it alive."""

    def __init__(self, buffer: Array) -> None:
        self.__array_interface__ = buffer.__array_interface__


class Recycler:
    """Hands out buffers, and keeps up to `spare` of those that come back for later calls."""

    def __init__(self, spare: int = 2) -> None:
        self._spare: deque[Array] = deque(maxlen=spare)

    def allocate_bytes(self, size: int) -> Array:
        try:
            buffer = self._spare.pop()
        except IndexError:  # asking first would race with the other loading threads
            buffer = allocate_bytes(size)
        if not size <= len(buffer) <= 2 * size:
            buffer = allocate_bytes(size)
        lease = _Lease(buffer[:size])
        weakref.finalize(lease, self._spare.append, buffer)
        return np.asarray(lease)
