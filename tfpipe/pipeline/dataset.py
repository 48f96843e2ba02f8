"""A stream as a `tf.data.Dataset`. This is the only module that uses TensorFlow's private names."""

import threading
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.ops import gen_dataset_ops

from tfpipe.errors import ConfigError, DataError, check_choice
from tfpipe.order.schedule import Schedule
from tfpipe.pipeline.bridge import as_tensor_function
from tfpipe.pipeline.loader import BlockLoader
from tfpipe.pipeline.streams import Stream
from tfpipe.resources import usable_cores
from tfpipe.sources.schema import ColumnType

# Arranges a dict with one entry per column into what the dataset yields.
Structure: TypeAlias = Callable[[dict[str, Any]], Any]

_MAX_LOADING_THREADS = 4

_abandoned_iterators: list[Any] = []


class StreamDataset(tf.data.Dataset):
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
        schedule: Schedule,
        *,
        rows: int,
        seed: int,
        structure: Structure = dict,
        on_error: str = "raise",
    ) -> None:
        self.kind = "train" if schedule.rows is None else "valid"
        self.seed = seed
        self.batch_size = schedule.batch_size
        self.steps_per_epoch = -(-rows // schedule.batch_size)
        self._stream, self._schedule, self._arrange = stream, schedule, structure
        self._on_error = check_choice("on_error", on_error, ("raise", "skip"))
        if on_error == "skip" and schedule.shard[1] > 1:
            raise ConfigError("on_error='skip' cannot be sharded: workers would fall out of step.")
        self._latest_count: list[int] | None = None
        self._loader = BlockLoader(stream, schedule, skip_errors=on_error == "skip")
        self._batches = self._build()
        super().__init__(self._batches._variant_tensor)

    @property
    def batches_seen(self) -> int | None:
        return self._latest_count[0] if self._latest_count else None

    @property
    def skipped_batches(self) -> int:
        """How many batches `on_error="skip"` has left out, those read ahead included."""
        return len(self._loader.skipped_steps)

    @property
    def element_spec(self) -> Any:
        return self._batches.element_spec

    def __iter__(self) -> Any:
        # Keras passes the iterator into a tf.function, so it must be TensorFlow's own.
        self._latest_count = [0]
        return _CountingIterator(self, self._latest_count, self._loader)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} kind={self.kind!r}, element_spec={self.element_spec}>"

    def _inputs(self) -> list[Any]:
        return [self._batches]

    def _rescheduled(self, change: Callable[[Schedule], Schedule]) -> "StreamDataset":
        """The same stream on another schedule."""
        return StreamDataset(
            self._stream,
            change(self._schedule),
            rows=self.steps_per_epoch * self.batch_size,
            seed=self.seed,
            structure=self._arrange,
            on_error=self._on_error,
        )

    def _build(self) -> Any:
        schedule, schema, arrange = self._schedule, self._loader.schema, self._arrange
        skips = self._on_error == "skip"
        rows = len(schedule.slots) if schedule.rows is None else None

        @tf.autograph.experimental.do_not_convert
        def split_into_steps(sizes: Any, *flat: Any) -> Any:
            remaining = iter(flat)
            pickers = {name: _StepPicker(remaining, t, rows, sizes) for name, t in schema.items()}
            if not any(type_.depth for type_ in schema.values()):
                # Slices of a tensor share its memory, where `unbatch` would copy each.
                blocks = {name: picker.values for name, picker in pickers.items()}
                return tf.data.Dataset.from_tensor_slices(arrange(blocks))

            @tf.autograph.experimental.do_not_convert
            def pick(step: Any) -> Any:
                return arrange({name: picker.at(step) for name, picker in pickers.items()})

            return tf.data.Dataset.range(sizes[0]).map(pick)

        full, short = (
            tf.data.Dataset.range(starts.start, starts.stop, starts.step)
            for starts in schedule.block_starts(self._loader.steps_per_block)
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
        # Blocks are prefetched already; a thread that hands over single batches only costs time.
        options.experimental_optimization.inject_prefetch = False
        return batches.with_options(options)


def without_tuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """For a pipeline that is ours from end to end, and so has nothing to tune.

    An iterator that ends waits for TensorFlow's tuning thread, which often misses the call and
    sleeps on, for as long as the iterator has lived or a minute.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False  # 20 ms per iterator
    return dataset.with_options(options)


class _StepPicker:
    """One column of a block, rebuilt from its flat arrays."""

    def __init__(
        self, flat: Iterator[Any], type_: ColumnType, rows: int | None, sizes: Any
    ) -> None:
        self._rows, self._sizes = rows, sizes
        self._offsets = [tf.ensure_shape(next(flat), [None]) for _ in range(type_.depth)]
        self.values = next(flat)
        # Unlike `ensure_shape` this adds nothing to the graph, which counts with many columns.
        self.values.set_shape([None, *([] if type_.depth else [rows]), *type_.shape])

    def at(self, step: Any) -> Any:
        if not self._offsets:
            return self.values[step]
        rows = self._sizes[1] if self._rows is None else self._rows
        start, stop, splits = step * rows, (step + 1) * rows, []
        for offsets in self._offsets:
            own = offsets[start : stop + 1]
            start, stop = own[0], own[-1]
            splits.append(own - start)
        if self._rows is not None:
            splits[0] = tf.ensure_shape(splits[0], [self._rows + 1])
        return tf.RaggedTensor.from_nested_row_splits(
            self.values[start:stop], splits, validate=False
        )


class _CountingIterator(OwnedIterator):
    """Counts its batches, and raises a loader's `DataError` in place of TensorFlow's wrapper."""

    def __init__(self, dataset: StreamDataset, count: list[int], loader: BlockLoader) -> None:
        self._creator = threading.get_ident()
        super().__init__(without_tuning(dataset))
        _abandoned_iterators.clear()
        self._count, self._loader = count, loader
        specs = tf.nest.flatten(dataset.element_spec)
        self._pack = None
        if all(isinstance(spec, tf.TensorSpec) for spec in specs):
            self._pack = _packer(tf.nest.pack_sequence_as(dataset.element_spec, range(len(specs))))
            self._types = [spec.dtype.as_datatype_enum for spec in specs]
            self._shapes = [None] * len(specs)  # or each call would parse and check them

    def __del__(self) -> None:
        # TensorFlow's iterator waits for its loading threads when it ends. If the garbage collector
        # ended it on one of them, it would wait for ever.
        if threading.get_ident() != self._creator:
            _abandoned_iterators.append(self._iterator_resource)

    def __next__(self) -> Any:
        try:
            if self._pack is None or not tf.executing_eagerly():
                batch = super().__next__()
            else:
                # The general way spends three quarters of its time on finding the structure anew.
                get_next = gen_dataset_ops.iterator_get_next
                batch = self._pack(get_next(self._iterator_resource, self._types, self._shapes))
        except tf.errors.OutOfRangeError:
            raise StopIteration from None
        except tf.errors.OpError:
            if self._loader.last_error is None:
                raise
            raise DataError(self._loader.last_error) from None
        self._count[0] += 1
        return batch


def _packer(indices: Any) -> Callable[[list[Any]], Any]:
    """Return a function that puts flat tensors where a structure holds their indices."""
    if isinstance(indices, dict):
        by_key = {key: _packer(inner) for key, inner in indices.items()}
        return lambda flat: {key: pack(flat) for key, pack in by_key.items()}
    if isinstance(indices, tuple):
        in_order = [_packer(inner) for inner in indices]
        return lambda flat: tuple([pack(flat) for pack in in_order])
    return itemgetter(indices)
