"""An order for data that is decoded in blocks and does not fit in memory.

Each pass shuffles the blocks, groups them into windows, and shuffles the rows within each window.
Every row still comes once per pass, and every block is needed for one window only.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.order.hashing import derive_key
from tfpipe.order.permutation import shuffled_rows


class Window(NamedTuple):
    """Blocks, end to end, and the key that shuffles their rows."""

    blocks: Sequence[int]
    size: int
    key: int | None

    def rows(self, offsets: Array) -> Array:
        """The rows of the joined blocks that stand at these offsets of the window."""
        return offsets if self.key is None else shuffled_rows(offsets, self.size, self.key)


class _PassLayout(NamedTuple):
    """The windows of one pass.

    Attributes:
        blocks: all blocks, in the order of the pass.
        firsts: the place in `blocks` at which each window starts, and then their number.
        starts: the offset in the pass at which each window starts, and then its length.
    """

    blocks: Array
    firsts: Array
    starts: Array


class BlockWindows:
    """Windows of at most `window_rows` rows, or two blocks. `key=None` keeps the stored order."""

    def __init__(self, edges: Array, window_rows: int, key: int | None) -> None:
        self._sizes = np.diff(edges)
        self._count = int(edges[-1])
        self._key = key
        # Cuts fall on the first block edge past an even split, so leave room for one block.
        room = max(window_rows - int(self._sizes.max()), window_rows // 2, 1)
        parts = min(-(-self._count // room), len(self._sizes))
        self._cuts = [self._count * part // parts for part in range(parts + 1)]
        self._layout = lru_cache(maxsize=2)(self._lay_out_pass)

    def locate(self, positions: Array) -> Iterator[tuple[Window, Array, Window]]:
        """Yield each window of some rising positions, their offsets in it, and the next window."""
        while len(positions):
            window, start = self._window_at(int(positions[0]))
            inside = int(np.searchsorted(positions, start + window.size))
            upcoming, _ = self._window_at(start + window.size)
            yield window, positions[:inside] - start, upcoming
            positions = positions[inside:]

    def _window_at(self, position: int) -> tuple[Window, int]:
        """The window that holds a position of the stream, and the position at which it starts."""
        number, offset = divmod(position, self._count)
        blocks, firsts, starts = self._layout(number)
        index = int(np.searchsorted(starts, offset, "right")) - 1
        start, stop = (starts[index : index + 2] + number * self._count).tolist()
        key = None if self._key is None else derive_key(self._key, "window", start)
        members = tuple(blocks[firsts[index] : firsts[index + 1]].tolist())
        return Window(members, stop - start, key), start

    def _lay_out_pass(self, number: int) -> _PassLayout:
        blocks = np.arange(len(self._sizes))
        if self._key is not None:
            blocks = shuffled_rows(blocks + number * len(blocks), len(blocks), self._key)
        edges = np.concatenate([[0], np.cumsum(self._sizes[blocks])])
        firsts = np.unique(np.searchsorted(edges, self._cuts))
        return _PassLayout(blocks, firsts, edges[firsts])
