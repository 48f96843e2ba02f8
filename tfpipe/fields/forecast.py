"""Rolling a trained model out, from and to the units of the files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.json_types import Json
from tfpipe.fields import layout
from tfpipe.fields.archive import Archive
from tfpipe.fields.climatology import Climatology
from tfpipe.fields.settings import FieldSettings
from tfpipe.recipes.stored import check_version
from tfpipe.recipes.user_code import load_model


class Setting(NamedTuple):
    """What a fold keeps of its training files, beside their statistics."""

    layout: Json
    static: Array

    def write(self, folder: Path) -> None:
        write_json(folder / "layout.json", self.layout)
        np.save(folder / "static.npy", self.static)

    @classmethod
    def read(cls, folder: Path) -> "Setting | None":
        """Read it from a fold's folder. Return `None` for a fold that has not stored it."""
        path = folder / "layout.json"
        if not path.exists():
            return None
        content = json.loads(path.read_text())
        check_version(path, content["format_version"], layout.FORMAT_VERSION)
        return cls(content, np.load(folder / "static.npy"))


class FramesToRead(NamedTuple):
    """An archive, and the numbers of the frames to read from it, as (forecast, time)."""

    archive: Archive
    frames: Array


class Forecaster:
    """The model in a fold's `folder`, with all that turns fields into its inputs and back."""

    def __init__(self, settings: FieldSettings, folder: Path, setting: Setting) -> None:
        self._data = settings.data
        self._model = load_model(folder / "model.keras", settings)
        self.layout = setting.layout
        self._names = list(setting.layout["channels"])
        self.roles = settings.roles(layout.catalogue_of(setting.layout))
        self._size = self._data.crop or setting.layout["grid"]
        self._static = self.cropped(setting.static)
        self._mean = np.load(folder / "mean.npy")
        self._std = np.load(folder / "std.npy")
        self._climatology = None
        if settings.model.type == "anomaly":
            self._climatology = Climatology.read(folder / "climatology.h5")
            self._std = self._climatology.std

    def cropped(self, planes: Array) -> Array:
        return planes[..., : self._size[0], : self._size[1]]

    def roll_out(
        self, past: FramesToRead, forced: FramesToRead | None, future: Array
    ) -> Iterator[Array]:
        """Yield (forecast, channel, lat, lon) for each column of `future`, which holds its times.

        `forced` has the forcings: for the `past` frames, and then for those that are fed back.
        """
        roles = self.roles
        frames_in = self._data.n_history + 1
        frames_out = self._data.n_future
        state = self._scaled(past, roles.state)
        history = self._as_inputs(state, roles.state, forced, 0)
        absent = self._without_history(state)
        for start in range(0, future.shape[1], frames_out):
            scaled = np.where(absent, np.float32("nan"), self._step(history))
            times = future[:, start : start + frames_out]
            centre, std = self._scale(times, roles.outputs)
            yield from (scaled[:, : times.shape[1]] * std + centre).swapaxes(0, 1)
            if start + frames_out < future.shape[1]:
                fed = self._as_inputs(scaled, roles.outputs, forced, frames_in + start)
                history = np.concatenate([history, fed], axis=1)[:, -frames_in:]

    def _without_history(self, state: Array) -> Array:
        """Mark the cells that get no forecast, such as land in a field of the sea."""
        roles = self.roles
        absent = np.zeros((len(state), 1, len(roles.outputs), *self._size), bool)
        for index, name in enumerate(roles.outputs):
            if name in roles.state:
                absent[:, 0, index] = np.isnan(state[:, :, roles.state.index(name)]).all(axis=1)
        return absent

    def _as_inputs(
        self, scaled: Array, names: list[str], forced: FramesToRead | None, first: int
    ) -> Array:
        """Turn frames with the channels `names` into the model's input channels.

        The forcings are added from column `first` of `forced` on.
        """
        if forced:
            frames = forced.frames[:, first : first + scaled.shape[1]]
            forcings = self._scaled(forced._replace(frames=frames), self.roles.forcings)
            scaled = np.concatenate([scaled, forcings], axis=2)
            names = [*names, *self.roles.forcings]
        return scaled[:, :, [names.index(name) for name in self.roles.inputs]]

    def _scaled(self, chosen: FramesToRead, channels: Sequence[str]) -> Array:
        """Read (forecast, time, channel, lat, lon) in the model's units, with NaN where missing."""
        archive, frames = chosen
        if not channels:
            return np.empty((*frames.shape, 0, *self._size), np.float32)
        values = self.cropped(archive.read(frames.ravel(), channels))
        seconds = self._climatology.seconds_of(archive)[frames] if self._climatology else frames
        centre, std = self._scale(seconds, channels)
        return (values.reshape(*frames.shape, *values.shape[1:]) - centre) / std

    def _scale(self, seconds: Array, channels: Sequence[str]) -> tuple[Array, Array]:
        """Return the centre and the spread that lead from the files' units to the model's."""
        numbers = [self._names.index(name) for name in channels]
        std = self._std[numbers, None, None].astype(np.float32)
        std[std == 0] = 1  # as in training
        if self._climatology:
            return self.cropped(self._climatology.at(seconds, channels)), std
        return self._mean[numbers, None, None].astype(np.float32), std

    def _step(self, history: Array) -> Array:
        """Call the model once. Both sides are (forecast, time, channel, lat, lon)."""
        count = len(history)
        static = np.broadcast_to(self._static, (count, *self._static.shape))
        folded = np.nan_to_num(history).reshape(count, -1, *self._size)
        inputs = np.concatenate([folded, static], axis=1)
        forecast = np.moveaxis(self._model.predict_on_batch(np.moveaxis(inputs, 1, -1)), -1, 1)
        return forecast.reshape(count, -1, len(self.roles.outputs), *self._size)
