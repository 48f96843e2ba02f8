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
from tfpipe.order.schedule import Schedule, Span, even_slice
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.pipeline.options import StreamOptions, describe_shared_words
from tfpipe.pipeline.streams import SourceStream
from tfpipe.sources.memory import ArraySource, as_column
from tfpipe.sources.opening import open_source
from tfpipe.sources.paths import Paths
from tfpipe.sources.schema import ColumnType


class TableDataset(StreamDataset):
    """Batches of a table in memory, which both datasets and `from_parquet` share.

    With `total_rows`, the table is this shard's part of so many rows.
    """

    def __init__(
        self,
        columns: Mapping[str, ColumnLike | None],
        context_rank: int,
        options: StreamOptions,
        batch_size: int,
        device: Device | None,
        total_rows: int | None = None,
    ) -> None:
        given = {name: column for name, column in columns.items() if column is not None}
        table = _checked(given, context_rank)
        source = ArraySource(table, "The table")
        rows = total_rows or len(source)
        schedule = options.schedule(rows, batch_size)
        is_partial = total_rows is not None and schedule.shard[1] > 1
        stream: SourceStream
        if is_partial:
            key = options.key("rows", *schedule.shard)
            stream = _PartialTableStream(source, key, len(schedule.slots))
        else:
            key = options.key("rows")
            stream = SourceStream(source, key)
        self._resident = None
        if device is not None:
            self._resident = ResidentTable(table, device, key, schedule, is_partial)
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
    _, count = schedule.shard
    if len(source) < count or len(schedule.slots) == 0:
        raise DataError(
            f"{source.name}: {len(source)} rows in batches of {batch_size} are too few for "
            f"{count} workers."
        )
    own = _own_rows(len(source), schedule)
    table = source.read(own.start, own.stop)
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


def _own_rows(rows: int, schedule: Schedule) -> range:
    """Return this worker's rows, which are as many as its slices of one pass of global batches."""
    steps, rest = divmod(rows, schedule.batch_size)
    of_full = even_slice(schedule.batch_size, *schedule.shard)
    of_last = even_slice(rest, *schedule.shard)
    return range(steps * of_full.start + of_last.start, steps * of_full.stop + of_last.stop)


def _padded(lists: Jagged, name: str, width: int | None, sharded: bool, place: str) -> Array:
    """Pad the lists of a column to `width`, or else to the longest. A message names `place`."""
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
    filler = EMPTY if name == "context" else 0
    return lists.pad(width or longest, filler)[0]


class _PartialTableStream(SourceStream):
    """A worker's own rows fill its slots, whatever their place in the global batch."""

    def __init__(self, source: ArraySource, key: int | None, slots: int) -> None:
        super().__init__(source, key)
        self._slots = slots

    def read(self, span: Span) -> Columns:
        return super().read(Span(span.steps, range(len(span.slots)), self._slots))


def _checked(columns: Mapping[str, ColumnLike], context_rank: int) -> dict[str, Array]:
    """Return the columns as arrays, and refuse wrong shapes, types and negative tokens."""
    table: dict[str, Any] = {name: as_column(column, name) for name, column in columns.items()}
    shapes = {name: getattr(column, "shape", "ragged") for name, column in table.items()}
    context = shapes["context"]
    fits = context != "ragged" and len(context) == context_rank and shapes["center"] == context[:1]
    distance_fits = shapes.get("distance", context) == context
    are_integers = all(column.dtype.kind in "iu" for column in table.values())
    if not (fits and distance_fits and are_integers):
        found = listing(f"{name} {table[name].dtype} {shape}" for name, shape in shapes.items())
        needed = "(N,)" if context_rank == 1 else "(N, W)"
        raise DataError(
            f"Needs integers: center (N,), and context and distance {needed}. Got {found}."
        )
    least_context = 0 if context_rank == 1 else EMPTY
    for name, least in (("center", 0), ("context", least_context)):
        if table[name].size and table[name].min() < least:
            raise DataError(f"{name} holds {table[name].min()}, but must be at least {least}.")
    return table
