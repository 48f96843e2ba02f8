"""Training a forecast model, through one step or several."""

from itertools import islice
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.fields import models
from tfpipe.fields.archive import Archive
from tfpipe.fields.climatology import Climatology, as_anomalies
from tfpipe.fields.dataset import FieldDataset
from tfpipe.fields.forecast import Setting
from tfpipe.fields.settings import FieldSettings
from tfpipe.fields.splits import Frames, Splits
from tfpipe.fields.unrolling import unrolled
from tfpipe.pipeline.dataset import Batch, StreamDataset
from tfpipe.recipes.job import Job
from tfpipe.recipes.user_code import apply_user_model

# The settings of `data` that are arguments of `FieldDataset` as they are.
_ARGUMENTS = {
    "in_channels",
    "out_channels",
    "forcings",
    "dt",
    "n_history",
    "crop",
    "continuous",
    "noise_std",
    "roll",
    "random_crop",
}
_REGRESSION_BATCHES = 200


class FieldJob(Job):
    """The training of a forecast model. With a `climatology`, it sees and forecasts anomalies."""

    def __init__(
        self,
        settings: FieldSettings,
        splits: Splits,
        statistics: tuple[Array, Array],
        setting: Setting,
        climatology: Climatology | None,
    ) -> None:
        self._settings = settings
        self._splits = splits
        self._setting = setting
        self._statistics = statistics
        self._climatology = climatology
        self._wraps = settings.data.roll and not settings.data.crop
        self._roles = settings.roles(splits.known.archive.catalogue)
        self._steps = settings.training.rollout or 1
        self._anomalies: dict[Archive, Archive] = {}
        self._valid = self._dataset(splits.stopping, self._steps, kind="valid")
        has_regression = climatology and not settings.model.function
        self._kernels = self._regression() if has_regression else {}

    def _dataset(self, frames: Frames, steps: int, **further: object) -> FieldDataset:
        """Return the windows of some frames, with the targets of so many steps of the model."""
        data = self._settings.data
        training = self._settings.training
        archive = frames.archive
        mean, std = self._statistics
        if self._climatology:
            if archive not in self._anomalies:
                budget = training.memory_budget // 2
                self._anomalies[archive] = as_anomalies(archive, self._climatology, budget)
            archive = self._anomalies[archive]
            mean = np.zeros_like(mean)
            std = self._climatology.std
        arguments: Json = data.model_dump(include=_ARGUMENTS) | further
        return FieldDataset(
            archive,
            training.batch_size,
            n_future=steps * data.n_future,
            frames=frames.span,
            mean=mean,
            std=std,
            static=self._setting.static,
            mask=True,
            area_weighted=bool(training.area_weighted),
            channel_weights=training.channel_weights,
            fold_time=True,
            channels_last=True,
            seed=training.seed,
            **arguments,
        )

    def _regression(self) -> dict[str, Array]:
        """Fit the kernels of the linear layers.

        A regression has no epoch to choose, so it may use the frames that choose the network's.
        """
        dataset = self._dataset(self._splits.known, steps=1)
        count = min(dataset.steps_per_epoch, _REGRESSION_BATCHES)
        batches = (
            (self._fields_of(inputs), targets, weights)
            for inputs, targets, weights in islice(dataset.as_numpy_iterator(), count)
        )
        return models.fit_regression(batches, count, self._wraps)

    def _fields_of(self, inputs: Batch) -> Batch:
        """Return the inputs of a batch without the forcings of the forecast frames."""
        return inputs[0] if self._roles.forcings else inputs

    def training_data(self, start_step: int) -> StreamDataset:
        return self._dataset(self._splits.training, self._steps, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        return self._valid

    def keras_batch(self, batch: Batch) -> Batch:
        inputs, targets, weights = batch
        if self._steps == 1:
            return self._fields_of(inputs), targets, weights
        grid = tuple(weights.shape[1:3])
        frames = self._steps * self._settings.data.n_future
        by_frame = tf.reshape(weights, (-1, *grid, frames, len(self._roles.outputs)))
        present = tf.cast(tf.reduce_any(by_frame > 0, axis=3), tf.float32)
        named = {"fields": self._fields_of(inputs), "present": present}
        if self._roles.forcings:
            named["forcings"] = inputs[1]
        return named, targets, weights

    def build_model(self) -> keras.Model:
        settings = self._settings.model
        in_shape = tuple(self._fields_of(self._valid.element_spec[0]).shape[1:])
        outputs = self._settings.data.n_future * len(self._roles.outputs)
        inputs = keras.Input(in_shape, name="fields")
        if settings.function:
            out_shape = (*in_shape[:2], outputs)
            return keras.Model(inputs, apply_user_model(settings.function, inputs, out_shape))
        if settings.type == "convolution":
            return keras.Model(inputs, self._with_persistence(inputs, outputs))
        forecast = models.regression_with_corrections(inputs, outputs, settings, self._wraps)
        model = keras.Model(inputs, forecast)
        for name, kernel in self._kernels.items():
            model.get_layer(name).set_weights([kernel])
        return model

    def _with_persistence(self, inputs: keras.KerasTensor, outputs: int) -> keras.KerasTensor:
        """Build the convolutions, and add the latest frame if the targets are among the inputs.

        Only their change then has to be learnt.
        """
        data = self._settings.data
        forecast = models.convolutional(inputs, outputs, self._settings.model)
        given = self._roles.inputs
        wanted = self._roles.outputs
        if not set(wanted) <= set(given):
            return forecast
        latest = [data.n_history * len(given) + given.index(channel) for channel in wanted]
        return forecast + ops.take(inputs, np.tile(latest, data.n_future), axis=-1)

    def build_training_model(self) -> keras.Model:
        if self._steps == 1:
            return self.build_model()
        data = self._settings.data
        frames_in = data.n_history + 1
        return unrolled(self.build_model(), self._roles, frames_in, data.n_future, self._steps)

    def loss(self) -> keras.Loss:
        return _squared_error

    def write_beside_model(self, trained: keras.Model, folder: Path) -> None:
        mean, std = self._statistics
        np.save(folder / "mean.npy", mean)
        np.save(folder / "std.npy", std)
        self._setting.write(folder)
        if self._climatology:
            self._climatology.write(folder / "climatology.h5")


def _squared_error(targets: tf.Tensor, forecast: tf.Tensor) -> tf.Tensor:
    """Return the squared errors unreduced, so that each cell and channel can have its weight."""
    return ops.square(targets - forecast)
