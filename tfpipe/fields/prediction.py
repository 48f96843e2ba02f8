"""`Predict` for fields: a forecast from the last frame of some files."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, check_integer, listing
from tfpipe.fields import layout
from tfpipe.fields.archive import Archive, open_archive
from tfpipe.fields.continuing import continued
from tfpipe.fields.forecast import Forecaster, FramesToRead
from tfpipe.fields.settings import MOST_STEPS, FieldSettings
from tfpipe.fields.times import Times, gaps
from tfpipe.recipes.prediction import FORMAT_VERSION, Choices, PredictionInput, Predictor

if TYPE_CHECKING:
    import xarray as xr

# Gives the archive of some channels. The forcings may go on after the other variables have ended.
Opener = Callable[[Sequence[str]], Archive]


class Forecast(NamedTuple):
    """A finished forecast, its times, and the archive with the frames that it began with."""

    content: "xr.Dataset"
    times: Times
    start: Archive


class FieldPredictor(Predictor):
    """Forecasts from the last frames of files or of an xarray object, and writes NetCDF."""

    def __init__(self, settings: FieldSettings, forecaster: Forecaster) -> None:
        self._data = settings.data
        self._budget = settings.training.memory_budget
        self._forecaster = forecaster
        self._roles = forecaster.roles
        self._layout = forecaster.layout

    def write(self, source: PredictionInput, target: Path, format_: str) -> str:
        forecast, times, start = self._of_files(source)
        axis = start.tracks[0][0].time
        stated = {"units": times.units, "calendar": times.calendar}
        attributes = axis.attributes | {key: value for key, value in stated.items() if value}
        forecast = forecast.assign_coords({axis.name: (axis.name, times.encoded(), attributes)})
        forecast.attrs["tfpipe_predictions"] = FORMAT_VERSION
        encoding = {name: {"_FillValue": None} for name in forecast.coords}
        forecast.to_netcdf(target, engine="netcdf4", encoding=encoding)
        return f"{len(times.values)} steps from the last frame"

    def from_files(self, sources: Sequence[PredictionInput]) -> "xr.Dataset":
        (source,) = sources
        return self._of_files(source).content

    def from_memory(self, data: Any, choices: Choices) -> "xr.Dataset":
        forecast = self._forecast(
            lambda only: open_archive(data, self._budget, only), choices.steps
        )
        return forecast.content

    def _of_files(self, source: PredictionInput) -> Forecast:
        paths = [file.path for file in source.files]
        steps = source.settings.get("steps")
        return self._forecast(lambda only: Archive(paths, self._budget, only), steps)

    def _forecast(self, open_channels: Opener, asked_steps: int | None) -> Forecast:
        """Check the files against the training's, and roll the model out from their last state."""
        steps = self._checked_steps(asked_steps)
        state = self._roles.state or self._roles.inputs
        archive = open_channels(state)
        layout.check_like_training(archive, self._layout, state)
        stride = layout.frames_per_step(archive, self._layout, self._data.dt)
        known = archive.times or Times(np.arange(archive.frames, dtype=float))
        known = known._replace(values=known.values[: self._frames_with_state(archive)])
        past = self._history(archive, known, stride)
        _warn_of_empty_inputs(past, state)
        times = self._following(archive, known, np.arange(1, steps + 1) * stride, stride)
        forced = None
        if self._roles.forcings:
            forced = self._forcings(open_channels(self._roles.forcings), past, times, stride)
        values = np.concatenate(list(self._forecaster.roll_out(past, forced, times.values[None])))
        content = layout.as_dataset(
            values, self._roles.outputs, self._layout, archive, times.dates()
        )
        return Forecast(content, times, archive)

    def _checked_steps(self, asked: int | None) -> int:
        at_once = self._data.n_future
        steps = check_integer("steps", at_once if asked is None else asked, 1, MOST_STEPS)
        if steps > at_once and self._roles.not_forecast:
            raise ConfigError(
                f"steps is {steps}, but the model does not forecast its inputs "
                f"{listing(self._roles.not_forecast)}, so it ends after {at_once}. If they are "
                "known ahead, train with them as data.forcings."
            )
        return steps

    def _frames_with_state(self, archive: Archive) -> int:
        """Count the frames up to the last with a state. Later ones may hold only forcings."""
        count = archive.frames
        if not self._roles.forcings or not self._roles.state:
            return count
        while count:
            if not np.isnan(archive.read(np.array([count - 1]), self._roles.state)).all():
                break
            count -= 1
        return count

    def _history(self, archive: Archive, known: Times, stride: int) -> FramesToRead:
        """Return the last known frames, which are the model's first input."""
        count = len(known.values)
        needed = self._data.n_history * stride + 1
        if count < needed or (gaps(known.values) > count - needed).any():
            raise DataError(f"{archive.name} must end in {needed} frames without a gap.")
        return FramesToRead(archive, np.arange(count - needed, count, stride)[None])

    def _following(self, archive: Archive, known: Times, frames: Array, stride: int) -> Times:
        """The times so many frames after the last known one."""
        is_dated = archive.dates is not None
        if archive.times and self._layout["is_dated"] == is_dated and self._layout["step"]:
            step = self._layout["step"] * self._data.dt / stride
            return continued(known, frames, step, self._layout.get("is_even", False))
        return continued(known, frames, layout.describe(archive)["step"] or 1, is_even=False)

    def _forcings(
        self, archive: Archive, past: FramesToRead, future: Times, stride: int
    ) -> FramesToRead:
        """Find the forcings for the history, and for each forecast frame that is fed back."""
        names = self._roles.forcings
        layout.check_like_training(archive, self._layout, names)
        at_once = self._data.n_future
        fed = (len(future.values) - 1) // at_once * at_once  # all frames but the last step's
        history = past.frames[0]
        if archive.dates is not None and past.archive.dates is not None:
            seconds = np.append(past.archive.dates[history], future.values[:fed])
            times = future._replace(values=seconds)
            frames = _frames_at(archive.dates, times.values, self._layout["step"])
            labels = times.dates()
        else:
            frames = np.append(history, history[-1] + np.arange(1, fed + 1) * stride)
            labels = frames
        for frame, label in zip(frames, labels, strict=True):
            if not _has_channels(archive, frame, names):
                raise DataError(
                    f"{archive.name} lacks the forcings ({listing(names, 5)}) for {label}. They "
                    "must be given for each frame that a step starts from: add a file that has "
                    "them, or ask for fewer steps."
                )
        return FramesToRead(archive, frames[None])


def _has_channels(archive: Archive, frame: int, channels: Sequence[str]) -> bool:
    """Tell whether the frame exists, and has at least one value of each channel."""
    if not 0 <= frame < archive.frames:
        return False
    is_missing = np.isnan(archive.read(np.array([frame]), channels))
    return not is_missing.all(axis=(2, 3)).any()


def _warn_of_empty_inputs(past: FramesToRead, channels: Sequence[str]) -> None:
    is_missing = np.isnan(past.archive.read(past.frames[0], channels))
    has_empty_frame = is_missing.all(axis=(2, 3)).any(axis=0)
    empty = [channels[number] for number in np.flatnonzero(has_empty_frame).tolist()]
    if empty:
        warnings.warn(
            f"{past.archive.name} has no value at all of {listing(empty, 5)} in a frame that the "
            "forecast starts from. The model takes its usual value instead.",
            stacklevel=1,
        )


def _frames_at(stored: Array, wanted: Array, step: float) -> Array:
    """The stored frame at each time, or -1. Files differ in the day that marks a month."""
    slack = step / 10
    frames = np.searchsorted(stored[:-1], wanted - slack)
    return np.where(np.abs(stored[frames] - wanted) <= slack, frames, -1)
