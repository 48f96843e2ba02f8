"""Cropping, rolling, masking and scaling float32 planes in one pass."""

import numpy as np
from numba import types

from tfpipe.base.arrays import Array
from tfpipe.base.compiled import FLOAT, NUMBERS, inlined, kernel

_EACH = types.Array(FLOAT, 1, "C", readonly=True)
_PLANES = types.Array(FLOAT, 3, "C")


@inlined
def _run(source: Array, target: Array, centre: float, factor: float, missing: Array) -> None:
    """Standardise one run of consecutive values."""
    low = missing[0]
    high = missing[1]
    fill = missing[2]
    for at in range(len(target)):
        stored = source[at]
        value = (stored - centre) * factor
        is_present = (stored >= low) & (stored <= high) & (stored != fill) & (abs(value) < np.inf)
        target[at] = value if is_present else np.float32(0)


@kernel(types.Array(FLOAT, 3, "C", readonly=True), *[NUMBERS] * 4, *[_EACH] * 3, _PLANES)
def standardise(
    stored: Array,
    index: Array,
    place: Array,
    top: Array,
    left: Array,
    centre: Array,
    factor: Array,
    missing: Array,
    out: Array,
) -> None:
    """Write a crop of each plane `stored[index]` to `out[place]`, as `(value - centre) * factor`.

    A crop starts at `top` and `left`, and wraps around in longitude. A missing value becomes 0:
    `missing` holds the lowest and the highest valid value, and the fill value.
    """
    for plane in range(len(index)):
        source = stored[index[plane]]
        target = out[place[plane]]
        mean = centre[plane]
        scale = factor[plane]
        first = left[plane]
        if source.shape == target.shape and not first:
            _run(source.ravel(), target.ravel(), mean, scale, missing)
            continue
        wrap = min(source.shape[1] - first, target.shape[1])
        for row in range(len(target)):
            _run(source[top[plane] + row][first:], target[row][:wrap], mean, scale, missing)
            _run(source[top[plane] + row], target[row][wrap:], mean, scale, missing)
