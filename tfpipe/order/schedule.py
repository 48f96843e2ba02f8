"""Which positions of a stream make up each step's batch, on each shard."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfpipe.arrays import Array
from tfpipe.errors import ConfigError, check_choice, check_integer

MAX_BATCH_SIZE = 2**24
MAX_POSITION = 2**62


@dataclass(frozen=True)
class Span:
    """The same slots of consecutive batches. Slot `s` of step `k` is position `k * size + s`.

    `spread` asks a mixture to interleave its parts, because replicas will split the batch.
    """

    steps: range
    slots: range
    batch_size: int
    spread: bool = False

    def __len__(self) -> int:
        return len(self.steps) * len(self.slots)

    def positions(self) -> Array:
        """The stream positions of the span's rows, in rising order."""
        starts = np.arange(self.steps.start, self.steps.stop) * self.batch_size
        return (starts[:, None] + np.arange(self.slots.start, self.slots.stop)).ravel()


NO_ROWS = Span(range(0), range(0), 1)


@dataclass(frozen=True)
class Schedule:
    """The steps of a dataset: endless, or one pass over `rows` whose last batch may be short."""

    batch_size: int
    rows: int | None
    start_step: int = 0
    shard: tuple[int, int] = (0, 1)
    spread: bool | None = None  # `None` leaves it to whoever distributes the dataset

    @classmethod
    def checked(
        cls, rows: int, batch_size: Any, kind: str, start_step: Any, shard: Any
    ) -> Schedule:
        """Build a schedule from the arguments that every dataset shares."""
        check_choice("kind", kind, ("train", "valid"))
        batch_size = check_integer("batch_size", batch_size, 1, MAX_BATCH_SIZE)
        start_step = check_integer("start_step", start_step, 0, MAX_POSITION // batch_size // 2)
        return cls(batch_size, rows if kind == "valid" else None, start_step).sharded(shard)

    def sharded(self, shard: Any) -> Schedule:
        """Return the schedule of one worker's slice of every batch."""
        index, count = check_shard(shard)
        if self.rows is None and count > self.batch_size:
            raise ConfigError(
                f"shard={shard!r} splits a batch of {self.batch_size} rows {count} ways, which "
                f"leaves a worker without rows. Use a batch_size of at least {count}."
            )
        return replace(self, shard=(index, count))

    @property
    def stop_step(self) -> int:
        """The step after the last one."""
        if self.rows is None:
            return MAX_POSITION // self.batch_size
        return max(self.start_step, -(-self.rows // self.batch_size))

    @property
    def slots(self) -> range:
        """This shard's slots of a full batch."""
        return even_slice(self.batch_size, *self.shard)

    def block_starts(self, steps_per_block: int) -> list[range]:
        """The first step of each block of equal batches. A short last batch is its own block."""
        full = self.stop_step if self.rows is None else self.rows // self.batch_size
        return [
            range(self.start_step, full, steps_per_block),
            range(max(full, self.start_step), self.stop_step),
        ]

    def span(self, first_step: int, most_steps: int) -> Span:
        """The block of at most `most_steps` equal batches that starts at `first_step`."""
        stop, slots = first_step + most_steps, self.slots
        if self.rows is not None:
            full, rest = divmod(self.rows, self.batch_size)
            stop = min(stop, full)
            if first_step == full:
                stop, slots = full + 1, even_slice(rest, *self.shard)
        return Span(range(first_step, stop), slots, self.batch_size, bool(self.spread))


def check_shard(shard: Any) -> tuple[int, int]:
    """Return `shard` as `(index, count)`, if it is such a pair."""
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ConfigError(f"shard must be a pair (index, count), got {shard!r}.")
    count = check_integer("the count of shard", shard[1], 1)
    return check_integer("the index of shard", shard[0], 0, count - 1), count


def even_slice(size: int, index: int, count: int) -> range:
    """Slice `index` of `count` contiguous slices of `range(size)`; the first ones get the rest."""
    each, rest = divmod(size, count)
    start = index * each + min(index, rest)
    return range(start, start + each + (index < rest))
