"""Reading datasets into NumPy."""

import numpy as np
import tensorflow as tf


def batches(dataset, count=-1):
    return [tf.nest.map_structure(lambda own: own.numpy(), batch) for batch in dataset.take(count)]


def joined(dataset, count=-1):
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches(dataset, count))
