"""Calling a loader from `tf.data`, without keeping it alive for longer than its dataset.

TensorFlow never frees a function given to `tf.numpy_function`, and so neither the gigabytes that it
refers to. It is therefore given one function for all loaders, and a token tensor whose buffer owns
the loader. The loader then lives as long as any dataset or iterator holds that tensor.
"""

import atexit
import itertools
import time
import weakref
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import ALIGNMENT, Array
from tfpipe.pipeline.loader import SpanLoader

# A smaller tensor would be copied into the graph as a constant.
_TOKEN_SIZE = 256

_loaders: weakref.WeakValueDictionary[int, SpanLoader] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_running: set[object] = set()
_last_call = 0.0


class _Owner(bytearray):
    """The buffer of a token, which keeps its loader alive."""

    loader: SpanLoader


def _owning_array(number: Array) -> Array:
    """Make the token of a loader: an aligned array that is filled with its number, and owns it."""
    owner = _Owner(8 * _TOKEN_SIZE + ALIGNMENT)
    owner.loader = _loaders[int(number)]
    offset = -np.frombuffer(owner, np.uint8).ctypes.data % ALIGNMENT
    token: Array = np.ndarray(_TOKEN_SIZE, np.int64, owner, offset)
    token[:] = number
    return token


@tf.function(input_signature=[tf.TensorSpec([], tf.int64)], autograph=False)
def _token(number: tf.Tensor) -> tf.Tensor:
    return tf.numpy_function(_owning_array, [number], tf.int64)  # adopts the buffer


def _load(token: Array, first_step: Array) -> list[Array]:
    global _last_call
    call = object()
    _running.add(call)
    try:
        return _loaders[int(token[0])].load(int(first_step))
    finally:
        _last_call = time.monotonic()
        _running.remove(call)


@atexit.register
def _let_prefetching_settle() -> None:
    """Wait at exit until no loader is being called.

    A TensorFlow thread that enters Python while it shuts down aborts the process.
    """
    deadline = time.monotonic() + 30
    while (_running or time.monotonic() - _last_call < 0.1) and time.monotonic() < deadline:
        time.sleep(0.01)


def as_tensor_function(loader: SpanLoader) -> Callable[[tf.Tensor], list[tf.Tensor]]:
    """Return `loader.load` as a function on tensors."""
    number = next(_numbers)
    _loaders[number] = loader
    with tf.init_scope(), tf.device("CPU:0"):
        token = _token(tf.constant(number, tf.int64))
    types = [tf.string if dtype.hasobject else tf.as_dtype(dtype) for dtype in loader.flat_types()]
    return lambda first_step: tf.numpy_function(_load, [token, first_step], types)
