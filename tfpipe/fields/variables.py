"""One gridded variable of one file, however it is stored."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.fields.packing import Packing
from tfpipe.fields.times import Times

if TYPE_CHECKING:
    import xarray as xr

DESCRIPTIVE = ("units", "standard_name", "long_name", "axis", "positive")


class Axis(NamedTuple):
    """A dimension. `values` is `None` where it has no coordinate."""

    name: str
    size: int
    values: Array | None
    attributes: Json

    @property
    def labels(self) -> Array:
        """The `values`, or the numbers from 0 where there are none."""
        return np.arange(self.size) if self.values is None else self.values


class Storage(NamedTuple):
    """How a variable's values are stored, and the way to read them.

    Attributes:
        read: takes a slice or rising frame numbers, and gives (time, ..., lat, lon) as stored.
        bytes: the size of all its values, once decoded.
        frames_per_chunk: the frames that are decoded in one piece.
        is_mapped: whether `read` gives a slice of frames without copying it.
    """

    read: Callable[[slice | Array], Array]
    bytes: int
    frames_per_chunk: int
    is_mapped: bool


@dataclass(eq=False)
class Variable:
    """One variable of one file, which has a time and lies on a grid.

    Attributes:
        channels: a name for each combination of its `levels`.
        is_transposed: whether it stores longitude before latitude.
        keep_decoded: whether all its frames are read once, and then stay in memory.
    """

    path: str
    key: str
    channels: list[str]
    time: Axis
    levels: list[Axis]
    horizontal: tuple[Axis, Axis]
    times: Times | None
    attributes: Json
    packing: Packing
    storage: Storage
    is_transposed: bool = False
    keep_decoded: bool = False
    _whole: Array | None = field(default=None, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __post_init__(self) -> None:
        # Channels are found by their names, so one that repeats another's gets its number too.
        seen: set[str] = set()
        for number, name in enumerate(self.channels):
            if name in seen:
                self.channels[number] = f"{name}_{number}"
            seen.add(name)

    def __str__(self) -> str:
        return f"{self.path} ({self.key})"

    @property
    def frames(self) -> int:
        return self.time.size

    @property
    def grid(self) -> tuple[int, int]:
        return self.horizontal[0].size, self.horizontal[1].size

    @property
    def is_dated(self) -> bool:
        return self.times is not None and self.times.calendar is not None

    def planes(self, frames: Array, channels: Array) -> tuple[Array, Array]:
        """Return an array of stored (lat, lon) planes, and where each (frame, channel) is in it."""
        if self.storage.is_mapped or self.keep_decoded:
            with self._lock:
                if self._whole is None:
                    self._whole = self.read(slice(0, self.frames))
            stored = self._whole
        else:
            needed, frames = np.unique(frames, return_inverse=True)
            stored = self.read(needed)
        return stored.reshape(-1, *self.grid), frames * len(self.channels) + channels

    def read(self, frames: slice | Array) -> Array:
        """The stored values, as (time, channel, lat, lon)."""
        values = self.packing.reinterpreted(self.storage.read(frames))
        return values.reshape(len(values), len(self.channels), *self.grid)

    def unpacked(self, frames: Array, channels: Array) -> Array:
        """The planes of each (frame, channel) in the file's units, NaN where missing."""
        stored, index = self.planes(frames, channels)
        return self.packing.unpacked(stored[index])


class Timeless(NamedTuple):
    """A variable on the grid that has no time. `load` gives it in its units, NaN where missing."""

    load: Callable[[], "xr.DataArray"]
    is_coordinate: bool


class Contents(NamedTuple):
    """All that one file holds on a grid."""

    variables: list[Variable]
    timeless: dict[str, Timeless]
