"""How much each cell and each channel counts, in a loss and in the scores."""

from collections.abc import Mapping

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, check_number
from tfpipe.fields.archive import Archive

# A pole has no area. It keeps this much, so that a weight of 0 always means a missing value.
_LEAST_WEIGHT = 1e-12


def area_weights(archive: Archive) -> Array | None:
    """The relative area of each cell, or `None` if the grid is not one of latitudes."""
    axis, across = archive.horizontal
    words = f"{axis.name} {axis.attributes.get('units')} {axis.attributes.get('standard_name')}"
    is_latitude = any(word in words.lower() for word in ("lat", "north"))
    if axis.values is None or not is_latitude or np.abs(axis.values).max() > 90.001:
        return None
    latitudes = axis.values.astype(np.float64)
    heights = np.abs(np.gradient(latitudes)) if len(latitudes) > 1 else 1
    return np.outer(np.cos(np.radians(latitudes)).clip(0) * heights, np.ones(across.size))


def row_weights(archive: Archive) -> Array:
    """The area of a cell at each latitude, with a mean of 1 over the whole grid."""
    areas = area_weights(archive)
    if areas is None:
        raise DataError(f"area_weighted: {archive.name} has no coordinate of latitudes.")
    return np.maximum(areas[:, 0] / areas.mean(), _LEAST_WEIGHT).astype(np.float32)


def target_weights(archive: Archive, outputs: list[str], given: Mapping[str, float]) -> Array:
    """The weight of each of the `outputs`, which is 1 unless it or its variable is `given`."""
    catalogue = archive.catalogue
    for name, weight in given.items():
        check_number(f"channel_weights[{name!r}]", weight)
        if set(catalogue.named("channel_weights", [name])).isdisjoint(outputs):
            raise ConfigError(f"channel_weights: {name!r} is not forecast, and so has no weight.")
    weights = catalogue.by_channel("channel_weights", given, default=1.0)
    return weights[catalogue.numbers("out_channels", outputs)].astype(np.float32)
