"""The figures of each epoch as TensorBoard's event files."""

from pathlib import Path

import keras
import tensorflow as tf


class ScalarLog(keras.callbacks.Callback):
    """Writes the figures of each epoch for TensorBoard.

    Keras's own callback needs `fit`. Writing these needs no TensorBoard, only viewing them.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._writer = tf.summary.create_file_writer(str(folder))

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        with self._writer.as_default():
            for name, value in logs.items():
                metadata = tf.compat.v1.SummaryMetadata()
                metadata.plugin_data.plugin_name = "scalars"
                tf.summary.write(name, tf.constant(value, tf.float32), epoch + 1, metadata)
        self._writer.flush()
