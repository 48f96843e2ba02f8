"""What a forecast must know of the training files, and its arrangement as an `xarray.Dataset`."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.fields.archive import Archive
from tfpipe.fields.channels import Channels
from tfpipe.fields.times import DAY, gaps, usual_step
from tfpipe.fields.units import are_same_units
from tfpipe.fields.variables import Axis, Variable

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


def _values(axis: Axis) -> Array:
    """Return the labels along an axis, with bytes and objects as text."""
    labels = axis.labels
    return labels.astype("U") if labels.dtype.kind in "SO" else labels


def describe(archive: Archive) -> Json:
    """The grid, the time step, and each channel's variable, level and attributes."""
    channels = Json()
    axes = Json()
    for track in archive.tracks:
        variable = track[0]
        axes |= {axis.name: axis.attributes for axis in variable.levels}
        channels |= _described_channels(variable)
    step = usual_step(archive.times.values) if archive.times else np.inf
    return {
        "format_version": FORMAT_VERSION,
        "channels": channels,
        "level_attributes": axes,
        "grid": list(archive.grid),
        "coordinates": [
            None if axis.values is None else axis.values.tolist() for axis in archive.horizontal
        ],
        "step": step if np.isfinite(step) else None,
        "is_dated": archive.dates is not None,
        "is_even": archive.times is not None and _is_even(archive.times.values),
    }


def _described_channels(variable: Variable) -> Json:
    """Describe each channel. One that is not a level of the variable counts as a variable."""
    level_names = [axis.name for axis in variable.levels]
    levels = list(product(*(_values(axis).tolist() for axis in variable.levels)))
    is_levelled = len(levels) == len(variable.channels)
    channels = Json()
    for index, channel in enumerate(variable.channels):
        channels[channel] = {
            "variable": variable.key if is_levelled else channel,
            "level": dict(zip(level_names, levels[index], strict=True)) if is_levelled else {},
            "attributes": variable.attributes,
        }
    return channels


def _is_even(times: Array) -> bool:
    """Tell whether all steps but gaps are equal. Months and years never give five equal ones."""
    steps = np.delete(np.diff(times), gaps(times) - 1)
    return len(steps) >= 5 and bool((steps == steps[0]).all())


def catalogue_of(trained: Json) -> Channels:
    variables = {name: each["variable"] for name, each in trained["channels"].items()}
    return Channels(variables, list(variables), "the training files")


def check_like_training(archive: Archive, trained: Json, channels: Sequence[str]) -> None:
    """Refuse files that lack these channels, or have other units or another grid than `trained`."""
    archive.catalogue.numbers("The model's inputs", channels)
    found = describe(archive)
    if not _have_same_grid(found, trained):
        raise DataError(
            f"{archive.name} has another grid than the model was trained on, which has "
            f"{tuple(trained['grid'])} points. Compare their coordinates, and their order."
        )
    for name in channels:
        units = [each["channels"][name]["attributes"].get("units") for each in (found, trained)]
        if None not in units and not are_same_units(*units):
            raise DataError(
                f"{archive.name} has {name} in {units[0]}, but the model in {units[1]}."
            )


def _have_same_grid(found: Json, trained: Json) -> bool:
    if found["grid"] != trained["grid"]:
        return False
    for one, other in zip(found["coordinates"], trained["coordinates"], strict=True):
        if one is not None and other is not None and not np.allclose(one, other, atol=1e-4):
            return False
    return True


def frames_per_step(archive: Archive, trained: Json, dt: int) -> int:
    """How many of an archive's frames make one step of a model, which was `dt` in training."""
    found = describe(archive)
    if not (found["step"] and trained["step"] and found["is_dated"] == trained["is_dated"]):
        return dt
    ratio = found["step"] / trained["step"]
    if 0.75 < ratio < 1.25:
        return dt
    frames = max(1, round(dt / ratio))
    are_months = min(found["step"], trained["step"]) >= 28 * DAY
    tolerance = 0.1 if are_months else 0.001
    if abs(frames * ratio / dt - 1) > tolerance:
        raise DataError(
            f"The frames of {archive.name} are {ratio:.3g} times as far apart as those that the "
            f"model was trained on. No whole number of them makes its step of dt = {dt}."
        )
    return frames


def as_dataset(
    values: Array, channels: Sequence[str], trained: Json, like: Archive, times: Array
) -> "xr.Dataset":
    """Arrange a forecast as the variables and levels of the training files.

    `values` is (time, channel, lat, lon), on the grid of `like` or on its first corner.
    """
    import xarray as xr

    time = like.tracks[0][0].time.name
    coordinates: Json = {time: times}
    for axis, size in zip(like.horizontal, values.shape[2:], strict=True):
        coordinates[axis.name] = (axis.name, _values(axis)[:size], axis.attributes)
    described = [trained["channels"][name] for name in channels]
    levels = {axis: _levels_along(axis, described) for axis in trained["level_attributes"]}
    for name, along in levels.items():
        if along:
            coordinates[name] = (name, along, trained["level_attributes"][name])
    variables: dict[str, xr.Variable] = {}
    for index, channel in enumerate(described):
        name = channel["variable"]
        level = channel["level"]
        if name not in variables:
            shape = (len(values), *(len(levels[axis]) for axis in level), *values.shape[2:])
            dimensions = (time, *level, *(axis.name for axis in like.horizontal))
            empty = np.full(shape, np.nan, np.float32)
            variables[name] = xr.Variable(dimensions, empty, channel["attributes"])
        place = [levels[axis].index(value) for axis, value in level.items()]
        variables[name].data[(slice(None), *place)] = values[:, index]
    return xr.Dataset(variables, coordinates)


def _levels_along(axis: str, channels: Sequence[Json]) -> list[object]:
    """Return the distinct levels that these channels have on an axis, in their order."""
    levels = [channel["level"][axis] for channel in channels if axis in channel["level"]]
    return list(dict.fromkeys(levels))
