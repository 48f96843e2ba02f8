"""A table that lives on a device, where its order is computed and its rows are gathered too.

This repeats `order.permutation` in TensorFlow operations, bit for bit. Everything is int64, because
many GPU kernels keep int32 in host memory and have no unsigned types.
"""

import contextlib
import os
from collections.abc import Mapping
from typing import TypeAlias

import keras
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, listing
from tfpipe.embeddings.models import TableModel
from tfpipe.order import hashing, permutation
from tfpipe.order.schedule import Schedule

Device: TypeAlias = str | tf.config.LogicalDevice | tf.distribute.Strategy

_LOW_32 = 0xFFFFFFFF


class ResidentTable:
    """The columns of a table as variables on a device, from which each step's batch is gathered.

    `device` is a device's name, or a strategy, which puts a copy on each of its devices. With
    `is_partial`, the table holds this shard's rows alone and is read from its own start.
    """

    def __init__(
        self,
        columns: Mapping[str, Array],
        device: Device,
        key: int | None,
        schedule: Schedule,
        is_partial: bool,
    ) -> None:
        self._key = key
        self._schedule = schedule
        self._is_partial = is_partial
        self._count = len(next(iter(columns.values())))
        self._types = [tf.as_dtype(values.dtype) for values in columns.values()]
        self._device: str | None = None
        if isinstance(device, tf.distribute.Strategy):
            placement = device.scope()
        else:
            self._device = _checked_device(device)
            placement = tf.device(self._device)
        with tf.init_scope(), placement:
            self.tables = [
                tf.Variable(values.astype("int64", copy=False), trainable=False, name=name)
                for name, values in columns.items()
            ]

    def batch(self, step: tf.Tensor) -> tuple[tf.Tensor, ...]:
        with tf.device(self._device) if self._device else contextlib.nullcontext():
            rows = self._positions(tf.cast(step, tf.int64))
            if self._key is not None:
                rows = shuffled_rows(rows, self._count, self._key)
            pairs = zip(self.tables, self._types, strict=True)
            return tuple(tf.cast(tf.gather(table, rows), dtype) for table, dtype in pairs)

    def _positions(self, step: tf.Tensor) -> tf.Tensor:
        """Return the positions in the stream that this replica of this shard reads at a step."""
        schedule = self._schedule
        size = tf.constant(schedule.batch_size, tf.int64)
        if schedule.rows is not None:
            size = tf.clip_by_value(schedule.rows - step * size, 0, size)
        start, size = _even_slice(size, *schedule.shard)
        if self._is_partial:
            first = step * len(schedule.slots)
        else:
            first = step * schedule.batch_size + start
        context = tf.distribute.get_replica_context()
        if context is not None and context.num_replicas_in_sync > 1:
            # A dataset that is sharded by hand is split between this worker's replicas only.
            replicas = max(1, context.num_replicas_in_sync // schedule.shard[1])
            index = tf.cast(context.replica_id_in_sync_group, tf.int64) % replicas
            start, size = _even_slice(size, index, replicas)
            first += start
        elif schedule.rows is None:
            size = len(schedule.slots)  # keeps the shape static
        return first + tf.range(size, dtype=tf.int64)


class ResidentTrainer(TableModel):
    """Takes step numbers, and calls a model that adds its own loss on the batch of that step."""

    def __init__(self, table: ResidentTable, model: keras.Model) -> None:
        super().__init__()
        self.model = model
        self._batch = table.batch
        self.built = True

    def call(self, steps: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.model(self._batch(steps[0]), training=training)

    def save(self, filepath: str | os.PathLike[str], *arguments: object, **options: object) -> None:
        """Save the model alone, which loads without the table."""
        self.model.save(filepath, *arguments, **options)


def _checked_device(device: Device) -> str:
    """Return the full name of a device, and refuse one that TensorFlow does not have."""
    known = [found.name for found in tf.config.list_logical_devices()]
    name = str(getattr(device, "name", device))
    type_and_index = name.lower().strip("/").split(":")[-2:]
    ending = ":" + ":".join(type_and_index)
    matches = [candidate for candidate in known if candidate.lower().endswith(ending)]
    if not matches:  # TensorFlow would quietly take the CPU
        raise ConfigError(f"device is {device!r}, but the devices are {listing(known)}.")
    return matches[0]


def _even_slice(size: tf.Tensor, index: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the start and the length of slice `index`, when `size` is cut into `count`."""
    index = tf.cast(index, tf.int64)
    each = size // count
    rest = size % count
    start = index * each + tf.minimum(index, rest)
    length = each + tf.cast(index < rest, tf.int64)
    return start, length


def _constant(value: int) -> tf.Tensor:
    """Return the int64 that has the bits of an unsigned 64-bit value."""
    return tf.constant((value + 2**63) % 2**64 - 2**63, tf.int64)


def _shift_right(values: tf.Tensor, bits: int) -> tf.Tensor:
    """Shift as if the values were unsigned, so that zeros come in."""
    return tf.bitwise.right_shift(values, bits) & _constant(2 ** (64 - bits) - 1)


def _random_bits(key: tf.Tensor, counters: tf.Tensor) -> tf.Tensor:
    state = (counters + 1) * _constant(hashing.INCREMENT) + key
    for shift, factor in hashing.MIXING_STEPS:
        state = (state ^ _shift_right(state, shift)) * _constant(factor)
    return state ^ _shift_right(state, hashing.FINAL_SHIFT)


def _round_hash(half: tf.Tensor, key: tf.Tensor, bits: int) -> tf.Tensor:
    state = (((half + key) & _LOW_32) * permutation.ROUND_FACTORS[0]) & _LOW_32
    state ^= tf.bitwise.right_shift(state, permutation.ROUND_SHIFT)
    return tf.bitwise.right_shift((state * permutation.ROUND_FACTORS[1]) & _LOW_32, 32 - bits)


def shuffled_rows(positions: tf.Tensor, count: int, key: int) -> tf.Tensor:
    """Return the rows that `order.permutation.shuffled_rows` gives for consecutive positions."""
    shape = permutation.FeistelShape.for_rows(count)
    first = tf.reduce_sum(positions[:1]) // count
    pass_numbers = positions // count - first
    # No shape may follow from a value, or XLA would compile again at every step.
    passes = first + tf.range(tf.size(positions, tf.int64) // count + 2)
    rounds = tf.range(shape.rounds, dtype=tf.int64)[:, None]
    keys = _random_bits(_random_bits(_constant(key), passes), rounds) & _LOW_32

    def permute(values: tf.Tensor, passes_of_values: tf.Tensor) -> tf.Tensor:
        round_keys = tf.unstack(tf.gather(keys, passes_of_values, axis=1), shape.rounds)
        high = tf.bitwise.right_shift(values, shape.low_bits)
        low = values & (2**shape.low_bits - 1)
        for high_key, low_key in zip(round_keys[::2], round_keys[1::2], strict=True):
            high = (high + _round_hash(low, high_key, 31)) % shape.high_size
            low ^= _round_hash(high, low_key, shape.low_bits)
        return tf.bitwise.left_shift(high, shape.low_bits) | low

    def walk_on(rows: tf.Tensor) -> tuple[tf.Tensor]:
        """Permute those again that lie beyond the table."""
        again = tf.where(rows >= count, permute(rows, pass_numbers), rows)
        return (tf.ensure_shape(again, rows.shape),)

    rows = tf.ensure_shape(permute(positions % count, pass_numbers), positions.shape)
    return tf.while_loop(lambda rows: tf.reduce_any(rows >= count), walk_on, (rows,))[0]
