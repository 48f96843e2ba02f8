"""From the sums under a systematic's variations to its two sides, up and down.

All arrays end in the axes (2, 2, cells): for all events and for the visible ones, the sums of
weights and of their squares.
"""

from collections.abc import Mapping

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.layout import Layout
from tfpipe.events.settings.effects import down_name, members_name, up_name
from tfpipe.events.settings.systematics import Systematic

# Smoothing reaches over about this share of the bins, and over at least one.
_SMOOTHING_WIDTH = 1 / 6


def sides_of(
    layout: Layout, name: str, systematic: Systematic, nominal: Array, sums: Mapping[str, Array]
) -> tuple[Array, Array]:
    """The sums of a process with a systematic up, and with it down.

    `sums` are by variation, with a first axis for the members. One without events is absent.
    """

    def members(variation: str) -> Array:
        found = sums.get(variation, np.zeros((1, *nominal.shape)))
        return with_nominal_yield(layout, nominal, found) if systematic.shape_only else found

    def smoothed_if_asked(side: Array) -> Array:
        return smoothed(layout, nominal, side) if systematic.smooth else side

    if systematic.envelope or systematic.rms:
        spread = _envelope if systematic.envelope else _root_mean_square
        up, down = map(smoothed_if_asked, spread(nominal, members(members_name(name))))
    else:
        up = smoothed_if_asked(members(up_name(name))[0])
        if systematic.mirror == "separately":
            down = _mirrored_separately(layout, nominal, up)
        elif systematic.is_mirrored:
            down = _mirrored(nominal, up)
        else:
            down = smoothed_if_asked(members(down_name(name))[0])
    if systematic.shape_only:  # which an envelope, or the floor of a mirror, has changed
        up, down = with_nominal_yield(layout, nominal, np.array([up, down]))
    return up, down


def scaled(sums: Array, factor: Array | float) -> Array:
    """The sums with each weight multiplied by `factor`, which may differ by cell."""
    return np.stack([sums[..., 0, :] * factor, sums[..., 1, :] * np.square(factor)], axis=-2)


def _with_values(nominal: Array, values: Array) -> Array:
    """A side with computed values. It has the statistics of the nominal histogram."""
    return np.stack([values, nominal[:, 1]], axis=1)


def _mirrored(nominal: Array, up: Array) -> Array:
    """The side as far below the nominal histogram as `up` is above it, but not below nothing."""
    floor = np.minimum(nominal[:, 0], 0)
    return _with_values(nominal, np.maximum(2 * nominal[:, 0] - up[:, 0], floor))


def _mirrored_separately(layout: Layout, nominal: Array, up: Array) -> Array:
    """Mirror the shape and the yield each by itself. Without a yield, mirror the bins."""
    starts = layout.starts[:-1]
    wanted = np.add.reduceat(nominal[0, 0], starts)
    found = np.add.reduceat(up[0, 0], starts)
    ratios = np.divide(found, wanted, out=np.ones_like(found), where=wanted * found > 0)
    by_cell = np.repeat(ratios, np.diff(layout.starts))
    shape = _mirrored(nominal, scaled(up, 1 / by_cell))
    return scaled(shape, np.maximum(2 - by_cell, 0))


def _envelope(nominal: Array, members: Array) -> tuple[Array, Array]:
    values = np.concatenate([nominal[None], members])[:, :, 0]
    return _with_values(nominal, values.max(axis=0)), _with_values(nominal, values.min(axis=0))


def _root_mean_square(nominal: Array, members: Array) -> tuple[Array, Array]:
    spread = np.sqrt(np.square(members[:, :, 0] - nominal[:, 0]).mean(axis=0))
    up = _with_values(nominal, nominal[:, 0] + spread)
    return up, _mirrored(nominal, up)


def with_nominal_yield(layout: Layout, nominal: Array, members: Array) -> Array:
    """Scale each histogram to its nominal sum. One that cannot be becomes the nominal one."""
    starts = layout.starts[:-1]
    wanted = np.add.reduceat(nominal[0, 0], starts)
    found = np.add.reduceat(members[:, 0, 0], starts, axis=-1)
    factors = np.divide(wanted, found, out=np.zeros_like(found), where=wanted * found > 0)
    by_cell = np.repeat(factors, np.diff(layout.starts), axis=-1)[:, None]
    return np.where(by_cell[:, None] > 0, scaled(members, by_cell), nominal)


def smoothed(layout: Layout, nominal: Array, side: Array) -> Array:
    """Smooth each histogram of a side, for all events and for the visible ones."""
    result = side.copy()
    for index in range(len(layout.axes)):
        cells = layout.cells(index)
        for plane in range(2):
            values, variances = nominal[plane, :, cells]
            result[plane, 0, cells] = smoothed_bins(values, variances, side[plane, 0, cells])
    return result


def smoothed_bins(nominal: Array, variances: Array, varied: Array) -> Array:
    """Replace the ratio to the nominal histogram by a local straight line, and keep the sum.

    Each bin counts by its effective events, and by a Gaussian in its distance.
    """
    bins = np.flatnonzero((nominal > 0) & (variances > 0))
    if len(bins) < 3:
        return varied
    ratio = varied[bins] / nominal[bins]
    places = np.arange(len(bins))
    distance = places - places[:, None]
    width = max(1.0, _SMOOTHING_WIDTH * len(bins))
    weights = nominal[bins] ** 2 / variances[bins] * np.exp(-0.5 * (distance / width) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * distance).sum(axis=1)
    offsets = distance - centre[:, None]
    slope = (weights * offsets) @ ratio / (weights * offsets**2).sum(axis=1)
    line = np.maximum(weights @ ratio - slope * centre, 0) * nominal[bins]
    result = varied.copy()
    if line.sum() > 0:
        result[bins] = line * varied[bins].sum() / line.sum()
    return result
