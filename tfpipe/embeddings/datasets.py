"""`SkipGramDataset` and `CBOWDataset`."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfpipe.base.arrays import Array, ColumnLike, Columns, Jagged
from tfpipe.base.errors import ConfigError, DataError, check_integer, listing
from tfpipe.embeddings.builders import EMPTY
from tfpipe.embeddings.resident import Device, ResidentTable, ResidentTrainer
from tfpipe.order.schedule import Span, even_slice
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.pipeline.options import StreamOptions, describe_shared_words
from tfpipe.pipeline.streams import SourceStream
from tfpipe.sources.memory import ArraySource, as_column
from tfpipe.sources.opening import open_source
from tfpipe.sources.paths import Paths
from tfpipe.sources.schema import ColumnType


class TableDataset(StreamDataset):
    """What both datasets share. With `total_rows`, the table is this shard's part of so many."""

    def __init__(
        self,
        columns: Mapping[str, ColumnLike | None],
        context_rank: int,
        options: StreamOptions,
        batch_size: int,
        device: Device | None,
        total_rows: int | None = None,
    ) -> None:
        table = _checked(
            {name: column for name, column in columns.items() if column is not None}, context_rank
        )
        source = ArraySource(table, "The table")
        rows = total_rows or len(source)
        schedule = options.schedule(rows, batch_size)
        is_partial = total_rows is not None and schedule.shard[1] > 1
        key = options.key("rows", *schedule.shard) if is_partial else options.key("rows")
        stream = (
            _PartialTableStream(source, key, len(schedule.slots))
            if is_partial
            else SourceStream(source, key)
        )
        self._resident = (
            None if device is None else ResidentTable(table, device, key, schedule, is_partial)
        )
        super().__init__(
            stream, options, rows=rows, batch_size=batch_size, structure=itemgetter(*table)
        )

    def batch_at(self, step: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The batch of a step, computed on the `device`. In `strategy.run`, this replica's slice.

        It works inside a `tf.function`, and equals what iterating the dataset gives.
        """
        return self._on_device().batch(step)

    def step_numbers(self) -> tf.data.Dataset:
        """The input of `fit` for a model from `on_steps`. Call it in the strategy's scope."""
        schedule = self._schedule
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        steps = tf.data.Dataset.range(schedule.start_step, schedule.stop_step)
        # Keras splits every element between the replicas, so each gets its own copy of the number.
        steps = steps.map(
            tf.autograph.experimental.do_not_convert(lambda step: tf.fill([replicas], step))
        )
        return steps.repeat() if schedule.rows is None else steps

    def on_steps(self, model: keras.Model) -> keras.Model:
        """Wrap a model that adds its own loss, so that it takes `step_numbers()` and no rows."""
        return ResidentTrainer(self._on_device(), model)

    def _on_device(self) -> ResidentTable:
        if self._resident is None:
            raise ConfigError("The table is on no device. Pass device='GPU:0', or a strategy.")
        return self._resident


@describe_shared_words
class SkipGramDataset(TableDataset):
    """A `tf.data.Dataset` of `(center, context)`, or of `(center, context, distance)`.

    Args:
        center, context, distance: integers of shape (N,), as arrays, tensors or DLPack objects.
            The distance is the context's position minus the centre's.
        batch_size: the rows in a global batch.
        device: a device or a strategy to copy the table to, for `batch_at` and `on_steps`.
        {shared words}

    Example:
        pairs = skipgram_table(walks, window=5)
        train = SkipGramDataset(pairs.center, pairs.context, 4096)
    """

    def __init__(
        self,
        center: ArrayLike,
        context: ArrayLike,
        batch_size: int = 1024,
        *,
        distance: ArrayLike | None = None,
        device: Device | None = None,
        kind: str = "train",
        seed: int | None = 0,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        super().__init__(
            {"center": center, "context": context, "distance": distance},
            context_rank=1,
            batch_size=batch_size,
            options=StreamOptions.checked(kind, seed, start_step, shard),
            device=device,
        )


@describe_shared_words
class CBOWDataset(TableDataset):
    """A `tf.data.Dataset` of `(context, center)`, or of `(context, distance, center)`.

    Args:
        context: integers of shape (N, W), with -1 in the empty slots.
        center: integers of shape (N,).
        distance: for each slot, its position minus the centre's.
        batch_size: the rows in a global batch.
        device: a device or a strategy to copy the table to, for `batch_at` and `on_steps`.
        {shared words}

    Example:
        table = cbow_table(walks, window=5)
        train = CBOWDataset(table.context, table.center, 4096)
    """

    def __init__(
        self,
        context: ArrayLike,
        center: ArrayLike,
        batch_size: int = 1024,
        *,
        distance: ArrayLike | None = None,
        device: Device | None = None,
        kind: str = "train",
        seed: int | None = 0,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        super().__init__(
            {"context": context, "distance": distance, "center": center},
            context_rank=2,
            batch_size=batch_size,
            options=StreamOptions.checked(kind, seed, start_step, shard),
            device=device,
        )


@describe_shared_words
def from_parquet(
    folder: Paths,
    batch_size: int = 1024,
    *,
    distance: bool = False,
    width: int | None = None,
    device: Device | None = None,
    kind: str = "train",
    seed: int | None = 0,
    start_step: int = 0,
    shard: tuple[int, int] = (0, 1),
) -> TableDataset:
    """Load the columns `center`, `context` and, if asked, `distance` from a Parquet folder.

    A `context` of lists gives CBOW batches, padded to `width`, and any other skip-gram batches.
    With `shard`, this worker loads only its own range of the rows and shuffles within it. All
    workers get the same number of steps.

    Args:
        folder: Parquet files, as a folder, glob or list.
        distance: whether to load that column too.
        width: the slots of a CBOW row; by default the longest list.
        batch_size: the rows in a global batch.
        device: a device or a strategy to copy the table to, for `batch_at` and `on_steps`.
        {shared words}

    Example:
        train = from_parquet("pairs/", 4096, shard=(worker, workers))
    """
    options = StreamOptions.checked(kind, seed, start_step, shard)
    source = open_source(folder, table_columns(distance))
    schedule = options.schedule(len(source), batch_size)
    index, count = schedule.shard
    steps, rest = divmod(len(source), schedule.batch_size)
    if len(source) < count or len(schedule.slots) == 0:
        raise DataError(
            f"{source.name}: {len(source)} rows in batches of {batch_size} are too few for "
            f"{count} workers."
        )
    # Each part is as long as that worker's slices of one pass of global batches.
    slices = even_slice(schedule.batch_size, index, count), even_slice(rest, index, count)
    table = source.read(
        steps * slices[0].start + slices[1].start, steps * slices[0].stop + slices[1].stop
    )
    source.close()
    for name, column in table.items():
        if ColumnType.of(column).has_nulls:
            raise DataError(f"{source.name}: column {name!r} has nulls.")
        if isinstance(column, Jagged):
            table[name] = _padded(column, name, width, count > 1, source.name)
    rank = table["context"].ndim
    names = ("center", "context", "distance") if rank == 1 else ("context", "distance", "center")
    return TableDataset(
        {name: table.get(name) for name in names},
        context_rank=min(rank, 2),
        batch_size=batch_size,
        options=options,
        device=device,
        total_rows=len(source),
    )


def table_columns(distance: bool) -> list[str]:
    return ["center", "context", "distance"] if distance else ["center", "context"]


def _padded(lists: Jagged, name: str, width: int | None, sharded: bool, place: str) -> Array:
    shortest = int(lists.lengths.min())
    longest = int(lists.lengths.max())
    if width is None and sharded and shortest != longest:
        raise ConfigError(
            f"{place}: the lists of {name!r} vary, so all workers need the same width=."
        )
    if width is not None and longest > check_integer("width", width, 1):
        raise DataError(f"{place}: {name!r} has a list of {longest}, but width is {width}.")
    if lists.dtype.kind == "u":  # they could not hold the -1
        lists = Jagged(np.asarray(lists.values, np.int64), lists.offsets)
    return lists.pad(width or longest, EMPTY if name == "context" else 0)[0]


class _PartialTableStream(SourceStream):
    """A worker's own rows fill its slots, whatever their place in the global batch."""

    def __init__(self, source: ArraySource, key: int | None, slots: int) -> None:
        super().__init__(source, key)
        self._slots = slots

    def read(self, span: Span) -> Columns:
        return super().read(Span(span.steps, range(len(span.slots)), self._slots))


def _checked(columns: Mapping[str, ColumnLike], context_rank: int) -> dict[str, Array]:
    table: dict[str, Any] = {name: as_column(column, name) for name, column in columns.items()}
    shapes = {name: getattr(column, "shape", "ragged") for name, column in table.items()}
    context = shapes["context"]
    fits = context != "ragged" and len(context) == context_rank and shapes["center"] == context[:1]
    if (
        not fits
        or shapes.get("distance", context) != context
        or any(column.dtype.kind not in "iu" for column in table.values())
    ):
        found = listing(f"{name} {table[name].dtype} {shape}" for name, shape in shapes.items())
        needed = "(N,)" if context_rank == 1 else "(N, W)"
        raise DataError(
            f"Needs integers: center (N,), and context and distance {needed}. Got {found}."
        )
    for name, least in (("center", 0), ("context", 0 if context_rank == 1 else EMPTY)):
        if table[name].size and table[name].min() < least:
            raise DataError(f"{name} holds {table[name].min()}, but must be at least {least}.")
    return table
