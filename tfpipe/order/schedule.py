"""Which positions of a stream make up each step's batch, on each shard."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, check_integer

MAX_BATCH_SIZE = 2**24
MAX_POSITION = 2**62


@dataclass(frozen=True)
class Span:
    """The same slots of consecutive batches. Slot `s` of step `k` is position `k * size + s`.

    `interleave` asks a mixture to spread its members, because replicas will split the batch.
    """

    steps: range
    slots: range
    batch_size: int
    interleave: bool = False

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
    interleave: bool | None = None

    @classmethod
    def checked(
        cls,
        batch_size: int,
        rows: int | None,
        start_step: int,
        shard: tuple[int, int],
        interleave: bool | None = None,
    ) -> Schedule:
        """Refuse a batch size that is none, or does not go with the start or the shard."""
        batch_size = check_integer("batch_size", batch_size, 1, MAX_BATCH_SIZE)
        check_integer("start_step", start_step, 0, MAX_POSITION // batch_size // 2)
        if rows is None and shard[1] > batch_size:
            raise ConfigError(
                f"shard={shard!r} splits a batch of {batch_size} rows {shard[1]} ways, which "
                f"leaves a worker without rows. Use a batch_size of at least {shard[1]}."
            )
        return cls(batch_size, rows, start_step, shard, interleave)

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

    def span_starts(self, steps_per_span: int) -> list[range]:
        """The first step of each span of equal batches. A short last batch is its own span."""
        full = self.stop_step if self.rows is None else self.rows // self.batch_size
        return [
            range(self.start_step, full, steps_per_span),
            range(max(full, self.start_step), self.stop_step),
        ]

    def span(self, first_step: int, most_steps: int) -> Span:
        """The span of at most `most_steps` equal batches that starts at `first_step`."""
        stop = first_step + most_steps
        slots = self.slots
        if self.rows is not None:
            full, rest = divmod(self.rows, self.batch_size)
            stop = min(stop, full)
            if first_step == full:
                stop = full + 1
                slots = even_slice(rest, *self.shard)
        return Span(range(first_step, stop), slots, self.batch_size, bool(self.interleave))


def check_shard(shard: object) -> tuple[int, int]:
    """Return `shard` as `(index, count)`, if it is such a pair."""
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ConfigError(f"shard must be a pair (index, count), got {shard!r}.")
    count = check_integer("the count of shard", shard[1], 1)
    return check_integer("the index of shard", shard[0], 0, count - 1), count


def even_slice(size: int, index: int, count: int) -> range:
    """Slice `index` of `count` contiguous slices of `range(size)`; the first ones get the rest."""
    each, rest = divmod(size, count)
    start = index * each + min(index, rest)
    length = each + 1 if index < rest else each
    return range(start, start + length)
