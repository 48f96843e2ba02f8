"""Training a small convolutional forecast, and comparing it with persistence."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe.base.json_types import Json
from tfpipe.fields.dataset import FieldDataset
from tfpipe.fields.settings import FieldSettings
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.recipes.job import Job
from tfpipe.recipes.user_code import apply_user_model

_NOT_OPTIONS = {"files", "valid_files", "static"}


class FieldJob(Job):
    """`train` and `valid` are the arguments of `FieldDataset` that tell the two apart."""

    def __init__(self, settings: FieldSettings, train: Json, valid: Json) -> None:
        self._settings = settings
        self._options: Json = settings.data.model_dump(exclude=_NOT_OPTIONS) | {
            "batch_size": settings.training.batch_size,
            "seed": settings.training.seed,
            "memory_budget": settings.training.memory_budget // 2,
            "mask": True,
            "fold_time": True,
            "channels_last": True,
        }
        self._train = train
        self._held_out: Json = valid | {"kind": "valid"}
        self._valid = FieldDataset(**self._options, **self._held_out)

    def training_data(self, start_step: int) -> StreamDataset:
        return FieldDataset(**self._options, **self._train, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        return self._valid

    def build_model(self) -> keras.Model:
        settings, data = self._settings.model, self._settings.data
        in_shape, out_shape = (tuple(spec.shape[1:]) for spec in self._valid.element_spec[:2])
        hidden = inputs = keras.Input(in_shape, name="fields")
        if settings.function:
            return keras.Model(inputs, apply_user_model(settings.function, inputs, out_shape))
        for filters in settings.filters:
            hidden = layers.Conv2D(
                filters, settings.kernel_size, padding="same", activation="gelu"
            )(hidden)
        forecast = layers.Conv2D(out_shape[-1], 1, kernel_initializer="zeros")(hidden)
        # Where the targets are among the inputs, only their change has to be learnt.
        given, wanted = self._valid.in_channels, self._valid.out_channels
        if set(wanted) <= set(given):
            latest = [data.n_history * len(given) + given.index(channel) for channel in wanted]
            forecast = forecast + ops.take(inputs, np.tile(latest, data.n_future), axis=-1)
        return keras.Model(inputs, forecast)

    def loss(self) -> keras.Loss:
        return _squared_error

    def finish(self, trained: keras.Model, folder: Path) -> Json:
        """The RMSE over present cells, in the files' units, beside that of persistence."""
        valid, steps = self._valid, self._settings.data.n_future
        np.save(folder / "mean.npy", valid.mean)
        np.save(folder / "std.npy", valid.std)
        as_targets: Json = {
            "in_channels": valid.out_channels,
            "static": None,
            "grid": False,
        }
        pasts = FieldDataset(**(self._options | self._held_out | as_targets))
        channels = [valid.channels.index(name) for name in valid.out_channels]
        sums = np.zeros((3, steps * len(channels)))
        for (inputs, targets, mask), (past, _, _) in zip(valid, pasts, strict=True):
            targets, mask = targets.numpy(), mask.numpy()
            forecasts = (
                trained.predict_on_batch(inputs),
                np.tile(past[..., -len(channels) :], steps),
            )
            errors = [mask, *(mask * (forecast - targets) ** 2 for forecast in forecasts)]
            sums += [error.sum((0, 1, 2), np.float64) for error in errors]
        cells, *squares = sums.reshape(3, steps, -1).sum(axis=1)
        model, persistence = np.sqrt(np.divide(squares, np.maximum(cells, 1))) * valid.std[channels]
        figures = zip(valid.out_channels, model.tolist(), persistence.tolist(), strict=True)
        return {
            "rmse": {name: {"model": rmse, "persistence": other} for name, rmse, other in figures}
        }


def _squared_error(targets: tf.Tensor, forecast: tf.Tensor) -> tf.Tensor:
    """Unreduced, so that the mask can weigh each cell."""
    return ops.square(targets - forecast)
