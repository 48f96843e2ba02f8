"""All that tfpipe uses of TensorFlow's private names. setup.cfg bounds the version of TensorFlow.

There is no public way to subclass a dataset or an iterator, and Keras takes nothing else.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager import context

# Tensors, or tuples and dicts of them; or their specs, in the same places.
Batch: TypeAlias = Any

_abandoned_iterators: list[tf.Tensor] = []


class DatasetSubclass(tf.data.Dataset):
    """Yields what another dataset does, as a class that can have more attributes."""

    def __init__(self, batches: tf.data.Dataset) -> None:
        self._batches = batches
        super().__init__(batches._variant_tensor)

    @property
    def element_spec(self) -> Batch:
        return self._batches.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._batches]


class IteratorSubclass(OwnedIterator):
    """TensorFlow's iterator, faster in a Python loop and safe to collect on any thread."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._creator = threading.get_ident()
        super().__init__(dataset)
        _abandoned_iterators.clear()
        specs = tf.nest.flatten(dataset.element_spec)
        self._pack = None
        if all(isinstance(spec, tf.TensorSpec) for spec in specs):
            self._pack = _packer(tf.nest.pack_sequence_as(dataset.element_spec, range(len(specs))))
            self._attributes = {
                "output_types": [spec.dtype.as_datatype_enum for spec in specs],
                "output_shapes": [None] * len(specs),  # or each call would parse and check them
            }

    def __del__(self) -> None:
        # TensorFlow's iterator waits for its loading threads when it ends. If the garbage collector
        # ended it on one of them, it would wait for ever.
        if threading.get_ident() != self._creator:
            _abandoned_iterators.append(self._iterator_resource)

    def __next__(self) -> Batch:
        if self._pack is None or not tf.executing_eagerly():
            return super().__next__()
        # The general way spends three quarters of its time on finding the structure anew.
        try:
            flat = tf.raw_ops.IteratorGetNext(iterator=self._iterator_resource, **self._attributes)
        except tf.errors.OutOfRangeError:
            raise StopIteration from None
        return self._pack(flat)


def _packer(indices: Batch) -> Callable[[list[tf.Tensor]], Batch]:
    """Return a function that puts flat tensors where a structure holds their indices."""
    if isinstance(indices, dict):
        by_key = {key: _packer(inner) for key, inner in indices.items()}
        return lambda flat: {key: pack(flat) for key, pack in by_key.items()}
    if isinstance(indices, tuple):
        in_order = [_packer(inner) for inner in indices]
        return lambda flat: tuple([pack(flat) for pack in in_order])
    return itemgetter(indices)


@contextmanager
def keeping_tensorflow_seed() -> Iterator[None]:
    """Undo any `tf.random.set_seed`, so that the caller's draws go on where they were."""
    eager = context.context()
    seed = eager._seed
    generator = getattr(eager, "_rng", None)
    try:
        yield
    finally:
        eager._seed = seed
        eager._rng = generator
