"""The mean and standard deviation of each channel: as they are given, or from the frames."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError
from tfpipe.fields.archive import Archive
from tfpipe.fields.files import channel_name
from tfpipe.sources.handles import reading

ArrayOrFile: TypeAlias = ArrayLike | str | os.PathLike[str]
Statistic: TypeAlias = ArrayOrFile | Mapping[str, float]


class ByChannel(np.ndarray[Any, Any]):
    """A number for each channel that remembers their names, for files with another order."""

    channels: Sequence[str] = ()

    @classmethod
    def of(cls, values: Array, channels: Sequence[str]) -> "ByChannel":
        named = values.view(cls)
        named.channels = channels
        return named


def load_array(setting: str, value: ArrayOrFile) -> tuple[Array, str]:
    """An array or the content of a `.npy` file, and what to call it in a message."""
    if isinstance(value, str | os.PathLike):
        with reading(f"{setting} {value}"):
            return np.load(value).astype(np.float64), f"{setting} {value}"
    return np.asarray(value, np.float64), setting


def channel_statistics(
    archive: Archive,
    mean: Statistic | None,
    std: Statistic | None,
    compute: Callable[[], tuple[Array, Array]],
) -> tuple[Array, Array]:
    """Return the mean and standard deviation of all stored channels.

    `compute` is called only if some are not given.
    """
    if (mean is None) != (std is None):
        raise ConfigError("Give both mean and std, or neither.")
    means = _given("mean", mean, archive)
    spreads = _given("std", std, archive)
    if np.isnan(means + spreads).any():
        computed_means, computed_spreads = compute()
        means = np.where(np.isnan(means), computed_means, means)
        spreads = np.where(np.isnan(spreads), computed_spreads, spreads)
    return means, spreads


def _given(setting: str, value: Statistic | None, archive: Archive) -> Array:
    """Return a given statistic as a number for each channel, with NaN where it has none."""
    count = len(archive.channels)
    if value is None:
        return np.full(count, np.nan)
    if isinstance(value, ByChannel) and set(archive.channels) <= set(value.channels):
        value = value[[value.channels.index(name) for name in archive.channels]]
    if hasattr(value, "data_vars"):
        value = _from_xarray(value, archive)
    if isinstance(value, Mapping):
        _check_values(setting, setting, np.array(list(value.values()), np.float64))
        return archive.catalogue.by_channel(setting, value, default=np.nan)
    values, what = load_array(setting, value)
    if values.shape not in ((count,), (1, count, 1, 1)):
        raise DataError(
            f"{what} has shape {values.shape}, but {archive.name} has {count} channels."
        )
    _check_values(setting, what, values)
    return values.ravel()


def _from_xarray(content: Any, archive: Archive) -> dict[str, float]:
    """Name the numbers of an `xarray.Dataset` like the channels. It may have further ones."""
    named = {}
    for key, array in content.data_vars.items():
        levels = product(*(array[dimension].to_numpy() for dimension in array.dims))
        for level, number in zip(levels, array.to_numpy().ravel(), strict=True):
            named[channel_name(key, level)] = number
    known = {*archive.channels, *archive.catalogue.variables.values()}
    if known.isdisjoint(named):
        raise DataError(f"The statistics have no number for any channel of {archive.name}.")
    return {name: number for name, number in named.items() if name in known}


def _check_values(setting: str, what: str, values: Array) -> None:
    if not np.isfinite(values).all() or (setting == "std" and (values < 0).any()):
        needed = "finite and not negative" if setting == "std" else "finite"
        raise DataError(f"{what} must be {needed}, got {values.ravel()}.")
