import keras
import numpy as np

from tfpipe import open_source, to_dataset
from tfpipe.recipes import Job, Role


class LineJob(Job):
    def __init__(self, settings, path):
        self._training = settings.training
        self._points = open_source(path)
        self._roles = settings.split.of_ids(np.arange(len(self._points)))

    def _rows(self, role):
        return self._points.take(np.flatnonzero(self._roles == role))

    def training_data(self, start_step):
        size, seed = self._training.batch_size, self._training.seed
        return to_dataset(self._rows(Role.TRAINING), size, seed=seed, start_step=start_step)

    def validation_data(self):
        return to_dataset(self._rows(Role.STOPPING), self._training.batch_size, "valid")

    def keras_batch(self, batch):
        return batch["x"][:, None], batch["y"][:, None]

    def build_model(self):
        return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])

    def loss(self):
        return keras.losses.MeanSquaredError()
