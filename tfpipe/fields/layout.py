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
from tfpipe.fields.variables import Axis

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


def _values(axis: Axis) -> Array:
    if axis.values is None:
        return np.arange(axis.size)
    return axis.values.astype("U") if axis.values.dtype.kind in "SO" else axis.values


def describe(archive: Archive) -> Json:
    """The grid, the time step, and each channel's variable, level and attributes."""
    channels = Json()
    axes = Json()
    for variable in (track[0] for track in archive.tracks):
        axes |= {axis.name: axis.attributes for axis in variable.levels}
        levels = list(product(*(_values(axis).tolist() for axis in variable.levels)))
        is_levelled = len(levels) == len(variable.channels)
        for index, channel in enumerate(variable.channels):
            names = (axis.name for axis in variable.levels)
            channels[channel] = {
                "variable": variable.key if is_levelled else channel,
                "level": dict(zip(names, levels[index], strict=True)) if is_levelled else {},
                "attributes": variable.attributes,
            }
    step = usual_step(archive.times.values) if archive.times else np.inf
    return {
        "format_version": FORMAT_VERSION,
        "channels": channels,
        "level_attributes": axes,
        "grid": list(archive.grid),
        "coordinates": [
            a.values if a.values is None else a.values.tolist() for a in archive.horizontal
        ],
        "step": step if np.isfinite(step) else None,
        "is_dated": archive.dates is not None,
        "is_even": archive.times is not None and _is_even(archive.times.values),
    }


def _is_even(times: Array) -> bool:
    """Calendar months and years never give five equal steps."""
    steps = np.delete(np.diff(times), gaps(times) - 1)
    return len(steps) >= 5 and bool((steps == steps[0]).all())


def catalogue_of(trained: Json) -> Channels:
    variables = {name: each["variable"] for name, each in trained["channels"].items()}
    return Channels(variables, list(variables), "the training files")


def check_like_training(archive: Archive, trained: Json, channels: Sequence[str]) -> None:
    archive.catalogue.numbers("The model's inputs", channels)
    found = describe(archive)
    pairs = zip(found["coordinates"], trained["coordinates"], strict=True)
    if found["grid"] != trained["grid"] or any(
        None not in pair and not np.allclose(pair[0], pair[1], atol=1e-4) for pair in pairs
    ):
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
    if abs(frames * ratio / dt - 1) > (0.1 if are_months else 0.001):
        raise DataError(
            f"The frames of {archive.name} are {ratio:.3g} times as far apart as those that the "
            f"model was trained on. No whole number of them makes its step of dt = {dt}."
        )
    return frames


def as_dataset(
    values: Array, channels: Sequence[str], trained: Json, like: Archive, times: Array
) -> "xr.Dataset":
    """`values` is (time, channel, lat, lon), on the grid of `like` or on its first corner."""
    import xarray as xr

    time = like.tracks[0][0].time.name
    coordinates: Json = {time: times}
    for axis, size in zip(like.horizontal, values.shape[2:], strict=True):
        coordinates[axis.name] = (axis.name, _values(axis)[:size], axis.attributes)
    described = [trained["channels"][name] for name in channels]
    levels = {
        axis: list(dict.fromkeys(c["level"][axis] for c in described if axis in c["level"]))
        for axis in trained["level_attributes"]
    }
    coordinates |= {a: (a, v, trained["level_attributes"][a]) for a, v in levels.items() if v}
    variables: Json = {}
    for index, channel in enumerate(described):
        level = channel["level"]
        if channel["variable"] not in variables:
            shape = (len(values), *(len(levels[axis]) for axis in level), *values.shape[2:])
            dimensions = (time, *level, *(axis.name for axis in like.horizontal))
            empty = np.full(shape, np.nan, np.float32)
            variables[channel["variable"]] = (dimensions, empty, channel["attributes"])
        place = (slice(None), *(levels[axis].index(value) for axis, value in level.items()))
        variables[channel["variable"]][1][place] = values[:, index]
    return xr.Dataset(variables, coordinates)
