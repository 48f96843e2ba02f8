import keras

from tfpipe import to_dataset
from tfpipe.recipes.job import Job


class LineJob(Job):
    def __init__(self, settings, points):
        self._training, self._points = settings.training, points

    def training_data(self, start_step):
        size, seed = self._training.batch_size, self._training.seed
        return to_dataset(self._points, size, seed=seed, start_step=start_step)

    def validation_data(self):
        return to_dataset(self._points, self._training.batch_size, "valid")

    def keras_batch(self, batch):
        return batch["x"][:, None], batch["y"][:, None]

    def build_model(self):
        return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])

    def loss(self):
        return keras.losses.MeanSquaredError()
