"""Rolling a trained model out, from and to the units of the files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.errors import ConfigError, DataError, check_integer, listing
from tfpipe.base.json_types import Json
from tfpipe.fields import layout
from tfpipe.fields.archive import Archive, open_archive
from tfpipe.fields.climatology import Climatology
from tfpipe.fields.settings import MOST_STEPS, FieldSettings
from tfpipe.fields.times import Times, gaps
from tfpipe.recipes.prediction import FORMAT_VERSION, Choices, PredictionInput, Predictor
from tfpipe.recipes.stored import check_version
from tfpipe.recipes.user_code import load_model

if TYPE_CHECKING:
    import xarray as xr


class Setting(NamedTuple):
    """What a fold keeps of its training files, beside their statistics."""

    layout: Json
    static: Array

    def write(self, folder: Path) -> None:
        write_json(folder / "layout.json", self.layout)
        np.save(folder / "static.npy", self.static)

    @classmethod
    def read(cls, folder: Path) -> "Setting | None":
        """`None` for a fold that has not stored it."""
        if not (path := folder / "layout.json").exists():
            return None
        content = json.loads(path.read_text())
        check_version(path, content["format_version"], layout.FORMAT_VERSION)
        return cls(content, np.load(folder / "static.npy"))


class Forecaster(Predictor):
    def __init__(self, settings: FieldSettings, folder: Path, setting: Setting) -> None:
        self._data, self._budget = settings.data, settings.training.memory_budget
        self._model, self._layout = load_model(folder / "model.keras", settings), setting.layout
        self._names = list(setting.layout["channels"])
        self.inputs, self.outputs = (
            [self._names[c] if isinstance(c, int) else c for c in chosen or self._names]
            for chosen in (self._data.in_channels, self._data.out_channels)
        )
        self.size = self._data.crop or setting.layout["grid"]
        self._static = self.cropped(setting.static)
        self._mean, self._std = np.load(folder / "mean.npy"), np.load(folder / "std.npy")
        self._climatology = None
        if settings.model.type == "anomaly":
            self._climatology = Climatology.read(folder / "climatology.h5")
            self._std = self._climatology.std

    @property
    def feeds_itself(self) -> bool:
        return set(self.inputs) <= set(self.outputs)

    def cropped(self, planes: Array) -> Array:
        return planes[..., : self.size[0], : self.size[1]]

    def _scale(self, seconds: Array, channels: Sequence[str]) -> tuple[Array, Array]:
        numbers = [self._names.index(name) for name in channels]
        std = self._std[numbers, None, None].astype(np.float32)
        if self._climatology:
            return self.cropped(self._climatology.at(seconds, channels)), std
        return self._mean[numbers, None, None].astype(np.float32), std

    def roll_out(self, archive: Archive, anchors: Array, future: Array) -> Iterator[Array]:
        """Yield (anchor, channel, lat, lon) for each column of `future`, which holds its times."""
        data = self._data
        frames = anchors[:, None] + np.arange(-data.n_history, 1) * data.dt
        values = self.cropped(archive.read(frames.ravel(), self.inputs))
        values = values.reshape(*frames.shape, *values.shape[1:])
        seconds = self._climatology.seconds_of(archive)[frames] if self._climatology else frames
        centre, std = self._scale(seconds, self.inputs)
        # A cell without any history, such as land in a field of the sea, gets no forecast.
        absent = np.zeros((len(anchors), len(self.outputs), *self.size), bool)
        for index, name in enumerate(self.outputs):
            if name in self.inputs:
                absent[:, index] = np.isnan(values[:, :, self.inputs.index(name)]).all(axis=1)
        history = (values - centre) / std
        for start in range(0, future.shape[1], data.n_future):
            scaled = np.where(absent[:, None], np.float32("nan"), self._step(history))
            times = future[:, start : start + data.n_future]
            centre, std = self._scale(times, self.outputs)
            yield from (scaled[:, : times.shape[1]] * std + centre).swapaxes(0, 1)
            if self.feeds_itself:
                fed = scaled[:, :, [self.outputs.index(name) for name in self.inputs]]
                history = np.concatenate([history, fed], axis=1)[:, -data.n_history - 1 :]

    def _step(self, history: Array) -> Array:
        count = len(history)
        static = np.broadcast_to(self._static, (count, *self._static.shape))
        inputs = np.concatenate([np.nan_to_num(history).reshape(count, -1, *self.size), static], 1)
        forecast = self._model.predict_on_batch(np.moveaxis(inputs, 1, -1))
        return np.moveaxis(forecast, -1, 1).reshape(count, -1, len(self.outputs), *self.size)

    def _forecast(self, archive: Archive, steps: int | None) -> tuple["xr.Dataset", Times]:
        data = self._data
        steps = check_integer("steps", data.n_future if steps is None else steps, 1, MOST_STEPS)
        if steps > data.n_future and not self.feeds_itself:
            lacking = listing(name for name in self.inputs if name not in self.outputs)
            raise ConfigError(
                f"steps is {steps}, but the model does not forecast its inputs {lacking}, so it "
                f"ends after {data.n_future}."
            )
        layout.check_like_training(archive, self._layout, self.inputs)
        known = archive.times or Times(np.arange(archive.frames, dtype=float))
        needed = data.n_history * data.dt + 1
        if archive.frames < needed or (gaps(known.values) > archive.frames - needed).any():
            raise DataError(f"{archive.name} must end in {needed} frames without a gap.")
        is_alike = archive.times and self._layout["is_dated"] == (archive.dates is not None)
        step = (self._layout if is_alike else layout.describe(archive))["step"] or 1
        times = known.continued(np.arange(1, steps + 1) * data.dt, step)
        frames = self.roll_out(archive, np.array([archive.frames - 1]), times.values[None])
        values = np.concatenate(list(frames))
        return layout.as_dataset(values, self.outputs, self._layout, archive, times.dates()), times

    def _open(self, source: PredictionInput) -> Archive:
        return Archive([file.path for file in source.files], self._budget, self.inputs)

    def write(self, source: PredictionInput, target: Path, format_: str) -> str:
        archive = self._open(source)
        forecast, times = self._forecast(archive, source.settings.get("steps"))
        axis = archive.tracks[0][0].time
        stated = {"units": times.units, "calendar": times.calendar}
        attributes = axis.attributes | {key: value for key, value in stated.items() if value}
        forecast = forecast.assign_coords({axis.name: (axis.name, times.encoded(), attributes)})
        forecast.attrs["tfpipe_predictions"] = FORMAT_VERSION
        encoding = {name: {"_FillValue": None} for name in forecast.coords}
        forecast.to_netcdf(target, engine="netcdf4", encoding=encoding)
        return f"{len(times.values)} steps from the last frame"

    def from_files(self, sources: Sequence[PredictionInput]) -> "xr.Dataset":
        (source,) = sources
        return self._forecast(self._open(source), source.settings.get("steps"))[0]

    def from_memory(self, data: Any, choices: Choices) -> "xr.Dataset":
        return self._forecast(open_archive(data, self._budget, self.inputs), choices.steps)[0]
