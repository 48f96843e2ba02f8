"""The mean and standard deviation of each channel: as they are given, or from the frames."""

import os
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError
from tfpipe.fields.archive import Archive
from tfpipe.sources.handles import reading

ArrayOrFile: TypeAlias = ArrayLike | str | os.PathLike[str]
Statistic: TypeAlias = ArrayOrFile | Mapping[str, float]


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
    """For all stored channels. `compute` is called only if some are not given."""
    if (mean is None) != (std is None):
        raise ConfigError("Give both mean and std, or neither.")
    means = _given("mean", mean, archive)
    spreads = _given("std", std, archive)
    if np.isnan(means + spreads).any():
        computed = compute()
        means = np.where(np.isnan(means), computed[0], means)
        spreads = np.where(np.isnan(spreads), computed[1], spreads)
    return means, spreads


def _given(setting: str, value: Statistic | None, archive: Archive) -> Array:
    """NaN for a channel that it leaves out."""
    count = len(archive.channels)
    if value is None:
        return np.full(count, np.nan)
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


def _check_values(setting: str, what: str, values: Array) -> None:
    if not np.isfinite(values).all() or (setting == "std" and (values < 0).any()):
        needed = "finite and not negative" if setting == "std" else "finite"
        raise DataError(f"{what} must be {needed}, got {values.ravel()}.")
