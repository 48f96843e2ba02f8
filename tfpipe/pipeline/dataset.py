"""A stream as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import tensorflow as tf

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError
from tfpipe.base.resources import usable_cores
from tfpipe.pipeline.bridge import as_tensor_function
from tfpipe.pipeline.loader import SpanLoader
from tfpipe.pipeline.options import StreamOptions
from tfpipe.pipeline.streams import AmendedStream, SourceStream, Stream, Transform
from tfpipe.pipeline.tensorflow_private import Batch as Batch
from tfpipe.pipeline.tensorflow_private import DatasetSubclass, IteratorSubclass
from tfpipe.sources.base import Source
from tfpipe.sources.schema import ColumnType

# Arranges a dict with one entry per column into what the dataset yields.
Structure: TypeAlias = Callable[[dict[str, tf.Tensor]], Batch]

_MAX_LOADING_THREADS = 4


class StreamDataset(DatasetSubclass):
    """The base of every tfpipe dataset.

    Attributes:
        kind: "train" or "valid".
        seed: the seed that fixes the stream.
        batch_size: the rows in a global batch.
        steps_per_epoch: the batches that make one pass.
        batches_seen: `None`, then the batches handed out by the latest Python iteration.
    """

    def __init__(
        self,
        stream: Stream,
        options: StreamOptions,
        *,
        rows: int,
        batch_size: int,
        structure: Structure = dict,
    ) -> None:
        self._schedule = options.schedule(rows, batch_size)
        self.kind = options.kind
        self.seed = options.seed
        self.batch_size = self._schedule.batch_size
        self.steps_per_epoch = -(-rows // self.batch_size)
        self._stream = stream
        self._rows = rows
        self._arrange = structure
        self.stream_options = options
        self._latest_count: list[int] | None = None
        self._loader = SpanLoader(stream, self._schedule, skip_errors=options.on_error == "skip")
        super().__init__(self._build())

    @property
    def batches_seen(self) -> int | None:
        return self._latest_count[0] if self._latest_count else None

    @property
    def skipped_batches(self) -> int:
        """How many batches `on_error="skip"` has left out, those read ahead included."""
        return len(self._loader.skipped_steps)

    def __iter__(self) -> tf.data.Iterator:
        # Keras passes the iterator into a tf.function, so it must be TensorFlow's own.
        self._latest_count = [0]
        return _CountingIterator(self, self._latest_count, self._loader)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} kind={self.kind!r}, element_spec={self.element_spec}>"

    def restreamed(
        self, options: StreamOptions, amend: Callable[[Columns, Array], None] | None = None
    ) -> "StreamDataset":
        """The same stream with another shard or layout, or with rows that `amend` changes."""
        return StreamDataset(
            AmendedStream(self._stream, amend) if amend else self._stream,
            options,
            rows=self._rows,
            batch_size=self.batch_size,
            structure=self._arrange,
        )

    def _build(self) -> tf.data.Dataset:
        """Chain the steps of `tf.data`: load spans ahead, and split each into its batches."""
        schedule = self._schedule
        skips = self.stream_options.on_error == "skip"
        rows = len(schedule.slots) if schedule.rows is None else None
        split_into_steps = _span_splitter(self._loader.schema, rows, self._arrange)
        full, short = (
            tf.data.Dataset.range(starts.start, starts.stop, starts.step)
            for starts in schedule.span_starts(self._loader.steps_per_span)
        )
        in_order = self._stream.sequential or skips
        batches = (
            full.concatenate(short)
            .map(
                tf.autograph.experimental.do_not_convert(as_tensor_function(self._loader)),
                num_parallel_calls=1 if in_order else min(usable_cores(), _MAX_LOADING_THREADS),
                deterministic=True,
            )
            .prefetch(1)
            .flat_map(split_into_steps)
        )
        if schedule.rows is None:
            batches = batches.repeat()  # never reached, but marks the dataset as infinite
        elif not skips:
            steps = schedule.stop_step - schedule.start_step
            batches = batches.apply(tf.data.experimental.assert_cardinality(steps))
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        # Spans are prefetched already; a thread that hands over single batches only costs time.
        options.experimental_optimization.inject_prefetch = False
        return batches.with_options(options)


def _span_splitter(
    schema: dict[str, ColumnType], rows: int | None, arrange: Structure
) -> Callable[..., tf.data.Dataset]:
    """Return a function from what `SpanLoader.load` gives to a dataset of that span's batches.

    `rows` is the size of every batch, or `None` if the last may be short.
    """

    @tf.autograph.experimental.do_not_convert
    def split_into_steps(sizes: tf.Tensor, *flat: tf.Tensor) -> tf.data.Dataset:
        remaining = iter(flat)
        pickers = {
            name: _StepPicker(remaining, type_, rows, sizes) for name, type_ in schema.items()
        }
        if not any(type_.depth for type_ in schema.values()):
            # Slices of a tensor share its memory, where `unbatch` would copy each.
            spans = {name: picker.values for name, picker in pickers.items()}
            return tf.data.Dataset.from_tensor_slices(arrange(spans))

        @tf.autograph.experimental.do_not_convert
        def pick(step: tf.Tensor) -> Batch:
            return arrange({name: picker.at(step) for name, picker in pickers.items()})

        return tf.data.Dataset.range(sizes[0]).map(pick)

    return split_into_steps


class SourceDataset(StreamDataset):
    """Passes over one source, each row of which goes through `transform`."""

    def __init__(
        self,
        source: Source,
        options: StreamOptions,
        batch_size: int,
        transform: Transform,
        structure: Structure = dict,
    ) -> None:
        stream = SourceStream(source, options.key("rows"), transform, options.memory_budget)
        super().__init__(
            stream, options, rows=len(source), batch_size=batch_size, structure=structure
        )


def without_tuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Switch off the tuning of a pipeline that is ours from end to end, and so has none to do.

    An iterator that ends waits for TensorFlow's tuning thread, which often misses the call and
    sleeps on, for as long as the iterator has lived or a minute.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False  # 20 ms per iterator
    return dataset.with_options(options)


class _StepPicker:
    """One column of a span, rebuilt from its flat arrays."""

    def __init__(
        self, flat: Iterator[tf.Tensor], type_: ColumnType, rows: int | None, sizes: tf.Tensor
    ) -> None:
        self._rows = rows
        self._sizes = sizes
        self._offsets = [tf.ensure_shape(next(flat), [None]) for _ in range(type_.depth)]
        self.values = next(flat)
        # Lists have one axis for all their items, and other columns one for steps and one for rows.
        leading = [None] if type_.depth else [None, rows]
        # Unlike `ensure_shape` this adds nothing to the graph, which counts with many columns.
        self.values.set_shape([*leading, *type_.shape])

    def at(self, step: tf.Tensor) -> tf.Tensor:
        """The batch of one step of the span. A column of lists gives a ragged tensor."""
        if not self._offsets:
            return self.values[step]
        rows = self._sizes[1] if self._rows is None else self._rows
        start = step * rows
        stop = (step + 1) * rows
        splits = []
        for offsets in self._offsets:
            level = offsets[start : stop + 1]
            start = level[0]
            stop = level[-1]
            splits.append(level - start)
        if self._rows is not None:
            splits[0] = tf.ensure_shape(splits[0], [self._rows + 1])
        return tf.RaggedTensor.from_nested_row_splits(
            self.values[start:stop], splits, validate=False
        )


class _CountingIterator(IteratorSubclass):
    """Counts its batches, and raises a loader's `DataError` in place of TensorFlow's wrapper."""

    def __init__(self, dataset: StreamDataset, count: list[int], loader: SpanLoader) -> None:
        super().__init__(without_tuning(dataset))
        self._count = count
        self._loader = loader

    def __next__(self) -> Batch:
        try:
            batch = super().__next__()
        except tf.errors.OpError:
            if self._loader.last_error is None:
                raise
            raise DataError(self._loader.last_error) from None
        self._count[0] += 1
        return batch
