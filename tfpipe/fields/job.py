"""Training a forecast, and comparing it with persistence."""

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
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.recipes.job import Job
from tfpipe.recipes.user_code import apply_user_model

_NOT_OPTIONS = {"files", "valid_files", "static", "grid", "scored_steps"}
_REGRESSION_BATCHES = 200


class FieldJob(Job):
    """With a `climatology`, the model sees and forecasts anomalies."""

    def __init__(
        self,
        settings: FieldSettings,
        splits: Splits,
        statistics: tuple[Array, Array],
        setting: Setting,
        climatology: Climatology | None,
    ) -> None:
        self._settings, self._splits, self._setting = settings, splits, setting
        self._statistics, self._climatology = statistics, climatology
        self._wraps = settings.data.roll and not settings.data.crop
        self._options: Json = settings.data.model_dump(exclude=_NOT_OPTIONS) | {
            "batch_size": settings.training.batch_size,
            "seed": settings.training.seed,
            "static": setting.static,
            "mask": True,
            "fold_time": True,
            "channels_last": True,
        }
        self._anomalies: dict[Archive, Archive] = {}
        self._valid = self._dataset(splits.stopping, kind="valid")
        self._kernels = self._regression() if climatology and not settings.model.function else {}

    def _dataset(
        self, frames: Frames, in_anomalies: bool = True, **options: object
    ) -> FieldDataset:
        archive, (mean, std) = frames.archive, self._statistics
        if self._climatology and in_anomalies:
            if archive not in self._anomalies:
                budget = self._settings.training.memory_budget // 2
                self._anomalies[archive] = as_anomalies(archive, self._climatology, budget)
            archive, mean, std = self._anomalies[archive], 0 * mean, self._climatology.std
        chosen: Json = self._options | options
        return FieldDataset(archive, **chosen, frames=frames.span, mean=mean, std=std)

    def _regression(self) -> dict[str, Array]:
        """It has no epoch to choose, so it may use the frames that choose the network's."""
        dataset = self._dataset(self._splits.known)
        count = min(dataset.steps_per_epoch, _REGRESSION_BATCHES)
        return models.fit_regression(islice(dataset.as_numpy_iterator(), count), count, self._wraps)

    def training_data(self, start_step: int) -> StreamDataset:
        return self._dataset(self._splits.training, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        return self._valid

    def build_model(self) -> keras.Model:
        settings, data = self._settings.model, self._settings.data
        in_shape, out_shape = (tuple(spec.shape[1:]) for spec in self._valid.element_spec[:2])
        inputs = keras.Input(in_shape, name="fields")
        if settings.function:
            return keras.Model(inputs, apply_user_model(settings.function, inputs, out_shape))
        if settings.type == "anomaly":
            forecast = models.regression_with_corrections(
                inputs, out_shape[-1], settings, self._wraps
            )
            model = keras.Model(inputs, forecast)
            for name, kernel in self._kernels.items():
                model.get_layer(name).set_weights([kernel])
            return model
        forecast = models.convolutional(inputs, out_shape[-1], settings)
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
        np.save(folder / "mean.npy", self._statistics[0])
        np.save(folder / "std.npy", self._statistics[1])
        self._setting.write(folder)
        if self._climatology:
            self._climatology.write(folder / "climatology.h5")
        frames, steps = self._splits.held_out, self._settings.data.n_future
        valid = self._dataset(frames, kind="valid")
        plain = self._dataset(
            frames, in_anomalies=False, kind="valid", in_channels=valid.out_channels, static=None
        )
        channels = [valid.channels.index(name) for name in valid.out_channels]
        sums = np.zeros((3, steps * len(channels)))
        pairs = zip(valid.as_numpy_iterator(), plain.as_numpy_iterator(), strict=True)
        for (inputs, targets, mask), (past, future, _) in pairs:
            errors = (
                trained.predict_on_batch(inputs) - targets,
                np.tile(past[..., -len(channels) :], steps) - future,
            )
            terms = [mask, *(mask * error**2 for error in errors)]
            sums += [term.sum((0, 1, 2), np.float64) for term in terms]
        cells, *squares = sums.reshape(3, steps, -1).sum(axis=1)
        scales = [valid.std[channels], plain.std[channels]]
        model, persistence = np.sqrt(np.divide(squares, np.maximum(cells, 1))) * scales
        figures = zip(valid.out_channels, model.tolist(), persistence.tolist(), strict=True)
        return {
            "rmse": {name: {"model": rmse, "persistence": other} for name, rmse, other in figures}
        }


def _squared_error(targets: tf.Tensor, forecast: tf.Tensor) -> tf.Tensor:
    """Unreduced, so that the mask can weigh each cell."""
    return ops.square(targets - forecast)
